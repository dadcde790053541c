import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import noxsift as nx
from tests.result_checks import assert_result_is_portable


def build_table(columns, *rows):
    return pl.DataFrame(rows, schema=columns.split(), orient="row")


SCORES = build_table(
    "drug event eb05 q",
    ("a", "x", 5.0, 0.001),
    ("b", "x", 0.5, 0.9),
    ("c", "x", 2.5, 0.01),
    ("a", "y", 3.0, 0.002),
    ("b", "y", 0.2, 1.0),
)
CONTROLS = build_table(
    "drug event label",
    ("A ", "X", 1),
    ("b", "x", 0),
    ("c", "x", 0),
    ("a", "y", 1),
    ("b", "y", 0),
    ("c", "y", 1),
    ("absent", "x", 1),
    ("a", "z", 0),
)


def get_overall_row(result):
    return result.table.row(0, named=True)


def test_a_pair_never_reported_ranks_last_and_unknown_names_are_listed():
    result = nx.evaluate(SCORES, controls=CONTROLS)
    expected = {"measure": "eb05", "event": "overall", "auc": 6 / 9, "average_precision": 2.5 / 3}
    expected |= {"sensitivity": 2 / 3, "specificity": 2 / 3, "n_unscored": 1, "n_unmatched": 2}
    assert {name: get_overall_row(result)[name] for name in expected} == pytest.approx(expected)
    assert result.table["event", "auc"].rows()[1:] == [("X", 1), ("y", 0.5), ("z", None)]
    assert result.tables["unmatched"]["match"].to_list() == ["unknown drug", "unknown event"]
    values = result.find_messages("controls_unmatched")[0].values
    assert (values["drugs"], values["events"]) == (["absent"], ["z"])
    assert "absent" in result.to_html()
    assert (
        get_overall_row(nx.evaluate(SCORES, controls=CONTROLS, unmatched="last"))["auc"] == 9 / 16
    )


def test_controls_that_calibrated_the_scores_are_excluded():
    scores = SCORES.with_columns(used_to_calibrate=pl.col("drug") == "c")
    assert get_overall_row(nx.evaluate(scores, controls=CONTROLS))["n_negative"] == 2
    with pytest.raises(nx.InputError) as error:
        nx.evaluate(scores.with_columns(used_to_calibrate=pl.col("drug") != "a"), controls=CONTROLS)
    assert error.value.code == "calibration_controls_only"


def test_a_small_q_is_a_strong_score():
    row = get_overall_row(nx.evaluate(SCORES, controls=CONTROLS, measure="Q", threshold=0.005))
    assert (row["auc"], row["rule"], row["specificity"]) == (pytest.approx(6 / 9), "q ≤ 0.005", 1)


def test_screen_result_lists_the_drugs_that_have_no_row(tmp_path):
    reports = build_table(
        "drug event", *[("p1", "rash")] * 5, ("p2", "rash"), *[("p2", "itch"), ("p3", "itch")] * 5
    )
    controls = build_table(
        "drug event label", ("p1", "rash", 1), ("p2", "rash", 0), ("p3", "rash", 1)
    )
    options = {"event": "rash", "hyperparameters": "1,1,1,1,0.5"}
    written = nx.screen(reports, min_cases=0, **options).write(tmp_path / "scores.csv")
    for scores in (nx.screen(reports, **options), written):
        row = get_overall_row(nx.evaluate(scores, controls=controls))
        assert (row["auc"], row["n_unmatched"], row["rule"]) == (0.5, 0, "the signal column")


def test_synonyms_match_and_are_reported():
    scores = build_table("drug event score", ("paracetamol", "x", 2.0), ("b", "x", 1.0))
    result = nx.evaluate(
        scores, controls=build_table("drug event label", ("Acetaminophen", "x", 1), ("b", "x", 0))
    )
    assert get_overall_row(result)["auc"] == 1 and get_overall_row(result)["sensitivity"] is None
    assert result.find_messages("matched_by_synonym")[0].values["pairs"] == [
        "Acetaminophen = paracetamol"
    ]


def test_each_period_is_evaluated_separately():
    flipped = SCORES.with_columns(eb05=1 / pl.col("eb05"), period_end=pl.lit("2021-12-31"))
    both = pl.concat([flipped, SCORES.with_columns(period_end=pl.lit("2020-12-31"))])
    result = nx.evaluate(both, controls=CONTROLS)
    assert result.table.filter(event="overall")["auc"].to_list() == pytest.approx([6 / 9, 0])
    assert "By period" in result.to_html()


def test_pairs_match_in_either_order():
    controls = build_table(
        "drug_1 drug_2 event label", ("b", "a+", "x", 1), ("a+", "c", "x", 0), ("c", "b", "x", 0)
    )
    scores = build_table(
        "members event omega_lower",
        (["a+", "b"], "x", 1.0),
        (["c", "a+"], "x", -1.0),
        (["b"], "x", 9.0),
    )
    row = get_overall_row(nx.evaluate(scores, controls=controls))
    assert (row["auc"], row["n_unscored"], row["sensitivity"]) == (1, 1, 1)


@pytest.mark.parametrize(
    ("scores", "controls", "code"),
    [
        (pl.concat([SCORES, SCORES.with_columns(eb05=1.0)]), CONTROLS, "conflicting_scores"),
        (SCORES.drop("eb05"), CONTROLS, "no_measure"),
        (SCORES, CONTROLS.filter(label=1), "controls_of_one_kind"),
        (SCORES, CONTROLS.with_columns(pl.col("event") + "?"), "too_few_matched_controls"),
        (SCORES, CONTROLS.with_columns(drug_2=pl.lit("d")), "pair_mismatch"),
    ],
)
def test_invalid_input_is_rejected(scores, controls, code):
    with pytest.raises(nx.InputError) as error:
        nx.evaluate(scores, controls=controls)
    assert error.value.code == code
    if code == "conflicting_scores":
        assert "row 6" in error.value.message.values["location"]


def test_controls_are_required():
    with pytest.raises(nx.InputError) as error:
        nx.evaluate(SCORES)
    assert error.value.parameter == "controls"


def test_result_is_portable(tmp_path):
    assert_result_is_portable(
        nx.evaluate(SCORES, controls=CONTROLS, measure=["eb05", "q"]), tmp_path
    )


def test_the_published_measures_of_omop(shared, noxsift, tmp_path):
    scores = shared / "data/literature/OMOPdispro.txt"
    out, controls = tmp_path / "auc.csv", tmp_path / "controls.csv"
    # One row has no label and no scores.
    labelled = pl.read_csv(scores, separator="\t", null_values="NA").drop_nulls("GROUND_TRUTH")
    labelled.write_csv(controls)
    measures = ["--measure", "EB05", "--measure", "PRR05"]
    assert noxsift("evaluate", scores, "--controls", controls, *measures, "--out", out).status == 0
    result = pl.read_csv(out).filter(event="overall")
    expected = [
        roc_auc_score(labelled["GROUND_TRUTH"], labelled[name].fill_null(-1))
        for name in ("EB05", "PRR05")
    ]
    assert result["auc"].to_list() == pytest.approx(expected)


def test_crescenddi_as_published(shared):
    directory, kinds = shared / "data/reference-sets", ("positive", "negative")
    counts = pl.concat(
        pl.read_csv(directory / f"crescenddi_{kind}_faers_counts.csv") for kind in kinds
    )
    files = [directory / f"crescenddi_{kind}.csv" for kind in kinds]
    row = get_overall_row(nx.evaluate(counts, controls=files, measure="n_111"))
    assert row["n_positive"] + row["n_negative"] + row["n_unmatched"] == 14_824
    assert row["n_negative"] == 4_538


@pytest.mark.parametrize("kind", ["json", "xlsx"])
def test_a_saved_result_evaluates_as_the_result_itself(tmp_path, kind):
    reports = pl.DataFrame({"drug": list("aaabbbbccd"), "event": list("ppqpqqqpqr")})
    screen_result = nx.screen(reports, event=["p", "q"])
    # d has no row, so only the result's list of drugs tells that it is known.
    controls = pl.DataFrame({"drug": list("abcd"), "event": "p", "label": [1, 0, 0, 1]})
    expected = nx.evaluate(screen_result, controls=controls).table
    assert expected["n_unscored"][0] == 1
    saved = screen_result.write(tmp_path / f"scores.{kind}")
    assert nx.evaluate(saved, controls=controls).table.equals(expected)
