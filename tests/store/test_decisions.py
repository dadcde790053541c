import json
import shutil
from pathlib import Path

import pytest

import noxsift as nx
from tests.reports.clusters import CLUSTERS, list_clusters, make_cases, make_copy, write_decisions
from tests.result_checks import get_message_codes
from tests.sources.archives import (
    assert_input_error,
    make_case,
    read_all_files,
    write_faers_archive,
)
from tests.sources.formats.e2b_messages import write_r2

ARCHIVES = Path(__file__).parent / "archives"
DECIDED = [{1, 3, 4}, {5, 6, 100, 101}]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    directory = tmp_path_factory.mktemp("decisions")
    write_decisions(directory, "2,1,different", "100,,same as 6", "101,,same as 6")
    archive = write_faers_archive(directory, "20Q1", make_cases())
    nx.ingest(archive, out=directory / "store", decisions=directory / "decisions.csv")
    return directory


@pytest.fixture
def store(source, tmp_path):
    return shutil.copytree(source / "store", tmp_path / "store")


def read_format_version(store):
    return json.loads((store / "manifest.json").read_text())["format_version"]


def test_store_and_archive_follow_the_same_file(source, store):
    path = source / "decisions.csv"
    expected = nx.duplicates(source / "faers_20Q1.zip", decisions=path).table
    assert nx.duplicates(store).table.equals(expected) and list_clusters(store) == DECIDED
    assert read_format_version(store) == 3
    with assert_input_error("decisions_need_import"):
        nx.info(store, decisions=path)


def test_decisions_outlast_new_versions_deletions_and_a_vocabulary_reset(source, store, tmp_path):
    archive = write_faers_archive(tmp_path, "20Q2", [make_copy(2, version=2)], deleted=[6])
    result = nx.ingest(archive, out=store, reset_vocabulary=True)
    assert result.find_messages("decided_reports_absent")[0].values == {"names": ["faers:6"]}
    assert list_clusters(store) == [{1, 3, 4}, {100, 101}]
    files = read_all_files(store)
    nx.ingest(out=store, decisions=source / "decisions.csv")
    assert read_all_files(store) == files


def test_decisions_are_revised_and_withdrawn_only_explicitly(store, tmp_path):
    path = write_decisions(tmp_path, "2,1,same", "100,5,withdraw", "101,5,")
    result = nx.ingest(out=store, decisions=path)
    counts = {"new_count": 0, "changed_count": 1, "withdrawn_count": 1, "kept_count": 1}
    assert result.find_messages("decisions_read")[0].values.items() >= counts.items()
    assert result.find_messages("decisions_kept")[0].values["names"] == ["faers:101"]
    assert list_clusters(store) == [{1, 2, 3, 4}, {5, 6, 101}]
    files = read_all_files(store)
    with assert_input_error("decisions_conflict"):
        nx.ingest(out=store, decisions=write_decisions(tmp_path, "1,,different from 2"))
    assert read_all_files(store) == files
    nx.ingest(out=store, reset_decisions=True)
    assert list_clusters(store) == CLUSTERS and read_format_version(store) == 2
    assert not (store / "decisions").exists()


@pytest.mark.parametrize("lost", [["index"], [], [".noxsift-store", "index"]], ids=str)
def test_recovery_keeps_the_decisions(store, lost):
    (store / "manifest.json").unlink()
    for name in lost:
        shutil.rmtree(store / name)
    assert nx.ingest(out=store).diagnostics["n_decisions"] == 3
    assert list_clusters(store) == DECIDED


def test_index_of_another_release_is_rebuilt_with_the_decisions(store):
    document = json.loads((store / "manifest.json").read_text()) | {"index_version": "0"}
    (store / "manifest.json").write_text(json.dumps(document))
    assert list_clusters(store) == DECIDED


def test_edited_copy_is_reported_and_can_be_imported(store):
    [path] = store.glob("decisions/*/*.csv")
    path.write_text(path.read_text().replace("faers:101", "faers:102"))
    for run in (lambda: nx.read(store), lambda: nx.ingest(out=store)):
        with assert_input_error("decisions_damaged"):
            run()
    result = nx.ingest(out=store, reset_decisions=True, decisions=path)
    assert "decisions_unused" in get_message_codes(result) and path.exists()
    assert list_clusters(store)[1] == {5, 6, 100, 102}


def test_id_that_two_agencies_have_needs_its_agency(tmp_path):
    archives = [ARCHIVES / "2021VAERSData.zip"]
    archives.append(write_faers_archive(tmp_path, "20Q1", [make_copy(901), make_case(7)]))
    store = tmp_path / "store"
    with assert_input_error("ambiguous_report"):
        nx.ingest(archives, out=store, decisions=write_decisions(tmp_path, "7,901,same"))
    nx.ingest(archives, out=store, decisions=write_decisions(tmp_path, "7,vaers:0901,same"))
    result = nx.duplicates(store)
    assert set(result.table.select("agency", "report_id").rows()) == {
        ("vaers", "901"),
        ("faers", "7"),
    }
    nx.ingest(out=store, reset_decisions=True, decisions=result.write(tmp_path / "listing.csv"))
    assert nx.duplicates(store).table.equals(result.table)


def test_decision_follows_a_case_that_is_forwarded_under_another_id(tmp_path):
    cases = [{"id": name, "worldwide": f"GB-ACME-{name}1"} for name in "AB"]
    path, store = write_decisions(tmp_path, "A,,same as B"), tmp_path / "store"
    nx.ingest(write_r2(tmp_path / "first.xml", *cases), out=store, decisions=path)
    forwarded = {"id": "C", "worldwide": "GB-ACME-A1", "updated": "20250101"}
    result = nx.ingest(write_r2(tmp_path / "second.xml", forwarded), out=store)
    assert set(nx.duplicates(store).table["report_id"]) == {"B", "C"}
    assert "decided_reports_absent" not in get_message_codes(result)
