from dataclasses import replace
from statistics import NormalDist

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

import noxsift as nx
from noxsift.analyses.literature import cross_validation
from noxsift.analyses.literature.concepts import ConceptMatcher
from noxsift.analyses.literature.models import (
    PairTrainingSet,
    compute_normal_scores,
    fit_and_predict,
)
from noxsift.analyses.literature.pairs import read_labelled_pairs
from noxsift.analyses.literature.settings import PairModelSettings
from tests.input_checks import assert_input_error
from tests.result_checks import assert_result_is_portable, extract_disclosed_text


def evaluate_dataset(dataset, **options):
    defaults = {"controls": dataset.controls, "measures": dataset.measures}
    defaults |= {"repeats": 1, "curve_points": 0}
    return nx.literature.evaluate(dataset.vectors_path, **defaults | options)


def test_literature_improves_on_weak_measures(dataset):
    result = evaluate_dataset(dataset)
    aucs = dict(result.table.select("model", "auc").rows())
    assert list(aucs) == ["measures", "literature", "combined", "ensemble"]
    assert aucs["measures"] < 0.85 < 0.95 < min(aucs["combined"], aucs["ensemble"])
    held_out = result.tables["held_out"]
    for column, metric in (
        ("auc", roc_auc_score),
        ("average_precision", average_precision_score),
        ("brier", brier_score_loss),
    ):
        expected = [metric(held_out["label"], held_out[model]) for model in aucs]
        assert result.table[column].to_list() == pytest.approx(expected), column


def test_auc_interval_matches_delong_on_the_logit_scale(dataset):
    result = evaluate_dataset(dataset)
    labels, scores = (result.tables["held_out"][name].to_numpy() for name in ("label", "measures"))
    wins = (1 + np.sign(scores[labels][:, None] - scores[~labels])) / 2
    auc = wins.mean()
    variance = sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))
    half_width = NormalDist().inv_cdf(0.975) * variance**0.5 / (auc * (1 - auc))
    expected = [1 / (1 + (1 - auc) / auc * np.exp(sign * half_width)) for sign in (1, -1)]
    assert result.table.select("auc_lower", "auc_upper").row(0) == pytest.approx(expected)


def test_paper_model_of_the_measures_minimizes_the_l1_objective(dataset):
    result = nx.literature.predict(dataset.trained, dataset.controls, dataset.measures, paper=True)
    rows = result.table.join(dataset.measures, ["drug", "event"])
    design = np.column_stack([rows["prr"], np.ones(rows.height)])
    signs = 2 * rows["label"].to_numpy() - 1

    def compute_objective(weights):
        # As in liblinear, which the paper uses, the intercept is penalised too.
        return np.logaddexp(0, -signs * (design @ weights)).sum() + np.abs(weights).sum()

    optimum = minimize(compute_objective, [0.5, -0.5], method="Nelder-Mead", tol=1e-9)
    expected = expit(design @ optimum.x)
    assert rows["probability_measures"].to_numpy() == pytest.approx(expected, abs=1e-3)


def test_normal_scores_use_the_midranks_of_the_reference():
    reference = np.array([[1.0], [2], [2], [10], [np.nan]])
    actual = compute_normal_scores(np.array([[1.0], [6], [np.inf], [np.nan]]), reference)
    expected = [*map(NormalDist().inv_cdf, [1 / 8, 11 / 16, 7 / 8]), 0]
    assert actual.ravel() == pytest.approx(expected)


@pytest.mark.parametrize("paper", [False, True])
def test_test_fold_does_not_leak_into_the_model(dataset, paper):
    settings = PairModelSettings(paper=paper)
    pairs = read_labelled_pairs(dataset.vectors_path, dataset.controls, dataset.measures, settings)
    indices, test = np.arange(100), pairs.features[np.arange(100, 144)]
    labels, groups = pairs.labels[indices], pairs.encode_groups("drug")[indices]
    actual, expected = (
        fit_and_predict(PairTrainingSet(features, indices, labels, groups), test, settings)
        for features in (pairs.features, pairs.features[indices])
    )
    for model in expected:
        assert actual[model] == pytest.approx(expected[model], abs=1e-4)


def test_folds_keep_groups_together_and_differ_between_repeats():
    rng = np.random.default_rng(0)
    labels, groups = rng.random(200) < 0.3, rng.integers(0, 60, 200)
    first, second = (cross_validation.assign_folds(labels, groups, 5, rng) for _ in range(2))
    assert len(set(zip(groups, first, strict=True))) == len(set(groups))
    assert (first != second).any()
    stratified_folds = cross_validation.assign_folds(labels, np.arange(200), 5, rng)
    assert np.ptp(np.bincount(stratified_folds, labels)) <= 1


def test_evaluation_is_independent_of_threads_and_row_order(dataset):
    expected = evaluate_dataset(dataset, repeats=2, threads=1)
    actual = evaluate_dataset(dataset, repeats=2, threads=2, controls=dataset.controls.reverse())
    assert actual.table.equals(expected.table)


def test_curves_end_at_the_aucs_of_the_models(dataset, tmp_path):
    options = {"repeats": 3, "curve_points": 4, "curve_repeats": 3, "literature_weight": 0.25}
    result = evaluate_dataset(dataset, **options)
    aucs = dict(result.table.select("model", "auc").rows())
    curve = result.tables["learning_curves"].filter(model="literature")
    assert curve["training_pairs"].to_list() == pytest.approx([29, 58, 86, 115], abs=1)
    assert curve["auc"][0] < curve["auc"][-1] == pytest.approx(aucs["literature"])
    weights = result.tables["ensemble_weights"]
    expected_aucs = [aucs["measures"], aucs["ensemble"], aucs["literature"]]
    assert weights["auc"].gather([0, 5, 20]).to_list() == pytest.approx(expected_aucs)
    half_width = 1.96 * result.table["auc_sd"][0] / 3**0.5
    assert weights["band_upper"][0] - weights["auc"][0] == pytest.approx(half_width, rel=1e-3)
    assert result.to_html().count("<svg") == 2
    assert_result_is_portable(result, tmp_path)


def test_default_repeats_decrease_with_many_labelled_pairs(dataset, monkeypatch):
    monkeypatch.setattr(cross_validation, "_MAX_PAIRS_FOR_ALL_REPEATS", 36)
    result = nx.literature.evaluate(dataset.vectors_path, dataset.controls, curve_points=2)
    assert (result.settings["repeats"], result.settings["curve_repeats"]) == (2, 1)


def test_invalid_labels_and_measures_are_rejected(dataset):
    controls, measures = dataset.controls, dataset.measures
    options_by_code = {
        "single_class_labels": {"controls": controls.filter(label=1)},
        "too_few_labelled_pairs": {"controls": controls.head(8)},
        "too_few_groups": {"folds": "event", "n_folds": 3},
        "measure_repeats_labels": {"measures": measures.with_columns(known=controls["label"])},
        "conflicting_measures": {"measures": pl.concat([measures, measures.with_columns(prr=1.0)])},
        "no_measure_columns": {"measures": controls},
    }
    for code, options in options_by_code.items():
        with assert_input_error(code):
            evaluate_dataset(dataset, **options)


def test_error_on_too_few_pairs_lists_the_unmatched_names(dataset):
    with pytest.raises(nx.InputError) as error:
        evaluate_dataset(dataset, controls=dataset.controls.with_columns(pl.col("drug") + "x"))
    cause = error.value.message.values["causes"][-1]
    assert cause.code == "unmatched_concepts" and "Drug 0x" in cause.values["unmatched"]


@pytest.mark.parametrize("paper", [False, True])
@pytest.mark.parametrize("model", ["combined", "ensemble"])
def test_predict_scores_new_drugs_and_reports_missing_sources(dataset, model, paper):
    training, test = dataset.controls.head(100), dataset.controls.tail(44)
    measured = pl.DataFrame({"drug": ["high", "low"], "event": "Bleeding", "prr": [np.inf, 0.1]})
    unmeasured = pl.DataFrame({"drug": ["Target 0-0", "unknown"], "event": "bleeding"})
    pairs = pl.concat([test, measured, unmeasured], how="diagonal")
    measures = pl.concat([dataset.measures, measured])
    table = nx.literature.predict(
        dataset.trained, training, measures, pairs, model=model, paper=paper
    ).table
    scored = test.join(table, ["drug", "event"])
    assert roc_auc_score(scored["label"], scored["probability"]) > 0.95
    rows = table.rows_by_key("drug", named=True, unique=True)
    sources = [rows[drug]["scored_from"] for drug in ("Drug 70", "high", "Target 0-0", "unknown")]
    assert sources == ["both", "measures", "literature", "nothing"]
    assert rows["unknown"]["probability"] is None and not rows["high"]["has_vector"]
    assert rows["low"]["probability"] < rows["high"]["probability"]
    assert rows["high"]["probability"] == rows["high"]["probability_measures"]


def test_predict_accepts_a_screen_as_a_result_or_a_file(noxsift, dataset, tmp_path):
    reports = dataset.controls.sample(3000, with_replacement=True, seed=1).drop("label")
    screen = nx.screen(reports, drug_names="written", list_separator=";")
    result = nx.literature.predict(dataset.vectors_path, dataset.controls, screen)
    columns = result.find_messages("measure_columns")[0].values["columns"]
    assert {"ebgm", "eb05"} <= set(columns) and "n_cases" not in columns
    assert_result_is_portable(result, tmp_path)
    dataset.controls.write_csv(controls_path := tmp_path / "controls.csv")
    command = noxsift(
        *["literature", "predict", "--vectors", dataset.vectors_path, "--controls", controls_path],
        *["--measures", screen.write(tmp_path / "screen.csv"), "--drug", "DRUG 3"],
        *["--out", tmp_path / "scores.csv", "--out", tmp_path / "scores.html"],
    )
    assert command.status == 0
    expected = result.table.filter(drug="Drug 3")["probability"].to_list()
    assert pl.read_csv(tmp_path / "scores.csv")["probability"].to_list() == pytest.approx(expected)


def test_prediction_report_withholds_rare_pairs_of_private_measures(dataset):
    rare = pl.DataFrame({"drug": ["canaryzole"], "event": "Canary fever", "prr": 9.0, "n_cases": 2})
    measures = pl.concat([dataset.measures.with_columns(n_cases=pl.lit(20, pl.Int32)), rare])

    def disclose(measures, **options):
        result = nx.literature.predict(
            dataset.trained, dataset.controls, measures, measure="prr", **options
        )
        assert "canaryzole" in result.table["drug"]
        return extract_disclosed_text(result.to_html()).lower()

    private_result = nx.Result("Screen", measures)
    for private_measures in (measures, private_result):
        text = disclose(private_measures)
        assert "canary" not in text and "drug 71" in text
    assert "drug 71" not in disclose(measures, min_cell_count=21)
    assert "canaryzole" in disclose(measures, include_cases=True)
    assert "canaryzole" in disclose(replace(private_result, private=False))


def test_names_are_matched_by_exact_rules():
    names = ["Kidney Failure, Acute", "Acetaminophen", "Leptin|LEP", "a|TNF", "b|TNF", "Aspirin"]
    concepts = pl.DataFrame({"concept": names, "cui": ["C0022660", *[None] * 5]})
    name_map, drug_codes = {"aki": "c0022660", "leptin": "unknown"}, {"n02be01": "paracetamol"}
    expected = {
        "kidney_failure,_acute": (0, "name"),
        "Acute kidney failure": (0, "inverted name"),
        "C0022660": (0, "identifier"),
        "AKI": (0, "--names"),
        "paracetamol": (1, "other name of the drug"),
        "N02BE01": (1, "drug_name"),
        "LEP": (2, "part of a joined name"),
        **dict.fromkeys(["TNF", "Asprin", "leptin"], (None, None)),
    }
    matches = ConceptMatcher(concepts, name_map, drug_codes).match(pl.Series(list(expected)))
    assert matches.select("index", "matched_by").rows() == list(expected.values())
