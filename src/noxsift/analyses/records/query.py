"""The SQL queries. One counts the events of all pairs, with one scan of each patient table."""

import datetime as dt
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from noxsift.analyses.records.cdm import CdmSchema
from noxsift.analyses.records.concepts import ConceptDefinition
from noxsift.analyses.records.engines.base import SqlRows
from noxsift.analyses.records.settings import RecordsSettings
from noxsift.analyses.records.tables import RECORD_COLUMNS

type TablesByEvent = Mapping[ConceptDefinition, Sequence[str]]

# The query returns cohort rows, which have event_index -1, in the columns of the pair rows.
_PAIR_TO_COHORT_COLUMNS = {
    "events_risk": "n_users",
    "events_control": "n_observed",
    "events_start": "n_after_washout",
    "sum_risk_squared": "n_people",
    "sum_risk_control": "days_risk",
    "sum_control_squared": "days_control",
}
# The CDM forbids observation periods that overlap or touch, but real databases have them. They
# are merged (gaps and islands), or a person in two periods would be counted twice.
_PERIOD_CTES = {
    "ordered_periods": """
        SELECT person, first_day, last_day, max(last_day) OVER (
            PARTITION BY person ORDER BY first_day, last_day
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS previous_end
        FROM cdm_periods
        WHERE first_day <= last_day AND person IN (SELECT person FROM cdm_people)""",
    "islands": """
        SELECT person, first_day, last_day,
            sum(CASE WHEN first_day <= previous_end + 1 THEN 0 ELSE 1 END)
                OVER (PARTITION BY person ORDER BY first_day, last_day) AS island
        FROM ordered_periods""",
    "periods": """
        SELECT person, min(first_day) AS first_day, max(last_day) AS last_day
        FROM islands GROUP BY person, island""",
}
_TOTALS_QUERY = """
    SELECT drug_index, event_index, sum(n_risk), sum(n_control), sum(n_start),
        sum(n_risk * n_risk), sum(n_risk * n_control), sum(n_control * n_control)
    FROM person_counts {pair_filter} GROUP BY drug_index, event_index
    UNION ALL
    SELECT * FROM cohorts
"""


@dataclass(frozen=True)
class CohortCounts:
    """Aggregate counts, keyed by `drug_index` and `event_index`."""

    cohorts: pl.DataFrame
    """For each drug with an exposure: the people left after each rule, and their observed days."""
    pairs: pl.DataFrame
    """For each pair with an event: the sums over people of event counts, squares and products."""


def count_events(
    cdm: CdmSchema,
    drugs: Sequence[ConceptDefinition],
    events: TablesByEvent,
    pair_indices: Sequence[tuple[int, int]],
    settings: RecordsSettings,
) -> CohortCounts:
    """Run the query. Each of `pair_indices` is an index into `drugs` and one into `events`."""
    ctes = (
        _build_table_ctes(cdm, settings)
        | _build_descendant_ctes("drug", drugs)
        | _build_event_record_ctes(cdm, events)
        | _PERIOD_CTES
        | _build_cohort_ctes(settings)
        | _build_event_ctes(settings)
    )
    pair_filter = ""
    if 2 * len(pair_indices) < len(drugs) * len(events):
        keys = ", ".join(str(drug * len(events) + event) for drug, event in pair_indices)
        pair_filter = f"WHERE CAST(drug_index AS BIGINT) * {len(events)} + event_index IN ({keys})"
    query = _prepend_ctes(cdm, ctes, _TOTALS_QUERY.format(pair_filter=pair_filter))
    totals = pl.DataFrame(
        [tuple(map(int, row)) for row in cdm.engine.fetch_rows(query)],
        schema=dict.fromkeys(["drug_index", "event_index", *_PAIR_TO_COHORT_COLUMNS], pl.Int64),
        orient="row",
    )
    is_cohort = pl.col("event_index") < 0
    cohorts = totals.filter(is_cohort).drop("event_index").rename(_PAIR_TO_COHORT_COLUMNS)
    return CohortCounts(cohorts, totals.filter(~is_cohort))


def fetch_event_domains(cdm: CdmSchema, events: Sequence[ConceptDefinition]) -> SqlRows:
    """Return each index into `events` with each domain of its concepts and their descendants."""
    concepts = cdm.build_select(
        "concept", concept_id="concept_id", domain_id="domain_id", standard="standard_concept"
    )
    # A classification concept has no records.
    query = f"""
        SELECT DISTINCT event_index, domain_id
        FROM ({concepts}) AS concepts JOIN event_concepts USING (concept_id)
        WHERE domain_id <> '' AND coalesce(standard, '') <> 'C'"""
    return cdm.engine.fetch_rows(_prepend_ctes(cdm, _build_descendant_ctes("event", events), query))


def fetch_tables_with_records(cdm: CdmSchema, events: TablesByEvent) -> TablesByEvent:
    """Return the tables of each event that have a dated record of it. Omit events with none."""
    matches, definitions = defaultdict(list), list(events)
    if any(events.values()):
        query = """
            SELECT DISTINCT event_index, table_name FROM event_records WHERE on_day IS NOT NULL"""
        query = _prepend_ctes(cdm, _build_event_record_ctes(cdm, events), query)
        for event_index, table in sorted(cdm.engine.fetch_rows(query)):
            matches[definitions[event_index]].append(table)
    return dict(matches)


def _prepend_ctes(cdm: CdmSchema, ctes: dict[str, str], query: str) -> str:
    """Prepend `ctes`, and `cdm_tree`, which their descendant concepts come from."""
    tree = cdm.build_select(
        "concept_ancestor", ancestor="ancestor_concept_id", concept_id="descendant_concept_id"
    )
    definitions = (f"{name} AS ({sql})" for name, sql in ({"cdm_tree": tree} | ctes).items())
    return f"WITH {', '.join(definitions)} {query}"


def _build_record_select(cdm: CdmSchema, table: str) -> str:
    concept_column, date_column = RECORD_COLUMNS[table]
    return cdm.build_select(
        table, person="person_id", concept_id=concept_column, on_day=date_column
    )


def _build_event_record_ctes(cdm: CdmSchema, events: TablesByEvent) -> dict[str, str]:
    """Select each event's records from its own tables, so that no other event affects its count."""
    indices_by_table = defaultdict(list)
    for event_index, tables in enumerate(events.values()):
        for table in tables:
            indices_by_table[table].append(str(event_index))
    records = " UNION ALL ".join(
        f"""
        SELECT person, event_index, on_day, '{table}' AS table_name
        FROM ({_build_record_select(cdm, table)}) AS records JOIN event_concepts USING (concept_id)
        WHERE event_index IN ({", ".join(indices)})"""
        for table, indices in indices_by_table.items()
    )
    return _build_descendant_ctes("event", list(events)) | {"event_records": records}


def _build_table_ctes(cdm: CdmSchema, settings: RecordsSettings) -> dict[str, str]:
    return {
        "cdm_people": cdm.build_select("person", person="person_id"),
        "cdm_periods": cdm.build_select(
            "observation_period",
            person="person_id",
            first_day="observation_period_start_date",
            last_day="observation_period_end_date",
        ),
        "cdm_drugs": _build_record_select(cdm, settings.drug_table),
    }


def _build_descendant_ctes(kind: str, definitions: Sequence[ConceptDefinition]) -> dict[str, str]:
    """Expand each drug's or event's concepts to their descendants."""
    rows = ", ".join(
        f"({index}, {concept.id:d})"
        for index, definition in enumerate(definitions)
        for concept in definition.concepts
    )
    return {
        f"{kind}_roots": f"SELECT * FROM (VALUES {rows}) AS roots ({kind}_index, ancestor)",
        f"{kind}_concepts": f"""
            SELECT {kind}_index, ancestor AS concept_id FROM {kind}_roots
            UNION
            SELECT {kind}_index, concept_id FROM {kind}_roots JOIN cdm_tree USING (ancestor)""",
    }


def _build_cohort_ctes(settings: RecordsSettings) -> dict[str, str]:
    """Find each person's first exposure to each drug, and clip the windows to the observation."""
    risk_first, risk_last = settings.risk_days
    control_first, control_last = settings.control_days
    min_days_after = risk_last if settings.full_windows else risk_first
    min_days_before = control_last if settings.full_windows else control_first
    first_date, last_date = settings.period
    return {
        "first_exposures": f"""
            SELECT person, drug_index, min(on_day) AS start_day
            FROM cdm_drugs JOIN drug_concepts USING (concept_id)
            GROUP BY person, drug_index
            HAVING min(on_day) >= {_get_epoch_day(first_date or dt.date.min)}
                AND min(on_day) <= {_get_epoch_day(last_date or dt.date.max)}""",
        "observed_exposures": """
            SELECT f.person, drug_index, start_day,
                start_day - first_day AS days_before, last_day - start_day AS days_after
            FROM first_exposures AS f LEFT JOIN periods AS p
                ON f.person = p.person AND start_day BETWEEN first_day AND last_day""",
        "exposures": f"""
            SELECT person, drug_index, start_day, days_before,
                days_before >= {settings.washout} AS has_washout,
                days_before >= {max(settings.washout, min_days_before)}
                    AND days_after >= {min_days_after} AS is_eligible,
                least(days_after, {risk_last}) AS risk_last,
                least(days_before, {control_last}) AS control_last
            FROM observed_exposures""",
        "cohorts": f"""
            SELECT drug_index, -1 AS event_index, count(*) AS n_users,
                count(days_before) AS n_observed, {_sum_where("has_washout")} AS n_after_washout,
                {_sum_where("is_eligible")} AS n_people,
                {_sum_where("is_eligible", f"risk_last - {risk_first} + 1")} AS days_risk,
                {_sum_where("is_eligible", f"control_last - {control_first} + 1")} AS days_control
            FROM exposures GROUP BY drug_index""",
    }


def _build_event_ctes(settings: RecordsSettings) -> dict[str, str]:
    """Count each person's distinct days with the event in either window."""
    day = "min(on_day) AS on_day" if settings.first_event else "on_day"
    return {
        "event_days": f"""
            SELECT person, event_index, {day} FROM event_records
            {"GROUP BY person, event_index" if settings.first_event else ""}""",
        "window_events": """
            SELECT DISTINCT x.person, drug_index, event_index, on_day - start_day AS days_since
            FROM exposures AS x JOIN event_days AS e ON x.person = e.person
            WHERE is_eligible AND on_day - start_day BETWEEN -control_last AND risk_last""",
        "person_counts": f"""
            SELECT drug_index, event_index,
                {_sum_where(f"days_since >= {settings.risk_days[0]}")} AS n_risk,
                {_sum_where(f"-days_since >= {settings.control_days[0]}")} AS n_control,
                {_sum_where("days_since = 0")} AS n_start
            FROM window_events GROUP BY person, drug_index, event_index""",
    }


def _sum_where(condition: str, value: str = "1") -> str:
    return f"sum(CASE WHEN {condition} THEN {value} ELSE 0 END)"


def _get_epoch_day(date: dt.date) -> int:
    return (date - dt.date(1970, 1, 1)).days
