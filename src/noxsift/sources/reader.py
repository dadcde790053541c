"""The `Reader` protocol, with its input (`SourceFileSet`) and its output (`ParsedTables`)."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import polars as pl

from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_warning
from noxsift.sources.files import SourceFile
from noxsift.sources.formats.fields import find_indices
from noxsift.store.partition import Coverage, derive_partition_id

_VALIDATION_INTERVAL = 10_000


class Reader(Protocol):
    """Reads one file format. To add a format, subclass this and list it in `registry.READERS`."""

    name: str = ""
    """The format's name, for the messages that list the formats."""
    agency: str
    """The namespace of its case numbers: one of `store.partition.AGENCIES`."""
    is_public: bool = False
    """Whether the agency publishes these reports, so that an HTML report may show single cases."""
    is_table_format: bool = False
    """Whether its files are CSV files or workbooks, which are otherwise taken for users' tables."""

    def find_file_sets(self, files: Sequence[SourceFile]) -> Iterable[SourceFileSet]:
        """Group those of `files` that have this format, and ignore the others."""

    def parse_file_set(self, file_set: SourceFileSet) -> ParsedTables:
        """Parse a file set that `find_file_sets` returned."""


@dataclass(frozen=True)
class SourceFileSet:
    """The files that become one partition, such as the tables of one quarter."""

    reader: Reader
    label: str
    files: dict[str, SourceFile]
    """By table name."""
    period: str = ""

    @classmethod
    def from_tables(
        cls, reader: Reader, label: str, tables: Sequence[tuple[str, SourceFile]], period: str = ""
    ) -> Self:
        """A table may occur twice in `tables` only as an exact copy."""
        files = dict(tables)
        for table, file in tables:
            if file.checksum != files[table].checksum:
                first, second = file.display_name, files[table].display_name
                raise InputError(
                    "conflicting_tables",
                    t"{first} and {second} are two different {table} tables of {label}. Remove "
                    t"one, or import their directories one by one.",
                )
        return cls(reader, label, files, period)

    @cached_property
    def id(self) -> str:
        """The id of its partition."""
        content = sorted((table, *file.checksum) for table, file in self.files.items())
        digest = hashlib.sha256(repr((self.period, content)).encode()).hexdigest()
        return derive_partition_id(digest[:16])

    @property
    def display_name(self) -> str:
        file = next(iter(self.files.values()))
        container = file.disk_path if file.zip_info else file.disk_path.resolve().parent
        return f"{container.name} ({self.label})"

    def require_tables(self, **contents: str) -> Self:
        """Each keyword is a table's name, and its value says what the table holds."""
        for table, content in contents.items():
            if table not in self.files:
                raise InputError(
                    "required_table_missing",
                    t"{self.display_name} has no {table} table, which holds the {content}. "
                    t"Download it again, and import all of its files.",
                )
        return self

    def describe_missing_table(self, table: str, contents: str) -> Message:
        """`contents` says what the optional `table` would have added to the reports."""
        text = t"{self.display_name} has no {table} table, so its reports have no {contents}."
        return make_warning("table_missing", text, shareable=True)

    def require_rows(self, tables: Mapping[str, pl.DataFrame], *names: str) -> None:
        """Reject `tables` if some of `names` are empty and others are not."""
        empty_tables = [name for name in names if name in tables and tables[name].is_empty()]
        if empty_tables and len(empty_tables) < len(tables.keys() & names):
            file = self.files[empty_tables[0]].display_name
            raise InputError("required_table_empty", t"{file} has no rows. Download it again.")


class MalformedLine(NamedTuple):
    file: str
    line: int
    reason: str
    text: str


class MalformedLineLog:
    """Collects the skipped lines of one file, and rejects a file that is mostly malformed."""

    def __init__(self, file_name: str) -> None:
        self.file_name, self.lines = file_name, list[MalformedLine]()

    def add_line(self, line_number: int, reason: str, text: str) -> None:
        self.lines.append(MalformedLine(self.file_name, line_number, reason, text))
        if len(self.lines) % _VALIDATION_INTERVAL == 0:
            self.validate_lines(valid_count=line_number - len(self.lines))

    def validate_lines(self, valid_count: int) -> list[MalformedLine]:
        """Return the malformed lines, unless there are too many beside `valid_count` others."""
        if (count := len(self.lines)) > (max(valid_count, 10) if valid_count else 0):
            file, line, reason, _ = min(self.lines)
            total = count + max(valid_count, 0)
            raise InputError(
                "malformed_file",
                t"{file}: {count:,} of {total:,} lines are malformed, such as line {line}: "
                t"{reason}. The file has another layout, or is damaged. Download it again.",
            )
        return self.lines


@dataclass
class ParsedTables:
    """Tables that join on `id`. Any attribute of `store.partition.SCHEMAS` is optional.

    A date of `store.partition.PARTIAL_DATES` is given either as a date or, in its `_text` column,
    as YYYY, YYYYMM or YYYYMMDD.
    """

    agency: str
    reports: pl.DataFrame = field(default_factory=pl.DataFrame)
    """`id`, `report_id` (the case), and `version` or, for legacy reports, `rank`."""
    drugs: pl.DataFrame = field(default_factory=pl.DataFrame)
    """`id` and `raw_name`; optionally `stated` and `parent`."""
    events: pl.DataFrame = field(default_factory=pl.DataFrame)
    """`id`, and `text` or `meddra_code`."""
    deleted_ids: pl.Series | None = None
    links: pl.DataFrame | None = None
    """Pairs of cases that the agency lists as duplicates."""
    period: str = ""
    recency: str = ""
    malformed_lines: list[MalformedLine] = field(default_factory=list)
    orphan_counts: dict[str, int] = field(default_factory=dict)
    """The number of rows without a parent row, by table."""
    unparsed_counts: Counter[str] = field(default_factory=Counter)
    """The number of values that could not be parsed, by column."""
    value_counts: Counter[str] = field(default_factory=Counter)
    """The number of values that were given, for the same columns."""
    messages: list[Message] = field(default_factory=list)
    coverage: Coverage = "all"
    is_private: bool = False
    """Set it if nothing shows that reports with a public agency's case numbers are published."""
    is_unpadded: bool = False
    """Set it if the reader has removed the padding of dates. Otherwise `period` decides."""

    def count_unparsed(self, column: str, cells: pl.Series, values: pl.Series) -> None:
        """Record the `cells` that were not null, but whose `values` are."""
        self.unparsed_counts[column] += int((cells.is_not_null() & values.is_null()).sum())
        self.value_counts[column] += cells.count()

    def drop_orphans(
        self, table: str, rows: pl.DataFrame, parents: pl.DataFrame, key: str
    ) -> pl.DataFrame:
        """Return the `rows` whose `key` occurs in `parents`, and record the number of others."""
        matched = rows.filter(find_indices(rows[key], parents[key]).is_not_null())
        self.orphan_counts[table] = rows.height - matched.height
        return matched
