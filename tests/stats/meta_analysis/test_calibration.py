import numpy as np
import pytest
from scipy import stats

from noxsift.stats.meta_analysis.calibration import (
    compute_two_sided_p,
    fit_leave_one_out,
    fit_systematic_error,
)


def simulate_controls(count, rng, bias=0.5, sd=0.3):
    variances = rng.uniform(0.05, 0.4, count) ** 2
    return rng.normal(bias, np.sqrt(variances + sd**2)), variances


def test_fit_equals_numerical_integration():
    y, v = simulate_controls(12, np.random.default_rng(1))
    bias, sd = np.meshgrid(np.linspace(-2, 3, 500), np.linspace(0.002, 4, 1000))
    mass = stats.halfcauchy.pdf(sd, scale=0.5)
    for estimate, variance in zip(y, v, strict=True):
        mass = mass * stats.norm.pdf(estimate, bias, np.sqrt(variance + sd**2))
    mean = np.average(bias, weights=mass)
    squared_error = sd**2 + (bias - mean) ** 2
    added_variance = np.average(squared_error, weights=mass)
    conditional = np.average(squared_error, axis=1, weights=mass + 1e-300)
    uncertainty = np.average((conditional - added_variance) ** 2, weights=mass.sum(axis=1))
    fit = fit_systematic_error(y, v)
    assert fit.bias == pytest.approx(mean, abs=1e-3)
    assert fit.sd**2 == pytest.approx(np.average(sd**2, weights=mass), rel=0.005)
    assert fit.added_variance == pytest.approx(added_variance, rel=0.005)
    assert fit.added_variance_uncertainty == pytest.approx(uncertainty, rel=0.005)


def test_leave_one_out_equals_refitting():
    y, v = simulate_controls(20, np.random.default_rng(2))
    refits = [fit_systematic_error(np.delete(y, i), np.delete(v, i)) for i in range(20)]
    np.testing.assert_allclose(np.array(fit_leave_one_out(y, v)).T, refits, rtol=0.005)


@pytest.mark.parametrize("count", [6, 15, 50])
def test_calibrated_p_values_control_type_one_error_with_few_controls(count):
    rng, p_values = np.random.default_rng(count), []
    for _ in range(6000 // count):
        y, v = simulate_controls(count, rng)
        bias, _, added_variance, uncertainty = fit_leave_one_out(y, v)
        p_values.append(compute_two_sided_p(y - bias, v + added_variance, uncertainty))
    assert 0.02 < np.mean(np.array(p_values) < 0.05) < 0.06


def test_known_variance_gives_the_normal_tail():
    z = np.array([-3.0, 0, 0.5, 8])
    np.testing.assert_allclose(compute_two_sided_p(2 * z, np.full(4, 4)), 2 * stats.norm.sf(abs(z)))


@pytest.mark.parametrize("df", [5, 30])
def test_uncertain_variance_gives_the_tail_of_students_t(df):
    t, variance = np.array([0.5, 2.0, 4.0]), df / (df - 2)
    p = compute_two_sided_p(t, np.full(3, variance), 2 * variance**2 / (df - 4))
    np.testing.assert_allclose(p, 2 * stats.t.sf(t, df), rtol=0.05)
