"""The DuckDB engine, for a directory of files or a database file."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, override

import duckdb

from noxsift.analyses.records.engines.base import (
    InformationSchema,
    SqlEngine,
    SqlRows,
    SqlTable,
    classify_sql_type,
    quote_literal,
    quote_name,
    summarize_error,
)
from noxsift.analyses.records.engines.files import CdmTableFiles, find_table_files
from noxsift.analyses.records.settings import DatabaseOptions
from noxsift.core.errors import InputError
from noxsift.io.atomic import (
    DiskFullError,
    create_temporary_directory,
    is_disk_full_error,
    translate_write_errors,
)
from noxsift.io.encoding import resolve_sql_encoding
from noxsift.io.grid import SQL_NULL_VALUES
from noxsift.io.reader import read_table

_EXPECTED_HEADERS = ["person_id", "concept_id", "ancestor_concept_id"]


class DuckDbEngine(SqlEngine):
    dialect = "duckdb"

    def __init__(
        self, connection: Any, path: Path, options: DatabaseOptions, temporary_directory: Path
    ) -> None:
        self._connection: duckdb.DuckDBPyConnection = connection
        self._path, self._options, self._temporary_directory = path, options, temporary_directory
        self._catalog = None if path.is_dir() else InformationSchema(self, options)
        self.name = path.name if path.is_dir() else path.stem

    @override
    def require_table(self, table: str) -> SqlTable:
        if self._catalog:
            return self._catalog.require_table(table)
        files = find_table_files(self._path, table, self._options)
        # Athena's concept names contain unescaped quotes, which `read_table` would misparse.
        if files.is_small_text and (files.quote or table != "concept"):
            files = self._convert_to_parquet(files.paths[0], table)
        with _translate_errors(str(files.paths[0])):
            relation = self._scan_files(files)
            relation.create_view(table)
        types = (classify_sql_type(str(column_type)) for column_type in relation.types)
        return SqlTable(quote_name(table), dict(zip(relation.columns, types, strict=True)))

    @override
    def execute_native(self, sql: str, parameters: dict[str, str]) -> SqlRows:
        with _translate_errors(str(self._path)):
            return self._connection.execute(sql, parameters).fetchall()

    def _convert_to_parquet(self, path: Path, table: str) -> CdmTableFiles:
        """Read with `read_table`, which accepts title rows and encodings that DuckDB does not."""
        rows = read_table(path, expected_headers=_EXPECTED_HEADERS, encoding=self._options.encoding)
        parquet_path = self._temporary_directory / f"{table}.parquet"
        with translate_write_errors(parquet_path):
            rows.frame.select(rows.columns).sink_parquet(parquet_path, compression="uncompressed")
        return CdmTableFiles([parquet_path])

    def _scan_files(self, files: CdmTableFiles) -> duckdb.DuckDBPyRelation:
        paths: Any = [glob.escape(str(path)) for path in files.paths]
        if files.delimiter is None:
            return self._connection.read_parquet(paths)
        # The SQL function, because DuckDB's Python `read_csv` accepts only UTF-8.
        options: dict[str, Any] = {"delim": files.delimiter, "quote": files.quote, "comment": ""}
        options["nullstr"] = list(SQL_NULL_VALUES)
        options["encoding"] = resolve_sql_encoding(self._options.encoding, str(files.paths[0]))
        arguments = ", ".join(f"{name} = {quote_literal(value)}" for name, value in options.items())
        return self._connection.sql(
            f"FROM read_csv({quote_literal(paths)}, header = true, skip = 0, "
            f"all_varchar = true, {arguments})"
        )


@contextmanager
def open_duckdb(path: Path, options: DatabaseOptions) -> Iterator[SqlEngine]:
    with create_temporary_directory() as temporary_directory:
        # By default DuckDB spills to disk beside the data, and downloads missing extensions.
        config: dict[str, Any] = {
            "temp_directory": str(temporary_directory),
            "autoinstall_known_extensions": False,
            "preserve_insertion_order": False,
        } | ({"threads": options.threads} if options.threads else {})
        with _translate_errors(str(path)):
            database = ":memory:" if path.is_dir() else path
            connection = duckdb.connect(database, read_only=path.is_file(), config=config)
        with connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield DuckDbEngine(connection, path, options, temporary_directory)


@contextmanager
def _translate_errors(location: str) -> Iterator[None]:
    try:
        yield
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except duckdb.Error as error:
        if is_disk_full_error(error):
            raise DiskFullError(
                "disk_full",
                t"The temporary directory has no space left for this query. Free some, or name "
                t"another directory in the environment variable TMPDIR.",
            ) from None
        # DuckDB reports the file and the kind of CSV error only in its message.
        if match := re.search(r"^\s*file ?= ?(.+)$", str(error), re.MULTILINE):
            location = match[1]
        if re.search("(?i)unicode|encoded", str(error)):
            code = "invalid_encoding"
            remedy = t"Save it as UTF-8, or set [[encoding]] to latin-1 or utf-16."
        elif isinstance(error, duckdb.ConversionException):
            code = "cdm_value_invalid"
            remedy = (
                t"Ids must be unrounded integers without thousands separators, and all dates of a "
                t"column must have the same format."
            )
        else:
            code = "corrupt_file"
            remedy = t"Check that it is complete, with one header and equally many cells per row."
        reason = summarize_error(error)
        raise InputError(code, t"{location} cannot be read: {reason}. {remedy}") from None
