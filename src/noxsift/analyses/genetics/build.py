"""Builds an atlas. Each file of summary statistics is read once, keeping only the needed rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from noxsift.analyses.genetics import alleles, pair_evidence
from noxsift.analyses.genetics.columns import ATLAS_COLUMNS, ID_COLUMNS, PAIR_KEYS
from noxsift.analyses.genetics.config import PHENOTYPE_FIELDS, AtlasConfig, PhenotypeFile
from noxsift.analyses.genetics.identifiers import BURDEN_ID_PATTERN, build_drug_code_keys
from noxsift.analyses.genetics.settings import ResolvedBuildSettings
from noxsift.analyses.genetics.summary_statistics import (
    SummaryBatch,
    SummaryStatistics,
    read_summary_statistics,
)
from noxsift.core.columns import Column, index_columns
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_detail, make_info, make_warning
from noxsift.core.parallel import map_threads
from noxsift.core.progress import Advance, track_progress
from noxsift.core.result import AnalysisKind, ResultData
from noxsift.reports.model import Reports

_LOOKUP_ARMS = ("disease", "dose", "prescribed", "validation")
_KEY_COLUMNS = {"drug": "drug_key", "icd10": "code_key"}
_MAX_ASSOCIATIONS = 1_000_000
_MISSING_REASONS = {
    "no_file": "with no file",
    "not_in_file": "not in their file",
    "failed": "whose test failed",
    "unaligned": "whose alleles cannot be aligned (see the table `unaligned`)",
}
_COLUMNS = ATLAS_COLUMNS | index_columns(
    Column("n_cases", "count", "Cases", "Reports with the drug and any of the code's events.")
)


def build_atlas(
    config: AtlasConfig, reports: Reports | None, settings: ResolvedBuildSettings
) -> ResultData:
    files = _tabulate_files(config.files)
    # The small tables are read first, so that their errors appear before the long read.
    pairs = files.filter(arm="adr").select(PAIR_KEYS).unique().sort(PAIR_KEYS)
    messages: list[Message] = []
    if path := config.tables.get("timing"):
        timing = pair_evidence.read_timing(path, settings.encoding, settings.date_order)
        pairs = pairs.join(timing, on=PAIR_KEYS, how="left")
    if path := config.tables.get("indications"):
        pairs, messages = pair_evidence.match_indications(pairs, path, settings.encoding)
    if reports is not None:
        pairs, warnings = pair_evidence.add_measures(pairs, reports, config, settings.encoding)
        messages += warnings
    if skipped_files := [path.name for path in config.skipped_paths]:
        text = t"Skipped files whose names hold no ICD-10 code: {skipped_files:list 5}."
        messages.append(make_warning("result_files_skipped", text))
    with track_progress("Reading results", files.height) as advance:
        summaries = _read_files(config.files, files, settings, advance)
    has_test_column = pl.Series([summary.has_test_column for summary in summaries])
    if not settings.is_additive and (names := files["path"].filter(~has_test_column).to_list()):
        text = t"These files have no TEST column, and are taken to hold {settings.test} tests: "
        text += t"{names:list 5}. Remove those that hold additive tests."
        messages.append(make_warning("test_assumed", text))
    results = _concatenate_rows(dict(enumerate(summaries)), files)
    associations = _select_associations(results.filter(arm="adr"), settings)

    pleiotropy = _count_pleiotropy(associations, results, settings)
    atlas = _select_discovery_columns(associations).join(pleiotropy, on="association", how="left")
    arm_counts, unaligned = [], []
    for arm in _LOOKUP_ARMS:
        keys = _get_phenotype_keys(arm)
        matches = alleles.align_results(
            associations, results.filter(arm=arm), keys, is_additive=settings.is_additive
        )
        matches = matches.unique("association", keep="first")
        arm_columns = _select_arm_columns(matches.filter(alleles.IS_ALIGNED), arm)
        atlas = atlas.join(arm_columns, on="association", how="left")
        unaligned.append(
            matches.filter(~alleles.IS_ALIGNED).select(
                "association", found="original_alleles", arm=pl.lit(arm), reason="match"
            )
        )
        covered_count = associations.join(files.filter(arm=arm), on=keys, how="semi").height
        arm_counts.append(_count_matches(arm, matches, associations.height, covered_count))
    atlas = _complete_columns(atlas.join(pairs, on=PAIR_KEYS, how="left").sort("association"))
    if path := config.tables.get("annotations"):
        atlas = pair_evidence.join_annotations(atlas, path, settings.encoding)

    tables = {
        "arms": pl.DataFrame(arm_counts),
        "unaligned": atlas.select("association", *ID_COLUMNS, "effect_allele", "other_allele")
        .join(pl.concat(unaligned), on="association")
        .sort("association", "arm")
        .drop("association"),
        "files": files.select("path", "arm", "drug", "icd10").with_columns(
            lines=pl.Series([summary.row_count for summary in summaries]),
            other_tests=pl.Series([summary.other_test_count for summary in summaries]),
            failed=pl.Series([summary.failed_count for summary in summaries]),
        ),
    }
    row_count, failed_count = tables["files"].select(pl.sum("lines", "failed")).row()
    association_count, file_count = associations.height, files.height
    text = (
        t"{association_count:count association}, from {row_count:count result} in "
        t"{file_count:count file}. Failed tests, which count as missing: {failed_count:,}."
    )
    messages += [*_describe_missing_values(tables["arms"], atlas), make_info("atlas_built", text)]
    return ResultData(
        "Atlas of gene-drug-reaction associations",
        atlas.drop("association", *PAIR_KEYS),
        tables,
        {"plan": config.path, **vars(settings)},
        diagnostics={"rows_read": row_count, "failed_tests": failed_count, "files": file_count},
        # These messages describe files and associations, never patients.
        messages=[replace(message, shareable=True) for message in messages],
        columns=_COLUMNS,
        analysis=AnalysisKind.GENETICS_ATLAS,
    )


def _tabulate_files(phenotype_files: Sequence[PhenotypeFile]) -> pl.DataFrame:
    """Return a row for each file, with its index as `file`."""
    files = pl.DataFrame([vars(file) | {"path": file.path.name} for file in phenotype_files])
    files = files.with_row_index("file").hstack(build_drug_code_keys(files["drug"], files["icd10"]))
    # A validation has the same phenotype as its discovery, so pleiotropy counts them once.
    arm = pl.col("arm").replace("validation", "adr")
    return files.with_columns(phenotype=pl.concat_str(arm, *PAIR_KEYS, "name", separator="\n"))


def _get_phenotype_keys(arm: str) -> list[str]:
    return [_KEY_COLUMNS[name] for name in PHENOTYPE_FIELDS[arm] if name in _KEY_COLUMNS]


def _is_significant(settings: ResolvedBuildSettings, p_value: float | None = None) -> pl.Expr:
    """Compare with `p_value`, or else with the threshold for the row's kind of test."""
    burden, variant = (-math.log10(p_value or p) for p in (settings.burden_p, settings.variant_p))
    return pl.col("log10p") >= pl.when("is_burden").then(burden).otherwise(variant)


def _concatenate_rows(summaries: dict[int, SummaryStatistics], files: pl.DataFrame) -> pl.DataFrame:
    """Concatenate the rows of each file index, and add the phenotype of their file."""
    return pl.concat(
        summary.rows.with_columns(file=pl.lit(index, pl.UInt32))
        for index, summary in summaries.items()
    ).join(files.drop("path"), on="file")


def _read_files(
    phenotype_files: Sequence[PhenotypeFile],
    files: pl.DataFrame,
    settings: ResolvedBuildSettings,
    advance: Advance,
) -> list[SummaryStatistics]:
    """Read the significant rows of the drug-reaction arm, then their sites in the other arms."""
    is_significant = _is_significant(settings)
    is_pleiotropic = _is_significant(settings, settings.pleiotropy_p)
    min_log10p = -math.log10(max(settings.variant_p, settings.burden_p, settings.pleiotropy_p or 0))

    def read_file(
        index: int, prefilter: Callable[[SummaryBatch], pl.Series], is_needed: pl.Expr
    ) -> SummaryStatistics:
        path = phenotype_files[index].path
        summary = read_summary_statistics(path, settings.test, prefilter, settings.encoding)
        advance()
        return replace(summary, rows=summary.rows.filter(is_needed | is_pleiotropic))

    def read_discovery_file(index: int) -> SummaryStatistics:
        return read_file(index, lambda batch: batch.log10p >= min_log10p, is_significant)

    indices = files.filter(arm="adr")["file"].to_list()
    discoveries = map_threads(read_discovery_file, indices, settings.threads)
    summaries = dict(zip(indices, discoveries, strict=True))
    hits = _concatenate_rows(summaries, files).filter(is_significant)
    if not 0 < (hit_count := hits.height) <= _MAX_ASSOCIATIONS:
        raise InputError(
            "atlas_size_out_of_range",
            t"The drug-reaction arm has {hit_count:count result} at p ≤ {settings.variant_p:g}, or "
            t"{settings.burden_p:g} for a burden test. An atlas holds 1 to {_MAX_ASSOCIATIONS:,}. "
            t"Change [[variant_p]] or [[burden_p]].",
        )
    positions = hits["pos"].unique().implode()
    burden_ids = hits.filter("is_burden")["id"].unique().implode()

    def is_at_any_hit(batch: SummaryBatch) -> pl.Series:
        has_position = batch.read_numbers("pos").is_in(positions)
        if "id" not in batch.headers:
            return has_position
        return has_position | batch.rows["id"].str.strip_chars().is_in(burden_ids)

    def read_lookup_file(index: int) -> SummaryStatistics:
        phenotype = {key: files[key][index] for key in _get_phenotype_keys(files["arm"][index])}
        relevant_hits = hits.filter(**phenotype) if phenotype else hits.clear()
        matches = (pl.col(name).is_in(relevant_hits[name].implode()) for name in ("pos", "id"))
        return read_file(index, is_at_any_hit, pl.any_horizontal(matches))

    indices = [index for index in range(files.height) if index not in summaries]
    summaries |= zip(indices, map_threads(read_lookup_file, indices, settings.threads), strict=True)
    return [summaries[index] for index in range(files.height)]


def _select_associations(rows: pl.DataFrame, settings: ResolvedBuildSettings) -> pl.DataFrame:
    """Return the distinct significant rows, indexed by `association`."""
    rows = rows.filter(_is_significant(settings))
    if settings.is_additive:
        rows = alleles.orient_to_minor_allele(rows)
    default_id = pl.format("{}:{}:{}:{}", "chrom", "pos", "other_allele", "effect_allele")
    site = [*PAIR_KEYS, "chrom", "pos", "id"]
    return (
        rows.with_columns(allele_key=alleles.build_allele_key(settings.is_additive))
        .sort(-pl.col("log10p"), "file", maintain_order=True)
        .unique([*site, "allele_key"], keep="first")
        .with_columns(id=pl.coalesce("id", default_id))
        .sort(*site, "effect_allele", "other_allele")
        .with_row_index("association")
    )


def _select_discovery_columns(associations: pl.DataFrame) -> pl.DataFrame:
    return associations.select(
        *("association", *PAIR_KEYS, "drug", "icd10", "chrom", "pos", "frequency", "effect_allele"),
        pl.col("beta", "se", "log10p", "case_count").name.prefix("adr_"),
        pl.col("other_allele").replace("REF", "ref"),
        variant="id",
        gene=pl.when("is_burden").then(pl.col("id").str.extract(BURDEN_ID_PATTERN)),
        kind=pl.when("is_burden").then(pl.lit("burden")).otherwise(pl.lit("variant")),
    )


def _count_pleiotropy(
    associations: pl.DataFrame, results: pl.DataFrame, settings: ResolvedBuildSettings
) -> pl.DataFrame:
    """Count the phenotypes in which the variant of each association is significant."""
    significant = results.filter(_is_significant(settings, settings.pleiotropy_p))
    # Aligning each variant once avoids work that is quadratic in its number of drugs.
    associations = associations.with_columns(
        representative=pl.min("association").over(alleles.ALIGNMENT_KEY)
    )
    representatives = associations.filter(pl.col("association") == pl.col("representative"))
    counts = (
        alleles.align_results(representatives, significant, [], is_additive=settings.is_additive)
        .filter(alleles.IS_ALIGNED)
        .group_by(representative="association")
        .agg(pleiotropy=pl.col("phenotype").n_unique())
    )
    return associations.join(counts, on="representative").select("association", "pleiotropy")


def _select_arm_columns(matches: pl.DataFrame, arm: str) -> pl.DataFrame:
    if arm != "validation":
        return matches.select("association", pl.col("beta", "se", "log10p").name.prefix(f"{arm}_"))
    return matches.select(
        "association",
        # Clipping keeps the odds ratio finite under complete separation.
        validation_or=pl.col("beta").clip(-700, 700).exp(),
        validation_log10p="log10p",
        case_carriers="case_count",
    )


def _count_matches(
    arm: str, matches: pl.DataFrame, association_count: int, covered_count: int
) -> dict[str, object]:
    """Return a row of the table `arms`. `covered_count` associations have a file in `arm`."""
    aligned = matches.filter(alleles.IS_ALIGNED)
    usable = aligned.filter(~pl.col("is_failed"))
    return {
        "arm": arm,
        "found": usable.height,
        "swapped": int(usable["is_flipped"].sum()),
        "other_strand": usable.filter(match="other strand").height,
        "no_file": association_count - covered_count,
        "not_in_file": covered_count - matches.height,
        "failed": aligned.height - usable.height,
        "unaligned": matches.height - aligned.height,
    }


def _complete_columns(atlas: pl.DataFrame) -> pl.DataFrame:
    """Put every column of `ATLAS_COLUMNS` first, adding those that are absent."""
    # Allele counts from two cohorts are not comparable, so all come from one.
    if not atlas["case_carriers"].count():
        atlas = atlas.with_columns(case_carriers="adr_case_count")
    nulls = (
        pl.lit(None, pl.Boolean if column.type == "boolean" else pl.Float64).alias(name)
        for name, column in ATLAS_COLUMNS.items()
        if name not in atlas.columns
    )
    atlas = atlas.with_columns(*nulls, pl.col("pleiotropy").fill_null(0))
    return atlas.select(*ATLAS_COLUMNS, pl.exclude(*ATLAS_COLUMNS, "adr_case_count"))


def _describe_missing_values(arms: pl.DataFrame, atlas: pl.DataFrame) -> list[Message]:
    messages = []
    for row in arms.iter_rows(named=True):
        if reasons := ", ".join(
            f"{row[name]:,} {reason}" for name, reason in _MISSING_REASONS.items() if row[name]
        ):
            arm = row["arm"]
            messages.append(make_info("arm_incomplete", t"Missing in the {arm} arm: {reasons}."))
    if association_count := atlas.filter(kind="variant")["frequency"].null_count():
        text = t"No allele frequency for {association_count:count association}: the effect allele "
        text += t"is as written, and may be the major one."
        messages.append(make_info("frequency_missing", text))
    names = ("case_carriers", "ic_lower", "prr", "share_after", "on_label")
    null_counts = {name: atlas[name].null_count() for name in names}
    if counts := ", ".join(f"{name} {count:,}" for name, count in null_counts.items() if count):
        messages.append(make_detail("atlas_incomplete", t"Other missing values: {counts}."))
    return messages
