"""The rule cascade that the clusters are compared with, and the effect flag.

The paper names the cascade's criteria. Their order and default thresholds are noxsift's.
"""

import math

import polars as pl

from noxsift.analyses.genetics.settings import ClassifySettings


def apply_cascade(loci: pl.DataFrame, settings: ClassifySettings) -> pl.DataFrame:
    """Classify each locus by the first rule that holds. A missing value satisfies no rule."""
    adr_beta, disease_beta = pl.col("adr_beta"), pl.col("disease_beta")
    validation_agrees = adr_beta.sign() * pl.col("validation_or").log().sign() > 0
    is_amplified = adr_beta.abs() >= settings.min_amplification * disease_beta.abs()
    is_replicated = pl.col("validation_log10p") >= -math.log10(settings.validation_p)
    is_replicated &= validation_agrees
    is_reported = pl.col("ic_lower") > settings.min_ic_lower
    precedes_drug = pl.col("share_after") < settings.min_share_after
    is_comorbid = ~is_amplified & (pl.col("disease_log10p") >= -math.log10(settings.disease_p))
    rules = [
        (pl.col("on_label"), "indication", "on the drug's label"),
        (precedes_drug, "indication", "the diagnosis mostly precedes the drug"),
        (
            is_amplified & is_replicated & is_reported,
            "effect",
            "amplified, replicated and reported",
        ),
        (is_amplified & is_replicated, "predisposition", "amplified and replicated"),
        (is_amplified & is_reported, "predisposition", "amplified and reported"),
        (is_comorbid, "inconclusive", "comorbidity: tied to the disease, and not amplified"),
        (pl.lit(True), "inconclusive", "too little evidence"),
    ]
    category = pl.coalesce(pl.when(condition).then(pl.lit(name)) for condition, name, _ in rules)
    reason = pl.coalesce(pl.when(condition).then(pl.lit(text)) for condition, _, text in rules)

    is_concordant = adr_beta.sign() * disease_beta.sign() > 0
    plausibility = pl.col("plausibility")
    is_implausible = (plausibility < settings.min_plausibility).fill_null(False)
    effect_reasons = pl.concat_str(
        reason,
        pl.when(is_concordant)
        .then(pl.lit("same direction as in the disease arm"))
        .otherwise(pl.lit("but not in the disease arm's direction")),
        pl.when(plausibility.is_null())
        .then(pl.lit("no plausibility given"))
        .when(is_implausible)
        .then(pl.format("but plausibility is only {}", plausibility.round_sig_figs(2)))
        .otherwise(pl.format("plausibility {}", plausibility.round_sig_figs(2))),
        separator="; ",
    )
    return loci.select(
        effect_flag=((category == "effect") & is_concordant & ~is_implausible).fill_null(False),
        effect_reasons=pl.when(category == "effect").then(effect_reasons),
        cascade=category,
        cascade_reason=reason,
        validation_agrees=validation_agrees,
    )
