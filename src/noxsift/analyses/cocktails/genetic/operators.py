"""One generation of the genetic algorithm: tournament selection, crossover and mutation."""

from typing import NamedTuple

import numpy as np

from noxsift.analyses.cocktails.index.counting import count_members
from noxsift.analyses.cocktails.index.tree_arrays import (
    MoveGraph,
    TreeArrays,
    choose_index,
    choose_neighbor,
    is_valid_cocktail,
)
from noxsift.core.arrays import Floats, Ints
from noxsift.core.jit import jit, jit_inline

UNIFORMS_PER_COCKTAIL = 10


class OperatorConfig(NamedTuple):
    """The first three fields are those of `GeneticSettings`."""

    crossover_rate: float
    mutation_rate: float
    alpha: float
    crossover_nodes: Ints
    """The roots of the subtrees to swap. If empty, a member or one of its ancestors is used."""
    graph: MoveGraph


@jit
def create_next_generation(
    tree: TreeArrays, config: OperatorConfig, parents: Ints, fitness: Floats, uniforms: Floats
) -> Ints:
    """`uniforms` has `UNIFORMS_PER_COCKTAIL` draws for each row of `parents`."""
    count, width = parents.shape
    children, buffer = np.empty((count, width), np.int64), np.empty((2, 2 * width + 1), np.int64)
    for i in range(count):
        a, b = choose_index(count, uniforms[i, 0]), choose_index(count, uniforms[i, 1])
        winner = a if fitness[a] >= fitness[b] else b
        _assign_members(children[i], parents[winner, : count_members(parents[winner])])
    for i in range(0, count - 1, 2):
        if uniforms[i, 2] < config.crossover_rate:
            donor = children[i + (uniforms[i + 1, 2] < 0.5)]
            root = _choose_subtree(tree, config, donor, uniforms[i, 3:5])
            _swap_subtree(tree, children[i], children[i + 1], root, buffer)
    for i in range(count):
        if uniforms[i, 5] < config.mutation_rate:
            _mutate(tree, config.graph, config.alpha, children[i], uniforms[i, 6:], buffer[0])
    return children


@jit_inline
def _choose_subtree(tree: TreeArrays, config: OperatorConfig, row: Ints, uniforms: Floats) -> int:
    if len(config.crossover_nodes):
        return int(config.crossover_nodes[choose_index(len(config.crossover_nodes), uniforms[0])])
    node = row[choose_index(count_members(row), uniforms[0])]
    for _ in range(choose_index(tree.depth[node], uniforms[1])):
        node = tree.parent[node]
    return int(node)


@jit_inline
def _swap_subtree(tree: TreeArrays, first: Ints, second: Ints, root: int, buffer: Ints) -> None:
    """Swap the members that descend from `root`. A row that would become invalid is unchanged."""
    first_size = second_size = 0
    for side in range(2):
        row = second if side else first
        for node in row[: count_members(row)]:
            ancestor = node
            while ancestor >= 0 and ancestor != root:
                ancestor = tree.parent[ancestor]
            if (ancestor == root) == (side == 1):
                buffer[0, first_size] = node
                first_size += 1
            else:
                buffer[1, second_size] = node
                second_size += 1
    _assign_if_valid(tree, first, buffer[0, :first_size])
    _assign_if_valid(tree, second, buffer[1, :second_size])


@jit_inline
def _mutate(
    tree: TreeArrays, graph: MoveGraph, alpha: float, row: Ints, uniforms: Floats, buffer: Ints
) -> None:
    """Move a member to a neighbouring node, add a member, or remove one."""
    size = count_members(row)
    _assign_members(buffer, row[:size])
    j = choose_index(size, uniforms[0])
    if uniforms[1] < 0.5:
        buffer[j] = choose_neighbor(graph, row[j], uniforms[2])
    elif uniforms[2] < alpha / size:
        buffer[size] = graph.nodes[choose_index(len(graph.nodes), uniforms[3])]
        size += 1
    else:
        size -= 1
        buffer[j] = buffer[size]
    _assign_if_valid(tree, row, buffer[:size])


@jit_inline
def _assign_if_valid(tree: TreeArrays, row: Ints, members: Ints) -> None:
    if len(members) <= len(row) and is_valid_cocktail(tree, members):
        _assign_members(row, members)


@jit_inline
def _assign_members(row: Ints, members: Ints) -> None:
    for j in range(len(row)):
        row[j] = members[j] if j < len(members) else -1
