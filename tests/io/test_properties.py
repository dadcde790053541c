"""Round trips through other libraries' writers, and corrupt files."""

import csv
import gzip
import io
import json
import zipfile
from contextlib import suppress
from datetime import date

import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import noxsift as nx
from noxsift.io import values
from noxsift.io.documents import read_toml
from noxsift.io.lists import parse_lists
from noxsift.io.reader import read_table
from tests.corruption import corrupt_bytes, reduce_examples
from tests.input_checks import assert_input_error, write_file

HEADER = ["id", "drug", "event"]
# Enclosed in letters, so that no cell has padding or is a missing value.
CELLS = st.text("ab ,;|\t\"'\n\\ü€", max_size=6).map(lambda inner: f"x{inner}y")
TERMS = ["Rash", "Visual impairment", "Hallucination", "Hallucination, visual", "X (a; b, c)"]
FLOATS = st.floats(-1e12, 1e12)
FRAME = pl.DataFrame(
    {
        "id": [1, 1, 2, 3],
        "drugs": ['["a", "b"]', '["c"]', "[]", '["Ramipril 5 mg"]'],
        "event": ["Rash", "Fall, bad", None, "Rash"],
        "age": [1.5, 1.5, None, 80.0],
        "date": [date(2024, 1, 31)] * 4,
    }
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


def read_rows(path):
    return read_table(path, expected_headers=HEADER).frame.select(HEADER).collect().rows()


@given(
    st.lists(st.tuples(CELLS, st.none() | CELLS, st.none() | CELLS), min_size=1, max_size=6),
    st.fixed_dictionaries(
        {
            "delimiter": st.sampled_from(",;\t|"),
            "lineterminator": st.sampled_from(["\n", "\r\n"]),
            "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        }
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([[], [["Ward 3"], []]]),
)
def test_csv_round_trip(directory, rows, dialect, encoding, title_rows):
    csv.writer(buffer := io.StringIO(), **dialect).writerows([*title_rows, HEADER, *rows])
    try:
        assert read_rows(write_file(directory, buffer.getvalue(), encoding=encoding)) == rows
    except nx.InputError as error:
        # The same bytes are two rows with a literal quote in each.
        cells = [cell for row in rows for cell in row if cell and "\n" in cell]
        assert error.code == "stray_quote"
        assert any(cell.count(dialect["delimiter"]) >= len(HEADER) - 1 for cell in cells)


@given(st.integers(2, 9), st.integers(1, 2), st.sampled_from(",;\t|"), st.data())
@reduce_examples
def test_stray_quotes_never_hide_a_row(directory, row_count, column, delimiter, data):
    rows = [[str(index), "aspirin", "Rash"] for index in range(row_count)]
    first, last = sorted(data.draw(st.permutations(range(row_count)))[:2])
    rows[first][column], rows[last][column] = '"bruise', 'wound 2"'
    text = "".join(delimiter.join(row) + "\n" for row in [HEADER, *rows])
    with assert_input_error("stray_quote", row_number=first + 2):
        read_rows(write_file(directory, text))


@given(
    st.sampled_from([[], ["Ward 3"], ["Ward 3", "", "Exported:,2024"]]),
    st.sampled_from([[], ["(no.),(INN),(PT)"], ["--,--,--"]]),
    st.lists(st.sampled_from(["1,a,Rash", "2,b,", "3,a,Fall", "", ",,", "ID,Drug,Event"])),
    st.sampled_from([[], ["Total,3,3"], ["", "Source: pharmacy"]]),
)
@reduce_examples
def test_every_row_is_read_or_counted_as_skipped(directory, title, units, body, footer):
    lines = [*title, "id,drug,event", *units, *body, "9,c,Rash", *footer]
    table = read_table(write_file(directory, "\n".join(lines)), expected_headers=HEADER)
    expected_ids = [line[0] for line in lines if line[:1].isdigit()]
    assert table.read_text("id").to_list() == expected_ids
    assert 1 + len(expected_ids) + sum(table.skipped_rows.values()) == len(lines)


@given(
    st.lists(st.tuples(*[st.sampled_from([None, "drug", "Count", "(a)", "kg", "1", "x y"])] * 4)),
)
@reduce_examples
def test_arbitrary_grid_gives_a_table_or_an_input_error(directory, rows):
    csv.writer(buffer := io.StringIO()).writerows(rows)
    with suppress(nx.InputError):
        table = read_table(write_file(directory, buffer.getvalue()), expected_headers=HEADER)
        table.validate_no_notes()
        assert table.columns


@given(
    st.lists(st.lists(st.sampled_from(TERMS), min_size=1, max_size=3), max_size=5),
    st.lists(st.sampled_from([", ", ",", "; ", "|", "；", "、", "，"]), min_size=5, max_size=5),
)
@reduce_examples
def test_lists_with_mixed_separators_round_trip(lists, separators):
    cells = pl.Series([*map(str.join, separators, lists), *TERMS])
    actual = parse_lists(cells, "").list.eval(pl.element().str.strip_chars())
    assert actual.to_list()[: len(lists)] == lists


@given(st.lists(st.tuples(*[st.from_regex(r'x[a" ]{0,3}[y"]', fullmatch=True)] * 3), min_size=1))
@reduce_examples
def test_quotes_within_unquoted_values_are_literal(directory, rows):
    text = "".join("\t".join(row) + "\n" for row in [HEADER, *rows])
    assert read_rows(write_file(directory, text)) == rows


@given(st.lists(st.tuples(CELLS, FLOATS, st.dates(date(1901, 1, 1))), min_size=1, max_size=4))
@reduce_examples
def test_openpyxl_round_trip(directory, rows):
    workbook = openpyxl.Workbook()
    for row in [HEADER, *rows]:
        workbook.active.append(row)
    workbook.save(directory / "a.xlsx")
    table = read_table(directory / "a.xlsx", expected_headers=HEADER)
    names, numbers, dates = map(list, zip(*rows, strict=True))
    assert table.read_text("id").to_list() == names
    assert table.read_numbers("drug").to_list() == pytest.approx(numbers, rel=1e-15, abs=0)
    assert table.read_dates("event").to_list() == dates


@given(st.lists(FLOATS, min_size=1), st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]))
def test_number_round_trip_in_any_locale(numbers, separators):
    cells = [f"{number:,.2f}".translate(str.maketrans(",.", separators)) for number in numbers]
    expected = [float(f"{number:.2f}") for number in numbers]
    assert values.parse_numbers(pl.Series(cells), str).to_list() == expected


@given(
    st.lists(st.dates(date(1971, 1, 1), date(2060, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y%m%d", "%d %B %Y", "%b %d, %Y %H:%M"]),
)
@reduce_examples
def test_dates_are_parsed_correctly_or_rejected_as_ambiguous(dates, date_format):
    cells = pl.Series([value.strftime(date_format) for value in dates])
    order = "mdy" if date_format[1] == "m" else "dmy"
    assert values.parse_dates(cells, str, order).to_list() == dates
    fits_both_orders = "/" in date_format and all(value.day <= 12 for value in dates)
    if fits_both_orders and any(value.day != value.month for value in dates):
        with assert_input_error("ambiguous_date"):
            values.parse_dates(cells, str)
    else:
        assert values.parse_dates(cells, str).to_list() == dates


@given(
    st.lists(st.lists(st.text(min_size=1, max_size=5), max_size=3), min_size=1, max_size=4),
    st.sampled_from([json.dumps, repr]),
)
def test_json_and_python_list_round_trip(lists, serialize):
    assert parse_lists(pl.Series(list(map(serialize, lists))), "").to_list() == lists


@given(st.lists(st.none() | st.text("0123456789.,-/ :eE+'[]()\"aMärz;\\ux", max_size=12)))
@reduce_examples
def test_arbitrary_cells_give_values_or_an_input_error(cells):
    column = pl.Series("a", cells, pl.String)
    parsers = values.parse_numbers, values.parse_integers, values.parse_booleans, values.parse_dates
    for parse in parsers:
        with suppress(nx.InputError):
            assert parse(column, str).count() == values.parse_text(column).count()
    with suppress(nx.InputError):
        assert len(parse_lists(column, "")) == len(cells)


def write_to_bytes(write, **options):
    write(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


VALID_FILES = {
    "a.csv": write_to_bytes(FRAME.write_csv),
    "wide.csv": b"Ward 3\nid;Drug1;Drug2;Rash;age;role\n1;a;b, c;1;1.234,5;PS\n2;;c;0;3;C\n",
    "a.csv.gz": gzip.compress(write_to_bytes(FRAME.write_csv), mtime=0),
    "a.parquet": write_to_bytes(FRAME.write_parquet, compression="uncompressed"),
}
with zipfile.ZipFile(io.BytesIO(write_to_bytes(FRAME.write_excel))) as workbook_archive:
    WORKBOOK_MEMBERS = {name: workbook_archive.read(name) for name in workbook_archive.namelist()}


@pytest.mark.parametrize("name", VALID_FILES)
@given(st.data())
@reduce_examples
def test_corrupt_table_gives_reports_or_an_input_error(directory, name, data):
    with suppress(nx.InputError):
        reports = nx.read(write_file(directory, data.draw(corrupt_bytes(VALID_FILES[name])), name))
        assert len(reports.reports.collect()) == reports.n_reports > 0


@given(st.sampled_from(["worksheets/sheet1", "sharedStrings", "workbook", "styles"]), st.data())
@reduce_examples
def test_corrupt_workbook_gives_a_table_or_an_input_error(directory, stem, data):
    member = f"xl/{stem}.xml"
    members = WORKBOOK_MEMBERS | {member: data.draw(corrupt_bytes(WORKBOOK_MEMBERS[member]))}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    content = data.draw(st.just(buffer.getvalue()) | corrupt_bytes(buffer.getvalue()))
    with suppress(nx.InputError):
        assert read_table(write_file(directory, content, "a.xlsx")).columns


@given(
    corrupt_bytes(b'[a.b]\nc = ["d", 1.5, {e = 2024-01-31}]\n'),
    corrupt_bytes(write_to_bytes(FRAME.write_json)),
)
@reduce_examples
def test_corrupt_document_gives_values_or_an_input_error(directory, toml_data, json_data):
    with suppress(nx.InputError):
        assert isinstance(read_toml(write_file(directory, toml_data, "a.toml")), dict)
    with suppress(nx.InputError):
        assert read_table(write_file(directory, json_data, "a.json")).frame.collect().width
