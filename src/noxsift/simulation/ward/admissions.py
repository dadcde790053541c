"""Simulates hospital admissions with known effects of drugs on falls and on bleeding."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit

from noxsift.core.arrays import Bools, Floats
from noxsift.simulation.drug_lists import compute_zipf_probabilities
from noxsift.simulation.ward import formulary

_FIRST_DAY = np.datetime64("2021-01-01")
_READMISSION_PROPORTION = 0.1
_REFERENCE_AGE = 72


class WardDataset(NamedTuple):
    admissions: pl.DataFrame
    truth: pl.DataFrame
    """Columns `event`, `term` and `log_odds_ratio`. An unlisted predictor has no effect."""
    groups: pl.DataFrame
    cyp: pl.DataFrame


def simulate_ward(admission_count: int, rng: np.random.Generator) -> WardDataset:
    readmission_count = int(_READMISSION_PROPORTION * admission_count)
    patient_count = admission_count - readmission_count
    readmitted = rng.integers(patient_count, size=readmission_count)
    patients = rng.permutation(np.r_[:patient_count, readmitted])
    age = np.round(18 + 84 * rng.beta(3.4, 2.0, patient_count))
    is_female = rng.random(patient_count) < 0.5
    egfr = np.round(np.clip(rng.normal(125 - 0.8 * age, 18), 8, 130))
    products, is_prescribed = _sample_prescriptions(age, rng)
    age, is_female, egfr = age[patients], is_female[patients], egfr[patients]
    is_prescribed = is_prescribed[patients]
    terms, has_reaction = _sample_reactions(age, is_female, products, is_prescribed, rng)
    product_names = [name.capitalize().replace(" iu", " IU") for name in products]
    admissions = {
        "Admission ID": np.arange(1, admission_count + 1),
        "Patient ID": [f"P{patient + 1:06}" for patient in patients],
        "Admission date": _FIRST_DAY + np.sort(rng.integers(4 * 365, size=admission_count)),
        "Age": age.astype(int),
        "Sex": np.where(is_female, "F", "M"),
        "eGFR": pl.Series(np.where(rng.random(len(egfr)) < 0.06, np.nan, egfr), nan_to_null=True),
        "Site": rng.choice(["North", "South", "West"], admission_count, p=[0.5, 0.3, 0.2]),
        "Medication": _join_names(product_names, is_prescribed),
        "Reactions": _join_names(terms, has_reaction),
    }
    truth = [
        (event, *effect)
        for event, effects in formulary.EFFECTS.items()
        for effect in effects.items()
    ]
    groups = [("Bleeding", term) for term in formulary.TERMS["Bleeding"]]
    cyp = [(drug, *role) for role, drugs in formulary.CYP_ROLES.items() for drug in drugs.split()]
    return WardDataset(
        pl.DataFrame(admissions),
        pl.DataFrame(truth, ["event", "term", "log_odds_ratio"], orient="row"),
        pl.DataFrame(groups, ["group", "term"], orient="row"),
        pl.DataFrame(cyp, ["drug", "enzyme", "role"], orient="row"),
    )


def _sample_prescriptions(age: Floats, rng: np.random.Generator) -> tuple[list[str], Bools]:
    """Sample conditions from age and frailty, and about two products for each condition."""
    frailty = 0.04 * (age - _REFERENCE_AGE) + rng.normal(0, 0.8, len(age))
    products, masks = [], []
    for (prevalence, _), product_list in formulary.CONDITIONS.items():
        names = [name.strip() for name in product_list.split(";")]
        log_odds = np.log(prevalence / (1 - prevalence)) + frailty
        has_condition = rng.random(len(age)) < expit(log_odds)
        probabilities = 2 * compute_zipf_probabilities(len(names), 4)
        masks.append((rng.random((len(age), len(names))) < probabilities) & has_condition[:, None])
        products += names
    return products, np.hstack(masks)


def _sample_reactions(
    age: Floats,
    is_female: Bools,
    products: list[str],
    is_prescribed: Bools,
    rng: np.random.Generator,
) -> tuple[list[str], Bools]:
    """Sample each event from its logistic model, and record it as one of its terms."""
    covariates = {
        "(Intercept)": np.ones(len(age)),
        "age, per year": age - _REFERENCE_AGE,
        "sex_female": is_female,
    }
    terms = list(formulary.OTHER_TERMS)
    masks = [rng.random((len(age), len(terms))) < 0.15]
    for event, effects in formulary.EFFECTS.items():
        log_odds = np.zeros(len(age))
        for predictor, coefficient in effects.items():
            has_ingredient = [predictor in re.split(r"/| \d", product) for product in products]
            values = covariates.get(predictor, is_prescribed[:, has_ingredient].any(axis=1))
            log_odds += coefficient * np.asarray(values, float)
        term_count = len(formulary.TERMS[event])
        is_chosen_term = rng.integers(term_count, size=(len(age), 1)) == np.arange(term_count)
        terms += formulary.TERMS[event]
        masks.append(is_chosen_term & (rng.random(len(age)) < expit(log_odds))[:, None])
    return terms, np.hstack(masks)


def _join_names(names: list[str], mask: Bools) -> pl.Series:
    name_array = np.array(names, object)
    return pl.Series(["; ".join(name_array[row]) or None for row in mask], dtype=pl.String)
