"""The export of FDA's public dashboard: FAERS cases, with lists separated by semicolons."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import override

import polars as pl

from noxsift.core.errors import InputError
from noxsift.core.messages import make_info
from noxsift.reports.roles import ROLE_DTYPE
from noxsift.sources.files import SourceFile
from noxsift.sources.formats import fields, listing
from noxsift.sources.formats.listing import decode_words, split_cells
from noxsift.sources.reader import ParsedTables, Reader, SourceFileSet
from noxsift.store.partition import OUTCOMES

_LAYOUT = listing.ListingLayout(
    headers={
        "report_id": "Case ID",
        "products": "Suspect Product Names",
        "ingredients": "Suspect Product Active Ingredients",
        "indication": "Reason for Use",
        "reactions": "Reactions",
        "serious": "Serious",
        "outcomes": "Outcomes",
        "sex": "Sex",
        "event_date": "Event Date",
        "updated": "Latest FDA Received Date",
        "report_type": "Case Priority",
        "age": "Patient Age",
        "weight": "Patient Weight",
        "sender": "Sender",
        "reporter": "Reporter Type",
        "report_source": "Report Source",
        "concomitants": "Concomitant Product Names",
        "date": "Initial FDA Received Date",
        "country": "Country where Event occurred",
        "manufacturer_number": "Manufacturer Control Number",
        "literature": "Literature Reference",
    },
    required=[["report_id"], ["reactions"], ["ingredients", "products"]],
)
_FDA_COLUMNS = {"date", "updated"}
"""Their headers name FDA. A table without them could be a company's own."""
_QUANTITY = r"^(?P<number>\d*[.,]?\d+) *(?P<unit>[A-Z]+?)S?$"
_AGE_UNITS = {"YEAR": "YR", "MTH": "MON", "MONTH": "MON", "WEEK": "WK", "DAY": "DY", "HOUR": "HR"}
_KILOGRAMS_PER_UNIT = {"KG": 1.0, "LB": 0.45359237, "GM": 0.001, "G": 0.001}
_PARTIAL_DATE = r"^(?:\d{4}|\d{4}-\d\d|\pL{3}-\d{4})$"
_OUTCOME_WORDS = {
    "died": "death",
    "life threatening": "life_threatening",
    "hospitalized": "hospitalised",
    "disabled": "disability",
    "congenital anomaly": "congenital_anomaly",
    "required intervention": "intervention",
    "other outcomes": "other_serious",
    "non-serious": "none",
}
_REPORTERS = {"healthcare professional": "healthcare professional", "consumer": "consumer"}
_REPORT_TYPES = {"Expedited": "EXP", "Non-Expedited": "PER", "Direct": "DIR"}


class FaersDashboardReader(Reader):
    """One file set per export."""

    name = "FDA dashboard export"
    agency = "faers_dashboard"
    is_public = True
    is_table_format = True

    @override
    def find_file_sets(self, files: Sequence[SourceFile]) -> Iterator[SourceFileSet]:
        for file in filter(_is_export, files):
            yield SourceFileSet(self, f"FDA dashboard {file.name}", {"listing": file})

    @override
    def parse_file_set(self, file_set: SourceFileSet) -> ParsedTables:
        file, parsed = file_set.files["listing"], ParsedTables(self.agency, coverage="product")
        rows = listing.read_listing(file, _LAYOUT, parsed)
        parsed.is_private = _FDA_COLUMNS.isdisjoint(rows.columns)
        rows = rows.with_columns(pl.col("report_id").str.strip_suffix(".0"))
        rows = listing.drop_invalid_ids(rows, r"^[0-9]{1,15}$", file, parsed)
        rows = _parse_dates(rows, file, parsed)
        rows = listing.complete_columns(rows, _LAYOUT, "updated").with_row_index("id")
        parsed.reports = _add_outcomes(_build_reports(rows, parsed), rows, parsed)
        parsed.drugs = _build_drugs(rows, file, parsed)
        parsed.events = split_cells(rows, "reactions", ";").rename({"reactions": "text"})
        parsed.recency = str(parsed.reports["updated"].max() or "")
        return parsed


def _is_export(file: SourceFile) -> bool:
    if not _LAYOUT.has_required(names := listing.scan_headers(file, _LAYOUT)):
        return False
    if names & {"ingredients", *_FDA_COLUMNS}:
        return True
    # The remaining headers are ordinary words, so any other column shows a user's table.
    with suppress(InputError):
        table = listing.read_listing_tables(file, _LAYOUT)[0][0]
        return len(_LAYOUT.match_columns(table.columns)) == len(table.columns)
    return False


def _parse_dates(rows: pl.DataFrame, file: SourceFile, parsed: ParsedTables) -> pl.DataFrame:
    """Parse the dates, and add `event_date_text`, which may be only a year or a month."""
    if "event_date" not in rows:
        return listing.parse_listing_dates(rows, ["date", "updated"], file, parsed)
    cells = pl.col("event_date")
    is_partial = cells.str.contains(_PARTIAL_DATE)
    month = ("01-" + cells).str.to_date("%d-%b-%Y", strict=False).dt.to_string("%Y%m")
    rows = rows.with_columns(
        pl.when(~is_partial).then(cells),
        event_date_text=pl.when(is_partial).then(pl.coalesce(month, cells.str.replace("-", ""))),
    )
    rows = listing.parse_listing_dates(rows, ["date", "updated", "event_date"], file, parsed)
    text = pl.coalesce(cells.dt.to_string("%Y%m%d"), "event_date_text")
    return rows.with_columns(event_date_text=text)


def _build_reports(rows: pl.DataFrame, parsed: ParsedTables) -> pl.DataFrame:
    def split_quantity(column: str) -> tuple[pl.Expr, pl.Expr]:
        groups = pl.col(column).str.to_uppercase().str.extract_groups(_QUANTITY).struct
        return groups["number"].str.replace(",", ".").cast(pl.Float64, strict=False), groups["unit"]

    (age, age_unit), (weight, weight_unit) = split_quantity("age"), split_quantity("weight")
    reports = fields.add_missing_columns(rows, ["event_date_text"]).select(
        *("id", "report_id", "rank", "event_date_text", "country", "sender", "literature"),
        *("manufacturer_number", "report_source"),
        *fields.build_age_columns(age, age_unit.replace(_AGE_UNITS)),
        pl.col("report_type").replace(_REPORT_TYPES),
        pl.col("updated").cast(pl.Date),
        decode_words(parsed, rows["sex"], {"female": "female", "male": "male"}),
        decode_words(parsed, rows["reporter"], _REPORTERS),
        decode_words(parsed, rows["serious"], {"serious": True, "non-serious": False}, pl.Boolean),
        date=pl.coalesce(pl.col("date", "updated").cast(pl.Date)),
        weight=weight * weight_unit.replace_strict(_KILOGRAMS_PER_UNIT, default=None),
    )
    parsed.count_unparsed("age", rows["age"], reports["age"].fill_null(reports["age_lower"]))
    parsed.count_unparsed("weight", rows["weight"], reports["weight"])
    return reports


def _add_outcomes(reports: pl.DataFrame, rows: pl.DataFrame, parsed: ParsedTables) -> pl.DataFrame:
    """An outcome is absent only if the case has a list of outcomes, and all of it parsed."""
    entries = split_cells(rows, "outcomes", ";")
    entries = entries.with_columns(decode_words(parsed, entries["outcomes"], _OUTCOME_WORDS))
    outcome = pl.col("outcomes")
    flags = entries.group_by("id").agg(
        (outcome == name).any(ignore_nulls=False).alias(name) for name in OUTCOMES
    )
    reports = reports.join(flags, on="id", how="left", maintain_order="left")
    return reports.with_columns(serious=pl.coalesce("serious", pl.any_horizontal(OUTCOMES)))


def _build_drugs(rows: pl.DataFrame, file: SourceFile, parsed: ParsedTables) -> pl.DataFrame:
    """A case's lists are not aligned, so they are linked only if it has one suspect drug."""
    ingredients, products, indications, concomitants = (
        split_cells(rows, column, ";").unique(maintain_order=True).rename({column: "raw_name"})
        for column in ("ingredients", "products", "indication", "concomitants")
    )
    has_ingredients = pl.col("id").is_in(ingredients["id"].implode())
    suspects = pl.concat(
        [ingredients.with_columns(stated="raw_name"), products.filter(~has_ingredients)],
        how="diagonal",
    )
    has_one_suspect = pl.col("id").is_in(suspects.filter(pl.col("id").is_unique())["id"].implode())
    products = products.filter(has_ingredients)
    names = products.filter(has_one_suspect, pl.col("id").is_unique())
    linked = indications.filter(has_one_suspect)
    name_count, reason_count = products.height - names.height, indications.height - linked.height
    if name_count or reason_count:
        text = (
            t"{file.display_name} does not say which of a case's suspect ingredients they belong "
            t"to, so {name_count:count product name} and {reason_count:count indication} are "
            t"not used."
        )
        parsed.messages.append(make_info("entries_unlinked", text))
    linked = fields.join_distinct_values(linked, "raw_name", "id")
    suspects = suspects.with_columns(
        raw_name=fields.look_up_values(suspects["id"], *names).fill_null(suspects["raw_name"]),
        indication=fields.look_up_values(suspects["id"], *linked),
        role=pl.lit("suspect", ROLE_DTYPE),
    )
    concomitants = concomitants.with_columns(role=pl.lit("concomitant", ROLE_DTYPE))
    return pl.concat([suspects, concomitants], how="diagonal").sort("id", maintain_order=True)
