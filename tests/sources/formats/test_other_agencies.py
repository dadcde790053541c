import gzip
import json
import zipfile
from datetime import date

import pytest

import noxsift as nx
from tests.sources.archives import assert_input_error, list_reports, make_case, write_faers_archive

MESSAGE = """<?xml version="1.0"?>{doctype}
<ichicsr><ichicsrmessageheader><messagesenderidentifier>{sender}</messagesenderidentifier>
</ichicsrmessageheader>{reports}</ichicsr>"""
REPORT = """<safetyreport><safetyreportid>{id}</safetyreportid>{extra}
<safetyreportversion>{version}</safetyreportversion><receivedate>20200203</receivedate>
<serious>1</serious><seriousnessdeath>1</seriousnessdeath>
<primarysource><qualification>2</qualification><reportercountry>JP</reportercountry></primarysource>
<patient><patientonsetage>6</patientonsetage><patientonsetageunit>802</patientonsetageunit>
<patientsex>2</patientsex><reaction><reactionmeddrapt>{event}</reactionmeddrapt></reaction>
<drug><drugcharacterization>1</drugcharacterization><medicinalproduct>X &amp; Y</medicinalproduct>
<activesubstance><activesubstancename>DIGOXIN</activesubstancename></activesubstance></drug>
<drug><drugcharacterization>4</drugcharacterization><medicinalproduct>HEPARIN</medicinalproduct></drug>
<summary><narrativeincludeclinical>CASE EVENT DATE: 20200102</narrativeincludeclinical></summary>
</patient></safetyreport>"""


def write_e2b_message(path, *reports, sender="FDA CDER", doctype=""):
    defaults = {"version": 1, "event": "Crohn^s disease", "extra": ""}
    body = "".join(REPORT.format(**defaults | report) for report in reports)
    path.write_text(MESSAGE.format(doctype=doctype, sender=sender, reports=body))
    return path


def test_xml_fields(tmp_path):
    columns = ("date", "event_date", "reporter", "country", "death")
    assert list(
        list_reports(write_e2b_message(tmp_path / "a.xml", {"id": 7}), *columns)["7"].values()
    ) == [
        *("7", 0.5, "female", ["digoxin"], ["Crohn's disease"]),
        *(date(2020, 2, 3), date(2020, 1, 2), "pharmacist", "JP", True),
    ]


def test_faers_ascii_xml_and_json_share_case_numbers(tmp_path):
    write_faers_archive(tmp_path, "08Q1", [make_case(3, isr=5801206)])
    write_faers_archive(tmp_path, "20Q1", [make_case(1), make_case(2, 5)])
    write_e2b_message(
        tmp_path / "a.xml", {"id": 1, "version": 2, "event": "Gout"}, {"id": 2, "version": 4}
    )
    patient = {
        "drug": [{"medicinalproduct": "WARFARIN"}],
        "reaction": [{"reactionmeddrapt": "RASH"}],
    }
    pages = [{"results": [{"safetyreportid": n, "patient": patient}]} for n in ("5801206-7", "2")]
    (tmp_path / "pages.json").write_text("\n".join(map(json.dumps, pages)), encoding="utf-16")
    events = sorted(row["events"] for row in list_reports(tmp_path).values())
    assert events == [["Gout"], ["Rash"], ["Rash"]]


def test_company_messages_are_private_and_can_be_nullified(tmp_path):
    nullification = {
        "id": "DE-X-2",
        "version": 2,
        "extra": "<casenullification>1</casenullification>",
    }
    path = write_e2b_message(
        tmp_path / "a.xml", {"id": "DE-X-1"}, {"id": "DE-X-2"}, nullification, sender="ACME"
    )
    assert list(list_reports(path, keep_duplicates=True)) == ["DE-X-1"]
    assert not nx.read(path).public


@pytest.mark.parametrize("kind", ["internal", "external", "in a dtd"])
def test_xml_entities_are_never_resolved(tmp_path, noxsift, kind):
    (tmp_path / "other.txt").write_text("RESOLVED")
    (tmp_path / "other.dtd").write_text('<!ENTITY e "RESOLVED">')
    doctypes = {
        "internal": '[<!ENTITY e "RESOLVED">]',
        "external": f'[<!ENTITY e SYSTEM "{(tmp_path / "other.txt").as_uri()}">]',
        "in a dtd": f'SYSTEM "{(tmp_path / "other.dtd").as_uri()}"',
    }
    doctype = f"<!DOCTYPE ichicsr {doctypes[kind]}>"
    result = noxsift(
        "cases", write_e2b_message(tmp_path / "a.xml", {"id": 1, "event": "&e;"}, doctype=doctype)
    )
    assert (
        result.status == 2 and "entity" in result.err and "RESOLVED" not in result.out + result.err
    )


def test_truncated_files_are_rejected_by_name(tmp_path):
    xml, json_path = (
        write_e2b_message(tmp_path / "a.xml", {"id": 1}, {"id": 2}),
        tmp_path / "b.json",
    )
    xml.write_text(xml.read_text()[:-200])
    json_path.write_text('{"results": [{"safetyreportid": "1"}, {"safetyrep')
    for path, code in ((xml, "invalid_xml"), (json_path, "invalid_json")):
        with assert_input_error(code, f"{path.name}.*truncated"):
            nx.read(path)


def write_vaers_files(directory, data):
    files = {
        "DATA": "VAERS_ID,RECVDATE,STATE,AGE_YRS,SEX,SYMPTOM_TEXT,DIED,ORDER\n" + data,
        "VAX": "VAERS_ID,VAX_TYPE,VAX_NAME\n01,HEP,HEP B (ENGERIX-B)\n2,HEP,HEP B (RECOMBIVAX)\n"
        "3,MMR,MEASLES + MUMPS + RUBELLA (MMR II)\n9,MMR,MEASLES\n",
        "SYMPTOMS": "VAERS_ID,SYMPTOM1,SYMPTOM2\n1,Rash,Pain\n1,Death,\n2,Rash,\n3,Pain,\n",
    }
    for name, content in files.items():
        (directory / f"2021VAERS{name}.csv").write_text(content, encoding="cp1252")
    return directory


def test_vaers_reports_are_merged_by_case(tmp_path):
    data = '01,03/04/2021,TX,,F,,Y,2\n01,01/02/2021,TX,0.5,F,"fièvre, ""high""\nfor days",,1\n'
    data += '4,01/02/2021,TX,1,M,"never closed,,1\n2,01/05/2021,FR,30,U,"a, b",,1\n'
    data += "3,01/06/2021,OH,1,M,,,1\n"
    result = nx.ingest(write_vaers_files(tmp_path, data), out=tmp_path / "store")
    assert result.tables["broken"]["line"].to_list() == [5]
    reports_by_id = list_reports(tmp_path / "store", "date", "death", "country")
    assert list(reports_by_id["01"].values()) == [
        *("01", 0.5, "female", ["HEP B (ENGERIX-B)"], ["Death", "Pain", "Rash"]),
        *(date(2021, 1, 2), True, "US"),
    ]
    assert reports_by_id["2"]["country"] is None
    assert reports_by_id["3"]["drugs"] == ["MEASLES + MUMPS + RUBELLA (MMR II)"]
    assert list(list_reports(tmp_path / "store", drug="hep")) == ["01", "2"]


def test_reformatted_vaers_dates_are_rejected(tmp_path):
    with assert_input_error("agency_dates_reformatted", r"2021VAERSDATA\.csv.*'31/01/2021'"):
        nx.read(write_vaers_files(tmp_path, "1,31/01/2021,TX,1,F,,,1\n"))


def write_canada_files(directory, field_count=42):
    def format_line(count, cells):
        return "$".join(f'"{cells.get(position, "")}"' for position in range(count))

    days = {1: "29-JUL-65", 2: "01-JAN-24", 3: "02-JAN-24"}
    drugs = [(1, 7, 'BRAND "X"', "Suspect"), (1, 8, "EPINEPHRINE", "Drug used to treat AE")]
    drugs += [(2, 9, "A$B", "Concomitant"), (3, 9, "A$B", "Suspect")]
    files = {
        "reports": [
            format_line(field_count, {0: n, 1: f"00{n}", 3: d, 4: d, 25: "02"})
            for n, d in days.items()
        ],
        "report_drug": [format_line(22, dict(enumerate([n, *row]))) for n, row in enumerate(drugs)],
        "reactions": [format_line(10, {1: n, 5: "Rash"}) for n in days],
        "drug_product_ingredients": [
            format_line(5, {1: 7, 4: n}) for n in ("codeine", "acetaminophen")
        ],
        "report_links": [
            format_line(5, {1: 3, 2: "Duplicate", 4: "002"}),
            format_line(5, {1: 1, 2: "Linked", 4: 2}),
        ],
    }
    for name, lines in files.items():
        (directory / f"{name}.txt").write_text("\n".join(lines))
    return directory


def test_canada_extract(tmp_path):
    reports_by_id = list_reports(write_canada_files(tmp_path), "date", "serious")
    assert {
        n: (row["drugs"], row["date"].year, row["serious"]) for n, row in reports_by_id.items()
    } == {
        "1": (["codeine", "paracetamol"], 1965, False),
        "2": (["A$B"], 2024, False),
    }


def test_canada_lines_with_trailing_spaces(tmp_path):
    expected, path = list_reports(write_canada_files(tmp_path)), tmp_path / "reactions.txt"
    path.write_text(path.read_text().replace("\n", "  \n"))
    assert list_reports(tmp_path) == expected


def test_old_canada_layout_is_rejected(tmp_path):
    with assert_input_error("malformed_file", r"reports\.txt.*39 fields instead of 42"):
        nx.read(write_canada_files(tmp_path, field_count=39))


def test_agencies_do_not_share_case_numbers(tmp_path):
    write_faers_archive(
        write_canada_files(tmp_path), "20Q1", [make_case(1), make_case(2)], deleted=[2]
    )
    agencies = nx.cases(tmp_path, columns="agency").table.select("agency", "report_id").rows()
    assert sorted(agencies) == [("canada", "1"), ("canada", "2"), ("faers", "1")]


def test_gzipped_and_reencoded_xml(tmp_path):
    path = write_e2b_message(tmp_path / "a.xml", {"id": 1, "event": "rash"})
    text = path.read_text().replace("rash", "発疹")
    (gzipped := tmp_path / "b.xml.gz").write_bytes(gzip.compress(text.encode()))
    path.write_text(text.replace("?>", ' encoding="Shift_JIS"?>'), encoding="cp932")
    with assert_input_error("invalid_xml", "encoding"):
        nx.read(path)
    assert list_reports(path, encoding="cp932") == list_reports(gzipped)
    assert list_reports(gzipped)["1"]["events"] == ["発疹"]


def test_vaers_ages_with_a_decimal_comma(tmp_path):
    assert (
        list_reports(write_vaers_files(tmp_path, '1,01/31/2021,TX,"0,5",F,,,1\n'))["1"]["age"]
        == 0.5
    )


def test_nested_archive_is_rejected(tmp_path):
    inner, outer = (
        write_faers_archive(tmp_path, "20Q2", [make_case(2)]),
        write_faers_archive(tmp_path, "20Q1", [make_case(1)]),
    )
    with zipfile.ZipFile(outer, "a") as archive:
        archive.write(inner, inner.name)
    with assert_input_error("nested_archive", r"faers_20Q2\.zip"):
        nx.read(outer)
