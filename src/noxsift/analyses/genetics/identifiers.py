"""Normalises drug names, ICD-10 codes and chromosome names."""

import re

import polars as pl

from noxsift.io.normalize import normalize_names
from noxsift.io.table import InputTable
from noxsift.vocabulary.headers import SUBSTANCE_HEADERS

ICD10_HEADERS = ("icd10", "icd10_code", "icd", "icd_code")
DRUG_AND_CODE_HEADERS = (*SUBSTANCE_HEADERS, *ICD10_HEADERS)
VARIANT_HEADERS = ("variant", "variant_id", "snp", "rsid")
ICD10_PATTERN = r"[A-Za-z]\d[0-9A-Za-z](?:\.?\d{1,4})?"
BURDEN_ID_PATTERN = r"^(.+?)\.[^.]*[A-Za-z][^.]*\.(?:0\.\d+|\d(?:\.\d+)?e-\d+|singleton|all)$"
"""REGENIE's SET.MASK.CUTOFF. The group captures the set, which is usually a gene."""
_CHROMOSOME_ALIASES = dict.fromkeys(["23", "25", "XY", "PAR1", "PAR2"], "X")
_CHROMOSOME_ALIASES |= {"24": "Y", "26": "MT", "M": "MT"}


def normalize_drugs(names: pl.Series) -> pl.Series:
    """Normalise names, treating underscores as spaces, since names often come from file names."""
    return normalize_names(names.cast(pl.String).str.replace_all("_", " "))


def normalize_codes(codes: pl.Series) -> pl.Series:
    """Normalise ICD-10 codes, dropping the dot and any description.

    >>> normalize_codes(pl.Series(["e11.9", "I10 Essential hypertension", "local code"])).to_list()
    ['E119', 'I10', 'LOCAL CODE']
    """
    upper = codes.cast(pl.String).str.strip_chars().str.to_uppercase()
    leading_code = upper.str.extract(rf"^({ICD10_PATTERN})(?:[\s:†*]|$)")
    return leading_code.fill_null(upper).str.replace_all(".", "", literal=True)


def build_drug_code_keys(drugs: pl.Series, codes: pl.Series) -> pl.DataFrame:
    return pl.DataFrame({"drug_key": normalize_drugs(drugs), "code_key": normalize_codes(codes)})


def read_drug_code_keys(table: InputTable) -> pl.DataFrame:
    """Return the `drug_key` and `code_key` of each row."""
    columns = map(table.require_column, (SUBSTANCE_HEADERS, ICD10_HEADERS))
    return build_drug_code_keys(*map(table.read_required_text, columns))


def normalize_chromosomes(names: pl.Expr) -> pl.Expr:
    """Use PLINK's names. REGENIE numbers the sex chromosomes and the pseudoautosomal regions."""
    stripped = names.str.to_uppercase().str.strip_prefix("CHR").str.replace_all(r"^0+|\.0+$", "")
    return stripped.replace(_CHROMOSOME_ALIASES)


def list_code_lineage(code: str) -> list[str]:
    """Return a normalised code and its ancestors, nearest first.

    >>> list_code_lineage("M7910"), list_code_lineage("MYALGIA")
    (['M7910', 'M791', 'M79'], ['MYALGIA'])
    """
    if not re.fullmatch(ICD10_PATTERN, code):
        return [code]
    return [code[:length] for length in range(len(code), 2, -1)]
