"""The methods that combine the sources' estimates of each pair."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from scipy.special import chdtri

from noxsift.analyses.combine.grid import EstimateGrid
from noxsift.analyses.combine.systematic import BASIS_FEW_PAIRS, SourceErrorModels
from noxsift.core.arrays import Bools, Floats, Ints
from noxsift.core.parallel import map_threads
from noxsift.core.progress import track_progress
from noxsift.stats.meta_analysis.calibration import compute_two_sided_p
from noxsift.stats.meta_analysis.empirical_bayes import (
    fit_mixture_prior,
    fit_normal_prior,
    select_quasi_random_indices,
)
from noxsift.stats.meta_analysis.heterogeneity import compute_cochran_q

MIN_PAIRS_FOR_PRIOR = 3
_PAIRS_PER_BLOCK = 16_384
_PRIOR_SAMPLE_SIZE = 30_000

type _NamedArrays = dict[str, Any]


@dataclass(frozen=True)
class CombinedEstimates:
    """A value for each pair. Means and variances are those of the log ratio."""

    mean: Floats
    variance: Floats
    unshrunk_mean: Floats
    unshrunk_variance: Floats
    p: Floats
    is_heterogeneous: Bools
    weights: Floats
    """Sources by pairs; each pair's sum to 1."""
    mean_rank: Floats | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)


def combine_calibrated(
    grid: EstimateGrid, errors: SourceErrorModels, threads: int | None
) -> CombinedEstimates:
    """Subtract each source's bias, weight by total variance, and shrink under a mixture prior."""
    sample = select_quasi_random_indices(len(grid.pair_keys), _PRIOR_SAMPLE_SIZE)
    # Controls were selected for having no effect, so they would bias the prior of the other pairs.
    pooled_sample = _pool_calibrated(grid, errors, sample[~errors.is_control(sample)])
    prior = fit_mixture_prior(pooled_sample["mean"], pooled_sample["variance"])

    def combine_block(pair_indices: Ints) -> _NamedArrays:
        block = _pool_calibrated(grid, errors, pair_indices)
        mean, variance = block["mean"], block["variance"]
        common_variance, uncertainty = block.pop("common_variance"), block.pop("uncertainty")
        is_control = errors.is_control(pair_indices)
        posterior_mean, posterior_variance = prior.compute_posterior(mean, variance)
        return block | {
            "unshrunk_mean": mean,
            "unshrunk_variance": (total_variance := variance + common_variance),
            "p": compute_two_sided_p(mean, total_variance, uncertainty),
            "mean": np.where(is_control, mean, posterior_mean),
            "variance": np.where(is_control, variance, posterior_variance) + common_variance,
        }

    return CombinedEstimates(**_map_blocks(combine_block, len(grid.pair_keys), threads))


def _pool_calibrated(
    grid: EstimateGrid, errors: SourceErrorModels, pair_indices: Ints
) -> _NamedArrays:
    models = errors.get_models(pair_indices)
    logs = grid.estimates.take(pair_indices, axis=1) - models.bias
    variances = grid.variances.take(pair_indices, axis=1)
    precisions = 1 / (variances + models.added_variance)
    total_precision = precisions.sum(axis=0)
    weights, variance = precisions / total_precision, 1 / total_precision
    if errors.correlation is not None:
        weighted_sds = np.sqrt(precisions) * variance
        covariances = np.einsum("st,tn->sn", errors.correlation, weighted_sds)
        variance = (weighted_sds * covariances).sum(axis=0)
    # A variance fitted to these same few pairs would hide their heterogeneity from the test.
    if (is_circular := np.array(errors.bases)[:, None] == BASIS_FEW_PAIRS).any():
        precisions = np.where(is_circular, 1 / variances, precisions)
    return {
        "mean": (weights * logs).sum(axis=0),
        "variance": variance,
        "weights": weights,
        "is_heterogeneous": _test_heterogeneity(logs, precisions),
        "common_variance": (errors.common_bias_variances[:, None] * weights).sum(axis=0),
        "uncertainty": (np.square(weights**2) * models.added_variance_uncertainty).sum(axis=0),
    }


def combine_by_inverse_variance(
    grid: EstimateGrid, variances: Floats, threads: int | None
) -> CombinedEstimates:
    """Weight each source by 1 / `variances`, and shrink under one normal prior."""

    def combine_block(pair_indices: Ints) -> _NamedArrays:
        logs, precisions = grid.estimates.take(pair_indices, 1), 1 / variances.take(pair_indices, 1)
        variance = 1 / precisions.sum(axis=0)
        mean = (precisions * logs).sum(axis=0) * variance
        return {
            "unshrunk_mean": mean,
            "unshrunk_variance": variance,
            "p": compute_two_sided_p(mean, variance),
            "weights": precisions * variance,
            "is_heterogeneous": _test_heterogeneity(logs, 1 / grid.variances.take(pair_indices, 1)),
        }

    arrays = _map_blocks(combine_block, len(grid.pair_keys), threads)
    unshrunk = arrays["unshrunk_mean"], arrays["unshrunk_variance"]
    if len(grid.pair_keys) < MIN_PAIRS_FOR_PRIOR:
        return CombinedEstimates(*unshrunk, **arrays)
    prior = fit_normal_prior(*unshrunk)
    fit = {"theta": prior.mean, "tau": prior.variance**0.5, "tau_at_zero": prior.is_degenerate}
    return CombinedEstimates(*prior.compute_posterior(*unshrunk), **arrays, diagnostics=fit)


def combine_by_rank(grid: EstimateGrid, threads: int | None) -> CombinedEstimates:
    """Average each pair's percentiles, and report the estimate at that percentile of all."""
    has_estimate = grid.has_estimate
    pair_count, source_counts = len(grid.pair_keys), has_estimate.sum(axis=0)

    def compute_percentiles(source: int) -> Floats:
        percentiles, mask = np.zeros(pair_count), has_estimate[source]
        ranks = pl.Series(grid.estimates[source][mask]).rank().to_numpy()
        percentiles[mask] = (ranks - 0.5) / mask.sum()
        return percentiles

    def test_block(pair_indices: Ints) -> _NamedArrays:
        logs, variances = grid.estimates.take(pair_indices, 1), grid.variances.take(pair_indices, 1)
        return {"is_heterogeneous": _test_heterogeneity(logs, 1 / variances)}

    source_indices = range(len(grid.sources))
    mean_rank = sum(map_threads(compute_percentiles, source_indices, threads)) / source_counts
    # Ties form one interpolation node, so that different ranks map to different ratios.
    values, tie_counts = np.unique(grid.estimates[has_estimate], return_counts=True)
    nodes = (np.cumsum(tie_counts) - tie_counts / 2) / tie_counts.sum()
    order, mean = np.argsort(mean_rank), np.empty_like(mean_rank)
    mean[order] = np.interp(mean_rank[order], nodes, values)
    nans, weights = np.full_like(mean, np.nan), has_estimate / source_counts
    is_heterogeneous = _map_blocks(test_block, pair_count, threads)["is_heterogeneous"]
    return CombinedEstimates(mean, nans, nans, nans, nans, is_heterogeneous, weights, mean_rank)


def _test_heterogeneity(logs: Floats, precisions: Floats) -> Bools:
    """Apply Cochran's Q test at 5% to each pair."""
    critical_values = np.array([np.inf, np.inf, *chdtri(np.arange(1, len(precisions)), 0.05)])
    source_counts = (precisions > 0).sum(axis=0)
    return np.asarray(compute_cochran_q(logs, precisions) > critical_values[source_counts])


def _map_blocks(
    function: Callable[[Ints], _NamedArrays], pair_count: int, threads: int | None
) -> _NamedArrays:
    """Apply `function` to blocks of pair indices that fit the CPU cache, and join its arrays."""
    outputs = {
        name: np.empty((*values.shape[:-1], pair_count), values.dtype)
        for name, values in function(np.arange(1)).items()
    }

    def fill_block(start: int) -> None:
        stop = min(start + _PAIRS_PER_BLOCK, pair_count)
        for name, values in function(np.arange(start, stop)).items():
            outputs[name][..., start:stop] = values
        advance(stop - start)

    with track_progress("Combining the estimates", pair_count) as advance:
        map_threads(fill_block, range(0, pair_count, _PAIRS_PER_BLOCK), threads)
    return outputs
