"""Systematic error, estimated from the disagreement between sources on the same quantities.

Arrays have a row for each source and a column for each quantity. A missing estimate has the
value 0 and an infinite variance.
"""

from collections.abc import Mapping

import numpy as np

from noxsift.core.arrays import Floats
from noxsift.stats.meta_analysis.calibration import SystematicErrorModel, fit_systematic_error

_MAX_ITERATIONS = 100
_TOLERANCE = 2e-4
_MIN_BIAS_SCALE = 0.03


def fit_mutual_calibration(
    estimates: Floats, variances: Floats, fixed_models: Mapping[int, SystematicErrorModel]
) -> tuple[list[SystematicErrorModel], float]:
    """Calibrate each source against the others in turn, until convergence.

    The model is y ~ N(φ + μ, v + σ²) with φ ~ N(θ, τ²). A source's estimate minus the posterior
    mean of φ from the other sources has a true value of zero, so it serves as a negative control.

    Parameters
    ----------
    estimates, variances
        Sources by quantities.
    fixed_models
        The error models that are already known, by source index. They are not refitted.

    Returns
    -------
    Each source's error model, and the variance of the offset common to all biases. That variance
    is 0 if a fixed model identifies the offset.
    """
    initial_model = SystematicErrorModel(*np.array([0.0, 0.1, 0.01, 0.0]))
    models = [fixed_models.get(source, initial_model) for source in range(len(estimates))]
    is_present = np.isfinite(variances)
    for _ in range(_MAX_ITERATIONS):
        previous = np.array(models)[:, :2]
        weights = 1 / (variances + np.array([[model.sd**2] for model in models]))
        weighted = weights * (estimates - np.array([[model.bias] for model in models]))
        precision, total = weights.sum(axis=0), weighted.sum(axis=0)
        # The same model fits the prior of φ: its `bias` is θ and its `sd` is τ.
        prior = fit_systematic_error(total / precision, 1 / precision)
        for source in sorted(set(range(len(models))) - set(fixed_models)):
            precision -= weights[source]
            total -= weighted[source]
            phi_precision = precision + 1 / prior.sd**2
            residuals = estimates[source] - (total + prior.bias / prior.sd**2) / phi_precision
            residual_variances, mask = variances[source] + 1 / phi_precision, is_present[source]
            model = models[source] = fit_systematic_error(residuals[mask], residual_variances[mask])
            weights[source] = 1 / (variances[source] + model.sd**2)
            weighted[source] = weights[source] * (estimates[source] - model.bias)
            precision += weights[source]
            total += weighted[source]
        if np.abs(np.array(models)[:, :2] - previous).max() < _TOLERANCE:
            break
    if fixed_models:
        return models, 0.0
    offset, variance = _estimate_common_offset(models)
    return [model._replace(bias=model.bias - offset) for model in models], variance


def _estimate_common_offset(models: list[SystematicErrorModel]) -> tuple[float, float]:
    """Return the posterior mean and variance of the offset that disagreement cannot identify.

    Each bias has a Cauchy prior scaled by its source's `sd`. The offset therefore follows a
    majority, or the more precise of two sources; two equally precise sources give a wide posterior.
    """
    biases = np.array([model.bias for model in models])
    scales = np.hypot([model.sd for model in models], _MIN_BIAS_SCALE)
    offsets = np.linspace(biases.min(), biases.max(), 1001)
    log_density = -np.log1p(((offsets[:, None] - biases) / scales) ** 2).sum(axis=1)
    mass = np.exp(log_density - log_density.max())
    mean = float(np.average(offsets, weights=mass))
    return mean, float(np.average((offsets - mean) ** 2, weights=mass))


def compute_cochran_q(estimates: Floats, weights: Floats) -> Floats:
    """Compute Q = Σ w (y − ȳ)² for each column, where `weights` are inverse variances."""
    mean = (weights * estimates).sum(axis=0) / weights.sum(axis=0)
    return np.asarray((weights * (estimates - mean) ** 2).sum(axis=0))


def estimate_between_source_variance(estimates: Floats, variances: Floats) -> float:
    """Estimate τ² = (Q − df) / (Σw − Σw² / Σw), with both parts summed over the columns.

    References
    ----------
    DerSimonian and Laird (1986), Controlled Clinical Trials 7(3):177-188.

    Examples
    --------
    >>> round(estimate_between_source_variance(np.array([[0.0], [1.0]]), np.full((2, 1), 0.1)), 3)
    0.4
    """
    weights = 1 / variances
    excess = compute_cochran_q(estimates, weights) - ((weights > 0).sum(axis=0) - 1)
    scale = weights.sum(axis=0) - (weights**2).sum(axis=0) / weights.sum(axis=0)
    return max(0.0, float(excess.sum() / scale.sum()))
