"""Selects the drugs that are predictors, and those that are only counted."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.sparse import csr_array, hstack

from noxsift.analyses.regression.settings import RegressionSettings
from noxsift.core.arrays import Bools, Ints
from noxsift.core.errors import InputError
from noxsift.core.messages import make_detail, make_info
from noxsift.core.result import AttritionStep
from noxsift.reports.model import Reports
from noxsift.vocabulary.drugs.atc import SUBSTANCE_CODE_LENGTH, find_atc_codes
from noxsift.vocabulary.drugs.resolver import get_generic_name
from noxsift.vocabulary.drugs.words import is_unspecific

PAPER_COMBINATIONS = ("amoxicillin/clavulanic acid", "oxycodone/naloxone", "tilidine/naloxone")
_MAX_UNSPECIFIC_PROPORTION = 0.25
"""Above this proportion of unspecific entries, the table is deliberately coded by class."""


@dataclass(frozen=True)
class DrugPredictors:
    nodes: Ints
    exposures: csr_array
    """Reports by `nodes`."""
    excluded_nodes: Ints
    excluded_exposures: csr_array
    """Reports by `excluded_nodes`."""
    is_unspecific: Bools
    """Which of `excluded_nodes` are excluded for their name, not for being rare."""


def record_step(reports: Reports, step: str, code: str, removed_rows: int = 0) -> Reports:
    """Record an attrition step that removes no report.

    HTML reports of private data show `step`, so it must contain no count or name from the data.
    """
    attrition_step = AttritionStep(step, reports.n_reports, removed_rows, "drug rows", code)
    return replace(reports, trail=(*reports.trail, attrition_step))


def reduce_combination_products(reports: Reports, settings: RegressionSettings) -> Reports:
    """Record the splitting of combination products, and apply `settings.main_ingredient`."""
    products = pl.DataFrame(schema={"raw_code": pl.UInt32, "ingredients": pl.List(pl.String)})
    if "ingredients" in reports.raw_names.collect_schema():
        names = reports.raw_names.select("ingredients").with_row_index("raw_code")
        products = names.filter(pl.col("ingredients").list.len() > 1).collect()
    rows = reports.drugs.filter(pl.col("raw_code").is_in(products["raw_code"].implode()))
    count_query = rows.select(pl.struct("report", "raw_code").n_unique())
    if products.height and (product_count := count_query.collect().item()):
        text = t"Split {product_count:count combination product} into ingredients."
        reports = record_step(reports, "Combination products split", "products_split")
        reports = reports.add_messages(make_detail("products_split", text))
    combinations = [*settings.main_ingredient, *(PAPER_COMBINATIONS if settings.paper else ())]
    for combination in dict.fromkeys(combinations):
        main, *others = map(_normalize_ingredient, re.split("[/+]", combination))
        matches = {
            code: ingredients
            for code, ingredients in products.iter_rows()
            if others and set(map(_normalize_ingredient, ingredients)) == {main, *others}
        }
        if matches:
            ingredients = next(iter(matches.values()))
            minor_names = (name for name in ingredients if _normalize_ingredient(name) != main)
            minor_nodes = list(map(reports.tree.require_node, minor_names))
            is_minor = pl.col("raw_code").is_in(list(matches)) & pl.col("drug").is_in(minor_nodes)
            step = f"{combination} counted as {main}"
            reports = reports.filter_rows("drugs", ~is_minor, step, code="main_ingredient")
        elif combination in settings.main_ingredient:
            available = dict.fromkeys("/".join(names) for names in products["ingredients"])
            hint = t"Its combinations are {available:list}." if available else t"It has none."
            raise InputError(
                "unknown_combination_product",
                t"[[main_ingredient]]: no combination product in {reports.source} has exactly the "
                t"ingredients {combination!r}. {hint}",
            )
    return reports


def select_drugs(reports: Reports, settings: RegressionSettings) -> tuple[Reports, DrugPredictors]:
    """Select the requested drugs and the most frequent others, and record these steps."""
    tree = reports.tree
    requested_nodes = list(dict.fromkeys(map(tree.require_node, settings.drug)))
    requested_exposures = [_require_exposed(reports, node) for node in requested_nodes]
    matrix = _build_candidate_matrix(reports, requested_nodes, settings.drug_level)
    exposed_counts = np.bincount(matrix.indices, minlength=len(tree))

    def sort_by_frequency(nodes: Ints) -> Ints:
        return nodes[np.argsort(-exposed_counts[nodes], kind="stable")]

    nodes = np.flatnonzero(exposed_counts)
    unspecific_mask = _find_unspecific(reports, nodes, exposed_counts[nodes], settings)
    if len(unspecific_nodes := nodes[unspecific_mask]):
        drugs = list(map(tree.format_node, sort_by_frequency(unspecific_nodes)))
        text = t"Excluded nonspecific drug names: {drugs:list 3}. [[drug=NAME]] keeps one."
        step = "Nonspecific names counted as excluded drugs"
        row_count = int(exposed_counts[unspecific_nodes].sum())
        reports = record_step(reports, step, "unspecific_drugs", row_count)
        reports = reports.add_messages(make_info("unspecific_drugs", text))
    constant_mask = exposed_counts[nodes] == reports.n_reports
    if drugs := list(map(tree.format_node, nodes[constant_mask])):
        text = t"Omitted drugs that every report has: {drugs:list}."
        reports = reports.add_messages(make_info("constant_drugs", text))
    ranked_nodes = sort_by_frequency(nodes[~unspecific_mask & ~constant_mask])
    frequent_nodes, rare_nodes = np.split(ranked_nodes, [settings.max_drugs])
    selected_nodes = np.r_[requested_nodes, frequent_nodes].astype(int)
    if not len(selected_nodes):
        raise InputError(
            "no_variable_drugs",
            t"{reports.source} has no drug that some reports have and others lack. "
            t"Check [[drug_column]] and the selection.",
        )
    step = "Rarer drugs counted as excluded drugs"
    reports = record_step(reports, step, "rare_drugs", int(exposed_counts[rare_nodes].sum()))
    exposures = matrix[:, frequent_nodes]
    if requested_nodes:
        exposures = hstack([csr_array(np.array(requested_exposures).T), exposures])
    excluded_nodes = np.r_[rare_nodes, unspecific_nodes]
    return reports, DrugPredictors(
        nodes=selected_nodes,
        exposures=csr_array(exposures).sorted_indices(),
        excluded_nodes=excluded_nodes,
        excluded_exposures=matrix[:, excluded_nodes],
        is_unspecific=np.arange(len(excluded_nodes)) >= len(rare_nodes),
    )


def _normalize_ingredient(name: str) -> str:
    return get_generic_name(name.strip().lower())


def _build_candidate_matrix(reports: Reports, requested_nodes: list[int], level: str) -> csr_array:
    """Build reports by drugs at `level`, without the members of the requested classes."""
    tree, matrix = reports.tree, reports.variant_matrix
    if requested_nodes:
        matrix = csr_array(matrix.multiply(~tree.build_variant_mask(requested_nodes)))
    # An incidental class would repeat the column of a drug's usual class, and split its effect.
    classes = tree.build_variant_level_matrix(level).multiply(~reports.is_incidental_class)
    matrix = csr_array(matrix @ classes).sorted_indices()
    matrix.eliminate_zeros()
    return matrix


def _require_exposed(reports: Reports, node: int) -> Bools:
    is_exposed = reports.find_exposed([node])
    if is_exposed.all() or not is_exposed.any():
        quantifier, drug = "all" if is_exposed.any() else "none", reports.tree.format_node(node)
        raise InputError(
            "drug_without_contrast",
            t"[[drug]]: {quantifier} of the {reports.n_reports:,} reports have {drug}, so its "
            t"effect cannot be estimated. Omit it.",
        )
    return is_exposed


def _find_unspecific(
    reports: Reports, nodes: Ints, exposed_counts: Ints, settings: RegressionSettings
) -> Bools:
    """Mark the `nodes` that name a class or a vague description instead of a substance."""
    tree = reports.tree
    ids = [tree.ids[node] for node in nodes]
    mask = np.array(list(map(is_unspecific, ids)), bool) & tree.is_leaf[nodes]
    if settings.drug_level == "drug":
        class_codes = {code for code in find_atc_codes(ids) if len(code) < SUBSTANCE_CODE_LENGTH}
        mask |= ~tree.is_leaf[nodes] | np.array([code in class_codes for code in ids], bool)
    if exposed_counts[mask].sum() > _MAX_UNSPECIFIC_PROPORTION * exposed_counts.sum():
        mask[:] = False
    declared_mask = tree.build_descendant_mask(map(tree.require_node, settings.unspecific))
    return np.asarray(mask | declared_mask[nodes])
