import polars as pl

from noxsift.io.reader import read_table
from tests.input_checks import assert_input_error

TABLE = read_table(pl.DataFrame(dict.fromkeys(["Medication", "Drug Name", "Event"], "a")))


def test_two_synonyms_are_ambiguous_unless_one_has_precedence():
    headers = ["drug", "drug_name", "medication"]
    with assert_input_error("ambiguous_column", matches=["Medication", "Drug Name"]) as caught:
        TABLE.find_column(headers, None, "drug_column")
    assert caught.value.parameter == "drug_column"
    assert "--drug-column" in caught.value.message.render("cli")
    with assert_input_error("ambiguous_column"):
        TABLE.find_preferred_column(headers)
    assert TABLE.find_preferred_column(headers[1:]) == "Drug Name"
    assert TABLE.find_first_column(headers) == "Drug Name"
    assert TABLE.find_column(headers, "medication", "drug_column") == "Medication"


def test_absent_column_is_none_unless_required_or_requested():
    assert TABLE.find_column(["age"]) is TABLE.find_first_column(["age"]) is None
    with assert_input_error("missing_column", role="age"):
        TABLE.require_column(["age"])
    with assert_input_error("unknown_column", requested="evnt", suggestions=["Event"]):
        TABLE.find_column(["event"], "evnt", "event_column")
