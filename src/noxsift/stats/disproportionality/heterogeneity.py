"""Tests whether a pair's reporting odds ratio is the same in several groups of reports.

Each group's Mantel-Haenszel estimate is represented by a binomial observation with the same odds
ratio and variance: x exposed cases and y others, at odds of k × ROR. The statistic is the deviance
of a common ROR. It agrees with Woolf's test for large counts, and also holds for zero cells.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, expit, xlogy

from noxsift.core.arrays import Floats, Ints
from noxsift.stats.disproportionality.contingency import PooledStatistics

_MAX_ITERATIONS = 100


class BinomialObservations(NamedTuple):
    pair: Ints
    exposed: Floats
    unexposed: Floats
    log_null_odds: Floats


def convert_to_binomial(pooled: PooledStatistics) -> BinomialObservations:
    """Represent those pairs of one group that have any information on the ROR."""
    pair = np.flatnonzero((pooled.variance > 0) & (pooled.ror >= 0))
    cases, expected, ror = pooled.n_cases[pair], pooled.expected[pair], pooled.ror[pair]
    # With a zero cell, x and y follow from the mean and variance under independence.
    proportion = np.clip(1 - pooled.variance[pair] / expected, 1e-9, 1 - 1e-9)
    exposed = np.maximum(cases - expected, 0) / (1 - proportion)
    unexposed = np.maximum(expected - cases, 0) / proportion
    odds = proportion / (1 - proportion)
    finite = np.flatnonzero((ror > 0) & (ror < np.inf))
    exposed[finite] = cases[finite]
    remainder = pooled.log_ror_variance[pair[finite]] - 1 / cases[finite]
    unexposed[finite] = 1 / np.maximum(remainder, 1e-9)
    odds[finite] = exposed[finite] / unexposed[finite] / ror[finite]
    return BinomialObservations(pair, exposed, unexposed, np.log(odds))


def compute_heterogeneity_p(groups: Sequence[BinomialObservations], pair_count: int) -> Floats:
    """Compute each pair's p-value, which is NaN unless two of `groups` have the pair."""
    if not groups:
        return np.full(pair_count, np.nan)
    pair, x, y, offset = map(np.concatenate, zip(*groups, strict=True))

    def sum_by_pair(values: Floats) -> Floats:
        return np.asarray(np.bincount(pair, values, pair_count), float)

    total_x, total_y = sum_by_pair(x), sum_by_pair(y)
    # If every group has the same zero cell, a common ROR of 0 or infinity fits exactly.
    is_finite = (total_x > 0) & (total_y > 0)
    log_ror = np.log((total_x + 1e-9) / (sum_by_pair(y * np.exp(offset)) + 1e-9))
    for iteration in range(_MAX_ITERATIONS):
        probability = expit(log_ror[pair] + offset)
        fitted = (x + y) * probability
        step = (total_x - sum_by_pair(fitted)) / (sum_by_pair(fitted * (1 - probability)) + 1e-12)
        # The falling limit prevents oscillation on the flat tails of the logistic function.
        limit = 4 / (1 + iteration / 4)
        step = np.where(is_finite & (np.abs(step) > 1e-7), np.clip(step, -limit, limit), 0)
        if not step.any():
            break
        log_ror += step
    deviance = xlogy(x, x / fitted) + xlogy(y, y / ((x + y) * expit(-log_ror[pair] - offset)))
    statistic = np.where(is_finite, np.maximum(2 * sum_by_pair(deviance), 0), 0)
    degrees = np.bincount(pair, minlength=pair_count) - 1
    return np.where(degrees > 0, chdtrc(np.maximum(degrees, 1), statistic), np.nan)
