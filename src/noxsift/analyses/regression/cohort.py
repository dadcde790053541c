"""Describes the cohort, and the drugs that are not predictors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from noxsift.analyses.regression.covariates import Covariate
from noxsift.analyses.regression.design import RegressionDesign
from noxsift.core.arrays import Floats
from noxsift.stats.tail_probabilities import compute_poisson_scores

_QUARTILES = {"q25": 0.25, "median": 0.5, "q75": 0.75}
_SCHEMA = {"characteristic": pl.String, "level": pl.String, "group": pl.String, "n": pl.Int64}
_SCHEMA |= dict.fromkeys(["share", *_QUARTILES], pl.Float64)


def describe_cohort(design: RegressionDesign) -> pl.DataFrame:
    """Tabulate each covariate, in all reports, cases and others: its levels or its quartiles."""
    drug_counts = pl.Series(np.diff(design.reports.drug_matrix.indptr), dtype=pl.Float64)
    is_case = pl.Series(design.cases.mask)
    masks = {"all": is_case | True, "cases": is_case, "others": ~is_case}
    rows: list[dict[str, Any]] = [
        {"characteristic": "reports", "group": group, "n": mask.sum(), "share": mask.mean()}
        for group, mask in masks.items()
    ]
    rows += (
        {"characteristic": covariate.name, "group": group, **row}
        for covariate in [Covariate("drugs", drug_counts, "drug_count"), *design.covariates]
        for group, mask in masks.items()
        for row in _describe_covariate(covariate, mask)
    )
    return pl.DataFrame(rows, schema=_SCHEMA)


def _describe_covariate(covariate: Covariate, mask: pl.Series) -> Iterator[dict[str, Any]]:
    values = covariate.values.filter(mask)
    counts = {"missing": values.null_count()} if covariate.values.has_nulls() else {}
    if covariate.kind == "category":
        group_counts = dict(values.drop_nulls().alias("level").value_counts().rows())
        levels = covariate.values.drop_nulls().unique().sort()
        counts = {level: group_counts.get(level, 0) for level in levels} | counts
    else:
        quartiles = {name: values.quantile(level, "linear") for name, level in _QUARTILES.items()}
        yield {"n": values.count(), **quartiles}
    for level, count in counts.items():
        yield {"level": level, "n": count, "share": count / len(values)}


def describe_excluded_drugs(design: RegressionDesign, coefficients: Floats) -> pl.DataFrame:
    """Compare each excluded drug's cases with those that the model expects, by Poisson p-value.

    `overlooked` is a test at 1%, with a Bonferroni correction for the number of excluded drugs.
    """
    drugs, predictors, tree = design.drugs, design.predictors, design.reports.tree
    intercept, numeric, indicator = np.split(coefficients, [1, 1 + predictors.numeric.shape[1]])
    risks = expit(intercept + (predictors.numeric @ numeric + predictors.indicators @ indicator))
    exposures = drugs.excluded_exposures
    # Risks at the posterior mean sum to fewer cases than were observed, so they are rescaled.
    expected_counts = exposures.T @ (risks * design.cases.mask.sum() / risks.sum())
    case_counts = exposures.T @ design.cases.mask.astype(float)
    scores = compute_poisson_scores(case_counts, expected_counts)
    table = pl.DataFrame(
        {
            "drug": pl.Series([tree.ids[node] for node in drugs.excluded_nodes], dtype=pl.String),
            "name": pl.Series([tree.names[node] for node in drugs.excluded_nodes], dtype=pl.String),
            "reason": np.where(drugs.is_unspecific, "unspecific", "rare"),
            "n_exposed": np.bincount(exposures.indices, minlength=len(case_counts)),
            "n_cases": case_counts.astype(int),
            "expected_by_model": expected_counts,
            "overlooked": (scores > np.log(100 * max(len(scores), 1))) & (case_counts >= 3),
        }
    )
    return table[np.argsort(-scores, kind="stable")]
