"""Simulates a database in the OMOP Common Data Model (CDM) with known rate ratios."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from noxsift.core.arrays import Floats, Ints
from noxsift.io.writers import write_table

_RISK_DAYS = 30
_FIRST_DAY = 14_610  # 2010-01-01, in days since the Unix epoch
_DRUG_BASE_ID, _EVENT_BASE_ID = 1_000_000, 2_000_000
_OTHER_DRUG_BASE_ID, _OTHER_EVENT_BASE_ID = 3_000_000, 6_000_000
_CHILD_CONCEPT_COUNT = 3
_OTHER_CONCEPT_COUNT = 2000


class _SimulatedPeople(NamedTuple):
    first_day: Ints
    observed_days: Ints
    frailty: Floats
    """Multiplier of each person's event rates."""

    def sample_records(self, mean_counts: Floats, rng: np.random.Generator) -> dict[str, Ints]:
        """Sample a Poisson number of uniformly distributed days for each person."""
        person = np.repeat(np.arange(len(mean_counts)), rng.poisson(mean_counts))
        day = self.first_day[person] + rng.integers(0, self.observed_days[person])
        return {"person": person, "day": day}


def simulate_example_cdm(
    person_count: int, rng: np.random.Generator
) -> tuple[dict[str, pl.DataFrame], pl.DataFrame]:
    """Return a CDM with 20 drugs and 5 events, and its true ratios: 1, 1.5, 2 or 4."""
    drugs = [f"drug {number}" for number in range(1, 21)]
    events = [f"event {number}" for number in range(1, 6)]
    levels = np.array([1, 1.5, 2, 4], np.float64)
    ratios = rng.choice(levels, (len(drugs), len(events)), p=[0.7, 0.1, 0.1, 0.1])
    tables = simulate_cdm(person_count, ratios, drugs, events, rng, other_records=3)
    return tables, build_truth_table(ratios, drugs, events)


def build_truth_table(ratios: Floats, drugs: Sequence[str], events: Sequence[str]) -> pl.DataFrame:
    """Convert a drug-by-event matrix of true ratios to a table of controls."""
    return (
        pl.DataFrame({"drug": drugs})
        .join(pl.DataFrame({"event": events}), how="cross", maintain_order="left_right")
        .with_columns(label=(ratios.ravel() > 1).astype(np.int8), planted_ratio=ratios.ravel())
    )


def simulate_cdm(
    person_count: int,
    ratios: Floats,
    drugs: Sequence[str],
    events: Sequence[str],
    rng: np.random.Generator,
    *,
    yearly_rate: float | Floats = 0.1,
    drug_probabilities: Floats | None = None,
    other_records: float = 0.0,
) -> dict[str, pl.DataFrame]:
    """Simulate CDM tables in which drug i multiplies event j's rate by `ratios[i, j]` for 30 days.

    People have gamma-distributed frailties, and are observed for half a year to six years. Events
    are coded with descendants of their concepts. Each person also has about `other_records`
    unrelated conditions, and a third as many unrelated drugs.
    """
    people = _SimulatedPeople(
        _FIRST_DAY + rng.integers(0, 1500, person_count),
        rng.integers(180, 2200, person_count),
        rng.gamma(2.0, 0.5, person_count),
    )
    daily_rates = np.broadcast_to(yearly_rate, len(events)) / 365.25
    first_uses = _sample_first_uses(people, len(drugs), drug_probabilities, rng)
    occurrences = _sample_occurrences(people, first_uses, daily_rates, ratios, rng)
    day, concept = pl.col("day"), pl.col("concept")
    second_uses = first_uses.filter(rng.random(first_uses.height) < 0.5).with_columns(day + 200)
    eras = pl.concat([first_uses, second_uses]).select(
        "person", "day", concept=_DRUG_BASE_ID + 10 * pl.col("drug")
    )
    child_offsets = pl.Series(rng.integers(0, _CHILD_CONCEPT_COUNT + 1, occurrences.height))
    conditions = occurrences.select(
        "person", "day", concept=_EVENT_BASE_ID + 10 * pl.col("event") + child_offsets
    )

    def add_unrelated(rows: pl.DataFrame, mean_count: float, base_id: int) -> pl.DataFrame:
        records = people.sample_records(mean_count * people.frailty, rng)
        records["concept"] = base_id + rng.integers(0, _OTHER_CONCEPT_COUNT, len(records["day"]))
        return pl.concat([rows, pl.DataFrame(records)]).sort("day", maintain_order=True)

    person_id = pl.col("person") + 1
    periods = pl.DataFrame({"person": np.arange(person_count), "day": people.first_day})
    return {
        "person": periods.select(
            person_id=person_id,
            gender_concept_id=rng.choice([8507, 8532], person_count),
            year_of_birth=rng.integers(1930, 1995, person_count),
        ),
        "observation_period": periods.select(
            person_id=person_id,
            observation_period_start_date=day.cast(pl.Date),
            observation_period_end_date=(day + pl.Series(people.observed_days - 1)).cast(pl.Date),
        ),
        "drug_era": add_unrelated(eras, other_records / 3, _OTHER_DRUG_BASE_ID).select(
            person_id=person_id,
            drug_concept_id=concept,
            drug_era_start_date=day.cast(pl.Date),
            drug_era_end_date=(day + _RISK_DAYS).cast(pl.Date),
        ),
        "condition_occurrence": add_unrelated(
            conditions, other_records, _OTHER_EVENT_BASE_ID
        ).select(
            person_id=person_id,
            condition_concept_id=concept,
            condition_start_date=day.cast(pl.Date),
        ),
        **_build_vocabulary_tables(drugs, events),
    }


def write_cdm(tables: Mapping[str, pl.DataFrame], directory: Path) -> None:
    for name, table in tables.items():
        write_table(directory / f"{name}.parquet", table)


def _sample_first_uses(
    people: _SimulatedPeople,
    drug_count: int,
    drug_probabilities: Floats | None,
    rng: np.random.Generator,
) -> pl.DataFrame:
    """Sample about one first use a year, spaced so that a person's windows do not overlap."""
    records = people.sample_records(people.observed_days / 365.25, rng)
    records["drug"] = rng.choice(drug_count, len(records["day"]), p=drug_probabilities)
    is_isolated = (pl.col("person").diff() != 0) | (pl.col("day").diff() > 2 * _RISK_DAYS)
    return (
        pl.DataFrame(records)
        .sort("person", "day", "drug")
        .unique(["person", "drug"], keep="first", maintain_order=True)
        .filter(is_isolated.fill_null(True))
    )


def _sample_occurrences(
    people: _SimulatedPeople,
    first_uses: pl.DataFrame,
    daily_rates: Floats,
    ratios: Floats,
    rng: np.random.Generator,
) -> pl.DataFrame:
    """Sample a Poisson process for each person and event, and resample it in the risk windows."""
    total_rate = daily_rates.sum()
    records = people.sample_records(people.frailty * people.observed_days * total_rate, rng)
    records["event"] = rng.choice(len(daily_rates), len(records["day"]), p=daily_rates / total_rate)
    starts = first_uses.select("person", "day", start="day")
    baseline = (
        pl.DataFrame(records)
        .sort("person", "day", "event")
        .join_asof(starts, on="day", by="person", allow_exact_matches=False, check_sortedness=False)
        .filter((pl.col("day") - pl.col("start") > _RISK_DAYS).fill_null(True))
    )
    frames = [baseline.drop("start")]
    person, start, drug = (first_uses[name].to_numpy() for name in ("person", "day", "drug"))
    last_day = people.first_day[person] + people.observed_days[person] - 1
    risk_days = np.minimum(_RISK_DAYS, last_day - start)
    for event, rate in enumerate(daily_rates):
        expected = people.frailty[person] * rate * ratios[drug, event] * risk_days
        rows = np.repeat(np.arange(len(person)), rng.poisson(expected))
        day = start[rows] + 1 + rng.integers(0, risk_days[rows])
        columns = {"person": person[rows], "day": day, "event": np.full(len(rows), event)}
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames)


def _build_vocabulary_tables(
    drugs: Sequence[str], events: Sequence[str]
) -> dict[str, pl.DataFrame]:
    concepts = [(_DRUG_BASE_ID + 10 * index, name, "Drug", "S") for index, name in enumerate(drugs)]
    ancestors = [(concept_id, concept_id) for concept_id, *_ in concepts]
    for index, name in enumerate(events):
        parent_id = _EVENT_BASE_ID + 10 * index
        for offset in range(_CHILD_CONCEPT_COUNT + 1):
            concept_id, concept_name = parent_id + offset, f"{name}, type {offset}"
            concepts.append((concept_id, concept_name if offset else name, "Condition", "S"))
            ancestors += dict.fromkeys([(parent_id, concept_id), (concept_id, concept_id)])
    concept_columns = ["concept_id", "concept_name", "domain_id", "standard_concept"]
    ancestor_columns = ["ancestor_concept_id", "descendant_concept_id"]
    return {
        "concept": pl.DataFrame(concepts, concept_columns, orient="row"),
        "concept_ancestor": pl.DataFrame(ancestors, ancestor_columns, orient="row"),
    }
