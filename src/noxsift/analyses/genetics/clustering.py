"""Consensus clustering by k-means, a Gaussian mixture and latent classes; and HDBSCAN."""

import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances_argmin, silhouette_score
from sklearn.mixture import GaussianMixture
from threadpoolctl import ThreadpoolController

from noxsift.analyses.genetics.columns import MIN_CLUSTER_SIZE
from noxsift.analyses.genetics.settings import ClassifySettings
from noxsift.core.arrays import Floats, Ints
from noxsift.core.parallel import map_threads
from noxsift.stats.latent_classes import encode_tertiles, fit_latent_classes

# The proportions of the data that each run of the consensus is fitted on.
_ROW_PROPORTION, _FEATURE_PROPORTION = 0.8, 2 / 3
_MAX_PAIRWISE_ROWS = 4000
"""Methods that need all pairwise distances use a systematic sample of at most this size."""
_COVARIANCE_RIDGE = 0.01
"""Regularises the mixture, since the contrasts are exact linear combinations of other features."""
_SELECTION_STREAM, _CONSENSUS_STREAM = 0, 1
_get_thread_pools: Callable[[], Any] = cache(ThreadpoolController)


class ClusterFit(NamedTuple):
    assignments: Ints
    bic: float = np.nan


@dataclass(frozen=True)
class StochasticClusterer:
    fit: Callable[[Any, int, np.random.Generator, int, Ints], ClusterFit]
    """Takes the data, the number of clusters, a generator, the restarts and the training rows."""
    criterion: str
    """What selects the number of clusters."""
    full_restarts: int
    """Random restarts of a fit to all the data."""
    run_restarts: int
    """Random restarts in each run of the consensus."""
    preprocess: Callable[[Floats], Any] = np.asarray


@dataclass(frozen=True)
class Clustering:
    memberships: Floats
    """A row for each locus and a column for each cluster. HDBSCAN's noise has a row of zeros."""
    criterion: str
    scores: dict[int, float]
    """The value of `criterion` for each number of clusters that was tried."""

    @property
    def cluster_count(self) -> int:
        return int(self.memberships.shape[1])

    @property
    def assignments(self) -> Ints:
        """The most likely cluster of each locus, from 1, with 0 for noise."""
        noise = 1 - self.memberships.sum(axis=1, keepdims=True)
        return np.asarray(np.hstack([noise, self.memberships]).argmax(axis=1))


def _fit_kmeans(
    data: Floats, cluster_count: int, rng: np.random.Generator, restarts: int, rows: Ints
) -> ClusterFit:
    model = KMeans(cluster_count, n_init=restarts, random_state=int(rng.integers(2**32)))
    return ClusterFit(model.fit(data[rows]).predict(data))


def _fit_mixture(
    data: Floats, cluster_count: int, rng: np.random.Generator, restarts: int, rows: Ints
) -> ClusterFit:
    model = GaussianMixture(
        cluster_count,
        covariance_type="tied",
        reg_covar=_COVARIANCE_RIDGE,
        n_init=restarts,
        random_state=int(rng.integers(2**32)),
    ).fit(data[rows])
    return ClusterFit(model.predict(data), model.bic(data[rows]))


def _fit_latent_classes(
    data: Ints, cluster_count: int, rng: np.random.Generator, restarts: int, rows: Ints
) -> ClusterFit:
    model = fit_latent_classes(data, cluster_count, rng, start_count=restarts, training_rows=rows)
    return ClusterFit(model.posterior.argmax(axis=1), model.bic)


_CLUSTERERS = {
    "kmeans": StochasticClusterer(_fit_kmeans, "silhouette", 20, 3),
    "mixture": StochasticClusterer(_fit_mixture, "bic", 4, 1),
    "latent": StochasticClusterer(_fit_latent_classes, "bic", 20, 5, encode_tertiles),
}


def cluster_loci(method: str, features: Floats, settings: ClassifySettings) -> Clustering:
    """Select the number of clusters, then take the consensus of `settings.runs` fits."""
    if method == "hdbscan":
        return _cluster_by_density(features)
    clusterer = _CLUSTERERS[method]
    data, all_rows = clusterer.preprocess(features), np.arange(len(features))
    max_count = min(settings.max_clusters, len(features) // MIN_CLUSTER_SIZE)
    counts = range(settings.min_clusters, max(max_count, settings.min_clusters) + 1)
    uses_bic = clusterer.criterion == "bic"

    def score_cluster_count(count: int) -> tuple[float, Ints]:
        assignments, bic = _fit_all_rows(method, data, count, settings.seed)
        return float(bic if uses_bic else _compute_silhouette(features, assignments)), assignments

    fits = dict(zip(counts, _map_fits(score_cluster_count, counts, settings.threads), strict=True))
    scores = {count: score for count, (score, _) in fits.items()}
    best_count = (min if uses_bic else max)(scores, key=scores.__getitem__)
    _, reference = fits[best_count]

    def fit_resample(run: int) -> Ints:
        rng = _create_generator(settings.seed, method, _CONSENSUS_STREAM, run)
        rows: Ints = all_rows
        subset = data
        if not settings.paper:
            rows = _sample_indices(rng, len(data), _ROW_PROPORTION)
            subset = data[:, _sample_indices(rng, data.shape[1], _FEATURE_PROPORTION)]
        fit = clusterer.fit(subset, best_count, rng, clusterer.run_restarts, rows)
        return relabel_clusters(fit.assignments, reference)

    votes = np.zeros((len(features), best_count))
    for assignments in _map_fits(fit_resample, range(settings.runs), settings.threads):
        votes[all_rows, assignments] += 1
    return Clustering(_sort_by_size(votes / settings.runs), clusterer.criterion, scores)


def refit_without_each_feature(
    method: str, features: Floats, cluster_count: int, settings: ClassifySettings
) -> list[Ints]:
    """Return the assignments without each feature, and last with all. The fits share a seed."""
    data = features if method == "hdbscan" else _CLUSTERERS[method].preprocess(features)

    def fit_without(omitted_index: int) -> Ints:
        subset = data[:, np.arange(data.shape[1]) != omitted_index]
        if method == "hdbscan":
            return _cluster_by_density(subset).assignments
        return _fit_all_rows(method, subset, cluster_count, settings.seed).assignments + 1

    return _map_fits(fit_without, range(features.shape[1] + 1), settings.threads)


def relabel_clusters(assignments: Ints, reference: Ints) -> Ints:
    """Give each cluster the number of the reference cluster that holds most of its members.

    The mapping may be many-to-one, so splitting a reference cluster does not count as instability.

    >>> relabel_clusters(np.array([2, 2, 0, 1]), np.array([0, 0, 1, 1])).tolist()
    [0, 0, 1, 1]
    """
    contingency = np.zeros((assignments.max() + 1, reference.max() + 1), np.int64)
    np.add.at(contingency, (assignments, reference), 1)
    return np.asarray(contingency.argmax(axis=1)[assignments])


def _fit_all_rows(method: str, data: Any, cluster_count: int, seed: int) -> ClusterFit:
    clusterer = _CLUSTERERS[method]
    rng = _create_generator(seed, method, _SELECTION_STREAM, cluster_count)
    return clusterer.fit(data, cluster_count, rng, clusterer.full_restarts, np.arange(len(data)))


def _cluster_by_density(features: Floats) -> Clustering:
    """Fit HDBSCAN. If it is fitted to a sample, each row joins its nearest sampled row."""
    sample = features[_make_sample_slice(len(features))]
    min_size = max(MIN_CLUSTER_SIZE, len(sample) // 20)
    model = HDBSCAN(min_cluster_size=min_size, min_samples=MIN_CLUSTER_SIZE, copy=True)
    assignments = model.fit_predict(sample)
    if len(sample) < len(features):
        assignments = assignments[pairwise_distances_argmin(features, sample)]
    memberships = (assignments[:, None] == np.arange(assignments.max() + 1)).astype(float)
    return Clustering(_sort_by_size(memberships), "density", {})


def _compute_silhouette(features: Floats, assignments: Ints) -> float:
    sample = _make_sample_slice(len(features))
    if len(np.unique(assignments[sample])) < 2:
        return -1.0
    return float(silhouette_score(features[sample], assignments[sample]))


def _make_sample_slice(row_count: int) -> slice:
    return slice(None, None, math.ceil(row_count / _MAX_PAIRWISE_ROWS))


def _sort_by_size(memberships: Floats) -> Floats:
    return memberships[:, np.argsort(-memberships.sum(axis=0), kind="stable")]


def _sample_indices(rng: np.random.Generator, size: int, proportion: float) -> Ints:
    return np.sort(rng.choice(size, round(proportion * size), replace=False))


def _create_generator(seed: int, method: str, stream: int, index: int) -> np.random.Generator:
    return np.random.default_rng([seed, list(_CLUSTERERS).index(method), stream, index])


def _map_fits[T](fit: Callable[[int], T], items: Iterable[int], threads: int | None) -> list[T]:
    """Run each fit on one thread, since parallel sums would depend on the number of threads."""

    def fit_single_threaded(item: int) -> T:
        # The OpenMP limit and scikit-learn's configuration are thread-local.
        with (
            _get_thread_pools().limit(limits=1, user_api="openmp"),
            config_context(assume_finite=True, skip_parameter_validation=True),
        ):
            return fit(item)

    # A run that does not converge is only one vote in the consensus.
    with (
        _get_thread_pools().limit(limits=1, user_api="blas"),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        return map_threads(fit_single_threaded, items, threads)
