"""JADER, on files that follow PMDA's description. No real extract may be redistributed."""

from datetime import date

import pytest

import noxsift as nx
from tests.sources.archives import assert_input_error
from tests.sources.listings import (
    JADER_LINES,
    build_jader_files,
    count_unparsed,
    find_messages,
    read_frames,
    write_archive,
)


def write_extract(directory, month="202208", **options):
    path = directory / f"pmdacasereport{month}.zip"
    return write_archive(path, build_jader_files(month, **options))


@pytest.mark.parametrize("encoding", ["cp932", "utf-8", "utf-8-sig", "utf-16"])
def test_every_field_is_read(tmp_path, encoding):
    reports, drugs, events = read_frames(path := write_extract(tmp_path, encoding=encoding))
    assert reports.select("report_id", "version", "sex", "date", "reporter", "death").rows() == [
        ("AB-20000001", 2, "female", date(2021, 1, 1), "physician", True),
        ("AB-20000002", 1, "male", date(2020, 4, 1), "pharmacist", False),
        ("CB-20000003", 1, None, date(2021, 10, 1), None, False),
    ]
    assert reports.select("age", "age_lower", "age_upper", "age_group").rows() == [
        (None, 60, 70, None),
        (None, 0, 10, None),
        (None, None, None, "elderly"),
    ]
    assert drugs.select("name", "raw_name", "role", "action", "rechallenge").rows() == [
        ("ワルファリンカリウム", "ワーファリン", "suspect", "withdrawn", "positive"),
        ("アスピリン", "アスピリン", "concomitant", "unknown", None),
        ("アスピリン", "アスピリン", "interacting", "unchanged", "not applicable"),
        ("アスピリン", "アスピリン", "suspect", None, None),
    ]
    columns = ["start_date_text", "end_date", "dose_amount", "dose_unit", "route", "indication"]
    assert drugs.select(columns).rows() == [
        ("20200110", date(2020, 4, 1), 2, "mg", "経口", "心房細動; 脳梗塞"),
        ("202001", None, None, "mg", None, None),
        ("2019", None, None, None, None, None),
        (None, None, None, None, None, None),
    ]
    assert drugs["dose"].to_list() == ["2;2 mg;mg", "100;200 mg;mg", None, None]
    assert events.select("name", "event_outcome", "onset_date", "onset_date_precision").rows() == [
        ("脳出血", "fatal", date(2020, 3, 20), "day"),
        ("発疹", "recovered with sequelae", None, "month"),
        ("発疹", "recovering", None, None),
        ("発疹", None, None, None),
    ]
    assert not count_unparsed(nx.read(path)) and not nx.read(path).public
    assert "体重" in find_messages(nx.read(path), "columns_unused")[0]["names"]


def test_extract_has_a_background_and_takes_a_dictionary(tmp_path):
    (dictionary := tmp_path / "names.csv").write_text(
        "name,ingredient\nアスピリン,acetylsalicylic acid\nワルファリンカリウム,warfarin\n", "utf-8"
    )
    table = nx.screen(write_extract(tmp_path), min_cases=1, dictionary=dictionary).table
    assert set(table.filter(event="発疹").select("drug", "n_cases").rows()) == {
        ("acetylsalicylic acid", 2),
        ("warfarin", 1),
    }


def test_latest_version_has_only_its_own_rows(tmp_path):
    old_rows = {
        "demo": "AB-20000001,1,女性,,,,2020・第二,,,,R3",
        "drug": "AB-20000001,01,1,被疑薬,ジゴキシン,,,,,,,,,,,",
        "reac": "AB-20000001,01,1,転倒,,",
    }
    lines = {table: [*JADER_LINES[table], row] for table, row in old_rows.items()}
    reports, drugs, events = read_frames(write_extract(tmp_path, **lines))
    assert (reports.height, drugs.height, events.height) == (3, 4, 4)
    assert reports["date"][0] == date(2020, 7, 1)


@pytest.mark.parametrize("step", [1, -1])
def test_newer_extract_replaces_the_older(tmp_path, step):
    remaining = {table: lines[:1] for table, lines in JADER_LINES.items()}
    for path in [write_extract(tmp_path), write_extract(tmp_path, "202209", **remaining)][::step]:
        nx.ingest(path, out=tmp_path / "store")
    assert nx.read(tmp_path / "store").n_reports == nx.read(tmp_path).n_reports == 1


def test_split_and_renamed_tables_are_found_by_their_headers(tmp_path):
    for suffix, lines in (("-1", JADER_LINES["drug"][:2]), ("_2", JADER_LINES["drug"][2:])):
        files = build_jader_files(drug=lines)
        (tmp_path / f"drug202208{suffix}.csv").write_bytes(files["drug202208.csv"])
    (tmp_path / "cases 202208.csv").write_bytes(files["demo202208.csv"].replace(b",", b"\t"))
    (tmp_path / "REAC202208_copy.CSV").write_bytes(files["reac202208.csv"])
    assert [frame.height for frame in read_frames(tmp_path)] == [3, 4, 4]


def test_missing_table_or_part_is_rejected(tmp_path):
    files = build_jader_files()
    (path := tmp_path / "drug202208.csv").write_bytes(files[path.name])
    with assert_input_error("required_table_missing"):
        nx.read(path)
    files["drug202208-3.csv"] = files["drug202208.csv"]
    with assert_input_error("required_table_missing", "drug 2"):
        nx.read(write_archive(tmp_path / "a.zip", files))


def test_unknown_values_and_malformed_lines_are_counted(tmp_path):
    demo = [
        *JADER_LINES["demo"],
        "AB-4,01,男,20週,,,2020・第五,,,,R3",
        ",01,,,,,,,,,R3",
        "AB-5,01,男性",
    ]
    drug = [*JADER_LINES["drug"], "AB-4,01,1,治療薬,アスピリン,,,20201340,,,,,,,,"]
    reac = [*JADER_LINES["reac"], "AB-4,01,1,発疹,悪化,", "AB-4,02,1,転倒,,"]
    reports = nx.read(write_extract(tmp_path, demo=demo, drug=drug, reac=reac))
    columns = ["report_id", "sex", "age", "date", "role", "start_date", "event_outcome"]
    assert count_unparsed(reports) == dict.fromkeys(columns, 1)
    removed = {step.code: step.removed for step in reports.trail}
    assert (reports.n_reports, removed["malformed_lines"], removed["rows_without_parent"]) == (
        4,
        1,
        1,
    )


def test_line_limit_applies(tmp_path, monkeypatch):
    monkeypatch.setattr("noxsift.io.limits.MAX_LINE_BYTES", 1000)
    monkeypatch.setattr("noxsift.sources.files.BLOCK_BYTES", 100)
    with assert_input_error("line_too_long"):
        nx.read(write_extract(tmp_path, reac=["x" * 2000]))
