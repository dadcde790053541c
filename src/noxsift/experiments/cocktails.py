"""The simulation study of Bangard et al.

It compares the scores on D2 and the searches on D1 to D4, and checks the calibration of the
p-values on data with no drug effect.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from noxsift.analyses.cocktails.index import scoring
from noxsift.analyses.cocktails.index.baseline import fit_baseline
from noxsift.analyses.cocktails.index.population import get_population
from noxsift.analyses.cocktails.inference.permutation import SIGNIFICANCE_LEVEL
from noxsift.analyses.cocktails.ranking import rank_cocktails
from noxsift.analyses.cocktails.search.exact import build_search
from noxsift.analyses.cocktails.settings import CocktailSettings
from noxsift.api.cocktails import cocktails
from noxsift.api.reports import read
from noxsift.core.arrays import Bools
from noxsift.core.columns import Column, index_columns
from noxsift.core.progress import track_progress
from noxsift.core.result import AnalysisKind, ResultData
from noxsift.experiments.settings import CocktailExperimentSettings
from noxsift.reports.model import Reports
from noxsift.simulation.cocktails.datasets import COCKTAIL_SIZES, simulate_cocktail_dataset
from noxsift.simulation.cocktails.events import count_drugs_per_report, simulate_event
from noxsift.simulation.cocktails.trees import build_simulation_tree
from noxsift.stats.roc import compute_average_precision, compute_roc_curve

_MEASURES = ("score", "score_adjusted", "excess", "rr", "omega_lower", "css", "prr_signal")
_RANKING_LENGTH = 1000
_SIGNIFICANCE_LEVELS = (0.01, 0.05, 0.1, 0.2, 0.5)
_PERMUTATION_COUNT = 199
_NULL_CASE_COUNT = 60

COLUMNS = index_columns(
    Column("data", "text", "Data set", "The paper's data set."),
    Column("search", "text", "Search", "The search method."),
    Column("planted", "integer", "Simulated", "Harmful combinations, summed over the repeats."),
    Column(
        "recovered",
        "integer",
        "Recovered",
        "Harmful combinations among the significant findings and their variants, or among the "
        f"first {_RANKING_LENGTH:,} of a ranking.",
    ),
    Column(
        "other_findings",
        "integer",
        "False findings",
        "Significant findings that overlap no member of a harmful combination.",
    ),
)


def evaluate_cocktail_search(settings: CocktailExperimentSettings) -> ResultData:
    tree, rng = build_simulation_tree(), np.random.default_rng(settings.seed)
    kinds = [kind for kind in COCKTAIL_SIZES for _ in range(settings.repeats)]
    recovery_rows: list[dict[str, Any]] = []
    labeled_pairs, null_rows = [], []
    with track_progress("Simulating", len(kinds) + settings.null_runs) as advance:
        for kind in kinds:
            dataset = simulate_cocktail_dataset(kind, tree, settings.reports, rng)
            reports, harmful = read(dataset.reports), dataset.truth["cocktail"].to_list()
            rows = _count_recovered(reports, harmful, settings)
            recovery_rows += [{"data": kind.upper()} | row for row in rows]
            if kind == "d2":
                labeled_pairs.append(_label_pairs(reports, harmful))
            advance()
        for seed in range(settings.null_runs):
            # The risk depends only on the number of drugs per report.
            null = simulate_event(reports, count_drugs_per_report(reports), _NULL_CASE_COUNT, rng)
            null_rows.append(_compute_min_p_values(null, seed, settings.threads))
            advance()
    scores, curves = _compute_precision_recall(pl.concat(labeled_pairs))
    null_runs = pl.DataFrame(null_rows)
    calibration = pl.concat(
        null_runs.select(pl.lit(level).alias("level"), (pl.all() <= level).mean())
        for level in _SIGNIFICANCE_LEVELS
    )
    return ResultData(
        "The search for drug combinations, on simulated data",
        pl.DataFrame(recovery_rows)
        .group_by("data", "search", maintain_order=True)
        .agg(pl.when(pl.all().count() > 0).then(pl.all().sum())),
        {"scores": scores, "curves": curves, "calibration": calibration, "null_runs": null_runs},
        settings.to_dict(),
        columns=COLUMNS,
        analysis=AnalysisKind.COCKTAIL_EXPERIMENT,
    )


def _count_recovered(
    reports: Reports, harmful: list[str], settings: CocktailExperimentSettings
) -> list[dict[str, Any]]:
    """Return a row for each search, with the number of the `harmful` combinations it finds."""
    tree = reports.tree
    random_options: dict[str, Any] = {"seed": settings.seed, "threads": settings.threads}

    def find_top_ranked(**options: Any) -> set[str]:
        search_settings = CocktailSettings(top=_RANKING_LENGTH, **random_options, **options)
        search = build_search(get_population(reports, search_settings), search_settings)
        hits = rank_cocktails(search, search_settings, fit_baseline(search.population).weights)
        return {tree.format_label(hit.cocktail) for hit in hits}

    findings = cocktails(reports, permutations=_PERMUTATION_COUNT, **random_options).table
    findings = findings.filter(pl.col("p_adjusted") <= SIGNIFICANCE_LEVEL)
    variants = [variant for variants in findings["variants"] for variant in variants]
    labels_by_search = {
        "exact findings": {*findings["cocktail"], *variants},
        "exact ranking": find_top_ranked(all=True),
        "genetic": find_top_ranked(method="genetic"),
        "genetic, --paper": find_top_ranked(method="genetic", paper=True),
    }
    rows: list[dict[str, Any]] = [
        {"search": search, "planted": len(harmful), "recovered": len(labels & set(harmful))}
        for search, labels in labels_by_search.items()
    ]
    overlaps = tree.build_overlap_mask(
        node for label in harmful for node in tree.parse_cocktail(label)
    )
    rows[0]["other_findings"] = sum(
        not overlaps[list(tree.parse_cocktail(members))].any() for members in findings["members"]
    )
    return rows


def _label_pairs(reports: Reports, harmful: list[str]) -> pl.DataFrame:
    """Score every pair with a case, and label it harmful if it implies one of `harmful`.

    A pair that only partly overlaps a harmful pair has no true label, and is omitted.
    """
    settings = CocktailSettings(all=True, max_size=2, min_cases=1)
    population, tree = get_population(reports, settings), reports.tree
    search = build_search(population, settings)
    hits = search.find_best(population.crude_weights, 0.0, 10**6, most_specific=False)
    pairs = scoring.to_cocktail_matrix([hit.cocktail for hit in hits if len(hit.cocktail) == 2])
    scores = scoring.build_score_table(population, fit_baseline(population).weights, pairs)

    def match_harmful(build_mask: Callable[[list[int]], Bools]) -> Bools:
        """Return which pairs have one member in the mask of each member of a harmful pair."""
        matches = np.zeros(len(pairs), bool)
        for label in harmful:
            first, second = (build_mask([node])[pairs] for node in tree.parse_cocktail(label))
            matches |= (first & second[:, ::-1]).any(axis=1)
        return matches

    is_harmful = match_harmful(tree.build_descendant_mask)
    return (
        scores.hstack(scoring.compute_pair_columns(population, pairs, scores))
        .with_columns(label=is_harmful)
        .filter(is_harmful | ~match_harmful(tree.build_overlap_mask))
        .select("label", *_MEASURES)
    )


def _compute_precision_recall(pairs: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return each measure's average precision, and its precision-recall curve."""
    labels, rows, curves = pairs["label"].to_numpy(), [], []
    for measure in _MEASURES:
        values = pairs[measure].cast(pl.Float64).to_numpy()
        average_precision = compute_average_precision(labels, values)
        rows.append((measure, average_precision, labels.sum(), (~labels).sum()))
        curve = compute_roc_curve(labels, values)
        points = {"measure": measure, "recall": curve.sensitivity, "precision": curve.precision}
        curves.append(pl.DataFrame(points))
    columns = ["measure", "average_precision", "harmful", "harmless"]
    return pl.DataFrame(rows, columns, orient="row"), pl.concat(curves)


def _compute_min_p_values(reports: Reports, seed: int, threads: int | None) -> dict[str, float]:
    options: dict[str, Any] = {"seed": seed, "threads": threads, "top": 1}
    findings = cocktails(reports, permutations=_PERMUTATION_COUNT, **options).table
    ranking = cocktails(reports, all=True, max_size=1, **options).table
    return {
        "p_adjusted": min(findings["p_adjusted"], default=1.0),
        "q_empirical": min(ranking.get_column("q_empirical", default=[]), default=1.0),
    }
