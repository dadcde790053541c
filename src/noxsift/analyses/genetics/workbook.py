"""Finds the atlas in the user's workbook, and keeps the workbook's cells for the output."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from noxsift.analyses.genetics.atlas import ATLAS_HEADERS
from noxsift.analyses.genetics.columns import ID_COLUMNS
from noxsift.analyses.genetics.settings import ClassifySettings
from noxsift.core.errors import InputError
from noxsift.io.grid import MAX_TITLE_ROWS, ROW_NUMBER
from noxsift.io.normalize import normalize_header
from noxsift.io.reader import TableSource, list_sheet_names, read_table
from noxsift.io.table import InputTable
from noxsift.io.workbook import WorkbookReader

type SheetCells = list[list[Any]]


@dataclass(frozen=True)
class SourceWorkbook:
    """The value of every cell at the time that the atlas was read."""

    sheets: dict[str, SheetCells]
    hidden_sheets: set[str]
    atlas_sheet: str
    header_index: int
    row_indices: list[int]
    """The index in `atlas_sheet` of each association's row."""


def open_atlas_table(
    source: TableSource, overrides: Mapping[str, str], settings: ClassifySettings
) -> tuple[InputTable, SourceWorkbook | None]:
    """Open the atlas, with its workbook if it is in one. `overrides` is as for `read_atlas`."""
    headers = ATLAS_HEADERS | {name: (header,) for name, header in overrides.items()}
    expected = [header for synonyms in headers.values() for header in synonyms]
    if not (isinstance(source, str | PathLike) and list_sheet_names(source)):
        return read_table(source, expected_headers=expected, encoding=settings.encoding), None
    reader = WorkbookReader(path := Path(source).expanduser())
    sheets = {name: reader.read_values(name) for name in reader.sheet_names}
    sheet = settings.sheet
    if sheet is None:
        required = [headers[name] for name in ID_COLUMNS]
        required.append((*headers["adr_log10p"], *headers["adr_p"]))
        candidates = [
            name for name in reader.visible_sheet_names if _has_header_row(sheets[name], required)
        ]
        if len(candidates) > 1:
            text = t"{path.name} has associations in {candidates:list}. Choose one with [[sheet]]."
            raise InputError("ambiguous_atlas_sheet", text)
        sheet = candidates[0] if candidates else None
    table = read_table(path, expected_headers=expected, sheet=sheet)
    row_indices = (table.read_series(ROW_NUMBER) - 1).to_list()
    if sheet is None or not row_indices:
        # `read_atlas` will report the missing columns or rows.
        return table, None
    sheet, expected_keys = reader.require_sheet(sheet), _normalize_cells(expected)
    scores = [len(_normalize_cells(row) & expected_keys) for row in sheets[sheet][: row_indices[0]]]
    hidden_sheets = set(sheets) - set(reader.visible_sheet_names)
    header_index = scores.index(max(scores))
    return table, SourceWorkbook(sheets, hidden_sheets, sheet, header_index, row_indices)


def _normalize_cells(cells: Iterable[Any]) -> set[str]:
    return {normalize_header(cell) for cell in cells if isinstance(cell, str)}


def _has_header_row(sheet: SheetCells, required: Sequence[Sequence[str]]) -> bool:
    """Return whether one of the first rows has a header from each group in `required`."""
    return any(
        all(_normalize_cells(synonyms) & row for synonyms in required)
        for row in map(_normalize_cells, sheet[:MAX_TITLE_ROWS])
    )
