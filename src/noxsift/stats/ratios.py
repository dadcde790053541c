"""Ratios of counts and of rates, with 95% intervals. An undefined or unbounded value is NaN."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaincinv, gammaincinv

from noxsift.core.arrays import Floats, Ints

Z95 = 1.959963984540054
"""The 97.5% quantile of the standard normal distribution."""


class IntervalEstimate(NamedTuple):
    value: Floats
    lower: Floats
    upper: Floats


class RateRatio(NamedTuple):
    ratio: Floats
    lower: Floats
    upper: Floats
    p: Floats
    """Twice the smaller binomial tail."""
    log_estimate: Floats
    se: Floats
    """The Wald standard error of `log_estimate`, √(1/a + 1/b)."""


def compute_risk_ratio(
    n_cases: Floats, n_exposed: Floats, n_event: Floats, n_total: Floats
) -> IntervalEstimate:
    """Compute the proportional reporting ratio, with a log-normal interval.

    For the 2×2 table a, b, c, d, PRR = (a / (a + b)) / (c / (c + d)), and the variance of its log
    is 1/a − 1/(a + b) + 1/c − 1/(c + d). A ratio of 0 has no bounds.

    Parameters
    ----------
    n_cases, n_exposed, n_event, n_total
        The reports with both drug and event (a), with the drug, with the event, and in all.

    References
    ----------
    Evans, Waller and Davis (2001), Pharmacoepidemiol Drug Saf 10(6):483-486.

    Examples
    --------
    >>> float(compute_risk_ratio(*np.array([3.0, 100, 300, 100_000])).value.round(2))
    10.09
    """
    unexposed_cases, unexposed = n_event - n_cases, n_total - n_exposed
    denominator = n_exposed * unexposed_cases
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = (1 / n_cases - 1 / n_exposed) + (1 / unexposed_cases - 1 / unexposed)
        ratio = np.where(denominator > 0, n_cases * unexposed / denominator, np.nan)
        error_factor = np.where(ratio > 0, np.exp(Z95 * np.sqrt(variance)), np.nan)
    return IntervalEstimate(ratio, ratio / error_factor, ratio * error_factor)


def compute_information_component(observed: Ints, expected: Floats) -> IntervalEstimate:
    """Compute the IC, log2((O + ½) / (E + ½)). With the E of a drug pair, this is Ω.

    The bounds are log2 of the 2.5% and 97.5% quantiles of Gamma(shape O + ½, rate E + ½).

    References
    ----------
    Norén, Hopstadius and Bate (2013), Stat Methods Med Res 22(1):57-69.

    Examples
    --------
    >>> ic = compute_information_component(np.array([3]), np.array([0.3]))
    >>> round(ic.value.item(), 4), round(ic.lower.item(), 4)
    (2.1293, 0.0788)
    """
    # Quantiles are slow, so they are computed once for each distinct count.
    if observed.max(initial=0) < len(observed):
        is_present = np.bincount(observed) > 0
        counts, inverse = np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[observed]
    else:
        counts, inverse = np.unique(observed, return_inverse=True)
    shape, log_rate = counts + 0.5, np.log2(expected + 0.5)
    numerators = shape, gammaincinv(shape, 0.025), gammaincinv(shape, 0.975)
    return IntervalEstimate(*(np.log2(numerator)[inverse] - log_rate for numerator in numerators))


def compute_rate_ratio(
    a: Floats, time_a: Floats, b: Floats, time_b: Floats, dispersion: Floats | float = 1.0
) -> RateRatio:
    """Compute (a / time_a) / (b / time_b), with its exact conditional interval.

    Given a + b, a is binomial, so the interval is Clopper and Pearson's on the odds scale.

    Parameters
    ----------
    a, time_a, b, time_b
        The event count and the time at risk of each group.
    dispersion
        The variance inflation from `compute_cluster_dispersion`. Both counts are divided by it.

    References
    ----------
    Clopper and Pearson (1934), Biometrika 26(4):404-413.

    Examples
    --------
    >>> estimate = compute_rate_ratio(*np.array([[11.0], [800], [21], [3011]]))
    >>> [round(value.item(), 3) for value in estimate[:3]]
    [1.971, 0.858, 4.277]
    """
    a, b = a / dispersion, b / dispersion
    with np.errstate(divide="ignore", invalid="ignore"):
        time_ratio = np.where(a + b > 0, time_b / time_a, np.nan)
        ratio = np.where(b > 0, a / b * time_ratio, np.nan)
        lower = np.where(a > 0, betaincinv(a, b + 1, 0.025), 0.0)
        upper = np.where(b > 0, betaincinv(a + 1, b, 0.975), np.nan)
        null_proportion = 1 / (1 + time_ratio)
        upper_tail = np.where(a > 0, betainc(a, b + 1, null_proportion), 1.0)
        lower_tail = np.where(b > 0, betainc(b, a + 1, 1 - null_proportion), 1.0)
        has_both = (a > 0) & (b > 0)
        return RateRatio(
            ratio,
            lower / (1 - lower) * time_ratio,
            upper / (1 - upper) * time_ratio,
            np.where(a + b > 0, np.minimum(1, 2 * np.minimum(upper_tail, lower_tail)), np.nan),
            np.where(has_both, np.log(ratio), np.nan),
            np.where(has_both, np.sqrt(1 / a + 1 / b), np.nan),
        )


def compute_cluster_dispersion(a: Floats, b: Floats, aa: Floats, ab: Floats, bb: Floats) -> Floats:
    """Compute the factor by which repeated events in one person inflate the variance of `a`.

    It is the sandwich variance Σ(aᵢ − p nᵢ)² over the binomial variance n p (1 − p), where
    nᵢ = aᵢ + bᵢ and p = a / n, and is at least 1. It is exactly 1 if nobody has two events. Where
    `a` or `b` is zero, each person's events count as one cluster.

    Parameters
    ----------
    a, b, aa, ab, bb
        The sums over people of aᵢ, bᵢ, aᵢ², aᵢ bᵢ and bᵢ².
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        sandwich = (b * b * aa - 2 * a * b * ab + a * a * bb) / (a * b * (a + b))
        mean_cluster_size = (aa + bb) / (a + b)
    return np.asarray(np.fmax(1.0, np.where(a * b > 0, sandwich, mean_cluster_size)))
