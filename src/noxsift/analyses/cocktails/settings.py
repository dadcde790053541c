"""The options of the cocktail commands."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from string.templatelib import Template
from typing import Literal, override

from noxsift.analyses.flags.settings import FlagOptions
from noxsift.core.errors import InputError
from noxsift.core.settings import RandomOptions, Settings, TextOrNumber
from noxsift.reports.strata_settings import StrataOptions
from noxsift.vocabulary.settings import EventOptions

MAX_SEARCH_SIZE = 12

ObjectiveName = Literal["score", "score_adjusted", "excess", "rr"]
type ObjectiveFunction = Callable[[CocktailCounts], float]


@dataclass(frozen=True)
class CocktailCounts:
    """The argument of a custom `objective`. The fields are named like the result columns."""

    members: tuple[str, ...]
    n_exposed: int
    n_cases: int
    n_total: int
    n_event: int
    expected: float
    expected_adjusted: float
    score: float


@dataclass(frozen=True, kw_only=True)
class ComparisonOptions(FlagOptions, StrataOptions, RandomOptions, EventOptions):
    """The event, the covariates of its baseline risk, and the lists that mark rows."""

    @property
    def has_default_strata(self) -> bool:
        return True

    def validate(self) -> None:
        StrataOptions.validate(self)
        RandomOptions.validate(self)
        EventOptions.validate(self)


@dataclass(frozen=True, kw_only=True)
class CocktailListOptions(Settings):
    """The cocktails that the user names."""

    drug: tuple[str, ...] = ()
    """A drug or class in the combination. Repeat it for each member."""
    cocktail: tuple[str, ...] = ()
    """A combination, written A+B. May be repeated."""
    cocktails: Path | None = None
    """Table of combinations, with a column `cocktail` or `members`, or columns Drug1, Drug2, ..."""

    @override
    def list_requested_drugs(self) -> tuple[str, ...]:
        return (*self.drug, *self.cocktail)


@dataclass(frozen=True, kw_only=True)
class CocktailScoreSettings(ComparisonOptions, CocktailListOptions):
    """The options of `score` and `interaction`."""


@dataclass(frozen=True, kw_only=True)
class NullSettings(RandomOptions, EventOptions):
    """The options of `null`."""

    size: int = 2
    """Number of drugs or classes in each combination."""
    method: Literal["exact", "sampled", "mcmc"] | None = None
    """Enumerate all combinations, sample them, or run the paper's Markov chain. Default: exact for
    sizes 1 and 2, otherwise sampled."""
    draws: int = 1_000_000
    """Number of combinations to sample, or of steps of the Markov chain."""
    drug_level: TextOrNumber | None = None
    """Use one level of the drug tree: 1 to 5, 'drug' or 'group'. Default: all levels."""
    temperature: float | None = None
    """Temperature of the Markov chain. A lower one favours high scores more. Default: a quarter of
    the highest score in a pilot sample."""
    jump_rate: float = 0.5
    """Proportion of the chain's steps that propose an entirely new combination."""
    compare: bool = False
    """Also run a second method, which the HTML report plots against the first. The command does so
    whenever it writes an HTML report."""

    def validate(self) -> None:
        super().validate()
        self.validate_range("size", 1, MAX_SEARCH_SIZE)
        self.validate_range("draws", 100, 10**8)
        self.validate_range("temperature", 0.01)
        self.validate_range("jump_rate", 0.001, 1)


@dataclass(frozen=True, kw_only=True)
class GeneticSettings(Settings):
    """The options of the genetic algorithm."""

    objective: ObjectiveName = "score"
    """The column that the genetic algorithm maximises."""
    runs: int = 20
    """Number of independent runs of the genetic algorithm, whose results are pooled."""
    population: int = 200
    """Number of combinations in each generation."""
    generations: int = 100
    """Number of generations in each run."""
    crossover_rate: float = 0.8
    """Probability that two combinations swap their members in a subtree."""
    mutation_rate: float = 0.5
    """Probability that a combination mutates."""
    alpha: float = 1.5
    """A mutation that changes the size k adds a member with probability alpha / k."""
    paper: bool = False
    """Draw members and subtrees from the whole drug tree and use no default strata, as the paper
    does."""

    def validate(self) -> None:
        self.validate_range("runs", 1, 10**5)
        self.validate_range("population", 2, 5000)
        self.validate_range("generations", 1, 10**6)
        self.validate_range("crossover_rate", 0, 1)
        self.validate_range("mutation_rate", 0, 1)
        self.validate_range("alpha", 0)


@dataclass(frozen=True, kw_only=True)
class ScanSettings(Settings):
    """The options of a search of all events."""

    all_events: bool = False
    """Scan every event with enough cases, and control the false discovery rate across events."""
    event_level: str | None = None
    """In a scan, count events by term, group, smq, hlt, hlgt or soc. Default: term."""
    min_event_cases: int | None = None
    """In a scan, skip events with fewer cases. Default: the minimum for a combination."""
    checkpoint: Path | None = None
    """Directory that saves each finished event, so that an interrupted scan can resume. The
    command's default is beside its first output file, and is removed at the end."""
    scheduler: str | None = None
    """Address of a Dask scheduler that runs the events and permutations. Needs the extra 'dask'."""


@dataclass(frozen=True, kw_only=True)
class CocktailSettings(ScanSettings, GeneticSettings, ComparisonOptions):
    """The options of `cocktails`."""

    max_size: int = 4
    """Largest number of drugs or classes in a combination."""
    min_cases: int = 3
    """Smallest number of cases that a combination must have."""
    top: int = 20
    """Largest number of results to list."""
    with_: tuple[str, ...] = ()
    """List only combinations that contain this drug or class. May be repeated."""
    drug_level: TextOrNumber | None = None
    """Use one level of the drug tree: 1 to 5, 'drug' or 'group'. Default: all levels."""
    permutations: int | None = None
    """Number of permutations for a plain Monte Carlo p_adjusted; 0 skips the test. Default: as few
    as decide each finding, with a fit to the tail of their maxima."""
    penalty: float = 3.0
    """How much each member after the first must add to a finding's adjusted score."""
    min_ratio: float = 2.0
    """Do not list a finding whose adjusted odds ratio is clearly below this; 1 lists all."""
    all: bool = False
    """Rank all combinations by crude score, as the paper does, instead of listing findings."""
    min_score: float | None = None
    """In a ranking, list every combination with at least this score, however many there are."""
    method: Literal["exact", "genetic"] = "exact"
    """Search exactly, or rank with the paper's genetic algorithm."""
    known: Path | None = None
    """Table of known interactions to mark: a column cocktail, or Drug1 and Drug2; event is
    optional."""
    draws: int = 200_000
    """In a ranking, combinations to sample for p_empirical at each size above 2; 0 skips it."""
    map: bool = False
    """In a ranking, map the combinations and cluster similar ones. Needs the extra 'map'."""
    cluster_radius: float = 1.0
    """Largest distance on the map between neighbours in a cluster."""
    effort: float = 1.0
    """Work limit of one search, where 1 is about three seconds of one core, or ten times that
    for a finding that may be significant."""

    @override
    def list_requested_drugs(self) -> tuple[str, ...]:
        return self.with_

    @property
    @override
    def has_default_strata(self) -> bool:
        return not self.paper

    @property
    def is_ranking(self) -> bool:
        return self.all or self.method == "genetic"

    def get_unused_options(self) -> dict[str, Template]:
        """Return the options that this kind of analysis ignores, each with what it requires."""
        ranking = t"[[all=True]] or [[method=genetic]]"
        if self.is_ranking:
            names = ["permutations", "penalty", "min_ratio", "all_events", "scheduler"]
            unused = dict.fromkeys(names, t"the default list of findings, without {ranking}")
        else:
            unused = dict.fromkeys(["min_score", "draws", "map", "cluster_radius"], ranking)
        if self.method != "genetic":
            unused |= {field.name: t"[[method=genetic]]" for field in fields(GeneticSettings)}
        if not self.all_events:
            names = ["event_level", "min_event_cases", "checkpoint"]
            unused |= dict.fromkeys(names, t"[[all_events=True]]")
        return unused

    def validate(self) -> None:
        ComparisonOptions.validate(self)
        GeneticSettings.validate(self)
        self.validate_range("max_size", max(1, len(self.with_)), MAX_SEARCH_SIZE)
        self.validate_range("min_cases", 1, 10**9)
        self.validate_range("top", 1, 10**6)
        self.validate_range("permutations", 0, 10**7)
        self.validate_range("penalty", 0, 1000)
        self.validate_range("min_ratio", 1)
        self.validate_range("min_score", 0, 10**9)
        self.validate_range("draws", 100 if self.draws else 0, 10**8)
        self.validate_range("cluster_radius", 0.001)
        self.validate_range("effort", 1e-6)
        self.validate_range("min_event_cases", 1, 10**9)
        if self.all_events and (self.event or self.event_group):
            raise InputError(
                "event_with_scan",
                t"[[all_events=True]] searches every event, so omit [[event]] and [[event_group]]. "
                t"To scan your own list of terms or groups, pass it to [[event_groups]], with "
                t"[[event_level=group]].",
            )
        changed, unused = self.get_non_defaults(), self.get_unused_options()
        for name in ("min_score", "map", "objective", *(f.name for f in fields(ScanSettings))):
            if name in changed and (requirement := unused.get(name)):
                text = t"{name:option} needs {requirement}."
                raise InputError("option_not_applicable", text, parameter=name)
