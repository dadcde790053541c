"""Opens an input table in any supported format."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from noxsift.core.errors import InputError
from noxsift.core.messages import make_message
from noxsift.io.delimited import parse_grid
from noxsift.io.documents import read_json
from noxsift.io.encoding import read_utf8
from noxsift.io.files import ZIP_SIGNATURE, open_bytes, require_file
from noxsift.io.frames import convert_frame
from noxsift.io.grid import ROW_NUMBER, escape_column_name
from noxsift.io.layout import extract_table
from noxsift.io.messages import record_message
from noxsift.io.normalize import normalize_header
from noxsift.io.numeric_csv import try_read_numeric_csv
from noxsift.io.parquet import PARQUET_SIGNATURE, scan_parquet
from noxsift.io.table import InputTable

if TYPE_CHECKING:
    import pandas as pd

type TableSource = str | PathLike[str] | pl.DataFrame | pl.LazyFrame | pd.DataFrame

_WORKBOOK_SIGNATURES = (ZIP_SIGNATURE, b"\xd0\xcf\x11\xe0")


def read_table(
    source: TableSource,
    *,
    expected_headers: Iterable[str] = (),
    numeric_headers: Iterable[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
) -> InputTable:
    """Open delimited text, a workbook, Parquet, a JSON result, or a Polars or pandas frame.

    Parameters
    ----------
    source
        A path or a frame. A file's format is detected from its content.
    expected_headers
        Headers that the table probably has. They identify the header row below a title, and the
        sheet with the data.
    numeric_headers
        Headers of numeric columns. They only make a large CSV file faster to read.
    sheet
        The sheet of a workbook. By default, the only one that fits `expected_headers`.
    encoding
        See `detect_encoding`.
    """
    if not isinstance(source, str | PathLike):
        return _wrap_frame(convert_frame(source), "the data frame")
    path, header_keys = require_file(source), set(map(normalize_header, expected_headers))
    match _detect_format(path):
        case "parquet":
            return _wrap_frame(scan_parquet(path), path.name)
        case "workbook":
            return _read_workbook(path, sheet, header_keys)
        case "json":
            return _read_json_table(path, encoding)
    numeric_keys = set(map(normalize_header, numeric_headers))
    if not encoding and (rows := try_read_numeric_csv(path, numeric_keys)) is not None:
        return InputTable(rows, path.name, rows.collect_schema(), encoding="utf_8")
    data, encoding, messages = read_utf8(path, encoding)
    grid = parse_grid(data, path.name, header_keys)
    del data
    table = extract_table(grid, path.name, header_keys)
    return replace(table, encoding=encoding, messages=(*messages, *table.messages))


def list_sheet_names(source: TableSource) -> list[str]:
    """Return the visible sheets of a workbook, or nothing for any other `source`."""
    if isinstance(source, str | PathLike) and _detect_format(Path(source)) == "workbook":
        from noxsift.io.workbook import WorkbookReader

        return WorkbookReader(require_file(source)).visible_sheet_names
    return []


def is_delimited(source: TableSource) -> bool:
    return isinstance(source, str | PathLike) and _detect_format(Path(source)) == "text"


def _detect_format(path: Path) -> Literal["parquet", "workbook", "json", "text"]:
    # The extension is unreliable: programs export text as .xls, and users rename files.
    with open_bytes(path) as file:
        head = file.read(64)
    if head.startswith(PARQUET_SIGNATURE):
        return "parquet"
    if head.startswith(_WORKBOOK_SIGNATURES):
        return "workbook"
    starts_as_json = head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith((b"{", b"["))
    return "json" if starts_as_json and ".json" in path.name.lower() else "text"


def _wrap_frame(frame: pl.LazyFrame, source_name: str) -> InputTable:
    names = {old: new for old in frame.collect_schema() if (new := escape_column_name(old)) != old}
    frame = (frame.rename(names) if names else frame).with_row_index(ROW_NUMBER, offset=1)
    return InputTable(frame, source_name, frame.collect_schema())


def _read_workbook(path: Path, sheet: str | None, header_keys: Collection[str]) -> InputTable:
    from noxsift.io.workbook import WorkbookReader

    workbook = WorkbookReader(path)

    def read_sheet(name: str) -> InputTable:
        return extract_table(workbook.read_grid(name), path.name, header_keys)

    names = workbook.sheet_names
    is_result = names[:1] == ["result"] and "about" in names
    if is_result and sheet in (None, "result"):
        readers = {name: partial(read_sheet, name) for name in names[1:]}
        return replace(read_sheet("result"), supplementary_tables=readers)
    if sheet is None:
        name, grid, unused_sheets = workbook.read_data_grid(header_keys)
        table = extract_table(grid, path.name, header_keys)
    else:
        table = read_sheet(name := workbook.require_sheet(sheet))
        unused_sheets = [other for other in names if other != name]
    if not unused_sheets:
        return table
    source_name = path.name
    text = t"Read the sheet {name!r} of {source_name}, and not {unused_sheets:list 5}."
    message = make_message("info" if sheet else "warning", "sheets_unused", text)
    # A caller that names the sheet may read the others too.
    messages = (*table.messages, message if sheet else record_message(message))
    return replace(table, unused_sheets=unused_sheets, messages=messages)


def _read_json_table(path: Path, encoding: str | None) -> InputTable:
    """Read a saved result, or a list of objects."""
    source_name = path.name

    def convert_rows(rows: Any) -> InputTable:
        if not (rows and isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
            raise InputError(
                "empty_table",
                t"{source_name} has no rows. Give a result that noxsift wrote, or a list with one "
                t"object per row.",
            )
        try:
            frame = pl.DataFrame(rows, infer_schema_length=None, strict=False)
        except (pl.exceptions.PolarsError, TypeError, ValueError, OverflowError) as error:
            reason = str(error).partition("\n")[0]
            text = t"{source_name} is not a table: {reason}. Save it as CSV."
            raise InputError("json_not_table", text) from error
        return _wrap_frame(frame.lazy(), source_name)

    document = read_json(path, encoding)
    if not isinstance(document, dict):
        return convert_rows(document)
    tables = document["tables"] if isinstance(document.get("tables"), dict) else {}
    readers = {name: partial(convert_rows, rows) for name, rows in tables.items() if rows}
    return replace(convert_rows(document.get("table")), supplementary_tables=readers)
