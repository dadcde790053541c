"""An input table: finds its columns by header, and parses them as text, numbers or dates."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import batched
from string.templatelib import Template
from typing import Self

import polars as pl

from noxsift.core.errors import InputError
from noxsift.core.messages import Message, suggest_names
from noxsift.io import values
from noxsift.io.grid import ROW_NUMBER
from noxsift.io.normalize import match_names, normalize_header

_BATCH_COLUMNS = 32
_SAMPLE_CELLS = 50_000
_SIGNIFICAND_BITS = {"Float16": 11, "Float32": 24, "Float64": 53}
_SUBTOTAL = r"(?i)^(sub)?total:?$| (total|ergebnis)$"
_PROSE = r"(?i)\b(is|are|was|were|see|by|page|data|confidential|ist|sind|seite|sont)\b|:( |$)|^\W+$"


@dataclass(frozen=True)
class InputTable:
    """Named columns. Those of text files and workbooks are text until a `read_` method parses them.

    In the methods that find a column, `headers` are its synonyms, with the canonical one first.
    They match regardless of case, spacing and punctuation. `option` is the keyword through which
    the user can name the column, and `requested` is that option's value.
    """

    frame: pl.LazyFrame
    name: str
    schema: pl.Schema
    title_cells: Sequence[str] = ()
    """The cells above the header, nearest first."""
    supplementary_tables: Mapping[str, Callable[[], InputTable]] = field(default_factory=dict)
    """A reader for each other table of a saved result."""
    encoding: str | None = None
    """None unless the source is delimited text."""
    messages: tuple[Message, ...] = ()
    skipped_rows: Mapping[str, int] = field(default_factory=dict)
    """The number of rows that are not data, by kind: title, empty, units, footer or header."""
    unused_columns: Sequence[str] = ()
    """The columns of a summary beside the table."""
    unused_sheets: Sequence[str] = ()
    is_clean: bool = False
    """Whether all cells are trimmed text or null."""

    @property
    def columns(self) -> list[str]:
        return [column for column in self.schema if column != ROW_NUMBER]

    @cached_property
    def decimal_mark(self) -> str | None:
        """The decimal mark of the first rows, judged over all text columns."""
        row_count = max(10, _SAMPLE_CELLS // len(self.schema))
        with values.translate_read_errors(self.name):
            columns = self.frame.select(pl.col(pl.String)).head(row_count).collect().get_columns()
        return values.detect_decimal_mark(pl.concat(columns)) if columns else None

    def drop_columns(self, columns: Collection[str | None]) -> Self:
        """Exclude `columns` from searches by header. They can still be read by name."""
        dropped = set(columns)
        schema = {name: dtype for name, dtype in self.schema.items() if name not in dropped}
        return replace(self, schema=pl.Schema(schema))

    def match_columns(self, requested: str, option: str) -> list[str]:
        """Return the columns of a header, a pattern such as `drug_*`, or a list with commas."""
        if requested in self.columns:
            return [requested]
        if not set(requested) & set("*?,") and (matches := match_names(requested, self.columns)):
            return matches
        if "," in requested:
            groups = (self.match_columns(part.strip(), option) for part in requested.split(","))
            return list(dict.fromkeys(column for group in groups for column in group))
        pattern = _normalize_separators(requested)
        if matches := [c for c in self.columns if fnmatchcase(_normalize_separators(c), pattern)]:
            return matches
        suggestions = suggest_names(requested, self.columns)
        raise InputError(
            "unknown_column",
            t"{self.name} has no column {requested!r} for {option:option}.{suggestions:suggest} "
            t"Its columns are {self.columns:list 20}.",
            parameter=option,
        )

    def find_columns(self, headers: Iterable[str]) -> list[str]:
        """Return every column that has one of `headers`, in the table's order."""
        keys = set(map(normalize_header, headers))
        return [column for column in self.columns if normalize_header(column) in keys]

    def find_column(
        self, headers: Sequence[str], requested: str | None = None, option: str = ""
    ) -> str | None:
        """Return the `requested` column, or the one with any of `headers`. Two are an error."""
        if requested is None:
            matches = self.find_columns(headers)
        else:
            matches = self.match_columns(requested, option)
        if len(matches) > 1:
            role = headers[0]
            remedy = t"Choose one with {option:option}" if option else t"Rename all but one"
            text = t"{self.name}: {matches:list} could each be the {role} column. {remedy}."
            raise InputError("ambiguous_column", text, parameter=option)
        return matches[0] if matches else None

    def require_column(
        self, headers: Sequence[str], requested: str | None = None, option: str = ""
    ) -> str:
        """Like `find_column`, but a missing column is an error."""
        if (column := self.find_column(headers, requested, option)) is None:
            role = headers[0]
            remedy = t"Name it with {option:option}" if option else t"Add it"
            raise InputError(
                "missing_column",
                t"{self.name} has no {role} column. {remedy}, or give it one of the headers "
                t"{headers:list 4}. Its columns are {self.columns:list 20}.",
                parameter=option,
            )
        return column

    def find_preferred_column(self, headers: Sequence[str]) -> str | None:
        """Like `find_column`, but the canonical header takes precedence over its synonyms."""
        return self.find_column(headers[:1]) or self.find_column(headers)

    def require_preferred_column(self, headers: Sequence[str]) -> str:
        return self.find_column(headers[:1]) or self.require_column(headers)

    def find_first_column(self, headers: Sequence[str]) -> str | None:
        """Like `find_column`, but each header takes precedence over those after it."""
        return next(filter(None, (self.find_column([header]) for header in headers)), None)

    def read_series(self, column: str) -> pl.Series:
        with values.translate_read_errors(self.name):
            return self.frame.select(pl.col(column)).collect().to_series()

    def iter_series(self, columns: Sequence[str]) -> Iterator[pl.Series]:
        """Like `read_series` for each of `columns`, but much faster in a wide table."""
        for batch in batched(columns, _BATCH_COLUMNS, strict=False):
            with values.translate_read_errors(self.name):
                frame = self.frame.select(batch).collect()
            yield from frame

    def make_cell_locator(self, column: str) -> values.CellLocator:
        return lambda index: (
            f"{self.name}, row {self.read_series(ROW_NUMBER)[index]}, column {column!r}"
        )

    def raise_on_invalid_rows(
        self, column: str, is_invalid: pl.Series, reason: Template, code: str = "invalid_value"
    ) -> None:
        """Raise an error that quotes the first invalid cell of `column`, followed by `reason`."""
        if is_invalid.any():
            text = values.parse_text(self.read_series(column))
            locate = self.make_cell_locator(column)
            values.raise_on_invalid_rows(text, is_invalid, locate, reason, code)

    def validate_no_notes(self) -> None:
        """Reject a note, heading or subtotal, which in a table without ids would be a record."""
        column, *other_columns = self.columns
        if not other_columns or self.schema[column] != pl.String:
            return
        cell = pl.col(column)
        other_count = pl.sum_horizontal(pl.col(other_columns).is_not_null())
        is_note, is_alone = cell.str.contains(_SUBTOTAL), cell.is_not_null() & (other_count == 0)
        if self.frame.select(is_alone.any()).collect().item():
            # A cell that is alone in its row is a drug without an event, unless it is an outlier.
            is_new = is_alone & ~cell.is_in(cell.filter(~is_alone).implode())
            space_count = cell.str.count_matches(" ", literal=True)
            is_long = space_count > space_count.filter(~is_alone).max() + 1
            is_last = is_alone.cast(pl.Int8).cum_min(reverse=True) == 1
            is_detached = is_last & (pl.col(ROW_NUMBER).diff() > 1)
            is_dense = (is_new | (other_count > 1)).all() & ~is_alone.all()
            is_note |= is_new & (cell.str.contains(_PROSE) | is_long | is_detached | is_dense)
        reason = t"seems to be a note or a total. Remove the row, or add a column of report ids"
        is_invalid = self.frame.select(is_note).collect().to_series()
        self.raise_on_invalid_rows(column, is_invalid, reason, "note_row")

    def read_text(self, column: str) -> pl.Series:
        cells = self.read_series(column)
        if bit_count := _SIGNIFICAND_BITS.get(str(cells.dtype)):
            reason = t"may be rounded, as it is a float. Store this column as integers or text"
            is_rounded = cells.fill_nan(None).abs() >= 2**bit_count
            self.raise_on_invalid_rows(column, is_rounded, reason, "rounded_id")
        text = cells if self.is_clean and cells.dtype == pl.String else values.parse_text(cells)
        values.validate_no_formula_errors(text, self.make_cell_locator(column))
        return text

    def read_required_text(self, column: str, description: str = "value") -> pl.Series:
        """Like `read_text`, but an empty cell is an error, which mentions `description`."""
        if (text := self.read_text(column)).has_nulls():
            location = self.make_cell_locator(column)(text.is_null().arg_true()[0])
            message = t"{location}: the {description} is missing. Fill it in, or remove the row."
            raise InputError("missing_value", message)
        return text

    def read_numbers(self, column: str) -> pl.Series:
        locate = self.make_cell_locator(column)
        return values.parse_numbers(self.read_series(column), locate, lambda: self.decimal_mark)

    def read_integers(self, column: str) -> pl.Series:
        return values.parse_integers(self.read_series(column), self.make_cell_locator(column))

    def read_booleans(self, column: str) -> pl.Series:
        return values.parse_booleans(self.read_series(column), self.make_cell_locator(column))

    def read_dates(self, column: str, order: str | None = None) -> pl.Series:
        return values.parse_dates(self.read_series(column), self.make_cell_locator(column), order)


def _normalize_separators(header: str) -> str:
    """A hyphen between words is a separator; one at either end is a sign, and stays."""
    return re.sub(r"[\s_]+|(?<=\S)[\s_]*-[\s_]*(?=\S)", " ", header.casefold()).strip()
