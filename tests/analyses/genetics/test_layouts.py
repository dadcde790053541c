"""The layouts of summary statistics, and the effect allele of an atlas."""

import gzip
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import noxsift as nx
from noxsift.analyses.genetics.summary_statistics import read_summary_statistics
from tests.analyses.genetics.test_build import (
    PLINK_HEADER,
    UNUSUAL_CELLS,
    build_atlas,
    format_row,
    write_results,
)
from tests.input_checks import assert_input_error

SSF_COLUMNS = "chromosome base_pair_location effect_allele other_allele"
# Each layout's header, and its row for an effect `beta` per copy of the allele `effect`.
LAYOUTS = {
    "regenie": (
        "CHROM GENPOS ID ALLELE0 ALLELE1 A1FREQ TEST BETA SE LOG10P",
        "23 {pos} rs1 {other} {effect} {frequency} ADD {beta} 0.1 {log10p}",
    ),
    "saige": (
        "CHR POS MarkerID Allele1 Allele2 AC_Allele2 AF_Allele2 MissingRate BETA SE Tstat var "
        "p.value p.value.NA Is.SPA BETA_c SE_c p.value_c",
        "chrX {pos} rs1 {other} {effect} 9 {frequency} 0 {beta} 0.1 2 3 "
        "1.0E-{log10p} 0.5 true 7 7 0.7",
    ),
    "saige before 1.0": (
        "CHR POS rsid SNPID Allele1 Allele2 AC_Allele2 AF_Allele2 N BETA SE p.value p.value.NA",
        "X {pos} rs1 X:1 {other} {effect} 9 {frequency} 900 {beta} 0.1 1e-{log10p} 0.5",
    ),
    "ssf beta": (
        f"{SSF_COLUMNS} beta standard_error effect_allele_frequency p_value variant_id rsid",
        "23 {pos} {effect} {other} {beta} 0.1 {frequency} 1E-{log10p} 23_1_A_C rs1",
    ),
    "ssf odds ratio": (
        f"{SSF_COLUMNS} odds_ratio standard_error effect_allele_frequency neg_log_10_p_value "
        "beta rsid variant_id ref_allele",
        "23 {pos} {effect} {other} {ratio} 0.1 {frequency} {log10p} #NA #NA rs1 OA",
    ),
    "ssf hazard ratio": (
        f"{SSF_COLUMNS} hazard_ratio standard_error effect_allele_frequency p_value rsid",
        "23 {pos} {effect} {other} {ratio} 0.1 {frequency} 1e-{log10p} rs1",
    ),
}
MINIMAL_SSF_HEADER = f"{SSF_COLUMNS} beta standard_error effect_allele_frequency p_value"


def format_layout_row(layout, effect="G", other="A", frequency=0.1, beta=1.0, log10p=9, pos=1):
    values = {"effect": effect, "other": other, "frequency": frequency, "log10p": log10p}
    return LAYOUTS[layout][1].format(pos=pos, beta=beta, ratio=math.exp(beta), **values)


def write_layout(path, layout, *rows, separator="\t"):
    path.write_text("\n".join([LAYOUTS[layout][0], *rows, ""]).replace(" ", separator))
    return path


@pytest.fixture(scope="module")
def results_path(tmp_path_factory):
    return tmp_path_factory.mktemp("layouts") / "results.txt"


@given(
    layout=st.sampled_from(list(LAYOUTS)),
    alleles=st.permutations(["A", "C", "G", "T", "ATT"]),
    frequency=st.floats(0, 1),
    beta=st.floats(-20, 20),
    log10p=st.integers(1, 900),
    separator=st.sampled_from(" \t"),
)
def test_every_layout_gives_the_written_values(
    results_path, layout, alleles, frequency, beta, log10p, separator
):
    row = format_layout_row(layout, *alleles[:2], frequency, beta, log10p)
    rows = read_summary_statistics(
        write_layout(results_path, layout, row, separator=separator)
    ).rows
    text_columns = "chrom", "pos", "id", "effect_allele", "other_allele"
    assert rows.select(text_columns).row() == ("X", 1, "rs1", *alleles[:2])
    numbers = rows.select("frequency", "beta", "se", "log10p").row()
    assert numbers == pytest.approx((frequency, beta, 0.1, log10p), abs=1e-9)


@given(
    st.sampled_from(list(LAYOUTS)),
    st.dictionaries(st.integers(0, 12), st.sampled_from([*UNUSUAL_CELLS, "#NA", "UR"]), max_size=4),
)
def test_corrupt_row_is_rejected_or_leaves_other_rows_unchanged(results_path, layout, replacements):
    valid = format_layout_row(layout)
    corrupt = " ".join(replacements.get(index, cell) for index, cell in enumerate(valid.split()))
    expected = read_summary_statistics(write_layout(results_path, layout, valid)).rows
    try:
        actual = read_summary_statistics(write_layout(results_path, layout, valid, corrupt)).rows
    except nx.InputError as error:
        assert results_path.name in str(error)
    else:
        assert_frame_equal(actual.head(1), expected)


@pytest.mark.parametrize("layout", ["saige", "ssf beta"])
def test_limits_and_checks_apply_to_every_layout(tmp_path, layout):
    path, row = tmp_path / "a.txt", format_layout_row(layout)
    for code, rows in {
        "malformed_results_line": [row, row[:20], row],
        "line_too_long": [row, "1" * 25 * 2**20],
        "value_out_of_range": [format_layout_row(layout, frequency=35)],
    }.items():
        with assert_input_error(code):
            read_summary_statistics(write_layout(path, layout, *rows))
    content = gzip.compress(write_layout(path, layout, *[row] * 500).read_bytes())
    (tmp_path / "a.gz").write_bytes(content[:-20])
    with assert_input_error("corrupt_file"):
        read_summary_statistics(tmp_path / "a.gz")


@pytest.mark.parametrize(
    ("header", "excerpt"),
    [
        (MINIMAL_SSF_HEADER.replace("beta", "z-score"), "beta or odds_ratio or hazard_ratio"),
        ("Region Group max_MAF Pvalue_Burden BETA_Burden SE_Burden MAC MAC_case", "single-variant"),
        # METAL's effects are for Allele1.
        ("CHR POS MarkerID Allele1 Allele2 BETA SE P-value", "unedited"),
    ],
)
def test_unsupported_layout_is_rejected(tmp_path, header, excerpt):
    path = write_results(tmp_path / "a.txt", " ".join("1" * 8), header=header)
    with assert_input_error("results_column_missing", excerpt):
        read_summary_statistics(path)


@pytest.mark.parametrize("case_headers", ["AF_case N_case", "AF_event N_event", "AF.Cases N.Cases"])
def test_saige_case_alleles_are_flipped_and_collapsed_rows_are_counted(tmp_path, case_headers):
    write_results(
        tmp_path / "adr_x_I10.txt",
        "1 4 rs4 C A 0.99 -2 0.2 1e-9 0.9 100",
        "UR UR GENE1:lof:0.01 UR UR 0.02 3 0.2 1e-9 0.1 100",
        header=f"CHR POS MarkerID Allele1 Allele2 AF_Allele2 BETA SE p.value {case_headers}",
    )
    result = build_atlas(tmp_path, ["adr"])
    columns = "effect_allele", "frequency", "adr_beta", "case_carriers"
    assert result.table.select(columns).rows() == [("C", 0.01, 2, 20)]
    assert result.tables["files"].select("lines", "other_tests").row() == (2, 1)


def test_arms_in_different_layouts_agree(tmp_path):
    write_layout(tmp_path / "adr_x_I10.txt", "saige", format_layout_row("saige", "A", "G", 0.9, -1))
    disease_row = format_layout_row("ssf odds ratio", "A", "G", 0.9, -0.5)
    write_layout(tmp_path / "disease_I10.txt", "ssf odds ratio", disease_row)
    write_results(tmp_path / "val_x_I10.txt", format_row(1, beta=math.log(3)))
    table = build_atlas(tmp_path, ["adr", "disease", "validation"]).table
    assert table["effect_allele"].item() == "G"
    effects = table.select("adr_beta", "disease_beta", "validation_or").row()
    assert effects == pytest.approx((1, 0.5, 3))


def test_ssf_without_ids_is_aligned_and_chromosome_25_is_mitochondrial(tmp_path):
    adr_rows = ["25 1 G A 1 0.1 0.1 1e-9", "1 2 T A 1 0.1 0.1 1e-9", "1 3 T C 1 0.1 #NA 1e-9"]
    write_results(tmp_path / "adr_x_I10.txt", *adr_rows, header=MINIMAL_SSF_HEADER)
    disease_rows = ["23 1 G A 7 0.1 0.1 0.5", "1 2 T A 7 0.1 0.9 0.5", "1 3 C T 2 0.1 0.9 0.5"]
    write_results(tmp_path / "disease_I10.txt", *disease_rows, header=MINIMAL_SSF_HEADER)
    result = build_atlas(tmp_path, ["adr", "disease"])
    expected = [("1:2:A:T", None), ("1:3:C:T", -2), ("MT:1:A:G", None)]
    assert result.table.select("variant", "disease_beta").rows() == expected
    assert result.tables["unaligned"]["reason"].item() == "the frequencies contradict the alleles"


@pytest.mark.parametrize("frequency", ["NA", 0.5])
def test_alleles_stay_as_written_without_a_minor_allele(tmp_path, frequency):
    alleles = dict(enumerate(["A G", "G A", "C T", "T C", "A AT"], 1))
    rows = [format_row(pos, pair, frequency) for pos, pair in alleles.items()]
    # The same tests again, stated for the other allele.
    swapped = {pos: " ".join(reversed(pair.split())) for pos, pair in alleles.items()}
    rows += [format_row(pos, pair, frequency, -1) for pos, pair in swapped.items()]
    write_results(tmp_path / "adr_x_I10.txt", *rows)
    disease_rows = [format_row(pos, pair, "NA", -0.5) for pos, pair in swapped.items()]
    write_results(tmp_path / "disease_I10.txt", *disease_rows)
    plink_rows = ["X 1 v1 A G G 9 100 ADD 4 0.1 0.01 .", "X 2 v2 A G G 91 100 ADD 0.25 0.1 0.01 ."]
    write_results(tmp_path / "val_x_I10.txt", *plink_rows, header=PLINK_HEADER)
    result = build_atlas(tmp_path, ["adr", "disease", "validation"])
    actual = result.table.select("effect_allele", "adr_beta", "disease_beta").rows()
    assert actual == [(pair.split()[1], 1, 0.5) for pair in alleles.values()]
    assert result.table["validation_or"][:2].to_list() == pytest.approx([4, 4])
    assert result.table["case_carriers"][:2].to_list() == [9, 9]
    assert bool(result.find_messages("frequency_missing")) == (frequency == "NA")


def test_insertion_and_reverse_deletion_stay_distinct(tmp_path):
    rows = ["1 5 AT A 1 0.1 0.1 1e-9", "1 5 A AT 2 0.1 0.2 1e-9"]
    write_results(tmp_path / "adr_x_I10.txt", *rows, header=MINIMAL_SSF_HEADER)
    assert sorted(build_atlas(tmp_path, ["adr"]).table["adr_beta"]) == [1, 2]


@pytest.mark.parametrize("test", ["DOM", "rec", "HETONLY"])
def test_non_additive_test_is_never_flipped(tmp_path, test):
    adr_rows = [format_row(pos, "G A", 0.8, -1.2, test=test.upper()) for pos in (1, 2, 3, 4)]
    write_results(tmp_path / "adr_x_I10.txt", *adr_rows)
    disease_rows = [
        format_row(pos, alleles, frequency, 0.3, test=test.upper())
        for pos, (alleles, frequency) in enumerate(
            [("G A", 0.8), ("A G", 0.2), ("C T", 0.8), ("T C", 0.2)], 1
        )
    ]
    write_results(tmp_path / "disease_I10.txt", *disease_rows)
    result = build_atlas(tmp_path, ["adr", "disease"], test=test)
    columns = "effect_allele", "frequency", "adr_beta", "disease_beta"
    expected = [("A", 0.8, -1.2, beta) for beta in (0.3, None, 0.3, None)]
    assert result.table.select(columns).rows() == expected
    assert result.tables["unaligned"]["variant"].to_list() == ["v2", "v4"]
    assert not result.find_messages("test_assumed")


def test_file_without_a_test_column_is_named_for_a_non_additive_test(tmp_path):
    write_results(tmp_path / "adr_x_I10.txt", format_row(1, test="DOM"))
    write_layout(tmp_path / "disease_I10.txt", "ssf beta", format_layout_row("ssf beta"))
    [warning] = build_atlas(tmp_path, ["adr", "disease"], test="DOM").find_messages("test_assumed")
    assert warning.values["names"] == ["disease_I10.txt"]


def test_conditional_additive_test_is_flipped(tmp_path):
    write_results(tmp_path / "adr_x_I10.txt", format_row(1, "G A", 0.8, -1.2, test="ADD-CONDTL"))
    table = build_atlas(tmp_path, ["adr"], test="ADD-CONDTL").table
    assert table.select("effect_allele", "adr_beta").row() == ("G", 1.2)
