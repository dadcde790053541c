"""EudraVigilance's line listings, on invented files."""

from datetime import date

import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

import noxsift as nx
from tests.sources.archives import assert_input_error
from tests.sources.listings import (
    EMA_COLUMNS,
    build_rows,
    count_unparsed,
    encode_csv,
    find_messages,
    read_frames,
    write_archive,
    write_rows,
    write_sheets,
)

BREAK = ",<BR><BR>"
REACTIONS = [
    "Hallucination, visual (2d - Recovering/Resolving - )",
    "Blood 1,25-dihydroxycholecalciferol (total) (n/a - Fatal - Results in Death, Disabling)",
]
SUSPECTS = [
    "COUMADIN [WARFARIN SODIUM] (S - Hallucination, auditory, Atrial fibrillation - Drug withdrawn"
    " - [98d - .5mg - Oral use - More in ICSR])",
    "[AMIODARONE] (I - n/a - n/a - )",
]
FULL_CASE = {
    "id": "EU-EC-1",
    "literature": "Doe J. A case. 2024",
    "age": "2 Months - 2 Years",
    "age_group": "Infant",
    "reactions": BREAK.join(REACTIONS),
    "suspects": BREAK.join(SUSPECTS),
    "concomitants": "[DIGOXIN] (C - n/a - Unknown - [n/a - 10[iU] - n/a])",
}
PLAIN_CASE = {"id": "EU-EC-2", "age": "More than 85 Years", "sex": "Not Specified"}
ROWS = build_rows(EMA_COLUMNS, FULL_CASE, PLAIN_CASE)


def write_cases(path, *cases):
    numbered = ({"id": f"EU-EC-{number}"} | case for number, case in enumerate(cases, start=1))
    return write_rows(path, build_rows(EMA_COLUMNS, *numbered))


def assert_equals_plain_csv(path):
    expected = read_frames(write_rows(path.parent / "expected.csv", ROWS))
    for actual_frame, expected_frame in zip(read_frames(path), expected, strict=True):
        assert_frame_equal(actual_frame, expected_frame)


def test_every_field_is_read(tmp_path):
    reports, drugs, events = read_frames(write_rows(tmp_path / "a.csv", ROWS))
    assert reports.select("authority_number", "date", "sex", "literature", "age_group").rows() == [
        ("EU-EC-1", date(2024, 3, 25), "female", "Doe J. A case. 2024", "infant"),
        ("EU-EC-2", date(2024, 3, 25), None, None, None),
    ]
    assert reports.select("age", "age_lower", "age_upper", "age_precision").rows() == [
        (None, pytest.approx(1 / 6, abs=1e-3), 3, "band"),
        (None, 86, None, "band"),
    ]
    assert reports.select("serious", "death", "disability", "hospitalised").rows() == [
        (True, True, True, False),
        (False, False, False, False),
    ]
    assert events.select("name", "event_outcome").rows() == [
        ("Hallucination, visual", "recovering"),
        ("Blood 1,25-dihydroxycholecalciferol (total)", "fatal"),
        ("Rash", "unknown"),
    ]
    columns = ["name", "raw_name", "role", "action", "dose", "dose_amount", "dose_unit", "route"]
    assert drugs.select(columns).rows()[:3] == [
        ("warfarin", "COUMADIN", "suspect", "withdrawn", ".5mg", 0.5, "mg", "Oral use"),
        ("amiodarone", "AMIODARONE", "interacting", None, None, None, None, None),
        ("digoxin", "DIGOXIN", "concomitant", "unknown", "10[iU]", 10, "[iU]", None),
    ]
    assert drugs["indication"][0] == "Hallucination, auditory; Atrial fibrillation"
    unused = find_messages(nx.read(tmp_path / "a.csv"), "columns_unused")
    assert unused[0]["names"] == ["Parent Child Report", "ICSR Form"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.xlsx", {}),
        ("a.xlsx", {"constant_memory": True}),
        ("a.csv", {"encoding": "cp1252", "delimiter": ";"}),
        ("a.txt", {"encoding": "utf-16", "delimiter": "\t"}),
    ],
)
def test_saved_copies_with_a_title_are_equal(tmp_path, name, options):
    header = [cell.replace("–", "-") for cell in ROWS[0]]
    rows = [["Line Listing Report"], ["Time run: 01/04/2024"], [], header, *ROWS[1:]]
    assert_equals_plain_csv(write_rows(tmp_path / name, rows, **options))


@pytest.mark.parametrize("name", ["a.xlsx", "a.csv"])
@pytest.mark.parametrize("ending", ["", ",", BREAK])
def test_case_continues_on_rows_without_an_id(tmp_path, name, ending):
    first = FULL_CASE | {"reactions": REACTIONS[0] + ending, "suspects": SUSPECTS[0] + ending}
    empty = dict.fromkeys(EMA_COLUMNS, "")
    others = [empty | {"reactions": REACTIONS[1]}, empty | {"suspects": SUSPECTS[1]}]
    rows = build_rows(EMA_COLUMNS, first, *others, PLAIN_CASE)
    assert_equals_plain_csv(write_rows(tmp_path / name, rows))


def test_typographic_spaces_and_dashes(tmp_path):
    rows = [[cell.replace(" - ", "\xa0– ") for cell in row] for row in ROWS]
    assert_equals_plain_csv(write_rows(tmp_path / "a.csv", rows))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("0-1 Month", (0, pytest.approx(1 / 6, abs=1e-3))),
        ("3-11 Years", (3, 12)),
        ("-", (None, None)),
    ],
)
def test_age_bands(tmp_path, cell, expected):
    reports = read_frames(write_cases(tmp_path / "a.csv", {"age": cell}))[0]
    assert reports.select("age_lower", "age_upper").row(0) == expected


def test_merged_cells_and_line_breaks(tmp_path):
    first = FULL_CASE | {"reactions": REACTIONS[0], "suspects": ",\n\n".join(SUSPECTS)}
    header, row, last_row = build_rows(EMA_COLUMNS, first, PLAIN_CASE)
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, header)
        for index, (name, cell) in enumerate(zip(EMA_COLUMNS, row, strict=True)):
            if name == "reactions":
                sheet.write_column(1, index, REACTIONS)
            else:
                sheet.merge_range(1, index, 2, index, cell)
        sheet.write_row(3, 0, last_row)
    assert_equals_plain_csv(tmp_path / "a.xlsx")


def test_case_without_an_id_does_not_join_the_one_above(tmp_path):
    other = {"id": "", "sex": "Male", "reactions": "Fall (n/a - Unknown - )"}
    path = write_cases(tmp_path / "a.csv", {}, other, {})
    assert read_frames(path)[2]["name"].to_list() == ["Rash", "Rash"]
    assert find_messages(nx.read(path), "malformed_lines")[0]["line"] == 3


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("[SULFAMETHOXAZOLE, TRIMETHOPRIM]", {"sulfamethoxazole", "trimethoprim"}),
        ("[PARACETAMOL, PARACETAMOL PH. EUR., PARACETAMOL, CODEINE PHOSPHATE]", {"paracetamol"}),
        (
            "EXFORGE [VALSARTAN, AMLODIPINE, VALSARTAN, AMLODIPINE BESILATE]",
            {"amlodipine", "valsartan"},
        ),
        ("[VALSARTAN, AMLODIPINE, VALSARTAN, ZZ-9]", {"amlodipine", "valsartan", "zz-9"}),
        ("X [DOXORUBICIN HYDROCHLORIDE, DOXORUBICIN HYDROCHLORIDE, LIPOSOMAL]", {"doxorubicin"}),
        ("[D,L-ZZINE, ZZOL (A, B)]", {"d,l-zzine", "zzol (a, b)"}),
        ("ZZ (B - FORTE) [OLD] [ZZ IODIDE [131I]]", {"zz iodide [131i]"}),
        ("WARFARIN [NOT AVAILABLE]", {"warfarin"}),
        ("WARFARIN", {"warfarin"}),
    ],
)
def test_drug_has_the_substances_of_all_its_compositions(tmp_path, name, expected):
    path = write_cases(tmp_path / "a.csv", {"suspects": f"{name} (S - n/a - n/a - )"})
    assert set(read_frames(path)[1]["name"]) == expected


def test_malformed_entries_and_unknown_words_are_counted(tmp_path):
    reactions = ["Fall (n/a - Better - )", "Rash (n/a - Unknown - ),Pain (n/a - Unknown - )", "Cou"]
    suspects = [SUSPECTS[1], "[DIGOXIN] (X - n/a - Paused - )", "[WARFARIN] (S - Atr..."]
    case = {"reactions": BREAK.join(reactions), "suspects": BREAK.join(suspects)}
    path = write_cases(tmp_path / "a.csv", case | {"age": "Old", "date": "unknown"})
    reports, drugs, events = read_frames(path, role=["all"])
    assert events.select("name", "event_outcome").rows() == [("Fall", None)]
    assert "warfarin" not in drugs["name"]
    assert reports.select("serious", "death").row(0) == (None, None)
    expected = dict.fromkeys(["drug", "role", "action", "event_outcome", "age", "date"], 1)
    assert count_unparsed(nx.read(path)) == expected | {"reaction": 2}
    assert len(find_messages(nx.read(path), "entries_malformed")) == 2


def test_complete_entry_before_a_truncation_mark_is_read(tmp_path):
    path = write_cases(tmp_path / "a.csv", {"suspects": f"{SUSPECTS[1]}..."})
    assert read_frames(path)[1]["name"].to_list() == ["amiodarone"]
    assert find_messages(nx.read(path), "list_truncated")[0]["count"] == 1


def test_overlapping_listings_count_the_latest_row_of_a_case(tmp_path):
    (directory := tmp_path / "files").mkdir()
    follow_up = {"date": "2024-04-20", "reactions": "Fall (n/a - Fatal - Results in Death)"}
    new = write_cases(directory / "a.xlsx", follow_up, {})
    old = write_cases(directory / "b.csv", {}, {}, {"date": "2024-12-31"})
    archive = write_archive(
        tmp_path / "a.zip", {path.name: path.read_bytes() for path in (new, old)}
    )
    for path in (new, old):
        nx.ingest(path, out=tmp_path / "store")
    for data in (directory, archive, tmp_path / "store"):
        events = read_frames(data)[2].select("report_id", "name").sort("report_id")
        assert events.rows() == [("EU-EC-1", "Fall"), ("EU-EC-2", "Rash"), ("EU-EC-3", "Rash")]


def test_every_sheet_is_read_or_named(tmp_path):
    sheets = {"Notes": [["Ask Kim"]], "2023": ROWS[:2], "Empty": [], "2024": ROWS[::2]}
    reports = nx.read(write_sheets(tmp_path / "a.xlsx", sheets))
    assert reports.n_reports == 2
    assert find_messages(reports, "sheets_unused")[0]["names"] == ["Notes"]


def test_case_series_work_and_disproportionality_is_rejected(tmp_path):
    path = write_rows(tmp_path / "a.csv", ROWS)
    assert nx.cases(path, age="65+").table["report_id"].to_list() == ["EU-EC-2"]
    assert nx.cases(path, reporter="professional").table.height == 2
    assert nx.describe(path, drug="warfarin", event="Rash").table["n_cases"][0] == 1
    assert nx.info(path).table.height and nx.find(path, "warfarin").table.height
    for analyze in (nx.screen, nx.adjust):
        with assert_input_error("no_background"):
            analyze(path)


def test_only_the_portals_listing_is_public(tmp_path):
    assert nx.read(write_rows(tmp_path / "a.csv", ROWS)).public
    columns = EMA_COLUMNS | {"worldwide": ("Worldwide Unique Case Identification", None)}
    cases = [
        {"id": "EU-EC-1", "worldwide": "DE-ACME-1"},
        {"id": "EU-EC-2", "worldwide": "DE-ACME-1", "date": "2024-05-01"},
    ]
    reports = nx.read(write_rows(tmp_path / "b.csv", build_rows(columns, *cases)))
    assert not reports.public
    assert reports.reports.select("authority_number").collect().rows() == [("EU-EC-2",)]


def test_listing_without_cases_is_rejected(tmp_path):
    with assert_input_error("empty_table"):
        nx.read(write_rows(tmp_path / "a.csv", ROWS[:1]))


def test_limits_apply(tmp_path, monkeypatch):
    path = write_archive(tmp_path / "a.zip", {"a.csv": encode_csv(ROWS)})
    monkeypatch.setattr("noxsift.io.limits.MAX_COLUMNS", 5)
    with assert_input_error("too_many_columns"):
        nx.read(path)
    monkeypatch.setattr("noxsift.io.limits.MAX_CELLS", 5)
    with assert_input_error("too_many_cells"):
        nx.read(write_rows(tmp_path / "a.xlsx", ROWS))


def test_ordinary_table_is_not_a_listing(tmp_path):
    frame = pl.DataFrame({"EU Local Number": ["EU-EC-1"], "drug": "warfarin", "event": "Rash"})
    frame.write_csv(tmp_path / "a.csv")
    assert "coverage" not in nx.read(tmp_path / "a.csv", id_column="EU Local Number").attributes
