"""A partition: the tables of one quarter, year or extract, with every version of every case.

A partition is immutable. Whatever depends on other partitions is in the index.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b, sha256
from typing import Any, Literal, NamedTuple

import polars as pl

from noxsift.core.messages import Message
from noxsift.reports.roles import ROLE_DTYPE

FORMAT_VERSION = 2
AGENCIES = ("faers", "canada", "vaers", "e2b", "jader", "eudravigilance", "faers_dashboard")
"""Namespaces of case numbers. `e2b` stands for all messages other than FDA's public ones."""
AGENCY_SHIFT = 56
"""The bits of a `case_key` from this one up hold the agency's index in `AGENCIES`."""
TEXT_ID_FLAG = 1 << 55
"""Set in the `case_key` of a non-numeric id, whose lower bits hold a hash."""
VERSION_RANK_OFFSET = 1 << 30
"""Added to a version number to give `rank`. Legacy reports rank below it, by their ISR number."""

OUTCOMES = (
    "death",
    "life_threatening",
    "hospitalised",
    "disability",
    "congenital_anomaly",
    "intervention",
    "other_serious",
)
CHALLENGE_DTYPE = pl.Enum(["positive", "negative", "unknown", "not applicable"])
ACTION_DTYPE = pl.Enum(
    ["withdrawn", "reduced", "increased", "unchanged", "unknown", "not applicable"]
)
EVENT_OUTCOME_DTYPE = pl.Enum(
    ["recovered", "recovering", "not recovered", "recovered with sequelae", "fatal", "unknown"]
)
DATE_PRECISION_DTYPE = pl.Enum(["day", "month", "year"])
AGE_PRECISION_DTYPE = pl.Enum(["hour", "day", "week", "month", "year", "band"])
PARTIAL_DATES = {
    "reports": ("event_date",),
    "drugs": ("start_date", "end_date"),
    "events": ("onset_date",),
}
"""Each table's dates that may lack a day or month. See `store.dates`."""

type Coverage = Literal["all", "product", "query"]
"""Which of an agency's reports a source holds. Only `all` is a background for comparisons."""


def _declare_date(name: str) -> dict[str, Any]:
    return {name: pl.Date, f"{name}_text": pl.String, f"{name}_precision": DATE_PRECISION_DTYPE}


REPORT_ATTRIBUTES: dict[str, Any] = {
    "report_id": pl.String,
    "version": pl.UInt32,
    "date": pl.Date,
    "updated": pl.Date,
    **_declare_date("event_date"),
    # An age is either exact, or in the band from `age_lower` up to but excluding `age_upper`.
    "age": pl.Float64,
    "age_lower": pl.Float64,
    "age_upper": pl.Float64,
    "age_precision": AGE_PRECISION_DTYPE,
    "age_group": pl.String,
    "sex": pl.String,
    "weight": pl.Float64,
    "country": pl.String,
    "reporter_country": pl.String,
    "state": pl.String,
    "reporter": pl.String,
    "report_type": pl.String,
    "serious": pl.Boolean,
    **dict.fromkeys(OUTCOMES, pl.Boolean),
    "outcome": pl.String,
    "manufacturer_number": pl.String,
    "authority_number": pl.String,
    "worldwide_number": pl.String,
    "sender": pl.String,
    "literature": pl.String,
    "report_source": pl.String,
}
DRUG_ATTRIBUTES: dict[str, Any] = {
    "role": ROLE_DTYPE,
    "indication": pl.String,
    "route": pl.String,
    **_declare_date("start_date"),
    **_declare_date("end_date"),
    "dose": pl.String,
    "dose_amount": pl.Float64,
    "dose_unit": pl.String,
    "dose_frequency": pl.String,
    "action": ACTION_DTYPE,
    "dechallenge": CHALLENGE_DTYPE,
    "rechallenge": CHALLENGE_DTYPE,
}
EVENT_ATTRIBUTES: dict[str, Any] = {
    "meddra_code": pl.UInt32,
    "event_outcome": EVENT_OUTCOME_DTYPE,
    **_declare_date("onset_date"),
}
NAME_COLUMNS = ("raw_name", "stated", "parent")
"""A drug's name as reported, the agency's ingredient field, and the agency's class for it."""

SCHEMAS: dict[str, dict[str, Any]] = {
    "reports": {"row": pl.UInt32, "case_key": pl.UInt64, "rank": pl.UInt32, **REPORT_ATTRIBUTES},
    "drugs": {"row": pl.UInt32, "name": pl.UInt32, **DRUG_ATTRIBUTES},
    "events": {"row": pl.UInt32, "term": pl.UInt32, **EVENT_ATTRIBUTES},
    "names": {"name": pl.UInt32, **dict.fromkeys(NAME_COLUMNS, pl.String), "rows": pl.UInt32},
    "terms": {"term": pl.UInt32, "text": pl.String},
    "deleted": {"case_key": pl.UInt64, "report_id": pl.String},
    "links": {"case_key": pl.UInt64, "duplicate_key": pl.UInt64},
    "broken": {"file": pl.String, "line": pl.Int64, "reason": pl.String, "text": pl.String},
}


class SkipReason(NamedTuple):
    """Rows of `table` were skipped because they have no `missing`."""

    table: str
    missing: Literal["parent", "name"]


SKIP_REASON_KEYS = {
    SkipReason("drug", "name"): "drug rows without a name",
    SkipReason("drug", "parent"): "drug rows without a parent",
    SkipReason("event", "name"): "event rows without a name",
    SkipReason("event", "parent"): "event rows without a parent",
    SkipReason("indication", "parent"): "indication rows without a parent",
    SkipReason("link", "parent"): "link rows without a parent",
    SkipReason("outcome", "parent"): "outcome rows without a parent",
    SkipReason("source", "parent"): "source rows without a parent",
    SkipReason("therapy", "parent"): "therapy rows without a parent",
}
"""The keys of `PartitionInfo.left_out`. They are part of the store's format."""


@dataclass(frozen=True)
class PartitionInfo:
    """A partition's entry in the manifest. The field names are part of the store's format."""

    id: str
    """See `derive_partition_id`."""
    label: str
    agency: str
    period: str
    recency: str
    """Sort key. Of two equal versions of a case, the one with the greater key is current."""
    sources: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each source file, by name."""
    rows: dict[str, int] = field(default_factory=dict)
    """The row count of each table that has rows."""
    left_out: dict[str, int] = field(default_factory=dict)
    """The number of skipped rows, by the values of `SKIP_REASON_KEYS`."""
    unparsed: dict[str, int] = field(default_factory=dict)
    """The number of values that could not be parsed and are null, by column."""
    messages: list[Message] = field(default_factory=list)
    """What the reader had to say about the source."""
    coverage: Coverage = "all"
    is_private: bool = False
    """Whether the reports are private although their agency's are public."""
    series: str = ""
    """Shared by the downloads of one cumulative file, of which only the latest is used."""
    archive_date: str = ""
    """The date of the source tables in their zip archive, if they came in one."""
    format_version: int = FORMAT_VERSION
    """The format of its files."""

    @property
    def sort_key(self) -> tuple[str, int, str]:
        return self.recency, self.format_version, self.id


@dataclass(frozen=True)
class Partition:
    info: PartitionInfo
    tables: Mapping[str, pl.LazyFrame]
    """The tables of `SCHEMAS` that have rows."""

    def get_table(self, name: str) -> pl.LazyFrame:
        return self.tables[name] if name in self.tables else pl.LazyFrame(schema=SCHEMAS[name])

    def count_rows(self, table: str) -> int:
        return self.info.rows.get(table, 0)


def derive_partition_id(source_id: str) -> str:
    """Return the id of the partition of the source tables whose hash is `source_id`.

    Format 1 used `source_id` itself. A second import of the same tables thus writes beside the old
    partition, which open reports may still read, and the two ids show that one replaces the other.
    """
    return sha256(f"{source_id} {FORMAT_VERSION}".encode()).hexdigest()[:16]


def get_series(agency: str, period: str) -> str:
    """Return `PartitionInfo.series`, for the agencies whose files are revised as a whole."""
    if agency == "vaers":
        return period and f"vaers {period}"
    return agency if agency in ("canada", "jader") else ""


def concat_tables(partitions: Sequence[Partition], table: str, *columns: str) -> pl.LazyFrame:
    """Return `columns` of `table` from all `partitions`, in order. Default: all columns."""
    frames = [partition.tables[table] for partition in partitions if partition.count_rows(table)]
    frames = frames or [pl.LazyFrame(schema=SCHEMAS[table])]
    return pl.concat(frame.select(columns or list(SCHEMAS[table])) for frame in frames)


def compute_row_slices(partitions: Sequence[Partition], table: str) -> list[slice]:
    """Return the position of each partition's rows in `concat_tables(partitions, table)`."""
    stop = 0
    return [slice(stop, stop := stop + partition.count_rows(table)) for partition in partitions]


def compute_case_keys(ids: pl.Series, agency: str) -> pl.Series:
    """Encode case ids as 64-bit integers that differ between agencies."""
    # FDA's dashboard shows FAERS's cases.
    keys, agency = ids.cast(pl.UInt64, strict=False), agency.removesuffix("_dashboard")
    if len(text_rows := (keys >= TEXT_ID_FLAG).fill_null(True).arg_true()):
        digests = (blake2b(str(text).encode(), digest_size=8).digest() for text in ids[text_rows])
        hashes = [int.from_bytes(digest) % TEXT_ID_FLAG + TEXT_ID_FLAG for digest in digests]
        keys = keys.scatter(text_rows, pl.Series(hashes, dtype=pl.UInt64))
    return (keys + (AGENCIES.index(agency) << AGENCY_SHIFT)).alias("case_key")
