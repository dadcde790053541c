"""Simulates effect estimates of the same drug-event pairs from several data sources."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl


@dataclass(frozen=True)
class SimulatedSource:
    """The error model of one data source, on the log scale."""

    se: float
    """Median standard error. Those of single pairs are log-normal around it."""
    bias: float = 0.0
    spread: float = 0.0
    """Standard deviation of the pair-specific systematic error."""
    coverage: float = 1.0
    """Proportion of the pairs that the source estimates."""


def simulate_estimates(
    pair_count: int,
    sources: Mapping[str, SimulatedSource],
    rng: np.random.Generator,
    *,
    harmful_proportion: float = 0.3,
    event_count: int = 10,
) -> tuple[dict[str, pl.DataFrame], pl.DataFrame]:
    """Return each source's shuffled estimates, and the true ratios: 1, or 1.3 to 4."""
    label = rng.random(pair_count) < harmful_proportion
    truth = pl.DataFrame(
        {"label": label, "log_ratio": label * rng.uniform(np.log(1.3), np.log(4), pair_count)}
    ).select(
        pl.format("drug {}", pl.int_range(pl.len()) // event_count).alias("drug"),
        pl.format("event {}", pl.int_range(pl.len()) % event_count).alias("event"),
        pl.all(),
    )
    tables = {}
    for name, source in sources.items():
        se = source.se * rng.lognormal(0, 0.5, pair_count)
        error = rng.normal(source.bias, np.hypot(se, source.spread))
        table = truth.select("drug", "event", log_estimate=pl.col("log_ratio") + error, se=se)
        tables[name] = table[rng.permutation(pair_count)[: round(source.coverage * pair_count)]]
    return tables, truth
