"""Parses p-values and proportions, and checks the ranges of numbers."""

import math

import polars as pl

from noxsift.core.errors import InputError
from noxsift.io.table import InputTable
from noxsift.io.values import CellLocator, parse_numbers, parse_text

MAX_FLOAT_LOG10P = -math.log10(5e-324)
"""−log10 of the smallest positive float. It replaces a p-value that is written as 0."""


def validate_bounds(values: pl.Series, locate: CellLocator, maximum: float = math.inf) -> pl.Series:
    """Return `values` if all are from 0 to `maximum`."""
    if (is_outside := (values < 0) | (values > maximum)).any():
        index = int(is_outside.arg_true()[0])
        location, value = locate(index), values[index]
        bounds = t"at least 0" if maximum == math.inf else t"from 0 to {maximum:g}"
        text = t"{location}: {value:g} must be {bounds}. Correct it."
        raise InputError("value_out_of_range", text)
    return values


def parse_log10p(cells: pl.Series, locate: CellLocator) -> pl.Series:
    """Return −log10 of p-values. Those that underflow a float are computed from their digits.

    >>> parse_log10p(pl.Series(["0.01", "1e-400", "<1e-5", "0"]), str).round(9).to_list()
    [2.0, 400.0, 5.0, inf]
    """
    text = parse_text(cells).str.strip_chars_start("< ")
    p_values = validate_bounds(parse_numbers(text, locate), locate, 1)
    parts = text.str.replace(",", ".").str.extract_groups(r"^([\d.]+)[eE](-\d+)$").struct.unnest()
    mantissa, exponent = (part.cast(pl.Float64, strict=False) for part in parts)
    # Subtracting from 0 avoids a negative zero.
    return (0 - mantissa.log10() - exponent).fill_null(0 - p_values.log10())


def read_proportions(table: InputTable, column: str) -> pl.Series:
    """Read numbers from 0 to 1, which a spreadsheet may have saved as percentages."""
    text, locate = table.read_text(column), table.make_cell_locator(column)
    numbers = parse_numbers(text.str.strip_chars_end("% \xa0"), locate, lambda: table.decimal_mark)
    divisors = 1 + 99 * text.str.ends_with("%").cast(pl.Int32)
    return validate_bounds(numbers / divisors, locate, 1)
