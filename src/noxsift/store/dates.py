"""Dates that may be known only to the month or year, and the padding that FDA adds to them.

Such a date `X` has three columns: `X`, which is null unless the day is known; `X_text`, the known
digits; and `X_precision`.
"""

import polars as pl

from noxsift.store.partition import DATE_PRECISION_DTYPE, PARTIAL_DATES

_FIRST_UNPADDED_QUARTER, _LAST_UNPADDED_QUARTER = "2012q4", "2021q2"


def list_padded_dates(agency: str, period: str) -> tuple[str, ...]:
    """Return the dates in which `agency` writes a month as its 1st, and a year as 1 January."""
    if (
        not agency.startswith("faers")
        or _FIRST_UNPADDED_QUARTER <= period <= _LAST_UNPADDED_QUARTER
    ):
        return ()
    is_legacy = "" < period < _FIRST_UNPADDED_QUARTER
    return ("event_date", "start_date", "end_date") if is_legacy else ("event_date",)


def add_date_precision(rows: pl.LazyFrame, table: str, padded: tuple[str, ...]) -> pl.LazyFrame:
    """Remove the padding from those dates of `table` that are in `padded`, and add precisions."""
    for name in PARTIAL_DATES.get(table, ()):
        date, text = pl.col(name), pl.col(f"{name}_text")
        if name in padded:
            is_padded = date.dt.day() == 1
            known_digits = text.str.head(pl.when(date.dt.month() == 1).then(4).otherwise(6))
            rows = rows.with_columns(
                pl.when(~is_padded).then(date),
                pl.when(is_padded).then(known_digits).otherwise(text),
            )
        day, month, year = (
            pl.lit(unit, DATE_PRECISION_DTYPE) for unit in DATE_PRECISION_DTYPE.categories
        )
        length = text.str.len_bytes()
        precision = pl.when(date.is_not_null()).then(day).when(length == 6).then(month)
        rows = rows.with_columns(precision.when(length == 4).then(year).alias(f"{name}_precision"))
    return rows
