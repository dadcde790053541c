"""Simulates distinct patients: their details, drugs and events, as integer codes.

Drugs are correlated through the patient's condition, which also sets the age, the sex and the
typical events. Typical events have even codes, so no drug is associated with an odd term.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from noxsift.core.arrays import Ints
from noxsift.simulation.drug_lists import compute_zipf_probabilities
from noxsift.simulation.faers.names import DRUG_COUNT, TERM_COUNT

TRUE_EFFECTS = {600: (40,), 900: (1, 4)}
"""For each term, the drugs that together add `ADDED_RISK` of it."""
ADDED_RISK = 0.3
_CONDITION_COUNT, _TYPICAL_COUNT = 400, 12
_COUNTRIES = ["US", "CA", "JP", "GB", "FR", "DE", "CN", "BR"]
_COUNTRY_PROBABILITIES = [0.66, 0.09, 0.06, 0.05, 0.05, 0.04, 0.03, 0.02]


@dataclass(frozen=True)
class CodedReports:
    reports: pl.DataFrame
    drugs: pl.DataFrame
    """`report` (a row of `reports`), `drug`, `start`, and `detail` (dose and route)."""
    events: pl.DataFrame
    """`report` and `term`."""

    def select_reports(self, indices: Ints) -> Self:
        """Return the reports at `indices`, which may repeat, renumbered from 0."""
        targets = pl.DataFrame({"target": np.arange(len(indices)), "report": indices})
        drugs, events = (
            targets.join(rows, on="report", maintain_order="left_right")
            .drop("report")
            .rename({"target": "report"})
            for rows in (self.drugs, self.events)
        )
        return type(self)(self.reports[indices], drugs, events)

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        offsets = np.cumsum([0, *(part.reports.height for part in parts[:-1])]).tolist()
        shifts = [pl.col("report") + offset for offset in offsets]
        pairs = list(zip(parts, shifts, strict=True))
        return cls(
            pl.concat((part.reports for part in parts), how="diagonal_relaxed"),
            pl.concat(part.drugs.with_columns(shift) for part, shift in pairs),
            pl.concat(part.events.with_columns(shift) for part, shift in pairs),
        )


def sample_zipf(code_count: int, size: int | tuple[int, int], rng: np.random.Generator) -> Ints:
    return rng.choice(code_count, size, p=compute_zipf_probabilities(code_count))


def sample_counts(median: float, sigma: float, size: int, rng: np.random.Generator) -> Ints:
    """Sample log-normal numbers of rows per report, from 1 to 300."""
    return np.minimum(np.ceil(rng.lognormal(np.log(median), sigma, size)), 300).astype(int)


def sample_mask(probability: ArrayLike, size: int, rng: np.random.Generator) -> pl.Expr:
    return pl.lit(pl.Series(rng.random(size) < np.asarray(probability)))


def sample_senders(size: int, rng: np.random.Generator) -> Ints:
    return rng.zipf(1.4, size) % 900


def simulate_patients(
    dates: Ints,
    drug_counts: Ints,
    event_counts: Ints,
    rng: np.random.Generator,
    known_rates: tuple[float, float, float] = (0.6, 0.79, 0.44),
) -> CodedReports:
    """Simulate a patient for each of `dates`, the dates of receipt.

    `known_rates` are the proportions with an age, a sex and an onset date; by default, FDA's.
    """
    size, catalog_rng = len(dates), np.random.default_rng(0)
    shape = (_CONDITION_COUNT, _TYPICAL_COUNT)
    typical_drugs = sample_zipf(DRUG_COUNT, shape, catalog_rng)
    typical_terms = 2 * sample_zipf(TERM_COUNT // 2, shape, catalog_rng)
    mean_ages = catalog_rng.normal(56, 12, _CONDITION_COUNT)
    male_rates = catalog_rng.beta(2.1, 2.9, _CONDITION_COUNT)
    conditions = sample_zipf(_CONDITION_COUNT, size, rng)

    def sample_rows(counts: Ints, code_count: int, typical_codes: Ints) -> tuple[Ints, Ints]:
        # A long list has more of other conditions' codes.
        reports = np.repeat(np.arange(size), counts)
        codes = sample_zipf(code_count, len(reports), rng)
        rows = np.flatnonzero(rng.random(len(reports)) < 6 / (9 + counts[reports]))
        ranks = (_TYPICAL_COUNT * rng.random(len(rows)) ** 2).astype(int)
        codes[rows] = typical_codes[conditions[reports[rows]], ranks]
        return reports, codes

    def mask_missing(values: ArrayLike, known_rate: float) -> pl.Expr:
        return pl.when(sample_mask(known_rate, size, rng)).then(pl.Series(np.asarray(values)))

    onsets = dates - rng.geometric(0.015, size)
    is_male = rng.random(size) < male_rates[conditions]
    weights = np.clip(rng.normal(70 + 12 * is_male, 17), 30, 200)
    ages = np.clip(rng.normal(mean_ages[conditions], 15), 1, 99).round()
    reports = pl.select(
        first=pl.Series(dates),
        age=mask_missing(ages, known_rates[0]),
        sex=mask_missing(np.where(is_male, "M", "F"), known_rates[1]),
        onset=mask_missing(onsets, known_rates[2]),
        onset_digits=pl.Series(rng.choice([8, 6, 4], size, p=[0.68, 0.19, 0.13])),
        weight=mask_missing(np.where(rng.random(size) < 0.6, weights // 1, weights.round(1)), 0.17),
        country=pl.Series(_COUNTRIES).gather(rng.choice(8, size, p=_COUNTRY_PROBABILITIES)),
        sender=pl.Series(sample_senders(size, rng)),
        number=pl.Series(rng.integers(10**9, 10**10, size)),
        authority_number=mask_missing(rng.integers(10**9, 10**10, size), 0.14),
        citation=mask_missing(rng.integers(10**8, 10**9, size), 0.08),
        outcome=mask_missing(rng.choice(["OT", "HO"], size, p=[0.6, 0.4]), 0.55),
        second_outcome=mask_missing(rng.choice(["DE", "LT", "OT"], size, p=[0.4, 0.2, 0.4]), 0.18),
    )
    drugs = build_drug_rows(*sample_rows(drug_counts, DRUG_COUNT, typical_drugs), onsets, rng)
    event_reports, terms = sample_rows(event_counts, TERM_COUNT, typical_terms)
    events = [pl.DataFrame({"report": event_reports, "term": terms})]
    for term, causes in TRUE_EFFECTS.items():
        is_affected = rng.random(size) < ADDED_RISK
        for drug in causes:
            is_affected &= np.bincount(drugs.filter(drug=drug)["report"], minlength=size) > 0
        affected = np.flatnonzero(is_affected)
        events.append(pl.DataFrame({"report": affected, "term": np.full(len(affected), term)}))
    return CodedReports(reports, drugs, pl.concat(events))


def build_drug_rows(
    reports: Ints, drugs: Ints, onsets: Ints, rng: np.random.Generator
) -> pl.DataFrame:
    """Give each drug its details, and 30% of them a start date before the report's onset."""
    starts = pl.Series(onsets[reports] - rng.geometric(0.004, len(reports)))
    return pl.DataFrame({"report": reports, "drug": drugs}).with_columns(
        start=pl.when(sample_mask(0.3, len(reports), rng)).then(starts),
        detail=rng.integers(2**62, size=len(reports)),
    )
