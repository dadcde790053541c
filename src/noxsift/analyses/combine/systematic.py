"""Estimates each source's systematic error: from negative controls, or else from other sources."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from noxsift.analyses.combine.grid import EstimateGrid
from noxsift.core.arrays import Bools, Floats, Ints
from noxsift.stats.meta_analysis.calibration import (
    MIN_ESTIMATES,
    SystematicErrorModel,
    fit_leave_one_out,
    fit_systematic_error,
)
from noxsift.stats.meta_analysis.empirical_bayes import select_quasi_random_indices
from noxsift.stats.meta_analysis.heterogeneity import (
    estimate_between_source_variance,
    fit_mutual_calibration,
)

# The values of the column `learnt_from`.
BASIS_CONTROLS, BASIS_OTHER_SOURCES = "controls", "other sources"
BASIS_FEW_PAIRS, BASIS_NONE = "a few pairs", "nothing"
MIN_SHARED_PAIRS = 10
_MAX_SAMPLED_PAIRS = 30_000
_FIELD_COUNT = len(SystematicErrorModel._fields)


@dataclass(frozen=True)
class SourceErrorModels:
    models: SystematicErrorModel
    """Each field has a value for each source."""
    bases: list[str]
    """What each source's model was fitted on."""
    common_bias_variances: Floats
    """For each source, the variance of a bias shared by the sources that it was compared with."""
    control_indices: Ints
    """The sorted pair indices of the negative controls."""
    leave_one_out_models: SystematicErrorModel
    """Sources by controls: the model fitted without that control."""
    correlation: Floats | None
    """Between the sources' errors on the controls; None if no correlation is positive."""

    @classmethod
    def create_error_free(cls, source_count: int) -> Self:
        models = SystematicErrorModel(*np.zeros((_FIELD_COUNT, source_count)))
        no_models = SystematicErrorModel(*np.zeros((_FIELD_COUNT, source_count, 0)))
        bases, no_indices = [BASIS_NONE] * source_count, np.zeros(0, np.intp)
        return cls(models, bases, np.zeros(source_count), no_indices, no_models, None)

    def get_models(self, pair_indices: Ints) -> SystematicErrorModel:
        """Return the models of these pairs, in arrays that broadcast to sources by pairs."""
        columns = [field[:, None] for field in self.models]
        if not (is_control := self.is_control(pair_indices)).any():
            return SystematicErrorModel(*columns)
        fields = np.repeat(columns, len(pair_indices), axis=2)
        ranks = np.searchsorted(self.control_indices, pair_indices[is_control])
        fields[:, :, is_control] = [field[:, ranks] for field in self.leave_one_out_models]
        return SystematicErrorModel(*fields)

    def is_control(self, pair_indices: Ints) -> Bools:
        return np.isin(pair_indices, self.control_indices)


def fit_error_models(grid: EstimateGrid, control_indices: Ints) -> SourceErrorModels:
    """Calibrate on the controls where a source has enough, and otherwise on the other sources."""
    source_count = len(grid.sources)
    fields, bases = np.zeros((_FIELD_COUNT, source_count)), [BASIS_NONE] * source_count
    common_variances = np.zeros(source_count)
    logs, variances = grid.estimates[:, control_indices], grid.variances[:, control_indices]
    masks = np.isfinite(variances)
    samples = {
        source: (logs[source, masks[source]], variances[source, masks[source]])
        for source in np.flatnonzero(masks.sum(axis=1) >= MIN_ESTIMATES)
    }
    for source, sample in samples.items():
        fields[:, source], bases[source] = fit_systematic_error(*sample), BASIS_CONTROLS
    if len(samples) < source_count:
        _calibrate_mutually(grid, fields, bases, common_variances)
    held_out_fields = np.repeat(fields[:, :, None], len(control_indices), axis=2)
    for source, sample in samples.items():
        held_out_fields[:, source, masks[source]] = fit_leave_one_out(*sample)
    models, held_out = SystematicErrorModel(*fields), SystematicErrorModel(*held_out_fields)
    residuals = (logs - held_out.bias) / np.sqrt(variances + held_out.added_variance)
    correlation = _estimate_correlation(residuals, masks)
    return SourceErrorModels(
        models, bases, common_variances, control_indices, held_out, correlation
    )


def _calibrate_mutually(
    grid: EstimateGrid, fields: Floats, bases: list[str], common_variances: Floats
) -> None:
    """Fit the sources that have too few controls. The last three arguments are updated in place."""
    has_estimate = grid.has_estimate
    shared_pairs = list(map(np.flatnonzero, has_estimate & (has_estimate.sum(axis=0) > 1)))
    size = max(1000, _MAX_SAMPLED_PAIRS // len(shared_pairs))
    samples = [pairs[select_quasi_random_indices(len(pairs), size)] for pairs in shared_pairs]
    sample = np.unique(np.concatenate(samples))
    logs, variances = grid.estimates[:, sample], grid.variances[:, sample]
    masks = np.isfinite(variances)
    shared_counts = masks.astype(np.float32) @ masks.T.astype(np.float32)
    _, components = connected_components(shared_counts >= MIN_SHARED_PAIRS, directed=False)
    for component in np.flatnonzero(np.bincount(components) > 1):
        members = np.flatnonzero(components == component)
        fixed_models = {
            index: SystematicErrorModel(*fields[:, source])
            for index, source in enumerate(members)
            if bases[source] == BASIS_CONTROLS
        }
        cells = members[:, None], np.flatnonzero(masks[members].sum(axis=0) > 1)
        models, variance = fit_mutual_calibration(logs[cells], variances[cells], fixed_models)
        fields[:, members], common_variances[members] = np.array(models).T, variance
        for source in members:
            if bases[source] != BASIS_CONTROLS:
                bases[source] = BASIS_OTHER_SOURCES
    remaining = np.flatnonzero((np.array(bases) == BASIS_NONE) & masks.any(axis=1))
    if len(remaining):
        pairs, fitted = masks[remaining].any(axis=0), SystematicErrorModel(*fields[:, :, None])
        variance = estimate_between_source_variance(
            (logs - fitted.bias)[:, pairs], (variances + fitted.added_variance)[:, pairs]
        )
        for source in remaining:
            fields[:, source], bases[source] = (0, np.sqrt(variance), variance, 0), BASIS_FEW_PAIRS


def _estimate_correlation(residuals: Floats, masks: Bools) -> Floats | None:
    """Correlate the sources' errors: agreement between sources that share a bias proves less."""
    indicators = masks.astype(np.float64)
    sums_of_squares = residuals**2 @ indicators.T
    with np.errstate(divide="ignore", invalid="ignore"):
        correlation = residuals @ residuals.T / np.sqrt(sums_of_squares * sums_of_squares.T)
    is_estimable = indicators @ indicators.T >= MIN_SHARED_PAIRS
    correlation = np.where(is_estimable & (correlation > 0), correlation, 0.0)
    np.fill_diagonal(correlation, 1.0)
    return correlation if np.count_nonzero(correlation) > len(correlation) else None
