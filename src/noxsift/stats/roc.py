"""How well scores separate positive controls from negative controls.

A NaN score ranks last, so a method is penalised for a positive control that it cannot score.

References
----------
DeLong, DeLong and Clarke-Pearson (1988), Biometrics 44(3):837-845.
Newcombe (2006), Statistics in Medicine 25(4):559-573.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from noxsift.core.arrays import Bools, Floats, Ints
from noxsift.stats.ratios import Z95


@dataclass(frozen=True)
class AucEstimate:
    """The area under the ROC curve and its 95% interval. NaN where there are too few controls."""

    auc: float
    lower: float
    upper: float


@dataclass(frozen=True)
class RocCurve:
    """The numbers of controls at or above each distinct score, in descending order of score."""

    threshold: Floats
    positives: Ints
    negatives: Ints

    @property
    def sensitivity(self) -> Floats:
        return np.asarray(self.positives / self.positives[-1])

    @property
    def specificity(self) -> Floats:
        return np.asarray(1 - self.negatives / self.negatives[-1])

    @property
    def precision(self) -> Floats:
        return np.asarray(self.positives / (self.positives + self.negatives))


def compute_roc_curve(labels: Bools, scores: Floats) -> RocCurve:
    """Compute the points of the ROC and precision-recall curves."""
    labels = np.asarray(labels, bool)
    negated, rank = np.unique(-np.where(np.isnan(scores), -np.inf, scores), return_inverse=True)
    positives, negatives = (
        np.bincount(rank[mask], minlength=len(negated)).cumsum() for mask in (labels, ~labels)
    )
    return RocCurve(-negated, positives, negatives)


def compute_roc_auc(labels: Bools, scores: Floats) -> AucEstimate:
    """Estimate P(positive score > negative score) + P(tie) / 2.

    The interval is DeLong's, on the logit scale. Where DeLong's variance is zero, as at an AUC
    of 1, it is Newcombe's score interval, which has a positive width.

    >>> compute_roc_auc(np.array([1, 1, 0, 0]), np.array([3.0, 1.0, 1.0, np.nan])).auc
    0.875
    """
    curve = compute_roc_curve(labels, scores)
    m, n = int(np.sum(labels)), len(labels) - int(np.sum(labels))
    if not m or not n:
        return AucEstimate(math.nan, math.nan, math.nan)
    positives, negatives = (np.diff(c, prepend=0) for c in (curve.positives, curve.negatives))
    # DeLong's placement values, for a control at each threshold.
    positive_placement = 1 - (curve.negatives - negatives / 2) / n
    negative_placement = (curve.positives - positives / 2) / m
    auc = float(np.clip(positives @ positive_placement / m, 0, 1))
    if min(m, n) < 2:
        return AucEstimate(auc, math.nan, math.nan)
    variance = positives @ (positive_placement - auc) ** 2 / (m * (m - 1))
    variance += negatives @ (negative_placement - auc) ** 2 / (n * (n - 1))
    if variance < 1e-24:
        return AucEstimate(auc, _find_score_bound(auc, m, n), 1 - _find_score_bound(1 - auc, m, n))
    half_width = Z95 * math.sqrt(variance) / (auc * (1 - auc))
    return AucEstimate(auc, *(float(expit(logit(auc) + sign * half_width)) for sign in (-1, 1)))


def compute_average_precision(labels: Bools, scores: Floats) -> float:
    """Average the precision at each positive's score. NaN unless both labels occur."""
    if np.all(labels) or not np.any(labels):
        return math.nan
    curve = compute_roc_curve(labels, scores)
    return float(np.diff(curve.sensitivity, prepend=0) @ curve.precision)


def _find_score_bound(auc: float, m: int, n: int) -> float:
    """Find the lowest true AUC θ within 1.96 standard errors of `auc`, for `m` and `n` controls."""
    from scipy.optimize import brentq

    def compute_residual(theta: float) -> float:
        inflation = 1 + ((m + n) / 2 - 1) * ((1 - theta) / (2 - theta) + theta / (1 + theta))
        return auc - theta - Z95 * math.sqrt(theta * (1 - theta) * inflation / (m * n))

    return float(brentq(compute_residual, 0, auc - 1e-12)) if auc > 1e-9 else 0.0
