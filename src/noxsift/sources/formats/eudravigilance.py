"""EudraVigilance's line listings, whose cells hold a case's lists of reactions and drugs."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import override

import polars as pl

from noxsift.core.messages import make_detail, make_info, make_warning
from noxsift.io.grid import ROW_NUMBER
from noxsift.io.normalize import normalize_name
from noxsift.reports.ages import AgeRange, parse_age
from noxsift.reports.roles import ROLE_DTYPE
from noxsift.sources.files import SourceFile
from noxsift.sources.formats import listing
from noxsift.sources.formats.fields import map_codes
from noxsift.sources.formats.listing import decode_words, remove_missing_words
from noxsift.sources.reader import ParsedTables, Reader, SourceFileSet
from noxsift.store.partition import ACTION_DTYPE, EVENT_OUTCOME_DTYPE, OUTCOMES
from noxsift.vocabulary.drugs.resolver import IngredientResolver

_LAYOUT = listing.ListingLayout(
    headers={
        "report_id": "EU Local Number",
        "worldwide_number": "Worldwide Unique Case Identification",
        "report_type": "Report Type",
        "date": "EV Gateway Receipt Date",
        "reporter": "Primary Source Qualification",
        "reporter_country": "Primary Source Country for Regulatory Purposes",
        "literature": "Literature Reference",
        "age": "Patient Age Group",
        "age_group": "Patient Age Group (as per reporter)",
        "sex": "Patient Sex",
        "reactions": "Reaction List PT",
        "suspects": "Suspect/interacting Drug List",
        "concomitants": "Concomitant/Not Administered Drug List",
    },
    required=[["report_id"], ["reactions"], ["suspects"]],
)
_LIST_COLUMNS = ("literature", "reactions", "suspects", "concomitants")
_ENTRY_SEPARATOR = r"(?i),?(?:\s*(?:<br ?/?>|_x000d_|[\r\n]))+|,$"
_TYPOGRAPHY = {"\xa0": " ", "\t": " ", "–": "-", "—": "-"}
_TRUNCATION_MARK = r"(?:\.\.\.|…)\s*$"
# TERM (duration - outcome - seriousness criteria)
_REACTION = r"^(?P<text>.+) \([^()]* - (?P<event_outcome>[^()]*) -(?P<seriousness>[^()]*)\)$"
# NAME (role - indication - action - [duration - dose - route]), whose last part may be empty.
_DRUG = (
    r"^(?P<name>.+) \((?P<role>[A-Z]{1,3}) - (?P<indication>.*) - (?P<action>[^-\[\]]+) -"
    r"(?: \[\S* - (?P<dose>.*?) - (?P<route>.*?)(?: - More in ICSR)?\])?\s*\)$"
)
_ENTRY_FORMATS = {
    "reaction": (["reactions"], _REACTION),
    "drug": (["suspects", "concomitants"], _DRUG),
}
# In a name, this shows that two entries have lost their separator.
_ENTRY_DETAILS = r"\([^()]* - .* -.*\)"
_DOSE = r"^(?P<dose_amount>\d*\.?\d+) ?(?P<dose_unit>[^\d.,\s-].*)$"
# A comma also precedes a qualifier within one name, as in "MAGNESIUM OXIDE, HEAVY".
_SUBSTANCE_SEPARATOR = re.compile(
    r", (?![^()]*\))(?!(?:(?:LIPOSOMAL|PEGYLATED|DRIED|HEAVY|LIGHT|ANHYDROUS|HYDRATED|COLLOIDAL"
    r"|MICRONI[SZ]ED|PURIFIED|REFINED|HUMAN|RECOMBINANT|LIVE|ATTENUATED|INACTIVATED|ADSORBED"
    r"|CONJUGATED) ?)+(?:,|$))"
)
_PHARMACOPOEIA = re.compile(r" (?:PH\. ?EUR\.?|BP|USP)(?=,|$)")

_ROLES = {"s": "suspect", "i": "interacting", "c": "concomitant"}
_ROLES |= dict.fromkeys(("n", "na", "dn"), "not_administered")
_ACTIONS = {
    "drug withdrawn": "withdrawn",
    "dose reduced": "reduced",
    "dose increased": "increased",
    "dose not changed": "unchanged",
    "unknown": "unknown",
    "not applicable": "not applicable",
}
_EVENT_OUTCOMES = {
    "recovered/resolved": "recovered",
    "recovering/resolving": "recovering",
    "not recovered/not resolved": "not recovered",
    "recovered/resolved with sequelae": "recovered with sequelae",
    "fatal": "fatal",
    "unknown": "unknown",
}
_SERIOUSNESS_CRITERIA = {
    "results in death": "death",
    "life threatening": "life_threatening",
    "caused/prolonged hospitalisation": "hospitalised",
    "disabling": "disability",
    "congenital anomaly": "congenital_anomaly",
    "other medically important condition": "other_serious",
}
_REPORTERS = {
    "healthcare professional": "healthcare professional",
    "non healthcare professional": "consumer",
    "non-healthcare professional": "consumer",
}
_REGIONS = {"european economic area": "EEA", "non european economic area": "NON-EEA"}


class EudraVigilanceReader(Reader):
    """One file set per listing."""

    name = "EudraVigilance line listing"
    agency = "eudravigilance"
    is_public = True
    is_table_format = True

    @override
    def find_file_sets(self, files: Sequence[SourceFile]) -> Iterator[SourceFileSet]:
        for file in files:
            if _LAYOUT.has_required(listing.scan_headers(file, _LAYOUT)):
                yield SourceFileSet(self, f"EudraVigilance {file.name}", {"listing": file})

    @override
    def parse_file_set(self, file_set: SourceFileSet) -> ParsedTables:
        file, parsed = file_set.files["listing"], ParsedTables(self.agency, coverage="product")
        rows = _merge_continuation_rows(listing.read_listing(file, _LAYOUT, parsed), file, parsed)
        # Only the restricted system EVDAS shows the worldwide number.
        parsed.is_private = "worldwide_number" in rows
        rows = listing.drop_invalid_ids(rows, r"^\S*\d\S*$", file, parsed)
        rows = listing.parse_listing_dates(rows, ["date"], file, parsed)
        rows = listing.complete_columns(rows, _LAYOUT, "date").with_row_index("id")
        reactions = _parse_entries(rows, "reaction", file, parsed)
        outcomes = decode_words(parsed, reactions["event_outcome"], _EVENT_OUTCOMES)
        reactions = reactions.with_columns(outcomes.cast(EVENT_OUTCOME_DTYPE))
        parsed.events = reactions.drop_nulls("text")
        parsed.reports = _add_seriousness(_build_reports(rows, parsed), reactions, parsed)
        drugs = _parse_entries(rows, "drug", file, parsed)
        parsed.drugs = _build_drugs(drugs.drop_nulls("name"), file, parsed)
        parsed.period = parsed.recency = str(rows["date"].max() or "")
        parsed.messages += listing.describe_unused(file, "fields", ["Duration"])
        return parsed


def _merge_continuation_rows(
    rows: pl.DataFrame, file: SourceFile, parsed: ParsedTables
) -> pl.DataFrame:
    """Return a row per case. A further row has no id, or repeats all but the lists if merged."""
    lists = [column for column in _LIST_COLUMNS if column in rows]
    details = [column for column in rows.columns[1:] if column not in lists]
    cells = pl.col(details)
    # A row with an id, or with any detail of a patient, starts a case unless it repeats the last.
    has_details = pl.any_horizontal(cells.is_not_null())
    record = pl.when(has_details).then(pl.struct(details))
    is_start = has_details & record.ne_missing(record.forward_fill().shift())
    rows = rows.with_columns(case=is_start.cum_sum(), has_details=has_details)
    if not (count := rows.height - rows["case"].n_unique()):
        return rows.drop("case", "has_details")
    text = t"{file.display_name}: joined {count:count row} to the case in the row above."
    parsed.messages.append(make_detail("continuation_rows", text))
    entries = pl.col(lists)
    is_copy = pl.col("has_details") & ~entries.is_first_distinct()
    cases = rows.group_by("case", maintain_order=True).agg(
        pl.col(ROW_NUMBER, *details).first(), entries.filter(~is_copy).str.join("\n")
    )
    return cases.drop("case").with_columns(map(remove_missing_words, lists))


def _parse_entries(
    rows: pl.DataFrame, kind: str, file: SourceFile, parsed: ParsedTables
) -> pl.DataFrame:
    """Return `id` and the parts of each entry of `kind`. All are null if it is malformed."""
    columns, pattern = _ENTRY_FORMATS[kind]
    cells = pl.col(columns).str.replace_all(_ENTRY_SEPARATOR, "\n")
    lines = rows.select("id", cells.str.replace_many(_TYPOGRAPHY))
    entries = pl.concat(
        listing.split_cells(lines, column, "\n").rename({column: "entry"}) for column in columns
    ).sort("id", maintain_order=True)
    entry = pl.col("entry")
    entries = entries.filter(entry != "[Not reported]").with_columns(
        groups=entry.str.replace(_TRUNCATION_MARK, "").str.extract_groups(pattern),
        is_truncated=entry.str.contains(_TRUNCATION_MARK),
    )
    is_valid = ~pl.col("groups").struct[0].str.contains(_ENTRY_DETAILS).fill_null(True)
    parsed.count_unparsed(
        kind, entries["entry"], entries.select(pl.when(is_valid).then(entry))[:, 0]
    )
    if count := len(malformed_ids := entries.filter(~is_valid)["id"]):
        row_number = rows[ROW_NUMBER][malformed_ids[0]]
        text = (
            t"{file.display_name}: {kind} entries that are not in EMA's form were skipped: "
            t"{count:,}. The first is in row {row_number}."
        )
        parsed.messages.append(make_warning("entries_malformed", text))
    if count := entries.filter("is_truncated")["id"].n_unique():
        text = (
            t"{file.display_name}: EMA has cut off the {kind} list of {count:count report}. The "
            t"rest is only in the ICSR form."
        )
        parsed.messages.append(make_warning("list_truncated", text, shareable=True))
    names = entries["groups"].struct.fields
    parts = entries.select("id", pl.when(is_valid).then(pl.col("groups").struct.unnest()))
    parts = parts.with_columns(pl.col(names).str.strip_chars())
    return parts.with_columns(map(remove_missing_words, names[1:]))


def _build_reports(rows: pl.DataFrame, parsed: ParsedTables) -> pl.DataFrame:
    bands = {text: parse_age(text) or AgeRange() for text in rows["age"].drop_nulls().unique()}
    lower = map_codes("age", {text: band.lower for text, band in bands.items()}, pl.Float64)
    upper = map_codes("age", {text: band.upper for text, band in bands.items()}, pl.Float64)
    parsed.count_unparsed("age", rows["age"], rows.select(lower).to_series())
    return rows.select(
        *("id", "report_id", "rank", "worldwide_number", "report_type"),
        pl.col("date").cast(pl.Date),
        pl.col("literature").str.replace_all(_ENTRY_SEPARATOR, "; "),
        pl.col("age_group").str.to_lowercase(),
        decode_words(parsed, rows["sex"], {"female": "female", "male": "male"}),
        decode_words(parsed, rows["reporter"], _REPORTERS),
        decode_words(parsed, rows["reporter_country"].str.replace("-", " "), _REGIONS),
        updated=pl.col("date").cast(pl.Date),
        authority_number="report_id",
        age_lower=lower,
        age_upper=upper,
    )


def _add_seriousness(
    reports: pl.DataFrame, reactions: pl.DataFrame, parsed: ParsedTables
) -> pl.DataFrame:
    """A case has the criteria of all its reactions. It lacks one only if they all parsed."""
    criteria = listing.split_cells(reactions, "seriousness", ",")
    criteria = criteria.with_columns(decode_words(parsed, criteria[:, 1], _SERIOUSNESS_CRITERIA))

    def is_among(rows: pl.DataFrame) -> pl.Expr:
        return pl.col("id").is_in(rows["id"].implode())

    is_complete = (
        is_among(reactions)
        & ~is_among(reactions.filter(pl.col("text").is_null()))
        & ~is_among(criteria.filter(pl.col("seriousness").is_null()))
    )
    names = [name for name in OUTCOMES if name in _SERIOUSNESS_CRITERIA.values()]
    flags = {name: is_among(criteria.filter(seriousness=name)) for name in names}
    reports = reports.with_columns(
        pl.when(flag | is_complete).then(flag).alias(name) for name, flag in flags.items()
    )
    return reports.with_columns(serious=pl.any_horizontal(names))


def _build_drugs(drugs: pl.DataFrame, file: SourceFile, parsed: ParsedTables) -> pl.DataFrame:
    resolver, rows = IngredientResolver(), []
    for name in drugs["name"].unique():
        product, substances = split_product_name(name)
        shared, is_reduced = find_shared_substances(substances, resolver)
        rows.append((name, product or substances, "\\".join(shared) or None, is_reduced))
    schema = dict.fromkeys(("name", "raw_name", "stated"), pl.String) | {"is_reduced": pl.Boolean}
    drugs = drugs.join(pl.DataFrame(rows, schema, orient="row"), "name", maintain_order="left")
    if count := drugs["is_reduced"].sum():
        text = (
            t"{file.display_name}: for {count:count drug row}, EMA lists several possible "
            t"compositions. Only the substances that they share are counted."
        )
        parsed.messages.append(make_info("compositions_reduced", text))
    return drugs.select(
        *("id", "raw_name", "stated", "dose", "route"),
        # Within one MedDRA term, a comma is followed by lower case: "Hallucination, visual".
        pl.col("indication").str.replace_all(r", ([A-Z0-9])", "; $1"),
        decode_words(parsed, drugs["role"], _ROLES).cast(ROLE_DTYPE),
        decode_words(parsed, drugs["action"], _ACTIONS).cast(ACTION_DTYPE),
        pl.col("dose").str.extract_groups(_DOSE).struct.unnest(),
    )


def split_product_name(name: str) -> tuple[str, str]:
    """Split `PRODUCT [SUBSTANCES]`. Either part may be absent, or contain brackets.

    >>> split_product_name("THERACAP [SODIUM IODIDE [131I]]"), split_product_name("[WARFARIN]")
    (('THERACAP', 'SODIUM IODIDE [131I]'), ('', 'WARFARIN'))
    """
    depth = 0
    for index in reversed(range(len(name) if name.endswith("]") else 0)):
        if not (depth := depth + (name[index] == "]") - (name[index] == "[")):
            product, substances = name[:index].strip(), name[index + 1 : -1].strip()
            is_missing = substances.lower() in listing.MISSING_WORDS
            return product, "" if is_missing else substances
    return name, ""


def find_shared_substances(substances: str, resolver: IngredientResolver) -> tuple[list[str], bool]:
    """Return the substances that a product certainly has, and whether others were left out.

    EMA concatenates all the compositions that fit a reported name, so plain paracetamol may read
    "PARACETAMOL, PARACETAMOL, CODEINE". A substance that occurs less often than another is absent
    from some composition, unless the names that `resolver` lacks could make up the difference.
    """
    names = list(filter(None, _SUBSTANCE_SEPARATOR.split(_PHARMACOPOEIA.sub("", substances))))
    if len(names) < 2:
        return names, False
    resolved = [resolver.resolve(normalize_name(name)) for name in names]
    unknown = [name for name, found in zip(names, resolved, strict=True) if not found]
    counts = Counter(ingredient for found in resolved for ingredient in found)
    min_count = max(counts.values(), default=0) - len(unknown)
    shared = [ingredient for ingredient, count in counts.items() if count >= min_count]
    return [*shared, *dict.fromkeys(unknown)], len(shared) < len(counts)
