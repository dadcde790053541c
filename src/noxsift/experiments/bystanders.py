"""Compares adjustments for co-medication on simulated reports with known causal drugs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from noxsift.api.disproportionality import adjust, screen
from noxsift.api.evaluation import evaluate
from noxsift.api.reports import read
from noxsift.core.columns import Column, index_columns
from noxsift.core.messages import make_info, make_warning
from noxsift.core.progress import track_progress
from noxsift.core.result import AnalysisKind, ResultData
from noxsift.experiments.settings import BystanderExperimentSettings
from noxsift.reports.model import Reports
from noxsift.simulation.bystanders.effects import simulate_bystanders

COLUMNS = index_columns(
    Column("method", "text", "Method", "The screening method. A signal is a 5% bound ≥ 2."),
    Column("true_signals", "integer", "True signals", "Signals among the pairs with an effect."),
    Column("false_signals", "integer", "False signals", "Signals among the other pairs."),
    Column("true_share", "number", "True, relative", "True signals relative to plain MGPS."),
    Column("false_share", "number", "False, relative", "False signals relative to plain MGPS."),
    Column("auc", "number", "AUC", "Area under the ROC curve."),
    Column("average_precision", "number", "Average precision", "Precision, averaged over recall."),
    Column("sensitivity", "number", "Sensitivity", "Proportion of the effects that are signals."),
)


def compare_adjustments(
    settings: BystanderExperimentSettings, real_reports: Reports | None
) -> ResultData:
    """Evaluate each method on each simulation. Signals are summed, other measures averaged."""
    rows: list[dict[str, Any]] = []
    with track_progress("Comparing methods", settings.repeats) as advance:
        for seed in range(settings.seed, settings.seed + settings.repeats):
            dataset = simulate_bystanders(replace(settings, seed=seed, repeats=1), real_reports)
            reports = read(dataset.reports, drug_names="written")
            for method, scores in _run_methods(reports, settings, seed):
                # A drug that is never the primary suspect has no score, and must still count.
                evaluation = evaluate(scores.table, controls=dataset.truth, unmatched="last")
                rows.append({"method": method, "seed": seed} | evaluation.table.row(0, named=True))
            advance()
    measures = pl.col("auc", "average_precision", "sensitivity")
    true_signals = pl.col("sensitivity") * pl.col("n_positive")
    false_signals = (1 - pl.col("specificity")) * pl.col("n_negative")
    runs = pl.DataFrame(rows).select(
        "method",
        "seed",
        true_signals.round().cast(int).alias("true_signals"),
        false_signals.round().cast(int).alias("false_signals"),
        measures,
    )
    signals = pl.col("true_signals", "false_signals")
    relative_signals = pl.when(signals.first() > 0).then(signals / signals.first())
    table = (
        runs.group_by("method", maintain_order=True)
        .agg(signals.sum(), measures.mean())
        .with_columns(relative_signals.name.replace("signals", "share"))
    )
    source = real_reports and real_reports.source
    drugs = t"the drugs of {source}" if source else t"simulated drugs"
    design = (
        t"Simulated events, with {drugs}: {settings.planted_pairs:count true effect} in each of "
        t"{settings.repeats:count run} of {settings.reports:,} reports."
    )
    assumption = t"The performance of primary suspects depends on the assumed [[suspect_accuracy]]."
    return ResultData(
        "Adjustments for co-medication, compared on simulated data",
        table.select(list(COLUMNS)),
        {"runs": runs},
        settings.to_dict() | {"lists": source},
        messages=[
            make_info("simulated_data", design),
            make_warning("suspect_accuracy_assumed", assumption),
        ],
        columns=COLUMNS,
        analysis=AnalysisKind.BYSTANDER_EXPERIMENT,
    )


def _run_methods(
    reports: Reports, settings: BystanderExperimentSettings, seed: int
) -> Iterator[tuple[str, ResultData]]:
    yield "plain MGPS", screen(reports, role="all", threads=settings.threads)
    yield "primary suspects only", screen(reports, role="primary", threads=settings.threads)
    options: dict[str, Any] = {"role": "all", "threads": settings.threads, "seed": seed}
    yield "MCEM", adjust(reports, method="mcem", **options)
    if settings.paper:
        yield "MCEM, the paper's draws", adjust(reports, paper=True, **options)
    yield "regression", adjust(reports, **options)
