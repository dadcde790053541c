"""The rule for extra permutations, on tests whose true p-values are known."""

import numpy as np
import pytest
from scipy.stats import gumbel_r

from noxsift.analyses.cocktails.inference.fdr import (
    compute_finding_q,
    compute_monotone_p,
    refine_p_values,
)
from noxsift.analyses.cocktails.inference.sequential_test import build_stopping_rule
from tests.analyses.cocktails.helpers import make_test, run_gumbel_test


def simulate_scan(true_p, rng, permutations):
    """Return each event's q and permutations, where the null maximum is Gumbel."""

    def run_tests(tests, rule):
        return [run_gumbel_test(test, rule, rng) for test in tests]

    count, rule = len(true_p), build_stopping_rule(10**5, permutations, is_scan=True)
    scores = gumbel_r(7).isf(true_p).tolist()
    tests = run_tests(
        [make_test(score, i, fits_tail=rule.is_adaptive) for i, score in enumerate(scores)], rule
    )
    tests, _ = refine_p_values(tests, count, rule, run_tests)
    q = compute_finding_q(np.arange(count), compute_monotone_p(tests), count)
    return q, np.array([test.permutations for test in tests])


@pytest.mark.parametrize("permutations", [None, 999])
@pytest.mark.parametrize("true_count", [0, 3, 40])
def test_the_false_discovery_rate_is_controlled_and_true_effects_are_found(
    true_count, permutations
):
    rng, false_proportions, scan_count = np.random.default_rng(true_count), [], 15
    for _ in range(scan_count):
        true_p = np.r_[np.full(true_count, 1e-5), rng.random(100 - true_count)]
        q, _ = simulate_scan(true_p, rng, permutations)
        false_proportions.append((q[true_count:] <= 0.05).sum() / max((q <= 0.05).sum(), 1))
        assert (q[:true_count] <= 0.05).all()
    assert np.mean(false_proportions) <= 0.05 + 2 * np.std(false_proportions) / np.sqrt(scan_count)


def test_only_small_p_values_get_the_permutations_that_the_threshold_needs():
    rng = np.random.default_rng(1)
    true_p = np.r_[np.full(20, 1e-6), rng.uniform(0.05, 1, 1980)]
    q, permutations = simulate_scan(true_p, rng, 999)
    assert (q[:20] <= 0.05).all()
    assert 10 * 2000 / 0.05 / 20 <= permutations[:20].min() <= permutations.max() <= 64_000 + 999
    assert permutations[20:].max() <= 999


def test_later_findings_use_the_threshold_of_the_events():
    """Two of a hundred events pass, so the threshold is 0.05 × 2 / 100."""
    q = compute_finding_q(np.array([0, 0, 0, 1]), np.array([1e-5, 0.0009, 0.0011, 1e-4]), 100)
    np.testing.assert_allclose(q, [0.001, 0.045, 0.055, 0.005])


def test_a_weak_part_does_not_mask_its_whole():
    weak, strong = -np.log([0.03, 1e-9])
    tests = [make_test(weak, 0, factor=1, is_part=True), make_test(strong, 0, factor=1)]
    tests += [make_test(weak, 1, factor=1), make_test(strong, 1, factor=1)]
    np.testing.assert_allclose(compute_monotone_p(tests), [0.03, 1e-9, 0.03, 0.03])
