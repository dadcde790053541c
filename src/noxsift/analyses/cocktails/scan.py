"""The scan: the findings of every event, with the false discovery rate across events."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from noxsift.analyses.cocktails.columns import (
    COCKTAIL_COLUMNS,
    append_note,
    build_lineage_details,
    order_columns,
)
from noxsift.analyses.cocktails.execution.checkpoint import EventFindings, ScanCheckpoint
from noxsift.analyses.cocktails.execution.executors import JobExecutor
from noxsift.analyses.cocktails.execution.job import SearchJob
from noxsift.analyses.cocktails.execution.permutations import run_sequential_tests
from noxsift.analyses.cocktails.findings import analyze_event, make_unlisted_part_message
from noxsift.analyses.cocktails.index.population import get_exposure
from noxsift.analyses.cocktails.inference import fdr, permutation, significance
from noxsift.analyses.cocktails.inference.sequential_test import (
    PermutationTest,
    StoppingRule,
    build_stopping_rule,
)
from noxsift.analyses.cocktails.inference.verdict import reset_nonsignificant_verdicts
from noxsift.analyses.cocktails.settings import CocktailSettings
from noxsift.core.arrays import Floats
from noxsift.core.columns import N_EVENT, Column, index_columns
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info, make_warning
from noxsift.core.progress import progress_callback, track_progress
from noxsift.core.result import AnalysisKind, ResultData
from noxsift.reports.model import Reports

_MIN_TASK_COUNT, _MAX_EVENTS_PER_TASK, _MAX_CASES_PER_TASK = 100, 8, 2000
# An event takes time in proportion to about (cases + offset) ** exponent.
_COST_OFFSET, _COST_EXPONENT = 10, 0.75
_EVENT_COLUMNS = index_columns(
    N_EVENT,
    Column("findings", "integer", "Findings", "The event's rows in the main table."),
    Column("signals", "integer", "Signals", "The findings that are signals."),
    Column("exact", "boolean", "Searched in full", "Whether the search fitted its work limit."),
)


def build_scan_job(reports: Reports, settings: CocktailSettings) -> tuple[SearchJob, Message]:
    """Return the job of the events with enough cases, and a message that counts them."""
    exposure = get_exposure(reports, settings)
    names, event_matrix = reports.build_event_matrix(settings.event_level or "term", settings.scope)
    min_cases = max(settings.min_event_cases or 0, settings.min_cases)
    case_counts = np.bincount(event_matrix.indices, minlength=len(names))
    selected = np.flatnonzero((case_counts >= min_cases) & (case_counts < reports.n_reports))
    if not len(selected):
        raise InputError(
            "no_events_to_scan",
            t"No event in {reports.source} has both {min_cases:count case} and a report without "
            t"the event. Check the selection, [[min_cases]] and [[min_event_cases]].",
        )
    cases = event_matrix[exposure.forward_index.report].T.tocsr()[selected]
    events = [names[index] for index in selected]
    event_count, total = len(events), len(names)
    text = t"Scanned {event_count:count event} of {total:,}: those with {min_cases:,} or more cases"
    text += t", except any that every report has." if reports.n_reports in case_counts else t"."
    job = SearchJob(exposure, settings, events, cases.indptr, cases.indices)
    return job, make_info("events_scanned", text)


def run_scan(job: SearchJob, executor: JobExecutor) -> ResultData:
    # Building a search validates the options before any worker starts.
    search = job.build_search(0)
    rule = build_stopping_rule(search.budget, job.settings.permutations, is_scan=True)
    checkpoint = ScanCheckpoint(job.settings.checkpoint, job) if job.settings.checkpoint else None
    finished, messages = checkpoint.load_events() if checkpoint else {}, []
    if event_count := len(finished):
        text = t"Resumed, with {event_count:count event} already done."
        messages.append(make_info("scan_resumed", text, shareable=True))
    costs = (np.diff(job.case_indptr) + _COST_OFFSET) ** _COST_EXPONENT
    costs[list(finished)] = 0
    with track_progress("Scanning events", float(costs.sum())) as advance:
        for _, outputs in executor.map_unordered(_analyze_events, _group_events(job, finished)):
            if checkpoint:
                for event_index, findings in outputs.items():
                    checkpoint.save_event(event_index, findings)
            finished |= outputs
            task = f"Scanning events, {len(finished):,} of {len(job.events):,} done"
            advance(float(costs[list(outputs)].sum()), task)
    events = [finished[index] for index in range(len(job.events))]

    def run_tests(tests: list[PermutationTest], rule: StoppingRule) -> list[PermutationTest]:
        with track_progress(
            f"Running up to {rule.max_permutations:,} permutations", len(tests)
        ) as advance:
            return run_sequential_tests(tests, rule, executor, advance, checkpoint)

    tests = [test for event in events for test in event.tests]
    if tests:
        tests, rule = fdr.refine_p_values(tests, len(events), rule, run_tests)
    level = permutation.SIGNIFICANCE_LEVEL / len(events)
    threshold = permutation.compute_bonferroni_threshold(search, level)
    return _build_result(job, events, tests, rule, threshold, messages)


def _group_events(job: SearchJob, finished: Collection[int]) -> list[list[int]]:
    """Make tasks of the remaining events, largest first. Rare events share a task's overhead."""
    case_counts = np.diff(job.case_indptr)
    order = np.argsort(-case_counts, kind="stable").tolist()
    remaining = [event_index for event_index in order if event_index not in finished]
    max_size, tasks, start = min(len(remaining) // _MIN_TASK_COUNT, _MAX_EVENTS_PER_TASK), [], 0
    while start < len(remaining):
        size = max(1, min(max_size, _MAX_CASES_PER_TASK // int(case_counts[remaining[start]])))
        tasks.append(remaining[start : start + size])
        start += size
    return tasks


def _analyze_events(job: SearchJob, event_indices: list[int]) -> dict[int, EventFindings]:
    outputs = {}
    for index in event_indices:
        # The job is copied, because the threads of a worker must not share its cached runner.
        search, executor = job.build_search(index), JobExecutor(replace(job))
        with progress_callback.set(None):
            findings, _ = analyze_event(search, index, executor)
        outputs[index] = replace(findings, messages=[*search.make_warnings(), *findings.messages])
    return outputs


def _build_result(
    job: SearchJob,
    events: Sequence[EventFindings],
    tests: Sequence[PermutationTest],
    rule: StoppingRule,
    bonferroni_threshold: float,
    messages: list[Message],
) -> ResultData:
    """The findings of `tests`, if there are any, are the rows of the events' tables."""
    table = pl.concat([event.table for event in events], rechunk=True).with_columns(
        event_index=np.repeat(np.arange(len(events)), [event.table.height for event in events]),
        q=pl.lit(None, pl.Float64),
    )
    table, level = significance.add_p_values(table, tests), permutation.SIGNIFICANCE_LEVEL
    event_messages, finding_count = [list(event.messages) for event in events], 0
    if tests:
        # The fit's p-value allows for its uncertainty, whereas a count is only an upper bound.
        is_limited = [not test.fits_tail and rule.is_over_budget(test) for test in tests]
        is_limited_row = pl.Series(np.repeat(is_limited, [len(test.scores) for test in tests]))
        table = append_note(table, is_limited_row, "the bound on work ended its draws early")
        finding_count, level = int(is_limited_row.sum()), rule.levels[0]
        table = _add_q_values(table, fdr.compute_monotone_p(tests), level, event_messages)
    table = significance.add_critical_scores(
        table, job.settings.penalty, level, bonferroni_threshold
    )
    table = table.with_columns(signal=pl.col("q") <= permutation.SIGNIFICANCE_LEVEL)
    table = reset_nonsignificant_verdicts(
        table.with_columns(significant=pl.coalesce("signal", "significant"))
    )
    summary = _summarize_events(job, events, table, event_messages)
    event_rank = np.argsort(summary["event_index"].to_numpy())[table["event_index"].to_numpy()]
    table = table.with_columns(event_rank=event_rank)
    table = table.sort(~pl.col("signal"), "event_rank", maintain_order=True)
    limited_count = sum(not event.is_exact for event in events)
    n_reports = job.exposure.n_reports
    diagnostics = {"reports": n_reports, "events": len(events), "exact": not limited_count}
    if job.settings.permutations != 0:
        signal_count, event_count = int(table["signal"].sum()), int((summary["signals"] > 0).sum())
        diagnostics["events with a signal"] = event_count
        diagnostics["permutations"] = sum(test.permutations for test in tests)
        text = t"{signal_count:count signal} in {event_count:count event}, at a false discovery "
        text += t"rate of {permutation.SIGNIFICANCE_LEVEL:.0%} across events."
        messages.append(make_info("scan_signals", text, shareable=True))
    else:
        text = t"With [[permutations=0]] nothing is tested, so there are no q-values or signals."
        messages.append(make_info("scan_not_tested", text))
    if limited_count:
        text = (
            t"The search reached its work limit for {limited_count:count event}. The table "
            t"`events` says what it omitted. Raise [[effort]] to search further."
        )
        messages.append(make_warning("search_limited", text, shareable=True))
    if finding_count:
        text = t"The work limit stopped the permutations of {finding_count:count finding} early. "
        text += t"Raise [[effort]] for more."
        messages.append(make_warning("permutations_limited", text, shareable=True))
    return ResultData(
        "Drugs and combinations reported with each event",
        order_columns(table),
        {"events": summary.drop("event_index")},
        diagnostics=diagnostics,
        messages=messages,
        columns=COCKTAIL_COLUMNS | _EVENT_COLUMNS,
        analysis=AnalysisKind.COCKTAIL_SCAN,
        details=build_lineage_details(job.exposure.tree, table),
    )


def _add_q_values(
    table: pl.DataFrame, monotone_p: Floats, threshold: float, event_messages: list[list[Message]]
) -> pl.DataFrame:
    """Add the final p and q. A part that would mask a signal moves to `event_messages`."""
    table = table.with_columns(passes=monotone_p <= threshold)
    masks_signal = ~pl.col("passes") & pl.col("passes").cum_max(reverse=True).over("event_index")
    for index, cocktail in table.filter(masks_signal).select("event_index", "cocktail").rows():
        event_messages[index].append(make_unlisted_part_message(cocktail))
    table = significance.make_p_monotone(table.filter(~masks_signal))
    event_index, p = table["event_index"].to_numpy(), table["p_adjusted"].to_numpy()
    return table.with_columns(q=fdr.compute_finding_q(event_index, p, len(event_messages)))


def _summarize_events(
    job: SearchJob,
    events: Sequence[EventFindings],
    table: pl.DataFrame,
    event_messages: list[list[Message]],
) -> pl.DataFrame:
    """Return a row for each event, the most significant first."""
    is_tested = job.settings.permutations != 0
    aggregates = table.group_by("event_index").agg(
        pl.col("p_adjusted", "q").min(),
        findings=pl.len().cast(pl.Int64),
        signals=pl.col("signal").sum().cast(pl.Int64),
        max_score=pl.col("score_adjusted").max(),
    )
    notes = [" ".join(map(str, messages)) or None for messages in event_messages]
    columns = {
        "event_index": np.arange(len(events)),
        "event": job.events,
        "n_event": np.diff(job.case_indptr).astype(np.int64),
        "exact": [event.is_exact for event in events],
        "note": pl.Series(notes, dtype=pl.String),
    }
    summary = pl.DataFrame(columns).join(aggregates, on="event_index", how="left")
    summary = summary.with_columns(
        pl.col("findings", "max_score").fill_null(0),
        pl.when(is_tested).then(pl.col("signals").fill_null(0)),
        pl.when(is_tested).then(pl.col("p_adjusted", "q").fill_null(1.0)),
    )
    names = ["event", "n_event", "findings", "signals", "p_adjusted", "q", "exact", "note"]
    order = ["p_adjusted", -pl.col("max_score"), "event_index"]
    return summary.sort(order).select("event_index", *names)
