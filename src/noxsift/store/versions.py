"""Decides which row of the partitions' reports stands for each case."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from noxsift.core.arrays import Ints
from noxsift.store.partition import (
    TEXT_ID_FLAG,
    VERSION_RANK_OFFSET,
    Partition,
    compute_row_slices,
    concat_tables,
)

STATUS_DTYPE = pl.Enum(["current", "duplicate", "superseded", "deleted", "merged"])
CURRENT, DUPLICATE, SUPERSEDED, DELETED, MERGED = range(5)
_MISSING_DATE = 2**31 - 1


@dataclass(frozen=True)
class CaseVersions:
    """Each field has one element for each row of the partitions' concatenated reports."""

    status: Ints
    first_dates: pl.Series
    """For a case's latest version, the earliest date of receipt among all its versions."""
    case_keys: pl.Series
    merged_into: pl.Series
    """For a `MERGED` row, the position of the row to which it adds its drugs and events."""


def resolve_versions(partitions: list[Partition]) -> CaseVersions:
    """The highest `rank` of a case is current, except in the agencies of `_AGENCY_RULES`."""
    rows = concat_tables(partitions, "reports", "case_key", "rank", "date").collect()
    rows = _resolve_legacy_cases(rows)
    # Most cases have one version and are already in order, so sorting is faster than hashing.
    order = np.argsort(keys := rows["case_key"].to_numpy(), kind="stable")
    case_starts = np.flatnonzero(np.diff(keys[order], prepend=np.uint64(2**64 - 1)))
    # The row index in the low bits breaks ties in favour of the more recent partition.
    priority = rows["rank"].to_numpy()[order].astype(np.int64) << 31 | order
    latest_rows = np.maximum.reduceat(priority, case_starts) & (2**31 - 1)
    days = rows["date"].to_physical().fill_null(_MISSING_DATE).to_numpy(writable=True)
    days[latest_rows] = np.minimum.reduceat(days[order], case_starts)
    dates = pl.select(date=pl.when(pl.Series(days != _MISSING_DATE)).then(days).cast(pl.Date))
    first_dates, status = dates.to_series(), np.full(rows.height, SUPERSEDED, np.uint8)
    status[latest_rows] = CURRENT
    merged_into = pl.repeat(None, rows.height, dtype=pl.UInt32, eager=True)
    for agency, resolve in _AGENCY_RULES.items():
        if frames := _scan_agency_reports(partitions, agency):
            status[pl.concat(frames).select("position").collect().to_series()] = SUPERSEDED
            kept = resolve(pl.concat(frames)).sort("position").collect()
            merged = kept.filter(pl.col("position") != pl.col("target"))
            status[kept["position"].to_numpy()] = CURRENT
            status[merged["position"].to_numpy()] = MERGED
            first_dates = first_dates.scatter(kept["position"], kept["date"])
            merged_into = merged_into.scatter(merged["position"], merged["target"])
    deleted_keys = concat_tables(partitions, "deleted", "case_key").collect().to_series()
    is_deleted = rows["case_key"].is_in(deleted_keys.implode()).to_numpy()
    status[is_deleted & (status == CURRENT)] = DELETED
    return CaseVersions(status, first_dates, rows["case_key"], merged_into)


def _resolve_legacy_cases(rows: pl.DataFrame) -> pl.DataFrame:
    """Give openFDA's legacy reports, which it identifies by ISR, their case in the ASCII files."""
    is_legacy = (pl.col("rank") < VERSION_RANK_OFFSET) & (pl.col("case_key") < 2 * TEXT_ID_FLAG)
    lacks_case = is_legacy & (pl.col("case_key") >= TEXT_ID_FLAG)
    if not rows.select(lacks_case.any()).item():
        return rows
    cases = rows.filter(is_legacy & ~lacks_case).group_by("rank").agg(pl.col("case_key").min())
    case_key = pl.col("rank").replace_strict(
        cases["rank"], cases["case_key"], default=pl.col("case_key"), return_dtype=pl.UInt64
    )
    return rows.with_columns(case_key=pl.when(lacks_case).then(case_key).otherwise("case_key"))


def _scan_agency_reports(partitions: list[Partition], agency: str) -> list[pl.LazyFrame]:
    slices = compute_row_slices(partitions, "reports")
    columns = ("case_key", "rank", "report_id", "version", "date", "updated", "worldwide_number")
    return [
        partition.get_table("reports").select(
            *columns,
            position=pl.col("row") + report_slice.start,
            period=pl.lit(partition.info.period),
        )
        for partition, report_slice in zip(partitions, slices, strict=True)
        if partition.info.agency == agency and partition.count_rows("reports")
    ]


def _resolve_message_versions(rows: pl.LazyFrame) -> pl.LazyFrame:
    """E2B's version number is optional and each sender's own, so dates order the other versions.

    A case keeps its worldwide number when it is forwarded under another `report_id`.
    """
    has_versions = pl.col("version").is_not_null().all().over("case_key")
    order = ["updated", "rank", "position"]
    return (
        rows.with_columns(pl.coalesce("updated", "date"), pl.when(has_versions).then("version"))
        .sort("version", *order)
        .group_by("case_key")
        .agg(
            pl.col(order).last(),
            pl.col("date").min(),
            pl.coalesce(pl.col("worldwide_number").drop_nulls().last(), pl.last("report_id")),
        )
        .sort(order)
        .group_by("worldwide_number")
        .agg(pl.last("position"), pl.min("date"), target=pl.last("position"))
    )


def _merge_follow_ups(rows: pl.LazyFrame) -> pl.LazyFrame:
    """A VAERS follow-up is filed in the year of its receipt, and adds to the first report."""
    return (
        rows.unique(["case_key", "period"], keep="last")
        .sort("date", "position", nulls_last=True)
        .select("position", "date", target=pl.first("position").over("case_key"))
    )


_AGENCY_RULES = {
    "e2b": _resolve_message_versions,
    "eudravigilance": _resolve_message_versions,
    "vaers": _merge_follow_ups,
}
"""Each returns the rows that are not superseded: `position`, `date`, and the case's `target`."""
