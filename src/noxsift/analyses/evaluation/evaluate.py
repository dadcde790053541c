"""Measures how well scores discriminate controls, overall and for each event."""

import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from noxsift.analyses.evaluation import matching
from noxsift.analyses.evaluation.settings import EvaluateSettings
from noxsift.core.columns import DRUG, Column, declare_interval, index_columns
from noxsift.core.errors import InputError
from noxsift.core.formatting import format_count
from noxsift.core.messages import Message, make_info, make_warning
from noxsift.core.result import AnalysisKind, ResultData
from noxsift.io.normalize import normalize_identifier, normalize_names
from noxsift.io.table import InputTable
from noxsift.io.values import try_parse_booleans
from noxsift.stats.roc import compute_average_precision, compute_roc_auc, compute_roc_curve
from noxsift.vocabulary.controls import ControlSet

OVERALL = "overall"
EVALUATION_COLUMNS = index_columns(
    Column("measure", "text", "Measure", "The column of scores."),
    Column("event", "text", "Event", "The event of the controls, or overall for all of them."),
    *declare_interval(
        "auc",
        "AUC",
        "Area under the ROC curve: the probability that a positive control outscores a negative.",
    ),
    Column(
        "average_precision",
        "number",
        "Average precision",
        "Mean, over the positive controls, of the proportion of positives among the controls that "
        "score at least as high. Chance gives the proportion of positives.",
    ),
    Column("sensitivity", "number", "Sensitivity", "Proportion of positives that are signals."),
    Column("specificity", "number", "Specificity", "Proportion of negatives that are not signals."),
    Column("rule", "text", "Criterion", "What counts as a signal."),
    Column("n_positive", "integer", "Positive controls", "Positive controls evaluated."),
    Column("n_negative", "integer", "Negative controls", "Negative controls evaluated."),
    Column("n_unscored", "integer", "Unscored", "Evaluated controls with no score, ranked last."),
    Column("n_unmatched", "integer", "Unmatched", "Controls with a name that the scores lack."),
    Column("why_empty", "text", "Why empty", "Why a statistic in this row has no value."),
    DRUG,
    Column("label", "boolean", "Positive", "Whether the control is a known adverse reaction."),
    Column("match", "text", "Match", "Whether the control has a score, or why not."),
)
_DEFAULT_MEASURES = ("adjusted_05", "combined", "eb05", "omega_lower", "score", "log_estimate")
_P_VALUE_MEASURES = ("p", "q", "padjusted", "pvalue", "qvalue")
_COMPARISONS = {"≥": operator.ge, ">": operator.gt, "≤": operator.le}
_DEFAULT_CRITERIA = {
    **dict.fromkeys(["eb05", "adjusted05"], ("≥", 2.0)),
    **dict.fromkeys(["prrlower", "rorlower", "combinedlower", "css"], (">", 1.0)),
    **dict.fromkeys(["iclower", "omegalower"], (">", 0.0)),
    **dict.fromkeys(_P_VALUE_MEASURES, ("≤", 0.05)),
}


def evaluate_scores(
    scores: InputTable,
    controls: ControlSet,
    settings: EvaluateSettings,
    margins: Mapping[str, InputTable],
) -> ResultData:
    """Evaluate each measure. `margins` may list `drugs` and `events` that have no score."""
    measures = _find_measures(scores, settings)
    matches = matching.match_controls(scores, controls, margins, measures)
    # Scores that were calibrated on a control cannot be tested on it.
    rows = matches.rows.filter(pl.col("match") != matching.CALIBRATED)
    is_matched = pl.col("match").is_in([matching.SCORED, matching.NOT_CO_REPORTED])
    rows = rows.with_columns(matched=is_matched, used=is_matched | (settings.unmatched == "last"))
    lists_all_drugs = bool(margins) or matching.find_rows_without_cases(scores).any()
    messages = list(_describe_matches(matches, rows, settings, lists_all_drugs))
    _validate_labels(rows, scores.name, {message.code: message for message in messages})
    rows = rows.with_columns(pl.col("event").first().over(pl.lit(normalize_names(rows["event"]))))
    listing = rows.drop("row", "unknown_drugs", "matched", "used")
    unmatched = listing.filter(~rows["matched"]).drop(matches.splits).unique(maintain_order=True)
    records, curves = [], []
    for measure in measures:
        values = _read_scores(scores, measure).gather(rows["row"])
        signal, rule = _find_signals(scores, measure, values, rows["row"], settings)
        sign = -1 if normalize_identifier(measure) in _P_VALUE_MEASURES else 1
        header = f"{measure} (score)" if measure in listing.columns else measure
        listing = listing.with_columns(values.alias(header))
        scored = rows.with_columns(value=values * sign, signal=signal)
        for event, split, group in _iter_groups(scored, matches.splits):
            statistics, points = _compute_statistics(group, rule, sign)
            keys = {"measure": measure, "event": event}
            records.append(keys | statistics | split)
            if points.height:
                labels = pl.DataFrame([keys | split])
                curves.append(labels.join(points, how="cross", maintain_order="right"))
    table = pl.DataFrame(records, infer_schema_length=None).fill_nan(None)
    control_count = format_count(controls.table.height, "control")
    return ResultData(
        f"Evaluation of {', '.join(measures)} against {control_count}",
        table.with_columns(pl.col("rule", "why_empty").cast(pl.String)),
        tables={
            "controls": listing,
            "unmatched": unmatched,
            "curves": pl.concat(curves, how="vertical_relaxed"),
        },
        settings={"scores": scores.name, **settings.to_dict()},
        messages=[*controls.messages, *messages],
        columns=EVALUATION_COLUMNS,
        analysis=AnalysisKind.EVALUATE,
    )


def _iter_groups(
    rows: pl.DataFrame, splits: list[str]
) -> Iterator[tuple[str, dict[str, Any], pl.DataFrame]]:
    """For each source or period, yield all its controls, and then those of each event."""
    for partition in rows.partition_by(splits, maintain_order=True) if splits else [rows]:
        split = {name: partition[name][0] for name in splits}
        yield OVERALL, split, partition
        for group in partition.sort("event").partition_by("event", maintain_order=True):
            yield group["event"][0], split, group


def _find_measures(scores: InputTable, settings: EvaluateSettings) -> list[str]:
    if settings.measure:
        matches = (scores.match_columns(measure, "measure") for measure in settings.measure)
        return list(dict.fromkeys(column for columns in matches for column in columns))
    for name in _DEFAULT_MEASURES:
        if columns := scores.find_columns([name]):
            return columns[:1]
    text = (
        t"Name the column of scores with [[measure]]. {scores.name} has {scores.columns:list 30}."
    )
    raise InputError("no_measure", text)


def _read_scores(scores: InputTable, measure: str) -> pl.Series:
    flags = try_parse_booleans(scores.read_series(measure))
    values = scores.read_numbers(measure) if flags is None else flags.cast(pl.Float64)
    if not values.count():
        text = t"{scores.name}: the column {measure!r} is empty. Choose another with [[measure]]."
        raise InputError("empty_measure", text)
    return values


def _find_signals(
    scores: InputTable, measure: str, values: pl.Series, rows: pl.Series, settings: EvaluateSettings
) -> tuple[pl.Series, str | None]:
    """Return which controls are signals, and the criterion.

    `threshold` takes precedence, then a named measure's usual criterion, then the column `signal`.
    """
    key, signal_column = normalize_identifier(measure), scores.find_column(["signal"])
    criterion = _DEFAULT_CRITERIA.get(key) if settings.measure or not signal_column else None
    if settings.threshold is not None:
        criterion = "≤" if key in _P_VALUE_MEASURES else "≥", settings.threshold
    if criterion:
        symbol, threshold = criterion
        signal = _COMPARISONS[symbol](values, threshold)
        return signal.fill_null(False), f"{measure} {symbol} {threshold:g}"
    if signal_column:
        signal = scores.read_booleans(signal_column).gather(rows)
        return signal.fill_null(False), "the signal column"
    return pl.repeat(False, len(values), eager=True), None


def _compute_statistics(
    group: pl.DataFrame, rule: str | None, sign: int
) -> tuple[dict[str, Any], pl.DataFrame]:
    """Return the group's row of the result, and the points of its curves."""
    used = group.filter("used")
    labels, values, signal = (used[name].to_numpy() for name in ("label", "value", "signal"))
    n_positive, n_negative = int(labels.sum()), int((~labels).sum())
    estimate = compute_roc_auc(labels, values)
    reasons = {
        "no control was matched": not len(labels),
        "no positive control": not n_positive,
        "no negative control": not n_negative,
        "an interval needs two controls of each kind": min(n_positive, n_negative) < 2,
        "no signal rule: give --threshold": rule is None,
    }
    statistics = {
        "auc": estimate.auc,
        "auc_lower": estimate.lower,
        "auc_upper": estimate.upper,
        "average_precision": compute_average_precision(labels, values),
        "sensitivity": float(signal[labels].mean()) if rule and n_positive else np.nan,
        "specificity": float(1 - signal[~labels].mean()) if rule and n_negative else np.nan,
        "rule": rule,
        "n_positive": n_positive,
        "n_negative": n_negative,
        "n_unscored": used["value"].null_count(),
        "n_unmatched": int((~group["matched"]).sum()),
        "why_empty": next((reason for reason, applies in reasons.items() if applies), None),
    }
    if not (n_positive and n_negative):
        return statistics, pl.DataFrame()
    curve = compute_roc_curve(labels, values)
    points = {
        "threshold": np.where(np.isinf(curve.threshold), np.nan, curve.threshold * sign),
        "sensitivity": curve.sensitivity,
        "specificity": curve.specificity,
        "precision": curve.precision,
    }
    return statistics, pl.DataFrame(points, nan_to_null=True)


def _describe_matches(
    matches: matching.ControlMatches,
    rows: pl.DataFrame,
    settings: EvaluateSettings,
    lists_all_drugs: bool,
) -> Iterator[Message]:
    if pairs := [" = ".join(names) for names in sorted(matches.synonyms.items())]:
        yield make_info("matched_by_synonym", t"Matched by a synonym: {pairs:list 60}.")
    if calibrated_count := matches.rows.height - rows.height:
        text = t"Excluded: {calibrated_count:count control} on which the scores were calibrated."
        yield make_info("calibration_controls_excluded", text, shareable=True)
    controls = rows.unique(["^drug(_2)?$", "event"], keep="last", maintain_order=True)
    if unscored_count := (controls["match"] == matching.NOT_CO_REPORTED).sum():
        yield make_info(
            "controls_without_score",
            t"Ranked last, as no signal: {unscored_count:count control} whose drug and event are "
            t"both in the data but have no score together.",
            shareable=True,
        )
    unmatched = controls.filter(~pl.col("matched"))
    if unmatched.is_empty():
        return
    drugs = unmatched["unknown_drugs"].explode(empty_as_null=False).unique().sort()
    events = unmatched.filter(pl.col("match") != matching.UNKNOWN_DRUG)["event"].unique().sort()
    unmatched_count, control_count = unmatched.height, controls.height
    positive_count = unmatched["label"].sum()
    text = t"Ranked last" if settings.unmatched == "last" else t"Excluded"
    text += t", with no match: {unmatched_count:,} of {control_count:count control} "
    text += t"({positive_count:,} positive)."
    text += t" Unknown drugs: {drugs:list 60}." if len(drugs) else t""
    text += t" Unknown events: {events:list 60}." if len(events) else t""
    yield make_warning("controls_unmatched", text, shareable=True)
    if len(drugs) and not lists_all_drugs and settings.unmatched == "omit":
        yield make_warning(
            "unlisted_drugs_look_unknown",
            t"A drug that is in the data but has no row of scores also looks unknown, and "
            t"excluding it overstates the performance. Screen with [[min_cases=0]] to give it "
            t"rows, or use [[unmatched=last]] to rank every unmatched control last.",
        )


def _validate_labels(rows: pl.DataFrame, source: str, messages: Mapping[str, Message]) -> None:
    """Require a usable positive and a usable negative control."""
    has_both_labels = rows.filter("used")["label"].n_unique() == 2
    if not has_both_labels and (cause := messages.get("calibration_controls_excluded")):
        raise InputError(
            "calibration_controls_only",
            t"{cause} The rest do not include both a positive and a negative control. Give "
            t"[[controls]] that were not used for calibration.",
        )
    if rows["label"].n_unique() < 2:
        label = "positive" if rows["label"][0] else "negative"
        raise InputError(
            "controls_of_one_kind",
            t"The controls are all {label}, but an evaluation needs both kinds. Add the others to "
            t"the file, or repeat [[controls]].",
        )
    if not has_both_labels or not rows["matched"].any():
        cause = messages["controls_unmatched"]
        raise InputError(
            "too_few_matched_controls",
            t"{source} must have both a positive and a negative control. {cause} Controls match by "
            t"name. To score a reference set's outcomes, screen with [[event_groups]] and "
            t"[[event_level=group]].",
            parameter="controls",
        )
