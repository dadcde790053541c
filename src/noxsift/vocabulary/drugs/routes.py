"""Routes of administration, and the ATC codes that each of them rules out."""

import re
from collections.abc import Sequence
from enum import IntEnum, auto
from functools import cache

ROUTE_HEADERS: tuple[str, ...] = ("route", "route_of_administration", "administration_route")
ROUTE_HEADERS += ("drug_route", "drugadministrationroute", "routeadmin_eng", "applikationsweg")
ROUTE_HEADERS += ("voie", "voie_d'administration", "vía", "vía_de_administración")


class Route(IntEnum):
    """The routes that ATC distinguishes."""

    UNKNOWN = 0
    ORAL = auto()
    PARENTERAL = auto()
    RECTAL = auto()
    OROMUCOSAL = auto()
    CUTANEOUS = auto()
    OPHTHALMIC = auto()
    AURICULAR = auto()
    NASAL = auto()
    INHALED = auto()
    VAGINAL = auto()


# For each route: its E2B(R2) codes, its whole names, and the starts of its words. First match wins.
_ROUTE_NAMES = {
    Route.OPHTHALMIC: (
        "21 31 47 56 57",
        "eye|eyes|点眼|眼内",
        "oph?th?alm|oftalm|ocular|okular|intra ?(ocular|vitre|cornea|camera)|retrobulbar|"
        "(su[bn])?conjunctiv|eye (drop|oint)",
    ),
    Route.AURICULAR: ("1", "ear|点耳|耳内", "auricul|otic|ear drop"),
    Route.NASAL: ("6 45", "点鼻|鼻", "(intra ?)?nasal|endosinus"),
    Route.INHALED: ("7 39 55", "inh|吸入", "inhal|respirator|nebuli|(endo|intra) ?trache"),
    Route.VAGINAL: ("5 15 19 67", "pv|膣内", "(intra ?)?(vagin|uterin)|(endo|intra) ?cervic"),
    Route.OROMUCOSAL: ("2 4 49", "口腔内", "bucc?al|dental|oromucos|orophar|gingival"),
    Route.RECTAL: ("54", "pr|直腸", "re[ck]tal"),
    Route.CUTANEOUS: (
        "3 44 46 61 62",
        "top|td|skin|経皮|外用|局所",
        "topi(c|qu|sch)|(?<!sub )(?<!sous )[ck]utan|trans ?derm|dermal|occlusive|iontophor",
    ),
    Route.PARENTERAL: (
        "8 13 14 16 22 23 24 28 29 30 33 35 37 40 41 42 51 52 53 58 59",
        "i ?v|i ?m|s ?c|sq|id|syr|jet|静脈内.*|筋肉内|皮下|皮内|動脈内|髄腔内",
        "intra ?(ven|vein|musc|musk|arter|artic|cardi|coron|derm|disc|medull|mening|periton|"
        "synov|thec)|(sub|sous) ?([ck]ut|derm)|parenter|inject|infusion|epidural|peri(artic|neur)",
    ),
    Route.ORAL: (
        "48 60",
        "p ?o|sl|経口|舌下",
        "oral|per ?os|peroral|by mouth|sublingual|enteral|feeding tube|nasogastr|gastrostom",
    ),
}
_SYSTEMIC_ROUTES = {Route.ORAL, Route.PARENTERAL, Route.RECTAL, Route.OROMUCOSAL}
_EXTERNAL_ROUTES = {Route.CUTANEOUS, Route.OPHTHALMIC, Route.AURICULAR, Route.VAGINAL}
_LOCAL_CLASS_ROUTES = {
    "A01|R02": {Route.OROMUCOSAL},
    "A07[AE]": {Route.ORAL, Route.RECTAL},
    "B05X": {Route.PARENTERAL},
    "C05A": {Route.RECTAL},
    "B02BC|B05C|C05B|D(?!(01|02|05|10)B)|M02": {Route.CUTANEOUS},
    "G01|G02B|G02CC": {Route.VAGINAL},
    "R01A": {Route.NASAL},
    "R03[AB]": {Route.INHALED},
    "S01": {Route.OPHTHALMIC},
    "S02": {Route.AURICULAR},
    "S03": {Route.OPHTHALMIC, Route.AURICULAR},
}
# ATC defines these classes by systemic use, and has others for external use of the same drugs.
_SYSTEMIC_ONLY_CLASS = re.compile("D(01|02|05|10)B|H02|J0[1-5]|M01|R01B|R03[CD]|R06")
_RESIDUAL_CLASS = re.compile("V|C01E|....X")
_LOCAL_ANESTHETICS = "N01B"


def parse_route(text: str | None) -> Route:
    """Parse a route's name, abbreviation or E2B(R2) code. Several different routes are unknown.

    >>> [parse_route(text).name for text in ("Topical", "048", "i.v.", "Other", "oral/topical")]
    ['CUTANEOUS', 'ORAL', 'PARENTERAL', 'UNKNOWN', 'UNKNOWN']
    """
    parts = re.split(r"[;,/|+]| and | or ", (text or "").lower().removesuffix(".0"))
    routes = {_parse_single_route(re.sub(r"[\W_]+", " ", part).strip()) for part in parts}
    return routes.pop() if len(routes) == 1 else Route.UNKNOWN


def select_codes(codes: Sequence[str], route: Route) -> list[str]:
    """Return those of an ingredient's ATC `codes` that `route` does not rule out.

    >>> select_codes(["M01AE01", "M02AA13"], Route.CUTANEOUS)
    ['M02AA13']
    >>> select_codes(["N02AB03"], Route.CUTANEOUS), select_codes(["M01AE01"], Route.CUTANEOUS)
    (['N02AB03'], [])
    """
    if route is Route.UNKNOWN:
        return list(codes)
    if matches := [code for code in codes if _fits_route(code, route)]:
        return matches
    # No code is specific to the route: a fentanyl patch is an opioid, and a misreported route does
    # not remove latanoprost from its only class.
    if route in _EXTERNAL_ROUTES:
        codes = [code for code in codes if not _SYSTEMIC_ONLY_CLASS.match(code)]
    return [code for code in codes if not _get_local_routes(code)] or list(codes)


def rank_code(code: str) -> tuple[bool, bool]:
    """Return whether `code` is for local use, and whether its class is a residual one ("other").

    Of an ingredient's codes, those of the lowest rank are its usual use.
    """
    is_local = bool(_get_local_routes(code)) and not code.startswith("R03")
    return is_local, bool(_RESIDUAL_CLASS.match(code))


def _parse_single_route(text: str) -> Route:
    for route, (codes, names, word_starts) in _ROUTE_NAMES.items():
        if text.lstrip("0") in codes.split() or re.search(rf"^({names})$|\b({word_starts})", text):
            return route
    return Route.UNKNOWN


def _fits_route(code: str, route: Route) -> bool:
    if code.startswith(_LOCAL_ANESTHETICS):
        return route is not Route.ORAL
    return route in (_get_local_routes(code) or _SYSTEMIC_ROUTES)


@cache
def _get_local_routes(code: str) -> set[Route] | None:
    matches = (routes for prefix, routes in _LOCAL_CLASS_ROUTES.items() if re.match(prefix, code))
    return next(matches, None)
