"""An on-disk cache of results, for a study's steps and a scan's checkpoint.

An entry consists of `KEY.parquet`, which holds the main table and, as metadata, the result's JSON
document, and a `KEY.N.parquet` for each other table. Every file carries a marker, and a file
without one is never deleted.
"""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noxsift.core.result import ResultData
from noxsift.io.atomic import open_transaction, translate_write_errors, write_atomically
from noxsift.io.results import decode_result, encode_result
from noxsift.io.writers import format_json, write_text

_MARKER = "noxsift.result_cache"
_LOG_HEADER = json.dumps(_MARKER)
_TEMPORARY_NAME = re.compile(r"\..+\.(parquet|jsonl)\.[0-9a-f]{8}\.part")
"""What `write_atomically` leaves if the process is killed."""
_READ_ERRORS = (OSError, ValueError, LookupError, TypeError, pl.exceptions.PolarsError)


def compute_cache_key(*values: object, hash_path: Callable[[Path], str] = str) -> str:
    """Hash JSON values, arrays and paths to 24 hex digits. Any other value counts as its `str`."""

    def encode(value: object) -> object:
        if isinstance(value, np.ndarray):
            digest = hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
            return [str(value.dtype), value.shape, digest]
        return [value.name, hash_path(value)] if isinstance(value, Path) else str(value)

    text = json.dumps(values, sort_keys=True, default=encode)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


class ResultCache:
    """Results and append-only logs in one directory. Keys and log names contain no dot."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def save(self, key: str, result: ResultData) -> None:
        """Write an entry atomically."""
        tables: list[pl.DataFrame] = []

        def collect_table(table: pl.DataFrame) -> tuple[int, None]:
            tables.append(table)
            return len(tables) - 1, None

        document = format_json(encode_result(result, collect_table))
        with open_transaction():
            # Table 0 is committed last, so that its presence implies a complete entry.
            for index, table in reversed(list(enumerate(tables))):
                metadata = {_MARKER: "" if index else document}
                with write_atomically(self._get_table_path(key, index)) as temporary_path:
                    table.write_parquet(temporary_path, statistics=False, metadata=metadata)

    def load(self, key: str) -> ResultData | None:
        """Return the entry, or None if it is absent or corrupt."""
        with suppress(*_READ_ERRORS):
            return self.read(key)
        return None

    def read(self, key: str) -> ResultData:
        """Return an entry that is known to exist."""

        def read_table(index: int, _: None) -> pl.DataFrame:
            return pl.read_parquet(self._get_table_path(key, index).read_bytes())

        with self._get_table_path(key, 0).open("rb") as file:
            document = json.loads(pl.read_parquet_metadata(file)[_MARKER])
        return decode_result(document, read_table)

    def list_keys(self) -> list[str]:
        """Return the keys that may have an entry; `load` validates each."""
        paths = self.directory.glob("*.parquet")
        return sorted(path.stem for path in paths if "." not in path.stem)

    def append_record(self, name: str, record: Sequence[int | float | str]) -> None:
        path = self.directory / f"{name}.jsonl"
        if not path.exists():
            write_text(path, _LOG_HEADER)
        with translate_write_errors(path), path.open("a", encoding="utf-8") as file:
            # The leading newline separates this record from one that was truncated.
            file.write(f"\n{json.dumps(record)}")

    def read_records(self, name: str) -> list[list[Any]]:
        """Return the records of the log `name`, except for truncated ones."""
        path, records = self.directory / f"{name}.jsonl", []
        for line in path.read_bytes().splitlines()[1:] if path.exists() else ():
            with suppress(ValueError):
                records.append(json.loads(line))
        return records

    def prune(self, keep: Collection[str] = ()) -> None:
        """Delete the entries and logs that are not in `keep`, then the directory if it is empty."""
        for path in list(self.directory.glob("*")):
            with suppress(*_READ_ERRORS):
                is_obsolete = path.name.partition(".")[0] not in keep
                if _TEMPORARY_NAME.fullmatch(path.name) or (is_obsolete and _has_marker(path)):
                    path.unlink()
        with suppress(OSError):
            self.directory.rmdir()

    def _get_table_path(self, key: str, index: int) -> Path:
        return self.directory / (f"{key}.{index}.parquet" if index else f"{key}.parquet")


def _has_marker(path: Path) -> bool:
    with path.open("rb") as file:
        if path.suffix == ".parquet":
            return _MARKER in pl.read_parquet_metadata(file)
        return path.suffix == ".jsonl" and file.read(len(_LOG_HEADER)) == _LOG_HEADER.encode()
