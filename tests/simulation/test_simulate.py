"""What the kinds of `simulate` have in common."""

import pytest

import noxsift as nx
from tests.result_checks import assert_result_is_portable

SMALL_OPTIONS = {
    "d1": {"reports": 200},
    "bystanders": {"reports": 200, "events": 5, "planted_pairs": 5},
    "confounding": {"reports": 200},
    "ward": {"reports": 50},
    "records": {"people": 200},
    "atlas": {"associations": 40, "reports": 1000},
}


@pytest.mark.parametrize("kind", SMALL_OPTIONS)
def test_the_result_is_portable(kind, tmp_path):
    result = nx.simulate(kind, **SMALL_OPTIONS[kind])
    assert_result_is_portable(result, tmp_path, undeclared=result.table.columns)


@pytest.mark.parametrize("function", [nx.simulate, nx.reproduce])
def test_unknown_kinds_and_options_are_rejected(function):
    with pytest.raises(nx.InputError) as error:
        function("bystander")
    assert (error.value.code, error.value.parameter) == ("unknown_kind", "kind")
    with pytest.raises(nx.InputError) as error:
        function("bystanders", report=100)
    assert (error.value.code, error.value.parameter) == ("unknown_option", "report")


@pytest.mark.parametrize("kind", ["records", "atlas"])
def test_a_directory_with_files_is_not_overwritten(kind, tmp_path):
    (tmp_path / "person.parquet").write_text("real data")
    with pytest.raises(nx.InputError) as error:
        nx.simulate(kind, out=tmp_path, **SMALL_OPTIONS[kind])
    assert error.value.code == "output_directory_not_empty"


def test_reports_with_private_drug_lists_have_no_html_report():
    private_reports = nx.simulate("d1", reports=200).table
    result = nx.simulate("bystanders", lists=private_reports, **SMALL_OPTIONS["bystanders"])
    with pytest.raises(nx.InputError) as error:
        result.to_html()
    assert error.value.code == "private_case_listing"
