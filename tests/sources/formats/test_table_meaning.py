"""Which rows are one report, and which columns hold what."""

import io

import pandas as pd
import polars as pl
import pytest

import noxsift as nx
from tests.sources.archives import assert_input_error

LONG_ROWS = "7,warfarin,Rash\n7,aspirin,Rash\n7,aspirin,Fall\n8,digoxin,Fall\n"


@pytest.fixture
def write_csv(tmp_path):
    def write_table(text):
        (path := tmp_path / "reports.csv").write_text(text, encoding="utf-8")
        return path

    return write_table


def list_rows(data, *columns, **options):
    return nx.cases(data, drug_names="written", **options).table.select(columns).rows()


def get_removed_counts(reports):
    return {step.code: step.removed for step in reports.trail if step.removed}


@pytest.mark.parametrize("header", ["VAERS_ID", "ISR", "record_id", "Fallnummer", "Nº de caso"])
def test_usual_id_headers_group_the_rows(write_csv, header):
    assert nx.read(write_csv(f"{header},drug,event\n{LONG_ROWS}")).n_reports == 2


@pytest.mark.parametrize(
    "header", ["USUBJID", "CaseRef", "form no.", "Vorgangsnummer", "Subject", "patient_id", "MRN"]
)
def test_repeating_id_like_column_needs_a_decision(write_csv, header):
    path = write_csv(f"{header},drug,event\n{LONG_ROWS}")
    with assert_input_error("repeated_id", "id_column"):
        nx.read(path)
    assert nx.read(path, id_column=header).n_reports == 2
    assert nx.read(path, id_column="none").n_reports == 4


def test_id_is_recognized_by_its_runs_beside_row_numbers_and_in_a_pandas_index():
    rows = {"drug": ["a", "b"] * 12, "event": "Rash"}
    codes = [f"A-{index // 2}" for index in range(24)]
    exploded = pd.DataFrame({"drug": [["a", "b"], ["a"]], "event": "Rash"}).explode("drug")
    for frame in (
        pl.DataFrame({"Vorgang": codes, **rows}),
        pl.DataFrame({"id": range(24), "case_ref": codes, **rows}),
        exploded,
    ):
        with assert_input_error("repeated_id", "id_column"):
            nx.read(frame)


@pytest.mark.parametrize(
    "text",
    [
        "site_id,drug,event\n1,a,Rash\n1,b,Fall\n",
        "drug,event,lot number,number of drugs,opioid\na,Rash,4,2,1\nb,Fall,4,2,1\n",
        "patient_id,date,drug,event\n1,2024-01-01,a,Rash\n1,2024-03-01,a,Fall\n",
        "patient_id,drugs,event\n1,a;b,Rash\n1,a,Fall\n",
        "patient_id,visit_no,drug,event\n1,1,a,Rash\n1,2,a,Fall\n",
    ],
)
def test_rows_that_are_evidently_reports_are_accepted(write_csv, text):
    assert nx.read(write_csv(text)).n_reports == 2


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("age", ["80", "5"]),
        ("age", ["18-44", "70"]),
        ("age", ["20 months", "20"]),
        ("sex", ["F", "male"]),
        ("patient_id", ["P1", "P2"]),
    ],
)
def test_two_patients_under_one_id_are_rejected(column, cells):
    frame = pl.DataFrame({"id": 1, "site": ["N", "S"], column: cells, "drug": "a", "event": "x"})
    with assert_input_error("conflicting_patients", f"column '{column}'"):
        nx.read(frame)
    assert list_rows(frame, "report_id", id_column="site,id") == [("N/1",), ("S/1",)]


def test_spellings_unknowns_and_a_birthday_are_no_conflict():
    frame = pl.DataFrame(
        {
            "id": 1,
            "age": ["999", "64", "65.0", None],
            "sex": ["U", "F", "female", None],
            "drug": "a",
        }
    )
    assert list_rows(frame, "age", "sex") == [("64", "F")]
    assert nx.read(frame, age_column="none", sex_column="none").attributes == ["report_id"]


def test_parts_of_a_composite_id_stay_apart():
    frame = pl.DataFrame({"site": ["a/b", "a"], "id": ["c", "b/c"], "drug": "x"})
    assert nx.read(frame, id_column="site,id").n_reports == 2


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (["primaryid", "caseid", "caseversion"], {}),
        (["primaryid", "caseid", "caseversion"], {"id_column": "primaryid"}),
        (["primaryid", "caseid"], {}),
        (["caseid", "caseversion"], {}),
        (["caseid", "revision"], {"version_column": "revision"}),
    ],
)
def test_only_the_latest_version_of_a_case_counts(columns, options):
    frame = pl.DataFrame(
        {
            "primaryid": ["1010", "109", "201", "1010", "102"],
            "caseid": ["10", "10", "20", "10", "10"],
            "caseversion": ["10", "9", "1", "10", "2"],
            "revision": ["v10", "v9", None, "v10", "v2"],
            "age": [71, 17, 30, 71, 17],
            "drug": ["a", "a", "c", "b", "a"],
            "event": ["Bleed", "Rash", "Fall", "Bleed", "Rash"],
        }
    ).select(*columns, "age", "drug", "event")
    expected = [(71, ["a", "b"], ["Bleed"]), (30, ["c"], ["Fall"])]
    assert list_rows(frame, "age", "drugs", "events", **options) == expected
    reports = nx.read(frame, **options)
    assert (reports.trail[0].reports, get_removed_counts(reports)) == (
        4,
        {"superseded_versions": 2},
    )


@pytest.mark.parametrize("versions", [[None, "1"], ["initial", "follow-up"], ["1.1", "1.10"]])
def test_versions_without_an_order_are_rejected(versions):
    frame = pl.DataFrame({"id": 1, "version": versions, "drug": "a", "event": ["E1", "E2"]})
    with assert_input_error("invalid_version", "version_column"):
        nx.read(frame)
    assert list_rows(frame, "events", version_column="none") == [(["E1", "E2"],)]


@pytest.mark.parametrize(
    "text",
    [
        "Fall-Nr.;Alter;Geschlecht;Schwerwiegend;Arzneimittel;Nebenwirkung\n"
        "1;70 Jahre;w;ja;a;x\n2;20 Monate;männlich;nein;a;keine\n3;k.A.;unbekannt;;keine;x\n",
        "N° de cas;Âge;Sexe;Grave;Médicament;Effet indésirable\n"
        "1;70 ans;F;oui;a;x\n2;20 mois;H;non;a;Aucun\n3;inconnu;inconnu;;néant;x\n",
        "Numero de caso;Edad;Sexo;Grave;Fármaco;Reacción adversa\n"
        "1;70 años;M;sí;a;x\n2;20 meses;H;no;a;ninguna\n3;;desconocido;;ninguno;x\n",
    ],
)
def test_german_french_and_spanish_tables(write_csv, text):
    path = write_csv(text.replace(";x\n", ";Rash\n", 1).replace(";x\n", ";Sturz\n"))
    assert list_rows(path, "drugs", "events") == [(["a"], ["Rash"]), (["a"], []), ([], ["Sturz"])]
    header = text.split(";")[1]
    for options, expected in (
        ({"sex": "female", "age": "65+", "serious": True}, "1"),
        ({"sex": "male", "where": f"{header}<2"}, "2"),
        ({"sex": "unknown", "where": "age=unknown"}, "3"),
    ):
        assert nx.read(path, **options).read_attribute("report_id").to_list() == [expected]


def test_first_tier_headers_take_precedence_and_the_rest_are_named(write_csv):
    path = write_csv(
        "report_id,record_id,Drug 1,Drug 1 (dose),Drug 2 (if any),Other drugs,event,Side effect\n"
        "1,9,a,5 mg,b,c,Rash,itchy\n2,9,a,,,,Fall,\n"
    )
    result = nx.cases(path, drug_names="written")
    assert result.table["drugs"].to_list() == [["a", "b"], ["a"]]
    warnings = result.find_messages("name_columns_unused")
    assert [warning.values["columns"] for warning in warnings] == [["Other drugs"], ["Side effect"]]
    (choice,) = result.find_messages("columns_chosen")
    assert {"record_id", "Drug 1 (dose)"} < {*choice.values["other_columns"]}


@pytest.mark.parametrize(
    "text",
    [
        "Pt,Drug,Side effect\nJo Smith,a,Rash\n",
        "PT,Drug,Problem\nJo Smith,a,Rash\n",
        "id,drug,Pt.,Problem\n1,a,Jo Smith,Rash\n",
        "id,drug,PT,bleeding\n1,a,12.5,1\n",
    ],
)
def test_patients_and_prothrombin_times_are_not_events(write_csv, text):
    with assert_input_error("ambiguous_column", "event_column"):
        nx.read(write_csv(text))


def test_weights_are_converted_to_kilograms():
    frame = pl.DataFrame({"weight": [150, 80, 90], "wt_cod": ["LBS", "KG", None], "drug": "a"})
    reports = nx.read(frame, where="weight>70")
    assert (reports.n_reports, get_removed_counts(reports)["unit_unknown"]) == (1, 1)


def test_skipped_rows_are_in_the_attrition_record(write_csv):
    reports = nx.read(write_csv(f"Ward 3\nid,drug,event\n{LONG_ROWS}Total,4,4\n"))
    assert [(step.code, step.removed) for step in reports.trail[1:]] == [("rows_skipped", 1)] * 2


def test_empty_reports_count_in_a_cohort_but_not_after_a_failed_join():
    def read_table(eventless_count, filler):
        rows = [("a", "Rash")] * 30 + [("a", "")] * eventless_count + [(filler, filler)] * 70
        text = "".join(f"{index},{drug},{event}\n" for index, (drug, event) in enumerate(rows))
        return nx.read(pl.read_csv(io.StringIO(f"id,drug,event\n{text}")))

    assert get_removed_counts(read_table(0, "")) == {"empty_reports": 70}
    assert (read_table(20, "").n_reports, read_table(0, "none").n_reports) == (120, 100)


def test_rare_names_survive_the_sampled_vocabulary():
    names = [f"n{index}" if index % 1001 == 1 else "common" for index in range(210_000)]
    reports = nx.read(pl.DataFrame({"drug": "a", "event": names}))
    assert [reports.terms.names[code] for code in reports.events.collect()["event"]] == names
