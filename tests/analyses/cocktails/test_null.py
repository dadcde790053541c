import numpy as np
import polars as pl
import pytest
from scipy.stats import false_discovery_control

import noxsift as nx
from tests.analyses.cocktails.brute_force import generate_atc_dataset, generate_dataset
from tests.analyses.cocktails.helpers import assert_raises_code


def compute_all_scores(dataset, size):
    cocktails = dataset.iter_cocktails(size)
    return np.array([dataset.compute_score(c) for c in cocktails if dataset.find_exposed(c).any()])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("has_several_codes", [False, True])
def test_the_exact_distribution_equals_brute_force(tmp_path, seed, size, has_several_codes):
    if has_several_codes:
        dataset = generate_atc_dataset(seed, tmp_path, report_count=70)
    else:
        dataset = generate_dataset(seed, tmp_path, node_count=14, report_count=70, has_groups=True)
    expected, result = compute_all_scores(dataset, size), nx.null(dataset.reports, size=size)
    table = result.table
    assert result.diagnostics["cocktails"] == len(expected)
    actual = np.repeat(table["score"], table["cocktails"].cast(int))
    np.testing.assert_allclose(actual, np.sort(expected), atol=1e-9)
    assert table["tail"][0] == 1
    assert table["tail"][-1] == pytest.approx(table["cocktails"][-1] / len(expected))


@pytest.mark.parametrize(
    "options",
    [{"method": "sampled"}, {"method": "mcmc", "temperature": 2, "jump_rate": 0.1}],
    ids=str,
)
def test_samplers_are_unbiased_with_calibrated_standard_errors(tmp_path, options):
    dataset = generate_dataset(1, tmp_path, node_count=20, report_count=300)
    scores = compute_all_scores(dataset, 3)
    threshold = np.quantile(scores, 0.85) + 1e-6
    tables = (
        nx.null(dataset.reports, size=3, draws=20_000, seed=seed, **options).table
        for seed in range(30)
    )
    rows = pl.concat(table.filter(pl.col("score") >= threshold).head(1) for table in tables)
    z = (rows["tail"] - np.mean(scores >= threshold)) / rows["tail_se"]
    assert abs(z.mean()) < 0.6
    assert 0.6 < z.std() < 1.4


def test_sampling_is_unbiased_with_several_codes(tmp_path):
    dataset = generate_atc_dataset(2, tmp_path, report_count=150)
    scores = compute_all_scores(dataset, 3)
    table = nx.null(dataset.reports, size=3, draws=200_000, method="sampled").table
    assert table["cocktails"].sum() == pytest.approx(len(scores), rel=0.03)
    mean = np.average(table["score"], weights=table["cocktails"])
    assert mean == pytest.approx(scores.mean(), rel=0.03)


@pytest.mark.parametrize(
    ("size", "method", "other_method"),
    [(2, "exact", "sampled"), (2, "mcmc", "exact"), (3, "sampled", "mcmc"), (3, "mcmc", "sampled")],
)
def test_compare_runs_a_second_method_that_agrees(tmp_path, size, method, other_method):
    reports = generate_dataset(1, tmp_path, node_count=20, report_count=300).reports
    options = {"size": size, "method": method, "draws": 50_000}
    assert not nx.null(reports, **options).details
    details = nx.null(reports, compare=True, **options).details
    assert details["other_method"] == other_method
    points = details["comparison"]
    np.testing.assert_allclose(points["cdf"], points["other_cdf"], atol=0.05)


def test_a_temperature_too_low_for_reweighting_is_rejected(real_reports):
    with assert_raises_code("temperature_too_low") as raised:
        nx.null(real_reports, method="mcmc", temperature=0.3, draws=50_000)
    assert raised.value.parameter == "temperature"


def test_p_empirical_is_the_rank_among_all_cocktails_of_that_size(tmp_path):
    dataset = generate_dataset(2, tmp_path, node_count=14, report_count=300)
    table = nx.cocktails(dataset.reports, all=True, top=60, max_size=3).table
    scores = {size: compute_all_scores(dataset, size) for size in (1, 2, 3)}
    for size, score, p in table.select("size", "score", "p_empirical").rows():
        expected = np.mean(scores[size] >= score - 1e-9)
        assert p == pytest.approx(expected, rel=0.05 if size == 3 else 1e-9)
    np.testing.assert_allclose(table["q_empirical"], false_discovery_control(table["p_empirical"]))


def test_sizes_that_cannot_be_enumerated_or_that_no_report_has_are_rejected(tmp_path):
    reports = generate_dataset(2, tmp_path).reports
    with assert_raises_code("size_not_enumerable"):
        nx.null(reports, size=3, method="exact")
    with assert_raises_code("no_cocktails_of_size"):
        nx.null(reports, size=9)
