"""Adds and deletes a store's files atomically. No other module deletes anything in a store.

New files are written under temporary names and renamed at the commit. Replacing the manifest is
the commit point. A write-ahead journal names each file that may be deleted later, so that the next
successful import can clean up after a killed one. Partitions never enter a journal.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

from noxsift.io.atomic import commit_files
from noxsift.io.writers import compute_file_hash
from noxsift.store.manifest import CONTENT_ID, MANIFEST, MANIFEST_BACKUP, STATE_DIRECTORY

_DELETABLE = re.compile(
    rf"(index|vocabulary|decisions)/{CONTENT_ID.pattern}/[^/\\]+"
    rf"|(parts|index|vocabulary|decisions|{re.escape(STATE_DIRECTORY)})/\.{CONTENT_ID.pattern}\.tmp"
)


def find_backup_path(path: Path) -> Path:
    """Return an unused path beside `path`, such as `NAME.1.bak`."""
    candidates = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))


def list_journals(directory: Path) -> list[Path]:
    return sorted((directory / STATE_DIRECTORY).glob("*.journal"))


class StoreTransaction:
    """File names are POSIX paths relative to `directory`. The caller holds the store's lock."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.staged: dict[str, Path] = {}
        """The temporary path of each file that the commit will add."""
        self.backups: list[Path] = []
        """Files that were in the way of the store's own, under their new names."""
        self._journal = directory / STATE_DIRECTORY / f"{os.urandom(8).hex()}.journal"
        self._undo_steps: list[Callable[[], object]] = [self._journal.unlink]
        self._pending_commit: tuple[Path, Path, Collection[str]] | None = None

    def create_temporary_path(self, parent: str) -> Path:
        """`parent` is the file's final top directory, which may be a link to another disk."""
        name = f"{parent}/.{os.urandom(8).hex()}.tmp"
        self._append_to_journal([name])
        self._create_directory(self.directory / parent)
        self._undo_steps.append((self.directory / name).unlink)
        return self.directory / name

    def move_to_backup(self, path: Path) -> None:
        backup = find_backup_path(path)
        self._undo_steps.append(partial(_restore_backup, backup, path))
        commit_files({backup: path})
        self.backups.append(backup)

    def commit(self, manifest_text: str, required: Collection[str], obsolete: list[str]) -> None:
        """Add the staged files and replace the manifest. `close` then deletes `obsolete`."""
        manifest, backup = (self.create_temporary_path(STATE_DIRECTORY) for _ in range(2))
        for path in (manifest, backup):
            path.write_text(manifest_text, encoding="utf-8")
        for path in (*self.staged.values(), manifest, backup):
            # Otherwise a power failure could leave a manifest that lists unwritten files.
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        moves = {}
        for name, source in self.staged.items():
            target = self.directory / name
            if target.is_file() and compute_file_hash(target) == compute_file_hash(source):
                continue
            if os.path.lexists(target):
                self.move_to_backup(target)
            self._append_to_journal([name])
            self._create_directory(target.parent)
            self._undo_steps.append(target.unlink)
            moves[target] = source
        self._append_to_journal(obsolete)
        self._pending_commit = manifest, backup, required
        commit_files(moves | {self.directory / MANIFEST: manifest})

    def close(self) -> None:
        """Delete obsolete files if the manifest was replaced, or else roll back. Idempotent."""
        pending, self._pending_commit = self._pending_commit, None
        if pending and not pending[0].exists():
            self._undo_steps.clear()
            _, backup, required = pending
            with suppress(OSError):
                backup.replace(self.directory / MANIFEST_BACKUP)
            for journal in list_journals(self.directory):
                self._delete_journaled_files(journal, required)
        while self._undo_steps:
            with suppress(OSError, IndexError):
                self._undo_steps.pop()()

    def _delete_journaled_files(self, journal: Path, required: Collection[str]) -> None:
        """Keep `journal` if a file cannot be deleted, as on Windows while it is open."""
        is_complete = True
        for name in journal.read_text(encoding="utf-8", errors="replace").split("\n")[:-1]:
            if name in required or not _DELETABLE.fullmatch(name):
                continue
            path = self.directory / name
            try:
                path.unlink(missing_ok=True)
            except OSError:
                is_complete = False
            with suppress(OSError):
                for parent in Path(name).parents[:-1]:
                    (self.directory / parent).rmdir()
        if is_complete:
            with suppress(OSError):
                journal.unlink()

    def _append_to_journal(self, names: Iterable[str]) -> None:
        with self._journal.open("a", encoding="utf-8") as file:
            file.writelines(f"{name}\n" for name in names if _DELETABLE.fullmatch(name))

    def _create_directory(self, path: Path) -> None:
        if not path.is_dir():
            self._undo_steps.append(path.rmdir)
            path.mkdir()


def _restore_backup(backup: Path, path: Path) -> None:
    if not os.path.lexists(path):
        backup.rename(path)
