"""Selects the engine that runs the query: DuckDB, PostgreSQL or Spark."""

import re
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path
from typing import Any

from noxsift.analyses.records.engines.base import SqlEngine
from noxsift.analyses.records.engines.duckdb import open_duckdb
from noxsift.analyses.records.engines.postgres import open_postgres
from noxsift.analyses.records.engines.spark import open_spark
from noxsift.analyses.records.settings import DatabaseOptions
from noxsift.core.errors import InputError

_REMEDY = (
    t"Name a directory of Parquet or CSV files, a DuckDB file, a URL such as "
    t"postgresql://user@host/database, or with [[engine=spark]] a directory or a schema."
)


def open_database(cdm: Any, options: DatabaseOptions) -> AbstractContextManager[SqlEngine]:
    """Open `cdm`: a path, a PostgreSQL connection string, a Spark schema or a `SparkSession`."""
    type_name = type(cdm).__name__
    if type_name == "SparkSession":
        return open_spark(cdm, options.schema or cdm.catalog.currentDatabase(), options)
    if not isinstance(cdm, str | PathLike):
        message = t"A {type_name} is not a database. {_REMEDY}"
        raise InputError("not_a_database", message, parameter="cdm")
    if options.master and options.engine != "spark":
        raise InputError("master_without_spark", t"[[master]] requires [[engine=spark]].")
    text = str(cdm).removeprefix("jdbc:")
    is_postgres = re.match(r"postgres(ql)?://|\s*(host|dbname|service|user)\s*=", text)
    if is_postgres and options.engine in (None, "postgres"):
        return open_postgres(text, options)
    path = Path(text).expanduser()
    exists = path.exists()
    if is_postgres or options.engine == "postgres" or (not exists and re.search("[@=]|:/", text)):
        # A connection string may contain a password, so the message does not quote it.
        engine = options.engine or "noxsift"
        message = t"That is not a database for {engine}. {_REMEDY}"
        raise InputError("not_a_database", message, parameter="cdm")
    if path.is_dir() and options.schema:
        raise InputError("schema_for_directory", t"A directory has no schemas. Omit [[schema]].")
    if options.engine == "spark":
        if path.is_dir():
            return open_spark(None, path.resolve(), options)
        if re.fullmatch(r"[\w.-]+", text) and not exists:
            return open_spark(None, text, options)
    elif path.is_dir() or (exists and _is_duckdb_file(path)):
        return open_duckdb(path.resolve(), options)
    problem = t"is not a database" if exists else t"does not exist"
    raise InputError("not_a_database", t"{path} {problem}. {_REMEDY}", parameter="cdm")


def _is_duckdb_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(12).endswith(b"DUCK")
