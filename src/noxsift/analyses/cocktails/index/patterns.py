"""Counts reports by exposure pattern: a bit mask whose bit j means exposure to member j.

A drug that could fill either of two members counts for the first.
"""

from dataclasses import dataclass

import numpy as np

from noxsift.analyses.cocktails.index.inverted_index import Cocktail, InvertedIndex, fill_bitset
from noxsift.analyses.cocktails.index.matching import (
    MATCHING_WORDS,
    find_competing_members,
    match_members,
)
from noxsift.analyses.cocktails.index.population import Population
from noxsift.core.arrays import Floats, Ints
from noxsift.core.jit import jit
from noxsift.stats.primitives import count_trailing_zeros

MAX_MODEL_MEMBERS = 6
"""The saturated model of a larger cocktail has over a hundred coefficients."""


@dataclass(frozen=True)
class PatternCounts:
    """The arrays have one entry for each combination of cell and pattern that has a report."""

    cell: Ints
    pattern: Ints
    n_reports: Ints
    n_cases: Ints
    pattern_count: int

    def sum_by_pattern(self, values: Ints | Floats) -> Floats:
        return np.asarray(np.bincount(self.pattern, values, self.pattern_count), float)


def count_patterns(
    population: Population, cocktail: Cocktail, cell: Ints, cell_sizes: Ints
) -> PatternCounts:
    """Cross the exposure patterns of `cocktail` with `cell`, the cell of each position."""
    members, case_cell = np.array(cocktail, np.int64), cell[population.case_positions]
    reports = _cross_tabulate(population.index, members, cell, len(cell_sizes))
    cases = _cross_tabulate(population.case_index, members, case_cell, len(cell_sizes))
    reports[:, 0] = cell_sizes - reports.sum(axis=1)
    cases[:, 0] = np.bincount(case_cell, minlength=len(cell_sizes)) - cases.sum(axis=1)
    entries = cells, patterns = np.nonzero(reports)
    return PatternCounts(cells, patterns, reports[entries], cases[entries], reports.shape[1])


def select_members(cocktail: Cocktail, pattern: int) -> Cocktail:
    return tuple(node for bit, node in enumerate(cocktail) if pattern >> bit & 1)


@jit
def _cross_tabulate(index: InvertedIndex, members: Ints, cell: Ints, cell_count: int) -> Ints:
    """Count reports by cell and pattern. The column of pattern 0 is left at zero."""
    bitsets = np.empty((len(members), index.bitsets.shape[1]), np.uint64)
    for j in range(len(members)):
        fill_bitset(index, members[j], bitsets[j])
    counts = np.zeros((cell_count, 1 << len(members)), np.int64)
    competing = find_competing_members(index.shared, members)
    buffer = np.empty(MATCHING_WORDS, np.uint64)
    for word in range(bitsets.shape[1]):
        union = np.uint64(0)
        for j in range(len(members)):
            union |= bitsets[j, word]
        while union:
            bit, pattern = count_trailing_zeros(union), 0
            for j in range(len(members)):
                pattern |= int((bitsets[j, word] >> np.uint64(bit)) & np.uint64(1)) << j
            if pattern & competing:
                matched = match_members(index.shared, members, competing, 64 * word + bit, buffer)
                pattern = pattern & ~competing | matched
            counts[cell[64 * word + bit], pattern] += 1
            union &= union - np.uint64(1)
    return counts
