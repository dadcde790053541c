"""Allele harmonisation: restates summary statistics from several files for one effect allele."""

from collections.abc import Sequence

import polars as pl

_MAX_UNAMBIGUOUS_FREQUENCY = 0.4
"""Below this frequency, sampling error cannot make the minor allele appear to be the major one."""

IS_ALIGNED = pl.col("match").is_in(["same", "swapped", "other strand"])
"""Whether a row of `align_results` is usable."""
ALIGNMENT_KEY = (
    *("chrom", "pos", "effect_allele", "other_allele"),
    pl.when("is_burden").then("id"),
    (pl.col("frequency") < _MAX_UNAMBIGUOUS_FREQUENCY).alias("is_unambiguous"),
)
"""Variants that are equal in these align with the same results."""


def flip_alleles(rows: pl.DataFrame, condition: pl.Expr) -> pl.DataFrame:
    """Restate the rows that satisfy `condition` for their other allele, under an additive model."""
    flipped = {
        "effect_allele": pl.col("other_allele"),
        "other_allele": pl.col("effect_allele"),
        "beta": -pl.col("beta"),
        "frequency": (1 - pl.col("frequency")).round(14),
        "case_count": pl.col("case_alleles") - pl.col("case_count"),
    }
    return rows.with_columns(
        pl.when(condition).then(value).otherwise(name).alias(name)
        for name, value in flipped.items()
    )


def orient_to_minor_allele(rows: pl.DataFrame) -> pl.DataFrame:
    """Restate additive results for the burden mask, or for the minor allele where it is known."""
    is_major = (pl.col("frequency") > 0.5).fill_null(False)
    is_reference = pl.col("effect_allele") == "REF"
    return flip_alleles(rows, pl.when("is_burden").then(is_reference).otherwise(is_major))


def build_allele_key(is_additive: bool) -> pl.Expr:
    """Build a key that is equal for two statements of one test at one position.

    The order of the alleles distinguishes non-additive tests, and an insertion from the reverse
    deletion once both are stated for their minor allele.
    """
    pair = pl.concat_list("effect_allele", "other_allele")
    is_snv = pair.list.join("").str.len_chars() == 2
    is_unordered = (is_snv | (pl.col("frequency").fill_null(0.5) == 0.5)) & is_additive
    return pl.when(is_unordered).then(pair.list.sort()).otherwise(pair).list.join("/")


def align_results(
    targets: pl.DataFrame, results: pl.DataFrame, on: Sequence[str], *, is_additive: bool
) -> pl.DataFrame:
    """Join `results` to `targets` by site and by the columns `on`, and restate them to match.

    The site of a burden test is its id, and that of a variant its position. The rows are sorted by
    the target's `association` index, with the best match first. The added columns are `match` (see
    `IS_ALIGNED`; otherwise the reason for failure), `is_flipped` and `original_alleles`.
    Unless `is_additive`, a result for the other allele is unusable: a dominant test of one allele
    is a recessive test of the other.
    """
    effect, other, frequency = map(pl.col, ("effect_allele", "other_allele", "frequency"))
    is_burden = pl.col("is_burden")
    site = pl.when(is_burden).then("id").otherwise(pl.format("{}:{}", "chrom", "pos"))
    target_columns = pl.col("id", "effect_allele", "other_allele", "frequency")
    sites = targets.select("association", *on, target_columns.name.prefix("target_"), site=site)
    # PLINK's results for a mask need not name the alleles as REGENIE does.
    has_burden_id = pl.col("id").is_in(targets.filter(is_burden)["id"].implode()).fill_null(False)
    results = results.with_columns(is_burden | has_burden_id).with_columns(site=site)

    target_effect, target_other = pl.col("target_effect_allele"), pl.col("target_other_allele")
    is_snv = (target_effect.str.len_chars() == 1) & (target_other.str.len_chars() == 1)

    def match_target(first: pl.Expr, second: pl.Expr) -> pl.Expr:
        return (first == target_effect) & (second == target_other)

    is_same, is_swapped = match_target(effect, other), match_target(other, effect)
    is_complement = is_snv & match_target(_complement(effect), _complement(other))
    is_swapped_complement = is_snv & match_target(_complement(other), _complement(effect))
    is_swapped_mask = (effect == "REF") | ((other != "REF") & (frequency > 0.5))
    is_swapped_variant = is_swapped | (~is_same & is_swapped_complement)
    is_flipped = pl.when(is_burden).then(is_swapped_mask).otherwise(is_swapped_variant)
    rows = sites.join(results, on=[*on, "site"]).with_columns(
        is_flipped=is_flipped.fill_null(False),
        original_alleles=pl.concat_str(effect, other, separator="/", ignore_nulls=True),
        match=pl.when(is_burden | is_same | is_swapped)
        .then(pl.when(is_flipped).then(pl.lit("swapped")).otherwise(pl.lit("same")))
        .when(is_complement | is_swapped_complement)
        .then(pl.lit("other strand"))
        .otherwise(pl.lit("the alleles differ")),
    )
    # Palindromic variants (A/T, C/G) look the same on both strands, and an insertion looks like
    # the reverse deletion. Only the frequencies can reveal a false match of these.
    is_ambiguous = ~is_burden & (~is_snv | (_complement(target_effect) == target_other))
    has_conflict = pl.col("target_frequency") < _MAX_UNAMBIGUOUS_FREQUENCY
    has_conflict &= frequency > 1 - _MAX_UNAMBIGUOUS_FREQUENCY
    return (
        flip_alleles(rows, pl.col("is_flipped"))
        .with_columns(
            match=pl.when(IS_ALIGNED & pl.col("is_flipped") & (not is_additive))
            .then(pl.lit("a non-additive test of the other allele"))
            .when(IS_ALIGNED & is_ambiguous & has_conflict)
            .then(pl.lit("the frequencies contradict the alleles"))
            .otherwise("match")
        )
        .sort(
            "association",
            ~IS_ALIGNED,
            "is_failed",
            pl.col("id") != pl.col("target_id"),
            (pl.col("target_frequency") - frequency).abs(),
            -pl.col("log10p"),
            nulls_last=True,
        )
    )


def _complement(allele: pl.Expr) -> pl.Expr:
    return allele.replace_strict({"A": "T", "T": "A", "C": "G", "G": "C"}, default="")
