"""The common names of drug classes, which ATC spells out or words differently."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class CommonClass(NamedTuple):
    name_pattern: str
    """Matches a name in lower case, without spaces, punctuation, "receptor" or a plural s."""
    code: str
    stem_pattern: str
    """Matches the end of most members' international names. It serves for suggestions only."""

    def find_members(self, names: Iterable[str]) -> list[str]:
        pattern = re.compile(rf"[a-z]*({self.stem_pattern})", re.IGNORECASE)
        return list(filter(pattern.fullmatch, names))


_COMMON_CLASSES = (
    CommonClass("statin|hmgcoa(reductase)?inhibitor", "C10AA", "vastatin"),
    CommonClass("fibrate", "C10AB", "fibrate|fibrozil"),
    CommonClass("glp1(r?a|r?agonist|analog(ue)?)?", "A10BJ", "glutide(?<!teduglutide)|enatide"),
    CommonClass("sglt2(i|inhibitor)?|gliflozin", "A10BK", "gliflozin"),
    CommonClass("dpp(4|iv)(i|inhibitor)?|gliptin", "A10BH", "gliptin"),
    CommonClass("sul(f|ph)onylurea", "A10BB", "gl[iy][a-z]+(?<!t)ide|tolbutamide|chlorpropamide"),
    CommonClass("ppi|protonpumpinhibitor", "A02BC", "prazole(?<!piprazole)"),
    CommonClass("h2(blocker|antagonist)", "A02BA", "(cime|famo|niza|rani|roxa)tidine"),
    CommonClass(
        "nsaid|nonsteroidalantiinflammatory(drug)?",
        "M01A",
        "profen|fenac|coxib|oxicam|meth?acin|naproxen|olac|sulindac|nabumetone|fenamic acid",
    ),
    CommonClass("coxib|cox2inhibitor", "M01AH", "coxib"),
    CommonClass(
        "ssri|selectiveserotoninreuptakeinhibitor",
        "N06AB",
        "citalopram|fluoxetine|paroxetine|sertraline|fluvoxamine",
    ),
    CommonClass("tca|tricyclic(antidepressant)?", "N06AA", "triptyline|ipramine|doxepin"),
    CommonClass("opioid|opiate", "N02A", "morphine|morphone|codone|fentanyl|adol|pethidine"),
    CommonClass(
        "antipsychotic|neuroleptic",
        "N05A",
        "(cloz|olanz|queti|asen|lox)apine|peridol|peridone(?<!domperidone)|piprazole",
    ),
    CommonClass("triptan", "N02CC", "triptan"),
    CommonClass("ace(i|inhibitor)?|angiotensinconvertingenzymeinhibitor", "C09A", "pril"),
    CommonClass("arb|sartan|angiotensin(ii|2)?(blocker|antagonist)", "C09C", "sartan"),
    CommonClass(
        "(beta|β|ß)block(er|ingagent)", "C07", "olol(?<!stanozolol)|carvedilol|labetalol|sotalol"
    ),
    CommonClass("ccb|calcium(channelblocker|antagonist)", "C08", "dipine|verapamil|diltiazem"),
    CommonClass("loopdiuretic", "C03C", "semide|bumetanide"),
    CommonClass("(fluoro)?quinolone", "J01M", "oxacin"),
    CommonClass("macrolide", "J01FA", "thromycin|spiramycin"),
    CommonClass("bisphosphonate", "M05BA", "dronate|dronic acid"),
    CommonClass(
        "(anti)?tnf(alpha|α)?(i|inhibitor|blocker)?",
        "L04AB",
        "adalimumab|golimumab|infliximab|etanercept|certolizumab( pegol)?",
    ),
)


def find_common_class(name: str) -> CommonClass | None:
    """Return the class that `name` commonly denotes.

    >>> find_common_class("GLP-1 receptor agonists").code, find_common_class("nystatin")
    ('A10BJ', None)
    """
    key = re.sub(r"[\W_]|receptor", "", name.lower())
    return next((c for c in _COMMON_CLASSES if re.fullmatch(f"({c.name_pattern})s?", key)), None)
