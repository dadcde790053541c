import json
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import noxsift as nx
from noxsift.core.messages import make_info
from noxsift.core.result import AttritionStep
from tests.result_checks import assert_result_is_portable

TABLE = pl.DataFrame(
    {
        "enum": pl.Series(["a", "b", None], dtype=pl.Enum(["b", "a", "unused"])),
        "category": pl.Series(["x", "y", "x"], dtype=pl.Categorical),
        "float": [0.1 + 0.2, float("-inf"), float("nan")],
        "extreme": [5e-324, 1.7976931348623157e308, None],
        "float32": pl.Series([0.1, 0.2, 0.3], dtype=pl.Float32),
        "integer": pl.Series([2**63 + 1, 0, None], dtype=pl.UInt64),
        "date": [date(2020, 1, 2), None, date(1999, 12, 31)],
        "list": [['"a"', "é"], [], None],
        "null": [None] * 3,
    }
)


@pytest.fixture
def result():
    count = 3
    message = make_info("counted", t"{count:count case} {{in}} all.")
    return nx.Result(
        "Title",
        TABLE,
        tables={"empty": TABLE.clear()},
        settings={"atc": Path("/home/analyst/atc.csv"), "event": ("Fall",), "objective": len},
        trail=[AttritionStep("Read", 3, code="read")],
        diagnostics={"bound": float("inf")},
        messages=[message],
        details={"nested": [nx.Result("Inner", TABLE), message, date(2020, 1, 2)]},
        private=False,
    )


def test_every_type_survives_saving_and_pickling(result, tmp_path):
    assert_result_is_portable(result, tmp_path, undeclared=TABLE.columns)
    loaded = nx.load_result(result.write(tmp_path / "result.json"))
    inner, message, day = loaded.details["nested"]
    assert_frame_equal(inner.table, TABLE, check_exact=True)
    assert (message, day) == (result.messages[0], date(2020, 1, 2))
    assert (loaded.trail, loaded.diagnostics) == (result.trail, result.diagnostics)


def test_the_saved_file_is_plain_json_without_directories(result, tmp_path):
    text = result.write(tmp_path / "result.json").read_text("utf-8")
    document = json.loads(text, parse_constant=pytest.fail)
    assert [row["float"] for row in document["table"]] == [0.1 + 0.2, None, None]
    assert document["settings"] == {"atc": "atc.csv", "event": ["Fall"], "objective": "len"}
    assert document["notes"] == ["3 cases {in} all."]
    assert "analyst" not in text


@pytest.mark.parametrize("text", ["", "[]", '{"title": "Old", "table": []}', '{"types": [1, 2]}'])
def test_a_file_that_is_no_result_is_rejected(tmp_path, text):
    (path := tmp_path / "result.json").write_text(text)
    with pytest.raises(nx.InputError) as caught:
        nx.load_result(path)
    assert caught.value.code == "result_file_invalid"


def test_a_missing_file_is_rejected(tmp_path):
    with pytest.raises(nx.InputError) as caught:
        nx.load_result(tmp_path / "absent.json")
    assert (caught.value.code, caught.value.parameter) == ("result_file_unreadable", "path")
