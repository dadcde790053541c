import json
from datetime import date

import polars as pl
import pytest

from noxsift.io.lists import parse_lists
from noxsift.io.values import parse_booleans, parse_dates, parse_integers, parse_numbers
from tests.input_checks import assert_input_error


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-2", None],
        ["1234,5", "−2", None],
        ["1.234,5", "-2", None],
        ["1,234.5", "-2", None],
        ["1 234,5", "-2,0", None],
        ["1'234.5", "-2", None],
        ["1.2345E+03", "-2", None],
    ],
)
def test_number_formats(cells):
    assert parse_numbers(pl.Series(cells), str).to_list() == [1234.5, -2, None]


@pytest.mark.parametrize(
    ("cells", "code", "index"),
    [(["1,234", "5"], "ambiguous_number", 0), (["1,5", "2,5", "old"], "invalid_number", 2)],
)
def test_ambiguous_or_invalid_number_is_rejected(cells, code, index):
    with assert_input_error(code, location=str(index), cell=cells[index]):
        parse_numbers(pl.Series(cells), str)


def test_integer_formats():
    cells = pl.Series(["12.345", "1,234,567", "12.0", "1 000", "1e3", None])
    assert parse_integers(cells, str).to_list() == [12345, 1234567, 12, 1000, 1000, None]
    with assert_input_error("invalid_integer", cell="2.5"):
        parse_integers(pl.Series(["1", "2.5"]), str)


def test_booleans_written_as_floats():
    cells = pl.Series(["1.000000000000000000e+00", "0.000000000000000000e+00", "1,00", None])
    assert parse_booleans(cells, str).to_list() == [True, False, True, None]


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-02-01", "2024-01-31"],
        ["2024/2/1", "2024-01-31T10:00:00Z"],
        ["20240201", "20240131"],
        ["01/02/2024", "31/01/2024"],
        ["2/1/24", "1/31/24 3:15 PM"],
        ["1.2.2024", "31.1.2024"],
        ["01-Feb-24", "31JAN2024"],
        ["February 1, 2024", "31st January 2024"],
        ["45323", "45322.5"],
    ],
)
def test_date_formats(cells):
    assert parse_dates(pl.Series(cells), str).to_list() == [date(2024, 2, 1), date(2024, 1, 31)]


def test_european_month_names():
    cells = pl.Series(["1. März 2024", "01-Okt-24", "1 déc. 2024", "1 juil. 2024", "1-mag-24"])
    expected = [date(2024, month, 1) for month in (3, 10, 12, 7, 5)]
    assert parse_dates(cells, str).to_list() == expected


def test_ambiguous_date_requires_an_order():
    cells = pl.Series(["01/02/2024"])
    with assert_input_error("ambiguous_date") as caught:
        parse_dates(cells, str)
    assert caught.value.parameter == "date_order"
    assert parse_dates(cells, str, "mdy").item() == date(2024, 1, 2)
    with assert_input_error("invalid_date"):
        parse_dates(pl.Series(["2024-02-30"]), str)


def test_dates_partly_converted_by_a_spreadsheet_are_rejected():
    cells = ["13/02/2024", "25/03/2024", "31/01/2024", "2024-01-02", "2024-05-03"]
    with assert_input_error("swapped_dates"):
        parse_dates(pl.Series([*cells, "2024-12-01"]), str)
    assert parse_dates(pl.Series([*cells, "2024-12-24"]), str).count() == 6


@pytest.mark.parametrize(
    "cells",
    [
        [json.dumps(["bêta", "a b"]), '["c"]', "[]"],
        ['c("bêta", "a b")', "c", "character(0)"],
        ["('bêta', 'a b')", "('c',)", "()"],
        ["['bêta' 'a b']", "['c', nan]", "[]"],
        ["[bêta, a b]", "[c]", "[]"],
        ['{bêta,"a b"}', "{c}", "{}"],
    ],
)
def test_list_literal_formats(cells):
    assert parse_lists(pl.Series(cells), "").to_list() == [["bêta", "a b"], ["c"], []]


@pytest.mark.parametrize("separator", [None, ","])
@pytest.mark.parametrize(
    "name",
    [
        "Hallucination, visual",
        "HALLUCINATIONS, MIXED",
        "Delusional disorder, grandiose type",
        "Follicle centre lymphoma, follicular grade I, II, III stage IV",
        "Blood 1,5-anhydroglucitol decreased",
        "Insulin, human",
        "Caltrate [calcium, vitamin D]",
        "Aspirin, 100 mg",
    ],
)
def test_comma_within_a_name_survives_in_a_comma_list(name, separator):
    cells = pl.Series([f"Rash,{name},Fall", "Fall,Rash", name, "Rash;Fall"])
    expected = [["Rash", name, "Fall"], ["Fall", "Rash"], [name], ["Rash", "Fall"]]
    assert parse_lists(cells, "", separator=separator).to_list() == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["Rash, Fall", "Fall, Rash", "Rash, Fall, Anaemia, aplastic"],
        ["Rash; Fall", "Rash, Nausea"],
        ["皮疹；恶心", "皮疹，头痛"],
        ["a; b; c; d; e; f; g; h; i; j; k; l; m; n; o; p; q; r; s; t", "a, b", "u, v", "w, x"],
    ],
)
def test_comma_that_may_separate_names_is_rejected(cells):
    with assert_input_error("ambiguous_list") as caught:
        parse_lists(pl.Series(cells), "")
    assert caught.value.parameter == "list_separator"


def test_commas_within_the_names_of_semicolon_lists_are_kept():
    cells = pl.Series(["Rash;Anaemia, aplastic"])
    assert parse_lists(cells, "").to_list() == [["Rash", "Anaemia, aplastic"]]
