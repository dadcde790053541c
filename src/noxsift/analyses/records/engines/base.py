"""The interface of an engine, and the table lookup that DuckDB and PostgreSQL share."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from string.templatelib import Template
from typing import Any, Literal

import sqlglot
from sqlglot import exp

from noxsift.analyses.records.settings import DatabaseOptions
from noxsift.analyses.records.tables import VOCABULARY_TABLES
from noxsift.core.errors import InputError

type SqlType = Literal["integer", "number", "date", "text"]
type SqlRows = list[tuple[Any, ...]]

CONNECT_TIMEOUT_SECONDS = 10
_ALTERNATIVE_TABLE_HINTS = {
    "drug_era": t" If it has drug_exposure, use [[drug_table=drug_exposure]].",
    "condition_occurrence": t" If it has condition_era, use [[event_table=condition_era]].",
    "concept": t" If the vocabulary is stored separately, name it with [[vocabulary_schema]].",
}
_ALTERNATIVE_TABLE_HINTS["concept_ancestor"] = _ALTERNATIVE_TABLE_HINTS["concept"]
COLUMNS_QUERY = """
    SELECT table_schema, table_name, column_name, data_type, table_schema = current_schema()
    FROM information_schema.columns
    WHERE lower(table_name) = $name
"""


@dataclass(frozen=True)
class SqlTable:
    sql: str
    """The quoted name by which a query refers to the table."""
    column_types: Mapping[str, SqlType]


class SqlEngine(ABC):
    """Runs queries that are written in DuckDB's dialect, after transpiling them to its own."""

    dialect: str
    name: str
    """The database's name in results and messages. It never contains a password."""

    @abstractmethod
    def require_table(self, table: str) -> SqlTable:
        """Return the CDM table of this name, in any letter case, or raise `InputError`."""

    @abstractmethod
    def execute_native(self, sql: str, parameters: dict[str, str]) -> SqlRows:
        """Run a query in the engine's own dialect."""

    def fetch_rows(self, sql: str, parameters: Mapping[str, str] | None = None) -> SqlRows:
        """Run a query in which `$name` is a placeholder for `parameters["name"]`."""
        native_sql = sqlglot.transpile(sql, read="duckdb", write=self.dialect)[0]
        return self.execute_native(native_sql, dict(parameters or {}))


class InformationSchema:
    """Finds tables through `information_schema`."""

    def __init__(
        self, engine: SqlEngine, options: DatabaseOptions, columns_query: str = COLUMNS_QUERY
    ) -> None:
        self._engine, self._columns_query = engine, columns_query
        self._schema = options.schema
        self._vocabulary_schema = options.vocabulary_schema

    def require_table(self, table: str) -> SqlTable:
        """Find `table` in the named schema, else the current one, else the only one that has it.

        The first table fixes the schema for the others, so that two CDMs are never mixed.
        """
        is_separate = table in VOCABULARY_TABLES and self._vocabulary_schema is not None
        schema = self._vocabulary_schema if is_separate else self._schema
        tables: dict[tuple[str, str], dict[str, SqlType]] = defaultdict(dict)
        current_tables = set()
        rows = self._engine.fetch_rows(self._columns_query, {"name": table})
        for table_schema, table_name, column, type_name, is_current in rows:
            tables[table_schema, table_name][column] = classify_sql_type(type_name)
            if is_current:
                current_tables.add((table_schema, table_name))
        if schema is None:
            matches = sorted(current_tables or tables)
        else:
            matches = [key for key in tables if key[0] == schema]
            matches = matches or [key for key in tables if key[0].lower() == schema.lower()]
        database, schemas = self._engine.name, sorted({key[0] for key in tables})
        if not matches:
            location = database if schema is None else f"The schema {schema!r} of {database}"
            hint = t" It is in {schemas:list}." if tables else t" If it exists, you cannot read it."
            raise make_missing_table_error(location, table, hint)
        if len(matches) > 1:
            text = t"{database} has {table} in {schemas:list}. Select one with [[schema]]."
            raise InputError("cdm_schema_ambiguous", text)
        if not is_separate:
            self._schema = matches[0][0]
        return SqlTable(quote_name(*matches[0]), tables[matches[0]])


def quote_name(*identifiers: str) -> str:
    """Quote a qualified table or column name.

    >>> quote_name("cdm", 'a"b')
    '"cdm"."a""b"'
    """
    return ".".join(exp.to_identifier(name, quoted=True).sql("duckdb") for name in identifiers)


def quote_literal(value: Any) -> str:
    return exp.convert(value).sql("duckdb")


def classify_sql_type(type_name: str) -> SqlType:
    name = type_name.lower()
    if name.startswith(("date", "timestamp")):
        return "date"
    if "int" in name:
        return "integer"
    return "number" if name.startswith(("dec", "num", "double", "float", "real")) else "text"


def make_missing_table_error(location: str, table: str, hint: Template = t"") -> InputError:
    hint += _ALTERNATIVE_TABLE_HINTS.get(table, t"")
    return InputError("cdm_table_missing", t"{location} has no table {table}.{hint}")


def make_empty_table_error(location: str, table: str) -> InputError:
    hint = _ALTERNATIVE_TABLE_HINTS.get(table, t"")
    text = t"{location}: the table {table} is empty. Load its rows.{hint}"
    return InputError("cdm_table_empty", text)


def summarize_error(error: BaseException | str) -> str:
    """Return the first line of a driver's error. Later lines can quote a patient's row."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
