"""The view of `names`."""

from dataclasses import replace

import polars as pl

from noxsift.core.result import ResultData
from noxsift.reporting.blocks import Block, Table
from noxsift.reporting.privacy import blank_rows, is_small, suppress_distribution
from noxsift.reporting.view import View


def _build_blocks(result: ResultData) -> list[Block]:
    return [Table(result.table, interactive=True)]


def _suppress_names(result: ResultData, min_count: int) -> ResultData:
    """Remove rare names, and enough others that the total does not give their counts away."""
    # A name with no selected report may still come from one patient's record.
    rows = result.table.filter(pl.col("reports") > 0)
    rows = suppress_distribution(rows, min_count, {"reports": []})
    remainder = result.diagnostics["total_reports"] - pl.col("reports")
    rows = blank_rows(rows, is_small(remainder, min_count), ["raw_name", "ingredients", "method"])
    return replace(result, table=rows)


NAMES_VIEW = View(build_blocks=_build_blocks, suppress=_suppress_names)
