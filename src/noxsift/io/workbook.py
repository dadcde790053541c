"""Reads the sheets of an Excel or OpenDocument workbook as grids of cells."""

import copy
import io
import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Any

import polars as pl
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from noxsift.core.errors import InputError
from noxsift.core.messages import suggest_names
from noxsift.io import limits
from noxsift.io.files import (
    BLOCK_BYTES,
    ZIP_SIGNATURE,
    open_bytes,
    translate_archive_errors,
    validate_archive,
)
from noxsift.io.grid import MAX_TITLE_ROWS, ROW_NUMBER, Grid, count_expected_headers
from noxsift.io.normalize import match_names
from noxsift.io.values import UNCALCULATED_FORMULA

_MAX_DEFLATE_RATIO = 1032
_BATCH_CELLS = 1_000_000
# A cell with a formula whose value is absent or 0. An empty string as its value has the type str.
_FORMULA_CELL = re.compile(
    rb'<((?:\w+:)?)c( r="\w+"|)([^<>]*+)>\s*<\1f\b[^<>]*+>(?:[^<]*+</\1f>)?'
    rb"\s*(?:<\1v\s*/>|<\1v>(0?)</\1v>)?\s*</\1c>"
)


class WorkbookReader:
    """An open workbook. The limit on cells applies to the sum of the sheets that are read."""

    def __init__(self, path: Path) -> None:
        self.name, self._cell_count = path.name, 0
        data = _read_validated_bytes(path)
        is_zip = data.startswith(ZIP_SIGNATURE)
        marked_copy = _mark_uncalculated_formulas(data, path.name) if is_zip else None
        with self._translate_errors():
            # Calamine's errors are specific only if the extension tells it the format.
            has_true_extension = path.suffix in ((".xlsx", ".ods") if is_zip else (".xls",))
            source = marked_copy or (path if has_true_extension else io.BytesIO(data))
            self._workbook = CalamineWorkbook.from_object(source)
        self._is_opendocument = b"opendocument" in data[:100] or path.suffix.lower() == ".ods"
        if self._is_opendocument and is_zip:
            _validate_no_merged_rows(data, path.name)
        sheets = [s for s in self._workbook.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        self.sheet_names = [sheet.name for sheet in sheets]
        self.visible_sheet_names = [s.name for s in sheets if s.visible == SheetVisibleEnum.Visible]

    def require_sheet(self, sheet: str) -> str:
        """Return the workbook's own spelling of the name `sheet`."""
        if len(matches := match_names(sheet, self.sheet_names)) == 1:
            return matches[0]
        suggestions = suggest_names(sheet, self.sheet_names)
        raise InputError(
            "unknown_sheet",
            t"{self.name} has no sheet {sheet!r}.{suggestions:suggest} "
            t"Its sheets are {self.sheet_names:list}.",
            parameter="sheet",
        )

    def read_data_grid(self, header_keys: Collection[str]) -> tuple[str, Grid, list[str]]:
        """Read the only visible sheet that has expected headers, or the only non-empty one.

        Returns its name, its grid, and the names of the other sheets that are hidden or not empty.
        """
        names = self.visible_sheet_names
        grids = {name: grid for name in names if (grid := self.read_grid(name)).cells.height}
        scores = {
            name: max(
                count_expected_headers(row[1:], header_keys)
                for row in grid.cells.head(MAX_TITLE_ROWS).rows()
            )
            for name, grid in grids.items()
        }
        candidates = [name for name in grids if scores[name] >= min(2, max(scores.values()))]
        if len(candidates) > 1:
            raise InputError(
                "ambiguous_sheet",
                t"{self.name} has the sheets {candidates:list}. Keep one, or, for the main input "
                t"table, choose one with [[sheet]].",
            )
        name = next(iter(candidates), "")
        others = [n for n in self.sheet_names if n != name and (n in grids or n not in names)]
        return name, grids.get(name, Grid(pl.DataFrame())), others

    def read_grid(self, name: str) -> Grid:
        """Read a sheet as text. The value of a vertically merged cell is copied to all its rows."""
        load_merges = not self._is_opendocument
        with self._translate_errors():
            sheet = self._workbook.get_sheet_by_name(name, load_merged_cells=load_merges)
        if sheet.start is None or sheet.end is None:
            return Grid(pl.DataFrame())
        self._add_cell_count((sheet.end[0] + 1) * sheet.width)
        frames, batch_size = [], 1 + _BATCH_CELLS // sheet.width
        for batch in batched(_iter_numbered_rows(sheet, load_merges), batch_size, strict=False):
            numbers, *columns = zip(*batch, strict=True)
            cells = {f"c{index}": _format_cells(column) for index, column in enumerate(columns)}
            frames.append(pl.DataFrame({ROW_NUMBER: pl.Series(numbers, dtype=pl.UInt32)} | cells))
        merges: dict[int, list[range]] = {}
        for (top, left), (_, right) in sheet.merged_cell_ranges if load_merges else ():
            if sheet.start[1] <= left < (right := min(right, sheet.end[1])):
                indices = range(left - sheet.start[1], right - sheet.start[1] + 1)
                merges.setdefault(top + 1, []).append(indices)
        return Grid(pl.concat(frames) if frames else pl.DataFrame(), merges)

    def read_values(self, name: str) -> list[list[Any]]:
        """Read every cell of a sheet from A1 on, in its own type. An empty cell is ""."""
        with self._translate_errors():
            sheet = self._workbook.get_sheet_by_name(name, load_merged_cells=False)
            self._add_cell_count((sheet.end[0] + 1) * (sheet.end[1] + 1) if sheet.end else 0)
            return sheet.to_python(skip_empty_area=False)

    def _add_cell_count(self, cell_count: int) -> None:
        self._cell_count += cell_count
        if self._cell_count > limits.MAX_CELLS:
            raise self._make_size_error()

    def _make_size_error(self) -> InputError:
        cause = t"its sheets span over {limits.MAX_CELLS:,} cells"
        remedy = t"Delete the stray cells far below or beside the table, or save it as CSV"
        return limits.make_limit_error(self.name, cause, remedy, "too_many_cells")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # Some corrupt files cause a Rust panic, whose exception class cannot be imported.
            is_panic = type(error).__name__ == "PanicException"
            if not isinstance(error, CalamineError | OSError) and not is_panic:
                raise
            if "limit exceeded" in str(error):
                raise self._make_size_error() from error
            reason = str(error).rstrip(".")
            raise InputError(
                "unreadable_workbook",
                t"{self.name} cannot be opened as a workbook: {reason}. Save it again as .xlsx, "
                t"without a password.",
            ) from error


def _read_validated_bytes(path: Path) -> bytes:
    """Return the content of a workbook that is within the limits on archives."""
    with open_bytes(path) as file:
        data = file.read()
    if data.startswith(ZIP_SIGNATURE):
        with translate_archive_errors(path.name), zipfile.ZipFile(io.BytesIO(data)) as archive:
            validate_archive(archive, path.name)
            if any(name.lower().endswith(".zip") for name in archive.namelist()):
                text = t"{path.name} contains other archives. Extract it yourself."
                raise InputError("nested_archive", text)
            if len(data) * _MAX_DEFLATE_RATIO > limits.MAX_DECOMPRESSED_BYTES:
                _validate_actual_size(archive, path.name, len(data))
    return data


def _mark_uncalculated_formulas(data: bytes, source_name: str) -> io.BytesIO | None:
    """Return a copy with `UNCALCULATED_FORMULA` in such cells, or None if there are none.

    Calamine would read them as empty, or as the 0 that XlsxWriter stores until the next load.
    """

    def mark_cell(match: re.Match[bytes]) -> bytes:
        prefix, reference, attributes, zero = match.groups()
        if not (is_stale if zero else b'"str"' not in attributes):
            return match[0]
        cell = '<{0}c{1} t="str"><{0}v>{2}</{0}v></{0}c>'
        return cell.format(prefix.decode(), reference.decode(), UNCALCULATED_FORMULA).encode()

    with translate_archive_errors(source_name), zipfile.ZipFile(io.BytesIO(data)) as archive:
        names, marked_sheets = dict.fromkeys(archive.namelist()), {}
        settings = archive.read("xl/workbook.xml") if "xl/workbook.xml" in names else b""
        is_stale = b'fullCalcOnLoad="1"' in settings
        for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, names):
            xml = archive.read(name)
            if b"f>" in xml and (marked := _FORMULA_CELL.sub(mark_cell, xml)) != xml:
                marked_sheets[name] = marked
        if not marked_sheets:
            return None
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as marked_archive:
            for name in names:
                marked_archive.writestr(name, marked_sheets.get(name) or archive.read(name))
    return io.BytesIO(buffer.getvalue())


def _validate_no_merged_rows(data: bytes, source_name: str) -> None:
    """Calamine lists no merged cells for OpenDocument, so they would be read as empty."""
    with translate_archive_errors(source_name), zipfile.ZipFile(io.BytesIO(data)) as archive:
        content = archive.read("content.xml") if "content.xml" in archive.namelist() else b""
    if re.search(rb"number-rows-spanned=.(?!1\D)", content):
        text = t"{source_name} has vertically merged cells. Save it as .xlsx."
        raise InputError("merged_cells", text)


def _validate_actual_size(archive: zipfile.ZipFile, source_name: str, compressed_size: int) -> None:
    """Decompress every member, because Calamine ignores the sizes that an archive declares."""
    size = 0
    for member in map(copy.copy, archive.infolist()):
        member.file_size = 2**62
        with archive.open(member) as file:
            while block := file.read(BLOCK_BYTES):
                size += len(block)
                limits.validate_decompressed_size(source_name, size, compressed_size)


def _iter_numbered_rows(sheet: CalamineSheet, load_merges: bool) -> Iterator[list[Any]]:
    """Yield each non-empty row, preceded by its number."""
    first_column = sheet.start[1] if sheet.start else 0
    merges_by_top_row: dict[int, list[tuple[int, int]]] = {}
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if load_merges else ():
        if bottom > top and 0 <= column - first_column < sheet.width:
            merges_by_top_row.setdefault(top, []).append((column - first_column, bottom))
    last_merges: dict[int, tuple[Any, int]] = {}
    for row_index, row in enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True)):
        if row.count(None) == len(row):
            continue
        for column, bottom in merges_by_top_row.get(row_index, ()):
            last_merges[column] = (row[column], bottom)
        for column, (value, bottom) in last_merges.items():
            if bottom >= row_index:
                row[column] = value
        yield [row_index + 1, *row]


def _format_cells(cells: Sequence[Any]) -> pl.Series:
    """Convert `cells` to text. Numbers keep all their digits, and integers have no `.0`."""
    types = {*map(type, cells)}
    if CellError in types:
        cells = [cell.value if isinstance(cell, CellError) else cell for cell in cells]
    series = pl.Series("text", cells, pl.String, strict=False)
    if float not in types:
        return series
    number = pl.lit(pl.Series([c if type(c) is float else None for c in cells], dtype=pl.Float64))
    text = pl.col("text")
    return series.to_frame().select(
        pl.when(number.is_null())
        .then(text)
        # A spreadsheet keeps 15 digits, so scientific notation marks a longer integer as rounded.
        .when(number.abs() >= 1e15)
        .then(text.str.replace(r"^(-?\d)(\d{15})\.0$", "${1}.${2}e+15"))
        # In a table with text such as 2,5, the number 1.234 would be parsed as 1234.
        .otherwise(text.str.replace(r"^-?[1-9]\d{0,2}\.\d{3}$", "${0}0").str.strip_suffix(".0"))
    )[:, 0]
