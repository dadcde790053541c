"""Labels clusters by their anchors, and combines the methods into one category."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from noxsift.analyses.genetics.columns import CATEGORIES, MIN_CLUSTER_SIZE, PAIR_KEYS, UNLABELLED
from noxsift.core.arrays import Floats, Ints

_UNLABELLED_INDEX = CATEGORIES.index(UNLABELLED)


@dataclass(frozen=True)
class AnchorVotes:
    """What labels the clusters, with an element for each locus.

    An anchor has one vote, which is divided among the loci of its drug and code.
    """

    reaction: Floats
    indication: Floats
    evidence_scores: Floats

    @classmethod
    def from_loci(cls, loci: pl.DataFrame, evidence_scores: Floats) -> Self:
        weight = 1 / pl.len().over(*PAIR_KEYS, "anchor")
        reaction, indication = (
            loci.select(pl.col("anchor").eq_missing(label) * weight).to_series().to_numpy()
            for label in ("reaction", "indication")
        )
        return cls(reaction, indication, evidence_scores)


def label_clusters(assignments: Ints, votes: AnchorVotes) -> pl.DataFrame:
    """Return a row for each non-empty cluster, with its `category` and the `reason` for it."""
    clusters = (
        pl.DataFrame({"cluster": assignments, **vars(votes)})
        .group_by("cluster")
        .agg(
            associations=pl.len(),
            reaction_anchors=pl.col("reaction").sum().round(9),
            indication_anchors=pl.col("indication").sum().round(9),
            evidence=pl.col("evidence_scores").mean().round(9),
        )
        .sort("cluster")
    )
    # A few outliers cannot be the inconclusive class, however low their evidence is.
    eligible = clusters.filter(pl.col("cluster") > 0, pl.col("associations") >= MIN_CLUSTER_SIZE)
    weakest = eligible.sort("evidence", "cluster")["cluster"][0] if eligible.height > 1 else None
    labels = [
        _choose_category(row, votes, is_weakest=row["cluster"] == weakest)
        for row in clusters.iter_rows(named=True)
    ]
    return clusters.hstack(pl.DataFrame(labels, schema=["category", "reason"], orient="row"))


def _choose_category(
    cluster: dict[str, float], votes: AnchorVotes, *, is_weakest: bool
) -> tuple[str, str]:
    reaction, indication = cluster["reaction_anchors"], cluster["indication_anchors"]
    if not cluster["cluster"]:
        return UNLABELLED, "in no dense region"
    # Anchors label the weakest cluster only if it holds the majority of one kind.
    has_majority = 2 * reaction > votes.reaction.sum() + 1e-6
    has_majority |= 2 * indication > votes.indication.sum() + 1e-6
    if is_weakest and not has_majority:
        return "inconclusive", "lowest on the evidence"
    if reaction > indication:
        return "predisposition", "most of its anchors are reactions"
    if indication > reaction:
        return "indication", "most of its anchors are indications"
    return UNLABELLED, "its anchors are tied" if reaction else "no anchor, and not the lowest"


def index_categories(clusters: pl.DataFrame, cluster_count: int) -> Ints:
    """Return the index in `CATEGORIES` for each cluster from 0 to `cluster_count`."""
    indices = np.full(cluster_count + 1, _UNLABELLED_INDEX)
    indices[clusters["cluster"].to_numpy()] = list(map(CATEGORIES.index, clusters["category"]))
    return indices


def sum_by_category(memberships: Floats, category_indices: Ints) -> Floats:
    """Convert memberships of clusters into memberships of `CATEGORIES`."""
    noise = np.clip(1 - memberships.sum(axis=1, keepdims=True), 0, 1)
    indicators = np.eye(len(CATEGORIES))[category_indices]
    return np.asarray(np.hstack([noise, memberships]) @ indicators).round(12)


def combine_methods(method_memberships: Sequence[Floats]) -> tuple[Floats, Ints]:
    """Return the mean memberships of `CATEGORIES`, and the index of the highest for each locus.

    A method that leaves a locus unlabelled abstains, unless all do. The first voter breaks ties.
    """
    stacked = np.array(method_memberships)
    is_voting = stacked.argmax(axis=2) != _UNLABELLED_INDEX
    is_voting |= ~is_voting.any(axis=0)
    means = (stacked * is_voting[:, :, None]).sum(axis=0) / is_voting.sum(axis=0)[:, None]
    means = means.round(12)
    first_voter = stacked[is_voting.argmax(axis=0), np.arange(len(means))]
    return means, (means + 1e-9 * first_voter).argmax(axis=1)
