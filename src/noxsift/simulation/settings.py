"""The options of `simulate`. Those of `simulate faers` are in its subpackage."""

from dataclasses import dataclass
from pathlib import Path

from noxsift.core.settings import Settings


@dataclass(frozen=True, kw_only=True)
class SimulationSettings(Settings):
    seed: int = 1
    """Random seed."""

    def validate(self) -> None:
        super().validate()
        self.validate_range("seed", 0, 2**32 - 1)


@dataclass(frozen=True, kw_only=True)
class CocktailSimulationSettings(SimulationSettings):
    reports: int = 200_000
    """Number of reports."""
    atc: Path | None = None
    """Table of ATC codes to sample the drugs from. Default: a synthetic tree of the same shape."""
    tree: Path | None = None
    """Drug hierarchy to sample the drugs from: a table with the columns child and parent."""

    def validate(self) -> None:
        super().validate()
        self.validate_range("reports", 100, 10**8)


@dataclass(frozen=True, kw_only=True)
class BystanderSimulationSettings(SimulationSettings):
    lists: Path | None = None
    """Reports whose drugs are used, without their events. Default: simulated drugs."""
    reports: int = 150_000
    """Number of reports. Real reports are repeated only if there are too few."""
    events: int = 200
    """Number of events."""
    planted_pairs: int = 320
    """Number of drug-event pairs with a true effect. 0 gives data with no effect."""
    suspect_accuracy: float = 0.6
    """Probability that a reporter names the causal drug as the primary suspect. Otherwise the
    primary suspect is chosen at random."""

    def validate(self) -> None:
        super().validate()
        self.validate_range("reports", 100, 20_000_000)
        self.validate_range("events", 1, 100_000)
        self.validate_range("planted_pairs", 0, 1_000_000)
        self.validate_range("suspect_accuracy", 0, 1)


@dataclass(frozen=True, kw_only=True)
class ConfoundingSimulationSettings(SimulationSettings):
    reports: int = 100_000
    """Number of reports."""
    missing_age_rate: float = 0.4
    """Proportion of reports without an age. Half of those also have no sex."""

    def validate(self) -> None:
        super().validate()
        self.validate_range("reports", 100, 2_000_000)
        self.validate_range("missing_age_rate", 0, 0.7)


@dataclass(frozen=True, kw_only=True)
class WardSimulationSettings(SimulationSettings):
    reports: int = 8000
    """Number of admissions. One in ten is a readmission."""

    def validate(self) -> None:
        super().validate()
        self.validate_range("reports", 10, 1_000_000)


@dataclass(frozen=True, kw_only=True)
class RecordsSimulationSettings(SimulationSettings):
    people: int = 100_000
    """Number of people in the database."""

    def validate(self) -> None:
        super().validate()
        self.validate_range("people", 100, 5_000_000)


@dataclass(frozen=True, kw_only=True)
class AtlasSimulationSettings(SimulationSettings):
    associations: int = 207
    """Number of loci, each associated with one drug and one ICD-10 code."""
    reports: int = 100_000
    """Number of spontaneous reports, from which IC and PRR are computed."""

    def validate(self) -> None:
        super().validate()
        self.validate_range("associations", 40, 10_000)
        self.validate_range("reports", 1000, 10_000_000)


def get_companion_path(path: Path, table_name: str) -> Path:
    """Return the path of the table `table_name` that accompanies the simulated data in `path`."""
    return path.parent / f"{path.stem}_{table_name}.csv"
