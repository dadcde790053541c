import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from noxsift.stats.logistic.nested import (
    CellTree,
    NestedModel,
    compute_null_expected,
    fit_nested_logistic,
)


def test_fit_and_null_expected_counts_equal_a_general_optimizer():
    # Parameters 0 and 1 are strata, and 2 to 4 are predictors.
    parent = np.array([-1, -1, 0, 1, 0, 2, 3, 1, 5], np.int32)
    parameter = np.array([0, 1, 2, 2, 3, 3, 3, 4, 4], np.int32)
    n = np.array([5000.0, 3000, 200, 150, 90, 40, 30, 60, 20])
    x = np.array([50.0, 90, 12, 20, 3, 9, 11, 5, 10])
    design = np.eye(5)[parameter]
    for cell in range(2, 9):
        design[cell] += design[parent[cell]]

    def compute_loss(beta):
        return n @ np.logaddexp(0, design @ beta) - x @ design @ beta + beta[2:] @ beta[2:] / 50

    beta = minimize(compute_loss, np.zeros(5), tol=1e-10).x
    cells = CellTree(parent, parameter, n, np.empty(9))
    model = NestedModel(x @ design, np.zeros(5), np.ones(5, bool))
    assert fit_nested_logistic(cells, 9, model, 2, 5)
    np.testing.assert_allclose(model.log_odds, beta, atol=1e-4)
    expected = [n * design[:, j] @ expit(design @ beta - beta[j]) for j in (2, 3, 4)]
    np.testing.assert_allclose(compute_null_expected(cells, 9, model, 5)[2:], expected, rtol=1e-4)
