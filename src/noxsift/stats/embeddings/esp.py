"""Embedding of Semantic Predications: binary vectors trained with negative sampling.

Each bit has a 16-bit tally of votes, and is set while its tally is positive.

References
----------
Cohen and Widdows (2017), Journal of Biomedical Informatics 68:150-166.
"""

from typing import NamedTuple

import numpy as np

from noxsift.core.arrays import Bits, Floats, Ints
from noxsift.core.jit import jit, jit_inline
from noxsift.stats.embeddings.binary_vectors import WORD_BITS
from noxsift.stats.primitives import popcount

VOTES_PER_UNIT = 128
"""The votes for a weight of 1 at a learning rate of 1."""
_MAX_INITIAL_TALLY = 256
_MAX_TALLY = np.iinfo(np.int16).max - VOTES_PER_UNIT - 1
_MIN_WEIGHT = 0.125
_PLANES = 16


class TalliedVectors(NamedTuple):
    """Binary vectors with their tallies.

    `tallies[v, b, i]` belongs to bit b of the i-th 16-bit lane of vector v. In this layout, one
    SIMD instruction updates the same bit of many lanes.
    """

    bits: Bits
    tallies: Ints


class AliasTables(NamedTuple):
    """Concatenated discrete distributions, for sampling in constant time by the alias method."""

    indptr: Ints
    items: Ints
    thresholds: Floats
    aliases: Ints


class EmbeddingSpace(NamedTuple):
    """The state that training reads and updates."""

    semantic: TalliedVectors
    context: TalliedVectors
    predicates: Bits
    """Row 2p is predicate p, and row 2p + 1 is its inverse."""
    concept_pools: AliasTables
    """For each concept, the pools from which its negative samples are drawn."""
    pool_concepts: AliasTables
    """For each pool, its concepts."""
    margin: float
    """The similarity at which a statement has no error. The published method uses 1."""


def estimate_memory(concept_count: int, dimensions: int) -> int:
    """Return the bytes of the semantic and context vectors and their tallies."""
    return 2 * concept_count * (dimensions // 8 + 2 * _PLANES * _count_lanes(dimensions))


def draw_random_bits(count: int, dimensions: int, rng: np.random.Generator) -> Bits:
    return rng.integers(0, 2**WORD_BITS, (count, dimensions // WORD_BITS), dtype=np.uint64)


def initialize_vectors(count: int, dimensions: int, rng: np.random.Generator) -> TalliedVectors:
    """Draw random vectors, with tallies of random magnitude and matching sign."""
    tallies = np.zeros((count, _PLANES, _count_lanes(dimensions)), np.int16)
    vectors = TalliedVectors(draw_random_bits(count, dimensions, rng), tallies)
    # Each vector reads its magnitudes at a random offset in one shared array.
    magnitudes = rng.integers(1, _MAX_INITIAL_TALLY, 2**16 + dimensions, dtype=np.int16)
    _initialize_tallies(vectors, magnitudes, rng.integers(0, 2**16, count))
    return vectors


def build_alias_tables(groups: Ints, items: Ints, weights: Floats, group_count: int) -> AliasTables:
    """Build a distribution for each group, over its `items` in proportion to their `weights`."""
    order = np.argsort(groups, kind="stable")
    indptr = np.searchsorted(groups[order], np.arange(group_count + 1))
    thresholds, alias_indices = _compute_aliases(indptr, weights[order].astype(float))
    sorted_items = items[order].astype(np.int32)
    return AliasTables(indptr, sorted_items, thresholds, sorted_items[alias_indices])


def train_batch(
    space: EmbeddingSpace,
    statements: Ints,
    negative_count: int,
    learning_rate: float,
    rng: np.random.Generator,
) -> float:
    """Update `space` in place so that S(subject) XOR P(predicate) approaches C(object).

    Threads may share `space` without locks, as in Hogwild: collisions are rare, and a lost update
    is harmless.

    Parameters
    ----------
    statements
        Rows of subject, predicate and object. Each is trained in both directions.
    negative_count
        The negative samples for each statement and direction.

    Returns
    -------
    The summed error: 1 − similarity for a true object, and the similarity for a negative sample.
    """
    uniforms = rng.random((len(statements), 2, negative_count + 1, 2))
    lanes = np.zeros((3, space.semantic.tallies.shape[2]), np.uint16)
    return _run_training(space, statements, learning_rate, uniforms, lanes)


def _count_lanes(dimensions: int) -> int:
    """Count a vector's 16-bit lanes, padded to a multiple of 32 for SIMD."""
    return -(-dimensions // (_PLANES * 32)) * 32


@jit
def _initialize_tallies(vectors: TalliedVectors, magnitudes: Ints, offsets: Ints) -> None:
    for row in range(len(offsets)):
        lanes = vectors.bits[row].view(np.uint16)
        for plane in range(_PLANES):
            tallies = vectors.tallies[row, plane]
            window = magnitudes[offsets[row] + plane * len(lanes) :]
            for i in range(len(lanes)):
                tallies[i] = window[i] if lanes[i] & (1 << plane) else -window[i]


@jit
def _compute_aliases(indptr: Ints, weights: Floats) -> tuple[Floats, Ints]:
    """Run Vose's algorithm on each group, overwriting `weights`."""
    thresholds, aliases = np.ones(len(weights)), np.arange(len(weights))
    for group in range(len(indptr) - 1):
        start, stop = indptr[group], indptr[group + 1]
        weights[start:stop] *= (stop - start) / weights[start:stop].sum()
        underfull = [i for i in range(start, stop) if weights[i] < 1]
        overfull = [i for i in range(start, stop) if weights[i] >= 1]
        while underfull and overfull:
            small, large = underfull.pop(), overfull[-1]
            thresholds[small], aliases[small] = weights[small], large
            weights[large] -= 1 - weights[small]
            if weights[large] < 1:
                underfull.append(overfull.pop())
    return thresholds, aliases


@jit_inline
def sample_item(tables: AliasTables, group: int, uniform: float) -> int:
    """Sample one item of `group`, given `uniform` in [0, 1)."""
    position = uniform * (tables.indptr[group + 1] - tables.indptr[group])
    slot = tables.indptr[group] + int(position)
    is_primary = position - int(position) < tables.thresholds[slot]
    return int(tables.items[slot] if is_primary else tables.aliases[slot])


@jit_inline
def round_votes(weight: float, learning_rate: float, uniform: float) -> int:
    """Round `VOTES_PER_UNIT × learning_rate × weight` stochastically, without bias.

    A weight below `_MIN_WEIGHT` becomes either that or 0. Most negative samples have such a
    weight, so they need no pass over their tallies.
    """
    if weight < _MIN_WEIGHT:
        probability = weight / _MIN_WEIGHT
        if uniform >= probability:
            return 0
        weight, uniform = _MIN_WEIGHT, uniform / probability
    return int(VOTES_PER_UNIT * learning_rate * weight + uniform)


@jit_inline
def _add_votes(tallies: Ints, target: Ints, votes: int, out: Ints) -> None:
    """Move `tallies` toward `target` (away, if `votes` < 0), and write their bits to `out`."""
    increment, decrement = np.int16(votes), np.int16(-votes)
    high, low = np.int16(_MAX_TALLY), np.int16(-_MAX_TALLY)
    for i in range(len(out)):
        out[i] = 0
    for plane in range(_PLANES):
        row, mask = tallies[plane], np.uint16(1 << plane)
        for i in range(len(row)):
            tally = np.int16(row[i] + (increment if np.uint16(target[i] & mask) else decrement))
            tally = min(max(tally, low), high)
            row[i] = tally
            out[i] |= mask if tally > 0 else np.uint16(0)


@jit_inline
def _copy_words(target: Bits, source: Bits) -> None:
    for word in range(len(target)):
        target[word] = source[word]


@jit_inline
def _compute_nnhd(first: Bits, second: Bits) -> float:
    """Compute the paper's NNHD, a similarity: max(0, 1 − 2 × Hamming distance / bits)."""
    distance = 0
    for word in range(len(second)):
        distance += popcount(first[word] ^ second[word])
    return max(0.0, 1 - 2 * distance / (WORD_BITS * len(second)))


@jit_inline
def _bind_vectors(first: Bits, second: Bits, out: Bits) -> None:
    for word in range(len(first)):
        out[word] = first[word] ^ second[word]


@jit
def _run_training(
    space: EmbeddingSpace, statements: Ints, rate: float, uniforms: Floats, lanes: Ints
) -> float:
    """Enter from Python, which cannot call `_train_statements`."""
    return _train_statements(space, statements, rate, uniforms, lanes, lanes.view(np.uint64))


@jit_inline
def _train_statements(
    space: EmbeddingSpace, statements: Ints, rate: float, uniforms: Floats, lanes: Ints, words: Bits
) -> float:
    """Train on each statement. `lanes` and `words` are views of the same three buffers."""
    semantic, context = space.semantic, space.context
    error = 0.0
    for row in range(len(statements)):
        for inverse in range(2):
            subject, true_object = statements[row, 2 * inverse], statements[row, 2 - 2 * inverse]
            subject_bits, draws = semantic.bits[subject], uniforms[row, inverse]
            predicate = space.predicates[2 * statements[row, 1] + inverse]
            _bind_vectors(subject_bits, predicate, words[0])
            pool = sample_item(space.concept_pools, true_object, draws[0, 0])
            # Sample 0 is the true object, and the others are negative samples.
            for i in range(len(draws)):
                concept = sample_item(space.pool_concepts, pool, draws[i, 0]) if i else true_object
                if i and concept == true_object:
                    continue
                context_bits = context.bits[concept]
                similarity = min(1.0, _compute_nnhd(words[0], context_bits) / space.margin)
                weight = similarity if i else 1 - similarity
                error += weight
                votes = round_votes(weight, rate, draws[i, 1]) * (-1 if i else 1)
                if votes:
                    _bind_vectors(context_bits, predicate, words[1])
                    _add_votes(semantic.tallies[subject], lanes[1], votes, lanes[2])
                    _copy_words(subject_bits, words[2])
                    _add_votes(context.tallies[concept], lanes[0], votes, lanes[2])
                    _copy_words(context_bits, words[2])
    return error
