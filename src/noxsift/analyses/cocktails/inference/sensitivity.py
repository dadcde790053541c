"""Checks how far a row depends on repeated patients, the strata, the year or a small bias.

The flags need two working columns: `significant`, and `critical_score`, the `score_adjusted` that
makes a row significant. Each alternative of `Population.alternatives` adds a column of scores.
"""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from noxsift.analyses.cocktails.index.baseline import CovariateCells, build_cells, fit_baseline
from noxsift.analyses.cocktails.index.counting import count_exposed_batch
from noxsift.analyses.cocktails.index.inverted_index import Cocktail
from noxsift.analyses.cocktails.index.population import Population
from noxsift.analyses.cocktails.inference.forward_selection import CocktailFinding
from noxsift.analyses.flags.columns import add_flags
from noxsift.core.arrays import Floats, Ints
from noxsift.stats.tail_probabilities import compute_poisson_scores

SENSITIVITY_FLAGS = ("few_patients", "crude_only", "not_robust_to_year")
_NOMINAL_SCORE = -math.log(0.025)
"""At this score, the 95% interval of cases over expected excludes 1."""
_MIN_CASES = 3
_MIN_YEAR_INFLATION = 1.1
"""A smaller rise in the expected cases may be due to the added parameters alone."""


def find_small_effects(
    cells: CovariateCells, findings: Sequence[CocktailFinding], min_ratio: float
) -> set[Cocktail]:
    """Return the findings whose odds ratio has an upper 95% bound below `min_ratio`.

    With hundreds of cases, any difference in how drugs are reported is significant. The ratio is
    adjusted for the preceding findings. Cases over expected would understate it for a common drug.
    """
    small = set()
    for finding in findings:
        cocktail = finding.hit.cocktail
        if cells.n_cases[cells.get_indicator(cocktail)].sum() < min_ratio * finding.expected:
            fit = cells.fit([*finding.baseline_predictors, cocktail])
            if fit.coefficients[-1] + 1.96 * fit.covariance[-1, -1] ** 0.5 < math.log(min_ratio):
                small.add(cocktail)
    return small


def add_finding_scores(
    population: Population, table: pl.DataFrame, findings: Sequence[CocktailFinding]
) -> pl.DataFrame:
    """Score each finding, given those before it, in each alternative population."""
    cocktails = [finding.hit.cocktail for finding in findings]
    predictors = [other for finding in findings for other in finding.baseline_predictors]
    alternatives = {}
    for flag, alternative in population.alternatives.items() if findings else ():
        cells = build_cells(alternative, [*predictors, *cocktails])
        counts = []
        for finding in findings:
            exposed = cells.get_indicator(finding.hit.cocktail)
            expected = cells.fit(finding.baseline_predictors).risk * cells.n_reports
            counts.append((cells.n_cases[exposed].sum(), expected[exposed].sum()))
        alternatives[flag] = np.array(counts).T
    n_counted = [len(population.find_exposed_cases(cocktail)) for cocktail in cocktails]
    return _add_scores(table, alternatives, np.array(n_counted, int))


def flag_independent_rows(
    population: Population, table: pl.DataFrame, matrix: Ints
) -> pl.DataFrame:
    """Flag the rows of a score table, each judged by its own 95% interval and 3 or more cases."""
    matrix, alternatives = np.ascontiguousarray(matrix), {}

    def count_cases(source: Population) -> Ints:
        return count_exposed_batch(source.case_index, source.case_weights, matrix)[0]

    for flag, alternative in population.alternatives.items():
        weights, n_cases = fit_baseline(alternative).weights, count_cases(alternative)
        expected = count_exposed_batch(population.index, weights, matrix)[1] * weights.unit
        alternatives[flag] = np.array([n_cases * (n_cases >= _MIN_CASES), expected])
    n_counted = count_cases(population)
    has_enough_cases = pl.Series(n_counted >= _MIN_CASES)
    table = _add_scores(table, alternatives, n_counted).with_columns(
        critical_score=pl.lit(_NOMINAL_SCORE),
        significant=(pl.col("score_adjusted") >= _NOMINAL_SCORE) & has_enough_cases,
    )
    return add_sensitivity_flags(table)


def add_sensitivity_flags(table: pl.DataFrame) -> pl.DataFrame:
    """Set the column `flags` from the working columns."""
    is_significant, critical = pl.col("significant"), pl.col("critical_score")
    passes = {flag: pl.col(f"score_{flag}") >= critical for flag in SENSITIVITY_FLAGS}
    # A finding that reaches its critical score can still fail, because p never falls down the list.
    fails = ~is_significant & (pl.col("score_adjusted") < critical)
    return add_flags(
        table.with_columns(flags=pl.lit([], pl.List(pl.String))),
        few_patients=~is_significant & passes["few_patients"],
        crude_only=fails & passes["crude_only"],
        not_robust_to_year=is_significant & ~passes["not_robust_to_year"],
    )


def _add_scores(
    table: pl.DataFrame, alternatives: dict[str, Floats], n_counted: Ints
) -> pl.DataFrame:
    """Score each alternative's cases and expected cases. A null score decides no flag."""
    for flag in SENSITIVITY_FLAGS:
        scores = np.full(table.height, np.nan)
        if flag in alternatives:
            n_cases, expected = map(np.ascontiguousarray, alternatives[flag])
            scores = compute_poisson_scores(n_cases, expected)
            if flag == "few_patients":
                scores[n_cases <= n_counted] = np.nan
            elif flag == "not_robust_to_year":
                min_expected = _MIN_YEAR_INFLATION * table["expected_adjusted"].to_numpy()
                scores[expected < min_expected] = np.nan
        table = table.with_columns(pl.Series(f"score_{flag}", scores, nan_to_null=True))
    return table
