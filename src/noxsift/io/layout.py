"""Finds the table in a grid. Other rows and columns are skipped and counted, or rejected."""

import re
from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from typing import NoReturn

import polars as pl

from noxsift.core.errors import InputError
from noxsift.core.messages import make_detail, make_warning
from noxsift.io.grid import (
    MAX_TITLE_ROWS,
    MISSING_VALUES,
    PADDING,
    ROW_NUMBER,
    SAMPLE_ROWS,
    Grid,
    GridRow,
    clean_cells,
    count_expected_headers,
    count_filled_cells,
    find_header_row,
    is_footer,
    is_header,
    make_column_names,
    replace_missing,
    sample_rows,
)
from noxsift.io.messages import record_message
from noxsift.io.normalize import normalize_header
from noxsift.io.table import InputTable

_CELLS = pl.exclude(ROW_NUMBER)
_IS_FILLED = pl.any_horizontal(_CELLS != "")
_MAX_SCANNED_COLUMNS = 6
_MAX_CHANCE_PROBABILITY = 0.02
_SUMMARY_KEYS = {"count", "total", "number", "frequency", "percent", "anzahl", "rowlabels"}
_SUMMARY_KEYS |= {"code", "meaning", "abbreviation", "description", "legend", "key"}
_UNIT = (
    r"[(\[]?(years?|yrs?|months?|days?|jahre|ans|años|kg|mg|cm|[dmy]+[-./][dmy]+[-./][dmy]+)[)\]]?"
)
# A bracketed remark, a line of dashes, a unit or a terminology.
_ANNOTATION = rf"""(?i)\([^'"]+\)|\[[^'"]+\]|[-=:+ ]+|{_UNIT}|inn|meddra.*"""

type _Header = dict[str, str]
"""The header cell of each column of a grid. It is empty if the column has none."""


def extract_table(grid: Grid, source_name: str, header_keys: Collection[str]) -> InputTable:
    """Return the cleaned rows below the header of `grid`."""
    rows = _strip_cells(grid)
    if rows.width < 2 or (rows := rows.filter(_IS_FILLED)).is_empty():
        text = t"{source_name} is empty. It needs a header row and one row per record."
        raise InputError("empty_table", text)
    sample = sample_rows(rows.drop(ROW_NUMBER).head(SAMPLE_ROWS).iter_rows())
    index = find_header_row(sample, header_keys)
    _validate_title(sample[: index + 1], rows[ROW_NUMBER], header_keys, source_name)
    header = _read_header(rows.slice(index, 2), grid, source_name)
    body = rows.slice(index + 1)
    skipped_rows = {"title": index, "empty": rows[ROW_NUMBER][-1] - rows.height}

    def keep_rows(kind: str, remaining: pl.DataFrame) -> pl.DataFrame:
        skipped_rows[kind] = skipped_rows.get(kind, 0) + body.height - remaining.height
        return remaining

    columns, adjacent_columns = _split_columns(body, header, header_keys, source_name)
    unused_columns = [header[c] or f"column {list(header).index(c) + 1}" for c in adjacent_columns]
    header |= dict.fromkeys(adjacent_columns, "")
    names = dict(zip(header, make_column_names(header.values()), strict=True))
    header, body = {column: header[column] for column in columns}, body.select(ROW_NUMBER, *columns)
    if unused_columns:
        body = keep_rows("empty", body.filter(_IS_FILLED))
    footer_start = body.height
    while footer_start > max(1, body.height - MAX_TITLE_ROWS):
        if not is_footer(body.row(footer_start - 1)[1:]):
            break
        footer_start -= 1
    body = keep_rows("footer", body.head(footer_start))
    body = keep_rows("units", body.slice(int(_starts_with_units(body))))
    body = _clean_body(body, grid.characters)
    body = keep_rows("header", _drop_repeated_headers(body, header, header_keys, source_name))
    header = {column: cell for column, cell in header.items() if cell or body[column].count()}

    messages = []
    skipped_rows = {kind: count for kind, count in skipped_rows.items() if count}
    if kinds := ", ".join(f"{kind}: {count:,}" for kind, count in skipped_rows.items()):
        text = t"Skipped the rows of {source_name} that are not data ({kinds})."
        messages.append(record_message(make_detail("rows_skipped", text, shareable=True)))
    if unused_columns:
        text = t"{source_name}: {unused_columns:list 5} are beside the table, and are not used."
        messages.append(record_message(make_warning("adjacent_table_unused", text)))
    # An unnamed first column holds the row names that R and pandas write.
    if columns := [names[column] for column in list(header)[1:] if not header[column]]:
        text = t"{source_name} has values without a header in {columns:list 5}. Give them one."
        messages.append(make_warning("unnamed_columns", text, shareable=True))
    frame = body.select(ROW_NUMBER, *(pl.col(column).alias(names[column]) for column in header))
    return InputTable(
        frame.lazy(),
        source_name,
        frame.schema,
        title_cells=[cell for row in sample[:index] for cell in row if cell][::-1],
        messages=tuple(messages),
        skipped_rows=skipped_rows,
        unused_columns=unused_columns,
        is_clean=True,
    )


def _strip_cells(grid: Grid) -> pl.DataFrame:
    padding = [character for character in grid.characters if character in PADDING]
    tests = [_CELLS.str.starts_with(c) | _CELLS.str.ends_with(c) for c in padding]
    return _update_columns(grid.cells, tests, lambda cells: cells.str.strip_chars(PADDING))


def _clean_body(body: pl.DataFrame, characters: str) -> pl.DataFrame:
    tests = [_CELLS.str.starts_with(character) for character in "'=" if character in characters]
    body = _update_columns(body, tests, clean_cells)
    return _update_columns(body, [_CELLS.is_in(MISSING_VALUES)], replace_missing)


def _update_columns(
    rows: pl.DataFrame, tests: Sequence[pl.Expr], update: Callable[[pl.Expr], pl.Expr]
) -> pl.DataFrame:
    """Update only the columns in which a cell passes one of `tests`, as copying text is slow."""
    columns = {column.name for test in tests for column in rows.select(test.any()) if column.item()}
    return rows.with_columns(update(pl.col(columns))) if columns else rows


def _raise_second_table(source_name: str, row_number: int) -> NoReturn:
    raise InputError(
        "second_table",
        t"{source_name}, row {row_number} seems to be the header of another table. Keep one table, "
        t"with one header row and no empty rows.",
    )


def _validate_title(
    rows: Sequence[GridRow], row_numbers: pl.Series, header_keys: Collection[str], source_name: str
) -> None:
    """Reject a short table above the header, which is the last of `rows`."""
    *title, header = rows
    wide_count = sum(count_filled_cells(row) >= max(3, count_filled_cells(header)) for row in title)
    # The row directly above the header may group its columns.
    if wide_count > 1 or any(is_header(row, header_keys) for row in title[:-1]):
        _raise_second_table(source_name, row_numbers[len(title)])


def _read_header(rows: pl.DataFrame, grid: Grid, source_name: str) -> _Header:
    """Return the first of `rows`, with a merged cell's text in each of its columns."""
    cells = [cell or "" for cell in rows.row(0)[1:]]
    merges = grid.horizontal_merges.get(rows[ROW_NUMBER][0], [])
    first_indices = {index: indices[0] for indices in merges for index in indices}
    pairs = enumerate(zip(cells, rows.row(-1)[1:], strict=True))
    is_spanned = [below in (None, cell) for i, (cell, below) in pairs if i not in first_indices]
    # If the next row has cells only under the merged ones, they are subheadings.
    if merges and is_spanned and all(is_spanned) and rows.height > 1:
        _raise_second_table(source_name, rows[ROW_NUMBER][1])
    return {name: cells[first_indices.get(i, i)] for i, name in enumerate(rows.columns[1:])}


def _split_columns(
    body: pl.DataFrame, header: _Header, header_keys: Collection[str], source_name: str
) -> tuple[list[str], list[str]]:
    """Return the table's columns, and those of summaries that an empty column sets apart."""
    groups = groupby(header, lambda column: bool(header[column] or (body[column] != "").any()))
    blocks = [list(columns) for is_filled, columns in groups if is_filled]
    if len(blocks) == 1:
        return blocks[0], []

    def describe_block(block: list[str]) -> tuple[bool, int, bool, set[str]]:
        cells = [header[column] for column in block if header[column]]
        last_row = body.select(block).select(_IS_FILLED.arg_true().max()).item() or 0
        is_expected = count_expected_headers(cells, header_keys) > 0
        keys = set(map(normalize_header, cells))
        is_summary = any(key in {"n", *_SUMMARY_KEYS} or key.startswith("countof") for key in keys)
        return is_expected, last_row, not is_summary, keys

    named_blocks = [block for block in blocks if any(header[column] for column in block)]
    main_block = max(named_blocks, key=lambda block: describe_block(block)[:3])
    _, main_last_row, _, main_keys = describe_block(main_block)
    columns, adjacent_columns = [], []
    for block in blocks:
        is_expected, last_row, is_data, keys = describe_block(block)
        shared_keys = keys & main_keys if block is not main_block else set()
        is_longer = last_row > main_last_row and not is_expected
        if not keys or is_longer or (not is_data and (shared_keys or last_row != main_last_row)):
            adjacent_columns += block
        elif shared_keys:
            raise InputError(
                "second_table",
                t"{source_name} has the header {shared_keys:list 1} on both sides of an empty "
                t"column. Keep one table, or delete the empty column if there is only one.",
            )
        else:
            columns += block
    return columns, adjacent_columns


def _starts_with_units(body: pl.DataFrame) -> bool:
    """Return whether the first row annotates the columns, in a form that the next rows lack."""
    sample = sample_rows(body.drop(ROW_NUMBER).head(SAMPLE_ROWS).iter_rows())
    is_annotation, has_unit = [], False
    for first, *others in filter(lambda cells: cells[0], zip(*sample, strict=True)):
        cells = [cell for cell in others if cell not in (None, *MISSING_VALUES)]
        is_form_unique = not any(re.fullmatch(_ANNOTATION, cell) for cell in cells[:5])
        is_annotation.append(is_form_unique and bool(re.fullmatch(_ANNOTATION, first)))
        if cells and re.fullmatch(_UNIT, first, re.IGNORECASE):
            has_unit |= all(cell[0].isdigit() for cell in cells)
    has_unit = has_unit and not any(cell and cell[0].isdigit() for cell in sample[0])
    return has_unit or (bool(is_annotation) and all(is_annotation))


def _drop_repeated_headers(
    body: pl.DataFrame, header: _Header, header_keys: Collection[str], source_name: str
) -> pl.DataFrame:
    """Drop the copies of `header`, and reject any other header."""
    own_keys = {column: normalize_header(cell) for column, cell in header.items() if cell}
    keys, columns = {*header_keys, *own_keys.values()} - {""}, list(own_keys)[:_MAX_SCANNED_COLUMNS]
    # An id or a code in the first column rules out most rows cheaply.
    is_same = (first := pl.col(columns[0])) == header[columns[0]]
    may_be_header = ~first.str.contains(r"^[0-9]|[0-9]{2}").fill_null(False) | is_same
    starts_with_digit = first.is_between(pl.lit("0"), pl.lit(":")).fill_null(False)
    if (candidates := body.filter(~starts_with_digit | is_same).filter(may_be_header)).is_empty():
        return body
    matches = []
    for column in columns:
        cells = candidates[column].filter(~candidates[column].str.contains("^-?[0-9]")).unique()
        is_key = cells.str.to_lowercase().str.replace_all(r"[\W_]+", "").is_in(list(keys))
        matches.append(pl.col(column).is_in([*cells.filter(is_key), header[column]]))
    repeated_rows = []
    candidates = candidates.filter(pl.sum_horizontal(matches) >= min(2, len(columns)))
    for row in candidates.select(ROW_NUMBER, *own_keys).iter_rows():
        if [normalize_header(cell or "") for cell in row[1:]] == list(own_keys.values()):
            repeated_rows.append(row[0])
        elif is_header(row[1:], keys):
            _raise_second_table(source_name, row[0])
    is_repeated = pl.col(ROW_NUMBER).is_in(repeated_rows)
    # A row with one cell may be the next table's title, so the row after it is tested.
    rows = body.with_columns(gap_count=(pl.col(ROW_NUMBER).diff() > 1).fill_null(False).cum_sum())
    rows = rows.filter(pl.sum_horizontal(pl.col(list(header)).is_not_null()) > 1)
    follows_gap = (pl.col("gap_count") > pl.col("gap_count").shift()) & ~is_repeated & may_be_header
    if rows.select(follows_gap.any()).item():
        is_unknown_header = _build_unknown_header_test(columns, follows_gap, keys | _SUMMARY_KEYS)
        for row_number in rows.filter(follows_gap, is_unknown_header)[ROW_NUMBER]:
            _raise_second_table(source_name, row_number)
    return body.filter(~is_repeated)


def _build_unknown_header_test(columns: list[str], follows_gap: pl.Expr, keys: set[str]) -> pl.Expr:
    """Test whether a row differs from the data as a header, a note or a summary does.

    That is a number in a column of text; or cells that occur nowhere else and include one of
    `keys`, or are words in a column of ids or numbers, or are improbable. The probability of a new
    value is the proportion of its column's values that occur once (the Good-Turing estimate).
    """
    cells = pl.col(columns)

    def is_first_match(is_match: pl.Expr) -> pl.Expr:
        return pl.any_horizontal(is_match & (is_match.cum_sum() == 1) & (cells.cum_count() > 2))

    is_word = ~cells.str.contains("[0-9]")
    has_key = pl.any_horizontal(cells.str.to_lowercase().is_in(list(keys - {"n"})))
    proportions = pl.when(cells.is_not_null()).then(cells.is_unique().sum() / cells.count())
    probability = pl.sum_horizontal(proportions.log()).exp() * follows_gap.sum()
    is_outlier = is_first_match(is_word) | (probability < _MAX_CHANCE_PROBABILITY)
    is_new = pl.all_horizontal(cells.is_null() | cells.is_unique())
    has_only_words = pl.all_horizontal(is_word.fill_null(True))
    is_number = cells.str.contains(r"^[0-9]+$")
    is_count = is_first_match(is_number) & is_first_match(~is_word)
    return is_count | (is_new & (has_key | (has_only_words & is_outlier)))
