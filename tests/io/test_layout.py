"""Rows, columns and sheets around the table are skipped and counted, or rejected."""

import openpyxl
import pytest
import xlsxwriter

import noxsift as nx
from noxsift.io.reader import read_table
from tests.input_checks import assert_input_error, write_file
from tests.result_checks import get_message_codes

HEADERS = ["id", "drug", "event", "age"]
MAIN_ROWS = [["id", "drug", "event"], [1, "a", "Rash"], [2, "b", "Rash"], [3, "b", "Fall"]]
WITHOUT_IDS = "drug,event\n" + "warfarin,Rash\naspirin,Fall\n" * 20


def read_text_table(directory, text):
    return read_table(write_file(directory, text), expected_headers=HEADERS)


def get_rows(table):
    return table.frame.select(table.columns).collect().rows()


def write_sheets(directory, merges=(), hidden=(), **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    for cell_range in merges:
        workbook.worksheets[0].merge_cells(cell_range)
    workbook.save(path := directory / "a.xlsx")
    return path


def read_sheet(directory, rows, merges=()):
    return read_table(write_sheets(directory, merges, data=rows), expected_headers=HEADERS)


def test_skipped_rows_are_counted_by_kind(tmp_path):
    text = "Ward 3\n\ndrug,age\n,(years)\na,5\n\nDrug,Age\nb,6\nTotal,2\nSource: pharmacy\n"
    table = read_text_table(tmp_path, text)
    assert get_rows(table) == [("a", "5"), ("b", "6")]
    assert table.skipped_rows == {"title": 1, "empty": 2, "units": 1, "header": 1, "footer": 2}
    assert [message.code for message in table.messages] == ["rows_skipped"]


@pytest.mark.parametrize(
    "row",
    [
        "(INN),(MedDRA PT),(years)",
        "[name],,[y]",
        ",,years",
        ",,-",
        "INN,MedDRA PT,",
        "name,term,yrs",
    ],
)
def test_units_row_is_skipped(tmp_path, row):
    table = read_text_table(tmp_path, f"drug,event,age\n{row}\na,Rash,50\nb,Fall,60\n")
    assert (len(get_rows(table)), table.skipped_rows) == (2, {"units": 1})


@pytest.mark.parametrize(
    "text",
    [
        "drug,event\n[a],[Rash]\n[b],[Fall]\n",
        "drug,event\n['a'],['Rash']\n",
        "drug,event,age\n(unknown),Rash,unknown\nb,Fall,60\n",
        "drug,age,unit\na,5,years\nb,6,months\n",
        "drug,age,dose\na,5,mg\nb,6,10 mg\n",
        "drug,event\na,Rash\n\nb,Fall\n\nc,Nausea\n",
        "id,drug,event\nA,a,Rash\nB,a,Rash\nC,a,Rash\n\nD,Vitamin B12,Fall\n",
        "drug,event,age\na,Rash,5\na,Rash,6\nb,Rash,7\n\nb,Fall,NA\n",
        "drug,event\n" + "a,Rash\n" * 30 + "\n" + "b,Fall\n" * 30,
        "drug,event,reporter\na,Event,Patient\n",
        WITHOUT_IDS + "aspirin,\ndigoxin,Nausea\n",
        'id,drug,event\n1,a,"Fell,\nthen rose, slowly, alone"\n2,b,Rash\n',
    ],
)
def test_data_that_resemble_other_rows_are_kept(tmp_path, text):
    table = read_text_table(tmp_path, text)
    assert set(table.skipped_rows) <= {"empty"}
    table.validate_no_notes()


@pytest.mark.parametrize(
    ("text", "row_number"),
    [
        ("id,drug,event\n1,a,Rash\nid,event,drug\n2,Rash,b\n", 3),
        ("drug,event,age\na,Rash,5\nAGE,Drug,Side effect\n6,b,Rash\n", 3),
        ("id,drug,event\nR1,a,Rash\nR2,b,Fall\n\nRole,Stands for,Remark\nPS,primary,x\n", 5),
        ("drug,event\na,Rash\n\nCode,Meaning\nPS,primary suspect\n", 4),
        ("drug,event\na,Rash\n\nLegend\nAbbreviation,Text\nPS,primary suspect\n", 5),
        ("drug,event,age\na,Rash,5\n\nDrug,2023,2024\na,1,0\n", 4),
        (WITHOUT_IDS + "\nKürzel,Bedeutung\nPS,verdächtig\n", 43),
        (WITHOUT_IDS + "\nwarfarin,20\naspirin,20\n", 43),
        (WITHOUT_IDS + "\nFrom wards three, and four\n", 43),
        ("drug,event\na,Rash\n\nid,drug,event,age\n" + "1,b,Fall,5\n" * 9, 4),
        ("Nr,Mittel,UAW\n1,a,Sturz\n\ndrug,event,n\n" + "a,Sturz,1\n" * 9, 4),
    ],
)
def test_second_table_is_rejected(tmp_path, text, row_number):
    with assert_input_error("second_table", row_number=row_number):
        read_text_table(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        WITHOUT_IDS + "Data are confidential\n",
        WITHOUT_IDS + "Department of clinical pharmacy\n",
        WITHOUT_IDS + "\nDraft\n",
        WITHOUT_IDS + "***\n",
        WITHOUT_IDS + "warfarin Total,20\naspirin,Fall\n",
        "drug,event\na,Rash\nPage 1\nb,Fall\n",
        "drug,event,age\na,Rash,5\nCardiology\nb,Fall,6\n",
    ],
)
def test_note_in_a_table_without_ids_is_rejected(tmp_path, text):
    with assert_input_error("note_row"):
        read_text_table(tmp_path, text).validate_no_notes()


def test_drug_without_an_event_is_not_a_note(tmp_path):
    read_text_table(tmp_path, WITHOUT_IDS + "digoxin,\nfolic acid\n\naspirin\n").validate_no_notes()


def test_merged_header_names_each_of_its_columns(tmp_path):
    rows = [["Ward 3"], ["id", "drug", None, None, "event"], [1, "a", "b", "c", "Rash"]]
    path = write_sheets(tmp_path, ["A1:E1", "B2:D2"], data=rows)
    assert nx.cases(path).table["drugs"].to_list() == [["a", "b", "c"]]


@pytest.mark.parametrize("merges", [["B1:C1"], ["A1:A2", "B1:C1", "D1:D2"]])
def test_subheadings_under_a_merged_header_are_rejected(tmp_path, merges):
    rows = [["id", "drug", None, "event"], [None, "name", "dose"], [1, "a", "5 mg", "Rash"]]
    with assert_input_error("second_table", row_number=2):
        read_sheet(tmp_path, rows, merges)


def test_values_without_a_header_are_reported(tmp_path):
    [message] = read_text_table(tmp_path, ",drug,,event\n0,a,b,Rash\n").messages
    assert (message.code, message.values["columns"]) == ("unnamed_columns", ["column 3"])


@pytest.mark.parametrize(
    "summary",
    [
        [["drug", "Count"], ["a", 1], ["b", 2]],
        [["drug", "event", "N"], ["a", "Rash", 1], ["b", "Rash", 1], ["b", "Fall", 1]],
        [["Row Labels", "Count of id"], *[["a", 1]] * 5],
        [[None, None], ["drug", "Count"], ["a", 1]],
    ],
)
@pytest.mark.parametrize("is_left", [False, True])
def test_summary_beside_the_table_is_not_used(tmp_path, summary, is_left):
    def get_cells(rows, index):
        return [*(rows[index] if index < len(rows) else [None] * len(rows[0])), None]

    left, right = (summary, MAIN_ROWS) if is_left else (MAIN_ROWS, summary)
    table = read_sheet(tmp_path, [get_cells(left, i) + get_cells(right, i) for i in range(6)])
    assert table.columns == MAIN_ROWS[0]
    assert get_rows(table) == [tuple(map(str, row)) for row in MAIN_ROWS[1:]]
    assert len(table.unused_columns) == len(summary[0])
    assert "adjacent_table_unused" in get_message_codes(table)


def test_empty_column_within_a_table_is_ignored(tmp_path):
    table = read_text_table(tmp_path, "id,drug,,event,,Fatal\n1,a,,Rash,,x\n2,b,,Fall,,\n")
    assert (table.columns, table.messages) == (["id", "drug", "event", "Fatal"], ())


def test_reports_side_by_side_are_rejected(tmp_path):
    with assert_input_error("second_table"):
        read_sheet(tmp_path, [[*row, None, *row] for row in MAIN_ROWS])


def test_unused_sheets_are_named(tmp_path):
    sheets = {"first": MAIN_ROWS, "second": [["Nr", "Mittel"], [4, "c"]], "blank": [], "old": []}
    path = write_sheets(tmp_path, hidden=["old"], **sheets)
    table = read_table(path, expected_headers=HEADERS)
    assert table.unused_sheets == ["second", "old"]
    assert [(m.code, m.severity) for m in table.messages] == [("sheets_unused", "warning")]
    assert read_table(path, sheet="second").unused_sheets == ["first", "blank", "old"]


def test_formula_without_a_stored_value_is_rejected_where_it_is_used(tmp_path):
    rows = [["id", "drug", "length"], [1, "a", "=LEN(B2)"], [2, '=LOWER("B")', "=LEN(B3)"]]
    with assert_input_error("formula_error", location="a.xlsx, row 3, column 'drug'"):
        nx.read(write_sheets(tmp_path, data=rows))
    assert nx.read(write_sheets(tmp_path, data=rows[:2])).n_reports == 1


def test_stored_formula_value_is_read_unless_it_is_a_placeholder(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["drug", "event"])
        sheet.write_formula("A2", '=LOWER("A")', None, "a")
        sheet.write_formula("B2", '=PROPER("rash")')
    table = read_table(path)
    assert table.read_text("drug").to_list() == ["a"]
    with assert_input_error("formula_error"):
        table.read_text("event")
