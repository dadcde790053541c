import gzip
import math

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import noxsift as nx
from noxsift.analyses.genetics.config import read_atlas_config
from noxsift.analyses.genetics.summary_statistics import read_summary_statistics
from tests.input_checks import assert_input_error
from tests.result_checks import assert_result_is_portable, extract_disclosed_text

REGENIE_HEADER = "CHROM GENPOS ID ALLELE0 ALLELE1 A1FREQ N TEST BETA SE CHISQ LOG10P EXTRA"
PLINK_HEADER = "#CHROM POS ID REF ALT A1 A1_CASE_CT CASE_ALLELE_CT TEST OR LOG(OR)_SE P ERRCODE"
ARM_PATTERNS = {
    "adr": "adr_{drug}_{icd10}.txt",
    "disease": "disease_{icd10}.txt",
    "validation": "val_{drug}_{icd10}.txt",
    "other": "other_{name}.*",
}
PATTERN_TOKENS = ["{drug}", "{icd10}", "{name}", "I10", ".txt", "./", *"{}*x_[?\\"]
UNUSUAL_CELLS = ["NA", "-1", "1e999", "inf", "1e-999", "1,5", "1.000", "9" * 30, *'.-0x"é']


def format_row(
    position, alleles="A G", frequency=0.1, beta=1.0, log10p=9, name=None, test="ADD", extra="NA"
):
    name = name or f"v{position}"
    return f"23 {position} {name} {alleles} {frequency} 900 {test} {beta} 0.1 4 {log10p} {extra}"


def write_results(path, *rows, header=REGENIE_HEADER):
    path.write_text("\n".join([header, *rows]) + "\n")
    return path


def write_tables(directory, contents, encoding="utf-8"):
    """Write each text as a CSV file, and return the [tables] section that names the files."""
    for name, text in contents.items():
        (directory / f"{name}.csv").write_text(text, encoding=encoding)
    return "[tables]\n" + "".join(f'{name} = "{name}.csv"\n' for name in contents)


def build_atlas(directory, arms, extra_config="", **options):
    entries = "".join(f'{arm} = "{ARM_PATTERNS[arm]}"\n' for arm in arms)
    (directory / "atlas.toml").write_text(f"[results]\n{entries}{extra_config}")
    return nx.genetics.build(directory / "atlas.toml", **options)


@pytest.fixture(scope="module")
def results_path(tmp_path_factory):
    return write_results(tmp_path_factory.mktemp("config") / "x_I10.txt", format_row(1))


@pytest.mark.parametrize(
    ("pattern", "parsers"),
    [
        ("*.regenie", {"BETA": float, "SE": float, "LOG10P": float}),
        ("*.hybrid", {"OR": math.log, "LOG(OR)_SE": float, "P": lambda p: -math.log10(p)}),
    ],
)
def test_real_files_match_a_naive_parser(shared, pattern, parsers):
    [path] = (shared / "data/gwas").glob(pattern)
    header, *lines = (line.split() for line in path.read_text().splitlines())
    rows = [dict(zip(header, fields, strict=True)) for fields in lines if "ADD" in fields]
    expected = [parse(float(row[name])) for row in rows for name, parse in parsers.items()]
    actual = read_summary_statistics(path).rows
    assert actual.height == 1000
    assert actual.select("effect_allele", "other_allele").unique().row() == ("1", "2")
    statistics = actual.select("beta", "se", "log10p").to_numpy().ravel()
    assert statistics == pytest.approx(expected, abs=1e-12)


def test_real_files_agree_in_direction(shared, tmp_path):
    entries = (
        f"{arm} = {{ file = '{shared / 'data/gwas' / pattern}', drug = 'x', icd10 = 'I10' }}\n"
        for arm, pattern in (("adr", "*.regenie"), ("validation", "*.hybrid"))
    )
    (tmp_path / "atlas.toml").write_text("[results]\n" + "".join(entries))
    table = nx.genetics.build(tmp_path, variant_p=0.01).table
    assert table.height >= 5 and table["validation_or"].null_count() == 0
    assert (table["adr_beta"].sign() == table["validation_or"].log().sign()).all()


def test_alleles_are_aligned_or_listed_as_unaligned(tmp_path):
    write_results(
        tmp_path / "adr_x_I10.txt",
        *map(format_row, (1, 2, 3, 4, 7, 8)),
        format_row(5, "A T"),
        format_row(6, "G A", 0.9, -1),
        format_row(9, log10p=3),
    )
    write_results(
        tmp_path / "disease_I10.txt",
        format_row(1, beta=0.1),
        format_row(1, "A C", beta=7),
        format_row(2, "G A", 0.9, -0.2, name="another_name"),
        format_row(3, "C T", 0.9, -0.3),
        format_row(4, "A C"),
        format_row(5, "A T", 0.9),
        format_row(6, beta=0.6),
        format_row(7, log10p="NA", extra="TEST_FAIL"),
    )
    result = build_atlas(tmp_path, ["adr", "disease"])
    assert result.table["disease_beta"].to_list() == [0.1, 0.2, 0.3, None, None, 0.6, None, None]
    assert result.table.select("effect_allele", "adr_beta", "frequency").row(5) == ("G", 1, 0.1)
    assert result.tables["unaligned"]["variant"].to_list() == ["v4", "v5"]
    assert result.tables["arms"].row(0) == ("disease", 4, 2, 1, 0, 1, 1, 2)
    assert result.tables["arms"]["no_file"].to_list() == [0, 8, 8, 8]
    assert_result_is_portable(result, tmp_path)


def test_validation_burden_tests_and_pleiotropy(tmp_path):
    mask = {"alleles": "ref M1.0.01", "name": "HLA-B.M1.0.01", "frequency": 0.001}
    write_results(
        tmp_path / "adr_x_I10.txt",
        *map(format_row, (1, 2, 3)),
        format_row(4, log10p=6, **mask),
        format_row(4, beta="NA", test="ADD-SKAT", **mask),
        header=f'##MASKS=<M1="LoF">\n{REGENIE_HEADER}',
    )
    write_results(tmp_path / "adr_y_I10.txt", format_row(1, "G A", 0.9))
    height_rows = [format_row(1), format_row(2, "A T"), format_row(77, log10p=6, **mask)]
    write_results(tmp_path / "other_height.txt", *height_rows)
    write_results(tmp_path / "other_weight.txt", format_row(1, log10p=2))
    write_results(
        tmp_path / "val_x_I10.txt",
        "X 1 v1 A G A 90 100 ADD 0.25 0.1 1e-400 .",
        "X 1 v1 A G A 90 100 AGE 9 0.1 0.5 .",
        f"X 2 v2 A G G 5 100 ADD {math.exp(4)} 0.1 0 .",
        "X 3 v3 A G G 0 100 ADD NA NA NA CONST_OMITTED_ALLELE",
        header=PLINK_HEADER,
    )
    table = build_atlas(tmp_path, ["adr", "validation", "other"]).table.filter(drug="x")
    assert table["validation_or"].to_list() == pytest.approx([4, math.exp(4), None, None])
    # 349.136 is −log10 of the two-sided p-value of z = 40.
    assert table["validation_log10p"][:2].to_list() == pytest.approx([400, 349.136], abs=1e-3)
    assert table["case_carriers"].to_list() == [10, 5, 0, None]
    assert table["pleiotropy"].to_list() == [3, 1, 1, 2]
    assert table.select("kind", "gene").row(3) == ("burden", "HLA-B")


def test_timing_indications_and_reports(tmp_path):
    for code in ("I10", "E11.9"):
        write_results(tmp_path / f"adr_warfarin_{code}.txt", format_row(1))
    reports = [("warfarin", "A;B")] * 6 + [("warfarin", "B")] * 2 + [("warfarin", "C")] * 12
    reports += [("other", "A")] * 10 + [("other", "C")] * 70
    dates = "".join(f"\nWarfarin,i10,2020-06-01,{year}-06-01" for year in range(2019, 2023))
    contents = {
        "reports": "\n".join(["drug,event", *map(",".join, reports)]),
        "mapping": "icd10,event\nI10,a\nI10,B",
        "indications": "drug,icd10\nWarfarin sodium,E10-E14",
        "timing": f"drug,icd10,first_prescription,diagnosis_date{dates}",
    }
    table = build_atlas(tmp_path, ["adr"], write_tables(tmp_path, contents)).table
    diabetes, hypertension = table.to_dicts()
    assert (diabetes["on_label"], hypertension["on_label"], diabetes["prr"]) == (True, False, None)
    assert (hypertension["share_after"], hypertension["share_before"]) == (0.5, 0.25)
    assert hypertension["prr"] == pytest.approx((8 / 20) / (10 / 80))
    merged_rows = [(drug, "C" if event == "C" else "A") for drug, event in reports]
    merged = pl.DataFrame(merged_rows, ["drug", "event"], orient="row")
    expected = nx.screen(merged, drug="warfarin", event="A").table["ic_lower"].item()
    assert hypertension["ic_lower"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("timing", "expected"),
    [
        ("n_after,n_before,n_same_day\nx,I10,4,1,1\nX,i10,1,1,", (5 / 8, 2 / 8)),
        ("share_after\nx,I10,75%", (0.75, 0.25)),
        ("share_after,share_before\nx,I10,0.5,0.4", (0.5, 0.4)),
    ],
)
def test_timing_from_counts_or_proportions(tmp_path, timing, expected):
    write_results(tmp_path / "adr_x_I10.txt", format_row(1))
    config = write_tables(tmp_path, {"timing": f"drug,icd10,{timing}"})
    table = build_atlas(tmp_path, ["adr"], config).table
    assert table.select("share_after", "share_before").row() == pytest.approx(expected)


def test_report_withholds_small_counts_their_statistics_and_timing(tmp_path):
    write_results(
        tmp_path / "adr_warfarin_I10.txt", format_row(1, beta=7.77), format_row(2, beta=8.88)
    )
    write_results(
        tmp_path / "val_warfarin_I10.txt",
        "X 1 v1 A G G 2 100 ADD 6.66 0.1 0.01 .",
        "X 2 v2 A G G 30 100 ADD 5.55 0.1 0.01 .",
        header=PLINK_HEADER,
    )
    reports = ["warfarin,Fall"] * 3 + ["warfarin,Rash"] * 20
    reports += ["digoxin,Fall"] * 10 + ["digoxin,Rash"] * 90
    contents = {
        "reports": "\n".join(["drug,event", *reports]),
        "mapping": "icd10,event\nI10,Fall",
        "timing": "drug,icd10,n_after,n_before\nwarfarin,I10,2,1",
    }
    private, complete = (
        build_atlas(tmp_path, ["adr", "validation"], write_tables(tmp_path, contents), **options)
        for options in ({}, {"include_cases": True})
    )
    assert private.table.equals(complete.table)
    private_text, complete_text = (extract_disclosed_text(r.to_html()) for r in (private, complete))
    prr, share_after = f"{(3 / 23) / (10 / 100):.2f}", "0.667"
    for value in ("7.77", "6.66", prr, share_after):
        assert value in complete_text and value not in private_text
    assert "8.88" in private_text and "5.55" in private_text


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("a.gz", lambda text: gzip.compress(text.encode())),
        ("a.txt", lambda text: text.replace(" ", "\t").replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.txt", lambda text: text.replace(" ", "   ").replace("\n", " \n\n").encode()),
        ("a.txt", lambda text: text.replace("\n23 9", f"\n{REGENIE_HEADER}\nchrX 9")[:-1].encode()),
        ("a.csv", lambda text: text.replace(" ", ";").replace(".", ",").encode("utf-16")),
    ],
)
def test_dialects_and_encodings_give_the_same_rows(tmp_path, monkeypatch, name, encode):
    rows = [format_row(position, beta=position / 8) for position in range(1, 30)]
    original = write_results(tmp_path / "original", *rows)
    expected = read_summary_statistics(original).rows
    monkeypatch.setattr("noxsift.io.stream.BLOCK_BYTES", 300)
    (tmp_path / name).write_bytes(encode(original.read_text()))
    assert_frame_equal(read_summary_statistics(tmp_path / name).rows, expected)


@pytest.mark.parametrize(
    ("rows", "extra_config", "code", "excerpt"),
    [
        ([format_row(1), format_row(2)[:20]], "", "malformed_results_line", "line 3 .* 13 fields"),
        ([format_row(1, log10p="high")], "", "invalid_number", "row 2, column 'LOG10P'"),
        ([format_row(1, test="DOM")], "", "test_not_found", "only 'DOM'"),
        ([format_row(1, log10p=2)], "", "atlas_size_out_of_range", "variant_p"),
        ([format_row(1)], 'desease = "a"', "atlas_config_unknown_key", "Did you mean 'disease'"),
        ([format_row(1)], 'dose = "a.txt"', "phenotype_field_missing", "Put {drug} in"),
        ([format_row(1)], 'dose = "{drug}.gz"', "no_matching_files", "atlas.toml, dose"),
        ([format_row(1)], '[tables]\nmapping = "m.csv"', "reports_without_mapping", "atlas.toml"),
    ],
)
def test_invalid_input_is_rejected(tmp_path, rows, extra_config, code, excerpt):
    write_results(tmp_path / "adr_x_I10.txt", *rows)
    with assert_input_error(code, excerpt):
        build_atlas(tmp_path, ["adr"], extra_config)


def test_command_line_options_override_the_config(tmp_path, noxsift):
    write_results(tmp_path / "adr_x_I10.txt", format_row(1), format_row(2, log10p=4))
    build_atlas(tmp_path, ["adr"], "[settings]\nvariant_p = 0.001")
    command = ["genetics", "build", tmp_path / "atlas.toml"]
    assert "2 associations" in noxsift(*command).err
    assert "1 association," in noxsift(*command, "--variant-p", "5e-8").err
    assert noxsift(*command, "--out", tmp_path / "atlas.toml").status == 2


def test_truncated_gzip_file_is_rejected(tmp_path):
    content = write_results(tmp_path / "a", *map(format_row, range(500))).read_bytes()
    (tmp_path / "a.gz").write_bytes(gzip.compress(content)[:-40])
    with assert_input_error("corrupt_file"):
        read_summary_statistics(tmp_path / "a.gz")


@pytest.mark.parametrize(
    ("row", "case_count"),
    [
        ("1;12.345;v;A;G;G;1.008;20.000;ADD;2,5;0,1;1e-9;.", 1008),
        ("1;12,345;v;A;G;G;1,008;20,000;ADD;2.5;0.1;1e-9;.", 1008),
        ("1;12345;v;A;G;G;1.008;20000;ADD;2.5;0.1;1e-9;.", 1.008),
    ],
)
def test_decimal_mark_distinguishes_a_count_from_a_sum_of_dosages(tmp_path, row, case_count):
    path = write_results(tmp_path / "a.csv", row, header=PLINK_HEADER.replace(" ", ";"))
    rows = read_summary_statistics(path).rows
    assert rows.select("pos", "case_count", "case_alleles").row() == (12345, case_count, 20000)


def test_dash_is_a_deletion_allele(tmp_path):
    write_results(tmp_path / "adr_x_I10.txt", format_row(1, "AT -"))
    write_results(tmp_path / "disease_I10.txt", format_row(1, "- AT", 0.9, 0.5))
    assert build_atlas(tmp_path, ["adr", "disease"]).table["disease_beta"].item() == -0.5


def test_encoding_and_date_order_apply_to_every_table(tmp_path):
    write_results(tmp_path / "adr_łysina_I10.txt", format_row(1))
    contents = {
        "timing": "drug,icd10,first_prescription,diagnosis_date\nŁysina,I10,01/02/2020,02/01/2020",
        "indications": "drug,icd10\nŁysina,I10",
        "annotations": "drug,plausibility\nŁysina,0.5",
        "mapping": "icd10,event\nI10,Świąd",
        "reports": "drug,event\nŁysina,Świąd\nŁysina,b\na,Świąd\na,b\na,b\na,b",
    }
    config = write_tables(tmp_path, contents, "cp1250")
    table = build_atlas(tmp_path, ["adr"], config, encoding="cp1250", date_order="mdy").table
    assert table.select("share_after", "on_label", "plausibility", "prr").row() == (1, True, 0.5, 2)


def test_files_with_invalid_codes_are_skipped_and_overlapping_patterns_are_rejected(tmp_path):
    for name in ("x_I10", "x_bleeding", "disease_I10"):
        write_results(tmp_path / f"{name}.txt", format_row(1))
    (config := tmp_path / "atlas.toml").write_text('[results]\nadr = "{drug}_{icd10}.txt"\n')
    [warning] = nx.genetics.build(config).find_messages("result_files_skipped")
    assert warning.values["skipped_files"] == ["x_bleeding.txt"]
    config.write_text(config.read_text() + 'disease = "disease_{icd10}.txt"')
    with assert_input_error("file_in_two_arms", "both adr and disease"):
        nx.genetics.build(config)


@given(st.lists(st.sampled_from(PATTERN_TOKENS), max_size=7).map("".join))
def test_arbitrary_pattern_matches_existing_files_or_is_an_input_error(results_path, pattern):
    entry = f"{{ file = './{pattern}', drug = 'x', icd10 = 'I10' }}"
    results_path.with_name("atlas.toml").write_text(f"[results]\nadr = {entry}")
    try:
        files = read_atlas_config(results_path.parent).files
    except nx.InputError as error:
        assert "atlas.toml" in str(error)
    else:
        assert {file.path.name for file in files} <= {results_path.name, "atlas.toml"}


@given(
    st.sampled_from(
        [
            (REGENIE_HEADER, format_row(1)),
            (PLINK_HEADER, "X 1 v1 A G A 90 100 ADD 0.25 0.1 1e-40 ."),
        ]
    ),
    st.dictionaries(st.integers(0, 12), st.sampled_from(UNUSUAL_CELLS), max_size=4),
)
def test_corrupt_row_is_rejected_or_leaves_other_rows_unchanged(results_path, layout, replacements):
    header, valid = layout
    corrupt = " ".join(replacements.get(index, cell) for index, cell in enumerate(valid.split()))
    expected = read_summary_statistics(write_results(results_path, valid, header=header)).rows
    write_results(results_path, valid, corrupt, header=header)
    try:
        actual = read_summary_statistics(results_path).rows
    except nx.InputError as error:
        assert results_path.name in str(error)
    else:
        assert_frame_equal(actual.head(1), expected)
