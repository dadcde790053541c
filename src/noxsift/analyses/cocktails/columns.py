"""The columns of the tables of cocktails."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any

import polars as pl

from noxsift.analyses.disproportionality.columns import INTERACTION_COLUMNS
from noxsift.analyses.flags.columns import ANNOTATION_COLUMNS
from noxsift.core.columns import EVENT, N_CASES, Column, index_columns
from noxsift.vocabulary.drugs.tree import DrugTree

PRODUCT_NAME_PREFIX = ", such as "
"""In `note`, precedes the name of a combination product as it was reported."""


class Verdict(StrEnum):
    """The values of `verdict`. `EXPLAINED_BY` is followed by the label of a part."""

    MORE_THAN_MULTIPLICATIVE = "more than multiplicative"
    MORE_THAN_ADDITIVE = "more than additive"
    NO_MORE_THAN_ADDITIVE = "no more than additive"
    EXPLAINED_BY = "explained by"
    INCONCLUSIVE = "too few cases to tell"


INTERACTION_VERDICTS = [Verdict.MORE_THAN_MULTIPLICATIVE.value, Verdict.MORE_THAN_ADDITIVE.value]


class PValueMethod(StrEnum):
    """The values of `p_method`."""

    BONFERRONI = "bonferroni"
    TAIL_FIT = "tail fit"
    MONTE_CARLO = "monte carlo"


COCKTAIL_COLUMNS = index_columns(
    EVENT,
    Column("cocktail", "text", "Drug or combination", "The drugs or classes, joined by +."),
    Column("members", "list", "Members", "The drugs or classes that a report must all list."),
    Column("names", "list", "Names", "The names of the members."),
    Column("size", "integer", "Size", "The number of members."),
    Column("n_exposed", "count", "Exposed reports", "Reports that list every member."),
    N_CASES,
    Column("expected", "number", "Crude expected", "Cases expected at the rate in all reports."),
    Column("rr", "number", "Crude ratio", "The event's rate in exposed over unexposed reports."),
    Column("score", "number", "Crude score", "−ln P of so many cases (hypergeometric test)."),
    Column("excess", "number", "Excess", "The lowest score of a member, given all the others."),
    Column("expected_adjusted", "number", "Expected",
           "Patients expected from the number of drugs per report, strata and earlier findings."),
    Column("score_adjusted", "number", "Score",
           "−ln P of so many patients, given those expected. Each 2.3 is ten times less probable."),
    Column("p_adjusted", "number", "Adjusted p",
           "The probability that the whole search finds anything this strong by chance."),
    Column("verdict", "text", "Interaction", "Whether the members interact."),
    Column("distinct_lists", "integer", "Drug lists",
           "Distinct drug lists among the cases. Few suggest duplicate reports."),
    Column("variants", "list", "Variants", "Other cocktails that explain the same cases as well."),
    Column("q", "number", "q",
           "The lowest false discovery rate, across all events, at which the finding passes."),
    Column("signal", "boolean", "Signal", "Whether q is at most 0.05."),
    Column("p_method", "text", "Method of p",
           "How the adjusted p was obtained: bonferroni, tail fit or monte carlo."),
    Column("permutations", "integer", "Permutations",
           "The permutations behind the adjusted p; 0 if the Bonferroni bound sufficed."),
    Column("objective", "number", "Objective", "The value of your own objective function."),
    Column("p_empirical", "number", "Empirical p",
           "The proportion of cocktails of this size that score as high: a rank, not a test."),
    Column("q_empirical", "number", "Empirical q", "Its Benjamini-Hochberg value in this list."),
    Column("combination_product", "boolean", "Combination product",
           "Whether two members mostly come from one product."),
    Column("known", "boolean", "Known", "Whether it is in your table of known interactions."),
    Column("cluster", "integer", "Cluster", "Its cluster of similar cocktails on the map."),
    Column("cluster_name", "text", "Shared classes", "What the cluster's cocktails share."),
    Column("map_x", "number", "Map x", "The horizontal position on the map."),
    Column("map_y", "number", "Map y", "The vertical position on the map."),
    *INTERACTION_COLUMNS.values(),
    *ANNOTATION_COLUMNS.values(),
    Column("exact", "boolean", "Exact",
           "Whether the search covered every combination that could take this row's place."),
    Column("note", "text", "Note", "Why a value is empty, or what to check."),
)  # fmt: skip


def order_columns(table: pl.DataFrame) -> pl.DataFrame:
    """Keep the columns of `COCKTAIL_COLUMNS`, in that order."""
    return table.select(name for name in COCKTAIL_COLUMNS if name in table.columns)


def append_note(
    table: pl.DataFrame, condition: pl.Expr | pl.Series, text: str | pl.Expr
) -> pl.DataFrame:
    addition = pl.lit(text) if isinstance(text, str) else text
    note = pl.concat_str("note", addition, separator="; ", ignore_nulls=True)
    return table.with_columns(note=pl.when(condition).then(note).otherwise("note"))


def build_lineage_details(tree: DrugTree, *tables: pl.DataFrame) -> dict[str, Any]:
    """Record the ancestors of each member, from which a report knows which rows are nested."""
    members = pl.concat(table["members"] for table in tables).explode(empty_as_null=False)
    return {"lineages": get_lineage_ids(tree, tree.find_nodes_by_id(members.unique()).tolist())}


def get_lineage_ids(tree: DrugTree, nodes: Iterable[int]) -> dict[str, list[str]]:
    ids = tree.ids
    return {ids[node]: [ids[other] for other in tree.get_lineage(node)] for node in sorted(nodes)}
