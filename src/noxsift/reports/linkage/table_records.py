"""Builds the records of a user's table, whose attributes are not yet parsed."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from noxsift.core.arrays import Ints
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_warning
from noxsift.io.normalize import normalize_header, normalize_names
from noxsift.io.values import parse_dates, parse_numbers, parse_text
from noxsift.reports import attributes
from noxsift.reports.ages import read_age_ranges
from noxsift.reports.linkage.records import (
    MAX_PRODUCT_INGREDIENTS,
    MatchRecords,
    TokenSpace,
    build_records,
)
from noxsift.reports.tables import ReportTables
from noxsift.vocabulary.names import recode

_TEXT_HEADERS = {
    "state": "state",
    "sender": "sender mfr_sndr",
    "literature": "literature lit_ref literature_reference",
    "manufacturer_number": "manufacturer_number mfr_num company_number companynumb mah_no",
    "authority_number": "authority_number auth_num authoritynumb",
    "worldwide_number": "worldwide_number",
}


def build_table_records(reports: ReportTables) -> tuple[MatchRecords, list[Message]]:
    """Encode `reports`. A column that cannot be parsed is left out, with a warning."""
    columns: list[pl.Series] = []
    messages: list[Message] = []

    def add_columns(name: str, read_columns: Callable[[], Sequence[pl.Series]]) -> None:
        try:
            columns.extend(read_columns())
        except InputError as error:
            text = t"Duplicates are sought without the column {name!r}. {error}"
            messages.append(make_warning("linkage_column_unused", text))

    def read_weights() -> pl.Series:
        locate_cell = attributes.make_cell_locator(reports, "weight")
        return parse_numbers(reports.read_attribute("weight"), locate_cell)

    def read_start_dates() -> pl.Series:
        cells, location = drugs["start_date"], f"{reports.source}, column 'start_date'"
        return parse_dates(cells, lambda _: location, reports.options.get("date_order"))

    schema = reports.drugs.collect_schema()
    names = [name for name in ("report", "drug", "raw_code", "start_date") if name in schema]
    drugs = reports.drugs.select(names).collect()
    if "start_date" in drugs:
        add_columns("start_date", lambda: [read_start_dates()])
    drugs = drugs.with_columns(start_date=columns.pop() if columns else pl.lit(None, pl.Date))
    readers: dict[str, Callable[[], Sequence[pl.Series]]] = {
        "age": lambda: read_age_ranges(reports).get_columns(),
        "sex": lambda: [attributes.read_sexes(reports)],
        "weight": lambda: [read_weights()],
        "event_date": lambda: [attributes.read_dates(reports, "event_date")],
        "date": lambda: [attributes.read_dates(reports, "date")],
        "country": lambda: [attributes.standardize_countries(reports.read_attribute("country"))],
    }
    report_schema = reports.reports.collect_schema()
    flat_names = [name for name in reports.attributes if not report_schema[name].is_nested()]
    for name in filter(flat_names.__contains__, readers):
        add_columns(name, readers[name])
    for name, headers in _TEXT_HEADERS.items():
        keys = set(map(normalize_header, headers.split()))
        if header := next((h for h in flat_names if normalize_header(h) in keys), None):
            columns.append(parse_text(reports.reports.select(header).collect()[header]).alias(name))

    drug_ranks, event_ranks = _rank_names(reports.tree.names), _rank_names(reports.terms.names)
    drugs = _limit_ingredients(drugs.with_columns(recode("drug", drug_ranks)), reports.raw_names)
    records = build_records(
        TokenSpace(len(drug_ranks), len(drug_ranks) + len(event_ranks)),
        pl.DataFrame(height=reports.row_count).with_columns(columns),
        drugs.lazy(),
        reports.events.select("report", recode("event", event_ranks)),
    )
    return records, messages


def _rank_names(names: Sequence[str]) -> Ints:
    """Number the names alphabetically, so that the order of the rows changes no token."""
    return (normalize_names(pl.Series(names, dtype=pl.String)).rank("ordinal") - 1).to_numpy()


def _limit_ingredients(drugs: pl.DataFrame, raw_names: pl.LazyFrame) -> pl.DataFrame:
    """Keep the first `MAX_PRODUCT_INGREDIENTS` of each product."""
    sizes = raw_names.select(pl.col("ingredients").list.len()).collect().to_series()
    if not (is_long := sizes > MAX_PRODUCT_INGREDIENTS).any():
        return drugs
    products = drugs.filter(recode("raw_code", is_long) > 0).group_by("raw_code")
    limits = products.agg(pl.col("drug").unique().bottom_k(MAX_PRODUCT_INGREDIENTS).max())
    lookup = np.full(len(sizes), 2**32 - 1, np.uint32)
    lookup[limits["raw_code"].to_numpy()] = limits["drug"].to_numpy()
    return drugs.filter(pl.col("drug") <= recode("raw_code", lookup))
