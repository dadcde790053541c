"""Streams the summary statistics of every layout into one schema."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, reduce
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from scipy.special import log_ndtr

from noxsift.analyses.genetics.identifiers import normalize_chromosomes
from noxsift.analyses.genetics.layouts import (
    ALL_HEADERS,
    FIELDS,
    SummaryLayout,
    detect_summary_layout,
)
from noxsift.analyses.genetics.parsing import MAX_FLOAT_LOG10P, parse_log10p, validate_bounds
from noxsift.core.errors import InputError
from noxsift.io.grid import ROW_NUMBER, clean_cells
from noxsift.io.normalize import normalize_name, normalize_names
from noxsift.io.stream import IS_MALFORMED, open_stream
from noxsift.io.table import InputTable

type CellPredicate = Callable[[pl.Series], pl.Series]

_TEXT_FIELDS = ("chrom", "id", "fallback_id", "effect_allele", "other_allele", "ref", "alt")
_INTEGER_FIELDS = ("pos", "cases", "case_alleles")
_NULL_COLUMNS = {
    name: pl.lit(None, pl.String if name in _TEXT_FIELDS else pl.Float64).alias(name)
    for name in FIELDS
    if name != "log10p"
}
_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(["chrom", "id", "effect_allele", "other_allele"], pl.String()),
        "pos": pl.Int64(),
        **dict.fromkeys(["frequency", "beta", "se", "log10p"], pl.Float64()),
        **dict.fromkeys(["case_count", "case_alleles"], pl.Float64()),
        **dict.fromkeys(["is_burden", "is_failed"], pl.Boolean()),
    }
)


@dataclass(frozen=True)
class SummaryBatch:
    """Unparsed rows of a file. Most are discarded, so a column is parsed only on request."""

    rows: pl.DataFrame
    """The raw text, under the field names of `layout`."""
    source: str
    headers: dict[str, str]
    """The file's header for each field that it has."""
    layout: SummaryLayout

    def build_table(self, *fields: str) -> InputTable:
        """Return `fields`, or all of them, under the file's headers, which errors then name."""
        cells = {self.headers[name]: clean_cells(pl.col(name)) for name in fields or self.headers}
        rows = self.rows.select(ROW_NUMBER, **cells)
        return InputTable(rows.lazy(), self.source, rows.schema)

    def read_text(self, field: str) -> pl.Series:
        return self.rows.select(clean_cells(pl.col(field))).to_series()

    def read_numbers(self, field: str) -> pl.Series:
        """Cast the column, or use the slower parser if any cell is neither a number nor missing."""
        cells, is_integer = self.rows[field], field in _INTEGER_FIELDS
        numbers = cells.cast(pl.Int64 if is_integer else pl.Float64, strict=False)
        rejected = cells.filter(numbers.is_null()).unique() if numbers.has_nulls() else ()
        needs_parser = len(rejected) > 100 or _filter_cells(tuple(rejected), pl.Series.is_not_null)
        # A case count of 1.008 is 1008 or a sum of dosages, depending on the file's decimal mark.
        if field != "case_count" and not needs_parser:
            return numbers if is_integer else numbers.fill_nan(None)
        if is_integer:
            return self.build_table(field).read_integers(self.headers[field])
        return self.build_table().read_numbers(self.headers[field])

    @cached_property
    def log10p(self) -> pl.Series:
        if "log10p" in self.headers:
            return self.read_numbers("log10p").abs()
        if (p_values := self.read_numbers("p")).is_between(1e-300, 1).all():
            return 0 - p_values.log10()
        locate = self.build_table("p").make_cell_locator(self.headers["p"])
        return parse_log10p(self.read_text("p"), locate)

    def find_failed_tests(self) -> pl.Series:
        if "status" not in self.headers:
            return self.log10p.is_null()
        is_error_code = "ERR" in self.headers["status"].upper()
        predicate = pl.Series.is_not_null if is_error_code else _contains_test_fail
        return self.log10p.is_null() | self.match_cells("status", predicate)

    def match_cells(self, field: str, predicate: CellPredicate) -> pl.Series:
        """Apply `predicate` to the cleaned cells of a column with few distinct values."""
        matching_cells = _filter_cells(tuple(self.rows[field].unique().sort()), predicate)
        return self.rows[field].is_in(matching_cells).fill_null(False)

    def filter_rows(self, mask: pl.Series) -> Self:
        return self if mask.sum() == len(mask) else replace(self, rows=self.rows.filter(mask))


@dataclass(frozen=True)
class SummaryStatistics:
    """The selected rows of a file, and counts over all its rows."""

    rows: pl.DataFrame
    """`beta` is per `effect_allele`, and is a log odds ratio for a binary trait. A failed test has
    a row without statistics."""
    row_count: int
    other_test_count: int
    """Rows for covariates, SKAT and other tests."""
    failed_count: int
    has_test_column: bool


def read_summary_statistics(
    path: Path,
    test: str = "ADD",
    select_rows: Callable[[SummaryBatch], pl.Series] | None = None,
    encoding: str | None = None,
) -> SummaryStatistics:
    """Read the rows whose TEST is `test` and that are in the mask from `select_rows`."""
    parts, other_tests = [_SCHEMA.to_frame()], set[str]()
    row_count = test_row_count = failed_count = 0
    has_test_column = False
    for batch in _iter_batches(path, encoding):
        row_count += batch.rows.height
        if batch.layout.row_filter is not None:
            batch = replace(batch, rows=batch.rows.filter(batch.layout.row_filter))
        if has_test_column := "test" in batch.headers:
            is_test = batch.match_cells("test", _make_name_predicate(test))
            if not is_test.any():
                other_tests.update(batch.read_text("test").drop_nulls().unique())
            batch = batch.filter_rows(is_test)
        test_row_count += batch.rows.height
        failed_count += int(batch.find_failed_tests().sum())
        batch = batch.filter_rows(select_rows(batch)) if select_rows else batch
        if batch.rows.height:
            parts.append(_parse_batch(batch))
    if has_test_column and row_count and not test_row_count:
        tests = sorted(other_tests)
        text = t"{path.name} has no TEST {test!r}, only {tests:list}. Choose one with [[test]]."
        raise InputError("test_not_found", text)
    other_count = row_count - test_row_count
    return SummaryStatistics(
        pl.concat(parts), row_count, other_count, failed_count, has_test_column
    )


@lru_cache(maxsize=64)
def _filter_cells(raw_cells: tuple[str | None, ...], predicate: CellPredicate) -> list[str]:
    """Return the cells that satisfy `predicate` once cleaned. All batches have the same few."""
    cells = pl.Series(raw_cells, dtype=pl.String)
    return cells.filter(predicate(pl.select(clean_cells(pl.lit(cells))).to_series())).to_list()


def _contains_test_fail(cells: pl.Series) -> pl.Series:
    return cells.str.contains("TEST_FAIL")


@cache
def _make_name_predicate(name: str) -> CellPredicate:
    """Return one function object for each `name`, so that `_filter_cells` can cache on it."""
    return lambda cells: normalize_names(cells) == normalize_name(name)


def _iter_batches(path: Path, encoding: str | None) -> Iterator[SummaryBatch]:
    if path.suffix.lower() == ".zst":
        text = t"{path.name} is compressed with Zstandard. Decompress it, or use gzip."
        raise InputError("zstandard_results", text)
    stream = open_stream(path, ALL_HEADERS, require_full_rows=True, encoding=encoding)
    layout, headers = detect_summary_layout(stream.header)
    for rows in stream.iter_batches(headers):
        if rows[IS_MALFORMED].any():
            line_number = rows.filter(IS_MALFORMED)[ROW_NUMBER][0]
            field_count = len(stream.header.columns)
            raise InputError(
                "malformed_results_line",
                t"{path.name}, line {line_number:,} does not have the header's {field_count} "
                t"fields. The file may be truncated, or concatenated from files with different "
                t"columns. Create it again.",
            )
        rows = reduce(pl.DataFrame.with_columns, layout.conversions, rows)
        yield SummaryBatch(rows, path.name, headers, layout)


def _parse_batch(batch: SummaryBatch) -> pl.DataFrame:
    text_fields = [name for name in _TEXT_FIELDS if name in batch.headers]
    texts = batch.rows.select(clean_cells(pl.col(text_fields)))
    fields = {
        name: texts[name] if name in _TEXT_FIELDS else batch.read_numbers(name)
        for name in batch.headers
        if name not in ("test", "status", "p", "log10p")
    }
    if "frequency" in fields:
        locate = batch.build_table("frequency").make_cell_locator(batch.headers["frequency"])
        validate_bounds(fields["frequency"], locate, 1)
    nulls = [column for name, column in _NULL_COLUMNS.items() if name not in fields]
    rows = batch.rows.select(
        *nulls, **fields, log10p=batch.log10p, is_failed=batch.find_failed_tests()
    ).select(_build_schema_expressions())
    has_zero_p = rows["log10p"].max() == math.inf
    return rows.with_columns(log10p=_replace_infinite_log10p(rows)) if has_zero_p else rows


@cache
def _build_schema_expressions() -> list[pl.Expr]:
    """Derive each column of `_SCHEMA` from whichever fields a file has."""
    effect, ref, alt, other = (
        pl.col(name).str.to_uppercase().str.strip_suffix(".0")
        for name in ("effect_allele", "ref", "alt", "other_allele")
    )
    other = pl.coalesce(other, pl.when(effect.eq_missing(ref)).then(alt).otherwise(ref))
    # "-" was read as a missing value, but here it is the allele of a deletion.
    effect, other = effect.fill_null("-"), other.fill_null("-")
    count, frequency = pl.col("case_count"), pl.col("case_frequency")
    allele_count = pl.coalesce(
        "case_alleles",
        2 * pl.col("cases"),
        pl.when(frequency > 0).then((count / frequency).round()),
    )
    beta = pl.coalesce("beta", pl.coalesce("or", "hazard_ratio").log())
    statistics = {"beta": beta, "se": pl.col("se"), "log10p": pl.col("log10p")}
    columns = {
        **{
            name: pl.when(~pl.col("is_failed")).then(value.fill_nan(None))
            for name, value in statistics.items()
        },
        "chrom": normalize_chromosomes(pl.col("chrom")),
        "id": pl.coalesce("id", "fallback_id"),
        "effect_allele": effect,
        "other_allele": other,
        "is_burden": ((effect == "REF") | (other == "REF")).fill_null(False),
        "case_count": pl.coalesce(count, (allele_count * frequency).round()),
        "case_alleles": allele_count.cast(pl.Float64),
    }
    return [columns.get(name, pl.col(name)).alias(name) for name in _SCHEMA]


def _replace_infinite_log10p(rows: pl.DataFrame) -> pl.Series:
    """Replace a p-value of 0 with that of the Wald test, or else with the smallest float."""
    z_scores = (rows["beta"] / rows["se"]).abs().to_numpy()
    wald = -(log_ndtr(-z_scores) + math.log(2)) / math.log(10)
    replacements = pl.Series(np.where(np.isfinite(wald), wald, MAX_FLOAT_LOG10P))
    return replacements.zip_with(rows["log10p"].eq_missing(math.inf), rows["log10p"])
