"""Agreement, accuracy and sensitivity of a classification."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import polars as pl
from sklearn.metrics import adjusted_rand_score

from noxsift.analyses.genetics.cluster_labels import AnchorVotes, index_categories, label_clusters
from noxsift.analyses.genetics.clustering import Clustering, refit_without_each_feature
from noxsift.analyses.genetics.columns import CLASSES, METHOD_LABELS, UNLABELLED
from noxsift.analyses.genetics.features import FeatureMatrix
from noxsift.analyses.genetics.settings import ClassifySettings
from noxsift.core.columns import Column, index_columns

_CLASSIFIER_COLUMNS = {
    "consensus": "category",
    **{method: f"{method}_category" for method in METHOD_LABELS},
    "cascade": "cascade",
}
_CASCADE_CLASSES = ("effect", *CLASSES)
DIAGNOSTIC_COLUMNS = index_columns(
    Column("compared", "integer", "Compared", "Associations that both classifiers labelled."),
    Column("agreement", "number", "Agreement", "Proportion of those with the same class."),
    Column("agreement_merged", "number", "Merged agreement", "With effect as predisposition."),
    Column("rand_index", "number", "Adjusted Rand index", "1 for equal partitions, 0 by chance."),
    Column("accuracy", "number", "Accuracy", "Proportion that has the gold standard's class."),
    Column(
        "accuracy_without_anchors",
        "number",
        "Accuracy without anchors",
        "Accuracy on the associations that were not used to label the clusters.",
    ),
    Column("unchanged", "number", "Unchanged", "Proportion with the same class without it."),
    Column("anchors_recovered", "number", "Anchors recovered", "Proportion in their own class."),
    Column("evidence", "number", "Evidence", "Mean of the standardised evidence features."),
)


def compare_classifiers(classes: pl.DataFrame) -> pl.DataFrame:
    """Measure the agreement of each pair among the consensus, the methods and the cascade."""
    rows = []
    for names in combinations(_CLASSIFIER_COLUMNS, 2):
        labelled = classes.select(_CLASSIFIER_COLUMNS[name] for name in names)
        first, second = labelled.filter(pl.all_horizontal(pl.all() != UNLABELLED))
        # For a clustering method, the Rand index compares its clusters and not their labels.
        columns = (f"{n}_cluster" if n in METHOD_LABELS else _CLASSIFIER_COLUMNS[n] for n in names)
        partitions = (classes[column].rank("dense").to_numpy() for column in columns)
        rows.append(
            {
                "first": names[0],
                "second": names[1],
                "compared": len(first),
                "agreement": (first == second).mean(),
                "agreement_merged": (first == second.replace("effect", "predisposition")).mean(),
                "rand_index": adjusted_rand_score(*partitions),
            }
        )
    return pl.DataFrame(rows)


def tabulate_against_cascade(classes: pl.DataFrame) -> pl.DataFrame:
    """Count the loci by category, in rows, and by the cascade's class, in columns."""
    counts = [(pl.col("cascade") == name).sum().alias(name) for name in _CASCADE_CLASSES]
    return classes.group_by("category").agg(counts).sort("category")


def score_against_gold(classes: pl.DataFrame, gold_labels: pl.Series) -> pl.DataFrame:
    """Compute each classifier's accuracy and F1 scores. An unlabelled locus counts as an error."""
    truth = pl.col("gold")
    rows = classes.with_columns(gold=gold_labels).filter(truth != "between")

    def score_classifier(classifier: str, prediction: pl.Expr) -> pl.DataFrame:
        is_correct = prediction == truth
        f1_scores = {
            f"f1_{name}": 2
            * (is_correct & (truth == name)).sum()
            / ((truth == name).sum() + (prediction == name).sum())
            for name in _CASCADE_CLASSES
        }
        return rows.select(
            classifier=pl.lit(classifier),
            associations=pl.len(),
            accuracy=is_correct.mean(),
            accuracy_without_anchors=is_correct.filter(pl.col("anchor").is_null()).mean(),
            **f1_scores,
        ).fill_nan(None)

    predictions = {name: pl.col(column) for name, column in _CLASSIFIER_COLUMNS.items()}
    with_flag = pl.when("effect_flag").then(pl.lit("effect")).otherwise("category")
    predictions["consensus with flag"] = with_flag
    return pl.concat(map(score_classifier, predictions, predictions.values()))


def measure_feature_sensitivity(
    features: FeatureMatrix,
    clusterings: Mapping[str, Clustering],
    votes: AnchorVotes,
    settings: ClassifySettings,
) -> pl.DataFrame:
    """Refit and relabel each primary method without each feature in turn."""
    rows, total_votes = [], (votes.reaction + votes.indication).sum()
    for method in dict.fromkeys(settings.primary):
        cluster_count = clusterings[method].cluster_count
        fits = refit_without_each_feature(method, features.values, cluster_count, settings)
        labels = [index_categories(label_clusters(fit, votes), int(fit.max()))[fit] for fit in fits]
        for index, feature in enumerate(features.names):
            recovered = votes.reaction[labels[index] == CLASSES.index("predisposition")].sum()
            recovered += votes.indication[labels[index] == CLASSES.index("indication")].sum()
            rows.append(
                {
                    "feature": feature,
                    "method": method,
                    "unchanged": np.mean(labels[index] == labels[-1]),
                    "rand_index": adjusted_rand_score(fits[index], fits[-1]),
                    "anchors_recovered": recovered / total_votes,
                }
            )
    return pl.DataFrame(rows).sort("rand_index", maintain_order=True)


def compute_profiles(features: FeatureMatrix, classes: pl.DataFrame) -> pl.DataFrame:
    """Average each standardised feature by category, and by the clusters of each method."""
    values = pl.DataFrame(features.values, schema=features.names, orient="row")
    partitions = {"consensus": classes["category"]}
    partitions |= {method: classes[f"{method}_cluster"] for method in METHOD_LABELS}
    return pl.concat(
        values.group_by(group=partition)
        .mean()
        .sort("group")
        .select(pl.lit(method).alias("method"), pl.col("group").cast(pl.String), *features.names)
        for method, partition in partitions.items()
    )
