"""Adds partitions, vocabulary files and a new index to a store, and repairs a damaged one."""

import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import polars as pl

from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info, make_warning
from noxsift.core.result import AttritionStep
from noxsift.io.atomic import create_directories, register_cleanup, translate_write_errors
from noxsift.io.writers import compute_file_hash
from noxsift.reports.decisions import format_decisions
from noxsift.store.decisions import DECISIONS_FILE, load_decisions
from noxsift.store.index import INDEX_VERSION
from noxsift.store.manifest import (
    INDEX_TABLES,
    MANIFEST,
    MANIFEST_BACKUP,
    STATE_DIRECTORY,
    Manifest,
    compute_content_id,
    list_index_files,
    list_partition_files,
    read_manifest,
)
from noxsift.store.partition import Partition, derive_partition_id
from noxsift.store.reader import (
    Store,
    is_store,
    load_index,
    open_partition,
    read_stored_decisions,
    scan_partition,
    scan_table,
    validate_vocabulary_files,
)
from noxsift.store.recovery import (
    build_metadata,
    list_content_directories,
    list_indexed_ids,
    recover_partition_info,
    restore_order,
    verify_content_id,
)
from noxsift.store.transaction import StoreTransaction, list_journals

DICTIONARY_FILE = "dictionary.parquet"
_LOCK_FILE = ".lock"

type FileContent = Path | str | pl.DataFrame | pl.LazyFrame


@contextmanager
def open_writer(directory: Path) -> Iterator[StoreWriter]:
    """Lock the store against other imports, and roll back whatever is not committed."""
    from filelock import FileLock, Timeout

    is_new = not is_store(directory)
    if is_new and directory.exists() and (directory.is_file() or any(directory.iterdir())):
        text = t"{directory} exists and is not a store. Name a new directory with [[out]]."
        raise InputError("not_a_store", text)
    with (
        create_directories(directory / STATE_DIRECTORY),
        translate_write_errors(directory),
        ExitStack() as stack,
    ):
        try:
            lock = FileLock(directory / _LOCK_FILE, timeout=0, thread_local=False)
            stack.enter_context(lock)
        except Timeout as error:
            text = t"Another import is writing to {directory}. Wait for it to end."
            raise InputError("store_locked", text) from error
        transaction = StoreTransaction(directory)

        def close() -> None:
            if lock.is_locked:
                transaction.close()
                lock.release()
                if is_new and not (directory / MANIFEST).exists():
                    with suppress(OSError):
                        (directory / _LOCK_FILE).unlink()

        with register_cleanup(close):
            yield StoreWriter(transaction)


class StoreWriter:
    """One import's changes to a store. Nothing is visible to readers before `commit`."""

    def __init__(self, transaction: StoreTransaction) -> None:
        self.directory, self._transaction = transaction.directory, transaction
        self.messages: list[Message] = []
        manifest = read_manifest(self.directory)
        backup = read_manifest(self.directory, MANIFEST_BACKUP)
        self._is_recovering, self._previous = manifest is None, manifest or backup
        self._known_ids = set(self._previous.replaced_ids if self._previous else ())
        """The partitions on disk. Those that the commit does not use have been replaced."""
        self._recovered_files: list[str] = []
        self.previous_index = load_index(self.directory, self._previous) if self._previous else None
        self.needs_repair = (
            manifest != backup
            or not (manifest and self.previous_index and manifest.index_version == INDEX_VERSION)
            or bool(list_journals(self.directory))
        )

    def load_partitions(self, available_ids: Collection[str]) -> dict[str, Partition]:
        """Return the existing partitions by id.

        One that is damaged, recovered or of format 1 is omitted if its source is among
        `available_ids`, so that the caller imports it again.
        """
        partitions = {}
        if manifest := self._previous:
            for info in manifest.partitions:
                self._known_ids.add(info.id)
                if derive_partition_id(info.id) in available_ids:
                    continue
                if info.id not in available_ids or (
                    info.sources
                    and not manifest.find_damaged_file(self.directory, list_partition_files(info))
                ):
                    partitions[info.id] = open_partition(self.directory, manifest, info)
        if self._is_recovering:
            if partitions:
                text = t"The manifest was restored from its backup."
                self.messages.append(make_info("manifest_restored", text))
            partitions |= self._recover_partitions({*self._known_ids, *available_ids})
        current_ids = {*partitions, *available_ids}
        return {
            partition_id: partition
            for partition_id, partition in partitions.items()
            if derive_partition_id(partition_id) not in current_ids
        }

    def _recover_partitions(self, known_ids: Collection[str]) -> dict[str, Partition]:
        entries = {
            path.name: recover_partition_info(path)
            for path in list_content_directories(self.directory / "parts")
            if path.name not in known_ids and any(path.iterdir())
        }
        complete = restore_order(self.directory, filter(None, entries.values()))
        self._known_ids.update(info.id for info in complete)
        # A surviving index shows which download of a series was in use.
        indexed_ids = list_indexed_ids(self.directory)
        indexed_series = {info.series for info in complete if info.id in indexed_ids} - {""}
        recovered = {
            info.id: scan_partition(self.directory, info)
            for info in complete
            if info.id in indexed_ids or info.series not in indexed_series
        }
        if count := len(recovered):
            text = (
                t"Recovered {count:count partition} without a manifest. Import their archives "
                t"again to restore their names, and the exact periods of those in format 1."
            )
            self.messages.append(make_warning("partitions_recovered", text))
        if names := [f"parts/{name}" for name, info in entries.items() if not info]:
            text = (
                t"Incomplete partitions were left untouched, and their reports are not counted: "
                t"{names:list}. Import their archives again."
            )
            self.messages.append(make_warning("partitions_incomplete", text))
        return recovered

    def load_vocabulary(self) -> dict[str, Any]:
        """Return the vocabulary options of earlier imports."""
        if self._previous:
            validate_vocabulary_files(self.directory, self._previous)
            return dict(self._previous.vocabulary)
        parent = self.directory / "vocabulary"
        directories, options = list_content_directories(parent), {}
        # Only a dictionary's file name shows which option it belongs to.
        matches = [path for path in directories if verify_content_id([path / DICTIONARY_FILE])]
        if len(matches) == 1:
            options["dictionary"] = f"vocabulary/{matches[0].name}/{DICTIONARY_FILE}"
        if len(directories) > len(options):
            text = (
                t"The vocabulary options were lost with the manifest. Import again with [[atc]], "
                t"[[tree]] or the others that you used; copies of their files are in {parent}."
            )
            self.messages.append(make_warning("vocabulary_lost", text))
        return options

    def load_decisions(self) -> pl.DataFrame | None:
        """Return the decisions of earlier imports, which are identified by hash if need be."""
        if self._previous:
            return read_stored_decisions(self.directory, self._previous)
        paths = list(self.directory.glob(f"decisions/*/{DECISIONS_FILE}"))
        # Of several, as after a killed import, none is known to be current. `commit` names them.
        if len(paths) != 1 or (decisions := load_decisions(paths[0])) is None:
            return None
        self._recovered_files.append(paths[0].relative_to(self.directory).as_posix())
        text = t"Recovered {decisions.height:count decision} on duplicates without a manifest."
        self.messages.append(make_info("decisions_recovered", text))
        return decisions

    def add_partition(self, partition: Partition) -> Partition:
        """Write `partition`, and return it as scanned from disk, so that its memory is freed."""
        partition_id, tables = partition.info.id, {}
        id_column = pl.lit(partition_id, pl.Enum([partition_id])).alias("part")
        for name, table in partition.tables.items():
            path = self._transaction.create_temporary_path("parts")
            _write_parquet(table.select(id_column, "*"), path, build_metadata(partition.info))
            self._transaction.staged[f"parts/{partition_id}/{name}.parquet"] = path
            tables[name] = scan_table(path)
        self._known_ids.add(partition_id)
        return Partition(partition.info, tables)

    def add_vocabulary(self, files: Mapping[str, FileContent]) -> str:
        """Copy `files` into a directory of their own, and return its path within the store."""
        return f"vocabulary/{self._add_directory('vocabulary', files)}"

    def commit(self, store: Store, attrition: list[AttritionStep]) -> None:
        """Make `store` current. Its new partitions must be scanned again afterwards."""
        transaction = self._transaction
        tables = {f"{name}.parquet": getattr(store.index, name) for name in INDEX_TABLES}
        index_id = self._add_directory("index", tables)
        decisions_path = None
        if store.decisions is not None and store.decisions.height:
            files = {DECISIONS_FILE: format_decisions(store.decisions).write_csv()}
            decisions_path = f"decisions/{self._add_directory('decisions', files)}/{DECISIONS_FILE}"
        known_names = dict.fromkeys(self._previous.file_sizes if self._previous else (), 0)
        manifest = Manifest(
            [partition.info for partition in store.partitions],
            index_id,
            store.vocabulary,
            known_names | dict.fromkeys(transaction.staged, 0),
            sorted(self._known_ids - {partition.info.id for partition in store.partitions}),
            decisions=decisions_path,
        )
        sizes = {
            name: transaction.staged.get(name, self.directory / name).stat().st_size
            for name in manifest.list_files()
        }
        obsolete = [name for name in self._list_replaceable_files() if name not in sizes]
        if self._is_recovering and (self.directory / MANIFEST).exists():
            transaction.move_to_backup(self.directory / MANIFEST)
        manifest_text = replace(manifest, file_sizes=sizes).format_json(attrition)
        transaction.commit(manifest_text, sizes, obsolete)
        transaction.close()
        for path in transaction.backups:
            text = t"A damaged or edited file was kept as {path}."
            self.messages.append(make_info("file_backed_up", text))
        for path in sorted(self.directory.glob("index/*/reports.parquet")):
            if path.parent.name != index_id:
                text = (
                    t"{path.parent} is not the current index, and was not deleted. Move it out of "
                    t"the store before you query index/*/ with another tool."
                )
                self.messages.append(make_warning("stale_index", text))
        for path in sorted(self.directory.glob(f"decisions/*/{DECISIONS_FILE}")):
            if path.relative_to(self.directory).as_posix() != decisions_path:
                text = (
                    t"The decisions in {path} are not in force. Import that file with "
                    t"[[decisions]] if you need them, and then delete it."
                )
                self.messages.append(make_warning("decisions_unused", text))

    def _list_replaceable_files(self) -> Iterator[str]:
        """Yield the index, vocabulary and decisions files that the store provably wrote."""
        yield from self._recovered_files
        decisions_path = self._previous and self._previous.decisions
        if decisions_path and verify_content_id([self.directory / decisions_path]):
            yield decisions_path
        index_id = self._previous.index_id if self._previous else None
        for path in list_content_directories(self.directory / "index"):
            names = list_index_files(path.name)
            if path.name == index_id or verify_content_id(self.directory / name for name in names):
                yield from names
        vocabulary_files = sorted(self._previous.list_vocabulary_files() if self._previous else ())
        for _, group in groupby(vocabulary_files, lambda name: name.split("/")[1]):
            names = list(group)
            if verify_content_id(self.directory / name for name in names):
                yield from names

    def _add_directory(self, parent: str, files: Mapping[str, FileContent]) -> str:
        """Stage `files` in a subdirectory of `parent`, and return its content id."""
        paths = {name: self._write_temporary_file(parent, files[name]) for name in files}
        content_id = compute_content_id(
            {name: compute_file_hash(path) for name, path in paths.items()}
        )
        for name, path in paths.items():
            self._transaction.staged[f"{parent}/{content_id}/{name}"] = path
        return content_id

    def _write_temporary_file(self, parent: str, content: FileContent) -> Path:
        path = self._transaction.create_temporary_path(parent)
        if isinstance(content, Path):
            shutil.copyfile(content, path)
        elif isinstance(content, str):
            path.write_bytes(content.encode())
        else:
            _write_parquet(content.lazy(), path)
        return path


def _write_parquet(table: pl.LazyFrame, path: Path, metadata: dict[str, str] | None = None) -> None:
    rows = table.collect()
    rows.write_parquet(
        path, compression_level=1, statistics=False, row_group_size=125_000, metadata=metadata
    )
