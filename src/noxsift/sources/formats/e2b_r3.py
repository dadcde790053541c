"""E2B(R3) messages. Each report is translated into a record with E2B(R2)'s tags.

Comments give the data elements' numbers in ICH's implementation guide. Every path is spelled out
from the report down, because the parent and the medical history reuse the patient's elements.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import override
from xml.etree.ElementTree import Element

from noxsift.core.messages import make_warning
from noxsift.sources.files import SourceFile
from noxsift.sources.formats.e2b import iter_document_heads
from noxsift.sources.formats.e2b_codes import SERIOUSNESS_CRITERIA
from noxsift.sources.formats.e2b_records import SafetyReportCollector
from noxsift.sources.formats.e2b_tables import build_tables
from noxsift.sources.formats.xml_records import XmlRecord, iter_xml_elements
from noxsift.sources.reader import ParsedTables, Reader, SourceFileSet

_NAMESPACE = "urn:hl7-org:v3"
_MESSAGE_TAG = re.compile(rb"<(\w+:)?(MCCI_IN200100UV01|PORR_IN0490\d\dUV)[\s>]")
_CREATION_MONTH = re.compile(rb"""creationTime\s+value\s*=\s*["'](\d{4})(\d\d)""")
_ICH_OID, _FDA_OID = "2.16.840.1.113883.3.989.2.1.", "2.16.840.1.113883.3.989.5.1.2."
_ASSESSMENT = "component/adverseEventAssessment"
_AUTHOR = "controlActEvent/author/assignedEntity"
_PRODUCT = "consumable/instanceOfKind/kindOfProduct"


class E2bR3Reader(Reader):
    """One file set for the files that were created in one quarter.

    Exports often have a file per case, and a partition for each would be slow. When a directory
    grows, the file sets of its earlier quarters stay the same, and are not imported again.
    """

    name = "E2B(R3)"
    agency = "e2b"

    @override
    def find_file_sets(self, files: Sequence[SourceFile]) -> Iterator[SourceFileSet]:
        quarters: dict[str, dict[str, SourceFile]] = defaultdict(dict)
        for file, head in iter_document_heads(files):
            if head.startswith(b"<") and _MESSAGE_TAG.search(head):
                match = _CREATION_MONTH.search(head)
                quarter = f"{int(match[1])}q{(int(match[2]) + 2) // 3}" if match else "undated"
                # The file set's id covers the keys, and must not depend on the files' names.
                key = str(file.checksum)
                while key in quarters[quarter]:
                    key += " copy"
                quarters[quarter][key] = file
        for quarter, members in quarters.items():
            yield SourceFileSet(self, f"{self.name} {quarter}", members)

    @override
    def parse_file_set(self, file_set: SourceFileSet) -> ParsedTables:
        files = sorted(file_set.files.values(), key=lambda file: file.display_name)
        collector, report_counts = SafetyReportCollector(file_set.display_name), Counter[str]()
        for file in files:
            collector.start_file(file.display_name)
            for message in iter_xml_elements(file, _qualify_path("controlActProcess")):
                for report in _find_all(message, "subject/investigationEvent"):
                    record = _translate_report(report, _get_value(message, "effectiveTime"))
                    for flag in ("is_blinded", "is_paired_by_order"):
                        report_counts[flag] += any(d.get(flag) for d in record["patient"]["drug"])
                    collector.add_report(record)
            collector.validate_file()
        parsed = build_tables(collector, self.agency)
        if count := report_counts["is_blinded"]:
            text = (
                t"A blinded trial drug is in {count:count report}. It counts as the "
                t"product that is named, although the patient may have had a comparator or placebo."
            )
            parsed.messages.append(make_warning("drugs_blinded", text, shareable=True))
        if count := report_counts["is_paired_by_order"]:
            text = (
                t"In {count:count report}, a role refers to no drug's id, so the roles were paired "
                t"with the drugs by their order. Check the export."
            )
            parsed.messages.append(make_warning("roles_paired_by_order", text, shareable=True))
        return parsed


@cache
def _qualify_path(path: str) -> list[str]:
    return [f"{{{_NAMESPACE}}}{name}" for name in path.split("/")]


def _find_all(element: Element | None, path: str) -> list[Element]:
    """Like `Element.findall`, whose paths of several steps are evaluated much more slowly."""
    elements = [] if element is None else [element]
    for tag in _qualify_path(path):
        elements = [child for parent in elements for child in parent.findall(tag)]
    return elements


def _get_first[T](values: Iterable[T | None]) -> T | None:
    return next((value for value in values if value is not None), None)


def _list_values(element: Element | None, path: str, attribute: str | None) -> list[str]:
    """Return `attribute`, or else the text, of each element at `path` that has no null flavour."""
    values = (
        match.get(attribute, "") if attribute else "".join(match.itertext())
        for match in _find_all(element, path)
        if "nullFlavor" not in match.attrib
    )
    return [stripped for value in values if (stripped := value.strip())]


def _get_value(element: Element | None, path: str, attribute: str | None = "value") -> str | None:
    return _get_first(_list_values(element, path, attribute))


def _get_code(element: Element | None, path: str = "value") -> str | None:
    return _get_value(element, path, "code")


def _get_text(element: Element | None, path: str) -> str | None:
    return _get_value(element, path, None)


def _get_date(element: Element | None, bound: str) -> str | None:
    """An interval stands alone, or is a component beside a duration or a frequency."""
    paths = (f"effectiveTime/{bound}", f"effectiveTime/comp/{bound}", "effectiveTime")
    return _get_first(_get_value(element, path) for path in paths)


def _get_id(element: Element, path: str) -> tuple[str | None, str | None]:
    return _get_value(element, path, "root"), _get_value(element, path, "extension")


def _list_numbers(report: Element, path: str, oid_suffix: str) -> list[str | None]:
    ids = _find_all(report, path)
    return [item.get("extension") for item in ids if item.get("root") == _ICH_OID + oid_suffix]


class _CodedElements(defaultdict[str | None, list[Element]]):
    """The elements at `path`, by their code in ICH's lists. Regional lists reuse the numbers."""

    def __init__(self, parent: Element | None, path: str) -> None:
        super().__init__(list)
        for element in _find_all(parent, path):
            for code in _find_all(element, "code"):
                if (system := code.get("codeSystem", _ICH_OID)).startswith(_ICH_OID):
                    self[code.get("code")].append(element)
                elif system.startswith(_FDA_OID):
                    self[f"FDA {code.get('code')}"].append(element)

    def get_first(self, code: str) -> Element | None:
        return _get_first(self[code])


def _translate_report(report: Element, creation_time: str | None) -> XmlRecord:
    patient = _get_first(_find_all(report, f"{_ASSESSMENT}/subject1/primaryRole"))
    observations = _CodedElements(patient, "subjectOf2/observation")
    reactions = observations["29"]
    details = [_CodedElements(item, "outboundRelationship2/observation") for item in reactions]
    characteristics = _CodedElements(report, "subjectOf2/investigationCharacteristic")
    worldwide_number = _get_first(_list_numbers(report, "id", "3.2"))  # C.1.8.1
    related = _CodedElements(report, "outboundRelationship/relatedInvestigation")
    is_from_regulator = _get_code(related.get_first("1"), f"subjectOf2/{_AUTHOR}/code") == "1"
    # C.1.9.1. Linked reports (C.1.10.r) are not read: they are other cases, such as a parent's.
    other_numbers = _list_numbers(report, "subjectOf1/controlActEvent/id", "3.3")
    organization = f"subjectOf1/{_AUTHOR}/representedOrganization"
    sender = _get_text(report, f"{organization}/assignedEntity/representedOrganization/name")
    location = "location/locatedEntity/locatedPlace/code"
    return {
        "safetyreportid": _get_first(_list_numbers(report, "id", "3.1")) or worldwide_number,
        "authoritynumb" if is_from_regulator else "companynumb": worldwide_number,
        "reportduplicate": [{"duplicatenumb": number} for number in other_numbers],
        "receivedate": _get_date(report, "low"),  # C.1.4
        "receiptdate": _get_value(report, "availabilityTime"),  # C.1.5
        "transmissiondate": creation_time,  # C.1.2
        "reporttype": _get_code(characteristics.get_first("1")),  # C.1.3
        "casenullification": _get_code(characteristics.get_first("3")),  # C.1.11.1
        "occurcountry": _get_first(_get_code(reaction, location) for reaction in reactions),
        "sender": {"senderorganization": sender},  # C.3.2
        "primarysource": _translate_sources(report),
        **_translate_seriousness(details),
        "patient": {
            **_translate_patient(patient, observations),
            "reaction": list(map(_translate_reaction, reactions, details)),
            "drug": list(_translate_drugs(report, patient)),
        },
    }


def _translate_sources(report: Element) -> list[XmlRecord]:
    """The primary source for regulatory purposes (C.2.r.5) comes first."""
    relationships = _find_all(report, "outboundRelationship")
    relationships.sort(key=lambda element: _get_value(element, "priorityNumber") != "1")
    source = _get_first(
        _CodedElements(element, "relatedInvestigation").get_first("2") for element in relationships
    )
    person = f"subjectOf2/{_AUTHOR}/assignedPerson"
    references = _list_values(report, "reference/document/bibliographicDesignationText", None)
    reporter = {
        "qualification": _get_code(source, f"{person}/asQualifiedEntity/code"),
        "reportercountry": _get_code(source, f"{person}/asLocatedEntity/location/code"),
    }
    return [reporter, *({"literaturereference": reference} for reference in references)]


def _translate_seriousness(details: Sequence[_CodedElements]) -> XmlRecord:
    """R3 has the criteria for each reaction (E.i.3.2). One that is not met has a null flavour."""
    record = {}
    for tag, code in (*SERIOUSNESS_CRITERIA.values(), ("requiredintervention", "FDA 7")):
        if criteria := [element for reaction in details for element in reaction[code]]:
            values = {_get_value(element, "value") for element in criteria} - {None, "false"}
            record[tag] = "1" if "true" in values else _get_first(sorted(map(str, values))) or "2"
    serious = "1" if "1" in record.values() else "2" if record else None
    return {**record, "serious": serious}


def _translate_patient(patient: Element | None, observations: _CodedElements) -> XmlRecord:
    age, weight = observations.get_first("3"), observations.get_first("7")
    weight_text, unit = _get_value(weight, "value"), _get_value(weight, "value", "unit") or "kg"
    return {
        "patientsex": _get_code(patient, "player1/administrativeGenderCode"),
        "patientbirthdate": _get_value(patient, "player1/birthTime"),
        "patientonsetage": _get_value(age, "value"),
        "patientonsetageunit": _get_value(age, "value", "unit"),
        "patientagegroup": _get_code(observations.get_first("4")),
        # With any other unit it is no number, and so is counted as unparsed.
        "patientweight": weight_text and weight_text + ("" if unit.lower() == "kg" else unit),
    }


def _translate_reaction(reaction: Element, details: _CodedElements) -> XmlRecord:
    translation = _get_text(details.get_first("30"), "value")
    return {
        "reactionmeddrallt": _get_code(reaction),
        "primarysourcereaction": translation or _get_text(reaction, "value/originalText"),
        "reactionstartdate": _get_date(reaction, "low"),
        "reactionoutcome": _get_code(details.get_first("27")),
    }


def _translate_drugs(report: Element, patient: Element | None) -> Iterator[XmlRecord]:
    """Yield a record for each dosage of each drug (G.k), as R2 has them. Past drugs have code 2."""
    drugs = [
        drug
        for organizer in _CodedElements(patient, "subjectOf2/organizer")["4"]
        for drug in _find_all(organizer, "component/substanceAdministration")
    ]
    for drug, role in zip(drugs, _pair_roles(report, drugs), strict=True):
        record = _translate_drug(drug) | role
        dosages = [
            _translate_dosage(dosage)
            for relationship in _find_all(drug, "outboundRelationship2")
            if relationship.get("typeCode", "COMP") == "COMP"
            for dosage in _find_all(relationship, "substanceAdministration")
        ]
        yield from (record | dosage for dosage in dosages or [{}])


def _pair_roles(report: Element, drugs: Sequence[Element]) -> list[XmlRecord]:
    """Return the role (G.k.1) of each of `drugs`, to which an assessment refers by its id.

    Where ids are repeated or wrong, as in one of FDA's examples, the order pairs them, provided
    that the two lists have the same length and no id contradicts it.
    """
    assessments = _CodedElements(report, f"{_ASSESSMENT}/component/causalityAssessment")["20"]
    references = [_get_id(item, "subject2/productUseReference/id") for item in assessments]
    ids, roles = [_get_id(drug, "id") for drug in drugs], list(map(_get_code, assessments))
    known_ids, pairs = set(ids), list(zip(ids, references, strict=False))
    if len(ids) == len(references) and all(a == b or b not in known_ids for a, b in pairs):
        return [
            {"drugcharacterization": role, "is_paired_by_order": drug_id != reference}
            for role, (drug_id, reference) in zip(roles, pairs, strict=True)
        ]
    roles_by_id = defaultdict(set)
    for reference, role in zip(references, roles, strict=True):
        roles_by_id[reference].add(role or "")
    # Several roles join into no valid code, and so are counted as unparsed.
    return [{"drugcharacterization": " ".join(roles_by_id[drug_id])} for drug_id in ids]


def _translate_drug(drug: Element) -> XmlRecord:
    details = _CodedElements(drug, "outboundRelationship2/observation")
    substances = _list_values(drug, f"{_PRODUCT}/ingredient/ingredientSubstance/name", None)
    indications = (
        _get_code(indication) or _get_text(indication, "value/originalText")
        for indication in _CodedElements(drug, "inboundRelationship/observation")["19"]
    )
    # G.k.9.i.4 has a value for each reaction. The lowest code is the most informative.
    rechallenge = min(filter(None, map(_get_code, details["31"])), default=None)
    return {
        "medicinalproduct": _get_text(drug, f"{_PRODUCT}/name"),
        "activesubstance": [{"activesubstancename": name} for name in substances],
        "drugindication": "; ".join(dict.fromkeys(filter(None, indications))),
        "actiondrug": _get_code(drug, "inboundRelationship/act/code"),
        "drugrecurreadministration": rechallenge,
        "is_blinded": _get_value(details.get_first("6"), "value") == "true",
    }


def _translate_dosage(dosage: Element) -> XmlRecord:
    def get_quantity(attribute: str, *paths: str) -> str | None:
        return _get_first(_get_value(dosage, path, attribute) for path in paths)

    dose = ("doseQuantity", "doseQuantity/center", "doseCheckQuantity/numerator")
    period = ("effectiveTime/comp/period", "effectiveTime/period")
    # R2's list of routes has this OID. A code of any other list needs its name.
    is_ich_route = _get_value(dosage, "routeCode", "codeSystem") == f"{_ICH_OID}1.14"
    code, name = _get_code(dosage, "routeCode"), _get_value(dosage, "routeCode", "displayName")
    route_text = name or _get_text(dosage, "routeCode/originalText")
    return {
        "drugstartdate": _get_date(dosage, "low"),
        "drugenddate": _get_date(dosage, "high"),
        "drugdosagetext": _get_text(dosage, "text"),
        "drugstructuredosagenumb": get_quantity("value", *dose),
        "drugstructuredosageunit": get_quantity("unit", *dose),
        "drugintervaldosageunitnumb": get_quantity("value", *period),
        "drugintervaldosagedefinition": get_quantity("unit", *period),
        "drugadministrationroute": (code if is_ich_route else None) or route_text or code,
    }
