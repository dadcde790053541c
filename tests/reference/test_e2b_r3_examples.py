"""FDA's E2B(R3) examples, against XPath queries that share no code or codes with the reader.

The reader finds elements by their numeric codes. These queries use the display names.
"""

import zipfile
from xml.etree import ElementTree

import pytest

import noxsift as nx
from noxsift.sources.partition_builder import build_partition
from noxsift.sources.registry import find_file_sets

NAMESPACES = {"": "urn:hl7-org:v3"}


@pytest.fixture
def archive_path(shared):
    return shared / "data/e2b/r3_fda_scenarios.zip"


def list_attributes(root, display_name, attribute, parent="*"):
    path = f".//{parent}/*/code[@displayName='{display_name}']/../value"
    return [value.get(attribute) for value in root.iterfind(path, NAMESPACES)]


def query_example(root):
    products = ".//code[@displayName='drugInformation']/../component/*/consumable/*/kindOfProduct"
    roles = list_attributes(root, "interventionCharacterization", "displayName")
    sex = root.find(".//administrativeGenderCode", NAMESPACES)
    ages = list_attributes(root, "age", "value")
    return {
        "drugs": [name.text.strip() for name in root.iterfind(f"{products}/name", NAMESPACES)],
        "roles": [role.lower().removeprefix("drug ").replace(" ", "_") for role in roles],
        # Some examples also have a reaction to a past drug, which is not an event of the case.
        "reactions": list_attributes(root, "reaction", "code", "subjectOf2"),
        "sex": None if sex is None else sex.get("displayName").lower(),
        "age": float(ages[0]) if ages else None,
    }


def test_each_example(archive_path, tmp_path):
    with zipfile.ZipFile(archive_path) as archive:
        archive.extractall(tmp_path)
    paths = sorted(tmp_path.iterdir())
    assert len(paths) == 7
    for path in paths:
        partition = build_partition(find_file_sets([path])[0][0])
        reports, drugs, events, names = (
            partition.get_table(table).collect()
            for table in ("reports", "drugs", "events", "names")
        )
        assert query_example(ElementTree.parse(path).getroot()) == {
            "drugs": names["raw_name"].gather(drugs["name"]).to_list(),
            "roles": drugs["role"].to_list(),
            "reactions": events["meddra_code"].cast(str).to_list(),
            "sex": reports["sex"].item(),
            "age": reports["age"].item(),
        }, path.name
        assert (partition.info.unparsed, partition.info.left_out) == ({}, {})


def test_examples_are_seven_versions_of_three_cases(archive_path, tmp_path):
    nx.ingest(archive_path, out=tmp_path / "store")
    reports = nx.read(tmp_path / "store")
    assert (reports.trail[0].reports, reports.n_reports, reports.public) == (7, 3, False)
