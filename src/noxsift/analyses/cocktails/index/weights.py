"""The weight of each report, and the score that follows from a cocktail's total weight."""

from typing import NamedTuple

import numpy as np

from noxsift.core.arrays import Bits, Floats, Ints
from noxsift.core.jit import jit, jit_inline
from noxsift.stats.primitives import count_trailing_zeros, popcount
from noxsift.stats.tail_probabilities import compute_hypergeometric_score, compute_poisson_score

_MEMO_SLOTS_PER_CASE = 256
_MAX_MEMO_SLOTS = 2**19


class ReportWeights(NamedTuple):
    """Fixed-point weights. Integer sums do not depend on order, so equal cocktails tie exactly.

    Four arrays summarise each word of 64 positions, so that counting set bits bounds a total.
    """

    cell: Ints
    """The cell of each position. The reports of a cell have the same weight."""
    cell_weight: Ints
    word_minimum: Ints
    above_minimum: Bits
    """The positions whose weight exceeds `word_minimum`."""
    word_increment: Ints
    above_increment: Bits
    """The positions whose weight is at least `word_minimum + word_increment`."""
    unit: float
    """Expected cases per unit of weight, or 0 if every weight is 1."""
    n_cases: int
    total: int
    memo: Bits
    """A hash table of lower bounds on cocktails' totals. Its length is a power of two."""


def build_unit_weights(cell: Ints, cell_count: int, n_cases: int) -> ReportWeights:
    """Give every report the weight 1, for the crude (hypergeometric) score."""
    word_count = (len(cell) + 63) // 64
    empty = np.zeros(word_count, np.uint64)
    summary = (np.ones(word_count, np.int64), empty, np.zeros(word_count, np.int64), empty)
    ones = np.ones(cell_count, np.int64)
    return ReportWeights(cell, ones, *summary, 0.0, n_cases, len(cell), _allocate_memo(n_cases))


def build_risk_weights(risk: Floats, cell: Ints, cell_sizes: Ints, n_cases: int) -> ReportWeights:
    """Weight every report by the `risk` of its cell, for the adjusted (Poisson) score."""
    unit = max(float(risk @ cell_sizes), 1.0) / 2**60
    cell_weight = np.ceil(risk / unit).astype(np.int64)
    total, summary = int(cell_weight @ cell_sizes), _summarize_words(cell, cell_weight)
    return ReportWeights(cell, cell_weight, *summary, unit, n_cases, total, _allocate_memo(n_cases))


def copy_memo(source: ReportWeights, target: ReportWeights) -> None:
    """Copy the bounds, scaled by the smallest ratio of a `target` weight to a `source` weight."""
    checksums, totals = source.memo.T
    target.memo[:, 1] = totals * min(compute_min_ratio(target, source) * (1 - 1e-9), 1.0)
    target.memo[:, 0] = checksums ^ totals ^ target.memo[:, 1]


@jit_inline
def get_weight(weights: ReportWeights, position: int) -> int:
    return int(weights.cell_weight[np.uint64(weights.cell[np.uint64(position)])])


@jit_inline
def compute_score(weights: ReportWeights, n_cases: int, total: int) -> float:
    """Score a cocktail from its number of cases and the total weight of its exposed reports."""
    if weights.unit > 0:
        return compute_poisson_score(float(n_cases), total * weights.unit)
    n_exposed = min(max(total, n_cases), weights.total - weights.n_cases + n_cases)
    return compute_hypergeometric_score(
        float(n_cases), float(n_exposed), float(weights.n_cases), float(weights.total)
    )


def _allocate_memo(n_cases: int) -> Bits:
    slot_count = min(_MEMO_SLOTS_PER_CASE << n_cases.bit_length(), _MAX_MEMO_SLOTS)
    return np.zeros((slot_count, 2), np.uint64)


@jit
def _summarize_words(cell: Ints, cell_weight: Ints) -> tuple[Ints, Bits, Ints, Bits]:
    """Choose for each word the increment that accounts for the most weight above its minimum."""
    word_count = (len(cell) + 63) // 64
    minimum, above_minimum = np.empty(word_count, np.int64), np.zeros(word_count, np.uint64)
    increment, above_increment = np.zeros(word_count, np.int64), np.zeros(word_count, np.uint64)
    # The weights and bit masks of a word's cells, in descending order by insertion sort.
    levels, masks = np.empty(64, np.int64), np.empty(64, np.uint64)
    for word in range(word_count):
        block, level_count = cell[64 * word : 64 * word + 64], 0
        remaining = ~np.uint64(0) >> np.uint64(64 - len(block))
        while remaining:
            current = block[count_trailing_zeros(remaining)]
            mask, i = _build_equality_mask(block, current), level_count
            while i and levels[i - 1] < cell_weight[current]:
                levels[i], masks[i] = levels[i - 1], masks[i - 1]
                i -= 1
            levels[i], masks[i] = cell_weight[current], mask
            remaining ^= mask
            level_count += 1
        minimum[word], best_gain = levels[level_count - 1], 0
        for i in range(level_count):
            difference = levels[i] - minimum[word]
            if difference > 0:
                above_minimum[word] |= masks[i]
                if difference * popcount(above_minimum[word]) > best_gain:
                    best_gain = difference * popcount(above_minimum[word])
                    increment[word], above_increment[word] = difference, above_minimum[word]
    return minimum, above_minimum, increment, above_increment


@jit_inline
def _build_equality_mask(block: Ints, value: int) -> np.uint64:
    mask = np.uint64(0)
    for bit in range(len(block)):
        mask |= np.uint64(block[bit] == value) << np.uint64(bit)
    return mask


@jit
def compute_min_ratio(new: ReportWeights, old: ReportWeights) -> float:
    """Return a lower bound on the ratio of any position's `new` weight to its `old` weight."""
    ratio = np.inf
    for word in range(len(new.word_minimum)):
        # Only positions above the old minimum can have a smaller ratio than the two minima.
        if new.word_minimum[word] < ratio * old.word_minimum[word]:
            ratio = new.word_minimum[word] / old.word_minimum[word]
        remaining = old.above_minimum[word]
        while remaining:
            position = 64 * word + count_trailing_zeros(remaining)
            if get_weight(new, position) < ratio * get_weight(old, position):
                ratio = get_weight(new, position) / get_weight(old, position)
            remaining &= remaining - np.uint64(1)
    return ratio
