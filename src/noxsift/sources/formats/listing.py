"""Detects and reads line listings: exports with a row per case, as delimited text or a workbook."""

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase
from typing import Any
from zipfile import BadZipFile, ZipFile

import polars as pl

from noxsift.core.errors import InputError
from noxsift.core.messages import Message, Severity, make_message
from noxsift.io.atomic import create_temporary_directory
from noxsift.io.files import ZIP_SIGNATURE
from noxsift.io.grid import MAX_TITLE_ROWS, ROW_NUMBER
from noxsift.io.layout import extract_table
from noxsift.io.normalize import normalize_header
from noxsift.io.parquet import PARQUET_SIGNATURE
from noxsift.io.reader import list_sheet_names, read_table
from noxsift.io.table import InputTable
from noxsift.io.values import parse_dates
from noxsift.sources.files import SourceFile
from noxsift.sources.formats.fields import add_missing_columns
from noxsift.sources.reader import MalformedLineLog, ParsedTables

MISSING_WORDS = ["not specified", "not available", "not reported", "n/a", "-", ""]
_HEAD_BYTES, _MAX_SCANNED_MEMBERS = 2**16, 8
_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TEXT_MEMBER = re.compile(r"xl/(sharedStrings|worksheets/[^/]+)\.(xml|bin)|content\.xml", re.I)
_NON_LETTERS = bytes(set(range(256)) - set(ascii_lowercase.encode()))

_FULL_DATE = r"^(\d{8}|\d{5})(\.\d+)?$|^[\pL\d]{1,9}[-./ ]+[\pL\d]{1,9}[-./, ]+\d{1,4}([T ,].*)?$"
_RANKS_PER_DAY = 32


@dataclass(frozen=True)
class ListingLayout:
    """The columns of a format. A bracketed legend at the end of a header is ignored."""

    headers: Mapping[str, str]
    """The header of each column that is read, by the reader's name for it."""
    required: Sequence[Sequence[str]]
    """Groups of those names. A listing has at least one column of each group."""

    def match_columns(self, columns: Iterable[str]) -> dict[str, str]:
        """Return the first of `columns` that has each of `headers`, by the reader's name."""
        names = {normalize_header(header): name for name, header in self.headers.items()}
        matches: dict[str, str] = {}
        for column in columns:
            keys = (normalize_header(text) for text in (column, column.partition("(")[0]))
            if name := next((names[key] for key in keys if key in names), None):
                matches.setdefault(name, column)
        return matches

    def has_required(self, names: Iterable[str]) -> bool:
        found = set(names)
        return all(found.intersection(group) for group in self.required)


def scan_headers(file: SourceFile, layout: ListingLayout) -> set[str]:
    """Return the names of the headers that occur at the start of `file`, without parsing it."""
    if not (file.is_explicit and not file.zip_info) and not file.name.lower().endswith(_SUFFIXES):
        return set()
    with file.open() as stream:
        head = stream.read(_HEAD_BYTES)
        if head.startswith(ZIP_SIGNATURE):
            # The reader of tables reports a damaged workbook, with its cause.
            with suppress(BadZipFile), ZipFile(stream) as archive:
                members = [m for m in archive.infolist() if _TEXT_MEMBER.fullmatch(m.filename)]
                heads = []
                for member in sorted(members, key=lambda m: m.filename)[:_MAX_SCANNED_MEMBERS]:
                    if not member.flag_bits & 1:
                        with archive.open(member) as content:
                            heads.append(content.read(_HEAD_BYTES))
                head = b"".join(heads)
        elif head.lstrip(b"\xef\xbb\xbf").startswith((PARQUET_SIGNATURE, b"{", b"[", b"<")):
            return set()
    # The headers are ASCII, so their letters alone are the same in every encoding.
    letters = head.lower().translate(None, _NON_LETTERS).decode()
    return {name for name, header in layout.headers.items() if normalize_header(header) in letters}


def read_listing(file: SourceFile, layout: ListingLayout, parsed: ParsedTables) -> pl.DataFrame:
    """Return `ROW_NUMBER` and those of the layout's columns that `file` has, as text or null."""
    frames, unused_columns = [], dict[str, None]()
    tables, unused_sheets = read_listing_tables(file, layout)
    for table in tables:
        columns = layout.match_columns(table.columns)
        if not layout.has_required(columns):
            groups = (group for group in layout.required if not columns.keys() & set(group))
            missing = [layout.headers[group[0]] for group in groups]
            raise InputError(
                "agency_columns_missing",
                t"{file.display_name} resembles an agency's listing, but its header has no "
                t"{missing:list}. Export it again. For a table of your own, set [[drug_column]].",
            )
        cells = {name: table.read_text(column) for name, column in columns.items()}
        frames.append(pl.DataFrame({ROW_NUMBER: table.read_series(ROW_NUMBER), **cells}))
        unused_columns |= dict.fromkeys(c for c in table.columns if c not in columns.values())
        parsed.messages += table.messages
    parsed.messages += describe_unused(file, "columns", list(unused_columns))
    parsed.messages += describe_unused(file, "sheets", unused_sheets, "warning")
    rows = pl.concat(frames, how="diagonal")
    if rows.is_empty():
        raise InputError("empty_table", t"{file.display_name} lists no cases. Export it again.")
    return rows.with_columns(map(remove_missing_words, rows.columns[1:]))


def read_listing_tables(
    file: SourceFile, layout: ListingLayout
) -> tuple[list[InputTable], list[str]]:
    """Return the table of a text file or of each sheet with a listing, and the other sheets."""
    from noxsift.io.workbook import WorkbookReader

    headers = layout.headers.values()
    with _extract_file(file) as path:
        if not list_sheet_names(path):
            return [read_table(path, expected_headers=headers, encoding=file.encoding)], []
        workbook, header_keys = WorkbookReader(path), set(map(normalize_header, headers))
        tables, unused_sheets = [], []
        for name in workbook.sheet_names:
            grid = workbook.read_grid(name)
            rows = (filter(None, row[1:]) for row in grid.cells.head(MAX_TITLE_ROWS).rows())
            has_header = any(layout.has_required(layout.match_columns(row)) for row in rows)
            if has_header and name in workbook.visible_sheet_names:
                tables.append(extract_table(grid, path.name, header_keys))
            elif grid.cells.height:
                unused_sheets.append(name)
        return tables or [read_table(path, expected_headers=headers)], unused_sheets


@contextmanager
def _extract_file(file: SourceFile) -> Iterator[Path]:
    if file.zip_info is None:
        yield file.disk_path
        return
    with create_temporary_directory() as directory:
        path = directory / re.sub(r"[^\w .()-]", "_", file.name)[-100:]
        with file.open() as source, path.open("wb") as target:
            shutil.copyfileobj(source, target)
        yield path


def describe_unused(
    file: SourceFile, kind: str, names: Sequence[str], severity: Severity = "detail"
) -> list[Message]:
    """Return a message that names the unused parts of `file`, or none if `names` is empty."""
    text = t"{file.display_name}: these {kind} are not used: {names:list 30}."
    return [make_message(severity, f"{kind}_unused", text)] if names else []


def remove_missing_words(column: str) -> pl.Expr:
    cells = pl.col(column)
    return pl.when(~cells.str.to_lowercase().is_in(MISSING_WORDS)).then(cells)


def drop_invalid_ids(
    rows: pl.DataFrame, pattern: str, file: SourceFile, parsed: ParsedTables
) -> pl.DataFrame:
    """Return the `rows` whose `report_id` matches `pattern`, and log the others as malformed."""
    is_valid = rows["report_id"].str.contains(pattern).fill_null(False)
    log = MalformedLineLog(file.display_name)
    for row_number, *cells in rows.filter(~is_valid).iter_rows():
        log.add_line(row_number, "it has no case number", ",".join(filter(None, cells)))
    parsed.malformed_lines += log.validate_lines(int(is_valid.sum()))
    return rows.filter(is_valid)


def complete_columns(rows: pl.DataFrame, layout: ListingLayout, updated: str) -> pl.DataFrame:
    """Add the absent columns, and `rank`: of two rows of a case, the later and then the fuller.

    A rank is below 2**21, and so below that of any report in FAERS's own files.
    """
    column_count = len(layout.headers.keys() & rows.columns)
    rows = add_missing_columns(rows, layout.headers)
    days = pl.col(updated).cast(pl.Date).to_physical().fill_null(0).clip(0)
    return rows.with_columns(rank=days * _RANKS_PER_DAY + column_count)


def parse_listing_dates(
    rows: pl.DataFrame, columns: Sequence[str], file: SourceFile, parsed: ParsedTables
) -> pl.DataFrame:
    """Parse `columns` together, so that any of them can show whether the day comes first."""
    if not (columns := [column for column in columns if column in rows]):
        return rows
    cells = pl.concat([rows[column] for column in columns])

    def locate_cell(index: int) -> str:
        return f"{file.display_name}, row {rows[ROW_NUMBER][index % rows.height]}"

    try:
        dates = parse_dates(cells.set(~cells.str.contains(_FULL_DATE), None), locate_cell)
    except InputError as error:
        if error.code != "ambiguous_date":
            raise
        raise InputError(
            "agency_dates_reformatted",
            t"{file.display_name}: its dates could have the day or the month first. Use the file "
            t"as it was exported, or save the dates as 2024-01-31.",
        ) from error
    dates = dates.set(~dates.dt.year().is_between(1900, 2100), None)
    for index, column in enumerate(columns):
        values = dates.slice(index * rows.height, rows.height).alias(column)
        parsed.count_unparsed(column, rows[column], values)
        rows = rows.with_columns(values)
    return rows


def decode_words(
    parsed: ParsedTables, cells: pl.Series, values: Mapping[str, Any], dtype: Any = pl.String
) -> pl.Series:
    """Replace `cells` by `values`, whose keys are lower case, and count those that have none."""
    decoded = cells.str.to_lowercase().replace_strict(values, default=None, return_dtype=dtype)
    parsed.count_unparsed(cells.name, cells, decoded)
    return decoded


def split_cells(rows: pl.DataFrame, column: str, separator: str) -> pl.DataFrame:
    """Return `id` and `column`, with a row for each entry of its lists."""
    entries = rows.select("id", pl.col(column).str.split(separator)).explode(column)
    entries = entries.with_columns(pl.col(column).str.strip_chars())
    return entries.with_columns(remove_missing_words(column)).drop_nulls()
