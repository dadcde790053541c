"""VAERS and Canada Vigilance: their fields, their follow-ups, and downloads that replace others."""

import shutil
import zipfile
from datetime import date
from itertools import permutations

import duckdb
import pytest

import noxsift as nx
from tests.sources.archives import assert_input_error, list_reports, read_all_files


def write_files(path, files, archive_date=None):
    """Write a zip archive if `archive_date` is given, and otherwise a directory."""
    if archive_date:
        with zipfile.ZipFile(path := path.with_suffix(".zip"), "w") as archive:
            for name, lines in files.items():
                archive.writestr(zipfile.ZipInfo(name, (*archive_date, 0, 0, 0)), "\n".join(lines))
        return path
    path.mkdir(exist_ok=True)
    for name, lines in files.items():
        (path / name).write_text("\n".join(lines))
    return path


def write_vaers_year(path, year, *reports, archive_date=None):
    """A report is its id, its event, and then RECVDATE, AGE_YRS, DIED and SPLTTYPE as a text."""
    files = {
        "DATA": [
            "VAERS_ID,RECVDATE,AGE_YRS,DIED,SPLTTYPE",
            *(f"{n},{rest}" for n, _, rest in reports),
        ],
        "VAX": ["VAERS_ID,VAX_NAME,VAX_DOSE_SERIES", *(f"{n},FLU {year},2" for n, *_ in reports)],
        "SYMPTOMS": ["VAERS_ID,SYMPTOM1", *(f"{n},{event}" for n, event, _ in reports)],
    }
    files = {f"{year}VAERS{name}.csv": lines for name, lines in files.items()}
    return write_files(path, files, archive_date)


def write_canada_extract(path, reports, links=()):
    """`reports` holds, for each id, its cells by their index."""

    def format_line(count, cells):
        return "$".join(f'"{cells.get(index, "")}"' for index in range(count))

    drug = {3: "WARFARIN", 4: "Suspect", 8: "2.5", 9: "Milligram", 15: "1 every 1 Days"}
    files = {
        "reports.txt": [
            format_line(42, {0: n, 1: n, 3: "10-JAN-24"} | cells) for n, cells in reports.items()
        ],
        "report_drug.txt": [format_line(22, {0: n, 1: n} | drug) for n in reports],
        "reactions.txt": [format_line(10, {1: n, 5: "Rash"}) for n in reports],
        "report_links.txt": [
            format_line(5, {1: n, 2: "Duplicate", 4: other}) for n, other in links
        ],
    }
    return write_files(path, files)


def list_events(source):
    return {key: row["events"] for key, row in list_reports(source).items()}


def test_vaers_follow_ups_of_later_years_add_to_the_first_report(tmp_path):
    years = [
        write_vaers_year(
            tmp_path / "a",
            2021,
            (1, "Myocarditis", "12/20/2021,71,,"),
            (2, "Rash", "12/21/2021,0.5,,"),
        ),
        write_vaers_year(
            tmp_path / "b", 2022, (3, "Pain", "01/02/2022,,,"), ("01", "Death", "01/15/2022,72,Y,")
        ),
        write_vaers_year(tmp_path / "c", 2023, (1, "Pyrexia", "02/01/2023,,,US-ACME-7")),
    ]
    for year in reversed(years):
        result = nx.ingest(year, out=tmp_path / "store")
    columns = ("date", "death", "serious", "manufacturer_number", "age_precision")
    rows = list_reports(tmp_path / "store", *columns)
    assert list(rows["1"].values()) == [
        *("1", 71, None, ["FLU 2021", "FLU 2022", "FLU 2023"], ["Death", "Myocarditis", "Pyrexia"]),
        *(date(2021, 12, 20), True, True, "US-ACME-7", "year"),
    ]
    assert [(rows[key]["events"], rows[key]["death"]) for key in "23"] == [
        (["Rash"], False),
        (["Pain"], False),
    ]
    assert rows["2"]["age_precision"] == "month"
    assert [(step.code, step.removed) for step in result.trail if step.removed] == [
        ("follow_ups_merged", 2)
    ]
    assert nx.read(years[0]).drugs.collect()["dose"][0] == "2 in the series"


@pytest.fixture(params=["later reports", "later archive"])
def downloads(request, tmp_path):
    """Two downloads of one year. The second revises report 1, and no longer has report 2."""
    is_closed_year = request.param == "later archive"
    old = (1, "Pyrexia", "11/30/2020,70,,"), (2, "Rash", "12/01/2020,50,,")
    new = (1, "Death", "11/30/2020,70,Y,"), (3, "Pain", f"12/0{2 - is_closed_year}/2020,9,,")
    return [
        write_vaers_year(
            tmp_path / name, 2020, *reports, archive_date=day if is_closed_year else None
        )
        for name, reports, day in (("old", old, (2021, 2, 1)), ("new", new, (2021, 3, 1)))
    ]


def test_later_download_wins_in_any_order(tmp_path, downloads):
    other_year = write_vaers_year(tmp_path / "other", 2019, (9, "Fall", "01/01/2019,1,,"))
    stores = [tmp_path / "first", tmp_path / "second"]
    for store, order in zip(stores, permutations(downloads), strict=True):
        nx.ingest(other_year, order[0], out=store)
        assert nx.ingest(order[1], out=store).find_messages("download_replaced")
    assert read_all_files(stores[0]) == read_all_files(stores[1])
    assert list_events(stores[0]) == {"1": ["Death"], "3": ["Pain"], "9": ["Fall"]}
    assert nx.ingest(downloads, out=stores[0]).table.sort("status")["status"].to_list() == [
        "in the store",
        "outdated",
    ]
    query = f"""SELECT report_id FROM '{stores[0]}/index/*/reports.parquet'
        JOIN '{stores[0]}/parts/*/reports.parquet' USING (part, row) ORDER BY 1"""
    assert duckdb.sql(query).fetchall() == [("1",), ("3",), ("9",)]


def test_open_reports_keep_the_replaced_download(tmp_path, downloads):
    nx.ingest(downloads[0], out=tmp_path / "store")
    reports = nx.read(tmp_path / "store")
    nx.ingest(downloads[1], out=tmp_path / "store")
    assert list_events(reports) == {"1": ["Pyrexia"], "2": ["Rash"]}


@pytest.mark.parametrize("has_backup", [True, False])
def test_replace_overrides_the_dates_and_survives_a_lost_manifest(tmp_path, downloads, has_backup):
    nx.ingest(downloads, out=(store := tmp_path / "store"))
    nx.ingest(downloads[0], out=store, replace=True)
    (store / "manifest.json").unlink()
    if not has_backup:
        shutil.rmtree(store / ".noxsift-store")
    nx.ingest(out=store)
    assert list_events(store) == {"1": ["Pyrexia"], "2": ["Rash"]}


@pytest.mark.parametrize("archive_date", [None, (2021, 2, 1)])
def test_downloads_of_unknown_order_are_rejected(tmp_path, archive_date):
    old = write_vaers_year(
        tmp_path / "old", 2020, (1, "Rash", "12/31/2020,,,"), archive_date=(2021, 2, 1)
    )
    new = write_vaers_year(
        tmp_path / "new", 2020, (1, "Fall", "12/31/2020,,,"), archive_date=archive_date
    )
    with assert_input_error("download_order_unknown"):
        nx.read(tmp_path)
    nx.ingest(old, out=(store := tmp_path / "store"))
    expected = read_all_files(store)
    with assert_input_error("download_order_unknown", "replace"):
        nx.ingest(new, out=store)
    assert read_all_files(store) == expected
    nx.ingest(new, out=store, replace=True)
    assert list_events(store) == {"1": ["Fall"]}


def test_later_canadian_extract_replaces_the_earlier_one(tmp_path):
    write_canada_extract(tmp_path / "b", {1: {2: 3}, 2: {}})
    write_canada_extract(tmp_path / "a", {1: {10: "Male"}, 3: {3: "10-FEB-24"}})
    assert {key: row["sex"] for key, row in list_reports(tmp_path).items()} == {
        "1": "male",
        "3": None,
    }


def test_canadian_fields(tmp_path):
    first = {
        5: "AC1",
        12: 7,
        14: "Decade",
        17: "Fatal",
        37: "MAH",
        40: "CA-HC-1",
        41: "CA-ACME-AC1",
    }
    second = {12: 6, 13: 0.5, 14: "Months", 17: "Unknown", 25: "02"}
    reports = nx.read(write_canada_extract(tmp_path, {1: first, 2: second}))
    columns = "death serious age age_lower age_precision manufacturer_number authority_number "
    columns += "worldwide_number report_source"
    assert reports.reports.select(columns.split()).collect().rows() == [
        (True, True, None, 60, "band", "AC1", "CA-HC-1", "CA-ACME-AC1", "MAH"),
        (False, False, 0.5, None, "month", None, None, None, None),
    ]
    dose = reports.drugs.select("dose", "dose_amount", "dose_unit", "dose_frequency").collect()
    assert dose.row(0) == ("2.5 Milligram", 2.5, "Milligram", "1 every 1 Days")


def test_duplicates_of_an_absent_canadian_report_count_once(tmp_path):
    links = [(1, "000900"), (2, 900), (3, 901), (4, ""), (5, "")]
    extract = write_canada_extract(tmp_path, {n: {} for n in range(1, 6)}, links)
    assert sorted(list_reports(extract)) == ["1", "3", "4", "5"]
