"""`records` on a million people: its time against a query per pair, and its interval coverage."""

import polars as pl

import noxsift as nx
from benchmarks.evidence_inputs import get_database
from benchmarks.harness import print_row, time_call

_SINGLE_PAIR_QUERY = """
    WITH starts AS (
        SELECT person_id, min(drug_era_start_date) AS start FROM drug_era
        JOIN concept_ancestor ON drug_concept_id = descendant_concept_id
        WHERE ancestor_concept_id = $drug GROUP BY ALL
    ), cohort AS (
        SELECT person_id, start, observation_period_end_date AS last FROM starts
        JOIN observation_period USING (person_id)
        WHERE start - observation_period_start_date >= 183 AND start < observation_period_end_date
    ), events AS (
        SELECT DISTINCT person_id, condition_start_date AS day FROM condition_occurrence
        JOIN concept_ancestor ON condition_concept_id = descendant_concept_id
        WHERE ancestor_concept_id = $event
    )
    SELECT count_if(day - start BETWEEN 1 AND 30 AND day <= last),
        count_if(start - day BETWEEN 1 AND 30)
    FROM cohort JOIN events USING (person_id)
"""


def measure_single_pair_query(directory, table):
    """Return the seconds that a plain query takes for one pair. It must give the same counts."""
    import duckdb

    connection, sample = duckdb.connect(), table[::80].to_dicts()
    for path in directory.glob("*.parquet"):
        connection.read_parquet(str(path)).create_view(path.stem)

    def query_sample():
        for pair in sample:
            ids = {kind: int(pair[f"{kind}_concepts"]) for kind in ("drug", "event")}
            counts = connection.execute(_SINGLE_PAIR_QUERY, ids).fetchone()
            assert counts == (pair["events_risk"], pair["events_control"])

    return time_call(query_sample, 1) / len(sample)


def run_benchmark():
    directory = get_database(1_000_000)
    table = nx.records(directory, pairs=directory / "pairs.csv").table
    seconds = time_call(lambda: nx.records(directory, pairs=directory / "pairs.csv"), 1)
    baseline = (
        f"a query per pair: {400 * measure_single_pair_query(directory, table):.0f} s, from 5"
    )
    print_row("1,000,000 people, 400 pairs, from Python", f"{seconds:.2g} s", baseline)
    true_ratios = pl.read_csv(directory / "pairs.csv")["ratio"]
    coverage = true_ratios.is_between(table["rate_ratio_lower"], table["rate_ratio_upper"]).mean()
    print_row("intervals that cover the true ratio", f"{coverage:.1%}", "95%")
