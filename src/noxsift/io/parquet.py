"""Reads Parquet files within the size limits.

A few bytes of Parquet can encode billions of values, so the metadata is checked first.
"""

import glob
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from noxsift.core.errors import InputError
from noxsift.io import limits
from noxsift.io.atomic import create_temporary_directory
from noxsift.io.files import open_bytes, require_file
from noxsift.io.values import translate_read_errors

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

PARQUET_SIGNATURE = b"PAR1"
_MAX_EAGER_VALUES = 20_000_000
_MAX_DUCKDB_VALUES = 1_000_000
"""DuckDB decodes at less than half of Polars' speed."""
_SIZE_QUERY = """
    SELECT count(*), coalesce(sum(value_count), 0), coalesce(sum(size), 0),
        coalesce(greatest(max(value_count), max(row_count)), 0)
    FROM (
        SELECT sum(abs(num_values)) AS value_count, sum(abs(row_group_num_rows)) AS row_count,
            sum(abs(total_uncompressed_size)) AS size
        FROM parquet_metadata($path) GROUP BY column_id
    )
"""


def scan_parquet(path: Path) -> pl.LazyFrame:
    """Open a Parquet file, compressed or not. A small one is read now, to detect corruption."""
    with open_bytes(path) as file:
        data = None if isinstance(file, io.BufferedReader) else file.read()
    return _scan_source(require_file(path) if data is None else data, path.name)


def read_parquet_bytes(data: bytes, source_name: str) -> pl.DataFrame:
    """Read a Parquet file that is held in memory, such as a member of an archive."""
    with translate_read_errors(source_name):
        return _scan_source(data, source_name).collect()


def _scan_source(source: Path | bytes, source_name: str) -> pl.LazyFrame:
    with (
        _ensure_file(source) as path,
        _connect(source_name) as connection,
        translate_read_errors(source_name),
    ):
        value_count = _validate_metadata(connection, path, source_name)
        scan = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        schema = scan.collect_schema()
        if value_count > _MAX_EAGER_VALUES:
            return scan
        if value_count > _MAX_DUCKDB_VALUES:
            return scan.collect().lazy()
        # Polars allocates whatever a corrupt page header declares, and aborts the process if it
        # cannot. So DuckDB decodes the pages first, and Polars only those of other types.
        frame = pl.DataFrame(connection.read_parquet(_escape_path(path), hive_partitioning=False))
        frame.columns = schema.names()
        mistyped = [column.name for column in frame if column.dtype != schema[column.name]]
        return frame.with_columns(*scan.select(pl.selectors.by_name(mistyped)).collect()).lazy()


def _validate_metadata(connection: DuckDBPyConnection, path: Path, source_name: str) -> int:
    """Reject a file whose metadata exceeds a limit. Returns the number of values in it."""
    parameters = {"path": _escape_path(path)}
    nodes = connection.execute("SELECT num_children FROM parquet_schema($path)", parameters)
    if _compute_depth(count or 0 for (count,) in nodes.fetchall()) > limits.MAX_NESTING_DEPTH:
        raise limits.make_nesting_error(source_name)
    [sizes] = connection.execute(_SIZE_QUERY, parameters).fetchall()
    column_count, value_count, decompressed_size, row_count = map(int, sizes)
    limits.validate_column_count(source_name, column_count)
    limits.validate_decompressed_size(source_name, decompressed_size, path.stat().st_size)
    limits.validate_row_count(source_name, row_count, path.stat().st_size)
    return value_count


@contextmanager
def _ensure_file(source: Path | bytes) -> Iterator[Path]:
    """Yield the path of a file with the content of `source`. DuckDB cannot read from memory."""
    if isinstance(source, Path):
        yield source
        return
    with create_temporary_directory() as directory:
        (path := directory / "table.parquet").write_bytes(source)
        yield path


@contextmanager
def _connect(source_name: str) -> Iterator[DuckDBPyConnection]:
    """Yield an in-memory DuckDB connection, and turn its failures into an `InputError`."""
    import duckdb

    try:
        with duckdb.connect(
            config={"autoinstall_known_extensions": False, "temp_directory": ""}
        ) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except (duckdb.Error, UnicodeDecodeError) as error:
        text = t"{source_name} is a truncated or corrupt Parquet file. Obtain a new copy."
        raise InputError("corrupt_file", text) from error


def _escape_path(path: Path) -> str:
    return glob.escape(str(path.absolute()))


def _compute_depth(child_counts: Iterable[int]) -> int:
    """Return the depth of a tree, given the number of children of each node in preorder."""
    unvisited_counts: list[int] = []
    depth = 0
    for child_count in child_counts:
        while unvisited_counts and not unvisited_counts[-1]:
            unvisited_counts.pop()
        if unvisited_counts:
            unvisited_counts[-1] -= 1
        depth = max(depth, len(unvisited_counts))
        unvisited_counts.append(child_count)
    return depth
