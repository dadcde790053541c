"""Reads which drugs are substrates or inhibitors of four CYP enzymes from the user's table."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from unicodedata import normalize

import numpy as np

from noxsift.core.arrays import Bools
from noxsift.core.errors import InputError
from noxsift.io.normalize import normalize_name
from noxsift.io.reader import TableSource, list_sheet_names, read_table
from noxsift.io.table import InputTable
from noxsift.io.values import BOOLEAN_TOKENS
from noxsift.vocabulary.drugs.resolver import IngredientResolver, get_generic_name
from noxsift.vocabulary.headers import SUBSTANCE_HEADERS

# FDA writes 3A for the whole subfamily. Footnote marks may follow an enzyme's name.
_ENZYME_PATTERNS = {"2c9": "2c9", "2c19": "2c19", "2d6": "2d6", "3a4": r"3a(?!5|7)"}
_ROLE_PATTERNS = {
    "substrate": r"substrat|(?<![a-z])(sub|s)(?![a-z])",
    "inhibitor": r"inhibit|(?<![a-z])inh(?![a-z])",
    "inducer": r"indu[ck]|(?<![a-z])ind(?![a-z])",
}
_COUNTED_ROLES = tuple(product(_ENZYME_PATTERNS, ("substrate", "inhibitor")))
CYP_COUNT_NAMES = tuple(f"cyp{enzyme}_{role}s" for enzyme, role in _COUNTED_ROLES)

_DRUG_HEADERS = (*SUBSTANCE_HEADERS, "drug_or_other_substance", "substance", "name")
_ENZYME_HEADERS = ("enzyme", "pathway", "cyp", "isoform", "isoenzyme", "cyp_enzyme")
_ROLE_HEADERS = ("role", "type", "relation", "interaction")
_ENZYME_NAMES = (*_ENZYME_PATTERNS, *(f"cyp{enzyme}" for enzyme in _ENZYME_PATTERNS))
_HEADERS = (*_DRUG_HEADERS, *_ENZYME_HEADERS, *_ROLE_HEADERS, *_ENZYME_NAMES)
_ROLE_HEADING = re.compile(r"\W*(?:(?:cyp|p450|cyp450)\W*)?(substrate|inhibitor|inducer)s?\W*")
# An enantiomer prefix, a remark in parentheses, or a metabolite.
_ANNOTATION = re.compile(r"^\W*[rs]\W+|\(.*?\)|(→|->| n-de|-n-de|-\d).*")

type _Entry = tuple[str, str, str]
"""A drug as written, an enzyme and a role."""


@dataclass(frozen=True)
class CypRoles:
    source: str
    by_name: Mapping[str, set[tuple[str, str]]]
    """The (enzyme, role) pairs of each international name."""

    def build_role_matrix(self, names: Sequence[str]) -> Bools:
        """Return `names` by `CYP_COUNT_NAMES`. A product has the roles of its ingredients."""
        resolver = IngredientResolver()
        matrix = np.zeros((len(names), len(_COUNTED_ROLES)), bool)
        for index, key in enumerate(name.lower() for name in names):
            for ingredient in {get_generic_name(key), *resolver.resolve(key)}:
                roles = self.by_name.get(ingredient, ())
                matrix[index, [_COUNTED_ROLES.index(role) for role in roles]] = True
        return matrix


def read_cyp_roles(source: TableSource, encoding: str | None = None) -> CypRoles:
    """Read FDA's table, Flockhart's, or one with a row for each drug, enzyme and role."""
    entries: list[_Entry] = []
    sheets: list[str | None] = [name for name in list_sheet_names(source) if _find_roles(name)]
    for sheet in sheets or [None]:
        table = read_table(source, expected_headers=_HEADERS, sheet=sheet, encoding=encoding)
        if not (drug_columns := table.find_columns(_DRUG_HEADERS)):
            entries += _parse_list_layout(table, [*table.columns, *table.title_cells, sheet or ""])
        elif table.find_columns(_ENZYME_HEADERS):
            entries += _parse_long_layout(table, drug_columns[0])
        else:
            entries += _parse_wide_layout(table, drug_columns[0])
    by_name: dict[str, set[tuple[str, str]]] = {}
    for cell, enzyme, role in entries:
        if role != "inducer" and (name := _extract_generic_name(cell)):
            by_name.setdefault(name, set()).add((enzyme, role))
    if not by_name:
        raise InputError(
            "no_cyp_roles",
            t"{table.name} has no substrate or inhibitor of CYP2C9, 2C19, 2D6 or 3A4. Give FDA's "
            t"table, Flockhart's, or one with the columns drug, enzyme and role.",
        )
    return CypRoles(table.name, by_name)


def _extract_generic_name(cell: str) -> str:
    """Return the international name in `cell`, or "" for a subheading or a negation.

    >>> [_extract_generic_name(n) for n in ("S-warfarin1", "■ rifampin 14, 15", "risperidone→9-OH")]
    ['warfarin', 'rifampicin', 'risperidone']
    >>> [_extract_generic_name(n) for n in ("NOT azithromycin", "Beta Blockers:")]
    ['', '']
    """
    key = normalize_name(cell)
    if key.endswith(":") or re.match(r"\W*not ", key):
        return ""
    return get_generic_name(re.sub(r"^[\W\d]+|[\W\d]+$", "", _ANNOTATION.sub("", key)))


def _parse_long_layout(table: InputTable, drug_column: str) -> Iterator[_Entry]:
    """Parse a row for each drug, enzyme and role."""
    enzyme_column, role_column = map(table.require_column, (_ENZYME_HEADERS, _ROLE_HEADERS))
    names, enzyme_cells, role_cells = map(
        table.read_text, (drug_column, enzyme_column, role_column)
    )
    rows = zip(names.forward_fill(), enzyme_cells, role_cells, strict=True)
    for index, (name, enzyme_cell, role_cell) in enumerate(rows):
        if name and (enzymes := _find_enzymes(enzyme_cell)):
            roles = _require_roles(role_cell, table, role_column, index)
            yield from product([name], enzymes, roles)


def _parse_wide_layout(table: InputTable, drug_column: str) -> Iterator[_Entry]:
    """Parse a row for each drug. FDA has roles as headers and enzymes in cells; others reverse."""
    for column in table.drop_columns([drug_column]).columns:
        enzymes, roles = _find_enzymes(column), _find_roles(column)
        if not (enzymes or roles):
            continue
        rows = zip(table.read_text(drug_column), table.read_text(column), strict=True)
        for index, (name, cell) in enumerate(rows):
            if name and cell and BOOLEAN_TOKENS.get(cell.lower(), True):
                cell_roles = roles or _require_roles(cell, table, column, index)
                yield from product([name], enzymes or _find_enzymes(cell), cell_roles)


def _parse_list_layout(table: InputTable, titles: list[str]) -> Iterator[_Entry]:
    """Parse Flockhart's layout: a column of drugs for each enzyme, in a section for each role."""
    rows = zip(*map(table.read_text, table.columns), strict=True)
    headings = [next(filter(None, map(_parse_role_heading, row)), "") for row in rows]
    # The first section's heading is in the header, above it, or in the sheet's name.
    first_roles = next(([role] for title in titles if (role := _parse_role_heading(title))), [])
    for column in filter(_find_enzymes, table.columns):
        roles = _find_roles(column) or first_roles
        cells = zip(headings, table.read_text(column), strict=True)
        for index, (heading, cell) in enumerate(cells):
            roles = [heading] if heading else roles
            parts = filter(_extract_generic_name, re.split(r"[\n;,]", cell or ""))
            names = [part for part in parts if not _parse_role_heading(part)]
            if names and not roles:
                location, drug = table.make_cell_locator(column)(index), names[0]
                raise InputError(
                    "missing_cyp_role",
                    t"{location}: the table does not say whether {drug!r} is a substrate or an "
                    t"inhibitor. Give each section the heading Substrates or Inhibitors.",
                )
            yield from product(names, _find_enzymes(column), roles)


def _require_roles(cell: str | None, table: InputTable, column: str, index: int) -> list[str]:
    if roles := _find_roles(cell := cell or ""):
        return roles
    location, choices = table.make_cell_locator(column)(index), list(_ROLE_PATTERNS)
    text = t"{location}: the role must be one of {choices:list}, not {cell!r}."
    raise InputError("invalid_cyp_role", text)


def _parse_role_heading(text: str | None) -> str:
    match = _ROLE_HEADING.fullmatch(normalize("NFKC", text or "").lower())
    return match[1] if match else ""


def _find_enzymes(text: str | None) -> list[str]:
    return _find_patterns(_ENZYME_PATTERNS, text)


def _find_roles(text: str | None) -> list[str]:
    return _find_patterns(_ROLE_PATTERNS, text)


def _find_patterns(patterns: Mapping[str, str], text: str | None) -> list[str]:
    return [name for name, pattern in patterns.items() if re.search(pattern, (text or "").lower())]
