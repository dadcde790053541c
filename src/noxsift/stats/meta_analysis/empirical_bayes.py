"""Empirical Bayes for many estimates y ~ N(φ, v): the prior of φ, and the posterior of each φ.

References
----------
Morris (1983), J Am Stat Assoc 78(381):47-55.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from noxsift.core.arrays import Floats, Ints

_SUBSAMPLE_SIZE = 30_000
# The mixture's components. The first is the widest.
_MEANS = np.array([0, 0, 0, 0, -1.2, -0.5, 0.4, 0.8, 1.3, 2.2])
_VARIANCES = np.array([2.5, 0.05, 0.2, 0.7, 0.5, 0.3, 0.2, 0.25, 0.35, 0.6]) ** 2
_WIDE_PSEUDOCOUNT = 5
_EM_ITERATIONS = 200
_MIN_VARIANCE = 1e-8


@dataclass(frozen=True)
class NormalPrior:
    """φ ~ N(θ, τ²), with the sampling variances of the estimates of θ and τ²."""

    mean: float
    variance: float
    mean_uncertainty: float
    variance_uncertainty: float

    @property
    def is_degenerate(self) -> bool:
        """Whether τ² is at its lower bound."""
        return self.variance < 10 * _MIN_VARIANCE

    def compute_posterior(self, y: Floats, v: Floats) -> tuple[Floats, Floats]:
        """Return the mean y − B (y − θ) and the variance of φ, where B = v / (v + τ²).

        The variance is B τ² plus Morris's correction for the estimation of θ and τ².
        """
        marginal_variance = v + self.variance
        shrinkage, residual = v / marginal_variance, y - self.mean
        relative_uncertainty = np.minimum(self.variance_uncertainty / marginal_variance**2, 1)
        correction = self.mean_uncertainty + relative_uncertainty * residual**2
        return y - shrinkage * residual, shrinkage * self.variance + shrinkage**2 * correction


def fit_normal_prior(y: Floats, v: Floats) -> NormalPrior:
    """Maximise the marginal likelihood of y ~ N(θ, v + τ²), with θ profiled out."""

    def compute_deviance(log_variance: float, y: Floats, v: Floats) -> float:
        weights = 1 / (v + np.exp(log_variance))
        residuals = y - weights @ y / weights.sum()
        return float((weights * residuals) @ residuals - np.log(weights).sum())

    # The profile can be bimodal, so a grid search on a subsample comes first.
    grid = np.linspace(np.log(_MIN_VARIANCE), np.log(1 + np.ptp(y) ** 2), 40)
    rows = select_quasi_random_indices(len(y), _SUBSAMPLE_SIZE)
    best = grid[np.argmin([compute_deviance(point, y[rows], v[rows]) for point in grid])]
    bounds = (grid[0], grid[-1]) if len(y) > _SUBSAMPLE_SIZE else (max(grid[0], best - 1), best + 1)
    optimum = minimize_scalar(compute_deviance, bounds=bounds, args=(y, v), options={"xatol": 1e-6})
    variance = float(np.exp(optimum.x))
    weights = 1 / (v + variance)
    mean = float(weights @ y / weights.sum())
    return NormalPrior(mean, variance, float(1 / weights.sum()), float(2 / (weights @ weights)))


@dataclass(frozen=True)
class MixturePrior:
    """A mixture of fixed normal components with fitted `weights`.

    Most pairs have no effect, so a single normal prior is narrow and overshrinks the true effects.
    """

    weights: Floats

    def compute_posterior(self, y: Floats, v: Floats) -> tuple[Floats, Floats]:
        """Return the mean and variance of φ, by Tweedie's formula.

        With f the marginal density of y, they are y + v (ln f)′ and v + v² (ln f)″.
        """
        mass, scores, precisions = _evaluate_components(y, v)
        mass *= self.weights[:, None]
        mass /= mass.sum(axis=0)
        mean_score = np.einsum("kn,kn->n", mass, scores)
        score_variance = np.einsum("kn,kn->n", mass, (scores - mean_score) ** 2)
        reliability = np.einsum("k,kn,kn->n", _VARIANCES, mass, precisions)
        return y - v * mean_score, v * reliability + v * v * score_variance


def fit_mixture_prior(y: Floats, v: Floats) -> MixturePrior:
    """Fit the weights by EM. A pseudocount in the widest component protects small samples."""
    rows = select_quasi_random_indices(len(y), _SUBSAMPLE_SIZE)
    likelihood = _evaluate_components(y[rows], v[rows])[0]
    weights = np.full(len(_MEANS), 1 / len(_MEANS))
    for _ in range(_EM_ITERATIONS):
        counts = weights * (likelihood @ (1 / (weights @ likelihood)))
        counts[0] += _WIDE_PSEUDOCOUNT
        weights = counts / counts.sum()
    return MixturePrior(weights)


def select_quasi_random_indices(length: int, max_count: int) -> Ints:
    """Select at most `max_count` ascending indices below `length`, by the golden-ratio sequence.

    Unlike a fixed stride, it cannot coincide with a period in the order of a table's rows.
    """
    if length <= max_count:
        return np.arange(length)
    return np.asarray(np.sort(np.arange(max_count) * (np.sqrt(5) - 1) / 2 % 1 * length), np.intp)


def _evaluate_components(y: Floats, v: Floats) -> tuple[Floats, Floats, Floats]:
    """Return, components by estimates: relative likelihood, (y − mean) × precision, precision."""
    precisions = 1 / (_VARIANCES[:, None] + v)
    # One buffer holds the residuals, then the exponents, then the likelihood.
    buffer = y - _MEANS[:, None]
    scores = buffer * precisions
    buffer *= scores
    buffer -= buffer.min(axis=0)
    buffer *= -0.5
    likelihood = np.exp(buffer, out=buffer)
    likelihood *= np.sqrt(precisions)
    return likelihood, scores, precisions
