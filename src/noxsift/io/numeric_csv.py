"""A fast path for large, program-written CSV files of numbers. It changes no result."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import polars as pl

from noxsift.io import limits
from noxsift.io.delimited import BYTES_PER_CELL, CsvDialect, count_lines
from noxsift.io.files import BLOCK_BYTES
from noxsift.io.grid import ROW_NUMBER, clean_cells, is_footer, make_column_names
from noxsift.io.normalize import normalize_header
from noxsift.io.values import detect_decimal_mark

MIN_FILE_BYTES = 8 * limits.MIB
_SAMPLE_ROWS = 1000


def try_read_numeric_csv(path: Path, numeric_keys: Collection[str]) -> pl.LazyFrame | None:
    """Read comma-separated UTF-8 with a header on its first line and one row per line.

    Columns whose normalised header is in `numeric_keys` are parsed as floats. Returns None for any
    other file, which is left to the general reader.
    """
    if not numeric_keys or (size := path.stat().st_size) < MIN_FILE_BYTES:
        return None
    with suppress(pl.exceptions.PolarsError, OSError, UnicodeError), path.open("rb") as file:
        header = file.readline(limits.MIB).decode("utf-8-sig").rstrip("\r\n").split(",")
        is_numeric = [normalize_header(cell) in numeric_keys for cell in header]
        if not any(is_numeric) or is_numeric[0] or "" in header or '""' in header:
            return None
        names = make_column_names(cell.strip('"') for cell in header)
        dtypes = (pl.Float64 if numeric else pl.String for numeric in is_numeric)
        schema = dict(zip(names, dtypes, strict=True))
        line_count, last_byte = 0, b""
        while block := file.read(BLOCK_BYTES):
            line_count += count_lines(block)
            last_byte = block[-1:]
        limits.validate_memory(path.name, size + BYTES_PER_CELL * line_count * len(header))
        options = {"has_header": True, "missing_columns": "raise", "null_values": "NA"}
        rows = CsvDialect(",").scan_regular(path, schema, **options).collect()
        if rows.height == line_count + (last_byte != b"\n") and _has_only_data_rows(rows):
            text_columns = pl.col(pl.String).map_batches(_clean_series, pl.String)
            return rows.with_row_index(ROW_NUMBER, offset=2).lazy().with_columns(text_columns)
    return None


def _has_only_data_rows(rows: pl.DataFrame) -> bool:
    """Rule out empty rows, totals and decimal commas. A repeated header fails to parse."""
    text_columns = rows.select(pl.col(pl.String))
    rows_without_numbers = rows.filter(pl.all_horizontal(pl.col(pl.Float64).is_null()))
    return (
        rows.height > 0
        and not _clean_series(rows_without_numbers.to_series()).has_nulls()
        and not is_footer(rows.tail(1).select(clean_cells(pl.all().cast(pl.String))).row(0))
        and detect_decimal_mark(pl.concat(text_columns.head(_SAMPLE_ROWS).get_columns())) != ","
        and not any(text_columns.select(pl.all().str.starts_with(' "').any()).row(0))
    )


def _clean_series(cells: pl.Series) -> pl.Series:
    """Apply `clean_cells`, unless the distinct values show that it would change nothing."""
    distinct = cells.unique()
    is_clean = distinct.equals(distinct.to_frame().select(clean_cells(pl.first())).to_series())
    return cells if is_clean else cells.to_frame().select(clean_cells(pl.first())).to_series()
