"""The design matrix, the priors and the summaries, which need no sampling."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm, poisson

import noxsift as nx
from noxsift.analyses.regression.cohort import describe_cohort, describe_excluded_drugs
from noxsift.analyses.regression.design import build_design
from noxsift.analyses.regression.priors import build_prior
from noxsift.analyses.regression.settings import RegressionSettings
from noxsift.analyses.regression.summaries import summarize_draws
from noxsift.api.reports import read_selected_reports
from noxsift.vocabulary.drugs.cyp import read_cyp_roles

WARD = pl.DataFrame(
    [
        (1, "p1", "2021-05-01", "80", "F", "warfarin 5 mg; oxycodone/naloxone 10/5 mg", "Fall"),
        (2, "P1 ", "2021-02-01", "80", "F", "warfarin 5 mg; ramipril 5 mg", "Rash"),
        (3, "p2", "2021-03-01", "60", "M", "ramipril/hydrochlorothiazide 5/25 mg; NSAID", "Fall"),
        (4, "p3", "2021-03-02", None, "m", "oxycodone/naloxone 10/5 mg; ramipril 5 mg", "Fall"),
        (5, None, "2021-03-03", "70", "w", "warfarin 5 mg; fluconazole 50 mg; naloxone", None),
        (6, None, "2021-03-04", "50", None, None, "Rash"),
    ],
    ["id", "patient", "date", "age", "Gender", "medication", "reactions"],
    orient="row",
)


def make_design(table=WARD, read_options=None, cyp=None, **options):
    settings = RegressionSettings(**{"event": "Fall"} | options)
    return build_design(read_selected_reports(table, read_options or {}), settings, cyp)


def get_columns(design):
    matrix = np.hstack([design.predictors.numeric, design.predictors.indicators.toarray()])
    return dict(zip(design.coefficient_labels["term"][1:], matrix.T.tolist(), strict=True))


def get_steps(design, code):
    return [(step.reports, step.removed) for step in design.reports.trail if step.code == code]


def get_message_values(design, code):
    return [message.values for message in design.reports.messages if message.code == code]


def add_column(values, name="extra"):
    return WARD.with_columns(pl.Series(name, values, strict=False))


def test_each_preparation_step_is_applied_and_recorded():
    roles = [("warfarin", "2C9", "substrate"), ("fluconazole", "CYP2C9", "inhibitor")]
    cyp = read_cyp_roles(pl.DataFrame(roles, ["drug", "enzyme", "role"], orient="row"))
    design = make_design(max_drugs=2, main_ingredient="oxycodone/naloxone", cyp=cyp)
    sd = np.std([80, 60, 70, 50], ddof=1)
    assert get_columns(design) == {
        "age_z": pytest.approx(np.array([15, -5, 0, 5, -15]) / sd),
        "age missing": [0, 0, 1, 0, 0],
        "sex_female": [1, 0, 0, 1, 0],
        "sex missing": [0, 0, 0, 0, 1],
        "excluded_drugs": [0, 2, 1, 2, 0],
        "cyp2c9_substrates": [1, 0, 0, 1, 0],
        "cyp2c9_inhibitors": [0, 0, 0, 1, 0],
        "ramipril": [1, 1, 1, 0, 0],
        "warfarin": [1, 0, 0, 1, 0],
    }
    assert design.cases.mask.tolist() == [False, True, True, False, False]
    removed_counts = {"first_visits": 1, "cases_identified": 0, "products_split": 0}
    removed_counts |= {"main_ingredient": 1, "unspecific_drugs": 1, "rare_drugs": 4, "cyp_roles": 0}
    for code, removed_count in removed_counts.items():
        assert get_steps(design, code) == [(5, removed_count)], code
    assert get_message_values(design, "products_split") == [{"product_count": 2}]
    [cyp_values] = get_message_values(design, "cyp_roles")
    assert (cyp_values["matched_count"], cyp_values["drug_count"]) == (2, 7)
    shrunk_terms = design.coefficient_labels["term"][1:].filter(design.predictors.shrunk)
    assert set(shrunk_terms) == {"cyp2c9_substrates", "cyp2c9_inhibitors", "ramipril", "warfarin"}


def test_combination_products_are_kept_or_reduced_on_request():
    unsplit = get_columns(make_design(read_options={"unsplit": "oxycodone/naloxone"}))
    assert unsplit["oxycodone/naloxone"] == [0, 0, 1, 0, 0]
    assert get_columns(make_design())["naloxone"] == [0, 0, 1, 1, 0]
    assert get_columns(make_design(paper=True))["naloxone"] == [0, 0, 0, 1, 0]
    with pytest.raises(nx.InputError) as caught:
        make_design(main_ingredient="oxycodone/nalozone")
    assert "ramipril/hydrochlorothiazide" in caught.value.message.values["available"]


def test_requested_drugs_and_classes_are_predictors(tmp_path):
    (groups := tmp_path / "groups.csv").write_text("drug,group\nramipril,heart\nwarfarin,heart\n")
    design = make_design(read_options={"drug_groups": groups}, max_drugs=0, drug=["heart", "NSAID"])
    columns = get_columns(design)
    assert columns["heart"] == [1, 1, 1, 1, 0]
    assert columns["excluded_drugs"] == [0, 1, 2, 2, 0]
    assert len(columns) == 7
    assert "warfarin" not in get_columns(make_design(unspecific="Warfarin"))


def test_class_codes_are_unspecific_unless_the_table_is_coded_by_class():
    codes = [["C10AA01", "N02BE01"], ["C10AA05", "A10A"], ["N02BE01"], ["C10AA01"]]
    table = pl.DataFrame({"atc": codes, "Fall": [1, 0, 0, 1]})
    expected = {"C10AA01", "C10AA05", "N02BE01", "excluded_drugs"}
    assert set(get_columns(make_design(table))) == expected
    assert set(get_columns(make_design(table, drug_level=1))) == {"A", "C", "N"}
    by_class = pl.DataFrame({"drugs": ["NSAID", "SSRI", "SSRI;warfarin"], "Fall": [1, 0, 1]})
    assert set(get_columns(make_design(by_class))) == {"NSAID", "SSRI", "warfarin"}


def test_reports_with_missing_covariates_are_dropped_only_on_request():
    design = make_design(add_column(["F", "F", "F", "M", "M", None], "Gender"), missing="drop")
    assert get_steps(design, "missing_dropped") == [(4, 1), (3, 1)]
    assert get_columns(design)["sex_female"] == [1, 1, 0]
    assert {"report_count": 1, "name": "age"} in get_message_values(make_design(), "missing_kept")


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["a", "ICU", "icu ", "Ward", "ward", "ward"], {}, {"extra=icu": [1, 1, 0, 0, 0]}),
        (["no", "yes", "no", "no", "yes", "no"], {}, {"extra": [1, 0, 0, 1, 0]}),
        ([None, "x", None, None, "x", None], {}, {"extra": [1, 0, 0, 1, 0]}),
        (["1,5", "1,5", "2,5", "3,5", "3,5", "1,5"], {}, {"extra_z": [-1, 0, 1, 1, -1]}),
        ([1, 1, 2, 3, 3, 1], {"paper": True}, {"extra": [1, 2, 3, 3, 1]}),
        ([7, 7, 9, 7, 7, 7], {"categories": "extra"}, {"extra=9": [0, 1, 0, 0, 0]}),
        ([4] * 6, {}, {}),
        ([None] * 6, {}, {}),
    ],
)
def test_covariate_encoding_depends_on_its_values(values, options, expected):
    design = make_design(add_column(values), covariates="Extra", **options)
    columns = get_columns(design)
    assert {name: columns[name] for name in columns if name.startswith("extra")} == expected
    constants = get_message_values(design, "constant_covariates")
    assert constants == ([] if expected else [{"constant_names": ["extra"]}])


def test_covariates_are_matched_by_header_pattern_or_event():
    assert "sex_female" in get_columns(make_design(covariates="gender"))
    assert set(make_design(covariates="none").coefficient_labels["kind"]) == {"intercept", "drug"}
    unused = get_message_values(make_design(add_column(range(6))), "unused_covariates")
    assert unused == [{"columns": ["extra"]}]
    wide = pl.DataFrame({"drug": list("abab"), "Fall": [1, 0, 0, 0], "frail": [1, 1, 0, None]})
    columns = get_columns(make_design(wide, covariates="fr*"))
    assert (columns["frail"], columns["frail missing"]) == ([1, 1, 0, 0], [0, 0, 0, 1])
    assert get_columns(make_design(covariates="Rash", read_options={"all_visits": True}))["Rash"][
        :2
    ] == [0, 1]


def test_predictor_names_are_unique():
    design = make_design(add_column([1, 1, 0, 1, 0, 0], "ramipril"), covariates="ramipril")
    assert get_columns(design)["ramipril (column)"] == [1, 0, 1, 0, 0]


def test_impossible_age_is_missing():
    design = make_design(add_column([80, 80, 999, 60, 70, 50], "age"))
    assert get_columns(design)["age missing"] == [0, 1, 0, 0, 0]
    assert get_message_values(design, "impossible_ages") == [{"age_count": 1, "example": 999}]


EXTRA = {"covariates": "extra"}


@pytest.mark.parametrize(
    ("table", "options", "code", "text"),
    [
        (add_column([*"12", "old", *"456"], "age"), {}, "covariate_not_numeric", "report 3, col"),
        (add_column([*"12", "n.d.", *"456"]), EXTRA, "covariate_not_numeric", "categories"),
        (add_column([1.0, 2, np.inf, 4, 5, 6]), EXTRA, "covariate_not_finite", "inf"),
        (add_column([1, 0, 1, 1, 0, 0]), EXTRA, "covariate_is_outcome", "'extra'"),
        (WARD, {"covariates": "agee"}, "unknown_column", "Did you mean 'age'"),
        (add_column(["Fall"] + ["Rash"] * 5, "reactions"), {}, "no_cases", "5 reports"),
        (add_column(["Fall"] * 6, "reactions"), {}, "no_non_cases", "5 reports"),
        (add_column(["warfarin"] * 6, "medication"), {}, "no_variable_drugs", "drug_column"),
        (add_column([*"abcbcb"], "medication"), {"drug": "a"}, "drug_without_contrast", "none of"),
        (WARD, {"covariates": "date"}, "covariate_is_date", "year or quarter"),
        (WARD, {"max_drugs": 5000}, "option_out_of_range", "from 1 to 2,000"),
    ],
)
def test_bad_input_is_rejected(table, options, code, text):
    with pytest.raises(nx.InputError, match=text) as caught:
        make_design(table, **options)
    assert caught.value.code == code


def test_free_text_and_numbers_with_units_are_not_categories():
    table = pl.DataFrame({"drug": ["a", "b"] * 50, "Fall": [1, 0, 0, 0] * 25}).with_columns(
        note=pl.format("n{}", pl.int_range(100)),
        mass=pl.format("{} kg", pl.int_range(100) % 25 + 50),
    )
    with pytest.raises(nx.InputError) as caught:
        make_design(table, covariates="note")
    assert caught.value.message.values["level_count"] == 100
    with pytest.raises(nx.InputError, match="'50 kg' is not a number"):
        make_design(table, covariates="mass")


def test_cohort_is_described_for_cases_and_others():
    cohort = describe_cohort(make_design())
    ages = cohort.filter(pl.col("level").is_null(), characteristic="age")
    expected = [(4, 57.5, 65, 72.5), (1, 60, 60, 60), (3, 60, 70, 75)]
    assert ages.select("n", "q25", "median", "q75").rows() == expected
    women = cohort.filter(characteristic="sex", level="female")
    assert women.select("n", "share").rows() == [(2, 0.4), (0, 0), (2, pytest.approx(2 / 3))]


@pytest.mark.parametrize("case_count", [3, 4])
def test_excluded_drug_is_tested_against_its_expected_cases(case_count):
    drugs = ["a"] * 100 + ["rare"] * 10 + [None] * 90
    falls = np.r_[np.arange(100) < 20 - case_count, np.arange(100) < case_count]
    design = make_design(
        pl.DataFrame({"drug": drugs, "Fall": falls}), max_drugs=1, covariates="none"
    )
    # With odds of 1 and 1/3 for a and the others, the risks 1/2 and 1/4 are rescaled to 20 cases.
    [row] = describe_excluded_drugs(design, np.log([1 / 3, 3])).to_dicts()
    expected = 10 * 0.25 * 20 / 75
    assert (row["n_exposed"], row["n_cases"]) == (10, case_count)
    assert row["expected_by_model"] == pytest.approx(expected)
    assert row["overlooked"] == (poisson.sf(case_count - 1, expected) < 0.01)


def test_summaries_equal_those_of_a_normal_distribution():
    means = np.array([2.0, 1.0, 0.3, -1.0, -2.0])
    draws = norm.ppf((np.arange(20_000)[:, None] + 0.5) / 20_000, means)
    table = summarize_draws(draws, converged=True)
    expected = {f"q{level:02}": norm.ppf(level / 100, means) for level in (5, 25, 50, 75, 95)}
    expected |= {"mean": means, "sd": np.ones(5), "p_positive": norm.cdf(means)}
    expected |= {"odds_ratio": np.exp(means), "odds_ratio_05": np.exp(expected["q05"])}
    expected |= {"odds_ratio_95": np.exp(expected["q95"])}
    for name, values in expected.items():
        np.testing.assert_allclose(table[name], values, rtol=2e-3, err_msg=name)
    strengths = ["strong positive", "light positive", "none", "light negative", "strong negative"]
    assert table["strength"].to_list() == strengths


def test_default_horseshoe_implies_the_expected_number_of_drugs():
    design = make_design(nx.simulate("ward", reports=2000).table, max_drugs=50)
    scale = build_prior("horseshoe", design, RegressionSettings(expected_drugs=7)).scale
    exposures, event_rate = design.drugs.exposures.toarray(), design.cases.mask.mean()
    information = len(exposures) * event_rate * (1 - event_rate) * exposures.var(axis=0)
    local_scales = scale * np.random.default_rng(0).standard_cauchy((20_000, 1))
    shrinkage = 1 / (1 + information * local_scales**2)
    assert (1 - shrinkage).sum(axis=1).mean() == pytest.approx(7, rel=0.05)
    with pytest.raises(nx.InputError) as caught:
        build_prior("horseshoe", design, RegressionSettings(expected_drugs=50))
    assert caught.value.message.values["drug_count"] == 50


def test_paper_horseshoe_follows_its_formulas():
    prior = build_prior("horseshoe", make_design(max_drugs=4), RegressionSettings(paper=True))
    assert prior.scale == pytest.approx(0.4 / 3.6 / 5**0.5)
    assert prior.slab == pytest.approx((0.3 / 0.4 * 0.3) ** 0.5)


def test_children_get_age_bands_unless_age_is_linear():
    ages = [0.1] * 60 + [0.7] * 60 + [40] * 100 + [None] * 4
    table = pl.DataFrame({"age": ages, "drug": "a", "Fall": np.arange(224) % 3 == 0})
    table = table.with_columns(drug=pl.Series(["a", "b"] * 112))
    read_options = {"keep_duplicates": True}
    columns = get_columns(make_design(table, read_options))
    bands = {name: np.flatnonzero(values) for name, values in columns.items() if "=" in name}
    assert [(rows[0], rows[-1]) for rows in bands.values()] == [(0, 59), (60, 119)]
    for options in ({"linear_age": True}, {"paper": True}):
        assert columns.keys() - get_columns(make_design(table, read_options, **options)) == {*bands}
