"""The integer-coded reports of one simulated quarter.

A case's number determines whether it can be revised or deleted, so that each quarter can be
simulated independently of the others. Copies and look-alikes are neither revised nor deleted.
"""

from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from noxsift.simulation.faers.copies import COPY_KINDS, CopyPlan, plan_copies, simulate_arrivals
from noxsift.simulation.faers.look_alikes import LOOK_ALIKE_KINDS, simulate_look_alikes
from noxsift.simulation.faers.patients import CodedReports, sample_counts, simulate_patients

KIND_DTYPE = pl.Enum(["ordinary", *COPY_KINDS, *LOOK_ALIKE_KINDS])
_FIRST_CASE_NUMBER = 10_000_000
_REVISED_PROPORTION = 0.17
_REVISABLE_DIGITS = 3
"""A case can be revised if the last digit of its number is below this."""
_DELETED_SUFFIX = 3
"""The last digit of the cases that can be deleted."""


@dataclass(frozen=True)
class QuarterSchedule:
    quarters: range
    report_counts: list[int]
    seed: int

    def count_cases_before(self, index: int) -> int:
        case_count = 0
        for report_count in self.report_counts[:index]:
            case_count += report_count - _count_revisions(report_count, case_count)
        return case_count


@dataclass(frozen=True)
class SimulatedQuarter(CodedReports):
    deleted: list[int]


def plan_all_copies(schedule: QuarterSchedule, duplicate_rate: float) -> list[CopyPlan]:
    count = duplicate_rate * schedule.count_cases_before(len(schedule.quarters))
    dates = np.arange(*map(_get_start_date, (schedule.quarters.start, schedule.quarters.stop)))
    rng = np.random.default_rng([schedule.seed, 0, 1])
    return [plan_copies(name, count, dates, rng) for name in COPY_KINDS]


def simulate_quarter(
    schedule: QuarterSchedule, index: int, plans: list[CopyPlan], rng: np.random.Generator
) -> SimulatedQuarter:
    """Simulate quarter `index`. Its first reports are revisions of earlier cases."""
    size, earlier_count = schedule.report_counts[index], schedule.count_cases_before(index)
    revision_count = _count_revisions(size, earlier_count)
    revisable_count = max(1, earlier_count // 10 * _REVISABLE_DIGITS)
    ranks = np.sort(rng.choice(revisable_count, revision_count, replace=False))
    revised_cases = ranks // _REVISABLE_DIGITS * 10 + ranks % _REVISABLE_DIGITS
    cases = np.r_[revised_cases, earlier_count + np.arange(size - revision_count)]
    first_cases = [schedule.count_cases_before(earlier) for earlier in range(index + 1)]
    start_dates = np.array([_get_start_date(quarter) for quarter in schedule.quarters])
    first_dates = start_dates[np.searchsorted(first_cases, cases, "right") - 1] + cases % 89

    days = np.arange(start_dates[index], _get_start_date(schedule.quarters[index] + 1))
    parts = [simulate_arrivals(plan, days, rng) for plan in plans]
    for name, kind in LOOK_ALIKE_KINDS.items():
        dates = rng.choice(days, round(kind.proportion * (size - revision_count)))
        parts.append(simulate_look_alikes(name, dates, rng))
    special_count = sum(part.reports.height for part in parts)
    special_rows = rng.permutation(np.flatnonzero(cases % 10 > _DELETED_SUFFIX))[:special_count]
    ordinary_rows = np.delete(np.arange(size), special_rows)
    # With the other kinds, these give FDA's 4.1 drugs and 3.3 events per report.
    drug_counts, event_counts = (
        sample_counts(1.45, sigma, len(ordinary_rows), rng) for sigma in (1.2, 0.97)
    )
    parts.append(simulate_patients(first_dates[ordinary_rows], drug_counts, event_counts, rng))
    source_rows = np.empty(size, int)
    source_rows[special_rows] = np.arange(len(special_rows))
    source_rows[ordinary_rows] = special_count + np.arange(len(ordinary_rows))
    data = CodedReports.concatenate(parts).select_reports(source_rows)
    is_revision = np.arange(size) < revision_count
    revision_dates = pl.Series(start_dates[index] + cases % 89)
    reports = data.reports.with_columns(
        pl.col("kind").fill_null("ordinary").cast(KIND_DTYPE),
        case=_FIRST_CASE_NUMBER + cases,
        version=np.where(is_revision, index + 1, 1),
        received=pl.when(pl.Series(is_revision)).then(revision_dates).otherwise("first"),
    )
    deleted = (_FIRST_CASE_NUMBER + cases[cases % 200 == _DELETED_SUFFIX]).tolist()
    return SimulatedQuarter(reports, data.drugs, data.events, deleted)


def build_truth_table(cases: pl.DataFrame) -> pl.DataFrame:
    """Name each case's patient and episode by the number of their first report."""
    kind, is_copy = pl.col("kind"), pl.col("is_copy").fill_null(False)
    first = pl.col("case").first().over("kind", "original")
    is_duplicate = kind.is_in([name for name, kind in COPY_KINDS.items() if kind.is_duplicate])
    related = (
        cases.drop_nulls("original")
        .sort(is_copy, "case")
        .select(
            "case",
            patient=pl.when(kind != "mother and child").then(first),
            episode=pl.when(is_duplicate).then(first),
        )
    )
    return cases.join(related, on="case", how="left", maintain_order="left").select(
        pl.col("case").alias("report_id"),
        pl.col("patient", "episode").fill_null(pl.col("case")),
        kind,
    )


def _count_revisions(report_count: int, earlier_case_count: int) -> int:
    revisable_count = earlier_case_count // 10 * _REVISABLE_DIGITS
    return min(int(report_count * _REVISED_PROPORTION), revisable_count)


def _get_start_date(quarter: int) -> np.datetime64:
    return np.datetime64(date(quarter // 4, quarter % 4 * 3 + 1, 1))
