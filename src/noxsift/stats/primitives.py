"""Integer primitives: bit counts and binary search for compiled loops, and row hashes."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, overload
from scipy.sparse import csr_array

from noxsift.core.arrays import Bits, Floats, Ints
from noxsift.core.jit import jit_inline


def popcount(word: np.uint64) -> int:
    """Count the set bits. In compiled code, this is one processor instruction."""
    return int(word).bit_count()


def count_trailing_zeros(word: np.uint64) -> int:
    """Return the index of the lowest set bit. `word` must not be zero."""
    return (int(word) & -int(word)).bit_length() - 1


def _define_ctpop(context: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, words: builder.ctpop(words[0])


def _define_cttz(context: Any, word: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, words: Any) -> Any:
        return builder.cttz(words[0], context.get_constant(types.boolean, True))

    return types.int64(types.uint64), generate_code


_ctpop: Any = intrinsic(_define_ctpop)
_cttz: Any = intrinsic(_define_cttz)
overload(popcount)(lambda word: lambda word: _ctpop(word))
overload(count_trailing_zeros)(lambda word: lambda word: _cttz(word))


@jit_inline
def contains_sorted(values: Ints, start: int, stop: int, target: int) -> bool:
    """Return whether the ascending `values[start:stop]` contain `target`, by binary search."""
    low, high = start, stop
    while low < high:
        middle = (low + high) // 2
        if values[middle] < target:
            low = middle + 1
        else:
            high = middle
    return bool(low < stop and values[low] == target)


def hash_rows(numeric: Floats, indicators: csr_array) -> Bits:
    """Hash each row of `numeric` and 0/1 `indicators`. Two rows collide once in about 10¹⁹."""
    hashes = np.zeros(len(numeric), np.uint64)
    for column in numeric.T:
        # Adding 0.0 turns −0.0 into 0.0.
        hashes ^= (column + 0.0).view(np.uint64)
        for _ in range(2):
            hashes ^= hashes >> np.uint64(32)
            hashes *= np.uint64(0x9E3779B97F4A7C15)
    keys = np.random.default_rng(0).integers(2**64, size=indicators.shape[1], dtype=np.uint64)
    cumulative_keys = np.r_[np.uint64(0), np.cumsum(keys[indicators.indices])]
    hashes += np.diff(cumulative_keys[indicators.indptr])
    return hashes
