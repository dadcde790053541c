"""`regress` against rstanarm's posterior, and against the true effects behind adred_like."""

import numpy as np
import polars as pl
import pytest

import noxsift as nx

OPTIONS = {"drug_column": "drug_*", "covariates": "age,sex_female,excluded_drugs,cyp*"}


@pytest.mark.parametrize("prior", ["horseshoe", "lasso"])
def test_paper_posterior_equals_rstanarm(shared, prior):
    data = shared / "data/regression/adred_like.csv.gz"
    result = nx.regress(data, **OPTIONS, prior=prior, paper=True, expected_drugs=9)
    terms = pl.DataFrame({"term": result.terms})
    reference = pl.read_csv(shared / f"reference/regression/rstanarm_{prior}.csv")
    actual = terms.join(result.table, "term", maintain_order="left")
    expected = terms.join(reference, "term", maintain_order="left")
    assert expected.height == actual.height == 112
    if prior == "horseshoe":
        assert result.diagnostics["global_scale"] == pytest.approx(0.00116758945602387)
        assert result.diagnostics["slab_scale"] == pytest.approx(0.044497751732251)

    mean_error = np.sqrt(expected["mcse_mean"] ** 2 + actual["sd"] ** 2 / actual["ess_bulk"])
    z_scores = [((actual["mean"] - expected["mean"]) / mean_error).to_numpy()]
    # A quantile is compared on the probability scale: the proportion of draws below the reference.
    draws = result.draws()["beta"].reshape(-1, 112)
    inverse_ess = sum(
        1 / np.minimum(table["ess_bulk"], table["ess_tail"]).to_numpy()
        for table in (actual, expected)
    )
    for percent in (5, 25, 50, 75, 95):
        level = percent / 100
        np.testing.assert_allclose(actual[f"q{percent:02}"], np.quantile(draws, level, axis=0))
        proportion = (draws < expected[f"q{percent}"].to_numpy()).mean(axis=0)
        z_scores.append((proportion - level) / np.sqrt(level * (1 - level) * inverse_ess))
    assert np.abs(z_scores).max() < 4.5
    assert np.sqrt(np.square(z_scores).mean(axis=1)).max() < 1.25
    assert (actual["sd"] / expected["sd"]).mean() == pytest.approx(1, abs=0.03)


def test_default_priors_find_exactly_the_true_drugs(shared):
    directory = shared / "data/regression"
    result = nx.regress(directory / "adred_like.csv.gz", **OPTIONS, prior="both")
    truth = pl.read_csv(directory / "adred_like_truth.csv").rename(
        {"true_log_odds_ratio": "effect"}
    )
    drugs = result.table.filter(kind="drug").join(truth, "term")
    assert drugs.filter(pl.col("effect") > 0)["strength"].to_list() == ["strong positive"] * 14
    assert drugs.filter(pl.col("effect") < 0)["strength"].str.ends_with("negative").sum() == 2
    assert not drugs.filter(effect=0)["strength"].str.starts_with("strong").any()
    assert (drugs["n_exposed"] == drugs["exposed"]).all()
    assert (drugs["n_cases"] == drugs["exposed_with_event"]).all()
    assert drugs.filter(term="drug_071")["alike"].to_list() == [["drug_070"]] * 2
    assert drugs.filter(term="drug_004")["alike"].to_list() == [[]] * 2
