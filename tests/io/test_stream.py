import csv
import gzip
import io
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from noxsift import InputError
from noxsift.io import limits
from noxsift.io.grid import ROW_NUMBER
from noxsift.io.stream import IS_MALFORMED, MysqlDumpFormat, open_stream
from tests.input_checks import assert_input_error, write_file

HEADER = ["alpha", "beta", "gamma"]
DUMP = MysqlDumpFormat(HEADER, r'^"\d+",', "latin-1")
BLOCK_SIZES = st.sampled_from([25, 60, 10_000])
# Whether each line is malformed; None if it is skipped.
LINES = {"a,b,c": False, '"a,",b,5" c': False, "a,b,c,,": False, "a,b": True, "a,b,c,d": True}
LINES |= {'a,"b"x,c': True, "": None, " ,,": None, "## note": None, ",".join(HEADER): None}


@pytest.fixture(scope="module")
def stream_rows(tmp_path_factory):
    """A function that returns each row as (line number, is malformed, *cells)."""
    directory = tmp_path_factory.mktemp("stream")

    def read_rows(content, block_size=10_000, **options):
        with patch("noxsift.io.stream.BLOCK_BYTES", block_size):
            stream = open_stream(write_file(directory, content), HEADER, **options)
            columns = {name: stream.header.require_column([name]) for name in HEADER}
            return [
                row
                for batch in stream.iter_batches(columns)
                for row in batch.select(ROW_NUMBER, IS_MALFORMED, *HEADER).rows()
            ]

    return read_rows


def generate_rows(alphabet):
    cell = st.text(alphabet, max_size=6).map(lambda text: f"x{text}")
    return st.lists(st.tuples(cell, cell, cell), min_size=1, max_size=12)


@given(
    generate_rows('a1é ,;\t|"\n\\'),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
    BLOCK_SIZES,
)
def test_csv_round_trip(stream_rows, rows, delimiter, quoting, require_full_rows, block_size):
    writer = csv.writer(buffer := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerows([HEADER, *rows])
    actual = stream_rows(buffer.getvalue(), block_size, require_full_rows=require_full_rows)
    assert [row[1:] for row in actual] == [(False, *row) for row in rows]


@given(
    generate_rows("a1.-"), st.lists(st.sampled_from(["", " ", "  ", "\t"]), min_size=4), BLOCK_SIZES
)
def test_any_run_of_whitespace_separates_cells(stream_rows, rows, padding, block_size):
    lines = [f"{padding[0]}{a} {padding[1]}{b} {padding[2]}{c}{padding[3]}" for a, b, c in rows]
    text = "\n".join(["##note", " ".join(HEADER), *lines])
    expected = [(number, False, *row) for number, row in enumerate(rows, start=3)]
    assert stream_rows(text, block_size, require_full_rows=True) == expected


@given(generate_rows("aé,'\"\\N"), BLOCK_SIZES)
def test_mysql_dump_round_trip(stream_rows, rows, block_size):
    rows = [(str(index), *row[1:]) for index, row in enumerate(rows)]
    buffer = io.StringIO()
    csv.writer(buffer, quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\").writerows(rows)
    actual = stream_rows(buffer.getvalue().encode("latin-1"), block_size, dump=DUMP)
    assert [row[1:] for row in actual] == [(False, *row) for row in rows]


@given(st.lists(st.sampled_from(list(LINES)), max_size=20), BLOCK_SIZES)
def test_malformed_lines_are_marked_with_their_numbers(stream_rows, lines, block_size):
    lines = ["a,b,c"] * 30 + lines
    text = "\n".join(["Title", "", ",".join(HEADER), *lines])
    actual = stream_rows(text, block_size, require_full_rows=True)
    expected = [(number, LINES[line]) for number, line in enumerate(lines, start=4)]
    assert [row[:2] for row in actual] == [row for row in expected if row[1] is not None]


@given(st.text('ab1 ,;\t"\n\r\\#\0\ufeff', max_size=80), st.sampled_from(",; \t"), st.booleans())
def test_rows_do_not_depend_on_block_size(stream_rows, text, delimiter, require_full_rows):
    # Enough regular rows to determine the layout regardless of `text`.
    prefix = delimiter.join(HEADER) + "\n" + f"x{delimiter}y{delimiter}z\n" * 200
    options = {"require_full_rows": require_full_rows, "encoding": "utf-8"}

    def get_outcome(block_size):
        try:
            rows = stream_rows(prefix + text, block_size, **options)[200:]
        except InputError as error:
            return error.message
        return [(*row[:2], *((cell or "").strip(" \t\ufeff") for cell in row[2:])) for row in rows]

    assert get_outcome(len(prefix) - 1) == get_outcome(len(prefix) + 20) == get_outcome(10_000)


def test_total_and_footnote_are_dropped_only_at_the_end(stream_rows):
    rows = stream_rows("alpha;beta;gamma\nTotal;b;\na;b;\nTotal;;3\n\nSource: our own\n")
    assert [row[2] for row in rows] == ["Total", "a"]


def test_overlong_line_is_rejected(stream_rows):
    data = b"alpha,beta,gamma\n" + b"a" * 2 * limits.MAX_LINE_BYTES
    with assert_input_error("line_too_long"):
        stream_rows(gzip.compress(data, compresslevel=1))
