"""Firth's penalised logistic regression on binomial cells of `x` cases among `n` reports.

The objective is ln L(β) + ½ ln det I(β), where I is the Fisher information. Intervals are profile
penalised likelihood intervals, and p-values are from penalised likelihood ratio tests.

References
----------
Firth (1993), Biometrika 80(1):27-38.
Heinze and Schemper (2002), Statistics in Medicine 21(16):2409-2419.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, chdtri

from noxsift.core.arrays import Floats, Ints
from noxsift.core.jit import jit, jit_inline
from noxsift.stats.linalg import add_scaled, factorize_cholesky, solve_lower

_HALF_CHI2_95 = float(chdtri(1, 0.05)) / 2
_MAX_STEP = 4.0
_NONE_FIXED = -1


@dataclass(frozen=True)
class FirthFit:
    """Estimates, 95% intervals and p-values. NaN where a fit did not converge."""

    coefficients: Floats
    lower: Floats
    upper: Floats
    p: Floats


def fit_firth(design: Floats, n: Floats, x: Floats, columns: Ints) -> FirthFit:
    """Fit `x` cases among `n` for each row of a full-rank `design`, and report on `columns`."""
    cells = (np.ascontiguousarray(design, float), np.array(n, float), np.array(x, float))
    # Start from weighted least squares on the empirical logits.
    weights = np.sqrt((x + 0.5) * (n - x + 0.5) / (n + 1))
    logits = np.log((x + 0.5) / (n - x + 0.5))
    beta = np.linalg.lstsq(cells[0] * weights[:, None], logits * weights)[0]
    maximum, _ = _maximize_likelihood(*cells, beta, _NONE_FIXED)
    risk = 1 / (1 + np.exp(-cells[0] @ beta))
    se = np.sqrt(np.diag(np.linalg.inv((design.T * ((n + 1) * risk * (1 - risk))) @ design)))
    rows = []
    for j in map(int, columns):
        null_beta = beta.copy()
        null_beta[j] = 0.0
        statistic = 2 * (maximum - _maximize_likelihood(*cells, null_beta, j)[0])
        bounds = (_find_bound(cells, beta, maximum, j, sign * 1.96 * se[j]) for sign in (-1, 1))
        estimate = math.nan if math.isnan(maximum) else beta[j]
        rows.append((estimate, *bounds, chdtrc(1, np.maximum(statistic, 0))))
    return FirthFit(*np.array(rows, float).reshape(-1, 4).T)


def _find_bound(
    cells: tuple[Floats, Floats, Floats], optimum: Floats, maximum: float, j: int, step: float
) -> float:
    """Find the profile bound of coefficient `j` toward `step`, by a bracketed Newton method."""
    beta, low, high, distance = optimum.copy(), 0.0, math.inf, 1.0
    for _ in range(100):
        beta[j] = optimum[j] + distance * step
        value, derivative = _maximize_likelihood(*cells, beta, j)
        residual = value - (maximum - _HALF_CHI2_95)
        if not abs(residual) > 1e-8:
            return math.nan if math.isnan(residual) else float(beta[j])
        low, high = (distance, high) if residual > 0 else (low, distance)
        distance -= residual / (derivative * step) if derivative else math.inf
        if not low < distance < min(high, 2 * low + 1):
            distance = min((low + high) / 2, 2 * low + 1)
    return math.nan


@jit
def _maximize_likelihood(
    design: Floats, n: Floats, x: Floats, beta: Floats, fixed: int
) -> tuple[float, float]:
    """Maximise over `beta` in place, except for the coefficient with index `fixed`.

    Returns the objective, or NaN, and its derivative with respect to the fixed coefficient.
    """
    width = len(beta)
    cholesky, weights = np.empty((width, width)), np.empty(len(n))
    score, step, buffer = np.empty(width), np.empty(width), np.empty(width)
    value = _evaluate_objective(design, n, x, beta, cholesky, weights, score, buffer)
    for _ in range(1000):
        _factorize_information(design, weights, fixed, cholesky)
        for j in range(width):
            step[j] = score[j] * (j != fixed)
        if _whiten_vector(cholesky, step) < 1e-18 * max(1.0, abs(value)) + 1e-15:
            return value, score[fixed]
        max_change = 0.0
        for j in range(width - 1, -1, -1):
            for k in range(j + 1, width):
                step[j] -= cholesky[k, j] * step[k]
            step[j] /= cholesky[j, j]
            max_change = max(max_change, abs(step[j]))
        previous, step_size = value, min(1.0, _MAX_STEP / max_change)
        for halvings in range(40):
            add_scaled(beta, -step_size if halvings else step_size, step)
            value = _evaluate_objective(design, n, x, beta, cholesky, weights, score, buffer)
            if value >= previous - 1e-13 * abs(previous):
                break
            step_size /= 2
    return math.nan, math.nan


@jit_inline
def _evaluate_objective(
    design: Floats,
    n: Floats,
    x: Floats,
    beta: Floats,
    cholesky: Floats,
    weights: Floats,
    score: Floats,
    buffer: Floats,
) -> float:
    """Return the objective. Write its gradient to `score`, and the Newton step's `weights`."""
    value = 0.0
    for cell in range(len(n)):
        logit = _compute_logit(design, beta, cell)
        odds = math.exp(-abs(logit))
        value += x[cell] * logit - n[cell] * (max(logit, 0.0) + math.log1p(odds))
        weights[cell] = n[cell] * odds / (1 + odds) ** 2
    _factorize_information(design, weights, _NONE_FIXED, cholesky)
    for j in range(len(beta)):
        value += math.log(cholesky[j, j])
        score[j] = 0.0
    for cell in range(len(n)):
        for j in range(len(beta)):
            buffer[j] = design[cell, j]
        leverage = weights[cell] * _whiten_vector(cholesky, buffer)
        risk = 1 / (1 + math.exp(-_compute_logit(design, beta, cell)))
        add_scaled(score, x[cell] - n[cell] * risk + leverage * (0.5 - risk), design[cell])
        weights[cell] *= 1 + leverage / n[cell]
    return value


@jit_inline
def _compute_logit(design: Floats, beta: Floats, cell: int) -> float:
    logit = 0.0
    for j in range(len(beta)):
        logit += design[cell, j] * beta[j]
    return logit


@jit_inline
def _whiten_vector(cholesky: Floats, vector: Floats) -> float:
    """Replace `vector` by L⁻¹ `vector`, and return its squared norm."""
    solve_lower(cholesky, vector, is_small=True)
    squared_norm = 0.0
    for value in vector:
        squared_norm += value**2
    return squared_norm


@jit_inline
def _factorize_information(design: Floats, weights: Floats, fixed: int, out: Floats) -> None:
    """Factorise designᵀ diag(weights) design, with the identity in row and column `fixed`."""
    width = design.shape[1]
    for j in range(width):
        for k in range(width):
            out[j, k] = j == k == fixed
    for cell in range(len(weights)):
        for j in range(width):
            if design[cell, j] != 0 and j != fixed:
                for k in range(j + 1):
                    out[j, k] += weights[cell] * design[cell, j] * design[cell, k] * (k != fixed)
    factorize_cholesky(out, width, is_small=True)
