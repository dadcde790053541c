"""Finds the negative controls among the pairs."""

import polars as pl

from noxsift.analyses.combine.grid import EstimateGrid
from noxsift.analyses.combine.names import KINDS, AlignedNames
from noxsift.analyses.combine.reading import get_default_event
from noxsift.analyses.combine.settings import CombineSettings
from noxsift.core.arrays import Ints
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info
from noxsift.io.normalize import normalize_names
from noxsift.io.reader import TableSource, read_table
from noxsift.stats.meta_analysis.calibration import MIN_ESTIMATES
from noxsift.vocabulary.controls import read_controls
from noxsift.vocabulary.headers import DRUG_HEADERS, EVENT_HEADERS, LABEL_HEADERS


def find_negative_controls(
    data: TableSource, grid: EstimateGrid, rules: pl.DataFrame, settings: CombineSettings
) -> tuple[Ints, list[Message]]:
    """Return the pair indices of the negative controls that have an estimate, and messages."""
    headers = [*DRUG_HEADERS, *EVENT_HEADERS, *LABEL_HEADERS]
    table = read_table(data, expected_headers=headers, encoding=settings.encoding)
    if not table.find_columns(EVENT_HEADERS):
        events = grid.events.labels
        event = events[0] if len(events) == 1 else settings.event_name or get_default_event(data)
        data = table.frame.select(table.columns).with_columns(event=pl.lit(event))
    control_set = read_controls(data, settings.encoding)
    if control_set.has_drug_pairs:
        text = t"{table.name} has pairs of drugs. Give [[controls]] with one drug each."
        raise InputError("controls_have_drug_pairs", text)
    controls = control_set.table.filter(~pl.col("label"))
    codes = pl.DataFrame(
        {names.kind: _match_controls(controls, names, rules) for names in (grid.drugs, grid.events)}
    )
    indices = grid.find_pairs(*(column.to_numpy() for column in codes.drop_nulls()))
    unmatched_names = dict.fromkeys(
        name for kind in KINDS for name in controls[kind].filter(codes[kind].is_null())
    )
    hint = t" No source has {unmatched_names:list 4}." if unmatched_names else t""
    control_count, matched_count = controls.height, len(indices)
    max_count = (grid.period_counts[:, indices] > 0).sum(axis=1).max()
    if max_count < MIN_ESTIMATES:
        raise InputError(
            "too_few_controls",
            t"{table.name} has {control_count:count negative control} (label 0), and no source has "
            t"more than {max_count} of them; calibration needs {MIN_ESTIMATES}.{hint} Add "
            t"controls, align their names with [[mapping]], or omit [[controls]].",
            parameter="controls",
        )
    text = t"{matched_count:,} of the {control_count:,} negative controls have an estimate.{hint}"
    return indices, [*control_set.messages, make_info("controls_matched", text, shareable=True)]


def _match_controls(controls: pl.DataFrame, names: AlignedNames, rules: pl.DataFrame) -> pl.Series:
    """Return each control's code: by name, else through the mapping, else by its concept id."""
    control_names = controls[names.kind]
    rules = rules.filter(
        pl.col("source").is_null(), pl.col("kind").fill_null(names.kind) == names.kind
    )
    rules = rules.sort("kind", nulls_last=True).unique("key", keep="first")
    mapped_names = normalize_names(control_names).replace_strict(
        rules["key"], rules["to"], default=None, return_dtype=pl.String
    )
    codes = names.find_codes(control_names).fill_null(names.find_codes(mapped_names))
    return codes.fill_null(names.find_codes(controls[f"{names.kind}_id"]))
