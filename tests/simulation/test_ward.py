import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression

import noxsift as nx


def test_logistic_regression_recovers_the_true_effects():
    ward = nx.simulate("ward", reports=60_000, seed=4)
    truth = ward.tables["truth"].filter(event="Fall")
    medication = pl.col("Medication").fill_null("").str.to_lowercase()
    drugs = [medication.str.contains(rf"\b{name}\b").alias(name) for name in truth["term"][3:]]
    predictors = ward.table.select(pl.col("Age") - 72, pl.col("Sex") == "F", *drugs).cast(
        pl.Float64
    )
    has_fall = ward.table["Reactions"].fill_null("").str.contains("Fall")
    fit = LogisticRegression(alpha=1e-6, solver="newton-cholesky").fit(
        predictors.to_numpy(), has_fall.to_numpy()
    )
    np.testing.assert_allclose(
        np.r_[fit.intercept_, fit.coef_[0]], truth["log_odds_ratio"], atol=0.15
    )
    assert ward.table["Patient ID"].n_unique() == 54_000


def test_the_seed_determines_the_admissions():
    first, same, other = (nx.simulate("ward", reports=50, seed=seed).table for seed in (1, 1, 2))
    assert first.equals(same)
    assert not first.equals(other)
