"""Recognises the terms that name no reaction, by MedDRA's naming conventions and hierarchy."""

import re

import numpy as np
import polars as pl

from noxsift.core.arrays import Bools
from noxsift.io.normalize import normalize_names
from noxsift.vocabulary.events.terms import EventTerms
from noxsift.vocabulary.events.wording import build_word_pattern

_PRODUCT = r"(?:product|device|drug|dose|dosage|medication|vaccine|vaccination|needle|syringe)s?"
_PRODUCT_USE = build_word_pattern(
    rf"""off.label misuse diversion (?:over|under)dose errors?$ ^intercepted counterfeit tampering
    (?:non.?)?compliance$ ^products? ^(?:suspected|recalled|expired|poor_quality)_{_PRODUCT}
    ^(?:wrong|incorrect|incomplete_course|extra_dose|contraindicat\w+|duplicate) ^self.medication
    ^inappropriate_(?:schedule|release) administered$ administered_(?:at|to|in) prescribed$
    (?:{_PRODUCT}|system|manufacturing|packaging|label|quality|insurance)_.*(?:issue|complaint)$
    {_PRODUCT}_(?:omission|confusion|substitution|incompatibility) not_performed$ single.use
    ^(?:\w+_)?exposure ^(?:accidental|intentional)_(?:product|device|removal|dose) unapproved
    ^circumstance_or ^(?:device|drug_delivery_system)_.*(?:malfunction|failure|breakage|leakage)
    ^device_(?:defective|difficult|occlusion|use|kink|dislocation|expulsion|damage|alarm|loosening)
    ^no_adverse ineffective ^(?:vaccination|treatment|therapy)_(?:failure|delayed) non.?responder
    partial_responder ^(?:no|loss_of|lack_of)_(?:therapeutic|drug|effect|efficacy)
    ^(?:drug|therapeutic)_.*(?:effect|response)_(?:decreased|delayed|incomplete|shortened|less)"""
)
_PROCEDURE = build_word_pattern(
    r"""\w+(?:ectomy|[os]tomy|plasty|pexy|rrhaphy|[io]desis|centesis|tripsy|pheresis|therapy)
    \w*surgery operation procedure therapy treatment prophylaxis transplant transfusion graft
    implant(?:ation)? insertion removal replacement repair excision resection drainage amputation
    ablation bypass catheteri[sz]ation (?:in|ex)tubation \w*dialysis ha?emo\w*filtration
    resuscitation cardioversion hospitali[sz]ation immuni[sz]ation vaccination supplementation
    nutrition care management extraction debridement placement revision ligation anastomosis
    reconstruction rehabilitation lavage irrigation enema sterili[sz]ation contraception curettage
    cauteri[sz]ation detoxification restoration immobili[sz]ation application oxygenation autopsy
    exploration mechanical_ventilation ca?esarean_section therapeutic_embolisation
    therapy_(?:cessation|changed?|interrupted|naive)
    (?:catheterisation|aspiration)_(?:cardiac|joint|bone_marrow)"""
)
_TEST = build_word_pattern(
    r"""\w+(?:gram|graphy|scopy|metry|phoresis) tests? scan x.ray biopsy culture examination count
    analysis serology cytology imaging measurement monitoring investigation evaluation antibody
    antigen puncture screen ratio level rate index gap percentage study studies negative
    \w{2,}(?:[a-z&&[^eh]]|[a-z&&[^rsl]]e)ase enzymes \w*(?:globin|globulin|albumin) ha?ematocrit
    hormone troponin(?:_[it])? cholesterol glucose ferritin creatinine protein(?:_total)? dimer
    ^vitamin_\w+ ^(?:body_temperature|weight|oxygen_saturation) (?:prothrombin|bleeding)_time"""
)
_TEST_PREFIX = build_word_pattern(
    r"""blood serum csf biopsy culture x.ray scan ultrasound barium smear
    (?:angio|arterio|veno|echocardio)gram \w+scopy (?:nuclear_)?magnetic_resonance
    computeri[sz]ed_tomogram"""
)
_CIRCUMSTANCE = build_word_pattern(
    r"""user wearer ^(?:normal|live)_(?:newborn|birth|delivery|labour) ^pregnancy ^delivery
    ^victim_of_.* ^refusal_of_.* (?:economic|social|family|marital|legal)_problem ^death_of_.*
    ^(?:unemployment|bereavement|homeless|bankruptcy|elderly|breast_feeding|theft|bed_rest)
    ^loss_of_employment ^(?:alcohol|substance)_use ^unevaluable_event ^inability_to_afford_.*"""
)
_FINDING = build_word_pattern(
    r"""abnormal\w* \w*creased positive present absent prolonged shortened elevat\w+ depress\w+ high
    low raised reduced impaired irregular fluctuation altered inversion \w+detectable immeasurable
    inadequate\w* identified above below false
    \w+(?:itis|osis|pathy|ae?mia|oma|algia|rrhage|penia) syndrome disease disorder cancer pain
    infect\w+ reaction complications? injury rejection toxicity site following due_to induced
    related associated post after traumatic sickness blister defect loss
    ^blood_(?:urine$|in) bloody dissatisfaction myoclonus impaction allergy dependence balance
    a?symmetry delusion"""
)
"""The words that make a test, procedure or circumstance a finding or a diagnosis."""

_NON_REACTION_GROUPS = re.compile(
    r"surgical and medical procedures|social circumstances|product issues|medication errors.*"
    r"|off label uses.*|overdoses and underdoses.*",
    re.IGNORECASE,
)
_MIXED_CLASSES = ("investigations", "general disorders", "injury, poisoning", "pregnancy, puerp")
"""The system organ classes that hold both reactions and other terms."""
_RESULT_SUFFIX = r" (?:normal|abnormal|increased|decreased|positive|negative)$"


def find_non_reactions(terms: EventTerms) -> Bools:
    """Return the mask of the terms that name a use, fault, procedure, circumstance or mere test.

    >>> find_non_reactions(EventTerms(["Troponin", "Troponin normal", "Troponin increased"]))
    array([ True,  True, False])
    """
    keys = normalize_names(pl.Series(terms.names, dtype=pl.String))
    has = keys.str.contains
    is_neutral = has(f"^{_TEST_PREFIX}|(?:{_TEST}|{_PROCEDURE}|{_CIRCUMSTANCE})$")
    mask = has(f"{_PRODUCT_USE}|. normal$") | (is_neutral & ~has(_FINDING))
    disorders, non_reactions = set[str](), set[str]()
    for group in terms.groups:
        name = group.name.lower()
        if group.level in ("soc", "hlgt") and _NON_REACTION_GROUPS.fullmatch(name):
            non_reactions |= group.narrow
        elif group.level == "soc" and not name.startswith(_MIXED_CLASSES):
            disorders |= group.narrow
        elif group.level == "soc" and name == "investigations":
            # MedDRA has a term for a test itself beside those for its results.
            results = {key for key in group.narrow if re.search(_RESULT_SUFFIX, key)}
            non_reactions |= {re.sub(_RESULT_SUFFIX, "", key) for key in results} & group.narrow
    mask = (mask & ~keys.is_in(disorders)) | keys.is_in(non_reactions)
    return np.asarray(mask.to_numpy())
