import json

import polars as pl
import pytest

import noxsift as nx
from tests.result_checks import assert_result_is_portable
from tests.sources.archives import (
    assert_input_error,
    make_case,
    read_all_files,
    write_faers_archive,
)

OPTIONS = {"reports": 400, "quarters": 2, "to": "2012q4"}


def test_archives_do_not_depend_on_the_thread_count(tmp_path):
    directory = tmp_path / "archives"
    result = nx.simulate("faers", out=directory, threads=1, **OPTIONS)
    expected = read_all_files(directory)
    archives = ["aers_ascii_2012q3.zip", "faers_ascii_2012q4.zip"]
    assert sorted(expected) == [*archives, "truth.json", "truth.parquet"]
    nx.simulate("faers", out=directory, threads=2, **OPTIONS)
    assert read_all_files(directory) == expected
    assert_result_is_portable(result, tmp_path)


@pytest.mark.parametrize("has_truth_file", [False, True])
def test_real_archive_is_never_overwritten(tmp_path, has_truth_file):
    if has_truth_file:
        nx.simulate("faers", out=tmp_path, **OPTIONS)
    archive = write_faers_archive(tmp_path, "12Q4", [make_case(1)])
    archive.replace(tmp_path / "faers_ascii_2012q4.zip")
    expected = read_all_files(tmp_path)
    with assert_input_error("output_exists"):
        nx.simulate("faers", out=tmp_path, **OPTIONS)
    assert read_all_files(tmp_path) == expected


def test_quarters_of_every_layout_match_their_truth_files(tmp_path):
    nx.simulate("faers", reports=6000, quarters=9, to="2014q3", out=tmp_path, seed=7)
    truth = json.loads((tmp_path / "truth.json").read_text())
    cases = pl.read_parquet(tmp_path / "truth.parquet")
    reports = nx.read(tmp_path, keep_duplicates=True)
    assert [step.reports for step in reports.trail[:3]] == [
        truth[count] for count in ("reports", "cases", "cases_after_deletions")
    ]
    assert sorted(reports.read_attribute("report_id").cast(int)) == sorted(cases["report_id"])
    assert cases["episode"].n_unique() == truth["cases_after_duplicates"]
    assert 1 - cases["episode"].n_unique() / cases.height == pytest.approx(0.05, abs=0.015)
    (effect,) = (effect for effect in truth["effects"] if len(effect["drugs"]) == 1)
    row = nx.describe(reports, drug=effect["drugs"], event=effect["event"]).table.row(0)
    assert row[2] / (row[2] + row[4]) == pytest.approx(effect["added_risk"], abs=0.15)


def test_duplicate_rate_of_zero_gives_distinct_patients(tmp_path):
    nx.simulate("faers", reports=300, duplicate_rate=0, out=tmp_path / "quarter.zip")
    assert pl.read_parquet(tmp_path / "quarter.truth.parquet")["patient"].is_unique().all()
