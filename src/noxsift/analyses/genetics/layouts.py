"""The column layouts of summary statistics: REGENIE and PLINK 2, SAIGE, and GWAS-SSF."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from noxsift.core.errors import InputError
from noxsift.io.table import InputTable


@dataclass(frozen=True)
class SummaryLayout:
    """Each program has its own: Allele1 is REGENIE's effect allele, but SAIGE's other allele."""

    field_headers: Mapping[str, Sequence[str]]
    """The headers of each field, in order of precedence."""
    signature_headers: Sequence[str] = ()
    """A file with any of these headers has this layout."""
    conversions: Sequence[pl.Expr] = ()
    """Replace the layout's own codes in the raw fields, one expression after another."""
    row_filter: pl.Expr | None = None
    """False for the rows that are not tests of a variant."""


_REGENIE_OR_PLINK = SummaryLayout(
    {
        "chrom": ("CHROM",),
        "pos": ("GENPOS", "POS"),
        "id": ("ID",),
        "effect_allele": ("ALLELE1", "A1"),
        "other_allele": ("ALLELE0", "OMITTED", "AX"),
        "ref": ("REF",),
        "alt": ("ALT", "ALT1"),
        "test": ("TEST",),
        "status": ("EXTRA", "ERRCODE"),
        "frequency": ("A1FREQ", "A1_FREQ"),
        "beta": ("BETA",),
        "or": ("OR",),
        "se": ("SE", "LOG(OR)_SE"),
        # PLINK's LOG10_P normalises to the same header as REGENIE's LOG10P. Both hold −log10 P.
        "log10p": ("LOG10P", "NEG_LOG10_P"),
        "p": ("P",),
        "case_count": ("A1_CASE_CT",),
        "case_alleles": ("CASE_ALLELE_CT",),
        "case_frequency": ("A1FREQ_CASES", "A1_CASE_FREQ"),
        "cases": ("N_CASES",),
    }
)
_SAIGE = SummaryLayout(
    {
        "chrom": ("CHR",),
        "pos": ("POS",),
        "id": ("MarkerID", "rsid"),
        "fallback_id": ("SNPID",),
        "effect_allele": ("Allele2",),
        "other_allele": ("Allele1",),
        "frequency": ("AF_Allele2",),
        "beta": ("BETA",),
        "se": ("SE",),
        "p": ("p.value",),
        "case_frequency": ("AF_case", "AF_event", "AF.Cases", "AF_caseVec"),
        "cases": ("N_case", "N_event", "N.Cases", "N_caseVec"),
    },
    # Allele2 is no signature: METAL also writes it, and states effects for Allele1.
    signature_headers=("AF_Allele2", "AC_Allele2"),
    # A set-based run adds rows for the collapsed ultra-rare variants of each set.
    row_filter=pl.col("pos").str.strip_chars().ne_missing("UR"),
)
_GWAS_SSF = SummaryLayout(
    {
        "chrom": ("chromosome",),
        "pos": ("base_pair_location",),
        "id": ("rsid",),
        "fallback_id": ("variant_id",),
        "effect_allele": ("effect_allele",),
        "other_allele": ("other_allele",),
        "test": ("TEST",),
        "frequency": ("effect_allele_frequency",),
        "beta": ("beta",),
        "or": ("odds_ratio",),
        "hazard_ratio": ("hazard_ratio",),
        "se": ("standard_error",),
        "log10p": ("neg_log_10_p_value",),
        "p": ("p_value",),
    },
    signature_headers=("base_pair_location",),
    conversions=(
        pl.col(pl.String).str.strip_chars().replace("#NA", None),
        # For PLINK, 25 is the pseudoautosomal region of X.
        pl.col("chrom").replace(["25", "25.0"], "MT"),
    ),
)
_LAYOUTS = (_GWAS_SSF, _SAIGE, _REGENIE_OR_PLINK)
_REQUIRED_ALTERNATIVES = (
    *(["chrom"], ["pos"], ["effect_allele"], ["other_allele", "ref"]),
    *(["beta", "or", "hazard_ratio"], ["log10p", "p"]),
)
FIELDS = sorted({field for layout in _LAYOUTS for field in layout.field_headers})
ALL_HEADERS = [
    header for layout in _LAYOUTS for headers in layout.field_headers.values() for header in headers
]


def detect_summary_layout(table: InputTable) -> tuple[SummaryLayout, dict[str, str]]:
    """Return the layout of `table`, and its header for each field that it has."""
    matches = (layout for layout in _LAYOUTS if table.find_columns(layout.signature_headers))
    layout = next(matches, _REGENIE_OR_PLINK)
    columns = {
        field: column
        for field, headers in layout.field_headers.items()
        if (column := table.find_first_column(headers))
    }
    for fields in _REQUIRED_ALTERNATIVES:
        if not columns.keys() & fields:
            headers = [header for name in fields for header in layout.field_headers.get(name, ())]
            expected = " or ".join(headers)
            raise InputError(
                "results_column_missing",
                t"{table.name} has no column {expected}. Give unedited results of REGENIE step 2, "
                t"PLINK 2 or SAIGE's single-variant tests, or a GWAS-SSF file with effect sizes. "
                t"Each file must have one phenotype.",
            )
    return layout, columns
