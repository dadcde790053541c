import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import noxsift as nx
from tests.sources.archives import assert_input_error, list_reports, make_case, write_faers_archive

PATIENT = {"age": 61, "age_cod": "YR", "sex": "M", "event_dt": "20191224", "occr_country": "FR"}
DRUGS_AND_EVENTS = {"drugs": ["COUMADIN", "DIGOXIN", "AMIODARONE"], "events": ["Rash", "Fall"]}
ORIGINAL = {
    "report_id": "original",
    "age": 64.0,
    "sex": "M",
    "date": "2020-05-01",
    "drugs": [f"rare{n}" for n in range(6)],
    "events": ["Appendicolith", "Ascites", "Stress"],
}


def count_distinct_reports(directory, first, second):
    cases = [
        make_case(n, **PATIENT | DRUGS_AND_EVENTS | fields)
        for n, fields in enumerate((first, second), start=1)
    ]
    return nx.read(write_faers_archive(directory, "20Q1", cases)).n_reports


def make_table(*extra_rows, report_count=3000):
    """Return unrelated reports, followed by `extra_rows`, each a change to `ORIGINAL`."""
    rng = np.random.default_rng(1)
    rows = [
        {
            "report_id": f"r{n:04}",
            "age": float(rng.integers(20, 90)),
            "sex": "FM"[rng.integers(2)],
            "date": f"2020-{rng.integers(1, 13):02}-{rng.integers(1, 29):02}",
            "drugs": [f"d{int(300 * u**2)}" for u in rng.random(rng.integers(1, 6))],
            "events": [f"e{int(200 * u**2)}" for u in rng.random(rng.integers(1, 4))],
        }
        for n in range(report_count)
    ]
    extra = [ORIGINAL | {"report_id": f"x{n:02}"} | row for n, row in enumerate(extra_rows)]
    return pl.DataFrame(rows + extra)


def count_cases_and_patients(table, event="Appendicolith", **options):
    reports = nx.read(table, **options)
    mask = reports.find_cases([reports.terms.require_term(event)])
    return int(mask.sum()), reports.count_patients(mask)


@pytest.mark.parametrize(
    "copy",
    [
        {"drugs": ["digoxin 0.25 mg", "WARFARIN SODIUM", "CORDARONE"], "events": ["FALL", "Rash"]},
        {"age": 732, "age_cod": "MON", "wt": 154, "wt_cod": "LBS", "fda_dt": "20200301"},
        {"wt": 154, "wt_cod": "KG"},
        {"age": 62},
        {"age": ""},
        {"event_dt": "201912"},
        {"drugs": ["COUMADIN", "DIGOXIN"], "events": ["Rash", "Fall", "Gout"]},
    ],
)
def test_copy_with_differences_is_found_in_an_archive(tmp_path, copy):
    assert count_distinct_reports(tmp_path, {"wt": 70, "wt_cod": "KG"}, copy) == 1


@pytest.mark.parametrize(
    "other",
    [{"age": 66}, {"age": 30}, {"sex": "F"}, {"event_dt": "20190601"}, {"events": ["Gout"]}],
)
def test_other_patient_or_episode_is_kept(tmp_path, other):
    assert count_distinct_reports(tmp_path, {}, other) == 2


def test_one_common_drug_and_event_suffice_with_an_equal_event_date(tmp_path):
    others = [make_case(n, **PATIENT | {"age": 20 + 9 * n, "event_dt": ""}) for n in (1, 2, 3)]
    cases = [*others, make_case(4, **PATIENT), make_case(5, **PATIENT, fda_dt="20200301")]
    assert nx.read(write_faers_archive(tmp_path, "20Q1", cases)).n_reports == 4


def test_shared_company_number_links_dissimilar_reports(tmp_path):
    first, second = {"mfr_num": "FR-ACME-2019001"}, {"drugs": ["DIGOXIN"], "events": ["Gout"]}
    assert count_distinct_reports(tmp_path, first, first | second) == 1


def test_number_that_several_patients_share_links_nobody():
    rows = [
        {"age": age, "drugs": ["d1"], "events": ["Appendicolith"], "date": f"201{n}-01-01"}
        for n, age in enumerate([30.0, 30.0, 70.0])
    ]
    is_case = pl.col("report_id").str.starts_with("x")
    table = make_table(*rows).with_columns(mfr_num=pl.when(is_case).then(pl.lit("STUDY-1234")))
    assert count_cases_and_patients(table)[0] == 3


def test_most_complete_report_represents_its_cluster_from_the_first_date():
    table = make_table(
        {"date": "2019-03-01", "age": None, "drugs": ORIGINAL["drugs"][:4]},
        {"date": "2022-07-01", "drugs": [*ORIGINAL["drugs"], "d1"]},
        {"age": 65.0, "events": ORIGINAL["events"][:2]},
    )
    cases = nx.cases(table, event="Appendicolith", columns="date").table
    assert cases.select("report_id", pl.col("date").cast(pl.String)).rows() == [
        ("x01", "2019-03-01")
    ]
    assert list(list_reports(table, to=2019)) == ["x01"]
    assert count_cases_and_patients(table, keep_duplicates=True) == (3, 3)
    (step,) = (step for step in nx.read(table).trail if step.code == "duplicates_removed")
    assert (step.removed, step.reports) == (2, 3001)


@pytest.mark.parametrize("columns", [["age", "sex"], ["age"], ["sex"]])
def test_matches_are_only_suspected_without_decoys(columns):
    table = make_table({}, {}, {"drugs": ORIGINAL["drugs"][1:]}).drop(columns)
    assert count_cases_and_patients(table) == (3, 1)
    assert "duplicates_removed" not in [step.code for step in nx.read(table).trail]


def test_report_without_an_age_does_not_join_two_patients():
    assert count_cases_and_patients(make_table({"age": 30.0}, {"age": None}, {}))[0] == 2


def test_regimen_is_one_fact():
    """These 120 patients share six drugs and an event, and many their age and sex too."""
    patients = [
        {"age": 60.0 + n % 20, "sex": "FM"[n % 3 == 0], "events": ["Neutropenia", f"e{n}"]}
        for n in range(120)
    ]
    assert count_cases_and_patients(make_table(*patients), "Neutropenia") == (120, 120)


def test_equal_reports_of_both_sexes_are_kept_in_a_sorted_table():
    """A campaign: 40 women and then 40 men of one age have the same reaction on one day."""
    patients = [{"sex": sex, "drugs": ["rare0", "rare1"]} for sex in "FM" for _ in range(40)]
    assert count_cases_and_patients(make_table(*patients))[0] == 80


def test_ingredients_of_one_product_are_one_fact(tmp_path):
    ingredients = ";".join(f"vitamin{letter}" for letter in "abcdefghijkl")
    (dictionary := tmp_path / "names.csv").write_text(f"name,ingredients\nmultivit,{ingredients}\n")
    rows = [
        {"drugs": ["multivit"], "events": ["e0"], "age": None, "sex": None, "date": day}
        for day in ("2020-01-01", "2020-06-01")
    ]
    assert nx.read(make_table(*rows), dictionary=dictionary).patient_codes is None


def test_order_of_rows_changes_nothing():
    table = make_table(*[{}] * 12, *[{"age": None, "sex": None}] * 3)
    first, second = (
        nx.duplicates(rows).table
        for rows in (table, table.sample(fraction=1, shuffle=True, seed=1))
    )
    assert first.height == 15
    assert_frame_equal(first, second, check_row_order=False)


def test_patient_ids_are_trusted_unless_linkage_is_requested():
    table = make_table({}, {}).with_columns(patient_id="report_id")
    assert count_cases_and_patients(table) == (2, 2)
    assert count_cases_and_patients(table, deduplicate=True) == (1, 1)


def test_invalid_column_is_left_out_with_a_warning():
    reports = nx.read(make_table({}, {}).with_columns(weight=pl.lit("heavy")))
    assert reports.n_reports == 3001
    (warning,) = (m for m in reports.messages if m.code == "linkage_column_unused")
    assert warning.values["name"] == "weight"


def test_selection_of_open_reports_keeps_their_treatment_of_duplicates():
    table = make_table({}, {})
    assert nx.read(table, keep_duplicates=True).select(age="0+").n_reports == 3002
    with assert_input_error("duplicates_already_removed"):
        nx.read(table).select(keep_duplicates=True)
