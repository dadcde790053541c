"""Presents the partitions of format 1 as those of the current format. No file is changed."""

from typing import Any

import polars as pl

from noxsift.core.messages import make_warning
from noxsift.store.dates import add_date_precision, list_padded_dates
from noxsift.store.partition import SCHEMAS, PartitionInfo, get_series

_CHANGED_TABLES = {
    "reports": "row case_key rank report_id version date updated event_date event_date_text age "
    "sex weight country reporter_country state reporter report_type serious death "
    "life_threatening hospitalised disability congenital_anomaly intervention other_serious "
    "outcome",
    "drugs": "row name role indication route start_date start_date_text dechallenge rechallenge",
    "events": "row term",
}
FORMAT_1_SCHEMAS = SCHEMAS | {
    table: {name: SCHEMAS[table][name] for name in columns.split()}
    for table, columns in _CHANGED_TABLES.items()
}


def upgrade_entry(*, notes: list[str], **entry: Any) -> PartitionInfo:
    """Convert a partition's entry in a manifest of format 1."""
    return PartitionInfo(
        **entry,
        format_version=1,
        series=get_series(entry["agency"], entry["period"]),
        messages=[make_warning("table_missing", t"{note}", shareable=True) for note in notes],
    )


def upgrade_table(rows: pl.LazyFrame, table: str, info: PartitionInfo) -> pl.LazyFrame:
    """Add the columns that format 1 lacks, as nulls, and correct its padded dates."""
    rows = rows.with_columns(
        pl.lit(None, dtype).alias(name)
        for name, dtype in SCHEMAS[table].items()
        if name not in FORMAT_1_SCHEMAS[table]
    )
    return add_date_precision(rows, table, list_padded_dates(info.agency, info.period))
