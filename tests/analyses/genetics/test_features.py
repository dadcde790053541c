import math
from statistics import fmean, pstdev

import numpy as np
import polars as pl
import pytest

from noxsift.analyses.genetics.atlas import read_atlas
from noxsift.analyses.genetics.cascade import apply_cascade
from noxsift.analyses.genetics.cluster_labels import AnchorVotes, combine_methods, label_clusters
from noxsift.analyses.genetics.features import compute_features
from noxsift.analyses.genetics.loci import assign_lead_variants, collapse_loci
from noxsift.analyses.genetics.settings import ClassifySettings
from noxsift.io.reader import read_table

ATLAS = {
    "variant": ["a", "b", "c", "d"],
    "drug": ["x"] * 4,
    "icd10": ["I10", "R51", "z88.0", "E11"],
    "frequency": [0.001, 0.2, 0.4, 0.05],
    "adr_beta": [4.6, -0.4, 0.3, 1.0],
    "adr_se": [0.9, 0.07, 0.05, 0.2],
    "adr_log10p": [8.0, 9.0, 400.0, 7.5],
    "disease_beta": [0.2, 0.3, 0.1, 0.0],
    "disease_log10p": [0.5, 12.0, 3.0, 0.0],
    "dose_beta": [-0.3, 0.02, 0.01, 0.04],
    "dose_log10p": [1.0, 2.0, 0.3, 0.6],
    "prescribed_beta": [0.1, -0.2, 0.05, 0.0],
    "prescribed_log10p": [0.2, 9.0, 1.0, 0.1],
    "case_carriers": [0, 300, 700, 40],
    "validation_or": [90.0, 0.7, 1.2, 2.0],
    "validation_log10p": [2.0, 4.0, 0.5, 1.0],
    "ic_lower": [1.2, -0.5, 0.1, -2.0],
    "prr": [3.0, 0.9, 1.4, 0.4],
    "pleiotropy": [1, 5, 2, 1],
    "share_after": [1.0, 0.1, 0.6, 0.5],
    "share_before": [0.0, 0.85, 0.4, 0.5],
    "on_label": [False, True, False, False],
}


def read_values(**overrides):
    return read_atlas(read_table(pl.DataFrame(ATLAS | overrides)), {}).values


def standardize(numbers):
    return [(x - fmean(numbers)) / pstdev(numbers) for x in numbers]


def test_every_feature_matches_its_formula():
    ln = math.log
    arms = ("adr", "disease", "dose", "prescribed")
    absolute_beta = {arm: np.abs(ATLAS[f"{arm}_beta"]) for arm in arms}
    effect = {arm: np.array([ln(1 + b) for b in absolute_beta[arm]]) for arm in arms}
    genotype_sd = [math.sqrt(2 * f * (1 - f)) for f in ATLAS["frequency"]]
    z_scores = np.array([standardize(ATLAS["ic_lower"]), standardize(ATLAS["validation_log10p"])])
    expected = {
        **{f"{arm}_effect": effect[arm] for arm in arms},
        **{f"{arm}_log10p": ATLAS[f"{arm}_log10p"] for arm in (*arms, "validation")},
        "adr_log10p": [8, 9, 20, 7.5],
        # Of four values, the 95th percentile lies 85% of the way from the third to the fourth.
        "adr_se": [0.2 + 0.85 * 0.7, 0.07, 0.05, 0.2],
        "carriers": [0, ln(301), ln(701), ln(41)],
        "validation_log_or": [
            ln(2) + 0.85 * ln(45),
            ln(0.7) + 0.15 * ln(1.2 / 0.7),
            ln(1.2),
            ln(2),
        ],
        "adr_vs_disease": effect["adr"] - effect["disease"],
        "adr_vs_dose": np.subtract(
            standardize(absolute_beta["adr"] * genotype_sd),
            standardize(absolute_beta["dose"] * genotype_sd),
        ),
        "adr_vs_prescribed": effect["adr"] - effect["prescribed"],
        "disease_vs_prescribed": effect["disease"] - effect["prescribed"],
        "sign_product": [1, -1, 1, 0],
        "specificity": [ln(4.61 / 0.21), ln(0.41 / 0.31), ln(0.31 / 0.11), ln(101)],
        "ic_lower": ATLAS["ic_lower"],
        "log_prr": [ln(x) for x in ATLAS["prr"]],
        "pleiotropy": ATLAS["pleiotropy"],
        "stouffer_z": z_scores.sum(axis=0) / math.sqrt(2),
        "minimum_z": z_scores.min(axis=0),
        "share_after": ATLAS["share_after"],
        "after_vs_before": [ln(101), ln(0.11 / 0.86), ln(0.61 / 0.41), 0],
        "on_label": [0, 1, 0, 0],
        "unspecific_code": [0, 1, 1, 0],
    }
    features = compute_features(read_values())
    assert len(expected) == 27 and set(features.raw.columns) == set(expected)
    for name, numbers in expected.items():
        assert features.raw[name].to_list() == pytest.approx(list(numbers), abs=1e-12), name
    assert compute_features(read_values(), paper=True).values.std(axis=0) == pytest.approx(1)


def test_missing_infinite_and_constant_values_give_finite_features():
    extreme = read_values(
        prr=[0.0, math.inf, 2.0, 0.5],
        validation_or=[0.0, 1.0, math.inf, 2.0],
        pleiotropy=[1] * 4,
        dose_beta=[None] * 4,
        ic_lower=[None, 1.0, 2.0, 4.0],
    )
    features = compute_features(extreme, paper=True)
    assert (
        np.isfinite(features.values).all() and np.isfinite(compute_features(extreme).values).all()
    )
    assert features.raw["log_prr"].to_list() == pytest.approx(np.log([0.5, 2, 2, 0.5]))
    assert set(features.raw.columns) - set(features.names) == {
        "pleiotropy",
        "dose_effect",
        "adr_vs_dose",
    }
    imputed = features.values[:, features.names.index("ic_lower")]
    assert imputed == pytest.approx(standardize([2, 1, 2, 4]))


def test_atlas_stated_for_the_other_alleles_gives_the_same_features():
    alleles = {"effect_allele": ["A"] * 4, "other_allele": ["G"] * 4}
    flipped = read_values(
        **alleles,
        frequency=[1 - f for f in ATLAS["frequency"]],
        adr_beta=[-b for b in ATLAS["adr_beta"]],
        disease_allele=["G"] * 4,
        validation_or=[1 / x for x in ATLAS["validation_or"]],
    )
    assert compute_features(flipped).values == pytest.approx(compute_features(read_values()).values)
    mismatched = read_values(**alleles, disease_allele=["A", "T", "A", "A"])
    assert mismatched["disease_beta"].to_list() == [0.2, None, 0.1, 0]


def test_loci_form_around_the_most_significant_variant():
    rows = [
        ("1:100000", "x", 8.0),
        ("1:300000", "x", 9.0),
        ("1:550000", "x", 7.0),
        ("1:550001", "x", 6.0),
        ("2:300000", "x", 6.0),
        ("1:300000", "y", 6.0),
        ("GENE.M1.0.01", "x", 6.0),
        ("GENE.M2.singleton", "x", 6.0),
    ]
    table = pl.DataFrame(rows, ["variant", "drug", "adr_log10p"], orient="row")
    atlas = read_atlas(read_table(table.with_columns(icd10=pl.lit("I10"))), {})
    loci = collapse_loci(assign_lead_variants(atlas.values, 250_000)).sort("row")
    assert loci.select("row", "locus_variants").rows() == [(1, 3), *((n, 1) for n in range(3, 8))]


def test_cascade_rules_and_effect_flag():
    def classify_rows(table, **options):
        return apply_cascade(table, ClassifySettings(**options))

    actual = classify_rows(read_values())
    assert actual["cascade"].to_list() == ["effect", "indication", "predisposition", "inconclusive"]
    assert actual["effect_flag"].to_list() == [True, False, False, False]
    assert classify_rows(read_values(), validation_p=0.001)["cascade"][0] == "predisposition"
    for overrides, excerpt in (
        ({"plausibility": [0.002] * 4}, "only 0.002"),
        ({"disease_beta": [-0.2] * 4}, "not in the disease arm's direction"),
    ):
        first = classify_rows(read_values(**overrides)).row(0, named=True)
        assert not first["effect_flag"] and excerpt in first["effect_reasons"]


def test_clusters_are_labelled_by_anchor_votes_and_evidence():
    clusters = np.array([*np.repeat([1, 2, 3, 4, 5], 5), 6])
    reaction, indication = np.zeros((2, 26))
    reaction[[0, 1, 2, 10, 15]] = indication[[3, 5, 6, 16]] = 1
    evidence = np.array([*np.repeat([1, 1, -1, 0, 0], 5), -9.0])
    actual = label_clusters(clusters, AnchorVotes(reaction, indication, evidence))["category"]
    assert list(actual) == ["predisposition", "indication", "inconclusive", *["unlabelled"] * 3]


def test_method_that_cannot_label_abstains():
    first = np.array([[0, 0, 0, 1], [0, 1, 0, 0], [0, 0, 0, 1]], float)
    second = np.array([[0.9, 0.1, 0, 0], [1, 0, 0, 0], [0, 0, 0.2, 0.8]])
    memberships, category = combine_methods([first, second])
    assert category.tolist() == [0, 1, 3]
    assert memberships.max(axis=1) == pytest.approx([0.9, 0.5, 0.9])


def test_frequency_adjustment_leaves_the_residuals_of_a_quadratic_fit():
    raw = np.log1p(np.abs(ATLAS["adr_beta"]))
    log_frequency, scores = np.log(ATLAS["frequency"]), standardize(raw)
    expected = scores - np.polyval(np.polyfit(log_frequency, scores, 2), log_frequency)
    features = compute_features(read_values())
    assert features.values[:, features.names.index("adr_effect")] == pytest.approx(expected)
