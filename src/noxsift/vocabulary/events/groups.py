"""Reads groups of event terms from a plain list, or from a table such as FDA's medical queries."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from noxsift.core.errors import InputError
from noxsift.io.encoding import read_text
from noxsift.io.lists import split_names
from noxsift.io.normalize import normalize_names
from noxsift.io.reader import list_sheet_names, read_table
from noxsift.io.table import InputTable

_GROUP_HEADERS: tuple[str, ...] = ("group", "event_group", "fmq", "ocmq", "smq", "smq_name")
_GROUP_HEADERS += ("query", "group_name", "outcome", "outcome_name", "event_concept_name")
_TERM_HEADERS: tuple[str, ...] = ("term", "pt", "pt_name", "preferred_term", "meddra_pt", "terms")
_TERM_HEADERS += ("meddra_pt_name", "pt_term", "meddra_term")
# These identify the group if the table has a term column, and otherwise the term.
_AMBIGUOUS_HEADERS = ("event", "reaction", "adverse_event")
_SCOPE_HEADERS: tuple[str, ...] = ("scope", "definition_level", "fmqcat", "ocmqcat", "term_scope")
_SCOPE_HEADERS += ("final_classification",)
_CODE_HEADERS = ("meddra_code", "pt_code", "meddra_pt_code")
_WITHDRAWN_SHEET = "delet|remov|demot"
# The numbers are MedDRA's codes.
_SCOPES = {"narrow": "narrow", "2": "narrow", "broad": "broad", "1": "broad"}


@dataclass(frozen=True)
class TermGroup:
    """A named set of event terms, which are held as normalised names."""

    name: str
    level: str = "group"
    """`group` for the user's own, else MedDRA's `smq`, `soc`, `hlgt` or `hlt`."""
    narrow: set[str] = field(default_factory=set)
    broad: set[str] = field(default_factory=set)
    """The terms that only a broad search adds."""
    is_algorithmic: bool = False

    def get_term_keys(self, scope: str) -> set[str]:
        return self.narrow | self.broad if scope == "broad" else self.narrow


def read_groups(path: Path, encoding: str | None = None) -> list[TermGroup]:
    """Read a file of groups. One without a group column is a single group, named after the file."""
    file_stem = path.name.split(".")[0]
    headers = (*_GROUP_HEADERS, *_TERM_HEADERS, *_AMBIGUOUS_HEADERS, *_SCOPE_HEADERS)
    table = read_table(path, expected_headers=headers, encoding=encoding)
    if term_keys := _read_plain_list(path, table, encoding):
        return [TermGroup(file_stem, narrow=term_keys)]
    term_column = table.find_column(_TERM_HEADERS)
    term_column = term_column or table.require_column(_TERM_HEADERS + _AMBIGUOUS_HEADERS)
    scope_column = table.find_column(_SCOPE_HEADERS)
    terms = table.read_text(term_column)
    group_column = _find_group_column(table.drop_columns([term_column, scope_column]), len(terms))
    # A group's name is often written on its first row only.
    names = table.read_text(group_column) if group_column else pl.Series([file_stem] * len(terms))
    names = names.forward_fill()
    scopes = table.read_text(scope_column) if scope_column else [None] * len(terms)
    key_lists = split_names(normalize_names(terms.str.replace_all("\n", ";"))).to_list()
    groups: dict[str, TermGroup] = {}
    rows = zip(names, normalize_names(names), key_lists, scopes, strict=True)
    for index, (name, group_key, keys, cell) in enumerate(rows):
        if not keys:
            continue
        if name is None:
            location = table.make_cell_locator(str(group_column))(index)
            raise InputError("missing_value", t"{location}: the name of the group is missing.")
        if (scope := _SCOPES.get((cell or "narrow").lower().removesuffix(".0"))) is None:
            location = table.make_cell_locator(str(scope_column))(index)
            text = t"{location}: the scope must be narrow or broad, not {cell!r}."
            raise InputError("invalid_scope", text)
        group = groups.setdefault(group_key, TermGroup(name))
        (group.broad if scope == "broad" else group.narrow).update(filter(None, keys))
    if not groups:
        raise InputError("empty_table", t"{path.name} has no terms.")
    return list(groups.values())


def read_term_list(path: Path, encoding: str | None = None) -> set[str]:
    """Read the terms and MedDRA codes of a plain list, or of a table such as EMA's IME list."""
    # EMA lists the terms that it has withdrawn on a further sheet.
    sheets = list_sheet_names(path)
    current = [name for name in sheets if not re.search(_WITHDRAWN_SHEET, name, re.IGNORECASE)]
    sheet = current[0] if len(current) == 1 < len(sheets) else None
    headers = (*_TERM_HEADERS, *_AMBIGUOUS_HEADERS, *_CODE_HEADERS)
    table = read_table(path, expected_headers=headers, sheet=sheet, encoding=encoding)
    if not table.find_columns(headers) and (terms := _read_plain_list(path, table, encoding)):
        return terms
    code_columns = table.find_columns(_CODE_HEADERS)
    name_column = table.find_first_column(_TERM_HEADERS + _AMBIGUOUS_HEADERS)
    columns = [name_column, *code_columns] if name_column else code_columns
    cells = pl.concat(map(table.read_text, columns or [table.require_column(_TERM_HEADERS)]))
    if not (terms := set(normalize_names(cells).drop_nulls())):
        raise InputError("empty_table", t"{path.name} has no terms.")
    return terms


def _find_group_column(table: InputTable, row_count: int) -> str | None:
    """Require a group column if any column repeats values, or all terms could become one group."""
    if column := table.find_column(_GROUP_HEADERS):
        return column
    has_repeats = any(
        1 < cells.n_unique() < row_count for cells in table.iter_series(table.columns)
    )
    headers = _GROUP_HEADERS + _AMBIGUOUS_HEADERS
    return table.require_column(headers) if has_repeats else table.find_column(headers)


def _read_plain_list(path: Path, table: InputTable, encoding: str | None) -> set[str]:
    """Return the terms of a file with one per line and no header, or none for any other file."""
    if table.find_columns(_TERM_HEADERS + _AMBIGUOUS_HEADERS):
        return set()
    if table.encoding and path.suffix.lower() == ".txt" and not table.find_columns(_GROUP_HEADERS):
        # Commas are part of the terms, though a spreadsheet adds quotes because of them.
        cells = [line.strip().strip('"') for line in read_text(path, encoding).split("\n")]
    elif len(table.columns) == 1:
        cells = [table.columns[0], *table.read_text(table.columns[0]).drop_nulls()]
    else:
        return set()
    if any("\t" in cell for cell in cells):
        return set()
    return set(normalize_names(split_names(pl.Series(cells)).explode()).drop_nulls()) - {""}
