"""Reads labels that are known in advance: the anchors and a gold standard."""

from collections.abc import Mapping
from itertools import product
from typing import Literal

import polars as pl

from noxsift.analyses.genetics import identifiers
from noxsift.analyses.genetics.columns import CLASSES
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_warning
from noxsift.io.normalize import normalize_names
from noxsift.io.reader import TableSource, read_table
from noxsift.io.table import InputTable
from noxsift.io.values import BOOLEAN_TOKENS
from noxsift.vocabulary.drugs.resolver import get_generic_names

type LabelKey = tuple[str, str, str | None]
"""A drug, a code, and optionally a variant."""

_ANCHOR_TOKENS = {
    **dict.fromkeys(["reaction", "adr", "adverse reaction", "positive"], "reaction"),
    **dict.fromkeys(["indication", "negative"], "indication"),
    **{
        token: "reaction" if is_true else "indication"
        for token, is_true in BOOLEAN_TOKENS.items()
        # A single letter could be the initial of another label.
        if token not in "tfynx"
    },
}
_GOLD_TOKENS = {
    **{name: name for name in ("effect", *CLASSES)},
    "e": "effect",
    "p": "predisposition",
    "i": "indication",
    "c": "inconclusive",
    "comorbidity": "inconclusive",
    # The simulator's label for a locus between two classes. Such rows are not scored.
    "between": "between",
}
_LABEL_HEADERS = ("label", "class", "category", "anchor", "kind", "type", "truth")


def add_reference_labels(
    loci: pl.DataFrame, kind: Literal["anchor", "gold"], source: TableSource, encoding: str | None
) -> tuple[pl.DataFrame, list[Message]]:
    """Add the column `kind`, with the label that `source` gives to each locus, or null.

    The label of a code also applies to its descendants, unless they have their own.
    """
    headers = [*identifiers.DRUG_AND_CODE_HEADERS, *_LABEL_HEADERS]
    table = read_table(source, expected_headers=headers, encoding=encoding)
    labels = _read_labels(table, _ANCHOR_TOKENS if kind == "anchor" else _GOLD_TOKENS)

    def find_key(drug: str, code: str, variant: str) -> LabelKey | None:
        keys = product([drug], identifiers.list_code_lineage(code), [variant, None])
        return next((key for key in keys if key in labels), None)

    drugs = get_generic_names(loci["drug_key"])
    matches = list(map(find_key, drugs, loci["code_key"], loci["variant"]))
    if not any(matches):
        drug, code = loci.select("drug", "icd10").row(0)
        raise InputError(
            "no_reference_label_matches",
            t"No drug and code of {table.name} is in the atlas, which has pairs such as {drug!r} "
            t"with {code!r}. Use the same names in both.",
        )
    matched_keys, messages = set(matches), []
    if unmatched := [" ".join(filter(None, key)) for key in labels if key not in matched_keys]:
        row_count = len(unmatched)
        text = t"{table.name}: no locus matches {row_count:count row}: {unmatched:list 5}."
        messages.append(make_warning("reference_labels_unused", text))
    column = pl.Series(kind, [key and labels[key] for key in matches], pl.String)
    return loci.with_columns(column), messages


def _read_labels(table: InputTable, tokens: Mapping[str, str]) -> dict[LabelKey, str]:
    pairs = identifiers.read_drug_code_keys(table)
    label_column = table.require_preferred_column(_LABEL_HEADERS)
    variant_column = table.find_column(identifiers.VARIANT_HEADERS)
    locate = table.make_cell_locator(label_column)
    rows = zip(
        get_generic_names(pairs["drug_key"]),
        pairs["code_key"],
        table.read_text(variant_column) if variant_column else [None] * pairs.height,
        normalize_names(table.read_required_text(label_column)),
        strict=True,
    )
    labels: dict[LabelKey, str] = {}
    for index, (drug, code, variant, token) in enumerate(rows):
        if (label := tokens.get(token)) is None:
            location, choices = locate(index), list(dict.fromkeys(tokens.values()))
            text = t"{location}: the label must be one of {choices:list}, not {token!r}."
            raise InputError("invalid_reference_label", text)
        if (earlier_label := labels.setdefault((drug, code, variant), label)) != label:
            location = locate(index)
            text = t"{location}: {drug} with {code} is both {earlier_label} and {label}. Keep one."
            raise InputError("conflicting_reference_labels", text)
    return labels
