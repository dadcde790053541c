"""Reads an atlas: the table that `genetics build` writes, or the user's own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from noxsift.analyses.genetics import identifiers, parsing
from noxsift.analyses.genetics.columns import ATLAS_COLUMNS, ID_COLUMNS, list_atlas_columns
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info, make_warning, suggest_names
from noxsift.io.table import InputTable
from noxsift.vocabulary.headers import SUBSTANCE_HEADERS

_ARM_SYNONYMS = {
    "adr": ("adr", "drug_adr", "discovery", ""),
    "disease": ("disease", "icd10"),
    "dose": ("dose", "drug_dose"),
    "prescribed": ("prescribed", "drug_prescribed"),
    "validation": ("validation", "plink", "plink2"),
}
_STATISTIC_SYNONYMS = {
    "beta": ("beta",),
    "se": ("se",),
    "or": ("or", "odds_ratio"),
    "log10p": ("log10p", "neg_log10_p", "mlog10p"),
    "p": ("p", "pval", "p_value"),
    "allele": ("allele", "a1", "effect_allele"),
}
ATLAS_HEADERS: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in ATLAS_COLUMNS},
    **{
        f"{arm}_{statistic}": tuple(
            header
            for prefix in arm_synonyms
            for suffix in statistic_synonyms
            for header in (f"{prefix}_{suffix}", f"{suffix}_{prefix}")
        )
        for arm, arm_synonyms in _ARM_SYNONYMS.items()
        for statistic, statistic_synonyms in _STATISTIC_SYNONYMS.items()
        if f"{arm}_{statistic}" not in ("adr_allele", "dose_or")
    },
    "variant": (*identifiers.VARIANT_HEADERS, "id"),
    "drug": SUBSTANCE_HEADERS,
    "icd10": identifiers.ICD10_HEADERS,
    "gene": ("gene", "gene_symbol", "gene_name"),
    "chrom": ("chrom", "chr", "chromosome"),
    "pos": ("pos", "position", "genpos", "bp"),
    "effect_allele": ("effect_allele", "allele1", "a1"),
    "other_allele": ("other_allele", "allele0", "a2"),
    "frequency": ("frequency", "a1freq", "eaf", "maf"),
    "case_carriers": ("case_carriers", "a1_case_ct"),
    "ic_lower": ("ic_lower", "ic025", "faers_ic025", "faers_ic_lower"),
    "prr": ("prr", "faers_prr"),
    "pleiotropy": ("pleiotropy", "internal_pleiotropy"),
    "share_after": ("share_after", "fraction_after"),
    "share_before": ("share_before", "fraction_before"),
    "plausibility": ("plausibility", "open_targets", "open_targets_score", "ot_score"),
}
"""The accepted headers of each field: the atlas's columns, and alternative forms of them."""
_TEXT_FIELDS = {*list_atlas_columns("text"), *(f"{arm}_allele" for arm in _ARM_SYNONYMS)}
_POSITION_IN_ID = r"(?i)^(?:chr)?(\d{1,2}|X|Y|MT?)[:_-](\d+)(?:$|[:_-])"
_LOSSY_NUMBER = r"^[+-]?0\d|^\+|^\d{16,}$|[eE]-(3[0-9]{2}|[4-9]\d{2}|\d{4,})$"
"""Text that conversion would alter: a leading zero or plus sign, a long id, or an underflow."""


@dataclass(frozen=True)
class Atlas:
    values: pl.DataFrame
    """`ATLAS_COLUMNS` for the minor allele, with the `row` index, `drug_key` and `code_key`."""
    source_rows: pl.DataFrame
    """The user's columns, with `variant`, `drug` and `icd10` first."""
    unaligned: pl.DataFrame
    """The results that are stated for an allele which the variant does not have."""
    messages: list[Message]


def parse_column_overrides(assignments: Sequence[str]) -> dict[str, str]:
    """Parse the values of the option `column`, each NAME=HEADER."""
    overrides: dict[str, str] = {}
    for assignment in assignments:
        name, _, header = map(str.strip, assignment.partition("="))
        if name not in ATLAS_HEADERS or not header:
            suggestions = suggest_names(name, ATLAS_HEADERS)
            text = t"[[column]] takes NAME=HEADER, not {assignment!r}.{suggestions:suggest}"
            raise InputError("invalid_column_override", text)
        if (first_header := overrides.setdefault(name, header)) != header:
            text = t"[[column]] gives {name} two headers: {first_header!r} and {header!r}."
            raise InputError("conflicting_column_overrides", text)
    return overrides


def read_atlas(table: InputTable, overrides: Mapping[str, str]) -> Atlas:
    """Read `table`. `overrides` gives the header of any field that is not found by its synonyms."""
    headers = _find_headers(table, overrides)
    fields = {name: _read_field(table, name, header) for name, header in headers.items()}
    if not len(fields["variant"]):
        raise InputError("empty_atlas", t"{table.name} has no associations.", parameter="atlas")
    values, unaligned = _orient_arms(_derive_columns(pl.DataFrame(fields)))
    values = values.hstack(identifiers.build_drug_code_keys(values["drug"], values["icd10"]))
    messages = []
    renamed = (f"{name} = {header}" for name, header in headers.items() if header != name)
    if assignments := ", ".join(renamed):
        messages.append(make_info("atlas_columns", t"Columns of {table.name}: {assignments}."))
    if unaligned_count := unaligned.height:
        text = t"Ignored {unaligned_count:count result} for an unknown allele; see `unaligned`."
        messages.append(make_warning("unaligned_results", text))
    typed_fields = list_atlas_columns("integer", "number", "boolean")
    parsed = {headers[name]: fields[name] for name in typed_fields if name in headers}
    id_headers = [headers[name] for name in ID_COLUMNS]
    other_columns = [
        _downcast_integers(parsed[header]).alias(header)
        if header in parsed
        else _read_with_inferred_type(table, header)
        for header in table.columns
        if header not in id_headers
    ]
    return Atlas(values, values.select(ID_COLUMNS).with_columns(other_columns), unaligned, messages)


def _find_headers(table: InputTable, overrides: Mapping[str, str]) -> dict[str, str]:
    headers = {
        name: table.require_column([name], header, "column") for name, header in overrides.items()
    }
    remaining = table.drop_columns(headers.values())
    for name, synonyms in ATLAS_HEADERS.items():
        if name in overrides:
            continue
        # The field's own name takes precedence over its synonyms.
        candidates = [name] if remaining.find_columns([name]) else [name, *synonyms]
        find = remaining.require_column if name in ID_COLUMNS else remaining.find_column
        if header := find(list(dict.fromkeys(candidates)), None, "column"):
            headers[name] = header
    if not headers.keys() & {"adr_log10p", "adr_p"}:
        remaining.require_column(["adr_log10p", "adr_p"], None, "column")
    return headers


def _read_field(table: InputTable, name: str, header: str) -> pl.Series:
    locate = table.make_cell_locator(header)
    if name in ID_COLUMNS:
        return table.read_required_text(header)
    if name in _TEXT_FIELDS:
        return table.read_text(header)
    if name == "on_label":
        flags = table.read_booleans(header)
        # If the column marks only the true rows, an empty cell is false.
        return flags.fill_null(False) if flags.all() and flags.any() else flags
    if name.endswith("_p"):
        log10p = parsing.parse_log10p(table.read_series(header), locate)
        return log10p.replace(math.inf, parsing.MAX_FLOAT_LOG10P)
    if name in ("frequency", "share_after", "share_before"):
        return parsing.read_proportions(table, header)
    read_numbers = table.read_integers if name == "pos" else table.read_numbers
    numbers = read_numbers(header).cast(pl.Float64)
    is_signed = name.endswith(("_beta", "ic_lower", "plausibility"))
    return numbers if is_signed else parsing.validate_bounds(numbers, locate)


def _derive_columns(fields: pl.DataFrame) -> pl.DataFrame:
    """Fill each column from its alternative forms, such as a beta from an odds ratio."""
    dtypes = {"on_label": pl.Boolean} | dict.fromkeys(_TEXT_FIELDS, pl.String)
    nulls = [
        pl.lit(None, dtypes.get(name, pl.Float64)).alias(name)
        for name in ATLAS_HEADERS
        if name not in fields.columns
    ]
    variant = pl.col("variant")
    is_burden = pl.any_horizontal(
        pl.col("kind").str.to_lowercase().str.contains("burden|gene|mask"),
        pl.col("effect_allele", "other_allele").str.to_lowercase() == "ref",
        variant.str.contains(identifiers.BURDEN_ID_PATTERN),
    )
    binary_arms = ("adr", "disease", "prescribed")
    chromosome = pl.coalesce("chrom", variant.str.extract(_POSITION_IN_ID, 1))
    return fields.with_columns(nulls).with_columns(
        # The `_p` fields were parsed to −log10 P.
        *(pl.coalesce(f"{arm}_log10p", f"{arm}_p") for arm in _ARM_SYNONYMS),
        *(pl.coalesce(f"{arm}_beta", pl.col(f"{arm}_or").log()) for arm in binary_arms),
        pl.coalesce("validation_or", pl.col("validation_beta").exp()),
        pl.coalesce("share_before", 1 - pl.col("share_after")),
        pl.coalesce("share_after", 1 - pl.col("share_before")),
        identifiers.normalize_chromosomes(chromosome),
        pl.coalesce("pos", variant.str.extract(_POSITION_IN_ID, 2).cast(pl.Float64)),
        kind=pl.when(is_burden).then(pl.lit("burden")).otherwise(pl.lit("variant")),
        row=pl.int_range(pl.len()),
    )


def _orient_arms(values: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Restate every arm for the minor allele, and list the results for an unknown allele."""
    effect, other = (pl.col(name).str.to_uppercase() for name in ("effect_allele", "other_allele"))
    is_major = ((pl.col("frequency") > 0.5) & (pl.col("kind") == "variant")).fill_null(False)
    updates = {
        "frequency": pl.when(is_major).then(1 - pl.col("frequency")).otherwise("frequency"),
        "adr_beta": pl.when(is_major).then(-pl.col("adr_beta")).otherwise("adr_beta"),
    }
    unaligned = []
    for arm in list(_ARM_SYNONYMS)[1:]:
        allele = pl.col(f"{arm}_allele").str.to_uppercase()
        is_swapped = (allele != effect).fill_null(False)
        is_unknown = (is_swapped & (allele != other)).fill_null(False)
        name = "validation_or" if arm == "validation" else f"{arm}_beta"
        flipped = 1 / pl.col(name) if arm == "validation" else -pl.col(name)
        oriented = pl.when(is_swapped ^ is_major).then(flipped).otherwise(name)
        updates[name] = pl.when(~is_unknown).then(oriented)
        updates[f"{arm}_log10p"] = pl.when(~is_unknown).then(f"{arm}_log10p")
        unaligned.append(
            values.filter(is_unknown).select(
                *ID_COLUMNS, "effect_allele", "other_allele", arm=pl.lit(arm), found=allele
            )
        )
    return values.with_columns(**updates).select("row", *ATLAS_COLUMNS), pl.concat(unaligned)


def _downcast_integers(values: pl.Series) -> pl.Series:
    """Convert whole-valued floats, so that positions and counts are written as integers."""
    if not values.dtype.is_float():
        return values
    integers = values.cast(pl.Int64, strict=False)
    return integers if values.count() and integers.eq_missing(values).all() else values


def _read_with_inferred_type(table: InputTable, header: str) -> pl.Series:
    """Read a column that is only passed through, converting text only where that is lossless."""
    cells = table.read_series(header).alias(f"source_{header}" if header in ID_COLUMNS else header)
    if cells.dtype != pl.String or not cells.count() or cells.str.contains(_LOSSY_NUMBER).any():
        return cells
    for dtype in (pl.Int64, pl.Float64):
        if (numbers := cells.cast(dtype, strict=False)).count() == cells.count():
            return numbers
    return cells == "true" if cells.is_in(["true", "false"]).all() else cells
