"""The options of `combine`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from noxsift.core.settings import Settings, TextOrNumber


@dataclass(frozen=True, kw_only=True)
class CombineSettings(Settings):
    """The method, and how to read and present the estimates."""

    method: Literal["calibrated", "weighted", "pooled", "rank"] = "calibrated"
    """calibrated corrects each source's systematic error. weighted and pooled use the standard
    errors as given, and rank uses only each source's ranking."""
    controls: Path | None = None
    """Table (drug, event, label) whose negative controls, label 0, calibrate each source."""
    mapping: Path | None = None
    """Table (from, to, and optionally kind and source) that aligns names between sources."""
    event_name: str | None = None
    """The event of the files that have no event column. Default: each file's name."""
    drug: tuple[TextOrNumber, ...] = ()
    """List only this drug. All pairs are still used in the fit. May be repeated."""
    event: tuple[TextOrNumber, ...] = ()
    """List only this event. May be repeated."""
    plots: int = 40
    """How many of the first pairs get a forest plot in the HTML report."""
    trust_logs: bool = False
    """Accept logarithms that look like ratios because none is negative."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether the day or the month comes first in dates such as 01/02/2024."""
    sheet: str | None = None
    """Sheet to read in workbooks of estimates."""
    encoding: str | None = None
    """Encoding of text files, if it is not UTF-8, UTF-16 or Windows-1252."""
    threads: int | None = None
    """Number of threads. Default: one per core."""

    def validate(self) -> None:
        self.validate_range("plots", 0, 1000)
        self.validate_range("threads", 1, 1024)
