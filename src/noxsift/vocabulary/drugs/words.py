"""The words of a drug name that identify no ingredient: forms, makers, salts and class names."""

import re
from collections.abc import Iterator
from importlib.resources import files


def iter_entries(file_name: str) -> Iterator[tuple[str, str]]:
    """Yield the two sides of each `left: right` line of a data file. Indented lines continue it."""
    text = files(__package__).joinpath(file_name).read_text(encoding="utf-8")
    for line in text.replace("\n    ", " ").splitlines():
        if line and not line.startswith("#"):
            left, _, right = line.partition(": ")
            yield left, right


_WORDS = {name: frozenset(words.split()) for name, words in iter_entries("words.txt")}
FORMS, MAKERS, MAKER_PREFIXES = _WORDS["forms"], _WORDS["makers"], _WORDS["maker prefixes"]
DESCRIPTORS, CATIONS, AMBIGUOUS = _WORDS["descriptors"], _WORDS["cations"], _WORDS["ambiguous"]
QUALIFIERS = FORMS | MAKERS
IONS = _WORDS["ions"] | CATIONS
_MULTIPLIERS = {"", *_WORDS["multipliers"]}
SOLVATES = _WORDS["solvates"] | {f"{prefix}hydrate" for prefix in _MULTIPLIERS}
SALTS = SOLVATES | {prefix + salt for salt in _WORDS["salts"] for prefix in _MULTIPLIERS}

_CLASS_NAMES = """
    analgesic, antacid, antiarrhythmic, antibiotic, anticoagulant, anticonvulsant, antidepressant,
    antidiabetic, antiemetic, antiepileptic, antifungal, antihistamine, antihypertensive,
    antiplatelet, antipsychotic, antiviral, ace inhibitor, benzodiazepine, beta blocker,
    blood pressure, blood thinner, calcium channel blocker, chemotherapy, contraceptive,
    corticosteroid, cytostatic, diuretic, electrolyte, glucocorticoid, herbal, homeopathic, hormone,
    hypnotic, immunoglobulin, immunosuppressant, laxative, mineral, multivitamin, neuroleptic,
    nsaid, nsar, opiate, opioid, pain, painkiller, pain killer, ppi, proton pump inhibitor,
    sedative, sleeping, ssri, statin, steroid, dietary, food, vitamin, analgetikum, antibiotikum,
    analgetika, antibiotika, schmerzmittel, schlafmittel, unbekannt
"""
# Words without information, as in "unknown antibiotic", "pain medication", "other".
_STOP_WORDS = re.compile(
    r"\b(?:unknown|unk|unspecified|specified|not|nos|other|all|various|some|oral|active"
    r"|(?:drug|medication|medicine|med|tablet|pill|product|supplement|agent|ingredient|drop)s?"
    r"|therapy|therapeutic|remedy|eye|inhaler|infusion|cream|ointment)\b"
)
_CLASS_SUFFIX = re.compile(r"\b(?:agents|inhibitors|(?:ant)?agonists|blockers|derivatives)(?:,|$)")
_CLASS_KEYS = frozenset(re.sub(r"\s", "", name) for name in _CLASS_NAMES.split(","))


def is_unspecific(name: str) -> bool:
    """Return whether `name` denotes a class of drugs, or no drug, instead of one substance.

    >>> [is_unspecific(n) for n in ("NSAIDs", "Beta-blocker (unknown)", "other", "Vitamin D")]
    [True, True, True, False]
    """
    if _CLASS_SUFFIX.search(name.casefold()):
        return True
    key = re.sub(r"[\W_]", "", _STOP_WORDS.sub("", name.casefold()))
    return not key or key in _CLASS_KEYS or key.removesuffix("s") in _CLASS_KEYS
