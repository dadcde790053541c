"""Simulates reports in which age, sex and indication create associations without an effect.

A patient has diseases, which depend on age and sex and determine the drugs. A disease may itself
be reported as an event, or cause a complication. Some events are treated with a further drug.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from noxsift.core.arrays import Bools, Floats, Ints
from noxsift.simulation.drug_lists import compute_zipf_probabilities, convert_to_name_lists
from noxsift.simulation.settings import ConfoundingSimulationSettings

_DISEASE_COUNT, _DRUGS_PER_DISEASE, _REACTION_COUNT = 60, 5, 240
_TREATED_REACTIONS = range(4, 64, 3)
_MAINTENANCE_DRUG_COUNT = _DISEASE_COUNT * (_DRUGS_PER_DISEASE - 1)
"""The drugs that treat diseases. Those after them each treat one of `_TREATED_REACTIONS`."""
_EFFECT_COUNT = 200
_DAY_COUNT = 6 * 365
_ROLES = ("primary suspect", "secondary suspect", "concomitant")
_INDICATION_RATES = ((0.115, 0.174), (0.376, 0.153), (0.581, 0.237))
"""For each of `_ROLES`, how often the indication is empty, and "unknown", in 1,000 FAERS cases."""
# Each age group's mean, standard deviation and proportion of the diseases.
_AGE_GROUPS = np.array(
    [(0.3, 0.12, 0.05), (1.3, 0.3, 0.04), (9, 4, 0.06), (30, 9, 0.2), (55, 15, 0.4), (76, 9, 0.25)]
)
_DRUG_NAMES = [
    f"drug {number + 1:03}" for number in range(_MAINTENANCE_DRUG_COUNT + len(_TREATED_REACTIONS))
]
_TERMS = [
    f"{name} {number + 1:03}"
    for name, count in [
        ("Reaction", _REACTION_COUNT),
        ("Disease", _DISEASE_COUNT),
        ("Complication", _DISEASE_COUNT),
    ]
    for number in range(count)
]


class ConfoundingDataset(NamedTuple):
    reports: pl.DataFrame
    """A row for each drug of each report."""
    truth: pl.DataFrame
    """A control for each pair with an effect (`label` 1) or with a case but no effect (0)."""


@dataclass(frozen=True)
class DemographicProfiles:
    """The age distribution and the proportion of men, for each of several diseases or events."""

    age_groups: Ints
    male_rates: Floats

    @classmethod
    def sample(cls, count: int, rng: np.random.Generator) -> Self:
        age_groups = rng.choice(len(_AGE_GROUPS), count, p=_AGE_GROUPS[:, 2])
        male_rates = rng.choice([0.02, 0.2, 0.45, 0.98], count, p=[0.14, 0.2, 0.58, 0.08])
        return cls(age_groups, np.where(age_groups < 3, 0.5, male_rates))

    def compute_age_weights(self, index: int, ages: Floats) -> Floats:
        mean, sd, _ = _AGE_GROUPS[self.age_groups[index]]
        weights = np.exp(-0.5 * ((ages - mean) / sd) ** 2) + 0.002
        return np.asarray(weights / weights.mean())

    def compute_sex_weights(self, index: int, is_male: Ints) -> Floats:
        male_rate = float(self.male_rates[index])
        return np.asarray(2 * np.where(is_male, male_rate, 1 - male_rate))


def simulate_confounding(settings: ConfoundingSimulationSettings) -> ConfoundingDataset:
    rng, size = np.random.default_rng(settings.seed), settings.reports
    profiles = DemographicProfiles.sample(_DISEASE_COUNT, rng)
    prevalences = compute_zipf_probabilities(_DISEASE_COUNT)
    main_diseases = rng.choice(_DISEASE_COUNT, size, p=prevalences)
    ages = rng.normal(*_AGE_GROUPS[profiles.age_groups[main_diseases], :2].T).clip(0.02, 100)
    is_male = (rng.random(size) < profiles.male_rates[main_diseases]).astype(int)
    has_disease = np.zeros((size, _DISEASE_COUNT), bool, order="F")
    for disease, prevalence in enumerate(prevalences):
        risks = prevalence * profiles.compute_age_weights(disease, ages).clip(max=4)
        risks *= profiles.compute_sex_weights(disease, is_male)
        has_disease[:, disease] = (rng.random(size) < risks) | (main_diseases == disease)

    disease_drugs = _assign_drugs(profiles, rng)
    drugs = _sample_drugs(has_disease, main_diseases, disease_drugs, rng)
    effects = _sample_effects(disease_drugs, rng)
    events, confounders = _sample_reactions(drugs, effects, ages, is_male, rng)
    # The disease worsens, or a complication is blamed on the drug. The main disease is likelier.
    is_main = main_diseases[:, None] == np.arange(_DISEASE_COUNT)
    for median_risk in (0.05, 0.03):
        risks = rng.lognormal(np.log(median_risk), 0.7, _DISEASE_COUNT).clip(max=0.3)
        weights = 0.002 + 0.3 * has_disease + 0.7 * is_main
        events = np.column_stack([events, rng.random(has_disease.shape) < risks * weights])
    empty_rows = np.flatnonzero(~events.any(axis=1))
    events[empty_rows, rng.integers(4, size=len(empty_rows))] = True
    drugs = pl.concat([drugs, _sample_treatments(events, rng)]).sort("report", "role")
    drugs = drugs.unique(["report", "drug"], keep="first", maintain_order=True)

    event_matrix = csr_array(events)
    patients = _build_patients(drugs, ages, is_male, settings.missing_age_rate, rng)
    patients = patients.with_columns(events=convert_to_name_lists(event_matrix, _TERMS))
    truth = _build_truth(drugs, event_matrix, effects, disease_drugs, confounders)
    return ConfoundingDataset(_build_reports(patients, drugs, rng), truth)


def _assign_drugs(profiles: DemographicProfiles, rng: np.random.Generator) -> Ints:
    """Return each disease's drugs. Its last is mainly used for another disease of that age."""
    drugs = np.arange(_MAINTENANCE_DRUG_COUNT).reshape(_DISEASE_COUNT, -1)
    shared = [rng.choice(drugs[profiles.age_groups == age].ravel()) for age in profiles.age_groups]
    return np.column_stack([drugs, shared])


def _sample_drugs(
    has_disease: Bools, main_diseases: Ints, disease_drugs: Ints, rng: np.random.Generator
) -> pl.DataFrame:
    """Treat each disease with one drug, or in 25% with two. The main disease's is the suspect."""
    reports, diseases = np.nonzero(has_disease)
    rows = np.r_[np.arange(len(reports)), np.flatnonzero(rng.random(len(reports)) < 0.25)]
    is_primary = (diseases[rows] == main_diseases[reports[rows]]) & (
        np.arange(len(rows)) < len(reports)
    )
    ranks = rng.choice(_DRUGS_PER_DISEASE, len(rows), p=[0.45, 0.25, 0.13, 0.07, 0.1])
    columns = {
        "report": reports[rows],
        "drug": disease_drugs[diseases[rows], ranks],
        "role": np.where(is_primary, 0, 1 + (rng.random(len(rows)) > 0.35)),
        "indication": _REACTION_COUNT + diseases[rows],
        "start_day": -rng.geometric(0.005, len(rows)),
    }
    return pl.DataFrame(columns)


def _sample_effects(disease_drugs: Ints, rng: np.random.Generator) -> pl.DataFrame:
    """Sample the true effects. One in five is a class effect, of a disease's first two drugs."""
    diseases = rng.choice(_DISEASE_COUNT, _EFFECT_COUNT)
    effects = pl.DataFrame(
        {
            "drug": disease_drugs[diseases, rng.integers(3, size=_EFFECT_COUNT)],
            "event": 4 + (100 * rng.random(_EFFECT_COUNT) ** 1.5).astype(int),
            "ratio": 3 * 10 ** rng.random(_EFFECT_COUNT),
        }
    )
    class_count = _EFFECT_COUNT // 5
    members = [
        effects.head(class_count).with_columns(drug=disease_drugs[diseases[:class_count], rank])
        for rank in (0, 1)
    ]
    return pl.concat([effects, *members]).unique(
        ["drug", "event"], keep="first", maintain_order=True
    )


def _sample_reactions(
    drugs: pl.DataFrame,
    effects: pl.DataFrame,
    ages: Floats,
    is_male: Ints,
    rng: np.random.Generator,
) -> tuple[Bools, list[str]]:
    """Return the report-by-reaction mask, and what each reaction's risk depends on."""
    profiles = DemographicProfiles.sample(_REACTION_COUNT, rng)
    confounders = ["none"] * 4 + list(rng.choice(["age", "sex", "none"], _REACTION_COUNT - 4))
    exposed = drugs.partition_by("drug", as_dict=True)
    events = np.zeros((len(ages), _REACTION_COUNT), bool, order="F")
    for event, base_risk in enumerate(1.8 * compute_zipf_probabilities(_REACTION_COUNT)):
        ratios = np.ones(len(ages))
        for drug, _, ratio in effects.filter(event=event).rows():
            ratios[exposed.get((drug,), drugs.clear())["report"].to_numpy()] = ratio
        if confounders[event] == "age":
            ratios *= profiles.compute_age_weights(event, ages)
        elif confounders[event] == "sex":
            ratios *= profiles.compute_sex_weights(event, is_male)
        events[:, event] = rng.random(len(ages)) < -np.expm1(-base_risk * ratios)
    return events, confounders


def _sample_treatments(events: Bools, rng: np.random.Generator) -> pl.DataFrame:
    """Treat a fifth of the cases of `_TREATED_REACTIONS`. A few others get prophylaxis."""
    is_case = events[:, _TREATED_REACTIONS]
    reports, indices = np.nonzero(rng.random(is_case.shape) < np.where(is_case, 0.2, 0.002))
    days = rng.geometric(0.4, len(reports))
    columns = {
        "report": reports,
        "drug": _MAINTENANCE_DRUG_COUNT + indices,
        "role": 1 + (rng.random(len(reports)) > 0.2),
        "indication": np.array(_TREATED_REACTIONS)[indices],
        "start_day": np.where(is_case[reports, indices], days - 1, -10 * days),
    }
    return pl.DataFrame(columns)


def _build_patients(
    drugs: pl.DataFrame,
    ages: Floats,
    is_male: Ints,
    missing_age_rate: float,
    rng: np.random.Generator,
) -> pl.DataFrame:
    """The suspect drug sets the first possible date, and how complete the report is."""
    size, suspects = len(ages), drugs.filter(role=0)["drug"].to_numpy()
    launch_days = (rng.uniform(-2, 0.8, len(_DRUG_NAMES)).clip(0) * _DAY_COUNT).astype(int)
    missing_rates = missing_age_rate * rng.uniform(0.6, 1.4, len(_DRUG_NAMES))[suspects]
    dates = np.datetime64("2020-01-01") + rng.integers(launch_days[suspects], _DAY_COUNT)
    completeness = pl.lit(rng.random(size) / np.maximum(missing_rates, 1e-9))
    return pl.select(
        report_id=pl.int_range(1, size + 1),
        date=pl.Series(dates),
        onset=pl.Series(dates - rng.geometric(0.015, size)),
        has_onset=pl.Series(rng.random(size) < 0.44),
        age=pl.when(completeness > 1).then(pl.Series(np.where(ages < 2, ages.round(2), ages // 1))),
        sex=pl.when(completeness > 0.5).then(pl.Series(["female", "male"]).gather(is_male)),
    )


def _build_reports(
    patients: pl.DataFrame, drugs: pl.DataFrame, rng: np.random.Generator
) -> pl.DataFrame:
    empty_rates, unknown_rates = np.array(_INDICATION_RATES)[drugs["role"].to_numpy()].T
    uniforms, terms = rng.random((3, drugs.height)), pl.Series(_TERMS)
    term = pl.lit(terms.gather(drugs["indication"]))
    indication = (
        pl.when(pl.lit(uniforms[0] < empty_rates))
        .then(None)
        .when(pl.lit(uniforms[0] < empty_rates + unknown_rates))
        .then(pl.lit("Product used for unknown indication"))
        # Some reporters enter the event, and others a related term.
        .when(pl.lit(uniforms[1] < 0.005))
        .then(pl.col("events").list.last())
        .when(pl.lit(uniforms[1] < 0.25))
        .then("Recurrent " + term.str.to_lowercase())
        .otherwise(term)
    )
    start_date = pl.col("onset") + pl.duration(days=pl.lit(drugs["start_day"]))
    return patients[drugs["report"]].select(
        "report_id",
        "date",
        "age",
        "sex",
        event_date=pl.when("has_onset").then("onset"),
        drug=pl.Series(_DRUG_NAMES).gather(drugs["drug"]),
        role=pl.Series(_ROLES).gather(drugs["role"]),
        indication=indication,
        start_date=pl.when(pl.lit(uniforms[2] < 0.3)).then(start_date),
        events="events",
    )


def _build_truth(
    drugs: pl.DataFrame,
    events: csr_array,
    effects: pl.DataFrame,
    disease_drugs: Ints,
    reaction_confounders: list[str],
) -> pl.DataFrame:
    """Label each pair, and name the most direct of the confounders that it has."""
    shape = (len(_DRUG_NAMES), len(_TERMS))
    confounders = np.full(shape, "age or sex", object)
    confounders[:, :_REACTION_COUNT] = reaction_confounders
    ratios = np.ones(shape)
    ratios[effects["drug"], effects["event"]] = effects["ratio"]
    treatments = _MAINTENANCE_DRUG_COUNT + np.arange(len(_TREATED_REACTIONS))
    for disease, members in enumerate(disease_drugs):
        confounders[np.ix_(members, (ratios[members] > 1).any(axis=0))] = "co-medication"
        confounders[members, _REACTION_COUNT + disease] = "indication"
        confounders[members, _REACTION_COUNT + _DISEASE_COUNT + disease] = "complication"
    confounders[treatments, _TREATED_REACTIONS] = "treatment"
    coordinates = (drugs["drug"].to_numpy(), drugs["report"].to_numpy())
    exposures = csr_array((np.ones(drugs.height, bool), coordinates), (shape[0], events.shape[0]))
    drug, event = np.nonzero((exposures @ events).toarray() | (ratios > 1))
    truth = pl.select(
        drug=pl.Series(_DRUG_NAMES).gather(drug),
        event=pl.Series(_TERMS).gather(event),
        label=pl.Series(ratios[drug, event] > 1).cast(pl.Int8),
        ratio=pl.Series(ratios[drug, event]),
        confounder=pl.Series(confounders[drug, event].astype(str)),
    )
    confounder = pl.when(pl.col("label") == 0, pl.col("confounder") != "none").then("confounder")
    return truth.with_columns(confounder).sort("label", descending=True, maintain_order=True)
