"""Non-genetic evidence on a drug and an ICD-10 code: timing, indications, reports, annotations."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase

import polars as pl

from noxsift.analyses.disproportionality.screen import run_screen
from noxsift.analyses.disproportionality.settings import ScreenSettings
from noxsift.analyses.genetics import identifiers
from noxsift.analyses.genetics.atlas import ATLAS_HEADERS
from noxsift.analyses.genetics.columns import PAIR_KEYS
from noxsift.analyses.genetics.config import AtlasConfig
from noxsift.analyses.genetics.parsing import read_proportions, validate_bounds
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_warning
from noxsift.io.normalize import normalize_name
from noxsift.io.reader import read_table
from noxsift.io.table import InputTable
from noxsift.reports.model import Reports
from noxsift.vocabulary.drugs.resolver import get_generic_names
from noxsift.vocabulary.events.groups import TermGroup
from noxsift.vocabulary.events.terms import EventTerms
from noxsift.vocabulary.headers import SUBSTANCE_HEADERS

_TERM_HEADERS = ("event", "term", "pt", "reaction", "meddra_pt", "preferred_term")
_PRESCRIPTION_HEADERS = ("first_prescription", "first_prescription_date", "prescription_date")
_DIAGNOSIS_HEADERS = ("diagnosis_date", "first_diagnosis", "event_date")
_CODE_IN_LIST = re.compile(rf"(?:^|[,;|]\s*)({identifiers.ICD10_PATTERN})\b")
_CODE_RANGE = re.compile(r"([A-Z]\d\d)\s*[-–]\s*([A-Z]\d\d)")
_CODE_CATEGORIES = [f"{letter}{number:02}" for letter in ascii_uppercase for number in range(100)]
_FIXED_PRIOR = (0.2, 0.1, 2.0, 4.0, 1 / 3)
"""IC and PRR do not depend on the MGPS prior, so fixing it avoids a needless fit."""


def read_timing(path: Path, encoding: str | None, date_order: str | None) -> pl.DataFrame:
    """Read `share_after` and `share_before` from proportions, counts or each patient's dates."""
    after_headers, before_headers = ATLAS_HEADERS["share_after"], ATLAS_HEADERS["share_before"]
    headers = [*identifiers.DRUG_AND_CODE_HEADERS, "n_after", "n_before", *after_headers]
    headers += [*_PRESCRIPTION_HEADERS, *_DIAGNOSIS_HEADERS]
    table = read_table(path, expected_headers=headers, encoding=encoding)
    pairs = identifiers.read_drug_code_keys(table)

    def read_counts(header: str) -> pl.Series:
        column = table.require_column([header])
        return validate_bounds(table.read_integers(column), table.make_cell_locator(column))

    if after_column := table.find_column(after_headers):
        after = read_proportions(table, after_column)
        before_column = table.find_column(before_headers)
        before = read_proportions(table, before_column) if before_column else 1 - after
        rows = pairs.with_columns(share_after=after, share_before=before)
        return _deduplicate_rows(rows, PAIR_KEYS, table.name)
    if table.find_column(["n_after"]):
        after, before = read_counts("n_after"), read_counts("n_before")
        total = after + before
        if table.find_column(["n_same_day"]):
            total += read_counts("n_same_day").fill_null(0)
    elif table.find_column(_DIAGNOSIS_HEADERS):
        columns = map(table.require_column, (_PRESCRIPTION_HEADERS, _DIAGNOSIS_HEADERS))
        prescribed, diagnosed = (table.read_dates(column, date_order) for column in columns)
        after, before = diagnosed > prescribed, diagnosed < prescribed
        total = after.is_not_null()
    else:
        raise InputError(
            "timing_columns_missing",
            t"{table.name} needs the columns n_before and n_after, or share_after, or "
            t"first_prescription and diagnosis_date. It has {table.columns:list 20}.",
        )
    counts = pairs.with_columns(share_after=after, share_before=before, total=total)
    proportions = pl.col("share_after", "share_before").sum() / pl.col("total").sum()
    return counts.drop_nulls().group_by(PAIR_KEYS).agg(proportions).fill_nan(None)


def match_indications(
    pairs: pl.DataFrame, path: Path, encoding: str | None
) -> tuple[pl.DataFrame, list[Message]]:
    """Add `on_label`: whether the code, an ancestor or a descendant is listed for the drug."""
    table = read_table(path, expected_headers=identifiers.DRUG_AND_CODE_HEADERS, encoding=encoding)
    drugs = identifiers.read_drug_code_keys(table)["drug_key"]
    indications: dict[str, set[str]] = defaultdict(set)
    for drug, codes in zip(get_generic_names(drugs), _read_code_lists(table), strict=True):
        indications[drug].update(codes)
    flags = [
        any(_is_related_code(code, other) for other in indications[drug])
        if drug in indications
        else None
        for drug, code in zip(get_generic_names(pairs["drug_key"]), pairs["code_key"], strict=True)
    ]
    pairs = pairs.with_columns(on_label=pl.Series(flags, dtype=pl.Boolean))
    unlisted_drugs = pairs.filter(pl.col("on_label").is_null())["drug_key"].unique().sort()
    text = t"on_label is empty for drugs that are not in {table.name}: {unlisted_drugs:list 5}."
    return pairs, [make_warning("drugs_without_indications", text)] if len(unlisted_drugs) else []


def add_measures(
    pairs: pl.DataFrame, reports: Reports, config: AtlasConfig, encoding: str | None
) -> tuple[pl.DataFrame, list[Message]]:
    """Add `ic_lower`, `prr` and `n_cases`. A report with any of a code's terms is one case."""
    headers = [*identifiers.ICD10_HEADERS, *_TERM_HEADERS]
    mapping = read_table(config.tables["mapping"], expected_headers=headers, encoding=encoding)
    codes, drugs = pairs["code_key"].unique().sort(), pairs["drug_key"].unique().sort()
    scope = config.screen_options.get("scope", "narrow")
    groups, messages = _build_term_groups(reports.terms, mapping, codes, scope)
    drug_ids = {}
    for drug, generic_name in zip(drugs, get_generic_names(drugs), strict=True):
        nodes = map(reports.tree.find_node, (drug, generic_name))
        if (node := next((node for node in nodes if node is not None), None)) is not None:
            drug_ids[drug] = reports.tree.ids[node]
    if unreported_drugs := [drug for drug in drugs if drug not in drug_ids]:
        text = t"Drugs that are in no report have no IC or PRR: {unreported_drugs:list 5}."
        messages.append(make_warning("drugs_without_reports", text))
    if not drug_ids or not groups:
        return pairs, messages
    settings = ScreenSettings(
        drug=tuple(drug_ids.values()),
        event_group=tuple(group.name for group in groups),
        strata=config.screen_options.get("strata", ()),
        min_cases=0,
        hyperparameters=_FIXED_PRIOR,
    )
    reports = replace(reports, terms=replace(reports.terms, groups=groups))
    table = run_screen(reports, settings).table.rename({"event": "code_key"})
    keys = ["drug", "code_key"]
    measures = table.select(pl.col(keys).cast(pl.String), "ic_lower", "prr", "n_cases")
    pairs = pairs.with_columns(drug=pl.col("drug_key").replace_strict(drug_ids, default=None))
    return pairs.join(measures, on=keys, how="left").drop("drug"), messages


def join_annotations(atlas: pl.DataFrame, path: Path, encoding: str | None) -> pl.DataFrame:
    """Add the columns of a table, joined on whichever of variant, gene, drug and icd10 it has."""
    key_headers = {
        "variant": identifiers.VARIANT_HEADERS,
        "gene": ATLAS_HEADERS["gene"],
        "drug_key": SUBSTANCE_HEADERS,
        "code_key": identifiers.ICD10_HEADERS,
    }
    expected_headers = [header for headers in key_headers.values() for header in headers]
    table = read_table(path, expected_headers=expected_headers, encoding=encoding)
    candidates = zip(key_headers, map(table.find_column, key_headers.values()), strict=True)
    key_columns = {key: column for key, column in candidates if column}
    if not key_columns:
        text = t"{table.name} needs a column variant, gene, drug or icd10 to join on."
        raise InputError("annotation_keys_missing", text)
    columns = {key: table.read_text(column) for key, column in key_columns.items()}
    if "drug_key" in columns:
        columns["drug_key"] = identifiers.normalize_drugs(columns["drug_key"])
    if "code_key" in columns:
        columns["code_key"] = identifiers.normalize_codes(columns["code_key"])
    # Beside a variant, the gene is an annotation and not a key.
    keys = [key for key in key_columns if key != "gene" or "variant" not in key_columns]
    score_column = table.find_column(ATLAS_HEADERS["plausibility"])
    for column in table.drop_columns([*key_columns.values(), score_column]).columns:
        name = f"annotation_{column}" if column in atlas.columns else column
        columns[name] = table.read_series(column)
    if score_column:
        columns["plausibility"] = table.read_numbers(score_column)
    rows = _deduplicate_rows(pl.DataFrame(columns).drop_nulls(keys), keys, table.name)
    atlas = atlas.join(rows, on=keys, how="left", maintain_order="left", suffix="_given")
    overridden = [name for name in ("gene", "plausibility") if f"{name}_given" in atlas.columns]
    return atlas.with_columns(
        pl.coalesce(f"{name}_given", name).alias(name) for name in overridden
    ).drop(f"{name}_given" for name in overridden)


def _deduplicate_rows(rows: pl.DataFrame, keys: Sequence[str], source: str) -> pl.DataFrame:
    """Drop exact duplicates, and reject different rows with the same `keys`."""
    rows = rows.unique(maintain_order=True)
    if (conflicts := rows.filter(rows.select(keys).is_duplicated())).height:
        key = " with ".join(map(str, conflicts.select(keys).row(0)))
        raise InputError("conflicting_rows", t"{source} has different rows for {key}. Keep one.")
    return rows


def _read_code_lists(table: InputTable) -> list[list[str]]:
    """Read the normalised codes of each cell, which may hold a list or a range such as I10-I15."""
    column = table.require_column(identifiers.ICD10_HEADERS)
    cells = table.read_required_text(column).str.to_uppercase()
    code_lists = []
    for cell, cell_key in zip(cells, identifiers.normalize_codes(cells), strict=True):
        codes = [code.replace(".", "") for code in _CODE_IN_LIST.findall(cell)]
        for first, last in _CODE_RANGE.findall(cell):
            codes += [code for code in _CODE_CATEGORIES if first <= code <= last]
        code_lists.append(codes or [cell_key])
    return code_lists


def _is_related_code(code: str, other: str) -> bool:
    shorter, longer = sorted((code, other), key=len)
    return shorter in identifiers.list_code_lineage(longer)


def _build_term_groups(
    terms: EventTerms, mapping: InputTable, codes: pl.Series, scope: str
) -> tuple[list[TermGroup], list[Message]]:
    """Group the events of each code and its descendants, or else of its nearest mapped ancestor."""
    events_by_code: dict[str, set[str]] = defaultdict(set)
    events_by_subtree: dict[str, set[str]] = defaultdict(set)
    events = mapping.read_text(mapping.require_column(_TERM_HEADERS))
    for mapped_codes, event in zip(_read_code_lists(mapping), events, strict=True):
        for code in mapped_codes if event else []:
            events_by_code[code].add(event)
            for ancestor in identifiers.list_code_lineage(code):
                events_by_subtree[ancestor].add(event)
    existing_groups = {normalize_name(group.name): group for group in terms.groups}
    groups, unknown_events = [], set()
    for code in codes:
        inherited = filter(None, map(events_by_code.get, identifiers.list_code_lineage(code)))
        members: set[int] = set()
        for event in events_by_subtree.get(code) or next(inherited, set()):
            if (term := terms.find_term(event)) is not None:
                members.add(term)
            elif group := existing_groups.get(normalize_name(event)):
                members.update(terms.get_group_terms(group, scope))
            else:
                unknown_events.add(event)
        if members:
            term_keys = {normalize_name(terms.names[term]) for term in members}
            groups.append(TermGroup(code, narrow=term_keys))
    messages = []
    if unreported_events := sorted(unknown_events):
        text = t"Events of {mapping.name} that are in no report: {unreported_events:list 5}."
        messages.append(make_warning("events_without_reports", text))
    if unmapped_codes := sorted(set(codes) - {group.name for group in groups}):
        text = t"Codes that map to no reported event have no IC or PRR: {unmapped_codes:list 5}."
        messages.append(make_warning("codes_without_events", text))
    return groups, messages
