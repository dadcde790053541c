"""The two shrinkage priors, as scale mixtures of normal distributions.

A shrunk coefficient has variance 1 / (1 / v + 1 / c²), where v is its local variance.

- Regularised horseshoe: √v ~ half-Cauchy(0, τ), τ ~ half-Cauchy(0, scale), and
  c² ~ InverseGamma(2, 2 slab²).
- Bayesian lasso: v ~ Exponential(mean 2τ²), so the coefficient is Laplace(0, τ);
  τ / scale ~ χ²(1), and c = ∞.

Densities are with respect to ln v, ln τ and ln c.

References
----------
Piironen and Vehtari (2017), Electronic Journal of Statistics 11(2):5018-5051.
Park and Casella (2008), J Am Stat Assoc 103(482):681-686.
"""

import math
from dataclasses import dataclass
from typing import Literal

from noxsift.core.jit import jit_no_alloc

UNSHRUNK, HORSESHOE, LASSO = 0, 1, 2

type Hyperparameters = tuple[int, float, float]
"""The family, τ and 1 / c². An `UNSHRUNK` coefficient has a fixed variance."""


@dataclass(frozen=True)
class ShrinkagePrior:
    family: Literal["horseshoe", "lasso"]
    scale: float
    """The scale of the prior of τ."""
    slab: float = 2.5
    unshrunk_sd: float = 2.5
    """The standard deviation of the normal prior of each unshrunk coefficient."""
    intercept_mean: float = 0.0
    """The intercept, with every predictor at its mean, has a normal prior."""
    intercept_sd: float = 2.5


@jit_no_alloc
def compute_log_prior(beta: float, variance: float, hyper: Hyperparameters) -> float:
    """Compute the joint log density of a coefficient and its local variance."""
    family, tau, slab_precision = hyper
    precision = 1 / variance + slab_precision
    ratio = variance / (tau * tau)
    exponent = -0.5 * beta * beta * precision
    squared_factor = precision / (2 * math.pi)
    if family == HORSESHOE:
        squared_factor *= ratio / (math.pi * (1 + ratio)) ** 2
    elif family == LASSO:
        squared_factor *= ratio * ratio / 4
        exponent -= ratio / 2
    return exponent + 0.5 * math.log(squared_factor)


@jit_no_alloc
def compute_log_hyperprior(hyper: Hyperparameters, scale: float, slab: float) -> float:
    """Compute the log density of τ and c, up to a constant."""
    family, tau, slab_precision = hyper
    ratio = tau / scale
    if family == LASSO:
        return 0.5 * (math.log(ratio) - ratio)
    return math.log(ratio / (1 + ratio * ratio) * slab_precision**2) - 2 * slab**2 * slab_precision


@jit_no_alloc
def compute_variance_quantile(probability: float, hyper: Hyperparameters) -> float:
    family, tau, _ = hyper
    if family == HORSESHOE:
        return (tau * math.tan(0.5 * math.pi * probability)) ** 2
    return -2 * tau * tau * math.log1p(-probability)


@jit_no_alloc
def estimate_median_variance(beta: float, hyper: Hyperparameters) -> float:
    """Approximate the median of the local variance, given its coefficient."""
    family, tau, slab_precision = hyper
    if family == HORSESHOE:
        return abs(beta) * (1.5 * abs(beta) + 0.5 * tau) * (1 + beta * beta * slab_precision)
    return tau * (abs(beta) + 0.5 * tau)
