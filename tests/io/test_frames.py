import pandas as pd
import pyarrow as pa
import pytest

import noxsift as nx
from noxsift.io.reader import read_table
from tests.input_checks import assert_input_error

LONG = pd.DataFrame({"id": [7, 7, 9], "drug": ["a", "b", "a"], "event": ["Rash", None, "Fall"]})
GROUPED = LONG.groupby("id")
UNIQUE = {"drug": "unique", "event": "unique"}
FRAMES = {
    "unique": GROUPED.agg(UNIQUE),
    "unique of objects": LONG.astype(object).groupby("id").agg(UNIQUE),
    "sets": GROUPED.agg(set),
    "tuples": GROUPED.agg(tuple),
    "lists and names": GROUPED.agg(list).assign(drug=[["a", "b"], "a"]),
    "mixed column": LONG.assign(note=["x", 1, 2.5]),
    "other objects": LONG.assign(note=[object(), {"a": 1}, 1j]),
    "index": LONG.set_index("id"),
    "index and column": LONG.set_index("id", drop=False),
    "index with two levels": LONG.set_index(["id", "drug"]),
    "nullable": LONG.convert_dtypes(),
    "Arrow": LONG.convert_dtypes(dtype_backend="pyarrow"),
    "Arrow lists": GROUPED.agg(list).astype({"drug": pd.ArrowDtype(pa.list_(pa.string()))}),
    "categories": LONG.astype("category"),
    "float ids": LONG.astype({"id": "float32"}),
}


@pytest.mark.parametrize("name", FRAMES)
def test_frame_variant_gives_the_same_reports(name):
    rows = nx.cases(FRAMES[name]).table.select("report_id", "drugs", "events").rows()
    assert rows == [("7", ["a", "b"], ["Rash"]), ("9", ["a"], ["Fall"])]


def test_pandas_types_keep_their_labels():
    frame = pd.DataFrame(
        {
            "band": pd.cut([5, 70, float("nan")], [0, 18, 99]),
            "month": pd.PeriodIndex(["2024-01", None, "2024-02"], freq="M"),
            "flag": pd.arrays.SparseArray([0, 1, 0]),
        }
    )
    rows = read_table(frame).frame.select(*frame).collect().rows()
    assert rows == [("(0, 18]", "2024-01", 0), ("(18, 99]", None, 1), (None, "2024-02", 0)]


@pytest.mark.parametrize(
    ("index", "is_column"),
    [(["x", "x", "y"], True), ([0, 0, 1], True), ([0, 1, 0], False), ([2, 5, 8], False)],
)
def test_unnamed_index_is_a_column_unless_it_holds_row_numbers(index, is_column):
    assert ("index" in read_table(LONG.set_axis(index)).columns) == is_column


@pytest.mark.parametrize(("dtype", "first_id"), [("float32", 2**24), ("float64", 2**53)])
def test_float_ids_that_may_have_collided_are_rejected(dtype, first_id):
    frame = pd.DataFrame({"id": [first_id, first_id + 1], "drug": ["a", "b"]})
    with assert_input_error("rounded_id"):
        nx.read(frame.astype({"id": dtype}))
    assert nx.read(frame.assign(id=frame["id"] - 2).astype({"id": dtype})).n_reports == 2
