"""The parser of delimited text.

Polars parses regular text, in which every quote encloses a whole field. Everything else, such as
`5" gauze`, goes through the `csv` module, which also tells where an error is.
"""

import csv
import io
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from noxsift.core.errors import InputError
from noxsift.io import limits
from noxsift.io.encoding import read_text
from noxsift.io.grid import (
    ROW_NUMBER,
    Grid,
    GridRow,
    count_expected_headers,
    count_filled_cells,
    find_header_row,
    sample_rows,
)

DELIMITERS = ",;\t|"
BYTES_PER_CELL = 16
"""The memory that Polars needs for a string, besides its characters."""
_SINGLE_COLUMN_DELIMITER = "\x1f"
_SAMPLE_CHARACTERS = 2 * limits.MIB
_BATCH_CELLS = 1_000_000


@dataclass(frozen=True)
class CsvDialect:
    """The syntax of a delimited file. Fields may be enclosed in double quotes."""

    delimiter: str
    is_mysql_dump: bool = False
    """Whether a backslash escapes the next character, and \\N is null."""

    def create_reader(self, lines: Iterable[str], *, strict: bool = True) -> Any:
        """Return a `csv.reader`, whose type the standard library does not export."""
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            escapechar="\\" if self.is_mysql_dump else None,
            skipinitialspace=True,
            strict=strict,
        )

    def build_regular_pattern(self) -> str:
        """Return a regular expression for the lines that `scan_regular` parses correctly."""
        field = rf'(?:"(?:[^"\n]|"")*"|[^"\n{self.delimiter}]*)'
        if self.is_mysql_dump:
            field = rf'(?:"[^"\n\\]*"|\\N|[^"\n\\{self.delimiter}]*)'
        return rf"\A{field}(?:[\n{self.delimiter}]{field})*\z"

    def scan_regular(
        self, source: bytes | Path, schema: Mapping[str, Any], **options: Any
    ) -> pl.LazyFrame:
        """Scan UTF-8 with Polars, padding short rows. `options` go to `polars.scan_csv`."""
        options = {"has_header": False, "missing_columns": "insert", "glob": False, **options}
        return pl.scan_csv(source, separator=self.delimiter, schema=dict(schema), **options)


class CsvRecord(NamedTuple):
    line_number: int
    """Of the record's first line, from 1."""
    lines: list[str]
    """Every line that was examined, also if the record is invalid."""
    fields: list[str] | None
    """None after a quoting error."""
    is_valid: bool


class TextLayout(NamedTuple):
    delimiter: str
    header_index: int
    header: list[str]
    """Empty if the text has no filled cell."""


def iter_records(
    lines: Iterable[str],
    dialect: CsvDialect,
    is_valid: Callable[[list[str]], bool] = lambda fields: True,
    *,
    max_lines: int = 1000,
) -> Iterator[CsvRecord]:
    r"""Parse `lines`, which keep their line endings, and recover from malformed records.

    A record is invalid if it has a quoting error, exceeds `max_lines` or fails `is_valid`. Parsing
    then resumes at its second line, so an unclosed quote invalidates only its own line.

    >>> records = iter_records(['1,"a\n', "2,b\n"], CsvDialect(","))
    >>> [(record.line_number, record.fields) for record in records]
    [(1, None), (2, ['2', 'b'])]
    """
    source, pending_lines, record_lines = iter(lines), deque[str](), list[str]()

    def iter_lines() -> Iterator[str]:
        while len(record_lines) < max_lines:
            if (line := pending_lines.popleft() if pending_lines else next(source, None)) is None:
                return
            record_lines.append(line)
            yield line

    reader, line_number = dialect.create_reader(iter_lines()), 1
    while True:
        record_lines = []
        try:
            if (fields := next(reader, None)) is None:
                return
        except csv.Error:
            fields, reader = None, dialect.create_reader(iter_lines())
        if fields is not None and is_valid(fields):
            yield CsvRecord(line_number, record_lines, fields, True)
            line_number += len(record_lines)
        else:
            yield CsvRecord(line_number, record_lines, fields, False)
            pending_lines.extendleft(reversed(record_lines[1:]))
            line_number += 1


def read_unquoted_rows(
    path: Path, delimiter: str, encoding: str | None = None
) -> dict[int, list[str]]:
    """Read a file without quoting or header: the fields of each non-blank line, by line number."""
    lines = enumerate(map(str.rstrip, read_text(path, encoding).split("\n")), start=1)
    return {line_number: line.split(delimiter) for line_number, line in lines if line}


def detect_layout(
    text: str, header_keys: Collection[str], delimiters: str = DELIMITERS
) -> TextLayout:
    """Choose the delimiter under which `text` is most like a table, and find the header."""
    head = text[:_SAMPLE_CHARACTERS]
    samples = {delimiter: _parse_sample(head, delimiter) for delimiter in delimiters}
    scores = {delimiter: _score_sample(rows, header_keys) for delimiter, rows in samples.items()}
    delimiter = max(scores, key=scores.__getitem__)
    sample = samples[delimiter]
    if not scores[delimiter][0]:
        # In a single column, commas and semicolons are part of the values.
        delimiter, sample = _SINGLE_COLUMN_DELIMITER, _parse_sample(head, _SINGLE_COLUMN_DELIMITER)
    if not any(map(count_filled_cells, sample)):
        return TextLayout(delimiter, 0, [])
    header_index = find_header_row(sample, header_keys)
    return TextLayout(delimiter, header_index, [cell or "" for cell in sample[header_index]])


def parse_grid(data: bytes, source_name: str, header_keys: Collection[str]) -> Grid:
    """Parse the result of `read_utf8` into a grid. A malformed row is an error."""
    head = data[:_SAMPLE_CHARACTERS].decode(errors="ignore")
    _validate_is_text_table(head[:2000], source_name)
    layout = detect_layout(head, header_keys)
    if not layout.header and head.strip(f'{DELIMITERS}" \n'):
        max_length = csv.field_size_limit()
        raise InputError(
            "no_table_found",
            t"{source_name} does not start with a table: its first rows are empty, or a cell has "
            t"over {max_length:,} characters. Look for an unclosed double quote.",
        )
    width = max(1, len(layout.header))
    limits.validate_column_count(source_name, width)
    line_count = 1 + count_lines(data)
    cell_count = line_count * width
    if cell_count > max(limits.MAX_CELLS, len(data)):
        cause = t"padded to the width of the header, its rows span over {limits.MAX_CELLS:,} cells"
        remedy = t"Check the header, and remove empty rows"
        raise limits.make_limit_error(source_name, cause, remedy, "too_many_cells")
    limits.validate_memory(source_name, len(data) + BYTES_PER_CELL * cell_count)
    schema = make_grid_schema(width)
    grid = _try_parse_regular(data, CsvDialect(layout.delimiter), schema)
    if grid is None:
        rows, batches = _iter_padded_rows(data, source_name, layout, width), [schema.to_frame()]
        while batch := list(islice(rows, 1 + _BATCH_CELLS // width)):
            batches.append(pl.DataFrame(batch, schema, orient="row"))
        grid = pl.concat(batches)
    if has_multiline_cells := grid.height < line_count - data.endswith(b"\n"):
        _validate_no_stray_quotes(grid, layout.delimiter, source_name)
    characters = [c for c in Grid.characters if c.encode()[0] in data]
    characters = [c for c in characters if c != "\n" or has_multiline_cells]
    return Grid(grid.with_row_index(ROW_NUMBER, offset=1), characters="".join(characters))


def count_lines(data: bytes) -> int:
    """Count line feeds, several times as fast as `bytes.count` does."""
    blocks = np.array_split(np.frombuffer(data, np.uint8), 1 + len(data) // limits.MIB)
    return sum(int(np.count_nonzero(block == ord("\n"))) for block in blocks)


def make_grid_schema(width: int) -> pl.Schema:
    """Return the schema of `width` text columns, named c0, c1 and so on."""
    return pl.Schema({f"c{index}": pl.String() for index in range(width)})


def _validate_is_text_table(head: str, source_name: str) -> None:
    if head.lstrip().lower().startswith(("<?xml", "<!doctype", "<html", "<table", "<meta")):
        raise InputError(
            "markup_not_table",
            t"{source_name} is HTML or XML, not a table. If a spreadsheet program opens it, save "
            t"it from there as .xlsx or CSV.",
        )
    if head.count("\0") > 1 and "\0" in head.partition("\n")[0]:
        raise InputError(
            "unknown_table_format",
            t"{source_name} is not CSV, Excel or Parquet. Save it as one of those. For UTF-16 "
            t"without a byte order mark, set [[encoding=utf-16-le]].",
        )


def _validate_no_stray_quotes(grid: pl.DataFrame, delimiter: str, source_name: str) -> None:
    """Reject a quoted cell whose lines are rows: a literal quote opened it, and another closed it.

    Its first line then completes its row, and its second starts as the rows do.
    """
    multiline_count, row_indices = 0, []
    for index, column in enumerate(grid):
        if not (is_multiline := column.str.contains("\n", literal=True)).any():
            continue
        rows = grid.select(first="c0", cell=column).with_row_index().filter(is_multiline)
        multiline_count += rows.height
        for row_index, first_cell, cell in rows.iter_rows():
            first_line, second_line = (line.split(delimiter) for line in cell.split("\n", 2)[:2])
            # Programs that write tabs seldom quote, and may omit a row's last empty cells.
            is_complete = len(first_line) == grid.width - index or delimiter == "\t"
            starts = (first_line[0] if index == 0 else first_cell or "", second_line[0])
            is_similar = len({(bool(s), any(map(str.isdigit, s))) for s in starts}) == 1
            has_fields = len(second_line) > index and cell.count(delimiter) >= min(
                2, grid.width - 1
            )
            if is_complete and is_similar and has_fields and delimiter in cell:
                row_indices.append(row_index)
    # Among many cells of free text, a few resemble rows by chance.
    if 2 * len(row_indices) > multiline_count:
        row_number = min(row_indices) + 1
        raise InputError(
            "stray_quote",
            t"{source_name}, row {row_number}: a cell starts with a double quote, and so includes "
            t"the next rows. Remove that quote, or save the table as .xlsx.",
        )


def _try_parse_regular(data: bytes, dialect: CsvDialect, schema: pl.Schema) -> pl.DataFrame | None:
    """Return None if `data` is irregular or malformed. Polars' errors name no line."""
    if data.startswith(b"\n"):
        # Polars skips leading empty lines, which would shift the row numbers.
        data = (dialect.delimiter * (len(schema) - 1) or '""').encode() + data
    if b'"' in data and not _has_regular_quotes(data, dialect.delimiter):
        return None
    with suppress(pl.exceptions.PolarsError):
        return dialect.scan_regular(data, schema).collect()
    return None


def _has_regular_quotes(data: bytes, delimiter: str) -> bool:
    """Return whether each opening quote starts a field and each closing quote ends one."""
    array, quote_count = np.frombuffer(data, np.uint8), 0
    is_boundary = np.isin(np.arange(256), list(f'"\n{delimiter}'.encode()))
    for start in range(0, len(array), limits.MIB):
        offsets = start + np.flatnonzero(array[start : start + limits.MIB] == ord('"'))
        opening, closing = offsets[quote_count % 2 :: 2], offsets[1 - quote_count % 2 :: 2]
        if not is_boundary[array.take(np.r_[opening - 1, closing + 1], mode="clip")].all():
            return False
        quote_count += len(offsets)
    return quote_count % 2 == 0


def _iter_padded_rows(
    data: bytes, source_name: str, layout: TextLayout, width: int
) -> Iterator[list[str]]:
    row_number, delimiter = 0, layout.delimiter
    reader = CsvDialect(delimiter).create_reader(map(bytes.decode, io.BytesIO(data)))
    try:
        for row_number, row in enumerate(reader, start=1):
            is_too_long = (cell_count := len(row)) > width and count_filled_cells(row[width:])
            if is_too_long and row_number > layout.header_index:
                raise InputError(
                    "row_too_long",
                    t"{source_name}, row {row_number}: {cell_count:,} cells, but the header has "
                    t"{width:,}. Put values that contain {delimiter!r} in double quotes.",
                )
            yield row if cell_count == width else (row + [""] * width)[:width]
    except csv.Error as error:
        row_number += 1
        text = t"{source_name}, row {row_number}: {error}. Look there for an unclosed double quote."
        raise InputError("invalid_quoting", text) from error


def _parse_sample(text: str, delimiter: str) -> list[GridRow]:
    def iter_rows() -> Iterator[GridRow]:
        with suppress(csv.Error):
            yield from CsvDialect(delimiter).create_reader(io.StringIO(text), strict=False)

    return sample_rows(iter_rows())


def _score_sample(rows: list[GridRow], header_keys: Collection[str]) -> tuple[bool, int, int, int]:
    """Return a sort key: (has several columns, expected headers, rows that fit, width)."""
    if not any(map(count_filled_cells, rows)):
        return (False, 0, 0, 0)
    header_index = find_header_row(rows, header_keys)
    width = len(rows[header_index])
    fitting_count = sum(len(row) == width for row in rows[header_index:])
    counts = [count_expected_headers(row, header_keys) for row in rows[: header_index + 1]]
    header_count = counts[-1]
    is_table = header_count == max(counts) and (header_count > 0 or 2 * fitting_count > len(rows))
    return (width > 1 and is_table, header_count, fitting_count, width)
