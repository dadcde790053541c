import numba
import numpy as np
import pytest

from noxsift.stats.embeddings import esp
from noxsift.stats.embeddings.binary_vectors import (
    compute_similarity,
    compute_weighted_sums,
    pack_bits,
    unpack_bits,
)

UNIFORM_GRID = (np.arange(200_000) + 0.5) / 200_000


@numba.njit
def sample_items(tables, group, uniforms):
    return np.array([esp.sample_item(tables, group, uniform) for uniform in uniforms])


@numba.njit
def compute_mean_votes(weight, rate, uniforms):
    return np.array([esp.round_votes(weight, rate, uniform) for uniform in uniforms]).mean()


def get_tallies_in_bit_order(vectors):
    count, word_count = vectors.bits.shape
    return vectors.tallies.transpose(0, 2, 1).reshape(count, -1)[:, : 64 * word_count].astype(int)


def build_space(concept_count, dimensions, margin, rng):
    concepts, weights = np.arange(concept_count), np.ones(concept_count)
    return esp.EmbeddingSpace(
        esp.initialize_vectors(concept_count, dimensions, rng),
        esp.initialize_vectors(concept_count, dimensions, rng),
        esp.draw_random_bits(4, dimensions, rng),
        esp.build_alias_tables(concepts, concepts * 0, weights, concept_count),
        esp.build_alias_tables(concepts * 0, concepts, weights, 1),
        margin,
    )


def test_alias_sampling_follows_the_weights():
    groups, weights = np.array([1, 0, 1, 1, 0, 1]), np.array([5, 1, 0.2, 3, 9, 1.0])
    tables = esp.build_alias_tables(groups, np.arange(6), weights, 2)
    for group in (0, 1):
        counts = np.bincount(sample_items(tables, group, UNIFORM_GRID), minlength=6)
        expected = weights * (groups == group)
        assert counts / counts.sum() == pytest.approx(expected / expected.sum(), abs=1e-4)


@pytest.mark.parametrize("weight", [0.0, 0.002, 0.1, 0.5, 1.0])
@pytest.mark.parametrize("rate", [0.004, 1.0])
def test_rounding_of_votes_is_unbiased(weight, rate):
    expected = esp.VOTES_PER_UNIT * weight * rate
    assert compute_mean_votes(weight, rate, UNIFORM_GRID) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("margin", [1.0, 0.25])
def test_training_equals_the_method_on_unpacked_vectors(margin):
    rng = np.random.default_rng(0)
    space = build_space(6, 320, margin, rng)
    statements = rng.integers(0, [6, 2, 6], (300, 3)).astype(np.uint32)
    semantic, context = map(get_tallies_in_bit_order, (space.semantic, space.context))
    predicates, expected_error = unpack_bits(space.predicates).astype(bool), 0
    uniforms = np.random.default_rng(1).random((300, 2, 4, 2))
    for (first, predicate, second), draws in zip(statements, uniforms, strict=True):
        for inverse, (subject, true_object) in enumerate([(first, second), (second, first)]):
            relation = predicates[2 * predicate + inverse]
            query = (semantic[subject] > 0) ^ relation
            for index, (sampling_draw, rounding_draw) in enumerate(draws[inverse]):
                concept = int(6 * sampling_draw) if index else true_object
                if index and concept == true_object:
                    continue
                distance = np.mean(query != (context[concept] > 0))
                similarity = np.clip((1 - 2 * distance) / margin, 0, 1)
                weight = similarity if index else 1 - similarity
                votes = esp.round_votes.py_func(weight, 0.9, rounding_draw) * (-1 if index else 1)
                semantic[subject] += np.where((context[concept] > 0) ^ relation, votes, -votes)
                context[concept] += np.where(query, votes, -votes)
                expected_error += weight
    error = esp.train_batch(space, statements, 3, 0.9, np.random.default_rng(1))
    assert error == pytest.approx(expected_error)
    for vectors, expected in ((space.semantic, semantic), (space.context, context)):
        assert (get_tallies_in_bit_order(vectors) == expected).all()
        assert (unpack_bits(vectors.bits) == (expected > 0)).all()


def test_tallies_saturate_without_overflow():
    rng = np.random.default_rng(0)
    space = build_space(2, 128, 1.0, rng)
    for vectors in (space.semantic, space.context):
        vectors.tallies[:] = np.sign(vectors.tallies) * 32_630
    initial = get_tallies_in_bit_order(space.semantic)
    esp.train_batch(space, np.tile(np.array([0, 0, 1], np.uint32), (20, 1)), 0, 1.0, rng)
    change = np.abs(get_tallies_in_bit_order(space.semantic) - initial).max()
    assert 1000 < change <= 20 * esp.VOTES_PER_UNIT


def test_memory_estimate_equals_the_allocated_bytes():
    space = build_space(7, 320, 1.0, np.random.default_rng(0))
    expected = sum(array.nbytes for array in (*space.semantic, *space.context))
    assert esp.estimate_memory(7, 320) == expected


def test_packed_arithmetic_equals_unpacked():
    rng = np.random.default_rng(0)
    bits, weights = rng.integers(0, 2, (5, 192)), rng.normal(size=192)
    vectors, left, right = pack_bits(bits), np.array([0, 1, 4]), np.array([2, 1, 3])
    xor = bits[left] ^ bits[right]
    assert compute_weighted_sums(vectors, left, right, weights) == pytest.approx(xor @ weights)
    assert compute_similarity(vectors[left], vectors[right]) == pytest.approx(1 - 2 * xor.mean(1))
