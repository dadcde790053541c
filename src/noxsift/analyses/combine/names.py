"""Assigns each drug and event one code across the sources, and lists the unaligned names."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from noxsift.core.arrays import Ints
from noxsift.core.errors import InputError
from noxsift.core.messages import suggest_names
from noxsift.io.normalize import normalize_name, normalize_names
from noxsift.io.reader import TableSource, read_table
from noxsift.vocabulary.drugs.resolver import get_generic_name
from noxsift.vocabulary.names import NameMatcher

KINDS = ("drug", "event")
_FROM_HEADERS = ["from", "name", "from_name", "old"]
_TO_HEADERS = ["to", "maps_to", "to_name", "new"]
_RULE_SCHEMA = dict.fromkeys(["kind", "source", "key", "from", "to"], pl.String)
_MAX_SUGGESTIONS_PER_SOURCE, _MAX_COMPARISONS = 300, 3_000_000


@dataclass(frozen=True)
class AlignedNames:
    """The drugs, or the events, of all sources. A name's code is its index in `labels`."""

    kind: str
    labels: pl.Series
    """Each name as the mapping spells it, or else as the first source does."""
    keys: pl.Series
    """The normalised labels. They are sorted, so codes do not depend on the order of the input."""
    spellings: pl.DataFrame
    """`source` (an index), `name` as written, `code`, and the mapping `rule` that applied."""

    def encode_names(self, source_index: int, names: pl.Series) -> Ints:
        """Return the code of each of a source's `names`, which are categorical."""
        spellings = self.spellings.filter(source=source_index)
        categories = spellings["name"].cast(names.dtype).to_physical().to_numpy()
        codes = np.zeros(categories.max() + 1, np.int64)
        codes[categories] = spellings["code"].to_numpy()
        return codes.take(names.to_physical().to_numpy())

    def find_codes(self, names: pl.Series) -> pl.Series:
        """Match `names` with the labels, then with the sources' spellings; null if unmatched."""
        return self._matcher.match(normalize_names(names))["target"]

    def require_codes(self, names: Sequence[str]) -> list[int]:
        codes = self.find_codes(pl.Series(names, dtype=pl.String)).to_list()
        if None in codes:
            name = names[codes.index(None)]
            suggestions = suggest_names(name, self.labels)
            text = t"No source has an estimate for the {self.kind} {name!r}.{suggestions:suggest}"
            raise InputError("no_estimate_for_name", text, parameter=self.kind)
        return codes

    @cached_property
    def _matcher(self) -> NameMatcher:
        labels = pl.DataFrame({"key": self.keys, "target": np.arange(len(self.keys))})
        keys = normalize_names(self.spellings["name"])
        spellings = self.spellings.select(key=keys, target="code")
        return NameMatcher({"label": labels, "spelling": spellings})


def list_used_categories(names: pl.Series) -> pl.Series:
    categories = np.flatnonzero(np.bincount(names.to_physical().to_numpy()))
    return pl.Series(categories, dtype=pl.UInt32).cat.to(names.dtype).cast(pl.String)


def read_mapping(
    data: TableSource | None, sources: Sequence[str], encoding: str | None
) -> pl.DataFrame:
    """Read the rules: `from`, its `key`, `to`, and the `kind` and `source` (null for all)."""
    if data is None:
        return pl.DataFrame(schema=_RULE_SCHEMA).with_row_index("rule")
    headers = [*_FROM_HEADERS, *_TO_HEADERS, "kind", "source"]
    table = read_table(data, expected_headers=headers, encoding=encoding)
    columns = {"from": table.require_column(_FROM_HEADERS), "to": table.require_column(_TO_HEADERS)}
    rules = pl.DataFrame({name: table.read_text(column) for name, column in columns.items()})
    for name, choices in (("kind", KINDS), ("source", sources)):
        if (column := table.find_column([name])) is None:
            rules = rules.with_columns(pl.lit(None, pl.String).alias(name))
            continue
        keys = normalize_names(table.read_text(column))
        is_unknown = ~keys.is_in(list(map(normalize_name, choices)))
        reason = t"is not one of {choices:list}. Correct it, or leave the cell empty to mean all"
        table.raise_on_invalid_rows(column, is_unknown, reason, code="invalid_mapping_scope")
        rules = rules.with_columns(keys.alias(name))
    rules = (
        rules.with_columns(key=normalize_names(rules["from"]), target=normalize_names(rules["to"]))
        .drop_nulls(["from", "to"])
        .unique(["kind", "source", "key", "target"], maintain_order=True)
    )
    if (conflicts := rules.filter(pl.len().over("kind", "source", "key") > 1)).height:
        name, targets = conflicts["from"][0], conflicts.filter(key=conflicts["key"][0])["to"]
        text = t"{table.name} maps {name!r} to each of {targets:list}. Keep one."
        raise InputError("conflicting_mapping", text, parameter="mapping")
    return rules.select(list(_RULE_SCHEMA)).with_row_index("rule")


def align_names(
    kind: str, names_by_source: Sequence[pl.Series], sources: Sequence[str], rules: pl.DataFrame
) -> AlignedNames:
    """Encode each source's distinct names. The most specific of `rules` applies, once."""
    spellings = pl.concat(
        pl.DataFrame({"name": names, "key": normalize_names(names)}).with_columns(
            source=pl.lit(index), source_key=pl.lit(normalize_name(sources[index]))
        )
        for index, names in enumerate(map(pl.Series.sort, names_by_source))
    )
    matches = (
        spellings.join(rules.rename({"source": "rule_source"}), on="key")
        .filter(
            pl.col("kind").fill_null(kind) == kind,
            pl.col("rule_source").fill_null(pl.col("source_key")) == pl.col("source_key"),
        )
        .sort("rule_source", "kind", nulls_last=True)
        .unique(["source", "name"], keep="first")
        .select("source", "name", "rule", "to")
    )
    spellings = spellings.join(matches, on=["source", "name"], how="left", maintain_order="left")
    labels = spellings["to"].fill_null(spellings["name"].str.strip_chars())
    spellings = spellings.with_columns(label=labels, key=normalize_names(labels))
    mapped_first = spellings.sort(pl.col("to").is_null(), maintain_order=True)
    distinct = mapped_first.unique("key", keep="first").sort("key")
    codes = distinct["key"].search_sorted(spellings["key"]).cast(pl.Int64)
    spellings = spellings.select("source", "name", "rule", code=codes)
    return AlignedNames(kind, distinct["label"], distinct["key"], spellings)


def find_unaligned_names(names: AlignedNames, sources: Sequence[str]) -> pl.DataFrame:
    """List the names that only one source has, each with the most similar one of another source."""
    from rapidfuzz import fuzz, process, utils

    occurrences = names.spellings.select("source", "code").unique().sort("source", "code")
    unaligned = occurrences.filter(pl.col("code").is_unique() & (len(sources) > 1))
    source_indices = unaligned["source"].to_numpy()
    labels = names.labels.gather(unaligned["code"]).to_list()
    fuzzy_keys = list(map(utils.default_process, labels))
    by_generic_name = defaultdict(list)
    for index, label in enumerate(labels if names.kind == "drug" else ()):
        by_generic_name[get_generic_name(label.lower())].append(index)
    # Fuzzy matching is quadratic, and a person reviews only the first few hundred suggestions.
    affordable_count = _MAX_COMPARISONS // max(1, len(labels) * len(sources)) + 1
    limit = min(_MAX_SUGGESTIONS_PER_SOURCE, affordable_count)
    suggestions: list[str | None] = [None] * len(labels)
    for source_index in np.unique(source_indices):
        is_other_source = source_indices != source_index
        candidates = np.flatnonzero(is_other_source)
        choices = [fuzzy_keys[index] for index in candidates]
        for index in np.flatnonzero(~is_other_source)[:limit].tolist():
            synonyms = by_generic_name[get_generic_name(labels[index].lower())]
            if matches := [synonym for synonym in synonyms if is_other_source[synonym]]:
                suggestions[index] = labels[matches[0]]
            elif match := process.extractOne(
                fuzzy_keys[index], choices, scorer=fuzz.token_set_ratio, score_cutoff=80
            ):
                suggestions[index] = labels[candidates[match[2]]]
    columns = [
        [names.kind] * len(labels),
        [sources[i] for i in source_indices],
        labels,
        suggestions,
    ]
    schema = dict.fromkeys(["kind", "source", "name", "resembles"], pl.String)
    return pl.DataFrame(columns, schema=schema, orient="col")
