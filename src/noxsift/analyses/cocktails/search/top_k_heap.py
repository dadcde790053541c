"""A top-k heap: the k best cocktails of one size, with the worst of them at the root."""

from typing import NamedTuple

import numpy as np

from noxsift.core.arrays import Floats, Ints
from noxsift.core.jit import jit_inline, jit_no_alloc


class TopKHeap(NamedTuple):
    """`members` and `scores` have k + 1 rows. The last holds a candidate for a full heap."""

    members: Ints
    scores: Floats
    length: Ints
    """One element: the number of rows in use."""
    depth: Ints
    """The depth of each node, which breaks ties."""


def allocate_heap(capacity: int, size: int, depth: Ints) -> TopKHeap:
    members = np.empty((capacity + 1, size), np.int64)
    return TopKHeap(members, np.empty(capacity + 1), np.zeros(1, np.int64), depth)


@jit_no_alloc
def push_top_k(heap: TopKHeap, members: Ints, score: float) -> float:
    """Insert a cocktail if it is among the best. Return the score that others must now reach."""
    capacity, length = len(heap.scores) - 1, heap.length[0]
    row = heap.members[length]
    for i in range(len(members)):
        j = i
        while j and row[j - 1] > members[i]:
            row[j] = row[j - 1]
            j -= 1
        row[j] = members[i]
    heap.scores[length] = score
    if length < capacity:
        heap.length[0] += 1
        current = length
        while current and _is_worse(heap, current, (current - 1) // 2):
            _swap_rows(heap, current, (current - 1) // 2)
            current = (current - 1) // 2
    else:
        current, worst = capacity, 0
        while worst < capacity and _is_worse(heap, worst, current):
            _swap_rows(heap, current, worst)
            current, worst = worst, 2 * worst + 1
            if worst + 1 < capacity and _is_worse(heap, worst + 1, worst):
                worst += 1
    return float(heap.scores[0]) if heap.length[0] == capacity else -np.inf


@jit_no_alloc
def _is_worse(heap: TopKHeap, a: int, b: int) -> bool:
    """Compare rows: a lower score is worse, then a smaller total depth, then a later code."""
    if heap.scores[a] != heap.scores[b]:
        return bool(heap.scores[a] < heap.scores[b])
    depth_difference = code_difference = 0
    for i in range(heap.members.shape[1]):
        depth_difference += heap.depth[heap.members[a, i]] - heap.depth[heap.members[b, i]]
        code_difference = code_difference or heap.members[a, i] - heap.members[b, i]
    return depth_difference < 0 or (depth_difference == 0 and code_difference > 0)


@jit_inline
def _swap_rows(heap: TopKHeap, a: int, b: int) -> None:
    heap.scores[a], heap.scores[b] = heap.scores[b], heap.scores[a]
    for i in range(heap.members.shape[1]):
        heap.members[a, i], heap.members[b, i] = heap.members[b, i], heap.members[a, i]
