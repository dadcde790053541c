"""Kernel ridge regression of binary labels, with leave-one-group-out scores in closed form.

Let A be the inverse of the regularised kernel matrix, t the ±1 targets and a = A t. The residuals
of group g, fitted without that group, are A[g, g]⁻¹ a[g].
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from noxsift.core.arrays import Bools, Floats, Ints

# The grids of inverse penalties.
_KERNEL_SCALES = (2.0, 8.0, 32.0)
_FEATURE_SCALES = (0.1, 1.0, 10.0)
_PRIOR_SLOPE = 3.0
_MIN_SLOPE = 0.1


@dataclass(frozen=True)
class RidgeFit:
    """An example's score is similarities @ `dual` + features @ `weights` + `intercept`."""

    dual: Floats
    weights: Floats
    intercept: float
    held_out_scores: Floats
    """Each training example's score from the fit without its group."""


class RidgeSolver:
    """Fits to one training set, which share the inverses of the kernel matrix.

    Parameters
    ----------
    similarities
        The kernel matrix, or None for a model of features only.
    labels, groups
        Each example's label and group. With fewer than three groups, each example is a group.
    """

    def __init__(self, similarities: Floats | None, labels: Bools, groups: Ints) -> None:
        self._targets = np.where(labels, 1.0, -1.0)
        _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        if len(sizes) < 3:
            codes, sizes = np.arange(len(labels)), np.ones(len(labels), int)
        order = np.argsort(codes, kind="stable")
        # Groups of equal size are solved in one batch.
        self._batches = [order[sizes[codes[order]] == n].reshape(-1, n) for n in np.unique(sizes)]
        identity = np.eye(len(labels))
        self._inverses: dict[float, Floats] = {0.0: identity}
        if similarities is not None:
            for scale in _KERNEL_SCALES:
                self._inverses[scale] = np.linalg.inv(scale * similarities + identity)

    def fit_single(self, kernel_scale: float, features: Floats, feature_scale: float) -> RidgeFit:
        """Fit with these inverse penalties. `features` enter by the Woodbury identity."""
        inverse, count = self._inverses[kernel_scale], features.shape[1]
        scales = np.append(np.full(count, np.sqrt(feature_scale / max(count, 1))), 1.0)
        design = np.column_stack([features, np.ones(len(features))]) * scales
        inverse_design = inverse @ design
        cholesky = np.linalg.cholesky(np.eye(count + 1) + design.T @ inverse_design)
        low_rank = np.linalg.solve(cholesky, inverse_design.T).T
        dual = inverse @ self._targets - low_rank @ (low_rank.T @ self._targets)
        held_out_scores = self._targets.copy()
        for members in self._batches:
            factors = low_rank[members]
            blocks = inverse[members[:, :, None], members[:, None, :]] - factors @ factors.mT
            held_out_scores[members] -= np.linalg.solve(blocks, dual[members, None])[..., 0]
        weights = scales * (design.T @ dual)
        return RidgeFit(kernel_scale * dual, weights[:-1], float(weights[-1]), held_out_scores)

    def fit_averaged(self, features: Floats, *, use_kernel: bool) -> RidgeFit:
        """Average the fits over the grid, weighted by the likelihood of their held-out residuals.

        With few labels, the average has a lower variance than the single best fit.
        """
        fits = [
            self.fit_single(kernel_scale, features, feature_scale)
            for kernel_scale in (_KERNEL_SCALES if use_kernel else [0.0])
            for feature_scale in (_FEATURE_SCALES if features.shape[1] else [0.0])
        ]
        errors = [np.mean((fit.held_out_scores - self._targets) ** 2) for fit in fits]
        return combine_fits(fits, softmax(-len(self._targets) / 2 * np.log(errors)))


def combine_fits(fits: Sequence[RidgeFit], weights: Floats, offset: float = 0.0) -> RidgeFit:
    """Return the fit whose score is Σ weight × score + `offset`."""
    return RidgeFit(
        weights @ np.array([fit.dual for fit in fits]),
        weights @ np.array([fit.weights for fit in fits]),
        float(weights @ np.array([fit.intercept for fit in fits])) + offset,
        weights @ np.array([fit.held_out_scores for fit in fits]) + offset,
    )


def fit_platt_scaling(scores: Floats, labels: Bools) -> tuple[Floats, float]:
    """Fit the slopes and offset that turn columns of held-out `scores` into log odds.

    The priors, N(3, 1) for each slope and N(0, 0.5²) for the offset, keep the fit finite under
    separation. Each slope is at least 0.1, so that no score's order is reversed.
    """
    design = np.column_stack([scores, np.ones(len(scores))])
    prior_mean = np.append(np.full(scores.shape[1], _PRIOR_SLOPE), 0.0)
    precision = np.append(np.ones(scores.shape[1]), 4.0)
    beta, is_free = np.zeros(len(prior_mean)), np.ones(len(prior_mean), bool)
    for _ in range(100):
        probability = expit(design @ beta)
        gradient = design.T @ (labels - probability) - precision * (beta - prior_mean)
        information = (design.T * (probability * (1 - probability))) @ design + np.diag(precision)
        step = np.linalg.solve(information[np.ix_(is_free, is_free)], gradient[is_free])
        beta[is_free] += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-8:
            is_too_low = np.append(beta[:-1] < _MIN_SLOPE, False)
            if not is_too_low.any():
                break
            beta[is_too_low], is_free = _MIN_SLOPE, is_free & ~is_too_low
    return beta[:-1], float(beta[-1])
