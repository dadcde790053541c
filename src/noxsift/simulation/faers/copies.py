"""Simulates patients who have several reports, and the differences between those reports.

The rates come from Canada Vigilance; docs/methods/simulation.md says how they were measured.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from noxsift.core.arrays import Bools, Ints
from noxsift.simulation.faers.names import DRUG_COUNT, TERM_COUNT
from noxsift.simulation.faers.patients import (
    CodedReports,
    build_drug_rows,
    sample_counts,
    sample_mask,
    sample_senders,
    sample_zipf,
    simulate_patients,
)

_KNOWN_RATES = (0.76, 0.94, 0.44)
"""The proportions of copied reports with an age, a sex and an onset date."""


@dataclass(frozen=True, kw_only=True)
class CopyKind:
    proportion: float
    """The number of these reports, relative to the number of duplicates."""
    min_copies: int = 1
    mean_copies: float = 1.25
    list_medians: tuple[float, float] = (5.5, 2.7)
    """The median numbers of drugs and of events in the original."""
    drug_changes: tuple[float, float] = (0.56, 0.1)
    """The probability that the drugs differ, and the median proportion dropped or added."""
    event_changes: tuple[float, float] = (0.31, 0.3)
    same_day_rate: float = 0.1
    median_delay: int = 160
    """In days, of the copies that arrive on a later day."""
    other_sender_rate: float = 1.0
    is_duplicate: bool = True
    """Whether the report describes the original's episode, or else has its own events."""


COPY_KINDS = {
    "same sender": CopyKind(
        proportion=0.2,
        list_medians=(5.5, 10),
        drug_changes=(0.27, 0.08),
        event_changes=(0.3, 0.2),
        same_day_rate=0.45,
        median_delay=300,
        other_sender_rate=0,
    ),
    "other sender": CopyKind(proportion=0.45),
    "many senders": CopyKind(
        proportion=0.35,
        min_copies=4,
        mean_copies=9,
        list_medians=(10, 10),
        drug_changes=(0.69, 0.14),
        event_changes=(0.52, 0.45),
        same_day_rate=0.05,
        median_delay=400,
    ),
    "later reaction": CopyKind(
        proportion=0.08, same_day_rate=0, other_sender_rate=0.5, is_duplicate=False
    ),
    "mother and child": CopyKind(
        proportion=0.02, mean_copies=1, same_day_rate=1, other_sender_rate=0, is_duplicate=False
    ),
}


@dataclass(frozen=True)
class CopyPlan:
    """The originals of one kind, and when they and their copies arrive."""

    name: str
    originals: CodedReports
    arrivals: pl.DataFrame
    """`original` (a row of `originals`), `first` (the date of receipt) and `is_copy`."""


def plan_copies(
    name: str, duplicate_count: float, dates: Ints, rng: np.random.Generator
) -> CopyPlan:
    """Plan the reports of the kind `name`, on the consecutive days `dates`."""
    kind = COPY_KINDS[name]
    size = round(duplicate_count * kind.proportion / kind.mean_copies)
    # A geometric distribution with a variable mean gives the few very large clusters.
    extra_means = (kind.mean_copies - kind.min_copies) * rng.exponential(size=size)
    counts = kind.min_copies + rng.geometric(1 / (1 + extra_means))
    originals, starts = np.repeat(np.arange(size), counts), np.cumsum(counts) - counts
    is_copy = ~np.isin(np.arange(len(originals)), starts)
    delays = rng.lognormal(np.log(kind.median_delay), 1.2, len(originals))
    delays *= is_copy & (rng.random(len(originals)) >= kind.same_day_rate)
    # Delays are shortened to fit the period, so that a single quarter has as many copies.
    spans = np.maximum.reduceat(delays, starts)
    scales = np.minimum(1, rng.uniform(0.5, 1, size) * (len(dates) - 1) / np.maximum(spans, 1))
    first_days = (rng.random(size) * (len(dates) - spans * scales)).astype(int)
    days = first_days[originals] + (delays * scales[originals]).astype(int)
    drug_counts = sample_counts(kind.list_medians[0], 0.8, size, rng)
    event_counts = sample_counts(kind.list_medians[1], 1.0, size, rng)
    patients = simulate_patients(dates[first_days], drug_counts, event_counts, rng, _KNOWN_RATES)
    reports = patients.reports.with_columns(
        pl.col("outcome").fill_null(pl.when(sample_mask(0.8, size, rng)).then(pl.lit("OT"))),
        pl.col("citation").fill_null(pl.when(sample_mask(0.1, size, rng)).then(pl.col("number"))),
    )
    if name == "mother and child":
        reports = reports.with_columns(age=pl.col("age") % 24 + 18, sex=pl.lit("F"))
    drugs = patients.drugs.unique(["report", "drug"], keep="first", maintain_order=True)
    return CopyPlan(
        name,
        CodedReports(reports, drugs, patients.events.unique(maintain_order=True)),
        pl.DataFrame({"original": originals, "first": dates[days], "is_copy": is_copy}),
    )


def simulate_arrivals(plan: CopyPlan, dates: Ints, rng: np.random.Generator) -> CodedReports:
    """Return the originals and copies of `plan` that arrive on the consecutive days `dates`."""
    arrivals = plan.arrivals.filter(pl.col("first").is_between(dates[0].item(), dates[-1].item()))
    parts = []
    for is_copy in (False, True):
        rows = arrivals.filter(is_copy=is_copy)
        part = plan.originals.select_reports(rows["original"].to_numpy())
        if is_copy:
            part = _alter_copies(part, plan.name, rows["first"], rng)
        reports = part.reports.with_columns(
            rows["original"], kind=pl.lit(plan.name), is_copy=is_copy
        )
        parts.append(replace(part, reports=reports))
    return CodedReports.concatenate(parts)


def _alter_copies(
    copies: CodedReports, name: str, dates: pl.Series, rng: np.random.Generator
) -> CodedReports:
    kind, size = COPY_KINDS[name], len(dates)
    is_other_sender = rng.random(size) < kind.other_sender_rate
    reports = _alter_fields(copies.reports, is_other_sender, rng)
    drugs, drug_reports = _drop_and_add_rows(copies.drugs, size, kind.drug_changes, rng)
    added_drugs = sample_zipf(DRUG_COUNT, len(drug_reports), rng)
    onsets = reports["onset"].fill_null(reports["first"]).to_numpy()
    # Another company names its own product first, and often lacks the dates and doses.
    is_recoded = is_other_sender[drugs["report"].to_numpy()]
    is_lost = pl.lit((is_other_sender & (rng.random(size) < 0.3))[drugs["report"].to_numpy()])
    drugs = drugs.with_columns(
        start=pl.when(~is_lost).then("start"), detail=pl.when(is_lost).then(0).otherwise("detail")
    )[np.argsort(is_recoded * rng.random(drugs.height), kind="stable")]
    drugs = pl.concat([drugs, build_drug_rows(drug_reports, added_drugs, onsets, rng)])
    events, event_reports = _drop_and_add_rows(copies.events, size, kind.event_changes, rng)
    if not kind.is_duplicate:
        events = events.clear()
        event_reports = np.repeat(np.arange(size), sample_counts(1.7, 0.97, size, rng))
        elapsed = pl.lit(dates) - pl.col("first")
        reports = reports.with_columns(
            pl.col("onset") + elapsed,
            number=rng.integers(10**9, 10**10, size),
            authority_number=None,
        )
    if name == "mother and child":
        reports = reports.with_columns(
            age=pl.when(sample_mask(0.5, size, rng)).then(0.0),
            sex=rng.choice(["F", "M"], size),
            weight=None,
        )
    terms = sample_zipf(TERM_COUNT, len(event_reports), rng)
    events = pl.concat([events, pl.DataFrame({"report": event_reports, "term": terms})])
    return CodedReports(reports.with_columns(dates), drugs, events)


def _alter_fields(
    reports: pl.DataFrame, is_other_sender: Bools, rng: np.random.Generator
) -> pl.DataFrame:
    """Each pair of rates is for a copy from the same sender, and for one from another."""
    size = reports.height

    def sample_rows(rates: tuple[float, float]) -> pl.Expr:
        return sample_mask(np.where(is_other_sender, rates[1], rates[0]), size, rng)

    def alter(
        name: str,
        value: pl.Expr | None = None,
        changed: tuple[float, float] = (0, 0),
        missing: tuple[float, float] = (0, 0),
    ) -> pl.Expr:
        altered = pl.when(sample_rows(changed)).then(value).otherwise(name)
        return pl.when(~sample_rows(missing)).then(altered).alias(name)

    def sample_shifts(*magnitudes: int) -> pl.Expr:
        return pl.lit(rng.choice(magnitudes, size) * rng.choice([-1, 1], size))

    weight, new_number = pl.col("weight"), pl.lit(rng.integers(10**9, 10**10, size))
    # Some weights are pounds entered as kilograms.
    other_weight = pl.when(sample_rows((0.2, 0.2))).then((weight * 2.2).round())
    other_age = (pl.col("age") + sample_shifts(1, 1, 1, 2, 2, 2, 4, 9)).abs()
    other_onset = pl.col("onset") + pl.duration(days=sample_shifts(1, 1, 2, 5, 14, 30))
    return reports.with_columns(
        alter("age", other_age, (0.05, 0.06), (0, 0.055)),
        alter("sex", pl.col("sex").replace({"F": "M", "M": "F"}), (0.01, 0.006), (0, 0.012)),
        alter(
            "weight",
            other_weight.otherwise(weight + sample_shifts(1, 2, 5)),
            (0.06, 0.2),
            (0.19, 0.27),
        ),
        alter("onset", other_onset, (0.03, 0.15), (0.03, 0.2)),
        alter("onset_digits", pl.lit(6), (0, 0.1)),
        alter("country", pl.lit("US"), (0, 0.03)),
        alter("sender", pl.lit(sample_senders(size, rng)), (0, 1)),
        alter("number", new_number, (0.5, 1)),
        alter("authority_number", missing=(0, 0.5)),
        # Each company has its own style of citation.
        alter("citation", pl.col("citation") + new_number, (0, 0.5), (0, 0.1)),
        alter("outcome", pl.lit("OT"), (0.01, 0.2)),
        alter("second_outcome", missing=(0.04, 0.2)),
    )


def _drop_and_add_rows(
    rows: pl.DataFrame, size: int, changes: tuple[float, float], rng: np.random.Generator
) -> tuple[pl.DataFrame, Ints]:
    """Return the `rows` that remain, and the `report` of each row to add.

    Of the lists that differ, a quarter only lose rows, a quarter only gain rows, and half do both.
    """
    probability, median_proportion = changes
    counts, uniforms = np.bincount(rows["report"], minlength=size), rng.random(size) / probability
    proportions = np.minimum(rng.lognormal(np.log(median_proportion), 1.1, (2, size)), 0.8)
    dropped, added = np.maximum(1, np.round(proportions * counts)).astype(int)
    added *= (uniforms > 0.25) & (uniforms < 1)
    dropped = np.minimum(dropped * (uniforms < 0.75), counts - (added == 0))
    random_rank = pl.col("key").rank("ordinal").over("report")
    remaining = rows.with_columns(key=rng.random(rows.height)).filter(
        random_rank > pl.lit(dropped[rows["report"].to_numpy()])
    )
    return remaining.drop("key"), np.repeat(np.arange(size), added)
