"""The options of the literature commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, override

from noxsift.core.errors import InputError
from noxsift.core.settings import RandomOptions, Settings

MAX_DIMENSIONS = 65_536


@dataclass(frozen=True, kw_only=True)
class ConceptMappingOptions(Settings):
    """The options that all literature commands share."""

    names: Path | None = None
    """Table with the columns name and concept, which maps your names to the literature's."""
    encoding: str | None = None
    """Encoding of the text files, if it is not detected."""


@dataclass(frozen=True, kw_only=True)
class StatementOptions(ConceptMappingOptions):
    """How statements are read and selected."""

    subject_column: str | None = None
    """Column with the subject's name, if its header is not recognised."""
    predicate_column: str | None = None
    """Column with the predicate, such as CAUSES or TREATS."""
    object_column: str | None = None
    """Column with the object's name."""
    count_column: str | None = None
    """Column with the number of times that the row's statement was made."""
    sheet: str | None = None
    """Sheet with the statements, in a workbook."""
    max_year: int | None = None
    """Exclude statements published after this year. Needs a year column or --citations."""
    citations: Path | None = None
    """SemMedDB's CITATIONS file, or a table of pmid and year."""

    @override
    def validate(self) -> None:
        self.validate_range("max_year", 1000, 9999)
        if self.citations and self.max_year is None:
            text = t"[[citations]] only supplies the years for a cut-off. Add [[max_year]]."
            raise InputError("citations_without_max_year", text)


@dataclass(frozen=True, kw_only=True)
class TrainSettings(RandomOptions, StatementOptions):
    dimensions: int = 8000
    """Bits in each vector, a multiple of 64."""
    epochs: int = 5
    """Passes over the statements."""
    negatives: int = 5
    """Negative samples (random wrong objects) for each statement."""
    untyped_negatives: bool = False
    """Draw negative samples from all concepts, not only those of the object's semantic type."""
    negative_exponent: float | None = None
    """Draw negative samples in proportion to this power of their mentions. Default: 0, or 0.75
    with --paper."""
    margin: float | None = None
    """Similarity above which a statement causes no update. Default: 0.25, or 1 with --paper."""
    subsample: float | None = None
    """Subsample concepts above this proportion of all mentions; 0 turns all subsampling off.
    Default: 3.5 / concepts, which is the paper's 1e-5 at SemMedDB's size."""
    subsample_statements: float | None = None
    """Subsample statements above this proportion of all statements. Default: 2.5 / distinct
    statements, or a hundredth of --subsample if that is given."""
    max_frequency: int = 1_000_000
    """Concepts with more mentions get no vector; 0 for no limit."""
    min_frequency: int = 1
    """Concepts with fewer mentions get no vector."""
    learning_rate: float = 1.0
    """Initial learning rate, up to 1. It decays linearly to nearly 0."""
    ablate: Path | None = None
    """Table of drug and event. Every citation that mentions both of a pair is excluded."""
    holdout: float = 0.0
    """Proportion of the distinct statements to withhold from training and test the vectors on."""
    paper: bool = False
    """Use the paper's margin and negative sampling, and subsample at 1e-5 and 1e-7."""

    @override
    def validate(self) -> None:
        RandomOptions.validate(self)
        StatementOptions.validate(self)
        self.validate_range("dimensions", 64, MAX_DIMENSIONS)
        if self.dimensions % 64:
            nearest = round(self.dimensions / 64) * 64
            text = t"[[dimensions]] must be a multiple of 64, such as {nearest}."
            raise InputError("invalid_dimensions", text)
        self.validate_range("epochs", 1, 10_000)
        self.validate_range("negatives", 0, 100)
        for name in ("subsample", "subsample_statements", "negative_exponent"):
            self.validate_range(name, 0, 1)
        self.validate_range("max_frequency", 0)
        self.validate_range("min_frequency", 1)
        self.validate_range("learning_rate", 0.001, 1)
        self.validate_range("holdout", 0, 0.5)
        self.validate_range("margin", 0.01, 1)

    @property
    def effective_margin(self) -> float:
        return self.margin or (1.0 if self.paper else 0.25)

    @property
    def effective_negative_exponent(self) -> float:
        default = 0.75 if self.paper else 0.0
        return default if self.negative_exponent is None else self.negative_exponent


@dataclass(frozen=True, kw_only=True)
class PairModelSettings(ConceptMappingOptions):
    """The options of the classifiers that `predict` and `evaluate` fit."""

    measure: tuple[str, ...] = ()
    """A column of --measures to use. May be repeated. Default: the ratios and lower bounds of a
    screen or adjust result, and every numeric column of any other table."""
    literature_weight: float | None = None
    """Make the ensemble a weighted mean of the two single-source probabilities, with this weight
    on the literature. Default: weights fitted to the labelled pairs, or 0.5 with --paper."""
    paper: bool = False
    """Use the paper's model: L1 logistic regression with C = 1, on raw bits and measures."""

    @override
    def validate(self) -> None:
        self.validate_range("literature_weight", 0, 1)

    @property
    def fixed_weight(self) -> float | None:
        """The literature's weight in the ensemble, or None if it is fitted."""
        return 0.5 if self.paper and self.literature_weight is None else self.literature_weight


@dataclass(frozen=True, kw_only=True)
class PredictSettings(PairModelSettings):
    model: Literal["ensemble", "combined"] = "ensemble"
    """An ensemble of one model for each source, or a single model of the vector and measures."""
    drug: tuple[str, ...] = ()
    """A drug to score. May be repeated."""
    event: tuple[str, ...] = ()
    """An event to score. May be repeated."""

    @override
    def validate(self) -> None:
        super().validate()
        if self.literature_weight is not None and self.model != "ensemble":
            text = t"[[literature_weight]] applies to the ensemble, not to [[model=combined]]."
            raise InputError("weight_without_ensemble", text)


@dataclass(frozen=True, kw_only=True)
class CrossValidationSettings(RandomOptions, PairModelSettings):
    folds: Literal["drug", "event", "stratified"] | None = None
    """Keep each drug in one fold, or each event, or split the pairs at random. Default: drug, or
    stratified with --paper."""
    n_folds: int | None = None
    """Number of folds. Default: 5, or one for each event with --folds event, up to 20."""
    repeats: int | None = None
    """Repeats of the cross-validation. Default: 20, and fewer beyond 500 pairs; 100 with
    --paper."""
    curve_points: int = 10
    """Number of training-set sizes on the learning curves; 0 omits the curves."""
    curve_repeats: int | None = None
    """Repeats for each point of the learning curves. Default: 10, and fewer beyond 500 labelled
    pairs. The paper uses 100."""
    shuffle_labels: bool = False
    """Permute the labels in each repeat, as a negative control: every AUC should be near 0.5."""

    @override
    def validate(self) -> None:
        RandomOptions.validate(self)
        PairModelSettings.validate(self)
        self.validate_range("n_folds", 2)
        self.validate_range("repeats", 1, 10_000)
        self.validate_range("curve_points", 0, 100)
        self.validate_range("curve_repeats", 1, 10_000)


@dataclass(frozen=True, kw_only=True)
class ExplainSettings(StatementOptions):
    top: int = 10
    """Number of paths, and of similar labelled pairs, to list."""

    @override
    def validate(self) -> None:
        super().validate()
        self.validate_range("top", 1)
