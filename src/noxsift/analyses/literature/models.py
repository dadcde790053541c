"""Classifiers of drug-event pairs, from their measures, their vectors or both."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit, ndtri

from noxsift.analyses.literature.settings import PairModelSettings
from noxsift.analyses.literature.vectors import Vectors
from noxsift.core.arrays import Bools, Floats, Ints
from noxsift.stats.embeddings.binary_vectors import compute_weighted_sums, unpack_bits
from noxsift.stats.embeddings.ridge import RidgeFit, RidgeSolver, combine_fits, fit_platt_scaling
from noxsift.stats.logistic.lasso import fit_lasso_logistic

SINGLE_SOURCE_MODELS = ("measures", "literature")
ALL_MODELS = (*SINGLE_SOURCE_MODELS, "combined", "ensemble")


@dataclass(frozen=True)
class PairFeatures:
    """The vector and the measures of each pair."""

    vectors: Vectors
    vector_rows: Ints
    """The output of `Vectors.find_rows`."""
    measures: Floats
    """A row for each pair, with NaN where a value is missing."""

    def __getitem__(self, selection: Ints | Bools) -> Self:
        rows, measures = self.vector_rows[selection], self.measures[selection]
        return replace(self, vector_rows=rows, measures=measures)

    @property
    def has_vector(self) -> Bools:
        return np.asarray(self.vector_rows[:, 0] >= 0)

    @property
    def has_measures(self) -> Bools:
        return np.asarray(~np.isnan(self.measures).all(axis=1))

    @cached_property
    def bits(self) -> Floats:
        """The pair vectors, unpacked into 0s and 1s."""
        return np.asarray(unpack_bits(self.vectors.bind_rows(self.vector_rows)), np.float32)

    @cached_property
    def gram_matrix(self) -> Floats:
        # Sums of ±1 are exact in 32-bit floats.
        signs = 2 * self.bits - 1
        return np.asarray((signs @ signs.T).astype(float) / self.vectors.dimensions)


@dataclass(frozen=True)
class PairTrainingSet:
    """The pairs of `features` at `indices`. All folds share `features` and its cached matrices."""

    features: PairFeatures
    indices: Ints
    labels: Bools
    """One for each of `indices`."""
    groups: Ints
    """One for each of `indices`. Hyperparameters are weighted by leaving out a group at a time."""


@dataclass(frozen=True)
class PairClassifier:
    """A logistic model that is linear in a pair's bits and in its transformed measures."""

    bit_weights: Floats | None
    measure_weights: Floats
    intercept: float

    def predict(self, pairs: PairFeatures, design: Floats) -> Floats:
        """`design` holds the measures of `pairs`, transformed as in training."""
        scores = design @ self.measure_weights + self.intercept
        if self.bit_weights is not None:
            left, right = np.ascontiguousarray(pairs.vector_rows.T)
            scores += compute_weighted_sums(pairs.vectors.semantic, left, right, self.bit_weights)
        return np.asarray(expit(scores))


def fit_and_predict(
    training: PairTrainingSet,
    test: PairFeatures,
    settings: PairModelSettings,
    models: tuple[str, ...] = ALL_MODELS,
) -> dict[str, Floats]:
    """Fit each of `models` to `training` alone, and return its probabilities for `test`.

    `models` is either one single-source model or `ALL_MODELS`.
    """
    reference = training.features.measures[training.indices]

    def predict_by_lasso(names: tuple[str, ...], test_measures: Floats) -> dict[str, Floats]:
        design, test_design = _impute(reference, reference), _impute(test_measures, reference)
        fits = {name: _fit_lasso_model(name, training, design) for name in names}
        return {name: fit.predict(test, test_design) for name, fit in fits.items()}

    if settings.paper:
        probabilities = predict_by_lasso(models[:3], test.measures)
    else:
        fits = _fit_ridge_models(models, training, compute_normal_scores(reference, reference))
        test_design = compute_normal_scores(test.measures, reference)
        probabilities = {name: fit.predict(test, test_design) for name, fit in fits.items()}
    if "ensemble" in models and settings.fixed_weight is not None:
        probabilities["ensemble"] = average_sources(probabilities, settings.fixed_weight)
    elif "ensemble" in models:
        # Lasso and ridge make different errors, so their predictions are averaged. Raw ratios can
        # have large opposing weights, so they are clipped to the training range.
        clipped = np.clip(test.measures, np.fmin.reduce(reference), np.fmax.reduce(reference))
        lasso_ensemble = average_sources(predict_by_lasso(SINGLE_SOURCE_MODELS, clipped), 0.5)
        probabilities["ensemble"] = (probabilities["ensemble"] + lasso_ensemble) / 2
    return probabilities


def average_sources(probabilities: dict[str, Floats], literature_weight: float) -> Floats:
    literature, measures = probabilities["literature"], probabilities["measures"]
    return literature_weight * literature + (1 - literature_weight) * measures


def compute_normal_scores(values: Floats, reference: Floats) -> Floats:
    """Apply a rank-based inverse normal transform to each column. A missing value becomes 0.

    The ranks are those among `reference`. This puts ratios, counts and p-values on one scale.
    """
    scores = np.zeros(values.shape)
    for column in range(values.shape[1]):
        finite = reference[np.isfinite(reference[:, column]), column]
        levels, counts = np.unique(finite, return_counts=True)
        if len(levels) > 1:
            quantiles = (counts.cumsum() - counts / 2) / len(finite)
            scores[:, column] = ndtri(np.interp(values[:, column], levels, quantiles))
    return np.nan_to_num(scores)


def _impute(values: Floats, reference: Floats) -> Floats:
    """Replace NaN with the median of `reference`, and infinities with its finite extremes."""
    imputed = np.zeros(values.shape)
    for column in range(values.shape[1]):
        if len(finite := reference[np.isfinite(reference[:, column]), column]):
            imputed[:, column] = np.nan_to_num(
                values[:, column], nan=np.median(finite), posinf=finite.max(), neginf=finite.min()
            )
    return imputed


def _fit_lasso_model(name: str, training: PairTrainingSet, design: Floats) -> PairClassifier:
    features, uses_bits, uses_measures = training.features, name != "measures", name != "literature"
    bit_weights, weights, intercept = fit_lasso_logistic(
        features.bits if uses_bits else np.zeros((len(features.vector_rows), 0)),
        training.indices,
        design if uses_measures else design[:, :0],
        training.labels,
    )
    weights = weights if uses_measures else np.zeros(design.shape[1])
    return PairClassifier(bit_weights if uses_bits else None, weights, intercept)


def _fit_ridge_models(
    models: tuple[str, ...], training: PairTrainingSet, design: Floats
) -> dict[str, PairClassifier]:
    """Fit kernel ridge regressions. The ensemble stacks the two single-source fits."""
    cells = np.ix_(training.indices, training.indices)
    gram_matrix = None if models == ("measures",) else training.features.gram_matrix[cells]
    solver, fits = RidgeSolver(gram_matrix, training.labels, training.groups), {}
    for name in models[:3]:
        if name == "literature":
            fit = solver.fit_averaged(design[:, :0], use_kernel=True)
            fits[name] = replace(fit, weights=np.zeros(design.shape[1]))
        else:
            fits[name] = solver.fit_averaged(design, use_kernel=name != "measures")
    components = {name: SINGLE_SOURCE_MODELS if name == "ensemble" else (name,) for name in models}
    return {
        name: _calibrate_fits([fits[part] for part in parts], training)
        for name, parts in components.items()
    }


def _calibrate_fits(fits: list[RidgeFit], training: PairTrainingSet) -> PairClassifier:
    """Combine `fits` by Platt scaling of their held-out scores, and convert to primal weights."""
    scores = np.column_stack([fit.held_out_scores for fit in fits])
    combined = combine_fits(fits, *fit_platt_scaling(scores, training.labels))
    if not combined.dual.any():
        return PairClassifier(None, combined.weights, combined.intercept)
    # The kernel is an inner product of ±1 vectors, so the dual weights reduce to one for each bit.
    features = training.features
    dual = np.zeros(len(features.vector_rows), np.float32)
    dual[training.indices] = combined.dual
    sign_weights = 2 * (dual @ features.bits).astype(float) - dual.sum(dtype=float)
    sign_weights /= features.vectors.dimensions
    intercept = combined.intercept - sign_weights.sum()
    return PairClassifier(2 * sign_weights, combined.weights, intercept)
