import polars as pl
import pytest

import noxsift as nx
from tests.reports.clusters import CLUSTERS, list_clusters, make_cases, make_table
from tests.result_checks import assert_result_is_portable, extract_disclosed_text
from tests.sources.archives import assert_input_error, write_faers_archive


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return write_faers_archive(tmp_path_factory.mktemp("duplicates"), "20Q1", make_cases())


@pytest.fixture(scope="module")
def reports():
    return nx.read(make_table())


def test_rows_agree_with_the_attrition_and_say_what_differs(archive, tmp_path):
    result = nx.duplicates(archive)
    table = result.table
    assert table.select("report_id", "cluster_id", "representative", "duplicate_of").rows() == [
        ("1", "1", True, None),
        *((number, "1", False, "1") for number in "234"),
        ("5", "5", True, None),
        ("6", "5", False, "5"),
    ]
    assert set(table["status"]) == {"duplicate"} and table["match_score"].min() > 0
    assert table["reason"][5] == (
        "Resembles 5. Same: age 41; sex female; event date 2018-03-05; received 2020-01-15; "
        "6 drugs (abacavir, baclofen, cisplatin, ...); 4 events (Anosmia, Blepharitis, Cataract, "
        "...). Only in the other: 1 drug (ramipril)."
    )
    assert result.diagnostics["n_duplicates"] == nx.info(archive).trail[-1].removed == 4
    summary = nx.ingest(archive, out=tmp_path / "store").diagnostics
    for name in ("n_duplicates", "n_suspected", "false_match_rate"):
        assert summary[name] == result.diagnostics[name] is not None
    assert nx.duplicates(tmp_path / "store").table.equals(table)
    assert_result_is_portable(result, tmp_path)


def test_table_gives_the_same_listing_in_any_row_order(reports):
    expected = nx.duplicates(reports).table
    assert nx.duplicates(make_table().reverse()).table.equals(expected)
    assert nx.duplicates(nx.read(make_table(), keep_duplicates=True)).table.equals(expected)


def test_filters_list_whole_clusters(reports):
    assert list_clusters(reports) == CLUSTERS
    assert list_clusters(reports, drug="quinine") == CLUSTERS[:1]
    assert list_clusters(reports, event="Cataract") == CLUSTERS[1:]
    assert list_clusters(reports, report=6) == CLUSTERS[1:]
    assert list_clusters(reports, where="weight=71") == CLUSTERS[:1]
    assert list_clusters(reports.select(sex="female")) == CLUSTERS[1:]
    empty = nx.duplicates(reports, drug="quinine", event="Cataract", include_cases=True)
    assert empty.table.is_empty() and "No cluster" in empty.to_html()
    with assert_input_error("unknown_report"):
        nx.duplicates(reports, report="7")


def test_page_marks_agreements_and_differences(reports):
    page = nx.duplicates(reports, include_cases=True).to_html()
    for mark, value in (("all", "83"), ("only", "71"), ("only", "quinine"), ("some", "Hiccups")):
        assert f'<span class="in-{mark}">{value}</span>' in page


def test_page_of_private_data_shows_no_case(reports):
    text = extract_disclosed_text(nx.duplicates(reports, report="00002").to_html())
    for canary in ("00001", "00002", "amiodarone", "Appendicolith", "20190612", "4 reports"):
        assert canary not in text


def test_suspected_copies_are_visible_in_cases_and_describe():
    reports = nx.read(make_table().drop("age", "sex"))
    listing = nx.duplicates(reports)
    assert set(listing.table["status"]) == {"suspected"}
    assert listing.diagnostics["false_match_rate"] is None
    result = nx.cases(reports, event=["Ascites", "Fall"])
    clustered = result.table.drop_nulls("cluster_id").select("report_id", "cluster_id")
    assert clustered.equals(listing.table.head(4).select("report_id", "cluster_id"))
    assert result.find_messages("repeated_patients")[0].values["patient_count"] == 151
    description = nx.describe(reports, event=["Ascites", "Fall"])
    assert description.table.select("n_cases", "n_non_cases").rows()[:2] == [(154, 152), (151, 151)]
    assert "151" not in extract_disclosed_text(description.to_html())


def test_kept_visits_share_a_cluster_id():
    table = pl.DataFrame({"report_id": [1, 2, 3], "patient_id": list("aba"), "drug": "digoxin"})
    assert nx.cases(table, all_visits=True).table["cluster_id"].to_list() == ["1", None, "1"]
    assert nx.duplicates(table).find_messages("clusters_not_applied")
