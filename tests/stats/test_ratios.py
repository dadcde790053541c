import numpy as np
import pytest
from scipy.stats import binomtest, gamma
from scipy.stats.contingency import relative_risk

from noxsift.stats.ratios import (
    compute_cluster_dispersion,
    compute_information_component,
    compute_rate_ratio,
    compute_risk_ratio,
)


@pytest.mark.parametrize(("a", "b", "c", "d"), [(3, 97, 297, 99_603), (40, 2, 1, 9), (1, 0, 5, 5)])
def test_risk_ratio_equals_scipy(a, b, c, d):
    expected = relative_risk(a, a + b, c, c + d)
    actual = compute_risk_ratio(*np.array([a, a + b, a + c, a + b + c + d], float))
    assert actual == pytest.approx((expected.relative_risk, *expected.confidence_interval()))


def test_risk_ratio_with_an_empty_cell_has_no_bounds():
    actual = compute_risk_ratio(*np.array([[0.0, 4], [10, 10], [4, 4], [100, 100]]))
    np.testing.assert_array_equal(actual, [[0, np.nan], [np.nan] * 2, [np.nan] * 2])


@pytest.mark.parametrize("observed", [[0, 3, 3, 1, 4, 0], [0, 700, 3, 3, 12, 50_000]])
def test_information_component_and_both_bounds_equal_scipy(observed):
    observed, expected = np.array(observed), np.array([0.2, 0.3, 9, 1e-4, 4, 800])
    posterior = gamma(observed + 0.5, scale=1 / (expected + 0.5))
    reference = np.log2([posterior.mean(), *posterior.interval(0.95)])
    np.testing.assert_allclose(
        compute_information_component(observed, expected), reference, atol=1e-12
    )


@pytest.mark.parametrize(("a", "b"), [(11, 21), (1, 1), (400, 90), (0, 7), (7, 0)])
def test_rate_ratio_interval_is_the_exact_binomial_one(a, b):
    actual = compute_rate_ratio(*np.array([[a], [800.0], [b], [3011.0]]))
    low, high = binomtest(a, a + b).proportion_ci()
    upper = high / (1 - high) * 3011 / 800 if b else np.nan
    expected = [low / (1 - low) * 3011 / 800, upper]
    np.testing.assert_allclose([actual.lower[0], actual.upper[0]], expected, rtol=1e-8)
    tails = (binomtest(a, a + b, 800 / 3811, side).pvalue for side in ("less", "greater"))
    assert actual.p[0] == pytest.approx(min(1, 2 * min(tails)))
    assert np.isnan(actual.se[0]) == np.isnan(actual.log_estimate[0]) == (a * b == 0)


def test_dispersion_widens_the_standard_error_and_keeps_the_ratio():
    actual = compute_rate_ratio(*np.array([36.0, 100, 12, 200]), dispersion=9.0)
    assert (actual.ratio, actual.log_estimate, actual.se) == pytest.approx((6, np.log(6), 1))


def test_rate_ratio_without_events_is_undefined():
    assert np.isnan(compute_rate_ratio(*np.array([[0.0, 0], [30, 0], [0, 0], [30, 0]]))).all()


@pytest.mark.parametrize("repeat_count", [1, 3])
def test_dispersion_equals_the_number_of_repeated_records(repeat_count):
    a, b = np.array([12.0, 5, 0]) * repeat_count, np.array([7.0, 0, 9]) * repeat_count
    actual = compute_cluster_dispersion(a, b, a * repeat_count, 0 * a, b * repeat_count)
    np.testing.assert_allclose(actual, repeat_count)


def test_dispersion_equals_the_sandwich_variance_of_individual_counts():
    a, b = np.random.default_rng(0).negative_binomial(0.3, 0.2, (2, 200)).astype(float)
    n = a + b
    p = a.sum() / n.sum()
    expected = ((a - p * n) ** 2).sum() / (n.sum() * p * (1 - p))
    assert expected > 2
    actual = compute_cluster_dispersion(a.sum(), b.sum(), a @ a, a @ b, b @ b)
    assert actual == pytest.approx(expected)
