"""Disclosure control in the report of rate ratios."""

import re
from dataclasses import replace

import polars as pl
import pytest

import noxsift as nx
from noxsift.reporting.views.records import RECORDS_VIEW
from tests.result_checks import assert_result_is_portable, extract_disclosed_text

EXPOSURE_DAY = 15_000
DRUGS = {"common": range(103), "rare": range(3)}
# For each event: the people who have it, and on which days after the exposure.
EVENTS = {
    "frequent": [(range(41), [5]), (range(50, 59), [-5])],
    "few before": [(range(37), [5]), (range(50, 52), [-5])],
    "one patient": [(range(1), range(1, 24))],
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    ids = {name: index for index, name in enumerate([*DRUGS, *EVENTS], 1)}
    tables = {
        "person": [{"person_id": person} for person in range(103)],
        # Two people fail the washout period.
        "observation_period": [
            {
                "person_id": person,
                "observation_period_start_date": EXPOSURE_DAY - (400 if person < 101 else 50),
                "observation_period_end_date": EXPOSURE_DAY + 400,
            }
            for person in range(103)
        ],
        "drug_era": [
            {"person_id": person, "drug_concept_id": ids[drug], "drug_era_start_date": EXPOSURE_DAY}
            for drug, people in DRUGS.items()
            for person in people
        ],
        "condition_occurrence": [
            {
                "person_id": person,
                "condition_concept_id": ids[event],
                "condition_start_date": EXPOSURE_DAY + day,
            }
            for event, groups in EVENTS.items()
            for people, days in groups
            for person in people
            for day in days
        ],
        "concept": {
            "concept_id": list(ids.values()),
            "concept_name": list(ids),
            "domain_id": ["Drug"] * len(DRUGS) + ["Condition"] * len(EVENTS),
            "standard_concept": "S",
        },
        "concept_ancestor": {"ancestor_concept_id": [1], "descendant_concept_id": [1]},
    }
    directory = tmp_path_factory.mktemp("cdm")
    for name, rows in tables.items():
        table = pl.DataFrame(rows).with_columns(pl.col("^.*_date$").cast(pl.Date))
        table.write_parquet(directory / f"{name}.parquet")
    return nx.records(directory, drug=list(DRUGS), event=list(EVENTS))


def test_pairs_with_few_people_are_blanked(result):
    private_text = extract_disclosed_text(result.to_html())
    complete_text = extract_disclosed_text(replace(result, private=False).to_html())
    assert "common | frequent | 101 | 41 | 9 | 4.56" in private_text
    assert "For 1 of 1 pair" in private_text and "for privacy: 5 pairs" in private_text
    # 18.5 is the ratio 37 / 2, and the 23 events are those of one person.
    for value in ("37", "18.5", "23"):
        pattern = rf"(?<![\d.,]){re.escape(value)}(?![\d.])"
        assert re.search(pattern, complete_text) and not re.search(pattern, private_text), value


def test_small_cohort_steps_cannot_be_recovered(result):
    cohorts = RECORDS_VIEW.suppress_result(result).tables["cohorts"]
    assert cohorts.rows() == [
        ("common", None, None, None, 101, 3030, 3030, True),
        ("rare", None, None, None, None, None, None, True),
    ]
    assert not re.search(r"\b103\b", extract_disclosed_text(result.to_html()))


def test_report_renders_when_everything_is_withheld(result):
    text = extract_disclosed_text(replace(result, min_cell_count=1000).to_html())
    assert "for privacy: 6 pairs" in text and not re.search(r"\b(101|41)\b", text)


def test_result_is_portable(result, tmp_path):
    assert_result_is_portable(result, tmp_path)
