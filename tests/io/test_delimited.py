import pytest

from noxsift.io.delimited import CsvDialect, iter_records, read_unquoted_rows
from noxsift.io.reader import read_table
from tests.input_checks import assert_input_error, write_file


def parse_records(text, **options):
    lines = text.splitlines(keepends=True)
    records = iter_records(lines, CsvDialect(","), lambda fields: len(fields) == 2, **options)
    return [(record.line_number, record.fields, record.is_valid) for record in records]


def test_multiline_record_advances_the_line_number():
    expected = [(1, ["1", "a\r\nb"], True), (3, ["2", "c"], True)]
    assert parse_records('1,"a\r\nb"\r\n2,c\r\n') == expected


def test_parsing_resumes_at_the_second_line_of_an_invalid_record():
    assert parse_records('1,"a\n2,b\n3,c",x\n4,d\n') == [
        (1, ["1", "a\n2,b\n3,c", "x"], False),
        (2, ["2", "b"], True),
        (3, ["3", 'c"', "x"], False),
        (4, ["4", "d"], True),
    ]


def test_record_longer_than_max_lines_is_invalid():
    text = '1,"a\n2,b\n3,c"\n'
    assert parse_records(text, max_lines=3) == [(1, ["1", "a\n2,b\n3,c"], True)]
    expected = [(1, None, False), (2, ["2", "b"], True), (3, ["3", 'c"'], True)]
    assert parse_records(text, max_lines=2) == expected


def test_unquoted_rows_keep_quotes_and_line_numbers(tmp_path):
    path = write_file(tmp_path, '"a$b\r\n \r\nc$$\r\n')
    assert read_unquoted_rows(path, "$") == {1: ['"a', "b"], 3: ["c", "", ""]}


@pytest.mark.parametrize(
    ("row", "code"), [("c,d,e", "row_too_long"), ('c,"d\ne,f', "invalid_quoting")]
)
def test_malformed_row_is_rejected_with_its_number(tmp_path, row, code):
    with assert_input_error(code, row_number=4):
        read_table(write_file(tmp_path, f"drug,event\na,b\na,b\n{row}\n"))
