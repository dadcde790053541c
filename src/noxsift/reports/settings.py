"""The options that select reports."""

from dataclasses import dataclass

from noxsift.core.errors import InputError
from noxsift.core.settings import Settings, TextOrNumber


@dataclass(frozen=True, kw_only=True)
class VisitOptions(Settings):
    all_visits: bool = False
    """If your table names the patients, keep every visit of a patient, not only the first."""


@dataclass(frozen=True, kw_only=True)
class SelectionOptions(VisitOptions):
    """Which reports, and which of their drugs, an analysis counts."""

    from_: TextOrNumber | None = None
    """Keep reports first received in or after this year, quarter, month or day, such as 2013q2."""
    to: TextOrNumber | None = None
    """Keep reports first received in or before this year, quarter, month or day."""
    role: tuple[str, ...] = ()
    """Count only these drugs: suspect, primary, secondary, interacting, concomitant or all."""
    sex: tuple[str, ...] = ()
    """Keep reports of this sex: female, male or unknown."""
    age: TextOrNumber | None = None
    """Keep this range of ages in years, such as 18-64, 65+ or 0-17."""
    country: tuple[str, ...] = ()
    """Keep reports from this country, by code or name. May be repeated."""
    reporter: tuple[str, ...] = ()
    """Keep reports by this type of reporter: physician, pharmacist, professional (any health
    professional), consumer or lawyer. May be repeated."""
    serious: bool = False
    """Keep serious reports only."""
    indication: tuple[str, ...] = ()
    """Keep reports with a drug given for this indication. May be repeated."""
    exclude_drug: tuple[str, ...] = ()
    """Exclude the reports that have this drug or class. May be repeated."""
    exclude_event: tuple[str, ...] = ()
    """Exclude the reports that have this term. May be repeated."""
    exclude_reporter: tuple[str, ...] = ()
    """Exclude the reports by this type of reporter, such as lawyer. May be repeated."""
    exclude_literature: bool = False
    """Exclude the reports that come from publications."""
    exclude_indication: tuple[str, ...] = ()
    """Exclude the reports with a drug given for this indication. May be repeated."""
    ignore_event: tuple[str, ...] = ()
    """Drop this term from every report, and keep the reports. May be repeated."""
    where: tuple[str, ...] = ()
    """Keep reports that satisfy a condition such as 'age>=65', with one of = != < <= > >=. May be
    repeated: all must hold, except that several = on one column mean any of those values."""
    keep_duplicates: bool = False
    """Count every report, without looking for duplicates."""
    deduplicate: bool = False
    """Look for duplicates even in a table that names its patients."""

    def validate(self) -> None:
        if self.keep_duplicates and self.deduplicate:
            text = t"[[keep_duplicates]] and [[deduplicate]] contradict each other. Give only one."
            raise InputError("options_conflict", text)
