"""The reports on cocktails: portability, and what they withhold for private data."""

import re

import polars as pl
import pytest

import noxsift as nx
from noxsift.reporting.views.registry import get_view
from tests.analyses.cocktails.helpers import expand_counts
from tests.result_checks import assert_result_is_portable, extract_disclosed_text

ANALYSES = {
    "findings": (nx.cocktails, {"permutations": 39}),
    "background": (nx.cocktails, {"permutations": 0, "with_": "alpha"}),
    "ranking": (nx.cocktails, {"all": True, "max_size": 2, "min_cases": 1}),
    "score": (nx.score, {"cocktail": ["alpha+beta", "canarydrug"]}),
    "interaction": (nx.interaction, {"cocktail": ["alpha+beta", "alpha+canarydrug"]}),
    "null": (nx.null, {"compare": True, "draws": 1000}),
}


@pytest.fixture(scope="module")
def data():
    """Three patients have canarydrug and canaryevent, and one of them is 97 years old."""
    cells = [
        (["alpha", "beta"], 100, 60),
        (["alpha", "gamma"], 400, 10),
        (["beta", "gamma"], 400, 10),
    ]
    cells += [(["delta", "gamma"], 2000, 20), (["delta", "epsilon"], 100, 40)]
    table = expand_counts(cells).select(
        "drugs", events=pl.when("event").then(pl.lit(["Bleed"])).otherwise(pl.lit(["Rash"])), age=50
    )
    rare = {"drugs": [["alpha", "canarydrug"]] * 3, "events": [["Bleed", "canaryevent"]] * 3}
    return pl.concat([table, pl.DataFrame(rare | {"age": [97, 50, 61]})], how="vertical_relaxed")


def suppress(result):
    return get_view(result.analysis).suppress_result(result)


def get_visible_cases(table):
    return dict(table.drop_nulls("n_cases").select("cocktail", "n_cases").rows())


@pytest.mark.parametrize("name", ANALYSES)
def test_results_are_portable_and_private_reports_omit_rare_names(data, tmp_path, name):
    function, options = ANALYSES[name]
    result = function(data, event="Bleed", **options)
    assert_result_is_portable(result, tmp_path)
    disclosed = extract_disclosed_text(result.to_html())
    assert "canary" not in disclosed
    assert not re.search(r"(?<![\d.,])97(?![\d.,])", disclosed)
    if name != "null":
        assert "alpha" in disclosed
        complete = function(data, event="Bleed", include_cases=True, **options)
        assert "canarydrug" in extract_disclosed_text(complete.to_html())


@pytest.mark.parametrize("name", ANALYSES)
def test_a_report_renders_when_everything_is_withheld(data, name):
    function, options = ANALYSES[name]
    document = function(data, event="Bleed", min_cell_count=10_000, **options).to_html()
    disclosed = extract_disclosed_text(document)
    assert not any(text in disclosed for text in ("canary", "beta", "143"))
    assert "3,003" not in disclosed.partition("Data and settings")[0]
    assert "more often than chance" not in disclosed


def test_a_scan_omits_rare_events_and_counts_all_signals(data, tmp_path):
    options = {"all_events": True, "max_size": 2, "permutations": 39, "threads": 1}
    result = nx.cocktails(data, **options)
    assert "canaryevent" in result.table.filter("signal")["event"]
    assert_result_is_portable(result, tmp_path)
    headline = f"{result.table['signal'].sum()} signals"
    for min_cell_count in (5, 10_000):
        document = nx.cocktails(data, min_cell_count=min_cell_count, **options).to_html()
        disclosed = extract_disclosed_text(document)
        assert "canary" not in disclosed
        assert headline in disclosed
        assert ("alpha + beta" in disclosed) == (min_cell_count == 5)


def test_a_withheld_finding_is_still_counted_in_the_headline():
    data = expand_counts([(["canarydrug"], 4, 4), (["other"], 2000, 10)])
    disclosed = extract_disclosed_text(nx.cocktails(data).to_html())
    assert "1 finding is significant" in disclosed
    assert "canary" not in disclosed


def test_a_row_with_few_exposed_non_cases_keeps_only_its_name():
    data = expand_counts([(["alpha"], 33, 31), (["other"], 2000, 10)])
    disclosed = extract_disclosed_text(nx.cocktails(data).to_html())
    assert "alpha" in disclosed
    assert not re.search(r"(?<![\d.,])(31|33)(?![\d.,])", disclosed)


def test_a_class_and_its_drug_do_not_reveal_a_small_difference():
    cells = [
        (["C10AA01"], 200, 40),
        (["C10AA05"], 200, 2),
        (["N02BA01"], 900, 41),
        (["A"], 900, 30),
    ]
    data = expand_counts(cells).rename({"drugs": "atc"})
    result = nx.score(data, cocktail=["C10AA", "C10AA01", "N02BA01"])
    assert get_visible_cases(suppress(result).table) == {"C10AA": 42, "N02BA01": 41}


def test_a_pair_and_its_members_do_not_reveal_the_cases_with_neither():
    cells = [(["a", "b"], 200, 40), (["a"], 200, 20), (["b"], 200, 10), (["c"], 900, 2)]
    result = nx.score(expand_counts(cells), cocktail=["a+b", "a", "b"])
    assert get_visible_cases(suppress(result).table) == {"a+b": 40, "a": 60}


def test_an_interaction_with_a_small_pattern_keeps_only_its_verdict():
    cells = [(["a", "b"], 213, 47), (["a"], 200, 2), (["b"], 200, 10), (["c"], 900, 20)]
    result = nx.interaction(expand_counts(cells), cocktail="a+b")
    disclosed = extract_disclosed_text(result.to_html())
    assert f"Verdict: {result.table['verdict'][-1]}" in disclosed
    assert not re.search(r"(?<![\d.,])(213|47|200)(?![\d.,])", disclosed)


def test_two_interactions_do_not_reveal_a_small_difference():
    cells = [(["C10AA01", "N02BA01"], 200, 40), (["C10AA01"], 200, 20), (["C10AA05"], 200, 2)]
    data = expand_counts([*cells, (["N02BA01"], 200, 10), (["A"], 900, 20)]).rename(
        {"drugs": "atc"}
    )
    result = nx.interaction(data, cocktail=["C10AA+N02BA01", "C10AA01+N02BA01"])
    assert set(suppress(result).tables["patterns"]["cocktail"]) == {"C10AA+N02BA01"}
