"""Encodes covariates as columns of the design matrix."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from noxsift.analyses.regression.covariates import Covariate
from noxsift.core.arrays import Bools, Floats
from noxsift.core.errors import InputError
from noxsift.core.formatting import format_value
from noxsift.reports.age_bands import (
    MIN_CATEGORY_REPORTS,
    STRATUM_BAND_STARTS,
    categorize_ages,
    merge_sparse_bands,
)

MAX_LEVELS = 30
MIN_REPORTS_PER_LEVEL = 5
POOLED_LEVEL = "(other)"
PER_DRUG = "per drug"
_ADULT_AGE = 18


@dataclass(frozen=True)
class DesignColumn:
    name: str
    unit: str
    """What the coefficient compares."""
    values: Floats | Bools
    kind: Literal["covariate", "cyp"] = "covariate"

    @property
    def is_indicator(self) -> bool:
        return self.values.dtype == bool


def pool_rare_levels(covariate: Covariate, source_name: str) -> Covariate:
    """Merge the rare levels of a category. The two most frequent levels always stay."""
    if covariate.kind != "category":
        return covariate
    counts = _count_levels(covariate.values)
    rare = counts.with_row_index().filter(
        (pl.col("index") >= MAX_LEVELS) | (pl.col("count") < MIN_REPORTS_PER_LEVEL),
        pl.col("index") >= 2,
    )
    if rare.height < 2:
        return covariate
    if rare.height > MAX_LEVELS and 2 * rare["count"].sum() > covariate.values.count():
        level_count = counts.height
        raise InputError(
            "covariate_too_many_levels",
            t"{source_name}: {covariate.name!r} has {level_count:,} distinct values, most of them "
            t"rare. Group them into a few categories, or omit it from [[covariates]].",
        )
    return replace(covariate, values=covariate.values.replace(rare["level"], POOLED_LEVEL))


def encode_covariate(covariate: Covariate, *, paper: bool) -> list[DesignColumn]:
    """Return the covariate's columns, with a missing-value indicator; none if it is constant."""
    name, values = covariate.name, covariate.values
    if covariate.kind == "category":
        columns = _encode_category(name, values)
    else:
        columns = _encode_numeric(covariate, standardize=not paper or name == "age")
    if 0 < values.null_count() < len(values):
        is_missing = values.is_null().to_numpy()
        columns.append(DesignColumn(f"{name} missing", "against the rest", is_missing))
    return columns


def encode_childhood(ages: pl.Series) -> list[DesignColumn]:
    """Build an indicator for each band of childhood, if there are enough children.

    No straight line in age fits a disease of infancy, so infants' drugs would absorb its risk.
    """
    if (is_child := ages < _ADULT_AGE).sum() < MIN_CATEGORY_REPORTS:
        return []
    no_band = pl.lit(None, pl.Float64)
    ranges = pl.select(age=ages, age_lower=no_band, age_upper=no_band)
    bands = categorize_ages(ranges, STRATUM_BAND_STARTS).cast(pl.String)
    bands = merge_sparse_bands(bands, np.ones(len(bands)))
    return _encode_category("age", bands.set(~is_child.fill_null(True), f"{_ADULT_AGE}+"))


def _count_levels(values: pl.Series) -> pl.DataFrame:
    counts = values.drop_nulls().alias("level").value_counts()
    return counts.sort("count", "level", descending=[True, False])


def _encode_category(name: str, values: pl.Series) -> list[DesignColumn]:
    """Build an indicator for each level other than the reference level."""
    levels = _count_levels(values)["level"].to_list()
    if len(levels) < 2:
        return []
    reference = next((level for level in ("male", "no", "0") if level in levels), levels[0])
    names = {level: f"{name}={level}" for level in levels}
    names |= {"female": "sex_female"} if name == "sex" else {}
    names |= {"yes": name} if reference == "no" else {}
    return [
        DesignColumn(names[level], f"against {reference}", values.eq_missing(level).to_numpy())
        for level in sorted(set(levels) - {reference})
    ]


def _encode_numeric(covariate: Covariate, *, standardize: bool) -> list[DesignColumn]:
    name, observed = covariate.name, covariate.values.drop_nulls().to_numpy()
    if not len(observed) or observed.min() == observed.max():
        return []
    # The missing-value indicator absorbs any imputed constant; the mean keeps it interpretable.
    values = covariate.values.fill_null(float(observed.mean())).to_numpy()
    if covariate.kind != "measurement":
        values = values > 0 if np.isin(values, (0, 1)).all() else values
        is_cyp = covariate.kind == "cyp_count"
        return [DesignColumn(name, PER_DRUG, values, "cyp" if is_cyp else "covariate")]
    if not standardize:
        return [DesignColumn(name, "per unit", values)]
    sd = float(observed.std(ddof=1))
    unit = f"per {format_value(sd)}{' years' if name == 'age' else ''} (1 SD)"
    return [DesignColumn(f"{name}_z", unit, (values - observed.mean()) / sd)]
