"""Atomic output: a file appears complete or not at all, even after an interrupt or a full disk."""

import errno
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import NamedTuple

from noxsift.core.errors import InputError

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Polars, DuckDB and HDF5 pass on the operating system's message, but not its error number.
_DISK_FULL_TEXTS = (
    *map(os.strerror, _DISK_FULL_ERRNOS),
    "(os error 112)",
    "not enough space on the disk",
    "max_temp_directory_size",
)


class _FileTransaction(NamedTuple):
    temporary_paths: dict[Path, Path]
    """By destination."""
    obsolete_paths: list[Path]
    cleanups: ExitStack


_filesystem_lock = threading.RLock()
_pending_cleanups: list[Callable[[], object]] = []
_current_transaction: ContextVar[_FileTransaction | None] = ContextVar("transaction", default=None)


class DiskFullError(InputError):
    """A disk or a quota is full, so later steps would fail too."""


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` if the block succeeds."""
    with _join_transaction() as (temporary_paths, _, cleanups), translate_write_errors(path):
        temporary_path = path.with_name(f".{path.name[:40]}.{os.urandom(4).hex()}.part")
        cleanups.enter_context(create_directories(path.parent))
        cleanups.enter_context(register_cleanup(partial(_remove_file, temporary_path)))
        yield temporary_path
        if path.is_file():
            # A file with restricted permissions keeps them when it is overwritten.
            with suppress(OSError):
                shutil.copymode(path, temporary_path)
        temporary_paths[path] = temporary_path


@contextmanager
def open_transaction(obsolete_paths: Iterable[Path] = ()) -> Iterator[Mapping[Path, Path]]:
    """Commit the files that this thread writes in the block at its end: all of them, or none.

    The commit also deletes `obsolete_paths`. Yields the temporary path of each destination written
    so far. A nested transaction joins the outer one.
    """
    with _join_transaction() as transaction:
        transaction.obsolete_paths.extend(obsolete_paths)
        yield transaction.temporary_paths


@contextmanager
def _join_transaction() -> Iterator[_FileTransaction]:
    if transaction := _current_transaction.get():
        yield transaction
        return
    transaction = _FileTransaction({}, [], ExitStack())
    with transaction.cleanups as cleanups:
        cleanups.callback(_current_transaction.reset, _current_transaction.set(transaction))
        yield transaction
        commit_files(transaction.temporary_paths, transaction.obsolete_paths)


def commit_files(temporary_paths: Mapping[Path, Path], obsolete_paths: Sequence[Path] = ()) -> None:
    """Move each temporary file to its destination, and delete `obsolete_paths`.

    A `KeyboardInterrupt` is deferred until the commit is complete.
    """
    deleted_paths = [path for path in obsolete_paths if path not in temporary_paths]

    def apply_changes(moves: Mapping[Path, Path]) -> None:
        for path, temporary_path in moves.items():
            with translate_write_errors(path):
                temporary_path.replace(path)
        for path in deleted_paths:
            with translate_write_errors(path):
                path.unlink(missing_ok=True)

    with _filesystem_lock:
        try:
            apply_changes(temporary_paths)
        except KeyboardInterrupt:
            apply_changes({path: file for path, file in temporary_paths.items() if file.exists()})
            raise


@contextmanager
def create_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a private directory in `parent` or the system's temporary directory, then delete it."""
    directory = Path(parent or tempfile.gettempdir(), f".noxsift-{os.urandom(8).hex()}")
    with register_cleanup(partial(shutil.rmtree, directory, ignore_errors=True)):
        with _filesystem_lock:
            directory.mkdir(mode=0o700)
        yield directory


@contextmanager
def create_directories(directory: Path) -> Iterator[None]:
    """Create `directory` and its parents. New ones that the block leaves empty are removed."""
    new_directories = [path for path in (directory, *directory.parents) if not path.exists()]

    def remove_empty_directories() -> None:
        with suppress(OSError):
            for path in filter(Path.exists, new_directories):
                path.rmdir()

    with register_cleanup(remove_empty_directories):
        with _filesystem_lock, translate_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
        yield


@contextmanager
def register_cleanup(cleanup: Callable[[], object]) -> Iterator[None]:
    """Call `cleanup` after the block, or from `run_cleanups` if a native call blocks an interrupt.

    `cleanup` must be fast, idempotent and safe to call from another thread.
    """
    with _filesystem_lock:
        _pending_cleanups.append(cleanup)
    try:
        yield
    finally:
        cleanup()
        with _filesystem_lock:
            _pending_cleanups.remove(cleanup)


def run_cleanups() -> None:
    """Remove uncommitted output, and block other threads from writing. The process must exit."""
    _filesystem_lock.acquire()
    for cleanup in reversed(_pending_cleanups):
        with suppress(Exception):
            cleanup()


def is_disk_full_error(error: BaseException | None) -> bool:
    """Return whether a full disk or quota caused `error`, whichever library raised it."""
    while error is not None:
        if isinstance(error, OSError) and error.errno:
            if error.errno in _DISK_FULL_ERRNOS:
                return True
        elif not isinstance(error, InputError) and any(t in str(error) for t in _DISK_FULL_TEXTS):
            return True
        error = error.__cause__ or error.__context__
    return False


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into an `InputError`."""
    try:
        yield
    except DiskFullError:
        raise
    except Exception as error:
        if is_disk_full_error(error):
            raise DiskFullError(
                "disk_full",
                t"{path} cannot be written: no space is left on its disk or in your quota. "
                t"Free some space, or write to another disk.",
            ) from error
        if not isinstance(error, OSError):
            raise
        is_locked = isinstance(error, PermissionError) and path.is_file()
        remedy = t"If another program has it open, close it" if is_locked else t"Use another path"
        reason = error.strerror or error
        text = t"{path} cannot be written: {reason}. {remedy}."
        raise InputError("write_failed", text) from error


def _remove_file(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
