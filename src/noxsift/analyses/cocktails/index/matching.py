"""Ensures that one substance never fills two members of a cocktail.

A drug with several ATC codes is in unrelated classes. A report is exposed to a cocktail of such
classes only if a bipartite matching gives each member a different drug of the report.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from noxsift.core.arrays import Bits, Ints
from noxsift.core.jit import jit_inline, jit_no_alloc
from noxsift.stats.primitives import count_trailing_zeros

MAX_MEMBERS = 32
MATCHING_WORDS = 3 * MAX_MEMBERS
"""The matching uses this many words at the end of a `buffer`."""


class SharedDrugs(NamedTuple):
    """The classes that have a reported drug in common with an unrelated class."""

    column: Ints
    """The index of each node among those classes, or −1."""
    shares_drug: NDArray[np.bool_]
    """Classes by classes."""
    contains: NDArray[np.bool_]
    """Classes by entries: the distinct drugs, with their routes, that are in any of the classes."""
    entry_indptr: Ints
    entries: Ints
    """CSR rows: the entries of each position."""


@jit_inline
def find_competing_members(shared: SharedDrugs, members: Ints) -> int:
    """Return a bit mask of the `members` that share a drug with another of them."""
    mask = 0
    for i in range(len(members) if len(shared.shares_drug) else 0):
        first = shared.column[members[i]]
        for j in range(i if first >= 0 else 0):
            second = shared.column[members[j]]
            if second >= 0 and shared.shares_drug[first, second]:
                mask |= 1 << i | 1 << j
    return mask


@jit_no_alloc
def match_members(
    shared: SharedDrugs, members: Ints, competing: int, position: int, buffer: Bits
) -> int:
    """Return the mask of the `competing` members in a maximum matching with a report's drugs.

    This is Kuhn's algorithm, with a breadth-first search for each augmenting path.
    """
    # For each member: the members that its drug could fill, and its predecessor on the path plus 1.
    options, predecessor = buffer[-2 * MAX_MEMBERS :], buffer[-MAX_MEMBERS:]
    columns, matched = buffer[-MATCHING_WORDS:], 0
    for j in range(len(members)):
        columns[j] = max(shared.column[members[j]], 0)
    for i in range(shared.entry_indptr[position], shared.entry_indptr[position + 1]):
        entry, drug_options = np.uint64(shared.entries[np.uint64(i)]), 0
        for j in range(len(members)):
            drug_options |= shared.contains[columns[j], entry] << j
        drug_options &= competing
        if not drug_options:
            continue
        for j in range(len(members)):
            predecessor[j] = 0
        visited = frontier = drug_options
        while frontier and not visited & ~matched:
            member = count_trailing_zeros(np.uint64(frontier))
            reached = int(np.int64(options[member])) & ~visited
            for j in range(len(members)):
                if reached >> j & 1:
                    predecessor[j] = member + 1
            visited, frontier = visited | reached, frontier & (frontier - 1) | reached
        if visited & ~matched:
            member = count_trailing_zeros(np.uint64(visited & ~matched))
            matched |= 1 << member
            if matched == competing:
                break
            while predecessor[member]:
                previous = int(np.int64(predecessor[member])) - 1
                options[member], member = options[previous], previous
            options[member] = drug_options
    return matched
