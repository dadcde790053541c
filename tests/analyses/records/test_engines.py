"""One suite for DuckDB, PostgreSQL and Spark, and the tests specific to each server."""

import socket
import traceback
from collections import defaultdict
from urllib.parse import urlsplit

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import noxsift as nx
from noxsift.analyses.records.engines import open_database
from noxsift.analyses.records.engines.spark import summarize_spark_error
from noxsift.analyses.records.settings import DatabaseOptions

COUNTS = ["n_people", "events_risk", "days_risk", "events_control", "days_control", "events_start"]
SQL_METACHARACTERS = "Rash'); DROP TABLE person; -- \\ ${x} :name0 {y} %(name0)s"
DRUGS = {"painkillers": {11, 12}, "ASPIRIN": {11}, "St John's wort 100%": {12}, "13": {13}}
EVENTS = {
    "20": {20, 21},
    "Bleeding, gastric": {21},
    "MÉNIÈRE'S disease": {22},
    SQL_METACHARACTERS: {23},
}


def count_day_by_day(
    tables, drugs, events, risk, control, washout, full_windows, first_event, period
):
    """Compute the COUNTS of one pair from sets of days, independently of the SQL query."""

    def get_rows(name):
        return tables[name].with_columns(pl.col(pl.Date).cast(pl.Int32)).drop_nulls().rows()

    def collect_days(table, concepts):
        days = defaultdict(set)
        for person, concept, day in get_rows(table):
            if concept in concepts:
                days[person].add(day)
        return days

    observed_days = defaultdict(set)
    for person, first, last in get_rows("observation_period"):
        observed_days[person] |= set(range(first, last + 1))
    exposure_days = collect_days("drug_era", drugs)
    event_days = collect_days("condition_occurrence", events)
    totals = [0] * 6
    for person in set(tables["person"]["person_id"]) & set(exposure_days):
        first = last = start = min(exposure_days[person])
        while first - 1 in observed_days[person]:
            first -= 1
        while last + 1 in observed_days[person]:
            last += 1
        after = {start + day for day in risk if start + day <= last}
        before = {start - day for day in control if start - day >= first}
        is_complete = len(after) == len(risk) and len(before) == len(control)
        is_eligible = (
            start in observed_days[person] and start in period and start - first >= washout
        )
        if is_eligible and after and before and (is_complete or not full_windows):
            days = set(sorted(event_days[person])[:1]) if first_event else event_days[person]
            counts = (
                1,
                len(days & after),
                len(after),
                len(days & before),
                len(before),
                start in days,
            )
            totals = [total + count for total, count in zip(totals, counts, strict=True)]
    return tuple(totals)


@pytest.mark.parametrize(
    ("options", "design"),
    [
        ({}, (range(1, 31), range(1, 31), 183, False, False, range(10**6))),
        (
            {"risk_window": "0-90", "control_window": "15-200", "washout": 0, "from_": 2011}
            | {"to": "2012-02-01", "first_event": True},
            (range(91), range(15, 201), 0, False, True, range(14975, 15372)),
        ),
        (
            {"risk_window": "8-120", "control_window": "0-60", "washout": 9, "full_windows": True},
            (range(8, 121), range(61), 9, True, False, range(10**6)),
        ),
    ],
)
def test_counts_equal_a_day_by_day_count(load_cdm, cdm_tables, options, design):
    result = nx.records(**load_cdm(cdm_tables), drug=list(DRUGS), event=list(EVENTS), **options)
    expected = [
        count_day_by_day(cdm_tables, drugs, events, *design)
        for drugs in DRUGS.values()
        for events in EVENTS.values()
    ]
    assert result.table.select(COUNTS).rows() == expected
    assert result.table["events_risk"].sum() > 50


def test_gibleed_runs_despite_its_defects(load_cdm, shared):
    names = ["person", "observation_period", "drug_exposure", "condition_occurrence", "concept"]
    directory = shared / "data/omop-cdm/gibleed"
    tables = {
        name: pl.read_parquet(directory / f"{name}.parquet")
        for name in [*names, "concept_ancestor"]
    }
    table = nx.records(
        **load_cdm(tables), drug=["celecoxib", 1124300], event=192671, drug_table="drug_exposure"
    ).table
    assert table.select("drug", *COUNTS).rows() == [
        ("celecoxib", 1800, 113, 53909, 0, 54000, 0),
        ("Diclofenac", 830, 46, 24893, 0, 24900, 0),
    ]
    assert table["log_estimate"].null_count() == 2
    assert table["rate_ratio_lower"].min() > 10


def test_missing_table_or_column_is_named(load_cdm, cdm_tables):
    incomplete = {name: table for name, table in cdm_tables.items() if name != "drug_era"}
    with pytest.raises(nx.InputError, match="no table drug_era") as caught:
        nx.records(**load_cdm(incomplete), drug=11, event=20)
    assert (caught.value.code, caught.value.parameter) == ("cdm_table_missing", "drug_table")
    renamed = cdm_tables | {"person": cdm_tables["person"].rename({"person_id": "id"})}
    with pytest.raises(nx.InputError, match="the table person has no column person_id"):
        nx.records(**load_cdm(renamed), drug=11, event=20)


def test_all_unknown_concepts_are_reported_at_once(load_cdm, cdm_tables):
    with pytest.raises(nx.InputError) as caught:
        nx.records(**load_cdm(cdm_tables), drug=["Asprin", 14, 20], event=["twin", 777])
    problems = {
        problem.values["text"]: problem for problem in caught.value.message.values["problems"]
    }
    assert {text: problem.code for text, problem in problems.items()} == {
        "Asprin": "concept_not_found",
        "14": "concept_not_standard",
        "20": "concept_wrong_domain",
        "twin": "concept_ambiguous",
        "777": "concept_not_found",
    }
    for detail in ("mean 'Aspirin'", "domain Condition", "(24, 25)"):
        assert detail in str(caught.value)


def test_invalid_date_is_rejected(load_cdm, cdm_tables):
    dates = cdm_tables["drug_era"]["drug_era_start_date"].cast(pl.String).scatter(5, "2011-13-45")
    with pytest.raises(nx.InputError, match=r"drug_era_start_date.*2011-13-45"):
        nx.records(
            **load_cdm(cdm_tables | {"drug_era": cdm_tables["drug_era"].with_columns(dates)}),
            drug=11,
            event=20,
        )


@pytest.mark.parametrize("corrupt_id", ["1.008", "1.23457E+11"])
def test_id_reformatted_by_a_spreadsheet_is_rejected(load_cdm, cdm_tables, corrupt_id):
    ids = cdm_tables["drug_era"]["person_id"].cast(pl.String).scatter(5, corrupt_id)
    eras = cdm_tables["drug_era"].with_columns(ids, drug_concept_id=pl.lit("1.1e+01"))
    with pytest.raises(nx.InputError, match="a fraction"):
        nx.records(**load_cdm(cdm_tables | {"drug_era": eras}), drug=11, event=20)


def test_subset_of_pairs_gets_the_same_counts(load_cdm, cdm_tables):
    database = load_cdm(cdm_tables)
    all_pairs = nx.records(**database, drug=[10, 11, 12], event=[20, 21, 22]).table
    subset = pl.DataFrame({"drug": [10, 11, 12], "event": [20, 21, 22]})
    assert_frame_equal(nx.records(**database, pairs=subset).table, all_pairs[::4])


def test_spark_reads_csv_and_restores_the_session(spark, write_cdm, cdm_tables, tmp_path):
    options = {"drug": 10, "event": ["Bleeding, gastric", 22], "source": "claims"}
    directory = write_cdm(cdm_tables, ".csv", separator=";", date_format="%d/%m/%Y")
    for path in directory.iterdir():
        (tmp_path / path.name).write_bytes(path.read_text("utf-8").encode("utf-16"))
    for cdm, encoding in ((directory, None), (tmp_path, "utf-16")):
        result = nx.records(cdm, engine="spark", encoding=encoding, **options)
        assert_frame_equal(result.table, nx.records(write_cdm(cdm_tables), **options).table)
    assert spark.conf.get("spark.sql.ansi.enabled") == "false"
    assert spark.sql("SHOW VIEWS").count() == 0


def test_spark_error_of_several_stages_gives_the_first_cause():
    text = "[STAGE_MATERIALIZATION_MULTIPLE_FAILURES] Multiple failures (2): \n  cause\n  a row"
    assert summarize_spark_error(RuntimeError(text)) == "cause"


def test_spark_reads_its_catalog(spark, write_cdm, cdm_tables, tmp_path):
    spark.sql("CREATE DATABASE claims")
    for name, table in cdm_tables.items():
        table.write_parquet(path := tmp_path / f"{name}.parquet")
        spark.catalog.createTable(f"claims.{name}", str(path))
    options = {"drug": 10, "event": 20, "source": "claims"}
    result = nx.records(spark, schema="claims", **options)
    assert_frame_equal(result.table, nx.records(write_cdm(cdm_tables), **options).table)
    with pytest.raises(nx.InputError, match=r"'absent'.*no table person"):
        nx.records("absent", engine="spark", **options)


@pytest.fixture
def closed_port():
    """A port of our own on which nothing listens."""
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield reserved_socket.getsockname()[1]


def test_unreachable_spark_master_is_named(spark, write_cdm, cdm_tables, closed_port):
    master = f"spark://127.0.0.1:{closed_port}"
    with pytest.raises(nx.InputError, match=f"{master} cannot be reached"):
        nx.records(write_cdm(cdm_tables), engine="spark", master=master, drug=11, event=20)


def test_session_started_by_records_is_stopped(spark, write_cdm, cdm_tables):
    # The last of Spark's tests, since it ends the session that they share.
    spark.stop()
    with open_database(write_cdm(cdm_tables), DatabaseOptions(engine="spark", threads=1)) as engine:
        assert engine.fetch_rows(f"SELECT count(*) FROM {engine.require_table('concept').sql}") == [
            (11,)
        ]
    assert type(spark).getActiveSession() is None


def test_postgres_is_opened_for_reading_only(postgres):
    with (
        pytest.raises(nx.InputError, match="read-only transaction"),
        open_database(postgres[0], DatabaseOptions()) as engine,
    ):
        engine.fetch_rows("CREATE TABLE written (x INT)")


def test_postgres_never_guesses_between_schemas(postgres, cdm_tables):
    url, load_tables = postgres
    patients = load_tables(
        {name: table for name, table in cdm_tables.items() if "concept" not in name}
    )
    complete = load_tables(cdm_tables)
    with pytest.raises(nx.InputError, check=lambda error: error.code == "cdm_schema_ambiguous"):
        nx.records(url, drug=11, event=20)
    with pytest.raises(nx.InputError, check=lambda error: error.parameter == "vocabulary_schema"):
        nx.records(url, schema=patients, drug=11, event=20)
    result = nx.records(url, schema=patients, vocabulary_schema=complete, drug=11, event=20)
    assert result.table["n_people"].item() > 0


def test_no_password_reaches_a_result(postgres, cdm_tables, noxsift, tmp_path):
    url, load_tables = postgres
    output_paths = [tmp_path / f"rates.{kind}" for kind in ("json", "html", "csv")]
    options = ["--schema", load_tables(cdm_tables), "--drug", 11, "--event", 20]
    completed = noxsift("records", url, *options, *(f"--out={out}" for out in output_paths))
    assert completed.status == 0
    disclosed = completed.out + completed.err + "".join(out.read_text() for out in output_paths)
    assert urlsplit(url).password not in disclosed


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("postgresql://tester:sesame@127.0.0.1:{closed}/x", "cannot be reached"),
        ("postgresql://127.0.0.1:{closed}/x?user=tester&password=sesame", "cannot be reached"),
        ("host=127.0.0.1 port={closed} password=sesame", "cannot be reached"),
        ("postgresql://tester:sesame@127.0.0.1:{open}/postgres", "authentication failed"),
        ("postgresql://tester:sesame%zz@127.0.0.1:{closed}/x", "cannot be parsed"),
        ("postgresql://tester:open@sesame@127.0.0.1:{closed}/x", "cannot be parsed"),
        ("postgresql://tester:sesame/1@127.0.0.1:{closed}/x", "cannot be parsed"),
        ("postgresql://127.0.0.1:{closed}/x?password=open&sesame", "cannot be parsed"),
        ("mysql://tester:sesame@127.0.0.1:{closed}/x", "not a database"),
    ],
)
def test_no_password_reaches_a_message(postgres, closed_port, template, cause):
    url = template.format(closed=closed_port, open=urlsplit(postgres[0]).port)
    with pytest.raises(nx.InputError, match=cause) as caught:
        nx.records(url, drug=11, event=20)
    assert "sesame" not in "".join(traceback.format_exception(caught.value))
