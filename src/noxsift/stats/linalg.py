"""In-place linear algebra for compiled loops.

BLAS and LAPACK would compile more slowly, allocate, and start threads of their own.
"""

import math

from noxsift.core.arrays import Floats
from noxsift.core.jit import jit_inline, jit_no_alloc


@jit_no_alloc
def dot(left: Floats, right: Floats) -> float:
    """Compute the inner product over the length of `left`; `right` may be longer."""
    # Four independent accumulators hide the latency of each addition.
    a = b = c = d = 0.0
    for block in range(len(left) // 4):
        a += left[4 * block] * right[4 * block]
        b += left[4 * block + 1] * right[4 * block + 1]
        c += left[4 * block + 2] * right[4 * block + 2]
        d += left[4 * block + 3] * right[4 * block + 3]
    for i in range(len(left) // 4 * 4, len(left)):
        a += left[i] * right[i]
    return (a + b) + (c + d)


@jit_no_alloc
def add_scaled(target: Floats, factor: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@jit_no_alloc
def copy_into(target: Floats, source: Floats) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@jit_inline
def _subtract_dot(value: float, left: Floats, right: Floats, is_small: bool) -> float:
    if not is_small:
        return value - dot(left, right)
    for i in range(len(left)):
        value -= left[i] * right[i]
    return value


@jit_no_alloc
def factorize_cholesky(matrix: Floats, size: int, is_small: bool = False) -> None:
    """Replace the lower triangle of `matrix[:size, :size]` by L, where L Lᵀ is that block.

    `is_small` replaces the unrolled `dot` by a plain loop, which is faster for a few rows.
    """
    for i in range(size):
        row = matrix[i]
        solve_lower(matrix, row[:i], is_small)
        row[i] = math.sqrt(_subtract_dot(row[i], row[:i], row, is_small))


@jit_inline
def solve_lower(cholesky: Floats, vector: Floats, is_small: bool = False) -> None:
    """Replace `vector` by L⁻¹ `vector`, by forward substitution."""
    for i in range(len(vector)):
        vector[i] = _subtract_dot(vector[i], vector[:i], cholesky[i], is_small) / cholesky[i, i]


@jit_no_alloc
def solve_upper(cholesky: Floats, vector: Floats) -> None:
    """Replace `vector` by L⁻ᵀ `vector`, by back substitution."""
    for i in range(len(vector) - 1, -1, -1):
        vector[i] /= cholesky[i, i]
        add_scaled(vector[:i], -vector[i], cholesky[i])
