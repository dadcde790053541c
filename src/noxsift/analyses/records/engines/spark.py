"""The Spark engine, for a directory of files or a schema of Spark's catalog."""

import re
import socket
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, override
from urllib.parse import urlsplit

from noxsift.analyses.records.engines.base import (
    CONNECT_TIMEOUT_SECONDS,
    SqlEngine,
    SqlRows,
    SqlTable,
    classify_sql_type,
    make_missing_table_error,
    quote_name,
    summarize_error,
)
from noxsift.analyses.records.engines.files import CdmTableFiles, find_table_files
from noxsift.analyses.records.settings import DatabaseOptions
from noxsift.analyses.records.tables import VOCABULARY_TABLES
from noxsift.core.errors import InputError
from noxsift.io.atomic import create_temporary_directory
from noxsift.io.encoding import resolve_sql_encoding
from noxsift.io.grid import SQL_NULL_VALUES

# Outside ANSI mode, a failed cast would silently return null.
_SESSION_OVERRIDES = {"spark.sql.ansi.enabled": "true", "spark.sql.session.timeZone": "UTC"}


class SparkEngine(SqlEngine):
    dialect = "spark"

    def __init__(
        self, session: Any, location: Path | str, options: DatabaseOptions, cleanup: ExitStack
    ) -> None:
        """`location` is a directory, or the name of a schema."""
        self._session, self._location = session, location
        self._options, self._cleanup = options, cleanup
        self.name = location.name if isinstance(location, Path) else location

    @override
    def require_table(self, table: str) -> SqlTable:
        if isinstance(self._location, Path):
            frame = self._scan_files(find_table_files(self._location, table, self._options))
        else:
            vocabulary_schema = table in VOCABULARY_TABLES and self._options.vocabulary_schema
            schema = vocabulary_schema or self._location
            name = ".".join(f"`{part.replace('`', '``')}`" for part in [*schema.split("."), table])
            if not self._session.catalog.tableExists(name):
                raise make_missing_table_error(f"The schema {schema!r} of Spark's catalog", table)
            frame = self._session.table(name)
        view = f"noxsift_{table}_{uuid.uuid4().hex}"
        frame.createTempView(view)
        self._cleanup.callback(self._session.catalog.dropTempView, view)
        types = {column: classify_sql_type(type_name) for column, type_name in frame.dtypes}
        return SqlTable(quote_name(view), types)

    @override
    def execute_native(self, sql: str, parameters: dict[str, str]) -> SqlRows:
        return [tuple(row) for row in self._session.sql(sql, args=parameters or None).collect()]

    def _scan_files(self, files: CdmTableFiles) -> Any:
        paths = [re.sub(r"([][{}*?])", r"\\\1", path.as_posix()) for path in files.paths]
        if files.delimiter is None:
            return self._session.read.parquet(*paths)
        encoding = resolve_sql_encoding(self._options.encoding, str(files.paths[0]))
        frame = self._session.read.csv(
            paths,
            header=True,
            sep=files.delimiter,
            quote=files.quote,
            escape='"',
            encoding="iso-8859-1" if encoding == "latin-1" else encoding,
            # Otherwise Spark splits lines at a single byte, which breaks UTF-16.
            multiLine=encoding == "utf-16",
            mode="FAILFAST",
            enforceSchema=False,
        )
        return frame.replace(list(SQL_NULL_VALUES), None)


@contextmanager
def open_spark(session: Any, location: Path | str, options: DatabaseOptions) -> Iterator[SqlEngine]:
    """Use `session` or the active one and restore it afterwards, or else start and stop one."""
    try:
        from py4j.protocol import Py4JError
        from pyspark.errors import PySparkException
        from pyspark.sql import SparkSession
    except ImportError:
        text = t"Spark requires Java and an optional dependency: pip install 'noxsift[spark]'."
        raise InputError("missing_extra", text, extra="spark") from None

    try:
        with ExitStack() as cleanup:
            _validate_master_reachable(options.master)
            session = session or SparkSession.getActiveSession()
            if session is None:
                directory = cleanup.enter_context(create_temporary_directory())
                session = _start_session(SparkSession.builder, options, directory)
                cleanup.callback(session.stop)
            for name, value in _SESSION_OVERRIDES.items():
                cleanup.callback(session.conf.set, name, session.conf.get(name))
                session.conf.set(name, value)
            yield SparkEngine(session, location, options, cleanup)
    except (PySparkException, Py4JError) as error:
        if "JAVA_GATEWAY_EXITED" in str(error):
            raise InputError(
                "spark_start_failed",
                t"Spark did not start. It requires Java 17 or later (see JAVA_HOME), and must be "
                t"configured for the cluster that [[master]] names.",
            ) from None
        reason = summarize_spark_error(error)
        raise InputError("spark_query_failed", t"Spark aborted the query: {reason}.") from None


def summarize_spark_error(error: BaseException) -> str:
    """Return the first cause. If several stages fail at once, the first line only counts them."""
    text = str(getattr(error, "java_exception", error))
    return summarize_error(re.sub(r"^.*MULTIPLE_FAILURES.*\n", "", text) or error)[:500]


def _start_session(builder: Any, options: DatabaseOptions, temporary_directory: Path) -> Any:
    master = options.master or f"local[{options.threads or '*'}]"
    config = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
    }
    if master.startswith("local"):
        config |= {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.sql.shuffle.partitions": "32",
            "spark.sql.warehouse.dir": temporary_directory.as_uri(),
            "spark.local.dir": str(temporary_directory),
        }
    return builder.appName("noxsift").master(master).config(map=config).getOrCreate()


def _validate_master_reachable(master: str | None) -> None:
    """Fail early: Spark itself retries for a minute, and then gives no reason."""
    if master is None or not master.startswith("spark://"):
        return
    for server in master.removeprefix("spark://").split(","):
        with suppress(OSError, ValueError):
            url = urlsplit(f"//{server}")
            address = (url.hostname, url.port or 7077)
            socket.create_connection(address, CONNECT_TIMEOUT_SECONDS).close()
            return
    master = re.sub(r"//.*@", "//", master)
    text = t"Spark at {master} cannot be reached. Check [[master]], and that it is running."
    raise InputError("spark_unreachable", text)
