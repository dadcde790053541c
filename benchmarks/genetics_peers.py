"""Compares the speed of `genetics classify` with a serial loop over scikit-learn and StepMix."""

import warnings
from functools import partial

from benchmarks.evidence_inputs import get_atlas
from benchmarks.harness import print_row, time_call


def measure_libraries(features):
    """Return the seconds for the same model selection, consensus and leave-one-feature-out fits."""
    import numpy as np
    from sklearn.cluster import HDBSCAN, KMeans
    from sklearn.metrics import silhouette_score
    from sklearn.mixture import GaussianMixture
    from stepmix import StepMix

    from noxsift.stats.latent_classes import encode_tertiles

    tertiles, counts = encode_tertiles(features), range(3, 9)
    create_latent = partial(
        StepMix, measurement="categorical", verbose=0, progress_bar=0, abs_tol=1e-4, random_state=0
    )
    create_mixture = partial(
        GaussianMixture, covariance_type="tied", reg_covar=0.01, random_state=0
    )

    def score_kmeans(count):
        return silhouette_score(features, KMeans(count, n_init=20).fit_predict(features))

    def score_mixture(count):
        return create_mixture(count, n_init=4).fit(features).bic(features)

    def score_latent(count):
        return create_latent(count, n_init=20).fit(tertiles).bic(tertiles)

    def fit_all():
        kmeans_count = max(counts, key=score_kmeans)
        mixture_count, latent_count = min(counts, key=score_mixture), min(counts, key=score_latent)
        HDBSCAN(min_cluster_size=10, min_samples=5, copy=True).fit(features)
        for seed in range(100):
            KMeans(kmeans_count, n_init=3, random_state=seed).fit(features)
            create_mixture(mixture_count, n_init=1, random_state=seed).fit_predict(features)
            create_latent(latent_count, n_init=5, random_state=seed).fit(tertiles).predict(tertiles)
        for column in range(features.shape[1]):
            KMeans(kmeans_count, n_init=20).fit(np.delete(features, column, 1))
            create_latent(latent_count, n_init=20).fit(np.delete(tertiles, column, 1))

    with warnings.catch_warnings(action="ignore"):
        return time_call(fit_all, 1)


def run_benchmark():
    import polars as pl

    import noxsift as nx

    directory = get_atlas(207)
    classify = partial(nx.genetics.classify, directory / "atlas.csv", directory / "anchors.csv")
    table = classify(runs=1).tables["features"].select(pl.col(pl.Float64))
    features = table.fill_null(strategy="mean").to_numpy()
    seconds = time_call(classify, 1)
    peer_seconds = measure_libraries((features - features.mean(axis=0)) / features.std(axis=0))
    baseline = f"the libraries alone: {peer_seconds:.3g} s"
    print_row("classify 207 loci, from Python", f"{seconds:.3g} s", baseline)
