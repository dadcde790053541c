"""Link prediction on held-out statements, as a test of trained vectors."""

import numpy as np
import polars as pl

from noxsift.core.arrays import Ints
from noxsift.core.columns import Column, index_columns
from noxsift.stats.embeddings.binary_vectors import compute_similarity
from noxsift.stats.embeddings.esp import EmbeddingSpace

_MAX_TEST_STATEMENTS = 2000
_MAX_DISTRACTORS = 200

HOLDOUT_COLUMNS = index_columns(
    Column("ranked_by", "text", "Ranked by", "The score that ranked the candidate objects."),
    Column("statements", "integer", "Statements", "Held-out statements tested."),
    Column("auc", "number", "AUC", "Probability that the true object outranks a wrong one."),
    Column("mean_reciprocal_rank", "number", "MRR", "Mean of 1 / rank of the true object."),
    Column("hits_at_10", "number", "Hits at 10", "Proportion with the true object in the top ten."),
)


def evaluate_holdout(
    space: EmbeddingSpace,
    triples: Ints,
    counts: Ints,
    test_indices: Ints,
    semantic_types: pl.DataFrame,
    rng: np.random.Generator,
) -> pl.DataFrame:
    """Rank the object of each test triple by the vectors and, as a baseline, by frequency.

    `triples` must be sorted. The distractors have the object's most frequent semantic type, and
    occur in no statement with the same subject and predicate (the filtered setting).
    """
    semantic, context = space.semantic.bits, space.context.bits
    training_counts = counts.astype(float)
    training_counts[test_indices] = 0
    frequency = np.bincount(triples[:, 0], training_counts, len(semantic))
    frequency += np.bincount(triples[:, 2], training_counts, len(semantic))
    main_types = semantic_types.sort("index", "mentions", "type").unique("index", keep="last")
    type_codes = main_types.sort("index")["type"].rank("dense").fill_null(0).to_numpy()
    offsets = np.searchsorted(triples[:, 0], np.arange(len(semantic) + 1))
    rows = []
    for subject, predicate, target in triples[rng.permutation(test_indices)[:_MAX_TEST_STATEMENTS]]:
        subject_triples = triples[offsets[subject] : offsets[subject + 1]]
        is_distractor = type_codes == type_codes[target]
        is_distractor[subject_triples[subject_triples[:, 1] == predicate, 2]] = False
        if not is_distractor.any():
            continue
        distractors = rng.permutation(np.flatnonzero(is_distractor))[:_MAX_DISTRACTORS]
        candidates = np.append(target, distractors)
        query = semantic[subject] ^ space.predicates[2 * predicate]
        scores_by_method = {
            "vectors": compute_similarity(context[candidates], query),
            "concept frequency": frequency[candidates],
        }
        for method, scores in scores_by_method.items():
            higher_count = (scores[1:] > scores[0]).sum() + (scores[1:] == scores[0]).sum() / 2
            rows.append((method, 1 + higher_count, 1 - higher_count / len(distractors)))
    rank = pl.col("rank")
    schema = {"ranked_by": pl.String, "rank": pl.Float64, "auc": pl.Float64}
    return (
        pl.DataFrame(rows, schema, orient="row")
        .group_by("ranked_by", maintain_order=True)
        .agg(
            statements=pl.len(),
            auc=pl.col("auc").mean(),
            mean_reciprocal_rank=(1 / rank).mean(),
            hits_at_10=(rank <= 10).mean(),
        )
    )
