from datetime import date, timedelta

import polars as pl
import pytest

import noxsift as nx
from benchmarks.report_inputs import write_canadian_extract

ONSET = date(2020, 6, 1)


def make_reports(count, events, *drugs):
    """Each drug is its name and role, and optionally its indication and its day of start."""
    return [(events, drugs)] * count


def build_table(*groups):
    background = make_reports(300, "Headache", ("other", "suspect"))
    rows = [
        (index, events, drug, role, indication, day and ONSET + timedelta(day), ONSET)
        for index, (events, drugs) in enumerate(sum(groups, background))
        for drug, role, indication, day in ((*drug, None, None)[:4] for drug in drugs)
    ]
    columns = ["id", "events", "drug", "role", "indication", "start_date", "event_date"]
    return pl.DataFrame(rows, columns, orient="row", infer_schema_length=None)


def list_flagged(table, **options):
    rows = nx.screen(table, keep_duplicates=True, **options).table
    return {*rows.filter(pl.col("flags").list.contains("indication"))["drug", "event"].rows()}


ANTIEMETIC = [
    *make_reports(
        20,
        "Headache",
        ("a", "concomitant", "Prophylaxis of nausea and vomiting"),
        ("other", "suspect"),
    ),
    *make_reports(200, "Headache", ("a", "suspect", "Product used for unknown indication")),
    *make_reports(6, "Nausea", ("a", "suspect"), ("b", "suspect")),
    *make_reports(6, "Long QT syndrome", ("a", "suspect"), ("b", "suspect")),
]


def test_usual_indication_is_learnt_from_any_role_and_wording():
    table = build_table(ANTIEMETIC)
    assert list_flagged(table) == list_flagged(table, drug="a") == {("a", "Nausea")}


def test_indication_may_be_given_once_for_each_report():
    indications = ["Gout"] * 5 + [None] * 5
    table = pl.DataFrame(
        {"drug": [*"aaaaaaabbb"], "event": ["Rash"] * 5 + ["Gout"] * 5, "indication": indications}
    )
    assert list_flagged(table) == {("a", "Gout")}


@pytest.mark.parametrize(("named_count", "expected"), [(1, set()), (4, {("a", "Neutropenia")})])
def test_rare_indication_counts_only_if_many_cases_name_it(named_count, expected):
    table = build_table(
        make_reports(200, "Headache", ("a", "suspect", "Schizophrenia")),
        make_reports(10 - named_count, "Neutropenia", ("a", "suspect", "Schizophrenia")),
        make_reports(named_count, "Neutropenia", ("a", "suspect", "Neutropenia")),
    )
    assert list_flagged(table) == expected


@pytest.mark.parametrize("treatment", [("a", "treatment"), ("a", "concomitant", None, 2)])
def test_role_or_late_start_shows_the_treated_event(treatment):
    table = build_table(
        make_reports(10, "Hypotension;Headache", ("other", "suspect"), treatment),
        make_reports(5, "Hypotension", ("a", "suspect", None, -3)),
        make_reports(5, "Tachycardia;Headache", ("a", "suspect", None, -3)),
    )
    assert list_flagged(table) == {("a", "Hypotension")}


def test_invalid_start_date_does_not_fail_the_screen():
    table = build_table(ANTIEMETIC).with_columns(start_date=pl.lit("last spring"))
    result = nx.screen(table, keep_duplicates=True)
    assert result.diagnostics["indication_sources"] == ["indication"]
    assert result.find_messages("annotation_field_invalid")


def test_complication_is_flagged_and_class_effect_is_not():
    groups = []
    for drug in "abcd":
        suspect, concomitant = ((drug, role, "Diabetes") for role in ("suspect", "concomitant"))
        groups += make_reports(20, "Headache", suspect)
        groups += make_reports(5, "Gangrene", suspect) + make_reports(5, "Pancreatitis", suspect)
        groups += make_reports(10, "Headache", concomitant, ("other", "suspect"))
        groups += make_reports(2, "Gangrene", concomitant, ("other", "suspect"))
    table = build_table(groups)
    assert list_flagged(table) == {(drug, "Gangrene") for drug in "abcd"}
    assert list_flagged(table, drug="c") == {("c", "Gangrene")}


@pytest.mark.parametrize(("other_count", "expected"), [(5, {("class", "Nausea")}), (6, set())])
def test_class_is_flagged_if_most_cases_are(tmp_path, other_count, expected):
    (path := tmp_path / "groups.csv").write_text("drug,group\na,class\nc,class\n")
    table = build_table(ANTIEMETIC, make_reports(other_count, "Nausea", ("c", "suspect")))
    assert list_flagged(table, drug_groups=path, drug_level="group") == expected


@pytest.mark.parametrize(("event", "expected"), [("Nausea", True), ("Long QT syndrome", False)])
def test_combination_is_flagged_for_a_member(event, expected):
    result = nx.score(build_table(ANTIEMETIC), cocktail="a+b", event=event, keep_duplicates=True)
    assert ("indication" in result.table["flags"][0]) == expected


@pytest.mark.usefixtures("shared")
def test_canadian_reports_flag_treatments_and_not_known_reactions(tmp_path):
    write_canadian_extract(path := tmp_path / "canada.zip")
    flagged = list_flagged(path)
    assert {("ondansetron", "Nausea"), ("filgrastim", "Neutropenia")} <= flagged
    assert not flagged & {
        ("clozapine", "Neutropenia"),
        ("heparin", "Heparin-induced thrombocytopenia"),
        ("apixaban", "Upper gastrointestinal haemorrhage"),
        ("vancomycin", "Acute kidney injury"),
    }
