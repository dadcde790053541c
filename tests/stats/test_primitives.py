import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from noxsift.stats.primitives import contains_sorted, count_trailing_zeros, hash_rows, popcount


@numba.njit
def count_bits_compiled(word):
    return popcount(word), count_trailing_zeros(word)


@numba.njit
def search_compiled(values, start, stop, target):
    return contains_sorted(values, start, stop, target)


@given(st.integers(1, 2**64 - 1))
def test_bit_counts_equal_those_of_the_binary_string(value):
    digits, word = f"{value:b}", np.uint64(value)
    expected = digits.count("1"), len(digits) - len(digits.rstrip("0"))
    assert count_bits_compiled(word) == (popcount(word), count_trailing_zeros(word)) == expected


def test_binary_search_equals_linear_search_in_every_range():
    values = np.array([1, 3, 3, 4, 8, 9])
    for start, stop, target in np.ndindex(7, 7, 11):
        if start <= stop:
            assert search_compiled(values, start, stop, target) == (target in values[start:stop])


def test_hashes_are_equal_exactly_for_equal_rows():
    rng = np.random.default_rng(0)
    numeric, indicators = rng.choice([-1.0, -0.0, 0.0, 1.0], (300, 2)), rng.random((300, 4)) < 0.3
    rows, hashes = np.hstack([numeric, indicators]), hash_rows(numeric, csr_array(indicators))
    np.testing.assert_array_equal(hashes[:, None] == hashes, (rows[:, None] == rows).all(axis=2))
