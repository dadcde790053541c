"""Detects ratios in a column that should hold their logarithms."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from noxsift.analyses.combine.grid import EstimateGrid
from noxsift.analyses.combine.reading import EstimateTable, find_ratio_columns
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_warning
from noxsift.io.grid import ROW_NUMBER
from noxsift.io.normalize import normalize_name
from noxsift.io.table import InputTable

_MIN_ESTIMATES = 10
_MAX_LOG_RATIO = 12.0
# Ratios have a median near 1 or above, and the logarithms of most sources one well below it.
_MIN_MEDIAN_OF_RATIOS = 0.75
_MAX_NEGLIGIBLE_BIAS = 0.2
_REMEDY = (
    t"Give natural logarithms, or name the column ratio and add lower and upper. "
    t"If they are logarithms, add [[trust_logs=True]]."
)


def check_log_scale(estimates: EstimateTable, grid: EstimateGrid) -> Iterator[Message]:
    """Reject logarithms that look like ratios, and warn where the scale cannot be verified."""
    table, rows, column = estimates.table, estimates.rows, estimates.log_column
    if column is None:
        return
    is_confirmed = cache(lambda: _has_matching_ratios(table, column))
    partitions = rows.partition_by("source") if len(estimates.sources) > 1 else [rows]
    for partition in filter(len, partitions):
        logs, errors = partition["log_estimate"].to_numpy(), partition["se"].to_numpy()
        # A fit that did not converge has a huge logarithm too, but with a huge standard error.
        if (is_too_large := np.abs(logs) - 2 * errors > _MAX_LOG_RATIO).any():
            index = int(is_too_large.argmax())
            row, value = partition[ROW_NUMBER][index], logs[index]
            raise InputError(
                "log_too_large",
                t"{table.name}, row {row}, column {column!r}: {value:g} is too large to be the "
                t"logarithm of a ratio. {_REMEDY}",
            )
        if logs.min() < 0 or is_confirmed():
            continue
        value_count, median = len(logs), np.median(logs)
        is_suspicious = value_count >= _MIN_ESTIMATES and median >= _MIN_MEDIAN_OF_RATIOS
        if is_suspicious and not _is_consistent_as_logs(partition["source"][0], grid):
            raise InputError(
                "ratios_as_logs",
                t"{table.name}, column {column!r} looks like ratios, not their logarithms: none of "
                t"{value_count:,} values is negative, and their median is {median:.2g}. {_REMEDY}",
            )
        value, ratio = logs[0], np.exp(min(logs[0], 700))
        yield make_warning(
            "log_scale_unverified",
            t"{table.name}: {column!r} has no negative value. It was read as logarithms, so "
            t"{value:.3g} means a ratio of {ratio:.3g}.",
        )


def _has_matching_ratios(table: InputTable, log_column: str) -> bool:
    """Test whether `log_column` holds the logarithms of a ratio column in the same table."""
    logs = table.read_numbers(log_column)
    for column in find_ratio_columns(table):
        try:
            ratios = table.read_numbers(column)
        except InputError:
            continue
        differences = (ratios.log() - logs).drop_nulls()
        if len(differences) and (differences.abs() < 0.1).all():
            return True
        if ratios.equals(logs):
            raise InputError(
                "ratios_as_logs",
                t"{table.name}, column {log_column!r} repeats the column {column!r}, so it holds "
                t"ratios, not their logarithms. {_REMEDY}",
            )
    return False


def _is_consistent_as_logs(source: str, grid: EstimateGrid) -> bool:
    """Test whether `source` agrees with a source of true logarithms as given, not once logged."""
    index = list(map(normalize_name, grid.sources)).index(normalize_name(source))
    values = grid.estimates[index]
    for other_logs, has_estimate in zip(grid.estimates, grid.has_estimate, strict=True):
        is_shared = (values > 0) & has_estimate
        if other_logs.min() < 0 and is_shared.sum() >= _MIN_ESTIMATES:
            residuals_as_logs = values[is_shared] - other_logs[is_shared]
            residuals_as_ratios = np.log(values[is_shared]) - other_logs[is_shared]
            # If they would be unbiased when read as ratios, stronger evidence is required.
            is_unbiased = abs(np.median(residuals_as_ratios)) < _MAX_NEGLIGIBLE_BIAS
            max_variance = np.var(residuals_as_ratios) * (0.9 if is_unbiased else 1.25)
            if np.var(residuals_as_logs) < max_variance:
                return True
    return False
