"""The paper's edit distance between cocktails, solved exactly as an assignment problem.

A substitution costs the longer of the two nodes' paths to their lowest common ancestor. An
insertion or deletion costs half the depth of the tree.
"""

import numpy as np

from noxsift.analyses.cocktails.index.counting import count_members
from noxsift.analyses.cocktails.index.tree_arrays import TreeArrays
from noxsift.core.arrays import Floats, Ints
from noxsift.core.jit import jit, jit_inline

MAX_PAIRWISE_COCKTAILS = 5000
_INFINITE_COST = 2**30


def compute_distances(tree: TreeArrays, cocktails: Ints) -> tuple[Floats, Floats]:
    """Return the distance matrix, and the dissimilarities: distances scaled to [0, 1] by size."""
    sizes, indel_cost = (cocktails >= 0).sum(axis=1), tree.depth.max() / 2
    indel_costs = indel_cost * np.abs(sizes[:, None] - sizes)
    distance = _compute_assignment_costs(tree, cocktails) + indel_costs
    return distance, distance / (indel_cost * (sizes[:, None] + sizes))


@jit
def _compute_assignment_costs(tree: TreeArrays, cocktails: Ints) -> Ints:
    """For each pair, match every member of the smaller cocktail to one of the larger.

    That is optimal, because a substitution never costs more than a deletion and an insertion.
    """
    count, width = cocktails.shape
    costs = np.zeros((count, count), np.int32)
    best, cost = np.empty(1 << width, np.int64), np.empty(width, np.int64)
    for i in range(count):
        first = cocktails[i, : count_members(cocktails[i])]
        for j in range(i):
            second = cocktails[j, : count_members(cocktails[j])]
            if len(first) <= len(second):
                costs[i, j] = costs[j, i] = _solve_assignment(tree, first, second, best, cost)
            else:
                costs[i, j] = costs[j, i] = _solve_assignment(tree, second, first, best, cost)
    return costs


@jit_inline
def _solve_assignment(tree: TreeArrays, smaller: Ints, larger: Ints, best: Ints, cost: Ints) -> int:
    """Use dynamic programming: `best[s]` matches the subset s of `smaller` to `larger` so far."""
    full_set = (1 << len(smaller)) - 1
    for subset in range(full_set + 1):
        best[subset] = _INFINITE_COST * (subset > 0)
    for node in larger:
        for k in range(len(smaller)):
            cost[k] = _compute_substitution_cost(tree, smaller[k], node)
        for subset in range(full_set, 0, -1):
            minimum = best[subset]
            for k in range(len(smaller)):
                # If k is not in the subset, the sum is at least `minimum`, so no branch is needed.
                minimum = min(minimum, best[subset & ~(1 << k)] + cost[k])
            best[subset] = minimum
    return int(best[full_set])


@jit_inline
def _compute_substitution_cost(tree: TreeArrays, a: int, b: int) -> int:
    max_depth = max(tree.depth[a], tree.depth[b])
    if tree.component[a] != tree.component[b]:
        return int(max_depth)
    while a != b and a >= 0 and b >= 0:
        if tree.depth[a] >= tree.depth[b]:
            a = tree.parent[a]
        else:
            b = tree.parent[b]
    return int(max_depth - tree.depth[a] if a == b else max_depth)
