"""Compares a study's candidates with those of a previous run."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from noxsift.core.errors import InputError

RUN_RECORD_FILE, CANDIDATES_FILE = "run.json", "tables/candidates.parquet"
MIN_CHANGE_FACTOR = 1.1
"""A measure must change by this factor to count as stronger or weaker."""
_CHANGE_ORDER = ("new", "stronger", "weaker", "gone", "not comparable")
_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(["change", "candidate", "cocktail", "event", "measure"], pl.String),
        **dict.fromkeys(["before", "now"], pl.Float64),
        **dict.fromkeys(["cases_before", "cases_now"], pl.Int64),
    }
)


@dataclass(frozen=True)
class PreviousRun:
    question: str
    settings: dict[str, str]
    candidates: pl.DataFrame


def read_previous_run(path: Path) -> PreviousRun:
    directory = path.parent if path.name == "index.html" else path
    try:
        record = json.loads((directory / RUN_RECORD_FILE).read_bytes())
        candidates = pl.read_parquet((directory / CANDIDATES_FILE).read_bytes())
        return PreviousRun(record["question"], record["settings"], candidates)
    except OSError, ValueError, KeyError, TypeError, pl.exceptions.PolarsError:
        files = [RUN_RECORD_FILE, CANDIDATES_FILE]
        text = (
            t"[[since]] {path} is not a complete dossier: it needs {files:list}. Give the output "
            t"directory of a previous `study run`."
        )
        raise InputError("invalid_previous_run", text) from None


def compare_candidates(previous: pl.DataFrame, current: pl.DataFrame) -> pl.DataFrame:
    """List the signals that changed, by the methods that have results in both runs.

    A step that failed or was removed therefore never makes a signal "gone".
    """
    both_adjusted, both_searched = (
        all((~t[method].is_in(["not available", "failed"])).any() for t in (previous, current))
        for method in ("adjust", "cocktails")
    )
    previous_rows, current_rows = (
        {(row["cocktail"].casefold(), row["event"].casefold()): row for row in table.to_dicts()}
        for table in (previous, current)
    )
    rows = []
    for key in current_rows | previous_rows:
        old, new = previous_rows.get(key, {}), current_rows.get(key, {})
        is_single = (new or old)["kind"] != "combination"
        is_adjusted = both_adjusted and "not available" not in (
            old.get("adjust"),
            new.get("adjust"),
        )
        measure = ("adjusted_05" if is_adjusted else "eb05") if is_single else "score_adjusted"
        was_signal, is_signal = (_is_signal(row, is_adjusted, both_searched) for row in (old, new))
        old_value, new_value = old.get(measure), new.get(measure)
        ratio = new_value / old_value if old_value and new_value else 1
        # Only the search makes combinations and classes candidates.
        is_finding = _is_finding(old) or _is_finding(new)
        if is_finding and not both_searched and not (old and new and is_single):
            change = "not comparable"
        elif was_signal != is_signal:
            change = "new" if is_signal else "gone"
        elif is_signal and not 1 / MIN_CHANGE_FACTOR < ratio < MIN_CHANGE_FACTOR:
            change = "stronger" if ratio > 1 else "weaker"
        else:
            continue
        names = [(new or old)[name] for name in ("candidate", "cocktail", "event")]
        case_counts = old.get("n_cases"), new.get("n_cases")
        rows.append((change, *names, measure, old_value, new_value, *case_counts))
    rows.sort(key=lambda row: _CHANGE_ORDER.index(row[0]))
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def compare_settings(previous: dict[str, str], current: dict[str, str]) -> list[str]:
    return [
        f"{key}: {previous.get(key, 'not set')} → {current.get(key, 'not set')}"
        for key in sorted(previous.keys() | current.keys())
        if previous.get(key) != current.get(key)
    ]


def _is_finding(row: dict[str, Any]) -> bool:
    status = row.get("standing")
    return status == "finding" or (status == "flagged" and row["cocktails"] == "supports")


def _is_signal(row: dict[str, Any], use_adjustment: bool, use_search: bool) -> bool:
    """Whether a row of the candidate table is a signal by the methods that may be used."""
    if not row or (use_search and _is_finding(row)):
        return bool(row)
    if row["kind"] == "combination":
        return False
    if use_adjustment:
        return row["adjust"] in ("supports", "unclear")
    return bool(row["screen"] == "supports")
