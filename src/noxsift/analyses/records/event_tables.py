"""Selects the tables in which each event is recorded, from the domains of its concepts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from noxsift.analyses.records.cdm import CdmSchema
from noxsift.analyses.records.concepts import ConceptDefinition
from noxsift.analyses.records.query import fetch_event_domains, fetch_tables_with_records
from noxsift.analyses.records.tables import DOMAIN_TABLES
from noxsift.core.errors import InputError


@dataclass(frozen=True)
class EventTables:
    names: tuple[str, ...]
    """The tables that are read for the event."""
    unavailable_names: tuple[str, ...] = ()
    """The absent or empty tables of its descendants' domains."""
    has_records: bool = True
    is_relocated: bool = False
    """Whether `names` are the tables of other domains, because its own have no record of it."""


def select_event_tables(
    cdm: CdmSchema, events: Sequence[ConceptDefinition], condition_table: str
) -> dict[ConceptDefinition, EventTables | InputError]:
    """Return the tables of each event, or an error if a table that it requires is unavailable.

    Only the tables of the requested concepts are required: a broad condition often has a few
    descendants in other domains, whose tables an extract of a database may lack.
    """
    if not events:
        return {}
    domain_tables = DOMAIN_TABLES | {"condition": condition_table}

    def get_table(domain: str) -> str:
        # The CDM stores the concepts of all other domains as observations.
        return domain_tables.get(domain.lower(), "observation")

    tables_by_event: dict[int, set[str]] = defaultdict(set)
    for event_index, domain in fetch_event_domains(cdm, events):
        tables_by_event[event_index].add(get_table(domain))
    selections: dict[ConceptDefinition, EventTables | InputError] = {}
    for event_index, event in enumerate(events):
        standard_concepts = (concept for concept in event.concepts if concept.standard == "S")
        required = {get_table(concept.domain) for concept in standard_concepts if concept.domain}
        # An extract of the vocabulary may give no domain for any of the concepts.
        names = sorted(tables_by_event[event_index] or {condition_table})
        errors = {name: error for name in names if (error := cdm.get_table_error(name))}
        available_names = tuple(name for name in names if name not in errors)
        if table := next((name for name in errors if name in required or not available_names), ""):
            error = errors[table]
            text = t"The event {event.name!r} requires the table {table}. {error}"
            selections[event] = InputError(error.code, text, parameter=error.parameter)
        else:
            selections[event] = EventTables(available_names, tuple(errors))
    return selections


def locate_event_records(
    cdm: CdmSchema, event_tables: dict[ConceptDefinition, EventTables], condition_table: str
) -> dict[ConceptDefinition, EventTables]:
    """Return new tables for the events whose own tables have no record of them.

    Concepts change domain between releases of the vocabulary, so a database that was built with
    another release can hold an event in the table of another domain.
    """
    own_names = {event: tables.names for event, tables in event_tables.items()}
    recorded_events = fetch_tables_with_records(cdm, own_names)
    if not (events := [event for event in event_tables if event not in recorded_events]):
        return {}
    all_names = (DOMAIN_TABLES | {"condition": condition_table}).values()
    available_names = [name for name in all_names if not cdm.get_table_error(name)]
    other_names = {
        event: [name for name in available_names if name not in own_names[event]]
        for event in events
    }
    matches = fetch_tables_with_records(cdm, other_names)
    return {
        event: replace(event_tables[event], names=tuple(matches[event]), is_relocated=True)
        if event in matches
        else replace(event_tables[event], has_records=False)
        for event in events
    }
