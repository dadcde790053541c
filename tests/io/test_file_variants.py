"""Tables in the forms in which people and programs save them."""

import gzip
import lzma
import zipfile

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import noxsift as nx
from noxsift.io.reader import read_table
from tests.input_checks import assert_input_error, write_file

CLEAN = (
    "id,drug,event\n1,aspirin,Crohn's disease\n2,bêta,Guillain-Barré\n3,aspirin,Crohn's disease\n"
)
ROWS = [line.split(",") for line in CLEAN.splitlines()]
EXPECTED_CASES = [(report_id, [drug], [event]) for report_id, drug, event in ROWS[1:]]
VARIANTS = {
    "header repeated in another case": CLEAN.replace("\n2,", "\nID,Drug,Event\n2,"),
    "footnotes": f"{CLEAN}Total,3,3\n\nSource: hospital pharmacy,,\n* Data of 2023\n",
    "SQL client": CLEAN.replace("event\n", "event\n--,----,-----\n") + "\n(3 rows affected)\n",
    "Markdown": "| id | drug | event |\n|--:|:--|---|\n"
    + "".join(f"| {' | '.join(row)} |\n" for row in ROWS[1:]),
    "concatenated files with BOMs": "\ufeff" + CLEAN.replace("\n3", "\n\ufeffid,drug,event\n3"),
    "quotes after spaces": "".join(", ".join(f'"{c}"' for c in row) + "\n" for row in ROWS),
    "ids as formulas": CLEAN.replace("\n1,", '\n="1",').replace("\n2,", '\n"=""2""",'),
    "ids as floats": CLEAN.replace(",a", ".0,a").replace(",b", ".0,b"),
    "DOS end-of-file character": CLEAN + "\x1a",
    "typography": CLEAN.replace("3,aspirin,Crohn's disease", "3,aspi\xadrin,Crohn’s disease."),
}


def read_cases(source, **options):
    return nx.cases(source, **options).table.select("report_id", "drugs", "events").rows()


def write_workbook(path, rows, merged_ranges=()):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for cell_range in merged_ranges:
            sheet.merge_range(cell_range, "")
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
    return path


def write_opendocument(path, row_span):
    cell = '<table:table-cell office:value-type="string" table:number-rows-spanned="{}">'
    cell += "<text:p>{}</text:p></table:table-cell>"
    cells = (cell.format(1, "drug"), cell.format(row_span, "a"))
    rows = "".join(f"<table:table-row>{cell}</table:table-row>" for cell in cells)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="data">{rows}</table:table>')
    return path


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_variant_gives_the_same_reports(tmp_path, variant):
    assert read_cases(write_file(tmp_path, VARIANTS[variant])) == EXPECTED_CASES


def test_format_is_detected_from_content(tmp_path):
    write_workbook(tmp_path / "workbook.csv", ROWS)
    write_workbook(tmp_path / "newer.xls", ROWS)
    write_file(tmp_path, CLEAN.replace(",", "\t"), "text.xls")
    pl.DataFrame(ROWS[1:], ROWS[0], orient="row").write_parquet(parquet_path := tmp_path / "part-0")
    write_file(tmp_path, gzip.compress(parquet_path.read_bytes()), "a.parquet.gz")
    write_file(tmp_path, gzip.compress(CLEAN.encode()), "still compressed.csv")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("directory/a.csv", CLEAN)
        archive.writestr("__MACOSX/directory/._a.csv", "")
    for path in tmp_path.iterdir():
        assert read_cases(path) == EXPECTED_CASES, path.name


@pytest.mark.parametrize(
    ("content", "code", "values"),
    [
        (b"<html><table><tr><td>id</td></tr></table>", "markup_not_table", {}),
        ("id,drug\n1,a\n".encode("utf-16-le"), "unknown_table_format", {"match": "utf-16-le"}),
        (lzma.compress(CLEAN.encode()), "unsupported_compression", {"compression": "XZ"}),
        (gzip.compress(CLEAN.encode())[:-12], "corrupt_file", {}),
        (b"PAR1" + bytes(50), "corrupt_file", {}),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "unreadable_workbook", {}),
        (
            CLEAN.replace("bêta", "#BEZUG!"),
            "formula_error",
            {"location": "a.xls, row 3, column 'drug'", "cell": "#BEZUG!"},
        ),
        (b"\n\nid,drug\n1,a\n,b\n", "missing_value", {"location": "a.xls, row 5, column 'id'"}),
    ],
    ids=range(8),
)
def test_unreadable_file_is_rejected_with_its_cause(tmp_path, content, code, values):
    with assert_input_error(code, **values):
        nx.read(write_file(tmp_path, content, "a.xls"))


@pytest.mark.parametrize("row", ["Page 1 of 2", "1 Total,1,", "All data are confidential,,"])
def test_note_among_the_reports_is_rejected(tmp_path, row):
    with assert_input_error("invalid_id", location="a.csv, row 3, column 'id'"):
        nx.read(write_file(tmp_path, CLEAN.replace("\n2,", f"\n{row}\n2,")))


def test_ids_in_mixed_formats_are_accepted(tmp_path):
    text = CLEAN + "US-ACME INC-7,a,Rash\n4a,,\n5,,\n"
    assert nx.read(write_file(tmp_path, text)).n_reports == 6


def test_values_that_resemble_headers_are_data(tmp_path):
    reports = nx.read(write_file(tmp_path, "drug,outcome\ndrug1,event1\ndrug2,event2\n"))
    assert reports.tree.ids == ["drug1", "drug2"]


def test_numbers_are_drug_names_only_in_a_numeric_table(tmp_path):
    zero_filled = write_file(tmp_path, "Drug1,Drug2,Drug3\na,b,c\nb,c,a\nc,0,0\n")
    assert nx.read(zero_filled).tree.ids == ["a", "b", "c"]
    with assert_input_error("invalid_boolean", cell="2"):
        nx.read(write_file(tmp_path, "drug_a,drug_b\n2,2\n2,1\n1,2\n"), drug_column="drug_*")
    assert nx.read(write_file(tmp_path, "Drug1,Drug2\n2,3\n0,4\n5,\n")).tree.ids == list("02345")


def test_workbook_numbers_keep_their_digits(tmp_path):
    numbers = [1.234e-12, 0.1234567890123456, 1.008, 12345678901.0]
    rows = [["p", "note"], *([number, "2,5"] for number in numbers)]
    table = read_table(write_workbook(tmp_path / "a.xlsx", rows))
    assert table.read_numbers("p").to_list() == numbers


def test_merged_cell_applies_to_exactly_its_rows(tmp_path):
    rows = [["id", "drug", "role"], [1, "a", "suspect"], [None, "b"], [2, "c", "concomitant"]]
    path = write_workbook(tmp_path / "a.xlsx", rows, ["A2:A3", "C2:C3"])
    assert read_cases(path, role="suspect")[0] == ("1", ["a", "b"], [])
    assert read_table(path).read_text("id").to_list() == ["1", "1", "2"]


def test_merged_rows_in_opendocument_are_rejected(tmp_path):
    table = read_table(write_opendocument(tmp_path / "a.ods", 1))
    assert table.read_text("drug").to_list() == ["a"]
    with assert_input_error("merged_cells"):
        read_table(write_opendocument(tmp_path / "a.ods", 12))


def test_values_lost_by_a_spreadsheet_are_rejected(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("B3", ["drug", "a"])
        sheet.write_formula("B5", "=Z1", None, "#REF!")
    with assert_input_error("formula_error", location="a.xlsx, row 5, column 'drug'", cell="#REF!"):
        nx.read(path)
    with assert_input_error("rounded_id"):
        nx.read(write_workbook(path, [["id", "drug"], [1234567890123456, "a"]]))


def test_other_columns_disambiguate_the_decimal_mark(tmp_path):
    german = "n;ratio;se\n1.008;1,250;0,5\n12;2,125;0,25\n"
    english = "n\tratio\tse\n1,008\t1.250\t0.5\n12\t2.125\t0.25\n"
    for text in (german, english):
        table = read_table(write_file(tmp_path, text))
        assert table.read_numbers("n").to_list() == [1008, 12]
        assert table.read_numbers("ratio").to_list() == [1.25, 2.125]
    reports = nx.read(write_file(tmp_path, "drug;age;ck\na;71,5;1.250\nb;8;90\n"))
    assert reports.read_attribute("ck").to_list() == ["1250", "90"]


def test_headers_that_polars_treats_as_patterns_are_escaped(tmp_path):
    reports = nx.read(write_file(tmp_path, "drug,*,^a$,__row__\na,b,c,d\n"))
    assert reports.read_attribute("* (column)").to_list() == ["b"]


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        (pd.Series(["a"]), "invalid_source_type"),
        (pl.DataFrame({"id": [[1]], "drug": ["a"]}), "invalid_column_type"),
        (pl.DataFrame({"drug": [[["a"]]]}), "unreadable_file"),
    ],
)
def test_frame_that_cannot_be_text_is_rejected(frame, code):
    with assert_input_error(code):
        nx.read(frame)
