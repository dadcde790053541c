"""Column expressions and joins that the agencies' readers share."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from noxsift.core.errors import InputError
from noxsift.store.partition import AGE_PRECISION_DTYPE

MAX_UNPARSED_PROPORTION = 0.05
MISSING_MARKERS = ("NA", "N/A", "<NA>", "NULL", "NaN", "nan", "None")
"""What R, pandas and databases write in empty fields when they save an agency's file again."""
_PLACEHOLDERS = ["", "-", "UNK", "UNKNOWN", "NOT SPECIFIED", *map(str.upper, MISSING_MARKERS)]

# A time and zone may follow the day. ".0" is left by programs that read dates as numbers.
_COMPACT_DATE = (
    r"^\s*(\d{8}|\d{6}|\d{4})(?:(?:\d\d){0,3}(?:\.\d+)?(?:[+-]\d\d:?\d\d|[+-]\d\d|Z)?)\s*$"
)
# FAERS's codes, with each unit's length in years and its `age_precision`.
_AGE_UNITS = {
    "YR": (1.0, "year"),
    "MON": (1 / 12, "month"),
    "WK": (7 / 365.25, "week"),
    "DY": (1 / 365.25, "day"),
    "HR": (1 / 8766, "hour"),
    "MIN": (1 / 525_960, "hour"),
    "SEC": (1 / 31_557_600, "hour"),
}


def strip_text(column: str) -> pl.Expr:
    """Strip whitespace. An empty string becomes null."""
    stripped = pl.col(column).str.strip_chars()
    return pl.when(stripped != "").then(stripped)


def strip_placeholders(column: str) -> pl.Expr:
    """Strip whitespace. A word that stands for no value, such as UNKNOWN, becomes null."""
    stripped = pl.col(column).str.strip_chars()
    spellings = [case(word) for word in _PLACEHOLDERS for case in (str, str.lower, str.capitalize)]
    return pl.when(~stripped.is_in([*spellings, *MISSING_MARKERS])).then(stripped)


def parse_integer(column: str) -> pl.Expr:
    """Parse 3, and the 3.0 that a program may have saved it as."""
    return parse_float(column).cast(pl.Int64, strict=False)


def parse_float(column: str) -> pl.Expr:
    return pl.col(column).str.strip_chars().cast(pl.Float64, strict=False)


def parse_compact_date(column: str) -> pl.Expr:
    """Parse YYYYMMDD, with or without a time. A partial date (YYYY or YYYYMM) becomes null."""
    digits = pl.col(column).str.extract(_COMPACT_DATE)
    date = pl.when(digits.str.len_bytes() == 8).then(digits).str.to_date("%Y%m%d", strict=False)
    return pl.when(date.dt.year().is_between(1900, 2100)).then(date)


def parse_date_digits(column: str) -> pl.Expr:
    """Return the known digits of a valid date: YYYY, YYYYMM or YYYYMMDD. 00 is not known."""
    digits = pl.col(column).str.extract(_COMPACT_DATE).str.replace(r"^(\d{4}|\d{6}?)(00)+$", "${1}")
    first_day = (digits + "0101").str.head(8).str.to_date("%Y%m%d", strict=False)
    return pl.when(first_day.dt.year().is_between(1900, 2100)).then(digits)


def build_age_columns(number: pl.Expr, unit: pl.Expr) -> list[pl.Expr]:
    """Return `age`, `age_precision`, `age_lower` and `age_upper`, given FAERS's `unit` codes.

    A decade (DEC) is a band. As in ICH's guide to E2B, the 7th is that of a person aged 60 to 69.
    """
    years = {code: length for code, (length, _) in _AGE_UNITS.items()}
    precisions = {code: precision for code, (_, precision) in _AGE_UNITS.items()}
    decade = pl.when(unit == "DEC", number >= 0).then(number.ceil().clip(1))
    return [
        (number * unit.replace_strict(years, default=None, return_dtype=pl.Float64)).alias("age"),
        unit.replace_strict(precisions, default=None, return_dtype=AGE_PRECISION_DTYPE).alias(
            "age_precision"
        ),
        (10 * decade - 10).alias("age_lower"),
        (10 * decade).alias("age_upper"),
    ]


def map_distinct_values(cells: pl.Series, *expressions: pl.Expr) -> pl.DataFrame:
    """Evaluate `expressions` on `cells`, but only once for each distinct value."""
    distinct = cells.unique().drop_nulls()
    codes = cells.cast(pl.Enum(distinct)).to_physical()
    return distinct.to_frame().select(expressions).select(pl.all().gather(codes))


def map_codes(column: str, values: Mapping[str, Any], dtype: Any) -> pl.Expr:
    """Replace each code with its entry in `values`, or with null."""
    return pl.col(column).replace_strict(values, default=None, return_dtype=dtype)


def validate_dates(cells: pl.Series, dates: pl.Series, file_name: str, expected: str) -> None:
    """Reject `cells` if many did not parse into `dates`, as after a spreadsheet reformats them."""
    unparsed = cells.filter(dates.is_null()).drop_nulls()
    if (count := len(unparsed)) > MAX_UNPARSED_PROPORTION * cells.count():
        example = unparsed[0][:40]
        raise InputError(
            "agency_dates_reformatted",
            t"{file_name}: {count:,} dates, such as {example!r}, are not of the form {expected}. "
            t"Import the file as it was published.",
        )


def add_missing_columns(rows: pl.DataFrame, columns: Iterable[str]) -> pl.DataFrame:
    """Add a null text column for each of `columns` that `rows` lacks."""
    return rows.with_columns(
        pl.lit(None, pl.String).alias(column) for column in columns if column not in rows
    )


def join_distinct_values(rows: pl.DataFrame, column: str, key: str) -> pl.DataFrame:
    """Return one row per `key`, with its distinct values of `column` joined by semicolons."""
    joined = pl.col(column).unique().sort().implode().list.join("; ")
    return merge_repeated_rows(rows.select(key, column), key, joined)


def merge_repeated_rows(rows: pl.DataFrame, key: str, *aggregations: pl.Expr) -> pl.DataFrame:
    """Return one row per `key`. Few keys repeat, so only their rows go through `aggregations`."""
    rows = rows.sort(key)
    is_repeated = rows[key].eq_missing(rows[key].shift()) | rows[key].eq_missing(
        rows[key].shift(-1)
    )
    merged = rows.filter(is_repeated).group_by(key).agg(aggregations)
    return pl.concat([rows.filter(~is_repeated), merged.select(rows.columns)])


def find_indices(keys: pl.Series, known_keys: pl.Series) -> pl.Series:
    """Return the index of each of `keys` in `known_keys`, or null."""
    known = known_keys.alias("key").to_frame().with_row_index().drop_nulls()
    if keys.dtype != pl.Int64 or known_keys.dtype != pl.Int64 or known.is_empty():
        rows = keys.alias("key").to_frame()
        return rows.join(known.unique("key"), on="key", how="left", maintain_order="left")["index"]
    # An agency's numbers are nearly in order, so a binary search is much faster than hashing.
    known = known.sort("key")
    positions = np.searchsorted(known["key"].to_numpy()[:-1], keys.fill_null(0).to_numpy())
    candidates = known[positions].with_columns(expected=keys)
    return candidates.select(pl.when(pl.col("key") == pl.col("expected")).then("index")).to_series()


def look_up_values(keys: pl.Series, unique_keys: pl.Series, values: pl.Series) -> pl.Series:
    """Map `keys` to `values`. Unlike a join of whole tables, this copies no other column."""
    return values.gather(find_indices(keys, unique_keys))
