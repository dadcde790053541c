"""Tables in which each cocktail is scored independently: the paper's ranking, and `score`."""

import heapq
from dataclasses import replace

import polars as pl

from noxsift.analyses.cocktails import columns
from noxsift.analyses.cocktails.genetic import clusters
from noxsift.analyses.cocktails.genetic.algorithm import run_genetic_algorithm
from noxsift.analyses.cocktails.genetic.edit_distance import MAX_PAIRWISE_COCKTAILS
from noxsift.analyses.cocktails.index import scoring
from noxsift.analyses.cocktails.index.baseline import fit_baseline
from noxsift.analyses.cocktails.index.population import Population, get_population
from noxsift.analyses.cocktails.index.weights import ReportWeights
from noxsift.analyses.cocktails.inference import annotations, permutation
from noxsift.analyses.cocktails.inference.annotations import MAX_ANNOTATED_ROWS
from noxsift.analyses.cocktails.inference.sensitivity import flag_independent_rows
from noxsift.analyses.cocktails.inference.verdict import get_background_classifier, reset_verdicts
from noxsift.analyses.cocktails.null import add_empirical_p_values
from noxsift.analyses.cocktails.parsing import CocktailSource, parse_cocktails
from noxsift.analyses.cocktails.search.exact import CocktailSearch, SearchHit
from noxsift.analyses.cocktails.settings import (
    CocktailScoreSettings,
    CocktailSettings,
    ObjectiveFunction,
)
from noxsift.analyses.flags.annotator import RowAnnotator
from noxsift.analyses.flags.columns import add_flags, has_flag
from noxsift.core.arrays import Ints
from noxsift.core.errors import InputError
from noxsift.core.messages import make_info, make_warning
from noxsift.core.progress import track_progress
from noxsift.core.result import AnalysisKind, ResultData
from noxsift.reports.model import Reports

_MAX_RANKING_ROWS = 1_000_000


def score_cocktails(
    reports: Reports, settings: CocktailScoreSettings, in_memory: CocktailSource | None = None
) -> ResultData:
    annotator, population = RowAnnotator(reports, settings), get_population(reports, settings)
    matrix = parse_cocktails(reports, population.tree_arrays, settings, in_memory)
    table = build_flagged_scores(population, matrix, settings.threads)
    if (table["size"] == 2).any():
        table = _add_pair_measures(population, table, matrix)
    result = ResultData(
        f"Scores of cocktails for {population.event}",
        columns.order_columns(table),
        diagnostics=population.totals,
        messages=population.messages,
        columns=columns.COCKTAIL_COLUMNS,
        analysis=AnalysisKind.COCKTAIL_RANKING,
        details=columns.build_lineage_details(reports.tree, table.head(MAX_ANNOTATED_ROWS)),
    )
    event_terms = {population.event: reports.terms.resolve_union_event(settings).terms}
    return annotations.annotate_result(result, annotator, population.exposure, event_terms)


def build_flagged_scores(population: Population, matrix: Ints, threads: int | None) -> pl.DataFrame:
    """Build the score table against the covariates alone, with `n_patients` and `flags`."""
    table = scoring.build_score_table(population, fit_baseline(population).weights, matrix, threads)
    table = table.with_columns(n_patients=annotations.count_patients(population, matrix))
    return flag_independent_rows(population, table, matrix)


def _add_pair_measures(population: Population, table: pl.DataFrame, matrix: Ints) -> pl.DataFrame:
    """Add Ω, the CSS and the PRR rule, which count patients."""
    n_cases = scoring.count_cocktails(population, matrix)[1]
    measures = scoring.compute_pair_columns(population, matrix, table.with_columns(n_cases=n_cases))
    if population.reported is population:
        return table.hstack(measures)
    by_reports = scoring.compute_pair_columns(population.reported, matrix, table)
    is_signal = pl.col("omega_lower") > 0
    was_signal = by_reports.select(is_signal).to_series() & (table["n_cases"] > n_cases)
    is_lost = ~is_signal & was_signal & ~pl.col("significant")
    table = add_flags(table.hstack(measures), few_patients=is_lost)
    return table.with_columns(pl.col("prr_signal") & ~has_flag("few_patients"))


def build_ranking_result(
    search: CocktailSearch, settings: CocktailSettings, custom_objective: ObjectiveFunction | None
) -> ResultData:
    population = search.population.counted
    hits = rank_cocktails(search, settings, fit_baseline(population).weights, custom_objective)
    matrix = scoring.to_cocktail_matrix([hit.cocktail for hit in hits])
    table = build_flagged_scores(population, matrix, settings.threads)
    measure: str = "their crude score" if settings.objective == "score" else settings.objective
    if custom_objective:
        values = pl.Series([hit.score for hit in hits], dtype=pl.Float64)
        table, measure = table.with_columns(objective=values), "your own score"
    table, messages = annotations.annotate_cocktails(
        population, table, matrix, lambda: get_background_classifier(population, settings.threads)
    )
    table = reset_verdicts(table, ~_has_interaction_evidence(search) | has_flag("few_patients"))
    table = table.with_columns(exact=search.is_exact and settings.method != "genetic")
    if settings.method == "genetic":
        text = t"The genetic algorithm is a heuristic, so it can miss higher-scoring combinations."
        messages.append(make_info("heuristic_search", text))
    tables = {}
    if settings.draws and hits:
        with track_progress("Ranking among all cocktails"):
            table, tables["histogram"] = add_empirical_p_values(search.population, table, settings)
        text = (
            t"p_empirical is a rank among all reported combinations of that size, including those "
            t"without a case. It is not an error rate: some combination ranks first on pure noise."
        )
        messages.append(make_info("empirical_p_is_rank", text))
    count, minimum, maximum = len(hits), clusters.MIN_MAPPED_COCKTAILS, MAX_PAIRWISE_COCKTAILS
    if settings.map and minimum <= count <= maximum:
        radius, seed = settings.cluster_radius, settings.seed
        with track_progress("Mapping"):
            table = table.hstack(clusters.compute_cluster_columns(population, matrix, radius, seed))
    elif settings.map:
        text = t"There is no map: [[map]] needs {minimum} to {maximum:,} cocktails, not {count:,}."
        messages.append(make_warning("map_skipped", text, shareable=True))
    return ResultData(
        f"Cocktails by {measure} for {population.event}",
        columns.order_columns(table),
        tables,
        diagnostics={"exact": False} if settings.method == "genetic" else {},
        messages=messages,
        columns=columns.COCKTAIL_COLUMNS,
        analysis=AnalysisKind.COCKTAIL_RANKING,
        details=columns.build_lineage_details(population.tree, table.head(MAX_ANNOTATED_ROWS)),
    )


def _has_interaction_evidence(search: CocktailSearch) -> pl.Expr:
    """Test `interaction_score` by Bonferroni's rule, with an equal share of the level per size.

    The row's own score would not do, because one harmful member makes it significant.
    """
    sizes = [size for size in search.sizes if size > 1]
    level = permutation.SIGNIFICANCE_LEVEL / max(len(sizes), 1)
    thresholds = {
        size: permutation.compute_bonferroni_threshold(replace(search, max_size=size), level)
        for size in sizes
    }
    threshold = pl.col("size").replace_strict(thresholds, default=None, return_dtype=pl.Float64)
    return pl.col("interaction_score") >= threshold


def rank_cocktails(
    search: CocktailSearch,
    settings: CocktailSettings,
    weights: ReportWeights,
    custom_objective: ObjectiveFunction | None = None,
) -> list[SearchHit]:
    """Return the `top` best cocktails, or all that reach `min_score`, in order."""
    min_score, limit = settings.min_score, _MAX_RANKING_ROWS
    count = settings.top if min_score is None else limit + 1
    if settings.method == "genetic":
        hits = run_genetic_algorithm(search, settings, weights, custom_objective)
        if min_score is None:
            min_score = min(heapq.nlargest(count, (hit.score for hit in hits)), default=0)
        hits = search.sort_hits(hit for hit in hits if hit.score >= min_score)[:count]
    else:
        crude = search.population.crude_weights
        with track_progress("Searching", len(search.sizes)) as advance:
            hits = search.find_best(
                crude, min_score or 0.0, count, most_specific=False, advance=advance
            )
    if len(hits) > limit:
        raise InputError(
            "ranking_too_long",
            t"More than {limit:,} cocktails reach a [[min_score]] of {min_score:g}. Raise it or "
            t"[[min_cases]], or lower [[max_size]].",
        )
    return hits
