"""The methods of `combine`, against direct calculations and on simulated sources."""

from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import chi2, norm, rankdata

import noxsift as nx
from noxsift.simulation.estimates import SimulatedSource, simulate_estimates
from noxsift.stats.roc import compute_roc_auc

PAIR = ["drug", "event"]
UNBIASED = {"reports": SimulatedSource(0.4), "registry": SimulatedSource(0.5, coverage=0.8)}
BIASED = UNBIASED | {"claims": SimulatedSource(0.03, bias=0.5, spread=0.6)}


def simulate_sources(sources, pair_count=1500, **options):
    """Return the sources' tables, 60 negative controls, and the truth of the other pairs."""
    tables, truth = simulate_estimates(pair_count, sources, np.random.default_rng(0), **options)
    controls = truth.filter(~pl.col("label")).head(60)
    return tables, controls, truth.join(controls, on=PAIR, how="anti")


def compute_auc(table, truth):
    labeled = truth.join(table, on=PAIR)
    return compute_roc_auc(labeled["label"].to_numpy(), labeled["log_estimate"].to_numpy()).auc


@pytest.fixture(scope="module")
def yearly():
    """Three years of reports and one claims estimate, each of some of the pairs."""
    years = {year: SimulatedSource(0.5, coverage=0.8) for year in ("2010", "2011", "2012")}
    tables, _, _ = simulate_sources(years | {"claims": SimulatedSource(0.2, coverage=0.7)}, 80)
    reports = pl.concat(
        tables[year].with_columns(period_start=pl.lit(year), period_end=pl.lit(year))
        for year in years
    )
    return {"reports": reports, "claims": tables["claims"]}


@pytest.mark.parametrize("method", ["pooled", "weighted"])
def test_paper_methods_equal_expectation_maximization(yearly, method):
    observations = defaultdict(lambda: defaultdict(list))
    for source, table in yearly.items():
        for drug, event, log, se in table.select(*PAIR, "log_estimate", "se").rows():
            group = source if method == "weighted" else (source, log)
            observations[drug, event][group].append((log, se**2))
    actual = nx.combine(yearly, method=method).table
    summaries = []
    for pair in actual.select(PAIR).rows():
        groups = [np.array(rows).T for rows in observations[pair].values()]
        weights = [1 / variances.mean() for _, variances in groups]
        means = [np.average(logs, weights=1 / variances) for logs, variances in groups]
        summaries.append((np.average(means, weights=weights), 1 / sum(weights)))
    (logs, variances), prior_mean, prior_variance = np.array(summaries).T, 0.0, 1.0
    for _ in range(2000):
        posterior_variance = 1 / (1 / variances + 1 / prior_variance)
        posterior_mean = posterior_variance * (logs / variances + prior_mean / prior_variance)
        prior_mean = posterior_mean.mean()
        prior_variance = posterior_mean.var() + posterior_variance.mean()
    np.testing.assert_allclose(actual["combined"], np.exp(posterior_mean), rtol=1e-5)
    np.testing.assert_allclose(actual["se"], np.sqrt(posterior_variance), rtol=0.15)
    np.testing.assert_allclose(actual["weight_reports"] + actual["weight_claims"], 1)
    np.testing.assert_allclose(actual["log_unshrunk"], logs)
    np.testing.assert_allclose(actual["se_unshrunk"], np.sqrt(variances))
    np.testing.assert_allclose(actual["p"], 2 * norm.sf(np.abs(logs) / np.sqrt(variances)))
    bounds = np.exp(norm.interval(0.95, actual["log_estimate"], actual["se"]))
    np.testing.assert_allclose([actual["combined_lower"], actual["combined_upper"]], bounds, 1e-6)


@pytest.mark.parametrize("factor", [0.99, 1.01])
def test_two_sources_are_weighted_and_tested_by_their_variances(factor):
    difference = factor * np.sqrt(chi2.isf(0.05, 1) * (0.3**2 + 0.4**2))
    rows = {"source": ["a", "b"], "log_estimate": [-0.1, difference - 0.1], "se": [0.3, 0.4]}
    table = pl.DataFrame(rows | {"drug": "x", "event": "y"})
    pair = nx.combine(table, method="pooled").table.row(0, named=True)
    assert (pair["weight_a"], pair["weight_b"]) == pytest.approx((0.64, 0.36))
    assert pair["disagree"] == (factor > 1)


def test_rank_averages_percentiles_over_the_sources_that_have_the_pair():
    tables, _, _ = simulate_sources(UNBIASED, 50)
    percentiles = pl.concat(
        table.with_columns(percentile=(rankdata(table["log_estimate"]) - 0.5) / table.height)
        for table in tables.values()
    )
    actual = nx.combine(tables, method="rank").table
    joined = actual.join(percentiles.group_by(PAIR).agg(pl.mean("percentile")), on=PAIR)
    np.testing.assert_allclose(joined["mean_rank"], joined["percentile"])
    assert actual["combined"].is_sorted(descending=True)
    assert actual["combined_lower"].null_count() == 50


@pytest.mark.parametrize("with_controls", [False, True])
@pytest.mark.parametrize("names", [list(BIASED), ["reports", "claims"]])
def test_default_is_robust_to_a_precise_biased_source(names, with_controls):
    tables, controls, truth = simulate_sources({name: BIASED[name] for name in names})
    result = nx.combine(tables, controls=controls if with_controls else None)
    baselines = [*tables.values(), nx.combine(tables, method="pooled").table]
    best_baseline_auc = max(compute_auc(table, truth) for table in baselines)
    assert compute_auc(result.table, truth) > best_baseline_auc + 0.03
    claims = result.tables["sources"].row(-1, named=True)
    assert claims["spread"] == pytest.approx(0.6, abs=0.12)
    assert np.log(claims["bias"]) == pytest.approx(0.5, abs=0.17)
    labeled = truth.join(result.table, on=PAIR)
    true_ratios = labeled["log_ratio"].exp()
    assert (
        true_ratios.is_between(labeled["combined_lower"], labeled["combined_upper"]).mean() > 0.93
    )
    assert (labeled.filter(~pl.col("label"))["p"] < 0.05).mean() < 0.07


@pytest.mark.parametrize("with_controls", [False, True])
def test_default_matches_pooling_without_bias(with_controls):
    tables, controls, truth = simulate_sources(UNBIASED | {"claims": SimulatedSource(0.3)})
    default = nx.combine(tables, controls=controls if with_controls else None).table
    pooled = nx.combine(tables, method="pooled").table
    assert compute_auc(default, truth) > compute_auc(pooled, truth) - 0.005


def test_source_without_controls_is_calibrated_on_the_other_sources():
    tables, controls, _ = simulate_sources(BIASED | {"reports": SimulatedSource(0.2, bias=-0.4)})
    tables["claims"] = tables["claims"].join(controls, on=PAIR, how="anti")
    result = nx.combine(tables, controls=controls)
    sources = result.tables["sources"]
    assert sources["learnt_from"].to_list() == ["controls", "controls", "other sources"]
    np.testing.assert_allclose(sources["bias"].log(), [-0.4, 0, 0.5], atol=0.12)
    assert result.find_messages("calibrated_on_sources")[0].values["sources"] == ["claims"]


def test_sources_with_a_common_confounder_do_not_confirm_each_other():
    tables, controls, truth = simulate_sources({name: SimulatedSource(0.05) for name in "abcd"})
    biases = tables["a"].select(*PAIR, bias=np.random.default_rng(1).normal(0, 0.5, 1500))
    confounded = {
        name: table.join(biases, on=PAIR).with_columns(pl.col("log_estimate") + pl.col("bias"))
        for name, table in tables.items()
    }
    combined = nx.combine(confounded, controls=controls).table
    assert (truth.filter(~pl.col("label")).join(combined, on=PAIR)["p"] < 0.05).mean() < 0.1


def test_control_is_excluded_from_its_own_calibration():
    tables, controls, _ = simulate_sources({"claims": BIASED["claims"]})
    first_pair = controls.select(PAIR).row(0, named=True)
    as_control = nx.combine(tables, controls=controls).table
    as_other_pair = nx.combine(tables, controls=controls[1:]).table
    assert as_control["used_to_calibrate"].to_list() == [False] * 1440 + [True] * 60
    for column in ("log_unshrunk", "se_unshrunk"):
        expected = as_other_pair.filter(**first_pair)[column].item()
        assert as_control.filter(**first_pair)[column].item() == pytest.approx(expected, abs=1e-3)


def test_rare_strong_effect_survives_shrinkage():
    tables, _, _ = simulate_sources(UNBIASED, 5000, harmful_proportion=0.0)
    harm = pl.DataFrame({"drug": "new", "event": "event 0", "log_estimate": np.log(8), "se": 0.5})
    result = nx.combine([pl.concat([table, harm]) for table in tables.values()])
    first = result.table.row(0, named=True)
    assert first["drug"] == "new" and 3 < first["combined_lower"] < 8 < first["combined_upper"]


def test_single_pair_is_a_random_effects_meta_analysis():
    rows = pl.DataFrame({"source": list("abc"), "log_estimate": [-0.2, 0.5, 1.5], "se": 0.1})
    pair = nx.combine(rows.with_columns(drug=pl.lit("x"), event=pl.lit("y"))).table
    # With equal standard errors, that is the sample mean and its standard error.
    assert pair["log_unshrunk"].item() == pytest.approx(0.6)
    assert pair["se_unshrunk"].item() == pytest.approx(rows["log_estimate"].std() / 3**0.5)
    assert pair["disagree"].item()


@pytest.mark.parametrize("method", ["calibrated", "pooled"])
def test_heterogeneity_test_has_its_level_and_detects_an_outlier(method):
    tables, _, _ = simulate_sources(UNBIASED | {"claims": SimulatedSource(0.3)})
    shifted = pl.col("log_estimate") + 5 * (pl.col("drug") == "drug 7")
    tables["claims"] = tables["claims"].with_columns(shifted)
    table = nx.combine(tables, method=method).table
    assert table.filter(drug="drug 7")["disagree"].all()
    assert 0.01 < table.filter(pl.col("drug") != "drug 7")["disagree"].mean() < 0.07


def test_result_is_independent_of_threads_and_row_order(monkeypatch):
    tables, controls, _ = simulate_sources(BIASED, 40_000)
    expected = nx.combine(tables, controls=controls, threads=1).table
    monkeypatch.setattr("noxsift.analyses.combine.grid._MAX_LOOKUP_SIZE", 0)
    reversed_tables = {name: table.reverse() for name, table in tables.items()}
    assert_frame_equal(nx.combine(reversed_tables, controls=controls, threads=3).table, expected)
