"""Line listings and JADER: round trips of awkward names, and damaged files."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import noxsift as nx
from noxsift.sources.partition_builder import build_partition
from noxsift.sources.registry import find_file_sets
from tests.corruption import corrupt_bytes, reduce_examples
from tests.sources import listings
from tests.sources.formats.test_eudravigilance import ROWS

WORDS = st.sampled_from(["Aa", "b-2", "-", "(c)", "(d, e)", "[f]", "1,25", "g,", '"h"', "é'/"])
NAMES = st.lists(WORDS, max_size=4).map(lambda words: " ".join(["X", *words, "y"]))
FDA_CASE = {"id": 1, "age": "7 DEC", "weight": "6 KG", "event_date": "MAR-2020", "products": "A;B"}
FDA_ROWS = listings.build_rows(listings.FDA_COLUMNS, FDA_CASE, {"id": 2})


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


def parse_file(path):
    (file_set,), _ = find_file_sets([path])
    return file_set.reader.parse_file_set(file_set)


@given(st.lists(st.tuples(NAMES, NAMES), min_size=1, max_size=4), st.sampled_from(["csv", "xlsx"]))
@reduce_examples
def test_eudravigilance_entries_round_trip(directory, entries, suffix):
    reactions = (f"{term} (1d - Fatal - Results in Death)" for term, _ in entries)
    drugs = (f"{name} [Z] (S - {term} - Unknown - [1d - 5[iU] - Oral])" for term, name in entries)
    case = {"reactions": ",<BR><BR>".join(reactions), "suspects": ",<BR><BR>".join(drugs)}
    rows = listings.build_rows(listings.EMA_COLUMNS, case | {"id": "EU-EC-1"})
    parsed = parse_file(listings.write_rows(directory / f"a.{suffix}", rows))
    assert list(zip(parsed.events["text"], parsed.drugs["raw_name"], strict=True)) == entries


@given(st.lists(NAMES, min_size=1, max_size=4, unique=True), st.sampled_from(",;\t"))
@reduce_examples
def test_dashboard_lists_round_trip(directory, names, delimiter):
    case = {"id": 1, "reactions": ";".join(names), "ingredients": ";".join(names)}
    rows = listings.build_rows(listings.FDA_COLUMNS, case)
    parsed = parse_file(listings.write_rows(directory / "a.csv", rows, delimiter=delimiter))
    assert parsed.events["text"].to_list() == parsed.drugs["stated"].to_list() == names


# In cp932, the second bytes of the first three are a backslash and a vertical bar.
@given(st.text('ソ表ポ①ｱ髙（）,"a', min_size=1, max_size=6), st.sampled_from(["cp932", "utf-8"]))
@reduce_examples
def test_jader_terms_round_trip(directory, term, encoding):
    line = listings.encode_csv([["AB-20000002", "01", 1, term, "", ""]], "utf-8").decode().strip()
    files = listings.build_jader_files(encoding=encoding, reac=[line])
    assert parse_file(listings.write_archive(directory / "a.zip", files)).events["text"][0] == term


@pytest.mark.parametrize("kind", ["eudravigilance", "dashboard", "workbook", "jader"])
@given(st.data())
@reduce_examples
def test_corrupt_file_gives_partitions_or_an_input_error(directory, kind, data):
    if kind == "jader":
        files = listings.build_jader_files()
    elif kind == "workbook":
        if not (path := directory / "valid.xlsx").exists():
            listings.write_rows(path, FDA_ROWS)
        files = {"a.xlsx": path.read_bytes()}
    else:
        files = {"a.csv": listings.encode_csv(FDA_ROWS if kind == "dashboard" else ROWS)}
    name = data.draw(st.sampled_from(list(files)))
    files[name] = data.draw(corrupt_bytes(files[name]))
    with suppress(nx.InputError):
        file_sets, _ = find_file_sets([listings.write_archive(directory / "a.zip", files)])
        for partition in map(build_partition, file_sets):
            row_count = partition.get_table("reports").collect().height
            assert row_count == partition.count_rows("reports")
