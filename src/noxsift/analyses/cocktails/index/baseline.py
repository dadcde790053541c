"""Each report's baseline risk: a logistic model of its number of drugs, stratum and cocktails."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from noxsift.analyses.cocktails.index.covariates import CovariateDesign
from noxsift.analyses.cocktails.index.inverted_index import Cocktail
from noxsift.analyses.cocktails.index.population import Population
from noxsift.analyses.cocktails.index.weights import ReportWeights, build_risk_weights
from noxsift.core.arrays import Bools, Floats, Ints
from noxsift.core.jit import jit
from noxsift.stats.logistic.grouped import GroupedLogisticFit, fit_grouped_logistic


@dataclass(frozen=True, eq=False)
class CovariateCells:
    """The reports, aggregated into cells of one covariate class and one exposure pattern."""

    cell: Ints
    """The cell of each position. The other arrays have one entry per cell."""
    covariate_class: Ints
    n_reports: Ints
    n_cases: Ints
    indicators: dict[Cocktail, Bools]
    design: CovariateDesign

    @cached_property
    def group(self) -> Ints:
        """The cells of a group share an intercept, so a fit reproduces each group's cases."""
        return self.design.group[self.covariate_class]

    def get_indicator(self, cocktail: Cocktail) -> Bools:
        """Return the exposed cells.

        `indicators` must hold `cocktail`, or else each of its members if no two share a drug.
        """
        if cocktail in self.indicators:
            return self.indicators[cocktail]
        return np.asarray(np.logical_and.reduce([self.indicators[(node,)] for node in cocktail]))

    def fit(
        self, predictors: Sequence[Cocktail], start: Floats | None = None
    ) -> GroupedLogisticFit:
        return self.fit_columns([self.get_indicator(predictor) for predictor in predictors], start)

    def fit_columns(
        self, columns: Sequence[Bools], start: Floats | None = None, size_factor: float = 1.0
    ) -> GroupedLogisticFit:
        """Fit the covariates and `columns`. The result's risks are per report.

        A large `size_factor` turns the model into a Poisson model.
        """
        classes, n_cases, splines = self.covariate_class, self.n_cases * 1.0, self.design.splines
        design = np.array(columns, bool).reshape(len(columns), len(classes)).T
        at_risk = np.maximum(self.n_reports * self.design.weight[classes] * size_factor, n_cases)
        splines = splines._replace(position=splines.position[classes])
        fit = fit_grouped_logistic(self.group, design, at_risk, n_cases, start, splines)
        return replace(fit, risk=fit.risk * (at_risk / self.n_reports))


@dataclass(frozen=True, eq=False)
class BaselineModel:
    """The null model against which cocktails get their adjusted score."""

    cells: CovariateCells
    predictors: tuple[Cocktail, ...]
    risk: Floats
    """The fitted risk of each cell."""

    @cached_property
    def weights(self) -> ReportWeights:
        cells = self.cells
        return build_risk_weights(self.risk, cells.cell, cells.n_reports, int(cells.n_cases.sum()))


def fit_baseline(population: Population, predictors: Sequence[Cocktail] = ()) -> BaselineModel:
    cells = build_cells(population, predictors)
    return BaselineModel(cells, tuple(predictors), cells.fit(predictors).risk)


def build_cells(population: Population, cocktails: Sequence[Cocktail]) -> CovariateCells:
    """Split the covariate classes by exposure to each of `cocktails` (partition refinement)."""
    cell, sizes = population.classes.codes, population.classes.sizes
    cell, classes = cell.copy() if cocktails else cell, np.arange(len(sizes))
    indicators: dict[Cocktail, Bools] = {}
    for cocktail in dict.fromkeys(cocktails):
        source, sizes, is_exposed = _split_cells(cell, sizes, population.find_exposed(cocktail))
        indicators = {other: column[source] for other, column in indicators.items()}
        indicators[cocktail], classes = is_exposed, classes[source]
    n_cases = np.bincount(cell[population.case_positions], minlength=len(sizes))
    return CovariateCells(cell, classes, sizes, n_cases, indicators, population.covariate_design)


@jit
def _split_cells(cell: Ints, sizes: Ints, exposed: Ints) -> tuple[Ints, Ints, Bools]:
    """Move the `exposed` positions of each partly exposed cell to a new cell, in place.

    Return each cell's source cell, its size, and whether it is exposed.
    """
    count = len(sizes)
    n_exposed, destination = np.zeros(count, np.int64), np.empty(count, np.int64)
    source, new_sizes = np.empty(2 * count, np.int64), np.empty(2 * count, np.int64)
    is_exposed = np.empty(2 * count, np.bool_)
    for position in exposed:
        n_exposed[cell[position]] += 1
    for old in range(len(sizes)):
        source[old] = destination[old] = old
        new_sizes[old], is_exposed[old] = sizes[old], n_exposed[old] > 0
        if 0 < n_exposed[old] < sizes[old]:
            source[count], new_sizes[count], is_exposed[count] = old, n_exposed[old], True
            new_sizes[old], is_exposed[old] = sizes[old] - n_exposed[old], False
            destination[old] = count
            count += 1
    for position in exposed:
        cell[position] = destination[cell[position]]
    return source[:count], new_sizes[:count], is_exposed[:count]
