"""Statistical disclosure control for reports of private data.

A cell is small if it counts from 1 to `min_count - 1` people. Primary suppression withholds small
cells. Complementary suppression withholds further cells, so that no small cell can be obtained by
subtraction from a total. It is applied to the result before any block is built, so charts and
embedded data never see the withheld values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, override

import polars as pl

from noxsift.core.flags import ANNOTATION_COUNTS
from noxsift.core.formatting import format_count
from noxsift.core.messages import Message, MessageFormatter
from noxsift.core.result import AttritionStep

SUPPRESSED = "suppressed"
"""The boolean column that marks the rows in which values were withheld."""
SUPPRESSED_MARK = "*"
_PERSON_NOUNS = {"report", "case", "patient", "person", "admission", "visit", "row", "line"}


def is_partly_withheld(table: pl.DataFrame, name: str) -> bool:
    """Whether the nulls in the column `name` are withheld values, even in rows not marked so."""
    return SUPPRESSED in table.columns and name in ANNOTATION_COUNTS and table[name].count() > 0


def is_small(count: pl.Expr, min_count: int) -> pl.Expr:
    return count.is_between(1, min_count - 1).fill_null(False)


def compute_gap_to_next(count: pl.Expr, groups: Sequence[str | pl.Expr]) -> pl.Expr:
    """Compute the difference from `count` to the next larger count in its group.

    If the groups hold counts of nested sets, such as cumulative periods, it is a count of people.
    """
    count = count.cast(pl.Int64)
    gap = (count.shift(-1) - count).replace(0, None).backward_fill()
    return gap.over(groups, order_by=count)


def blank_rows(table: pl.DataFrame, condition: pl.Expr, keep: Sequence[str]) -> pl.DataFrame:
    """Set every column outside `keep` to null where `condition` holds, and mark those rows."""
    previous = pl.col(SUPPRESSED) if SUPPRESSED in table.columns else pl.lit(False)
    blanked = [name for name in table.columns if name not in (*keep, SUPPRESSED)]
    return table.with_columns(
        *(pl.when(~condition).then(pl.col(name)).alias(name) for name in blanked),
        (previous | condition).alias(SUPPRESSED),
    )


def suppress_contingency_rows(
    table: pl.DataFrame,
    min_count: int,
    *,
    keep: Sequence[str],
    margins: Mapping[str, Sequence[str]] | None = None,
    other_cells: Sequence[pl.Expr] = (),
    overlapping: pl.Expr | None = None,
) -> pl.DataFrame:
    """Suppress a table in which each row summarises a 2×2 table.

    A row with few cases, patients, exposed reports or event reports is removed, because its names
    alone describe a patient. A row with any other small cell keeps only the columns in `keep`,
    because the measures would give the cell away. `suppress_annotations` is applied too.

    Parameters
    ----------
    table
        Has `n_cases`, and any of `n_exposed`, `n_event` and `n_total`.
    min_count
        The smallest count that may be shown.
    keep
        The names and verdicts. No count or measure belongs here.
    margins
        For a total, the columns that identify the rows that share it, such as
        `{"n_exposed": ["drug"]}`. Rows are blanked until the total less the visible cases
        reveals neither a small remainder nor a blanked row.
    other_cells
        Further counts, or differences of counts, that the row reveals.
    overlapping
        See `suppress_annotations`.
    """
    counts = {
        name: pl.col(name).cast(pl.Int64) if name in table.columns else pl.lit(None, pl.Int64)
        for name in ("n_cases", "n_exposed", "n_event", "n_total")
    }
    cases, exposed, event, total = counts.values()
    cells = (exposed - cases, event - cases, total - exposed - event + cases, total - exposed)

    def has_small(*cells: pl.Expr) -> pl.Expr:
        return pl.any_horizontal(is_small(cell, min_count) for cell in cells)

    patients = [pl.col("n_patients")] if "n_patients" in table.columns else []
    is_rare = table.select(has_small(cases, exposed, event, *patients)).to_series()
    table = suppress_annotations(table, min_count, overlapping).filter(~is_rare)
    table = table.with_columns(has_small(cases, *cells, *other_cells).alias(SUPPRESSED))
    hidden, previous_count = pl.col(SUPPRESSED), -1
    while (hidden_count := int(table[SUPPRESSED].sum())) != previous_count:
        previous_count = hidden_count
        for margin, keys in (margins or {}).items():
            visible_cases = pl.when(~hidden & (cases > 0)).then(cases)
            remainder = counts[margin] - visible_cases.sum().over(keys)
            is_only_hidden = (hidden.sum().over(keys) == 1) & (
                remainder == (cases * hidden).sum().over(keys)
            )
            is_smallest = visible_cases.rank("ordinal").over(keys) == 1
            reveals = (is_small(remainder, min_count) | is_only_hidden) & is_smallest
            table = table.with_columns(hidden | reveals.fill_null(False))
    return blank_rows(table, hidden, keep)


def suppress_annotations(
    table: pl.DataFrame, min_count: int, overlapping: pl.Expr | None = None
) -> pl.DataFrame:
    """Set each of `ANNOTATION_COUNTS` to null where it reveals a small count.

    Two combinations with one event may be nested, so their difference is a count too. The rows of
    one drug and event, such as periods, may be nested or add up to a known total. `overlapping`
    marks the rows that share cases in any other way, as a class and its member do.
    """
    if not {"n_cases", *ANNOTATION_COUNTS} <= {*table.columns}:
        return table
    cases, patients, serious, fatal = map(pl.col, ("n_cases", *ANNOTATION_COUNTS))
    # Each count precedes those that it is compared with, which may become null.
    revealed_cells = {
        "n_fatal": [fatal, cases - fatal, serious - fatal],
        "n_serious": [serious, cases - serious],
        "n_patients": [patients, cases - patients],
    }
    keys = [name for name in ("drug", "drug_2", "event") if name in table.columns]
    has_groups = not keys or table.select(keys).is_duplicated().any()
    for name, cells in revealed_cells.items():
        gaps = [compute_gap_to_next(cell, keys or [pl.lit(0)]) for cell in cells if has_groups]
        conditions = [is_small(cell, min_count) for cell in (*cells, *gaps)]
        conditions += [] if overlapping is None else [overlapping]
        hidden = pl.lit(table.select(pl.any_horizontal(conditions)).to_series())
        table = table.with_columns(hidden=hidden)
        hidden = pl.col("hidden").any().over(keys) if "drug" in keys and has_groups else hidden
        if name == "n_patients":
            # Without repeated patients, it says no more than `n_cases`.
            hidden &= patients != cases
        table = table.with_columns(pl.when(~hidden).then(name).alias(name)).drop("hidden")
    return table


def suppress_distribution(
    table: pl.DataFrame,
    min_count: int,
    counts: Mapping[str, Sequence[str]],
    *,
    by: Sequence[str] = (),
) -> pl.DataFrame:
    """Suppress counts by category, such as cases by sex, whose total the reader may know.

    In each group, the small counts are withheld, and then the next smallest until at least two
    are withheld and they sum to `min_count` or more. If the group's total is small, its zeros are
    withheld too. A row that is left without a positive count is removed, with its category's name.

    Parameters
    ----------
    table
        A row for each category.
    min_count
        The smallest count that may be shown.
    counts
        Each count column, with the columns derived from it, such as its percentage.
    by
        The columns that identify a group of categories.
    """
    groups = [pl.col(name) for name in by] or [pl.lit(0)]
    table = table.with_columns(pl.lit(False).alias(SUPPRESSED))
    for name, derived in counts.items():
        count = pl.col(name).cast(pl.Int64)
        positive = pl.when(count > 0).then(count)
        rank = positive.rank("ordinal").over(groups)
        has_small = is_small(count, min_count).any().over(groups)
        smaller_sum = positive.cum_sum().over(groups, order_by=name) - count
        hidden = has_small & ((rank <= 2) | (smaller_sum < min_count)).fill_null(False)
        hidden |= is_small(count, min_count) | is_small(count.sum().over(groups), min_count)
        keep = [column for column in table.columns if column not in (name, *derived)]
        table = blank_rows(table, hidden, keep)
    has_count = pl.any_horizontal(pl.col(name) > 0 for name in counts).fill_null(False)
    return table.filter(has_count | ~pl.col(SUPPRESSED))


def suppress_attrition(trail: Sequence[AttritionStep], min_count: int) -> list[AttritionStep]:
    """Remove the counts that reveal a small step: its own, and all totals before it.

    A withheld count is -1.
    """
    steps, reveals_step = [], False
    for step in reversed(trail):
        removes_few = 0 < step.removed < min_count
        hides_total = reveals_step or 0 < step.reports < min_count
        reports, removed = -1 if hides_total else step.reports, -1 if removes_few else step.removed
        steps.append(replace(step, reports=reports, removed=removed))
        reveals_step = hides_total or (removes_few and step.unit == "reports")
    return steps[::-1]


def suppress_messages(messages: Sequence[Message], min_count: int) -> list[Message]:
    """Mask small counts in shareable messages, and all values in other warnings and errors.

    Other messages are removed.
    """
    suppressed = []
    for message in messages:
        if message.shareable or message.severity in ("warning", "error"):
            text = _MaskingFormatter(min_count).format_message(message)
            template = text.replace("{", "{{").replace("}", "}}")
            values = message.values if message.shareable else {}
            suppressed.append(replace(message, template=template, values=values))
    return suppressed


class _MaskingFormatter(MessageFormatter):
    def __init__(self, min_count: int, *, shareable: bool = True) -> None:
        super().__init__("cli")
        self.min_count, self.shareable = min_count, shareable

    @override
    def format_message(self, message: Message) -> str:
        formatter = _MaskingFormatter(self.min_count, shareable=message.shareable)
        return MessageFormatter.format_message(formatter, message)

    @override
    def format_field(self, value: Any, format_spec: str) -> str:
        kind, _, noun = format_spec.partition(" ")
        if kind == "count":
            masked = format_count(self.min_count, noun)
            if not self.shareable:
                return f"{SUPPRESSED_MARK} {masked.split(' ', 1)[1]}"
            if noun.split("|")[0].split()[-1] in _PERSON_NOUNS and 0 < value < self.min_count:
                return f"fewer than {masked}"
        if self.shareable or kind == "option" or isinstance(value, Message):
            return super().format_field(value, format_spec)
        return SUPPRESSED_MARK
