import polars as pl
import pytest

from noxsift.vocabulary.controls import read_controls
from tests.input_checks import assert_input_error, write_file


@pytest.mark.parametrize(
    ("names", "control_count", "positive_count"),
    [
        (["omop"], 399, 165),
        (["euadr"], 93, 43),
        (["harpaz_2014_reference_set"], 137, 62),
        (["crescenddi_positive", "crescenddi_negative"], 10_286 + 4_538, 10_286),
    ],
)
def test_published_sets(shared, names, control_count, positive_count):
    controls = read_controls([shared / f"data/reference-sets/{name}.csv" for name in names])
    assert (controls.table.height, controls.table["label"].sum()) == (control_count, positive_count)
    assert controls.has_drug_pairs == (len(names) == 2)


def test_ohdsi_controls_are_all_negative(shared):
    controls = read_controls(shared / "data/reference-sets/ohdsi_negative_controls.csv")
    assert not controls.table["label"].any()
    assert controls.table.row(0) == (
        "brinzolamide",
        None,
        "Acute pancreatitis",
        False,
        "938044",
        "1",
    )
    assert controls.messages[0].values["publisher"] == "OHDSI"


def test_repeated_control_counts_once_in_any_spelling_or_order():
    columns = {"drug_1": ["A", "b "], "drug_2": ["B", "a"], "event": ["x", "X"]}
    controls = read_controls(pl.DataFrame(columns | {"label": ["Positive", "1"]}))
    assert controls.table.height == 1
    [message] = controls.messages
    assert (message.code, message.values["duplicate_count"]) == ("repeated_controls", 1)


@pytest.mark.parametrize(
    ("text", "code", "values"),
    [
        ("drug,event,label\na,x,1\nA,x,0\n", "conflicting_controls", {"control": "a with x"}),
        ("drug,event,label\na,x,1\nb,x,\n", "missing_value", {"match": "row 3, column 'label'"}),
        ("drug,event,label\na,x,1\nb,,0\n", "missing_value", {"match": "row 3, column 'event'"}),
        ("drug,event,label\na,x,2\n", "invalid_boolean", {"cell": "2"}),
        ("drug,event\na,x\n", "missing_column", {"role": "label"}),
        ("drug,drug_2,event,label\na,b,x,1\na,,x,0\n", "mixed_controls", {}),
    ],
)
def test_invalid_file_is_rejected(tmp_path, text, code, values):
    with assert_input_error(code, **values):
        read_controls(write_file(tmp_path, text))
