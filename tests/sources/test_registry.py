"""Data is private unless its reader declares it public."""

import json

import polars as pl
import pytest

import noxsift as nx
from noxsift.sources.reader import Reader
from noxsift.sources.registry import READERS
from noxsift.store.partition import AGENCIES
from tests.sources.archives import assert_input_error, make_case, write_faers_archive
from tests.sources.formats import test_other_agencies as samples

FDA_SENDER = "<sender><senderorganization>FDA-Public Use</senderorganization></sender>"
FDA_REPORT = {"id": 1, "extra": FDA_SENDER}


def write_openfda_file(directory):
    patient = {"drug": [{"medicinalproduct": "A"}], "reaction": [{"reactionmeddrapt": "Rash"}]}
    report = {"safetyreportid": "1", "sender": {"senderorganization": "FDA-Public Use"}}
    (directory / "a.json").write_text(json.dumps([report | {"patient": patient}]))


def write_e2b_file(directory, *reports, sender="ACME"):
    samples.write_e2b_message(directory / "a.xml", *reports, sender=sender)


def write_mixed_files(directory):
    write_faers_archive(directory, "20Q1", [make_case(1)])
    write_e2b_file(directory, {"id": "DE-1"})


SOURCES = {
    "faers": (lambda path: write_faers_archive(path, "20Q1", [make_case(1)], deleted=[2]), True),
    "faers xml": (lambda path: write_e2b_file(path, {"id": 1}, sender="FDA CDER"), True),
    "only faers reports": (lambda path: write_e2b_file(path, FDA_REPORT), True),
    "openfda": (write_openfda_file, True),
    "canada": (samples.write_canada_files, True),
    "vaers": (lambda path: samples.write_vaers_files(path, "1,01/31/2021,TX,1,F,,,1\n"), True),
    "e2b": (lambda path: write_e2b_file(path, {"id": "DE-1"}), False),
    "e2b with a faers report": (lambda path: write_e2b_file(path, FDA_REPORT, {"id": 2}), False),
    "mixed": (write_mixed_files, False),
}


@pytest.mark.parametrize("source", SOURCES)
def test_files_and_their_store_are_public_only_if_declared(tmp_path, source):
    write_files, expected = SOURCES[source]
    (directory := tmp_path / "files").mkdir()
    write_files(directory)
    assert nx.ingest(directory, out=tmp_path / "store").private is not expected
    assert nx.read(directory).public is expected
    assert nx.read(tmp_path / "store").public is expected


def test_tables_are_private(tmp_path):
    frame = pl.DataFrame({"primaryid": [1], "drug": "warfarin", "pt": "Rash", "agency": "faers"})
    frame.write_parquet(tmp_path / "faers.parquet")
    assert not nx.read(frame).public and not nx.read(tmp_path / "faers.parquet").public


def test_store_of_an_unknown_agency_is_private(tmp_path):
    nx.ingest(write_faers_archive(tmp_path, "20Q1", [make_case(1)]), out=tmp_path / "store")
    manifest = tmp_path / "store/manifest.json"
    manifest.write_text(manifest.read_text().replace('"agency": "faers"', '"agency": "other"'))
    assert not nx.read(tmp_path / "store").public


def test_reader_is_private_by_default_and_every_reader_has_an_agency():
    assert Reader.is_public is False
    assert {reader.agency for reader in READERS} <= set(AGENCIES)


def test_unrecognized_files_are_named_or_rejected(tmp_path):
    archive = write_faers_archive(tmp_path, "20Q1", [make_case(1)])
    (tmp_path / "table.csv").write_text("drug,event\na,b\n")
    assert nx.read(tmp_path).messages[0].values == {"skipped": ["table.csv"]}
    with assert_input_error("unknown_format", r"table\.csv"):
        nx.ingest(archive, tmp_path / "table.csv", out=tmp_path / "store")


def test_options_that_cannot_apply_are_rejected(tmp_path):
    archive = write_faers_archive(tmp_path, "20Q1", [make_case(1)])
    with assert_input_error("option_needs_table", "drug_column"):
        nx.read(archive, drug_column="drugname")
    with assert_input_error("option_after_reading", "drug_names"):
        nx.read(nx.read(archive), drug_names="written")
