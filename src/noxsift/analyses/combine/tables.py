"""The result tables of `combine`, and their columns."""

import numpy as np
import polars as pl

from noxsift.analyses.combine.grid import EstimateGrid
from noxsift.analyses.combine.methods import CombinedEstimates
from noxsift.analyses.combine.systematic import BASIS_CONTROLS, SourceErrorModels
from noxsift.core.arrays import Ints
from noxsift.core.columns import DRUG, EVENT, Column, declare_interval, index_columns
from noxsift.stats.meta_analysis.calibration import compute_two_sided_p
from noxsift.stats.ratios import Z95

COMBINE_COLUMNS = index_columns(
    DRUG,
    EVENT,
    *declare_interval("combined", "Combined", "The ratio from all sources, after shrinkage."),
    Column("sources", "integer", "Sources", "Sources that have an estimate of the pair."),
    Column("log_estimate", "number", "Log ratio", "Natural logarithm of the ratio."),
    Column("se", "number", "SE", "Standard error of the log ratio."),
    Column("log_unshrunk", "number", "Unshrunk log ratio", "The log ratio before shrinkage."),
    Column("se_unshrunk", "number", "Unshrunk SE", "Its standard error."),
    Column("p", "number", "p", "Two-sided p-value for a ratio of 1, before shrinkage."),
    Column("mean_rank", "number", "Mean rank", "Mean percentile in the sources; 1 is highest."),
    Column("disagree", "boolean", "Heterogeneous", "The sources differ (Cochran's Q at 5%)."),
    Column("used_to_calibrate", "boolean", "Negative control", "Calibrated on the other controls."),
    Column("source", "text", "Source", "The database or file."),
    Column("pairs", "integer", "Pairs", "Pairs for which the source has an estimate."),
    Column("mean_weight", "number", "Mean weight", "The source's mean weight in its pairs."),
    Column("learnt_from", "text", "Calibrated on", "What its systematic error was fitted on."),
    Column("bias", "number", "Bias", "The mean factor by which its ratios are too high."),
    Column("spread", "number", "Spread", "Standard deviation of its error, on the log scale."),
    Column("se_added", "number", "Added SE", "Spread and uncertainty of the bias, in quadrature."),
    Column("controls", "integer", "Controls", "Negative controls that the source has."),
    Column("significant_before", "integer", "Significant before", "Controls with p < 0.05."),
    Column("significant_after", "integer", "Significant after", "The same after calibration."),
    Column("kind", "text", "Kind", "Drug or event."),
    Column("name", "text", "Name", "A name that only one source has."),
    Column("resembles", "text", "Resembles", "A similar name that only another source has."),
    Column("lower", "number", "Lower", "Lower 95% bound of the ratio, as given."),
    Column("upper", "number", "Upper", "Upper 95% bound of the ratio, as given."),
)


def declare_weight_columns(sources: list[str]) -> list[Column]:
    return [
        Column(f"weight_{name}", "number", f"Weight of {name}", "A pair's weights sum to 1.")
        for name in sources
    ]


def build_pair_table(
    grid: EstimateGrid, combined: CombinedEstimates, errors: SourceErrorModels, order: Ints
) -> pl.DataFrame:
    """Build the main table, with a row for each pair index in `order`."""
    weights = zip(declare_weight_columns(grid.sources), combined.weights, strict=True)
    table = pl.DataFrame(
        {
            "sources": grid.has_estimate.sum(axis=0, dtype=np.int32),
            "log_estimate": combined.mean,
            "se": np.sqrt(combined.variance),
            "log_unshrunk": combined.unshrunk_mean,
            "se_unshrunk": np.sqrt(combined.unshrunk_variance),
            "p": combined.p,
            **({} if combined.mean_rank is None else {"mean_rank": combined.mean_rank}),
            "disagree": combined.is_heterogeneous,
            **{column.name: values for column, values in weights},
        }
    )[order]
    if len(errors.control_indices):
        table = table.with_columns(used_to_calibrate=errors.is_control(order))
    table = table.with_columns(pl.col("se", "log_unshrunk", "se_unshrunk", "p").fill_nan(None))
    interval = build_ratio_interval("combined", "log_estimate", "se")
    return table.select(*_get_pair_labels(grid, order), *interval, pl.all())


def build_ratio_interval(name: str, log_column: str, se_column: str) -> list[pl.Expr]:
    """Return expressions for a ratio, `name`, and its 95% bounds."""
    log, margin = pl.col(log_column), Z95 * pl.col(se_column)
    logs = {name: log, f"{name}_lower": log - margin, f"{name}_upper": log + margin}
    return [expression.exp().alias(column) for column, expression in logs.items()]


def build_estimate_table(
    grid: EstimateGrid, combined: CombinedEstimates, errors: SourceErrorModels, pair_indices: Ints
) -> pl.DataFrame:
    """Build a row for each source of each of these pairs: as given, calibrated, and its weight."""
    models = errors.get_models(pair_indices)
    logs, variances = grid.estimates[:, pair_indices], grid.variances[:, pair_indices]
    pairs, sources = np.nonzero(np.isfinite(variances).T)
    arrays = {
        "periods": grid.period_counts[:, pair_indices],
        "log_estimate": logs,
        "se": np.sqrt(variances),
        "log_calibrated": logs - models.bias,
        "se_calibrated": np.sqrt(variances + models.added_variance),
        "weight": combined.weights[:, pair_indices],
    }
    return pl.DataFrame(
        [
            *_get_pair_labels(grid, pair_indices[pairs]),
            pl.Series("source", grid.sources).gather(sources),
            *(pl.Series(name, values[sources, pairs]) for name, values in arrays.items()),
        ]
    )


def build_control_table(
    grid: EstimateGrid, combined: CombinedEstimates, errors: SourceErrorModels
) -> pl.DataFrame:
    """Test each negative control in each source, before and after calibration on the others."""
    table = build_estimate_table(grid, combined, errors, errors.control_indices)
    has_estimate = grid.period_counts[:, errors.control_indices].T > 0
    uncertainty = errors.leave_one_out_models.added_variance_uncertainty.T[has_estimate]
    log, se, calibrated_log, calibrated_se = (
        table[name].to_numpy() for name in ("log_estimate", "se", "log_calibrated", "se_calibrated")
    )
    return table.drop("periods", "weight").with_columns(
        p_uncalibrated=compute_two_sided_p(log, se**2),
        p=compute_two_sided_p(calibrated_log, calibrated_se**2, uncertainty),
    )


def build_source_table(
    grid: EstimateGrid,
    combined: CombinedEstimates,
    errors: SourceErrorModels,
    controls: pl.DataFrame,
) -> pl.DataFrame:
    pair_counts = grid.has_estimate.sum(axis=1)
    table = pl.DataFrame(
        {
            "source": grid.sources,
            "pairs": pair_counts,
            "mean_weight": combined.weights.sum(axis=1) / pair_counts,
            "learnt_from": errors.bases,
            "bias": np.exp(errors.models.bias),
            "spread": errors.models.sd,
            "se_added": np.sqrt(errors.models.added_variance),
        }
    )
    if BASIS_CONTROLS not in errors.bases:
        return table
    test_counts = controls.group_by("source").agg(
        controls=pl.len(),
        significant_before=(pl.col("p_uncalibrated") < 0.05).sum(),
        significant_after=(pl.col("p") < 0.05).sum(),
    )
    return table.join(test_counts, on="source", how="left", maintain_order="left").fill_null(0)


def bound_event_counts(grid: EstimateGrid, pair_indices: Ints) -> pl.DataFrame:
    """Bound from below the smallest count behind each pair's estimates, for disclosure control.

    The variance of a log ratio is the sum of its reciprocal counts, so each is at least 1 / se².
    """
    bounds = 1 / grid.variances[:, pair_indices]
    for source, case_counts in grid.case_counts.items():
        bounds[source] = np.minimum(bounds[source], case_counts[pair_indices])
    min_counts = bounds.min(axis=0, where=grid.period_counts[:, pair_indices] > 0, initial=np.inf)
    return pl.DataFrame([*_get_pair_labels(grid, pair_indices), pl.Series("min_count", min_counts)])


def _get_pair_labels(grid: EstimateGrid, pair_indices: Ints) -> list[pl.Series]:
    sides = zip((grid.drugs, grid.events), grid.decode_pairs(pair_indices), strict=True)
    return [names.labels.gather(codes).alias(names.kind) for names, codes in sides]
