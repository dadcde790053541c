from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import poisson

import noxsift as nx
from noxsift.analyses.cocktails.index import inverted_index
from noxsift.analyses.cocktails.index.baseline import fit_baseline
from noxsift.analyses.cocktails.index.patterns import count_patterns
from noxsift.analyses.cocktails.index.population import get_population
from noxsift.analyses.cocktails.index.weights import build_risk_weights, copy_memo
from noxsift.analyses.cocktails.search import exact
from noxsift.analyses.cocktails.settings import CocktailSettings
from tests.analyses.cocktails.brute_force import generate_atc_dataset, generate_dataset

seeds = st.integers(0, 10**6)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("datasets")


@pytest.fixture(
    scope="module", params=[0, 0.15, 2], ids=["bitsets", "mixed", "postings"], autouse=True
)
def index_representation(request):
    with (
        patch.object(inverted_index, "_MIN_BITSET_DENSITY", request.param),
        patch.object(exact, "_MIN_ENTRIES_FOR_SHARDS", 300),
    ):
        yield


def list_candidates(dataset, max_size, min_cases, fixed=()):
    return [
        members
        for size in range(1, max_size + 1)
        for members in dataset.iter_cocktails(size)
        if set(fixed) <= set(members) and dataset.count_cases(members) >= min_cases
    ]


def create_search(dataset, **options):
    search_settings = CocktailSettings(**options)
    return exact.build_search(get_population(dataset.reports, search_settings), search_settings)


@settings(max_examples=20)
@given(seeds, st.integers(1, 4), st.integers(1, 3), st.sampled_from([0, 0.9, 2.1]), st.booleans())
def test_the_ranking_equals_brute_force(
    directory, seed, max_size, min_cases, min_score, has_groups
):
    dataset = generate_dataset(seed, directory, has_groups=has_groups)
    assert_ranking_equals_brute_force(dataset, max_size, min_cases, min_score)


@settings(max_examples=8)
@given(seeds, st.integers(2, 4), st.integers(1, 3), st.sampled_from([0, 0.9]))
def test_the_ranking_equals_brute_force_with_several_codes(
    directory, seed, max_size, min_cases, min_score
):
    dataset = generate_atc_dataset(seed, directory)
    assert_ranking_equals_brute_force(dataset, max_size, min_cases, min_score, draws=0)


def assert_ranking_equals_brute_force(dataset, max_size, min_cases, min_score, **options):
    candidates = list_candidates(dataset, max_size, min_cases)
    scores = {members: dataset.compute_score(members) for members in candidates}
    options |= {"all": True, "max_size": max_size, "min_cases": min_cases}
    table = nx.cocktails(dataset.reports, min_score=min_score, **options).table
    actual = {tuple(members): score for members, score in table.select("members", "score").rows()}
    expected = {members: score for members, score in scores.items() if score >= min_score - 1e-12}
    assert len(actual) == table.height
    assert actual == pytest.approx(expected, abs=1e-9)
    top = nx.cocktails(dataset.reports, top=5, **options).table
    assert top["score"].to_list() == pytest.approx(sorted(scores.values())[::-1][:5], abs=1e-9)
    assert top["cocktail"].head(table.height).to_list() == table["cocktail"].head(5).to_list()


@settings(max_examples=25)
@given(seeds, st.integers(1, 3), st.sampled_from([0, 0.3, 3]), st.booleans(), st.booleans())
def test_the_best_adjusted_cocktail_equals_brute_force(
    directory, seed, min_cases, penalty, has_groups, has_fixed_member
):
    dataset = generate_dataset(seed, directory, has_groups=has_groups)
    fixed = (dataset.drug_lists[0][0],) if has_fixed_member else ()
    assert_best_equals_brute_force(dataset, min_cases, penalty, fixed)


@settings(max_examples=15)
@given(seeds, st.integers(1, 3), st.sampled_from([0, 0.3]), st.booleans())
def test_the_best_adjusted_cocktail_equals_brute_force_with_several_codes(
    directory, seed, min_cases, penalty, has_fixed_member
):
    dataset = generate_atc_dataset(seed, directory)
    fixed = (dataset.nodes[seed % len(dataset.nodes)],) if has_fixed_member else ()
    assert_best_equals_brute_force(dataset, min_cases, penalty, fixed)


def assert_best_equals_brute_force(dataset, min_cases, penalty, fixed):
    search = create_search(dataset, min_cases=min_cases, penalty=penalty, with_=fixed)
    incidental = set(np.array(dataset.reports.tree.ids)[dataset.reports.is_incidental_class])
    weights = fit_baseline(search.population).weights
    scores = {
        members: dataset.compute_adjusted_score(members) - penalty * (len(members) - 1)
        for members in list_candidates(dataset, 4, min_cases, fixed)
        if not incidental & (set(members) - set(fixed))
    }
    hits, max_score = search.find_best(weights, 0.01), max(scores.values(), default=0)
    if max_score < 0.01:
        assert not hits
        return
    tree = dataset.reports.tree

    def get_tie_break_key(members):
        return len(members), -sum(tree.depth[tree.require_node(name)] for name in members), members

    tied = [members for members, score in scores.items() if score > max_score - 1e-10]
    assert hits[0].penalized_score == pytest.approx(max_score, abs=1e-9)
    assert tuple(tree.ids[node] for node in hits[0].cocktail) == min(tied, key=get_tie_break_key)
    cases = search.population.find_exposed_cases(search.fixed)
    assert search.find_maxima(weights, [cases], 0.0)[0] == pytest.approx([max_score], abs=1e-9)
    assert search.find_maxima(weights, [cases], max_score + 1e-6)[0] == [-np.inf]


@pytest.mark.parametrize("has_several_codes", [False, True])
def test_the_maxima_of_many_cases_equal_brute_force(directory, has_several_codes):
    """The cases fill several words, the sample several blocks, and the weights vary widely."""
    dataset, masks, sizes = list_large_dataset(directory, has_several_codes)
    search, rng = create_search(dataset, penalty=0.2, max_size=3), np.random.default_rng(0)
    reports, cells = (
        search.population.forward_index.report,
        rng.integers(5, size=1500, dtype=np.int32),
    )
    cell_risk = np.array([0, 0.01, 0.3, 0.4, 0.6])
    weights = build_risk_weights(cell_risk, cells, np.bincount(cells), 400)
    case_sets = [np.flatnonzero(rng.random(1500) < cell_risk[cells]) for _ in range(6)]
    masks = masks[:, reports]
    counts = np.array([masks[:, cases].sum(axis=1) for cases in case_sets])
    scores = -poisson.logsf(counts - 1, masks @ cell_risk[cells]) - 0.2 * (sizes - 1)
    expected = np.where(counts >= 3, scores, -np.inf).max(axis=1)
    np.testing.assert_allclose(search.find_maxima(weights, case_sets, 0)[0], expected, atol=1e-9)
    floor = np.median(expected)
    stopped, _ = search.find_maxima(weights, case_sets, floor, stop_score=floor)
    np.testing.assert_array_equal(stopped >= floor, expected >= floor)
    limited, _ = replace(search, effort=1e-9).find_maxima(weights, case_sets, 0)
    assert np.isposinf(limited).all()


@cache
def list_large_dataset(directory, has_several_codes):
    """Return a data set, and the exposed reports and size of each cocktail that is searched."""
    generate = generate_atc_dataset if has_several_codes else generate_dataset
    dataset = generate(4, directory, report_count=1500)
    incidental = set(np.array(dataset.reports.tree.ids)[dataset.reports.is_incidental_class])
    cocktails = [
        members for members in list_candidates(dataset, 3, 0) if not incidental & set(members)
    ]
    return (
        dataset,
        np.array(list(map(dataset.find_exposed, cocktails))),
        np.array(list(map(len, cocktails))),
    )


@settings(max_examples=8)
@given(seeds, st.booleans())
def test_the_measures_of_named_cocktails_equal_brute_force(directory, seed, has_several_codes):
    if has_several_codes:
        dataset = generate_atc_dataset(seed, directory)
    else:
        dataset = generate_dataset(seed, directory, node_count=8, has_groups=True)
    cocktails = [members for size in (1, 2, 3) for members in dataset.iter_cocktails(size)]
    table = nx.score(dataset.reports, cocktails=list(map(list, cocktails))).table
    masks, is_case = list(map(dataset.find_exposed, cocktails)), dataset.is_case
    assert table["n_exposed"].to_list() == [mask.sum() for mask in masks]
    assert table["n_cases"].to_list() == list(map(dataset.count_cases, cocktails))
    expected_columns = {
        "expected": [mask.sum() * is_case.mean() for mask in masks],
        "rr": [
            is_case[mask].mean() / is_case[~mask].mean()
            if mask.any() and is_case[~mask].any()
            else np.nan
            for mask in masks
        ],
        "score": list(map(dataset.compute_score, cocktails)),
        "expected_adjusted": list(map(dataset.compute_expected, cocktails)),
        "score_adjusted": list(map(dataset.compute_adjusted_score, cocktails)),
        "excess": [
            min(dataset.compute_score(members, set(members) - {member}) for member in members)
            for members in cocktails
        ],
    }
    for name, expected in expected_columns.items():
        np.testing.assert_allclose(table[name], expected, atol=1e-9, err_msg=name)


def test_a_memo_from_another_baseline_does_not_change_the_search(directory):
    search = create_search(generate_dataset(5, directory, 14, report_count=2000), penalty=0)
    previous = fit_baseline(search.population).weights
    for hit in search.find_best(previous, 0, count=6):
        cold, warm = (fit_baseline(search.population, [hit.cocktail]).weights for _ in range(2))
        copy_memo(previous, warm)
        assert warm.memo.any()
        assert search.find_best(warm, 0, count=10) == search.find_best(cold, 0, count=10)


def test_distinct_lists_counts_the_drug_lists_of_the_cases(directory):
    dataset = generate_dataset(3, directory, report_count=300)
    table = nx.cocktails(dataset.reports, all=True, top=50).table
    for members, actual in table.select("members", "distinct_lists").rows():
        cases = np.flatnonzero(dataset.find_exposed(members) & dataset.is_case)
        assert actual == len({frozenset(dataset.drug_lists[case]) for case in cases})


@pytest.mark.parametrize("seed", range(3))
def test_all_counts_of_a_cocktail_agree_with_several_codes(directory, seed):
    dataset = generate_atc_dataset(seed, directory, report_count=150)
    reports = dataset.reports
    table = nx.cocktails(reports, all=True, top=30, max_size=3).table
    population = get_population(reports, CocktailSettings())
    for members, list_count in table.select("members", "distinct_lists").rows():
        expected, cocktail = dataset.find_exposed(members), reports.tree.parse_cocktail(members)
        np.testing.assert_array_equal(reports.find_cocktail_exposed(cocktail), expected)
        actual = population.forward_index.report[population.find_exposed(cocktail)]
        np.testing.assert_array_equal(np.sort(actual), np.flatnonzero(expected))
        counts = count_patterns(population, cocktail, *population.classes[:2])
        assert counts.sum_by_pattern(counts.n_reports)[-1] == expected.sum()
        cases = np.flatnonzero(expected & dataset.is_case)
        assert list_count == len({frozenset(dataset.options[case]) for case in cases})


def test_a_limited_search_is_exact_within_its_reported_limits(directory):
    dataset = generate_dataset(11, directory, node_count=20, report_count=600)
    options = {"all": True, "min_score": 0, "min_cases": 1}
    complete = nx.cocktails(dataset.reports, **options)
    limited = nx.cocktails(dataset.reports, effort=3e-5, **options)
    assert complete.diagnostics["exact"]
    assert not limited.diagnostics["exact"]
    assert limited.find_messages("search_limited")
    expected = complete.table
    for size in range(1, 5):
        min_cases = limited.diagnostics.get(f"fewest cases searched at size {size}", 1)
        expected = expected.filter((pl.col("size") < size) | (pl.col("n_cases") >= min_cases))
    assert 0 < expected.height < complete.table.height
    assert limited.table["cocktail"].to_list() == expected["cocktail"].to_list()
