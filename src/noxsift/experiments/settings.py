"""The options of `reproduce`."""

from dataclasses import dataclass

from noxsift.core.settings import RandomOptions
from noxsift.simulation.settings import BystanderSimulationSettings


@dataclass(frozen=True, kw_only=True)
class BystanderExperimentSettings(BystanderSimulationSettings, RandomOptions):
    repeats: int = 3
    """Number of simulations, with consecutive seeds."""
    paper: bool = False
    """Also run MCEM with the paper's random attribution of cases."""

    def validate(self) -> None:
        super().validate()
        self.validate_range("planted_pairs", 1)
        self.validate_range("repeats", 1, 1000)
        self.validate_range("seed", 0, 2**32 - self.repeats)


@dataclass(frozen=True, kw_only=True)
class CocktailExperimentSettings(RandomOptions):
    reports: int = 200_000
    """Number of reports in each simulated data set."""
    repeats: int = 5
    """Number of simulations of each of the data sets D1 to D4."""
    null_runs: int = 100
    """Number of data sets with no drug effect, on which the p-values' calibration is checked."""

    def validate(self) -> None:
        super().validate()
        self.validate_range("reports", 20_000, 10**7)
        self.validate_range("repeats", 1, 1000)
        self.validate_range("null_runs", 2, 10**5)


@dataclass(frozen=True, kw_only=True)
class CombinationExperimentSettings(RandomOptions):
    reports: int = 200_000
    """Number of simulated reports, over eight years."""
    people: int = 300_000
    """Number of people in the simulated health records."""
    repeats: int = 3
    """Number of simulations."""

    def validate(self) -> None:
        super().validate()
        self.validate_range("reports", 10_000, 5_000_000)
        self.validate_range("people", 20_000, 5_000_000)
        self.validate_range("repeats", 1, 100)
