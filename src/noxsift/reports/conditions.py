"""Parses and evaluates conditions on report attributes, such as `age>=65`."""

import math
import operator
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import polars as pl

from noxsift.core.errors import InputError
from noxsift.core.messages import suggest_names
from noxsift.io.normalize import match_names, normalize_identifier, normalize_name, normalize_names
from noxsift.io.values import BOOLEAN_TOKENS, parse_numbers, parse_text
from noxsift.reports import attributes
from noxsift.reports.ages import match_age_range, parse_age, read_age_ranges, read_ages
from noxsift.reports.periods import parse_period
from noxsift.reports.tables import ReportTables

_OPERATOR_PATTERN = re.compile(r"!=|<=|>=|=|<|>")
_NUMBER_PATTERN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# A leading zero, or more digits than a float holds, marks an identifier.
_IDENTIFIER_PATTERN = r"^(0\d+|\d{16,})$"
# Each operator's function, and the index of the bound that it uses in a (first, last) interval.
_ORDERINGS = {
    "<": (operator.lt, 0),
    "<=": (operator.le, 1),
    ">": (operator.gt, 1),
    ">=": (operator.ge, 0),
}
_DATE_COLUMNS = ("date", "event_date")
_ANY_PROFESSIONAL = ("professional", "healthprofessional", "healthcareprofessional", "hcp")
_UNKNOWN = "unknown"


@dataclass(frozen=True)
class Condition:
    """A comparison of one attribute with a value, or for `=` and `!=` with a set of values."""

    column: str
    operator: str
    values: tuple[str, ...]
    parameter: str = "where"
    """The option that the condition came from."""

    def __str__(self) -> str:
        verb = {"=": "is", "!=": "is not"}.get(self.operator, self.operator)
        return f"{self.column} {verb} {' or '.join(self.values)}"


def parse_conditions(reports: ReportTables, texts: Sequence[str]) -> Iterator[Condition]:
    """Parse the option `where`, merging repeated `=` and repeated `!=` on one column."""
    grouped: dict[tuple[str, str], list[str]] = {}
    for text in texts:
        column, symbol, value = _split_condition(reports, text)
        grouped.setdefault((column, symbol), []).append(value)
    for (column, symbol), values in grouped.items():
        if symbol in _ORDERINGS:
            yield from (Condition(column, symbol, (value,)) for value in values)
        else:
            yield Condition(column, symbol, tuple(values))


def _split_condition(reports: ReportTables, text: str) -> tuple[str, str, str]:
    """Split at the operator that follows the longest column name: a header may contain `>`."""
    splits = [
        (text[: match.start()].strip(), match[0], text[match.end() :].strip())
        for match in _OPERATOR_PATTERN.finditer(text)
    ]
    names = [*reports.attributes, *reports.original_headers]
    resolvable = [split for split in splits if match_names(split[0], names)]
    name, symbol, value = resolvable[-1] if resolvable else next(iter(splits), ("", "", ""))
    if not name or not value:
        raise InputError(
            "invalid_condition",
            t"[[where]] takes a column, one of = != < <= > >=, and a value, such as 'age>=65', not "
            t"{text!r}. Repeat it for several conditions.",
        )
    return reports.resolve_column(name, "where"), symbol, value


def evaluate_condition(reports: ReportTables, condition: Condition) -> pl.Series:
    """Return whether each report satisfies `condition`.

    The result is null for a missing number or date, and for an age band that satisfies it only in
    part. A missing category is the value `unknown`.
    """
    cells = reports.read_attribute(condition.column)
    if condition.operator in _ORDERINGS:
        ordered = _parse_ordered_column(reports, cells)
        compare, bound_index = _ORDERINGS[condition.operator]
        bound = _parse_interval(condition.values[0], ordered, cells.dtype)[bound_index]
        mask: pl.Series = compare(ordered, bound)
        if cells.name == "age" and isinstance(bound, float):
            mask = mask.fill_null(_compare_age_bands(reports, condition.operator, bound))
    else:
        matches = [
            _match_value(reports, cells, value, condition.parameter) for value in condition.values
        ]
        mask = pl.select(pl.any_horizontal(matches)).to_series()
        mask = ~mask if condition.operator == "!=" else mask
    return mask


def _compare_age_bands(reports: ReportTables, symbol: str, bound: float) -> pl.Series:
    """A band is in completed years, so 18-64 satisfies `<=64`."""
    bound += {"<=": 1 if bound.is_integer() else 1e-6, ">": 1e-6}.get(symbol, 0)
    interval = (0, bound) if "<" in symbol else (bound, math.inf)
    return match_age_range(read_age_ranges(reports), *interval)


def _match_age(reports: ReportTables, value: str) -> pl.Series | None:
    """Match `unknown`, a band or an exact age. Return None if `value` is none of these."""
    # `age=<65` is a mistyped operator, unless the column has that text.
    if not value[:1].isalnum() or (requested := parse_age(value)) is None:
        return None
    ranges = read_age_ranges(reports, "where")
    if requested.lower is not None:
        return match_age_range(ranges, requested.lower, requested.upper or math.inf)
    if requested.age is None:
        return ranges["age"].is_null() & ranges["age_lower"].is_null()
    # The tolerance covers 32-bit columns.
    return match_age_range(ranges, requested.age - 1e-5, requested.age + 1e-5)


def _parse_ordered_column(reports: ReportTables, cells: pl.Series) -> pl.Series:
    """Parse a column as numbers or dates, or raise `InputError` if it holds anything else."""
    name = cells.name
    if name == "age":
        return read_ages(reports, "where")
    if name in _DATE_COLUMNS or cells.dtype in (pl.Date, pl.Datetime):
        return attributes.read_dates(reports, name)
    distinct = parse_text(cells.unique()).drop_nulls()
    if cells.dtype == pl.Boolean or not distinct.str.contains(r"\d").any():
        raise InputError(
            "unordered_column",
            t"[[where]] cannot order the column {name!r}, which holds neither numbers nor dates. "
            t"Use = or !=.",
        )
    if distinct.str.contains(r"(?i)^\d{4}q[1-4]$").all():
        first_days = {quarter: parse_period(quarter, "where")[0] for quarter in distinct}
        return parse_text(cells).replace_strict(first_days, default=None, return_dtype=pl.Date)
    if distinct.str.contains(r"^(19|20)\d\d[01]\d[0-3]\d$|\w[-/. ]+\w+[-/. ]+\d").all():
        with suppress(InputError):
            return attributes.read_dates(reports, name)
    return parse_numbers(cells, attributes.make_cell_locator(reports, name))


def _parse_interval(
    value: str, ordered: pl.Series, source_dtype: pl.DataType
) -> tuple[date, date] | tuple[float, float]:
    """Return the first and last value that `value` denotes: a year denotes all its days."""
    if ordered.dtype == pl.Date:
        return parse_period(value, "where")
    if not _NUMBER_PATTERN.fullmatch(value):
        raise InputError(
            "invalid_condition",
            t"[[where]] compares {ordered.name!r} with a number such as 65 or 0.5, not {value!r}. "
            t"The operators are = != < <= > >=.",
        )
    # In a 32-bit column, 0.1 must equal the stored approximation of 0.1.
    dtype = pl.Float32 if source_dtype == pl.Float32 else pl.Float64
    number: float = pl.Series([float(value)], dtype=dtype).item()
    return number, number


def _match_value(reports: ReportTables, cells: pl.Series, value: str, parameter: str) -> pl.Series:
    """Return where `cells` equals `value`; null where a number or date is missing."""
    if cells.name in attributes.STANDARDIZERS:
        return _match_category(cells, value, parameter)
    # Ages that do not parse, such as "adult", may still match as text.
    with suppress(InputError):
        if cells.name == "age" and (is_match := _match_age(reports, value)) is not None:
            return is_match
    key = normalize_name(value)
    if key in BOOLEAN_TOKENS and cells.name != "age":
        flags = attributes.parse_boolean_category(cells)
        if flags is not None and flags.count():
            return flags.eq_missing(BOOLEAN_TOKENS[key])
    if not parse_text(cells.unique()).str.contains(_IDENTIFIER_PATTERN).any():
        # A column or value that does not parse may still match as text.
        with suppress(InputError):
            ordered = _parse_ordered_column(reports, cells)
            if key == _UNKNOWN:
                return ordered.is_null()
            return ordered.is_between(*_parse_interval(value, ordered, cells.dtype))
    return _match_category(cells, value, parameter)


def _match_category(cells: pl.Series, value: str, parameter: str) -> pl.Series:
    """Match any spelling of `value`. Reject one that is neither standard nor in the column."""
    standardize = attributes.STANDARDIZERS.get(cells.name, parse_text)
    distinct = cells.unique()
    categories = standardize(distinct)
    if cells.name == "reporter" and normalize_identifier(value) in _ANY_PROFESSIONAL:
        requested = pl.Series(attributes.PROFESSIONALS)
    else:
        requested = standardize(pl.Series([value]))
    is_standard = attributes.is_standard_value(cells.name, requested[0])
    if normalize_name(value) == _UNKNOWN:
        requested, is_standard = pl.Series([_UNKNOWN, None]), True
    is_match = normalize_names(categories).is_in(
        normalize_names(requested).implode(), nulls_equal=True
    )
    # Punctuation alone is standardized to null, but as an option it must not mean `unknown`.
    if not any(map(str.isalnum, value)):
        is_match, is_standard = parse_text(distinct).eq_missing(value.strip()), False
    if not is_match.any() and not is_standard:
        raise _make_unknown_value_error(cells.name, value, categories, parameter)
    return cells.is_in(distinct.filter(is_match).implode(), nulls_equal=True)


def _make_unknown_value_error(
    column: str, value: str, categories: pl.Series, parameter: str
) -> InputError:
    choices = categories.drop_nulls().unique().sort()
    if suggestions := suggest_names(value, choices):
        hint = t"{suggestions:suggest}"
    else:
        hint = t" Its values are {choices:list}." if len(choices) else t" The column is empty."
    if re.search(r"[!<>=~]", value):
        hint += t" For a comparison, give [[where]] one of = != < <= > >=, once for each condition."
    text = t"No report has the value {value!r} in the column {column!r}.{hint}"
    return InputError("unknown_value", text, parameter=parameter)
