"""Sets the scales of the shrinkage priors from the design."""

import math
from typing import Literal

import numpy as np
from scipy.optimize import brentq

from noxsift.analyses.regression.design import RegressionDesign
from noxsift.analyses.regression.settings import RegressionSettings
from noxsift.core.errors import InputError
from noxsift.stats.horseshoe.priors import ShrinkagePrior

LASSO_SCALE = 2.5


def get_expected_drug_count(design: RegressionDesign, settings: RegressionSettings) -> float:
    """Return the prior number of drugs with an effect."""
    drug_count = len(design.drugs.nodes)
    expected_count = settings.expected_drugs or drug_count / 10
    if expected_count >= drug_count:
        raise InputError(
            "too_many_expected_drugs",
            t"[[expected_drugs]] is {expected_count:g}, but the model has {drug_count:count drug}. "
            t"Give a smaller number.",
        )
    return expected_count


def build_prior(
    family: Literal["horseshoe", "lasso"], design: RegressionDesign, settings: RegressionSettings
) -> ShrinkagePrior:
    """Build the default prior of `family`, or the ADRED paper's if `settings.paper`."""
    expected_count, drug_count = get_expected_drug_count(design, settings), len(design.drugs.nodes)
    report_count, event_rate = design.reports.n_reports, float(design.cases.mask.mean())
    # An intercept prior centred on even odds would bias the rate of a very rare event upwards.
    intercept_mean = 0.0 if settings.paper else math.log(event_rate / (1 - event_rate))
    if family == "lasso":
        return ShrinkagePrior(family, LASSO_SCALE, intercept_mean=intercept_mean)
    if settings.paper:
        scale = expected_count / (drug_count - expected_count) / math.sqrt(report_count)
        slab = math.sqrt(0.3 / expected_count) * float(design.cases.mask.std(ddof=1))
        return ShrinkagePrior(family, scale, slab=slab)
    prevalence = np.bincount(design.drugs.exposures.indices) / report_count
    information = report_count * event_rate * (1 - event_rate) * prevalence * (1 - prevalence)
    standard_errors = information**-0.5

    def compute_excess_count(log_scale: float) -> float:
        # A priori, a drug with standard error s escapes shrinkage with probability τ / (τ + s).
        return float((1 / (1 + standard_errors * math.exp(-log_scale))).sum() - expected_count)

    scale = math.exp(brentq(compute_excess_count, -700, 700))
    return ShrinkagePrior(family, scale, intercept_mean=intercept_mean)
