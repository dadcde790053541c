"""Parses cells as text, numbers, booleans and dates. An ambiguous value is an error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from string.templatelib import Template

import polars as pl

from noxsift.core.errors import InputError

type CellLocator = Callable[[int], str]
"""Describes the file, row and column of the value at an index."""

_TRUE = ["1", "1.0", "true", "t", "yes", "y", "x", "✓", "✔"]
_TRUE += ["ja", "wahr", "oui", "vrai", "sí", "si", "verdadero", "sim", "vero", "waar"]
_TRUE += ["j", "sant", "sand", "tak", "prawda", "verdadeiro", "checked"]
_FALSE = ["0", "0.0", "false", "f", "no", "n"]
_FALSE += ["nein", "falsch", "non", "faux", "falso", "não", "nee", "onwaar"]
_FALSE += ["nej", "nei", "falskt", "falsk", "nie", "fałsz", "unchecked"]
BOOLEAN_TOKENS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)

UNCALCULATED_FORMULA = "#UNCALCULATED!"
"""Replaces a formula for which a workbook stores no value."""

_TEXT_DTYPES = (pl.String, pl.Categorical, pl.Enum, pl.Null)
_GROUPED_NUMBER = r"^[+-]?[1-9]\d{{0,2}}({group}\d{{3}})+({decimal}\d+)?$"
_DECIMAL = r"^[+-]?(0{decimal}\d+|\d+({group}\d{{3}})*{decimal}(\d\d?|\d{{4,}}))([eE][+-]?\d+)?$"
_AMBIGUOUS_NUMBER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_FORMULA_ERROR = r"^#([\p{Lu}/0¡]{3,12}!|[\p{Lu}¿]{3,10}\?|#+)$"
_TIME_OF_DAY = r"(?i)[T ,]+\d{1,2}:\d{2}(:\d{2}([.,]\d+)?)? ?([ap]m)? ?(Z|UTC|[+-]\d{2}:?\d{2})?$"
_UNIX_EPOCH_EXCEL_SERIAL = 25_569
# In English, German, French, Spanish, Italian, Dutch and Portuguese.
_MONTH_PREFIXES = {
    "Jan": "jan|jän|ene|gen",
    "Feb": "feb|f[eé]v",
    "Mar": "m[aä]r|mrz|mrt|maart",
    "Apr": "a[pbv]r",
    "May": "ma[yig]|mei",
    "Jun": "jun|juin|giu",
    "Jul": "jul|juil|lug",
    "Aug": "aug|ago|ao[uû]",
    "Sep": "se[pt]",
    "Oct": "o[cktu]t",
    "Nov": "nov",
    "Dec": "d[eé][cz]|dic",
}
# For dates whose separators have been replaced by hyphens.
_UNAMBIGUOUS_DATE_FORMATS = {
    r"^\d{4}-\d{1,2}-\d{1,2}$": "%Y-%m-%d",
    r"^\d{8}$": "%Y%m%d",
    r"^\d{8}-0$": "%Y%m%d-0",
    r"^\d{1,2}-\pL{3,}-\d{4}$": "%d-%b-%Y",
    r"^\d{1,2}-\pL{3,}-\d{2}$": "%d-%b-%y",
    r"^\d{1,2}\pL{3}\d{4}$": "%d%b%Y",
    r"^\pL{3,}-\d{1,2}-\d{4}$": "%b-%d-%Y",
}


@contextmanager
def translate_read_errors(source_name: str) -> Iterator[None]:
    """Turn a failure of Polars to read a table's values into an `InputError`."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        text = t"{source_name} cannot be read: {reason}. Save it again, or obtain a new copy."
        raise InputError("unreadable_file", text) from error


def raise_on_invalid_rows(
    text: pl.Series,
    is_invalid: pl.Series,
    locate: CellLocator,
    reason: Template,
    code: str = "invalid_value",
) -> None:
    """Raise an error that quotes the first invalid cell of `text`, followed by `reason`."""
    if is_invalid.any():
        index = int(is_invalid.arg_true()[0])
        location, cell = locate(index), (text[index] or "")[:80]
        raise InputError(code, t"{location}: {cell!r} {reason}.")


def parse_text(cells: pl.Series) -> pl.Series:
    """Return trimmed text, null where empty. Integers stored as floats lose their `.0`."""
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    try:
        return cells.cast(pl.String).str.strip_chars().replace("", None)
    except pl.exceptions.PolarsError as error:
        column, dtype = cells.name, str(cells.dtype.base_type())
        text = t"The column {column!r} has the type {dtype}. Save it as text."
        raise InputError("invalid_column_type", text) from error


def validate_no_formula_errors(text: pl.Series, locate: CellLocator) -> None:
    """Reject #REF! and the other spreadsheet errors, in any language: they replace a lost value."""
    if text.str.starts_with("#").any():
        is_error = text.str.contains(_FORMULA_ERROR)
        reason = t"is a formula without a value. Correct it in a spreadsheet, and save the file"
        raise_on_invalid_rows(text, is_error, locate, reason, "formula_error")


def parse_numbers(
    cells: pl.Series, locate: CellLocator, get_decimal_mark: Callable[[], str | None] = lambda: None
) -> pl.Series:
    """Parse floats with a decimal point or comma, with or without thousands separators.

    `get_decimal_mark` returns the mark of the table's other columns, and is called only if `cells`
    are ambiguous.
    """
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        return cells.cast(pl.Float64).fill_nan(None)
    text = parse_text(cells)
    numbers = text.cast(pl.Float64, strict=False)
    is_complete = numbers.null_count() == text.null_count()
    if is_complete and not (_has_only_ambiguous_points(text) and get_decimal_mark() == ","):
        return numbers.fill_nan(None)
    compact = _remove_thousands_spaces(text)
    parsed = {".": _cast_floats(compact, ".", ","), ",": _cast_floats(compact, ",", ".")}
    failures = {mark: floats.is_null() & text.is_not_null() for mark, floats in parsed.items()}
    mark, other_mark = sorted(failures, key=lambda mark: failures[mark].sum())
    reason = t"is not a number. Correct it, or leave the cell empty"
    raise_on_invalid_rows(text, failures[mark], locate, reason, "invalid_number")
    if not failures[other_mark].any() and (is_ambiguous := parsed["."] != parsed[","]).any():
        if (table_mark := get_decimal_mark()) is None:
            reason = (
                t"could have a decimal mark or a thousands separator. Save numbers without "
                t"thousands separators"
            )
            raise_on_invalid_rows(text, is_ambiguous, locate, reason, "ambiguous_number")
        mark = table_mark or mark
    return parsed[mark].fill_nan(None)


def parse_integers(cells: pl.Series, locate: CellLocator) -> pl.Series:
    """Parse counts or positions, in which 12.345 and 12,345 both mean 12345."""
    if cells.dtype.is_integer():
        return cells.cast(pl.Int64)
    text = parse_text(cells)
    if (integers := text.cast(pl.Int64, strict=False)).null_count() == text.null_count():
        return integers
    compact = _remove_thousands_spaces(text)
    is_grouped = compact.str.contains(_GROUPED_NUMBER.format(group="[.,]", decimal="$"))
    ungrouped = compact.str.replace_all("[.,]", "").zip_with(is_grouped.fill_null(False), text)
    numbers = parse_numbers(cells if cells.dtype.is_numeric() else ungrouped, locate)
    integers = numbers.cast(pl.Int64, strict=False)
    reason = t"is not a whole number. Correct it"
    raise_on_invalid_rows(text, numbers.ne_missing(integers), locate, reason, "invalid_integer")
    return integers


def detect_decimal_mark(text: pl.Series) -> str | None:
    """Return the decimal mark of most of the unambiguous numbers in `text`, or None for a tie."""
    points = text.str.contains(_DECIMAL.format(decimal="[.]", group=",")).sum()
    commas = text.str.contains(_DECIMAL.format(decimal=",", group="[.]")).sum()
    return None if points == commas else "." if points > commas else ","


def remove_thousands_points(cells: pl.Expr) -> pl.Expr:
    """Rewrite 1.008 as 1008 in the integer columns of a table that has decimal commas."""
    is_integer_column = cells.str.contains(r"^[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)$").all()
    digits = cells.str.replace_all(".", "", literal=True)
    return pl.when(is_integer_column).then(digits).otherwise(cells)


def try_parse_booleans(cells: pl.Series) -> pl.Series | None:
    """Return `cells` as booleans if all are empty or tokens such as yes, TRUE, 1 or x."""
    if cells.dtype == pl.Boolean:
        return cells
    if not (cells.dtype.is_numeric() or cells.dtype in _TEXT_DTYPES):
        return None
    # The head rules out most columns quickly.
    for sample in (cells.head(100), cells):
        if _find_unparsed(sample, booleans := parse_boolean_tokens(sample)).any():
            return None
    return booleans


def parse_booleans(cells: pl.Series, locate: CellLocator) -> pl.Series:
    """Parse booleans, null where a cell is empty. Any other token is an error."""
    if cells.dtype == pl.Boolean:
        return cells
    if (is_invalid := _find_unparsed(cells, booleans := parse_boolean_tokens(cells))).any():
        reason = t"is neither yes nor no. Use 1 or 0"
        raise_on_invalid_rows(parse_text(cells), is_invalid, locate, reason, "invalid_boolean")
    return booleans


def parse_boolean_tokens(cells: pl.Series) -> pl.Series:
    """Parse booleans, null where a cell is neither yes nor no."""
    if cells.dtype.is_numeric():
        is_binary = (is_one := cells == 1) | (cells == 0)
        return is_one if is_binary.all() else is_one.set(~is_binary.fill_null(True), None)
    if cells.dtype == pl.String and ((is_one := cells == "1") | (cells == "0")).all():
        return is_one
    tokens = parse_text(cells).str.to_lowercase()
    booleans = tokens.replace_strict(BOOLEAN_TOKENS, default=None, return_dtype=pl.Boolean)
    if booleans.null_count() == tokens.null_count():
        return booleans
    # Such as 1,00, and NumPy's 1.000000000000000000e+00.
    return booleans.fill_null(tokens.str.extract(r"^([01])([.,]0+)?(e\+?0+)?$") == "1")


def parse_dates(cells: pl.Series, locate: CellLocator, order: str | None = None) -> pl.Series:
    """Parse dates in any common format. `order` (`dmy` or `mdy`) disambiguates 01/02/2024."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return cells.cast(pl.Date)
    text = parse_text(cells)
    distinct = text.drop_nulls().unique(maintain_order=True)
    if distinct.is_empty():
        return pl.Series(text.name, [None], pl.Date).new_from_index(0, len(text))
    dates = _parse_distinct_dates(
        distinct, lambda index: locate(text.index_of(distinct[index]) or 0), order
    )
    return text.replace_strict(distinct, dates, default=None, return_dtype=pl.Date)


def _parse_distinct_dates(text: pl.Series, locate: CellLocator, order: str | None) -> pl.Series:
    hyphenated = (
        text.str.replace(_TIME_OF_DAY, "")
        .str.replace(r"(\d)(st|nd|rd|th)\b", "$1")
        .str.replace_all(r"[\s,./-]+", "-")
        .str.strip_suffix("-")
    )
    if hyphenated.str.contains(r"\pL").any():
        for month, prefixes in _MONTH_PREFIXES.items():
            pattern = rf"(?i)(^|[\d-])(?:{prefixes})\pL*"
            hyphenated = hyphenated.str.replace(pattern, f"${{1}}{month}")
    day_first, month_first = _cast_dates(hyphenated, "%d-%m"), _cast_dates(hyphenated, "%m-%d")
    _validate_no_partial_conversion(text, day_first, month_first, locate)
    if order is None:
        order = "mdy" if month_first.null_count() < day_first.null_count() else "dmy"
        if day_first.null_count() == month_first.null_count():
            # Only day-first countries separate dates by points.
            is_ambiguous = (day_first != month_first) & ~text.str.contains(r"^\d+\. ?\d+\.")
            reason = t"could have the day or the month first. Set [[date_order]] to dmy or mdy"
            raise_on_invalid_rows(text, is_ambiguous, locate, reason, "ambiguous_date")
    dates = day_first if order == "dmy" else month_first
    reason = t"is not a date such as 2024-01-31"
    raise_on_invalid_rows(text, dates.is_null(), locate, reason, "invalid_date")
    return dates


def _validate_no_partial_conversion(
    text: pl.Series, day_first: pl.Series, month_first: pl.Series, locate: CellLocator
) -> None:
    """Reject a column in which a spreadsheet has swapped day and month wherever it could.

    In such a column no converted date has a day above 12, and every unconverted one has.
    """
    is_converted = text.str.contains(r"^\d{4}-\d\d-\d\d|^\d{5}$") & day_first.is_not_null()
    is_unconverted = day_first.is_null() != month_first.is_null()
    fits_pattern = is_unconverted | (is_converted & (day_first.dt.day() <= 12))
    if min(is_converted.sum(), is_unconverted.sum()) >= 3 and fits_pattern.fill_null(False).all():
        reason = (
            t"may have its day and month swapped: a spreadsheet has converted only the dates with "
            t"a day up to 12. Import the original into it again, with this column as text"
        )
        raise_on_invalid_rows(text, is_converted, locate, reason, "swapped_dates")


def _cast_dates(hyphenated: pl.Series, day_month_format: str) -> pl.Series:
    cell = pl.first()
    formats = _UNAMBIGUOUS_DATE_FORMATS | {
        r"^\d{1,2}-\d{1,2}-\d{4}$": f"{day_month_format}-%Y",
        r"^\d{1,2}-\d{1,2}-\d{2}$": f"{day_month_format}-%y",
    }
    dates = [
        pl.when(cell.str.contains(pattern)).then(cell).str.to_date(date_format, strict=False)
        for pattern, date_format in formats.items()
    ]
    epoch_days = cell.str.extract(r"^(\d{5})(-\d+)?$").cast(pl.Int32) - _UNIX_EPOCH_EXCEL_SERIAL
    return hyphenated.to_frame().select(pl.coalesce(*dates, epoch_days.cast(pl.Date))).to_series()


def _cast_floats(text: pl.Series, decimal: str, thousands: str) -> pl.Series:
    """Return null where a cell is not a number under this decimal mark and thousands separator."""
    cell = pl.first()
    pattern = _GROUPED_NUMBER.format(group=f"[{thousands}]", decimal=f"[{decimal}]")
    is_valid = cell.str.contains(pattern) | ~cell.str.contains(thousands, literal=True)
    digits = pl.when(is_valid).then(cell).str.replace_all(thousands, "", literal=True)
    floats = digits.str.replace(",", ".").cast(pl.Float64, strict=False)
    return text.to_frame().select(floats).to_series()


def _find_unparsed(cells: pl.Series, booleans: pl.Series) -> pl.Series:
    """Return a mask of the non-empty cells that became null; it may be empty if there are none."""
    if booleans.null_count() == cells.null_count():
        return booleans.clear()
    return booleans.is_null() & parse_text(cells).is_not_null()


def _has_only_ambiguous_points(text: pl.Series) -> bool:
    """Return whether `text` has points, and each could be a thousands separator."""
    for sample in (text.head(100), text):
        with_point = sample.filter(sample.str.contains(".", literal=True))
        if not with_point.str.contains(_AMBIGUOUS_NUMBER).all():
            return False
    return len(with_point) > 0


def _remove_thousands_spaces(text: pl.Series) -> pl.Series:
    """Remove spaces and apostrophes that group digits in threes. "1 2" keeps its space."""
    is_grouped = text.str.contains(r"^[+−-]?\d{1,3}([\s'’]\d{3})+([.,]\d+)?$").fill_null(False)
    return text.str.replace_all(r"[\s'’]", "").zip_with(is_grouped, text).str.replace_all("−", "-")
