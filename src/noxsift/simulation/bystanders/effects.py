"""Adds causal drug-event effects to drug lists, which makes co-medications bystanders."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from noxsift.core.arrays import Floats, Ints
from noxsift.core.errors import InputError
from noxsift.reports.model import Reports
from noxsift.simulation import drug_lists
from noxsift.simulation.settings import BystanderSimulationSettings

_MIN_RATIO, _MAX_RATIO = 3.0, 30.0
_MIN_EXPOSED_PROPORTION = 0.001
_MAX_RISK = 0.5
_SIMULATED_DRUG_COUNT = 2000


class SimulatedEffects(NamedTuple):
    events: csr_array
    """Report-by-event matrix."""
    drug: Ints
    event: Ints
    ratio: Floats
    """Risk ratio of each pair of `drug` and `event`."""
    cause: Ints
    """For each report, a drug that caused one of its events, or -1."""


class BystanderDataset(NamedTuple):
    reports: pl.DataFrame
    """A row for each drug of each report, with its role and the report's events."""
    truth: pl.DataFrame
    """A control for each pair with an effect (`label` 1) or with a case but no effect (0)."""


def simulate_effects(
    drugs: csr_array,
    event_count: int,
    pair_count: int,
    rng: np.random.Generator,
    events_per_report: float = 1.0,
) -> SimulatedEffects:
    """Sample background events, and excess cases for `pair_count` pairs with log-uniform ratios.

    Only drugs in at least 0.1% of the reports get an effect, so that most effects are detectable.
    """
    report_count, by_drug = drugs.shape[0], drugs.tocsc()
    base_risks = np.minimum(
        drug_lists.compute_zipf_probabilities(event_count) * events_per_report, 0.1
    )
    min_exposed = max(1, _MIN_EXPOSED_PROPORTION * report_count)
    eligible_drugs = np.flatnonzero(np.diff(by_drug.indptr) >= min_exposed)
    drug_count = len(eligible_drugs)
    if pair_count > (max_pairs := drug_count * event_count):
        text = (
            t"[[planted_pairs]] must be at most {max_pairs:,}: {drug_count:,} drugs are frequent "
            t"enough to get an effect, and there are {event_count:,} events."
        )
        raise InputError("too_many_effects", text)
    pair_indices = np.sort(rng.choice(max_pairs, pair_count, replace=False))
    drug_indices, pair_events = np.divmod(pair_indices, event_count)
    pair_drugs = eligible_drugs[drug_indices]
    ratios = _MIN_RATIO * (_MAX_RATIO / _MIN_RATIO) ** rng.random(pair_count)
    ratios = np.minimum(ratios, _MAX_RISK / base_risks[pair_events])
    case_rows = [
        rng.choice(report_count, case_count, replace=False)
        for case_count in rng.binomial(report_count, base_risks)
    ]
    causes = np.full(report_count, -1)
    for drug, risk, ratio in zip(pair_drugs, base_risks[pair_events], ratios, strict=True):
        exposed = by_drug.indices[by_drug.indptr[drug] : by_drug.indptr[drug + 1]]
        case_rows.append(exposed[rng.random(len(exposed)) < risk * (ratio - 1) / (1 - risk)])
        causes[case_rows[-1]] = drug
    event_indices = np.r_[np.arange(event_count), pair_events].astype(np.int32)
    columns = np.repeat(event_indices, [*map(len, case_rows)])
    coordinates = np.concatenate(case_rows).astype(np.int32), columns
    events = csr_array((np.ones(len(columns), bool), coordinates), (report_count, event_count))
    return SimulatedEffects(events, pair_drugs, pair_events, ratios, causes)


def simulate_bystanders(
    settings: BystanderSimulationSettings, real_reports: Reports | None
) -> BystanderDataset:
    """Simulate events and drug roles, for the drugs of `real_reports` or for simulated drugs."""
    rng, report_count = np.random.default_rng(settings.seed), settings.reports
    drugs, drug_names = _sample_drug_lists(real_reports, report_count, rng)
    effects = simulate_effects(drugs, settings.events, settings.planted_pairs, rng)
    width = len(str(settings.events))
    terms = [f"event {number:0{width}}" for number in range(1, settings.events + 1)]
    drugs_per_report = np.diff(drugs.indptr)
    random_suspects = drugs.indices[drugs.indptr[:-1] + rng.integers(drugs_per_report)]
    is_correct = (effects.cause >= 0) & (rng.random(report_count) < settings.suspect_accuracy)
    rows = np.repeat(np.arange(report_count), drugs_per_report)
    is_primary = drugs.indices == np.where(is_correct, effects.cause, random_suspects)[rows]
    reports = {
        "report_id": rows + 1,
        # Otherwise linkage would take the reports that reuse a drug list for one patient's.
        "patient_id": rows + 1,
        "drug": pl.Series(drug_names).gather(drugs.indices),
        "role": pl.Series(["concomitant", "primary suspect"]).gather(is_primary.astype(np.int8)),
        "events": drug_lists.convert_to_name_lists(effects.events, terms).gather(rows),
    }
    keys = ["drug", "event"]
    reported = pl.DataFrame((drugs.T @ effects.events).nonzero(), keys, orient="col").cast(pl.Int64)
    causal = pl.DataFrame({"drug": effects.drug, "event": effects.event, "ratio": effects.ratio})
    pairs = causal.join(reported, keys, "full", coalesce=True)
    pairs = pairs.sort(pl.col("ratio").is_null(), *keys)
    truth = pairs.select(
        drug=pl.Series(drug_names).gather(pairs["drug"]),
        event=pl.Series(terms).gather(pairs["event"]),
        label=pl.col("ratio").is_not_null().cast(pl.Int8),
        ratio=pl.col("ratio").fill_null(1.0),
    )
    return BystanderDataset(pl.DataFrame(reports), truth)


def _sample_drug_lists(
    real_reports: Reports | None, report_count: int, rng: np.random.Generator
) -> tuple[csr_array, Sequence[str]]:
    """Return a report-by-drug matrix and the names of its columns."""
    if real_reports is None:
        drugs_per_report = drug_lists.simulate_drug_counts(report_count, rng)
        names = [f"drug {number:04}" for number in range(1, _SIMULATED_DRUG_COUNT + 1)]
        return drug_lists.simulate_drug_lists(drugs_per_report, len(names), rng), names
    matrix = real_reports.drug_matrix
    if not len(nonempty_rows := np.flatnonzero(np.diff(matrix.indptr))):
        raise InputError("no_drug_lists", t"[[lists]] has no report with a drug.")
    return matrix[np.resize(rng.permutation(nonempty_rows), report_count)], real_reports.tree.ids
