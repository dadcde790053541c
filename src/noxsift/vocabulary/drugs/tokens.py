"""Splits a drug name into tokens, without its dose, accents and other differences of typing."""

import re
import unicodedata

from noxsift.vocabulary.drugs.words import QUALIFIERS

MAX_NAME_LENGTH = 600
PUNCTUATION = " .,;:-/*?\"'"
VACCINE = re.compile(r"vaccin|vacuna|impfstoff", re.IGNORECASE)
"""A maker or a number is part of a vaccine's identity."""

_NUMBER = r"(?:\d++(?:[.,]\d++| 000\b)*+|(?<![\w.])\.\d++|[½¼¾])"
_UNIT = (
    r"(?:mgs?|mcg|[µμu]g|ng|gm?|gr|grams?|(?:milli|micro|mi[kc]ro)gramm?[es]*|kg|m?l|cc|mmol|meq"
    r"|[mg]bq|mci|i\.?[ue]\.?|u\.?i\.?|miu|mio\.? ?i\.?[ue]\.?|units?|unt|u|%|percent|hr?s?|hours?"
    r"|trpf\.?|tropfen|btl\.?|beutel|hub|puffs?|мг|мкг|г|мл|ме|ед)"
)
_DENOMINATOR = rf"(?:{_UNIT}|m2|d|day|dose|act(?:uation)?|spray|ae[md]|eam|md|vial|amp|сут)"
_PER = rf"(?: ?(?:/|per ) ?(?:{_NUMBER} ?)?{_DENOMINATOR})*"
_SCHEDULE_ENTRY = r"(?:\d(?:[.,]\d+|[/⁄]\d)?|[½¼¾]|\d\d)"
_PERIOD = r"(?:daily|day|d|t[äa]gl(?:ich|\.)?|tgl\.?|jour|j|d[ií]a)"
# Such as 5 mg, 5/160 mg, 100 IU/ml, 1:1000, 1-0-½, 2x daily and 4x30.
_DOSE = re.compile(
    r"(?=[\d.½¼¾])(?<![\w-])(?:"
    rf"(?:\d+ ?x ?)?(?:{_NUMBER} ?[/+-] ?)*{_NUMBER} ?{_UNIT}{_PER}"
    rf"(?: ?[/+-] ?{_NUMBER} ?{_UNIT}{_PER})*(?!\w)"
    rf"|{_SCHEDULE_ENTRY}(?: ?[-–] ?{_SCHEDULE_ENTRY}){{2,3}}(?![\w-])"
    rf"|\d ?x ?(?:\d+\b|/? ?{_PERIOD}(?!\w))|\d ?/ ?{_PERIOD}(?!\w)|1: ?\d{{3,}}|\d\d+ t\b(?!-))",
    re.IGNORECASE,
)
# The missing space in Ramipril5mg.
_JOINED_DOSE = re.compile(r"(?:-|(\d))(?<=[^\W\d]{4}.)(?=[\d.,]* ?(?:mg|mcg|мг)\b)", re.IGNORECASE)
# WHODrug's record numbers, and the makers that FAERS puts between carets.
_CATALOGUE_NUMBER = re.compile(r"/ ?\d{6,9} ?/?(?:[A-Z]{3}/)?|\^[^^]*\^")
_DIRECTIONS = re.compile(
    r" (?:z\. ?n\b\.?|zur nacht|b\. ?b(?:ed)?\b\.?|bei bedarf|n(?:\.|ach) ?(?:inr|plan|schema)\b"
    r"|as needed|si besoin|par jour|[àa](?= lib[ée]ration))"
    r"| (?:\d )?single[ -](?:use|dose)\b[^(]*|[ -]1 ?a pharma\b|-(?:12|24) ?h(?:ou)?r\b",
    re.IGNORECASE,
)
_HAS_DOSE = re.compile(r"[\d^½¼¾]")
_EMPTY_BRACKETS = re.compile(r"[(\[][\s,/-]*[)\]]")

_ISOTOPE_LIST = """carbon c 11 13 14, chromium cr 51, cobalt co 57 58 60, copper cu 64 67,
    fluorine f 18, gallium ga 67 68, indium in 111, iodine i 123 124 125 129 131, iron fe 59,
    krypton kr 81, lutetium lu 177, nitrogen n 13, oxygen o 15, phosphorus p 32, radium ra 223,
    rubidium rb 82, samarium sm 153, selenium se 75, strontium sr 89 90, technetium tc 99,
    thallium tl 201, xenon xe 127 129 133, yttrium y 90, actinium ac 225, zirconium zr 89"""
# Iodine 131, I-131 and 131I are all the token i131.
_ISOTOPES = {
    spelling: (element, symbol + mass)
    for element, symbol, *masses in map(str.split, _ISOTOPE_LIST.split(","))
    for mass in masses
    for spelling in ((element, mass), (symbol, mass), (mass, symbol))
}
MASS_NUMBERS = frozenset(word for pair in _ISOTOPES for word in pair if word.isdigit())
_TOKEN = re.compile(r"[^\W\d_]+|\d+(?:\.\d+)*|[(),+]")
_CHARACTERS = str.maketrans("[]{}/\\;&", "()()++++", "'®™")
_CONJUNCTION = re.compile(r"(?<=[ (\[])(?:(?:and|with|w|und|mit|et|avec|y|con) |w/)")
# The full stops of i.v. and a.s.a., the sign of No. 3, and the plural in "steroid(s)".
_SILENT = re.compile(r"\.(?<=\b[a-z]\.)(?=[a-z]\b)|\bno\.? ?(?=\d)|\(s\)$|\bd'")
_BRACKETS_AND_COMMA = frozenset("(),")
_FOLDS = [
    pair.split(">")
    for pair in "y>i ae>e oe>e ce>ze ci>zi qu>k ch>k c>k ph>f th>t rh>r mf>nf".split()  # noqa: SIM905
]
_ENDINGS = {"ure": "id", "uro": "id", "io": "ium"}
_ENDING = re.compile(r"(?:ur[eo]|io|[aeo])$")
_DOUBLE_CONSONANT = re.compile(r"([fklmprst])\1(?=.)")


def strip_dose(name: str) -> str:
    """Remove doses, schedules and catalogue numbers from `name`.

    >>> strip_dose("Ramipril/HCT 2,5/12,5 mg 1-0-½"), strip_dose("Interleukin 2")
    ('Ramipril/HCT', 'Interleukin 2')
    """
    if len(name) > MAX_NAME_LENGTH:
        return name
    stripped = _DIRECTIONS.sub(" ", name)
    if _HAS_DOSE.search(stripped):
        if "/" in stripped or "^" in stripped:
            stripped = _CATALOGUE_NUMBER.sub(" ", stripped)
        stripped = _DOSE.sub(" ", _JOINED_DOSE.sub(r" \1", stripped))
    if stripped == name:
        return name.rstrip(". ") or name
    return " ".join(_EMPTY_BRACKETS.sub(" ", stripped).split()).strip(PUNCTUATION) or name


def strip_qualifiers(name: str) -> str:
    """Remove the forms and makers that end `name`, unless it has no other word.

    >>> strip_qualifiers("Zorbex-ratiopharm Tabletten"), strip_qualifiers("Eye drops")
    ('Zorbex', 'Eye drops')
    """
    head = "" if VACCINE.search(name) else name
    while head:
        index = max(head.rfind(" "), head.rfind("-"))
        word = _remove_accents(head[index + 1 :].lower()).replace(".", "")
        # A short word can tell two unknown products apart, as in Zorbex A and Zorbex ES.
        if word not in QUALIFIERS or (len(word) < 3 and "." not in head[index + 1 :]):
            return head
        head = head[: max(index, 0)].rstrip(PUNCTUATION)
    return name


def tokenize(name: str) -> list[str]:
    """Split a lower-case `name` into words, numbers, brackets, commas and + for any conjunction.

    >>> tokenize("théophylline i.v. and iodide [i-131]")
    ['theophylline', 'iv', '+', 'iodide', '(', 'i131', ')']
    """
    name = _CONJUNCTION.sub(" + ", _remove_accents(name))
    if name.replace(" ", "").isalpha():
        return name.split()
    tokens = _TOKEN.findall(_SILENT.sub("", name).translate(_CHARACTERS))
    return tokens if MASS_NUMBERS.isdisjoint(tokens) else _merge_isotopes(tokens)


def make_key(name: str) -> str:
    """Return the key of a lower-case `name` in the lexicon.

    >>> make_key("vitamin b-12"), make_key("vitamin (b12)")
    ('vitamin b 12', 'vitamin b 12')
    """
    return join_tokens(tokenize(name))


def join_tokens(tokens: list[str]) -> str:
    return " ".join([token for token in tokens if token not in _BRACKETS_AND_COMMA])


def fold_spelling(word: str) -> str:
    """Remove the regular differences between English, German, French and Spanish spellings.

    >>> {fold_spelling(word) for word in ("theophylline", "theophyllin", "teofilina")}
    {'teofilin'}
    """
    for old, new in _FOLDS:
        if old in word:
            word = word.replace(old, new)
    if match := _ENDING.search(word, len(word) - 3):
        word = word[: match.start()] + _ENDINGS.get(match[0], "")
    if word.startswith(("esp", "est")):
        word = word[1:]
    return _DOUBLE_CONSONANT.sub(r"\1", word) if _DOUBLE_CONSONANT.search(word) else word


def _remove_accents(text: str) -> str:
    if text.isascii():
        return text
    return re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", text))


def _merge_isotopes(tokens: list[str]) -> list[str]:
    """Replace each isotope, and its element's name if that precedes it, by one token."""
    merged: list[str] = []
    for token in tokens:
        if token == "m" and merged and merged[-1].strip("0123456789") in ("tc", "kr", ""):
            continue
        if isotope := _ISOTOPES.get((merged[-1] if merged else "", token)):
            element, token = isotope
            merged.pop()
            if merged[-2:] == [element, "("] or merged[-1:] == [element]:
                merged.pop(-1 if merged[-1] == element else -2)
        merged.append(token)
    return merged
