"""Reads tables with quoted fields and a fixed field count, as in VAERS and Canada Vigilance."""

import io
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from itertools import batched

import polars as pl

from noxsift.io.delimited import CsvDialect, iter_records
from noxsift.sources.files import SourceFile
from noxsift.sources.formats.fields import MISSING_MARKERS, strip_text
from noxsift.sources.reader import MalformedLine, MalformedLineLog

_BATCH_SIZE = 100_000


def iter_lines(file: SourceFile) -> Generator[str]:
    with closing(file.iter_blocks()) as blocks:
        for block in blocks:
            yield from io.StringIO(file.decode(block), newline="")


def read_quoted_table(
    file: SourceFile,
    columns: Mapping[str, int],
    *,
    field_count: int,
    delimiter: str,
    has_header: bool,
    split_fallback: Callable[[str], list[str]] | None = None,
) -> tuple[pl.DataFrame, list[MalformedLine]]:
    """Return the fields at the indices in `columns` as text, and the skipped lines.

    The column `id` must hold a number. `split_fallback` splits lines with non-standard quoting.
    """
    log, indices = MalformedLineLog(file.display_name), list(columns.values())

    def is_valid(fields: list[str]) -> bool:
        return len(fields) == field_count and fields[columns["id"]].strip().isdecimal()

    def iter_rows(lines: Iterator[str]) -> Iterator[list[str]]:
        for record in iter_records(lines, CsvDialect(delimiter), is_valid):
            fields = record.fields or []
            if not record.is_valid:
                line = record.lines[0].rstrip("\r\n")
                if not (split_fallback and is_valid(fields := split_fallback(line.strip()))):
                    if line.strip(f"{delimiter} \t\x1a"):
                        reason = _describe_fault(record.fields, field_count)
                        log.add_line(record.line_number + has_header, reason, line)
                    continue
            yield [fields[index] for index in indices]

    schema = dict.fromkeys(columns, pl.String)
    cleaned_columns = [
        pl.when(~pl.col(name).is_in(MISSING_MARKERS)).then(strip_text(name)) for name in columns
    ]
    with closing(iter_lines(file)) as lines:
        if has_header:
            next(lines, None)
        frames = [
            pl.DataFrame(batch, schema, orient="row").select(cleaned_columns)
            for batch in batched(iter_rows(lines), _BATCH_SIZE, strict=False)
        ]
    table = pl.concat([pl.DataFrame(schema=schema), *frames])
    return table, log.validate_lines(table.height)


def _describe_fault(fields: list[str] | None, field_count: int) -> str:
    if fields is None:
        return "a double quote is out of place"
    if len(fields) == field_count:
        return "its id is not a number"
    return f"{len(fields)} fields instead of {field_count}"
