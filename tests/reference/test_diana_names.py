"""Drug names against the ingredients that others gave them, without a dictionary."""

import polars as pl
import pytest

import noxsift as nx
from benchmarks import drug_names


def test_offline_mapping_agrees_with_diana_on_90_percent_of_rows(shared):
    agreement = drug_names.measure_agreement(shared)
    assert agreement["rows"] == 3557
    assert agreement["same"] >= 0.9


def test_raw_names_agree_with_the_ingredient_field_of_the_development_quarter(shared):
    path = shared / "data/faers-ascii/faers_ascii_2022Q4.zip"
    agreement = drug_names.measure_field_agreement(path)
    assert agreement["same"] >= 0.92
    assert agreement["different"] <= 0.015


def test_canadian_drug_rows_are_mapped(shared):
    assert drug_names.measure_canadian_coverage(shared) >= 0.97


def test_brands_count_under_their_ingredient_by_default(shared):
    path = shared / "data/faers-reports/primary_suspect_2022q3.parquet"
    table = nx.screen(path, drug="semaglutide").table
    row = table.row(by_predicate=pl.col("event") == "Pancreatitis", named=True)
    assert (row["n_exposed"], row["n_cases"]) == (1336, 54)
    assert row["ror"] == pytest.approx(13.19, abs=0.005)
