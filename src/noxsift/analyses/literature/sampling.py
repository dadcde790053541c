"""Frequency subsampling of statements, and the distribution of negative samples."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from noxsift.analyses.literature.settings import TrainSettings
from noxsift.core.arrays import Floats, Ints
from noxsift.stats.embeddings.esp import AliasTables, build_alias_tables

SHUFFLE_BUFFER_SIZE = 4_000_000
"""The approximate number of draws that are shuffled together."""
_CHUNK_SIZE = 1_000_000
_MIN_POOL_SIZE = 10


class SubsampleThresholds(NamedTuple):
    """The relative frequencies above which subsampling starts. 0 turns it off."""

    concept: float
    statement: float


def resolve_thresholds(
    settings: TrainSettings, concept_count: int, triple_count: int
) -> SubsampleThresholds:
    concept = 1e-5 if settings.subsample is None and settings.paper else settings.subsample
    if concept is None:
        concept, statement = 3.5 / concept_count, 2.5 / triple_count
    else:
        statement = concept / 100
    if settings.subsample_statements is not None:
        statement = settings.subsample_statements
    return SubsampleThresholds(concept, statement)


def compute_expected_draws(
    triples: Ints, counts: Ints, mentions: Ints, total_count: int, thresholds: SubsampleThresholds
) -> Floats:
    """Return the expected number of times that an epoch trains on each triple.

    Its subject, its object and the triple itself are each kept with probability
    min(1, √(threshold / relative frequency)).
    """
    keep_rates = np.sqrt(np.minimum(1, (thresholds.concept or 1) * 2 * total_count / mentions))
    expected = np.minimum(counts, np.sqrt((thresholds.statement or 1) * total_count * counts))
    expected *= keep_rates[triples[:, 0]]
    expected *= keep_rates[triples[:, 2]]
    return np.asarray(expected)


def sample_epoch(expected_draws: Floats, rng: np.random.Generator) -> Iterator[Ints]:
    """Yield shuffled buffers of triple indices, by systematic sampling.

    Over the epoch, each triple is drawn its expected number of times, rounded up or down.
    """
    buffer_count = int(np.ceil(expected_draws.sum() / SHUFFLE_BUFFER_SIZE))
    seed = rng.integers(2**63)
    for buffer_index in range(buffer_count):
        # Reusing the offsets in each buffer spaces a triple's draws evenly over the epoch.
        offset_rng, chunks = np.random.default_rng(seed), []
        for start in range(0, len(expected_draws), _CHUNK_SIZE):
            rates = expected_draws[start : start + _CHUNK_SIZE] / buffer_count
            offsets = offset_rng.random(len(rates))
            draws = (offsets + rates * (buffer_index + 1)).astype(int)
            draws -= (offsets + rates * buffer_index).astype(int)
            chunks.append(np.repeat(np.arange(start, start + len(rates)), draws))
        indices = np.concatenate(chunks)
        rng.shuffle(indices)
        yield indices


def build_negative_pools(
    semantic_types: pl.DataFrame, concept_count: int, settings: TrainSettings
) -> tuple[AliasTables, AliasTables]:
    """Return the distribution of pools for each concept, and of concepts for each pool.

    A pool is a semantic type. Pool 0 holds all concepts, and replaces a missing or small type.
    """
    has_pool = pl.col("type").is_not_null() & (pl.len().over("type") >= _MIN_POOL_SIZE)
    pool = pl.when(has_pool & (not settings.untyped_negatives)).then("type").rank("dense")
    rows = semantic_types.with_columns(pool=pool.fill_null(0))
    totals = rows.group_by("index", maintain_order=True).agg(pl.col("mentions").sum())
    members = pl.concat(
        [totals.with_columns(pool=0), rows.filter(pl.col("pool") > 0).drop("type")],
        how="vertical_relaxed",
    )
    concepts, pools, mentions = (rows[name].to_numpy() for name in ("index", "pool", "mentions"))
    pools_by_concept = build_alias_tables(concepts, pools, mentions, concept_count)
    concepts, pools, mentions = (members[name].to_numpy() for name in ("index", "pool", "mentions"))
    weights = mentions**settings.effective_negative_exponent
    return pools_by_concept, build_alias_tables(pools, concepts, weights, int(pools.max()) + 1)
