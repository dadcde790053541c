"""Writes simulated associations in the formats of REGENIE and PLINK 2.

As in real results, effects refer to either allele, some tests fail, one drug has no dose arm, and
one validation p-value underflows a float.
"""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import log_ndtr

from noxsift.core.arrays import Floats
from noxsift.io.atomic import write_atomically
from noxsift.io.writers import write_table, write_text
from noxsift.simulation.atlas.associations import OTHER_TRAIT_COUNT, AtlasDataset

_ATLAS_CONFIG = """\
# Simulated results. Paths are relative to this file.

[results]
adr = ["adr/{drug}_{icd10}.regenie", "adr/burden/{drug}_{icd10}.regenie"]
disease = ["disease/{icd10}.regenie", "disease/burden/{icd10}.regenie"]
dose = ["dose/{drug}.regenie", "dose/burden/{drug}.regenie"]
prescribed = ["prescribed/{drug}.regenie", "prescribed/burden/{drug}.regenie"]
validation = "validation/{drug}_{icd10}.glm.logistic.hybrid"
# Further phenotypes count only towards pleiotropy.
other = ["other/{name}.regenie", "other/burden/{name}.regenie"]

[tables]
timing = "timing.csv"
indications = "indications.csv"
reports = "reports.csv"
mapping = "mapping.csv"
annotations = "annotations.csv"

# Any option of `noxsift screen` that reads or selects reports.
[screen]
drug_names = "written"

[settings]
variant_p = 5e-8
burden_p = 2.5e-6
"""
_MASK_HEADER = '##MASKS=<M1="LoF">\n'
_CASE_COUNTS = {"disease": 20_000, "prescribed": 30_000, "dose": 60_000, "other": 50_000}
"""The effective number of cases, which determines each arm's standard errors."""
_SWAP_PROBABILITY, _FAILURE_PROBABILITY = 0.25, 0.005
_UNDERFLOW_Z = 43.0


def write_atlas(dataset: AtlasDataset, directory: Path, rng: np.random.Generator) -> None:
    variants = dataset.variants
    row_by_variant = dict(zip(variants["variant"], range(variants.height), strict=True))
    for arm, name, case_count, signals in _iter_phenotypes(dataset):
        z = rng.normal(size=variants.height)
        signal_rows = [row_by_variant[variant] for variant in signals["variant"]]
        z[signal_rows] = signals[arm].to_numpy()
        failed = rng.random(variants.height) < _FAILURE_PROBABILITY
        if arm == "adr":
            failed[signal_rows] = False
        rows = _build_results(variants, z, case_count, rng).with_columns(failed=failed)
        if arm == "validation":
            _write_results(
                directory / arm / f"{name}.glm.logistic.hybrid",
                _format_plink(rows, case_count),
                "\t",
            )
            continue
        table = _format_regenie(rows, case_count)
        _write_results(directory / arm / f"{name}.regenie", table.filter(~rows["burden"]), " ")
        masks = table.filter(rows["burden"]).drop("INFO")
        _write_results(directory / arm / "burden" / f"{name}.regenie", masks, " ", _MASK_HEADER)
    for name, table in dataset.tables.items():
        write_table(directory / f"{name}.csv", table)
    write_text(directory / "atlas.toml", _ATLAS_CONFIG)


def _iter_phenotypes(dataset: AtlasDataset) -> Iterator[tuple[str, str, float, pl.DataFrame]]:
    """Yield each file's arm, name, effective number of cases and true signals."""
    is_strongest = pl.col("validation").abs() == pl.col("validation").abs().max()
    extreme = pl.when(is_strongest).then(pl.col("validation").sign() * _UNDERFLOW_Z)
    signals = dataset.signals.with_columns(validation=extreme.otherwise("validation"))
    for drug, code, case_count in dataset.pairs.select("drug", "icd10", "cases").rows():
        pair_signals = signals.filter(drug=drug, icd10=code)
        yield "adr", f"{drug}_{code}", case_count, pair_signals
        yield "validation", f"{drug}_{code}", case_count // 2, pair_signals
    for code in dataset.pairs["icd10"].unique().sort():
        yield "disease", code, _CASE_COUNTS["disease"], signals.filter(icd10=code)
    for index, drug in enumerate(dataset.pairs["drug"].unique().sort()):
        for arm in ("prescribed", "dose") if index else ("prescribed",):
            yield arm, drug, _CASE_COUNTS[arm], signals.filter(drug=drug)
    for trait in range(OTHER_TRAIT_COUNT):
        trait_signals = signals.filter(pl.col("traits") & (1 << trait) > 0).with_columns(other=7.0)
        yield "other", f"trait{trait + 1}", _CASE_COUNTS["other"], trait_signals


def _build_results(
    variants: pl.DataFrame, z: Floats, case_count: float, rng: np.random.Generator
) -> pl.DataFrame:
    frequency = variants["frequency"].to_numpy()
    se = 1 / np.sqrt(2 * frequency * (1 - frequency) * case_count)
    odds = frequency / (1 - frequency) * np.exp(np.clip(z * se, -2, 1.5))
    allele_count = 2 * int(case_count)
    copies = rng.binomial(allele_count, odds / (1 + odds))
    is_swapped = (rng.random(len(z)) < _SWAP_PROBABILITY) & ~variants["burden"].to_numpy()
    return variants.with_columns(
        effect=pl.when(pl.Series(is_swapped)).then("major").otherwise("minor"),
        other=pl.when(pl.Series(is_swapped)).then("minor").otherwise("major"),
        frequency=np.where(is_swapped, 1 - frequency, frequency).round(7),
        copies=np.where(is_swapped, allele_count - copies, copies),
        z=np.where(is_swapped, -z, z),
        se=se,
        log10p=-(log_ndtr(-np.abs(z)) + math.log(2)) / math.log(10),
    )


def _round_unless_failed(value: pl.Expr) -> pl.Expr:
    return pl.when(~pl.col("failed")).then(value.round_sig_figs(6))


def _format_regenie(rows: pl.DataFrame, case_count: float) -> pl.DataFrame:
    return rows.select(
        CHROM="chrom",
        GENPOS="pos",
        ID="variant",
        ALLELE0="other",
        ALLELE1="effect",
        A1FREQ="frequency",
        INFO=1,
        N=int(10 * case_count),
        TEST=pl.lit("ADD"),
        BETA=(pl.col("z") * pl.col("se")).round_sig_figs(6),
        SE=pl.col("se").round_sig_figs(6),
        CHISQ=_round_unless_failed(pl.col("z") ** 2),
        LOG10P=_round_unless_failed(pl.col("log10p")),
        EXTRA=pl.when("failed").then(pl.lit("TEST_FAIL")),
    )


def _format_plink(rows: pl.DataFrame, case_count: float) -> pl.DataFrame:
    exponent = pl.col("log10p").ceil()
    mantissa = (10 ** (exponent - pl.col("log10p"))).round_sig_figs(6)
    scientific_text = pl.when(exponent > 300).then(
        pl.format("{}e-{}", mantissa, exponent.cast(pl.Int32))
    )
    p = scientific_text.otherwise(
        (10 ** -pl.col("log10p").clip(0, 300)).round_sig_figs(6).cast(pl.String)
    )
    columns: dict[str, pl.Expr | str | int] = {
        "#CHROM": "chrom",
        "POS": "pos",
        "ID": "variant",
        "REF": "major",
        "ALT": "minor",
        "A1": "effect",
        "A1_CASE_CT": "copies",
        "CASE_ALLELE_CT": 2 * int(case_count),
        "FIRTH?": pl.when(pl.col("se") > 0.5).then(pl.lit("Y")).otherwise(pl.lit("N")),
        "TEST": pl.lit("ADD"),
        "OBS_CT": int(10 * case_count),
        "OR": _round_unless_failed((pl.col("z") * pl.col("se")).exp()),
        "LOG(OR)_SE": _round_unless_failed(pl.col("se")),
        "Z_STAT": _round_unless_failed(pl.col("z")),
        "P": pl.when(~pl.col("failed")).then(p),
        "ERRCODE": pl.when("failed").then(pl.lit("FIRTH_CONVERGE_FAIL")).otherwise(pl.lit(".")),
    }
    return rows.select(**columns)


def _write_results(path: Path, table: pl.DataFrame, separator: str, first_line: str = "") -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(first_line.encode())
        table.write_csv(file, separator=separator, null_value="NA", quote_style="never")
