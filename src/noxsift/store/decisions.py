"""The store's copy of a user's decisions on clusters, which is itself a valid decisions file."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from noxsift.core.messages import Message, make_info
from noxsift.reports.decisions import (
    DIFFERENT,
    SAME,
    build_linkage_decisions,
    list_decided_names,
)
from noxsift.reports.linkage.links import LinkageDecisions
from noxsift.store.index import StoreIndex
from noxsift.store.partition import VERSION_RANK_OFFSET, Partition, compute_case_keys, concat_tables
from noxsift.store.recovery import verify_content_id
from noxsift.store.versions import SUPERSEDED

DECISIONS_FILE = "decisions.csv"


def load_decisions(path: Path) -> pl.DataFrame | None:
    """Read the CSV of `format_decisions`. Return None if it is missing or has changed."""
    with suppress(OSError):
        if verify_content_id([path]):
            parts = pl.col("decision").str.extract_groups(f"(?s)^({SAME}|{DIFFERENT}) (.*)")
            return pl.read_csv(path.read_bytes(), infer_schema=False).select(
                name="report_id", relation=parts.struct[0], other=parts.struct[1]
            )
    return None


def scan_report_ids(partitions: Sequence[Partition]) -> pl.LazyFrame:
    """Return `report_id` and `agency` of every version of every case."""
    return pl.concat(
        partition.get_table("reports").select("report_id", agency=pl.lit(partition.info.agency))
        for partition in partitions
    )


def convert_decisions(
    decisions: pl.DataFrame | None, partitions: Sequence[Partition]
) -> LinkageDecisions | None:
    """Return the form that `build_index` takes."""
    if decisions is None or decisions.is_empty():
        return None
    return build_linkage_decisions(decisions, _find_case_keys(decisions, partitions))


def describe_absent_reports(
    decisions: pl.DataFrame | None, partitions: Sequence[Partition], index: StoreIndex
) -> list[Message]:
    """Name the reports in `decisions` whose case is deleted, or no longer in any partition."""
    if decisions is None or decisions.is_empty():
        return []
    keys = _find_case_keys(decisions, partitions)
    rows = concat_tables(partitions, "reports", "case_key").collect()
    rows = rows.filter(
        pl.col("case_key").is_in(keys["report"].implode()), index.read_statuses() < SUPERSEDED
    )
    present = keys.filter(pl.col("report").is_in(rows["case_key"].implode()))
    if not (names := sorted({*keys["name"]} - {*present["name"]})):
        return []
    text = (
        t"The decisions mention reports that were deleted or have left the data: {names:list 5}. "
        t"They are kept, and still apply to the other reports."
    )
    return [make_info("decided_reports_absent", text)]


def _find_case_keys(decisions: pl.DataFrame, partitions: Sequence[Partition]) -> pl.DataFrame:
    """Return each `name` in `decisions` with its case key as `report`, or keys if it was renamed.

    A forwarded message keeps only its worldwide number, and a legacy report its ISR, as `rank`.
    """
    parts = pl.col("name").str.splitn(":", 2).struct.rename_fields(["agency", "id"])
    names = list_decided_names(decisions).to_frame().with_columns(parts.struct.unnest())
    frames = []
    for (agency,), rows in names.partition_by("agency", as_dict=True).items():
        keys = rows.select("name", compute_case_keys(rows["id"], agency))
        frames.append(keys)
        if agency in ("e2b", "eudravigilance"):
            alias = pl.col("worldwide_number").drop_nulls().last().over("case_key")
        elif agency == "faers" and not rows["id"].str.contains(r"^\d+$").all():
            alias = pl.when(pl.col("rank") < VERSION_RANK_OFFSET).then("rank")
        else:
            continue
        sources = [partition for partition in partitions if partition.info.agency == agency]
        aliases = concat_tables(sources, "reports").select("case_key", alias=alias).drop_nulls()
        named = keys.lazy().join(aliases, on="case_key").select("name", "alias")
        frames.append(named.join(aliases, on="alias").select("name", "case_key").collect())
    return pl.concat(frames).unique().rename({"case_key": "report"})
