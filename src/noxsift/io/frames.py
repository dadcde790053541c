"""Converts a user's data frame to Polars."""

from contextlib import suppress
from typing import Any

import polars as pl

from noxsift.core.errors import InputError
from noxsift.io.grid import make_column_names


def convert_frame(source: Any) -> pl.LazyFrame:
    """Convert a Polars or pandas frame. A pandas index that may hold ids becomes a column."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy()
    if type(source).__module__.partition(".")[0] != "pandas" or source.ndim != 2:
        type_name = type(source).__name__
        text = t"Expected a path, or a Polars or pandas data frame, not {type_name}."
        raise InputError("invalid_source_type", text)
    columns = list(source.items())
    for level, name in reversed(list(enumerate(source.index.names))):
        index = source.index.get_level_values(level)
        # Filters and concatenation leave mere row numbers, but `explode` repeats them in order.
        is_repeated = index.is_monotonic_increasing and not index.is_unique
        if name is not None or index.dtype.kind not in "iu" or is_repeated:
            name = "index" if name is None else name
            if name not in source.columns:
                columns.insert(0, (name, index.to_series()))
    levels = (name if isinstance(name, tuple) else (name,) for name, _ in columns)
    names = make_column_names(" ".join(map(str, parts)) for parts in levels)
    pairs = zip(names, columns, strict=True)
    return pl.LazyFrame({name: _convert_column(column) for name, (_, column) in pairs})


def _has_range_type(values: Any) -> bool:
    return str(values.dtype).startswith(("interval", "period"))


def _convert_column(column: Any) -> pl.Series:
    """Convert to text, or to lists of text, what has no type in Polars."""
    if str(column.dtype).startswith("Sparse"):
        column = column.sparse.to_dense()
    if column.dtype == "category" and _has_range_type(column.cat.categories):
        column = column.cat.rename_categories(str)
    if not _has_range_type(column):
        with suppress(TypeError, ValueError, ImportError, OverflowError, NotImplementedError):
            if (series := pl.Series(pl.from_pandas(column))).dtype != pl.Object:
                return series
    import pandas as pd

    def convert_cell(cell: Any) -> Any:
        if pd.api.types.is_list_like(cell):
            return [str(item) for item in cell if pd.isna(item) is not True]
        return None if pd.isna(cell) else str(cell)

    cells = list(map(convert_cell, column))
    if list not in map(type, cells):
        return pl.Series(cells, dtype=pl.String)
    return pl.Series([[c] if isinstance(c, str) else c for c in cells], dtype=pl.List(pl.String))
