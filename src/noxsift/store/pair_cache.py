"""The plausible duplicates among a store's older reports, which a later import need not seek again.

The file is derived data. Without it an import gives the same result, but takes longer.
"""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from noxsift.io.atomic import write_atomically
from noxsift.store.partition import Partition

_SCHEMA = pl.Schema({"key": pl.String, "first": pl.UInt32, "second": pl.UInt32})


class PairCache:
    """Pairs of positions, by the list of partitions that they were found in.

    `settings` holds all else that the pairs depend on. Without `path`, nothing is stored.
    """

    def __init__(self, path: Path | None = None, settings: object = None) -> None:
        self._path, self._settings = path, settings
        self._entries: dict[str, pl.DataFrame] = {}

    def read_pairs(self, partitions: Sequence[Partition]) -> pl.DataFrame | None:
        key = self._compute_key(partitions)
        if self._path is not None:
            with suppress(OSError, pl.exceptions.PolarsError):
                rows = pl.scan_parquet(self._path, glob=False, schema=_SCHEMA)
                if (pairs := rows.filter(key=key).drop("key").collect()).height:
                    self._entries[key] = pairs
        return self._entries.get(key)

    def add_pairs(self, partitions: Sequence[Partition], pairs: pl.DataFrame) -> None:
        self._entries[self._compute_key(partitions)] = pairs

    def write_file(self) -> None:
        """Keep the last two entries: one for an import that adds reports, one for any other."""
        if self._path is None or not self._entries:
            return
        entries = list(self._entries.items())[-2:]
        rows = pl.concat(pairs.select(pl.lit(key).alias("key"), pl.all()) for key, pairs in entries)
        with write_atomically(self._path) as path:
            rows.write_parquet(path, compression_level=1)

    def _compute_key(self, partitions: Sequence[Partition]) -> str:
        content = [self._settings, [partition.info.id for partition in partitions]]
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
