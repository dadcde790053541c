"""The distribution of the crude score over all cocktails of one size that some report lists.

It is enumerated for sizes 1 and 2, and estimated by importance sampling for any size.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from scipy.special import comb

from noxsift.analyses.cocktails.index import scoring
from noxsift.analyses.cocktails.index.inverted_index import gather_nodes
from noxsift.analyses.cocktails.index.population import Population
from noxsift.analyses.cocktails.index.tree_arrays import build_validity_mask
from noxsift.core.arrays import Bools, Floats, Ints
from noxsift.core.errors import InputError
from noxsift.core.parallel import map_threads
from noxsift.core.progress import track_progress

MAX_EXACT_SIZE = 2
_PAIR_SHARD_COUNT = 16
_DRAWS_PER_CHUNK = 50_000
_REPORTS_PER_CHUNK = 2**16


@dataclass(frozen=True)
class ScoreDistribution:
    """Distinct scores in ascending order, and the (estimated) number of cocktails with each."""

    score: Floats
    cocktails: Floats
    tail_se: Floats
    """The Monte Carlo standard error of `tail`."""

    @cached_property
    def tail(self) -> Floats:
        """The proportion of cocktails with at least each score."""
        tail_counts = np.cumsum(self.cocktails[::-1])[::-1]
        return np.asarray(tail_counts / tail_counts[0])

    def get_tail_at(self, scores: Floats) -> Floats:
        return np.append(self.tail, 0.0)[np.searchsorted(self.score, scores - 1e-9)]

    def build_histogram(self) -> pl.DataFrame:
        """Return the non-empty bins of width 0.1."""
        bins, inverse = np.unique(np.floor(self.score * 10), return_inverse=True)
        counts = np.bincount(inverse, self.cocktails)
        return pl.DataFrame({"score_from": bins / 10, "cocktails": counts})


@dataclass(frozen=True)
class CocktailSample:
    """An importance sample. Each weight is the number of cocktails that the draw represents."""

    cocktails: Ints
    score: Floats
    weight: Floats

    def estimate_distribution(self) -> ScoreDistribution:
        """Estimate the distribution, with standard errors by the delta method."""
        score, inverse = np.unique(self.score, return_inverse=True)
        counts = np.bincount(inverse, self.weight).astype(float)
        squares = np.bincount(inverse, self.weight**2).astype(float)
        tail = np.cumsum(counts[::-1])[::-1] / counts.sum()
        above, below = np.cumsum(squares[::-1])[::-1], np.cumsum(squares) - squares
        errors = np.sqrt(above * (1 - tail) ** 2 + below * tail**2) / counts.sum()
        return ScoreDistribution(score, counts, errors)


def compute_exact_distribution(
    population: Population, size: int, node_mask: Bools, threads: int | None
) -> ScoreDistribution:
    if size == 1:
        reported = node_mask & (population.index.n_exposed > 0)
        n_exposed = population.index.n_exposed[reported]
        n_cases, total = population.case_index.n_exposed[reported], int(reported.sum())
    elif size == MAX_EXACT_SIZE:
        n_exposed, n_cases, total = _count_pairs(population, node_mask, threads)
    else:
        text = t"Only sizes 1 and 2 can be enumerated, not {size}. Set [[method=sampled]]."
        raise InputError("size_not_enumerable", text)
    _validate_cocktail_count(total, size)
    radix = population.n_cases + 1
    count_keys, frequencies = np.unique(n_exposed * radix + n_cases, return_counts=True)
    scores = scoring.compute_crude_scores(population, *np.divmod(count_keys, radix))
    score, inverse = np.unique(np.r_[scores, 0], return_inverse=True)
    counts = np.bincount(inverse, np.r_[frequencies, total - len(n_exposed)]).astype(float)
    present = counts > 0
    return ScoreDistribution(score[present], counts[present], np.zeros(present.sum()))


def sample_cocktails(
    population: Population, size: int, node_mask: Bools, draws: int, seed: int, threads: int | None
) -> CocktailSample:
    """Draw a report in proportion to its number of node subsets, then one of those subsets.

    A cocktail's probability is then proportional to its exposed reports. Half of the draws come
    from the cases, which oversamples the upper tail.
    """
    has_shared_drugs = population.forward_index.is_shared.any()
    chunks = _iter_node_chunks(population, 0 if has_shared_drugs else size, node_mask)
    lengths = np.concatenate([np.diff(indptr) for indptr, _ in chunks])
    subset_counts = comb(np.arange(lengths.max(initial=0) + 1), size)[lengths]
    _validate_cocktail_count(subset_counts.sum(), size)
    is_case = _build_case_mask(population, len(subset_counts))
    per_report, per_case = 1 / subset_counts.sum(), 1 / (subset_counts[is_case].sum() or np.inf)
    cumulative = np.cumsum(subset_counts * (per_report + per_case * is_case))

    def sample_chunk(start: int) -> tuple[Ints, Floats, Floats]:
        rng = np.random.default_rng([seed, size, start])
        uniforms = np.sort(rng.random(min(_DRAWS_PER_CHUNK, draws - start)))
        positions = np.searchsorted(cumulative, uniforms * cumulative[-1], "right")
        distinct_positions, row = np.unique(positions, return_inverse=True)
        indptr, nodes = gather_nodes(population.forward_index, distinct_positions, node_mask)
        offsets = _sample_subsets(lengths[positions], size, rng)
        cocktails = scoring.sort_members(nodes[indptr[row, None] + offsets])
        cocktails = cocktails[build_validity_mask(population.tree_arrays, cocktails)]
        n_exposed, n_cases = scoring.count_cocktails(population, cocktails)
        n_sources, case_sources = n_exposed, n_cases
        if has_shared_drugs:
            # A cocktail can also be drawn from a report in which one drug fills two members.
            rows = np.flatnonzero(n_exposed)
            cocktails, n_exposed, n_cases = cocktails[rows], n_exposed[rows], n_cases[rows]
            n_sources, case_sources = scoring.count_intersections(population, cocktails)
        weight = cumulative[-1] / (n_sources * per_report + case_sources * per_case) / draws
        advance(len(uniforms))
        return cocktails, scoring.compute_crude_scores(population, n_exposed, n_cases), weight

    population.prepare()
    with track_progress("Sampling cocktails", draws) as advance:
        samples = map_threads(sample_chunk, range(0, draws, _DRAWS_PER_CHUNK), threads)
    sample = CocktailSample(*map(np.concatenate, zip(*samples, strict=True)))
    _validate_cocktail_count(len(sample.score), size)
    return sample


def _build_case_mask(population: Population, length: int) -> Bools:
    return np.isin(np.arange(length), population.case_positions, kind="table")


def _sample_subsets(lengths: Ints, size: int, rng: np.random.Generator) -> Ints:
    """Choose `size` distinct indices below each of `lengths` (Floyd's algorithm)."""
    indices = np.empty((len(lengths), size), np.int64)
    for j in range(size):
        last = lengths - size + j
        index = rng.integers(last + 1)
        indices[:, j] = np.where((indices[:, :j] == index[:, None]).any(axis=1), last, index)
    return indices


def _iter_node_chunks(
    population: Population, size: int, node_mask: Bools
) -> Iterator[tuple[Ints, Ints]]:
    """Yield `gather_nodes` for chunks of the reports that have at least `size` drugs."""
    stop = int(population.index.prefix_length[size])
    for start in range(0, max(stop, 1), _REPORTS_PER_CHUNK):
        positions = np.arange(start, min(start + _REPORTS_PER_CHUNK, stop))
        yield gather_nodes(population.forward_index, positions, node_mask)


def _count_pairs(
    population: Population, node_mask: Bools, threads: int | None
) -> tuple[Ints, Ints, int]:
    """Return the exposed reports and cases of each pair with a case, and the count of all pairs."""
    chunks = [
        (np.diff(indptr), nodes.astype(np.int32))
        for indptr, nodes in _iter_node_chunks(population, 2, node_mask)
    ]
    lengths, nodes = map(np.concatenate, zip(*chunks, strict=True))
    indptr = np.r_[0, np.cumsum(lengths)].astype(np.int32 if len(nodes) < 2**31 else np.int64)
    node_count, tree = len(node_mask), population.tree_arrays
    reports = csr_array((np.ones(len(nodes), np.int32), nodes, indptr), (len(lengths), node_count))
    cases = reports[_build_case_mask(population, len(lengths))]
    reports_by_node, cases_by_node = reports.T.tocsr(), cases.T.tocsr()
    ones = np.ones(len(tree.overlaps), np.int32)
    overlaps = csr_array((ones, tree.overlaps, tree.overlap_indptr))
    sole_reports, sole_cases = _find_sole_drugs(population, len(lengths), node_mask)

    def count_shard(shard: int) -> tuple[Ints, Ints, int]:
        rows = np.arange(shard, node_count, _PAIR_SHARD_COUNT)
        n_exposed = reports_by_node[rows] @ reports - sole_reports[:, rows].T @ sole_reports
        n_exposed = n_exposed - n_exposed.multiply(overlaps[rows])
        n_cases = cases_by_node[rows] @ cases - sole_cases[:, rows].T @ sole_cases
        # Packing both counts into one integer keeps them aligned in the sparse matrix.
        high_bits = n_exposed.astype(np.int64).multiply(n_cases > 0) * 2**31
        packed = (high_bits + n_cases.multiply(n_exposed > 0)).tocoo()
        pair_exposed, pair_cases = np.divmod(packed.data[packed.col > rows[packed.row]], 2**31)
        return pair_exposed, pair_cases, int(n_exposed.nnz)

    shards = map_threads(count_shard, range(min(_PAIR_SHARD_COUNT, node_count)), threads)
    n_exposed, n_cases, ordered_pair_counts = zip(*shards, strict=True)
    return np.concatenate(n_exposed), np.concatenate(n_cases), sum(ordered_pair_counts) // 2


def _find_sole_drugs(
    population: Population, position_count: int, node_mask: Bools
) -> tuple[csr_array, csr_array]:
    """Return, for all reports and for the cases, the nodes that only one shared drug fills.

    Each shared drug of each report has a row. The report is exposed to no pair of a row's nodes.
    """
    forward = population.forward_index
    if not forward.is_shared.any():
        empty = csr_array((0, len(node_mask)), dtype=np.int32)
        return empty, empty
    drugs = forward.build_drug_matrix()[:position_count]
    lineage = csr_array(forward.build_lineage_matrix().multiply(node_mask), dtype=np.int32)
    positions, shared_drugs = drugs.multiply(forward.is_shared).nonzero()
    rows = csr_array(lineage[shared_drugs].multiply((drugs @ lineage == 1)[positions]))
    return rows, rows[np.isin(positions, population.case_positions)]


def _validate_cocktail_count(count: float, size: int) -> None:
    if not count:
        text = t"No report lists a cocktail of {size:count member}. Lower [[size]]."
        raise InputError("no_cocktails_of_size", text)
