"""Recovers the observed and expected counts behind the scores of `screen` and `adjust`.

A shrinkage estimate includes its prior, so it looks precise even without data, and pooling periods
would count that prior once per period. The default method therefore uses the counts instead.
"""

import polars as pl

from noxsift.core.errors import InputError
from noxsift.io.table import InputTable

_TOTAL_COLUMNS = {"total_cases": "n_cases_all_periods", "total_expected": "expected_all_periods"}
_PERIOD_COLUMNS = {"period_cases": "n_cases", "period_expected": "expected", **_TOTAL_COLUMNS}


def read_counts(table: InputTable, rows: pl.DataFrame) -> pl.DataFrame | None:
    """Return `observed` and `expected` for each of `rows`, or None if `table` lacks them."""
    is_adjusted = "adjusted" in table.columns
    score, expected = ("adjusted", "expected_adjusted") if is_adjusted else ("ebgm", "expected")
    observed = "n_assigned" if "n_assigned" in table.columns else "n_cases"
    if not {score, observed, expected} <= set(table.columns):
        return None
    counts = pl.DataFrame(
        {"observed": table.read_numbers(observed), "expected": table.read_numbers(expected)}
    )
    # If the user has edited an estimate, the counts no longer describe it.
    is_unedited = (table.read_numbers(score).log() - rows["log_estimate"]).abs() < 0.05
    is_valid = is_unedited & (counts["observed"] >= 0) & (counts["expected"] >= 0)
    if not (is_valid.fill_null(False) | rows["log_estimate"].is_null()).all():
        return None
    if has_period_totals(table, rows):
        return _add_unlisted_periods(table, rows.hstack(counts))
    return counts


def has_period_totals(table: InputTable, rows: pl.DataFrame) -> bool:
    return "period_end" in rows and set(_PERIOD_COLUMNS.values()) <= set(table.columns)


def has_unlisted_periods(table: InputTable, rows: pl.DataFrame) -> bool:
    """Test whether `table` seems to list a pair only in the periods in which it has a case."""
    if "period_end" not in rows or "n_cases" not in table.columns:
        return False
    cell_count = rows["period_end"].n_unique() * rows.select("drug", "event").n_unique()
    return rows.height < cell_count and not (table.read_numbers("n_cases") == 0).any()


def validate_periods_complete(table: InputTable, rows: pl.DataFrame) -> None:
    """Reject omitted periods, for a method that does not use the counts and cannot restore them."""
    listed = pl.col("period_expected").sum().over("source", "drug", "event", "total_expected")
    is_incomplete = listed < 0.99 * pl.col("total_expected")
    if _attach_period_counts(table, rows).select(is_incomplete.any()).item():
        raise InputError(
            "unlisted_periods",
            t"{table.name} omits the periods without a case, which would overestimate rare pairs. "
            t"Create it with [[min_cases=0]], or give it unchanged to the default [[method]].",
            parameter="method",
        )


def _attach_period_counts(table: InputTable, rows: pl.DataFrame) -> pl.DataFrame:
    counts = {name: table.read_numbers(column) for name, column in _PERIOD_COLUMNS.items()}
    return rows.with_columns(**counts)


def _add_unlisted_periods(table: InputTable, rows: pl.DataFrame) -> pl.DataFrame:
    """Distribute over a pair's rows the counts of the periods that had too few cases to list."""
    # One table may hold two screens, which their totals distinguish.
    pair_key = pl.struct("source", "drug", "event", *_TOTAL_COLUMNS).hash()
    rows = _attach_period_counts(table, rows).with_columns(pair=pair_key)
    rows = rows.with_columns(
        pl.col("observed", "expected", "period_cases", "period_expected")
        .sum()
        .over("pair")
        .name.prefix("listed_"),
        unlisted_periods=pl.col("period_end").n_unique().cast(pl.Int64) - pl.len().over("pair"),
        usable_rows=pl.col("log_estimate").is_not_null().sum().over("pair"),
    )
    listed_cases, listed_expected = pl.col("listed_period_cases"), pl.col("listed_period_expected")
    unlisted_cases = pl.col("total_cases") - listed_cases
    max_unlisted_cases = (pl.min("period_cases") - 1) * pl.col("unlisted_periods").clip(0)
    if (truncated := rows.filter(unlisted_cases > max_unlisted_cases)).height:
        drug, event = truncated.select("drug", "event").row(0)
        raise InputError(
            "periods_removed",
            t"{table.name} lacks periods in which {drug!r} has cases of {event!r}, so its periods "
            t"without a case cannot be restored. Give all its rows, or create it again with "
            t"[[from_]] and [[to]], or with [[min_cases=0]].",
            parameter="estimates",
        )
    # Both ratios are 1 for `screen`. In `adjust`, an increase of the expected cases by other drugs
    # is specific to the periods with a case, whereas a decrease applies to all periods.
    observed_ratio = (pl.col("listed_observed") / listed_cases).fill_nan(1)
    expected_ratio = (pl.col("listed_expected") / listed_expected).fill_nan(1).clip(upper_bound=1)
    increments = {
        "observed": observed_ratio * unlisted_cases,
        "expected": expected_ratio * (pl.col("total_expected") - listed_expected),
    }
    return rows.select(
        pl.col(name) + (increment.clip(0) / pl.col("usable_rows")).fill_null(0)
        for name, increment in increments.items()
    )
