"""`screen` against pvda 0.0.4 and openEBGM 0.9.1, and on real reports."""

import json

import numpy as np
import polars as pl
import pytest

import noxsift as nx
from noxsift.stats.disproportionality.mgps import MgpsPrior
from noxsift.stats.disproportionality.mgps_prior import compute_neg_log_likelihood
from noxsift.stats.disproportionality.squashing import WeightedCells


@pytest.fixture(scope="module")
def caers(shared):
    return nx.read(shared / "data/caers/caers.csv", drug_column="var1", event_column="var2")


def read_reference_fit(shared, name):
    return json.loads((shared / f"reference/disproportionality/{name}.json").read_text())


def join_reference(result, shared, name, keys):
    reference = pl.read_csv(
        shared / f"reference/disproportionality/{name}.csv.gz", infer_schema=False
    )
    reference = reference.rename(dict(zip(keys, ("drug", "event"), strict=True)))
    reference = reference.select(
        "drug", "event", pl.exclude("drug", "event").cast(float).name.prefix("reference ")
    )
    joined = result.table.join(reference, on=["drug", "event"])
    assert joined.height == reference.height == result.table.height == 17_189
    return joined


def test_equals_pvda(caers, shared):
    joined = join_reference(nx.screen(caers), shared, "pvda_caers", ("drug", "event"))
    names = {"n_cases": "obs", "n_exposed": "n_drug", "n_event": "n_event", "n_total": "n_tot"}
    names |= {"expected": "exp_rrr"}
    for name in ("ic", "prr", "ror"):
        names |= {name: name, f"{name}_lower": f"{name}2.5", f"{name}_upper": f"{name}97.5"}
    for column, reference_column in names.items():
        reference = joined[f"reference {reference_column}"].to_numpy()
        # Where pvda has infinity or NaN, we have no value.
        reference = np.where(np.isfinite(reference), reference, np.nan)
        np.testing.assert_allclose(joined[column].to_numpy(), reference, rtol=1e-9, atol=1e-10)
    assert (joined["prr"].null_count(), joined["ror"].null_count()) == (1_159, 10_423)
    assert (joined["why_empty"].is_null() == joined["ror"].is_not_null()).all()


@pytest.mark.parametrize(("name", "strata"), [("unstratified", ()), ("by_sex", "strat1")])
def test_equals_openebgm(caers, shared, name, strata):
    reference = read_reference_fit(shared, f"openebgm_caers_{name}")
    prior = list(reference["hyperparameters"].values())
    result = nx.screen(caers, strata=strata, hyperparameters=prior, keep_duplicates=True)
    joined = join_reference(result, shared, f"openebgm_caers_{name}", ("var1", "var2"))
    names = {
        "n_cases": "N",
        "expected": "E",
        "ebgm": "EBGM",
        "eb05": "QUANT_05",
        "eb95": "QUANT_95",
    }
    for column, reference_column in names.items():
        np.testing.assert_allclose(
            joined[column], joined[f"reference {reference_column}"], rtol=1e-7, atol=2e-8
        )
    assert joined["signal"].sum() == reference["pairs_with_QUANT_05_at_least_2"]

    fit = nx.screen(caers, strata=strata, fit="reported").diagnostics
    assert fit["converged"]
    assert fit["neg_log_likelihood"] <= reference["neg_log_likelihood"] + 1e-9
    cells = WeightedCells(
        joined["n_cases"].cast(float).to_numpy(), joined["expected"].to_numpy(), np.ones(17_189)
    )
    likelihood = compute_neg_log_likelihood(MgpsPrior(*prior), cells, truncated=True)
    assert likelihood == pytest.approx(reference["neg_log_likelihood"], abs=1e-8)


def test_fit_escapes_the_local_optimum_of_openebgm(shared):
    reports = nx.read(shared / "data/synthetic/zipf_200k.parquet")
    reported, full = nx.screen(reports, fit="reported"), nx.screen(reports)
    assert reported.table.height == 545_798
    assert reported.diagnostics["neg_log_likelihood"] < 465_179
    # The best prior has a shape near zero, which must not hide the simulated true effects.
    assert "near zero" in reported.diagnostics["boundary"]
    assert reported.diagnostics["signals"] == pytest.approx(full.diagnostics["signals"], rel=0.15)


def test_converges_on_a_quarter_of_faers(shared):
    result = nx.screen(shared / "data/faers-reports/primary_suspect_2022q3.parquet")
    assert result.diagnostics["converged"] and not result.diagnostics["boundary"]
    assert result.table.filter(drug="Clozapine", event="Neutropenia")["signal"].item()


def test_rotavirus_vaccine_is_a_signal_for_intussusception_from_1999(shared):
    reports = nx.read(shared / "data/vaers/vaers_1990_1999.zip")
    for strata in ((), "age,sex,year"):
        result = nx.screen(reports, event="Intussusception", drug_level="1", strata=strata)
        assert result.diagnostics["converged"]
        assert result.table.row(0, named=True)["drug"] == "RV"
        assert result.table["signal"][0]
    years = nx.screen(reports, drug="RV", event="Intussusception", by="year", cumulative=True)
    assert years.tables["first_signals"]["first_signal"].item().year == 1999


def test_omop_from_a_screen_of_event_groups(shared):
    directory = shared / "data/reference-sets"
    scores = nx.screen(
        shared / "data/faers-reports/primary_suspect_2022q3.parquet",
        event_groups=directory / "omop_outcome_to_meddra_pt_map.csv",
        event_level="group",
        drug_names="ingredients",
    )
    row = nx.evaluate(scores, controls=directory / "omop.csv").table.row(0, named=True)
    assert row["auc_lower"] > 0.6 and row["n_unmatched"] < 399 / 2
