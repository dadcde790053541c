import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from noxsift.stats.logistic.lasso import fit_lasso_logistic


@pytest.mark.parametrize(("n", "width", "scale"), [(120, 900, 1), (8, 900, 1), (90, 0, 500)])
def test_objective_equals_that_of_scikit_learn(n, width, scale):
    rng = np.random.default_rng(n)
    bits = rng.integers(0, 2, (n + 10, width)).astype(np.float32)
    bits[:, : width // 3] = bits[:, width // 3 : 2 * (width // 3)]
    ratio = scale * rng.lognormal(size=n)
    features = np.column_stack([ratio, 1.01 * ratio + rng.normal(0, 0.01, n), np.zeros(n)])
    rows = rng.permutation(n + 10)[:n]
    labels = np.log(ratio / scale) + rng.normal(size=n) > 0
    design = np.column_stack([bits[rows], features, np.ones(n)])

    def compute_loss(weights):
        scores = design @ weights
        return (np.logaddexp(0, scores) - labels * scores).sum() + np.abs(weights).sum()

    reference = LogisticRegression(
        l1_ratio=1, solver="newton-cd", tol=1e-6, max_iter=5000, fit_intercept=False
    )
    actual = compute_loss(np.hstack(fit_lasso_logistic(bits, rows, features, labels)))
    expected = compute_loss(reference.fit(design, labels).coef_[0])
    assert actual == pytest.approx(expected, 1e-4)
