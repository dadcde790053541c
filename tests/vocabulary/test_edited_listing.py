"""A listing of raw names and their ingredients, passed back as a dictionary."""

import polars as pl
import pytest

import noxsift as nx
from noxsift.io.writers import write_table
from tests.input_checks import assert_input_error
from tests.sources.archives import list_reports, make_case, write_faers_archive

NAMES = ["Lasix 40 mg", "Acetaminophen", "Tylenol", "Zorbex", "Zorbex 5 mg", "Sinemet", "Humira"]
TABLE = pl.DataFrame({"drugs": [[name] for name in NAMES]})


def write_listing(path, data, edit=lambda name, ingredients: ingredients, **options):
    rows = nx.read(data, **options).raw_names.collect()
    lists = [edit(*row) for row in rows.select("raw_name", "ingredients").rows()]
    write_table(path, rows.with_columns(ingredients=pl.Series(lists), reports=1))
    return path


def list_drugs(data, **options):
    return [sorted(row["drugs"]) for row in list_reports(data, **options).values()]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_only_edited_rows_change_a_table(tmp_path, suffix):
    expected = list_drugs(TABLE)
    path = write_listing(tmp_path / f"names{suffix}", TABLE)
    assert (
        nx.read(TABLE, dictionary=path)
        .raw_names.collect()
        .equals(nx.read(TABLE).raw_names.collect())
    )
    edits = {"Zorbex": ["warfarin", "paracetamol"], "Humira": ["Humira"]}
    write_listing(path, TABLE, edits.get)
    actual = list_drugs(TABLE, dictionary=path)
    assert actual[1] == actual[2] == ["paracetamol"]
    assert actual[3] == actual[4] == ["paracetamol", "warfarin"]
    assert [actual[0], *actual[5:]] == [expected[0], expected[5], ["Humira"]]


@pytest.mark.parametrize("cell", ["a;b", "a + b", '"[""a"", ""b""]"'])
def test_ingredients_may_be_typed_plainly(tmp_path, cell):
    (path := tmp_path / "names.csv").write_text(
        f"raw_name,ingredients,method,reports\nZorbex,{cell},unmapped,1\nTylenol,,lexicon,1\n"
    )
    assert list_drugs(TABLE, dictionary=path)[2:4] == [["Acetaminophen"], ["a", "b"]]


@pytest.mark.parametrize("cell", ["[warfarin]", '"[""a"", b]"', "[1]"])
def test_malformed_list_is_rejected(tmp_path, cell):
    (path := tmp_path / "names.csv").write_text(f"raw_name,ingredients,method\nx,{cell},unmapped\n")
    with assert_input_error("invalid_ingredient_list", "row 2"):
        nx.read(TABLE, dictionary=path)


def test_unedited_listing_keeps_foods_and_unsplit_products(tmp_path):
    foods = pl.DataFrame({"drug": ["Tea", "Fizz bar", "Nuts", "Bread", "Vitamin C"]})
    for data, options in ((foods, {}), (TABLE, {"unsplit": "levodopa/carbidopa"})):
        path = write_listing(tmp_path / "names.csv", data, **options)
        assert list_drugs(data, dictionary=path, **options) == list_drugs(data, **options)


def test_store_keeps_edits_and_still_learns_from_later_quarters(tmp_path):
    def write_quarter(quarter, first_number, fields):
        drugs = [{"drugname": name, "prod_ai": field} for name, field in fields]
        cases = [make_case(n, drugs=[drug]) for n, drug in enumerate(drugs, first_number)]
        return write_faers_archive(tmp_path, quarter, cases)

    store = tmp_path / "store"
    fields = [("TWOFACE", "DIGOXIN"), ("TWOFACE", "HEPARIN"), ("ZORBEX", ""), ("CARTIA", "")]
    nx.ingest(write_quarter("20Q1", 1, fields), out=store)
    path = write_listing(
        tmp_path / "names.csv", store, lambda _, names: ["mine"] if names == ["heparin"] else names
    )
    expected = [["digoxin"], ["mine"], ["ZORBEX"], ["acetylsalicylic acid"]]
    assert list_drugs(store, dictionary=path) == expected
    nx.ingest(out=store, dictionary=path)
    nx.ingest(
        write_quarter("20Q2", 5, [("ZORBEX", "WARFARIN"), ("CARTIA", "DILTIAZEM")]), out=store
    )
    assert list_drugs(store)[:4] == [*expected[:2], ["warfarin"], ["diltiazem"]]
