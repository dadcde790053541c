"""The event terms of a data set, their groups, and the events that options select."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from noxsift.core.arrays import Ints
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info, make_warning, suggest_names
from noxsift.io.normalize import normalize_name, normalize_names
from noxsift.vocabulary.events.groups import TermGroup, read_groups
from noxsift.vocabulary.events.meddra import CODE_PATTERN, read_meddra
from noxsift.vocabulary.names import merge_spellings
from noxsift.vocabulary.settings import EventOptions

_LEVELS = ("term", "group", "smq", "hlt", "hlgt", "soc")


@dataclass(frozen=True)
class EventDefinition:
    """A named set of term indices. A report with any of them is a case."""

    name: str
    terms: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class EventTerms:
    """The terms of a data set, indexed in alphabetical order."""

    names: Sequence[str]
    groups: Sequence[TermGroup] = ()
    preferred_terms: Mapping[str, str] = field(default_factory=dict)
    """MedDRA's preferred term for each normalised name and code that it has."""

    def __len__(self) -> int:
        return len(self.names)

    def find_term(self, name: str) -> int | None:
        return self._terms_by_key.get(normalize_name(name))

    def require_term(self, name: str) -> int:
        """Like `find_term`, but an unknown name is an error."""
        if (term := self.find_term(name)) is not None:
            return term
        if normalize_name(name) in self._groups_by_key:
            text = t"{name!r} is a group, and not a term of these data. Use [[event_group]]."
            raise InputError("event_is_group", text)
        if not self.preferred_terms and any(re.match(CODE_PATTERN, term) for term in self.names):
            raise InputError(
                "unknown_event",
                t"There is no event {name!r}, but the data have MedDRA codes. To name them, give "
                t"your MedDRA directory with [[event_groups]].",
            )
        suggestions = suggest_names(name, self.names)
        text = (
            t"There is no event {name!r}.{suggestions:suggest} `noxsift find` searches the names."
        )
        raise InputError("unknown_event", text)

    def require_group(self, name: str) -> TermGroup:
        """Return the group `name`. A prefix, as in `hlt:NAME`, selects among levels."""
        if not self.groups:
            text = t"[[event_group]] needs a file of groups. Give it with [[event_groups]]."
            raise InputError("event_groups_required", text, parameter="event_groups")
        if not (matches := self._groups_by_key.get(normalize_name(name))):
            suggestions = suggest_names(name, (group.name for group in self.groups))
            raise InputError(
                "unknown_event_group",
                t"There is no event group {name!r}.{suggestions:suggest} `noxsift find` searches "
                t"the names.",
            )
        first = matches[0]
        if any((group.narrow, group.broad) != (first.narrow, first.broad) for group in matches):
            choices = [f"{group.level}:{group.name}" for group in matches]
            text = t"{name!r} is the name of several groups. Give one of {choices:list}."
            raise InputError("ambiguous_event_group", text)
        return first

    def get_group_terms(self, group: TermGroup, scope: str) -> tuple[int, ...]:
        """Return the indices of the terms of `group` that the data have."""
        keys = group.get_term_keys(scope) & self._terms_by_key.keys()
        return tuple(sorted({self._terms_by_key[key] for key in keys}))

    def find_absent_terms(self, group: TermGroup, scope: str) -> list[str]:
        """Return the normalised names of the terms of `group` that the data lack."""
        return sorted(key for key in group.get_term_keys(scope) if key not in self._terms_by_key)

    def resolve_events(self, options: EventOptions) -> list[EventDefinition]:
        """Return one event for each term or group in `options`."""
        terms = dict.fromkeys(map(self.require_term, options.event))
        events = [EventDefinition(self.names[term], (term,)) for term in terms]
        term_keys = {normalize_name(event.name) for event in events}
        for group in map(self.require_group, options.event_group):
            # Most groups have the same name as a term.
            suffix = " (group)" if normalize_name(group.name) in term_keys else ""
            members = self.get_group_terms(group, options.scope)
            events.append(EventDefinition(group.name + suffix, members))
        return list(dict.fromkeys(events))

    def resolve_union_event(self, options: EventOptions) -> EventDefinition:
        """Return the union of the events in `options`, or else the data's only term."""
        if events := self.resolve_events(options):
            terms = sorted({term for event in events for term in event.terms})
            return EventDefinition(" or ".join(event.name for event in events), tuple(terms))
        if len(self) == 1:
            return EventDefinition(self.names[0], (0,))
        if not self.names:
            text = t"The data have no events. Name their column with [[event_column]]."
            raise InputError("no_events", text)
        text = t"Name the event with [[event]]. The data have {self.names:list 5}."
        raise InputError("event_required", text)

    def build_level_matrix(self, level: str, scope: str = "narrow") -> tuple[list[str], csr_array]:
        """Return the names of the events at `level`, and the matrix of terms by those events.

        A term that MedDRA's hierarchy lacks is an event of its own. A term in no group or SMQ
        belongs to no event at those levels.
        """
        level = "term" if level.lower() == "pt" else level.lower()
        if level not in (choices := _LEVELS):
            text = t"[[event_level]] must be one of {choices:list}, not {level!r}."
            raise InputError("invalid_event_level", text)
        groups = [group for group in self.groups if group.level == level]
        if not groups and level != "term":
            source = t"a file of groups" if level == "group" else t"your MedDRA directory"
            text = t"[[event_level={level}]] needs {source}. Give it with [[event_groups]]."
            raise InputError("event_groups_required", text, parameter="event_groups")
        events = [EventDefinition(g.name, self.get_group_terms(g, scope)) for g in groups]
        if level not in ("group", "smq"):
            grouped_terms = {term for event in events for term in event.terms}
            other_terms = (term for term in range(len(self)) if term not in grouped_terms)
            events += [EventDefinition(self.names[term], (term,)) for term in other_terms]
        if level != "term":
            events = [event for event in events if event.terms]
            events.sort(key=lambda event: event.name.lower())
        return [event.name for event in events], self.build_event_matrix(events)

    def build_event_matrix(self, events: Sequence[EventDefinition]) -> csr_array:
        """Return the boolean matrix of terms by `events`."""
        rows = np.array([term for event in events for term in event.terms], np.int32)
        columns = np.repeat(np.arange(len(events), dtype=np.int32), [len(e.terms) for e in events])
        return csr_array((np.ones(len(rows), bool), (rows, columns)), (len(self), len(events)))

    @cached_property
    def _terms_by_key(self) -> dict[str, int]:
        keys = normalize_names(pl.Series(self.names, dtype=pl.String))
        by_name = {name: term for term, name in enumerate(self.names)}
        synonyms = {k: by_name[name] for k, name in self.preferred_terms.items() if name in by_name}
        return synonyms | dict(zip(keys, range(len(self)), strict=True))

    @cached_property
    def _groups_by_key(self) -> dict[str, list[TermGroup]]:
        keys = normalize_names(pl.Series([group.name for group in self.groups], dtype=pl.String))
        by_full_name: dict[str, list[TermGroup]] = {}
        by_short_name: dict[str, list[TermGroup]] = {}
        for key, group in zip(keys, self.groups, strict=True):
            by_full_name.setdefault(key, []).append(group)
            by_full_name.setdefault(f"{group.level}:{key}", []).append(group)
            by_short_name.setdefault(key.removesuffix(" (smq)"), []).append(group)
        return by_short_name | by_full_name


def build_terms(
    names: pl.Series, sources: Sequence[Path], encoding: str | None = None
) -> tuple[EventTerms, Ints | None, list[Message]]:
    """Build the terms of a data set from their `names` and the files of groups in `sources`.

    Returns the terms, the term of each of `names` (None without MedDRA, when the indices are
    unchanged), and messages.
    """
    groups: dict[tuple[str, str], TermGroup] = {}
    preferred_terms: dict[str, str] = {}
    for source in (path.expanduser() for path in sources):
        if source.is_dir():
            meddra = read_meddra(source, encoding)
            preferred_terms, source_groups = meddra.preferred_terms, meddra.groups
        else:
            source_groups = read_groups(source, encoding)
        groups |= {(group.level, group.name.lower()): group for group in source_groups}
    if not preferred_terms:
        return EventTerms(names.to_list(), list(groups.values())), None, _describe_codes(names)
    keys = normalize_names(names)
    current = pl.Series(list(map(preferred_terms.get, keys, names)), dtype=pl.String)
    merged, indices = merge_spellings(current, np.ones(len(current), int))
    messages = []
    is_renamed = normalize_names(current) != keys
    if term_count := is_renamed.sum():
        pairs = zip(names.filter(is_renamed), current.filter(is_renamed), strict=True)
        changes = [f"{old} → {new}" for old, new in pairs]
        text = t"Replaced {term_count:count term} by the current preferred term: {changes:list 3}."
        messages.append(make_info("terms_renamed", text))
    unknown = [name for key, name in zip(keys, names, strict=True) if key not in preferred_terms]
    if term_count := len(unknown):
        text = t"Your MedDRA release lacks {term_count:count term} of the data: {unknown:list 3}."
        messages.append(make_warning("terms_not_in_meddra", text))
    return EventTerms(merged.to_list(), list(groups.values()), preferred_terms), indices, messages


def _describe_codes(names: pl.Series) -> list[Message]:
    """Warn of the terms that are MedDRA codes, which only the user's MedDRA can name."""
    if not (code_count := names.cast(pl.String).str.contains(CODE_PATTERN).sum()):
        return []
    text = (
        t"The events include {code_count:count MedDRA code} without a name. Each code counts "
        t"separately, even from a name or code of the same preferred term. To replace the codes "
        t"of events and indications by preferred terms, give your MedDRA directory with "
        t"[[event_groups]]."
    )
    return [make_warning("meddra_codes_unnamed", text, shareable=True)]


def replace_indication_codes(drugs: pl.LazyFrame, terms: EventTerms) -> pl.LazyFrame:
    """Replace the MedDRA codes in the column `indication`, if any, by their preferred terms."""
    if not terms.preferred_terms or drugs.collect_schema().get("indication") != pl.String:
        return drugs

    def replace_codes(cells: pl.Series) -> pl.Series:
        distinct = cells.unique().drop_nulls()
        coded = distinct.filter(distinct.str.contains("1[0-9]{7}"))
        entries = ([entry.strip() for entry in cell.split(";")] for cell in coded)
        named = (dict.fromkeys(map(terms.preferred_terms.get, codes, codes)) for codes in entries)
        return cells.replace(coded, pl.Series(map("; ".join, named), dtype=pl.String))

    indication = pl.col("indication").map_batches(replace_codes, pl.String, is_elementwise=True)
    return drugs.with_columns(indication)
