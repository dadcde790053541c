"""Data squashing: cells with equal counts and similar expected counts become one weighted cell.

References
----------
DuMouchel and Pregibon (2001), Proceedings of KDD 2001:67-76.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from noxsift.core.arrays import Floats, Ints
from noxsift.core.jit import jit
from noxsift.core.parallel import map_chunks

FINE_BITS, COARSE_BITS = 5, 1
"""Each doubling of the expected count has 2 ** bits bins."""
_OCTAVES = 80
_COUNT_LIMIT = 256
# Moves round numbers away from the bin edges, where rounding error would decide their bin.
_EDGE_OFFSET = 1.0123456789


class WeightedCells(NamedTuple):
    counts: Floats
    expected: Floats
    weights: Floats
    """The number of cells that each entry represents."""


def concatenate_cells(*parts: WeightedCells) -> WeightedCells:
    return WeightedCells(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


def squash_cells(cells: WeightedCells, bits: int) -> WeightedCells:
    """Replace each bin by one cell at its mean. The few cells with large counts are unchanged."""
    is_small = cells.counts < _COUNT_LIMIT
    totals = np.zeros((int(cells.counts.max(initial=0, where=is_small)) + 1, _OCTAVES << bits, 2))
    _accumulate_cells(totals, *cells, bits)
    large = np.flatnonzero(~is_small)
    return concatenate_cells(_extract_cells(totals), WeightedCells(*(c[large] for c in cells)))


class EmptyCellHistogram:
    """Squashes the cells with no report: add all cells, then subtract those that have one."""

    def __init__(self) -> None:
        self._totals = np.zeros((1, _OCTAVES << FINE_BITS, 2))

    def add_matrix_product(self, left: csr_array, right: Floats, threads: int | None) -> None:
        """Add each element of `left @ right` (drugs by strata, strata by events) as a cell."""
        # Most drugs and events are rare and share their margins, which a projection detects.
        projection = np.sqrt(np.arange(len(right)) + np.pi)
        rows, row_weights = _find_distinct(left @ projection)
        columns, column_weights = _find_distinct(projection @ right)
        left, right = left[rows], np.ascontiguousarray(right[:, columns])

        def accumulate_chunk(chunk: slice) -> Floats:
            totals = np.zeros_like(self._totals)
            _accumulate_grid(totals[0], left[chunk] @ right, row_weights[chunk], column_weights)
            return totals

        chunk_size = max(1, 2**20 // max(1, len(columns)))
        self._totals += sum(map_chunks(accumulate_chunk, len(rows), threads, chunk_size))

    def add_cells(self, expected: Floats, weight: float = 1.0) -> None:
        """Add a cell for each `expected` count. A `weight` of −1 subtracts them."""
        weights = np.full(1, weight), np.ones(len(expected))
        _accumulate_grid(self._totals[0], expected[None], *weights)

    def to_cells(self) -> WeightedCells:
        return _extract_cells(self._totals)


def _find_distinct(keys: Floats) -> tuple[Ints, Floats]:
    _, indices, counts = np.unique(keys, return_index=True, return_counts=True)
    return indices, counts.astype(float)


def _extract_cells(totals: Floats) -> WeightedCells:
    """Convert `totals[count, bin]`, which holds Σ weight and Σ weight × expected."""
    counts, bins = np.nonzero((totals[..., 0] > 0.5) & (totals[..., 1] > 0))
    weights, sums = totals[counts, bins].T
    return WeightedCells(counts.astype(float), sums / weights, weights.copy())


@jit
def _find_bin(expected: float, bits: int) -> int:
    """Approximate log2 by the float's exponent and the leading `bits` of its mantissa."""
    leading = np.float64(expected * _EDGE_OFFSET).view(np.int64) >> (52 - bits)
    return min(max(int(leading) - ((1023 - _OCTAVES // 2) << bits), 0), (_OCTAVES << bits) - 1)


@jit
def _accumulate_cells(
    totals: Floats, counts: Floats, expected: Floats, weights: Floats, bits: int
) -> None:
    for i in range(len(counts)):
        if counts[i] < _COUNT_LIMIT:
            row, column = int(counts[i]), _find_bin(expected[i], bits)
            totals[row, column, 0] += weights[i]
            totals[row, column, 1] += weights[i] * expected[i]


@jit
def _accumulate_grid(
    totals: Floats, grid: Floats, row_weights: Floats, column_weights: Floats
) -> None:
    for i in range(grid.shape[0]):
        for j in range(grid.shape[1]):
            if grid[i, j] > 0:
                index, weight = _find_bin(grid[i, j], FINE_BITS), row_weights[i] * column_weights[j]
                totals[index, 0] += weight
                totals[index, 1] += weight * grid[i, j]
