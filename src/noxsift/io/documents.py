"""Reads TOML and JSON files within the size and nesting limits."""

import json
import re
import tomllib
from pathlib import Path
from typing import IO, Any

from noxsift.core.errors import InputError
from noxsift.io import limits
from noxsift.io.encoding import decode_bytes, read_text
from noxsift.io.files import open_bytes, read_delimited_bytes, require_file

_TOML_KEY = r"""(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*"""
_DEEP_DOTTED_KEY = re.compile(
    rf"(?m)(?:^|[\[{{,])[ \t]*(?:{_TOML_KEY}\.[ \t]*){{{limits.MAX_NESTING_DEPTH}}}"
)


def read_toml(path: Path, encoding: str | None = None) -> dict[str, Any]:
    source_name = (path := require_file(path)).name
    with open_bytes(path) as file:
        if len(file.read(limits.MAX_TOML_BYTES + 1)) > limits.MAX_TOML_BYTES:
            limit = limits.format_size(limits.MAX_TOML_BYTES)
            cause = t"it is larger than {limit}"
            raise limits.make_limit_error(source_name, cause, code="file_too_large")
    # The parser's time is quadratic in the length of a dotted key.
    if _DEEP_DOTTED_KEY.search(text := read_text(path, encoding)):
        raise limits.make_nesting_error(source_name)
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise limits.make_nesting_error(source_name) from None
    except ValueError as error:
        raise InputError(
            "invalid_toml",
            t"{source_name} is not valid TOML: {error}. Put text in straight quotes, and a path "
            t"with backslashes in single quotes, as in 'C:\\data\\reports.csv'.",
        ) from None
    validate_nesting(document, source_name)
    return document


def read_json(path: Path, encoding: str | None = None) -> Any:
    with open_bytes(path) as file:
        return parse_json(read_json_text(file, path.name, b"}", encoding), path.name)


def read_json_text(
    file: IO[bytes], source_name: str, record_marker: bytes, encoding: str | None
) -> str:
    """Read JSON as text, limiting the distance between occurrences of `record_marker`.

    The limit on line length cannot apply, because a JSON document may be a single line.
    """
    max_bytes = limits.MAX_JSON_REPORT_BYTES
    limit = limits.format_size(max_bytes)
    cause = t"a record is longer than {limit}"
    error = limits.make_limit_error(source_name, cause, code="record_too_long")
    # Without its last byte, the UTF-16 form occurs in both byte orders.
    markers = [record_marker, record_marker.decode().encode("utf-16-le")[:-1]]
    data = read_delimited_bytes(file, source_name, markers, max_bytes, error)
    return decode_bytes(data, source_name, encoding)


def parse_json(text: str | bytes, source_name: str) -> Any:
    try:
        document = json.loads(text)
    except RecursionError:
        raise limits.make_nesting_error(source_name) from None
    except ValueError as error:
        message = t"{source_name} is not valid JSON: {error}. Save it again."
        raise InputError("invalid_json", message) from None
    validate_nesting(document, source_name)
    return document


def validate_nesting(document: object, source_name: str) -> None:
    containers = [document]
    for _ in range(limits.MAX_NESTING_DEPTH + 1):
        containers = [
            child
            for parent in containers
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not containers:
            return
    raise limits.make_nesting_error(source_name)
