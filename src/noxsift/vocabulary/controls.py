"""Reads sets of positive and negative controls, in noxsift's layout or as they were published."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info
from noxsift.io.normalize import normalize_names
from noxsift.io.reader import TableSource, read_table
from noxsift.io.table import InputTable
from noxsift.io.values import parse_booleans
from noxsift.vocabulary.headers import (
    DRUG_HEADERS,
    EVENT_HEADERS,
    ID_HEADERS,
    LABEL_HEADERS,
    PAIR_HEADERS,
    SECOND_DRUG_HEADERS,
)

_LABELS = {"positive": "1", "negative": "0", "positive control": "1", "negative control": "0"}


@dataclass(frozen=True)
class ControlSet:
    table: pl.DataFrame
    """`drug`, `drug_2`, `event`, `label`, `drug_id` and `event_id`, one row for each control.

    Names are as written. `label` is true for a positive control. `drug_2` is null unless the
    control is a pair of drugs, and an id is null unless the file gives it.
    """
    messages: tuple[Message, ...]

    @property
    def has_drug_pairs(self) -> bool:
        return bool(self.table["drug_2"].count())


def read_controls(
    sources: TableSource | Sequence[TableSource], encoding: str | None = None
) -> ControlSet:
    """Read one or more control files as one set, in which a repeated control counts once.

    Besides `drug`, `event` and `label`, the headers of the OMOP, EU-ADR, Harpaz, CRESCENDDI and
    OHDSI sets are recognised.
    """
    headers = [*DRUG_HEADERS, *SECOND_DRUG_HEADERS, *EVENT_HEADERS, *LABEL_HEADERS]
    files: Sequence[Any] = sources if isinstance(sources, list | tuple) else [sources]
    tables = [read_table(file, expected_headers=headers, encoding=encoding) for file in files]
    if not tables:
        raise InputError("controls_required", t"Name a file of controls with [[controls]].")
    parts = [_parse_controls(table) for table in tables]
    rows = pl.concat(part.table for part in parts)
    messages = [message for part in parts for message in part.messages]
    source_name = " and ".join(table.name for table in tables)
    if 0 < rows["drug_2"].count() < rows.height:
        text = t"{source_name}: some controls have two drugs and others one. Use separate sets."
        raise InputError("mixed_controls", text)
    rows = rows.with_columns(key=_build_control_keys(rows))
    if (conflicts := rows.filter(pl.col("label").n_unique().over("key") > 1)).height:
        control = " with ".join(filter(None, conflicts.select("drug", "drug_2", "event").row(0)))
        text = t"{source_name}: {control!r} is both positive and negative. Remove one row."
        raise InputError("conflicting_controls", text)
    distinct = rows.unique("key", keep="first", maintain_order=True).drop("key")
    if duplicate_count := rows.height - distinct.height:
        text = t"{source_name}: skipped {duplicate_count:count repeated control}."
        messages.append(make_info("repeated_controls", text, shareable=True))
    return ControlSet(distinct, tuple(messages))


def _build_control_keys(rows: pl.DataFrame) -> pl.Series:
    """Return a key for each control that ignores case, spacing and the order of two drugs."""
    first, event = normalize_names(rows["drug"]), normalize_names(rows["event"])
    second = normalize_names(rows["drug_2"]).fill_null("")
    drugs = pl.min_horizontal(first, second), pl.max_horizontal(first.alias("other"), second)
    return pl.select(key=pl.concat_str(*drugs, event, separator="\n")).to_series()


def _parse_controls(table: InputTable) -> ControlSet:
    required = {role: table.require_preferred_column(PAIR_HEADERS[role]) for role in PAIR_HEADERS}
    columns = {role: table.read_required_text(column, role) for role, column in required.items()}
    if not (row_count := len(columns["drug"])):
        raise InputError("no_controls", t"{table.name} has a header but no controls.")
    if column := table.find_column(SECOND_DRUG_HEADERS):
        columns["drug_2"] = table.read_text(column)
    messages = []
    if column := table.find_preferred_column(LABEL_HEADERS):
        labels = table.read_required_text(column, "label").str.to_lowercase().replace(_LABELS)
        columns["label"] = parse_booleans(labels, table.make_cell_locator(column))
    else:
        publisher, label = _identify_unlabelled_set(table)
        columns["label"] = pl.repeat(label == "positive", row_count, eager=True)
        text = t"Read {table.name} as {publisher}'s {label} controls."
        messages.append(make_info("control_labels_inferred", text, shareable=True))
    for name, headers in ID_HEADERS.items():
        if matches := table.find_columns(headers):
            columns[name] = table.read_text(matches[0])
    names = ["drug", "drug_2", "event", "label", *ID_HEADERS]
    nulls = {name: pl.lit(None, pl.String) for name in names if name not in columns}
    return ControlSet(pl.DataFrame(columns).with_columns(**nulls).select(names), tuple(messages))


def _identify_unlabelled_set(table: InputTable) -> tuple[str, str]:
    """Return the publisher and the label of a published set, which its headers identify."""
    if table.find_columns(["drug_1_concept_name"]):
        if table.find_columns(["event_source"]):
            return "CRESCENDDI", "positive"
        if "positive" not in table.name.lower():
            return "CRESCENDDI", "negative"
    if len(table.find_columns(["target_id", "nesting_id", "type"])) == 3:
        return "OHDSI", "negative"
    raise InputError(
        "missing_column",
        t"{table.name} has no label column. Add one, with 1 for a positive control and 0 for a "
        t"negative one. Its columns are {table.columns:list 20}.",
        role="label",
    )
