"""Reads one table of estimates, from noxsift or from another tool."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import polars as pl

from noxsift.analyses.combine.counts import (
    has_period_totals,
    has_unlisted_periods,
    read_counts,
    validate_periods_complete,
)
from noxsift.analyses.combine.settings import CombineSettings
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info, make_warning
from noxsift.core.result import ResultData
from noxsift.io.grid import ROW_NUMBER
from noxsift.io.reader import TableSource, read_table
from noxsift.io.table import InputTable
from noxsift.io.values import parse_dates
from noxsift.stats.ratios import Z95
from noxsift.vocabulary.headers import DRUG_HEADERS, EVENT_HEADERS, ID_HEADERS, PAIR_HEADERS

type EstimateSource = TableSource | ResultData

_MEASURES = ["rr", "or", "hr", "irr", "ror", "prr", "ratio", "estimate"]
_LOG_HEADERS = ["log_estimate", *(f"{log}_{name}" for log in ("log", "ln") for name in _MEASURES)]
_LOG_SE_HEADERS = [name for log in _LOG_HEADERS for name in (f"se_{log}", f"{log}_se")]
_SE_HEADERS = ["se", "standard_error", "std_error", "std_err", *_LOG_SE_HEADERS]
_RATIO_HEADERS = ["ratio", *_MEASURES, "rate_ratio", "odds_ratio", "hazard_ratio", "risk_ratio"]
_RATIO_HEADERS += ["relative_risk"]
_BOUND_PATTERNS = ("{}", "ci_{}", "{}_ci", "ci95_{}", "{}95", "{}_95_ci", "95_ci_{}")
_BOUND_HEADERS = {
    bound: [pattern.format(word) for word in words for pattern in _BOUND_PATTERNS] + other_headers
    for bound, words, other_headers in (
        ("lower", ("lower", "low", "lb"), ["lcl", "lci", "conf_low", "lower_bound"]),
        ("upper", ("upper", "high", "ub"), ["ucl", "uci", "conf_high", "upper_bound"]),
    )
}
_SOURCE_HEADERS = ["source", "database", "database_id", "data_source"]
_VALUE_HEADERS = [*_LOG_HEADERS, *_SE_HEADERS, *_RATIO_HEADERS]
_YEAR = r"^([12])[\s.,']?(\d{3})([.,]0+)?$"
_MIN_SE, _MAX_SE = 1e-9, 1e9


@dataclass(frozen=True)
class EstimateTable:
    table: InputTable
    rows: pl.DataFrame
    """The usable rows: `drug`, `event`, `source`, `log_estimate`, `se` and `ROW_NUMBER`.

    Optionally also `period_start` and `period_end`, and either `observed` and `expected`, which
    replace the estimate, or `n_cases`.
    """
    skipped_rows: pl.DataFrame
    """`drug`, `event`, `source`, `lower` and `upper` of the rows without a standard error."""
    sources: list[str]
    log_column: str | None
    """The column of logarithms, if the table has one."""
    messages: list[Message]


def read_estimates(
    data: EstimateSource, source_name: str, settings: CombineSettings, *, override_source: bool
) -> EstimateTable:
    """Read `data`. `source_name` applies if it has no source column, or if `override_source`."""
    table = read_table(
        data.table if isinstance(data, ResultData) else data,
        expected_headers=[*DRUG_HEADERS, *EVENT_HEADERS, *_VALUE_HEADERS, *_SOURCE_HEADERS],
        numeric_headers=[*_VALUE_HEADERS, *_BOUND_HEADERS, "ebgm", "adjusted", "expected"],
        sheet=settings.sheet,
        encoding=settings.encoding,
    )
    if not isinstance(data, str | PathLike):
        table = replace(table, name=source_name)
    messages = []
    drugs = _read_names(table, _find_name_column(table, "drug") or table.require_column(["drug"]))
    if drugs.is_empty():
        raise InputError("no_estimates", t"{table.name} has a header but no estimates.")
    if column := _find_name_column(table, "event"):
        events = _read_names(table, column)
    else:
        event = settings.event_name or get_default_event(data)
        events = pl.repeat(event, len(drugs), dtype=pl.Categorical, eager=True)
        text = t"{table.name} has no event column, so its event is named {event!r}."
        messages.append(make_info("default_event", text, shareable=True))
    sources: pl.Series | pl.Expr = pl.lit(source_name, pl.Categorical)
    source_names = [source_name]
    if not override_source and (column := table.find_preferred_column(_SOURCE_HEADERS)):
        sources = _read_names(table, column)
        source_names = sources.unique(maintain_order=True).to_list()
    log_column = table.find_preferred_column(_LOG_HEADERS)
    values = _read_log_estimates(table, log_column) | _read_periods(table, settings.date_order)
    rows = pl.DataFrame({"drug": drugs, "event": events, **values})
    rows = rows.with_columns(table.read_series(ROW_NUMBER), source=sources)
    rows = _attach_counts(table, rows, settings.method, messages)
    is_usable = (pl.col("log_estimate").is_finite() & (pl.col("se") < _MAX_SE)).fill_null(False)
    missing_bounds = {name: pl.lit(None, pl.Float64) for name in _BOUND_HEADERS if name not in rows}
    skipped_rows = (
        rows.filter(~is_usable)
        .with_columns(**missing_bounds)
        .select(pl.col("drug", "event", "source").cast(pl.String), *_BOUND_HEADERS)
    )
    rows = (rows.filter(is_usable) if skipped_rows.height else rows).drop(
        *_BOUND_HEADERS, strict=False
    )
    return EstimateTable(table, rows, skipped_rows, source_names, log_column, messages)


def get_default_event(data: EstimateSource) -> str:
    return get_file_stem(Path(data)) if isinstance(data, str | PathLike) else "event"


def get_file_stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def find_ratio_columns(table: InputTable) -> list[str]:
    return table.find_columns([*_RATIO_HEADERS, "ebgm", "adjusted", "combined"])


def _attach_counts(
    table: InputTable, rows: pl.DataFrame, method: str, messages: list[Message]
) -> pl.DataFrame:
    """Add the counts of a `screen` or `adjust` result, and check it for omitted periods."""
    counts = read_counts(table, rows) if method == "calibrated" else None
    if not has_period_totals(table, rows):
        if has_unlisted_periods(table, rows):
            text = (
                t"{table.name} omits the periods without a case, which overestimates rare pairs. "
                t"Create it with [[min_cases=0]], or without [[by]]."
            )
            messages.append(make_warning("unlisted_periods", text, shareable=True))
    elif counts is None and has_unlisted_periods(table, rows):
        validate_periods_complete(table, rows)
    if counts is not None:
        return rows.hstack(counts)
    # The standard error of a shrinkage estimate does not show how few cases it rests on.
    if "n_cases" in table.columns and table.find_columns(["ebgm", "adjusted"]):
        return rows.with_columns(n_cases=table.read_numbers("n_cases").fill_null(0))
    return rows


def _find_name_column(table: InputTable, kind: str) -> str | None:
    name_column = table.find_preferred_column(PAIR_HEADERS[kind])
    return name_column or table.find_column(ID_HEADERS[f"{kind}_id"])


def _read_names(table: InputTable, column: str) -> pl.Series:
    """Read names as categories, so that later steps process each distinct name once."""
    names = table.read_series(column)
    is_text = names.dtype == pl.String and not names.has_nulls()
    # The slower validation is needed only for empty cells and spreadsheet errors such as #REF!.
    if not is_text or ((names == "") | names.str.starts_with("#")).any():
        names = table.read_required_text(column, "name")
    return names.cast(pl.Categorical)


def _read_log_estimates(table: InputTable, log_column: str | None) -> dict[str, pl.Series]:
    """Read `log_estimate` and `se`, or else derive them from a ratio and its interval."""
    se_column = table.find_preferred_column(_SE_HEADERS)
    if log_column and se_column:
        logs, errors = table.read_numbers(log_column), _read_standard_errors(table, se_column)
        values = {"log_estimate": logs, "se": errors}
        has_gaps = logs.has_nulls() or errors.has_nulls()
        ratio_columns = table.find_columns(_RATIO_HEADERS) if has_gaps else []
        if len(ratio_columns) == 1 and (derived := _derive_from_interval(table, ratio_columns[0])):
            is_complete = logs.is_not_null() & errors.is_not_null()
            return derived | {
                name: series.zip_with(is_complete, derived[name]) for name, series in values.items()
            }
        return values
    if ratio_column := table.find_column(_RATIO_HEADERS):
        if derived := _derive_from_interval(table, ratio_column):
            return derived
        if se_column := table.find_column(_LOG_SE_HEADERS):
            logs = _read_ratios(table, ratio_column).log()
            return {"log_estimate": logs, "se": _read_standard_errors(table, se_column)}
    raise InputError(
        "estimate_columns_missing",
        t"{table.name} needs the columns log_estimate and se (or logRr and seLogRr), or else "
        t"ratio, lower and upper for a ratio with its 95% interval. Its columns are "
        t"{table.columns:list 20}.",
    )


def _read_standard_errors(table: InputTable, column: str) -> pl.Series:
    errors = table.read_numbers(column)
    reason = t"is negative, which a standard error cannot be"
    table.raise_on_invalid_rows(column, errors < 0, reason, code="negative_se")
    reason = t"is a standard error of zero. Give it with more digits, or leave the cell empty"
    table.raise_on_invalid_rows(column, errors < _MIN_SE, reason, code="zero_se")
    return errors


def _read_ratios(table: InputTable, column: str) -> pl.Series:
    ratios = table.read_numbers(column)
    reason = t"is negative, which a ratio cannot be. Give logarithms as log_estimate, with their se"
    table.raise_on_invalid_rows(column, ratios < 0, reason, code="negative_ratio")
    return ratios


def _derive_from_interval(table: InputTable, column: str) -> dict[str, pl.Series] | None:
    """Convert the ratio in `column` and its 95% bounds, or return None if it has no bounds."""
    lower_column, upper_column = (
        table.find_column(
            [f"{column}_{name}" for name in headers] + [f"{name}_{column}" for name in headers]
        )
        or table.find_column([bound, *headers])
        for bound, headers in _BOUND_HEADERS.items()
    )
    if not (lower_column and upper_column):
        return None
    ratio, lower, upper = (
        _read_ratios(table, name) for name in (column, lower_column, upper_column)
    )
    is_outside = (ratio < lower) | (ratio > upper)
    reason = t"lies outside its interval. Check the order of the columns"
    table.raise_on_invalid_rows(column, is_outside, reason, code="ratio_outside_interval")
    errors = ((upper / lower).log() / (2 * Z95)).fill_nan(None)
    reason = t"equals the upper bound, so the standard error is zero. Give more digits"
    table.raise_on_invalid_rows(lower_column, errors < _MIN_SE, reason, code="zero_se")
    return {"log_estimate": ratio.log(), "se": errors, "lower": lower, "upper": upper}


def _read_periods(table: InputTable, date_order: str | None) -> dict[str, pl.Series]:
    """Read each row's period. An empty cell is an open end, and a year includes all its days."""
    periods = {}
    for name, month_day in (("period_start", "01-01"), ("period_end", "12-31")):
        if column := table.find_column([name]):
            values = table.read_series(column)
            if not values.dtype.is_temporal():
                distinct = (texts := table.read_text(column)).unique()
                dates = distinct.str.replace(_YEAR, f"${{1}}${{2}}-{month_day}")
                values = texts.replace_strict(distinct, dates, return_dtype=pl.String)
            periods[name] = parse_dates(values, table.make_cell_locator(column), date_order)
    if len(periods) == 1:
        text = t"{table.name} has only one of period_start and period_end. Give both."
        raise InputError("incomplete_period", text)
    if periods:
        is_reversed = periods["period_start"] > periods["period_end"]
        column, reason = table.require_column(["period_start"]), t"is later than period_end"
        table.raise_on_invalid_rows(column, is_reversed, reason, code="reversed_period")
    return periods
