"""The columns that say how significant each finding is."""

from collections.abc import Sequence

import polars as pl

from noxsift.analyses.cocktails.columns import PValueMethod
from noxsift.analyses.cocktails.inference.sequential_test import PermutationTest

_P_SCHEMA = pl.Schema({"p_adjusted": pl.Float64, "p_method": pl.String, "permutations": pl.Int64})
# The Bonferroni bound of a strong finding underflows to zero.
_MIN_P_VALUE = 1e-300


def add_p_values(table: pl.DataFrame, tests: Sequence[PermutationTest]) -> pl.DataFrame:
    """Add each row's own p-value and its source. They are null if there are no `tests`."""
    rows = [
        (max(p.value, _MIN_P_VALUE), p.method.value, p.permutations * (p.method != "bonferroni"))
        for test in tests
        for p in test.estimates
    ]
    columns = pl.DataFrame(rows or [(None,) * 3] * table.height, _P_SCHEMA, orient="row")
    return table.with_columns(columns)


def make_p_monotone(table: pl.DataFrame) -> pl.DataFrame:
    """Raise each p-value to that of the event's rows above it, whose source it then takes."""
    is_maximum = pl.col("p_adjusted") == pl.col("p_adjusted").cum_max()
    return table.with_columns(
        pl.when(is_maximum).then(name).forward_fill().over("event") for name in _P_SCHEMA
    )


def add_critical_scores(
    table: pl.DataFrame, penalty: float, level: float, bonferroni_threshold: float
) -> pl.DataFrame:
    """Add `significant`, and `critical_score`: about the `score_adjusted` at which p is `level`.

    That is extrapolated, at a Gumbel scale of 1, from the event's finding whose p is nearest to
    `level`. Without p-values it follows from `bonferroni_threshold`, a penalised score.
    """
    p, score, size_penalty = (
        pl.col("p_adjusted"),
        pl.col("score_adjusted"),
        penalty * (pl.col("size") - 1),
    )
    distance = (-(-p.clip(upper_bound=0.95)).log1p() / level).log()
    is_bound = pl.col("p_method") == PValueMethod.BONFERRONI.value
    nearest = (score - size_penalty + distance).sort_by(
        is_bound, distance.abs(), maintain_order=True
    )
    critical = pl.min_horizontal(nearest.first().over("event"), bonferroni_threshold) + size_penalty
    is_significant = (p <= level).fill_null(score >= critical)
    return table.with_columns(
        significant=is_significant,
        critical_score=pl.when(is_significant)
        .then(pl.min_horizontal(critical, score))
        .otherwise(pl.max_horizontal(critical, score + 1e-6)),
    )
