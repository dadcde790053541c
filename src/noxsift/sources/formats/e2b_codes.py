"""E2B's code lists. Where R2 and R3 code a value differently, a list has both codes."""

from noxsift.store.partition import ACTION_DTYPE, CHALLENGE_DTYPE, EVENT_OUTCOME_DTYPE

SERIOUSNESS_CRITERIA = {
    "death": ("seriousnessdeath", "34"),
    "life_threatening": ("seriousnesslifethreatening", "21"),
    "hospitalised": ("seriousnesshospitalization", "33"),
    "disability": ("seriousnessdisabling", "35"),
    "congenital_anomaly": ("seriousnesscongenitalanomali", "12"),
    "other_serious": ("seriousnessother", "26"),
}
"""For each column of the store, R2's tag and the code of R3's observation."""


def _enumerate_codes(names: str, start: int = 1, width: int = 1) -> dict[str, str]:
    return {f"{code:0{width}}": name for code, name in enumerate(names.split(", "), start)}


FLAGS = {"1": True, "2": False}
SEXES = {"1": "male", "2": "female", "0": None, "9": None}
QUALIFICATIONS = {code: code for code in "12345"}
"""`standardize_reporters` names them."""
REPORT_TYPES = _enumerate_codes("spontaneous, study, other") | {"4": None}
FDA_REPORT_TYPES = _enumerate_codes("EXP, PER, DIR, 5DAY, 30DAY")
AGE_GROUPS = _enumerate_codes("foetus, neonate, infant, child, adolescent, adult, elderly", 0)
AGE_UNITS = _enumerate_codes("DEC, YR, MON, WK, DY, HR, MIN, SEC", 800)
AGE_UNITS |= {"10.a": "DEC", "{decade}": "DEC", "a": "YR", "mo": "MON", "wk": "WK", "d": "DY"}
AGE_UNITS |= {"h": "HR", "min": "MIN", "s": "SEC"}

EVENT_OUTCOMES = dict(zip("123456", EVENT_OUTCOME_DTYPE.categories, strict=True)) | {"0": "unknown"}
ACTIONS = dict(zip("123456", ACTION_DTYPE.categories, strict=True))
ACTIONS |= {"0": "unknown", "9": "not applicable"}
# openFDA documents a dechallenge of 3 as "does not apply", but FDA's files have it exactly where
# the action is unknown, and have 4 where the action is not applicable.
CHALLENGES = dict(zip("1234", CHALLENGE_DTYPE.categories, strict=True))

# R2's codes of units, with the UCUM symbols that R3 uses.
UNITS = _enumerate_codes(
    "kg, g, mg, ug, ng, pg, mg/kg, ug/kg, mg/m2, ug/m2, L, mL, uL, Bq, GBq, MBq, kBq, Ci, mCi, "
    "uCi, nCi, mol, mmol, umol, [iU], k[iU], M[iU], [iU]/kg, meq, %, [drp], {DF}",
    width=3,
)
UNITS |= _enumerate_codes("a, mo, wk, d, h, min, s", 801)
UNITS |= _enumerate_codes("{trimester}, {cyclical}, {asnecessary}, {total}", 810)
ROUTES = _enumerate_codes(
    "Auricular (otic), Buccal, Cutaneous, Dental, Endocervical, Endosinusial, Endotracheal, "
    "Epidural, Extra-amniotic, Hemodialysis, Intra corpus cavernosum, Intra-amniotic, "
    "Intra-arterial, Intra-articular, Intra-uterine, Intracardiac, Intracavernous, Intracerebral, "
    "Intracervical, Intracisternal, Intracorneal, Intracoronary, Intradermal, "
    "Intradiscal (intraspinal), Intrahepatic, Intralesional, Intralymphatic, "
    "Intramedullar (bone marrow), Intrameningeal, Intramuscular, Intraocular, Intrapericardial, "
    "Intraperitoneal, Intrapleural, Intrasynovial, Intratumor, Intrathecal, Intrathoracic, "
    "Intratracheal, Intravenous bolus, Intravenous drip, Intravenous (not otherwise specified), "
    "Intravesical, Iontophoresis, Nasal, Occlusive dressing technique, Ophthalmic, Oral, "
    "Oropharyngeal, Other, Parenteral, Periarticular, Perineural, Rectal, "
    "Respiratory (inhalation), Retrobulbar, Subconjunctival, Subcutaneous, Subdermal, Sublingual, "
    "Topical, Transdermal, Transmammary, Transplacental, Unknown, Urethral, Vaginal",
    width=3,
)
