"""The options of `simulate faers`."""

from dataclasses import dataclass
from pathlib import Path

from noxsift.core.settings import RandomOptions, TextOrNumber


@dataclass(frozen=True, kw_only=True)
class FaersSettings(RandomOptions):
    out: Path = Path("simulated-faers")
    """Directory for the archives and their truth files, or the name of a single .zip."""
    reports: int = 20_000
    """Number of reports, including revised versions and duplicates."""
    quarters: int | None = None
    """Number of quarterly archives. Default: one for every 420,000 reports."""
    to: TextOrNumber = "2026q2"
    """The last quarter. Each archive has the layout that FDA used at the time."""
    duplicate_rate: float = 0.05
    """Proportion of the cases that are copies of another case."""

    def validate(self) -> None:
        super().validate()
        self.validate_range("reports", 100, 40_000_000)
        self.validate_range("quarters", 1, self.reports // 100)
        self.validate_range("duplicate_rate", 0, 0.15)
