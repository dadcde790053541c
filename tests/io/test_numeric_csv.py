from unittest.mock import patch

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from noxsift import InputError
from noxsift.io.grid import ROW_NUMBER
from noxsift.io.reader import read_table
from tests.input_checks import write_file

NAMES = ["a", " a ", '"a, b"', "'-a", "NA", "", '5" a', '"a""b"', '"a\nb"', ' "a"', "Total", "é"]
NUMBERS = ["1.5", "", "NA", "NaN", "inf", " 2", "2 ", "1e-400", '"1,5"', "1.008", "x", "-", "1,2"]
ROWS = st.tuples(*map(st.sampled_from, (NAMES, NUMBERS, NAMES))).map(",".join)


def read_rows(path, *, is_large):
    """Return the rows and the type of `value`, which is a float only on the fast path."""
    with patch("noxsift.io.numeric_csv.MIN_FILE_BYTES", 0 if is_large else 10**9):
        table = read_table(path, expected_headers=["name", "value"], numeric_headers=["value"])
    columns = [table.read_series(ROW_NUMBER), table.read_text("name")]
    columns += [table.read_numbers("value"), table.read_text("note")]
    return pl.DataFrame(columns).rows(), table.schema["value"]


def test_only_a_regular_file_takes_the_fast_path(tmp_path):
    path = write_file(tmp_path, '\ufeffname,value,note\r\n"a, b",1.5,\r\n-,NA,x')
    assert read_rows(path, is_large=True)[1] == pl.String
    path = write_file(tmp_path, '\ufeffname,value,note\r\n"a, b",1.5,\r\n c ,NA,-')
    expected = [(2, "a, b", 1.5, None), (3, "c", None, None)]
    assert read_rows(path, is_large=True) == (expected, pl.Float64)


@given(st.lists(ROWS | st.sampled_from(["", "a,1", "name,value,note"]), max_size=2), st.booleans())
def test_fast_path_changes_no_result(tmp_path_factory, extra_lines, has_final_newline):
    lines = ["name,value,note", "a,0.25,b", "c,0.5,d", "e,2.75,f", *extra_lines]
    text = "\n".join(lines) + "\n" * has_final_newline
    path = write_file(tmp_path_factory.getbasetemp(), text, "numeric.csv")

    def get_outcome(is_large):
        try:
            return read_rows(path, is_large=is_large)[0]
        except InputError as error:
            return error.message

    assert get_outcome(True) == get_outcome(False)
