from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import Ridge

from noxsift.stats.embeddings.ridge import RidgeSolver, fit_platt_scaling


@pytest.fixture
def examples():
    rng = np.random.default_rng(0)
    signs, features = rng.choice([-1.0, 1.0], (60, 200)), rng.normal(size=(60, 3))
    return signs, features, features[:, 0] + signs[:, 0] > 0, rng.integers(0, 20, 60)


def predict_with_scikit_learn(examples, kernel_scale, feature_scale):
    """Return the fitted scores, and the scores from refitting without each group."""
    signs, features, labels, groups = examples
    blocks = signs * (kernel_scale / 200) ** 0.5, features * (feature_scale / 3) ** 0.5
    design, targets = np.column_stack([*blocks, np.ones(60)]), 2.0 * labels - 1
    ridge, held_out_scores = Ridge(1, fit_intercept=False), np.empty(60)
    for mask in groups == np.unique(groups)[:, None]:
        held_out_scores[mask] = ridge.fit(design[~mask], targets[~mask]).predict(design[mask])
    return ridge.fit(design, targets).predict(design), held_out_scores


def test_single_and_averaged_fits_equal_refitting_with_scikit_learn(examples):
    signs, features, labels, groups = examples
    similarities = signs @ signs.T / 200
    solver = RidgeSolver(similarities, labels, groups)
    grid = product((2, 8, 32), (0.1, 1, 10))
    references = np.array([predict_with_scikit_learn(examples, *scales) for scales in grid])
    weights = ((references[:, 1] - (2 * labels - 1)) ** 2).mean(axis=1) ** -30
    for fit, expected in (
        (solver.fit_single(8.0, features, 10.0), references[5]),
        (solver.fit_averaged(features, use_kernel=True), np.average(references, 0, weights)),
    ):
        scores = similarities @ fit.dual + features @ fit.weights + fit.intercept
        assert scores == pytest.approx(expected[0])
        assert fit.held_out_scores == pytest.approx(expected[1])


@pytest.mark.parametrize("true_slopes", [(3.0, 1.0), (4.0, -2.0), (1000.0, 0.0)])
def test_platt_scaling_equals_a_bounded_optimizer(true_slopes):
    rng = np.random.default_rng(1)
    scores = rng.normal(size=(300, 2))
    labels = rng.random(300) < expit(scores @ true_slopes - 1)

    def compute_loss(beta):
        logits, penalty = scores @ beta[:2] + beta[2], (beta - [3, 3, 0]) ** 2 @ [0.5, 0.5, 2]
        return (np.logaddexp(0, logits) - labels * logits).sum() + penalty

    bounds = [(0.1, None), (0.1, None), (None, None)]
    expected = minimize(compute_loss, np.ones(3), bounds=bounds, tol=1e-12).x
    assert np.append(*fit_platt_scaling(scores, labels)) == pytest.approx(expected, abs=1e-4)
