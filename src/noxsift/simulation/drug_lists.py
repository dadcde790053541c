"""Simulates each report's drugs with the skew, correlation and long tail of real reports."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from noxsift.core.arrays import Floats, Ints

_DRUGS_PER_CONDITION = 12
_CONDITION_DRUG_PROBABILITY = 0.6
_SECOND_CONDITION_PROBABILITY = 0.3


def compute_zipf_probabilities(count: int, offset: float = 10.0) -> Floats:
    """Return Zipf-Mandelbrot probabilities, which fit the frequencies of drugs and events."""
    weights = (np.arange(count) + offset) ** -1.15
    return np.asarray(weights / weights.sum())


def simulate_drug_counts(report_count: int, rng: np.random.Generator) -> Ints:
    """Sample drugs per report: 55% of reports have one, and the others five on average."""
    extra_counts = np.ceil(rng.lognormal(0.8, 0.95, report_count)).astype(np.int32)
    return np.where(rng.random(report_count) < 0.55, 1, 1 + np.minimum(extra_counts, 60))


def simulate_drug_lists(
    drugs_per_report: Ints, drug_count: int, rng: np.random.Generator
) -> csr_array:
    """Sample a report-by-drug matrix in which drug 0 is the most frequent.

    Each patient has two conditions, and each condition has typical drugs, which are therefore
    correlated. Sampling is with replacement, so a row can have fewer than `drugs_per_report`.
    """
    report_count, condition_count = len(drugs_per_report), max(2, drug_count // 10)
    drug_probabilities = compute_zipf_probabilities(drug_count)
    condition_drugs = rng.choice(
        drug_count, (condition_count, _DRUGS_PER_CONDITION), p=drug_probabilities
    ).astype(np.int32)
    patient_conditions = rng.choice(
        condition_count, (report_count, 2), p=compute_zipf_probabilities(condition_count)
    ).astype(np.int32)
    rows = np.repeat(np.arange(report_count, dtype=np.int32), drugs_per_report)
    drugs = rng.choice(drug_count, len(rows), p=drug_probabilities).astype(np.int32)
    indicated = np.flatnonzero(rng.random(len(rows)) < _CONDITION_DRUG_PROBABILITY)
    is_second = rng.random(len(indicated)) < _SECOND_CONDITION_PROBABILITY
    conditions = patient_conditions[rows[indicated], is_second.astype(np.int8)]
    ranks = rng.choice(
        _DRUGS_PER_CONDITION, len(indicated), p=compute_zipf_probabilities(_DRUGS_PER_CONDITION, 2)
    )
    drugs[indicated] = condition_drugs[conditions, ranks]
    return csr_array((np.ones(len(rows), bool), (rows, drugs)), shape=(report_count, drug_count))


def convert_to_name_lists(matrix: csr_array, names: Sequence[str]) -> pl.Series:
    """Convert each row of `matrix` to the list of the `names` of its nonzero columns."""
    values = pl.Series(names, dtype=pl.String).gather(matrix.indices).implode()
    bounds = pl.DataFrame({"start": matrix.indptr[:-1], "length": np.diff(matrix.indptr)})
    return bounds.select(pl.lit(values).first().list.slice("start", "length")).to_series()
