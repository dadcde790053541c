"""Compares AUCs on the paper's vectors and measures with those from its authors' code."""

import polars as pl
import pytest

import noxsift as nx

FILES = {
    "OMOP": ["2012_OMOPquery_subset.txt.gz", "OMOPlabsandqueries.txt", "OMOPdispro.txt"],
    "EU-ADR": ["2012_euadrquery_subset.txt.gz", "euadrreflabsandqueries.txt", "euadrdispro.txt"],
}
FOLDS = {"stratified": "stratified", "drug": "grouped_by_drug", "event": "leave_one_event_out"}
MODELS = ["dpm_only", "literature_only", "combined", "ensemble_50_50"]


def evaluate_reference_set(shared, name, **options):
    files = [shared / "data/literature" / file for file in FILES[name]]
    return nx.literature.evaluate(*files, curve_points=0, **options)


@pytest.mark.parametrize("folds", FOLDS)
@pytest.mark.parametrize(("name", "tolerance"), [("OMOP", 0.01), ("EU-ADR", 0.03)])
def test_paper_model_matches_the_authors_aucs(shared, name, tolerance, folds):
    reference = pl.read_csv(shared / "reference/literature/cross_validated_auc.csv")
    reference = reference.filter(reference_set=name, folds=FOLDS[folds])
    expected = dict(reference.select("model", "auc_pooled").rows())
    result = evaluate_reference_set(
        shared, name, paper=True, folds=folds, repeats=reference["repeats"][0]
    )
    assert result.diagnostics["pairs"] == reference["pairs"][0]
    assert result.table["auc"].to_list() == pytest.approx(
        [expected[model] for model in MODELS], abs=tolerance
    )


def test_default_model_reaches_its_documented_auc_on_omop(shared):
    result = evaluate_reference_set(shared, "OMOP", measure=["EB*", "PRR*", "ROR*"])
    assert result.table.filter(model="ensemble")["auc"].item() >= 0.968


def test_default_model_is_no_worse_than_the_paper_model_on_eu_adr(shared):
    options = {"folds": "drug", "repeats": 20, "measure": [f"column {n}" for n in range(4, 10)]}
    default, published = (
        evaluate_reference_set(shared, "EU-ADR", paper=paper, **options) for paper in (False, True)
    )
    assert default.table.filter(model="ensemble")["auc"].item() >= published.table["auc"].max()


def test_shuffled_labels_give_an_auc_near_one_half(shared):
    result = evaluate_reference_set(shared, "OMOP", shuffle_labels=True, repeats=10)
    assert result.table["auc"].to_list() == pytest.approx([0.5] * 4, abs=0.04)
