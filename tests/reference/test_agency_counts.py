"""The real samples against counts made with the standard library alone."""

import csv
import io
import json
import re
import zipfile
from collections import Counter
from unicodedata import normalize
from xml.dom import minidom

import polars as pl
import pytest

import noxsift as nx
from noxsift.sources.quarters import format_archive_name, parse_quarter

ALL_ROLES = ["all", "not administered", "treatment"]


def read_report_pairs(data):
    """Return the report ids, the (report, raw drug name) pairs and the (report, term) pairs."""
    options = {"keep_duplicates": True, "role": ALL_ROLES, "drug_names": "written"}
    table = nx.cases(data, **options).table

    def extract_pairs(column):
        rows = table.select("report_id", column).explode(column).drop_nulls().rows()
        return normalize_pairs(rows)

    return set(table["report_id"]), extract_pairs("drugs"), extract_pairs("events")


def normalize_pairs(rows):
    names = ((report, " ".join(name.lower().replace("^", "'").split())) for report, name in rows)
    # Canada writes the micro sign in two ways.
    return {(report, normalize("NFKC", name)) for report, name in names if name}


@pytest.mark.parametrize(
    ("name", "reports"),
    [
        ("aers_ascii_2004q1", 100),
        ("faers_ascii_2012q4", 9),
        ("faers_ascii_2013q1", 120),
        ("faers_ascii_2022Q4", 1562),
        ("faers_ascii_2026q2", 197),
    ],
)
def test_faers_ascii(shared, name, reports):
    path = shared / f"data/faers-ascii/{name}.zip"
    with zipfile.ZipFile(path) as archive:
        texts = {
            re.search(r"\w{4}(?=[^/]*$)", member)[0].upper(): archive.read(member).decode(
                "utf-8-sig"
            )
            for member in archive.namelist()
            if member.lower().endswith(".txt")
        }
    rows = {table: [line.split("$") for line in text.splitlines()] for table, text in texts.items()}
    deleted = {row[0].strip() for row in rows.get("DELE", [])}
    cases = {row[0]: row[1] for row in rows["DEMO"][1:] if row[1] not in deleted}

    def read_pairs(table, header):
        index = rows[table][0].index(header)
        return normalize_pairs(
            (cases[row[0]], row[index]) for row in rows[table][1:] if row[0] in cases
        )

    assert len(cases) == reports
    assert read_report_pairs(path) == (
        set(cases.values()),
        read_pairs("DRUG", "drugname"),
        read_pairs("REAC", "pt"),
    )
    serious = {cases[row[0]] for row in rows["OUTC"][1:] if row[0] in cases}
    assert nx.read(path, serious=True, keep_duplicates=True).n_reports == len(serious)


def test_deletion_list_without_a_quarter(shared, tmp_path):
    path = shared / "data/faers-ascii/DELETE21Q4.txt"
    result = nx.ingest(path, out=tmp_path / "store")
    assert result.table["deleted_cases"].item() == len(set(path.read_text().split()))
    assert nx.info(tmp_path / "store").table.row(0) == (0, 0, 0)


def test_archive_names_match_fda(shared):
    inventory = pl.read_csv(shared / "data/faers-ascii/archive_inventory.csv")
    for quarter, url in inventory.select("quarter", "url").rows():
        assert url.lower().endswith(f"/{format_archive_name(parse_quarter(quarter, ''))}")


def test_faers_xml(shared):
    path = shared / "data/e2b/r2_faers_1_ADR22Q1.xml"
    reports = minidom.parse(str(path)).getElementsByTagName("safetyreport")

    def get_texts(report, tag):
        return [node.firstChild.data for node in report.getElementsByTagName(tag)]

    def read_pairs(tag):
        return normalize_pairs(
            (get_texts(report, "safetyreportid")[0], text)
            for report in reports
            for text in get_texts(report, tag)
        )

    ids = {get_texts(report, "safetyreportid")[0] for report in reports}
    assert len(ids) == 152
    assert read_report_pairs(path) == (
        ids,
        read_pairs("medicinalproduct"),
        read_pairs("reactionmeddrapt"),
    )


@pytest.mark.parametrize(("name", "count"), [("api_response", 1), ("results_array", 27)])
def test_openfda(shared, name, count):
    path = shared / f"data/openfda/{name}.json"
    document = json.loads(path.read_text())
    reports = {
        report["safetyreportid"]: report["patient"]
        for report in (document if count > 1 else document["results"])
    }

    def read_pairs(kind, field):
        return normalize_pairs(
            (n, row[field]) for n, patient in reports.items() for row in patient[kind]
        )

    assert len(reports) == count
    drugs, events = (
        read_pairs("drug", "medicinalproduct"),
        read_pairs("reaction", "reactionmeddrapt"),
    )
    assert read_report_pairs(path) == (set(reports), drugs, events)


@pytest.mark.parametrize(
    ("name", "count"), [("vaers_1990_1999", 97_064), ("vaers_2000_2013_vax_symptoms", 278_036)]
)
def test_vaers(shared, name, count):
    path = shared / f"data/vaers/{name}.zip"
    types, events = set(), set()
    with zipfile.ZipFile(path) as archive:
        for member in (m for m in archive.namelist() if "DATA" not in m):
            for row in list(csv.reader(io.StringIO(archive.read(member).decode("cp1252"))))[1:]:
                if "VAX" in member:
                    types.add((row[0], row[1].upper()))
                else:
                    events.update((row[0], term.lower()) for term in row[1:10:2] if term)
    reports = nx.read(path, keep_duplicates=True)
    assert reports.n_reports == count
    by_term = zip(map(str.lower, reports.terms.names), reports.event_matrix.sum(0), strict=True)
    assert dict(by_term) == Counter(term for _, term in events)
    by_type = zip(reports.tree.ids, reports.build_drug_matrix("1").sum(0), strict=True)
    assert {name.upper(): n for name, n in by_type if n} == Counter(kind for _, kind in types)


def test_canada(shared, tmp_path):
    tables = {}
    with zipfile.ZipFile(tmp_path / "extract.zip", "w") as archive:
        for name in ("reports", "report_drug", "reactions", "report_drug_indication"):
            tables[name] = pl.read_parquet(shared / f"data/canada-vigilance/{name}.parquet")
            cells = tables[name].cast(pl.String).fill_null("")
            text = cells.write_csv(separator="$", quote_style="always", include_header=False)
            archive.writestr(f"cvponline_extract_20250630/{name}.txt", text)
    nx.ingest(tmp_path / "extract.zip", out=(store := tmp_path / "store"))

    def read_pairs(table, header):
        return normalize_pairs(
            tables[table].select(pl.col("REPORT_ID").cast(pl.String), header).rows()
        )

    ids = set(tables["reports"]["REPORT_ID"].cast(pl.String))
    assert len(ids) == 17_858
    expected = (ids, read_pairs("report_drug", "DRUGNAME"), read_pairs("reactions", "PT_NAME_ENG"))
    assert read_report_pairs(store) == expected
    reports = nx.read(store, keep_duplicates=True)
    assert reports.read_attribute("date", "").dt.year().is_between(1965, 2025).all()
    serious = tables["reports"].filter(SERIOUSNESS_ENG="Serious", GENDER_ENG="Female").height
    assert reports.select(serious=True, sex="female").n_reports == serious
