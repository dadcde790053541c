"""The false discovery rate across the events of a scan, and the extra permutations that it needs.

Events are selected by the Benjamini-Hochberg procedure, and their findings are held to the same
threshold. That bounds the expected proportion of selected events that have any false finding.

References
----------
Benjamini and Bogomolov (2014), J R Stat Soc B 76(1):297-318.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from noxsift.analyses.cocktails.inference.permutation import SIGNIFICANCE_LEVEL
from noxsift.analyses.cocktails.inference.sequential_test import PermutationTest, StoppingRule
from noxsift.core.arrays import Floats, Ints
from noxsift.stats.tail_probabilities import compute_q_values

_TARGET_EXCEEDANCES = 10
"""Permutations continue until a finding exactly at the threshold expects this many exceedances."""
_STAGE_GROWTH = 4
_PLAIN_WORK_FACTOR = 10


def refine_p_values(
    tests: Sequence[PermutationTest],
    event_count: int,
    initial_rule: StoppingRule,
    run_tests: Callable[[list[PermutationTest], StoppingRule], list[PermutationTest]],
) -> tuple[list[PermutationTest], StoppingRule]:
    """Continue, in stages, the tests that could still pass the threshold.

    `tests` are in the order of each event's findings. Return them, and the last stage's rule.
    """
    tests, permutations = list(tests), initial_rule.max_permutations
    is_adaptive = initial_rule.is_adaptive
    test_indices = np.repeat(np.arange(len(tests)), [len(test.scores) for test in tests])
    event_index = np.array([test.event_index for test in tests])[test_indices]
    while True:
        threshold = compute_fdr_threshold(event_index, compute_monotone_p(tests), event_count)
        required = math.ceil(_TARGET_EXCEEDANCES / threshold)
        permutations = max(permutations, min(required, _STAGE_GROWTH * (permutations + 1)))
        lower_bounds = _accumulate_maximum(tests, [p.lower for t in tests for p in t.estimates])
        highest = compute_fdr_threshold(event_index, lower_bounds, event_count)
        # The fit extrapolates further to a lower threshold, which fewer findings are near.
        factor = (SIGNIFICANCE_LEVEL / threshold) ** 0.5 if is_adaptive else _PLAIN_WORK_FACTOR
        max_work = initial_rule.max_work * factor
        rule = StoppingRule(is_adaptive, permutations, max_work, threshold, (threshold, highest))
        indices = np.unique(test_indices[lower_bounds <= highest]).tolist()
        indices = [index for index in indices if rule.get_next_request(tests[index])]
        if permutations >= required and not indices:
            return tests, rule
        for index, test in zip(indices, run_tests([tests[i] for i in indices], rule), strict=True):
            tests[index] = test


def compute_monotone_p(tests: Sequence[PermutationTest]) -> Floats:
    return _accumulate_maximum(tests, [p.value for test in tests for p in test.estimates])


def compute_fdr_threshold(event_index: Ints, p: Floats, event_count: int) -> float:
    """Return the Benjamini-Hochberg threshold for p, as if at least one event passed."""
    event_p = _compute_event_p(event_index, p, event_count)
    q = compute_q_values(event_p, event_count, np.ones(event_count, bool))
    return SIGNIFICANCE_LEVEL * max(int(np.count_nonzero(q <= SIGNIFICANCE_LEVEL)), 1) / event_count


def compute_finding_q(event_index: Ints, p: Floats, event_count: int) -> Floats:
    """Return, for each finding, the lowest false discovery rate at which it passes."""
    event_p = np.sort(_compute_event_p(event_index, p, event_count))
    event_q = np.append(compute_q_values(event_p, event_count, np.ones(event_count, bool)), 1.0)
    rate_at_p = p * event_count / np.searchsorted(event_p, p, "right")
    return np.asarray(np.maximum(p, np.minimum(rate_at_p, event_q[np.searchsorted(event_p, p)])))


def _compute_event_p(event_index: Ints, p: Floats, event_count: int) -> Floats:
    event_p = np.ones(event_count)
    np.minimum.at(event_p, event_index, p)
    return event_p


def _accumulate_maximum(tests: Sequence[PermutationTest], p: Sequence[float]) -> Floats:
    """Take the running maximum within each event, skipping parts that would mask their whole."""
    findings = [
        (test.event_index, is_part) for test in tests for is_part in test.is_part_of_stronger
    ]
    monotone = np.empty(len(p))
    event_maximum: dict[int, float] = {}
    for i, (event_index, is_part) in enumerate(findings):
        monotone[i] = max(p[i], event_maximum.get(event_index, 0.0))
        if not is_part:
            event_maximum[event_index] = monotone[i]
    return monotone
