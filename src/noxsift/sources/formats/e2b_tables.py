"""Decodes the text tables of `SafetyReportCollector` into the store's columns."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from noxsift.core.messages import Message, make_info, make_warning
from noxsift.reports.roles import standardize_roles
from noxsift.sources.formats import e2b_codes as codes
from noxsift.sources.formats import fields
from noxsift.sources.formats.e2b_records import SafetyReportCollector
from noxsift.sources.reader import ParsedTables
from noxsift.store.dates import list_padded_dates
from noxsift.vocabulary.events.meddra import CODE_PATTERN

FDA_SENDERS = frozenset({"FDA CDER", "FDA-Public Use"})
"""The sender of FDA's public messages, and that of each report in them."""

# ICH's form of a case number: country, organisation and number.
_ICH_NUMBER = r"^[A-Z]{2}-.+-.*[1-9]"
_DIGITS_PER_DATE_FORMAT = {"602": 4, "610": 6}
_MIN_AGE_IN_YEARS = 2
"""A younger age is computed in days."""
_MAX_DELAY_MINUTES = 2**19 - 1
"""About a year. With it, a rank stays below `VERSION_RANK_OFFSET`."""


def build_tables(collector: SafetyReportCollector, agency: str) -> ParsedTables:
    """Decode the collected reports, and count every value that cannot be decoded."""
    tables = collector.collect_tables()
    reports, drugs, events, other_numbers = tables.values()
    parsed = ParsedTables(
        agency,
        deleted_ids=reports.filter(casenullification="1")["safetyreportid"],
        malformed_lines=[line for log in collector.logs for line in log.lines],
        unparsed_counts=collector.unparsed_counts,
        is_unpadded=True,
    )
    parsed.events = _build_events(parsed, events)
    parsed.drugs = _build_drugs(parsed, drugs)
    parsed.reports = _build_reports(parsed, reports)
    if agency == "faers":
        _remove_padding(parsed)
    else:
        parsed.links = _build_links(reports, other_numbers)
        parsed.messages += _describe_ties(parsed.reports) + _describe_indication_codes(parsed)
    parsed.reports = parsed.reports.sort("updated", maintain_order=True)
    if latest := parsed.reports.select(pl.col("updated").max()).item():
        parsed.period = f"{latest.year}q{(latest.month + 2) // 3}"
        parsed.recency = f"{parsed.period} {latest}"
    return parsed


def _parse_cells(parsed: ParsedTables, name: str, cells: pl.Series, value: pl.Expr) -> pl.Series:
    """Evaluate `value` on `cells` as the column `name`, and count the cells that give null."""
    values = cells.to_frame().select(value.alias(name)).to_series()
    parsed.count_unparsed(name, cells, values)
    return values


def _decode_cells(
    parsed: ParsedTables, name: str, cells: pl.Series, values: Mapping[str, Any]
) -> pl.Series:
    """Map `cells` to the column `name`. A code that `values` maps to None is not unparsed."""
    dtype = pl.Boolean if values is codes.FLAGS else pl.String
    # An export may have a file per case, most of whose columns are empty.
    if not cells.count():
        return pl.Series(name, dtype=dtype).clear(len(cells))
    parsed.count_unparsed(name, cells, cells.set(~cells.is_in(list(values)), None))
    return cells.replace_strict(values, default=None, return_dtype=dtype).alias(name)


def _parse_numbers(parsed: ParsedTables, name: str, cells: pl.Series) -> pl.Series:
    number = fields.parse_float(cells.name)
    return _parse_cells(parsed, name, cells, pl.when(number.is_finite()).then(number))


def _truncate_date(tag: str) -> pl.Expr:
    """Drop the digits beyond the precision that the format code states."""
    length = fields.map_codes(f"{tag}format", _DIGITS_PER_DATE_FORMAT, pl.Int64)
    return pl.coalesce(pl.col(tag).str.head(length), tag)


def _build_events(parsed: ParsedTables, rows: pl.DataFrame) -> pl.DataFrame:
    terms = pl.col("reactionmeddrapt"), pl.col("reactionmeddrallt")
    is_verbatim = pl.coalesce(terms).is_null() & pl.col("primarysourcereaction").is_not_null()
    if count := rows.select(is_verbatim.sum()).item():
        text = t"Counted {count:count reaction} without a MedDRA term in the reporter's own words."
        parsed.messages.append(make_warning("reactions_uncoded", text))
    return rows.select(
        "id",
        _decode_cells(parsed, "event_outcome", rows["reactionoutcome"], codes.EVENT_OUTCOMES),
        text=pl.coalesce(*terms, "primarysourcereaction"),
        meddra_code=pl.coalesce(term.str.extract(CODE_PATTERN, 0) for term in terms).cast(int),
        onset_date_text=_truncate_date("reactionstartdate"),
    )


def _build_drugs(parsed: ParsedTables, rows: pl.DataFrame) -> pl.DataFrame:
    roles = standardize_roles(rows["drugcharacterization"])
    parsed.count_unparsed("role", rows["drugcharacterization"], roles)
    # Only FDA uses the free-text field `drugadditional` for the dechallenge.
    notes = rows["drugadditional"]
    dechallenges = notes if parsed.agency == "faers" else notes.clear(rows.height)
    interval_unit = pl.col("drugintervaldosagedefinition").replace(codes.UNITS)
    interval = pl.concat_str("drugintervaldosageunitnumb", interval_unit, separator=" ")
    frequency = pl.format("{} per {}", pl.col("drugseparatedosagenumb").fill_null("1"), interval)
    schedule = interval_unit.str.extract(r"^\{(cyclical|as ?necessary|total)\}$")
    return rows.select(
        "id",
        "stated",
        _decode_cells(parsed, "action", rows["actiondrug"], codes.ACTIONS),
        _decode_cells(parsed, "dechallenge", dechallenges, codes.CHALLENGES),
        _decode_cells(parsed, "rechallenge", rows["drugrecurreadministration"], codes.CHALLENGES),
        _parse_numbers(parsed, "dose_amount", rows["drugstructuredosagenumb"]),
        raw_name="medicinalproduct",
        role=roles,
        indication="drugindication",
        route=pl.col("drugadministrationroute").replace(codes.ROUTES),
        start_date_text=_truncate_date("drugstartdate"),
        end_date_text=_truncate_date("drugenddate"),
        dose="drugdosagetext",
        dose_unit=pl.col("drugstructuredosageunit").replace(codes.UNITS),
        dose_frequency=pl.coalesce(schedule.replace("asnecessary", "as necessary"), frequency),
    )


def _build_reports(parsed: ParsedTables, rows: pl.DataFrame) -> pl.DataFrame:
    is_faers = parsed.agency == "faers"
    tags = {name: tag for name, (tag, _) in codes.SERIOUSNESS_CRITERIA.items()}
    # A number without a digit is a placeholder. One without a letter is unique to its sender only.
    numbers = [
        pl.when(pl.col(tag).str.contains("[1-9]")).then(tag)
        for tag in ("companynumb", "authoritynumb")
    ]
    worldwide = pl.coalesce(pl.when(n.str.contains(r"\p{L}")).then(n) for n in numbers)
    legacy_isr = pl.col("safetyreportid").str.extract(r"^(\d{7})-[\dX]$").cast(pl.Int64)
    version = pl.col("safetyreportversion").cast(pl.UInt32, strict=False)
    priorities = rows["fulfillexpeditecriteria"]
    return rows.select(
        "id",
        "literature",
        *_build_ages(parsed, rows),
        *(
            _parse_cells(parsed, name, rows[tag], fields.parse_compact_date(tag))
            for name, tag in (("date", "receivedate"), ("updated", "receiptdate"))
        ),
        *(
            _decode_cells(parsed, name, rows[tag], codes.FLAGS).fill_null(False)
            for name, tag in tags.items()
        ),
        _parse_cells(parsed, "version", rows["safetyreportversion"], version),
        _parse_numbers(parsed, "weight", rows["patientweight"]),
        _decode_cells(parsed, "serious", rows["serious"], codes.FLAGS),
        _decode_cells(parsed, "intervention", rows["requiredintervention"], codes.FLAGS),
        _decode_cells(parsed, "sex", rows["patientsex"], codes.SEXES),
        _decode_cells(parsed, "age_group", rows["patientagegroup"], codes.AGE_GROUPS),
        _decode_cells(parsed, "reporter", rows["qualification"], codes.QUALIFICATIONS),
        _decode_cells(parsed, "report_source", rows["reporttype"], codes.REPORT_TYPES),
        report_type=_decode_cells(parsed, "report_type", priorities, codes.FDA_REPORT_TYPES)
        if is_faers
        else None,
        report_id="safetyreportid",
        rank=legacy_isr if is_faers else _compute_rank(),
        event_date_text="event_date",
        country="occurcountry",
        reporter_country=pl.coalesce("reportercountry", "primarysourcecountry"),
        manufacturer_number=numbers[0],
        authority_number=numbers[1],
        worldwide_number=None if is_faers else worldwide,
        sender=pl.when(~pl.col("sender").is_in(FDA_SENDERS)).then("sender"),
    )


def _compute_rank() -> pl.Expr:
    """Order the versions of one day by their time of day, and then by their transmission.

    An amendment keeps the date of the most recent information, and is only transmitted later.
    """

    def parse_minute(tag: str) -> pl.Expr:
        digits = pl.col(tag).str.extract(r"^\d{8,12}", 0).str.pad_end(12, "0")
        return digits.str.to_datetime("%Y%m%d%H%M", strict=False)

    received = parse_minute("receiptdate")
    minute = (received - received.dt.truncate("1d")).dt.total_minutes().fill_null(0)
    delay = (parse_minute("transmissiondate") - received).dt.total_minutes().fill_null(0)
    return minute * (_MAX_DELAY_MINUTES + 1) + delay.clip(0, _MAX_DELAY_MINUTES)


def _build_ages(parsed: ParsedTables, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the age columns: the stated age or, if that is not exact, the age at the onset."""
    unit = pl.col("patientonsetageunit").str.to_lowercase()
    unit = unit.replace_strict(codes.AGE_UNITS, default=None, return_dtype=pl.String)
    stated = rows.select(fields.build_age_columns(fields.parse_float("patientonsetage"), unit))
    parsed.count_unparsed(
        "age", rows["patientonsetage"], stated["age"].fill_null(stated["age_lower"])
    )
    if not (cells := rows["patientbirthdate"]).count():
        return stated
    births = _parse_cells(parsed, "birth_date", cells, fields.parse_date_digits(cells.name))
    onsets = parsed.events.group_by("id").agg(fields.parse_date_digits("onset_date_text").min())
    onset = fields.look_up_values(rows["id"], *onsets).alias("onset")
    computed = _compute_ages(pl.DataFrame([births, onset]))
    has_band = stated["age_lower"].is_not_null()
    is_computed = stated["age"].is_null() & (computed["age"].is_not_null() | ~has_band)
    ages = pl.DataFrame(new.zip_with(is_computed, stated[new.name]) for new in computed)
    if count := int(
        (births.is_not_null() & ages["age"].is_null() & ages["age_lower"].is_null()).sum()
    ):
        text = (
            t"No age was computed for {count:count report} with a date of birth but without a "
            t"later date of a reaction."
        )
        parsed.messages.append(make_info("birth_dates_unused", text, shareable=True))
    return ages


def _compute_ages(dates: pl.DataFrame) -> pl.DataFrame:
    """Return the age columns from `birth_date` and `onset`. Partial dates may give a band."""

    def compute_years(birth_padding: str, onset_padding: str) -> pl.Expr:
        birth, onset = (
            (pl.col(name) + pl.lit(padding).str.slice(pl.col(name).str.len_bytes() - 4)).cast(int)
            for name, padding in (("birth_date", birth_padding), ("onset", onset_padding))
        )
        return ((onset - birth) // 10_000).cast(pl.Float64)

    lowest, highest = compute_years("1231", "0101").clip(0), compute_years("0101", "1231")
    days = fields.parse_compact_date("onset") - fields.parse_compact_date("birth_date")
    is_years = (lowest == highest) & (lowest >= _MIN_AGE_IN_YEARS)
    number = pl.when(is_years).then(lowest).when(highest >= 0).then(days.dt.total_days())
    unit = pl.when(is_years).then(pl.lit("YR")).otherwise(pl.lit("DY"))
    is_band = number.is_null() & (highest >= 0)
    return dates.select(
        *fields.build_age_columns(number, unit)[:2],
        age_lower=pl.when(is_band).then(lowest),
        age_upper=pl.when(is_band).then(highest + 1),
    )


def _remove_padding(parsed: ParsedTables) -> None:
    """Apply the padding rule of each report's own quarter, since one file may span years."""
    date = pl.coalesce("updated", "date")
    quarter = pl.format("{}q{}", date.dt.year(), date.dt.quarter()).fill_null("")
    reports = parsed.reports.select("id", quarter=quarter)
    padded = {name: list_padded_dates("faers", name) for name in reports["quarter"].unique()}

    def remove_padding(name: str) -> pl.Expr:
        quarters = [quarter for quarter, names in padded.items() if name in names]
        ids = reports.filter(pl.col("quarter").is_in(quarters))["id"]
        text = pl.col(f"{name}_text")
        known_digits = text.str.replace(r"^(\d{4})0101$|^(\d{6})01$", "${1}${2}")
        return pl.when(pl.col("id").is_in(ids.implode())).then(known_digits).otherwise(text)

    parsed.reports = parsed.reports.with_columns(remove_padding("event_date"))
    parsed.drugs = parsed.drugs.with_columns(map(remove_padding, ("start_date", "end_date")))


def _build_links(reports: pl.DataFrame, other_numbers: pl.DataFrame) -> pl.DataFrame:
    """Pair each case with its other numbers. Those of another form may name a lawsuit or study."""
    own_numbers = reports.unpivot(["companynumb", "authoritynumb"], index="id", value_name="number")
    return (
        pl.concat([own_numbers.select("id", "number"), other_numbers])
        .filter(pl.col("number").str.contains(_ICH_NUMBER))
        .join(reports.select("id", "safetyreportid"), on="id", maintain_order="left")
        .select("safetyreportid", "number")
        .filter(pl.col("safetyreportid") != pl.col("number"))
    )


def _describe_ties(reports: pl.DataFrame) -> list[Message]:
    order = ["version", "updated", "rank"]
    versions = reports.group_by("report_id", *order).len().sort(order)
    if not (count := versions.unique("report_id", keep="last").filter(pl.col("len") > 1).height):
        return []
    text = (
        t"The dates do not show which version of {count:count case} is the latest, so the last one "
        t"counts, in the order of the files' names."
    )
    return [make_warning("versions_tied", text, shareable=True)]


def _describe_indication_codes(parsed: ParsedTables) -> list[Message]:
    """Where reactions are codes too, every result says so, and this message is not needed."""
    indications, terms = parsed.drugs["indication"], parsed.events["text"]
    if not indications.str.contains(CODE_PATTERN).any() or terms.str.contains(CODE_PATTERN).any():
        return []
    text = t"Indications are MedDRA codes, which only a MedDRA directory in [[event_groups]] names."
    return [make_info("indications_coded", text, shareable=True)]
