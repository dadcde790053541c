from math import log2

import numpy as np
import polars as pl
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.special import betaln

from noxsift.reports.linkage.candidates import find_candidates
from noxsift.reports.linkage.records import TokenSpace, build_records
from noxsift.reports.linkage.scoring import score_pairs
from noxsift.reports.linkage.weights import (
    add_correlations,
    compute_independent_weights,
    compute_max_scores,
)

REPORT_COUNT, COPY_COUNT, DRUG_COUNT, EVENT_COUNT = 700, 100, 120, 80


@pytest.fixture(scope="module")
def matrix():
    """Drugs and events in correlated blocks. The last reports are noisy copies of the first."""
    rng = np.random.default_rng(2)
    blocks = np.repeat(rng.random((REPORT_COUNT, 50)) < 0.04, 4, axis=1)
    matrix = rng.random(blocks.shape) < np.where(blocks, 0.7, 0.02)
    matrix[-COPY_COUNT:] = matrix[:COPY_COUNT] & (rng.random((COPY_COUNT, 200)) < 0.8)
    return matrix


@pytest.fixture(scope="module")
def records(matrix):
    drugs, events = (
        pl.LazyFrame(np.argwhere(part), ["report", name], orient="row")
        for name, part in (("drug", matrix[:, :DRUG_COUNT]), ("event", matrix[:, DRUG_COUNT:]))
    )
    drugs = drugs.with_columns(start_date=pl.lit(None, pl.Date))
    space = TokenSpace(DRUG_COUNT, DRUG_COUNT + EVENT_COUNT)
    return build_records(space, pl.DataFrame(height=REPORT_COUNT), drugs, events)


def compute_expected_score(matrix, a, b):
    """The documented formula, with SciPy's spanning tree and beta function."""
    total, counts = REPORT_COUNT + 1000, matrix.sum(axis=0)
    shared = np.flatnonzero(matrix[a] & matrix[b])
    joint = matrix[:, shared].T.astype(int) @ matrix[:, shared]
    ratios = (joint - 2) * total / np.outer(counts[shared], counts[shared])
    information = np.triu(np.rint(8 * np.log2(np.maximum(ratios, 1))) / 8, 1)
    bits = np.log2(total / counts[shared]).sum() + minimum_spanning_tree(-information).sum()
    for kind in (slice(DRUG_COUNT), slice(DRUG_COUNT, None)):
        kept = (matrix[a, kind] & matrix[b, kind]).sum()
        for length in matrix[[a, b], kind].sum(axis=1):
            bits += (betaln(kept + 2, length - kept + 1) - betaln(2, 1)) * log2(np.e) / 2
    return bits - 3


def test_score_equals_its_formula(matrix, records):
    weights = compute_independent_weights(records)
    weights = add_correlations(weights, records, np.zeros(REPORT_COUNT, bool))
    first, second = np.arange(REPORT_COUNT - COPY_COUNT, REPORT_COUNT), np.arange(COPY_COUNT)
    expected = [compute_expected_score(matrix, a, b) for a, b in zip(first, second, strict=True)]
    assert score_pairs(records, weights, first, second).score == pytest.approx(expected, abs=1e-3)
    assert score_pairs(records, weights, second, first).score == pytest.approx(expected, abs=1e-3)


def test_candidates_and_bounds_against_all_pairs(records):
    weights = compute_independent_weights(records)
    first, second = np.tril_indices(REPORT_COUNT, -1)
    scores = score_pairs(records, weights, first, second)
    has_overlap = scores.similarity > 0
    assert (scores.score <= compute_max_scores(records, weights)[first])[has_overlap].all()
    is_close = (scores.score > 20) & (scores.similarity > 0.5)
    candidates = find_candidates(records, weights.token_bits, np.arange(REPORT_COUNT))
    assert is_close.sum() > COPY_COUNT / 2
    assert (
        np.isin(
            (first << 32 | second)[is_close], candidates.cast(pl.Int64).to_numpy() @ [1 << 32, 1]
        ).mean()
        > 0.98
    )
    assert len(candidates) < len(first) / 10
