"""Logistic regression on strata and 0/1 predictors, with the data stored as a tree of cells.

The roots are the strata. Each predictor that enters splits the cells whose reports have it, so a
cell is a stratum with a set of predictors, and the cost of a fit depends on the number of cells
instead of reports. The likelihood needs only the number of cases of each parameter.
"""

import math
from typing import NamedTuple

import numpy as np

from noxsift.core.arrays import Bools, Floats, Ints
from noxsift.core.jit import jit, jit_inline
from noxsift.stats.linalg import add_scaled, dot, factorize_cholesky, solve_lower, solve_upper

RIDGE = 1 / 5.0**2
"""The precision of each predictor's N(0, 5²) prior, which keeps its estimate finite."""
_MAX_ITERATIONS = 60
_MAX_STEP = 3
_TOLERANCE = 1e-5


class CellTree(NamedTuple):
    """Arrays indexed by cell. The strata come first, and a child comes after its parent."""

    parent: Ints
    parameter: Ints
    """The predictor that the cell adds to its parent; for a root, its stratum."""
    size: Floats
    """The number of reports in this cell, excluding its children."""
    odds: Floats


class NestedModel(NamedTuple):
    """Arrays indexed by parameter: the strata, then the predictors."""

    cases: Floats
    log_odds: Floats
    is_active: Bools
    """An inactive parameter keeps its value."""


@jit_inline
def compute_risk(odds: float) -> float:
    return odds / (1 + odds)


@jit
def fit_nested_logistic(
    cells: CellTree, n_cells: int, model: NestedModel, n_strata: int, n_parameters: int
) -> bool:
    """Fit the first `n_parameters` in place by Newton's method, and return whether it converged."""
    value = _update_odds(cells, n_cells, model, n_strata, n_parameters)
    for _ in range(_MAX_ITERATIONS):
        step, gain = _compute_newton_step(cells, n_cells, model, n_strata, n_parameters)
        step_size, applied_size = 1.0, 0.0
        for k in range(n_parameters):
            step_size = min(step_size, _MAX_STEP / abs(step[k]))
        for _ in range(30):
            add_scaled(model.log_odds[:n_parameters], step_size - applied_size, step)
            new_value = _update_odds(cells, n_cells, model, n_strata, n_parameters)
            if new_value >= value or gain < _TOLERANCE:
                break
            step_size, applied_size = step_size / 2, step_size
        value = new_value
        if gain < _TOLERANCE:
            return True
    return False


@jit
def compute_null_expected(
    cells: CellTree, n_cells: int, model: NestedModel, n_parameters: int
) -> Floats:
    """Compute each predictor's expected cases, with only its own coefficient set to zero."""
    expected, inverse_odds_ratio = np.zeros(n_parameters), np.empty(n_parameters)
    for k in range(n_parameters):
        inverse_odds_ratio[k] = math.exp(-model.log_odds[k])
    for cell in range(n_cells):
        ancestor = cell
        while cells.parent[ancestor] >= 0 and cells.size[cell] > 0:
            k = cells.parameter[ancestor]
            expected[k] += cells.size[cell] * compute_risk(cells.odds[cell] * inverse_odds_ratio[k])
            ancestor = cells.parent[ancestor]
    return expected


@jit
def _update_odds(
    cells: CellTree, n_cells: int, model: NestedModel, n_strata: int, n_parameters: int
) -> float:
    """Recompute the cells' odds, and return the penalised log-likelihood."""
    value, factors = 0.0, np.empty(n_parameters)
    for k in range(n_parameters):
        factors[k] = math.exp(model.log_odds[k])
        if model.is_active[k]:
            value += model.cases[k] * model.log_odds[k]
            value -= RIDGE * model.log_odds[k] ** 2 / 2 if k >= n_strata else 0.0
    for cell in range(n_cells):
        factor = factors[cells.parameter[cell]]
        cells.odds[cell] = factor * cells.odds[cells.parent[cell]] if cell >= n_strata else factor
        if cells.size[cell] > 0:
            value -= cells.size[cell] * math.log1p(cells.odds[cell])
    return value


@jit
def _compute_newton_step(
    cells: CellTree, n_cells: int, model: NestedModel, n_strata: int, n_parameters: int
) -> tuple[Floats, float]:
    """Return the Newton step and its predicted gain in log-likelihood."""
    gradient, diagonal = np.zeros(n_parameters), np.zeros(n_parameters)
    # The information between each predictor and each stratum or earlier predictor.
    cross = np.zeros((n_parameters - n_strata, n_parameters))
    fitted, weight = np.zeros(n_cells), np.zeros(n_cells)
    for cell in range(n_cells - 1, -1, -1):
        risk, k = compute_risk(cells.odds[cell]), cells.parameter[cell]
        fitted[cell] += cells.size[cell] * risk
        weight[cell] += cells.size[cell] * risk / (1 + cells.odds[cell])
        gradient[k] -= fitted[cell]
        diagonal[k] += weight[cell]
        ancestor = cells.parent[cell]
        if ancestor >= 0:
            fitted[ancestor] += fitted[cell]
            weight[ancestor] += weight[cell]
        while ancestor >= 0 and model.is_active[k]:
            if model.is_active[cells.parameter[ancestor]]:
                cross[k - n_strata, cells.parameter[ancestor]] += weight[cell]
            ancestor = cells.parent[ancestor]
    for k in range(n_parameters):
        ridge = RIDGE if k >= n_strata else 0.0
        if model.is_active[k]:
            gradient[k] += model.cases[k] - ridge * model.log_odds[k]
            diagonal[k] += ridge + 1e-9
        else:
            gradient[k], diagonal[k] = 0.0, 1.0
    return _solve_block_system(diagonal, cross, gradient, n_strata)


@jit
def _solve_block_system(
    diagonal: Floats, cross: Floats, vector: Floats, n_strata: int
) -> tuple[Floats, float]:
    """Return H⁻¹ g and gᵀ H⁻¹ g / 2, where g is `vector`. All three arrays are overwritten.

    The strata's block of H is diagonal, so only its Schur complement needs to be factorised.
    """
    strata_part, predictor_part = vector[:n_strata], vector[n_strata:]
    for s in range(n_strata):
        diagonal[s] = math.sqrt(max(diagonal[s], 1e-9))
        strata_part[s] /= diagonal[s]
    schur = np.empty((len(cross), len(cross)))
    for k in range(len(cross)):
        row = cross[k][:n_strata]
        for s in range(n_strata):
            row[s] /= diagonal[s]
        for j in range(k):
            schur[k, j] = cross[k, n_strata + j] - dot(row, cross[j])
        schur[k, k] = diagonal[n_strata + k] - dot(row, row)
        predictor_part[k] -= dot(row, strata_part)
    factorize_cholesky(schur, len(schur))
    solve_lower(schur, predictor_part)
    gain = dot(vector, vector) / 2
    solve_upper(schur, predictor_part)
    for k in range(len(cross)):
        add_scaled(strata_part, -predictor_part[k], cross[k])
    for s in range(n_strata):
        strata_part[s] /= diagonal[s]
    return vector, gain
