"""Writes a classified atlas as a copy of the user's workbook, followed by the result's sheets."""

import datetime
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from noxsift.analyses.genetics.columns import ID_COLUMNS, rename_collisions
from noxsift.analyses.genetics.workbook import SheetCells, SourceWorkbook
from noxsift.io.writers import MAX_SHEET_NAME_LENGTH, add_sheet, add_table_sheet, create_workbook

_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


def write_classified_workbook(
    path: Path, source: SourceWorkbook | pl.DataFrame, result_sheets: Mapping[str, pl.DataFrame]
) -> None:
    """Write `source` with the columns of the sheet `variants` appended, then the other sheets."""
    tables = dict(result_sheets)
    classes = tables.pop("variants").drop(ID_COLUMNS)
    if isinstance(source, SourceWorkbook):
        copied_sheets = source.sheets | {source.atlas_sheet: _append_columns(source, classes)}
        hidden_sheets = source.hidden_sheets
    else:
        copied_sheets, hidden_sheets = {}, set()
        tables = {"atlas": source.hstack(classes), **tables}
    with create_workbook(path) as workbook:
        formats = {
            cell_type: workbook.add_format({"num_format": pattern})
            for cell_type, pattern in _TIME_FORMATS.items()
        }
        used_names: set[str] = set()
        for name, rows in copied_sheets.items():
            sheet = add_sheet(workbook, _reserve_sheet_name(name, used_names))
            sheet.set_column(0, 200, 17)
            for row_index, row in enumerate(rows):
                for column_index, cell in enumerate(row):
                    if cell != "":
                        sheet.write(row_index, column_index, cell, formats.get(type(cell)))
            if name in hidden_sheets:
                sheet.hide()
        for name, table in tables.items():
            add_table_sheet(workbook, _reserve_sheet_name(name, used_names), table)
        next(sheet for sheet in workbook.worksheets() if not sheet.hidden).activate()


def _append_columns(source: SourceWorkbook, columns: pl.DataFrame) -> SheetCells:
    rows = [list(row) for row in source.sheets[source.atlas_sheet]]
    header = rows[source.header_index]
    renames = rename_collisions(header, columns.columns)
    rows[source.header_index] = [renames.get(name, name) for name in header] + columns.columns
    for row_index, cells in zip(source.row_indices, columns.iter_rows(), strict=True):
        rows[row_index] += cells
    return rows


def _reserve_sheet_name(name: str, used_names: set[str]) -> str:
    """Return a valid sheet name that is not in `used_names`, and add it to them."""
    stem = name.translate(dict.fromkeys(map(ord, "[]:*?/\\"), "_")).strip("'")
    candidate, copy_number = stem[:MAX_SHEET_NAME_LENGTH], 1
    while candidate.lower() in used_names:
        copy_number += 1
        candidate = f"{stem[: MAX_SHEET_NAME_LENGTH - 4]} {copy_number}"
    used_names.add(candidate.lower())
    return candidate
