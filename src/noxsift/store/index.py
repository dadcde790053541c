"""The index: case versions, deletions, drug names and duplicates across all partitions."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from noxsift.core.arrays import Bools, Ints
from noxsift.reports.linkage.links import LINK_SCHEMA, Linkage, LinkageDecisions
from noxsift.store.merged import merge_partitions
from noxsift.store.pair_cache import PairCache
from noxsift.store.partition import Partition, compute_row_slices, concat_tables
from noxsift.store.versions import CURRENT, DUPLICATE, MERGED, STATUS_DTYPE
from noxsift.vocabulary.drugs.mapping import MAPPING_VERSION, DrugMappingConfig
from noxsift.vocabulary.names import recode

INDEX_VERSION = f"3.{MAPPING_VERSION}"
"""Changes with the rules that build an index. An index of another version is built again."""
MAX_INCOMPLETE_PROPORTION = 0.01
"""Intact files have hardly any report without a drug or an event, so more show a truncation."""


@dataclass(frozen=True)
class StoreIndex:
    """The rows of the first three tables are aligned with those of the concatenated partitions."""

    reports: pl.LazyFrame
    """`status`, `date`, `duplicate_of` (a `report_id`), `merged_into`, `rows_missing` and links.

    See `CaseVersions`, `_find_truncated_reports` and `_spread_links`.
    """
    name_codes: pl.LazyFrame
    """For each partition's `name`, its `entry` in `names`."""
    term_codes: pl.LazyFrame
    """For each partition's `term`, its `entry` in `terms`."""
    names: pl.LazyFrame
    """Each distinct drug name, with `ingredients`, `method` and its number of `current_rows`."""
    terms: pl.LazyFrame

    def read_statuses(self) -> Ints:
        """Return each report's index in `STATUS_DTYPE`."""
        return self.reports.select(pl.col("status").to_physical()).collect()["status"].to_numpy()

    def read_linkage(self) -> Linkage:
        """Return the clusters, by position in `reports`."""
        names = {f"link_{name}": name for name in LINK_SCHEMA if name != "report"}
        links = self.reports.select(*names).rename(names).with_row_index("report")
        false_counts = self.reports.select("expected_false_matches").head(1).collect()
        return Linkage(links.drop_nulls("cluster").collect(), *false_counts.to_series())


def sort_partitions(partitions: Iterable[Partition]) -> list[Partition]:
    """Return the canonical order, which does not depend on the order of the imports."""
    return sorted(partitions, key=lambda partition: partition.info.sort_key)


def build_index(
    partitions: list[Partition],
    mapping: DrugMappingConfig,
    decisions: LinkageDecisions | None = None,
    pair_cache: PairCache | None = None,
) -> StoreIndex:
    """`partitions` must be in the order of `sort_partitions`."""
    # Opening a store needs no compiled code, which is slow to load.
    from noxsift.store.duplicates import link_partitions

    cases = merge_partitions(partitions, mapping)
    linkage = link_partitions(cases, mapping, decisions, pair_cache or PairCache())
    _, versions, names, name_codes, terms, term_codes = cases
    status = versions.status.copy()
    is_current = status == CURRENT
    pairs = linkage.links.select("report", original="representative")
    pairs = pairs.filter(pl.col("report") != pl.col("original"))
    status[pairs["report"].to_numpy()] = DUPLICATE
    current_rows = _count_current_rows(
        partitions, is_current | (status == MERGED), name_codes, names.height
    )
    return StoreIndex(
        reports=_build_keys(partitions, "reports", "row").with_columns(
            status=pl.Series(STATUS_DTYPE.categories, dtype=STATUS_DTYPE).gather(status),
            date=versions.first_dates,
            duplicate_of=_look_up_original_ids(partitions, pairs, len(status)),
            merged_into=versions.merged_into,
            rows_missing=pl.Series(np.concat([*map(_find_truncated_reports, partitions)])),
            **_spread_links(linkage, len(status)),
        ),
        name_codes=_build_keys(partitions, "names", "name").with_columns(entry=name_codes),
        term_codes=_build_keys(partitions, "terms", "term").with_columns(entry=term_codes),
        names=names.with_columns(current_rows=current_rows).lazy(),
        terms=terms.alias("text").to_frame().with_row_index("entry").lazy(),
    )


def _build_keys(partitions: list[Partition], table: str, index_column: str) -> pl.LazyFrame:
    """Return each row's partition and index within it, on which other tools join the tables."""
    id_dtype = pl.Enum([partition.info.id for partition in partitions])
    frames = [
        pl.select(
            pl.lit(partition.info.id, id_dtype).alias("part"),
            pl.int_range(partition.count_rows(table), dtype=pl.UInt32).alias(index_column),
        ).head(partition.count_rows(table))
        for partition in partitions
    ]
    return pl.concat(frames).lazy()


def _find_truncated_reports(partition: Partition) -> Bools:
    """Return the mask of the reports without a drug or an event, if the partition has many."""
    is_missing = np.zeros(partition.count_rows("reports"), bool)
    for table in ("drugs", "events"):
        rows = partition.get_table(table).select("row").collect()["row"].to_numpy()
        is_missing |= np.bincount(rows, minlength=len(is_missing)) == 0
    is_missing &= is_missing.sum() > MAX_INCOMPLETE_PROPORTION * len(is_missing)
    return is_missing


def _count_current_rows(
    partitions: list[Partition], is_current: Bools, name_codes: Ints, name_count: int
) -> Ints:
    """Count the drug rows of current reports for each distinct name."""
    counts = np.zeros(name_count, np.int64)
    slices = (compute_row_slices(partitions, table) for table in ("reports", "names"))
    for partition, report_slice, name_slice in zip(partitions, *slices, strict=True):
        drugs = partition.get_table("drugs").filter(recode("row", is_current[report_slice]) > 0)
        codes, entries = drugs.select("name").collect()["name"], name_codes[name_slice]
        counts[entries] += np.bincount(codes, minlength=len(entries))
    return counts


def _spread_links(linkage: Linkage, report_count: int) -> dict[str, pl.Series | pl.Expr]:
    """Return the linkage as columns of the index, which are null outside the clusters."""
    rows = pl.repeat(None, report_count, dtype=pl.UInt32, eager=True)
    rows = rows.scatter(linkage.links["report"], pl.int_range(linkage.links.height, eager=True))
    return {
        **{f"link_{cells.name}": cells.gather(rows) for cells in linkage.links.drop("report")},
        "expected_false_matches": pl.lit(linkage.expected_false_matches, pl.Float32),
    }


def _look_up_original_ids(
    partitions: list[Partition], pairs: pl.DataFrame, report_count: int
) -> pl.Series:
    """Return, for each report, the `report_id` of the report that it duplicates, or null."""
    original_ids = pl.repeat(None, report_count, dtype=pl.String, eager=True)
    if pairs.is_empty():
        return original_ids
    ids = concat_tables(partitions, "reports", "report_id").with_row_index("original")
    is_original = pl.col("original").is_in(pairs["original"].unique().sort().implode())
    pairs = pairs.join(ids.filter(is_original).collect(), on="original").sort("report")
    return original_ids.scatter(pairs["report"], pairs["report_id"])
