"""Annotates listed cocktails: verdicts, patients, flags and combination products."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, islice
from typing import Any

import numpy as np
import polars as pl

from noxsift.analyses.cocktails.columns import PRODUCT_NAME_PREFIX, append_note, order_columns
from noxsift.analyses.cocktails.index import inverted_index
from noxsift.analyses.cocktails.index.counting import count_members, hash_nodes
from noxsift.analyses.cocktails.index.matching import (
    MATCHING_WORDS,
    find_competing_members,
    match_members,
)
from noxsift.analyses.cocktails.index.patterns import MAX_MODEL_MEMBERS
from noxsift.analyses.cocktails.index.population import ExposureData, Population
from noxsift.analyses.cocktails.index.scoring import to_cocktail_list
from noxsift.analyses.cocktails.inference.sensitivity import SENSITIVITY_FLAGS
from noxsift.analyses.cocktails.inference.verdict import InteractionClassifier, InteractionEstimate
from noxsift.analyses.flags.annotator import CaseSet, RowAnnotator
from noxsift.analyses.flags.columns import add_flags, has_flag
from noxsift.core.arrays import Bits, Ints
from noxsift.core.jit import jit
from noxsift.core.messages import Message, make_info
from noxsift.core.result import AnalysisKind, ResultData
from noxsift.stats.primitives import count_trailing_zeros

type EventTermLists = Mapping[str, Sequence[int]]

MAX_ANNOTATED_ROWS = 1000
_MAX_FLAGGED_RANKING_ROWS = 10_000
_MIN_LONG_LIST_LENGTH = 5
"""Many patients share a list of one or two drugs, but few share a list of this many."""


def annotate_cocktails(
    population: Population,
    table: pl.DataFrame,
    matrix: Ints,
    get_classifier: Callable[[], InteractionClassifier],
) -> tuple[pl.DataFrame, list[Message]]:
    """Add `distinct_lists`; and for the first rows, `verdict` and `combination_product`.

    The working column `interaction_score` is `InteractionEstimate.score`.
    """
    cocktails, height = to_cocktail_list(matrix[:MAX_ANNOTATED_ROWS]), table.height
    estimates = [
        get_classifier().classify(cocktail) if len(cocktail) > 1 else InteractionEstimate(None)
        for cocktail in cocktails
    ]
    products = [_describe_combination_product(population, cocktail) for cocktail in cocktails]
    table = _add_distinct_lists(population.reported, table, matrix).with_columns(
        verdict=pad_column([item.verdict for item in estimates], pl.String, height),
        interaction_score=pad_column([item.score for item in estimates], pl.Float64, height),
        combination_product=pad_column(list(map(bool, products)), pl.Boolean, height),
    )
    notes = pad_column(products, pl.String, height)
    table = append_note(table, notes.is_not_null(), pl.lit(notes))
    table = append_note(table, pl.col("size") > MAX_MODEL_MEMBERS, "too many members for a verdict")
    if height <= (limit := MAX_ANNOTATED_ROWS):
        return table, []
    text = t"Only the first {limit:,} cocktails were checked for interactions and shared products."
    return table, [make_info("annotations_limited", text, shareable=True)]


def annotate_result(
    result: ResultData, annotator: RowAnnotator, exposure: ExposureData, event_terms: EventTermLists
) -> ResultData:
    """Apply `annotate_rows` to each table of cocktails, and describe the strata."""
    is_ranking = result.analysis == AnalysisKind.COCKTAIL_RANKING
    limit = _MAX_FLAGGED_RANKING_ROWS if is_ranking else None

    def annotate_table(table: pl.DataFrame) -> pl.DataFrame:
        if "members" not in table.columns:
            return table
        return annotate_rows(table, annotator, exposure, event_terms, limit)

    table = annotate_table(result.table)
    tables = {name: annotate_table(rows) for name, rows in result.tables.items()}
    messages = [*exposure.strata.messages, *result.messages, *annotator.messages]
    if limit and table.height > limit:
        text = t"Only the first {limit:,} cocktails have outcomes, marks and every kind of flag."
        messages.append(make_info("flags_limited", text, shareable=True))
    return replace(
        result,
        table=order_columns(table) if "members" in table.columns else table,
        tables=tables,
        diagnostics={**result.diagnostics, **exposure.strata.diagnostics, **annotator.diagnostics},
        messages=messages,
    )


def annotate_rows(
    table: pl.DataFrame,
    annotator: RowAnnotator,
    exposure: ExposureData,
    event_terms: EventTermLists,
    limit: int | None = None,
) -> pl.DataFrame:
    """Add the annotator's columns to the first `limit` rows. Keep any `flags` and `n_patients`."""
    rows = table[:limit]
    members = rows["members"].explode(empty_as_null=False)
    nodes, report = (
        iter(exposure.tree.find_nodes_by_id(members).tolist()),
        exposure.forward_index.report,
    )

    def build_case_set(event: str, size: int) -> CaseSet:
        cocktail = tuple(islice(nodes, size))
        positions = inverted_index.find_exposed_positions(exposure.index, cocktail)
        return CaseSet(cocktail, event_terms[event], report[positions])

    frame = annotator.annotate_case_sets(map(build_case_set, rows["event"], rows["size"]))
    frame = pl.DataFrame([c.extend_constant(None, table.height - rows.height) for c in frame])
    frame = frame.with_columns(pl.col("flags").fill_null([]))
    if "flags" in table.columns:
        masks = table.select(has_flag(flag).alias(flag) for flag in SENSITIVITY_FLAGS)
        frame = add_flags(frame, **masks.to_dict())
    return table.with_columns(frame.drop({"n_patients"} & {*table.columns}))


def count_patients(population: Population, matrix: Ints) -> Ints:
    """Count the distinct patients among each cocktail's cases."""
    cases, codes = population.reported_positions, population.exposure.patient_codes
    ids = np.arange(len(cases))
    if codes is not None:
        codes = codes[population.forward_index.report[cases]]
        _, ids = np.unique(np.where(codes < 0, -1 - ids, codes), return_inverse=True)
    index = population.reported.case_index
    return _count_distinct_ids(index, np.ascontiguousarray(matrix), ids, np.zeros_like(ids))[0]


def pad_column(values: Sequence[Any], dtype: type[pl.DataType], height: int) -> pl.Series:
    return pl.Series(values, dtype=dtype).extend_constant(None, height - len(values))


def _describe_combination_product(
    population: Population, cocktail: inverted_index.Cocktail
) -> str | None:
    """Name two members that most exposed reports list as a single product, if there are any."""
    if len(cocktail) < 2 or (products := population.exposure.products) is None:
        return None
    tree, report = population.tree, products["report"].to_numpy()
    positions = population.find_exposed(cocktail)
    exposed = population.forward_index.report[positions].astype(report.dtype)
    starts = np.searchsorted(report, exposed)
    counts = np.searchsorted(report, exposed, "right") - starts
    if 2 * np.count_nonzero(counts) <= len(exposed):
        return None
    offsets = np.repeat(starts - np.cumsum(counts) + counts, counts)
    rows = products[offsets + np.arange(counts.sum())]
    drugs = rows["drug"].to_numpy()
    by_member = {node: rows.filter(tree.build_descendant_mask([node])[drugs]) for node in cocktail}
    for first, second in combinations(cocktail, 2):
        both = by_member[first].join(by_member[second], on=["report", "raw_code"], how="semi")
        if 2 * both["report"].n_unique() > len(exposed):
            pair = f"{tree.ids[first]} and {tree.ids[second]}"
            name = both["raw_name"].mode().sort()[0]
            return f"{pair} mostly come from one product{PRODUCT_NAME_PREFIX}{name}"
    return None


def _add_distinct_lists(population: Population, table: pl.DataFrame, matrix: Ints) -> pl.DataFrame:
    """Also add a note where repeats of long drug lists make up a third of the cases."""
    cases, forward = population.case_positions, population.forward_index
    _, list_id = np.unique(_hash_drug_lists(forward, cases), return_inverse=True)
    is_long = forward.drug_count[cases] >= _MIN_LONG_LIST_LENGTH
    distinct, repeats = _count_distinct_ids(
        population.case_index, np.ascontiguousarray(matrix), list_id, is_long * 1
    )
    has_repeats = pl.Series((repeats >= 2) & (3 * repeats >= table["n_cases"].to_numpy()))
    note = "many cases share a long drug list and may be one patient"
    return append_note(table.with_columns(distinct_lists=distinct), has_repeats, note)


@jit
def _hash_drug_lists(forward: inverted_index.ForwardIndex, positions: Ints) -> Bits:
    hashes = np.empty(len(positions), np.uint64)
    for i in range(len(positions)):
        report = forward.report[positions[i]]
        start, stop = forward.drug_indptr[report], forward.drug_indptr[report + 1]
        hashes[i] = 0
        for j in range(start, stop):
            hashes[i] += hash_nodes(forward.node[forward.drugs[j] :][:1])
    return hashes


@jit
def _count_distinct_ids(
    case_index: inverted_index.InvertedIndex, cocktails: Ints, ids: Ints, weights: Ints
) -> tuple[Ints, Ints]:
    """Count the distinct `ids` of each cocktail's cases, and sum the `weights` of the repeats."""
    distinct, repeats = np.zeros(len(cocktails), np.int64), np.zeros(len(cocktails), np.int64)
    last_seen, word_count = np.zeros(len(ids), np.int64), case_index.bitsets.shape[1]
    cases, member_cases = np.empty(word_count, np.uint64), np.empty(word_count, np.uint64)
    shared, buffer = case_index.shared, np.empty(MATCHING_WORDS, np.uint64)
    for i in range(len(cocktails)):
        members = cocktails[i, : count_members(cocktails[i])]
        competing = find_competing_members(shared, members)
        inverted_index.fill_bitset(case_index, cocktails[i, 0], cases)
        for j in range(1, len(members)):
            inverted_index.fill_bitset(case_index, cocktails[i, j], member_cases)
            for k in range(word_count):
                cases[k] &= member_cases[k]
        for k in range(word_count):
            word = cases[k]
            while word:
                case = 64 * k + count_trailing_zeros(word)
                word &= word - np.uint64(1)
                if (
                    competing
                    and match_members(shared, members, competing, case, buffer) != competing
                ):
                    continue
                if last_seen[ids[case]] == i + 1:
                    repeats[i] += weights[case]
                else:
                    distinct[i] += 1
                last_seen[ids[case]] = i + 1
    return distinct, repeats
