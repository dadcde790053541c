"""JADER: PMDA's cumulative extract of comma-separated tables, in Japanese."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import override
from unicodedata import normalize

import polars as pl

from noxsift.core.errors import InputError
from noxsift.core.messages import make_info
from noxsift.io.delimited import detect_layout
from noxsift.io.normalize import normalize_header
from noxsift.reports.roles import ROLE_DTYPE
from noxsift.sources.files import SourceFile
from noxsift.sources.formats import fields
from noxsift.sources.formats.listing import decode_words, describe_unused
from noxsift.sources.formats.quoted import iter_lines, read_quoted_table
from noxsift.sources.reader import ParsedTables, Reader, SourceFileSet
from noxsift.store.partition import ACTION_DTYPE, CHALLENGE_DTYPE, EVENT_OUTCOME_DTYPE

_ENCODINGS = ("cp932", "utf-8", "utf-16-le")
_HEAD_BYTES = 1024
_KEY_COLUMNS = {"report_id": "識別番号", "version": "報告回数"}
# The first column of each table identifies it.
_TABLE_COLUMNS = {
    "demo": {
        "sex": "性別",
        "age": "年齢",
        "date": "報告年度・四半期",
        "report_type": "報告の種類",
        "reporter": "報告者の資格",
    },
    "drug": {
        "role": "医薬品の関与",
        "stated": "医薬品（一般名）",
        "raw_name": "医薬品（販売名）",
        "route": "経路",
        "start_date": "投与開始日",
        "end_date": "投与終了日",
        "dose": "投与量",
        "dose_unit": "投与単位",
        "indication": "使用理由",
        "action": "医薬品の処置",
        "rechallenge": "再投与による再発の有無",
    },
    "reac": {"text": "有害事象", "event_outcome": "転帰", "onset_date": "有害事象の発現日"},
    "hist": {"text": "原疾患等"},
}
_MONTH = re.compile(r"(?<!\d)(20\d\d)(0[1-9]|1[0-2])(?!\d)")
_PART_NUMBER = re.compile(r"(?i)(?:demo|drug|reac|hist)\d*[-_](\d{1,2})(?!\d)")
_MISSING_WORDS = ["", "-", "―", "−", "不明"]

_SEXES = {"男性": "male", "女性": "female"}
_ROLES = {"被疑薬": "suspect", "併用薬": "concomitant", "相互作用": "interacting"}
_QUARTERS = {"一": 1, "二": 2, "三": 3, "四": 4, "1": 1, "2": 2, "3": 3, "4": 4}
_REPORT_TYPES = {"自発報告": "Spontaneous", "試験": "Study", "その他": "Other"}
# Of a case's several reporters, the first in this order is kept.
_REPORTERS = {
    "医師": "physician",
    "薬剤師": "pharmacist",
    "医療関係者": "other professional",
    "弁護士": "lawyer",
    "消費者等": "consumer",
}
_AGE_GROUPS = {"胎児": "foetus", "新生児": "neonate", "乳児": "infant", "乳幼児": "infant"}
_AGE_GROUPS |= {"幼児": "infant", "小児": "child", "青少年": "adolescent"}
_AGE_GROUPS |= {"成人": "adult", "高齢者": "elderly"}
_AGE_GROUPS |= {f"第{number}トリメスター": "foetus" for number in "123一二三"}
_ACTIONS = {"投与中止": "withdrawn", "減量": "reduced", "増量": "increased"}
_ACTIONS |= {"投与量変更せず": "unchanged", "非該当": "not applicable", "不明": "unknown"}
# Of the results for a drug's several events, the first in this order is kept.
_RECHALLENGES = {"(有)": "positive", "(無)": "negative", "(不明)": "unknown"}
_RECHALLENGES |= {"(再投与なし)": "not applicable"}
_EVENT_OUTCOMES = {"回復": "recovered", "軽快": "recovering", "未回復": "not recovered"}
_EVENT_OUTCOMES |= dict.fromkeys(("後遺症あり", "回復(後)"), "recovered with sequelae")
_EVENT_OUTCOMES |= {"死亡": "fatal", "不明": "unknown"}


class JaderReader(Reader):
    """One file set per directory and month of publication. PMDA forbids redistribution."""

    name = "JADER"
    agency = "jader"
    is_table_format = True

    @override
    def find_file_sets(self, files: Sequence[SourceFile]) -> Iterator[SourceFileSet]:
        extracts = defaultdict[tuple[str, str], list[tuple[str, SourceFile]]](list)
        for file in files:
            if table := _identify_table(file):
                month = _find_month(file)
                # PMDA splits a large table into numbered files.
                part = int(match[1]) if (match := _PART_NUMBER.match(file.name)) else 1
                key = table if part == 1 else f"{table} {part}"
                extracts[file.relative_path.rpartition("/")[0], month].append((key, file))
        for (_, month), tables in extracts.items():
            file_set = SourceFileSet.from_tables(self, f"JADER {month}".strip(), tables, month)
            earlier_parts = {
                f"{table} {number}": "rest of that table"
                for table, _, part in (key.partition(" ") for key, _ in tables)
                for number in range(2, int(part or 0))
            }
            yield file_set.require_tables(
                demo="cases", drug="drugs", reac="events", **earlier_parts
            )

    @override
    def parse_file_set(self, file_set: SourceFileSet) -> ParsedTables:
        parsed, parts = ParsedTables(self.agency), defaultdict[str, list[pl.DataFrame]](list)
        for key, file in sorted(file_set.files.items()):
            if (table := key.split()[0]) == "hist":
                parsed.messages += describe_unused(file, "fields", ["原疾患等 (medical history)"])
            else:
                parts[table].append(_read_table(file, _TABLE_COLUMNS[table], parsed))
        tables = {table: pl.concat(frames) for table, frames in parts.items()}
        file_set.require_rows(tables, *tables)
        parsed.reports = _build_reports(tables["demo"], parsed)
        parsed.drugs = _build_drugs(tables["drug"], parsed)
        events = tables["reac"]
        outcomes = decode_words(parsed, _clean_codes(events["event_outcome"]), _EVENT_OUTCOMES)
        parsed.events = events.select(
            "id",
            "text",
            outcomes.cast(EVENT_OUTCOME_DTYPE),
            onset_date_text=_clean_codes(events["onset_date"], unknown_is_null=True),
        )
        parsed.period = parsed.recency = (
            file_set.period or str(parsed.reports["date"].max() or "")[:7]
        )
        text = (
            t"JADER dates a report only by its quarter, whose first day stands for the date. It "
            t"gives no seriousness, so only the fatal cases are known to be serious."
        )
        parsed.messages.append(make_info("jader_fields_limited", text, shareable=True))
        return parsed


def _find_month(file: SourceFile) -> str:
    """Return the month of publication in the name of `file` or of its archive, or nothing."""
    match = _MONTH.search(file.name) or _MONTH.search(file.disk_path.name)
    return "-".join(match.groups()) if match else ""


def _make_header_key(header: str) -> str:
    return normalize_header(normalize("NFKC", header))


def _identify_table(file: SourceFile) -> str | None:
    """Return the table whose header `file` starts with. A join of several tables is none."""
    if not file.name.lower().endswith((".csv", ".tsv", ".txt")):
        return None
    head = file.read_head(_HEAD_BYTES).partition(b"\n")[0]
    for encoding in _ENCODINGS:
        if all(header.encode(encoding) in head for header in _KEY_COLUMNS.values()):
            headers = {name: next(iter(c.values())) for name, c in _TABLE_COLUMNS.items()}
            tables = [name for name, header in headers.items() if header.encode(encoding) in head]
            return tables[0] if len(tables) == 1 else None
    return None


def _read_table(file: SourceFile, columns: Mapping[str, str], parsed: ParsedTables) -> pl.DataFrame:
    """Return `columns`, and `id`, which joins the rows of one version of a case."""
    columns, file = {**_KEY_COLUMNS, **columns}, replace(file, encoding=file.encoding or "cp932")
    with closing(iter_lines(file)) as lines:
        delimiter, _, header = detect_layout(next(lines, "").strip(), ())
    keys = list(map(_make_header_key, header))
    indices = {
        name: keys.index(key)
        for name, title in columns.items()
        if (key := _make_header_key(title)) in keys
    }
    required = columns.keys() & {*_KEY_COLUMNS, "stated", "text"}
    if missing := sorted(columns[name] for name in required - indices.keys()):
        text = t"{file.display_name}, line 1: the header has no {missing:list}. Download it again."
        raise InputError("agency_columns_missing", text)
    unused_columns = [title for index, title in enumerate(header) if index not in indices.values()]
    parsed.messages += describe_unused(file, "columns", unused_columns)
    # `read_quoted_table` requires a number as `id`, and the case number has letters.
    indices["id"] = indices.pop("version")
    rows, malformed_lines = read_quoted_table(
        file, indices, field_count=len(header), delimiter=delimiter, has_header=True
    )
    parsed.malformed_lines += malformed_lines
    version = pl.col("id").cast(pl.UInt32, strict=False)
    rows = rows.with_columns(version=version, id=pl.format("{} {}", "report_id", version))
    return fields.add_missing_columns(rows, columns).select("id", *columns)


def _clean_codes(cells: pl.Series, *, unknown_is_null: bool = False) -> pl.Series:
    """Fold full-width characters, and replace the marks of an empty field by null."""
    text = pl.first().str.normalize("NFKC")
    is_missing = text.str.strip_chars("; ").is_in(_MISSING_WORDS[: None if unknown_is_null else -1])
    return fields.map_distinct_values(cells, pl.when(~is_missing).then(text)).to_series()


def _decode_first(parsed: ParsedTables, cells: pl.Series, values: Mapping[str, str]) -> pl.Series:
    """Return the value of the first key of `values` that each cell contains."""
    matches = (
        pl.when(pl.first().str.contains(key, literal=True)).then(pl.lit(value))
        for key, value in values.items()
    )
    decoded = fields.map_distinct_values(cells, pl.coalesce(matches).alias(cells.name)).to_series()
    parsed.count_unparsed(cells.name, cells, decoded)
    return decoded


def _build_reports(rows: pl.DataFrame, parsed: ParsedTables) -> pl.DataFrame:
    parsed.count_unparsed("report_id", rows["id"].is_null(), rows["id"])
    rows = rows.drop_nulls("id")
    rows = rows.with_columns(
        _clean_codes(rows[column], unknown_is_null=True) for column in _TABLE_COLUMNS["demo"]
    )
    age, period = pl.col("age"), pl.col("date").str.extract_groups(r"^(\d{4})\D*?第(.)").struct
    decade = age.str.extract(r"^(\d{1,2}0)歳?代$").cast(pl.Float64, strict=False)
    limit = age.str.extract(r"^(\d+)歳未満$").cast(pl.Float64, strict=False)
    start = age.str.extract(r"^(\d+)歳以上$").cast(pl.Float64, strict=False)
    # Japan's fiscal year starts in April, so its fourth quarter is in the next calendar year.
    quarter = period[1].replace_strict(_QUARTERS, default=None, return_dtype=pl.Int32)
    year = period[0].cast(pl.Int32, strict=False) + quarter // 4
    reports = rows.select(
        *("id", "report_id", "version"),
        decode_words(parsed, rows["sex"], _SEXES),
        decode_words(parsed, rows["report_type"], _REPORT_TYPES),
        _decode_first(parsed, rows["reporter"], _REPORTERS),
        date=pl.when(year.is_between(1900, 2100)).then(pl.date(year, quarter % 4 * 3 + 1, 1)),
        age_lower=pl.coalesce(decade, start, limit * 0),
        age_upper=pl.coalesce(decade + 10, limit),
        age_group=fields.map_codes("age", _AGE_GROUPS, pl.String),
        authority_number="report_id",
        country=pl.lit("JP"),
        death=False,
    )
    parsed.count_unparsed("date", rows["date"], reports["date"])
    ages = reports["age_group"].fill_null(reports["age_lower"].cast(pl.String))
    parsed.count_unparsed("age", rows["age"], ages)
    return reports


def _build_drugs(rows: pl.DataFrame, parsed: ParsedTables) -> pl.DataFrame:
    """A drug's cell may list a value for each of its dosages, separated by semicolons."""

    def reduce_lists(column: str, reduction: pl.Expr) -> pl.Series:
        item = pl.element().str.strip_chars()
        items = pl.first().str.split(";").list.eval(item.filter(~item.is_in(_MISSING_WORDS)))
        cells = _clean_codes(rows[column], unknown_is_null=True)
        return fields.map_distinct_values(cells, items.list.agg(reduction)).to_series()

    item = pl.element()
    joined = item.unique(maintain_order=True).str.join("; ")
    only = pl.when(item.n_unique() == 1).then(item.first())
    return rows.select(
        "id",
        "stated",
        pl.coalesce("raw_name", "stated"),
        decode_words(parsed, _clean_codes(rows["role"]), _ROLES).cast(ROLE_DTYPE),
        decode_words(parsed, _clean_codes(rows["action"]), _ACTIONS).cast(ACTION_DTYPE),
        _decode_first(parsed, _clean_codes(rows["rechallenge"]), _RECHALLENGES).cast(
            CHALLENGE_DTYPE
        ),
        route=reduce_lists("route", joined),
        indication=reduce_lists("indication", joined),
        # As text, 2012 sorts before 20120407, so a partial first date wins over a later full one.
        start_date_text=reduce_lists("start_date", item.min()),
        end_date_text=reduce_lists("end_date", item.max()),
        dose=pl.when(pl.col("dose").str.contains(r"[^; ]")).then(
            pl.concat_str("dose", "dose_unit", separator=" ", ignore_nulls=True)
        ),
        dose_amount=reduce_lists("dose", only).cast(pl.Float64, strict=False),
        dose_unit=reduce_lists("dose_unit", only),
    )
