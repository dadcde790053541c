"""Flattens `safetyreport` records into tables of text, whose columns are E2B(R2)'s tags.

openFDA's JSON has the same tags, and E2B(R3) is translated into them.
"""

import json
import re
from collections import Counter
from collections.abc import Sequence

import polars as pl

from noxsift.core.errors import InputError
from noxsift.sources.formats.e2b_codes import SERIOUSNESS_CRITERIA
from noxsift.sources.formats.xml_records import XmlRecord
from noxsift.sources.reader import MalformedLineLog

_TAGS = {
    "report": "safetyreportid safetyreportversion receivedate receiptdate transmissiondate serious "
    "occurcountry primarysourcecountry casenullification reporttype fulfillexpeditecriteria "
    "companynumb authoritynumb requiredintervention "
    + " ".join(tag for tag, _ in SERIOUSNESS_CRITERIA.values()),
    "patient": "patientonsetage patientonsetageunit patientbirthdate patientagegroup patientsex "
    "patientweight",
    "source": "qualification reportercountry",
    "drug": "medicinalproduct drugcharacterization drugindication drugadministrationroute "
    "drugstartdate drugstartdateformat drugenddate drugenddateformat drugdosagetext "
    "drugstructuredosagenumb drugstructuredosageunit drugseparatedosagenumb "
    "drugintervaldosageunitnumb drugintervaldosagedefinition actiondrug drugadditional "
    "drugrecurreadministration",
    "reaction": "reactionmeddrapt reactionmeddrallt primarysourcereaction reactionoutcome "
    "reactionstartdate reactionstartdateformat",
}
_REPORT, _PATIENT, _SOURCE, _DRUG, _REACTION = (tags.split() for tags in _TAGS.values())
_TABLE_COLUMNS = {
    "reports": ["id", *_REPORT, *_PATIENT, *_SOURCE, "sender", "literature", "event_date"],
    "drugs": ["id", *_DRUG, "stated"],
    "events": ["id", *_REACTION],
    "other_numbers": ["id", "number"],
}
_NARRATIVE_EVENT_DATE = re.compile(r"CASE EVENT DATE: *(\S+)")
_BATCH_SIZE = 20_000


class SafetyReportCollector:
    """Collects rows in batches, to bound the memory use. Rows join their report on `id`."""

    def __init__(self, file_name: str) -> None:
        self.senders: list[str | None] = []
        """The sending organisation of each report."""
        self.unparsed_counts = Counter[str]()
        """By tag, the number of values that are not text, such as lists."""
        self.logs: list[MalformedLineLog] = []
        self._rows: dict[str, list[list[str | None]]] = {name: [] for name in _TABLE_COLUMNS}
        self._frames: dict[str, list[pl.DataFrame]] = {name: [] for name in _TABLE_COLUMNS}
        self.start_file(file_name)

    def start_file(self, file_name: str) -> None:
        self.logs.append(MalformedLineLog(file_name))
        self._position = 0

    def validate_file(self) -> None:
        """Reject the current file if none of its reports could be used."""
        if self._position == len(self.logs[-1].lines):
            file = self.logs[-1].file_name
            text = t"{file} holds no reports with a case number (safetyreportid, or C.1.1)."
            raise InputError("no_safety_reports", text)

    def add_report(self, report: XmlRecord) -> None:
        self._position += 1
        values = self._get_texts(report, _REPORT)
        if not values[0]:
            reason = "the report at this position has no case number"
            self.logs[-1].add_line(self._position, reason, json.dumps(report))
            return
        key, patient = str(len(self.senders)), _get_child(report, "patient")
        for reaction in _get_children(patient, "reaction"):
            self._rows["events"].append([key, *self._get_texts(reaction, _REACTION)])
        for drug in _get_children(patient, "drug"):
            stated = "\\".join(self._list_texts(drug, "activesubstance", "activesubstancename"))
            self._rows["drugs"].append([key, *self._get_texts(drug, _DRUG), stated])
        for number in self._list_texts(report, "reportduplicate", "duplicatenumb"):
            self._rows["other_numbers"].append([key, number])
        self.senders.append(
            next(iter(self._list_texts(report, "sender", "senderorganization")), None)
        )
        literature = "; ".join(self._list_texts(report, "primarysource", "literaturereference"))
        narrative = "".join(self._list_texts(patient, "summary", "narrativeincludeclinical"))
        match = _NARRATIVE_EVENT_DATE.search(narrative)
        values += self._get_texts(patient, _PATIENT)
        values += self._get_texts(_get_child(report, "primarysource"), _SOURCE)
        values += [self.senders[-1], literature or None, match[1] if match else None]
        self._rows["reports"].append([key, *values])
        if len(self.senders) % _BATCH_SIZE == 0:
            self._flush_rows()

    def collect_tables(self) -> dict[str, pl.DataFrame]:
        self._flush_rows()
        return {name: pl.concat(frames) for name, frames in self._frames.items()}

    def _get_texts(self, record: XmlRecord, tags: Sequence[str]) -> list[str | None]:
        texts: list[str | None] = []
        for tag in tags:
            if type(value := record.get(tag)) is str:
                texts.append(value.strip() or None)
                continue
            texts.append(None)
            if value is not None:
                self.unparsed_counts[tag] += 1
        return texts

    def _list_texts(self, record: XmlRecord, child_tag: str, tag: str) -> list[str]:
        """Return the distinct values of `tag` in the children `child_tag`."""
        texts = (self._get_texts(child, [tag])[0] for child in _get_children(record, child_tag))
        return list(dict.fromkeys(filter(None, texts)))

    def _flush_rows(self) -> None:
        for name, rows in self._rows.items():
            schema = dict.fromkeys(_TABLE_COLUMNS[name], pl.String)
            try:
                self._frames[name].append(pl.DataFrame(rows, schema, orient="row"))
            except (UnicodeError, TypeError) as error:
                file = self.logs[-1].file_name
                text = t"{file} has an escape sequence that is not a Unicode character."
                raise InputError("invalid_unicode_escape", text) from error
            rows.clear()


def _get_children(record: XmlRecord, tag: str) -> list[XmlRecord]:
    """A child that is not a record becomes an empty one, and so counts as a row without a name."""
    if (value := record.get(tag)) is None:
        return []
    items = value if isinstance(value, list) else [value]
    return [item if isinstance(item, dict) else {} for item in items]


def _get_child(record: XmlRecord, tag: str) -> XmlRecord:
    return next(iter(_get_children(record, tag)), {})
