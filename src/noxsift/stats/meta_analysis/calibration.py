"""Empirical calibration: systematic error, estimated from negative controls.

A control's estimate with variance v is N(μ, v + σ²). Unlike in the reference, μ and σ are
integrated out: μ analytically under a flat prior, and σ on a grid under half-Cauchy(0, 0.5).

References
----------
Schuemie, Ryan, DuMouchel, Suchard and Madigan (2014), Statistics in Medicine 33(2):209-218.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import erfc

from noxsift.core.arrays import Floats

MIN_ESTIMATES = 5
"""With fewer estimates, the prior dominates the posterior of σ."""

_SD_GRID = np.geomspace(1e-4, 10, 360)
_LOG_PRIOR = np.log(_SD_GRID / (1 + (_SD_GRID / 0.5) ** 2))
_BINS_PER_LOG_VARIANCE = 100
_CHUNK_SIZE = 4096


class SystematicErrorModel(NamedTuple):
    """The predictive distribution of systematic error. Each field is a scalar or an array."""

    bias: Floats
    """The posterior mean of μ."""
    sd: Floats
    """The square root of the posterior mean of σ²."""
    added_variance: Floats
    """The variance to add to an estimate's own: σ² plus the posterior variance of μ."""
    added_variance_uncertainty: Floats
    """The posterior variance of `added_variance`."""


def fit_systematic_error(estimates: Floats, variances: Floats) -> SystematicErrorModel:
    """Fit the model to all `estimates`. `variances` within 1% of each other are binned."""
    bins = np.floor(np.log(variances + _SD_GRID[0] ** 2) * _BINS_PER_LOG_VARIANCE).astype(np.intp)
    bins -= bins.min()
    counts = np.bincount(bins)
    variance_sums, sums, square_sums = (
        np.bincount(bins, values)[counts > 0] for values in (variances, estimates, estimates**2)
    )
    counts = counts[counts > 0]
    weights = 1 / ((variance_sums / counts)[:, None] + _SD_GRID**2)
    statistics = [counts @ weights, sums @ weights, square_sums @ weights, counts @ np.log(weights)]
    return _summarize_posterior(np.array(statistics))


def fit_leave_one_out(estimates: Floats, variances: Floats) -> SystematicErrorModel:
    """Fit the model once for each estimate, to all the others."""

    def compute_terms(start: int) -> Floats:
        weights = 1 / (variances[start : start + _CHUNK_SIZE, None] + _SD_GRID**2)
        y = estimates[start : start + _CHUNK_SIZE, None]
        return np.array([weights, weights * y, weights * y * y, np.log(weights)])

    starts = range(0, len(estimates), _CHUNK_SIZE)
    totals = np.sum([compute_terms(start).sum(axis=1, keepdims=True) for start in starts], axis=0)
    fits = [_summarize_posterior(totals - compute_terms(start)) for start in starts]
    return SystematicErrorModel(*map(np.concatenate, zip(*fits, strict=True)))


def compute_two_sided_p(
    estimates: Floats, variances: Floats, variance_uncertainty: Floats | float = 0.0
) -> Floats:
    """Test that each true value is zero.

    `variance_uncertainty` is the posterior variance u of `variances` v. If it is not zero, the
    normal distribution becomes Student's t with variance v and 4 + 2 v² / u degrees of freedom,
    whose tail is computed by Wallace's normal approximation.
    """
    z_squared = estimates**2 / variances
    if np.any(variance_uncertainty):
        df = 4 + 2 / np.maximum(variance_uncertainty / variances**2, 1e-9)
        z_squared = df * np.log1p(z_squared / (df - 2))
        z_squared *= ((8 * df + 1) / (8 * df + 3)) ** 2
    return np.asarray(erfc(np.sqrt(z_squared / 2)))


def _summarize_posterior(statistics: Floats) -> SystematicErrorModel:
    """Integrate over σ, the last axis of Σw, Σwy, Σwy² and Σ ln w, where w = 1 / (v + σ²)."""
    precision, total, square_sum, log_weight_sum = statistics
    means = total / precision
    log_density = _LOG_PRIOR + (log_weight_sum - np.log(precision) - square_sum + total * means) / 2
    mass = np.exp(log_density - log_density.max(axis=-1, keepdims=True))
    mass /= mass.sum(axis=-1, keepdims=True)
    bias = (mass * means).sum(axis=-1)
    conditional_variances = _SD_GRID**2 + 1 / precision + (means - bias[..., None]) ** 2
    added_variance = (mass * conditional_variances).sum(axis=-1)
    uncertainty = (mass * (conditional_variances - added_variance[..., None]) ** 2).sum(axis=-1)
    return SystematicErrorModel(bias, np.sqrt(mass @ _SD_GRID**2), added_variance, uncertainty)
