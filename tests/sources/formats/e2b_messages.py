"""Writes one description of a case as E2B(R2), E2B(R3) or openFDA's JSON."""

import json
from xml.sax.saxutils import escape

ICH = "2.16.840.1.113883.3.989.2.1"
R3_CODES = {
    "unit": {"800": "10.a", "801": "a", "802": "mo", "803": "wk", "804": "d", "805": "h"},
    "action": {"5": "0", "6": "9"},
    "outcome": {"6": "0"},
}
DEFAULTS = {"received": "20240105", "updated": "20240105", "drugs": [{}], "reactions": [{}]}
DRUG_DEFAULTS = {"name": "warfarin", "role": "1"}


def build_record(case):
    """Return `case` with E2B(R2)'s tags."""
    case = DEFAULTS | case
    drugs = [
        {
            "medicinalproduct": drug["name"],
            "drugcharacterization": drug["role"],
            "drugindication": drug.get("indication"),
            "drugstartdate": drug.get("start"),
            "drugenddate": drug.get("end"),
            "actiondrug": drug.get("action"),
            **drug.get("tags", {}),
        }
        for drug in (DRUG_DEFAULTS | drug for drug in case["drugs"])
    ]
    reactions = [
        {
            "reactionmeddrallt": reaction.get("code", "10000001"),
            "reactionstartdate": reaction.get("onset"),
            "reactionoutcome": reaction.get("outcome"),
            **reaction.get("tags", {}),
        }
        for reaction in case["reactions"]
    ]
    age, unit = case.get("age", (None, None))
    return {
        "safetyreportid": case["id"],
        "companynumb": case.get("worldwide"),
        "receivedate": case["received"],
        "receiptdate": case["updated"],
        "transmissiondate": case.get("sent"),
        "casenullification": "1" if case.get("nullified") else None,
        "reportduplicate": [{"duplicatenumb": number} for number in case.get("other_ids", [])],
        "linkedreport": [{"linkreportnumb": number} for number in case.get("linked", [])],
        "sender": {"senderorganization": case.get("sender")},
        "patient": {
            "patientonsetage": age,
            "patientonsetageunit": unit,
            "patientbirthdate": case.get("birth"),
            "patientsex": case.get("sex"),
            "reaction": reactions,
            "drug": drugs,
            **case.get("patient_tags", {}),
        },
        **case.get("tags", {}),
    }


def format_element(tag, value):
    if isinstance(value, list):
        return "".join(format_element(tag, item) for item in value)
    if isinstance(value, dict):
        return f"<{tag}>{''.join(map(format_element, value, value.values()))}</{tag}>"
    return "" if value is None else f"<{tag}>{escape(value)}</{tag}>"


def write_r2(path, *cases):
    reports = [build_record(case) for case in cases]
    path.write_text(format_element("ichicsr", {"safetyreport": reports}), encoding="utf-8")
    return path


def write_json(path, *cases, meta=None):
    reports = [build_record(case) for case in cases]
    path.write_text(json.dumps({"meta": meta, "results": reports} if meta else reports))
    return path


def nest_elements(path, content):
    for tag in reversed(path.split("/")):
        content = f"<{tag}>{content}</{tag}>"
    return content


def format_value(tag, attribute, value, extra=""):
    """A missing `value` has a null flavour."""
    setting = 'nullFlavor="UNK"' if value is None else f'{attribute}="{value}"'
    return f"<{tag} {setting} {extra}/>"


def format_coded(path, code, content, system=f"{ICH}.1.19"):
    return nest_elements(path, f'<code code="{code}" codeSystem="{system}"/>{content}')


def format_r3_reaction(reaction):
    outcome = R3_CODES["outcome"].get(reaction.get("outcome"), reaction.get("outcome"))
    content = (
        nest_elements("effectiveTime", format_value("low", "value", reaction.get("onset")))
        + format_value("value", "code", reaction.get("code", "10000001"))
        + format_coded(
            "outboundRelationship2/observation", 27, format_value("value", "code", outcome)
        )
    )
    return format_coded("subjectOf2/observation", 29, content + reaction.get("xml", ""))


def format_r3_product(name):
    return nest_elements("consumable/instanceOfKind/kindOfProduct/name", escape(name))


def format_r3_drug(index, drug):
    dates = format_value("low", "value", drug.get("start"))
    dates += format_value("high", "value", drug.get("end"))
    action = R3_CODES["action"].get(drug.get("action"), drug.get("action"))
    dosage = nest_elements("effectiveTime", dates) + drug.get("dosage_xml", "")
    indication = format_value("value", "code", drug.get("indication"))
    content = (
        f'<id root="drug-{index}"/>{format_r3_product(drug["name"])}'
        + nest_elements("outboundRelationship2/substanceAdministration", dosage)
        + format_coded("inboundRelationship/observation", 19, indication)
        + nest_elements("inboundRelationship/act", format_value("code", "code", action))
    )
    return nest_elements("component/substanceAdministration", content + drug.get("xml", ""))


def format_r3_report(case):
    case = DEFAULTS | case
    drugs = list(enumerate(DRUG_DEFAULTS | drug for drug in case["drugs"]))
    age, unit = case.get("age", (None, None))
    person = format_value("administrativeGenderCode", "code", case.get("sex"))
    person += format_value("birthTime", "value", case.get("birth")) + case.get("person_xml", "")
    age_value = format_value("value", "value", age, f'unit="{R3_CODES["unit"].get(unit, unit)}"')
    drug_elements = "".join(format_r3_drug(index, drug) for index, drug in drugs)
    patient = (
        nest_elements("player1", person)
        + case.get("patient_xml", "")
        + format_coded("subjectOf2/observation", 3, age_value)
        + "".join(map(format_r3_reaction, case["reactions"]))
        + format_coded("subjectOf2/organizer", 4, drug_elements, f"{ICH}.1.20")
    )
    assessment = nest_elements("subject1/primaryRole", patient)
    # In reverse, so that only the ids can pair the roles with the drugs.
    for index, drug in reversed(drugs):
        reference = nest_elements("subject2/productUseReference", f'<id root="drug-{index}"/>')
        role = format_value("value", "code", drug["role"])
        assessment += format_coded("component/causalityAssessment", 20, role + reference)
    report = (
        format_value("id", "extension", case.get("worldwide"), f'root="{ICH}.3.2"')
        + format_value("id", "extension", case["id"], f'root="{ICH}.3.1"')
        + nest_elements("effectiveTime", format_value("low", "value", case["received"]))
        + format_value("availabilityTime", "value", case["updated"])
        + nest_elements("component/adverseEventAssessment", assessment)
        + case.get("xml", "")
    )
    for number in case.get("other_ids", []):
        other_id = f'<id extension="{number}" root="{ICH}.3.3"/>'
        report += nest_elements("subjectOf1/controlActEvent", other_id)
    for number in case.get("linked", []):
        path = "outboundRelationship/relatedInvestigation/subjectOf2/controlActEvent"
        report += nest_elements(path, f'<id extension="{number}" root="{ICH}.3.2"/>')
    if status := "1" if case.get("nullified") else "2" if case.get("amended") else None:
        value = format_value("value", "code", status)
        report += format_coded("subjectOf2/investigationCharacteristic", 3, value, f"{ICH}.1.23")
    content = format_value("effectiveTime", "value", case.get("sent"))
    content += nest_elements("subject/investigationEvent", report)
    return nest_elements("PORR_IN049016UV/controlActProcess", content)


def format_r3_batch(*cases, created="20240401000000"):
    return (
        f'<MCCI_IN200100UV01 xmlns="urn:hl7-org:v3"><creationTime value="{created}"/>'
        f"{''.join(map(format_r3_report, cases))}</MCCI_IN200100UV01>"
    )


def write_r3(path, *cases, created="20240401000000"):
    path.write_text(format_r3_batch(*cases, created=created), encoding="utf-8")
    return path
