"""The options of the genetics commands."""

from dataclasses import dataclass
from typing import Literal, override

from noxsift.core.errors import InputError
from noxsift.core.settings import RandomOptions, Settings

ClusteringMethod = Literal["kmeans", "mixture", "latent", "hdbscan"]


@dataclass(frozen=True, kw_only=True)
class BuildSettings(Settings):
    """An option that is None comes from [settings] in atlas.toml, or else has its default."""

    variant_p: float | None = None
    """P-value at which a variant of the drug-reaction arm enters the atlas. Default: 5e-8."""
    burden_p: float | None = None
    """P-value at which a burden test enters the atlas. Default: 2.5e-6."""
    pleiotropy_p: float | None = None
    """P-value at which a phenotype counts towards pleiotropy. Default: --variant-p or
    --burden-p."""
    test: str | None = None
    """Only rows with this value in the TEST column are read. Tests that are not additive, such as
    DOM and REC, are never restated for the other allele. Default: ADD."""
    encoding: str | None = None
    """Encoding of text files, if not UTF-8, UTF-16 or Windows-1252."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether the day or the month comes first in dates such as 01/02/2024."""
    threads: int | None = None
    """Number of files to read at once. Default: one per core."""

    @override
    def validate(self) -> None:
        _validate_p_values(self, "variant_p", "burden_p", "pleiotropy_p")
        self.validate_range("threads", 1, 1024)

    def resolve_defaults(self) -> ResolvedBuildSettings:
        return ResolvedBuildSettings(**self.get_non_defaults())


@dataclass(frozen=True)
class ResolvedBuildSettings:
    """`BuildSettings` with the defaults applied."""

    variant_p: float = 5e-8
    burden_p: float = 2.5e-6
    pleiotropy_p: float | None = None
    test: str = "ADD"
    encoding: str | None = None
    date_order: str | None = None
    threads: int | None = None

    @property
    def is_additive(self) -> bool:
        """Whether `test` is ADD or a variant of it, such as ADD-CONDTL."""
        return self.test.strip().upper().startswith("ADD")


@dataclass(frozen=True, kw_only=True)
class ClassifySettings(RandomOptions):
    sheet: str | None = None
    """Sheet of the workbook that holds the associations."""
    column: tuple[str, ...] = ()
    """NAME=HEADER: read the atlas column NAME from your column HEADER. May be repeated."""
    encoding: str | None = None
    """Encoding of text files, if not UTF-8, UTF-16 or Windows-1252."""
    window: int = 250_000
    """Variants within this many bases of a stronger one, for one drug and code, form one locus."""
    runs: int = 100
    """Number of runs of each stochastic method in the consensus clustering."""
    min_clusters: int = 3
    """Minimum number of clusters. Three classes need three."""
    max_clusters: int = 8
    """Maximum number of clusters."""
    primary: tuple[ClusteringMethod, ...] = ("kmeans", "latent")
    """Methods whose consensus gives the category; the first breaks ties. May be repeated."""
    min_stability: float = 0.8
    """An association with a lower stability is marked as borderline."""
    paper: bool = False
    """Use the paper's method: no adjustment for allele frequency, no clipping of extreme values,
    and runs that differ only in their seed."""
    min_share_after: float = 0.5
    """Cascade: if a smaller proportion of diagnoses follows the first prescription, the class is
    indication."""
    min_amplification: float = 2.0
    """Cascade: the ratio of the drug-reaction effect to the disease effect that counts as
    amplified."""
    validation_p: float = 0.05
    """Cascade: the p-value at which a validation in the same direction is a replication."""
    min_ic_lower: float = 0.0
    """Cascade: IC025 above this is a signal of disproportionate reporting."""
    disease_p: float = 0.001
    """Cascade: the p-value at which the variant is associated with the disease itself."""
    min_plausibility: float = 0.1
    """A gene-disease plausibility below this, where one is given, prevents the effect flag."""

    @override
    def validate(self) -> None:
        super().validate()
        self.validate_range("window", 0)
        self.validate_range("runs", 1, 10_000)
        self.validate_range("min_clusters", 2, 30)
        self.validate_range("max_clusters", self.min_clusters, 30)
        self.validate_range("min_amplification", 0)
        self.validate_range("min_ic_lower", -100, 100)
        for name in ("min_stability", "min_share_after", "min_plausibility"):
            self.validate_range(name, 0, 1)
        _validate_p_values(self, "validation_p", "disease_p")
        if not self.primary:
            raise InputError("no_primary_method", t"[[primary]] needs a method, such as kmeans.")


def _validate_p_values(settings: Settings, *names: str) -> None:
    for name in names:
        if (value := getattr(settings, name)) is not None and not 0 < value <= 1:
            text = t"{name:option} must be a p-value above 0 and at most 1, not {value}."
            raise InputError("option_out_of_range", text, parameter=name)
