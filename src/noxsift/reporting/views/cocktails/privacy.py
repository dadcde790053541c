"""Disclosure control for the reports on cocktails.

Besides each row's own 2×2 table, rows can reveal small counts together: the counts of a class less
those of one of its drugs, or of a drug less those of a combination that contains it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from noxsift.analyses.cocktails.columns import PRODUCT_NAME_PREFIX
from noxsift.analyses.cocktails.inference.annotations import MAX_ANNOTATED_ROWS
from noxsift.core.arrays import Bools, Ints
from noxsift.core.result import ResultData
from noxsift.reporting.privacy import (
    SUPPRESSED,
    blank_rows,
    is_small,
    suppress_annotations,
    suppress_contingency_rows,
)
from noxsift.reporting.views.cocktails.common import SIGNIFICANT
from noxsift.reporting.views.cocktails.findings import add_significance, summarize_findings

_MARK_COLUMNS = ("verdict", "flags", "labelled", "important", "exact")
_NON_NUMERIC_COLUMNS = (
    *(
        "finding",
        "event",
        "cocktail",
        "members",
        "names",
        "size",
        "signal",
        SIGNIFICANT,
        *_MARK_COLUMNS,
    ),
    *("combination_product", "known", "cluster", "cluster_name", "map_x", "map_y", "note"),
)


def suppress_findings(result: ResultData, min_count: int) -> ResultData:
    table = add_significance(result.table)
    # In order of priority: of two rows that conflict, the later one is blanked.
    names = [name for name in ("background", "members", "variants") if name in result.tables]
    # The report shows outcomes for the findings only, so the others need not constrain them.
    tables = [table, *(result.tables[name].drop("n_serious", "n_fatal") for name in names)]
    tables = [rows.with_columns(n_event=result.diagnostics["cases"]) for rows in tables]
    main, *others = _suppress_tables(result, tables, min_count)
    return replace(
        _suppress_totals(result, min_count),
        table=main,
        tables=dict(zip(names, others, strict=True)),
        details={"summary": summarize_findings(table)},
    )


def suppress_ranking(result: ResultData, min_count: int) -> ResultData:
    original = result.table.with_columns(n_event=result.diagnostics["cases"])
    (table,) = _suppress_tables(result, [original], min_count)
    if "cluster" in table.columns:
        # A cluster's name may come from the members of rows that were removed.
        removed = original.join(table, on="cocktail", how="anti")["cluster"].drop_nulls()
        is_complete = ~pl.col("cluster").is_in(removed.implode())
        table = table.with_columns(pl.when(is_complete).then("cluster_name"))
    result = _suppress_totals(result, min_count)
    tables = {} if result.diagnostics["cases"] is None else result.tables
    return replace(result, table=table, tables=tables, details={})


def suppress_scan(result: ResultData, min_count: int) -> ResultData:
    events, n_reports = result.tables["events"], result.diagnostics["reports"]
    original = add_significance(result.table).join(
        events.select("event", "n_event"), on="event", maintain_order="left"
    )
    (table,) = _suppress_tables(result, [original], min_count)
    # An event's q is that of one of its findings, and its note can name drugs.
    visible = table.filter(~pl.col(SUPPRESSED))
    withheld = original.join(visible, on=["event", "cocktail"], how="anti")["event"]
    events = events.filter(~is_small(pl.col("n_event"), min_count)).with_columns(note=None)
    keep = ["event", "findings", "signals", "exact"]
    events = blank_rows(events, pl.col("event").is_in(withheld.implode()), [*keep, "n_event"])
    events = blank_rows(events, is_small(n_reports - pl.col("n_event"), min_count), keep)
    total = n_reports if n_reports >= min_count else None
    result = replace(result, diagnostics={**result.diagnostics, "reports": total})
    details = {"summary": summarize_findings(original)}
    return replace(result, table=table, tables={"events": events}, details=details)


def suppress_null_distribution(result: ResultData, min_count: int) -> ResultData:
    """The distribution names no drug and counts no people, so only small totals withhold it."""
    result = _suppress_totals(result, min_count)
    if result.diagnostics["cases"] is None:
        return replace(result, table=result.table.clear(), tables={}, details={})
    return result


def suppress_interactions(result: ResultData, min_count: int) -> ResultData:
    """Withhold the numbers of a cocktail with any small cell, and its name if it has few cases."""
    patterns, non_cases = result.tables["patterns"], pl.col("n_exposed") - pl.col("n_cases")
    cells = (pl.col("n_cases"), pl.col("n_patients"), non_cases)
    is_small_cell = pl.any_horizontal(is_small(cell, min_count) for cell in cells)
    withheld = set(patterns.filter(is_small_cell)["cocktail"])
    margins = _compute_margins(result).filter(~pl.col("cocktail").is_in(withheld))
    is_safe = _build_safety_mask(margins, result.details["lineages"], min_count)
    is_withheld = pl.col("cocktail").is_in({*withheld, *margins.filter(~is_safe)["cocktail"]})
    verdicts = result.tables["verdicts"]
    verdicts = verdicts.filter(~(is_withheld & (pl.col("n_patients") < min_count)))
    verdicts = suppress_annotations(verdicts, min_count)
    verdicts = blank_rows(verdicts, is_withheld, ["cocktail", *_MARK_COLUMNS])
    return replace(
        _suppress_totals(result, min_count),
        table=result.table.filter(~is_withheld),
        tables={"patterns": patterns.filter(~is_withheld).drop("n_patients"), "verdicts": verdicts},
        details={},
    )


def _compute_margins(result: ResultData) -> pl.DataFrame:
    """Return the counts that the exposure patterns imply for each subset of a cocktail."""
    rows, groups = [], result.tables["patterns"].partition_by("cocktail")
    totals = {"n_event": result.diagnostics["cases"], "n_total": result.diagnostics["reports"]}
    for members, patterns in zip(result.details["members"], groups, strict=True):
        flags = np.array([list(pattern) for pattern in patterns["pattern"]]) == "1"
        for subset in flags[1:]:
            counts = patterns.filter(flags[:, subset].all(axis=1)).select("n_cases", "n_exposed")
            names = {"cocktail": patterns["cocktail"][0], "members": [*compress(members, subset)]}
            rows.append(names | counts.sum().row(0, named=True) | totals)
    return pl.DataFrame(rows)


def _suppress_totals(result: ResultData, min_count: int) -> ResultData:
    """Withhold small totals, and the settings that repeat the names of rows."""
    n_reports, n_cases = result.diagnostics["reports"], result.diagnostics["cases"]
    is_shown = min(n_cases, n_reports - n_cases) >= min_count
    diagnostics = {**result.diagnostics, **({} if is_shown else {"reports": None, "cases": None})}
    settings = {**result.settings, "drug": None, "cocktail": None}
    return replace(result, diagnostics=diagnostics, settings=settings)


def _suppress_tables(
    result: ResultData, tables: Sequence[pl.DataFrame], min_count: int
) -> list[pl.DataFrame]:
    """Suppress score tables that have `n_event` and that one report shows together."""
    keys, keep = ["event", "cocktail"], (*_NON_NUMERIC_COLUMNS, "table_index")
    # `excess` is a function of the counts of subsets, and `variants` can name a removed row.
    parts = (table.with_columns(table_index=index) for index, table in enumerate(tables))
    rows = pl.concat(parts, how="diagonal_relaxed").drop("excess", "variants", strict=False)
    rows = rows.with_columns(n_total=result.diagnostics["reports"])
    rows = suppress_contingency_rows(rows, min_count, keep=keep)
    candidates = rows.filter(~pl.col(SUPPRESSED)).unique(keys, keep="first", maintain_order=True)
    safe_rows = [
        group.filter(_build_safety_mask(group, result.details["lineages"], min_count))
        for group in candidates.partition_by("event")
    ]
    safe = pl.concat([candidates.clear(), *safe_rows]).select(*keys, is_safe=True)
    rows = rows.join(safe, on=keys, how="left", maintain_order="left")
    rows = rows.with_columns(pl.col("note").str.replace(f"(?s){PRODUCT_NAME_PREFIX}.*", ""))
    if "distinct_lists" in rows.columns:
        has_enough_lists = pl.col("distinct_lists") >= min_count
        rows = rows.with_columns(pl.when(has_enough_lists).then("distinct_lists"))
    rows = blank_rows(rows, pl.col("is_safe").is_null(), keep).drop("is_safe", "n_event", "n_total")
    return [rows.filter(table_index=index).drop("table_index") for index in range(len(tables))]


def _build_safety_mask(rows: pl.DataFrame, lineages: Mapping[str, Any], min_count: int) -> Bools:
    """Choose greedily the rows of one event whose counts reveal no small count together.

    The check is quadratic, so rows beyond `MAX_ANNOTATED_ROWS` are never chosen.
    """
    members = [frozenset(row) for row in rows["members"].head(MAX_ANNOTATED_ROWS).to_list()]
    implied = [{node for member in row for node in lineages.get(member, ())} for row in members]
    # Two columns each: cases and non-cases.
    counts = rows.select("n_cases", pl.col("n_exposed") - pl.col("n_cases")).to_numpy()
    totals = rows.select("n_event", pl.col("n_total") - pl.col("n_event")).to_numpy()
    is_safe = np.zeros(rows.height, bool)

    def has_small(cells: Ints) -> Any:
        return ((cells > 0) & (cells < min_count)).any(axis=-1)

    for i, row in enumerate(members):
        similar = np.flatnonzero(is_safe[:i] & has_small(np.abs(counts[:i] - counts[i])))
        is_nested = (row <= implied[j] or members[j] <= implied[i] for j in similar)
        is_safe[i] = row <= implied[i] and not any(is_nested)
    # A pair and its two members give the reports with neither, by inclusion-exclusion.
    indices = {row: i for i, row in reversed(list(enumerate(members))) if is_safe[i]}
    for pair, i in indices.items():
        parts = [indices[part] for member in pair if (part := frozenset([member])) in indices]
        neither = totals[i] + counts[i] - counts[parts].sum(axis=0)
        if len(pair) == len(parts) == 2 and has_small(neither):
            is_safe[max(i, *parts)] = False
    return is_safe
