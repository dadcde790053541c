"""Repeated cross-validation of the pair classifiers: AUCs, learning curves and ensemble weights."""

import math
import warnings
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from noxsift.analyses.literature.models import (
    ALL_MODELS,
    PairTrainingSet,
    average_sources,
    fit_and_predict,
)
from noxsift.analyses.literature.pairs import LabelledPairs
from noxsift.analyses.literature.settings import CrossValidationSettings, PairModelSettings
from noxsift.core.arrays import Bools, Floats, Ints
from noxsift.core.columns import Column, declare_interval, index_columns
from noxsift.core.errors import InputError
from noxsift.core.formatting import format_count
from noxsift.core.parallel import map_threads
from noxsift.core.progress import track_progress
from noxsift.core.result import AnalysisKind, ResultData
from noxsift.stats.ratios import Z95
from noxsift.stats.roc import compute_average_precision, compute_roc_auc

_COLUMNS = index_columns(
    Column("model", "text", "Model", "One source, both in one model, or an ensemble of the two."),
    *declare_interval("auc", "AUC", "Area under the ROC curve of held-out pairs; mean of repeats."),
    Column("auc_sd", "number", "AUC SD", "Standard deviation of the AUC over the repeats."),
    Column("average_precision", "number", "Average precision", "Area under precision-recall."),
    Column("brier", "number", "Brier score", "Mean squared error of the probabilities."),
    Column("band_lower", "number", "Band lower", "Mean AUC − 1.96 standard errors over repeats."),
    Column("band_upper", "number", "Band upper", "Mean AUC + 1.96 standard errors over repeats."),
    Column("training_pairs", "number", "Training pairs", "Mean size of a fold's training set."),
    Column("literature_weight", "number", "Literature weight", "Its weight in the ensemble."),
)
_MAX_DEFAULT_EVENT_FOLDS = 20
_MAX_PAIRS_FOR_ALL_REPEATS = 500
_WEIGHT_STEPS = 20


@dataclass(frozen=True)
class FoldAssignment:
    """The random choices of one repeat, with an element for each pair."""

    labels: Bools
    groups: Ints
    folds: Ints
    order: Ints
    """A permutation of the pairs. Its prefixes are the nested training sets of learning curves."""


@dataclass(frozen=True)
class HeldOutPredictions:
    """The predictions of one cross-validation, for each model."""

    labels: Bools
    probabilities: dict[str, Floats]
    mean_training_size: float

    def compute_auc(self, model: str) -> float:
        return compute_roc_auc(self.labels, self.probabilities[model]).auc


def cross_validate_models(
    all_pairs: LabelledPairs, settings: CrossValidationSettings
) -> ResultData:
    scheme = settings.folds or ("stratified" if settings.paper else "drug")
    labelled = all_pairs.select_complete(2 if scheme == "event" else settings.n_folds or 5)
    pair_count = labelled.pairs.height
    groups = np.arange(pair_count) if scheme == "stratified" else labelled.encode_groups(scheme)
    group_count = len(np.unique(groups))
    default_folds = max(2, min(group_count, _MAX_DEFAULT_EVENT_FOLDS)) if scheme == "event" else 5
    fold_count = settings.n_folds or default_folds
    if group_count < fold_count:
        text = t"Too few {scheme}s for {fold_count} folds. Change [[n_folds]] or [[folds]]."
        raise InputError("too_few_groups", text)
    # A fit takes cubic time in the number of pairs, while the variance between repeats shrinks.
    scale = min(1, (_MAX_PAIRS_FOR_ALL_REPEATS / pair_count) ** 2)
    default_repeats = 100 if settings.paper else math.ceil(20 * scale)
    is_deterministic = group_count == fold_count and not settings.shuffle_labels
    repeats = settings.repeats or (1 if is_deterministic else default_repeats)
    curve_repeats = settings.curve_repeats or math.ceil(10 * scale)
    counts = {"n_folds": fold_count, "repeats": repeats, "curve_repeats": curve_repeats}
    runs, points = _run_repeats(labelled, groups, fold_count, repeats, curve_repeats, settings)

    tables = {"learning_curves": _build_learning_curves(points)} if points else {}
    if labelled.lookup.measures:
        tables["ensemble_weights"] = _build_weight_curve(runs)
    if not settings.shuffle_labels:
        means = {
            model: np.mean([run.probabilities[model] for run in runs], axis=0)
            for model in runs[0].probabilities
        }
        tables["held_out"] = labelled.pairs.select("drug", "event", "label").with_columns(**means)
    tables["matches"], match_messages = labelled.lookup.matcher.summarize_matches(all_pairs.pairs)
    grouping = scheme if scheme == "stratified" else f"grouped by {scheme}"
    suffix = ", labels shuffled" if settings.shuffle_labels else ""
    return ResultData(
        f"{format_count(pair_count, 'labelled pair')}, {fold_count} folds {grouping}, "
        f"{format_count(repeats, 'repeat')}{suffix}",
        _summarize_runs(runs),
        tables,
        settings=settings.to_dict() | {"folds": scheme, **counts},
        diagnostics={
            "pairs": pair_count,
            "positive": int(labelled.labels.sum()),
            "drugs": labelled.pairs["drug_id"].n_unique(),
            "events": labelled.pairs["event_id"].n_unique(),
            "pairs_left_out": all_pairs.pairs.height - pair_count,
        },
        messages=[*labelled.messages, *match_messages],
        columns=_COLUMNS,
        analysis=AnalysisKind.LITERATURE_EVALUATION,
    )


def assign_folds(labels: Bools, groups: Ints, fold_count: int, rng: np.random.Generator) -> Ints:
    """Return the fold of each pair, stratified by label, with each group in a single fold."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    distinct_groups, group_codes = np.unique(groups, return_inverse=True)
    if len(distinct_groups) == fold_count:
        return group_codes
    if fold_count > max(labels.sum(), (~labels).sum()):
        text = t"There are too few labelled pairs for {fold_count} folds. Lower [[n_folds]]."
        raise InputError("too_many_folds", text)
    splitter_type = StratifiedKFold if len(distinct_groups) == len(groups) else StratifiedGroupKFold
    splitter = splitter_type(fold_count, shuffle=True, random_state=int(rng.integers(2**32)))
    folds = np.zeros(len(labels), int)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for fold, (_, test_indices) in enumerate(splitter.split(labels, labels, group_codes)):
            folds[test_indices] = fold
    return folds


def _run_repeats(
    labelled: LabelledPairs,
    groups: Ints,
    fold_count: int,
    repeats: int,
    curve_repeats: int,
    settings: CrossValidationSettings,
) -> tuple[list[HeldOutPredictions], list[list[HeldOutPredictions]]]:
    """Return the repeats on full training sets, and those at each point of the learning curves."""
    point_count, assignments = settings.curve_points, []
    for repeat in range(max(repeats, curve_repeats if point_count else 0)):
        rng = np.random.default_rng([settings.seed, repeat])
        labels = rng.permutation(labelled.labels) if settings.shuffle_labels else labelled.labels
        folds = assign_folds(labels, groups, fold_count, rng)
        assignments.append(FoldAssignment(labels, groups, folds, rng.permutation(len(labels))))
    # A task is a repeat and the proportion of each training set to use.
    main_tasks = [(repeat, 1.0) for repeat in range(repeats)]
    curve_tasks = [
        [(repeat, point / point_count) for repeat in range(curve_repeats)]
        for point in range(1, point_count + 1)
    ]
    tasks = list(dict.fromkeys(chain(main_tasks, *curve_tasks)))
    # The matrices are small, so a thread for each task is faster than multithreaded BLAS.
    with track_progress("Cross-validating", len(tasks)) as advance, threadpool_limits(1):

        def run_task(task: tuple[int, float]) -> HeldOutPredictions:
            repeat, proportion = task
            run = _predict_held_out(labelled, assignments[repeat], proportion, settings)
            advance()
            return run

        runs = dict(zip(tasks, map_threads(run_task, tasks, settings.threads), strict=True))
    curve_points = [[runs[task] for task in point] for point in curve_tasks]
    return [runs[task] for task in main_tasks], curve_points


def _predict_held_out(
    labelled: LabelledPairs, split: FoldAssignment, proportion: float, settings: PairModelSettings
) -> HeldOutPredictions:
    """Predict each fold from `proportion` of the positive and of the negative pairs outside it."""
    labels, groups, folds, order = split.labels, split.groups, split.folds, split.order
    models = ALL_MODELS if labelled.lookup.measures else ("literature",)
    probabilities: dict[str, Floats] = {model: np.zeros(len(labels)) for model in models}
    training_sizes = []
    for fold in np.unique(folds):
        candidates, is_test = order[folds[order] != fold], folds == fold
        classes = [candidates[labels[candidates]], candidates[~labels[candidates]]]
        if not all(map(len, classes)):
            text = t"One fold holds every pair of one label. Add pairs, or change [[folds]]."
            raise InputError("single_class_training_set", text)
        samples = [members[: max(1, round(proportion * len(members)))] for members in classes]
        indices = np.sort(np.concatenate(samples))
        training = PairTrainingSet(labelled.features, indices, labels[indices], groups[indices])
        predictions = fit_and_predict(training, labelled.features[is_test], settings, models)
        for model in models:
            probabilities[model][is_test] = predictions[model]
        training_sizes.append(len(indices))
    return HeldOutPredictions(labels, probabilities, float(np.mean(training_sizes)))


def _summarize_runs(runs: list[HeldOutPredictions]) -> pl.DataFrame:
    rows = []
    for run in runs:
        for model, probabilities in run.probabilities.items():
            estimate = compute_roc_auc(run.labels, probabilities)
            precision = compute_average_precision(run.labels, probabilities)
            brier = np.mean((probabilities - run.labels) ** 2)
            rows.append((model, estimate.auc, estimate.lower, estimate.upper, precision, brier))
    auc_columns, other_columns = ["auc", "auc_lower", "auc_upper"], ["average_precision", "brier"]
    return (
        pl.DataFrame(rows, ["model", *auc_columns, *other_columns], orient="row")
        .group_by("model", maintain_order=True)
        .agg(pl.mean(*auc_columns), pl.std("auc").alias("auc_sd"), pl.mean(*other_columns))
    )


def _average_repeats(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Average the other columns by `keys`, and add a 95% band for the mean `auc`."""
    auc = pl.col("auc")
    half_width = Z95 * auc.std() / pl.len().sqrt()
    return rows.group_by(keys, maintain_order=True).agg(
        pl.all().mean(),
        band_lower=(auc.mean() - half_width).clip(0),
        band_upper=(auc.mean() + half_width).clip(upper_bound=1),
    )


def _build_learning_curves(points: list[list[HeldOutPredictions]]) -> pl.DataFrame:
    rows = [
        (model, point, run.mean_training_size, run.compute_auc(model))
        for model in points[0][0].probabilities
        for point, runs in enumerate(points)
        for run in runs
    ]
    table = pl.DataFrame(rows, ["model", "point", "training_pairs", "auc"], orient="row")
    return _average_repeats(table, "model", "point").drop("point")


def _build_weight_curve(runs: list[HeldOutPredictions]) -> pl.DataFrame:
    rows = [
        (weight, compute_roc_auc(run.labels, average_sources(run.probabilities, weight)).auc)
        for weight in (step / _WEIGHT_STEPS for step in range(_WEIGHT_STEPS + 1))
        for run in runs
    ]
    table = pl.DataFrame(rows, ["literature_weight", "auc"], orient="row")
    return _average_repeats(table, "literature_weight")
