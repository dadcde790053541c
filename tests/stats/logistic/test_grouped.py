import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from noxsift.stats.logistic.grouped import fit_grouped_logistic


def test_fit_equals_a_general_optimizer():
    rng = np.random.default_rng(0)
    group, design = rng.integers(5, size=80), rng.random((80, 3)) < 0.3
    n = rng.integers(1, 500, 80).astype(float)
    x = rng.binomial(n.astype(int), expit(group - 4 + design @ [2.0, 0.0, 1.0])).astype(float)
    full_design, ridge = np.column_stack([np.eye(5)[group], design]), 0.01 * (np.arange(8) >= 5)

    def compute_loss(beta):
        logits = full_design @ beta
        return n @ np.logaddexp(0, logits) - x @ logits + ridge @ beta**2 / 2

    optimum = minimize(compute_loss, np.zeros(8), tol=1e-10)
    fit = fit_grouped_logistic(group, design, n, x)
    risk = expit(full_design @ optimum.x)
    information = (full_design.T * n * risk * (1 - risk)) @ full_design + np.diag(ridge)
    np.testing.assert_allclose(fit.coefficients, optimum.x[5:], atol=1e-5)
    np.testing.assert_allclose(fit.log_likelihood, -optimum.fun, atol=1e-6)
    np.testing.assert_allclose(fit.risk, risk, atol=1e-5)
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(information)[5:, 5:], rtol=1e-3)


def test_separation_and_groups_without_cases_keep_risks_in_range():
    group, design = np.array([0, 0, 1, 2]), np.array([[False], [True], [True], [False]])
    fit = fit_grouped_logistic(group, design, np.array([1e6, 5, 9, 4]), np.array([3.0, 5, 0, 4]))
    assert 0.9 < fit.risk[1] < 1
    assert fit.risk[2:].tolist() == [0, 1]
