"""E2B(R2), E2B(R3) and openFDA, on messages that the tests write."""

import json
import re
import tracemalloc
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

import noxsift as nx
from noxsift.io import limits
from noxsift.sources.partition_builder import build_partition
from noxsift.sources.registry import find_file_sets
from tests.corruption import reduce_examples
from tests.sources.archives import assert_input_error, list_reports
from tests.sources.formats import e2b_messages as messages
from tests.sources.formats.e2b_messages import (
    ICH,
    format_coded,
    nest_elements,
    write_json,
    write_r2,
    write_r3,
)

AGE_COLUMNS = ("age", "age_precision", "age_lower", "age_upper")
FDA = "FDA-Public Use"
OPENFDA_TERMS = {"terms": "https://open.fda.gov/terms/"}
DETAIL = "outboundRelationship2/observation"

each_release = pytest.mark.parametrize("write", [write_r2, write_r3])


def read_partition(path):
    (file_set,), _ = find_file_sets([path])
    return build_partition(file_set)


def read_rows(path, table, *columns):
    return read_partition(path).get_table(table).select(columns).collect().rows()


def read_events(path, **options):
    return {key: row["events"] for key, row in list_reports(path, **options).items()}


def list_codes(reports):
    return [message.code for message in reports.messages]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.xml"


@pytest.fixture
def meddra(tmp_path_factory):
    """An invented release: 10000001 and 10000002 are lowest level terms of 10000003."""
    directory = tmp_path_factory.mktemp("MedAscii")
    (directory / "pt.asc").write_text("10000003$Headache$$1$\n10000004$Thrombosis$$1$\n")
    (directory / "llt.asc").write_text(
        "10000001$Head pain$10000003$\n10000002$Sore head$10000003$\n"
    )
    return directory


def test_r3_fills_every_field(path):
    author = "controlActEvent/author/assignedEntity"

    def format_source(priority, qualification, country):
        person = f'<asQualifiedEntity><code code="{qualification}"/></asQualifiedEntity>'
        person += nest_elements("asLocatedEntity/location", f'<code code="{country}"/>')
        source = nest_elements(f"subjectOf2/{author}/assignedPerson", person)
        related = format_coded("relatedInvestigation", 2, source, f"{ICH}.1.22")
        return nest_elements("outboundRelationship", priority + related)

    organization = "representedOrganization/assignedEntity/representedOrganization/name"
    regulator = nest_elements(f"subjectOf2/{author}", '<code code="1"/>')
    report_xml = (
        format_source("", 5, "FR")
        + format_source('<priorityNumber value="1"/>', 2, "DE")
        + format_coded("outboundRelationship/relatedInvestigation", 1, regulator, f"{ICH}.1.22")
        + nest_elements(f"subjectOf1/{author}/{organization}", "Acme")
        + nest_elements("reference/document/bibliographicDesignationText", "Lancet 2020;1:1")
        + format_coded("subjectOf2/investigationCharacteristic", 1, '<value code="2"/>')
    )
    reaction_xml = (
        nest_elements("location/locatedEntity/locatedPlace", '<code code="AT"/>')
        + format_coded(DETAIL, 33, '<value value="true"/>')
        + format_coded(DETAIL, 21, '<value nullFlavor="NI"/>')
        + format_coded(DETAIL, 7, '<value value="true"/>', "2.16.840.1.113883.3.989.5.1.2.2.1.3")
    )
    dosage_xml = (
        f'<text>5 mg at night</text><routeCode code="048" codeSystem="{ICH}.1.14"/>'
        '<doseQuantity value="5" unit="mg"/>'
    )
    second_dosage = (
        '<effectiveTime><comp><period value="12" unit="h"/></comp><comp><low value="2024"/></comp>'
        '</effectiveTime><routeCode code="001" displayName="Oral use" codeSystem="0.4.0"/>'
    )
    drug_xml = nest_elements("outboundRelationship2/substanceAdministration", second_dosage)
    drug_xml += "".join(format_coded(DETAIL, 31, f'<value code="{code}"/>') for code in (4, 1))
    drug = {"start": "20231201083000+0100", "end": "202312", "action": "5", "role": "3"}
    case = {
        "id": "DE-ACME-1",
        "worldwide": "DE-BFARM-9",
        "updated": "20240310101010-0500",
        "sex": "2",
        "xml": report_xml,
        "patient_xml": format_coded("subjectOf2/observation", 7, '<value value="61.5" unit="kg"/>')
        + format_coded("subjectOf2/observation", 4, '<value code="6"/>'),
        "reactions": [
            {"onset": "20240103", "outcome": "4", "xml": reaction_xml},
            {"code": "10000002", "onset": "202402", "outcome": "5"},
        ],
        "drugs": [drug | {"dosage_xml": dosage_xml, "xml": drug_xml}],
    }
    expected = {
        "date": date(2024, 1, 5),
        "updated": date(2024, 3, 10),
        "event_date": date(2024, 1, 3),
        "sex": "female",
        "weight": 61.5,
        "age_group": "elderly",
        "country": "AT",
        "reporter_country": "DE",
        "reporter": "pharmacist",
        "report_source": "study",
        "manufacturer_number": None,
        "authority_number": "DE-BFARM-9",
        "worldwide_number": "DE-BFARM-9",
        "sender": "Acme",
        "literature": "Lancet 2020;1:1",
        **dict.fromkeys(["serious", "death", "hospitalised", "intervention"], True),
        "life_threatening": False,
    }
    assert read_rows(write_r3(path, case), "reports", *expected) == [tuple(expected.values())]
    assert read_rows(path, "events", "meddra_code", "event_outcome", "onset_date_precision") == [
        (10000001, "recovered with sequelae", "day"),
        (10000002, "fatal", "month"),
    ]
    assert read_rows(path, "drugs", "role", "action", "rechallenge", "route") == [
        ("interacting", "unknown", "positive", "Oral"),
        ("interacting", "unknown", "positive", "Oral use"),
    ]
    columns = ("start_date_text", "end_date_text", "dose", "dose_amount", "dose_unit")
    assert read_rows(path, "drugs", *columns, "dose_frequency") == [
        ("20231201", "202312", "5 mg at night", 5, "mg", None),
        ("2024", None, None, None, None, "1 per 12 h"),
    ]
    assert read_partition(path).info.unparsed == {}


@pytest.mark.parametrize("write", [write_r2, write_json])
def test_r2_and_json_fill_the_new_fields(path, write):
    dosage = {
        "drugstructuredosagenumb": "20",
        "drugstructuredosageunit": "003",
        "drugseparatedosagenumb": "2",
        "drugintervaldosageunitnumb": "1",
        "drugintervaldosagedefinition": "804",
        "drugadministrationroute": "058",
        "drugenddateformat": "610",
        "drugadditional": "4",
    }
    sources = [{"qualification": "1"}, {"literaturereference": "BMJ 2019;2:3"}]
    case = {
        "id": "7",
        "sender": FDA,
        "worldwide": "US-ACME-1",
        "tags": {"authoritynumb": "UNK", "primarysource": sources, "fulfillexpeditecriteria": "3"},
        "drugs": [{"end": "20230501", "action": "6", "tags": dosage}],
        "reactions": [{"outcome": "2", "tags": {"reactionmeddrapt": "Rash"}}],
    }
    columns = ("manufacturer_number", "authority_number", "sender", "literature", "report_type")
    assert read_rows(write(path, case), "reports", *columns) == [
        ("US-ACME-1", None, None, "BMJ 2019;2:3", "DIR")
    ]
    columns = ("dose_amount", "dose_unit", "dose_frequency", "route", "end_date_text")
    assert read_rows(path, "drugs", *columns) == [(20, "mg", "2 per 1 d", "Subcutaneous", "202305")]
    assert read_rows(path, "drugs", "action", "dechallenge") == [("not applicable",) * 2]
    assert read_rows(path, "events", "meddra_code", "event_outcome") == [(10000001, "recovering")]
    assert read_events(path) == {"7": ["Rash"]}


@each_release
@pytest.mark.parametrize(
    ("case", "onset", "expected"),
    [
        ({"birth": "19500101"}, "20240103", (74, "year", None, None)),
        ({"birth": "19500104"}, "202401031030", (73, "year", None, None)),
        ({"birth": "19500615"}, "202401", (73, "year", None, None)),
        ({"birth": "1950"}, "20240615", (None, "band", 73, 75)),
        ({"birth": "20240101"}, "20240131", (0.082, "day", None, None)),
        ({"birth": "20240101"}, "202403", (None, "band", 0, 1)),
        ({"birth": "20240601"}, "20240131", (None, None, None, None)),
        ({"birth": "20240620"}, "20240610", (None, None, None, None)),
        ({"birth": "19500101"}, None, (None, None, None, None)),
        ({"birth": "19500101", "age": ("48", "801")}, "20240103", (48, "year", None, None)),
        ({"birth": "19560101", "age": ("7", "800")}, "20240103", (68, "year", None, None)),
        ({"age": ("7", "800")}, None, (None, "band", 60, 70)),
        ({"age": ("18", "802")}, None, (1.5, "month", None, None)),
    ],
)
def test_age(path, write, case, onset, expected):
    write(path, {"id": "1", "reactions": [{"onset": onset}], **case})
    assert read_rows(path, "reports", *AGE_COLUMNS) == [expected]
    codes = [message.code for message in read_partition(path).info.messages]
    assert codes == ([] if expected[1] else ["birth_dates_unused"])


def test_parent_past_drugs_and_regional_codes_are_not_the_patients(path):
    past_drug = nest_elements("component/substanceAdministration", messages.format_r3_product("x"))
    history = format_coded("subjectOf2/organizer", 2, past_drug, f"{ICH}.1.20")
    age = '<value value="33" unit="a"/>'
    parent = nest_elements("associatedPerson", '<administrativeGenderCode code="2"/>') + history
    parent += format_coded("subjectOf2/observation", 3, age)
    parent += format_coded("subjectOf2/observation", 7, '<value value="70" unit="kg"/>')
    gestation = format_coded("subjectOf2/observation", 16, '<value value="20" unit="wk"/>')
    regional = format_coded("subjectOf2/observation", 3, age, "2.16.840.1.113883.3.989.5.1.3.2.1")
    r3_case = {
        "person_xml": nest_elements("role", parent),
        "patient_xml": history + gestation + regional,
    }
    r2_tags = {
        "parent": {"parentage": "33", "parentageunit": "801", "parentsex": "2"},
        "patientpastdrugtherapy": {"patientdrugname": "x"},
    }
    for write, case in ((write_r3, r3_case), (write_r2, {"patient_tags": r2_tags})):
        write(path, {"id": "1", **case})
        assert read_rows(path, "reports", "age", "sex", "weight") == [(None, None, None)]
        assert read_rows(path, "names", "raw_name") == [("warfarin",)]


@each_release
def test_dates_with_a_time_keep_their_day(path, write):
    drugs, reactions = [{"start": "202402010900"}], [{"onset": "20240221103059"}]
    write(path, {"id": "1", "received": "202403011200", "drugs": drugs, "reactions": reactions})
    assert read_rows(path, "reports", "date", "event_date") == [
        (date(2024, 3, 1), date(2024, 2, 21))
    ]
    assert read_rows(path, "drugs", "start_date") == [(date(2024, 2, 1),)]


@pytest.mark.parametrize("write_old", [write_r2, write_r3])
@pytest.mark.parametrize("write_new", [write_r2, write_r3])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"sent": "20250101"}, {"updated": "20240310", "sent": "20240311"}),
        ({"updated": "202401050900", "sent": "20240301"}, {"updated": "202401051000"}),
        ({"sent": "20240106"}, {"sent": "20240107", "amended": True}),
        ({}, {"id": "GB-PARTNER-77", "updated": "20240310"}),
    ],
    ids=["follow-up", "same day", "amendment", "another sender"],
)
def test_most_recent_information_wins(tmp_path, write_old, write_new, old, new):
    case = {"id": "GB-ACME-1", "worldwide": "GB-ACME-1"}
    new = case | new | {"reactions": [{"code": "10000004"}]}
    # The file of the old version sorts last, and has the most recent case.
    write_old(tmp_path / "b.xml", case | old, {"id": "GB-ACME-2", "updated": "20240901"})
    write_new(tmp_path / "a.xml", new)
    assert read_events(tmp_path) == {new["id"]: ["10000004"], "GB-ACME-2": ["10000001"]}


@each_release
@pytest.mark.parametrize("number", ["UNKNOWN", "N/A", "0", "12345"])
def test_placeholders_and_local_numbers_do_not_join_cases(path, write, number):
    cases = [{"id": key, "worldwide": number, "other_ids": [number]} for key in ("A-1", "B-1")]
    assert nx.read(write(path, *cases)).n_reports == 2


@each_release
@pytest.mark.parametrize("nullified_id", ["GB-ACME-1", "GB-PARTNER-77"])
def test_nullification_removes_the_case(tmp_path, write, nullified_id):
    write_r2(tmp_path / "a.xml", {"id": "GB-ACME-1", "worldwide": "GB-ACME-1"}, {"id": "GB-ACME-2"})
    nullification = {"id": nullified_id, "worldwide": "GB-ACME-1", "updated": "20240310"}
    write(tmp_path / "b.xml", nullification | {"nullified": True, "drugs": [], "reactions": []})
    assert list(read_events(tmp_path, keep_duplicates=True)) == ["GB-ACME-2"]


@each_release
def test_other_ids_are_duplicates_but_linked_reports_are_not(path, write):
    write(
        path,
        {"id": "GB-ACME-1"},
        {"id": "GB-ACME-2", "linked": ["GB-ACME-1"]},
        {"id": "GB-PARTNER-3", "other_ids": ["GB-ACME-1"], "received": "20240201"},
    )
    assert sorted(read_events(path)) == ["GB-ACME-1", "GB-ACME-2"]
    assert len(read_events(path, keep_duplicates=True)) == 3


@each_release
def test_codes_become_preferred_terms_only_with_meddra(path, write, meddra):
    write(
        path,
        {"id": "1", "drugs": [{"indication": "10000004"}]},
        {"id": "2", "reactions": [{"code": "10000002"}, {"code": "10000003"}]},
        {"id": "3", "reactions": [{"code": "10000009"}]},
    )
    assert read_events(path)["2"] == ["10000002", "10000003"]
    assert nx.cases(path).find_messages("meddra_codes_unnamed")[0].values["code_count"] == 4
    with assert_input_error("unknown_event", "MedDRA codes"):
        nx.cases(path, event="Headache")
    assert read_events(path, event_groups=meddra) == {
        "1": ["Headache"],
        "2": ["Headache"],
        "3": ["10000009"],
    }
    codes = list_codes(nx.read(path, event_groups=meddra))
    assert "terms_not_in_meddra" in codes and "meddra_codes_unnamed" not in codes
    assert list(read_events(path, event_groups=meddra, indication="Thrombosis")) == ["1"]


def test_store_names_codes_with_its_own_meddra(path, tmp_path, meddra):
    write_r3(path, {"id": "1"})
    assert nx.ingest(path, out=tmp_path / "coded").private
    assert "meddra_codes_unnamed" in list_codes(nx.read(tmp_path / "coded"))
    nx.ingest(path, out=tmp_path / "named", event_groups=meddra)
    assert read_events(tmp_path / "named") == {"1": ["Headache"]}
    assert not nx.read(tmp_path / "named").public


def test_uncoded_reactions_and_blinded_drugs_are_reported(path):
    reaction = {"code": None, "xml": format_coded(DETAIL, 30, "<value>felt odd</value>")}
    drug = {"xml": format_coded(DETAIL, 6, '<value value="true"/>')}
    write_r3(path, {"id": "1", "reactions": [reaction], "drugs": [drug]})
    assert read_events(path) == {"1": ["felt odd"]}
    assert {"reactions_uncoded", "drugs_blinded"} <= set(list_codes(nx.read(path)))


def test_coded_indications_beside_named_reactions_are_reported(path):
    reactions = [{"tags": {"reactionmeddrapt": "Rash"}}]
    write_r2(path, {"id": "1", "drugs": [{"indication": "10000004"}], "reactions": reactions})
    assert "indications_coded" in list_codes(nx.read(path))


@pytest.mark.parametrize(
    ("drug_ids", "references", "expected", "is_by_order"),
    [
        ("ab", "ba", ["not_administered", "suspect"], False),
        ("bb", "ab", ["suspect", "not_administered"], True),
        ("ab", "bc", [None, "suspect"], False),
        ("ab", "aa", [None, None], False),
    ],
)
def test_roles_are_paired_by_id_or_else_by_order(path, drug_ids, references, expected, is_by_order):
    # The writer lists the roles in reverse: suspect, then not administered.
    text = messages.format_r3_batch({"id": "1", "drugs": [{"role": "4"}, {"role": "1"}]})
    ids = iter(drug_ids + references)
    path.write_text(re.sub(r"drug-\d", lambda _: next(ids), text))
    assert [role for (role,) in read_rows(path, "drugs", "role")] == expected
    assert ("roles_paired_by_order" in list_codes(nx.read(path))) is is_by_order


@each_release
def test_only_a_tie_between_the_latest_versions_is_reported(path, write):
    write(path, {"id": "1"}, {"id": "1", "reactions": [{"code": "10000004"}]})
    assert read_events(path) == {"1": ["10000004"]}
    assert "versions_tied" in list_codes(nx.read(path))
    write(path, {"id": "1"}, {"id": "1"}, {"id": "1", "updated": "20240310"})
    assert "versions_tied" not in list_codes(nx.read(path))


@each_release
def test_unparsed_values_are_counted(path, write):
    drug = {"role": "7", "start": "01/02/2024", "end": "20241301", "action": "stopped"}
    case = {"id": "1", "sex": "x", "age": ("5", "lightyears"), "birth": "?", "updated": "May"}
    write(path, case | {"drugs": [drug], "reactions": [{"onset": "soon", "outcome": "8"}]})
    columns = "role start_date end_date action sex age birth_date updated onset_date event_outcome"
    assert read_partition(path).info.unparsed == dict.fromkeys(columns.split(), 1)


def test_json_values_of_another_type_are_counted(path):
    write_json(path, {"id": "1", "sex": ["2"], "patient_tags": {"reaction": ["Rash", {}]}})
    info = read_partition(path).info
    assert (info.unparsed, info.left_out) == ({"patientsex": 1}, {"event rows without a name": 2})


@pytest.mark.parametrize("write", [write_r2, write_json])
def test_padding_is_removed_by_each_reports_own_quarter(path, write):
    def make_case(updated, event_date):
        summary = {"narrativeincludeclinical": f"CASE EVENT DATE: {event_date}"}
        case = {"id": updated, "updated": updated, "sender": FDA, "drugs": [{"start": "20080301"}]}
        return case | {"patient_tags": {"summary": summary}}

    dates = {"20090505": "20090101", "20170505": "20170301", "20220505": "20220301"}
    write(path, *map(make_case, dates, dates.values()), make_case("20220506", "20220302"))
    assert read_rows(path, "reports", "event_date_text", "event_date_precision") == [
        *(("2009", "year"), ("20170301", "day"), ("202203", "month"), ("20220302", "day"))
    ]
    assert read_rows(path, "drugs", "start_date_text") == [("200803",)] + [("20080301",)] * 3


@pytest.mark.parametrize(
    ("cases", "meta", "is_public", "agency"),
    [
        ([{"id": "1", "sender": FDA}], None, True, "faers"),
        ([{"id": "1"}], OPENFDA_TERMS, True, "faers"),
        ([{"id": "1"}], None, False, "faers"),
        ([{"id": "1"}], {"results": {"total": 1}}, False, "faers"),
        ([{"id": "1", "sender": FDA}, {"id": "2"}], None, False, "faers"),
        ([{"id": "1", "sender": "Acme"}], OPENFDA_TERMS, False, "e2b"),
        ([{"id": "GB-ACME-1"}], None, False, "e2b"),
    ],
)
def test_json_is_public_only_if_it_names_openfda(tmp_path, cases, meta, is_public, agency):
    path = write_json(tmp_path / "a.json", *cases, meta=meta)
    assert read_partition(path).info.agency == agency
    nx.ingest(path, out=tmp_path / "store")
    assert nx.read(path).public is nx.read(tmp_path / "store").public is is_public


def test_response_does_not_make_other_reports_of_its_file_public(tmp_path):
    response = {"meta": OPENFDA_TERMS, "results": [messages.build_record({"id": "1"})]}
    (path := tmp_path / "a.json").write_text(json.dumps([response, response]))
    assert nx.read(path).public
    path.write_text(json.dumps([messages.build_record({"id": "2"}), response]))
    assert not nx.read(path).public


@pytest.mark.parametrize(
    ("name", "limit", "total", "expected"),
    [
        ("a.json", 1, 28_000, {"no_background", "openfda_partial_page"}),
        ("a.json", 100, 1, {"no_background"}),
        ("a.json", 12_000, 200_000, set()),
        ("drug-event-0003-of-0003.json", 1, 24_001, set()),
    ],
)
def test_query_results_are_no_background(tmp_path, name, limit, total, expected):
    meta = OPENFDA_TERMS | {"results": {"skip": 0, "limit": limit, "total": total}}
    codes = list_codes(nx.read(write_json(tmp_path / name, {"id": "1"}, meta=meta)))
    assert {"no_background", "openfda_partial_page"} & set(codes) == expected


def test_directory_has_every_extension_read_and_acknowledgements_named(tmp_path):
    write_r2(tmp_path / "a.SGM", {"id": "A-1"})
    write_r3(tmp_path / "b.XML", {"id": "A-2"})
    for name, ids in (("c.jsonl", "34"), ("d.ndjson", "5")):
        lines = [json.dumps(messages.build_record({"id": key})) for key in ids]
        (tmp_path / name).write_text("\n".join(lines))
    (tmp_path / "e.xml").write_text("<ichicsrack><ichicsrmessageheader/></ichicsrack>")
    (tmp_path / "f.xml").write_text('<MCCI_IN200101UV01 xmlns="urn:hl7-org:v3"/>')
    result = nx.cases(tmp_path)
    assert result.table.height == 5
    assert result.find_messages("files_skipped")[0].values["skipped"] == ["e.xml", "f.xml"]


def test_r3_files_of_one_quarter_share_a_partition(tmp_path):
    for number, created in enumerate(["20240105", "20240331", "20240401"]):
        write_r3(tmp_path / f"{number}.xml", {"id": number}, created=created)
    first, second = find_file_sets([tmp_path])[0]
    assert (len(first.files), len(second.files)) == (2, 1)
    (tmp_path / "0.xml").rename(tmp_path / "z.xml")
    write_r3(tmp_path / "3.xml", {"id": 3}, created="20240501")
    assert find_file_sets([tmp_path])[0][0].id == first.id
    assert nx.read(tmp_path).n_reports == 4


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_r3_with_a_namespace_prefix(path, encoding):
    text = re.sub(r"<(/?)", r"<\1v3:", messages.format_r3_batch({"id": "1"}))
    path.write_text(text.replace("xmlns=", "xmlns:v3="), encoding=encoding)
    assert read_events(path) == {"1": ["10000001"]}


def test_r3_report_without_a_case_number_is_counted(path):
    write_r3(path, {"id": "1"}, {"id": None}, {"id": None, "worldwide": "GB-ACME-3"})
    assert read_rows(path, "reports", "report_id") == [("1",), ("GB-ACME-3",)]
    assert read_rows(path, "broken", "file", "line") == [("a.xml", 2)]
    with assert_input_error("no_safety_reports", r"a\.xml"):
        nx.read(write_r3(path, {"id": None}))


def test_r3_has_the_limits_of_xml(path, tmp_path, monkeypatch):
    text = messages.format_r3_batch({"id": "1", "xml": "<text>CONTENT</text>"})
    (other := tmp_path / "other.txt").write_text("RESOLVED")
    doctype = f'<!DOCTYPE x [<!ENTITY e SYSTEM "{other.as_uri()}">]>'
    monkeypatch.setattr(limits, "MAX_XML_REPORT_BYTES", 100_000)
    for code, content in {
        "xml_entity": doctype + text.replace("CONTENT", "&e;"),
        "nesting_too_deep": text.replace("CONTENT", "<a>" * 200 + "</a>" * 200),
        "limit_exceeded": text.replace("CONTENT", "x" * 200_000),
        "invalid_xml": text[:-50],
    }.items():
        path.write_text(content)
        with assert_input_error(code, r"a\.xml"):
            nx.read(path)


def test_r3_is_streamed(path):
    write_r3(
        path, *({"id": number, "xml": f"<text>{'x' * 200_000}</text>"} for number in range(100))
    )
    (file_set,), _ = find_file_sets([path])
    tracemalloc.start()
    try:
        assert file_set.reader.parse_file_set(file_set).reports.height == 100
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 5
    finally:
        tracemalloc.stop()


DATES = st.none() | st.builds(
    lambda day, length: f"{day:%Y%m%d}1030"[:length],
    st.dates(date(1930, 1, 1), date(2024, 1, 1)),
    st.sampled_from([4, 6, 8, 12]),
)
DRUGS = st.fixed_dictionaries(
    {
        "name": st.text('a <>&"é', max_size=4).map(lambda inner: f"x{inner}y"),
        "role": st.sampled_from([*"1234", None]),
        "action": st.sampled_from([*"123456", None]),
        "start": DATES,
        "end": DATES,
    }
)
REACTIONS = st.fixed_dictionaries(
    {
        "code": st.integers(10_000_000, 10_099_999).map(str),
        "outcome": st.sampled_from([*"123456", None]),
        "onset": DATES,
    }
)
CASES = st.fixed_dictionaries(
    {
        "sex": st.sampled_from(["1", "2", None]),
        "birth": DATES,
        "drugs": st.lists(DRUGS, max_size=3),
        "reactions": st.lists(REACTIONS, max_size=3),
    },
    optional={
        "age": st.tuples(st.integers(0, 12).map(str), st.sampled_from(range(800, 806)).map(str))
    },
)


@given(st.lists(CASES, min_size=1, max_size=4))
@reduce_examples
def test_r2_and_r3_of_the_same_cases_give_the_same_tables(tmp_path_factory, cases):
    cases = [case | {"id": f"GB-ACME-{index}"} for index, case in enumerate(cases)]
    path = tmp_path_factory.getbasetemp() / "releases.xml"
    r2, r3 = (read_partition(write(path, *cases)) for write in (write_r2, write_r3))
    assert (r3.info.rows, r3.info.unparsed) == (r2.info.rows, {})
    for table in r2.tables:
        assert r3.get_table(table).collect().equals(r2.get_table(table).collect())
    names = r3.get_table("drugs").join(r3.get_table("names"), on="name", maintain_order="left")
    expected = [drug["name"] for case in cases for drug in case["drugs"]]
    assert names.collect()["raw_name"].to_list() == expected
