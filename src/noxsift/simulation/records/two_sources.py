"""Simulates spontaneous reports and health records with the same effects and different biases.

The reports have bystanders and pair-specific reporting rates. The records have pair-specific
time-varying confounding.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from noxsift.core.arrays import Floats
from noxsift.simulation import drug_lists
from noxsift.simulation.records.cdm import build_truth_table, simulate_cdm

OUTCOMES = ["heart attack", "liver injury", "kidney failure", "stomach bleeding"]
_YEARS = range(2007, 2015)
_DRUG_COUNT, _STUDIED_DRUG_COUNT, _OTHER_EVENT_COUNT = 300, 150, 36
_STUDIED_EFFECT_PROBABILITY, _OTHER_EFFECT_PROBABILITY = 0.25, 0.01
_MIN_RATIO, _MAX_RATIO = 1.3, 5.0
_OUTCOME_RISK = 0.01
_REPORTING_BIAS_SD = 0.3
_CONFOUNDING_MEAN, _CONFOUNDING_SD = 0.3, 0.6


class TwoSourceDataset(NamedTuple):
    reports: pl.DataFrame
    """Columns `report_id`, `date`, and the lists `drugs` and `events`."""
    cdm: dict[str, pl.DataFrame]
    truth: pl.DataFrame
    """A control for each pair of one of the most frequent drugs and one of `OUTCOMES`."""


def simulate_two_sources(
    report_count: int, person_count: int, rng: np.random.Generator
) -> TwoSourceDataset:
    drugs = [f"agent{number:03}" for number in range(_DRUG_COUNT)]
    events = [*OUTCOMES, *(f"symptom {number}" for number in range(_OTHER_EVENT_COUNT))]
    studied_drugs, shape = drugs[:_STUDIED_DRUG_COUNT], (len(drugs), len(events))
    studied = np.s_[: len(studied_drugs), : len(OUTCOMES)]
    effect_probabilities = np.full(shape, _OTHER_EFFECT_PROBABILITY)
    effect_probabilities[studied] = _STUDIED_EFFECT_PROBABILITY
    effect_sizes = np.exp(rng.uniform(np.log(_MIN_RATIO), np.log(_MAX_RATIO), shape))
    ratios = np.where(rng.random(shape) < effect_probabilities, effect_sizes, 1.0)
    confounding = rng.lognormal(_CONFOUNDING_MEAN, _CONFOUNDING_SD, ratios[studied].shape)
    cdm = simulate_cdm(
        person_count,
        ratios[studied] * confounding,
        studied_drugs,
        OUTCOMES,
        rng,
        yearly_rate=0.5,
        drug_probabilities=drug_lists.compute_zipf_probabilities(len(studied_drugs), offset=50),
    )
    reporting_ratios = ratios * rng.lognormal(0, _REPORTING_BIAS_SD, shape)
    reports = _simulate_reports(report_count, reporting_ratios, drugs, events, rng)
    truth = build_truth_table(ratios[studied], studied_drugs, OUTCOMES)
    return TwoSourceDataset(reports, cdm, truth)


def _simulate_reports(
    report_count: int, ratios: Floats, drugs: list[str], events: list[str], rng: np.random.Generator
) -> pl.DataFrame:
    """Simulate reports with additive excess risks and at least one event each."""
    drugs_per_report = drug_lists.simulate_drug_counts(report_count, rng)
    drug_matrix = drug_lists.simulate_drug_lists(drugs_per_report, len(drugs), rng)
    other_risks = drug_lists.compute_zipf_probabilities(_OTHER_EVENT_COUNT)
    base_risks = np.concatenate([np.full(len(OUTCOMES), _OUTCOME_RISK), other_risks])
    risks = base_risks * (1 + drug_matrix @ (ratios - 1)).clip(min=0.2)
    has_event = rng.random(risks.shape) < risks
    empty_rows = np.flatnonzero(~has_event.any(axis=1))
    other_events = rng.choice(_OTHER_EVENT_COUNT, len(empty_rows), p=other_risks)
    has_event[empty_rows, len(OUTCOMES) + other_events] = True
    return pl.DataFrame({"year": rng.choice(_YEARS, report_count)}).select(
        report_id=pl.int_range(1, report_count + 1),
        date=pl.date("year", 7, 1),
        drugs=drug_lists.convert_to_name_lists(drug_matrix, drugs),
        events=drug_lists.convert_to_name_lists(csr_array(has_event), events),
    )
