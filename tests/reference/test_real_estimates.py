"""Calibration on three sets of real estimates, from OHDSI's EmpiricalCalibration package."""

import polars as pl

import noxsift as nx


def test_calibration_makes_negative_controls_nonsignificant(shared):
    paths = sorted((shared / "data/reference-sets").glob("estimates_*.csv"))
    results = [nx.combine(path, controls=path) for path in paths]
    totals = pl.concat(result.tables["sources"] for result in results).sum().row(0, named=True)
    assert (totals["controls"], totals["significant_before"]) == (121, 83)
    assert totals["significant_after"] <= 8
    columns = "drug", "^combined.*$", "used_to_calibrate"
    pairs = pl.concat(result.table.select(columns) for result in results)
    significant = pairs.filter((pl.col("combined_lower") > 1) | (pl.col("combined_upper") < 1))
    assert significant["used_to_calibrate"].sum() <= 8
    assert "Isoniazid" in significant["drug"]
