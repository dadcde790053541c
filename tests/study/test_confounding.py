"""Strata, roles, flags and repeated patients in a dossier."""

import tomllib
from types import SimpleNamespace

import polars as pl
import pytest

import noxsift as nx
from noxsift.study.context import Candidate
from noxsift.study.ranking import classify_candidate
from noxsift.study.validation import read_config
from tests.result_checks import extract_disclosed_text
from tests.study.datasets import run_study

STUDY = 'data = "reports.parquet"\nevent = "Apnoea"\ninclude_cases = true\ntop = 0\n'
OPTIONS = {"event": "Apnoea", "drug_names": "written"}
SECTIONS = '\n[vocabulary]\ndrug_names = "written"\n[adjust]\n'


def build_reports():
    """Only `cause` causes apnoea, which is common in infants. One patient took `rare` 9 times."""
    default = {"age": 40.0, "role": "suspect", "indication": "Pain"}
    groups = [
        ("vaccine", 90, 300, {"age": 0.2}),
        ("drops", 18, 60, {"age": 0.2}),
        ("cause", 20, 60, {}),
        ("cause", 14, 40, {"role": "concomitant"}),
        ("antidote", 20, 40, {"indication": "Apnoea"}),
        ("rare", 9, 9, {"patient_id": "frequent"}),
        *((f"filler{letter}", 3, 300, {}) for letter in "abcdefghijkl"),
    ]
    other_events = ["Rash", "Cough", "Fever", "Nausea", "Fall"]
    rows = [
        {"drug": drug, "event": "Apnoea" if index < case_count else other_events[index % 5]}
        | {"report_id": f"{drug}{case_count}-{index}", "patient_id": None}
        | (default | values)
        for drug, case_count, report_count, values in groups
        for index in range(report_count)
    ]
    return pl.DataFrame(rows, infer_schema_length=None)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("confounding")
    build_reports().write_parquet(directory / "reports.parquet")
    (directory / "labels.csv").write_text("drug,event\ncause,Apnoea\nvaccine,Fever\n")
    return directory


@pytest.fixture(scope="module")
def result(directory):
    keys = 'labels = "labels.csv"\ncandidates = ["cause"]'
    result = run_study(directory, STUDY + keys + SECTIONS + "[selection]\nall_visits = true")
    assert result.diagnostics["failed"] == {}
    return result


@pytest.fixture(scope="module")
def text(result, directory):
    return " ".join(
        extract_disclosed_text((directory / "out/index.html").read_text("utf-8")).split()
    )


def test_age_indication_and_repeated_patients_give_no_signal(result):
    rows = result.table.rows_by_key("candidate", named=True, unique=True)
    assert result.table.filter(standing="signal")["candidate"].to_list() == ["cause"]
    assert (rows["antidote"]["rank"], rows["antidote"]["standing"]) == (2, "flagged")
    assert (rows["vaccine"]["standing"], rows["vaccine"]["flags"]) == ("no signal", ["crude_only"])
    assert rows["vaccine"]["ror"] == pytest.approx(1) and rows["vaccine"]["ror_crude_lower"] > 5
    assert (rows["rare"]["n_cases"], rows["rare"]["n_patients"]) == (9, 1)
    assert (rows["rare"]["standing"], rows["rare"]["flags"]) == ("no signal", ["few_patients"])
    assert [rows[name]["labelled"] for name in ("cause", "vaccine", "rare")] == [True, False, None]


def test_both_counts_of_a_pair_are_labelled(result, text):
    row = result.table.select("n_cases", "roles", "n_cases_any_role").row(0)
    assert row == (20, "suspect", 34)
    assert "20 cases in 60 exposed reports as suspect (20 patients), and 34 in any role" in text


def test_the_dossier_starts_with_what_was_adjusted_for_and_counted(text):
    first_screen = text[: text.index("Order:")]
    for statement in (
        "Adjusted for Age; co-medication, in the adjusted ratio.",
        "Not adjusted for Sex, calendar year,",
        "Every visit counts as a case",
        "1 only with repeated patients",
    ):
        assert statement in first_screen


def test_shared_keys_reach_every_step_and_its_cache_key(result, directory):
    run_study(directory, STUDY + SECTIONS, out="keys")
    crude = run_study(directory, STUDY + 'strata = "none"' + SECTIONS, out="keys")
    for name, analysis in {"screen": nx.screen, "adjust": nx.adjust}.items():
        expected = analysis(directory / "reports.parquet", strata="none", **OPTIONS)
        assert crude.tables[name].equals(expected.table)
    assert crude.table.filter(candidate="vaccine")["standing"].item() == "signal"
    methods = (directory / "keys/methods.txt").read_text("utf-8")
    assert "without strata" in methods and "Only each patient's first visit counts" in methods


def test_new_writes_the_shared_keys_and_a_section_overrides_them(directory):
    options = {"strata": "age", "age_bands": "0,1", "labels": directory / "labels.csv"}
    data, path = directory / "reports.parquet", directory / "new.toml"
    with pytest.raises(nx.InputError) as error:
        nx.study.new(data, event="Apnoea", out=path, strata="ward")
    assert error.value.parameter == "strata"
    nx.study.new(data, event="Apnoea", out=path, **options)
    text = path.read_text("utf-8")
    assert tomllib.loads(text)["labels"] == "labels.csv"
    path.write_text(text.replace("[cocktails]", '[cocktails]\nstrata = "none"\n#'), "utf-8")
    config = read_config(path)
    assert config.get_options("adjust")["strata"] == config.get_options("regress")["covariates"]
    assert config.get_options("cocktails")["strata"] == ("none",)
    assert config.get_options("cocktails")["age_bands"] == "0,1"


@pytest.mark.parametrize(
    ("status", "verdict", "p_value", "expected"),
    [
        ("kept", None, 0.001, "finding"),
        ("cleared", None, 0.001, "explained away"),
        (None, "explained by b", 0.001, "explained away"),
        (None, None, None, "no signal"),
        (None, "more than additive", None, "finding"),
    ],
)
def test_a_confounded_or_untested_row_is_no_finding(status, verdict, p_value, expected):
    adjusted = {"signal": status == "kept", "converged": True, "status": status}
    finding = {"p_adjusted": p_value, "verdict": verdict, "flags": []}
    evidence = SimpleNamespace(
        study=SimpleNamespace(question=SimpleNamespace(is_event_study=True)),
        get_rows=lambda _: ({}, adjusted, finding),
        get_flags=lambda _: set(),
    )
    assert classify_candidate(evidence, Candidate(("a",), "Apnoea")) == expected
