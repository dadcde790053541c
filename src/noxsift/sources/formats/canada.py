"""The Canada Vigilance extract: quoted fields, `$` as the delimiter, and no headers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import override

import polars as pl

from noxsift.reports.roles import standardize_roles
from noxsift.sources.files import SourceFile
from noxsift.sources.formats import fields
from noxsift.sources.formats.quoted import read_quoted_table
from noxsift.sources.reader import ParsedTables, Reader, SourceFileSet

_OUTCOME_COLUMNS = {
    "death": 28,
    "disability": 29,
    "congenital_anomaly": 30,
    "life_threatening": 31,
    "hospitalised": 32,
    "other_serious": 33,
}
_REPORT_COLUMNS = {"id": 0, "report_no": 1, "version": 2, "updated": 3, "date": 4, "report_type": 7}
_REPORT_COLUMNS |= {"sex": 10, "age": 13, "outcome": 17, "weight": 19, "weight_unit": 20}
_REPORT_COLUMNS |= {"mah_no": 5, "stated_age": 12, "age_unit": 14, "serious": 25, "reporter": 34}
_REPORT_COLUMNS |= {"report_source": 37, "authority_number": 40, "company_number": 41}
_DRUG_COLUMNS = {"drug": 0, "id": 1, "product": 2, "raw_name": 3, "role": 4, "route": 6}
_DRUG_COLUMNS |= {"dose_amount": 8, "dose_unit": 9, "dose_frequency": 15}
# Each table's field count, and the indices of the columns that are read.
_TABLE_LAYOUTS = {
    "reports": (42, _REPORT_COLUMNS | _OUTCOME_COLUMNS),
    "report_drug": (22, _DRUG_COLUMNS),
    "reactions": (10, {"id": 1, "text": 5}),
    "report_drug_indication": (6, {"drug": 0, "id": 1, "indication": 4}),
    "drug_product_ingredients": (5, {"id": 1, "stated": 4}),
    "report_links": (5, {"id": 1, "kind": 2, "report_no": 4}),
}
_OPTIONAL_TABLE_CONTENTS = {
    "reports": "dates, ages or other details",
    "report_drug_indication": "indications",
    "drug_product_ingredients": "stated ingredients",
    "report_links": "known duplicates",
}
_KILOGRAMS_PER_UNIT = {"Kilogram": 1.0, "Pound": 0.45359237, "Gram": 0.001, "Ounce": 0.028349523}
_AGE_UNIT_CODES = {"Decade": "DEC", "Years": "YR", "Months": "MON", "Weeks": "WK", "Days": "DY"}
_AGE_UNIT_CODES |= {"Hours": "HR", "Minutes": "MIN", "Seconds": "SEC"}
_FIRST_YEAR = 1965


class CanadaReader(Reader):
    """One file set per directory of tables."""

    name = "Canada Vigilance"
    agency = "canada"
    is_public = True

    @override
    def find_file_sets(self, files: Sequence[SourceFile]) -> Iterator[SourceFileSet]:
        directories = defaultdict[str, list[tuple[str, SourceFile]]](list)
        for file in files:
            if (table := file.name.lower().removesuffix(".txt")) in _TABLE_LAYOUTS:
                directories[file.relative_path.rpartition("/")[0]].append((table, file))
        for tables in directories.values():
            file_set = SourceFileSet.from_tables(self, "Canada Vigilance", tables)
            yield file_set.require_tables(report_drug="drugs", reactions="events")

    @override
    def parse_file_set(self, file_set: SourceFileSet) -> ParsedTables:
        parsed, tables = ParsedTables(self.agency), {}
        for name, file in file_set.files.items():
            field_count, columns = _TABLE_LAYOUTS[name]
            tables[name], malformed_lines = read_quoted_table(
                file,
                columns,
                field_count=field_count,
                delimiter="$",
                has_header=False,
                split_fallback=_split_at_quotes,
            )
            parsed.malformed_lines += malformed_lines
        parsed.messages = [
            file_set.describe_missing_table(name, contents)
            for name, contents in _OPTIONAL_TABLE_CONTENTS.items()
            if name not in tables
        ]
        file_set.require_rows(tables, "reports", "report_drug", "reactions")
        parsed.events, parsed.drugs = tables["reactions"], _build_drugs(parsed, tables)
        if (rows := tables.get("reports")) is None:
            ids = pl.concat([parsed.drugs["id"], parsed.events["id"]]).unique(maintain_order=True)
            parsed.reports = ids.to_frame().with_columns(report_id="id")
            return parsed
        parsed.reports = _build_reports(parsed, rows)
        file_name = file_set.files["reports"].display_name
        fields.validate_dates(rows["updated"], parsed.reports["updated"], file_name, "29-JUL-91")
        parsed.period = parsed.recency = str(parsed.reports["updated"].max() or "")
        if "report_links" in tables:
            links = parsed.drop_orphans("link", tables["report_links"], rows, "id")
            parsed.links = _build_duplicate_links(links, rows)
        return parsed


def _split_at_quotes(line: str) -> list[str]:
    """Every field is quoted, so `"$"` separates them even if an inner quote is not escaped."""
    if not (line.startswith('"') and line.endswith('"')):
        return []
    return [field.replace('\\"', '"') for field in line[1:-1].split('"$"')]


def _build_reports(parsed: ParsedTables, rows: pl.DataFrame) -> pl.DataFrame:
    is_serious = (
        pl.col("serious")
        .str.strip_chars_start("0")
        .replace_strict({"1": True, "2": False}, default=None)
    )
    # The seriousness flag for death is often empty where the outcome is fatal.
    is_fatal = pl.col("outcome").str.to_lowercase().is_in(["fatal", "death"]).fill_null(False)
    outcomes = {name: (pl.col(name) == "1").fill_null(False) for name in _OUTCOME_COLUMNS}
    outcomes["death"] |= is_fatal
    kilograms_per_unit = fields.map_codes("weight_unit", _KILOGRAMS_PER_UNIT, pl.Float64)
    age_unit = fields.map_codes("age_unit", _AGE_UNIT_CODES, pl.String)
    age, *age_details = fields.build_age_columns(fields.parse_float("stated_age"), age_unit)
    reports = rows.select(
        *("id", "report_type", "sex", "outcome", "reporter", "report_source", "authority_number"),
        *age_details,
        report_id="id",
        version=fields.parse_integer("version").cast(pl.UInt32, strict=False),
        date=pl.coalesce(_parse_date("date"), _parse_date("updated")),
        updated=_parse_date("updated"),
        age=pl.when(age_unit.ne_missing("DEC")).then(fields.parse_float("age").fill_null(age)),
        weight=fields.parse_float("weight") * kilograms_per_unit,
        country=pl.lit("CA"),
        manufacturer_number=pl.coalesce("mah_no", "company_number"),
        worldwide_number=pl.coalesce("company_number", "authority_number"),
        serious=is_serious | is_fatal,
        **outcomes,
    )
    for column in ("version", "date", "updated", "weight", "serious"):
        parsed.count_unparsed(column, rows[column], reports[column])
    ages = reports["age"].fill_null(reports["age_lower"])
    parsed.count_unparsed("age", rows["age"].fill_null(rows["stated_age"]), ages)
    return reports


def _parse_date(column: str) -> pl.Expr:
    """Parse dates such as 29-JUL-91, whose two-digit years start at `_FIRST_YEAR`."""
    groups = pl.col(column).str.extract_groups(r"^(\d\d?-[A-Za-z]{3}-)(\d\d)$").struct
    year = (groups[1].cast(pl.Int32) - _FIRST_YEAR % 100) % 100 + _FIRST_YEAR
    return (groups[0] + year.cast(pl.String)).str.to_date("%d-%b-%Y", strict=False)


def _build_duplicate_links(links: pl.DataFrame, reports: pl.DataFrame) -> pl.DataFrame:
    """A report that the extract lacks still links the reports that duplicate it."""
    report_number = pl.col("report_no").str.strip_chars_start("0")
    return (
        links.filter(pl.col("kind").str.to_lowercase() == "duplicate")
        .with_columns(report_number)
        .join(reports.select(report_number, other_id="id"), on="report_no", how="left")
        .select("id", pl.coalesce("other_id", "number " + pl.col("report_no")))
        .drop_nulls()
        .sort("id", "other_id")
    )


def _build_drugs(parsed: ParsedTables, tables: dict[str, pl.DataFrame]) -> pl.DataFrame:
    rows = tables["report_drug"]
    drugs = rows.with_columns(
        fields.parse_float("dose_amount"),
        role=standardize_roles(rows["role"]),
        dose=pl.col("dose_amount") + (" " + pl.col("dose_unit")).fill_null(""),
    )
    for column in ("role", "dose_amount"):
        parsed.count_unparsed(column, rows[column], drugs[column])
    if (indications := tables.get("report_drug_indication")) is not None:
        indications = parsed.drop_orphans("indication", indications, drugs, "drug").drop_nulls()
        indications = fields.join_distinct_values(indications, "indication", "drug")
        drugs = drugs.join(indications, on="drug", how="left", maintain_order="left")
    if (ingredients := tables.get("drug_product_ingredients")) is not None:
        stated = pl.col("stated").unique().sort().str.join("\\")
        products = ingredients.drop_nulls().group_by(product="id").agg(stated)
        drugs = drugs.join(products, on="product", how="left", maintain_order="left")
    return drugs
