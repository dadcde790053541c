"""Simulates groups of different patients whose reports resemble each other."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from noxsift.core.arrays import Floats, Ints
from noxsift.simulation.faers.names import DRUG_COUNT, TERM_COUNT
from noxsift.simulation.faers.patients import (
    CodedReports,
    build_drug_rows,
    sample_counts,
    sample_zipf,
    simulate_patients,
)

_DRUG_PROBABILITY = 0.9
"""The probability that a patient's report lists each of the group's drugs."""


@dataclass(frozen=True, kw_only=True)
class LookAlikeKind:
    proportion: float
    """Of all reports."""
    drug_pool: range
    drug_counts: tuple[int, int]
    """The least and the most drugs that define a group."""
    event_probabilities: tuple[float, ...]
    """Of each of the group's typical events."""
    other_rates: tuple[float, float]
    """The proportions of reports that also have unrelated drugs, and unrelated events."""
    mean_ages: tuple[float, ...]
    age_sd: float
    known_rates: tuple[float, float, float]
    """The proportions with an age, a sex and an onset date."""
    group_count: int = 0
    """The number of groups that persist through all quarters."""
    group_size: int = 0
    """Without `group_count`, the mean size of groups that each occur once."""
    shared_fields: tuple[str, ...] = ()


LOOK_ALIKE_KINDS = {
    "regimen": LookAlikeKind(
        proportion=0.05,
        group_count=30,
        drug_pool=range(100, 1500),
        drug_counts=(3, 12),
        event_probabilities=tuple(0.8 / rank for rank in range(2, 16)),
        other_rates=(0.35, 0.5),
        mean_ages=(35, 55, 62, 68),
        age_sd=11,
        known_rates=(0.7, 0.8, 0.44),
    ),
    "vaccine schedule": LookAlikeKind(
        proportion=0.02,
        group_count=4,
        drug_pool=range(DRUG_COUNT - 8, DRUG_COUNT),
        drug_counts=(3, 5),
        event_probabilities=tuple(0.9 / rank for rank in range(2, 14)),
        other_rates=(0.05, 0.4),
        mean_ages=(2 / 12, 4 / 12, 6 / 12, 1),
        age_sd=0.03,
        known_rates=(0.95, 0.97, 0.9),
        shared_fields=("country",),
    ),
    "case series": LookAlikeKind(
        proportion=0.015,
        group_size=6,
        drug_pool=range(50, 3000),
        drug_counts=(1, 5),
        event_probabilities=(0.9, 0.5, 0.3),
        other_rates=(0.4, 0.4),
        mean_ages=(12, 40, 55, 65),
        age_sd=12,
        known_rates=(0.85, 0.85, 0.05),
        shared_fields=("first", "country", "sender", "citation", "outcome"),
    ),
    "mass campaign": LookAlikeKind(
        proportion=0.005,
        group_size=150,
        drug_pool=range(DRUG_COUNT - 28, DRUG_COUNT - 8),
        drug_counts=(1, 2),
        event_probabilities=(0.6, 0.5, 0.4, 0.3, 0.2, 0.1),
        other_rates=(0.05, 0.2),
        mean_ages=(7, 12, 19),
        age_sd=0.7,
        known_rates=(0.95, 0.97, 0.9),
        shared_fields=("first", "onset", "country", "sender"),
    ),
}


def simulate_look_alikes(name: str, dates: Ints, rng: np.random.Generator) -> CodedReports:
    """Simulate a patient of the kind `name` for each of `dates`, the dates of receipt."""
    kind, size = LOOK_ALIKE_KINDS[name], len(dates)
    group_count = kind.group_count or 1 + size // kind.group_size
    group_rng = np.random.default_rng(group_count) if kind.group_count else rng
    groups = rng.integers(group_count, size=size)
    other_drugs, other_events = (
        sample_counts(1.7, 0.8, size, rng) * (rng.random(size) < rate) for rate in kind.other_rates
    )
    patients = simulate_patients(dates, other_drugs, other_events, rng, kind.known_rates)

    def sample_rows(codes: Ints, probabilities: Floats) -> tuple[Ints, Ints]:
        is_listed = rng.random((size, codes.shape[1])) < probabilities
        is_listed[~is_listed.any(axis=1), 0] = True
        return np.nonzero(is_listed)[0], codes[groups][is_listed]

    min_drugs, max_drugs = kind.drug_counts
    drug_codes = np.array(
        [group_rng.choice(kind.drug_pool, max_drugs, replace=False) for _ in range(group_count)]
    )
    is_used = np.arange(max_drugs) < group_rng.integers(min_drugs, max_drugs + 1, (group_count, 1))
    shape = (group_count, len(kind.event_probabilities))
    term_codes = 2 * sample_zipf(TERM_COUNT // 2, shape, group_rng)
    ages = rng.normal(np.take(kind.mean_ages, groups, mode="wrap"), kind.age_sd).clip(0.1, 99)
    age = pl.lit(pl.Series(np.where(ages < 2, np.round(ages * 12) / 12, ages.round())))
    reports = patients.reports.with_columns(
        group=groups,
        kind=pl.lit(name),
        age=pl.when(pl.col("age").is_not_null()).then(age),
        weight=pl.col("weight") * ((age + 1.2) / 17).clip(0, 1),
        citation=rng.integers(10**8, 10**9, size) if "citation" in kind.shared_fields else None,
    )
    reports = reports.with_columns(
        pl.col("weight").round(1), pl.col(kind.shared_fields).first().over("group")
    )
    if "onset" in kind.shared_fields:
        # A campaign visits one school or barracks a day, for two weeks.
        reports = reports.with_columns(
            onset=pl.col("onset") - pl.duration(days=pl.lit(rng.integers(14, size=size)))
        )
    onsets = reports["onset"].fill_null(reports["first"]).to_numpy()
    drug_rows = sample_rows(drug_codes, _DRUG_PROBABILITY * is_used[groups])
    drugs = build_drug_rows(*drug_rows, onsets, rng).with_columns(
        # The drugs of one protocol have standard doses, and start on the same day.
        pl.col("start").first().over("report"),
        detail=pl.col("drug") * 1_000_003**2,
    )
    event_reports, terms = sample_rows(term_codes, np.array(kind.event_probabilities))
    events = pl.DataFrame({"report": event_reports, "term": terms})
    return CodedReports(
        reports.drop("group"),
        pl.concat([drugs, patients.drugs]),
        pl.concat([events, patients.events]),
    )
