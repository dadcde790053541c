"""Matches each control to its row of the scores."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from noxsift.core.errors import InputError
from noxsift.io.lists import parse_lists
from noxsift.io.normalize import normalize_names
from noxsift.io.table import InputTable
from noxsift.vocabulary.controls import ControlSet
from noxsift.vocabulary.drugs.resolver import get_generic_names
from noxsift.vocabulary.headers import DRUG_HEADERS, EVENT_HEADERS, SECOND_DRUG_HEADERS
from noxsift.vocabulary.names import NameMatcher

# The values of the column `match`.
SCORED, NOT_CO_REPORTED, CALIBRATED = "scored", "not reported together", "used to calibrate"
UNKNOWN_DRUG, UNKNOWN_EVENT, UNKNOWN_BOTH = (
    "unknown drug",
    "unknown event",
    "unknown drug and event",
)
SPLIT_COLUMNS = ("source", "period_start", "period_end")
"""Columns by which one pair may have several rows. Each value is evaluated separately."""


@dataclass(frozen=True)
class ControlMatches:
    rows: pl.DataFrame
    """The controls, once for each value of `splits`, with `match` and their `row` of the scores."""
    splits: list[str]
    synonyms: dict[str, str]
    """For each control's drug that matched by a synonym, its name in the scores."""


def match_controls(
    scores: InputTable, controls: ControlSet, margins: Mapping[str, InputTable], measures: list[str]
) -> ControlMatches:
    """Match by normalised names. `margins` may list `drugs` and `events` that have no score."""
    names = _read_names(scores, controls.has_drug_pairs)
    drug_columns = ["drug", "drug_2"] if controls.has_drug_pairs else ["drug"]
    drugs, events = _collect_known_names(names, drug_columns, margins)
    queries, synonyms = _resolve_names(controls.table, drug_columns, drugs, events)
    splits = [
        name
        for name in SPLIT_COLUMNS
        if name in scores.columns and scores.read_series(name).n_unique() > 1
    ]
    names = names.with_columns(*map(scores.read_series, splits)).with_row_index("row")
    if splits:
        split_values = names.select(splits).unique().sort(splits)
        queries = split_values.join(queries, how="cross", maintain_order="left_right")
    key_columns = {column: f"{column}_key" for column in (*drug_columns, "event")}
    query_keys = pl.concat([queries[key] for key in key_columns.values()]).implode()
    for column, key in key_columns.items():
        distinct = names[column].drop_nulls().unique()
        keys = pl.DataFrame({column: distinct, key: normalize_names(distinct)})
        names = names.join(keys.filter(pl.col(key).is_in(query_keys)), on=column)
    is_unknown = {column: pl.col(key).is_null() for column, key in key_columns.items()}
    has_unknown_drug = pl.any_horizontal(is_unknown[column] for column in drug_columns)
    queries = queries.with_columns(
        match=pl.when(has_unknown_drug & is_unknown["event"])
        .then(pl.lit(UNKNOWN_BOTH))
        .when(has_unknown_drug)
        .then(pl.lit(UNKNOWN_DRUG))
        .when(is_unknown["event"])
        .then(pl.lit(UNKNOWN_EVENT)),
        unknown_drugs=pl.concat_list(
            pl.when(is_unknown[column]).then(column) for column in drug_columns
        ).list.drop_nulls(),
    )
    if controls.has_drug_pairs:
        pair = "drug_key", "drug_2_key"
        ordered = {"drug_key": pl.min_horizontal(pair), "drug_2_key": pl.max_horizontal(pair)}
        names, queries = names.with_columns(**ordered), queries.with_columns(**ordered)
    on = [*key_columns.values(), *splits]
    names = names.join(queries, on=on, how="semi", nulls_equal=True)
    names = _deduplicate_scores(names, on, scores, measures).select(*on, "row")
    rows = queries.join(names, on=on, how="left", nulls_equal=True, maintain_order="left")
    rows = rows.with_columns(row=pl.when(pl.col("match").is_null()).then("row"))
    has_no_case = find_rows_without_cases(scores).gather(rows["row"]).fill_null(False)
    is_scored = pl.col("row").is_not_null() & ~pl.lit(has_no_case)
    status = pl.when(is_scored).then(pl.lit(SCORED)).otherwise(pl.lit(NOT_CO_REPORTED))
    if calibration_column := scores.find_column(["used_to_calibrate"]):
        is_calibrated = pl.lit(scores.read_booleans(calibration_column).gather(rows["row"]))
        status = pl.when(is_calibrated).then(pl.lit(CALIBRATED)).otherwise(status)
    rows = rows.with_columns(match=pl.coalesce("match", status), row=pl.when(is_scored).then("row"))
    rows = rows.select(*splits, *key_columns, "label", "match", "row", "unknown_drugs")
    return ControlMatches(rows, splits, synonyms)


def find_rows_without_cases(scores: InputTable) -> pl.Series:
    """Return the mask of the rows whose `n_cases` is zero."""
    if (column := scores.find_column(["n_cases"])) is None:
        return scores.frame.select(pl.repeat(False, pl.len())).collect().to_series()
    return scores.read_text(column).str.contains(r"^0([.,]0*)?$")


def _read_names(scores: InputTable, expect_pairs: bool) -> pl.DataFrame:
    """Read the drug, or the two drugs, and the event of each row."""
    event = scores.read_text(scores.require_preferred_column(EVENT_HEADERS))
    second, members = scores.find_column(SECOND_DRUG_HEADERS), scores.find_column(["members"])
    if members and not second:
        lists = parse_lists(scores.read_series(members), f"{scores.name}, column {members!r}")
        size = 2 if expect_pairs else 1
        eligible = lists.to_frame().select(pl.when(pl.first().list.len() == size).then(pl.first()))
        drugs = [eligible.to_series().list.get(index) for index in range(size)]
    elif bool(second) != expect_pairs:
        pairs, singles = ("controls", "scores") if expect_pairs else ("scores", "controls")
        raise InputError(
            "pair_mismatch",
            t"{scores.name}: the {pairs} are of pairs of drugs, but the {singles} are of single "
            t"drugs. `screen` scores pairs with [[drug_pairs=True]], and single drugs without it.",
            parameter="controls",
        )
    else:
        first = scores.require_preferred_column(DRUG_HEADERS)
        drugs = [scores.read_text(column) for column in (first, second) if column]
    names = pl.DataFrame(dict(zip(("drug", "drug_2"), drugs, strict=False)) | {"event": event})
    if "drug_name" in scores.columns and not expect_pairs:
        return names.with_columns(drug_name=scores.read_text("drug_name"))
    return names


def _collect_known_names(
    names: pl.DataFrame, drug_columns: list[str], margins: Mapping[str, InputTable]
) -> tuple[pl.DataFrame, pl.Series]:
    """Return the scored data's drugs, as `drug` and optionally `drug_name`, and their events."""
    drugs = pl.concat([names.select(drug=column).unique() for column in drug_columns])
    if "drug_name" in names.columns:
        drugs = names.select("drug", "drug_name").unique()
    if table := margins.get("drugs"):
        columns = map(table.read_text, table.find_columns(["drug", "drug_name"]))
        drugs = pl.concat([drugs, pl.DataFrame(list(columns))], how="diagonal")
    events = names["event"].unique()
    if table := margins.get("events"):
        events = pl.concat([events, table.read_text(table.require_column(["event"]))])
    return drugs.drop_nulls("drug").unique().sort(pl.all()), events.drop_nulls()


def _resolve_names(
    controls: pl.DataFrame, drug_columns: list[str], drugs: pl.DataFrame, events: pl.Series
) -> tuple[pl.DataFrame, dict[str, str]]:
    """Add the scores' key for each control's drugs and event, or null; and list the synonyms."""

    def build_matcher(keys: pl.Series, targets: pl.Series) -> NameMatcher:
        return NameMatcher({"name": pl.DataFrame({"key": keys, "target": targets})})

    drug_keys, event_keys = normalize_names(drugs["drug"]), normalize_names(events)
    names = [normalize_names(column) for column in drugs]
    aliases = [*names, *map(get_generic_names, names)]
    by_name = build_matcher(drug_keys, drug_keys)
    by_synonym = build_matcher(pl.concat(aliases), pl.concat([drug_keys] * len(aliases)))
    spellings = dict(zip(drug_keys, drugs["drug"], strict=True))
    synonyms: dict[str, str] = {}
    for column in drug_columns:
        keys = normalize_names(controls[column])
        ids = [controls["drug_id"]] if column == "drug" else []
        exact = by_name.match(keys, *ids)["target"]
        targets = exact.fill_null(by_synonym.match(keys, get_generic_names(keys))["target"])
        controls = controls.with_columns(targets.alias(f"{column}_key"))
        by_synonym_only = controls.filter(exact.is_null() & targets.is_not_null())
        synonyms |= {
            name: spellings[key] for name, key in by_synonym_only[column, f"{column}_key"].rows()
        }
    queries = (normalize_names(controls[column]) for column in ("event", "event_id"))
    targets = build_matcher(event_keys, event_keys).match(*queries)["target"]
    return controls.with_columns(event_key=targets), synonyms


def _deduplicate_scores(
    names: pl.DataFrame, on: list[str], scores: InputTable, measures: list[str]
) -> pl.DataFrame:
    """Drop rows that repeat a pair and its scores. Reject a pair with conflicting scores."""
    values = pl.DataFrame([scores.read_series(measure) for measure in measures]).to_struct("values")
    distinct = names.with_columns(values.gather(names["row"])).sort("row")
    distinct = distinct.unique([*on, "values"], keep="first", maintain_order=True)
    if (conflicts := distinct.filter(~pl.struct(on).is_first_distinct())).height:
        row, drug, event = conflicts.select("row", "drug", "event").row(0)
        location = scores.make_cell_locator(measures[0])(row)
        raise InputError(
            "conflicting_scores",
            t"{location}: {drug!r} with {event!r} already has another score. Keep one row for each "
            t"pair, or distinguish the rows by a column named 'source'.",
            parameter="scores",
        )
    return distinct
