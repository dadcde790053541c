"""The export of FDA's public dashboard, on invented files."""

from datetime import date

import pytest

import noxsift as nx
from tests.sources.archives import assert_input_error, make_case, write_faers_archive
from tests.sources.listings import (
    FDA_COLUMNS,
    build_rows,
    count_unparsed,
    find_messages,
    read_frames,
    write_rows,
)


def write_cases(path, *cases, columns=FDA_COLUMNS):
    numbered = ({"id": number} | case for number, case in enumerate(cases, start=1))
    return write_rows(path, build_rows({name: FDA_COLUMNS[name] for name in columns}, *numbered))


def test_listed_case(shared):
    path = shared / "cases/tables/fda_dashboard.csv"
    assert nx.cases(path, age="65+").table["report_id"].to_list() == ["101"]


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_every_field_is_read(tmp_path, name):
    case = {"products": "Bactrim", "ingredients": "Sulfamethoxazole\\Trimethoprim"}
    case |= {"indication": "Infection;Pyrexia", "reactions": "Rash;Hallucination, Visual"}
    case |= {"serious": "Serious", "outcomes": "Hospitalized;Died", "sex": "Male"}
    case |= {"event_date": "12-JAN-2021", "age": "18 MTH", "weight": "22 LB", "country": "GB"}
    case |= {"number": "GB-ACME-7", "literature": "Doe J. A case", "concomitants": "Lipitor"}
    reports, drugs, events = read_frames(path := write_cases(tmp_path / name, case, {}))
    expected = {"report_id": "1", "age": 1.5, "age_precision": "month", "weight": 9.98}
    expected |= {"date": date(2021, 2, 14), "updated": date(2021, 3, 25), "sex": "male"}
    expected |= {"event_date": date(2021, 1, 12), "country": "GB", "reporter": "consumer"}
    expected |= {"serious": True, "death": True, "hospitalised": True, "disability": False}
    expected |= {"manufacturer_number": "GB-ACME-7", "sender": "Acme", "report_type": "EXP"}
    expected |= {"literature": "Doe J. A case", "report_source": None}
    assert reports.select(*expected).row(0, named=True) == expected
    assert reports.select("serious", "death", "sex", "age").row(1) == (False, False, None, None)
    assert sorted(drugs.select("name", "raw_name", "role", "indication").rows()) == [
        ("atorvastatin", "Lipitor", "concomitant", None),
        ("sulfamethoxazole", "Bactrim", "suspect", "Infection; Pyrexia"),
        ("trimethoprim", "Bactrim", "suspect", "Infection; Pyrexia"),
        ("warfarin", "Warfarin Sodium", "suspect", None),
    ]
    assert events["name"].to_list() == ["Rash", "Hallucination, Visual", "Rash"]
    assert len(find_messages(nx.read(path), "columns_unused")[0]["names"]) == 3
    assert nx.read(path).public and not count_unparsed(nx.read(path))


def test_lists_of_several_suspects_are_not_linked(tmp_path):
    case = {"products": "Cordarone", "ingredients": "Warfarin;Amiodarone", "indication": "A;B"}
    drugs = read_frames(path := write_cases(tmp_path / "a.csv", case))[1]
    assert drugs.select("raw_name", "indication").rows() == [
        ("Warfarin", None),
        ("Amiodarone", None),
    ]
    values = find_messages(nx.read(path), "entries_unlinked")[0]
    assert (values["name_count"], values["reason_count"]) == (1, 2)


def test_ages(tmp_path):
    cells = ["74 YR", "6 MTH", "7 DEC", "73.05 DAY", "0 WEEK", "74", "999 YR", "3 EON"]
    path = write_cases(tmp_path / "a.csv", *({"age": cell} for cell in cells))
    reports = read_frames(path)[0]
    assert reports["age"].to_list() == [74, 0.5, None, 0.2, 0, None, None, None]
    assert reports.select("age_lower", "age_upper").row(2) == (60, 70)
    assert count_unparsed(nx.read(path)) == {"age": 3}


def test_event_dates_keep_their_precision_and_lose_their_padding(tmp_path):
    cells = {"2019": "2019", "MAR-2019": "201903", "01-MAR-2019": "201903", "01-JAN-2019": "2019"}
    cells |= {"12-Mar-19": "20190312", date(2019, 3, 2): "20190302", "Mar-19": None}
    path = write_cases(tmp_path / "a.xlsx", *({"event_date": cell} for cell in cells))
    assert read_frames(path)[0]["event_date_text"].to_list() == list(cells.values())
    assert count_unparsed(nx.read(path)) == {"event_date": 1}


def test_reformatted_dates_are_read_only_if_their_order_is_known(tmp_path):
    path = write_cases(tmp_path / "a.csv", {"date": "02/03/2021", "updated": "03/25/2021"})
    assert read_frames(path)[0]["date"][0] == date(2021, 2, 3)
    with assert_input_error("agency_dates_reformatted"):
        nx.read(write_cases(tmp_path / "b.csv", {"date": "02/03/2021", "updated": "03/04/2021"}))


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
@pytest.mark.parametrize("column", ["products", "ingredients"])
def test_subset_without_an_fda_column_is_read_as_private(tmp_path, name, column):
    columns = ["reactions", column, "id"]
    path = write_cases(tmp_path / name, {"products": "Coumadin"}, columns=columns)
    reports, drugs, _ = read_frames(path)
    assert (drugs["name"].to_list(), reports["death"][0]) == (["warfarin"], None)
    assert not nx.read(path).public
    with assert_input_error("no_background"):
        nx.screen(path)


def test_users_table_with_similar_headers_stays_a_table(tmp_path):
    rows = [["Case ID", "Suspect Product Names", "Reactions", "drug"], ["A", "x", "Rash", "y"]]
    assert "coverage" not in nx.read(write_rows(tmp_path / "a.csv", rows)).attributes
    path = write_cases(tmp_path / "b.csv", {})
    options = {"drug_column": "Suspect Product Active Ingredients", "event_column": "Reactions"}
    assert "coverage" not in nx.read(path, **options).attributes


def test_later_and_then_fuller_row_of_a_case_is_used(tmp_path):
    (directory := tmp_path / "files").mkdir()
    write_cases(
        directory / "a.csv", {"age": "5 YR"}, {"reactions": "Fall", "updated": "26-MAR-2021"}
    )
    columns = ["id", "ingredients", "reactions", "updated"]
    write_cases(directory / "b.csv", {}, {}, {"updated": "01-DEC-2024"}, columns=columns)
    table = nx.cases(directory).table.sort("report_id")
    assert table.select("age", "events").rows() == [
        (5, ["Rash"]),
        (None, ["Fall"]),
        (None, ["Rash"]),
    ]


def test_export_does_not_displace_a_faers_report_as_its_duplicate(tmp_path):
    details = {"age": 74, "age_cod": "YR", "sex": "F", "occr_country": "US", "event_dt": "20191212"}
    archive = write_faers_archive(tmp_path, "20Q1", [make_case(9, **details)])
    case = {"age": "74 YR", "sex": "Female", "event_date": "12-DEC-2019", "date": "20-DEC-2019"}
    nx.ingest(archive, write_cases(tmp_path / "a.csv", case), out=tmp_path / "store")
    assert nx.cases(tmp_path / "store").table["report_id"].to_list() == ["9"]


@pytest.mark.parametrize("quarter", ["20Q1", "08Q1"])
@pytest.mark.parametrize("step", [1, -1])
def test_faers_record_wins_and_each_case_counts_once(tmp_path, quarter, step):
    cases = [make_case(number, events=["Fall"], isr=6_000_000 + number) for number in (1, 4)]
    archive = write_faers_archive(tmp_path, quarter, cases, deleted=[2])
    for path in [archive, write_cases(tmp_path / "a.xlsx", {}, {}, {})][::step]:
        nx.ingest(path, out=(store := tmp_path / "store"))
    events = read_frames(store)[2].select("report_id", "name").sort("report_id")
    assert events.rows() == [("1", "Fall"), ("3", "Rash"), ("4", "Fall")]
    with assert_input_error("no_background"):
        nx.screen(store)
    assert nx.screen(store, where="agency=faers", min_cases=1).table["n_cases"].to_list() == [2]
