"""Reads the user's own copy of MedDRA: preferred terms, the hierarchy and the SMQs."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from noxsift.core.errors import InputError
from noxsift.io.delimited import read_unquoted_rows
from noxsift.io.normalize import normalize_names
from noxsift.vocabulary.events.groups import TermGroup

CODE_PATTERN = r"^1[0-9]{7}$"
"""The code of a MedDRA term."""

# The position of each field that is used.
_FIELD_INDICES = {
    "pt.asc": {"code": 0, "name": 1},
    "llt.asc": {"code": 0, "name": 1, "pt_code": 2},
    "mdhier.asc": {"code": 0, "name": 4, "hlt": 5, "hlgt": 6, "soc": 7, "is_primary": 11},
    "smq_list.asc": {"code": 0, "name": 1, "status": 7, "algorithm": 8},
    "smq_content.asc": {"smq_code": 0, "code": 1, "level": 2, "scope": 3, "status": 6},
}
_SMQ_LEVEL, _LLT_LEVEL, _NARROW_SCOPE, _INACTIVE_STATUS = "0", "5", "2", "I"

type _Rows = list[dict[str, str]]


@dataclass(frozen=True)
class MeddraRelease:
    preferred_terms: dict[str, str]
    """The current preferred term of each code and normalised name, including lower-level terms."""
    groups: list[TermGroup]


def find_meddra_files(directory: Path) -> dict[str, Path]:
    """Return the files of a `MedAscii` directory, or of a release that has one, by file name."""
    for pattern in ("*", "*/*"):
        paths = [
            path for path in sorted(directory.glob(pattern)) if path.name.lower() in _FIELD_INDICES
        ]
        if len({path.parent for path in paths}) == 1:
            return {path.name.lower(): path for path in paths}
    text = t"{directory} is not a MedDRA directory. Give the one that has llt.asc and mdhier.asc."
    raise InputError("not_meddra_directory", text, parameter="event_groups")


def read_meddra(directory: Path, encoding: str | None = None) -> MeddraRelease:
    files = {
        name: _read_rows(path, encoding) for name, path in find_meddra_files(directory).items()
    }
    hierarchy = files.get("mdhier.asc", [])
    names = {row["code"]: row["name"] for row in [*hierarchy, *files.get("pt.asc", [])]}
    if not names:
        text = t"{directory} has neither pt.asc nor mdhier.asc. Copy the whole directory."
        raise InputError("incomplete_meddra", text, parameter="event_groups")
    keys = dict(zip(names, _normalize_terms(names.values()), strict=True))
    llts = [row for row in files.get("llt.asc", []) if row["pt_code"] in names]
    llt_keys = _normalize_terms(row["name"] for row in llts)
    preferred = {key: names[row["pt_code"]] for key, row in zip(llt_keys, llts, strict=True)}
    preferred |= {row["code"]: names[row["pt_code"]] for row in llts} | names
    preferred |= {keys[code]: name for code, name in names.items()}
    smqs = _build_smqs(files.get("smq_list.asc", []), files.get("smq_content.asc", []), keys)
    return MeddraRelease(preferred, [*_build_hierarchy_groups(hierarchy, keys), *smqs])


def _build_hierarchy_groups(hierarchy: _Rows, keys: dict[str, str]) -> list[TermGroup]:
    groups: dict[tuple[str, str], TermGroup] = {}
    for row in hierarchy:
        for level in ("hlt", "hlgt", "soc"):
            if (group := groups.get((level, row[level]))) is None:
                group = groups[level, row[level]] = TermGroup(row[level], level)
            # By convention, a term counts in its primary system organ class only.
            is_secondary = level == "soc" and row["is_primary"] != "Y"
            (group.broad if is_secondary else group.narrow).add(keys[row["code"]])
    return list(groups.values())


def _build_smqs(smq_list: _Rows, smq_content: _Rows, keys: dict[str, str]) -> list[TermGroup]:
    """Build each active SMQ from its own active terms and those of its descendants."""
    members: dict[str, _Rows] = {}
    for row in smq_content:
        if row["status"] != _INACTIVE_STATUS and row["level"] != _LLT_LEVEL:
            members.setdefault(row["smq_code"], []).append(row)
    groups = []
    for smq in (row for row in smq_list if row["status"] != _INACTIVE_STATUS):
        group = TermGroup(smq["name"], "smq", is_algorithmic=smq["algorithm"] not in ("N", ""))
        stack, visited = [smq["code"]], {smq["code"]}
        while stack:
            for row in members.get(stack.pop(), []):
                if row["level"] == _SMQ_LEVEL:
                    stack.extend({row["code"]} - visited)
                    visited.add(row["code"])
                elif row["code"] in keys:
                    is_narrow = row["scope"] == _NARROW_SCOPE
                    (group.narrow if is_narrow else group.broad).add(keys[row["code"]])
        groups.append(group)
    return groups


def _normalize_terms(names: Iterable[str]) -> list[str]:
    return normalize_names(pl.Series(list(names), dtype=pl.String)).to_list()


def _read_rows(path: Path, encoding: str | None) -> _Rows:
    indices, rows = _FIELD_INDICES[path.name.lower()], []
    min_field_count = max(indices.values()) + 1
    for line_number, fields in read_unquoted_rows(path, "$", encoding).items():
        if not any(field.strip(" \t\x1a") for field in fields):
            continue
        if (field_count := len(fields)) < min_field_count:
            raise InputError(
                "invalid_meddra_line",
                t"{path.name}, line {line_number}: {field_count:count field}, but MedDRA has at "
                t"least {min_field_count}. Extract the release again.",
            )
        rows.append({name: fields[index].strip() for name, index in indices.items()})
    return rows
