"""The covariates of the baseline risk: number of drugs per report, stratum and cluster size."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from noxsift.core.arrays import Floats, Ints
from noxsift.stats.logistic.grouped import LinearSplines, fit_grouped_logistic

# One band for each number of drugs up to 12, then bands about 15% wide.
_BAND_STARTS = np.r_[np.arange(13), np.round(13 * 1.15 ** np.arange(30))].astype(np.int32)
_CLUSTER_BAND_STARTS = (2, 4, 8)
_CLUSTER_BAND_COUNT = len(_CLUSTER_BAND_STARTS) + 1
_MIN_EXPECTED_FOR_INTERCEPT = 10
_MIN_REPORTS_FOR_INTERCEPT = 100
_CASES_PER_KNOT = 20


class CovariateClasses(NamedTuple):
    """The non-empty combinations of a band of the number of drugs, a stratum and a cluster band."""

    codes: Ints
    """The class of each position. The other arrays have one entry per class."""
    sizes: Ints
    band: Ints
    stratum: Ints
    cluster_band: Ints
    """The band of the number of reports per patient; 0 for one report."""
    block: Ints
    """The stratum whose intercept the class has: its own, unless that is small."""
    factors: tuple[Ints, ...] = ()
    """The category of each further main effect, or −1 where it does not apply."""


@dataclass(frozen=True)
class CovariateDesign:
    """The covariates of one event's model. The arrays have one entry per class."""

    group: Ints
    """The classes of a group share an intercept."""
    splines: LinearSplines
    """The effects of the number of drugs, in groups that span several bands, and the factors."""
    weight: Floats
    """The patients that one report stands for."""


def encode_covariates(strata: Ints, patient_codes: Ints | None) -> Ints:
    """Combine each report's stratum and cluster band into one key."""
    keys = strata * np.int32(_CLUSTER_BAND_COUNT)
    if patient_codes is not None:
        clustered = np.flatnonzero(patient_codes >= 0)
        codes = patient_codes[clustered]
        _, cluster, sizes = np.unique(codes, return_inverse=True, return_counts=True)
        keys[clustered] += np.searchsorted(_CLUSTER_BAND_STARTS, sizes, "right")[cluster]
    return keys


def classify_positions(drug_counts: Ints, keys: Ints) -> CovariateClasses:
    """Cross the bands of the descending `drug_counts` with the `keys` of `encode_covariates`."""
    stops = np.searchsorted(-drug_counts, -_BAND_STARTS, "right")
    codes, parts, class_count = np.empty(len(keys), np.int32), [], 0
    for band, (stop, start) in reversed([*enumerate(pairwise([*stops, 0]))]):
        sizes = np.bincount(keys[start:stop])
        codes[start:stop] = (np.cumsum(sizes > 0) + class_count - 1)[keys[start:stop]]
        present = np.flatnonzero(sizes)
        parts.append([sizes[present], np.full(len(present), band), present])
        class_count += len(present)
    sizes, bands, class_keys = np.concatenate(parts, axis=1)
    stratum, cluster_band = np.divmod(class_keys, _CLUSTER_BAND_COUNT)
    return CovariateClasses(codes, sizes, bands, stratum, cluster_band, stratum)


def pool_small_strata(classes: CovariateClasses, labels: pl.DataFrame) -> CovariateClasses:
    """Give a small stratum the intercept of the largest one that differs in one attribute only.

    Its own intercept would explain its cases away. The attribute becomes a main effect. It is sex,
    or else the one with the fewest categories, but never the agency.
    """
    if labels.width < 2:
        return classes
    candidates = labels.select("sex") if "sex" in labels else labels.drop("agency", strict=False)
    name = min(candidates, key=pl.Series.n_unique).name
    key, category = (
        labels.select(pl.struct(columns).rank("dense")).to_series().to_numpy().astype(int) - 1
        for columns in (pl.exclude(name), pl.col(name))
    )
    sizes = np.bincount(classes.stratum, classes.sizes, labels.height)
    order = np.lexsort((-sizes, key))
    largest = order[np.searchsorted(key[order], key)]
    block = np.where(sizes < _MIN_REPORTS_FOR_INTERCEPT, largest, np.arange(len(sizes)))
    factor = np.where(np.bincount(block)[block] > 1, category, -1)
    return classes._replace(block=block[classes.stratum], factors=(factor[classes.stratum],))


def build_covariate_design(
    classes: CovariateClasses, patient_cases: Ints, report_cases: Ints
) -> CovariateDesign:
    """Choose the intercepts and weights for an event.

    An intercept for every pair of band and stratum would fit a rare event's cases one by one, and
    leave no power. So a pair has its own only if it expects enough cases. The other pairs of a
    stratum share an intercept, and differ by a spline in the log number of drugs, which all
    strata share and which has more knots as there are more cases.

    Parameters
    ----------
    classes
        The partition of the positions.
    patient_cases, report_cases
        The positions of one case for each patient, and of all cases.
    """
    _, _, band, stratum, cluster_band, block, factors = classes
    cases, all_cases = (
        np.bincount(classes.codes[positions], minlength=len(band))
        for positions in (patient_cases, report_cases)
    )

    def sum_within(key: Ints, values: Ints | Floats) -> Floats:
        return np.asarray(np.bincount(key, values)[key], float)

    # Counting each patient once thins the cases, so the reports at risk are thinned in proportion.
    counted, total = (sum_within(cluster_band, counts) for counts in (cases, all_cases))
    weight = np.divide(counted, total, out=np.ones(len(band)), where=total > 0)
    at_risk = np.maximum(classes.sizes * weight, cases)
    _, pair = np.unique(stratum - band * (stratum.max() + 1), return_inverse=True)
    is_stratified = stratum.min() < stratum.max()
    if not (is_stratified or factors):
        return CovariateDesign(pair, LinearSplines(np.zeros((len(band), 0)), np.zeros(0)), weight)
    columns, knot_count = [], 0
    for column in (_interpolate_knots(band, cases), *factors):
        columns.append(np.where(column < 0, -1, column + knot_count))
        knot_count += int(column.max()) + 1
    position, design = np.column_stack(columns), np.zeros((len(band), 0), bool)
    splines = LinearSplines(position, np.zeros(knot_count))
    fit = fit_grouped_logistic(block, design, at_risk, cases * 1.0, splines=splines)
    is_pooled = is_stratified & (sum_within(pair, fit.risk * at_risk) < _MIN_EXPECTED_FOR_INTERCEPT)
    _, group = np.unique(np.where(is_pooled, len(band) + block, pair), return_inverse=True)
    position[~is_pooled, 0] = -1
    return CovariateDesign(group, LinearSplines(position, fit.spline_coefficients), weight)


def _interpolate_knots(band: Ints, cases: Ints) -> Floats:
    """Return each band's fractional index into the knots.

    The knots are the first and last band, and quantiles of the bands of the cases.
    """
    size = np.log1p(_BAND_STARTS[band])
    levels = np.linspace(0, 1, cases.sum() // _CASES_PER_KNOT + 3)[1:-1]
    quantiles = np.quantile(size, levels, method="inverted_cdf", weights=cases)
    knots = np.unique([size.min(), *quantiles, size.max()])
    return np.asarray(np.interp(size, knots, np.arange(len(knots))))
