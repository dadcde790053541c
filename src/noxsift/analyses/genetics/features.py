"""The 27 features that loci are clustered on.

They read only `_INPUT_COLUMNS`, so neither an annotation nor the cascade can affect the clusters.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from noxsift.analyses.genetics.columns import ARM_PHENOTYPES
from noxsift.analyses.genetics.parsing import MAX_FLOAT_LOG10P
from noxsift.core.arrays import Bools, Floats

_INPUT_COLUMNS = (
    *(f"{arm}_{statistic}" for arm in ARM_PHENOTYPES for statistic in ("beta", "log10p")),
    *("adr_se", "frequency", "case_carriers", "validation_or", "validation_log10p"),
    *("ic_lower", "prr", "pleiotropy", "share_after", "share_before", "on_label", "code_key"),
)
_FREQUENCY_DEPENDENT_FEATURES = (
    *(f"{arm}_effect" for arm in ARM_PHENOTYPES),
    *("adr_se", "carriers", "validation_log_or", "specificity", "disease_vs_prescribed"),
    *("adr_vs_disease", "adr_vs_dose", "adr_vs_prescribed"),
)
# Without these two limits, a few extreme tests would form clusters of their own.
_MAX_LOG10P = 20.0
_MAX_Z_SCORE = 3.0
_RATIO_OFFSET = 0.01
"""Keeps a log ratio finite when one of its terms is 0."""


@dataclass(frozen=True)
class LocusFeature:
    name: str
    formula: str
    expression: pl.Expr
    is_evidence: bool = False
    """Whether a higher value is stronger evidence. The cluster with the least is inconclusive."""


def _clip_infinite(value: pl.Expr) -> pl.Expr:
    """Replace infinities with the finite extremes, or with null if no value is finite."""
    finite = value.filter(value.is_finite())
    clipped = value.clip(finite.min(), finite.max())
    return pl.when(clipped.is_finite()).then(clipped)


def _standardize(value: pl.Expr) -> pl.Expr:
    deviation = value.std(ddof=0)
    z_score = pl.when(deviation > 1e-12).then((value - value.mean()) / deviation).otherwise(0.0)
    return pl.when(value.is_not_null()).then(z_score)


def _winsorize(value: pl.Expr, lower_quantile: float) -> pl.Expr:
    value = _clip_infinite(value)
    return value.clip(value.quantile(lower_quantile, "linear"), value.quantile(0.95, "linear"))


def _compute_log_ratio(numerator: pl.Expr, denominator: pl.Expr) -> pl.Expr:
    return ((numerator + _RATIO_OFFSET) / (denominator + _RATIO_OFFSET)).log()


def _declare_contrast(first: str, second: str) -> LocusFeature:
    formula = f"log1p|{first}_beta| − log1p|{second}_beta|"
    difference = _ABSOLUTE_BETA[first].log1p() - _ABSOLUTE_BETA[second].log1p()
    return LocusFeature(f"{first}_vs_{second}", formula, difference)


def _declare_significance(arm: str) -> LocusFeature:
    name = f"{arm}_log10p"
    return LocusFeature(name, f"min({name}, {_MAX_LOG10P:g})", pl.col(name), is_evidence=True)


_ABSOLUTE_BETA = {arm: _clip_infinite(pl.col(f"{arm}_beta").abs()) for arm in ARM_PHENOTYPES}
_GENOTYPE_SD = (2 * pl.col("frequency") * (1 - pl.col("frequency"))).sqrt()
_REPORTS_Z = _standardize(_clip_infinite(pl.col("ic_lower")))
_VALIDATION_Z = _standardize(pl.col("validation_log10p"))
_Z_COUNT = _REPORTS_Z.is_not_null().cast(pl.Int8) + _VALIDATION_Z.is_not_null().cast(pl.Int8)

FEATURES = (
    *(
        LocusFeature(f"{arm}_effect", f"log1p|{arm}_beta|", beta.log1p())
        for arm, beta in _ABSOLUTE_BETA.items()
    ),
    *map(_declare_significance, ARM_PHENOTYPES),
    LocusFeature("adr_se", "adr_se, at most its 95th percentile", _winsorize(pl.col("adr_se"), 0)),
    LocusFeature(
        "carriers", "log1p(case_carriers)", _clip_infinite(pl.col("case_carriers")).log1p()
    ),
    _declare_significance("validation"),
    LocusFeature(
        "validation_log_or",
        "ln(validation_or), kept between its 5th and 95th percentiles",
        _winsorize(pl.col("validation_or").log(), 0.05),
    ),
    _declare_contrast("adr", "disease"),
    LocusFeature(
        "adr_vs_dose",
        "z(|adr_beta| √(2f(1−f))) − z(|dose_beta| √(2f(1−f))), with f the frequency",
        _standardize(_ABSOLUTE_BETA["adr"] * _GENOTYPE_SD)
        - _standardize(_ABSOLUTE_BETA["dose"] * _GENOTYPE_SD),
    ),
    _declare_contrast("adr", "prescribed"),
    _declare_contrast("disease", "prescribed"),
    LocusFeature(
        "sign_product",
        "sign(adr_beta) sign(disease_beta)",
        pl.col("adr_beta").sign() * pl.col("disease_beta").sign(),
    ),
    LocusFeature(
        "specificity",
        f"ln((|adr_beta| + {_RATIO_OFFSET}) / (|disease_beta| + {_RATIO_OFFSET}))",
        _compute_log_ratio(_ABSOLUTE_BETA["adr"], _ABSOLUTE_BETA["disease"]),
    ),
    LocusFeature("ic_lower", "ic_lower", _clip_infinite(pl.col("ic_lower")), is_evidence=True),
    LocusFeature("log_prr", "ln(prr)", _clip_infinite(pl.col("prr").log()), is_evidence=True),
    LocusFeature(
        "pleiotropy", "pleiotropy", _clip_infinite(pl.col("pleiotropy")), is_evidence=True
    ),
    LocusFeature(
        "stouffer_z",
        "(z(ic_lower) + z(validation_log10p)) / √2; with one of them missing, the other",
        pl.sum_horizontal(_REPORTS_Z, _VALIDATION_Z) / _Z_COUNT.sqrt(),
        is_evidence=True,
    ),
    LocusFeature(
        "minimum_z",
        "min(z(ic_lower), z(validation_log10p))",
        pl.when(_Z_COUNT == 2).then(pl.min_horizontal(_REPORTS_Z, _VALIDATION_Z)),
        is_evidence=True,
    ),
    LocusFeature("share_after", "share_after", pl.col("share_after")),
    LocusFeature(
        "after_vs_before",
        f"ln((share_after + {_RATIO_OFFSET}) / (share_before + {_RATIO_OFFSET}))",
        _compute_log_ratio(pl.col("share_after"), pl.col("share_before")),
    ),
    LocusFeature(
        "on_label", "1 if the code is an indication", pl.col("on_label"), is_evidence=True
    ),
    LocusFeature(
        "unspecific_code",
        "1 for a code in chapter R or Z",
        pl.col("code_key").str.contains(r"^[RZ]\d"),
    ),
)


@dataclass(frozen=True)
class FeatureMatrix:
    raw: pl.DataFrame
    """Every feature, with null where an input is missing."""
    names: list[str]
    """The features that are not constant, which are the columns of `values`."""
    values: Floats
    """Imputed and standardised. By default also adjusted for allele frequency, and clipped."""
    frequency_covariate: str | None
    """The input column that the frequency adjustment used, if there was one."""

    def compute_evidence_scores(self) -> Floats:
        """Return the mean of the evidence features for each locus."""
        mask = np.array([feature.is_evidence for feature in FEATURES if feature.name in self.names])
        return np.asarray(self.values[:, mask].sum(axis=1) / max(mask.sum(), 1))

    def summarize_features(self) -> pl.DataFrame:
        return pl.DataFrame(
            {
                "feature": self.raw.columns,
                "formula": [feature.formula for feature in FEATURES],
                "evidence": [feature.is_evidence for feature in FEATURES],
                "missing": self.raw.null_count().row(0),
                "used": [name in self.names for name in self.raw.columns],
            }
        )


def compute_features(loci: pl.DataFrame, *, paper: bool = False) -> FeatureMatrix:
    log10p = pl.col("^.*_log10p$").clip(upper_bound=MAX_FLOAT_LOG10P if paper else _MAX_LOG10P)
    inputs = loci.select(_INPUT_COLUMNS).with_columns(log10p)
    raw = inputs.select(
        feature.expression.cast(pl.Float64).fill_nan(None).alias(feature.name)
        for feature in FEATURES
    )
    imputed = raw.select(pl.col(name).fill_null(pl.median(name)) for name in raw.columns)
    names = [column.name for column in imputed if _has_variance(column)]
    values = imputed.select(names).to_numpy(order="c").reshape(loci.height, len(names))
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    if paper:
        return FeatureMatrix(raw, names, values, None)
    covariate = _select_frequency_covariate(inputs)
    for index, name in enumerate(names):
        if covariate is not None and name in _FREQUENCY_DEPENDENT_FEATURES:
            is_observed = raw[name].is_not_null().to_numpy()
            values[:, index] = _compute_residuals(
                values[:, index], is_observed, covariate.to_numpy()
            )
    values = values.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
    values = (values - values.mean(axis=0)).round(10)
    return FeatureMatrix(raw, names, values, None if covariate is None else covariate.name)


def _select_frequency_covariate(inputs: pl.DataFrame) -> pl.Series | None:
    """Return the log frequency, or else the log standard error, which is a close proxy for it."""
    for name in ("frequency", "adr_se"):
        logs = inputs.select(_standardize(_clip_infinite(pl.col(name).log())).alias(name))[name]
        if logs.count() >= 0.9 * len(logs) and _has_variance(logs.drop_nulls()):
            return logs.fill_null(0)
    return None


def _compute_residuals(values: Floats, is_observed: Bools, covariate: Floats) -> Floats:
    """Return the residuals of a quadratic regression on `covariate`, with 0 for missing values.

    A rare variant is significant only if its estimated effect is large. Without this adjustment,
    rare variants with no other evidence cluster as predisposition.
    """
    design = np.vander(covariate, 3)
    fitted = design @ np.linalg.lstsq(design[is_observed], values[is_observed])[0]
    return np.where(is_observed, values - fitted, 0)


def _has_variance(column: pl.Series) -> bool:
    return column.count() > 0 and bool(np.ptp(column.to_numpy()) > 1e-9)
