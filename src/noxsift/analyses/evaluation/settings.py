"""The options of `evaluate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from noxsift.core.settings import Settings


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(Settings):
    controls: tuple[Path, ...] = ()
    """Table of drug, event and label (1 or 0), or the OMOP, EU-ADR, Harpaz or CRESCENDDI reference
    set as published. May be repeated."""
    measure: tuple[str, ...] = ()
    """The column of scores. May be repeated. Default: the main score of the analysis."""
    threshold: float | None = None
    """A score of at least this is a signal (at most, for p and q). Default: the usual criterion."""
    unmatched: Literal["omit", "last"] = "omit"
    """Omit the controls whose drug or event is absent from the scores, or rank them last."""
    sheet: str | None = None
    """Sheet of the workbook that holds the scores."""
    encoding: str | None = None
    """Encoding of text files, if not UTF-8, UTF-16 or Windows-1252."""
