import polars as pl
import pytest

from noxsift.vocabulary.events.groups import TermGroup
from noxsift.vocabulary.events.non_reactions import find_non_reactions
from noxsift.vocabulary.events.terms import EventTerms
from noxsift.vocabulary.events.wording import match_indications

NON_REACTIONS = """Off label use; Barium enema; Troponin normal; TROPONIN T; Drug ineffective;
Product dose omission issue; Wrong product administered; Accidental exposure to product; Overdose;
Intercepted product dispensing error; Device breakage; Needle issue; No adverse event; Lipase;
Hepatectomy; Knee arthroplasty; Spinal fusion surgery; Hospitalisation; Hospitalization; Biopsy;
SARS-CoV-2 test negative; Blood sodium; Mammogram; Platelet count; Wheelchair user"""
REACTIONS = """Troponin increased; Normal pressure hydrocephalus; Serum sickness; Blood blister;
Inappropriate antidiuretic hormone secretion; Electrocardiogram QT prolonged; Blood urine present;
Lung infiltration; Head titubation; Onychomadesis; Injection site pain; Device related infection;
Transplant rejection; Transfusion reaction; Triple negative breast cancer; Drug interaction; Death;
Drug level above therapeutic; Unintended pregnancy; Ectopic pregnancy; Premature delivery; Anosmia;
Medication overuse headache; Kidney disease; Biopsy liver abnormal; Pathological gambling; Fall"""


@pytest.mark.parametrize(("text", "expected"), [(NON_REACTIONS, True), (REACTIONS, False)])
def test_non_reactions_are_recognised_by_wording(text, expected):
    names = [name.strip() for name in text.split(";")]
    mask = find_non_reactions(EventTerms(names))
    assert [name for name, value in zip(names, mask, strict=True) if value != expected] == []


def test_meddra_classes_take_precedence_over_wording():
    classes = {
        "Surgical and medical procedures": {"cast removed by saw"},
        "Nervous system disorders": {"odd tremor test"},
        "Investigations": {"tryptophan", "tryptophan increased", "cardiac murmur", "lipase normal"},
    }
    groups = [TermGroup(name, "soc", terms) for name, terms in classes.items()]
    names = sorted(set.union(*classes.values()))
    mask = find_non_reactions(EventTerms(names, groups))
    assert pl.Series(names).filter(mask).to_list() == [
        "cast removed by saw",
        "lipase normal",
        "tryptophan",
    ]


TERMS = """Nausea; Vomiting; Pain; Back pain; Depression; Respiratory depression; Hypertension;
Pulmonary hypertension; Multiple sclerosis relapse; Diarrhoea; Blood glucose increased; Seizure;
Malignant neoplasm progression; Breast cancer metastatic; Crohn's disease; Hypoglycaemia"""


@pytest.mark.parametrize(
    ("indication", "expected"),
    [
        ("Prophylaxis of nausea and vomiting", {"Nausea", "Vomiting"}),
        ("Antiemetic supportive care", {"Nausea", "Vomiting"}),
        ("Pain management", {"Pain"}),
        ("Chronic back pain", {"Pain", "Back pain"}),
        ("Major depression", {"Depression"}),
        ("Respiratory depression", {"Respiratory depression"}),
        ("Pulmonary arterial hypertension", {"Pulmonary hypertension"}),
        ("Relapsing-remitting multiple sclerosis", {"Multiple sclerosis relapse"}),
        ("diarrhea; CROHN^S DISEASE", {"Diarrhoea", "Crohn's disease"}),
        ("Back injury; Neck pain", {"Pain"}),
        ("Type 2 diabetes mellitus", {"Blood glucose increased"}),
        ("Diabetes insipidus", set()),
        ("Epilepsy", {"Seizure"}),
        ("Breast cancer", {"Breast cancer metastatic", "Malignant neoplasm progression"}),
        ("Prophylaxis", set()),
    ],
)
def test_indication_matches_the_terms_that_it_names_or_implies(indication, expected):
    names = [name.strip() for name in TERMS.split(";")]
    matches = match_indications(pl.Series([indication]), EventTerms(names))
    assert {names[term] for term in matches["term"]} == expected
