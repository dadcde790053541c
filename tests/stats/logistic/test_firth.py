import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import chi2

from noxsift.stats.logistic.firth import fit_firth


@pytest.mark.parametrize("max_cell_size", [4, 60, 100_000])
def test_unsaturated_fit_equals_a_general_optimizer(max_cell_size):
    rng = np.random.default_rng(max_cell_size)
    design = np.column_stack([np.ones(12), rng.random((12, 3)) < 0.5])
    n = rng.integers(1, max_cell_size, 12).astype(float)
    x = rng.binomial(n.astype(int), expit(design @ [-2.0, 1.0, 0.0, 0.5])) * (1 - design[:, 3])
    fit = fit_firth(design, n, x, np.arange(4))

    def compute_objective(beta):
        logit = design @ beta
        information = (design.T * n * expit(logit) * expit(-logit)) @ design
        return x @ logit - n @ np.logaddexp(0, logit) + np.linalg.slogdet(information)[1] / 2

    def compute_profile_deviance(j, value):
        def compute_loss(others):
            return maximum - compute_objective(np.insert(others, j, value))

        start, maximum = np.delete(fit.coefficients, j), compute_objective(fit.coefficients)
        return 2 * minimize(compute_loss, start, method="Powell", tol=1e-12).fun

    for j, estimate in enumerate(fit.coefficients):
        assert compute_profile_deviance(j, estimate) == pytest.approx(0, abs=1e-7)
        assert min(compute_profile_deviance(j, estimate + step) for step in (-0.01, 0.01)) > 0
        assert fit.lower[j] < estimate < fit.upper[j]
        for bound in (fit.lower[j], fit.upper[j]):
            assert compute_profile_deviance(j, bound) == pytest.approx(3.841459, abs=1e-4)
        assert fit.p[j] == pytest.approx(chi2.sf(compute_profile_deviance(j, 0.0), 1), abs=1e-6)
