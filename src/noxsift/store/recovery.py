"""Identifies a store's files by their content, for when the manifest is lost."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import polars as pl

from noxsift.io.writers import compute_file_hash
from noxsift.reports.roles import PRIMARY_SUSPECT
from noxsift.store.format_1 import FORMAT_1_SCHEMAS
from noxsift.store.manifest import CONTENT_ID, compute_content_id
from noxsift.store.partition import AGENCIES, AGENCY_SHIFT, SCHEMAS, PartitionInfo, get_series

_READ_ERRORS = (OSError, pl.exceptions.PolarsError)
_REPORT_TABLES = {"reports", "drugs", "names", "events", "terms"}
_METADATA_KEY = "noxsift"
# These depend only on the source tables, as the partition's id does.
_METADATA_FIELDS = ["agency", "period", "recency", "left_out", "unparsed", "coverage", "series"]
_METADATA_FIELDS += ["is_private"]


def build_metadata(info: PartitionInfo) -> dict[str, str]:
    """Return the Parquet metadata from which `recover_partition_info` restores `info`."""
    entry = {name: getattr(info, name) for name in _METADATA_FIELDS}
    return {_METADATA_KEY: json.dumps(entry | {"rows": info.rows})}


def list_content_directories(parent: Path) -> list[Path]:
    """Return the subdirectories of `parent` that are named like a content id."""
    return sorted(path for path in parent.glob("*/") if CONTENT_ID.fullmatch(path.name))


def verify_content_id(paths: Iterable[Path]) -> bool:
    """Whether `paths` hash to their directory's name, which proves that the store wrote them."""
    paths = list(paths)
    with suppress(OSError):
        hashes = {path.name: compute_file_hash(path) for path in paths}
        return compute_content_id(hashes) == paths[0].parent.name
    return False


def has_partitions(directory: Path) -> bool:
    partition_directories = list_content_directories(directory / "parts")
    return any(any(_find_tables(path)) for path in partition_directories)


def recover_partition_info(partition_directory: Path) -> PartitionInfo | None:
    """Rebuild a partition's manifest entry from its tables. Return None if it is incomplete.

    `sources` is empty, which marks the entry as recovered.
    """
    names = list(_find_tables(partition_directory))
    present = {name for name in SCHEMAS if (partition_directory / f"{name}.parquet").exists()}
    if not names or present != set(names):
        return None
    paths = {name: partition_directory / f"{name}.parquet" for name in names}
    try:
        tables = {name: pl.read_parquet(path, glob=False) for name, path in paths.items()}
        with paths[names[0]].open("rb") as file:
            metadata = pl.read_parquet_metadata(file).get(_METADATA_KEY)
    except _READ_ERRORS:
        return None
    rows = {name: table.height for name, table in tables.items()}
    entry = json.loads(metadata) if metadata else _estimate_format_1_entry(tables, rows)
    if entry.get("rows") != rows:
        return None
    label = f"{entry['agency'].upper()} {entry['period'] or partition_directory.name} (recovered)"
    return PartitionInfo(id=partition_directory.name, label=label, **entry)


def _estimate_format_1_entry(
    tables: dict[str, pl.DataFrame], rows: dict[str, int]
) -> dict[str, Any]:
    """Format 1 has no metadata. Return an empty entry if `tables` seem incomplete."""
    # Only a file of nullifications has reports without drugs and events.
    is_deletion_list = "deleted" in tables and not tables.keys() & (_REPORT_TABLES - {"reports"})
    if not (tables.keys() >= _REPORT_TABLES or is_deletion_list):
        return {}
    case_key = tables["reports" if "reports" in tables else "deleted"]["case_key"][0]
    agency = AGENCIES[case_key >> AGENCY_SHIFT]
    period, recency = _estimate_period(agency, tables) if "reports" in tables else ("", "")
    entry = {"agency": agency, "period": period, "recency": recency, "rows": rows}
    return entry | {"series": get_series(agency, period), "format_version": 1}


def list_indexed_ids(directory: Path) -> list[str]:
    """Return the ids of the partitions that a surviving index uses, in its order."""
    for index_directory in list_content_directories(directory / "index")[:1]:
        with suppress(*_READ_ERRORS), (index_directory / "reports.parquet").open("rb") as file:
            if isinstance(dtype := pl.read_parquet_schema(file).get("part"), pl.Enum):
                return list(dtype.categories)
    return []


def restore_order(directory: Path, entries: Iterable[PartitionInfo]) -> list[PartitionInfo]:
    """Adjust the estimated `recency` values to the order of partitions in a surviving index.

    The order breaks ties between equal versions, and between duplicates of the same date.
    """
    by_id = {info.id: info for info in entries}
    for earlier, later in pairwise(filter(by_id.__contains__, list_indexed_ids(directory))):
        if by_id[later].sort_key < by_id[earlier].sort_key:
            by_id[later] = replace(by_id[later], recency=f"{by_id[earlier].recency}+")
    return list(by_id.values())


def _find_tables(partition_directory: Path) -> Iterator[str]:
    """Yield the readable tables whose `part` column holds the directory's name."""
    id_column = {"part": pl.Enum([partition_directory.name])}
    for name in SCHEMAS:
        expected = [id_column | schemas[name] for schemas in (SCHEMAS, FORMAT_1_SCHEMAS)]
        with suppress(*_READ_ERRORS), (partition_directory / f"{name}.parquet").open("rb") as file:
            if dict(pl.read_parquet_schema(file)) in expected:
                yield name


def _estimate_period(agency: str, tables: dict[str, pl.DataFrame]) -> tuple[str, str]:
    """Return `period` and `recency` in the form that the agency's reader gives them."""
    dates = tables["reports"]["date" if agency == "vaers" else "updated"].drop_nulls().sort()
    if dates.is_empty():
        return "", ""
    median, latest = dates[len(dates) // 2], dates[-1]
    if agency == "vaers" and not tables["reports"]["country"].count():
        return "nondomestic", str(latest)
    if agency in ("canada", "vaers"):
        return str(latest if agency == "canada" else median.year), str(latest)
    # Only FDA's ASCII files have primary suspects.
    is_ascii = "drugs" in tables and (tables["drugs"]["role"] == PRIMARY_SUSPECT).any()
    day = median if is_ascii else latest
    period = f"{day.year}q{(day.month + 2) // 3}"
    return period, f"{period} {'text' if is_ascii else latest}"
