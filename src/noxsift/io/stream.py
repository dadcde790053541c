"""Reads a table that is too large for memory in batches, marking its malformed rows."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise
from os import PathLike
from pathlib import Path

import polars as pl

from noxsift.core.errors import InputError
from noxsift.io import limits
from noxsift.io.delimited import (
    DELIMITERS,
    CsvDialect,
    detect_layout,
    iter_records,
    make_grid_schema,
)
from noxsift.io.encoding import iter_text_blocks
from noxsift.io.files import BLOCK_BYTES
from noxsift.io.grid import (
    MAX_TITLE_ROWS,
    ROW_NUMBER,
    clean_cells,
    count_expected_headers,
    count_filled_cells,
    is_footer,
    make_column_names,
)
from noxsift.io.normalize import normalize_header
from noxsift.io.reader import TableSource, is_delimited, read_table
from noxsift.io.table import InputTable
from noxsift.io.values import translate_read_errors

IS_MALFORMED = "__malformed__"
"""The column that is true where a row cannot be split into the table's cells."""

_MIN_CERTAIN_HEADERS = 7
"""A line with this many expected headers is not a title."""
_MAX_RECORD_LINES = 100
_WHITESPACE = " \t\ufeff"
_DUMP_NULL = re.compile(r"(?<=[,;\t ])\\N(?=[,;\t]|$)")


@dataclass(frozen=True)
class MysqlDumpFormat:
    """A table as MySQL exports it: no header, backslash escapes, and \\N for null."""

    columns: Sequence[str]
    line_pattern: str
    """A regular expression that each line matches, with a comma for the delimiter."""
    encoding: str


@dataclass(frozen=True)
class TableStream:
    header: InputTable
    """For finding columns. It may have no rows."""
    iter_batches: Callable[[Mapping[str, str]], Iterator[pl.DataFrame]]
    """Takes {new name: column} and yields their raw text, `ROW_NUMBER` and `IS_MALFORMED`.

    It can be called only once.
    """
    is_dump: bool = False

    def clean_cells(self, cells: pl.Expr) -> pl.Expr:
        """Clean `cells` as `read_table` does. Batches are raw, as callers drop most rows."""
        if not self.is_dump:
            return clean_cells(cells)
        return pl.when(~(trimmed := cells.str.strip_chars()).is_in(["", "\\N"])).then(trimmed)


def open_stream(
    source: TableSource,
    expected_headers: Collection[str],
    *,
    dump: MysqlDumpFormat | None = None,
    require_full_rows: bool = False,
    sheet: str | None = None,
    encoding: str | None = None,
) -> TableStream:
    """Open anything that `read_table` does, a space-separated file, or a file in format `dump`.

    Lines that start with `##` are comments. With `require_full_rows`, a row with fewer cells than
    the header is malformed too.
    """
    if not (isinstance(source, str | PathLike) and is_delimited(source)):
        table = read_table(
            source, expected_headers=expected_headers, sheet=sheet, encoding=encoding
        )
        return TableStream(table, partial(_iter_table_batches, table))
    path, header_keys = Path(source).expanduser(), set(map(normalize_header, expected_headers))
    if dump and (delimiter := _detect_dump_delimiter(path, dump, header_keys, encoding)):
        dialect, header, line_count = CsvDialect(delimiter, is_mysql_dump=True), dump.columns, 0
        blocks = iter_text_blocks(path, encoding or dump.encoding, BLOCK_BYTES)
    else:
        dialect, header, line_count, blocks = _read_header(path, header_keys, encoding)
    names = make_column_names(header)

    def iter_batches(columns: Mapping[str, str]) -> Iterator[pl.DataFrame]:
        indices = {name: names.index(column) for name, column in columns.items()}
        parser = _BlockParser(dialect, header, indices, require_full_rows)
        return parser.iter_batches(blocks, line_count + 1)

    schema = pl.Schema(dict.fromkeys(names, pl.String()))
    table = InputTable(pl.LazyFrame(schema=schema), path.name, schema)
    return TableStream(table, iter_batches, dialect.is_mysql_dump)


def _iter_table_batches(table: InputTable, columns: Mapping[str, str]) -> Iterator[pl.DataFrame]:
    def cast_to_text(column: str) -> pl.Expr:
        if isinstance(table.schema[column], pl.List):
            return pl.col(column).cast(pl.List(pl.String)).list.join(";")
        return pl.col(column).cast(pl.String)

    cells = {name: cast_to_text(column) for name, column in columns.items()}
    rows = table.frame.select(ROW_NUMBER, **cells, **{IS_MALFORMED: False})
    with translate_read_errors(table.name):
        yield from rows.collect_batches()


def _detect_dump_delimiter(
    path: Path, dump: MysqlDumpFormat, header_keys: Collection[str], encoding: str | None
) -> str | None:
    """Return None if the file does not have the format `dump`, or has a header."""
    head = next(iter_text_blocks(path, encoding or dump.encoding, 2**16), "")
    lines = pl.Series(head.split("\n", MAX_TITLE_ROWS)[:MAX_TITLE_ROWS])
    for delimiter in ",\t;":
        if (is_data := lines.str.contains(dump.line_pattern.replace(",", delimiter))).any():
            header = detect_layout("\n".join(lines.filter(~is_data)), header_keys).header
            return delimiter if count_expected_headers(list(set(header)), header_keys) < 2 else None
    return None


def _read_header(
    path: Path, header_keys: Collection[str], encoding: str | None
) -> tuple[CsvDialect, Sequence[str], int, Iterator[str]]:
    """Return the dialect, the header, the number of lines through it, and the blocks after it."""
    blocks = iter_text_blocks(path, encoding, BLOCK_BYTES)
    head, comment_count = next(blocks, ""), 0
    if comments := re.match("(?:##.*\n)+", head):
        head, comment_count = head[comments.end() :], comments[0].count("\n")
    # One command may read thousands of files, so the sample is as short as possible.
    first_words = re.split(r"[\s,;|]+", next(_iter_lines(head), "")[:10_000])
    is_header = count_expected_headers(list(set(first_words)), header_keys) >= _MIN_CERTAIN_HEADERS
    sample = "".join(islice(_iter_lines(head), 3 if is_header else 2 * MAX_TITLE_ROWS))
    candidates = "".join(delimiter for delimiter in f"{DELIMITERS} " if delimiter in sample)
    delimiter, header_index, header = detect_layout(sample, header_keys, candidates or ",")
    if not header:
        text = t"{path.name} is empty, or does not start with a table. It needs a header row."
        raise InputError("empty_table", text)
    limits.validate_column_count(path.name, len(header))
    header = [cell.strip(_WHITESPACE) for cell in header if cell or delimiter != " "]
    dialect = CsvDialect(delimiter)
    reader = dialect.create_reader(_iter_lines(head), strict=False)
    next(islice(reader, header_index, None))
    body = "".join(head.split("\n", reader.line_num)[reader.line_num :])
    return dialect, header, comment_count + reader.line_num, chain([body], blocks)


def _iter_lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(".*\n|.+", text))


@dataclass(frozen=True)
class _BlockParser:
    """Parses blocks of whole lines into the selected columns."""

    dialect: CsvDialect
    header: Sequence[str]
    column_indices: Mapping[str, int]
    """The index in `header` of each output column."""
    require_full_rows: bool

    def iter_batches(self, blocks: Iterator[str], line_number: int) -> Iterator[pl.DataFrame]:
        """Yield the rows of each block. `line_number` is that of the first block's first line."""
        remainder = ""
        for block, next_block in pairwise(chain(blocks, [None])):
            text, is_last = f"{remainder}{block}", next_block is None
            if text.isspace():
                line_number += text.count("\n")
                continue
            text = self._drop_footer(text) if is_last else text
            if (rows := self._parse_block_fast(text)) is not None:
                line_count, remainder = rows.height, ""
                rows = rows.with_row_index(ROW_NUMBER).with_columns(**{IS_MALFORMED: False})
            else:
                rows, line_count, remainder = self._parse_block_by_line(text, is_last)
            yield rows.with_columns(pl.col(ROW_NUMBER) + line_number)
            line_number += line_count

    def _drop_footer(self, text: str) -> str:
        lines = text.rstrip().rsplit("\n", MAX_TITLE_ROWS)
        with suppress(csv.Error):
            while len(lines) > 1 and not self.dialect.is_mysql_dump:
                cells: list[str] = next(self.dialect.create_reader(lines[-1:]), [])
                if count_filled_cells(cells) and not is_footer([*cells, ""]):
                    break
                lines.pop()
        # Keep the whitespace that ends the last row: it may delimit empty cells.
        end = text.find("\n", len("\n".join(lines)))
        return f"{text}\n" if end < 0 else text[: end + 1]

    def _parse_block_fast(self, text: str) -> pl.DataFrame | None:
        """Return None unless each line of `text` is one regular, well-formed data row."""
        dialect, data, line_count = self.dialect, text.encode(), text.count("\n")
        is_space_separated = dialect.delimiter == " "
        has_comments = "#" in text and "\n##" in f"\n{text}"
        is_mostly_padding = line_count * len(self.header) > 2 * len(data)
        if is_mostly_padding or has_comments or (is_space_separated and "\t" in text):
            return None
        pattern, may_be_irregular = dialect.build_regular_pattern(), '"' in text
        if (may_be_irregular or dialect.is_mysql_dump) and not (
            pl.Series([text]).str.contains(pattern).item()
        ):
            return None
        try:
            # Polars rejects a row with too many cells only if it reads all columns.
            rows = dialect.scan_regular(data, make_grid_schema(len(self.header))).collect()
        except pl.exceptions.PolarsError:
            return None
        first, null_counts = min(self.column_indices.values()), rows.null_count().row(0)
        first_cells = rows[:, first].str.strip_chars(_WHITESPACE)
        has_non_data = null_counts[first] or first_cells.is_in(["", self.header[first]]).any()
        may_have_short_rows = (
            any(null_counts) if is_space_separated else self.require_full_rows and null_counts[-1]
        )
        if rows.height != line_count or may_have_short_rows or has_non_data:
            return None
        return rows.select(**{name: f"c{index}" for name, index in self.column_indices.items()})

    def _parse_block_by_line(self, text: str, is_last: bool) -> tuple[pl.DataFrame, int, str]:
        """Return the rows, the number of lines they span, and the text of an unfinished row."""
        lines = pl.Series([text]).str.split("\n").explode(empty_as_null=False).head(-1)
        if self.dialect.delimiter == " ":
            lines = lines.str.replace_all(r"[ \t]{2,}|\t", " ").str.strip_chars(" ")
        classified = self._classify_lines(lines)
        starts = classified.filter(~pl.col("is_regular"))[ROW_NUMBER]
        irregular, continuations, end = self._parse_irregular_rows(lines, starts, is_last)
        index = pl.col(ROW_NUMBER)
        regular = classified.filter("is_regular", index < end, ~index.is_in(continuations))
        parts = [irregular, self._parse_regular_rows(regular)] if regular.height else [irregular]
        is_header = pl.all_horizontal(
            pl.col(name).str.strip_chars(_WHITESPACE).eq_missing(self.header[column_index])
            for name, column_index in self.column_indices.items()
        )
        rows = pl.concat(parts).filter(~is_header).sort(ROW_NUMBER)
        return rows, end, "".join(f"{line}\n" for line in lines[end:])

    def _classify_lines(self, lines: pl.Series) -> pl.DataFrame:
        """Return the lines that are not blank or comments, with `is_regular` and `IS_MALFORMED`."""
        line, delimiter, width = pl.col("line"), self.dialect.delimiter, len(self.header)
        unquoted = line.str.replace_all(r'"[^"]*"', "x")
        cell_count, trimmed_cell_count = (
            cells.str.count_matches(delimiter, literal=True) + 1
            for cells in (unquoted, unquoted.str.strip_chars_end(f"{_WHITESPACE}{delimiter}"))
        )
        is_blank = line.str.strip_chars(f'{_WHITESPACE}"{delimiter}') == ""
        is_long, is_short = trimmed_cell_count > width, cell_count < width
        # Surplus cells are harmless if empty, which for quoted ones only the full parser can tell.
        needs_parser = is_long & line.str.contains('"', literal=True)
        return (
            lines.to_frame("line")
            .with_row_index(ROW_NUMBER)
            .filter(~is_blank, ~line.str.starts_with("##"))
            .with_columns(
                is_regular=line.str.contains(self.dialect.build_regular_pattern()) & ~needs_parser,
                **{IS_MALFORMED: is_long | (is_short & self.require_full_rows)},
            )
        )

    def _parse_regular_rows(self, lines: pl.DataFrame) -> pl.DataFrame:
        width = len(self.header)
        # Polars takes the width from the first line, so a full one is prepended.
        first_line = self.dialect.delimiter * (width - 1) + "x\n"
        data = (first_line + lines["line"].str.join("\n").item()).encode()
        scan = self.dialect.scan_regular(data, make_grid_schema(width), truncate_ragged_lines=True)
        cells = scan.select(**{name: f"c{index}" for name, index in self.column_indices.items()})
        return lines.select(ROW_NUMBER, *cells.collect().slice(1), IS_MALFORMED)

    def _parse_irregular_rows(
        self, lines: pl.Series, start_indices: pl.Series, is_last: bool
    ) -> tuple[pl.DataFrame, list[int], int]:
        """Parse the rows that start at `start_indices`.

        Returns the rows, the indices of their continuation lines, and the index of the first line
        that cannot be parsed without the next block.
        """
        rows: list[tuple[int | str | None, ...]] = []
        continuations: list[int] = []
        texts, end = lines.to_list() if len(start_indices) else [], len(lines)
        width, is_dump = len(self.header), self.dialect.is_mysql_dump
        max_lines = 1 if is_dump else _MAX_RECORD_LINES
        for start in start_indices:
            if continuations and start <= continuations[-1]:
                continue
            window = (texts[index] for index in range(start, len(texts)))
            window = (f"{_DUMP_NULL.sub('', line) if is_dump else line}\n" for line in window)
            record = next(iter_records(window, self.dialect, max_lines=max_lines))
            cells, line_count = record.fields or [], len(record.lines)
            reaches_block_end = start + line_count == len(texts) and line_count < max_lines
            if not record.is_valid and reaches_block_end and not is_last:
                end = start
                break
            is_short = len(cells) < width and (self.require_full_rows or line_count > 1)
            if is_malformed := bool(not cells or is_short or count_filled_cells(cells[width:])):
                cells = []
            else:
                continuations += range(start + 1, start + line_count)
            selected = (cells[i] if i < len(cells) else None for i in self.column_indices.values())
            rows.append((start, *selected, is_malformed))
        text_columns = dict.fromkeys(self.column_indices, pl.String)
        schema = {ROW_NUMBER: pl.UInt32, **text_columns, IS_MALFORMED: pl.Boolean}
        return pl.DataFrame(rows, schema, orient="row"), continuations, end
