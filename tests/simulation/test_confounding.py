import polars as pl
import pytest

import noxsift as nx


def test_truth_ratios_hold_within_age_and_sex():
    """Counts without noxsift's analyses: cases among the exposed, over those expected."""
    dataset = nx.simulate("confounding", reports=20_000, missing_age_rate=0)
    band = pl.sum_horizontal(pl.col("age") >= age for age in (0.6, 2, 6, *range(12, 90, 8)))
    rows = dataset.table.with_columns(stratum=pl.format("{} {}", band, "sex"))
    reports = rows.unique("report_id").with_columns(size=pl.len().over("stratum"))
    risks = (
        reports.explode("events")
        .group_by("stratum", event="events")
        .agg(risk=pl.len() / pl.first("size"))
    )
    expected = (
        rows.group_by("stratum", "drug")
        .len()
        .join(risks, on="stratum")
        .group_by("drug", "event")
        .agg(expected=(pl.col("len") * pl.col("risk")).sum())
    )
    observed = rows.explode("events").group_by("drug", event="events").len("observed")
    pairs = dataset.tables["truth"].join(observed, on=["drug", "event"])
    assert pairs.height == observed.height
    cause = pl.when(label=1).then(pl.lit("effect")).otherwise("confounder")
    ratios = dict(
        pairs.join(expected, on=["drug", "event"])
        .filter(pl.col("expected") > 3)
        .group_by(cause)
        .agg(pl.sum("observed") / pl.sum("expected"))
        .rows()
    )
    assert [ratios[name] for name in ("age", "sex", None)] == pytest.approx([1, 1, 1], abs=0.12)
    assert min(ratios[name] for name in ("effect", "indication", "complication", "treatment")) > 2
