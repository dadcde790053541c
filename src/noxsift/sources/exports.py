"""Writes `unmapped.csv` and `broken_lines.csv` into a store, without overwriting a user's edits."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import polars as pl

from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info, make_warning
from noxsift.io.atomic import create_temporary_directory, open_transaction, translate_write_errors
from noxsift.io.writers import compute_file_hash, write_table, write_text
from noxsift.sources import store_reports
from noxsift.store.index import StoreIndex
from noxsift.store.manifest import STATE_DIRECTORY
from noxsift.store.transaction import find_backup_path

_MAX_UNMAPPED_NAMES = 5000


def build_unmapped_table(names: pl.DataFrame) -> pl.DataFrame:
    """Return a dictionary template: the most frequent names first, with an empty `ingredient`."""
    name = pl.col("ingredients").list.first()
    return (
        store_reports.filter_unmapped_names(names)
        .group_by(key=name.str.to_lowercase())
        .agg(raw_name=name.min(), drug_rows=pl.col("current_rows").sum())
        .sort("drug_rows", "key", descending=[True, False])
        .select("raw_name", ingredient=pl.lit(None, pl.String), drug_rows="drug_rows")
    )


def export_unmapped_names(
    directory: Path,
    names: pl.DataFrame,
    previous_index: StoreIndex | None,
    dictionaries: Collection[Path],
) -> list[Message]:
    """An edited file is backed up and replaced only if it is among `dictionaries`."""
    path, table = directory / "unmapped.csv", build_unmapped_table(names).head(_MAX_UNMAPPED_NAMES)
    messages = store_reports.describe_mapping(names)
    messages = messages or [make_info("drug_rows_mapped", t"Every drug row is mapped.")]

    def iter_known_versions() -> Iterator[pl.DataFrame]:
        yield table
        if previous_index:
            yield build_unmapped_table(previous_index.names.collect()).head(_MAX_UNMAPPED_NAMES)

    try:
        if _is_edited(path, iter_known_versions()):
            if path.resolve() not in {file.expanduser().resolve() for file in dictionaries}:
                text = (
                    t"{path} has your edits, so it was not updated. Pass it to [[dictionary]], or "
                    t"move it to get a new list."
                )
                return [*messages, make_warning("export_edited", text)]
            with translate_write_errors(path):
                backup = path.rename(find_backup_path(path))
            text = t"Your edited {path.name} was kept as {backup}."
            messages.append(make_info("file_backed_up", text))
        _write_export(path, table)
    except InputError as error:
        return [*messages, make_warning("export_failed", t"{path.name} was not updated. {error}")]
    if table.height:
        command = f"noxsift import --out {directory} --dictionary {path}"
        text = (
            t"Fill in the ingredients of the most frequent names in {path}, then run `{command}`."
        )
        messages.append(make_info("fill_in_unmapped", text))
    return messages


def export_malformed_lines(
    directory: Path, lines: pl.DataFrame, previous_lines: pl.DataFrame
) -> list[Message]:
    if lines.is_empty():
        return []
    path = directory / "broken_lines.csv"
    try:
        if _is_edited(path, [lines, previous_lines]):
            advice = t"{path} has your edits. To update it, move it and import again."
        else:
            _write_export(path, lines)
            advice = t"See {path}."
    except InputError as error:
        advice = t"{error}"
    return [store_reports.describe_malformed_lines(lines, advice)]


def _is_edited(path: Path, known_versions: Iterable[pl.DataFrame]) -> bool:
    """Whether `path` holds anything other than what an import wrote.

    Stores of earlier releases record no hash, so `path` is also compared with `known_versions`.
    """
    if not path.exists():
        return path.is_symlink()
    with translate_write_errors(path):
        actual_hash = compute_file_hash(path)
        with suppress(OSError, ValueError):
            if json.loads(_get_hash_path(path).read_bytes()) == actual_hash:
                return False
        with create_temporary_directory() as directory:
            for table in known_versions:
                write_table(directory / path.name, table)
                if compute_file_hash(directory / path.name) == actual_hash:
                    return False
    return True


def _write_export(path: Path, table: pl.DataFrame) -> None:
    with open_transaction() as staged:
        write_table(path, table)
        write_text(_get_hash_path(path), json.dumps(compute_file_hash(staged[path])))


def _get_hash_path(path: Path) -> Path:
    return path.parent / STATE_DIRECTORY / f"{path.name}.sha256"
