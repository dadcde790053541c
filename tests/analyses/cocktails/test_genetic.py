import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.optimize import linear_sum_assignment

import noxsift as nx
from noxsift.analyses.cocktails.genetic.operators import (
    UNIFORMS_PER_COCKTAIL,
    OperatorConfig,
    create_next_generation,
)
from noxsift.analyses.cocktails.index.scoring import to_cocktail_list, to_cocktail_matrix
from noxsift.analyses.cocktails.index.tree_arrays import build_move_graph, build_tree_arrays
from tests.analyses.cocktails.brute_force import generate_dataset
from tests.analyses.cocktails.helpers import assert_raises_code
from tests.result_checks import assert_result_is_portable

SMALL_RUN = {"method": "genetic", "runs": 4, "population": 60, "generations": 40, "draws": 0}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return generate_dataset(8, tmp_path_factory.mktemp("dataset"), node_count=16, report_count=300)


@pytest.mark.parametrize("paper", [False, True])
def test_the_optimum_of_a_small_space_is_found(dataset, paper):
    expected = nx.cocktails(dataset.reports, all=True, top=3, draws=0).table
    actual = nx.cocktails(dataset.reports, top=3, paper=paper, **SMALL_RUN).table
    assert_frame_equal(actual, expected.with_columns(exact=False))


def test_a_custom_objective_is_maximized(dataset, tmp_path):
    def compute_objective(counts):
        case_proportion = counts.n_cases / counts.n_event
        return -abs(counts.n_exposed - 20) + case_proportion + len(counts.members) / 1000

    result = nx.cocktails(dataset.reports, objective=compute_objective, **SMALL_RUN)
    values = [
        -abs(dataset.find_exposed(members).sum() - 20)
        + n_cases / dataset.is_case.sum()
        + size / 1000
        for size in range(1, 5)
        for members in dataset.iter_cocktails(size)
        if (n_cases := dataset.count_cases(members)) >= 3
    ]
    assert result.table["objective"][0] == pytest.approx(max(values))
    assert_result_is_portable(result, tmp_path)


def test_a_custom_objective_needs_the_genetic_method_and_a_numeric_value(dataset):
    with assert_raises_code("option_not_applicable") as raised:
        nx.cocktails(dataset.reports, objective=lambda counts: counts.score)
    assert raised.value.parameter == "objective"
    with assert_raises_code("objective_not_numeric"):
        nx.cocktails(dataset.reports, objective=lambda counts: counts.members, **SMALL_RUN)


def test_fixed_members_are_kept_on_any_number_of_threads(dataset):
    drug = nx.cocktails(dataset.reports, all=True, draws=0).table["members"][0][0]
    serial, parallel = (
        nx.cocktails(dataset.reports, with_=drug, threads=count, **SMALL_RUN).table
        for count in (1, 2)
    )
    assert serial["members"].list.contains(drug).all()
    assert_frame_equal(serial, parallel)


def create_offspring(parents, fitness, crossover_rate=0.0, mutation_rate=0.0, subtree=None):
    codes = ["A01AA01", "A01AA02", "A02BC01", "C10AA01", "N02BA01"]
    tree = nx.read(pl.DataFrame({"atc": codes})).tree
    matrix = to_cocktail_matrix([tree.parse_cocktail(parent) for parent in parents] * 3000)
    matrix = np.pad(matrix, ((0, 0), (0, 1)), constant_values=-1)
    crossover_nodes = np.array([tree.require_node(subtree)] if subtree else [], np.int64)
    graph = build_move_graph(tree, np.ones(len(tree), bool))
    config = OperatorConfig(crossover_rate, mutation_rate, 0.5, crossover_nodes, graph)
    uniforms = np.random.default_rng(0).random((len(matrix), UNIFORMS_PER_COCKTAIL))
    fitness = np.tile(fitness, 3000) * 1.0
    children = create_next_generation(build_tree_arrays(tree), config, matrix, fitness, uniforms)
    return pl.Series([tree.format_label(child) for child in to_cocktail_list(children)])


def test_a_binary_tournament_selects_the_fitter_with_probability_three_quarters():
    assert (create_offspring(["A", "C"], [2, 1]) == "A").mean() == pytest.approx(0.75, abs=0.02)


def test_crossover_swaps_the_members_in_a_subtree():
    children = create_offspring(["A01AA01+C10", "A02+N02"], [1, 1], crossover_rate=1.0, subtree="A")
    assert set(children) == {"A01AA01+C10", "A02+N02", "A02+C10", "A01AA01+N02"}


def test_mutation_moves_adds_or_removes_a_member():
    children = create_offspring(["A01AA01+A02"], [1], mutation_rate=1.0)
    pairs = {child for child in children if child.count("+") == 1}
    assert pairs == {"A01AA01+A02", "A01AA+A02", "A01AA01+A02B"}
    # Half of the mutations change the size, and 1 − alpha / k of those remove a member.
    assert children.is_in(["A01AA01", "A02"]).mean() == pytest.approx(0.375, abs=0.03)
    assert "A01AA01+A02+N" in children


def test_distances_equal_scipys_assignment(dataset, tmp_path):
    cocktails = [
        members for size in range(1, 6) for members in list(dataset.iter_cocktails(size))[::23][:8]
    ]
    indel_cost = max(map(len, dataset.lineages.values())) / 2

    def compute_substitution_cost(first, second):
        first, second = dataset.lineages[first], dataset.lineages[second]
        return max(len(first), len(second)) - len(first & second)

    result = nx.distance(dataset.reports, cocktails=list(map(list, cocktails)))
    for first, second, distance, dissimilarity in result.table.rows():
        costs = np.array(
            [[compute_substitution_cost(a, b) for a in first.split("+")] for b in second.split("+")]
        )
        expected = costs[linear_sum_assignment(costs)].sum() + np.ptp(costs.shape) * indel_cost
        assert distance == expected
        assert dissimilarity == pytest.approx(expected / (sum(costs.shape) * indel_cost))
    assert_result_is_portable(result, tmp_path)


def test_the_map_separates_the_simulated_effects_and_names_them(shared):
    pytest.importorskip("umap")
    data = shared / "data/cocktails/simulated_d1.parquet"
    result = nx.cocktails(data, all=True, top=120, max_size=3, map=True, draws=0)
    clustered = result.table.drop_nulls("cluster")
    assert clustered.height > 100
    for (name,), rows in clustered.group_by("cluster_name"):
        assert {members[0][0] in "HJ" for members in rows["members"]} == {name[0] in "HJ"}
    assert "Similar cocktails" in result.to_html()
