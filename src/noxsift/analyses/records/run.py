"""Estimates the rate ratios of drug-event pairs in an OMOP database."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from noxsift.analyses.records.cdm import CdmSchema
from noxsift.analyses.records.columns import RATE_RATIO_COLUMNS, RECORDS_COLUMNS
from noxsift.analyses.records.concepts import (
    MAX_LISTED_PROBLEMS,
    ConceptDefinition,
    ConceptRequest,
    read_concept_sets,
    read_pairs,
    resolve_concepts,
)
from noxsift.analyses.records.engines import open_database
from noxsift.analyses.records.event_tables import (
    EventTables,
    locate_event_records,
    select_event_tables,
)
from noxsift.analyses.records.query import CohortCounts, count_events
from noxsift.analyses.records.settings import DatabaseOptions, RecordsSettings
from noxsift.analyses.records.tables import VOCABULARY_TABLES
from noxsift.core.arrays import Floats
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_detail, make_info, make_warning
from noxsift.core.progress import track_progress
from noxsift.core.result import AnalysisKind, ResultData
from noxsift.io.reader import TableSource
from noxsift.stats.ratios import compute_cluster_dispersion, compute_rate_ratio


def estimate_rate_ratios(
    cdm_source: object,
    pair_source: TableSource | None,
    concept_set_source: TableSource | None,
    settings: RecordsSettings,
    database: DatabaseOptions,
) -> ResultData:
    """Resolve the requested concepts, count their events in the database, and estimate."""
    requested_pairs = read_pairs(pair_source, settings, database.encoding)
    concept_sets = read_concept_sets(concept_set_source, database.encoding)
    with (
        open_database(cdm_source, database) as engine,
        track_progress("Counting in the database") as advance,
    ):
        cdm = CdmSchema(engine, database.date_order)
        for name in ("person", "observation_period", settings.drug_table, *VOCABULARY_TABLES):
            cdm.require_table(name)
        requests = dict.fromkeys(request for pair in requested_pairs for request in pair)
        definitions, problems = resolve_concepts(cdm, requests, concept_sets)
        event_tables = {}
        event_requests = {key: value for key, value in definitions.items() if key.kind == "event"}
        selections = select_event_tables(cdm, list(event_requests.values()), settings.event_table)
        for request, event in event_requests.items():
            if isinstance(selection := selections[event], EventTables):
                event_tables[event] = selection
            elif settings.skip_unknown:
                problems[request] = selection.message
                del definitions[request]
            else:
                raise selection
        resolved_pairs = [
            (definitions[drug], definitions[event])
            for drug, event in requested_pairs
            if drug in definitions and event in definitions
        ]
        if problems and not (settings.skip_unknown and resolved_pairs):
            raise _make_concept_error(engine.name, list(problems.values()), bool(resolved_pairs))
        drugs, events = (_index_distinct(side) for side in zip(*resolved_pairs, strict=True))
        pairs = list(dict.fromkeys((drugs[drug], events[event]) for drug, event in resolved_pairs))
        advance()
        event_tables = {event: event_tables[event] for event in events}
        counts, event_tables = _count_pairs(cdm, list(drugs), event_tables, pairs, settings)
    default_source = ".".join(filter(None, dict.fromkeys([engine.name, database.schema])))
    source = settings.source or default_source
    cohorts = _build_name_table(drugs, "drug").join(counts.cohorts, on="drug_index", how="left")
    cohorts = cohorts.sort("drug_index").fill_null(0)
    pair_counts = (
        pl.DataFrame(pairs, schema=["drug_index", "event_index"], orient="row")
        .join(cohorts, on="drug_index", maintain_order="left")
        .join(_build_event_table(event_tables), on="event_index", maintain_order="left")
        .join(counts.pairs, on=["drug_index", "event_index"], how="left", maintain_order="left")
        .fill_null(0)
    )
    table = _compute_estimates(pair_counts, source, settings)
    messages = [*_build_messages(table, cohorts, settings), *_build_event_warnings(event_tables)]
    if pair_count := len(resolved_pairs) - len(pairs):
        messages.append(make_info("repeated_pairs", t"Merged {pair_count:count repeated pair}."))
    if unknown_names := [request.text for request in problems]:
        pair_count = len(requested_pairs) - len(resolved_pairs)
        text = t"Skipped {pair_count:count pair} with {unknown_names:list}. "
        text += t"The table concepts gives the reasons."
        messages.append(make_warning("pairs_skipped", text, shareable=True))
    return ResultData(
        f"Rate ratios in {source}",
        table,
        tables={
            "cohorts": cohorts.drop("drug_index", "drug_concepts"),
            "concepts": _build_concept_table(definitions, problems),
        },
        settings={"data": engine.name, "engine": engine.dialect, **settings.to_dict()},
        messages=messages,
        columns=RECORDS_COLUMNS,
        analysis=AnalysisKind.RECORDS,
        details={"min_people": _bound_people_with_events(pair_counts)},
    )


def _count_pairs(
    cdm: CdmSchema,
    drugs: Sequence[ConceptDefinition],
    event_tables: dict[ConceptDefinition, EventTables],
    pairs: Sequence[tuple[int, int]],
    settings: RecordsSettings,
) -> tuple[CohortCounts, dict[ConceptDefinition, EventTables]]:
    """Count, and return `event_tables` updated for the events that their tables do not record."""

    def count_in_tables(tables: Mapping[ConceptDefinition, EventTables]) -> CohortCounts:
        names = {event: selection.names for event, selection in tables.items()}
        return count_events(cdm, drugs, names, pairs, settings)

    counts = count_in_tables(event_tables)
    # Locating records costs another scan, so it is limited to the events without a count.
    counted_indices = set(counts.pairs["event_index"])
    uncounted = dict(
        item for index, item in enumerate(event_tables.items()) if index not in counted_indices
    )
    event_tables = event_tables | locate_event_records(cdm, uncounted, settings.event_table)
    if any(tables.is_relocated for tables in event_tables.values()):
        counts = count_in_tables(event_tables)
    return counts, event_tables


def _index_distinct(definitions: Sequence[ConceptDefinition]) -> dict[ConceptDefinition, int]:
    return {definition: index for index, definition in enumerate(dict.fromkeys(definitions))}


def _make_concept_error(database: str, problems: Sequence[Message], can_skip: bool) -> InputError:
    lines = sum((t"\n  {problem}" for problem in problems[:MAX_LISTED_PROBLEMS]), t"")
    if (unlisted_count := len(problems) - MAX_LISTED_PROBLEMS) > 0:
        lines += t"\n  And {unlisted_count:,} more."
    remedy = t", or skip these pairs with [[skip_unknown=True]]" if can_skip else t""
    text = t"In {database}:{lines}\n  Give concept ids or names as in the table concept{remedy}."
    return InputError("unresolved_concepts", text, problems=problems)


def _build_name_table(indices: Mapping[ConceptDefinition, int], kind: str) -> pl.DataFrame:
    rows = [
        (index, definition.name, " ".join(str(concept.id) for concept in definition.concepts))
        for definition, index in indices.items()
    ]
    return pl.DataFrame(rows, schema=[f"{kind}_index", kind, f"{kind}_concepts"], orient="row")


def _build_event_table(event_tables: Mapping[ConceptDefinition, EventTables]) -> pl.DataFrame:
    selections = event_tables.values()
    return _build_name_table(_index_distinct(list(event_tables)), "event").with_columns(
        event_tables=pl.Series([" ".join(tables.names) for tables in selections]),
        unavailable_tables=pl.Series(
            [", ".join(tables.unavailable_names) for tables in selections]
        ),
        has_records=pl.Series([tables.has_records for tables in selections]),
    )


def _compute_estimates(
    counts: pl.DataFrame, source: str, settings: RecordsSettings
) -> pl.DataFrame:
    def get_floats(*columns: str) -> list[Floats]:
        return [counts[column].cast(pl.Float64).to_numpy() for column in columns]

    risk_events, control_events = get_floats("events_risk", "events_control")
    risk_days, control_days = get_floats("days_risk", "days_control")
    products = get_floats("sum_risk_squared", "sum_risk_control", "sum_control_squared")
    dispersion = compute_cluster_dispersion(risk_events, control_events, *products)
    estimate = compute_rate_ratio(risk_events, risk_days, control_events, control_days, dispersion)
    risk, control = pl.col("events_risk"), pl.col("events_control")
    notes = {
        "nobody took the drug": pl.col("n_users") == 0,
        "nobody was observed for long enough": pl.col("n_people") == 0,
        "the event is never recorded": ~pl.col("has_records"),
        "no events in either window": risk + control == 0,
        "none before: see the lower bound": control == 0,
        "looks protective: the event may prompt the prescription": pl.col("rate_ratio_upper") < 1,
        "none after: see the upper bound": risk == 0,
    }
    table = counts.with_columns(
        source=pl.lit(source),
        log_estimate=estimate.log_estimate,
        se=estimate.se,
        rate_ratio=estimate.ratio,
        rate_ratio_lower=estimate.lower,
        rate_ratio_upper=estimate.upper,
        p=estimate.p,
        dispersion=dispersion,
    ).fill_nan(None)
    note = pl.coalesce(pl.when(condition).then(pl.lit(text)) for text, condition in notes.items())
    caveats = (
        pl.when(pl.col("unavailable_tables") != "").then(
            pl.format("incomplete: no rows in {}", "unavailable_tables")
        ),
        pl.when(pl.col("event_tables").str.contains("measurement")).then(
            pl.lit("counts measurements whatever their result")
        ),
    )
    note = pl.concat_str(note, *caveats, separator="; ", ignore_nulls=True).replace("", None)
    table = table.with_columns(note=note)
    if any(settings.period):
        start, end = (pl.lit(date, pl.Date) for date in settings.period)
        table = table.with_columns(period_start=start, period_end=end)
    return table.select(name for name in RATE_RATIO_COLUMNS if name in table.columns)


def _bound_people_with_events(counts: pl.DataFrame) -> pl.DataFrame:
    """Bound from below the people with an event in each window, for disclosure control.

    One person can have many events. By Cauchy-Schwarz, at least (Σx)² / Σx² people have x > 0.
    """
    return counts.select(
        (pl.col(f"events_{window}").cast(pl.Float64) ** 2 / pl.col(f"sum_{window}_squared"))
        .ceil()
        .alias(f"people_{window}")
        for window in ("risk", "control")
    ).fill_nan(0)


def _build_messages(
    table: pl.DataFrame, cohorts: pl.DataFrame, settings: RecordsSettings
) -> Iterator[Message]:
    risk_first, risk_last = settings.risk_days
    control_first, control_last = settings.control_days
    yield make_info(
        "cohort_design",
        t"Compared days {risk_first} to {risk_last} after each person's first exposure with days "
        t"{control_last} to {control_first} before it, in people observed for the "
        t"{settings.washout} days before the exposure.",
        shareable=True,
    )
    if pair_count := table.filter(pl.col("rate_ratio_upper") < 1).height:
        yield make_warning(
            "protective_ratios",
            t"The interval lies below 1 for {pair_count:count pair}. That is no evidence of "
            t"benefit: the event may prompt the prescription. See the column note.",
            shareable=True,
        )
    if drugs := cohorts.filter(n_users=0)["drug"].to_list():
        text = t"Nobody was exposed to {drugs:list}."
        if settings.drug_table == "drug_era":
            text += t" drug_era has ingredients; for products use [[drug_table=drug_exposure]]."
        yield make_warning("no_exposed_people", text, shareable=True)
    if exposure_count := int((cohorts["n_users"] - cohorts["n_observed"]).sum()):
        yield make_info(
            "exposures_not_observed",
            t"Excluded {exposure_count:count first exposure} outside an observation period, or of "
            t"people who are not in the table person.",
        )
    if pair_count := table["se"].null_count():
        yield make_detail(
            "zero_event_counts",
            t"log_estimate is empty for {pair_count:count pair} with no event in a window. If the "
            t"other window has events, the exact interval is still valid.",
        )


def _build_event_warnings(
    event_tables: Mapping[ConceptDefinition, EventTables],
) -> Iterator[Message]:
    items = event_tables.items()
    if events := [event.name for event, tables in items if tables.unavailable_names]:
        names = sorted({name for _, tables in items for name in tables.unavailable_names})
        yield make_warning(
            "event_tables_unavailable",
            t"The counts of {events:list} omit the descendant concepts that belong in "
            t"{names:list}. Those tables are absent or empty.",
            shareable=True,
        )
    if events := [event.name for event, tables in items if tables.is_relocated]:
        yield make_warning(
            "events_in_other_domain",
            t"Counted {events:list} in the table of another domain; see the column event_tables. "
            t"Check that the vocabulary is the release that the database was built with.",
            shareable=True,
        )
    if events := [event.name for event, tables in items if not tables.has_records]:
        text = t"No table of events has a dated record of {events:list}."
        yield make_warning("events_not_recorded", text, shareable=True)


def _build_concept_table(
    definitions: Mapping[ConceptRequest, ConceptDefinition],
    problems: Mapping[ConceptRequest, Message],
) -> pl.DataFrame:
    rows: list[tuple[Any, ...]] = [
        (request.kind, request.text, concept.id, concept.name, None)
        for request, definition in definitions.items()
        for concept in definition.concepts
    ]
    rows += [(key.kind, key.text, None, None, str(problem)) for key, problem in problems.items()]
    schema = dict.fromkeys(["kind", "asked", "concept_id", "concept_name", "problem"], pl.String)
    return pl.DataFrame(rows, schema=schema, orient="row").sort("kind", maintain_order=True)
