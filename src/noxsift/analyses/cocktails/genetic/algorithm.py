"""The paper's genetic algorithm with fitness sharing, pooled over independent runs."""

from collections.abc import Callable
from functools import partial
from numbers import Real

import numpy as np

from noxsift.analyses.cocktails.genetic import operators
from noxsift.analyses.cocktails.genetic.edit_distance import compute_distances
from noxsift.analyses.cocktails.index import scoring, tree_arrays
from noxsift.analyses.cocktails.index.inverted_index import Cocktail
from noxsift.analyses.cocktails.index.population import Population
from noxsift.analyses.cocktails.index.weights import ReportWeights
from noxsift.analyses.cocktails.search.exact import CocktailSearch, SearchHit
from noxsift.analyses.cocktails.settings import CocktailCounts, CocktailSettings, ObjectiveFunction
from noxsift.core.arrays import Floats, Ints
from noxsift.core.errors import InputError
from noxsift.core.parallel import map_threads
from noxsift.core.progress import track_progress

type _Evaluator = Callable[[Ints], tuple[Floats, Ints]]
"""Maps a cocktail matrix to the objective's values (NaN if undefined) and the case counts."""


def run_genetic_algorithm(
    search: CocktailSearch,
    settings: CocktailSettings,
    weights: ReportWeights,
    custom_objective: ObjectiveFunction | None,
) -> list[SearchHit]:
    """Return, unsorted, every cocktail with enough cases that any run evaluated."""
    population, width = search.population, search.max_size - len(search.fixed)
    tree = population.tree_arrays
    evaluate: _Evaluator = partial(_evaluate_measure, population, weights, settings.objective)
    if custom_objective:
        evaluate = _make_custom_evaluator(population, weights, custom_objective)
    # The paper draws from the whole tree, although a node with too few cases cannot be in a hit.
    has_cases = settings.paper or population.case_index.n_exposed >= search.min_cases
    graph = tree_arrays.build_move_graph(population.tree, search.node_mask & has_cases)
    crossover_nodes = np.flatnonzero(~population.tree.is_leaf & settings.paper)
    rates = settings.crossover_rate, settings.mutation_rate, settings.alpha
    config = operators.OperatorConfig(*rates, crossover_nodes, graph)

    def add_fixed_members(free_members: Ints) -> Ints:
        fixed = np.tile(np.array(search.fixed, int), (len(free_members), 1))
        return scoring.sort_members(np.hstack([fixed, free_members]))

    def evaluate_and_record(cocktails: Ints, archive: dict[bytes, float]) -> Floats:
        values, n_cases = evaluate(cocktails)
        rows = np.flatnonzero((n_cases >= search.min_cases) & ~np.isnan(values))
        archive |= {cocktails[row].tobytes(): values[row] for row in rows}
        return values

    def run_once(run_index: int) -> dict[bytes, float]:
        rng = np.random.default_rng([settings.seed, run_index])
        archive: dict[bytes, float] = {}
        current = _create_first_generation(tree, graph.nodes, settings.population, width, rng)
        for generation in range(settings.generations + 1):
            distinct, inverse, copies = _find_distinct_rows(add_fixed_members(current))
            values = evaluate_and_record(distinct, archive)
            if generation < settings.generations:
                fitness = _compute_shared_fitness(tree, distinct, values, copies)[inverse]
                uniforms = rng.random((len(current), operators.UNIFORMS_PER_COCKTAIL))
                current = operators.create_next_generation(tree, config, current, fitness, uniforms)
        advance()
        return archive

    population.prepare()
    run_count = settings.runs if width and len(graph.nodes) else 0
    # A user's function need not be thread-safe.
    threads = 1 if custom_objective else settings.threads
    with track_progress("Running the genetic algorithm", run_count) as advance:
        archives = map_threads(run_once, range(run_count), threads)
    pooled = {key: value for archive in archives for key, value in archive.items()}
    if search.fixed:
        evaluate_and_record(add_fixed_members(np.full((1, width), -1)), pooled)
    matrix = np.frombuffer(b"".join(pooled), np.int64).reshape(-1, search.max_size)
    return list(map(SearchHit, scoring.to_cocktail_list(matrix), pooled.values(), pooled.values()))


def _create_first_generation(
    tree: tree_arrays.TreeArrays, nodes: Ints, count: int, width: int, rng: np.random.Generator
) -> Ints:
    cocktails = rng.choice(nodes, (count, width))
    cocktails[np.arange(width) > rng.poisson(1, (count, 1))] = -1
    cocktails[~tree_arrays.build_validity_mask(tree, cocktails), 1:] = -1
    return cocktails


def _find_distinct_rows(cocktails: Ints) -> tuple[Ints, Ints, Ints]:
    rows = cocktails.view(f"V{8 * cocktails.shape[1]}").ravel()
    _, first, inverse, copies = np.unique(
        rows, return_index=True, return_inverse=True, return_counts=True
    )
    return cocktails[first], inverse, copies


def _compute_shared_fitness(
    tree: tree_arrays.TreeArrays, cocktails: Ints, values: Floats, copies: Ints
) -> Floats:
    """Divide each value by the cocktail's total similarity to the generation, for diversity."""
    minimum = float(values[np.isfinite(values)].min(initial=0))
    shifted = np.nan_to_num(values, nan=minimum, neginf=minimum, posinf=np.inf) - minimum
    similarity = 1 - compute_distances(tree, cocktails)[1]
    return np.asarray(shifted / (similarity * copies).sum(axis=1))


def _evaluate_measure(
    population: Population, weights: ReportWeights, name: str, cocktails: Ints
) -> tuple[Floats, Ints]:
    if name == "score":
        n_exposed, n_cases = scoring.count_cocktails(population, cocktails)
        return scoring.compute_crude_scores(population, n_exposed, n_cases), n_cases
    measures = scoring.compute_measures(population, weights, cocktails)
    return measures[name], measures["n_cases"]


def _make_custom_evaluator(
    population: Population, weights: ReportWeights, objective: ObjectiveFunction
) -> _Evaluator:
    ids, totals = population.tree.ids, (population.n_reports, population.n_cases)
    cache: dict[Cocktail, float] = {}

    def get_value(cocktail: Cocktail, n_exposed: int, n_cases: int, *measures: float) -> float:
        # `objective` never gets a cocktail with no exposed report, so it can divide by n_exposed.
        if n_exposed and cocktail not in cache:
            members = tuple(ids[node] for node in cocktail)
            value = objective(CocktailCounts(members, n_exposed, n_cases, *totals, *measures))
            if not isinstance(value, Real):
                text = t"[[objective]] must return a number, not {value!r}."
                raise InputError("objective_not_numeric", text)
            cache[cocktail] = float(value)
        return cache.get(cocktail, np.nan)

    def evaluate(cocktails: Ints) -> tuple[Floats, Ints]:
        measures = scoring.compute_measures(population, weights, cocktails)
        names = ("n_exposed", "n_cases", "expected", "expected_adjusted", "score")
        columns = (measures[name].tolist() for name in names)
        values = list(map(get_value, scoring.to_cocktail_list(cocktails), *columns))
        return np.array(values), measures["n_cases"]

    return evaluate
