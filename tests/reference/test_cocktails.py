"""Comparisons with emcAdr 1.3 and logistf 1.26.1, and the known answers in the paper's data."""

import numpy as np
import polars as pl
import pytest

import noxsift as nx
from noxsift.analyses.cocktails.index.population import get_population
from noxsift.analyses.cocktails.index.scoring import compute_crude_scores
from noxsift.analyses.cocktails.settings import ComparisonOptions


@pytest.fixture(scope="module")
def myopathy(shared):
    directory = shared / "data/cocktails"
    # The other implementations count every report as a patient.
    options = {"atc": directory / "atc_2024.csv", "keep_duplicates": True}
    return nx.read(directory / "faers_myopathy.parquet", **options)


@pytest.fixture(scope="module")
def d1(shared):
    return nx.read(shared / "data/cocktails/simulated_d1.parquet")


def sort_label(column):
    return pl.col(column).str.split("+").list.sort().list.join("+")


def normalize_pattern_row(row):
    cocktail, pattern, *counts = row
    return sorted(zip(cocktail.split("+"), pattern, strict=True)), *counts


@pytest.mark.parametrize(
    ("data", "tree", "reference"),
    [
        ("faers_myopathy", "atc_2024", "emcadr_scores"),
        ("simulated_d1", "atc_2014", "emcadr_scores_simulated_planted"),
    ],
)
def test_counts_and_scores_equal_emcadr(shared, data, tree, reference):
    directory, path = shared / "data/cocktails", shared / f"reference/cocktails/{reference}.csv"
    result = nx.score(directory / f"{data}.parquet", atc=directory / f"{tree}.csv", cocktails=path)
    actual, expected = result.table, pl.read_csv(path)
    assert actual["n_exposed"].to_list() == expected["n"].to_list()
    assert actual["n_cases"].to_list() == expected["x"].to_list()
    np.testing.assert_allclose(actual["score"], expected["H"], rtol=0, atol=1e-9)
    exposed = expected["n"] > 0
    np.testing.assert_allclose(actual["rr"].filter(exposed), expected["RR"].filter(exposed), 1e-9)
    assert actual["rr"].filter(~exposed).is_null().all()


def test_myopathy_is_reported_with_lipid_lowering_drugs_then_glucocorticoids(myopathy):
    table = nx.cocktails(myopathy).table
    first, second = table.head(2).rows(named=True)
    assert (first["cocktail"], first["n_cases"], first["n_exposed"]) == ("C10A", 16, 6630)
    assert first["score"] == pytest.approx(26.2354, abs=1e-4)
    assert first["p_adjusted"] <= 0.01
    assert second["names"] == ["glucocorticoids"]
    assert table.filter(pl.col("size") > 1)["verdict"].to_list() == ["too few cases to tell"]


def test_the_true_effects_of_d1_are_its_first_findings_or_their_variants(shared, d1):
    findings = nx.cocktails(d1, permutations=0).table.head(4)
    labels = {*findings["cocktail"], *findings["variants"].explode(empty_as_null=False)}
    expected = pl.read_csv(shared / "data/cocktails/simulated_d1_planted.csv")["cocktail"]
    assert set(expected) <= labels


def test_the_best_pair_by_crude_score_equals_that_of_a_full_enumeration(d1):
    table = nx.cocktails(d1, all=True, max_size=2).table
    assert table["cocktail"][0] == "H01CA+J01CG"
    assert table["score"][0] == pytest.approx(52.29, abs=0.005)


def test_firth_estimates_equal_logistf(shared, myopathy):
    expected = pl.read_csv(shared / "reference/firth/logistf_coefficients.csv").with_columns(
        pl.col("term").str.replace_all(":", "+").replace("(Intercept)", "(intercept)")
    )
    result = nx.interaction(myopathy, cocktail=expected["cocktail"].unique())
    actual = pl.concat([result.table, result.tables["adjustment"]], how="diagonal")
    keys = ["cocktail", "term"]
    joined = actual.join(expected.with_columns(map(sort_label, keys)), on=keys)
    assert joined.height == expected.height == actual.height
    for name, prefix in {
        "coef": "coef",
        "coef_lower": "lower_95",
        "coef_upper": "upper_95",
    }.items():
        np.testing.assert_allclose(joined[name], joined[f"{prefix}_tight"], atol=1e-6)
    np.testing.assert_allclose(joined["p"], joined["p_tight"], rtol=1e-5, atol=1e-15)
    path = shared / "reference/firth/logistf_cells.csv"
    expected_cells = pl.read_csv(path, schema_overrides={"pattern": pl.String}).rows()
    cells = result.tables["patterns"].select("cocktail", "pattern", "n_exposed", "n_cases").rows()
    assert sorted(map(normalize_pattern_row, cells)) == sorted(
        map(normalize_pattern_row, expected_cells)
    )
    assert "separation" in actual.filter(term="A02BC+C10AA+N02B")["note"].item()


def test_distances_equal_the_exact_minimum(shared, myopathy):
    expected = pl.read_csv(shared / "reference/cocktails/emcadr_dissimilarity.csv")
    for first, second, greedy_distance, dissimilarity, exact_distance in expected.rows():
        actual = nx.distance(myopathy, cocktail=[first, second]).table.row(0, named=True)
        assert actual["distance"] == exact_distance
        if exact_distance == greedy_distance:
            assert actual["dissimilarity"] == pytest.approx(dissimilarity)


def test_the_histogram_of_pairs_equals_emcadr_without_its_ancestor_pairs(shared, d1):
    population = get_population(d1, ComparisonOptions())
    n_exposed, n_cases = population.index.n_exposed, population.case_index.n_exposed
    # A node with one of its ancestors has the same exposed reports as the node alone.
    scores = compute_crude_scores(population, n_exposed, n_cases)
    ancestor_scores = np.repeat(scores, (d1.tree.depth - 1) * (n_exposed > 0))
    assert len(ancestor_scores) == 21_245
    histogram = nx.null(d1).tables["histogram"]
    bins = np.r_[(histogram["score_from"] * 10).round(), np.floor(ancestor_scores * 10)].astype(int)
    actual = np.bincount(bins, np.r_[histogram["cocktails"], np.ones(len(ancestor_scores))])
    reference = pl.read_csv(shared / "reference/cocktails/simulated_d1_size2_histogram.csv")
    expected = np.bincount((reference["H_from"] * 10).round().cast(int), reference["pairs"])
    assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("method", "scores"), [("sampled", [0.1, 2, 5, 11, 30]), ("mcmc", [0.1, 2, 5])]
)
def test_samplers_agree_with_the_enumeration_within_their_standard_error(d1, method, scores):
    tables = nx.null(d1).table, nx.null(d1, method=method, draws=500_000).table
    for score in scores:
        exact, estimate = (
            table.filter(pl.col("score") >= score).row(0, named=True) for table in tables
        )
        assert abs(estimate["tail"] - exact["tail"]) < 3.5 * estimate["tail_se"] < exact["tail"]


def test_pooled_genetic_runs_find_the_two_strong_cocktails(d1):
    table = nx.cocktails(d1, method="genetic", draws=0).table
    assert {"H01CA+J01CG", "A02AA+C04AA+D11AH"} <= set(table["cocktail"])
