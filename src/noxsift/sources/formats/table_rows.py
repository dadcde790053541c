"""Assigns the rows of a user's table to reports, by their ids, versions and counts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from noxsift.core.arrays import Ints
from noxsift.core.errors import InputError
from noxsift.io.grid import ROW_NUMBER
from noxsift.io.normalize import normalize_header
from noxsift.io.table import InputTable
from noxsift.io.values import try_parse_booleans
from noxsift.sources.formats.column_roles import (
    SAMPLE_ROWS,
    ColumnRoles,
    is_majority_match,
    read_sample,
    split_header,
)

MAX_TOTAL_COUNT = 10**10
# Searched for in the words of a header, joined by spaces.
_ID_HEADER = re.compile(
    r"\b(id|identifi\w+|mrn|isr|icsr|n°|nº|n[uú]m[eé]ro)\b"
    r"|(\b(no|num|number|ref|reference|key)|nr|nummer|#)$|^index$"
    r"|(subj|subject|participant|case|report|record|pat|patient|person|visit|encounter|admission)"
    r"( ?id|no|num| ?code)?$"
)
_OTHER_ENTITY_HEADER = re.compile(
    r"drug|\bmed|product|substance|concept|dose|\blot\b|batch|event|reaction|\b(ae|pt|soc|atc)\b"
    r"|site|ward|\bbed\b|room|hospital\b|cent(re|er)|clinic|station|region|country|study|trial"
    r"|\barm\b|group|type|source|reporter|\b(in|out)patient$|year|quarter|month|week|period|date"
)
_MIN_UNNAMED_ID_COUNT, _MAX_ROWS_PER_UNNAMED_ID = 10, 20


@dataclass(frozen=True)
class RowGrouping:
    """The assignment of a table's rows to reports."""

    report_codes: pl.Series
    """For each row, its index in `report_ids`."""
    report_ids: pl.Series

    @property
    def is_one_row_per_report(self) -> bool:
        return len(self.report_codes) == len(self.report_ids)

    @cached_property
    def row_indices(self) -> Ints:
        return np.arange(len(self.report_codes), dtype=np.uint32)

    def get_first_values(self, cells: pl.Series) -> pl.Series:
        """Return each report's first filled cell."""
        if self.is_one_row_per_report:
            return cells
        is_filled = cells.is_not_null().to_numpy()
        first_rows = np.full(len(self.report_ids), len(cells), np.uint32)
        codes = self.report_codes.to_numpy()
        np.minimum.at(first_rows, codes[is_filled], self.row_indices[is_filled])
        return cells.gather(pl.Series(first_rows).replace(len(cells), None))

    def is_varying(self, cells: pl.Series) -> bool:
        """Return whether any report has two different filled cells."""
        if self.is_one_row_per_report:
            return False
        # The first rows usually decide.
        codes, head = self.report_codes.head(SAMPLE_ROWS), cells.head(SAMPLE_ROWS)
        is_changed = (codes == codes.shift()) & (head != head.shift())
        return is_changed.any() or self.find_deviations(cells).any()

    def find_deviations(self, cells: pl.Series, first_values: pl.Series | None = None) -> pl.Series:
        """Mark the filled cells that differ from the first of their report."""
        first_values = self.get_first_values(cells) if first_values is None else first_values
        return (cells != first_values.gather(self.report_codes)).fill_null(False)


def group_rows(table: InputTable, id_columns: Sequence[str]) -> RowGrouping:
    row_count = table.frame.select(pl.len()).collect().item()
    if not row_count:
        raise InputError("empty_table", t"{table.name} has a header but no rows.")
    indices = pl.int_range(row_count, dtype=pl.UInt32, eager=True).alias("report")
    if not id_columns:
        table.validate_no_notes()
        return RowGrouping(indices, indices + 1)
    ids, keys = _read_ids(table, id_columns[0])
    if len(id_columns) > 1:
        parts = [ids, *(_read_ids(table, column)[0] for column in id_columns[1:])]
        # Escaping keeps the pairs ("a/b", "c") and ("a", "b/c") distinct.
        escaped = (part.cast(pl.String).str.replace_all("([/\\\\])", r"\$1") for part in parts)
        ids = keys = pl.select(pl.concat_str(escaped, separator="/")).to_series()
    # The rows of a report are usually adjacent and sorted, which spares hashing every id.
    is_start = ids.ne_missing(ids.shift())
    starts = keys.filter(is_start)
    if (starts[1:] > starts[:-1]).all() or starts.hash().n_unique() == len(starts):
        return RowGrouping((is_start.cum_sum() - 1).alias("report"), ids.filter(is_start))
    distinct_ids = ids.unique(maintain_order=True)
    codes = ids.replace_strict(distinct_ids, indices.head(len(distinct_ids)))
    return RowGrouping(codes.alias("report"), distinct_ids)


def _read_ids(table: InputTable, column: str) -> tuple[pl.Series, pl.Series]:
    """Return the ids, and keys that are faster to compare and are equal wherever the ids are."""
    if (ids := table.read_series(column)).dtype.is_integer() and not ids.has_nulls():
        return ids, ids
    ids = table.read_required_text(column, "report's id")
    is_numeric = is_majority_match(ids, r"^\d+$")
    if is_numeric and not (numbers := ids.cast(pl.Int64, strict=False)).has_nulls():
        return ids, numbers
    is_rounded = ids.str.contains(r"^\d([.,]\d+)?[Ee]\+\d+$")
    reason = t"shows that a spreadsheet has rounded the id. Export this column as text"
    table.raise_on_invalid_rows(column, is_rounded, reason, "rounded_id")
    # A note, subtotal or page heading would otherwise count as a report.
    is_note = ids.str.contains(r"^\D+$|^\d+ \pL+$") if is_numeric else ids.is_null()
    if (has_space := ids.str.contains(" ", literal=True)).any():
        is_note |= ids.str.contains(r"(?i)^total | (total|ergebnis)$")
        if not is_majority_match(ids, " "):
            is_only_cell = pl.all_horizontal(pl.exclude(ROW_NUMBER, column).is_null())
            is_note |= has_space & table.frame.select(is_only_cell).collect().to_series()
    reason = t"is unlike the other ids. Remove the row if it is a note or a total, or give it an id"
    table.raise_on_invalid_rows(column, is_note, reason, "invalid_id")
    # pandas writes an integer column as floats once it has had a missing value.
    if ids[0].endswith(".0") and ids.str.contains(r"^\d+\.0$").all():
        ids = ids.str.strip_suffix(".0")
    return ids, ids


def remove_superseded_versions(table: InputTable, roles: ColumnRoles) -> tuple[InputTable, int]:
    """Keep the rows of each case's highest version. Return how many versions were removed."""
    if not (column := roles.version_column):
        return table, 0
    cases, labels = group_rows(table, roles.case_columns), table.read_text(column)
    if not cases.is_varying(labels.fill_null("")):
        return table, 0
    numbers = labels.str.extract(r"^\pL*[ .]?(\d+(?:\.\d+)?)$").cast(pl.Float64)
    rows = pl.DataFrame({"case": cases.report_codes, "label": labels, "version": numbers})
    version, label = pl.col("version"), pl.col("label")
    has_versions = label.n_unique().over("case") > 1
    # "Initial 1" and "FU 1", or 1.1 and 1.10, have one number.
    is_unordered = version.is_null() | (label.n_unique().over("case", "version") > 1)
    reason = (
        t"does not order the versions of its case. Give each row a version number, or set "
        t"[[version_column=none]] to merge the versions"
    )
    is_invalid = rows.select(has_versions & is_unordered).to_series()
    table.raise_on_invalid_rows(column, is_invalid, reason, "invalid_version")
    is_superseded = rows.select(has_versions & (version < version.max().over("case"))).to_series()
    return _filter_rows(table, ~is_superseded), rows.filter(is_superseded).n_unique()


def read_counts(table: InputTable, column: str) -> tuple[InputTable, Ints, int]:
    """Return the rows with a positive count, their counts, and the number of the other rows."""
    counts = table.read_integers(column)
    reason = t"is not a count of reports. Give a whole number, from 0 to {MAX_TOTAL_COUNT:,}"
    is_invalid = ~counts.is_between(0, MAX_TOTAL_COUNT).fill_null(False)
    table.raise_on_invalid_rows(column, is_invalid, reason, "invalid_count")
    if len(counts) and not 0 < (total := counts.sum()) <= MAX_TOTAL_COUNT:
        text = (
            t"{table.name}: {column!r} sums to {total:,}, not to 1 to {MAX_TOTAL_COUNT:,} reports."
        )
        raise InputError("invalid_count", text, parameter="count_column")
    is_positive = counts > 0
    weights = counts.filter(is_positive).to_numpy()
    return _filter_rows(table, is_positive), weights, len(counts) - len(weights)


def _filter_rows(table: InputTable, keep_mask: pl.Series) -> InputTable:
    return replace(table, frame=table.frame.collect().filter(keep_mask).lazy())


def validate_rows_are_reports(table: InputTable, roles: ColumnRoles, *, has_lists: bool) -> None:
    """Reject a table in which each row would be a report, although an id-like column repeats.

    A patient may have several reports: those whose dates differ, or that each list their drugs.
    """

    def has_repeats(*columns: str | None) -> bool:
        cells = pl.DataFrame(
            [table.read_text(column) for column in dict.fromkeys(columns) if column]
        )
        return (rows := cells.drop_nulls(columns[0])).n_unique() < rows.height

    # A column that is only called "id" may number the rows.
    if any(normalize_header(column) != "id" for column in roles.id_columns):
        return
    patient, date = map(roles.standard_attributes.get, ("patient_id", "date"))
    candidates = [
        column
        for column in roles.other_attributes.values()
        if column not in roles.event_columns and _is_id_like(table, column)
    ]
    if not (repeated := [column for column in candidates if has_repeats(column, patient)]):
        is_long = patient and not (has_lists or candidates or roles.id_columns)
        repeated = [patient] if patient and is_long and has_repeats(patient, date) else []
    if repeated:
        column = repeated[0]
        raise InputError(
            "repeated_id",
            t"{table.name}: {column!r} looks like an id, and it repeats. If the rows that share a "
            t"value are one report, name it with [[id_column]]. If each row is a report, set "
            t"[[id_column=none]].",
            parameter="id_column",
        )


def _is_id_like(table: InputTable, column: str) -> bool:
    """Judge by the header or, in the first column, by short runs of values that never recur."""
    header = " ".join(split_header(column))
    is_named = bool(_ID_HEADER.search(header))
    if _OTHER_ENTITY_HEADER.search(header) or not (is_named or column == table.columns[0]):
        return False
    sample = read_sample(table, column)
    if is_named:
        is_binary = sample.n_unique() <= 2 and try_parse_booleans(sample) is not None
        return len(sample) > 0 and not (is_binary and not header.endswith(("id", "index")))
    id_count = sample.n_unique()
    return (
        max(_MIN_UNNAMED_ID_COUNT, len(sample) / _MAX_ROWS_PER_UNNAMED_ID) <= id_count
        and len(sample.rle()) == id_count
        and is_majority_match(sample, r"\d")
    )
