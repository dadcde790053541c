"""Textbook formulas, computed with SciPy alone, to check the results against."""

import numpy as np
from scipy import stats


def compute_reference_ic(observed, expected):
    """Return the information component and its 95% bounds."""
    posterior = stats.gamma(observed + 0.5, scale=1 / (expected + 0.5))
    return np.log2([posterior.mean(), *posterior.interval(0.95)])


def compute_reference_mgps(hyperparameters, observed, expected):
    """Integrate the MGPS posterior of ln λ on a grid.

    Returns its mean and standard deviation, and the geometric mean and 5% and 95% quantiles of λ.
    """
    a1, b1, a2, b2, weight = hyperparameters
    log_ratio = np.linspace(-12, 8, 400_001)
    ratio = np.exp(log_ratio)
    log_prior = np.logaddexp(
        np.log(weight) + stats.gamma.logpdf(ratio, a1, scale=1 / b1),
        np.log1p(-weight) + stats.gamma.logpdf(ratio, a2, scale=1 / b2),
    )
    log_density = log_prior + log_ratio + observed * log_ratio - expected * ratio
    mass = np.exp(log_density - log_density.max())
    mass /= mass.sum()
    mean = mass @ log_ratio
    quantiles = np.interp([0.05, 0.95], mass.cumsum() - mass / 2, ratio)
    return [mean, np.sqrt(mass @ (log_ratio - mean) ** 2), np.exp(mean), *quantiles]


def get_row(result, **keys):
    return result.table.filter(**keys).row(0, named=True)
