"""Reads the requested drugs and events, and looks them up in the database's vocabulary."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import NamedTuple

from noxsift.analyses.records.cdm import CdmSchema
from noxsift.analyses.records.settings import RecordsSettings
from noxsift.analyses.records.tables import DOMAIN_TABLES
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_warning, suggest_names
from noxsift.io.normalize import normalize_name
from noxsift.io.reader import TableSource, read_table
from noxsift.io.table import InputTable
from noxsift.vocabulary.headers import ID_HEADERS, PAIR_HEADERS

MAX_LISTED_PROBLEMS = 8
_DOMAIN_PRECEDENCE = {
    "drug": [{"drug"}],
    "event": [{"condition"}, {"observation"}, DOMAIN_TABLES.keys() - {"drug"}],
}
"""The domains in which a name is looked up. The first set with a match decides."""


class ConceptRequest(NamedTuple):
    """A drug or an event as the user wrote it."""

    kind: str
    """`drug` or `event`."""
    text: str
    """A concept's id or name, or the name of a concept set."""
    label: str | None = None
    """The user's name for it, if the table has both an id and a name."""


def read_pairs(
    source: TableSource | None, settings: RecordsSettings, encoding: str | None
) -> list[tuple[ConceptRequest, ConceptRequest]]:
    """Read the pairs from `source`, or else combine each `settings.drug` with each event."""
    if source is None and settings.drug and settings.event:
        drugs = [ConceptRequest("drug", text.strip()) for text in settings.drug]
        events = [ConceptRequest("event", text.strip()) for text in settings.event]
        return list(product(drugs, events))
    if source is None or settings.drug or settings.event:
        text = t"Give either [[pairs=FILE]], or both [[drug]] and [[event]]."
        raise InputError("pairs_not_specified", text)
    headers = list(chain(*PAIR_HEADERS.values(), *ID_HEADERS.values()))
    table = read_table(source, expected_headers=headers, encoding=encoding)
    pairs = list(zip(_read_requests(table, "drug"), _read_requests(table, "event"), strict=True))
    if not pairs:
        raise InputError("no_pairs", t"{table.name} has a header but no pairs.", parameter="pairs")
    return pairs


def read_concept_sets(source: TableSource | None, encoding: str | None) -> dict[str, list[str]]:
    """Return the concept ids or names of each set, by its normalised name."""
    if source is None:
        return {}
    concept_headers = ["concept", "concept_id"]
    table = read_table(source, expected_headers=["name", *concept_headers], encoding=encoding)
    columns = table.require_column(["name"]), table.require_column(concept_headers)
    concept_sets = defaultdict(list)
    for name, concept in zip(*map(table.read_required_text, columns), strict=True):
        concept_sets[normalize_name(name)].append(concept)
    return dict(concept_sets)


def _read_requests(table: InputTable, kind: str) -> list[ConceptRequest]:
    id_column = table.find_column(ID_HEADERS[f"{kind}_id"])
    name_column = table.find_preferred_column(PAIR_HEADERS[kind])
    if id_column is None or name_column is None:
        column = id_column or table.require_preferred_column(PAIR_HEADERS[kind])
        return [ConceptRequest(kind, text) for text in table.read_required_text(column, kind)]
    labels = table.read_text(name_column)
    texts = table.read_text(id_column).fill_null(labels)
    reason = t"names no {kind}. Give a concept's id or name"
    table.raise_on_invalid_rows(id_column, texts.is_null(), reason, code="missing_value")
    return [ConceptRequest(kind, text, label) for text, label in zip(texts, labels, strict=True)]


class OmopConcept(NamedTuple):
    id: int
    name: str
    domain: str | None = None
    standard: str | None = "S"
    """`S` for a standard concept, `C` for a classification concept."""


@dataclass(frozen=True)
class ConceptDefinition:
    """A drug or event, defined as these concepts and their descendants."""

    name: str
    concepts: tuple[OmopConcept, ...]


def resolve_concepts(
    cdm: CdmSchema, requests: Collection[ConceptRequest], concept_sets: Mapping[str, Sequence[str]]
) -> tuple[dict[ConceptRequest, ConceptDefinition], dict[ConceptRequest, Message]]:
    """Return the definitions of the resolved requests, and the problems of the others."""
    set_names = {request: _find_set_name(request, concept_sets) for request in requests}
    members = {
        request: concept_sets[normalize_name(name)] if name else [request.text]
        for request, name in set_names.items()
    }
    candidates = _fetch_candidates(cdm, {text for texts in members.values() for text in texts})
    definitions: dict[ConceptRequest, ConceptDefinition] = {}
    problems: dict[ConceptRequest, Message] = {}
    for request, texts in members.items():
        concepts = set()
        for text in texts:
            # Each suggestion costs a query, so only the problems that an error lists get one.
            is_unknown_name = not candidates[text] and _parse_id(text) is None
            can_suggest = is_unknown_name and len(problems) < MAX_LISTED_PROBLEMS
            suggestions = _fetch_suggestions(cdm, text) if can_suggest else []
            selection = _select_concept(request.kind, text[:80], candidates[text], suggestions)
            if isinstance(selection, Message):
                problems[request] = selection
                break
            concepts.add(selection)
        else:
            name = set_names[request] or request.label or min(concepts).name
            definitions[request] = ConceptDefinition(name, tuple(sorted(concepts)))
    return _rename_homonyms(definitions), problems


def _find_set_name(request: ConceptRequest, concept_sets: Collection[str]) -> str | None:
    names = (name for name in (request.label, request.text) if concept_sets and name)
    return next((name for name in names if normalize_name(name) in concept_sets), None)


def _parse_id(text: str) -> int | None:
    """Parse a concept id, which a spreadsheet may have formatted as a number.

    >>> [_parse_id(text) for text in ("192671.0", "1.118.084", "192,000", "1.5")]
    [192671, 1118084, 192000, None]
    """
    match = re.fullmatch(r"([1-9]\d{0,2}(?:[\s.,'’]\d{3}){1,5}|\d{1,18})([.,]0+)?", text)
    return int(re.sub(r"\D", "", match[1])) if match else None


def _make_sql_key(name: str) -> str:
    """Normalise `name` as the query normalises concept names."""
    return name.replace('"', "").replace("\0", "").strip().lower()


def _make_canonical_key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", _make_sql_key(name)).split())


def _build_concept_query(cdm: CdmSchema) -> str:
    columns = {"domain_id": "domain_id", "standard_concept": "standard_concept"}
    return cdm.build_select("concept", id="concept_id", name="concept_name", **columns)


def _fetch_candidates(cdm: CdmSchema, texts: Collection[str]) -> dict[str, list[OmopConcept]]:
    """Fetch the concepts that have each text as id or name. Names are bound as parameters."""
    ids = {concept_id for text in texts if (concept_id := _parse_id(text)) is not None}
    names = [text for text in texts if _parse_id(text) is None]
    keys = sorted({*map(_make_sql_key, names), *map(_make_canonical_key, names)})
    parameters = {f"name{index}": key for index, key in enumerate(keys)}
    conditions = [f"id IN ({', '.join(map(str, ids))})"] if ids else []
    if parameters:
        conditions += [f"""lower(trim(replace(name, '"', ''))) IN (${", $".join(parameters)})"""]
    query = f"""
        SELECT DISTINCT * FROM ({_build_concept_query(cdm)}) AS concepts
        WHERE {" OR ".join(conditions)}"""
    by_key: dict[int | str, list[OmopConcept]] = defaultdict(list)
    for concept_id, name, domain, standard in cdm.engine.fetch_rows(query, parameters):
        concept = OmopConcept(concept_id, name or str(concept_id), domain, standard)
        by_key[concept_id].append(concept)
        by_key[_make_canonical_key(concept.name)].append(concept)
    # An extract of the vocabulary may have a class only in concept_ancestor.
    if missing_ids := ", ".join(map(str, ids - by_key.keys())):
        ancestors = cdm.build_select("concept_ancestor", id="ancestor_concept_id")
        query = f"SELECT DISTINCT id FROM ({ancestors}) AS ancestors WHERE id IN ({missing_ids})"
        for (concept_id,) in cdm.engine.fetch_rows(query):
            by_key[concept_id] = [OmopConcept(concept_id, str(concept_id))]
    return {text: by_key[_parse_id(text) or _make_canonical_key(text)] for text in texts}


def _select_concept(
    kind: str, text: str, candidates: Sequence[OmopConcept], suggestions: Sequence[str]
) -> OmopConcept | Message:
    """Select the one candidate that fits `kind`, or return the reason why there is none."""
    subject = t"The {kind} {text!r}"
    if not candidates:
        reason = t"{subject} is not in the vocabulary.{suggestions:suggest}"
        return make_warning("concept_not_found", reason)
    for domains in (*_DOMAIN_PRECEDENCE[kind], {""}):
        for standard in "SC":
            matches = {
                concept.id: concept
                for concept in candidates
                if (concept.domain or "").lower() in domains and concept.standard == standard
            }
            if len(matches) > 1:
                ids = ", ".join(map(str, sorted(matches)[:8]))
                reason = t"{subject} names several concepts ({ids}). Give the id."
                return make_warning("concept_ambiguous", reason)
            if matches:
                return matches.popitem()[1]
    valid_domains = _DOMAIN_PRECEDENCE[kind][-1]
    if any((concept.domain or "").lower() in valid_domains for concept in candidates):
        return make_warning(
            "concept_not_standard",
            t"{subject} is not a standard concept, so no record has it. Give the one it maps to.",
        )
    actual, expected = candidates[0].domain, ", ".join(sorted(valid_domains)).title()
    reason = t"{subject} is in the domain {actual}. Valid domains: {expected}."
    return make_warning("concept_wrong_domain", reason)


def _fetch_suggestions(cdm: CdmSchema, text: str) -> list[str]:
    query = f"""
        SELECT name FROM ({_build_concept_query(cdm)}) AS concepts
        WHERE standard_concept IN ('S', 'C') AND substring(lower(name), 1, 3) = $prefix
        ORDER BY abs(length(name) - {len(text)}), name LIMIT 5000"""
    rows = cdm.engine.fetch_rows(query, {"prefix": _make_sql_key(text)[:3]})
    return suggest_names(text, [name for (name,) in rows])


def _rename_homonyms(
    definitions: dict[ConceptRequest, ConceptDefinition],
) -> dict[ConceptRequest, ConceptDefinition]:
    """Use the first spelling of each name, and add the id where different concepts share one."""
    homonyms: dict[tuple[str, str], dict[tuple[OmopConcept, ...], str]] = defaultdict(dict)
    for request, definition in definitions.items():
        spellings = homonyms[request.kind, definition.name.lower()]
        spellings.setdefault(definition.concepts, definition.name)
    renamed = {}
    for request, definition in definitions.items():
        spellings, concepts = homonyms[request.kind, definition.name.lower()], definition.concepts
        suffix = f" ({concepts[0].id})" if len(spellings) > 1 else ""
        renamed[request] = ConceptDefinition(spellings[concepts] + suffix, concepts)
    return renamed
