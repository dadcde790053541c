"""The PostgreSQL engine, which runs in one read-only transaction."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, override

from noxsift.analyses.records.engines.base import (
    COLUMNS_QUERY,
    CONNECT_TIMEOUT_SECONDS,
    InformationSchema,
    SqlEngine,
    SqlRows,
    SqlTable,
    summarize_error,
)
from noxsift.analyses.records.settings import DatabaseOptions
from noxsift.core.errors import InputError
from noxsift.io.atomic import register_cleanup

# The planner underestimates the rows of the query's CTEs, and then picks quadratic nested loops.
_SET_OPTIONS = "SET LOCAL TimeZone = 'UTC'; SET LOCAL enable_nestloop = off; SET LOCAL jit = off"
# information_schema omits materialised views.
_COLUMNS_QUERY = f"""{COLUMNS_QUERY}
    UNION ALL
    SELECT nspname, relname, attname, format_type(coalesce(nullif(typbasetype, 0), t.oid), NULL),
        nspname = current_schema()
    FROM pg_catalog.pg_class AS c
    JOIN pg_catalog.pg_namespace AS n ON n.oid = relnamespace
    JOIN pg_catalog.pg_attribute ON attrelid = c.oid
    JOIN pg_catalog.pg_type AS t ON t.oid = atttypid
    WHERE relkind = 'm' AND lower(relname) = $name AND attnum > 0
        AND has_column_privilege(c.oid, attnum, 'SELECT')
"""


class PostgresEngine(SqlEngine):
    dialect = "postgres"

    def __init__(self, connection: Any, options: DatabaseOptions) -> None:
        self._connection = connection
        self._catalog = InformationSchema(self, options, _COLUMNS_QUERY)
        self.name = connection.info.dbname

    @override
    def require_table(self, table: str) -> SqlTable:
        return self._catalog.require_table(table)

    @override
    def execute_native(self, sql: str, parameters: dict[str, str]) -> SqlRows:
        # psycopg would read every percent sign as the start of a placeholder.
        escaped_sql = re.sub(r"%(?!\(\w+\)s)", "%%", sql)
        return list(self._connection.execute(escaped_sql, parameters).fetchall())


@contextmanager
def open_postgres(connection_string: str, options: DatabaseOptions) -> Iterator[SqlEngine]:
    try:
        import psycopg
        from psycopg.conninfo import conninfo_to_dict
    except ImportError:
        text = t"PostgreSQL requires an optional dependency: pip install 'noxsift[postgres]'."
        raise InputError("missing_extra", text, extra="postgres") from None

    # psycopg's errors quote the connection string, so ours are raised outside the handlers.
    try:
        parameters: dict[str, Any] | None = conninfo_to_dict(connection_string)
    except psycopg.Error, ValueError:
        parameters = None
    if parameters is None or _has_unescaped_password(connection_string, parameters):
        raise InputError(
            "postgres_url_invalid",
            t"The URL cannot be parsed. Write it as postgresql://user@host:port/database, with the "
            t"password in PGPASSWORD or ~/.pgpass. In a URL, write @ / % & as %40 %2F %25 %26.",
            parameter="cdm",
        )
    parameters.setdefault("connect_timeout", CONNECT_TIMEOUT_SECONDS)
    parameters.setdefault("application_name", "noxsift")
    code, failure = "postgres_unreachable", t"cannot be reached"
    try:
        with (
            closing(psycopg.connect(**parameters)) as connection,
            register_cleanup(partial(_cancel_query, connection)),
        ):
            code, failure = "postgres_query_failed", t"aborted the query"
            connection.read_only = True
            connection.execute(_SET_OPTIONS)
            yield PostgresEngine(connection, options)
            return
    except psycopg.Error as error:
        reason = summarize_error(error)
    server = ":".join(str(parameters[key]) for key in ("host", "port") if key in parameters)
    server = server or "this machine"
    raise InputError(
        code,
        t"PostgreSQL at {server} {failure}: {reason}. "
        t"Check that the server is running, and your URL, password and privileges.",
    )


def _cancel_query(connection: Any) -> None:
    """Stop the running query, so that an interrupted command leaves none on the server."""
    if connection.info.transaction_status.name == "ACTIVE":
        with suppress(Exception):
            connection.cancel_safe(timeout=1)


def _has_unescaped_password(connection_string: str, parameters: dict[str, Any]) -> bool:
    """Detect a bare @ or / in a password, which would leak part of it as the host name."""
    if any("@" in str(parameters.get(key, "")) for key in ("host", "port", "dbname")):
        return True
    has_credentials = "user" in parameters or "password" in parameters
    return "@" in connection_string.partition("?")[0] and not has_credentials
