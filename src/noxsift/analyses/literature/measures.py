"""Reads the disproportionality measures of drug-event pairs."""

import re
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl

from noxsift.analyses.literature.concepts import PAIR_ROLES, normalize_concepts
from noxsift.analyses.literature.settings import PairModelSettings
from noxsift.core.arrays import Floats
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info, make_warning
from noxsift.core.result import ResultData
from noxsift.io.delimited import read_unquoted_rows
from noxsift.io.encoding import iter_text_blocks
from noxsift.io.grid import clean_cells
from noxsift.io.normalize import normalize_header
from noxsift.io.reader import TableSource, read_table
from noxsift.io.table import InputTable
from noxsift.vocabulary.headers import DRUG_HEADERS, EVENT_HEADERS, LABEL_HEADERS, PAIR_HEADERS

_SCREEN_MEASURES = (
    *("ebgm", "eb05", "prr", "prr_lower", "ror", "ror_lower", "ic", "ic_lower"),
    *("adjusted", "adjusted_05"),
)
_PAPER_MEASURE_PREFIXES = ("ebgm", "eb05", "prr", "ror")
_NON_MEASURE_HEADER = r"(?i)(^|[\W_])(id|cui|code|index|label|truth|fold)$|^(column 1|unnamed.*)$"
_HEADERLESS_ROW = r"[^\t\n]+\t[^\t\n]+(\t([-+.\deE]+|NA)){2,}\s*\n"


@dataclass(frozen=True)
class MeasureTable:
    source: str
    pairs: pl.DataFrame
    """`drug` and `event`, with each pair once."""
    columns: list[str]
    values: Floats
    """A row for each pair and a column for each measure, with NaN where a value is missing."""
    drug_codes: dict[str, str]
    """If the table has `drug_name`: the key of that name for the key of each drug code."""
    private_counts: pl.DataFrame | None
    """The report counts of each pair, if the table has any and is not known to be public."""
    messages: list[Message]


def read_measures(source: TableSource | ResultData, settings: PairModelSettings) -> MeasureTable:
    """Read a `screen` or `adjust` result, or any table of drug, event and numbers."""
    table = _open_table(source, settings.encoding)
    pair_columns = [table.require_preferred_column(headers) for headers in PAIR_HEADERS.values()]
    drugs, events = map(table.read_text, pair_columns)
    others = table.drop_columns(pair_columns)
    requested = (others.match_columns(pattern, "measure") for pattern in settings.measure)
    columns = list(dict.fromkeys(column for matches in requested for column in matches))
    columns = columns or _select_default_columns(others, paper=settings.paper)
    values = {f"measure_{index}": table.read_numbers(name) for index, name in enumerate(columns)}
    keys = {"drug_key": normalize_concepts(drugs), "event_key": normalize_concepts(events)}
    rows = pl.DataFrame({"drug": drugs, "event": events} | keys | values).with_row_index()
    text = t"Measures from {table.name}: {columns:list 30}."
    messages = [make_info("measure_columns", text, shareable=True)]
    rows = rows.drop_nulls(PAIR_ROLES)
    if row_count := len(drugs) - rows.height:
        text = t"{table.name}: skipped {row_count:count row} with no drug or no event."
        messages.append(make_warning("unnamed_measure_rows", text, shareable=True))
    if rows.select(*keys).is_duplicated().any():
        rows = rows.unique([*keys, *values], keep="first", maintain_order=True)
        if (conflicts := rows.filter(pl.struct(*keys).is_duplicated())).height:
            drug, event = conflicts.select(PAIR_ROLES).row(0)
            text = t"{table.name} has several rows for {drug!r} with {event!r}. Keep one."
            raise InputError("conflicting_measures", text, parameter="measures")
    drug_codes, counts = {}, None
    if name_column := others.find_column(["drug_name"]):
        name_keys = normalize_concepts(table.read_text(name_column))
        codes = pl.DataFrame({"code": keys["drug_key"], "name": name_keys})
        drug_codes = dict(codes.drop_nulls().unique(maintain_order=True).rows())
    count_columns = table.find_columns(["n_cases", "n_exposed", "n_event"])
    if count_columns and (not isinstance(source, ResultData) or source.private):
        counts = pl.DataFrame({name: table.read_numbers(name) for name in count_columns})
        counts = counts[rows["index"]]
    matrix = np.ascontiguousarray(rows.select(*values).to_numpy())
    pairs = rows.select(PAIR_ROLES)
    return MeasureTable(table.name, pairs, columns, matrix, drug_codes, counts, messages)


def get_text_path(source: object) -> Path | None:
    """Return the path of `source` if it is a .txt or .tsv file, as the paper's files are."""
    if not isinstance(source, str | PathLike):
        return None
    path = Path(source).expanduser()
    return path if path.suffix.lower() in (".txt", ".tsv") and path.is_file() else None


def _open_table(source: TableSource | ResultData, encoding: str | None) -> InputTable:
    if isinstance(source, ResultData):
        source = source.table
    elif (path := get_text_path(source)) and _is_headerless(path, encoding):
        return _read_headerless_table(path, encoding)
    return read_table(source, expected_headers=[*DRUG_HEADERS, *EVENT_HEADERS], encoding=encoding)


def _is_headerless(path: Path, encoding: str | None) -> bool:
    match = re.match(_HEADERLESS_ROW, next(iter_text_blocks(path, encoding, 1), "") + "\n")
    return match is not None and set(DRUG_HEADERS).isdisjoint(
        map(normalize_header, match[0].split("\t"))
    )


def _read_headerless_table(path: Path, encoding: str | None) -> InputTable:
    """Read tab-separated drug, event and numbers, the layout of the paper's EU-ADR measures."""
    rows = read_unquoted_rows(path, "\t", encoding)
    expected_count = len(next(iter(rows.values())))
    for line_number, fields in rows.items():
        if len(fields) != expected_count:
            text = t"{path.name}, line {line_number} must have {expected_count} fields. Correct it."
            raise InputError("ragged_measures", text, parameter="measures")
    headers = [*PAIR_ROLES, *(f"column {number}" for number in range(3, expected_count + 1))]
    frame = pl.DataFrame(list(rows.values()), headers, orient="row").select(clean_cells(pl.all()))
    return replace(read_table(frame), name=path.name)


def _select_default_columns(table: InputTable, *, paper: bool) -> list[str]:
    is_screen_result = table.find_columns(["n_cases"]) and table.find_columns(["log_estimate"])
    columns = table.find_columns(_SCREEN_MEASURES) if is_screen_result else []
    if not columns:
        table = table.drop_columns(table.find_columns(LABEL_HEADERS))
        columns = [
            column
            for column in table.columns
            if not re.search(_NON_MEASURE_HEADER, column) and _is_mostly_numeric(table, column)
        ]
    if paper:
        ratios = [c for c in columns if normalize_header(c).startswith(_PAPER_MEASURE_PREFIXES)]
        ratios += [column for column in columns if column.startswith("adjusted")]
        # If no header names a ratio, integer columns are taken as counts, which the paper omits.
        columns = ratios or [c for c in columns if (table.read_numbers(c) % 1 > 0).any()] or columns
    if not columns:
        raise InputError(
            "no_measure_columns",
            t"{table.name} has no numeric column to use as a measure. Name one with [[measure]]. "
            t"Its other columns are {table.columns:list 20}.",
        )
    return columns


def _is_mostly_numeric(table: InputTable, column: str) -> bool:
    """Accept a column with a few invalid cells, so that parsing it reports them."""
    if table.schema[column] != pl.String:
        return table.schema[column].is_numeric() and bool(table.read_series(column).count())
    cells = table.read_text(column).drop_nulls().head(1000)
    is_number = cells.str.contains(r"^[-+−]?[\d\s.,'’]*\d[.,]?([eE][-+]?\d+)?$")
    return 2 * int(is_number.sum()) > len(cells)
