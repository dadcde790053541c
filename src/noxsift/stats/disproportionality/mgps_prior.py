"""Fits the prior of the gamma-Poisson shrinker by maximum marginal likelihood.

A count's marginal distribution is a mixture of two negative binomials. The optimiser works on the
point (ln α₁, ln β₁, ln α₂, ln β₂, logit p).

References
----------
DuMouchel (1999), The American Statistician 53(3):177-190.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from noxsift.core.arrays import Floats, Ints
from noxsift.core.jit import jit
from noxsift.core.parallel import map_chunks
from noxsift.stats.disproportionality.gamma import compute_log_moments
from noxsift.stats.disproportionality.mgps import MgpsPrior
from noxsift.stats.disproportionality.squashing import (
    COARSE_BITS,
    FINE_BITS,
    WeightedCells,
    concatenate_cells,
    squash_cells,
)

MIN_CELLS = 10
_INITIAL_PRIORS = (
    MgpsPrior(0.2, 0.1, 2, 4, 1 / 3),
    MgpsPrior(0.5, 0.05, 2, 2, 0.05),
    MgpsPrior(1, 0.2, 50, 50, 0.01),
    MgpsPrior(0.3, 0.005, 0.5, 0.5, 0.01),
    MgpsPrior(0.05, 0.05, 10, 10, 0.5),
    MgpsPrior(3, 0.1, 200, 200, 0.001),
    MgpsPrior(2, 10, 5, 4, 0.2),
    MgpsPrior(1, 1, 100, 120, 0.9),
    MgpsPrior(20, 1, 0.3, 0.3, 0.005),
    MgpsPrior(50, 10, 2, 2, 0.02),
)
_LOWER_BOUNDS = np.log([1e-6, 1e-9, 1e-6, 1e-9, 1e-9])
_UPPER_BOUNDS = np.log([1e5, 1e9, 1e5, 1e9, 1e9])
_MAX_UNSQUASHED_CELLS = 50_000
_MAX_REMAINING_GAIN = 1e-3
_TABULATED_COUNTS = 128
_NEAR_ZERO_SHAPE = 0.01


@dataclass(frozen=True)
class MgpsPriorFit:
    prior: MgpsPrior
    """The component with the larger mean comes first."""
    neg_log_likelihood: float
    converged: bool
    boundary: str
    """The `boundary` diagnostic: how the optimum lies on the family's boundary, or else empty."""


class LocalMinimum(NamedTuple):
    point: Floats
    value: float
    remaining_gain: float
    """The further decrease that the local quadratic model predicts."""


def fit_prior(
    counts: Ints, expected: Floats, empty_cells: WeightedCells | None, threads: int | None = None
) -> MgpsPriorFit | None:
    """Fit the prior, or return None if there are too few cells or no finite likelihood.

    The likelihood has poor local optima, so every start runs on coarsely squashed cells, and the
    best optima are refined on finely squashed ones.

    Parameters
    ----------
    counts, expected
        The cells that have a report.
    empty_cells
        The cells that have none. If None, each component is truncated at zero before mixing, as in
        openEBGM.
    """
    truncated = empty_cells is None
    reported = WeightedCells(counts.astype(float), expected, np.ones(len(counts)))
    unreported = [] if empty_cells is None else [empty_cells]
    if len(counts) < 2 or len(counts) + sum(c.weights.sum() for c in unreported) < MIN_CELLS:
        return None
    fine = concatenate_cells(squash_cells(reported, FINE_BITS), *unreported)
    coarse = squash_cells(fine, COARSE_BITS)

    def optimize(cells: WeightedCells, start: Floats, tolerance: float, steps: int) -> LocalMinimum:
        objective = partial(_evaluate_objective, cells, truncated, threads)
        return _minimize_in_box(objective, start, tolerance, steps)

    minima = [optimize(coarse, _encode_prior(start), 1e-2, 60) for start in _INITIAL_PRIORS]
    minima = [optimize(fine, minimum.point, 1e-6, 200) for minimum in _select_candidates(minima)]
    best = min(minima, key=lambda minimum: minimum.value)
    if len(counts) <= _MAX_UNSQUASHED_CELLS:
        best = optimize(concatenate_cells(reported, *unreported), best.point, 1e-11, 30)
    if not math.isfinite(best.value):
        return None
    prior, boundary = _regularize_prior(_decode_prior(best.point), fine, truncated)
    value = sum(
        compute_neg_log_likelihood(prior, cells, truncated, threads)
        for cells in (reported, *unreported)
    )
    return MgpsPriorFit(prior, value, best.remaining_gain < _MAX_REMAINING_GAIN, boundary)


def compute_neg_log_likelihood(
    prior: MgpsPrior, cells: WeightedCells, truncated: bool, threads: int | None = None
) -> float:
    return _evaluate_objective(cells, truncated, threads, _encode_prior(prior))[0]


def _minimize_in_box(
    objective: Callable[[Floats], tuple[float, Floats, Floats]],
    start: Floats,
    tolerance: float,
    max_steps: int,
) -> LocalMinimum:
    """Minimise by a trust-region Newton method; `objective` returns value, gradient and Hessian.

    It stops on the predicted gain, which unlike the step length is reliable on a long, flat ridge.
    """
    point, trust_radius, gain = np.clip(start, _LOWER_BOUNDS, _UPPER_BOUNDS), 1.0, np.inf
    value, gradient, hessian = objective(point)
    for _ in range(max_steps):
        if not np.isfinite(value + hessian.sum()):
            return LocalMinimum(point, np.inf, np.inf)
        is_free = ~((point <= _LOWER_BOUNDS) & (gradient > 0))
        is_free &= ~((point >= _UPPER_BOUNDS) & (gradient < 0))
        eigenvalues, eigenvectors = np.linalg.eigh(hessian[is_free][:, is_free])
        # Absolute eigenvalues make the step descend from a saddle point.
        curvatures, slopes = np.abs(eigenvalues), gradient[is_free] @ eigenvectors
        newton_step = -slopes / np.maximum(curvatures, np.abs(slopes) / 4 + 1e-12)
        gain = float(-slopes @ newton_step / 2)
        if gain < tolerance:
            break
        while trust_radius > 1e-7:
            damping = max(1e-12, float((np.abs(slopes) / trust_radius - curvatures).max()))
            candidate = point.copy()
            candidate[is_free] -= eigenvectors @ (slopes / (curvatures + damping))
            candidate = np.clip(candidate, _LOWER_BOUNDS, _UPPER_BOUNDS)
            evaluation = objective(candidate)
            if evaluation[0] < value:
                point, (value, gradient, hessian) = candidate, evaluation
                trust_radius = min(2 * trust_radius, 4)
                break
            trust_radius = min(trust_radius, float(np.abs(newton_step).max())) / 4
        else:
            break
    return LocalMinimum(point, value, gain)


def _select_candidates(minima: list[LocalMinimum]) -> list[LocalMinimum]:
    """Keep the best minimum, and up to two distinct ones that finer bins might rank above it."""
    best, *others = sorted(minima, key=lambda minimum: minimum.value)
    candidates, margin = [best], 5 + 1e-4 * abs(best.value)
    for other in others:
        if other.value - candidates[-1].value > 0.05 and other.value - best.value < margin:
            candidates.append(other)
    return candidates[:3]


def _encode_prior(prior: MgpsPrior) -> Floats:
    return np.log([*prior[:4], prior.p / (1 - prior.p)])


def _decode_prior(point: Floats) -> MgpsPrior:
    a1, b1, a2, b2, odds = np.exp(point).tolist()
    if a1 / b1 < a2 / b2:
        a1, b1, a2, b2, odds = a2, b2, a1, b1, 1 / odds
    return MgpsPrior(a1, b1, a2, b2, odds / (1 + odds))


def _regularize_prior(
    prior: MgpsPrior, cells: WeightedCells, truncated: bool
) -> tuple[MgpsPrior, str]:
    """Cap each component's shape at its number of cases, and describe any boundary solution.

    The likelihood is highest when a component collapses on one outlying pair, whose interval would
    then have no width. n cases determine a ratio only as precisely as a gamma of shape n.
    """
    first_cases = _compute_log_likelihood(_encode_prior(prior), *cells, truncated)[3]
    parameters, boundaries = list(prior[:4]), []
    for k, cases in ((0, first_cases), (2, cells.counts @ cells.weights - first_cases)):
        shape, max_shape = parameters[k], max(float(cases), 1.0)
        if shape > max_shape:
            parameters[k : k + 2] = max_shape, parameters[k + 1] * max_shape / shape
        if cases < 0.5:
            boundaries.append("one of its two components is not needed")
        elif shape > min(max_shape, 1e4):
            boundaries.append(f"one component has no spread around {shape / prior[k + 1]:.3g}")
        elif shape < _NEAR_ZERO_SHAPE:
            boundaries.append("one component's shape is near zero")
    a1, b1, a2, b2 = parameters
    # A component with a shape near zero yields almost no reported pairs. If `p` were a proportion
    # of all pairs, as in openEBGM, it would have no posterior weight and its signals would be lost.
    of_reported = truncated and min(a1, a2) < _NEAR_ZERO_SHAPE
    return MgpsPrior(a1, b1, a2, b2, prior.p, of_reported), " and ".join(dict.fromkeys(boundaries))


def _evaluate_objective(
    cells: WeightedCells, truncated: bool, threads: int | None, point: Floats
) -> tuple[float, Floats, Floats]:
    """Return the negative log-likelihood at `point`, with its gradient and Hessian."""

    def evaluate_chunk(chunk: slice) -> tuple[float, Floats, Floats, float]:
        counts, expected, weights = (column[chunk] for column in cells)
        return _compute_log_likelihood(point, counts, expected, weights, truncated)

    chunks = map_chunks(evaluate_chunk, len(cells.counts), threads)
    value, gradient, hessian, _ = map(sum, zip(*chunks, strict=True))
    return -value, -np.asarray(gradient), -np.asarray(hessian)


@jit
def _tabulate_count_terms(shape: float) -> Floats:
    """Tabulate ln(Γ(shape + n) / (Γ(shape) n!)) and its two derivatives in `shape`, for small n."""
    terms = np.zeros((_TABULATED_COUNTS, 3))
    for n in range(1, _TABULATED_COUNTS):
        factor = shape + (n - 1)
        terms[n, 0] = terms[n - 1, 0] + math.log(factor / n)
        terms[n, 1] = terms[n - 1, 1] + 1 / factor
        terms[n, 2] = terms[n - 1, 2] - 1 / (factor * factor)
    return terms


@jit
def _compute_count_terms(shape: float, n: float) -> tuple[float, float, float]:
    """Compute one row of `_tabulate_count_terms`, for any `n`."""
    digamma, trigamma = compute_log_moments(shape + n)
    base_digamma, base_trigamma = compute_log_moments(shape)
    value = math.lgamma(shape + n) - math.lgamma(shape) - math.lgamma(n + 1)
    return value, digamma - base_digamma, trigamma - base_trigamma


@jit
def _evaluate_negative_binomial(
    shape: float, rate: float, terms: tuple[float, ...], n: float, expected: float, truncated: bool
) -> tuple[float, float, float, float, float, float]:
    """Return ln P(n), then its derivatives u, v, uu, uv, vv in u = ln shape and v = ln rate."""
    q = expected / (rate + expected)
    log_p_zero = -shape * math.log1p(expected / rate)
    q_variance = q * (1 - q)
    value = terms[0] + log_p_zero + (n * math.log(q) if n > 0 else 0.0)
    u, v = shape * terms[1] + log_p_zero, shape * q - n * (1 - q)
    uu, uv, vv = u + shape * shape * terms[2], shape * q, -(shape + n) * q_variance
    if not truncated:
        return value, u, v, uu, uv, vv
    p_nonzero = -math.expm1(log_p_zero)
    zero_odds = (1 - p_nonzero) / p_nonzero
    odds_derivative, zero_v = zero_odds / p_nonzero, shape * q
    return (
        value - math.log(p_nonzero),
        u + zero_odds * log_p_zero,
        v + zero_odds * zero_v,
        uu + zero_odds * log_p_zero + odds_derivative * log_p_zero * log_p_zero,
        uv + zero_odds * zero_v + odds_derivative * log_p_zero * zero_v,
        vv - zero_odds * shape * q_variance + odds_derivative * zero_v * zero_v,
    )


@jit
def _compute_log_likelihood(
    point: Floats, counts: Floats, expected: Floats, weights: Floats, truncated: bool
) -> tuple[float, Floats, Floats, float]:
    """Return the log-likelihood, its gradient and Hessian, and the first component's cases."""
    a1, b1, a2, b2 = math.exp(point[0]), math.exp(point[1]), math.exp(point[2]), math.exp(point[3])
    p = 1 / (1 + math.exp(-point[4]))
    log_p1, log_p2 = -math.log1p(math.exp(-point[4])), -math.log1p(math.exp(point[4]))
    table1, table2 = _tabulate_count_terms(a1), _tabulate_count_terms(a2)
    value, cases, gradient, hessian = 0.0, 0.0, np.zeros(5), np.zeros((5, 5))
    for i in range(len(counts)):
        n, weight = counts[i], weights[i]
        if n < _TABULATED_COUNTS:
            k = int(n)
            terms1 = table1[k, 0], table1[k, 1], table1[k, 2]
            terms2 = table2[k, 0], table2[k, 1], table2[k, 2]
        else:
            terms1, terms2 = _compute_count_terms(a1, n), _compute_count_terms(a2, n)
        first = _evaluate_negative_binomial(a1, b1, terms1, n, expected[i], truncated)
        second = _evaluate_negative_binomial(a2, b2, terms2, n, expected[i], truncated)
        log1, log2 = log_p1 + first[0], log_p2 + second[0]
        ratio = math.exp(-abs(log1 - log2))
        value += weight * (max(log1, log2) + math.log1p(ratio))
        w1 = weight * (1.0 if log1 > log2 else ratio) / (1 + ratio)
        w2 = weight * (ratio if log1 > log2 else 1.0) / (1 + ratio)
        cases += w1 * n
        for j, w, part in ((0, w1, first), (2, w2, second)):
            gradient[j] += w * part[1]
            gradient[j + 1] += w * part[2]
            hessian[j, j] += w * part[3]
            hessian[j + 1, j] += w * part[4]
            hessian[j + 1, j + 1] += w * part[5]
        gradient[4] += w1 - weight * p
        hessian[4, 4] -= weight * p * (1 - p)
        # The covariance of the score over the unknown component.
        contrast, variance = (first[1], first[2], -second[1], -second[2], 1.0), w1 * w2 / weight
        for row in range(5):
            for column in range(row + 1):
                hessian[row, column] += variance * contrast[row] * contrast[column]
    for row in range(5):
        for column in range(row):
            hessian[column, row] = hessian[row, column]
    return value, gradient, hessian, cases
