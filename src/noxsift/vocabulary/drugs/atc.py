"""ATC codes, and the files that name them."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from noxsift.core.errors import InputError
from noxsift.io.normalize import normalize_names
from noxsift.io.reader import read_table
from noxsift.io.table import InputTable
from noxsift.vocabulary.drugs.resolver import get_generic_name
from noxsift.vocabulary.drugs.routes import rank_code

SUBSTANCE_CODE_LENGTH = 7
_CODE = re.compile(r"[ABCDGHJLMNPRSV]([0-2]\d([A-Z]([A-Z](\d\d)?)?)?)?")
_PARENT_CODE_LENGTHS = {3: 1, 4: 3, 5: 4, 7: 5}
_CODE_HEADERS = ("code", "atc_code", "atc", "atc5")
_NAME_HEADERS: tuple[str, ...] = ("name", "atc_name", "atc_level_name", "substance", "ingredient")
_NAME_HEADERS += ("drug", "label", "description")
# Many unrelated codes have these names.
_PLACEHOLDER_NAMES = {"combinations", "various"}


@dataclass(frozen=True)
class AtcIndex:
    """The content of an ATC file. Substances are keyed by their normalised name."""

    names: dict[str, str] = field(default_factory=dict)
    """By code."""
    codes: dict[str, list[str]] = field(default_factory=dict)
    """By substance."""
    primary_codes: dict[str, str] = field(default_factory=dict)
    dose_counts: Counter[str] = field(default_factory=Counter)
    """For each code, the number of routes with a defined daily dose."""
    invalid_codes: list[str] = field(default_factory=list)
    """Codes that are not ATC's, such as veterinary ones."""

    def find_codes(self, keys: Collection[str]) -> dict[str, list[str]]:
        """Return the codes of each of `keys` that has any, with its main code first.

        An ingredient has the codes of all its spellings and salts. A salt that the file names has
        only its own.
        """
        if not self.codes:
            return {}
        by_generic_name: dict[str, list[str]] = {}
        for substance in sorted(self.codes, key=lambda name: (len(name), name)):
            # WHO appends some synonyms in brackets: "ascorbic acid (vit C)".
            generic_name = get_generic_name(re.sub(r" \(vit [^)]*\)$", "", substance))
            by_generic_name.setdefault(generic_name, []).append(substance)
        class_sizes = Counter(code[:4] for codes in self.codes.values() for code in codes)
        matches = {}
        for key in sorted(keys):
            generic_name = get_generic_name(key)
            is_salt = key in self.codes and key.startswith(f"{generic_name} ")
            if substances := [key] if is_salt else by_generic_name.get(generic_name):
                primary = self.primary_codes.get(key if key in self.codes else substances[0])
                codes = {code for substance in substances for code in self.codes[substance]}
                ranks = (
                    (c != primary, rank_code(c), -self.dose_counts[c], -class_sizes[c[:4]], c)
                    for c in codes | ({primary} if primary else set())
                )
                matches[key] = [code for *_, code in sorted(ranks)]
        return matches


def get_parent_code(code: str) -> str | None:
    """Return the code one level above `code`.

    >>> get_parent_code("C10AA05"), get_parent_code("C")
    ('C10AA', None)
    """
    return code[: _PARENT_CODE_LENGTHS[len(code)]] if len(code) > 1 else None


def find_atc_codes(names: Collection[str], *, expect_codes: bool = False) -> set[str]:
    """Return the `names` that are ATC codes.

    B12 and C are also vitamins, and d01 may be an arbitrary label. So a code of under five
    characters counts only if most names are codes, and also `expect_codes` is set, some code has
    over three characters, or all names are upper-case codes from several anatomical groups.

    >>> find_atc_codes(["d01", "d02"]), sorted(find_atc_codes(["C10", "N02"]))
    (set(), ['C10', 'N02'])
    """
    codes = {name for name in names if len(name) <= 7 and _CODE.fullmatch(name.upper())}
    is_canonical = all(name in codes and name.isupper() for name in names)
    spans_groups = is_canonical and len({code[0] for code in codes}) > 1
    has_long_code = any(len(code) > 3 for code in codes)
    if 2 * len(codes) >= len(names) and (expect_codes or spans_groups or has_long_code):
        return codes
    return {code for code in codes if len(code) >= 5}


def read_atc(path: Path, encoding: str | None = None) -> AtcIndex:
    """Read a table of codes and names, or DiAna's, which has primary codes and class names."""
    table = read_table(path, expected_headers=_CODE_HEADERS + _NAME_HEADERS, encoding=encoding)
    codes = table.read_text(table.require_column(_CODE_HEADERS)).str.to_uppercase()
    names = table.read_text(table.require_column(_NAME_HEADERS))
    primary_column = table.find_column(["primary_code"])
    primaries = table.read_text(primary_column) if primary_column else [None] * len(codes)
    atc = AtcIndex()
    for code, name, key, primary in zip(
        codes, names, normalize_names(names), primaries, strict=True
    ):
        if code is None or not _CODE.fullmatch(code):
            atc.invalid_codes.extend([code] if code else [])
            continue
        # DiAna lists a substance that has no code of its own under the code of its class.
        is_substance = len(code) == SUBSTANCE_CODE_LENGTH or primary_column is not None
        if len(code) == SUBSTANCE_CODE_LENGTH or not is_substance:
            atc.names.setdefault(code, name or code)
        is_substance &= key not in _PLACEHOLDER_NAMES
        if name and is_substance and code not in atc.codes.setdefault(key, []):
            atc.codes[key].append(code)
        if name and primary and _CODE.fullmatch(primary.upper()):
            atc.primary_codes[key] = primary.upper()
    if route_column := table.find_column(["adm_r"]):
        atc.dose_counts.update(codes.filter(table.read_text(route_column).is_not_null()))
    _add_class_names(atc, table)
    if not atc.names and not atc.codes:
        text = t"{table.name} has no ATC codes. Give any other hierarchy with [[tree]]."
        raise InputError("no_atc_codes", text, parameter="atc")
    return atc


def _add_class_names(atc: AtcIndex, table: InputTable) -> None:
    """Add the most frequent name of each class in DiAna's columns Lvl1, Class1 and so on."""
    for level in range(1, 5):
        if (code_column := table.find_column([f"lvl{level}"])) and (
            name_column := table.find_column([f"class{level}"])
        ):
            pairs = zip(table.read_text(code_column), table.read_text(name_column), strict=True)
            for (code, name), _ in Counter(pairs).most_common():
                if code and name and _CODE.fullmatch(code):
                    atc.names.setdefault(code, name)
