import numpy as np
import pytest

from noxsift.stats.meta_analysis.calibration import SystematicErrorModel
from noxsift.stats.meta_analysis.heterogeneity import (
    compute_cochran_q,
    estimate_between_source_variance,
    fit_mutual_calibration,
)


def simulate_sources(biases, sds):
    """Simulate 4,000 quantities. Every source but the first lacks a fifth of them."""
    rng = np.random.default_rng(0)
    variances = rng.uniform(0.05, 0.3, (len(biases), 4000)) ** 2
    errors = rng.normal(np.c_[biases], np.sqrt(variances + np.c_[sds] ** 2))
    variances[1:][rng.random(variances[1:].shape) < 0.2] = np.inf
    return np.where(np.isfinite(variances), rng.normal(0.2, 0.6, 4000) + errors, 0), variances


def test_cochran_q_equals_its_pairwise_form():
    y, v = simulate_sources([0, 0.3, 0], [0.1, 0.2, 0.3])
    w = 1 / v
    expected = (w[:, None] * w * (y[:, None] - y) ** 2).sum(axis=(0, 1)) / (2 * w.sum(axis=0))
    np.testing.assert_allclose(compute_cochran_q(y, w), expected, atol=1e-9)


def test_between_source_variance_recovers_the_true_value():
    y, v = simulate_sources([0, 0, 0], [0.3, 0.3, 0.3])
    assert estimate_between_source_variance(y, v) == pytest.approx(0.09, rel=0.05)
    assert estimate_between_source_variance(0 * y, v) == 0


def test_mutual_calibration_recovers_biases_relative_to_the_majority():
    biases, sds = [0, 0, 0, 0.8], [0.15, 0.2, 0.25, 0.4]
    models, offset_variance = fit_mutual_calibration(*simulate_sources(biases, sds), {})
    actual_biases, actual_sds = np.array(models).T[:2]
    assert actual_biases - actual_biases[0] == pytest.approx(biases, abs=0.02)
    assert actual_sds == pytest.approx(sds, abs=0.02)
    # The offset's posterior is the product of Cauchy densities, between the extreme biases.
    offsets = np.linspace(actual_biases.min(), actual_biases.max(), 1001)[:, None]
    density = 1 / (actual_sds**2 + 0.03**2 + (offsets - actual_biases) ** 2).prod(axis=1)
    assert np.average(offsets[:, 0], weights=density) == pytest.approx(0, abs=1e-9)
    assert np.average(offsets[:, 0] ** 2, weights=density) == pytest.approx(offset_variance)
    assert abs(actual_biases[0]) < 0.15


def test_a_fixed_model_identifies_the_other_biases():
    fixed_model, biases = SystematicErrorModel(0.5, 0.1, 0.01, 0.0), [0.5, 0.9, -0.2]
    y, v = simulate_sources(biases, [0.1, 0.2, 0.3])
    models, offset_variance = fit_mutual_calibration(y, v, {0: fixed_model})
    assert (models[0], offset_variance) == (fixed_model, 0)
    assert [model.bias for model in models] == pytest.approx(biases, abs=0.02)
