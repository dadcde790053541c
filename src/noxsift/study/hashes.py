"""The SHA-256 of a study's inputs, by which it detects what has changed."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from noxsift.core.errors import InputError
from noxsift.io.writers import compute_file_hash, write_json

_MAX_REHASHED_BYTES = 64 * 2**20
"""A larger file is hashed again only if its size or timestamps have changed."""


class FileHashCache:
    """Hashes each path once per run, and keeps the hashes of large files between runs.

    Parameters
    ----------
    cache_path
        The JSON file that holds the hashes of large files.
    ignored_paths
        The study file and the output directory, which may be inside a directory of data.
    """

    def __init__(self, cache_path: Path, ignored_paths: Iterable[Path]) -> None:
        self._cache_path = cache_path
        self._ignored_paths = [path.resolve() for path in ignored_paths]
        self._hashes: dict[Path, str] = {}
        self._large_file_hashes: dict[str, str] = {}
        self._saved_hashes: dict[str, str] = {}
        with suppress(OSError, ValueError):
            self._saved_hashes = json.loads(cache_path.read_bytes())

    def get_hash(self, path: Path) -> str:
        """Return the hash of a file, or of the names and hashes of a directory's files."""
        if path not in self._hashes:
            try:
                hash_path = self._hash_directory if path.is_dir() else self._hash_file
                self._hashes[path] = hash_path(path)
            except OSError as error:
                reason = error.strerror or str(error)
                raise InputError("unreadable_input", t"{path} cannot be read: {reason}.") from error
        return self._hashes[path]

    def save(self) -> None:
        if self._large_file_hashes != self._saved_hashes:
            write_json(self._cache_path, self._large_file_hashes)

    def _hash_directory(self, path: Path) -> str:
        """Hash a directory's files, except for hidden ones and the study's own."""
        root = path.resolve()
        ignored = [p for p in self._ignored_paths if p != root and p.is_relative_to(root)]
        entries = [
            (name, self._hash_file(file))
            for file in sorted(root.rglob("*"))
            if file.is_file() and not any(map(file.is_relative_to, ignored))
            if "/." not in f"/{(name := file.relative_to(root).as_posix())}"
        ]
        return hashlib.sha256(json.dumps(entries).encode()).hexdigest()

    def _hash_file(self, path: Path) -> str:
        status = path.stat()
        if status.st_size <= _MAX_REHASHED_BYTES:
            return compute_file_hash(path)
        signature = (path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        key = hashlib.sha256(repr(signature).encode()).hexdigest()
        self._large_file_hashes[key] = self._saved_hashes.get(key) or compute_file_hash(path)
        return self._large_file_hashes[key]
