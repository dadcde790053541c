import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import norm

from noxsift.stats.meta_analysis import empirical_bayes
from noxsift.stats.meta_analysis.empirical_bayes import (
    NormalPrior,
    fit_mixture_prior,
    fit_normal_prior,
    select_quasi_random_indices,
)

COMPONENTS = norm(np.c_[empirical_bayes._MEANS], np.c_[empirical_bayes._VARIANCES] ** 0.5)
GRID = np.linspace(-15, 15, 30_001)


@pytest.fixture
def estimates():
    rng = np.random.default_rng(0)
    v = rng.uniform(0.05, 0.8, 300) ** 2
    return rng.normal(1.5 * (np.arange(300) < 40), np.sqrt(v + 0.04)), v


def integrate_posterior(prior_density, y, v):
    mass = prior_density * norm.pdf(y[:, None], GRID, np.sqrt(v)[:, None])
    mean = mass @ GRID / mass.sum(axis=1)
    return mean, mass @ GRID**2 / mass.sum(axis=1) - mean**2


def test_normal_prior_equals_a_general_optimizer(estimates):
    y, v = estimates
    optimum = minimize(lambda x: -norm.logpdf(y, x[0], np.sqrt(v + x[1] ** 2)).sum(), [0, 1])
    prior = fit_normal_prior(y, v)
    assert (prior.mean, prior.variance**0.5) == pytest.approx(abs(optimum.x), abs=1e-5)
    assert not prior.is_degenerate
    assert fit_normal_prior(0 * y, v).is_degenerate


def test_equal_variances_give_the_closed_form_estimates_and_morris_variance(estimates):
    y, v = estimates[0], np.full(300, 0.1)
    prior, shrinkage = fit_normal_prior(y, v), 0.1 / y.var()
    assert (prior.mean, prior.variance) == pytest.approx((y.mean(), y.var() - 0.1), rel=1e-5)
    expected = 0.1 * (1 - shrinkage * 299 / 300) + 2 / 300 * (shrinkage * (y - y.mean())) ** 2
    assert prior.compute_posterior(y, v)[1] == pytest.approx(expected, rel=1e-5)


def test_normal_posterior_equals_numerical_integration(estimates):
    y, v = (array[::20] for array in estimates)
    expected = integrate_posterior(norm.pdf(GRID, 0.3, 0.5), y, v)
    np.testing.assert_allclose(NormalPrior(0.3, 0.25, 0, 0).compute_posterior(y, v), expected)


def test_mixture_posterior_equals_numerical_integration(estimates):
    prior = fit_mixture_prior(*estimates)
    y, v = (array[::20] for array in estimates)
    expected = integrate_posterior(prior.weights @ COMPONENTS.pdf(GRID), y, v)
    np.testing.assert_allclose(prior.compute_posterior(y, v), expected, rtol=1e-6)


def test_mixture_weights_maximize_the_penalized_likelihood(estimates):
    y, v = estimates
    likelihood = norm.pdf(y, COMPONENTS.mean(), np.sqrt(COMPONENTS.var() + v))

    def compute_loss(weights):
        weights = weights / weights.sum()
        return -np.log(weights @ likelihood).sum() - 5 * np.log(weights[0])

    optimum = minimize(compute_loss, np.full(10, 0.1), bounds=[(1e-9, 1)] * 10)
    assert compute_loss(fit_mixture_prior(y, v).weights) == pytest.approx(optimum.fun, abs=0.05)


@pytest.mark.parametrize("period", [2, 10, 100])
def test_subsample_is_uniform_over_any_period(period):
    indices = select_quasi_random_indices(100_000, 10_000)
    assert len(np.unique(indices)) == 10_000
    assert np.bincount(indices % period) == pytest.approx(10_000 / period, rel=0.1)
    assert select_quasi_random_indices(3, 5).tolist() == [0, 1, 2]
