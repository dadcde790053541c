"""The real EudraVigilance listing against counts made with the standard library alone."""

import csv
import io
import zipfile
from collections import Counter

import pytest

import noxsift as nx
from tests.sources.listings import count_unparsed, read_frames, write_rows

BREAK = ",<BR><BR>"


@pytest.fixture(scope="module")
def archive(shared):
    return shared / "data/eudravigilance/line_listing_epcoritamab_csv.zip"


@pytest.fixture(scope="module")
def rows(archive):
    with zipfile.ZipFile(archive) as files:
        text = files.read(files.namelist()[0]).decode("utf-8-sig")
    return list(csv.reader(io.StringIO(text)))


def iter_continued_rows(rows):
    """Lay `rows` out with one entry in a cell, and the others on rows without an id."""
    for row in rows:
        lists = [cell.split(BREAK) for cell in row]
        for index in range(max(map(len, lists))):
            yield [entries[index] if index < len(entries) else "" for entries in lists]


@pytest.mark.parametrize("form", ["as published", "workbook", "store"])
def test_counts(archive, rows, tmp_path, form):
    data, cases = archive, rows[1:]
    if form == "workbook":
        data = write_rows(tmp_path / "a.xlsx", iter_continued_rows(rows))
    elif form == "store":
        nx.ingest(archive, out=(data := tmp_path / "store"))
    reports, drugs, events = read_frames(data, drug_names="written", keep_duplicates=True)
    assert reports["report_id"].to_list() == [case[0] for case in cases]
    assert reports.height == 175 and not count_unparsed(nx.read(data))

    reactions = [(c[0], entry.rpartition(" (")[0]) for c in cases for entry in c[10].split(BREAK)]
    assert events.select("report_id", "name").rows() == reactions and len(reactions) == 385
    all_reports = nx.read(data, keep_duplicates=True)
    assert nx.cases(all_reports, event="Cytokine release syndrome").table.height == 39

    roles = Counter(
        {
            (case[0], role): "".join(case[11:13]).count(mark)
            for case in cases
            for role, mark in (("suspect", " (S - "), ("concomitant", " (C - "))
        }
    )
    assert Counter(drugs.select("report_id", "role").rows()) == roles
    assert Counter(drugs["role"]) == {"suspect": 407, "concomitant": 906}
    assert nx.cases(all_reports, drug="epcoritamab", role="suspect").table.height == 175

    bands = {"18-64 Years": (18, 65), "65-85 Years": (65, 86), "More than 85 Years": (86, None)}
    ages = reports.select("age_lower", "age_upper").rows()
    assert ages == [bands.get(case[6], (None, None)) for case in cases]
    assert Counter(lower for lower, _ in ages) == {18: 37, 65: 89, 86: 4, None: 45}
    assert Counter(case[9] for case in cases) == {"Male": 100, "Female": 66, "Not Specified": 9}
    assert Counter(reports["sex"]) == {"male": 100, "female": 66, None: 9}
    assert reports["death"].to_list() == ["Results in Death" in case[10] for case in cases]
    is_serious = [not all(e.endswith(" - )") for e in case[10].split(BREAK)) for case in cases]
    assert reports["serious"].to_list() == is_serious
