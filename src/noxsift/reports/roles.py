"""The role of a drug in a report, under one set of names for every source."""

from collections.abc import Iterable

import polars as pl

from noxsift.core.errors import InputError
from noxsift.io.normalize import normalize_identifier

PRIMARY_SUSPECT = "primary_suspect"
SUSPECT_ROLES = (PRIMARY_SUSPECT, "suspect", "interacting")
"""`suspect` is a secondary suspect, or any suspect if the source has no primary ones."""
EXPOSURE_ROLES = (*SUSPECT_ROLES, "concomitant")
NON_EXPOSURE_ROLES = ("not_administered", "treatment")
ROLE_DTYPE = pl.Enum([*EXPOSURE_ROLES, *NON_EXPOSURE_ROLES])

# The digits are E2B's codes.
_SPELLINGS = {
    PRIMARY_SUSPECT: "ps primary primarysuspect primarysuspectdrug",
    "suspect": "ss s 1 suspect suspected suspectdrug secondary secondarysuspect "
    "secondarysuspectdrug verdächtig suspecte sospechoso sospechosa",
    "concomitant": "c 2 concomitant concomitantdrug comedication vaccinegivenonsameday "
    "begleitmedikation begleitend concomitante",
    "interacting": "i 3 interacting interactingdrug interaction",
    "not_administered": "dn 4 notadministered drugnotadministered",
    "treatment": "treatment drugusedtotreatae",
}
_ROLE_BY_KEY = {key: role for role, keys in _SPELLINGS.items() for key in keys.split()}
_MISSING_ROLE_KEYS = {"", "-", "--", "---", "?", "u", "unk", "unknown", "notspecified"}
_ANY_SUSPECT = (PRIMARY_SUSPECT, "suspect")
_ROLE_SETS = {"all": EXPOSURE_ROLES, "suspect": _ANY_SUSPECT, "suspected": _ANY_SUSPECT}


def map_role_spellings(spellings: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """Return the role of each recognised spelling, and the unrecognised spellings."""
    keys = {text: normalize_identifier(text.removesuffix(".0")) for text in spellings}
    roles = {text: _ROLE_BY_KEY[key] for text, key in keys.items() if key in _ROLE_BY_KEY}
    return roles, sorted(
        text for text in keys.keys() - roles if keys[text] not in _MISSING_ROLE_KEYS
    )


def standardize_roles(cells: pl.Series) -> pl.Series:
    """Convert an agency's role codes to `ROLE_DTYPE`. An undocumented code becomes null."""
    roles, _ = map_role_spellings(cells.drop_nulls().unique())
    return cells.replace_strict(roles, default=None, return_dtype=ROLE_DTYPE)


def parse_role_option(values: Iterable[str]) -> tuple[str, ...]:
    """Return the roles that the values of the option `role` denote.

    >>> parse_role_option(["suspect, I"])
    ('primary_suspect', 'suspect', 'interacting')
    """
    roles: set[str] = set()
    for name in (part for value in values for part in value.split(",")):
        key = normalize_identifier(name)
        if key not in _ROLE_SETS and key not in _ROLE_BY_KEY:
            choices = ["suspect", "primary", "secondary", "interacting", "concomitant", "all"]
            text = t"[[role]] must be one of {choices:list}, not {name!r}."
            raise InputError("option_invalid_choice", text)
        roles.update(_ROLE_SETS.get(key) or [_ROLE_BY_KEY[key]])
    return tuple(role for role in ROLE_DTYPE.categories if role in roles)


def format_roles(roles: tuple[str, ...] | None) -> str:
    """Describe the drugs that have `roles`.

    >>> format_roles(SUSPECT_ROLES), format_roles(("suspect",))
    ('suspect and interacting drugs', 'secondary suspect drugs')
    """
    if roles is None:
        return "all drugs (the data give no roles)"
    if roles == EXPOSURE_ROLES:
        return "all drugs taken"
    suspect_label = "suspect" if PRIMARY_SUSPECT in roles else "secondary suspect"
    labels = [
        suspect_label if role == "suspect" else role.replace("_", " ")
        for role in roles
        if role != PRIMARY_SUSPECT or "suspect" not in roles
    ]
    return " and ".join(filter(None, [", ".join(labels[:-1]), labels[-1]])) + " drugs"
