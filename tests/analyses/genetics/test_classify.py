import datetime
import shutil

import numpy as np
import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, f1_score

import noxsift as nx
from noxsift.analyses.genetics import clustering
from noxsift.analyses.genetics.columns import CLASSES, CLASSIFICATION_COLUMNS, ID_COLUMNS
from noxsift.analyses.genetics.settings import ClassifySettings
from noxsift.core.messages import make_warning
from tests.input_checks import assert_input_error
from tests.result_checks import assert_result_is_portable


def test_simulated_classes_are_recovered(simulation_directory, classification):
    table = classification.table.join(pl.read_csv(simulation_directory / "truth.csv"), ID_COLUMNS)
    assert table.height == classification.table.height == 207
    for name in CLASSES:
        assert (table.filter(pl.col("class") == name)["category"] == name).mean() >= 0.85
    rare_inconclusive = table.filter(pl.col("class") == "inconclusive", "rare")
    assert rare_inconclusive["adr_beta"].median() > 2
    assert (rare_inconclusive["category"] == "inconclusive").mean() >= 0.85
    stability = dict(table.group_by("class").agg(pl.col("stability").mean()).rows())
    assert stability["between"] < min(stability[name] for name in CLASSES) - 0.05
    memberships = table.select("^membership_.*$")
    assert memberships.sum_horizontal().to_numpy() == pytest.approx(1)
    assert memberships.max_horizontal().equals(table["stability"])


def test_diagnostics_match_scikit_learn(simulation_directory, classification):
    table, tables = classification.table, classification.tables
    gold = table.join(pl.read_csv(simulation_directory / "gold.csv"), on=["drug", "icd10"])
    scores = tables["gold"].filter(classifier="cascade")
    assert scores["accuracy"].item() == pytest.approx((gold["cascade"] == gold["class"]).mean())
    expected_f1 = f1_score(gold["class"], gold["cascade"], labels=CLASSES, average=None)
    assert scores.select(f"f1_{name}" for name in CLASSES).row() == pytest.approx(expected_f1)
    agreement = tables["agreement"].filter(first="kmeans", second="cascade").row(named=True)
    labelled = table.filter(pl.col("kmeans_category") != "unlabelled")
    assert agreement["agreement"] == (labelled["kmeans_category"] == labelled["cascade"]).mean()
    expected_index = adjusted_rand_score(table["kmeans_cluster"], table["cascade"].to_list())
    assert agreement["rand_index"] == pytest.approx(expected_index)
    assert tables["leave_one_out"].height == 2 * 27
    for (method,), candidates in tables["choice"].drop_nulls().group_by("method"):
        assert candidates.sort("score", descending=method == "kmeans")["chosen"][0]


def test_result_is_portable(classification, tmp_path):
    assert_result_is_portable(classification, tmp_path, undeclared=["chrom", "n_cases"])


def test_classes_are_independent_of_alleles_order_threads_and_annotations(
    simulation_directory, classification, tmp_path
):
    directory = shutil.copytree(simulation_directory, tmp_path / "copy [1]")
    for path in [*directory.glob("disease/*.regenie"), *directory.glob("adr/*.regenie")]:
        rows = pl.read_csv(path.read_bytes(), separator=" ", null_values="NA").with_columns(
            ALLELE0="ALLELE1", ALLELE1="ALLELE0", BETA=-pl.col("BETA"), A1FREQ=1 - pl.col("A1FREQ")
        )
        rows.sample(fraction=1, shuffle=True, seed=1).write_csv(path, separator="\t")
    atlas = nx.genetics.build(directory / "atlas.toml").table.with_columns(plausibility=0.0)
    atlas = atlas.sample(fraction=1, shuffle=True, seed=2)
    options = {"runs": 20, "threads": 1, "validation_p": 1}
    actual = nx.genetics.classify(atlas, directory / "anchors.csv", **options).table
    columns = [*ID_COLUMNS, "^.*(category|_cluster)$", "stability"]
    assert_frame_equal(actual.select(columns), classification.table.select(columns))
    assert classification.table["effect_flag"].any() and not actual["effect_flag"].any()


def test_output_workbook_extends_the_input_workbook(simulation_directory, atlas, noxsift, tmp_path):
    custom = atlas.rename({"adr_beta": "BETA", "icd10": "ICD-10", "ic_lower": "signal"})
    custom = custom.with_columns(category=pl.lit("=mine"), drug=pl.col("drug") + "<b>")
    anchors = pl.read_csv(simulation_directory / "anchors.csv").with_columns(pl.col("drug") + "<B>")
    anchors.write_csv(tmp_path / "anchors.csv")
    workbook = openpyxl.Workbook()
    workbook.active.title = "result"
    notes = [("Confidential", "007"), (3.5, datetime.datetime(2020, 1, 2)), (None, True)]
    for row in notes:
        workbook.active.append(row)
    sheet = workbook.create_sheet("Atlas")
    for row in [[], ["Our atlas"], custom.columns, *custom.rows()[:50], [], *custom.rows()[50:]]:
        sheet.append(row)
        if len(row) > 1:
            sheet.cell(sheet.max_row, custom.width).data_type = "s"
    workbook.save(source := tmp_path / "input.xlsx")
    original_bytes = source.read_bytes()
    command = ["genetics", "classify", source, "--anchors", tmp_path / "anchors.csv", "--runs", 3]
    command += ["--column", "ic_lower=signal", "--max-clusters", 3]
    assert noxsift(*command, "--out", source).status == 2
    outputs = [f"--out={tmp_path / f'out.{suffix}'}" for suffix in ("xlsx", "html", "csv", "json")]
    assert noxsift(*command, *outputs).status == 0 and source.read_bytes() == original_bytes

    output = openpyxl.load_workbook(tmp_path / "out.xlsx")
    assert output.sheetnames[:3] == ["result", "Atlas", "result 2"]
    assert list(output["result"].values) == notes
    header, *rows = (row for row in list(output["Atlas"].values)[2:] if any(row))
    assert list(header[: custom.width]) == [*custom.columns[:-1], "source_category"]
    assert set(CLASSIFICATION_COLUMNS) <= set(header) and len(rows) == custom.height
    rows = [dict(zip(header, row, strict=True)) for row in rows]
    leads = {row["variant"]: row["category"] for row in rows if row["is_lead"]}
    assert leads == dict(pl.read_csv(tmp_path / "out.csv").select("variant", "category").rows())
    assert all(row["source_category"] == "=mine" for row in rows)
    html = (tmp_path / "out.html").read_text(encoding="utf-8")
    assert html.count("<svg") >= 2 and "Borderline associations" in html and "1<b>" not in html
    assert "Confidential" not in (tmp_path / "out.json").read_text(encoding="utf-8")


def test_missing_arms_and_one_kind_of_anchor(simulation_directory, atlas, tmp_path):
    anchors = tmp_path / "anchors.csv"
    pl.read_csv(simulation_directory / "anchors.csv").filter(label="reaction").write_csv(anchors)
    drug = "canaryzole"
    private_warning = make_warning("rare_drug", t"One report has {drug}.")
    table = atlas.drop("^dose_.*$").with_columns(pleiotropy=1)
    reduced_atlas = nx.Result("Atlas", table, messages=[private_warning])
    result = nx.genetics.classify(reduced_atlas, anchors, runs=3, max_clusters=3, paper=True)
    messages = {message.code: message.values for message in result.messages}
    assert "dose_effect" in messages["features_without_columns"]["omitted"]
    assert messages["constant_features"]["omitted"] == ["pleiotropy"]
    assert {"anchor_label_missing", "unlabelled_clusters", "rare_drug"} <= messages.keys()
    assert set(result.table["category"]) == {"predisposition", "inconclusive", "unlabelled"}
    assert drug not in result.to_html()

    # With `paper`, the features are only imputed and standardised.
    used = result.tables["feature_list"].filter("used")["feature"].to_list()
    features = result.tables["features"].select(pl.col(n).fill_null(pl.median(n)) for n in used)
    values = features.select((pl.all() - pl.all().mean()) / pl.all().std(ddof=0)).to_numpy()
    pca = PCA(2, svd_solver="full").fit(values)
    assert result.table.select("map_x", "map_y").to_numpy() == pytest.approx(pca.transform(values))
    assert result.diagnostics["map_variance"] == pytest.approx(pca.explained_variance_ratio_.sum())

    with assert_input_error("output_is_input"):
        result.write(anchors)
    workbook = openpyxl.load_workbook(result.write(tmp_path / "classes.xlsx"))
    assert workbook.sheetnames[:2] == ["atlas", "result"]
    assert workbook["atlas"].max_row == atlas.height + 1


@pytest.mark.parametrize(
    ("modify", "label", "code", "excerpt"),
    [
        (lambda atlas: atlas.head(10), "reaction", "too_few_loci", "at least 15"),
        (lambda atlas: atlas.drop("adr_log10p"), "reaction", "missing_column", "adr_log10p"),
        (
            lambda atlas: atlas.with_columns(share_after=40),
            "reaction",
            "value_out_of_range",
            "row 1, column 'share_after'",
        ),
        (
            lambda atlas: atlas.with_columns(drug=pl.lit("z")),
            "reaction",
            "no_reference_label_matches",
            "'z'",
        ),
        (lambda atlas: atlas, "maybe", "invalid_reference_label", "'maybe'"),
    ],
)
def test_invalid_input_is_rejected(atlas, modify, label, code, excerpt):
    anchors = atlas.head(1).select("drug", "icd10", label=pl.lit(label))
    with assert_input_error(code, excerpt):
        nx.genetics.classify(modify(atlas), anchors)


def test_hdbscan_on_a_sample_assigns_every_row_to_its_cluster(monkeypatch):
    rng = np.random.default_rng(0)
    groups = rng.choice(3, 900, p=[0.5, 0.3, 0.2])
    features = 12 * np.eye(3)[groups] + rng.normal(size=(900, 3))
    monkeypatch.setattr(clustering, "_MAX_PAIRWISE_ROWS", 300)
    assignments = clustering.cluster_loci("hdbscan", features, ClassifySettings()).assignments
    assert (assignments == groups + 1).all()
