"""Detects collinear predictors, and estimates their joint effect.

Two drugs that are always taken together can have a clear joint effect although neither's interval
excludes zero.
"""

import numpy as np
import polars as pl
from scipy.sparse import csr_array, hstack
from scipy.sparse.csgraph import connected_components

from noxsift.analyses.regression.design import RegressionDesign
from noxsift.analyses.regression.summaries import summarize_draws
from noxsift.core.arrays import Bools, Floats

_MIN_COLUMN_CORRELATION = 0.7
_MIN_SHARED_CASES, _MIN_CASE_JACCARD_INDEX = 3, 0.8
_STRONG_POSTERIOR_CORRELATION, _WEAK_POSTERIOR_CORRELATION = -0.5, -0.1
_MAX_DISCORDANT_CASES = 100
"""This many cases with only one of two predictors separate their effects."""


class CollinearGroups:
    """Pairwise statistics of the drugs, CYP counts and category indicators of a design."""

    def __init__(self, design: RegressionDesign) -> None:
        self._labels, predictors = design.coefficient_labels, design.predictors
        kinds, numeric_count = self._labels["kind"].to_numpy(), predictors.numeric.shape[1]
        cyp_indices = np.flatnonzero(kinds[1 : 1 + numeric_count] == "cyp")
        # Coefficient 0 is the intercept.
        self._indices = 1 + np.r_[cyp_indices, numeric_count : len(kinds) - 1].astype(int)
        blocks = [csr_array(predictors.numeric[:, cyp_indices]), predictors.indicators]
        matrix = hstack(blocks, format="csr", dtype=float)
        means = matrix.mean(axis=0)
        covariance = (matrix.T @ matrix).toarray() / matrix.shape[0] - np.outer(means, means)
        sds = np.sqrt(covariance.diagonal())
        self._is_correlated = covariance / np.outer(sds, sds) >= _MIN_COLUMN_CORRELATION
        case_matrix = (matrix[design.cases.mask] > 0).astype(float)
        intersection = (case_matrix.T @ case_matrix).toarray()
        union = np.add.outer(intersection.diagonal(), intersection.diagonal()) - intersection
        min_intersection = np.maximum(_MIN_SHARED_CASES, _MIN_CASE_JACCARD_INDEX * union)
        self._shares_cases = intersection >= min_intersection
        is_drug = kinds[self._indices] == "drug"
        has_drug = np.logical_or.outer(is_drug, is_drug)
        self._is_candidate = (union - intersection < _MAX_DISCORDANT_CASES) & has_drug
        np.fill_diagonal(self._is_candidate, False)

    def find_groups(self, draws: Floats, converged: bool) -> tuple[pl.Series, pl.DataFrame]:
        """Return each coefficient's collinear predictors, and each group's joint effect."""
        draws = draws[:, self._indices]
        adjacency = self._find_collinear_pairs(draws)
        terms = self._labels["term"].to_numpy()[self._indices]
        neighbors: list[list[str]] = [[] for _ in range(self._labels.height)]
        for index, row in zip(self._indices, adjacency, strict=True):
            neighbors[index] = terms[row].tolist()
        _, components = connected_components(adjacency)
        masks = [components == label for label in np.flatnonzero(np.bincount(components) > 1)]
        joint_draws = draws @ np.array(masks, float).reshape(-1, len(terms)).T
        members = pl.Series("members", [sorted(terms[mask]) for mask in masks], pl.List(pl.String))
        groups = summarize_draws(joint_draws, converged).insert_column(0, members)
        return pl.Series("alike", neighbors, pl.List(pl.String)), groups

    def _find_collinear_pairs(self, draws: Floats) -> Bools:
        with np.errstate(all="ignore"):
            correlation = np.atleast_2d(np.corrcoef(draws, rowvar=False))
        is_anticorrelated = (correlation <= _STRONG_POSTERIOR_CORRELATION) | (
            self._shares_cases & (correlation <= _WEAK_POSTERIOR_CORRELATION)
        )
        return np.asarray(self._is_candidate & (self._is_correlated | is_anticorrelated))
