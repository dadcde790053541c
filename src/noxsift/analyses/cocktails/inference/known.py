"""Marks the cocktails that are in the user's table of known interactions."""

from collections import defaultdict
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import polars as pl

from noxsift.analyses.cocktails.columns import append_note, order_columns
from noxsift.analyses.cocktails.index.inverted_index import Cocktail
from noxsift.analyses.cocktails.inference.annotations import MAX_ANNOTATED_ROWS, pad_column
from noxsift.analyses.cocktails.parsing import TABLE_HEADERS, read_cocktail_column
from noxsift.analyses.cocktails.settings import CocktailSettings
from noxsift.core.errors import InputError
from noxsift.core.formatting import format_list
from noxsift.core.messages import make_info
from noxsift.core.result import ResultData
from noxsift.io.normalize import normalize_name, normalize_names
from noxsift.io.reader import read_table
from noxsift.reports.model import Reports


class KnownInteractions:
    """The rows of a `known` file that apply: those for the analysed events, or for any event."""

    def __init__(self, path: Path, reports: Reports, settings: CocktailSettings) -> None:
        self._tree, self._is_scan = reports.tree, settings.all_events
        headers, encoding = [*TABLE_HEADERS, "event"], reports.options.get("encoding")
        table = read_table(path, expected_headers=headers, encoding=encoding)
        entries = read_cocktail_column(table)
        row_count, column = len(entries), table.find_column(["event", "reaction", "pt"])
        events = list(normalize_names(table.read_text(column))) if column else [None] * row_count
        if not self._is_scan:
            terms = reports.terms
            analyzed = terms.resolve_events(settings) or [terms.resolve_union_event(settings)]
            names = {None, *(normalize_name(event.name) for event in analyzed)}
            entries = entries.filter([event in names for event in events])
            events = [None] * len(entries)
        self._by_first_member: dict[int, set[tuple[Cocktail, str | None]]] = defaultdict(set)
        unmatched = []
        for entry, event in zip(entries.to_list(), events, strict=True):
            if not entry:
                continue
            try:
                cocktail = self._tree.parse_cocktail(entry, suggest=False)
                self._by_first_member[cocktail[0]].add((cocktail, event))
            except InputError:
                # A general list names many drugs that these reports do not have.
                unmatched.append(entry if isinstance(entry, str) else "+".join(entry))
        source, applicable_count = table.name, len(entries)
        text = t"{source}: {applicable_count:,} of {row_count:count row} apply to this analysis."
        text += t" No drug or class matches {unmatched:list 3}." if unmatched else t""
        self._message = make_info("known_interactions", text)

    def annotate(self, result: ResultData) -> ResultData:
        """Add the column `known`, and a note on each row that overlaps a known interaction."""
        table = result.table
        rows = table if self._is_scan else table.head(MAX_ANNOTATED_ROWS)
        members = rows["members"].explode(empty_as_null=False)
        nodes = iter(self._tree.find_nodes_by_id(members).tolist())
        matches = [
            self._match_cocktail(tuple(next(nodes) for _ in range(size)), event)
            for size, event in zip(rows["size"], normalize_names(rows["event"]), strict=True)
        ]
        notes = pad_column([note for _, note in matches], pl.String, table.height)
        table = append_note(table, notes.is_not_null(), pl.lit(notes)).with_columns(
            known=pad_column([is_known for is_known, _ in matches], pl.Boolean, table.height)
        )
        messages = [*result.messages, self._message]
        return replace(result, table=order_columns(table), messages=messages)

    def _match_cocktail(self, cocktail: Cocktail, event: str) -> tuple[bool, str | None]:
        """Return whether the whole cocktail is known, and the note for its row.

        A known class covers its drugs, but a known drug does not cover its class.
        """
        tree = self._tree
        overlaps = [set(tree.build_overlap_mask([node]).nonzero()[0].tolist()) for node in cocktail]
        lineages = [set(tree.get_lineage(node).tolist()) for node in cocktail]
        all_overlaps, partial_matches = set[int]().union(*overlaps), []
        entries = {
            entry
            for first in all_overlaps & self._by_first_member.keys()
            for entry, entry_event in self._by_first_member[first]
            if entry_event in (None, event) and all_overlaps.issuperset(entry)
        }
        for entry in sorted(entries):
            for indices in permutations(range(len(cocktail)), len(entry)):
                pairs = list(zip(entry, indices, strict=True))
                if len(entry) == len(cocktail) and all(node in lineages[i] for node, i in pairs):
                    return True, f"known: {tree.format_label(entry)}"
                if all(node in overlaps[i] for node, i in pairs):
                    partial_matches.append(entry)
        labels = dict.fromkeys(map(tree.format_label, partial_matches))
        return False, f"includes the known {format_list(labels, 3)}" if labels else None
