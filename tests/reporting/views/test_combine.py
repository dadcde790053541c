"""The report of combined estimates, and its disclosure control."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import noxsift as nx
from noxsift.simulation.estimates import SimulatedSource, simulate_estimates
from tests.result_checks import assert_result_is_portable, extract_disclosed_text


def build_estimates(*rows):
    table = pl.DataFrame(rows, ["drug", "log_estimate", "se"], orient="row")
    return table.with_columns(event=pl.lit("event 0"))


@pytest.fixture(scope="module")
def simulated():
    sources = {"reports": SimulatedSource(0.3), "claims": SimulatedSource(0.1, 0.3, 0.3)}
    return simulate_estimates(100, sources, np.random.default_rng(0))


@pytest.mark.parametrize("method", ["calibrated", "weighted", "rank"])
def test_report_shows_weights_heterogeneity_and_calibration(simulated, method, tmp_path):
    tables, truth = simulated
    sources = {
        "<i>reports": [tables["reports"], build_estimates(("<b>outlier", 9.0, 0.1))],
        "claims": [tables["claims"], build_estimates(("<b>outlier", -1.0, 0.1))],
    }
    sources = {name: pl.concat(parts, how="diagonal") for name, parts in sources.items()}
    result = nx.combine(sources, controls=truth, method=method, drug="<b>outlier")
    document = result.to_html()
    assert "&lt;i&gt;reports (weight " in document
    assert "<b>" not in document and "<i>" not in document
    assert "The sources differ by more" in document
    assert ("outside the shaded area" in document) == (method == "calibrated")
    assert_result_is_portable(result, tmp_path)


def test_pairs_that_may_rest_on_few_events_are_withheld():
    # With 3 and 50 events, the standard error is 0.59.
    hospital = [("frequent", -0.2, 0.2), ("canary sparse", 2.0, 0.59), ("canary unique", 1.0, 0.9)]
    hospital = build_estimates(*hospital, ("canary skipped", None, None))
    sources = [hospital, build_estimates(("frequent", -0.1, 0.1), ("canary sparse", 1.0, 0.1))]
    text = extract_disclosed_text(nx.combine(sources).to_html())
    assert "frequent with event 0" in text and "3 pairs from 2 sources" in text
    assert "canary" not in text
    text = extract_disclosed_text(nx.combine(sources, include_cases=True).to_html())
    assert all(f"canary {word}" in text for word in ("sparse", "unique", "skipped"))
    text = extract_disclosed_text(nx.combine(sources, min_cell_count=2).to_html())
    assert "canary sparse" in text and "canary unique" not in text


@pytest.mark.parametrize("method", ["calibrated", "pooled"])
def test_shrinkage_estimates_are_withheld_by_their_cases(method):
    screen = build_estimates(("frequent", -0.1, 0.1), ("canary", 0.1, 0.1)).with_columns(
        ebgm=pl.col("log_estimate").exp(), n_cases=pl.Series([5, 4]), expected=3.0
    )
    text = extract_disclosed_text(nx.combine(screen, method=method).to_html())
    assert "frequent" in text and "canary" not in text


def test_report_renders_when_everything_is_withheld(simulated):
    tables, truth = simulated
    result = nx.combine(tables, controls=truth, min_cell_count=10**6)
    assert "drug 1" not in extract_disclosed_text(result.to_html())


def test_result_is_public_only_if_all_inputs_are():
    table = build_estimates(("a", -0.1, 0.9))
    public = replace(nx.combine(table), private=False)
    assert not nx.combine(public, public).private
    assert nx.combine(public, table).private and nx.combine(public, nx.combine(table)).private
