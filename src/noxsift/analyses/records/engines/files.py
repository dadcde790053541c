"""Finds the files of a CDM table in a directory."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from noxsift.analyses.records.engines.base import make_missing_table_error
from noxsift.analyses.records.settings import DatabaseOptions
from noxsift.analyses.records.tables import CDM_TABLES, VOCABULARY_TABLES
from noxsift.core.errors import InputError
from noxsift.io.files import BLOCK_BYTES, open_bytes, read_line

MAX_SMALL_FILE_BYTES = 32 * 2**20
_PARQUET_SUFFIXES = (".parquet", ".pq")
_SUFFIXES = (*_PARQUET_SUFFIXES, ".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz")


@dataclass(frozen=True)
class CdmTableFiles:
    paths: list[Path]
    delimiter: str | None = None
    """None for Parquet."""
    quote: str = '"'

    @property
    def is_small_text(self) -> bool:
        """Whether this is a single file that a spreadsheet or an editor may have saved."""
        path, *other_paths = self.paths
        is_text = self.delimiter is not None and path.suffix.lower() != ".gz"
        return is_text and not other_paths and path.stat().st_size <= MAX_SMALL_FILE_BYTES


def find_table_files(directory: Path, table: str, options: DatabaseOptions) -> CdmTableFiles:
    """Find the file named after `table`, in any case, or the parts in such a subdirectory."""
    if table in VOCABULARY_TABLES and options.vocabulary_schema:
        directory = Path(options.vocabulary_schema).expanduser().absolute()
        if not directory.is_dir():
            text = t"[[vocabulary_schema]] must name a directory, and {directory} is not one."
            raise InputError("vocabulary_directory_missing", text)
    expected_names = {table + suffix for suffix in ("", *_SUFFIXES)}
    matches = sorted(path for path in directory.iterdir() if path.name.lower() in expected_names)
    if len(matches) > 1:
        names = [path.name for path in matches]
        text = t"{directory} has {table} more than once: {names:list}. Keep only one."
        raise InputError("cdm_table_duplicated", text)
    paths = _list_part_files(matches[0]) if matches and matches[0].is_dir() else matches
    if not paths:
        hint = t" Add {table}.parquet or {table}.csv."
        raise make_missing_table_error(str(directory), table, hint)
    is_parquet = [path.suffix.lower() in _PARQUET_SUFFIXES for path in paths]
    if all(is_parquet):
        return CdmTableFiles(paths)
    if any(is_parquet):
        text = t"{directory} has both Parquet and text files for {table}. Keep only one format."
        raise InputError("cdm_mixed_formats", text)
    header, *_ = map(_read_header, paths)
    delimiter = max(",\t;|", key=lambda candidate: header.count(candidate.encode()))
    # Athena's vocabulary files are tab-separated and unquoted, and their names contain quotes.
    return CdmTableFiles(paths, delimiter, "" if delimiter == "\t" and b'"' not in header else '"')


def validate_outputs_outside_database(directory: str, output_paths: Iterable[Path]) -> None:
    """Reject an output path that would replace a CDM table, or become a part of one."""
    database_path = os.path.realpath(Path(directory).expanduser().absolute())
    for output_path in output_paths:
        resolved_path = output_path.expanduser().resolve()
        for path in (resolved_path, *resolved_path.parents):
            is_table = path.name.lower().partition(".")[0] in CDM_TABLES
            if is_table and database_path == str(path.parent):
                text = t"{output_path} is part of the database. Choose another name for [[out]]."
                raise InputError("output_is_input", text)


def _list_part_files(directory: Path) -> list[Path]:
    if (directory / "_delta_log").exists():
        raise InputError(
            "cdm_delta_table",
            t"{directory} is a Delta table, whose files include deleted rows. "
            t"Read it through Spark's catalog, or export it as plain Parquet.",
        )
    return sorted(
        path
        for path in directory.rglob("*")
        if path.is_file()
        and path.name.lower().endswith(_SUFFIXES)
        and not any(part[0] in "._" for part in path.relative_to(directory).parts)
    )


def _read_header(path: Path) -> bytes:
    """Read the first line. The engines apply no size limits, so this checks the file's start."""
    with open_bytes(path) as file:
        header = read_line(file, path.name)
        if path.suffix.lower() == ".gz":
            file.read(BLOCK_BYTES)
            read_line(file, path.name)
    return header
