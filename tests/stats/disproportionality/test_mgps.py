import math

import numpy as np
import pytest
from scipy import optimize, special, stats

from noxsift.stats.disproportionality import mgps_prior
from noxsift.stats.disproportionality.gamma import compute_log_moments, evaluate_cdf
from noxsift.stats.disproportionality.mgps import MgpsPrior, compute_posterior
from noxsift.stats.disproportionality.mgps_prior import compute_neg_log_likelihood, fit_prior
from noxsift.stats.disproportionality.squashing import (
    EmptyCellHistogram,
    WeightedCells,
    squash_cells,
)

TRUE_PRIOR = MgpsPrior(0.8, 0.1, 3.0, 3.5, 0.08)


def simulate_cells(cell_count, seed, prior=TRUE_PRIOR):
    """Return counts from the model, with their expected counts and true ratios."""
    rng = np.random.default_rng(seed)
    expected = rng.lognormal(-1.5, 1.8, cell_count)
    ratio = np.where(
        rng.random(cell_count) < prior.p,
        rng.gamma(prior.alpha1, 1 / prior.beta1, cell_count),
        rng.gamma(prior.alpha2, 1 / prior.beta2, cell_count),
    )
    return rng.poisson(ratio * expected), expected, ratio


def build_cells(counts, expected):
    return WeightedCells(counts.astype(float), expected, np.ones(len(counts)))


def fit_all_cells(counts, expected):
    histogram = EmptyCellHistogram()
    histogram.add_cells(expected[counts == 0])
    return fit_prior(counts[counts > 0], expected[counts > 0], histogram.to_cells())


@pytest.mark.parametrize("shape", [1e-3, 0.4, 1.0, 2.5, 17.0, 99.0, 100.0, 450.0, 1e5, 1e6])
def test_gamma_functions_equal_scipy(shape):
    assert compute_log_moments(shape) == pytest.approx(special.polygamma([0, 1], shape), rel=1e-10)
    levels = np.r_[1e-9, 1e-4, np.linspace(0.01, 0.99, 41), 1 - 1e-4, 1 - 1e-7, 1 - 1e-10]
    for x in filter(None, special.gammaincinv(shape, levels)):
        cdf, density = evaluate_cdf(shape, math.lgamma(shape), x, math.log(x))
        assert cdf == pytest.approx(special.gammainc(shape, x), abs=1e-9)
        if x > 1e-100:
            assert density == pytest.approx(x * stats.gamma.pdf(x, shape), rel=1e-4, abs=1e-12)


@pytest.mark.parametrize(
    "prior",
    [
        TRUE_PRIOR,
        TRUE_PRIOR._replace(of_reported=True),
        MgpsPrior(0.8, 0.012, 1e5, 1.01e5, 0.0014),
        MgpsPrior(0.05, 0.01, 40, 90, 0.5),
        MgpsPrior(2, 4, 1, 1, 1),
        MgpsPrior(1e-6, 0.02, 0.8, 0.9, 0.9),
        MgpsPrior(3e4, 1e3, 1e5, 1e5, 0.05),
    ],
)
def test_posterior_equals_its_definition(prior):
    rng = np.random.default_rng(2)
    counts = np.r_[rng.integers(0, 12, 3000), rng.random(500) * 3, 10 ** rng.uniform(1, 6, 500)]
    expected = (counts + 0.3) * rng.lognormal(-1, 2, len(counts))
    posterior = compute_posterior(prior, counts, expected)
    shapes, rates = np.array([prior[0:4:2]]).T, np.array([prior[1:4:2]]).T
    log_marginal = special.gammaln(shapes + counts) - special.gammaln(shapes)
    log_marginal += shapes * np.log(rates) - (shapes + counts) * np.log(rates + expected)
    if prior.of_reported:
        log_marginal -= stats.nbinom.logsf(0, shapes, rates / (rates + expected))
    weights = special.softmax(log_marginal + special.xlogy(1, [[prior.p], [1 - prior.p]]), axis=0)
    shapes, rates = shapes + counts, rates + expected
    for level, quantile in ((0.05, posterior.q05), (0.95, posterior.q95)):
        cdf = (weights * special.gammainc(shapes, rates * quantile)).sum(axis=0)
        # A tiny shape puts a quantile below the smallest float.
        underflows = quantile < 1e-300
        assert cdf[~underflows] == pytest.approx(level, abs=1e-7)
        assert (shapes[0, underflows] < 0.01).all()
    means = special.digamma(shapes) - np.log(rates)
    mean = (weights * means).sum(axis=0)
    variance = (weights * (special.polygamma(1, shapes) + (means - mean) ** 2)).sum(axis=0)
    assert posterior.log_mean == pytest.approx(mean, abs=1e-7)
    assert posterior.log_sd == pytest.approx(np.sqrt(variance), rel=1e-6)


@pytest.mark.parametrize("truncated", [False, True])
def test_likelihood_equals_scipy_and_its_derivatives_equal_finite_differences(truncated):
    counts, expected, _ = simulate_cells(3000, 1)
    assert counts.max() > 128
    counts, expected = counts[counts >= truncated], expected[counts >= truncated]
    cells = build_cells(counts, expected)
    components = [stats.nbinom(a, b / (b + expected)) for a, b in (TRUE_PRIOR[:2], TRUE_PRIOR[2:4])]
    first, second = (c.pmf(counts) / (c.sf(0) if truncated else 1) for c in components)
    reference = -np.log(TRUE_PRIOR.p * first + (1 - TRUE_PRIOR.p) * second).sum()
    assert compute_neg_log_likelihood(TRUE_PRIOR, cells, truncated) == pytest.approx(reference)

    def compute_derivative(point, order):
        return mgps_prior._evaluate_objective(cells, truncated, 1, point)[order]

    point = mgps_prior._encode_prior(TRUE_PRIOR) + 0.3
    for order in (0, 1):
        numerical = optimize.approx_fprime(point, compute_derivative, 1e-6, order)
        assert compute_derivative(point, order + 1) == pytest.approx(numerical, rel=1e-3, abs=1e-2)


def test_squashing_preserves_the_totals_and_the_likelihood():
    cells = build_cells(*simulate_cells(50_000, 1)[:2])
    squashed = squash_cells(cells, 5)
    assert len(squashed.counts) < 10_000
    for moment in (np.ones_like, np.square):
        assert moment(squashed.counts) @ squashed.weights == moment(cells.counts).sum()
    assert squashed.expected @ squashed.weights == pytest.approx(cells.expected.sum())
    actual, expected = (compute_neg_log_likelihood(TRUE_PRIOR, c, False) for c in (squashed, cells))
    assert actual == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_90_percent_intervals_have_90_percent_coverage(seed):
    counts, expected, ratio = simulate_cells(200_000, seed)
    fit, cells = fit_all_cells(counts, expected), build_cells(counts, expected)
    assert fit.converged and not fit.boundary
    true, fitted = (compute_neg_log_likelihood(p, cells, False) for p in (TRUE_PRIOR, fit.prior))
    assert 0 < 2 * (true - fitted) < stats.chi2.ppf(0.999, 5)
    assert fit.neg_log_likelihood == pytest.approx(fitted, rel=1e-5)
    posterior = compute_posterior(fit.prior, counts, expected)
    for rows in (counts >= 0, counts >= 1, posterior.q05 >= 2):
        assert np.mean(ratio[rows] < posterior.q05[rows]) == pytest.approx(0.05, abs=0.012)
        assert np.mean(ratio[rows] > posterior.q95[rows]) == pytest.approx(0.05, abs=0.012)


def test_no_random_start_finds_a_better_prior():
    def compute_loss(point, cells):
        return mgps_prior._evaluate_objective(cells, False, 1, point)[:2]

    rng = np.random.default_rng(5)
    for seed in range(6):
        a1, a2 = rng.lognormal(0, 1.3, 2)
        mean1, mean2 = rng.lognormal(1.5, 1), rng.lognormal(-0.2, 0.3)
        true_prior = MgpsPrior(a1, a1 / mean1, a2, a2 / mean2, rng.beta(0.6, 4))
        counts, expected, _ = simulate_cells(2000, seed, true_prior)
        cells = build_cells(counts, expected)
        reference = min(
            optimize.minimize(compute_loss, start, (cells,), jac=True, bounds=[(-6, 3)] * 5).fun
            for start in rng.normal(0, 2, (8, 5))
        )
        prior = fit_all_cells(counts, expected).prior
        assert compute_neg_log_likelihood(prior, cells, False) < reference + 0.05


def test_a_single_outlier_keeps_an_interval_of_positive_width():
    expected = np.r_[0.2, np.full(60, 30.0)]
    counts = np.r_[12, np.random.default_rng(1).poisson(expected[1:])]
    fit = fit_all_cells(counts, expected)
    posterior = compute_posterior(fit.prior, counts, expected)
    assert "no spread" in fit.boundary
    assert 1.8 < posterior.q95[0] / posterior.q05[0] < 3


def test_too_few_cells_give_no_prior():
    counts, expected = np.array([3, 97, 297, 99_603]), np.array([0.3, 99.7, 299.7, 99_600.3])
    assert fit_all_cells(counts, expected) is None
