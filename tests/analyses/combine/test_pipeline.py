"""`combine` reads the results of other commands unchanged."""

import numpy as np
import polars as pl
import pytest

import noxsift as nx
from noxsift.simulation.estimates import SimulatedSource, simulate_estimates
from noxsift.simulation.records.two_sources import OUTCOMES, simulate_two_sources
from tests.result_checks import get_message_codes

PAIR = ["drug", "event"]


def get_error_code(*estimates, **options):
    with pytest.raises(nx.InputError) as caught:
        nx.combine(*estimates, **options)
    return caught.value.code


def test_simulated_records_are_estimated_and_combined(noxsift, tmp_path):
    cdm, truth = tmp_path / "cdm", tmp_path / "cdm/truth.csv"
    assert noxsift("simulate", "records", "--people", 60_000, "--out", cdm).status == 0
    assert noxsift("simulate", "records", "--out", cdm).status == 2
    early, late, out = (tmp_path / name for name in ("early.xlsx", "late.json", "combined.csv"))
    assert noxsift("records", cdm, "--pairs", truth, "--to", 2012, "--out", early).status == 0
    assert noxsift("records", cdm, "--pairs", truth, "--from", 2013, "--out", late).status == 0
    assert noxsift("combine", early, late, "--out", out).status == 0
    labeled = pl.read_csv(out).join(pl.read_csv(truth), on=PAIR)
    assert labeled["sources"].to_list() == [1] * 100
    assert labeled.filter(planted_ratio=4.0)["combined_lower"].min() > 1.5
    assert get_error_code(early, nx.records(cdm, pairs=truth)) == "overlapping_periods"


def test_yearly_screen_is_accepted_unless_cumulative(shared):
    reports = nx.read(shared / "data/vaers/vaers_1990_1999.zip", from_="1997")
    complete = nx.screen(reports, by="year", event="Pyrexia", min_cases=0)
    estimates = nx.combine(complete, method="weighted").tables["estimates"]
    assert estimates["periods"].sum() == complete.table["se"].count()
    assert estimates["periods"].max() == 3
    # The default pools the years' counts, because each year's score includes the prior.
    yearly = nx.screen(reports, by="year", min_cases=20)
    totals = nx.screen(reports, by="year").table.group_by(PAIR)
    totals = totals.agg(pl.sum("n_cases") + 0.5, expected=pl.first("expected_all_periods") + 0.5)
    result = nx.combine(yearly)
    joined = result.tables["estimates"].join(totals, on=PAIR)
    assert joined.height == yearly.table.n_unique(PAIR)
    np.testing.assert_allclose(joined["log_estimate"].exp(), joined["n_cases"] / joined["expected"])
    assert "counts_used" in get_message_codes(result)
    edited = complete.table.with_columns(pl.col("log_estimate") - 1)
    assert "counts_used" not in get_message_codes(nx.combine(edited))
    cumulative = nx.screen(reports, by="year", cumulative=True, min_cases=20)
    assert get_error_code(cumulative) == "overlapping_periods"


@pytest.fixture(scope="module")
def sparse_reports():
    """Reports in which most pairs have years without a case."""
    reports = simulate_two_sources(8000, 100, np.random.default_rng(0)).reports
    return nx.read(reports.with_columns(sex=pl.Series(["F", "M"] * 4000)))


def combine_yearly(analysis, reports, **options):
    """Return each pair's estimate from the listed years, and from all years."""
    listed, complete = (
        nx.combine(analysis(reports, event=OUTCOMES, by="year", **keywords)).tables["estimates"]
        for keywords in (options, options | {"min_cases": 0})
    )
    joined = listed.join(complete, on=PAIR)
    assert joined.height == listed.height
    assert (joined["periods"] < joined["periods_right"]).mean() > 0.5
    return joined["log_estimate"].to_numpy(), joined["log_estimate_right"].to_numpy()


@pytest.mark.parametrize(
    "options", [{}, {"min_cases": 2}, {"strata": "sex"}, {"comparator": "agent000"}]
)
def test_unlisted_years_of_a_screen_are_restored(sparse_reports, options):
    np.testing.assert_allclose(*combine_yearly(nx.screen, sparse_reports, **options), atol=1e-9)


@pytest.mark.parametrize("method", ["regression", "mcem"])
def test_unlisted_years_of_adjusted_scores_are_approximated(sparse_reports, method):
    actual, expected = combine_yearly(nx.adjust, sparse_reports, method=method)
    assert abs(np.mean(actual - expected)) < 0.05


@pytest.mark.parametrize("method", ["weighted", "pooled", "rank"])
def test_other_methods_reject_unlisted_years(sparse_reports, method):
    yearly = nx.screen(sparse_reports, event=OUTCOMES, by="year")
    assert get_error_code(yearly, method=method) == "unlisted_periods"


def test_screen_with_removed_years_is_rejected(sparse_reports):
    table = nx.screen(sparse_reports, event=OUTCOMES, by="year").table
    assert get_error_code(table.filter(pl.col("period_end").dt.year() > 2010)) == "periods_removed"
    halves = [
        nx.screen(sparse_reports, event=OUTCOMES, by="year", **period).table
        for period in ({"to": "2010"}, {"from_": "2011"})
    ]
    assert nx.combine(pl.concat(halves)).table.height == table.n_unique(PAIR)


def test_evaluate_excludes_the_calibration_controls():
    rng = np.random.default_rng(0)
    tables, truth = simulate_estimates(100, {"claims": SimulatedSource(0.2)}, rng)
    negatives = truth.filter(~pl.col("label"))
    evaluation = nx.evaluate(nx.combine(tables, controls=negatives.head(20)), controls=truth).table
    assert evaluation["n_negative"][0] == negatives.height - 20
