"""The paper's Metropolis-Hastings sampler of cocktails, reweighted to the uniform distribution."""

import math

import numpy as np
from scipy.special import logsumexp

from noxsift.analyses.cocktails.index import tree_arrays
from noxsift.analyses.cocktails.index.counting import BUFFER_WORDS, count_exposed
from noxsift.analyses.cocktails.index.inverted_index import InvertedIndex
from noxsift.analyses.cocktails.index.population import Population
from noxsift.analyses.cocktails.index.weights import ReportWeights, compute_score
from noxsift.analyses.cocktails.inference.score_distribution import (
    ScoreDistribution,
    sample_cocktails,
)
from noxsift.analyses.cocktails.settings import NullSettings
from noxsift.core.arrays import Bools, Floats, Ints
from noxsift.core.errors import InputError
from noxsift.core.jit import jit
from noxsift.core.parallel import map_threads
from noxsift.core.progress import track_progress

_CHAIN_COUNT = 50
_PILOT_DRAWS = 20_000
_MAX_VARIANCE_INFLATION = 100
"""The largest accepted ratio of chain steps to the effective sample size after reweighting."""


def estimate_distribution_by_mcmc(
    population: Population, node_mask: Bools, settings: NullSettings
) -> tuple[ScoreDistribution, dict[str, float]]:
    """Sample from the target exp(score / temperature), and weight each step by its inverse.

    The chains start from a resampled pilot sample, so they need no burn-in. The variance between
    chains gives the Monte Carlo error. Also return the diagnostics.
    """
    pilot = sample_cocktails(population, settings.size, node_mask, _PILOT_DRAWS, settings.seed, 1)
    temperature = settings.temperature or max(1.0, float(pilot.score.max()) / 4)
    target = pilot.weight * np.exp((pilot.score - pilot.score.max()) / temperature)
    uniform = pilot.weight / pilot.weight.sum()
    log_inflation = sum(logsumexp(sign * pilot.score / temperature, b=uniform) for sign in (1, -1))
    if log_inflation > math.log(_MAX_VARIANCE_INFLATION):
        raise InputError(
            "temperature_too_low",
            t"At a [[temperature]] of {temperature:g}, the chains would visit only the "
            t"highest-scoring cocktails. Raise it, or omit it.",
        )
    initial_rng = np.random.default_rng(settings.seed)
    states = initial_rng.choice(pilot.cocktails, _CHAIN_COUNT, p=target / target.sum())
    is_reported = population.index.n_exposed > 0
    graph = tree_arrays.build_move_graph(population.tree, node_mask & is_reported)
    step_count = math.ceil(settings.draws / _CHAIN_COUNT)

    def run_chain(chain: int) -> tuple[Floats, int]:
        rng, state = np.random.default_rng([settings.seed, chain]), states[chain].copy()
        advance()
        return _run_chain(
            population.index, population.crude_weights, population.case_index,
            population.case_weights, population.tree_arrays, graph, state, step_count,
            temperature, settings.jump_rate, rng,
        )  # fmt: skip

    with track_progress("Running Markov chains", _CHAIN_COUNT) as advance:
        chains = map_threads(run_chain, range(_CHAIN_COUNT), settings.threads)
    traces, accepted_counts = zip(*chains, strict=True)
    score, inverse = np.unique(traces, return_inverse=True)
    weight = np.exp((score[0] - score) / temperature)
    visits = np.array(
        [np.bincount(trace, minlength=len(score)) for trace in inverse.reshape(_CHAIN_COUNT, -1)]
    )
    tails = np.cumsum((visits * weight)[:, ::-1], axis=1)[:, ::-1]
    total = tails[:, 0].sum()
    residuals = tails - tails[:, :1] * tails.sum(axis=0) / total
    errors = np.sqrt((residuals**2).sum(axis=0) * _CHAIN_COUNT / (_CHAIN_COUNT - 1)) / total
    counts = visits.sum(axis=0) * weight * pilot.weight.sum() / total
    acceptance_rate = sum(accepted_counts) / visits.sum()
    diagnostics = {"temperature": temperature, "accepted moves": acceptance_rate}
    return ScoreDistribution(score, counts, errors), diagnostics


@jit
def _run_chain(
    index: InvertedIndex,
    weights: ReportWeights,
    cases: InvertedIndex,
    case_weights: ReportWeights,
    tree: tree_arrays.TreeArrays,
    graph: tree_arrays.MoveGraph,
    state: Ints,
    step_count: int,
    temperature: float,
    jump_rate: float,
    rng: np.random.Generator,
) -> tuple[Floats, int]:
    """Return the score after each step, and the number of accepted proposals."""
    trace, buffer = np.empty(step_count), np.empty(BUFFER_WORDS, np.uint64)
    # Step −1 proposes the initial state, to compute its score.
    proposal, score, accepted_count = state.copy(), -math.inf, -1
    for step in range(-1, step_count):
        hastings_ratio = 1.0
        if step >= 0 and rng.random() < jump_rate:
            for j in range(len(state)):
                proposal[j] = graph.nodes[tree_arrays.choose_index(len(graph.nodes), rng.random())]
        elif step >= 0:
            for j in range(len(state)):
                proposal[j] = state[j]
            j = tree_arrays.choose_index(len(state), rng.random())
            proposal[j] = tree_arrays.choose_neighbor(graph, state[j], rng.random())
            proposal_degree = max(tree_arrays.get_degree(graph, proposal[j]), 1)
            hastings_ratio = tree_arrays.get_degree(graph, state[j]) / proposal_degree
        if hastings_ratio and tree_arrays.is_valid_cocktail(tree, proposal):
            n_cases = count_exposed(cases, case_weights, proposal, case_weights.total, buffer)[0]
            # Without a case the score is 0, so counting can stop at the first exposed report.
            limit = weights.total * (n_cases > 0)
            n_exposed = count_exposed(index, weights, proposal, limit, buffer)[0]
            proposal_score = compute_score(weights, n_cases, n_exposed)
            log_ratio = (proposal_score - score) / temperature
            if n_exposed and math.log(rng.random() / hastings_ratio) < log_ratio:
                state, proposal, score = proposal, state, proposal_score
                accepted_count += 1
        trace[max(step, 0)] = score
    return trace, accepted_count
