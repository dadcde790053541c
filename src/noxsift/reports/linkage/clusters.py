"""Joins matched reports into clusters, without chaining one patient to another."""

from collections.abc import Callable

import numpy as np

from noxsift.core.arrays import Bools, Ints
from noxsift.core.jit import jit
from noxsift.reports.linkage.records import CODE_COUNT, MISSING
from noxsift.reports.linkage.scoring import MIN_DECOY_GAP

_MAX_ROUNDS = 8


def merge_reports(first: Ints, second: Ints, is_forced: Bools, patients: Ints) -> Ints:
    """Join the pairs in order, and return the lowest index in each report's cluster.

    `patients` has each report's lowest age, highest age and sex. Unless it `is_forced`, a pair is
    skipped if its clusters conflict in these, or a report without an age could join two.
    """
    bounds = np.array(patients, np.int16, order="C")
    bounds[bounds[:, 1] == MISSING, 1] = CODE_COUNT - 1
    return _merge_reports(first.astype(np.int32), second.astype(np.int32), is_forced, bounds)


def build_star_clusters(
    first: Ints,
    second: Ints,
    is_forced: Bools,
    patients: Ints,
    is_similar: Callable[[Ints, Ints], Bools],
) -> Ints:
    """Like `merge_reports`, but each member must be paired with, or similar to, its cluster's head.

    The members that are not are clustered again among themselves.
    """
    indices = np.arange(len(patients), dtype=np.int32)
    heads = indices.copy()
    for _ in range(_MAX_ROUNDS):
        roots = merge_reports(first, second, is_forced, patients)
        is_pending = roots != indices
        for member, other in ((first, second), (second, first)):
            is_pending[member[roots[member] == other]] = False
        members = np.flatnonzero(is_pending)
        is_pending[members] = ~is_similar(members, roots[members])
        heads = np.where(is_pending | (roots == indices), heads, roots)
        is_open = is_pending[first] & is_pending[second]
        first, second, is_forced = first[is_open], second[is_open], is_forced[is_open]
        if not len(first):
            break
    return heads


@jit
def _merge_reports(first: Ints, second: Ints, is_forced: Bools, bounds: Ints) -> Ints:
    """Union-find. A root's row of `bounds` has its members' highest lower age, lowest upper age and
    known sex."""
    parents = np.arange(len(bounds)).astype(np.int32)
    for pair in range(len(first)):
        a, b = first[pair], second[pair]
        while parents[a] != a or parents[b] != b:
            parents[a], parents[b] = parents[parents[a]], parents[parents[b]]
            a, b = parents[a], parents[b]
        lower, upper = max(bounds[a, 0], bounds[b, 0]), min(bounds[a, 1], bounds[b, 1])
        # The sexes are 0 and 1, and -1 if unknown.
        if is_forced[pair] or (lower - upper < MIN_DECOY_GAP and bounds[a, 2] + bounds[b, 2] != 1):
            root = min(a, b)
            bounds[root, 2] = max(bounds[a, 2], bounds[b, 2])
            bounds[root, 0], bounds[root, 1], parents[max(a, b)] = lower, upper, root
    for index in range(len(parents)):
        parents[index] = parents[parents[index]]
    return parents
