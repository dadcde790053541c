"""Embeds cocktails in two dimensions with UMAP, and clusters them with DBSCAN."""

import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from noxsift.analyses.cocktails.genetic.edit_distance import compute_distances
from noxsift.analyses.cocktails.index.inverted_index import Cocktail
from noxsift.analyses.cocktails.index.population import Population
from noxsift.analyses.cocktails.index.scoring import to_cocktail_list
from noxsift.core.arrays import Ints
from noxsift.core.jit import ensure_cache_directory
from noxsift.vocabulary.drugs.tree import DrugTree

MIN_MAPPED_COCKTAILS = 5
_UMAP_NEIGHBORS = 10
_MIN_CLUSTER_SIZE = 3
_MIN_SHARED_PROPORTION = 0.8


def compute_cluster_columns(
    population: Population, cocktails: Ints, radius: float, seed: int
) -> pl.DataFrame:
    """Return `cluster`, `cluster_name`, `map_x` and `map_y`. Clusters are numbered in row order."""
    from sklearn.cluster import DBSCAN

    ensure_cache_directory()
    with warnings.catch_warnings():
        # UMAP warns that precomputed distances and a seed disable features that are not used here.
        warnings.simplefilter("ignore")
        from umap import UMAP

        neighbor_count = min(_UMAP_NEIGHBORS, len(cocktails) - 1)
        embedding = UMAP(
            neighbor_count, metric="precomputed", min_dist=0.001, init="random", random_state=seed
        )
        _, dissimilarity = compute_distances(population.tree_arrays, cocktails)
        points = embedding.fit_transform(dissimilarity).astype(float)
    labels = DBSCAN(radius, min_samples=_MIN_CLUSTER_SIZE).fit_predict(points)
    distinct_labels = dict.fromkeys(labels[labels >= 0].tolist())
    numbers = {label: number for number, label in enumerate(distinct_labels, start=1)}
    names = {
        label: _describe_cluster(population.tree, to_cocktail_list(cocktails[labels == label]))
        for label in distinct_labels
    }
    return pl.DataFrame(points, ["map_x", "map_y"], orient="row").with_columns(
        cluster=pl.Series(list(map(numbers.get, labels.tolist())), dtype=pl.Int64),
        cluster_name=pl.Series(list(map(names.get, labels.tolist())), dtype=pl.String),
    )


def _describe_cluster(tree: DrugTree, cocktails: Sequence[Cocktail]) -> str:
    """Name the most specific classes in which most of `cocktails` have a member."""
    counts = Counter(
        node
        for cocktail in cocktails
        for node in np.unique(np.concatenate(list(map(tree.get_lineage, cocktail)))).tolist()
    )
    min_count = _MIN_SHARED_PROPORTION * len(cocktails)
    common = {node for node, count in counts.items() if count >= min_count}
    ancestors = {
        other for node in common for other in tree.get_lineage(node).tolist() if other != node
    }
    return " + ".join(map(tree.format_node, sorted(common - ancestors))) or "nothing in common"
