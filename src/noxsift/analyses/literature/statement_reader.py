"""Streams the rows of a statement file into integer-coded arrays."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from noxsift.analyses.literature.settings import StatementOptions
from noxsift.core.arrays import Ints
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info, make_warning
from noxsift.core.progress import track_progress
from noxsift.io.grid import ROW_NUMBER
from noxsift.io.reader import TableSource
from noxsift.io.stream import IS_MALFORMED, MysqlDumpFormat, TableStream, open_stream
from noxsift.io.values import BOOLEAN_TOKENS

CONCEPT_ROLES = ("subject", "object")
_CONCEPT_FIELDS = [
    f"{role}_{name}" for role in CONCEPT_ROLES for name in ("cui", "name", "semtype", "novelty")
]
_PREDICATION_DUMP = MysqlDumpFormat(
    ["predication_id", "sentence_id", "pmid", "predicate", *_CONCEPT_FIELDS, "x", "y", "z"],
    r'^("?\d+"?, ?){2}[^,]+, ?"?[A-Za-z_]+"?,',
    "latin-1",
)
_CITATION_DUMP = MysqlDumpFormat(
    ["pmid", "issn", "dp", "edat", "pyear"], r'^"?\d+"?,.*, ?"?\d{4}"?$', "latin-1"
)
_REQUIRED_HEADERS = {
    "subject": ["subject_name", "subject", "subj", "head", "subject_cui"],
    "predicate": ["predicate", "relation", "pred", "relationship"],
    "object": ["object_name", "object", "obj", "tail", "object_cui"],
}
_OPTIONAL_HEADERS = {
    "count": ["count", "num_instances", "n", "frequency", "freq", "counts", "instances"],
    "pmid": ["pmid", "pmids", "pubmed_id", "pubmed_ids"],
    "year": ["year", "pyear", "publication_year", "pub_year"],
    "negated": ["negated", "is_negated", "negation"],
    "object_novelty": ["object_novelty"],
    **{f"{r}_type": [f"{r}_semtype", f"{r}_type", f"{r}_semantic_type"] for r in CONCEPT_ROLES},
    **{f"{role}_cui": [f"{role}_cui"] for role in CONCEPT_ROLES},
}
_MAX_EXAMPLES = 5
_MAX_MALFORMED_ROWS = 100_000
"""Reading stops early once this many rows are malformed, if they are the majority."""


class DictionaryEncoder:
    """Assigns consecutive codes to strings, consistently across batches. Null and "" are 0."""

    def __init__(self) -> None:
        # Polars discards the categories unless a series refers to them.
        self._reference = pl.Series([""], dtype=pl.Categorical(pl.Categories.random()))

    def encode(self, texts: pl.Series) -> Ints:
        return texts.fill_null("").cast(self._reference.dtype).to_physical().to_numpy()

    def list_strings(self, code_count: int) -> pl.Series:
        codes = pl.Series(np.arange(code_count, dtype=np.uint32))
        return codes.cat.to(self._reference.dtype).cast(pl.String)


@dataclass
class StatementRows:
    """The usable rows of a statement file, with every spelling under its own code."""

    source: str
    columns: dict[str, Ints] = field(default_factory=dict)
    """`subject`, `predicate`, `object`, `subject_type`, `object_type`, `count` and `pmid`.
    A missing type or PubMed id is 0."""
    concepts: DictionaryEncoder = field(default_factory=DictionaryEncoder)
    predicates: DictionaryEncoder = field(default_factory=DictionaryEncoder)
    types: DictionaryEncoder = field(default_factory=DictionaryEncoder)
    cuis: dict[int, str] = field(default_factory=dict)
    """The UMLS identifier of each concept code, or ""."""
    diagnostics: dict[str, int] = field(default_factory=dict)
    """The number of rows read, and of those excluded for each reason."""
    messages: list[Message] = field(default_factory=list)


def read_statement_rows(source: TableSource, options: StatementOptions) -> StatementRows:
    """Read the well-formed rows that were published by `options.max_year`."""
    requested = {
        "subject": options.subject_column,
        "predicate": options.predicate_column,
        "object": options.object_column,
        "count": options.count_column,
    }
    headers = [*chain(*_REQUIRED_HEADERS.values(), *_OPTIONAL_HEADERS.values())]
    headers += filter(None, requested.values())
    stream = open_stream(
        source, headers, dump=_PREDICATION_DUMP, sheet=options.sheet, encoding=options.encoding
    )
    columns = _find_columns(stream, requested)
    rows = StatementRows(stream.header.name)
    batches = _drop_malformed_rows(stream, columns, rows)
    if options.max_year is not None:
        if ("pmid" if options.citations else "year") not in columns:
            raise InputError(
                "statement_years_missing",
                t"[[max_year]] needs the year of each statement. Add a year column to "
                t"{rows.source}, or a pmid column and SemMedDB's CITATIONS file as [[citations]].",
            )
        path = options.citations
        years = _read_citation_years(path, options.encoding) if path else None
        batches = _filter_by_year(batches, options.max_year, years, rows)
    # These buffers grow in place. Concatenating a list of batches would double the peak memory.
    buffers: dict[str, array[int]] = defaultdict(lambda: array("I"))
    with track_progress(f"Reading {rows.source}") as advance:
        for batch in batches:
            for name, codes in _encode_batch(_explode_citations(batch), rows).items():
                buffers[name].frombytes(codes.astype(np.uint32, copy=False).tobytes())
            advance(task=f"Reading {rows.source}: {rows.diagnostics['rows_read']:,} rows")
    rows.columns = {name: np.frombuffer(buffer, np.uint32) for name, buffer in buffers.items()}
    if not len(rows.columns.get("count", ())):
        raise InputError("no_statements", t"{rows.source} has no usable statement. {rows.messages}")
    if not stream.is_dump:
        assignments = ", ".join(f"{name} = {column}" for name, column in columns.items())
        text = t"Columns of {rows.source}: {assignments}."
        rows.messages.insert(0, make_info("statement_columns", text))
    return rows


def _find_columns(stream: TableStream, requested: dict[str, str | None]) -> dict[str, str]:
    table, columns = stream.header, {}
    for name, headers in _REQUIRED_HEADERS.items():
        column = None if requested[name] else table.find_first_column(headers)
        synonyms = list(dict.fromkeys([name, *headers]))
        columns[name] = column or table.require_column(synonyms, requested[name], f"{name}_column")
    for name, headers in _OPTIONAL_HEADERS.items():
        parameter = "count_column" if name == "count" else ""
        if column := table.find_column(headers, requested.get(name), parameter):
            columns[name] = column
    if not stream.is_dump:
        columns.pop("object_novelty", None)
    return columns


def _iter_clean_batches(stream: TableStream, columns: dict[str, str]) -> Iterator[pl.DataFrame]:
    for batch in stream.iter_batches(columns):
        yield batch.with_columns(stream.clean_cells(pl.col(*columns)))


def _parse_integer(column: str) -> pl.Expr:
    """Parse `12`, `12.0`, `1e3` or `1,200`. Any other cell becomes null."""
    cell = pl.col(column).str.replace(r",00?$", "")
    has_thousands_marks = cell.str.contains(r"^[1-9]\d{0,2}([\s,.'’]\d{3})+(\.00?)?$")
    digits = cell.str.replace(r"\.00?$", "").str.replace_all(r"\D", "")
    number = pl.when(has_thousands_marks).then(digits).otherwise(cell)
    number = number.cast(pl.Float64, strict=False)
    return pl.when(number == number.floor()).then(number).cast(pl.UInt32, strict=False)


def _parse_year() -> pl.Expr:
    year = pl.col("year").str.replace(r"^(\d)[\s,.'’](\d{3})", "$1$2")
    return year.str.extract(r"\b([12]\d{3})\b").cast(pl.UInt16)


def _drop_malformed_rows(
    stream: TableStream, columns: dict[str, str], rows: StatementRows
) -> Iterator[pl.DataFrame]:
    """Yield typed batches, and record the malformed rows in `rows`."""
    checks = {"wrong number of fields": pl.col(IS_MALFORMED)}
    checks |= {f"no {name}": pl.col(name).is_null() for name in _REQUIRED_HEADERS}
    parsers = {}
    if stream.is_dump:
        # A dump has no header, so only its values reveal missing or shifted fields.
        parsers["pmid"] = pl.col("pmid").cast(pl.UInt32, strict=False)
        has_novelty = pl.col("object_novelty").is_in(["0", "1"]).fill_null(False)
        checks["not SemMedDB's layout"] = pl.col("pmid").is_null() | ~has_novelty
    if "count" in columns:
        parsers["count"] = _parse_integer("count")
        checks["count is not a whole number"] = pl.col("count").is_null()
    if "negated" in columns:
        tokens = pl.col("negated").fill_null("no").str.to_lowercase()
        parsers["negated"] = tokens.replace_strict(
            BOOLEAN_TOKENS, default=None, return_dtype=pl.Boolean
        )
        checks["negation is neither yes nor no"] = pl.col("negated").is_null()
    defect = pl.coalesce(pl.when(fails).then(pl.lit(reason)) for reason, fails in checks.items())
    examples: list[tuple[int, str]] = []
    row_count = malformed_count = 0
    for batch in _iter_clean_batches(stream, columns):
        batch = batch.with_columns(**parsers).with_columns(defect=defect)
        malformed = batch.select(ROW_NUMBER, "defect").drop_nulls()
        row_count += batch.height
        malformed_count += malformed.height
        rows.diagnostics.update(rows_read=row_count, rows_malformed=malformed_count)
        examples += malformed.head(_MAX_EXAMPLES - len(examples)).rows()
        if malformed_count > max(_MAX_MALFORMED_ROWS, row_count / 2):
            break
        yield batch.filter(pl.col("defect").is_null()) if malformed.height else batch
    first_rows = ", ".join(f"row {number} ({reason})" for number, reason in examples)
    summary = t"{rows.source}: {malformed_count:,} of {row_count:,} rows are malformed"
    if 2 * malformed_count > row_count:
        raise InputError(
            "malformed_statement_file",
            t"{summary}, starting with {first_rows}. Give SemMedDB's PREDICATION file, or a table "
            t"with the columns subject, predicate and object.",
        )
    if malformed_count:
        text = t"{summary} and were skipped, starting with {first_rows}."
        row_numbers = [number for number, _ in examples]
        rows.messages.append(make_warning("malformed_statements", text, row_numbers=row_numbers))


def _explode_citations(batch: pl.DataFrame) -> pl.DataFrame:
    """Give each PubMed id in a cell its own row, and divide the row's count among them."""
    if batch.schema.get("pmid") != pl.String:
        return batch
    single_ids = batch["pmid"].cast(pl.UInt32, strict=False)
    if single_ids.null_count() == batch["pmid"].null_count():
        return batch.with_columns(single_ids)
    pmid, id_count = pl.col("pmid"), pl.col("id_count")
    ids = pl.coalesce(_parse_integer("pmid").cast(pl.String), pmid).str.extract_all(r"\d+")
    batch = (
        batch.with_columns(ids)
        .with_columns(id_count=pmid.list.len().fill_null(0).clip(1))
        .explode("pmid", empty_as_null=True)
        .with_columns(pmid.cast(pl.UInt32, strict=False))
    )
    if "count" not in batch.columns:
        return batch
    gets_remainder = pl.col(ROW_NUMBER).cum_count().over(ROW_NUMBER) <= pl.col("count") % id_count
    return batch.with_columns(pl.col("count") // id_count + gets_remainder)


def _filter_by_year(
    batches: Iterator[pl.DataFrame],
    max_year: int,
    citation_years: pl.DataFrame | None,
    rows: StatementRows,
) -> Iterator[pl.DataFrame]:
    """Keep the rows up to `max_year`, by `citation_years` or else by their own year column."""
    later_count = undated_count = 0
    for batch in batches:
        if citation_years is None:
            years = batch.select(_parse_year()).to_series()
        else:
            batch = _explode_citations(batch)
            indices = citation_years["pmid"].search_sorted(batch["pmid"].fill_null(0))
            nearest = citation_years[indices.clip(0, citation_years.height - 1)]
            is_listed = nearest["pmid"] == batch["pmid"]
            years = pl.select(pl.when(is_listed).then(nearest["year"])).to_series()
        later_count += int((years > max_year).sum())
        undated_count += years.null_count()
        yield batch.filter(years <= max_year)
    rows.diagnostics.update(rows_too_late=later_count, rows_undated=undated_count)
    text = t"Excluded {later_count:count row} after {max_year}, and {undated_count:,} undated."
    rows.messages.append(make_info("statements_after_max_year", text))


def _read_citation_years(path: Path, encoding: str | None) -> pl.DataFrame:
    """Read `pmid` and `year`, sorted for binary search."""
    synonyms = {name: _OPTIONAL_HEADERS[name] for name in ("pmid", "year")}
    stream = open_stream(path, [*chain(*synonyms.values())], dump=_CITATION_DUMP, encoding=encoding)
    columns = {name: stream.header.require_column(headers) for name, headers in synonyms.items()}
    parsers = [_parse_integer("pmid"), _parse_year()]
    batches = [
        batch.filter(~pl.col(IS_MALFORMED)).select(parsers).drop_nulls()
        for batch in _iter_clean_batches(stream, columns)
    ]
    if not any(map(len, batches)):
        text = t"{path.name} has no row with a PubMed id and a year."
        raise InputError("no_citation_years", text, parameter="citations")
    return pl.concat(batches).sort("pmid", "year")


def _encode_batch(batch: pl.DataFrame, rows: StatementRows) -> dict[str, Ints]:
    """Return the arrays of `StatementRows.columns`, and extend the dictionaries of `rows`."""

    def get_column(name: str, default: int | str, dtype: type[pl.DataType]) -> pl.Series:
        if name in batch.columns:
            return batch[name].fill_null(default)
        return pl.repeat(default, batch.height, dtype=dtype, eager=True)

    if "negated" in batch.columns:
        predicate = pl.col("predicate")
        needs_prefix = pl.col("negated") & ~predicate.str.contains("(?i)^NEG_")
        predicate = pl.when(needs_prefix).then("NEG_" + predicate).otherwise(predicate)
        batch = batch.with_columns(predicate=predicate)
    if "count" in batch.columns:
        batch = batch.filter(pl.col("count") > 0)
    arrays = {
        "predicate": rows.predicates.encode(batch["predicate"]),
        "count": get_column("count", 1, pl.UInt32).to_numpy(),
        "pmid": get_column("pmid", 0, pl.UInt32).to_numpy(),
    }
    max_known_code = len(rows.cuis)
    for role in CONCEPT_ROLES:
        arrays[role] = rows.concepts.encode(batch[role])
        arrays[f"{role}_type"] = rows.types.encode(get_column(f"{role}_type", "", pl.String))
        new_rows = np.flatnonzero(arrays[role] > max_known_code)
        cuis = get_column(f"{role}_cui", "", pl.String).gather(new_rows)
        rows.cuis.update(zip(arrays[role][new_rows].tolist(), cuis, strict=True))
    return arrays
