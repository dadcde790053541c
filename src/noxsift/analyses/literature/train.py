"""Trains concept vectors by Embedding of Semantic Predications."""

import hashlib
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from noxsift.analyses.literature import sampling
from noxsift.analyses.literature.holdout import HOLDOUT_COLUMNS, evaluate_holdout
from noxsift.analyses.literature.settings import TrainSettings
from noxsift.analyses.literature.statements import Statements, count_triples, read_statements
from noxsift.analyses.literature.vectors import (
    Vectors,
    get_statements_path,
    write_archive,
    write_statements,
)
from noxsift.core.arrays import Bools, Floats, Ints
from noxsift.core.columns import Column, index_columns
from noxsift.core.errors import InputError
from noxsift.core.formatting import format_count
from noxsift.core.messages import Message, make_info, make_warning
from noxsift.core.parallel import map_threads
from noxsift.core.progress import track_progress
from noxsift.core.result import ResultData
from noxsift.io.atomic import write_atomically
from noxsift.io.reader import TableSource
from noxsift.stats.embeddings import esp
from noxsift.version import __version__

_EPOCH_COLUMNS = index_columns(
    Column("epoch", "integer", "Epoch", "Pass over the statements."),
    Column("trained", "integer", "Statements", "Statements trained on, after subsampling."),
    Column("error", "number", "Error", "Mean training error of a statement, in one direction."),
    Column("seconds", "number", "Seconds", "Duration of the epoch."),
)
_MIN_RATE_FACTOR = 0.004
_BATCH_SIZE = 5000
_MIN_RECOMMENDED_UPDATES = 20


def train_vectors(
    source: TableSource, output_path: Path | None, settings: TrainSettings
) -> tuple[ResultData, Vectors]:
    """Train. On success, write the vectors to `output_path` and their statements beside it."""
    if output_path and output_path.is_dir():
        text = t"{output_path} is a directory. Name a file for the vectors, such as vectors.npz."
        raise InputError("output_is_directory", text, parameter="out")
    with ExitStack() as stack:
        if output_path:
            statements_path = get_statements_path(output_path)
            temporary_archive = stack.enter_context(write_atomically(output_path))
            temporary_statements = stack.enter_context(write_atomically(statements_path))
            # Detect an unwritable directory before hours of training.
            temporary_archive.touch()
        statements = read_statements(source, settings, settings.ablate)
        keep_mask, messages = _select_concepts(statements.concepts, settings)
        triples, counts = count_triples(statements)
        digest = hashlib.sha256(triples.data)
        digest.update(counts.data)
        digest.update(statements.concepts.write_json().encode())
        if output_path:
            write_statements(statements, temporary_statements, digest.hexdigest())
            # Release the rows, because the vote tallies need their memory.
            statements = replace(statements, rows=pl.scan_parquet(statements_path, glob=False))
        if not keep_mask.all():
            triples, counts, keep_mask = _restrict_triples(triples, counts, keep_mask)
        result, vectors = _fit_vectors(statements, keep_mask, triples, counts, settings)
        manifest = {"noxsift": __version__, "identity": digest.hexdigest(), **result.settings}
        vectors = replace(vectors, manifest=manifest)
        if output_path:
            write_archive(vectors, temporary_archive)
    return replace(result, messages=(*statements.messages, *messages, *result.messages)), vectors


def _select_concepts(
    concepts: pl.DataFrame, settings: TrainSettings
) -> tuple[Bools, list[Message]]:
    """Return which concepts are within the frequency limits, if their vectors fit in memory."""
    messages = []
    is_frequent = concepts["mentions"] > (settings.max_frequency or np.inf)
    is_rare = concepts["mentions"] < settings.min_frequency
    if is_frequent.any():
        names = concepts.filter(is_frequent).sort("mentions", descending=True)["concept"]
        text = t"Concepts above [[max_frequency]] have no vector: {names:list}."
        messages.append(make_info("frequent_concepts_excluded", text))
    if rare_count := int(is_rare.sum()):
        text = t"Below [[min_frequency]], and so without a vector: {rare_count:count concept}."
        messages.append(make_info("rare_concepts_excluded", text))
    keep_mask = (~is_frequent & ~is_rare).to_numpy()
    concept_count = int(keep_mask.sum())
    required_gb = esp.estimate_memory(concept_count, settings.dimensions) / 1e9
    if required_gb > (total_gb := psutil.virtual_memory().total / 1e9):
        raise InputError(
            "vectors_exceed_memory",
            t"{concept_count:,} concepts of {settings.dimensions:,} bits need {required_gb:.1f} "
            t"GB, and this machine has {total_gb:.1f}. Raise [[min_frequency]] or lower "
            t"[[dimensions]].",
        )
    return keep_mask, messages


def _restrict_triples(triples: Ints, counts: Ints, keep_mask: Bools) -> tuple[Ints, Ints, Bools]:
    """Keep the triples between kept concepts, renumber the concepts, and return their new mask."""
    is_usable = keep_mask[triples[:, 0]] & keep_mask[triples[:, 2]]
    triples, counts = triples[is_usable], counts[is_usable]
    # A concept without statements would keep its random initial vector, so it is dropped too.
    keep_mask = np.zeros_like(keep_mask)
    keep_mask[triples[:, 0]] = keep_mask[triples[:, 2]] = True
    triples[:, ::2] = (np.cumsum(keep_mask) - 1).astype(np.uint32)[triples[:, ::2]]
    return triples, counts, keep_mask


def _fit_vectors(
    statements: Statements, keep_mask: Bools, triples: Ints, counts: Ints, settings: TrainSettings
) -> tuple[ResultData, Vectors]:
    if not len(triples):
        text = t"No statement is left within [[min_frequency]] and [[max_frequency]]. Widen them."
        raise InputError("no_statements_within_limits", text)
    rng = np.random.default_rng(settings.seed)
    concepts = statements.concepts.filter(keep_mask)
    types = statements.semantic_types.filter(pl.lit(pl.Series(keep_mask)).gather(pl.col("index")))
    types = types.with_columns(pl.col("index").rank("dense") - 1)
    thresholds = sampling.resolve_thresholds(settings, concepts.height, len(triples))
    statement_count = int(statements.concepts["mentions"].sum()) // 2
    expected_draws = sampling.compute_expected_draws(
        triples, counts, concepts["mentions"].to_numpy(), statement_count, thresholds
    )
    test_indices = rng.choice(len(triples), round(settings.holdout * len(triples)), replace=False)
    expected_draws[test_indices] = 0
    messages = _check_update_count(
        float(expected_draws.sum()), concepts.height, statement_count, settings.epochs
    )
    pools = sampling.build_negative_pools(types, concepts.height, settings)
    initialize = partial(esp.initialize_vectors, concepts.height, settings.dimensions)
    semantic, context = map_threads(initialize, rng.spawn(2), settings.threads)
    predicates = esp.draw_random_bits(2 * len(statements.predicates), settings.dimensions, rng)
    space = esp.EmbeddingSpace(semantic, context, predicates, *pools, settings.effective_margin)
    epochs = _run_epochs(space, triples, expected_draws, settings, rng)
    tables = {"concepts": concepts}
    if len(test_indices):
        tables["holdout"] = evaluate_holdout(space, triples, counts, test_indices, types, rng)
        for method, test_count, auc, *_ in tables["holdout"].rows():
            text = t"On {test_count:,} held-out statements, ranking by {method} has AUC {auc:.3f}."
            messages.append(make_info("holdout_auc", text))
    result = ResultData(
        f"{format_count(concepts.height, 'concept')} from "
        f"{format_count(statement_count, 'statement')}",
        epochs,
        tables,
        settings={
            "statements": statements.source,
            **settings.to_dict(),
            "subsample": thresholds.concept,
            "subsample_statements": thresholds.statement,
            "margin": settings.effective_margin,
            "negative_exponent": settings.effective_negative_exponent,
        },
        diagnostics=statements.diagnostics
        | {"statements": statement_count, "distinct_statements": len(triples)}
        | {"concepts": concepts.height},
        messages=messages,
        columns=_EPOCH_COLUMNS | HOLDOUT_COLUMNS,
        private=False,
    )
    predicate_bits = predicates.reshape(len(statements.predicates), 2, -1)
    return result, Vectors(
        statements.source,
        concepts,
        semantic.bits,
        context=context.bits,
        predicates=dict(zip(statements.predicates, predicate_bits, strict=True)),
        statements=statements,
    )


def _check_update_count(
    draw_count: float, concept_count: int, statement_count: int, epochs: int
) -> list[Message]:
    """Reject, or warn of, settings that leave the vectors close to their random start."""
    update_count = 2 * draw_count * epochs / concept_count
    summary = t"An epoch trains on {draw_count:,.0f} of {statement_count:,} statements"
    if update_count < 1:
        text = t"{summary}, too few for {concept_count:,} concepts. Set [[subsample=0]]."
        raise InputError("too_few_updates", text)
    text = (
        t"{summary}, so a concept gets only {update_count:.0f} updates on average, and its vector "
        t"stays partly random. Raise [[epochs]]."
    )
    return [make_warning("few_updates", text)] if update_count < _MIN_RECOMMENDED_UPDATES else []


def _run_epochs(
    space: esp.EmbeddingSpace,
    triples: Ints,
    expected_draws: Floats,
    settings: TrainSettings,
    rng: np.random.Generator,
) -> pl.DataFrame:
    """Update `space` in place, with a linearly decaying rate, and return a row for each epoch."""
    planned_count = settings.epochs * float(expected_draws.sum())
    completed_count, rows = 0, []
    with track_progress("Training", planned_count) as advance:

        def train_batch(batch: tuple[Ints, int, np.random.Generator]) -> float:
            indices, preceding_count, batch_rng = batch
            decay = max(1 - preceding_count / planned_count, _MIN_RATE_FACTOR)
            rate = settings.learning_rate * decay
            error = esp.train_batch(space, triples[indices], settings.negatives, rate, batch_rng)
            advance(len(indices))
            return error

        for epoch in range(1, settings.epochs + 1):
            start_time, trained_count, total_error = time.perf_counter(), 0, 0.0
            for indices in sampling.sample_epoch(expected_draws, rng):
                batches = [
                    (indices[start : start + _BATCH_SIZE], completed_count + start, rng.spawn(1)[0])
                    for start in range(0, len(indices), _BATCH_SIZE)
                ]
                total_error += sum(map_threads(train_batch, batches, settings.threads))
                completed_count += len(indices)
                trained_count += len(indices)
            mean_error = total_error / (2 * trained_count) if trained_count else None
            rows.append((epoch, trained_count, mean_error, time.perf_counter() - start_time))
    return pl.DataFrame(rows, list(_EPOCH_COLUMNS), orient="row")
