import polars as pl
import pytest

import noxsift as nx
from noxsift.io.writers import write_workbook
from tests.reports.clusters import list_clusters, make_table, write_decisions
from tests.sources.archives import assert_input_error

TABLE = make_table()


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["2,1,different"], [{1, 3, 4}, {5, 6}]),
        (["5,5,Split", "6,5,"], [{1, 2, 3, 4}]),
        (["1,1,different", "2,1,same", "3,1,same", "4,1,"], [{2, 3, 4}, {5, 6}]),
        (["3,1,different", "4,1,same as 3"], [{1, 2}, {3, 4}, {5, 6}]),
        (["100,,same as 5", "101,,Duplicate of 00102"], [{1, 2, 3, 4}, {5, 6, 100}, {101, 102}]),
    ],
)
def test_decisions_confirm_split_and_join_clusters(tmp_path, rows, expected):
    assert list_clusters(TABLE, decisions=write_decisions(tmp_path, *rows)) == expected


def test_confirmation_turns_suspected_copies_into_duplicates(tmp_path):
    table, path = TABLE.drop("age", "sex"), write_decisions(tmp_path, "5,5,same", "6,5,same")
    assert nx.read(table).n_reports == 306
    assert nx.read(table, decisions=path).n_reports == 305
    assert nx.read(table, decisions=path, keep_duplicates=True).n_reports == 306
    rows = nx.duplicates(table, decisions=path, report=6).table
    assert rows.select("status", "decision").rows() == [
        ("duplicate", None),
        ("duplicate", "same as 00005"),
    ]


def test_output_can_be_edited_in_a_spreadsheet_again_and_again(tmp_path):
    listing = nx.duplicates(TABLE).table.with_columns(
        # A spreadsheet drops leading zeros.
        pl.col("report_id", "cluster_id").cast(pl.Int64),
        decision=pl.Series([None, " Different ", "same", None, None, None]),
        Prüfer=pl.lit("Müller"),
    )
    text = listing.reverse().write_csv(separator=";", decimal_comma=True, line_terminator="\r\n")
    (first := tmp_path / "first.csv").write_bytes(text.encode("cp1252"))
    result = nx.duplicates(TABLE, decisions=first)
    assert result.tables["other_decisions"].rows() == [("00002", "different from 00001")]
    second = result.write(tmp_path / "second.xlsx")
    assert nx.duplicates(TABLE, decisions=second).table.equals(result.table)
    sheets = result.build_sheets()
    sheets["other_decisions"] = pl.DataFrame({"report_id": [2.0], "decision": "withdraw"})
    write_workbook(third := tmp_path / "third.xlsx", sheets)
    assert list_clusters(TABLE, decisions=[first, third])[0] == {1, 2, 3, 4}


@pytest.mark.parametrize(
    ("code", "rows"),
    [
        ("no_decisions", ["1,1,", "2,1,"]),
        ("invalid_decision", ["2,1,maybe"]),
        ("unknown_report", ["7,1,same"]),
        ("unknown_report", ["1.23457E+11,1,same"]),
        ("decision_incomplete", ["1,1,same", "2,1,"]),
        ("decision_incomplete", ["2,,different"]),
        ("decisions_conflict", ["2,1,same", "2,1,different"]),
        (
            "decisions_conflict",
            ["2,1,same", "3,1,different", "3,,different from 1", "1,,same as 3"],
        ),
    ],
)
def test_unclear_decisions_are_rejected(tmp_path, code, rows):
    with assert_input_error(code):
        nx.read(TABLE, decisions=write_decisions(tmp_path, *rows))


def test_edited_status_is_not_ignored(tmp_path):
    (path := tmp_path / "edited.csv").write_text("report_id,status,decision\n2,different,\n")
    with assert_input_error("invalid_value"):
        nx.read(TABLE, decisions=path)
