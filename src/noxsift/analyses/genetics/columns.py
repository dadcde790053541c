"""The columns of an atlas and of its classification."""

from collections.abc import Collection

from noxsift.core.columns import Column, ColumnType, index_columns

ARM_PHENOTYPES = {
    "adr": "the reaction among users of the drug",
    "disease": "the disease in the whole population",
    "dose": "the drug's dose",
    "prescribed": "being prescribed the drug",
}
"""An arm is a set of genome-wide association studies of one kind of phenotype."""
CLASSES = ("indication", "predisposition", "inconclusive")
UNLABELLED = "unlabelled"
CATEGORIES = (*CLASSES, UNLABELLED)
METHOD_LABELS = {
    "kmeans": "k-means",
    "mixture": "Gaussian mixture",
    "latent": "latent classes",
    "hdbscan": "HDBSCAN",
}
MIN_CLUSTER_SIZE = 5
ID_COLUMNS = ("variant", "drug", "icd10")
PAIR_KEYS = ("drug_key", "code_key")
"""The normalised drug name and ICD-10 code."""

_ARM_STATISTICS = (
    ("beta", "beta", "Effect per allele on"),
    ("se", "SE", "Standard error of the effect on"),
    ("log10p", "−log10 P", "−log10 P for"),
)
ATLAS_COLUMNS = index_columns(
    Column("variant", "text", "Variant", "Its id, or a burden test's set, mask and cutoff."),
    Column("drug", "text", "Drug", "The drug."),
    Column("icd10", "text", "ICD-10", "The code of the reaction or disease."),
    Column("gene", "text", "Gene", "The gene, as an annotation."),
    Column("kind", "text", "Kind", "variant or burden."),
    Column("chrom", "text", "Chromosome", "The chromosome."),
    Column("effect_allele", "text", "Effect allele", "The allele or mask of every arm's effect."),
    Column("other_allele", "text", "Other allele", "The allele that effects are relative to."),
    Column("pos", "integer", "Position", "Position on the chromosome."),
    Column("frequency", "number", "Frequency", "Of the effect allele in the drug-reaction arm."),
    *(
        Column(f"{arm}_{name}", "number", f"{label} ({arm})", f"{description} {phenotype}.")
        for arm, phenotype in ARM_PHENOTYPES.items()
        for name, label, description in _ARM_STATISTICS
    ),
    Column("case_carriers", "number", "Case alleles", "Copies of the effect allele among cases."),
    Column("validation_or", "number", "Validation OR", "Odds ratio per effect allele."),
    Column("validation_log10p", "number", "Validation −log10 P", "−log10 P in the validation."),
    Column("ic_lower", "number", "IC025", "Lower bound of the IC in spontaneous reports."),
    Column("prr", "number", "PRR", "Proportional reporting ratio in spontaneous reports."),
    Column("pleiotropy", "integer", "Pleiotropy", "Phenotypes in which it is significant."),
    Column("share_after", "number", "Diagnosed after", "Proportion after the first prescription."),
    Column("share_before", "number", "Diagnosed before", "Proportion before that prescription."),
    Column("plausibility", "number", "Plausibility", "A gene-disease score. It is not a feature."),
    Column("on_label", "boolean", "On label", "Whether the code is an indication of the drug."),
)

CLASSIFICATION_COLUMNS = index_columns(
    Column("category", "text", "Category", "The class with the highest membership, or unlabelled."),
    Column("effect_flag", "boolean", "Effect flag", "Whether to review it as a true drug effect."),
    Column("stability", "number", "Stability", "The highest membership."),
    Column("borderline", "boolean", "Borderline", "Whether stability is below the threshold."),
    *(
        Column(f"membership_{name}", "number", name.title(), f"Proportion of runs: {name}.")
        for name in CATEGORIES
    ),
    Column("effect_reasons", "text", "Reasons", "The evidence for and against the effect flag."),
    Column("cascade", "text", "Cascade", "The class by the rule cascade."),
    Column("cascade_reason", "text", "Cascade rule", "The rule of the cascade that decided."),
    *(
        Column(f"{method}_category", "text", f"By {label}", f"The class by {label} alone.")
        for method, label in METHOD_LABELS.items()
    ),
    *(
        Column(f"{method}_cluster", "integer", f"Cluster by {label}", "Its number; 0 is none.")
        for method, label in METHOD_LABELS.items()
    ),
    Column("anchor", "text", "Anchor", "The known label of the pair: reaction or indication."),
    Column("validation_agrees", "boolean", "Validation agrees", "In the effect's direction."),
    Column("locus_variants", "integer", "Variants", "Variants in the locus, including its lead."),
    Column("locus_genes", "text", "Genes", "The genes of the variants in the locus."),
    Column("missing_features", "integer", "Imputed features", "Features that had no value."),
    Column("map_x", "number", "PC1", "First principal component of the features."),
    Column("map_y", "number", "PC2", "Second principal component of the features."),
)


def list_atlas_columns(*types: ColumnType) -> list[str]:
    return [name for name, column in ATLAS_COLUMNS.items() if column.type in types]


def rename_collisions(columns: Collection[str], reserved: Collection[str]) -> dict[str, str]:
    """Return an unused name, prefixed with `source_`, for each of `columns` that is `reserved`."""
    renames = {name: name for name in columns if name in reserved}
    for name in renames:
        while renames[name] in columns:
            renames[name] = f"source_{renames[name]}"
    return renames
