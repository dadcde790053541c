"""Events are counted in the tables of their domains, and a zero count always has its reason."""

import datetime as dt

import polars as pl
import pytest

import noxsift as nx
from tests.input_checks import assert_input_error
from tests.result_checks import extract_disclosed_text

EXPOSURE_DATE, PERSON_COUNT = dt.date(2020, 1, 1), 12
# Name: domain, table, concept column, date column. The columns are those of CDM 5.4.
EVENTS = {
    "Delirium": "Condition condition_occurrence condition_concept_id condition_start_date",
    "Fall": "Observation observation observation_concept_id observation_date",
    "Transfusion": "Procedure procedure_occurrence procedure_concept_id procedure_date",
    "Troponin": "Measurement measurement measurement_concept_id measurement_date",
    "Pacemaker": "Device device_exposure device_concept_id device_exposure_start_date",
    "Admission": "Visit visit_occurrence visit_concept_id visit_start_date",
    "Biopsy": "Specimen specimen specimen_concept_id specimen_date",
}
CONCEPTS = [
    *((name, layout.split()[0], "S") for name, layout in EVENTS.items()),
    ("zolpidem", "Drug", "S"),
    ("Injury", "Condition", "S"),
    ("Accidents", "Condition", "C"),
    ("Unrecorded", "Condition", "S"),
    ("Female", "Gender", "S"),
]
IDS = {name: index for index, (name, *_) in enumerate(CONCEPTS, 1)}
DESCENDANTS = [("Injury", "Delirium"), ("Injury", "Fall"), ("Accidents", "Fall")]


def build_records(concept_id, concept_column, date_column, person_days):
    rows = [(person, concept_id, EXPOSURE_DATE + dt.timedelta(day)) for person, day in person_days]
    return pl.DataFrame(rows, ["person_id", concept_column, date_column], orient="row")


@pytest.fixture(scope="module")
def tables():
    """The event with id n is in n people on day 5, and in person 0 on day -n."""
    people = pl.DataFrame({"person_id": range(PERSON_COUNT)})
    first_days = [(person, 0) for person in range(PERSON_COUNT)]
    tables = {
        "person": people,
        "observation_period": people.with_columns(
            observation_period_start_date=dt.date(2018, 1, 1),
            observation_period_end_date=dt.date(2022, 1, 1),
        ),
        "drug_era": build_records(
            IDS["zolpidem"], "drug_concept_id", "drug_era_start_date", first_days
        ),
        "concept": pl.DataFrame(
            CONCEPTS, ["concept_name", "domain_id", "standard_concept"], orient="row"
        ).with_columns(concept_id=pl.Series(list(IDS.values()))),
        "concept_ancestor": pl.DataFrame(
            [(IDS[ancestor], IDS[descendant]) for ancestor, descendant in DESCENDANTS],
            ["ancestor_concept_id", "descendant_concept_id"],
            orient="row",
        ),
    }
    for name, layout in EVENTS.items():
        _, table, *columns = layout.split()
        person_days = [*((person, 5) for person in range(IDS[name])), (0, -IDS[name])]
        tables[table] = build_records(IDS[name], *columns, person_days)
    return tables


def drop_table(tables, name):
    return {key: table for key, table in tables.items() if key != name}


def clear_table(tables, name):
    return tables | {name: tables[name].clear()}


def get_counts(result):
    return result.table.select("event", "events_risk", "events_control", "event_tables").rows()


def test_each_event_is_counted_in_the_tables_of_its_domains(load_cdm, tables):
    concept_sets = pl.DataFrame({"name": "Any", "concept": ["Fall", "Transfusion"]})
    events = [*EVENTS, "Injury", "Accidents", "Any"]
    result = nx.records(
        **load_cdm(tables), drug="zolpidem", event=events, concept_sets=concept_sets
    )
    assert get_counts(result) == [
        *((name, IDS[name], 1, layout.split()[1]) for name, layout in EVENTS.items()),
        # A day that two tables record counts once.
        ("Injury", 2, 2, "condition_occurrence observation"),
        ("Accidents", 2, 1, "observation"),
        ("Any", 3, 2, "observation procedure_occurrence"),
    ]
    notes = result.table.drop_nulls("note").select("event", "note").rows()
    assert notes == [("Troponin", "counts measurements whatever their result")]
    assert not [message for message in result.messages if message.severity == "warning"]


def test_first_event_is_the_first_in_any_table(write_cdm, tables):
    result = nx.records(write_cdm(tables), drug="zolpidem", event="Injury", first_event=True)
    assert get_counts(result)[0][1:3] == (1, 1)


def test_condition_era_replaces_only_the_table_of_conditions(write_cdm, tables):
    eras = build_records(1, "condition_concept_id", "condition_era_start_date", [(7, 9)])
    directory = write_cdm(drop_table(tables, "condition_occurrence") | {"condition_era": eras})
    result = nx.records(directory, drug="zolpidem", event="Injury", event_table="condition_era")
    assert get_counts(result) == [("Injury", 3, 1, "condition_era observation")]
    assert get_counts(nx.records(directory, drug="zolpidem", event="Fall"))[0][1] == 2
    with pytest.raises(nx.InputError, check=lambda error: error.parameter == "event_table"):
        nx.records(directory, drug="zolpidem", event="Injury")


@pytest.mark.parametrize(
    ("remove", "code"), [(drop_table, "cdm_table_missing"), (clear_table, "cdm_table_empty")]
)
def test_unavailable_event_table_is_rejected_or_noted(load_cdm, tables, remove, code):
    options = {**load_cdm(remove(tables, "observation")), "drug": "zolpidem"}
    concept_sets = pl.DataFrame({"name": "Any", "concept": ["Delirium", "Fall"]})
    for event in ("Accidents", "Any"):
        with assert_input_error(code, table="observation"):
            nx.records(**options, event=event, concept_sets=concept_sets)
    result = nx.records(**options, event=["Fall", "Injury"], skip_unknown=True)
    assert get_counts(result) == [("Injury", 1, 1, "condition_occurrence")]
    assert result.table["note"].item() == "incomplete: no rows in observation"
    assert "observation" in result.tables["concepts"].filter(asked="Fall")["problem"].item()
    assert "omit the descendant concepts" in extract_disclosed_text(result.to_html())


@pytest.mark.parametrize("file_format", ["parquet", "header only", "zero bytes"])
@pytest.mark.parametrize(
    "name",
    ["person", "observation_period", "drug_era", "concept", "concept_ancestor", "observation"],
)
def test_empty_table_is_named(write_cdm, tables, name, file_format):
    directory = write_cdm(drop_table(tables, name))
    if file_format == "parquet":
        tables[name].clear().write_parquet(directory / f"{name}.parquet")
    else:
        text = tables[name].clear().write_csv(include_header=file_format == "header only")
        (directory / f"{name}.csv").write_text(text)
    with assert_input_error("cdm_table_empty", table=name):
        nx.records(directory, drug="zolpidem", event="Fall")


def test_zero_counts_are_explained_and_misplaced_records_are_counted(load_cdm, tables):
    # The vocabulary of this database is newer than its records: Fall was a condition.
    columns = tables["condition_occurrence"].columns
    falls = tables["observation"].select(pl.nth(i).alias(name) for i, name in enumerate(columns))
    shift_date = pl.col("procedure_date").dt.offset_by("1y")
    database = load_cdm(
        tables
        | {
            "condition_occurrence": falls,
            "observation": tables["observation"].with_columns(
                observation_concept_id=pl.lit(99, pl.Int64)
            ),
            "procedure_occurrence": tables["procedure_occurrence"].with_columns(shift_date),
        }
    )
    result = nx.records(**database, drug="zolpidem", event=["Fall", "Transfusion", "Unrecorded"])
    assert get_counts(result)[0] == ("Fall", 2, 1, "condition_occurrence")
    notes = [None, "no events in either window", "the event is never recorded"]
    assert result.table["note"].to_list() == notes
    for code, event in (("events_in_other_domain", "Fall"), ("events_not_recorded", "Unrecorded")):
        [warning] = result.find_messages(code)
        assert warning.values["events"] == [event]


def test_name_of_no_event_domain_or_of_several_is_rejected(write_cdm, tables):
    concepts = tables["concept"].with_columns(pl.col("concept_name").replace("Biopsy", "Troponin"))
    directory = write_cdm(tables | {"concept": concepts})
    with assert_input_error("unresolved_concepts") as caught:
        nx.records(directory, drug="zolpidem", event=["Female", "zolpidem", "Troponin"])
    codes = [problem.code for problem in caught.value.message.values["problems"]]
    assert codes == ["concept_wrong_domain", "concept_wrong_domain", "concept_ambiguous"]


def test_postgres_finds_materialized_views(postgres, tables):
    import psycopg

    url, load_tables = postgres
    source_schema, view_schema = load_tables(tables), load_tables({})
    with psycopg.connect(url, autocommit=True) as connection:
        for name in tables:
            kind = "VIEW" if name == "person" else "MATERIALIZED VIEW"
            query = f'SELECT * FROM "{source_schema}".{name}'
            connection.execute(f'CREATE {kind} "{view_schema}".{name} AS {query}')
    result = nx.records(url, schema=view_schema, drug="zolpidem", event="Injury")
    assert get_counts(result) == [("Injury", 2, 2, "condition_occurrence observation")]


def test_gibleed_admissions_equal_a_direct_count(shared):
    directory = shared / "data/omop-cdm/gibleed"
    eras, visits = (
        pl.read_parquet(directory / f"{name}.parquet").rename(str.lower)
        for name in ("drug_era", "visit_occurrence")
    )
    starts = eras.filter(drug_concept_id=1118084).group_by("person_id")
    starts = starts.agg(start=pl.min("drug_era_start_date").cast(pl.Date))
    days = (pl.col("visit_start_date").cast(pl.Date) - pl.col("start")).dt.total_days()
    person_days = starts.join(visits, "person_id").select("person_id", day=days).unique()
    expected = [person_days["day"].is_between(*window).sum() for window in ((1, 30), (-30, -1))]
    result = nx.records(directory, drug="celecoxib", event="Inpatient Visit")
    assert get_counts(result) == [("Inpatient Visit", *expected, "visit_occurrence")]
    assert expected[0] > 0
    with assert_input_error("cdm_table_missing", table="observation"):
        nx.records(directory, drug="celecoxib", event="Burn injury")
