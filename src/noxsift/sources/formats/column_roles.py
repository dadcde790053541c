"""Finds the id, drug, event and attribute columns of a user's table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import polars as pl

from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info, make_warning
from noxsift.io.grid import ROW_NUMBER
from noxsift.io.normalize import normalize_header
from noxsift.io.table import InputTable
from noxsift.io.values import parse_text, try_parse_booleans
from noxsift.reports.ages import UNITS_PER_YEAR, parse_age
from noxsift.reports.attributes import UNKNOWN_WORDS
from noxsift.sources.settings import ReadOptions
from noxsift.vocabulary.headers import REPORT_HEADERS

SAMPLE_ROWS = 1000
NO_COLUMN = "none"
"""The value of a column option which says that the table has no such column."""

# The attributes that analyses use, by their name in `Reports`, with the option that names each.
_ATTRIBUTE_OPTIONS = {"patient_id": "patient_column", "date": "date_column", "role": "role_column"}
_ATTRIBUTE_OPTIONS |= {"age": "age_column", "sex": "sex_column"}
_ATTRIBUTE_OPTIONS |= dict.fromkeys(("event_date", "start_date", "weight", "country"), "")
_ATTRIBUTE_OPTIONS |= dict.fromkeys(("reporter", "serious", "indication"), "")
_RESERVED_NAMES = {"report", "report_id", "drug", "event", "row", "raw_code", *_ATTRIBUTE_OPTIONS}
# FDA numbers each version of a case, as well as the case.
_VERSION_ID_HEADERS = ("primaryid", "isr")
_CASE_ID_HEADERS = ("caseid", "case", "case_no", "case_number")
# These may also be a frequency of dosing, or a yes/no column.
_POSSIBLE_COUNT_HEADERS = ("freq", "frequency", "total", "cases", "reports", "len", "nombre")


@dataclass(frozen=True)
class ColumnRoles:
    id_columns: list[str]
    """Together they identify a report. If there are none, each row is one."""
    case_columns: list[str]
    """Together they identify a case, whose versions `version_column` orders."""
    version_column: str | None
    count_column: str | None
    drug_columns: list[str]
    event_columns: list[str]
    standard_attributes: dict[str, str]
    """The column of each attribute that analyses use, by its name in `Reports`."""
    unit_columns: dict[str, str]
    """The column that holds the units of `age`, and of `weight`."""
    other_attributes: dict[str, str]
    """Each remaining column, by its name in `Reports`."""

    def describe_choice(self) -> Message:
        id_column = " + ".join(self.id_columns)
        ids = t"reports by {id_column!r}" if id_column else t"each row is a report"
        ids = t"counts of reports from {self.count_column!r}" if self.count_column else ids
        events = t"events from {self.event_columns:list 3}" if self.event_columns else t"no events"
        text = t"Columns: {ids}; drugs from {self.drug_columns:list 3}; {events}"
        for attribute, column in self.standard_attributes.items():
            if normalize_header(attribute) != normalize_header(column):
                text += t"; {attribute} from {column!r}"
        used = {*self.standard_attributes.values(), *self.event_columns, self.version_column}
        used |= {*self.unit_columns.values(), *self.case_columns}
        other_columns = [column for column in self.other_attributes.values() if column not in used]
        if other_columns:
            text += t". Other columns, kept as attributes: {other_columns:list 8}"
        return make_info("columns_chosen", t"{text}.", shareable=True)


def list_expected_headers(options: ReadOptions) -> list[str]:
    """Return the headers by which `read_table` can find the header row and the sheet."""
    requested = filter(None, [options.id_column, options.drug_column, options.event_column])
    # N is also a value, which means no.
    return [*({*chain(*chain(*REPORT_HEADERS.values()))} - {"n"}), *requested]


def find_column_roles(table: InputTable, options: ReadOptions) -> ColumnRoles:
    """Assign the columns that `options` name first, and then the others by their headers."""
    requests = {
        option: _match_option(table, requested, option)
        for option, requested in options.get_non_defaults().items()
        if option.endswith("_column")
    }
    for option in requests.keys() - {"id_column", "drug_column", "event_column"}:
        if len(columns := requests[option]) > 1:
            text = t"{table.name}: {option:option} matches {columns:list}. Name one column."
            raise InputError("ambiguous_column", text, parameter=option)
    remaining = table.drop_columns([*chain(*requests.values())])

    def find_role(name: str, option: str) -> str | None:
        if option in requests:
            return next(iter(requests[option]), None)
        first_tier, *other_tiers = REPORT_HEADERS[name]
        column = remaining.find_column(first_tier, option=option)
        return column or next(iter(remaining.find_columns(chain(*other_tiers))), None)

    ids = requests["id_column"] if "id_column" in requests else _find_id_columns(remaining)
    remaining = remaining.drop_columns(ids)
    case_columns = remaining.find_columns(_CASE_ID_HEADERS)[:1] if len(ids) == 1 else []
    version = find_role("version", "version_column")
    if "version_column" not in requests and table.find_columns(_CASE_ID_HEADERS):
        version = version or table.find_first_column(_VERSION_ID_HEADERS)
    found = {name: find_role(name, option) for name, option in _ATTRIBUTE_OPTIONS.items()}
    if not found["age"] and "age_column" not in requests:
        found["age"] = _find_other_age_column(remaining)
    standard = {name: column for name, column in found.items() if column}
    # Bands keep their own column too, by which they stratify as they are written.
    bands = remaining.find_columns(*REPORT_HEADERS["age_band"])
    remaining = remaining.drop_columns({*standard.values()} - {*bands})
    events = requests.get("event_column") or _find_name_columns(remaining, "event")
    drugs = requests.get("drug_column") or _find_name_columns(remaining, "drug")
    # A broad pattern such as '*' must not take the columns that have another role.
    taken = {*events, *requests.get("count_column", ())}
    if not (drugs := [column for column in drugs if column not in taken]):
        raise InputError(
            "missing_column",
            t"{table.name} has no drug column. Name it with [[drug_column]], which also takes a "
            t"pattern such as 'drug_*' for one yes/no column per drug. Its columns are "
            t"{table.columns:list 20}.",
        )
    remaining = remaining.drop_columns([*drugs, *events])
    if "count_column" in requests:
        count = find_role("count", "count_column")
    else:
        count = _find_count_column(remaining, has_ids=bool(ids) or "patient_id" in standard)
    remaining = remaining.drop_columns([count])
    if events and "event_column" not in requests:
        _validate_not_patients(table, events[0], has_alternative=bool(remaining.columns))
    if not events:
        candidates = remaining.drop_columns([version]).columns
        events = [cells.name for cells in table.iter_series(candidates) if _is_boolean(cells)]
    others = {
        f"{column} (column)" if column in _RESERVED_NAMES else column: column
        for column in remaining.columns
    }
    version = version if ids else None
    units = {
        name: unit_column
        for name in standard.keys() & {"age", "weight"}
        if (unit_column := _find_unit_column(table, standard[name], name))
    }
    return ColumnRoles(
        ids, case_columns or ids, version, count, drugs, events, standard, units, others
    )


def _match_option(table: InputTable, requested: str, option: str) -> list[str]:
    is_disabled = requested.casefold() == NO_COLUMN and requested not in table.columns
    return [] if is_disabled or not requested else table.match_columns(requested, option)


def _find_id_columns(table: InputTable) -> list[str]:
    if table.find_columns(_CASE_ID_HEADERS):
        table = table.drop_columns(table.find_columns(_VERSION_ID_HEADERS))
    tiers = REPORT_HEADERS["report_id"]
    columns = (table.find_column(tier, option="id_column") for tier in tiers)
    return next(([column] for column in columns if column), [])


def split_header(header: str) -> list[str]:
    """Split a header into its words, in lower case.

    >>> split_header("CaseRef"), split_header("Age (months)"), split_header("AE #")
    (['case', 'ref'], ['age', 'months'], ['ae', '#'])
    """
    return re.findall(r"n°|#|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold())


def find_header_age_unit(header: str) -> str | None:
    words = split_header(header)
    return next((word for word in words if len(word) > 1 and word in UNITS_PER_YEAR), None)


def _find_unit_column(table: InputTable, column: str, name: str) -> str | None:
    headers = [f"{column} unit", f"{column} units", *REPORT_HEADERS[f"{name}_unit"][0]]
    if matches := table.find_columns(headers):
        return matches[0]
    # A header such as "Unit" says nothing, so the column after the age is judged by its values.
    for neighbor in table.columns[table.columns.index(column) + 1 :][:1] if name == "age" else []:
        words = {*read_sample(table, neighbor).str.to_lowercase()} - UNKNOWN_WORDS
        if words and all(len(word) > 1 and word in UNITS_PER_YEAR for word in words):
            return neighbor
    return None


def _find_other_age_column(table: InputTable) -> str | None:
    """Find a header such as `Age (months)`, or else a column of age bands."""
    age_keys, matches = set(map(normalize_header, chain(*REPORT_HEADERS["age"]))), []
    for column in table.columns:
        unit = find_header_age_unit(column)
        if (
            unit
            and "".join(w for w in split_header(column) if w not in (unit, "in", "en")) in age_keys
        ):
            matches.append((UNITS_PER_YEAR[unit], column))
    if matches:
        return min(matches)[1]
    for column in table.find_columns(*REPORT_HEADERS["age_band"]):
        ranges = [parse_age(text) for text in read_sample(table, column).unique()]
        if ranges and all(parsed and parsed.age is None for parsed in ranges):
            return column
    return None


def _find_name_columns(table: InputTable, role: str) -> list[str]:
    """Return the column with a usual header of `role`, or a series such as Drug1, Drug2."""
    first_tier, second_tier = REPORT_HEADERS[role]
    if columns := _find_numbered_columns(table, first_tier, role):
        return columns
    # Without an event column, all yes/no columns are events, whatever their headers.
    columns = _find_numbered_columns(table, second_tier, role)
    return [] if any(map(_is_boolean, table.iter_series(columns))) else columns


def _find_numbered_columns(table: InputTable, headers: Sequence[str], role: str) -> list[str]:
    keys, series = set(map(normalize_header, headers)), defaultdict[str, list[str]](list)
    plain_keys = set(map(normalize_header, table.columns))
    for column in table.columns:
        key = normalize_header(column)
        # "Drug 3 (if any)" continues a series, but "Drug 3 (dose)" describes "Drug 3".
        if (match := re.fullmatch(r"(.*\d)\s*\(.*\)", column)) and series:
            key = key if (bare_key := normalize_header(match[1])) in plain_keys else bare_key
            plain_keys.add(bare_key)
        if (stem := re.sub(r"\d+$", "", key)) in keys:
            series[stem].append(column)
    if len(series) > 1:
        matches, option = [columns[0] for columns in series.values()], f"{role}_column"
        raise InputError(
            "ambiguous_column",
            t"{table.name}: {matches:list} could each be the {role} column. Choose one with "
            t"{option:option}.",
            parameter=option,
        )
    return next(iter(series.values()), [])


def _validate_not_patients(table: InputTable, column: str, *, has_alternative: bool) -> None:
    """PT is a preferred term, but also a patient or a prothrombin time."""
    if normalize_header(column) not in ("pt", "pts"):
        return
    is_first = has_alternative and column == table.columns[0]
    if (
        is_first
        or column.istitle()
        or is_majority_match(read_sample(table, column), r"^[\d.,]{1,6}$")
    ):
        raise InputError(
            "ambiguous_column",
            t"{table.name}: {column!r} could hold preferred terms, patients or prothrombin times. "
            t"Name the column of events with [[event_column]]. The columns are "
            t"{table.columns:list 20}.",
        )


def _find_count_column(table: InputTable, *, has_ids: bool) -> str | None:
    """Find the counts of an aggregated table. Reject numbers that may or may not be counts."""
    first_tier, second_tier = REPORT_HEADERS["count"]
    usual = table.find_columns(first_tier if has_ids else (*first_tier, *second_tier))
    possible = [] if has_ids else table.find_columns(_POSSIBLE_COUNT_HEADERS)
    columns = [
        cells.name
        for cells in table.iter_series([*usual, *possible])
        if not cells.dtype.is_nested()
        and is_majority_match(text := parse_text(cells).drop_nulls(), r"^\W{0,2}\d")
        and not text.is_in(["1"] if cells.name in usual else ["0", "1"]).all()
    ]
    if not columns:
        return None
    column, *other_columns = columns
    if column in usual and not has_ids and not {*other_columns} & {*usual}:
        numbers = parse_text(table.read_series(column)).cast(pl.Float64, strict=False)
        is_row_number = len(numbers) > 2 and numbers.diff()[1:].eq_missing(1).all()
        keys = pl.struct(pl.exclude(column, ROW_NUMBER))
        if not is_row_number and table.frame.select(keys.is_unique().all()).collect().item():
            return column
    raise InputError(
        "ambiguous_count_column",
        t"{table.name}: {column!r} could be the number of reports that each row stands for. If it "
        t"is, name it with [[count_column]]. If not, set [[count_column=none]].",
        parameter="count_column",
    )


def check_unused_name_columns(table: InputTable, roles: ColumnRoles) -> Iterator[Message]:
    """Warn of text under a header such as `Other drugs`, which is not read as drugs or events."""
    for role, used in (("drug", roles.drug_columns), ("event", roles.event_columns)):
        keys = tuple(map(normalize_header, chain(*REPORT_HEADERS[role])))
        long_keys, columns = tuple(key for key in keys if len(key) > 3), []
        for column in roles.other_attributes.values():
            key = "".join(split_header(re.sub(r"\(.*\)", "", column)))
            if (key in keys or key.endswith(long_keys)) and column not in roles.event_columns:
                sample = read_sample(table, column)
                if is_majority_match(sample, r"^\pL") and not _is_boolean(sample):
                    columns.append(column)
        if columns:
            option, example = f"{role}_column", ",".join([*used[:4], *columns[:4]])
            example = "A,B" if max(len(used), len(columns)) > 4 else example
            text = (
                t"Not read as {role}s: {columns:list}. To count these too, list every such column "
                t"in {option:option}, as in {example!r}."
            )
            yield make_warning("name_columns_unused", text, shareable=True)


def read_sample(table: InputTable, column: str) -> pl.Series:
    """Read the first filled cells of `column` as text; none if it holds lists."""
    if table.schema[column].is_nested():
        return pl.Series(dtype=pl.String)
    cells = table.frame.select(pl.col(column)).drop_nulls().head(SAMPLE_ROWS).collect()
    return parse_text(cells.to_series()).drop_nulls()


def is_majority_match(text: pl.Series, pattern: str) -> bool:
    sample = text.head(SAMPLE_ROWS).drop_nulls()
    return 2 * sample.str.contains(pattern).sum() > len(sample)


def _is_boolean(cells: pl.Series) -> bool:
    values = try_parse_booleans(cells)
    return values is not None and values.count() > 0
