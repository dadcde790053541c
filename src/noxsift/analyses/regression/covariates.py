"""Selects the covariate columns, and parses each as numeric or categorical."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

from noxsift.analyses.regression.settings import RegressionSettings
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info, make_warning
from noxsift.io.normalize import match_names, normalize_header, normalize_identifier
from noxsift.io.table import InputTable
from noxsift.io.values import parse_numbers, parse_text, try_parse_booleans
from noxsift.reports.ages import MAX_AGE_YEARS, format_age_bands, read_age_ranges
from noxsift.reports.attributes import make_cell_locator
from noxsift.reports.model import Reports
from noxsift.reports.strata import read_categories
from noxsift.vocabulary.drugs.cyp import CYP_COUNT_NAMES

EXCLUDED_DRUGS = "excluded_drugs"

_SEX_INDICATOR_KEYS = ("sexfemale", "female", "sexmale", "male")
# The user's headers that the reader has renamed to `age` and `sex`.
_RENAMED_HEADER = re.compile(r"(?P<age>(patient)?age(in)?(years|yrs)?)|(?P<sex>gender|patientsex)")
_CYP_COUNT_HEADER = re.compile(r"cyp\d.*(substrate|inhibitor)s?")
_NUMBER = r"^[+\-−]?[\d.,'’\s]*\d\.?([eE][+-]?\d+)?$"
_NUMBER_PREFIX = r"^[<>≤≥~]?\s*\d"
_MAX_BAND_COUNT = 20
"""With more distinct values, text that starts with a digit is a measurement, not a band."""


@dataclass(frozen=True)
class Covariate:
    name: str
    values: pl.Series
    """Floats, or text for a category; null where missing."""
    kind: Literal["measurement", "drug_count", "cyp_count", "category"]


def read_covariates(
    reports: Reports, settings: RegressionSettings, *, has_cyp_table: bool
) -> tuple[list[Covariate], list[Message]]:
    """Read the covariates that are columns or events of `reports`."""
    if settings.is_unadjusted:
        return [], []
    categories = _match_covariates(reports, settings.categories, "categories")
    if settings.covariates:
        derived_names = [EXCLUDED_DRUGS, *(CYP_COUNT_NAMES if has_cyp_table else ())]
        names = _match_covariates(reports, settings.covariates, "covariates", derived_names)
    else:
        names = _find_default_covariates(reports)
    names = list(dict.fromkeys([*names, *categories]))
    messages = []
    if has_cyp_table and (columns := [name for name in names if _is_cyp_count(name)]):
        text = t"The counts from [[cyp]] replace the columns {columns:list 3}."
        messages.append(make_info("cyp_columns_replaced", text, shareable=True))
        names = [name for name in names if name not in columns]
    event_terms = reports.terms.resolve_union_event(settings).terms
    columns = [
        name
        for name in reports.attributes
        if name not in (*names, "report_id", "patient_id", "date")
        and reports.terms.find_term(name) not in event_terms
    ]
    if columns and not settings.covariates:
        # Not shareable: in a wide table, a column can be named after a rare event.
        text = t"Unused columns: {columns:list 20}. [[covariates]] can include them."
        messages.append(make_info("unused_covariates", text))
    covariates = [_read_covariate(reports, name, name in categories, messages) for name in names]
    return covariates, messages


def is_excluded_drug_count(name: str) -> bool:
    return normalize_header(name) == normalize_header(EXCLUDED_DRUGS)


def _is_cyp_count(name: str) -> bool:
    return bool(_CYP_COUNT_HEADER.fullmatch(normalize_header(name)))


def _find_default_covariates(reports: Reports) -> list[str]:
    columns = reports.attributes
    sex_indicators = [name for name in columns if normalize_header(name) in _SEX_INDICATOR_KEYS]
    return [
        *(["age"] if "age" in columns else []),
        *(["sex"] if "sex" in columns else sex_indicators[:1]),
        *(name for name in columns if is_excluded_drug_count(name) or _is_cyp_count(name)),
    ]


def _match_covariates(
    reports: Reports, items: Sequence[str], parameter: str, derived_names: Sequence[str] = ()
) -> list[str]:
    """Match headers, patterns and event terms. `derived_names` are valid, but not returned."""
    columns = [name for name in reports.attributes if name != "report_id"]
    valid_names = [*columns, *derived_names, *(["year", "quarter"] if "date" in columns else [])]
    schema = pl.Schema(dict.fromkeys(valid_names, pl.String()))
    headers = InputTable(pl.LazyFrame(), reports.source, schema)
    matches = []
    for item in items:
        patterns = [item] if item in valid_names else filter(None, map(str.strip, item.split(",")))
        for pattern in patterns:
            renamed = _RENAMED_HEADER.fullmatch(normalize_identifier(pattern))
            if match_names(pattern, valid_names):
                matches += headers.match_columns(pattern, parameter)
            elif originals := match_names(pattern, list(reports.original_headers)):
                matches.append(reports.original_headers[originals[0]])
            elif renamed and renamed.lastgroup in columns:
                matches.append(str(renamed.lastgroup))
            elif (term := reports.terms.find_term(pattern)) is not None:
                matches.append(reports.terms.names[term])
            else:
                matches += headers.match_columns(pattern, parameter)
    return [name for name in matches if name in columns or name not in derived_names]


def _read_covariate(
    reports: Reports, name: str, is_categorical: bool, messages: list[Message]
) -> Covariate:
    """Read a column, a calendar period or an event term, and append to `messages`."""
    if name not in reports.attributes:
        if (term := reports.terms.find_term(name)) is None:
            return Covariate(name, read_categories(reports, name, "covariates"), "category")
        text = t"The covariate {name!r} is an event: a report without it counts as no."
        messages.append(make_info("event_covariate", text))
        return _make_binary_covariate(name, pl.Series(reports.find_cases([term])))
    values = reports.read_attribute(name, "covariates")
    if name == "date":
        text = t"[[covariates]]: a date cannot be a covariate. Use year or quarter."
        raise InputError("covariate_is_date", text)
    if values.dtype.is_nested():
        text = t"{reports.source}: {name!r} contains lists, so it cannot be a covariate."
        raise InputError("covariate_is_list", text, parameter="covariates")
    if name == "sex":
        return Covariate(name, read_categories(reports, name, "covariates"), "category")
    if _is_cyp_count(name) or is_excluded_drug_count(name):
        counts = _parse_numeric_covariate(reports, name, values)
        return Covariate(name, counts, "cyp_count" if _is_cyp_count(name) else "drug_count")
    if (booleans := try_parse_booleans(values)) is not None:
        if booleans.all() and 0 < booleans.null_count() < len(booleans):
            text = t"{name!r} has only marks and empty cells, so an empty cell counts as no."
            messages.append(make_info("empty_means_no", text, shareable=True))
            booleans = booleans.fill_null(False)
        return _make_binary_covariate(name, booleans)
    values = _convert_ages(reports, values, messages) if name == "age" else values
    is_numeric = _is_mostly_numeric(values)
    if name == "age" and not is_numeric:
        return Covariate(name, parse_text(values), "category")
    if is_categorical or not is_numeric:
        return Covariate(name, read_categories(reports, name, "covariates"), "category")
    numbers = _parse_numeric_covariate(reports, name, values)
    if name == "age" and (is_invalid := ~numbers.is_between(0, MAX_AGE_YEARS)).any():
        age_count, example = is_invalid.sum(), numbers.filter(is_invalid)[0]
        text = t"Treated {age_count:count impossible age} as missing, such as {example:g} years."
        messages.append(make_warning("impossible_ages", text))
        numbers = numbers.set(is_invalid.fill_null(False), None)
    if numbers.drop_nulls().n_unique() == 2:
        return Covariate(name, parse_text(numbers), "category")
    return Covariate(name, numbers, "measurement")


def _convert_ages(reports: Reports, cells: pl.Series, messages: list[Message]) -> pl.Series:
    """Convert ages with units to years. Bands are categories, or missing if they are a minority."""
    try:
        ranges = read_age_ranges(reports)
    except InputError:
        return cells
    ages, band_count = ranges["age"], ranges["age_lower"].count()
    if band_count > ages.count():
        return format_age_bands(ranges) if cells.dtype.is_numeric() else cells
    if band_count:
        text = t"Treated the age as missing in {band_count:count report} with only an age band."
        messages.append(make_warning("age_bands_omitted", text, shareable=True))
    has_units = parse_text(cells.unique()).str.contains(r"\pL").any()
    return ages if band_count or has_units else cells


def _is_mostly_numeric(values: pl.Series) -> bool:
    """Test whether the column is meant as numbers: "n.d." or "70 kg" must not become a category."""
    if values.dtype.is_numeric():
        return True
    texts = parse_text(values).drop_nulls()
    distinct = texts.unique()
    pattern = _NUMBER_PREFIX if len(distinct) > _MAX_BAND_COUNT else _NUMBER
    return any(2 * part.str.contains(pattern).sum() > len(part) for part in (distinct, texts))


def _parse_numeric_covariate(reports: Reports, name: str, values: pl.Series) -> pl.Series:
    locate_cell = make_cell_locator(reports, name)
    try:
        numbers = parse_numbers(values, locate_cell)
    except InputError as error:
        remedy = t"" if name == "age" else t" If it is categorical, list it in [[categories]]."
        raise InputError("covariate_not_numeric", t"{error}{remedy}") from None
    if (is_infinite := ~(numbers.abs() < 1e100)).any():
        index = is_infinite.arg_true()[0]
        location, value = locate_cell(index), numbers[index]
        text = t"{location}: {value} is not a usable number. Correct it or leave the cell empty."
        raise InputError("covariate_not_finite", text)
    return numbers


def _make_binary_covariate(name: str, booleans: pl.Series) -> Covariate:
    values = booleans.replace_strict({True: "yes", False: "no"}, return_dtype=pl.String)
    return Covariate(name, values, "category")
