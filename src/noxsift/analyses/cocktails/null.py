"""`null`: the distribution of the crude score, and the paper's empirical p-value from it."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import polars as pl

from noxsift.analyses.cocktails.index.population import Population, get_population
from noxsift.analyses.cocktails.inference.metropolis_hastings import estimate_distribution_by_mcmc
from noxsift.analyses.cocktails.inference.score_distribution import (
    MAX_EXACT_SIZE,
    ScoreDistribution,
    compute_exact_distribution,
    sample_cocktails,
)
from noxsift.analyses.cocktails.settings import CocktailSettings, NullSettings
from noxsift.core.arrays import Floats
from noxsift.core.columns import Column, index_columns
from noxsift.core.errors import InputError
from noxsift.core.messages import make_info
from noxsift.core.result import AnalysisKind, ResultData
from noxsift.reports.model import Reports
from noxsift.stats.tail_probabilities import compute_q_values

_NULL_COLUMNS = index_columns(
    Column("score", "number", "Crude score", "The crude score H."),
    Column("tail", "number", "Upper tail", "The proportion of cocktails with at least this score."),
    Column("tail_se", "number", "Standard error", "The Monte Carlo standard error of the tail."),
    Column("cocktails", "number", "Cocktails", "The (estimated) number with exactly this score."),
)


def compute_null_distribution(reports: Reports, settings: NullSettings) -> ResultData:
    population, size = get_population(reports, settings), settings.size
    settings = replace(settings, method=settings.method or _get_default_method(size))
    distribution, diagnostics = _compute_distribution(population, settings)
    total = round(distribution.cocktails.sum())
    estimated = t"" if settings.method == "exact" else t"an estimated "
    text = t"The reports list {estimated}{total:count distinct cocktail} of size {size}."
    columns = (distribution.score, distribution.tail, distribution.tail_se, distribution.cocktails)
    return ResultData(
        f"Scores of all cocktails of size {size} for {population.event}",
        pl.DataFrame(dict(zip(_NULL_COLUMNS, columns, strict=True))),
        {"histogram": distribution.build_histogram()},
        settings={"method": settings.method},
        diagnostics=population.totals | {"cocktails": total} | diagnostics,
        messages=[*population.messages, make_info("cocktails_counted", text, shareable=True)],
        columns=_NULL_COLUMNS,
        analysis=AnalysisKind.NULL_DISTRIBUTION,
        details=_compare_methods(population, settings, distribution) if settings.compare else {},
    )


def add_empirical_p_values(
    population: Population, table: pl.DataFrame, settings: CocktailSettings
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Add `p_empirical` and `q_empirical` to a score table. Also return a histogram per size."""
    scores, sizes = table["score"].to_numpy(), table["size"].to_numpy()
    p, histograms = np.empty(table.height), []
    for size in np.unique(sizes).tolist():
        options = settings.to_dict() | {"size": size, "method": _get_default_method(size)}
        distribution, _ = _compute_distribution(population, NullSettings.from_options(options))
        listed = scores[sizes == size]
        # A sample can miss the best cocktails, so their rank in the table is a lower bound on p.
        rank = len(listed) - np.searchsorted(np.sort(listed), listed - 1e-9)
        lower_bound = np.minimum(rank / distribution.cocktails.sum(), 1)
        p[sizes == size] = np.maximum(distribution.get_tail_at(listed), lower_bound)
        histogram = distribution.build_histogram()
        histograms.append(histogram.select(pl.lit(size).alias("size"), pl.all()))
    q = compute_q_values(p, len(p), np.ones(len(p), bool))
    return table.with_columns(p_empirical=p, q_empirical=q), pl.concat(histograms)


def _get_default_method(size: int) -> Literal["exact", "sampled", "mcmc"]:
    return "exact" if size <= MAX_EXACT_SIZE else "sampled"


def _compute_distribution(
    population: Population, settings: NullSettings
) -> tuple[ScoreDistribution, dict[str, float]]:
    node_mask = population.exposure.build_level_mask(settings.drug_level)
    size, draws, threads = settings.size, settings.draws, settings.threads
    if settings.method == "exact":
        return compute_exact_distribution(population, size, node_mask, threads), {}
    if settings.method == "sampled":
        sample = sample_cocktails(population, size, node_mask, draws, settings.seed, threads)
        return sample.estimate_distribution(), {}
    return estimate_distribution_by_mcmc(population, node_mask, settings)


def _compare_methods(
    population: Population, settings: NullSettings, distribution: ScoreDistribution
) -> dict[str, Any]:
    """Return the points of P-P and Q-Q plots of the positive scores, against another method."""
    other_method = _get_default_method(settings.size)
    if other_method == settings.method:
        other_method = "sampled" if other_method == "exact" else "mcmc"
    try:
        other, _ = _compute_distribution(population, replace(settings, method=other_method))
    except InputError as error:
        return {"comparison_error": error.message}
    if distribution.score[-1] <= 0 or other.score[-1] <= 0:
        return {}
    probabilities = np.r_[np.linspace(0.01, 0.99, 50), 1 - np.geomspace(0.008, 0.001, 8)]
    scores = np.maximum(_compute_quantiles(other, probabilities), 2e-9)
    points = {
        "other_cdf": _compute_cdf(other, scores),
        "cdf": _compute_cdf(distribution, scores),
        "other_quantile": scores,
        "quantile": _compute_quantiles(distribution, probabilities),
    }
    return {"other_method": other_method, "comparison": pl.DataFrame(points)}


def _compute_cdf(distribution: ScoreDistribution, scores: Floats) -> Floats:
    """Return the proportion of the positive scores that lie below each of `scores`."""
    positive_proportion = float(distribution.tail[distribution.score > 0][0])
    return 1 - distribution.get_tail_at(scores) / positive_proportion


def _compute_quantiles(distribution: ScoreDistribution, probabilities: Floats) -> Floats:
    scores = distribution.score[distribution.score > 0]
    indices = np.searchsorted(_compute_cdf(distribution, scores), probabilities, "right")
    return np.asarray(scores[indices.clip(1) - 1])
