import numpy as np
import pytest
from scipy.special import expit, logit, ndtr
from sklearn import metrics

from noxsift.stats.roc import compute_average_precision, compute_roc_auc, compute_roc_curve


@pytest.fixture
def tied_scores():
    rng = np.random.default_rng(4)
    labels = rng.random(200) < 0.4
    return labels, np.round(rng.normal(labels), 1)


def test_areas_and_curve_equal_scikit_learn(tied_scores):
    assert compute_roc_auc(*tied_scores).auc == pytest.approx(metrics.roc_auc_score(*tied_scores))
    expected_precision = metrics.average_precision_score(*tied_scores)
    assert compute_average_precision(*tied_scores) == pytest.approx(expected_precision)
    fpr, tpr, thresholds = metrics.roc_curve(*tied_scores, drop_intermediate=False)
    curve = compute_roc_curve(*tied_scores)
    assert curve.threshold == pytest.approx(thresholds[1:])
    assert curve.sensitivity == pytest.approx(tpr[1:])
    assert curve.specificity == pytest.approx(1 - fpr[1:])


def test_interval_equals_delong_by_brute_force(tied_scores):
    labels, scores = tied_scores
    concordance = (np.sign(scores[labels][:, None] - scores[~labels]) + 1) / 2
    placements = concordance.mean(axis=0), concordance.mean(axis=1)
    variance, auc = sum(p.var(ddof=1) / len(p) for p in placements), concordance.mean()
    half_width = 1.959964 * np.sqrt(variance) / (auc * (1 - auc))
    actual = compute_roc_auc(labels, scores)
    expected = expit(logit(auc) + np.array([-half_width, half_width]))
    assert (actual.lower, actual.upper) == pytest.approx(expected)


def test_interval_covers_the_true_auc():
    rng, labels = np.random.default_rng(1), np.arange(60) < 25
    estimates = [compute_roc_auc(labels, rng.normal(1.5 * labels)) for _ in range(1000)]
    assert 0.93 < np.mean([e.lower < ndtr(1.5 / 2**0.5) < e.upper for e in estimates]) < 0.975


def test_perfect_separation_has_a_score_interval():
    labels = np.arange(10) < 5
    best, worst = compute_roc_auc(labels, 1.0 * labels), compute_roc_auc(labels, -1.0 * labels)
    assert (best.auc, best.upper, worst.auc, worst.lower) == (1, 1, 0, 0)
    assert 0.55 < best.lower < 0.75
    assert worst.upper == pytest.approx(1 - best.lower)
    # With equal group sizes, Newcombe's variance is Hanley and McNeil's.
    theta = best.lower
    q1, q2 = theta / (2 - theta), 2 * theta**2 / (1 + theta)
    variance = (theta * (1 - theta) + 4 * (q1 - theta**2) + 4 * (q2 - theta**2)) / 25
    assert (1 - theta) / np.sqrt(variance) == pytest.approx(1.959964)


def test_nan_ranks_last_and_a_single_class_has_no_auc():
    assert compute_roc_auc(np.array([True, False]), np.array([np.nan, -5.0])).auc == 0
    assert np.isnan(compute_roc_auc(np.ones(3, bool), np.arange(3.0)).auc)
    assert np.isnan(compute_average_precision(np.zeros(3, bool), np.arange(3.0)))
