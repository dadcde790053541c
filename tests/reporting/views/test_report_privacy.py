"""What the HTML reports of the descriptive and disproportionality analyses withhold."""

import re

import polars as pl
import pytest

import noxsift as nx
from noxsift.reporting.views.registry import get_view
from tests.result_checks import extract_disclosed_text

PRIOR = "0.2,0.1,2,4,0.33"
# The record of one patient, none of which may appear.
CANARY = re.compile(
    r"canarumab|Canary fever|(?<!\d\.)\b97(?:\.0)?\b(?!\.\d)|85\+|\b1987\b|Tuvalu|\bTV\b",
    re.IGNORECASE,
)


def build_reports(*groups):
    """Build a table from (count, drugs, events, attributes), with names separated by `;`."""
    defaults = {"age": 50, "sex": "F", "date": "2020-06-01", "country": "DE"}
    rows = [
        {"drugs": drugs.split(";"), "events": events.split(";"), **defaults, **dict(*attributes)}
        for count, drugs, events, *attributes in groups
        for _ in range(count)
    ]
    return pl.DataFrame(rows)


def get_disclosed_text(result):
    return extract_disclosed_text(result.to_html())


def suppress(result):
    return get_view(result.analysis).suppress_result(result)


def get_counts(result, *keys):
    return {row[:-1]: row[-1] for row in suppress(result).table.select(*keys, "n_cases").rows()}


@pytest.fixture(scope="module")
def hospital_reports():
    canary = {"age": 97, "date": "1987-03-02", "country": "TV"}
    return build_reports(
        (1, "canarumab;warfarin;aspirin", "Canary fever;Bleeding", canary),
        (30, "warfarin;aspirin", "Bleeding"),
        (25, "warfarin", "Bleeding", {"age": 70}),
        (20, "warfarin", "Nausea"),
        (12, "warfarin;aspirin", "Nausea"),
        (40, "aspirin", "Nausea"),
        (8, "aspirin", "Bleeding"),
        (9, "digoxin", "Bleeding"),
        (600, "digoxin", "Nausea"),
    )


ANALYSES = [
    (nx.screen, {"hyperparameters": PRIOR}),
    (nx.screen, {"hyperparameters": PRIOR, "by": "year", "cumulative": True}),
    (nx.screen, {"by": "year"}),
    (nx.screen, {"drug_pairs": True}),
    (nx.screen, {"hyperparameters": PRIOR, "subgroups": "age"}),
    (nx.screen, {"hyperparameters": PRIOR, "subgroups": "year", "min_cases": 0}),
    (nx.adjust, {"hyperparameters": PRIOR}),
    (nx.adjust, {"hyperparameters": PRIOR, "method": "mcem", "by": "year"}),
    (nx.describe, {}),
    (nx.describe, {"drug": "warfarin"}),
    (nx.find, {"text": "a"}),
]


@pytest.mark.parametrize(("analyze", "options"), ANALYSES)
def test_one_patient_is_not_disclosed(hospital_reports, analyze, options):
    text = get_disclosed_text(analyze(hospital_reports, **options))
    assert not CANARY.findall(text)
    assert "warfarin" in text and "Nausea" in text


@pytest.mark.parametrize("options", [{"include_cases": True}, {"min_cell_count": 1}])
def test_suppression_can_be_turned_off(hospital_reports, options):
    assert "canarumab" in get_disclosed_text(nx.describe(hospital_reports, **options))


@pytest.mark.parametrize(("analyze", "options"), [*ANALYSES, (nx.info, {})])
def test_report_renders_when_everything_is_withheld(analyze, options):
    reports = pl.DataFrame(
        {
            "admission_date": ["1987-03-02", "2023-01-05"],
            "age": [97, 50],
            "medication": ["canarumab; warfarin", "digoxin"],
            "reactions": ["Canary fever; Bleeding", "Nausea"],
        }
    )
    text = get_disclosed_text(analyze(reports, **options))
    assert not CANARY.findall(text)
    assert not re.search("digoxin|Nausea|Bleeding|2023", text)


@pytest.mark.parametrize("options", [{}, {"drug": "methadone"}, {"event": "Hepatitis C"}])
def test_single_patient_table(shared, options):
    result = nx.describe(shared / "cases/tables/single_patient_page.csv", **options)
    assert not re.search(
        r"dolutegravir|clozapine|Suicide|female|2019|\b97\b", get_disclosed_text(result)
    )


def test_case_listing_needs_include_cases(hospital_reports):
    with pytest.raises(nx.InputError) as error:
        nx.cases(hospital_reports).to_html()
    assert error.value.code == "private_case_listing"
    assert "canarumab" in nx.cases(hospital_reports, include_cases=True).to_html()


def test_describe_withholds_a_rare_drugs_record(hospital_reports):
    result = nx.describe(hospital_reports, drug="canarumab")
    assert not re.search("warfarin|aspirin|Bleeding|female|744", get_disclosed_text(result))


def test_describe_withholds_complementary_cells(hospital_reports):
    result = nx.describe(hospital_reports, event="Bleeding")
    counts = get_counts(result, "characteristic", "value")
    assert counts["reports", "all"] == counts["sex", "female"] == 73
    assert counts["other drug", "warfarin"] == 56
    # Each of these would reveal the one patient by subtraction from the total.
    assert ("age", "65-74") not in counts and counts["age", "45-64"] == 47
    assert counts["country", "DE"] is None
    assert suppress(result).tables["by_year"].select("year", "n_cases").rows() == [(2020, None)]
    assert not re.search(r"\b(25|72)\b(?!%)", get_disclosed_text(result))


def test_describe_withholds_a_drug_that_all_but_one_case_has():
    reports = build_reports(
        (11, "a;b", "Rash"), (1, "a", "Rash"), (30, "b", "Fall"), (9, "a", "Fall")
    )
    counts = get_counts(nx.describe(reports, event="Rash"), "characteristic", "value")
    assert (counts["other drug", "a"], counts["other drug", "b"]) == (12, None)


def test_describe_withholds_a_role_that_all_but_one_case_has():
    roles = [(case, "suspect") for case in range(11)] + [
        (case, "concomitant") for case in range(6, 12)
    ]
    reports = pl.DataFrame(roles, ["id", "role"], orient="row").with_columns(drug=pl.lit("a"))
    result = nx.describe(reports.with_columns(event=pl.lit("Rash")), drug="a")
    counts = get_counts(result, "characteristic", "value")
    assert (counts["role", "suspect"], counts["role", "concomitant"]) == (None, 6)


def test_describe_withholds_few_non_cases_and_few_unexposed():
    for non_case_count, unexposed_count in ((2, 40), (40, 2)):
        reports = build_reports(
            (20, "a", "Rash"), (non_case_count, "a", "Fall"), (unexposed_count, "b", "Fall")
        )
        table = suppress(nx.describe(reports, drug="a", event="Rash")).table
        assert table["n_cases"][0] == 20
        assert not table["n_non_cases"].count() and not table["percent_non_cases"].count()


def test_describe_withholds_quantiles_of_few_values():
    reports = build_reports(
        (3, "a", "Rash", {"age": 97}), (20, "a", "Rash", {"age": None}), (7, "a", "Fall")
    )
    ages = suppress(nx.describe(reports, event="Rash")).tables["age"]
    assert ages.drop("suppressed").rows() == [
        ("cases", None, None, None),
        ("non-cases", 50, None, None),
    ]


def test_invalid_cell_is_not_quoted(hospital_reports):
    ages = pl.when(pl.col("age") == 97).then(pl.lit("97 (canarumab)")).otherwise(pl.lit("50"))
    result = nx.describe(hospital_reports.with_columns(age=ages))
    assert "97 (canarumab)" in str(result.find_messages("attribute_not_described")[0])
    assert not CANARY.findall(get_disclosed_text(result))


@pytest.mark.parametrize("analyze", [nx.screen, nx.adjust])
def test_measures_of_a_small_complement_are_withheld(analyze):
    reports = build_reports(
        *[(20, "a", "Rash"), (2, "a", "Fall"), (30, "b", "Rash"), (400, "b", "Fall")],
        *[(30, "c", "Rash"), (300, "c", "Fall"), (40, "d", "Rash"), (200, "d", "Fall")],
    )
    result = analyze(reports, hyperparameters=PRIOR)
    assert ("a", "Fall") not in get_counts(result, "drug", "event")
    row = suppress(result).table.filter(drug="a", event="Rash")
    assert row["signal"].item()
    assert not row.select(pl.selectors.numeric()).count().sum_horizontal().item()
    # The position of the row would reveal that its score is the highest.
    assert result.table["drug"][0] == "a" and suppress(result).table["drug"][0] != "a"


def test_cumulative_periods_do_not_reveal_their_difference():
    background = [
        (count, drug, event, {"date": f"{year}-06-01"})
        for year in (2020, 2021, 2022, 2023)
        for count, drug, event in ((20, "a", "Fall"), (20, "b", "Rash"), (400, "b", "Fall"))
    ]
    cases = [
        (count, "a", "Rash", {"date": f"{year}-06-01"})
        for year, count in ((2020, 30), (2022, 1), (2023, 9))
    ]
    options = {"drug": "a", "event": "Rash", "by": "year", "cumulative": True}
    result = nx.screen(build_reports(*background, *cases), hyperparameters=PRIOR, **options)
    assert result.table["n_cases"].to_list() == [30, 30, 31, 40]
    assert suppress(result).table["n_cases"].to_list() == [None, None, 31, 40]
    first_signal = suppress(result).tables["first_signals"]
    assert first_signal.select("cases_then", "cases_now").rows() == [(None, 40)]


def test_class_and_member_do_not_reveal_their_difference():
    reports = build_reports(
        *[(20, "C10AA01", "Rash"), (1, "C10AA05", "Rash"), (30, "C10AA01", "Fall")],
        *[(30, "C10AA05", "Fall"), (30, "N02BA01", "Rash"), (300, "N02BA01", "Fall")],
    )
    counts = get_counts(nx.screen(reports, drug=["C10AA", "C10AA01"], event="Rash"), "drug")
    assert counts == {("C10AA",): 21, ("C10AA01",): None}
    names = suppress(nx.find(reports.filter(pl.col("events").list.contains("Rash")), "C10AA")).table
    assert names.select("name", "reports").rows() == [("C10AA", 21), ("C10AA01", None)]


def test_omega_of_few_single_drug_cases_is_withheld():
    groups = [(20, "a;b", "Rash"), (20, "a;b", "Fall"), (50, "a", "Fall"), (50, "b", "Fall")]
    groups += [(10, "b", "Rash"), (30, "c", "Rash"), (300, "c", "Fall")]
    for case_count, is_shown in ((2, False), (10, True)):
        reports = build_reports(*groups, (case_count, "a", "Rash"))
        table = suppress(nx.screen(reports, drug_pairs=True, event="Rash")).table
        assert table["omega"].count() == is_shown


def test_confounder_with_few_cases_is_not_named():
    reports = build_reports(
        *[(4, "canarumab;b", "Rash"), (2, "b", "Rash"), (60, "b", "Fall")],
        *[(8, "c", "Rash"), (3000, "c", "Fall")],
    )
    result = nx.adjust(reports, hyperparameters=PRIOR)
    assert result.table.filter(drug="b", event="Rash")["explained_by"].to_list() == [["canarumab"]]
    assert not CANARY.findall(get_disclosed_text(result))


def test_evaluation_withholds_the_scores_of_private_data():
    pairs = pl.DataFrame({"drug": list("abcd"), "event": "Rash"})
    scores = pairs.with_columns(eb05=pl.Series([7.31, 0.5, 2.5, 0.2]))
    controls = pairs.with_columns(label=pl.Series([1, 0, 1, 0]))
    assert "7.31" not in get_disclosed_text(nx.evaluate(scores, controls=controls))
    assert "7.31" in get_disclosed_text(nx.evaluate(scores, controls=controls, include_cases=True))
