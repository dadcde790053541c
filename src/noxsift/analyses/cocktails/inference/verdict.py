"""Classifies the interaction between a cocktail's members, on two scales."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
from scipy.special import gammainc

from noxsift.analyses.cocktails.columns import INTERACTION_VERDICTS, Verdict
from noxsift.analyses.cocktails.index import patterns
from noxsift.analyses.cocktails.index.baseline import CovariateCells, build_cells
from noxsift.analyses.cocktails.index.inverted_index import Cocktail
from noxsift.analyses.cocktails.index.population import Population
from noxsift.analyses.cocktails.inference.forward_selection import run_forward_selection
from noxsift.analyses.cocktails.inference.sensitivity import add_sensitivity_flags
from noxsift.analyses.cocktails.search.exact import CocktailSearch
from noxsift.analyses.cocktails.settings import CocktailSettings
from noxsift.core.arrays import Bools, Floats

MIN_VERDICT_PATIENTS = 4
_EQUIVALENCE_MARGIN = 1.5
"""To rule out an interaction, the interval must exclude this multiple of the risk without one."""
_POSTERIOR_DRAWS = 4000
# Inflating every cell's size by this factor turns the logistic model into a Poisson model.
_POISSON_SCALE = 1e6

_background_models = WeakKeyDictionary[Population, tuple[list[Cocktail], CovariateCells]]()


class PosteriorRatio(NamedTuple):
    """A posterior median with its 95% interval. NaN means that it cannot be estimated."""

    estimate: float = np.nan
    lower: float = np.nan
    upper: float = np.nan


class InteractionEstimate(NamedTuple):
    """The ratios divide the cocktail's risk by that predicted from its parts."""

    verdict: str | None
    over_additive: PosteriorRatio = PosteriorRatio()
    over_multiplicative: PosteriorRatio = PosteriorRatio()
    score: float = 0.0
    """For an interaction, −ln P of so many cases if the risks of its parts only add."""

    @property
    def is_interaction(self) -> bool:
        return self.verdict in INTERACTION_VERDICTS


@dataclass(frozen=True)
class InteractionClassifier:
    """Gives verdicts adjusted for the number of drugs per report, the strata and `findings`."""

    population: Population
    findings: Sequence[Cocktail]
    cells: CovariateCells

    def classify(self, cocktail: Cocktail) -> InteractionEstimate:
        """Compare the cocktail with each of its bipartitions. The smallest ratio decides."""
        if not 2 <= len(cocktail) <= patterns.MAX_MODEL_MEMBERS:
            return InteractionEstimate(None)
        risk, n_cases, case_draws = self._sample_risk_ratios(cocktail)
        whole = len(risk) - 1
        # A part that appears protective counts as neutral, so that it cannot inflate the ratios.
        clipped = np.maximum(risk, 1)
        parts = [(clipped[part], clipped[whole ^ part]) for part in range(1, whole // 2 + 1)]
        with np.errstate(invalid="ignore"):
            additive_ratios = [risk[whole] / (a + b - 1) for a, b in parts]
            additive = _summarize_minimum(additive_ratios)
            multiplicative = _summarize_minimum([risk[whole] / (a * b) for a, b in parts])
        if n_cases < MIN_VERDICT_PATIENTS:
            verdict = Verdict.INCONCLUSIVE.value
        elif multiplicative.lower > 1:
            verdict = Verdict.MORE_THAN_MULTIPLICATIVE.value
        elif additive.lower > 1:
            verdict = Verdict.MORE_THAN_ADDITIVE.value
        elif pattern := _find_explanatory_part(risk):
            label = self.population.tree.format_label(patterns.select_members(cocktail, pattern))
            verdict = f"{Verdict.EXPLAINED_BY} {label}"
        # A somewhat wider interval suffices if it rules out multiplicative risks.
        elif additive.upper < (2 if multiplicative.upper < 1 else _EQUIVALENCE_MARGIN):
            verdict = Verdict.NO_MORE_THAN_ADDITIVE.value
        else:
            verdict = Verdict.INCONCLUSIVE.value
        if verdict not in INTERACTION_VERDICTS:
            return InteractionEstimate(verdict, additive, multiplicative)
        score = min(_compute_predictive_score(n_cases, case_draws / r) for r in additive_ratios)
        return InteractionEstimate(verdict, additive, multiplicative, score)

    def build_alternatives(self) -> dict[str, InteractionClassifier]:
        """Return a classifier for each of `Population.alternatives`."""
        return {
            flag: InteractionClassifier(other, self.findings, build_cells(other, self.findings))
            for flag, other in self.population.alternatives.items()
        }

    def _sample_risk_ratios(self, cocktail: Cocktail) -> tuple[Floats, float, Floats]:
        """Draw each pattern's risk ratio against pattern 0. A pattern with no report gets NaN.

        Also return the cases that have all members, and the draws of their Poisson mean.
        """
        counts = patterns.count_patterns(
            self.population, cocktail, self.cells.cell, self.cells.n_reports
        )
        indicators = [counts.pattern == pattern for pattern in range(1, counts.pattern_count)]
        cells = replace(
            self.cells,
            covariate_class=self.cells.covariate_class[counts.cell],
            n_reports=counts.n_reports,
            n_cases=counts.n_cases,
        )
        columns = [*indicators, *self._build_covariates(cocktail, counts)]
        fit = cells.fit_columns(columns, size_factor=_POISSON_SCALE)
        effects = np.r_[0, fit.coefficients[: len(indicators)]]
        cases = counts.sum_by_pattern(counts.n_cases)
        fitted = counts.sum_by_pattern(fit.risk * counts.n_reports)
        expected = fitted / np.exp(effects)
        # Jeffreys' posterior for each rate. The seed is fixed, so a verdict depends on data only.
        rng = np.random.default_rng(0)
        means = rng.standard_gamma(cases[:, None] + 0.5, (len(cases), _POSTERIOR_DRAWS))
        rate = means / np.where(expected > 0, expected, np.nan)[:, None]
        if cases[0] and len(observed := np.flatnonzero(cases[1:])):
            # Add the covariates' uncertainty: the fitted covariance less its Poisson part.
            covariance = fit.covariance[np.ix_(observed, observed)]
            residual = covariance - np.diag(1 / cases[1:][observed]) - 1 / cases[0]
            eigenvalues, eigenvectors = np.linalg.eigh(residual)
            noise = rng.standard_normal((len(observed), _POSTERIOR_DRAWS))
            rate[1 + observed] *= np.exp(eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)) @ noise)
        return rate / rate[0], float(cases[-1]), means[-1]

    def _build_covariates(self, cocktail: Cocktail, counts: patterns.PatternCounts) -> list[Bools]:
        """Return the findings' indicators, less the exposure that the cocktail itself implies."""
        tree, covariates = self.population.tree, []
        lineages = [set(tree.get_lineage(node).tolist()) for node in cocktail]
        overlap_mask = tree.build_overlap_mask(cocktail)
        for finding in self.findings:
            indicator = self.cells.get_indicator(finding)[counts.cell]
            if overlap_mask[list(finding)].all():
                # For each node of the finding, the pattern of the members that it contains.
                masks = [
                    sum(1 << j for j, lineage in enumerate(lineages) if node in lineage)
                    for node in finding
                ]
                if not all(masks):
                    continue
                is_implied = np.all([counts.pattern & mask > 0 for mask in masks], axis=0)
                indicator = indicator & ~is_implied
            covariates.append(indicator)
        return covariates


def get_background_classifier(population: Population, threads: int | None) -> InteractionClassifier:
    """Adjust for the single drugs and pairs that a default search finds. The search is cached."""
    if population not in _background_models:
        defaults, node_mask = CocktailSettings(), ~population.exposure.is_incidental
        search = CocktailSearch(
            population, node_mask, 2, defaults.min_cases, defaults.penalty, threads=threads
        )
        model = run_forward_selection(search, defaults.top, max_weak_findings=1)
        _background_models[population] = model.strong_predictors, model.cells
    return InteractionClassifier(population, *_background_models[population])


def reset_nonsignificant_verdicts(table: pl.DataFrame) -> pl.DataFrame:
    """Finish a table of findings, given the column `significant`, which allows for the search."""
    return add_sensitivity_flags(reset_verdicts(table, ~pl.col("significant")))


def reset_verdicts(table: pl.DataFrame, condition: pl.Expr) -> pl.DataFrame:
    """Make the interactions inconclusive in the rows where `condition` holds."""
    is_reset = pl.col("verdict").is_in(INTERACTION_VERDICTS) & condition
    inconclusive = pl.lit(Verdict.INCONCLUSIVE.value)
    return table.with_columns(verdict=pl.when(is_reset).then(inconclusive).otherwise("verdict"))


def _compute_predictive_score(n_cases: float, expected_draws: Floats) -> float:
    """Return −ln P(X ≥ n_cases), where X is Poisson with an uncertain mean.

    The draws do not reach the far tail, so the mean is log-normal, fitted to their upper half.
    """
    median, _, upper = _summarize_draws(expected_draws)
    z = np.linspace(-12, 12, 241)
    tails = gammainc(n_cases, median * (upper / median) ** (z / 1.96))
    return -float(np.log(max(np.average(tails, weights=np.exp(-(z**2) / 2)), 1e-300)))


def _summarize_draws(draws: Floats) -> PosteriorRatio:
    ordered, count = np.sort(draws), len(draws)
    if np.isnan(ordered[-1]):
        return PosteriorRatio()
    return PosteriorRatio(*ordered[[count // 2, count // 40, -count // 40]].tolist())


def _summarize_minimum(ratios: list[Floats]) -> PosteriorRatio:
    intervals = np.array([_summarize_draws(draws) for draws in ratios])
    minimum = PosteriorRatio(*np.fmin.reduce(intervals).tolist())
    # A ratio that cannot be estimated might be the smallest, so only the upper bound holds.
    return PosteriorRatio(upper=minimum.upper) if np.isnan(intervals).any() else minimum


def _find_explanatory_part(risk: Floats) -> int | None:
    """Return the smallest harmful pattern to which the rest, harmless alone, adds nothing."""
    whole = len(risk) - 1
    for part in sorted(range(1, whole), key=int.bit_count):
        _, lower, upper = _summarize_draws(risk[whole] / risk[part])
        if lower <= 1 and upper < _EQUIVALENCE_MARGIN:
            part_ratio, rest_ratio = map(_summarize_draws, (risk[part], risk[whole ^ part]))
            if part_ratio.lower > 1 and not rest_ratio.lower > 1:
                return part
    return None
