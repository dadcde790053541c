"""Reads atlas.toml, and expands its path patterns into files of summary statistics."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from noxsift.analyses.genetics.identifiers import ICD10_PATTERN
from noxsift.analyses.genetics.settings import BuildSettings
from noxsift.core.errors import InputError
from noxsift.core.messages import suggest_names
from noxsift.io.documents import read_toml
from noxsift.reports.settings import SelectionOptions
from noxsift.sources.settings import ReadOptions
from noxsift.vocabulary.settings import VocabularyOptions

PHENOTYPE_FIELDS = {
    "adr": ("drug", "icd10"),
    "disease": ("icd10",),
    "dose": ("drug",),
    "prescribed": ("drug",),
    "validation": ("drug", "icd10"),
    "other": ("name",),
}
"""The fields that identify a phenotype within each arm."""
_TABLE_NAMES = ("timing", "indications", "mapping", "annotations", "reports")
_PATH_OPTIONS = ("atc", "tree", "drug_groups", "dictionary", "event_groups")
_MAX_WILDCARDS = 10
"""Bounds the backtracking of a pattern's regular expression."""
_WILDCARD = re.compile(r"(\{\w*\}|\*)")


@dataclass(frozen=True)
class PhenotypeFile:
    """A file of summary statistics, with its phenotype."""

    path: Path
    arm: str
    drug: str = ""
    icd10: str = ""
    name: str = ""
    has_placeholders: bool = field(default=False, compare=False)
    """Whether the phenotype was parsed from the path."""


@dataclass(frozen=True)
class AtlasConfig:
    path: Path
    files: list[PhenotypeFile]
    skipped_paths: list[Path]
    """Files that would match a pattern if their {icd10} were a valid code."""
    tables: dict[str, Path]
    screen_options: dict[str, Any]
    build_options: dict[str, Any]

    @property
    def input_paths(self) -> list[Path]:
        return [self.path, *self.tables.values(), *(file.path for file in self.files)]


def read_atlas_config(path: Path, encoding: str | None = None) -> AtlasConfig:
    """Read the file at `path`, or the atlas.toml in that directory."""
    if path.is_dir():
        path /= "atlas.toml"
    if not path.is_file():
        text = t"There is no file {path}. `noxsift simulate atlas` writes an example."
        raise InputError("atlas_config_missing", text, parameter="plan")
    document = read_toml(path, encoding)
    data_options = (ReadOptions, VocabularyOptions, SelectionOptions)
    screen_keys = [option.name.rstrip("_") for group in data_options for option in fields(group)]
    section_keys: dict[str, Collection[str]] = {
        "results": PHENOTYPE_FIELDS,
        "tables": _TABLE_NAMES,
        "screen": [*screen_keys, "strata", "scope"],
        "settings": [option.name for option in fields(BuildSettings)],
    }
    _validate_keys(document, section_keys, path.name)
    for section, keys in section_keys.items():
        _validate_keys(document.setdefault(section, {}), keys, f"{path.name}, [{section}]")
    matches = [
        match
        for arm, entries in document["results"].items()
        for entry in _ensure_list(entries)
        for match in _expand_entry(path, arm, entry)
    ]
    files = list(dict.fromkeys(file for _, file in matches if file))
    skipped_paths = {candidate for candidate, _ in matches} - {file.path for file in files}
    _validate_arms(files, path.name)
    options = {
        "from_" if key == "from" else key: value for key, value in document["screen"].items()
    }
    for key in options.keys() & _PATH_OPTIONS:
        paths = [_resolve_path(path, value) for value in _ensure_list(options[key])]
        options[key] = paths if isinstance(options[key], list) else paths[0]
    tables = {name: _resolve_path(path, value) for name, value in document["tables"].items()}
    return AtlasConfig(path, files, sorted(skipped_paths), tables, options, document["settings"])


def _validate_arms(files: list[PhenotypeFile], source: str) -> None:
    # `{drug}_{icd10}.txt` also matches disease_I10.txt, which would make "disease" a drug.
    arms: dict[Path, str] = {}
    for file in files:
        if (
            file.has_placeholders
            and (first_arm := arms.setdefault(file.path, file.arm)) != file.arm
        ):
            raise InputError(
                "file_in_two_arms",
                t"{source}: {file.path.name} matches the patterns of both {first_arm} and "
                t"{file.arm}. Give each arm its own directory or prefix.",
            )
    if not any(file.arm == "adr" for file in files):
        raise InputError(
            "adr_arm_missing",
            t"{source} names no drug-reaction results. Under [results], add a line such as "
            t'adr = "adr/{{drug}}_{{icd10}}.regenie".',
        )


def _validate_keys(section: Any, valid_keys: Collection[str], location: str) -> None:
    if not isinstance(section, dict):
        text = t"{location} must be a section, with the keys {valid_keys:list}."
        raise InputError("atlas_config_not_a_section", text)
    for key in section:
        if key not in valid_keys:
            suggestions = suggest_names(key, valid_keys)
            remedy = t"{suggestions:suggest}" if suggestions else t" Use {valid_keys:list}."
            raise InputError("atlas_config_unknown_key", t"{location}: {key!r} is unknown.{remedy}")


def _ensure_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _resolve_path(config_path: Path, value: Any) -> Path:
    if not isinstance(value, str) or not value or "\0" in value:
        actual = repr(value)
        text = t"{config_path.name}: {actual} must be the path of a file, in quotes."
        raise InputError("atlas_config_invalid_path", text)
    # Path.expanduser raises an error for a name such as ~old.csv.
    return config_path.parent / os.path.expanduser(value.replace("\\", "/"))  # noqa: PTH111


def _expand_entry(
    config_path: Path, arm: str, entry: Any
) -> list[tuple[Path, PhenotypeFile | None]]:
    """Return each path that an entry of [results] matches, with None if its code is invalid.

    `entry` is a pattern, or a table of the pattern (`file`) and constant phenotype fields.
    """
    location, required_fields = f"{config_path.name}, {arm}", PHENOTYPE_FIELDS[arm]
    constants = dict(entry) if isinstance(entry, dict) else {"file": entry}
    _validate_keys(constants, ("file", *required_fields), location)
    pattern = constants.pop("file", None)
    pattern_path = _resolve_path(config_path, pattern)
    placeholders = re.findall(r"\{(\w*)\}", pattern)
    _validate_keys(dict.fromkeys(placeholders), required_fields, location)
    for name in required_fields:
        if arm != "other" and name not in (*constants, *placeholders):
            raise InputError(
                "phenotype_field_missing",
                t"{location}: {pattern!r} does not say which {name} it is for. Put {{{name}}} in "
                t'the path, or write {{ file = "...", {name} = "..." }}.',
            )
    # Special characters in the directory of atlas.toml are literal.
    directory = config_path.parent
    root = directory if pattern_path.is_relative_to(directory) else Path(pattern_path.anchor)
    matches = _match_paths(root, pattern_path.relative_to(root).as_posix(), location)
    if not any(matches.values()):
        text = t"{location}: no file matches {pattern!r}. Paths are relative to {directory}."
        raise InputError("no_matching_files", text)

    def build_file(path: Path, match: re.Match[str]) -> PhenotypeFile:
        phenotype = ({"name": path.name} if arm == "other" else {}) | match.groupdict()
        phenotype |= {name: str(value) for name, value in constants.items()}
        return PhenotypeFile(path, arm, **phenotype, has_placeholders=bool(placeholders))

    return [(path, build_file(path, match) if match else None) for path, match in matches.items()]


def _match_paths(root: Path, pattern: str, location: str) -> dict[Path, re.Match[str] | None]:
    """Glob with each placeholder as `*`, then match each path to extract the placeholders."""
    tokens = _WILDCARD.split(pattern)
    if len(tokens) > 2 * _MAX_WILDCARDS + 1:
        text = t"{location}: a path has over {_MAX_WILDCARDS} wildcards. List simpler paths."
        raise InputError("too_many_wildcards", text)
    glob = re.sub(r"\*+", "*", "".join(map(_translate_to_glob, tokens)))
    source = "".join(
        _translate_to_regex(token, tokens[:index]) for index, token in enumerate(tokens)
    )
    # Globbing ignores case on Windows.
    regex = re.compile(source, re.IGNORECASE)
    try:
        paths = [path for path in sorted(root.glob(glob)) if path.is_file()]
    except OSError, ValueError, IndexError:
        paths = []
    return {path: regex.fullmatch(path.relative_to(root).as_posix()) for path in paths}


def _translate_to_glob(token: str) -> str:
    return "*" if _WILDCARD.fullmatch(token) else re.sub(r"([\[?])", r"[\1]", token)


def _translate_to_regex(token: str, preceding_tokens: list[str]) -> str:
    if not _WILDCARD.fullmatch(token):
        return re.escape(token)
    if token == "*":
        return "[^/]*"
    name = token[1:-1]
    if token in preceding_tokens:
        return f"(?P={name})"
    return f"(?P<{name}>{ICD10_PATTERN if name == 'icd10' else '[^/]+?'})"
