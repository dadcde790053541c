"""Maps the names of countries to ISO 3166 two-letter codes."""

import re
import unicodedata
from functools import cache

from noxsift.io.normalize import normalize_identifier

# Short and former names that ISO's list lacks.
_ALIASES = {
    "BN": ["Brunei"],
    "CD": ["Zaire"],
    "CI": ["Ivory Coast"],
    "CV": ["Cape Verde"],
    "GB": ["Great Britain"],
    "LY": ["Libyan Arab Jamahiriya"],
    "MK": ["Macedonia", "Former Yugoslav Republic of Macedonia"],
    "MO": ["Macau"],
    "PS": ["Palestine", "Occupied Palestinian Territory"],
    "RU": ["Russia"],
    "SZ": ["Swaziland"],
    "TR": ["Turkey"],
    "TW": ["Republic of China"],
    "VA": ["Vatican City State", "Holy See"],
}
_UNKNOWN = ("countrynotspecified", "unknown", "unk")
_STATE_FORMS = {"republic", "commonwealth"}
_LOCAL_NAME = re.compile(r"\(local name.*", re.IGNORECASE)


def standardize_country(text: str) -> str | None:
    """Return the code of the country `text`, or else `text` in upper case.

    >>> [*map(standardize_country, ["IRAN (ISLAMIC REPUBLIC OF)", "SLOVAKIA (Slovak Republic)"])]
    ['IR', 'SK']
    >>> [*map(standardize_country, ["CROATIA (local name: Hrvatska)", "Congo (Kinshasa)"])]
    ['HR', 'CONGO (KINSHASA)']
    """
    key = normalize_identifier(text)
    if key in _UNKNOWN or not any(map(str.isalnum, key)):
        return None
    if len(key) <= 2:
        return "GB" if key == "uk" else text.upper()
    codes, name = _load_codes(), _LOCAL_NAME.sub("", text)
    # After a bracket or comma comes a part of the name, or another name of the same country.
    parts = [words for words in map(_split_words, re.split("[(,]", name)) if words - _STATE_FORMS]
    first, *others = {codes.get(words) for words in parts} or {None}
    return codes.get(_split_words(name)) or (None if others else first) or text.upper()


def _split_words(name: str) -> frozenset[str]:
    """The order of the words varies, as in `Korea, Republic of`."""
    letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name.casefold()))
    words = frozenset(re.findall(r"\w+", letters))
    return words - {"the", "of", "and"} or words


@cache
def _load_codes() -> dict[frozenset[str], str]:
    import pycountry

    fields = ("alpha_3", "numeric", "name", "official_name", "common_name")
    codes = {_split_words(name): code for code, names in _ALIASES.items() for name in names}
    for country in pycountry.countries:
        names = (value for field, value in country if field in fields)
        codes |= dict.fromkeys(map(_split_words, names), country.alpha_2)
    return codes
