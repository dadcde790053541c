"""Typed SQL expressions for CDM columns, in whatever letter case and type they were stored."""

from functools import cache

import polars as pl

from noxsift.analyses.records.engines.base import (
    SqlEngine,
    SqlTable,
    SqlType,
    make_empty_table_error,
    quote_literal,
    quote_name,
)
from noxsift.core.errors import InputError
from noxsift.io.normalize import normalize_header
from noxsift.io.values import parse_dates

_DATE_SAMPLE_ROWS = 100_000
_MAX_DISTINCT_DATES = 200_000
_ISO_DATE = r"^\d{4}-\d\d-\d\d"
_TIME_OF_DAY = "[T ,:]+[0-9]{1,2}:[0-9]{2}.*"
# Matches 1.008 (a thousands separator) and 1.23457E+11 (an id that a spreadsheet has rounded).
_FRACTIONAL_ID = "[.][0-9]*[1-9][0-9]*(E[+][0-9]+)?$"


class CdmSchema:
    """Selects ids as integers, and dates as days since 1970, on which all engines agree."""

    def __init__(self, engine: SqlEngine, date_order: str | None = None) -> None:
        self.engine = engine
        self._date_order = date_order
        self._open_table = cache(self._open_table_uncached)

    def require_table(self, table: str) -> SqlTable:
        """Return `table`, or raise `InputError` if it is absent or empty."""
        if isinstance(outcome := self._open_table(table), InputError):
            raise outcome
        return outcome

    def get_table_error(self, table: str) -> InputError | None:
        """Return the error that `require_table` would raise."""
        return outcome if isinstance(outcome := self._open_table(table), InputError) else None

    def build_select(self, table: str, **columns: str) -> str:
        """Build a query for `columns` of `table`, with the keywords as their aliases."""
        items = (f"{self._cast_column(table, name)} AS {alias}" for alias, name in columns.items())
        return f"SELECT {', '.join(items)} FROM {self.require_table(table).sql}"

    def _open_table_uncached(self, table: str) -> SqlTable | InputError:
        try:
            sql_table = self.engine.require_table(table)
        except InputError as error:
            if error.code == "cdm_table_missing":
                return error
            # `empty_table` is a text file without even a header.
            if error.code != "empty_table":
                raise
        else:
            if self.engine.fetch_rows(f"SELECT 1 FROM {sql_table.sql} LIMIT 1"):
                return sql_table
        return make_empty_table_error(self.engine.name, table)

    def _cast_column(self, table: str, column: str) -> str:
        column_types, key = self.require_table(table).column_types, normalize_header(column)
        stored_name = next((name for name in column_types if normalize_header(name) == key), None)
        if stored_name is None:
            raise InputError(
                "cdm_column_missing",
                t"{self.engine.name}: the table {table} has no column {column}. Its header must "
                t"have the CDM's column names. Its columns are {column_types:list 6}.",
            )
        sql, sql_type = quote_name(stored_name), column_types[stored_name]
        if column.endswith("_date"):
            date = sql if sql_type == "date" else self._convert_to_iso_date(table, column, sql)
            return f"date_diff('day', DATE '1970-01-01', CAST({date} AS DATE))"
        if column.endswith("_id") and column != "domain_id":
            return self._cast_to_integer(sql, sql_type)
        return f"trim(CAST({sql} AS TEXT))"

    def _cast_to_integer(self, sql: str, sql_type: SqlType) -> str:
        if sql_type == "integer":
            return sql
        if sql_type == "text":
            # A cast would round a fraction and so merge people. The suffix makes the cast fail.
            is_fraction = f"strpos({sql}, '.') > 0 AND regexp_matches({sql}, '{_FRACTIONAL_ID}')"
            sql = f"CASE WHEN {is_fraction} THEN {sql} || ' (a fraction)' ELSE {sql} END"
            if self.engine.dialect != "duckdb":
                # Only DuckDB casts '12.0' to an integer. A float would round ids of 17 digits.
                sql = f"CAST({sql} AS DECIMAL(20, 0))"
        return f"CAST({sql} AS BIGINT)"

    def _convert_to_iso_date(self, table: str, column: str, sql: str) -> str:
        """Convert dates stored as text or numbers, in the format detected from the first rows."""
        cell, source = f"trim(CAST({sql} AS TEXT))", self.require_table(table).sql
        without_time = f"NULLIF(regexp_replace({cell}, '{_TIME_OF_DAY}', ''), '')"
        location = f"{self.engine.name}, table {table}, column {column}"

        def fetch_distinct_dates(limit_clause: str) -> tuple[pl.Series, pl.Series]:
            rows = self.engine.fetch_rows(f"""
                SELECT DISTINCT raw_date
                FROM (SELECT {without_time} AS raw_date FROM {source} {limit_clause}) AS raw_dates
                LIMIT {_MAX_DISTINCT_DATES + 1}""")
            raw_dates = pl.Series([row[0] for row in rows], dtype=pl.String).drop_nulls().sort()
            return raw_dates, parse_dates(raw_dates, lambda _: location, self._date_order)

        raw_dates, dates = fetch_distinct_dates(f"LIMIT {_DATE_SAMPLE_ROWS}")
        first_word = f"NULLIF(split_part({cell}, ' ', 1), '')"
        if fields := _detect_date_fields(first_word, raw_dates, dates):
            return " || '-' || ".join(fields)
        # Month names, two-digit years, serial numbers and mixed formats need a lookup table.
        if self.engine.dialect == "duckdb":
            raw_dates, dates = fetch_distinct_dates("")
        if self.engine.dialect != "duckdb" or len(raw_dates) >= _MAX_DISTINCT_DATES:
            example = raw_dates.filter(~raw_dates.str.contains(_ISO_DATE))[0]
            text = t"{location}: dates such as {example!r} cannot be read. Write all as 2024-01-31."
            raise InputError("cdm_date_format_unsupported", text)
        keys, values = (
            f"unnest(string_split({quote_literal('|'.join(series.cast(pl.String)))}, '|'))"
            for series in (raw_dates, dates)
        )
        lookup = f"SELECT {keys} AS noxsift_raw, {values} AS noxsift_iso"
        return f"(SELECT max(noxsift_iso) FROM ({lookup}) WHERE noxsift_raw = {without_time})"


def _detect_date_fields(sql: str, raw_dates: pl.Series, dates: pl.Series) -> list[str] | None:
    """Return the SQL expressions that, joined by hyphens, turn `raw_dates` into `dates`."""
    if raw_dates.str.contains(_ISO_DATE).all():
        return [f"substring({sql}, 1, 10)"]
    if raw_dates.str.contains(r"^\d{8}(\.0)?$").all():
        return [f"substring({sql}, {start}, {size})" for start, size in ((1, 4), (5, 2), (7, 2))]
    expected_fields = dates.dt.year(), dates.dt.month(), dates.dt.day()
    for separator in "/.-":
        fields = raw_dates.str.split(separator).list.eval(pl.element().cast(pl.Int32, strict=False))
        for order in ((0, 1, 2), (2, 1, 0), (2, 0, 1)):
            actual_fields = (fields.list.get(index, null_on_oob=True) for index in order)
            if all(map(pl.Series.equals, actual_fields, expected_fields)):
                return [f"split_part({sql}, '{separator}', {index + 1})" for index in order]
    return None
