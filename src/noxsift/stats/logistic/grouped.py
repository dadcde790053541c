"""Logistic regression on binomial cells, with an intercept for each of many groups."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from noxsift.core.arrays import Bools, Floats, Ints
from noxsift.core.jit import jit

# A N(0, 10²) prior keeps a coefficient finite when all its exposed reports are cases.
_RIDGE = 0.01
_MAX_STEP = 3.0
_MAX_ITERATIONS = 200


@dataclass(frozen=True)
class GroupedLogisticFit:
    risk: Floats
    """The fitted probability of each cell."""
    coefficients: Floats
    covariance: Floats
    log_likelihood: float
    """Includes the ridge penalty."""
    spline_coefficients: Floats


class LinearSplines(NamedTuple):
    """Piecewise-linear effects of covariates, with one coefficient for each knot."""

    position: Floats
    """Cells by covariates: an index into the knots, whose fraction interpolates; −1 for none."""
    start: Floats
    """The initial coefficients."""


def fit_grouped_logistic(
    group: Ints,
    design: Bools,
    n: Floats,
    x: Floats,
    start: Floats | None = None,
    splines: LinearSplines | None = None,
) -> GroupedLogisticFit:
    """Fit logit(risk) = α[group] + design @ β + splines by Newton's method.

    Each step eliminates α by a Schur complement, so the cost is linear in the number of groups.
    A group with no cases, or only cases, has a risk of exactly 0 or 1 and does not affect β.

    Parameters
    ----------
    group, design, n, x
        For each cell: its group, its 0/1 predictors, and its numbers of reports and of cases.
    start
        The initial β; by default, zero.
    splines
        Covariates whose coefficients are not part of `coefficients` and `covariance`.
    """
    position, knots = splines or LinearSplines(np.zeros((len(group), 0)), np.zeros(0))
    group_cases, group_sizes = np.bincount(group, x), np.bincount(group, n)
    risk = (group_cases / np.maximum(group_sizes, 1))[group]
    is_informative = (group_cases > 0) & (group_cases < group_sizes)
    mask, width = is_informative[group], design.shape[1]
    n, x = n[mask], x[mask]
    if not width + len(knots) or not mask.any():
        value = float(x @ np.log(risk[mask]) + (n - x) @ np.log1p(-risk[mask]))
        return GroupedLogisticFit(risk, np.zeros(width), np.eye(width) / _RIDGE, value, knots)
    rows, columns = np.divmod(np.flatnonzero(design[mask]), width)
    group = (np.cumsum(is_informative) - 1)[group[mask]]
    position, indptr = position[mask], np.searchsorted(rows, np.arange(len(group) + 1))
    cells = (group, indptr, columns, np.where(position < 0, -1, position + width), n, x)
    beta = np.r_[np.zeros(width) if start is None else start, knots]
    offset = np.interp(position, np.arange(-1, len(knots)), np.r_[0, knots]).sum(axis=1)
    odds_ratio = np.exp(np.bincount(rows, beta[columns], len(group)) + offset)
    alpha = np.log(group_cases[is_informative] / np.bincount(group, n * odds_ratio))
    state = _evaluate_likelihood(*cells, alpha, beta)
    for _ in range(_MAX_ITERATIONS):
        value, fitted_risk, alpha_score, beta_score, alpha_info, cross_info, beta_info = state
        projection = cross_info / alpha_info[:, None]
        information = beta_info - cross_info.T @ projection
        beta_step = np.linalg.solve(information, beta_score - projection.T @ alpha_score)
        alpha_step = alpha_score / alpha_info - projection @ beta_step
        if alpha_step @ alpha_score + beta_step @ beta_score < 1e-9:
            break
        scale = min(1.0, _MAX_STEP / max(np.abs(alpha_step).max(), np.abs(beta_step).max()))
        while True:
            proposal = alpha + scale * alpha_step, beta + scale * beta_step
            state = _evaluate_likelihood(*cells, *proposal)
            if state[0] >= value - 1e-9 * abs(value) or scale < 1e-8:
                break
            scale /= 2
        alpha, beta = proposal
    risk[mask] = fitted_risk
    covariance = np.linalg.inv(information)[:width, :width]
    return GroupedLogisticFit(risk, beta[:width], covariance, value, beta[width:])


@jit
def _evaluate_likelihood(
    group: Ints,
    indptr: Ints,
    columns: Ints,
    position: Floats,
    n: Floats,
    x: Floats,
    alpha: Floats,
    beta: Floats,
) -> tuple[float, Floats, Floats, Floats, Floats, Floats, Floats]:
    """Return the penalised log-likelihood, the risks, and the blocks of score and information.

    `indptr` and `columns` are the design in CSR form. `position` is the splines', as an index
    into `beta`.
    """
    risk = np.empty(len(n))
    alpha_score, alpha_info = np.zeros(len(alpha)), np.zeros(len(alpha))
    beta_score, beta_info = np.zeros(len(beta)), np.zeros((len(beta), len(beta)))
    cross_info = np.zeros((len(alpha), len(beta)))
    active, values, value = np.empty(len(beta), np.int64), np.empty(len(beta)), 0.0
    for j in range(len(beta)):
        value -= _RIDGE * beta[j] ** 2 / 2
        beta_score[j], beta_info[j, j] = -_RIDGE * beta[j], _RIDGE
    for cell in range(len(n)):
        count = indptr[cell + 1] - indptr[cell]
        for i in range(count):
            active[i], values[i] = columns[indptr[cell] + i], 1.0
        for index in position[cell]:
            for knot in range(max(int(index), 0), math.ceil(index) + 1):
                active[count], values[count] = knot, 1 - abs(index - knot)
                count += 1
        logit = alpha[group[cell]]
        for i in range(count):
            logit += beta[active[i]] * values[i]
        odds = math.exp(-abs(logit))
        risk[cell] = (1 if logit > 0 else odds) / (1 + odds)
        value += x[cell] * logit - n[cell] * (max(logit, 0.0) + math.log1p(odds))
        residual, variance = x[cell] - n[cell] * risk[cell], n[cell] * odds / (1 + odds) ** 2
        alpha_score[group[cell]] += residual
        alpha_info[group[cell]] += variance
        for i in range(count):
            beta_score[active[i]] += residual * values[i]
            cross_info[group[cell], active[i]] += variance * values[i]
            for j in range(count):
                beta_info[active[i], active[j]] += variance * values[i] * values[j]
    return value, risk, alpha_score, beta_score, alpha_info, cross_info, beta_info
