"""Simulates gene-drug-reaction associations of known classes.

Each pair of a drug and an ICD-10 code has a class, which sets the means of its loci's z-scores. An
effect is its z-score times the standard error implied by the allele frequency, so a rare variant
reaches significance only with an inflated effect.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl
from scipy.special import expit

from noxsift.core.arrays import Floats

OTHER_TRAIT_COUNT = 6
_CLASS_PARAMETERS = pl.DataFrame(
    [
        ("indication", 0.27, 0.10, 7.0, 6.0, 1.5, 3.0, 0.30, 0.85, -1.3, 0.4, 0.05, 0.40),
        ("predisposition", 0.28, 0.80, 1.0, 0.0, 0.3, 2.8, 0.02, 0.02, 1.3, 1.0, 0.25, 0.10),
        ("inconclusive", 0.30, 0.25, 1.0, 0.3, 0.0, 0.2, 0.04, 0.03, 0.2, -0.3, 0.15, 0.05),
        ("effect", 0.05, 0.60, 2.0, 0.0, 0.8, 4.5, 0.00, 0.00, 1.6, 1.5, 0.25, 0.50),
    ],
    schema=[
        *("class", "proportion", "rare"),
        # Mean z-scores, signed like the discovery association.
        *("disease", "prescribed", "dose", "validation"),
        # Probabilities of an association with each other trait, and of being on the label.
        *("pleiotropic", "on_label"),
        # Log odds that the diagnosis follows the drug, and the log reporting ratio.
        *("after", "reported"),
        *("symptom", "plausibility"),
    ],
    orient="row",
)
_INTERMEDIATE_PROPORTION = 0.10
_MAX_PAIRS = 240
_ANCHORS_PER_LABEL, _GOLD_PAIR_COUNT = 9, 35
_MIN_Z = 5.5
_NULL_VARIANT_COUNT = 150


@dataclass(frozen=True)
class AtlasDataset:
    variants: pl.DataFrame
    """Columns `variant chrom pos minor major frequency burden`, in genome order."""
    signals: pl.DataFrame
    """Columns `variant drug icd10`, each arm's z-score, and a bit mask of other `traits`."""
    pairs: pl.DataFrame
    """Columns `drug icd10 cases`."""
    tables: dict[str, pl.DataFrame]


def simulate_atlas(locus_count: int, report_count: int, rng: np.random.Generator) -> AtlasDataset:
    pairs = _sample_pairs(min(locus_count // 2, _MAX_PAIRS), rng)
    loci = _sample_loci(pairs, locus_count, rng)
    linked_variants = _sample_linked_variants(loci, rng)
    signals = pl.concat([loci, linked_variants])
    variants = pl.concat([signals, _sample_null_variants(rng)], how="diagonal_relaxed")
    bases = rng.permuted(np.tile(list("ACGT"), (variants.height, 1)), axis=1)
    variants = variants.select(
        "variant",
        "chrom",
        "pos",
        "frequency",
        "burden",
        minor=pl.when("burden").then(pl.lit("M1.0.01")).otherwise(pl.Series(bases[:, 0])),
        major=pl.when("burden").then(pl.lit("ref")).otherwise(pl.Series(bases[:, 1])),
    ).sort("chrom", "pos", "variant")
    truth = loci.select("variant", "drug", "icd10", "class", "between", rare="is_rare")
    tables = {
        "truth": truth,
        **_sample_reference_labels(pairs, rng),
        **_sample_clinical_context(pairs, rng),
        **_sample_reports(pairs, report_count, rng),
        "annotations": signals.select("variant", "gene", "plausibility"),
    }
    return AtlasDataset(variants, signals, pairs, tables)


def _sample_pairs(count: int, rng: np.random.Generator) -> pl.DataFrame:
    """Sample drug-code pairs, each with the parameters of one class or the mean of two."""
    pure_classes = _CLASS_PARAMETERS.with_columns(between=pl.lit(None, pl.String))
    intermediate_classes = [
        _CLASS_PARAMETERS[list(indices)]
        .select(pl.col(pl.Float64).mean(), between=pl.col("class").str.join(" and "))
        .with_columns(pl.lit("between").alias("class"), proportion=_INTERMEDIATE_PROPORTION / 3)
        for indices in combinations(range(3), 2)
    ]
    classes = pl.concat([pure_classes, *intermediate_classes], how="diagonal")
    class_indices = np.searchsorted(
        classes["proportion"].cum_sum(), (np.arange(count) + 0.5) / count
    )
    pairs = classes[rng.permutation(class_indices)]

    drug_count, disease_count = max(8, count // 5), max(16, count // 3)
    codes = [f"{'EFGIJKMN'[index % 8]}{10 + index // 8 * 3}" for index in range(disease_count)]
    symptoms = [f"{'RRRZ'[index % 4]}{10 + index}" for index in range(disease_count // 2)]
    unused_pairs = [
        iter(
            rng.permutation(
                [
                    (f"drug{drug_index + 1:02}", code)
                    for drug_index in range(drug_count)
                    for code in code_set
                ]
            )
        )
        for code_set in (codes, symptoms)
    ]
    names = np.array(
        [next(unused_pairs[int(rng.random() < probability)]) for probability in pairs["symptom"]]
    )
    return pairs.with_columns(
        drug=names[:, 0], icd10=names[:, 1], cases=np.exp(rng.uniform(6.2, 7.8, count)).round()
    )


def _sample_loci(pairs: pl.DataFrame, count: int, rng: np.random.Generator) -> pl.DataFrame:
    loci = pairs[np.arange(count) % pairs.height]
    rare = rng.random(count) < loci["rare"].to_numpy()
    frequency = np.where(rare, 10 ** rng.uniform(-3.6, -2.6, count), rng.uniform(0.03, 0.48, count))
    # A rare allele has too few carriers for a protective effect to be detectable.
    sign = np.where(rare | (rng.random(count) < 0.7), 1, -1)
    sites = rng.permutation(count)

    def sample_z(arm: str) -> Floats:
        mean = loci[arm].to_numpy()
        return np.asarray(sign * rng.normal(mean, 1 + 0.15 * mean))

    has_trait = rng.random((count, OTHER_TRAIT_COUNT)) < loci["pleiotropic"].to_numpy()[:, None]
    plausibility = loci["plausibility"].to_numpy()
    return loci.with_columns(
        **{arm: sample_z(arm) for arm in ("disease", "prescribed", "dose", "validation")},
        adr=sign * (_MIN_Z + rng.exponential(0.4 + 0.15 * loci["validation"].to_numpy())),
        traits=has_trait @ (1 << np.arange(OTHER_TRAIT_COUNT)),
        is_rare=rare,
        burden=rare & (rng.random(count) < 0.3),
        frequency=frequency,
        chrom=sites % 22 + 1,
        pos=(sites // 22 + 1) * 1_000_000 + rng.integers(0, 200_000, count),
        gene=pl.Series([f"GENE{site + 1}" for site in sites]),
        plausibility=rng.beta(4 * plausibility, 4 * (1 - plausibility)).round(3),
    ).with_columns(
        variant=pl.when("burden")
        .then(pl.format("{}.M1.0.01", "gene"))
        .otherwise(_format_position_id())
    )


def _sample_linked_variants(loci: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Sample significant variants in linkage disequilibrium with the common lead variants."""
    common = loci.filter(~pl.col("is_rare"))
    rows = common[np.repeat(np.arange(common.height), rng.poisson(1.2, common.height))]
    lead_z = pl.col("adr").abs()
    attenuation = (_MIN_Z + (lead_z - _MIN_Z) * rng.uniform(0, 0.9, rows.height)) / lead_z
    distance = pl.int_range(1, pl.len() + 1).over("variant") * 9000 + rng.integers(
        0, 9000, rows.height
    )
    return rows.with_columns(
        pl.col("adr", "disease", "prescribed", "dose", "validation") * attenuation,
        pos=pl.col("pos") + distance,
    ).with_columns(variant=_format_position_id())


def _sample_null_variants(rng: np.random.Generator) -> pl.DataFrame:
    """Sample variants and burden masks that have no association."""
    index = np.arange(_NULL_VARIANT_COUNT)
    burden = index % 10 == 0
    return pl.DataFrame(
        {
            "chrom": index % 22 + 1,
            "pos": (index // 22) * 1_000_000 + rng.integers(600_000, 700_000, _NULL_VARIANT_COUNT),
            "frequency": np.where(burden, 0.002, rng.uniform(0.01, 0.48, _NULL_VARIANT_COUNT)),
            "burden": burden,
        }
    ).with_columns(
        variant=pl.when("burden")
        .then(pl.format("NULL{}.M1.0.01", pl.int_range(pl.len())))
        .otherwise(_format_position_id())
    )


def _format_position_id() -> pl.Expr:
    return pl.format("chr{}:{}", "chrom", "pos")


def _sample_reference_labels(
    pairs: pl.DataFrame, rng: np.random.Generator
) -> dict[str, pl.DataFrame]:
    true_class = pl.col("class")
    pure_pairs = pairs.filter(true_class != "between").select("drug", "icd10", "class")
    label = true_class.replace({"predisposition": "reaction", "effect": "reaction"})
    anchors = pure_pairs.filter(true_class != "inconclusive").select("drug", "icd10", label=label)
    return {
        "anchors": anchors.filter(pl.int_range(pl.len()).over("label") < _ANCHORS_PER_LABEL),
        "gold": pure_pairs[rng.permutation(pure_pairs.height)[:_GOLD_PAIR_COUNT]],
    }


def _sample_clinical_context(
    pairs: pl.DataFrame, rng: np.random.Generator
) -> dict[str, pl.DataFrame]:
    cases = pairs["cases"].to_numpy().astype(int)
    n_after = rng.binomial(cases, expit(rng.normal(pairs["after"].to_numpy(), 0.6)))
    on_label = pairs.filter(rng.random(pairs.height) < pairs["on_label"].to_numpy())
    # Every drug also has an indication that is not in the atlas.
    unstudied = pairs.select(pl.col("drug").unique().sort(), icd10=pl.lit("L99"))
    return {
        "timing": pairs.select("drug", "icd10", n_before=cases - n_after, n_after=n_after),
        "indications": pl.concat([on_label.select("drug", "icd10"), unstudied]).sort(pl.all()),
    }


def _sample_reports(
    pairs: pl.DataFrame, count: int, rng: np.random.Generator
) -> dict[str, pl.DataFrame]:
    """Sample reports with one drug and one event each. Each ICD-10 code maps to two events."""
    codes = pairs["icd10"].unique().sort()
    mapping = pl.DataFrame(
        [(code, f"{prefix} {code}") for code in codes for prefix in ("Disorder", "Acute disorder")],
        schema=["icd10", "event"],
        orient="row",
    )
    drugs = pl.DataFrame({"drug": [*pairs["drug"].unique().sort(), "other"]})
    ratios = pairs.select("drug", "icd10", ratio=np.exp(rng.normal(pairs["reported"], 0.4)))
    cells = drugs.join(mapping, how="cross", maintain_order="left_right").join(
        ratios, on=["drug", "icd10"], how="left", maintain_order="left"
    )
    weights = cells["ratio"].fill_null(1).to_numpy()
    weights = weights * np.where(cells["drug"] == "other", drugs.height, 1)
    sample = cells[rng.choice(cells.height, count, p=weights / weights.sum())]
    reports = sample.select("drug", "event").with_row_index("report_id", 1)
    return {"mapping": mapping, "reports": reports}
