"""Disclosure control for the views of `screen` and `adjust`."""

from dataclasses import replace

import polars as pl

from noxsift.analyses.disproportionality.columns import MIN_RELATED_COUNT
from noxsift.analyses.disproportionality.periods import get_pair_keys
from noxsift.core.result import ResultData
from noxsift.reporting.privacy import (
    SUPPRESSED,
    compute_gap_to_next,
    is_small,
    suppress_contingency_rows,
)

_UNSUPPRESSED_COLUMNS = (
    *("drug", "drug_2", "drug_name", "cocktail", "names", "event", "period_end", "subgroup"),
    *("signal", "status", "converged", "flags", "labelled", "important"),
)


def suppress_pair_rows(result: ResultData, min_count: int) -> ResultData:
    """Suppress the rows of a screen. `result.table` must have all four counts of each pair."""
    rows, details = result.table, result.details

    def expand_counts(name: str) -> pl.Series:
        empty = pl.Series(MIN_RELATED_COUNT, [None], pl.Int64).new_from_index(0, rows.height)
        return empty.scatter(*details[name].get_columns())

    rows = rows.with_columns(expand_counts("related_counts"))
    if "p_heterogeneity" in rows:
        is_revealing = is_small(pl.lit(expand_counts("subgroup_counts")), min_count)
        rows = rows.with_columns(pl.when(~is_revealing).then("p_heterogeneity"))
    keys = get_pair_keys(rows)
    period = [name for name in ("period_end", "subgroup") if name in rows]
    cases, exposed, event, total = map(pl.col, ("n_cases", "n_exposed", "n_event", "n_total"))
    cells = [cases, exposed - cases, event - cases, total - exposed - event + cases]
    # Two rows that count nested sets of reports reveal their difference: a class and its member,
    # a group and its term, or two cumulative periods.
    nested = []
    if names := details["overlapping_drugs"]:
        is_nested = pl.any_horizontal(pl.col(keys[:-1]).is_in(names))
        nested.append((is_nested, ["event", *period], cells[:2]))
    if names := details["overlapping_events"]:
        nested.append((pl.col("event").is_in(names), [*keys[:-1], *period], cells[::2]))
    is_overlapping = pl.any_horizontal(pl.lit(False), *(condition for condition, *_ in nested))
    nested += [(pl.lit(True), keys, cells)] if result.settings["cumulative"] else []
    differences = [
        compute_gap_to_next(pl.when(condition).then(cell), groups)
        for condition, groups, nested_cells in nested
        for cell in nested_cells
    ]
    rows = suppress_contingency_rows(
        rows,
        min_count,
        keep=_UNSUPPRESSED_COLUMNS,
        margins={"n_exposed": [*keys[:-1], *period], "n_event": ["event", *period]},
        other_cells=[pl.col(MIN_RELATED_COUNT), *differences],
        overlapping=is_overlapping,
    )
    # The position of a blanked row would reveal its score.
    tables = dict(result.tables)
    if not period:
        blanked_names = [pl.when(SUPPRESSED).then(key).alias(f"sort_{key}") for key in keys]
        return replace(result, table=rows.sort(blanked_names, maintain_order=True))
    score = next(name for name in ("adjusted_05", "eb05", "omega_lower") if name in rows)
    rows = rows.sort(-pl.col(score).max().over(keys), *keys, *period, nulls_last=True)
    if result.settings["by"]:
        tables["periods"] = tables["periods"].join(rows, period, "semi", maintain_order="left")
    if result.settings["cumulative"]:
        counts = rows.select(*keys, "period_end", "n_cases", SUPPRESSED)
        then = counts.rename({"period_end": "first_signal", "n_cases": "cases_then"})
        now = counts.group_by(keys).agg(cases_now=pl.col("n_cases").last())
        tables["first_signals"] = (
            tables["first_signals"]
            .drop("cases_then", "cases_now")
            .join(then, [*keys, "first_signal"])
            .join(now, keys)
            .with_columns(pl.col(SUPPRESSED) | pl.col("cases_now").is_null())
            .sort("first_signal", *keys)
        )
    return replace(result, table=rows, tables=tables)
