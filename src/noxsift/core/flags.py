"""The flags of a result row: what, other than the drug, may explain it."""

from typing import NamedTuple

import polars as pl


class FlagDefinition(NamedTuple):
    label: str
    rule: str


ANNOTATION_COUNTS = ("n_patients", "n_serious", "n_fatal")
FLAGS_COLUMN = "flags"
FLAG_DEFINITIONS = {
    "few_patients": FlagDefinition(
        "Few patients",
        "The row would be a signal only if reports that are probably of one patient were counted "
        "separately.",
    ),
    "indication": FlagDefinition(
        "Indication",
        "The drug is given for this event, or for a disease that brings it, going by the "
        "indications, roles and start dates in the data. The event may be the reason for the drug.",
    ),
    "not_a_reaction": FlagDefinition(
        "Not a reaction",
        "The term names a use or fault of the product, lack of effect, a procedure, a "
        "circumstance, or a test without an abnormal result.",
    ),
    "lawyer_reports": FlagDefinition(
        "Lawyers' reports", "Lawyers reported more than half of the cases."
    ),
    "literature_reports": FlagDefinition(
        "Literature reports",
        "More than half of the cases come from publications, which select unusual cases and "
        "which several companies each report.",
    ),
    "single_country": FlagDefinition(
        "One country",
        "At least 80% of the cases come from one country, which sends less than half of the "
        "drug's other reports.",
    ),
    "time_cluster": FlagDefinition(
        "Cluster in time",
        "More than half of the cases arrived within a year, in a period with at most a tenth of "
        "the drug's other reports. Publicity, a batch of reports or a faulty lot can cause that.",
    ),
    "not_robust_to_year": FlagDefinition(
        "Not robust to year", "The signal disappears when reports are also compared within years."
    ),
    "crude_only": FlagDefinition(
        "Crude only",
        "The row is a signal without stratification, but not with it. Age, sex or another "
        "stratum may explain it.",
    ),
}
"""By code, in the order in which a row lists them."""


def has_flags_column(rows: pl.DataFrame) -> bool:
    return rows.schema.get(FLAGS_COLUMN) == pl.List(pl.String)


def list_flag_codes(rows: pl.DataFrame) -> list[str]:
    """Return the flags that occur in any of `rows`."""
    if not has_flags_column(rows):
        return []
    codes = set(rows[FLAGS_COLUMN].explode(empty_as_null=False).unique())
    return [code for code in FLAG_DEFINITIONS if code in codes]
