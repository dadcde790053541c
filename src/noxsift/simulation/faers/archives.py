"""Writes simulated FAERS archives, with the layouts, sizes and row widths of the real ones."""

import io
import zipfile
from bisect import bisect
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noxsift.core.columns import Column, index_columns
from noxsift.core.errors import InputError
from noxsift.core.messages import make_info
from noxsift.core.parallel import map_threads
from noxsift.core.progress import track_progress
from noxsift.core.result import ResultData
from noxsift.io.atomic import open_transaction, write_atomically
from noxsift.io.writers import write_json, write_table
from noxsift.simulation.faers.cases import (
    QuarterSchedule,
    SimulatedQuarter,
    build_truth_table,
    plan_all_copies,
    simulate_quarter,
)
from noxsift.simulation.faers.names import NameCatalog, generate_words
from noxsift.simulation.faers.patients import ADDED_RISK, TRUE_EFFECTS
from noxsift.simulation.faers.settings import FaersSettings
from noxsift.sources.quarters import (
    FIRST_FAERS_QUARTER,
    FIRST_QUARTER,
    format_archive_name,
    format_quarter,
    parse_quarter,
)
from noxsift.store.dates import list_padded_dates

_DEFAULT_QUARTER_REPORTS = 420_000
_MAX_QUARTER_REPORTS = 2_000_000
_FIRST_QUARTER_WITH_INGREDIENTS = 2014 * 4 + 2
_MEMBER_TIMESTAMP = (1980, 1, 1, 0, 0, 0)
"""Makes archives reproducible, and distinguishes them from FDA's."""
_LEGACY_HEADERS = {
    "DEMO": "isr case i_f_cod foll_seq image event_dt mfr_dt fda_dt rept_cod mfr_num mfr_sndr age "
    "age_cod gndr_cod e_sub wt wt_cod rept_dt occp_cod death_dt to_mfr confid reporter_country",
    "DRUG": "isr drug_seq role_cod drugname val_vbm route dose_vbm dechal rechal lot_num exp_dt "
    "nda_num",
    "REAC": "isr pt",
    "INDI": "isr drug_seq indi_pt",
    "THER": "isr drug_seq start_dt end_dt dur dur_cod",
    "OUTC": "isr outc_cod",
    "RPSR": "isr rpsr_cod",
}
_CURRENT_HEADERS = {
    "DEMO": "caseversion i_f_code event_dt mfr_dt init_fda_dt fda_dt rept_cod auth_num mfr_num "
    "mfr_sndr lit_ref age age_cod age_grp sex e_sub wt wt_cod rept_dt to_mfr occp_cod "
    "reporter_country occr_country",
    "DRUG": "drug_seq role_cod drugname prod_ai val_vbm route dose_vbm cum_dose_chr cum_dose_unit "
    "dechal rechal lot_num exp_dt nda_num dose_amt dose_unit dose_form dose_freq",
    "REAC": "pt drug_rec_act",
    "INDI": "indi_drug_seq indi_pt",
    "THER": "dsg_drug_seq start_dt end_dt dur dur_cod",
    "OUTC": "outc_cod",
    "RPSR": "rpsr_cod",
}
_COLUMNS_ADDED_IN_2014 = ("auth_num", "lit_ref", "age_grp", "prod_ai", "drug_rec_act")
_COLUMN_ALIASES = {"isr": "primaryid", "case": "caseid", "gndr_cod": "sex", "i_f_cod": "i_f_code"}
_COLUMN_ALIASES |= {"indi_drug_seq": "drug_seq", "dsg_drug_seq": "drug_seq"}
_ROUTES = (None, "Unknown", "Oral", "Subcutaneous", "Intravenous (not otherwise specified)")

ARCHIVE_COLUMNS = index_columns(
    Column("file", "text", "File", "The archive's name."),
    Column("reports", "count", "Reports", "Its reports, including revisions and duplicates."),
    Column("drug_rows", "integer", "Drug rows", "Rows of drugs."),
    Column("event_rows", "integer", "Event rows", "Rows of adverse events."),
    Column("bytes", "integer", "Bytes", "The archive's size."),
)


def simulate_faers(settings: FaersSettings) -> ResultData:
    """Write the archives and their truth file."""
    schedule, out = _build_schedule(settings), settings.out.expanduser()
    paths = [out / format_archive_name(quarter) for quarter in schedule.quarters]
    truth_path = out / "truth.json"
    if out.suffix.lower() == ".zip":
        if (count := len(paths)) > 1:
            text = t"{count} quarters do not fit in {out.name}. Name a directory with [[out]]."
            raise InputError("several_quarters_in_one_file", text)
        paths, truth_path = [out], out.with_suffix(".truth.json")
    for path in paths:
        if path.exists() and not (truth_path.exists() and _is_simulated(path)):
            text = t"{path} exists, and may be FDA's own. Choose another [[out]]."
            raise InputError("output_exists", text)
    catalog, plans = NameCatalog.generate(), plan_all_copies(schedule, settings.duplicate_rate)
    # Without their truth file, archives could be mistaken for FDA's, so all appear together.
    with open_transaction(), ExitStack() as stack:
        advance = stack.enter_context(track_progress("Simulating", len(paths)))
        temporary_paths = [stack.enter_context(write_atomically(path)) for path in paths]

        def write_quarter(index: int) -> dict[str, Any]:
            rng = np.random.default_rng([schedule.seed, index])
            data = simulate_quarter(schedule, index, plans, rng)
            summary = _write_archive(data, schedule, index, catalog, temporary_paths[index], rng)
            advance()
            cases = data.reports.filter(version=1).select("case", "kind", "original", "is_copy")
            return {"file": paths[index].name, "cases": cases, "deleted": data.deleted, **summary}

        rows = map_threads(write_quarter, range(len(paths)), min(settings.threads or 2, 4))
        deleted = [case for row in rows for case in row.pop("deleted")]
        cases = pl.concat(row.pop("cases") for row in rows)
        truth = build_truth_table(cases.filter(~pl.col("case").is_in(deleted)))
        counts = {
            "reports": settings.reports,
            "cases": cases.height,
            "cases_after_deletions": truth.height,
            "cases_after_duplicates": truth.filter(episode=pl.col("report_id")).height,
        }
        write_json(truth_path, counts | {"effects": _list_effects(catalog), "deleted": deleted})
        write_table(truth_path.with_suffix(".parquet"), truth)
    text = t"All names and reports are invented. The true counts and effects are in {truth_path}."
    return ResultData(
        f"Simulated archives in {out}",
        pl.DataFrame(rows),
        settings=settings.to_dict(),
        diagnostics=counts,
        messages=[make_info("simulated_data", text)],
        columns=ARCHIVE_COLUMNS,
    )


def _build_schedule(settings: FaersSettings) -> QuarterSchedule:
    count = settings.quarters or -(-settings.reports // _DEFAULT_QUARTER_REPORTS)
    last = parse_quarter(settings.to, "to", last=True)
    if last - count + 1 < FIRST_QUARTER or last >= 2100 * 4:
        text = t"{count} quarters up to {settings.to} are not within 2004 to 2099. Change [[to]]."
        raise InputError("period_out_of_range", text)
    if settings.reports > count * _MAX_QUARTER_REPORTS:
        text = t"A quarter holds at most {_MAX_QUARTER_REPORTS:,} reports. Raise [[quarters]]."
        raise InputError("too_few_quarters", text)
    report_counts = [(settings.reports + index) // count for index in range(count)]
    return QuarterSchedule(range(last - count + 1, last + 1), report_counts, settings.seed)


def _is_simulated(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return {member.date_time for member in archive.infolist()} == {_MEMBER_TIMESTAMP}
    return False


def _list_effects(catalog: NameCatalog) -> list[dict[str, Any]]:
    return [
        {
            "drugs": [catalog.ingredients[drug].lower() for drug in drugs],
            "event": catalog.terms[term],
            "added_risk": ADDED_RISK,
        }
        for term, drugs in TRUE_EFFECTS.items()
    ]


def _write_archive(
    data: SimulatedQuarter,
    schedule: QuarterSchedule,
    index: int,
    catalog: NameCatalog,
    path: Path,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Write `data` as quarter `index`, and return its counts."""
    quarter = schedule.quarters[index]
    is_legacy = quarter < FIRST_FAERS_QUARTER
    first_isr = 4_000_000 + sum(schedule.report_counts[:index]) if is_legacy else None
    tables = _build_tables(data, catalog, first_isr, rng)
    tables = _add_imprecision(tables, format_quarter(quarter), rng)
    suffix = format_quarter(quarter)[2:].upper()
    with zipfile.ZipFile(path, "w") as archive:

        def add_member(name: str, content: bytes) -> None:
            member = zipfile.ZipInfo(f"{name}{suffix}.txt", _MEMBER_TIMESTAMP)
            archive.writestr(member, content, zipfile.ZIP_DEFLATED, 2)

        for name, table in tables.items():
            add_member(f"ASCII/{name}", _format_table(table, _get_header(name, quarter), is_legacy))
        add_member("Deleted/DELETE", "\n".join([" ", *map(str, data.deleted), ""]).encode())
    return {
        "reports": tables["DEMO"].height,
        "drug_rows": tables["DRUG"].height,
        "event_rows": tables["REAC"].height,
        "bytes": path.stat().st_size,
    }


def _get_header(table: str, quarter: int) -> list[str]:
    if quarter < FIRST_FAERS_QUARTER:
        return _LEGACY_HEADERS[table].split()
    header = ["primaryid", "caseid", *_CURRENT_HEADERS[table].split()]
    if quarter >= _FIRST_QUARTER_WITH_INGREDIENTS:
        return header
    header = [name for name in header if name not in _COLUMNS_ADDED_IN_2014]
    return ["gndr_cod" if name == "sex" else name for name in header]


def _format_table(table: pl.DataFrame, header: list[str], is_legacy: bool) -> bytes:
    sources = [_COLUMN_ALIASES.get(name, name) for name in header]
    rows = table.select(
        (pl.col(source) if source in table.columns else pl.lit(None, pl.String)).alias(name)
        for name, source in zip(header, sources, strict=True)
    )
    buffer, header_line = io.BytesIO(), "$".join(header)
    buffer.write(f"{header_line.upper() if is_legacy else header_line}\r\n".encode())
    rows.write_csv(
        buffer,
        include_header=False,
        separator="$",
        quote_style="never",
        line_terminator="$\r\n" if is_legacy else "\r\n",
        date_format="%Y%m%d",
    )
    return buffer.getvalue()


def _build_tables(
    data: SimulatedQuarter, catalog: NameCatalog, first_isr: int | None, rng: np.random.Generator
) -> dict[str, pl.DataFrame]:
    """Return FDA's seven tables. `first_isr` is the first report number of a legacy quarter."""

    def sample_text(rows: pl.DataFrame, *choices: str | None) -> pl.Series:
        indices = rng.integers(0, len(choices), rows.height)
        return pl.Series(choices, dtype=pl.String).gather(indices)

    def sample_rows(rows: pl.DataFrame, proportion: float) -> pl.DataFrame:
        return rows.filter(pl.Series(rng.random(rows.height) < proportion))

    def decode_detail(divisor: int, *choices: str | None) -> pl.Series:
        return pl.Series(choices, dtype=pl.String).gather(rows["detail"] // divisor % len(choices))

    reports, rows = data.reports, data.drugs
    company = generate_words(reports["sender"].to_numpy(), 4)
    author = generate_words(reports["citation"].fill_null(0).to_numpy(), 5)
    terms = catalog.terms if first_isr is None else catalog.terms.str.to_uppercase()
    versioned_id = pl.concat_str("case", "version").cast(pl.Int64)
    citation = author + " et al. A case report and review of the literature. " * 3
    groups = {age: "I" if age < 2 else "CTAE"[bisect((12, 18, 65), age)] for age in range(101)}
    age_group = pl.col("age").cast(pl.Int64).replace_strict(groups, default=None)
    demographics = reports.with_columns(
        primaryid=versioned_id if first_isr is None else first_isr + pl.int_range(pl.len()),
        caseid="case",
        caseversion="version",
        i_f_code=pl.when(pl.col("version") > 1).then(pl.lit("F")).otherwise(pl.lit("I")),
        event_dt="onset",
        init_fda_dt="first",
        **dict.fromkeys(["mfr_dt", "fda_dt", "rept_dt"], "received"),
        rept_cod=sample_text(reports, "EXP", "EXP", "PER", "PER", "DIR"),
        mfr_num=pl.concat_str("country", company, "number", separator="-"),
        mfr_sndr=company + sample_text(reports, "", " PHARMACEUTICALS"),
        lit_ref=pl.concat_str(citation, "citation"),
        age_grp=pl.when(pl.col("case") % 5 < 2).then(age_group),
        auth_num=pl.when(pl.col("country") != "US").then(
            pl.concat_str("country", pl.lit("AUTHORITY"), "authority_number", separator="-")
        ),
        e_sub=pl.lit("Y"),
        wt="weight",
        wt_cod=pl.when(pl.col("weight").is_not_null()).then(pl.lit("KG")),
        occp_cod=sample_text(reports, "CN", "CN", "MD", "HP", "PH", None),
        reporter_country="country",
        occr_country="country",
    )
    ids = demographics.select("primaryid", "caseid")
    names, stated = catalog.sample_names(rows["drug"].to_numpy(), rng)
    sequence = rows.select(pl.int_range(1, pl.len() + 1).over("report")).to_series()
    is_primary = sequence == 1
    # Each detail is read from other digits of `detail`, so that a copy keeps them all.
    amounts = decode_detail(1, *[None] * 5, "5", "10", "20", "25", "40", "50", "75", "100")
    drugs = ids[rows["report"]].with_columns(
        drug_seq=sequence,
        role_cod=pl.when(is_primary)
        .then(pl.lit("PS"))
        .otherwise(sample_text(rows, "C", "C", "SS")),
        drugname=names,
        prod_ai=stated,
        val_vbm=pl.lit("1"),
        route=decode_detail(101, *_ROUTES),
        dose_vbm=amounts + decode_detail(1009, " MILLIGRAM, QD", " MG, EVERY 2 WEEKS", " mg"),
        dechal=sample_text(rows, None, None, "U", "U", "Y", "D"),
        rechal=sample_text(rows, None, None, None, "U"),
        lot_num=pl.when(rows["detail"] % 7 == 1).then(rows["detail"] % 9_000_011 + 10**6),
        nda_num=pl.when(is_primary).then(rows["drug"] + 20_000),
        dose_form=decode_detail(10_007, None, None, "Tablet", "Solution for injection"),
        dose_freq=decode_detail(100_003, None, None, "QD", "BID"),
        drug=rows["drug"],
        start_dt=rows["start"],
        indication=decode_detail(1_000_003, *[None] * 6, *["unknown"] * 5, *["known"] * 6),
    )
    # The structured dose is that of the text, in the two thirds of rows that have it.
    amount = pl.when(pl.col("dose_vbm").str.contains(" M")).then(amounts)
    drugs = drugs.with_columns(
        dose_amt=amount, dose_unit=pl.when(amount.is_not_null()).then(pl.lit("MG"))
    )
    indications, therapies = drugs.drop_nulls("indication"), drugs.drop_nulls("start_dt")
    is_unknown = pl.col("indication") == "unknown"
    indication = pl.when(is_unknown).then(pl.lit("Product used for unknown indication"))
    outcomes = pl.concat(
        ids.with_columns(outc_cod=reports[name]) for name in ("outcome", "second_outcome")
    )
    sources = sample_rows(ids, 0.03)
    return {
        "DEMO": demographics,
        "DRUG": drugs,
        "REAC": ids[data.events["report"]].with_columns(pt=terms.gather(data.events["term"])),
        "INDI": indications.with_columns(
            indi_pt=indication.otherwise(terms.gather(indications["drug"] % 2000))
        ),
        "THER": therapies.with_columns(
            end_dt=pl.when(pl.col("drug") % 2 == 0).then(pl.col("start_dt") + pl.duration(days=7)),
        ),
        "OUTC": outcomes.drop_nulls().sort("primaryid", maintain_order=True),
        "RPSR": sources.with_columns(rpsr_cod=sample_text(sources, "HP", "CSM", "FGN", "LIT")),
    }


def _add_imprecision(
    tables: dict[str, pl.DataFrame], period: str, rng: np.random.Generator
) -> dict[str, pl.DataFrame]:
    """Reduce some dates to a month or year, and some ages to a decade, at about FDA's rates."""

    def format_dates(column: str, name: str, digit_counts: pl.Expr) -> pl.Expr:
        known_digits = pl.col(column).dt.to_string("%Y%m%d").str.head(digit_counts)
        is_padded = name in list_padded_dates("faers", period)
        return (known_digits + "0101").str.head(8) if is_padded else known_digits

    demographics, therapies, age = tables["DEMO"], tables["THER"], pl.col("age")
    is_decade = pl.lit(rng.random(demographics.height) < 0.02) & (age >= 2)
    amount = pl.when(is_decade).then(age // 10 + 1).when(age < 2).then(age * 12).otherwise(age)
    unit = pl.when(is_decade).then(pl.lit("DEC")).when(age < 2).then(pl.lit("MON"))
    demographics = demographics.with_columns(
        event_dt=format_dates("onset", "event_date", pl.col("onset_digits")),
        age=amount.round().cast(pl.Int64),
        age_cod=unit.when(age >= 2).then(pl.lit("YR")),
    )
    digit_counts = pl.lit(rng.choice([8, 6, 4], therapies.height, p=[0.68, 0.19, 0.13]))
    therapies = therapies.with_columns(
        format_dates(f"{name}_dt", f"{name}_date", digit_counts) for name in ("start", "end")
    )
    return tables | {"DEMO": demographics, "THER": therapies}
