"""VAERS: three comma-separated files per year."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import override

import polars as pl

from noxsift.core.errors import InputError
from noxsift.reports.roles import ROLE_DTYPE
from noxsift.sources.files import SourceFile
from noxsift.sources.formats.fields import (
    add_missing_columns,
    parse_float,
    strip_placeholders,
    validate_dates,
)
from noxsift.sources.formats.quoted import iter_lines, read_quoted_table
from noxsift.sources.reader import ParsedTables, Reader, SourceFileSet

_FILE_NAME = re.compile(r"(.*?)[ _-]?vaers[ _-]?(data|vax|symptoms)(?: ?\(\d+\))?\.csv", re.I)
_SYMPTOM_COLUMNS = [f"SYMPTOM{number}" for number in range(1, 6)]
_OUTCOME_COLUMNS = {
    "death": ["DIED"],
    "life_threatening": ["L_THREAT"],
    "hospitalised": ["HOSPITAL", "X_STAY"],
    "disability": ["DISABLE"],
    "congenital_anomaly": ["BIRTH_DEFECT"],
}
_FLAG_COLUMNS = [column for columns in _OUTCOME_COLUMNS.values() for column in columns]
_DETAIL_COLUMNS = ["RECVDATE", "STATE", "AGE_YRS", "SEX", "RECOVD", "VAX_DATE", "ONSET_DATE"]
_DETAIL_COLUMNS += ["SPLTTYPE"]
# Each table's required and optional columns, besides VAERS_ID.
_TABLE_COLUMNS = {
    "VAERSVAX": (["VAX_NAME"], ["VAX_TYPE", "VAX_ROUTE", "VAX_DOSE_SERIES"]),
    "VAERSSYMPTOMS": (_SYMPTOM_COLUMNS[:1], _SYMPTOM_COLUMNS[1:]),
    "VAERSDATA": ([], [*_DETAIL_COLUMNS, *_FLAG_COLUMNS, "ORDER"]),
}
_PARSED_COLUMNS = {
    "date": "RECVDATE",
    "event_date": "ONSET_DATE",
    "start_date": "VAX_DATE",
    "age": "AGE_YRS",
}
_RECOVERY_CODES = {"Y": "Recovered/resolved", "N": "Not recovered/not resolved"}


class VaersReader(Reader):
    """One file set per year."""

    name = "VAERS"
    agency = "vaers"
    is_public = True

    @override
    def find_file_sets(self, files: Sequence[SourceFile]) -> Iterator[SourceFileSet]:
        years = defaultdict[str, list[tuple[str, SourceFile]]](list)
        for file in files:
            if match := _FILE_NAME.fullmatch(file.name):
                years[match[1].lower()].append((f"VAERS{match[2].upper()}", file))
        for year, tables in years.items():
            file_set = SourceFileSet.from_tables(self, f"VAERS {year}".strip(), tables, year)
            yield file_set.require_tables(VAERSVAX="vaccines", VAERSSYMPTOMS="events")

    @override
    def parse_file_set(self, file_set: SourceFileSet) -> ParsedTables:
        parsed = ParsedTables(self.agency, period=file_set.period)
        tables = {
            name: _read_table(parsed, file_set.files[name], *columns)
            for name, columns in _TABLE_COLUMNS.items()
            if name in file_set.files
        }
        vaccines, symptoms = tables["VAERSVAX"], tables["VAERSSYMPTOMS"]
        if (data := tables.get("VAERSDATA")) is not None:
            dates = data.select(_parse_date("RECVDATE")).to_series()
            file_name = file_set.files["VAERSDATA"].display_name
            validate_dates(data["RECVDATE"], dates, file_name, "12/31/1999")
            parsed.reports = _build_reports(parsed, data)
            start_dates = parsed.reports.select("id", "start_date")
            vaccines = vaccines.join(start_dates, on="id", how="left", maintain_order="left")
            parsed.recency = str(parsed.reports["date"].max() or "")
        else:
            ids = pl.concat(rows.select("id", "report_id") for rows in (vaccines, symptoms))
            parsed.reports = ids.unique("id", maintain_order=True)
            contents = "dates, ages or outcomes"
            parsed.messages.append(file_set.describe_missing_table("VAERSDATA", contents))
        file_set.require_rows(tables, *tables)
        parsed.drugs = vaccines.rename(
            {"VAX_NAME": "raw_name", "VAX_TYPE": "parent", "VAX_ROUTE": "route"}
        ).with_columns(
            pl.coalesce("raw_name", "parent"),
            role=pl.lit("suspect", ROLE_DTYPE),
            dose=strip_placeholders("VAX_DOSE_SERIES") + " in the series",
        )
        symptom_lists = symptoms.select("id", text=pl.concat_list(_SYMPTOM_COLUMNS))
        parsed.events = symptom_lists.explode("text").drop_nulls()
        return parsed


def _read_table(
    parsed: ParsedTables, file: SourceFile, required: list[str], optional: list[str]
) -> pl.DataFrame:
    """Read `file`, and add its malformed lines to `parsed`."""
    with closing(iter_lines(file)) as lines:
        header = [name.strip('" \t\r\n').upper() for name in next(lines, "").split(",")]
    if missing := [column for column in ["VAERS_ID", *required] if column not in header]:
        raise InputError(
            "agency_columns_missing",
            t"{file.display_name}, line 1: the header has no {missing:list}. Import the file as "
            t"VAERS published it, with its header first and commas between the fields.",
        )
    columns = {"id": header.index("VAERS_ID")}
    columns |= {name: header.index(name) for name in required + optional if name in header}
    rows, malformed_lines = read_quoted_table(
        file, columns, field_count=len(header), delimiter=",", has_header=True
    )
    parsed.malformed_lines += malformed_lines
    # Ids have leading zeros in some files and not in others.
    return add_missing_columns(rows, optional).with_columns(
        report_id="id", id=pl.col("id").str.strip_chars_start("0")
    )


def _build_reports(parsed: ParsedTables, data: pl.DataFrame) -> pl.DataFrame:
    """Merge the reports of each case: any of them may record an outcome, such as death."""
    outcomes = {
        name: pl.any_horizontal(pl.col(columns).str.to_uppercase() == "Y").any()
        for name, columns in _OUTCOME_COLUMNS.items()
    }
    cases = (
        data.sort(parse_float("ORDER"), maintain_order=True)
        .group_by("id", maintain_order=True)
        .agg(pl.col("report_id", *_DETAIL_COLUMNS).drop_nulls().first(), **outcomes)
        # A spreadsheet in a European locale saves 0.5 as 0,5.
        .with_columns(pl.col("AGE_YRS").str.replace(",", "."))
    )
    # FR stands for foreign, and foreign reports also have a NonDomestic file.
    is_foreign = (pl.col("STATE") == "FR").fill_null(False) | ("domestic" in parsed.period)
    is_fraction = parse_float("AGE_YRS") % 1 > 0
    reports = cases.select(
        "id",
        "report_id",
        *outcomes,
        date=_parse_date("RECVDATE"),
        event_date=_parse_date("ONSET_DATE"),
        start_date=_parse_date("VAX_DATE"),
        age=parse_float("AGE_YRS"),
        age_precision=pl.when(is_fraction).then(pl.lit("month")).otherwise(pl.lit("year")),
        manufacturer_number="SPLTTYPE",
        sex="SEX",
        country=pl.when(~is_foreign).then(pl.lit("US")),
        state=pl.when(~is_foreign).then(pl.col("STATE").str.to_uppercase()),
        serious=pl.any_horizontal(list(outcomes)),
        outcome=pl.col("RECOVD").replace_strict(_RECOVERY_CODES, default=None),
    )
    for column, source in _PARSED_COLUMNS.items():
        parsed.count_unparsed(column, cases[source], reports[column])
    return reports


def _parse_date(column: str) -> pl.Expr:
    date = pl.col(column).str.to_date("%m/%d/%Y", strict=False)
    return pl.when(date.dt.year() >= 1900).then(date)
