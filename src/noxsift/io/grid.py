"""A grid of text cells: its header, its footer and its missing values.

Expected headers are passed as `header_keys`, in the form that `normalize_header` gives.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, zip_longest

import polars as pl

from noxsift.io.normalize import normalize_header, normalize_names

ROW_NUMBER = "__row__"
"""The hidden column with each row's number in its file, for messages."""
MAX_TITLE_ROWS = 30
"""Also the maximum number of footer rows."""
SQL_NULL_VALUES = ["", "NA", "NULL", "\\N"]
"""The missing values of database exports, for engines that read large files themselves."""
MISSING_VALUES = [*SQL_NULL_VALUES, "N/A", "n/a", "<NA>", "null", "NaN", "nan", "NAN", "-nan"]
MISSING_VALUES += ["-", "–", "—", ".", "#N/A", "#NV", "#N/B", "#N/D", "#NULL!"]

SAMPLE_ROWS, _SAMPLE_CELLS = 200, 20_000
# Whitespace, and the control characters that concatenated, DOS and fixed-width files contain.
PADDING = " \t\n\r\xa0\u2007\u2009\u202f\u3000\u200b\ufeff\x00\x1a"
_TOTAL_LABELS = {"total", "totals", "grandtotal", "sum", "summe", "gesamt", "gesamtergebnis"}
_TOTAL_LABELS |= {"totale", "totaal", "totalgeneral", "totalgénéral", "somme"}
_FOOTNOTE = re.compile(
    r"\(?\d+ (rows?|records?|zeilen?)\b|[*#†©]+ ?\w+ \w"
    r"|(sources?|notes?|quelle|stand|hinweis) ?:|(exported|generated|printed|created|erstellt)\b",
    re.IGNORECASE,
)

type GridRow = Sequence[str | None]


@dataclass(frozen=True)
class Grid:
    """The cells of a text file or a worksheet."""

    cells: pl.DataFrame
    """`ROW_NUMBER`, followed by columns of text."""
    horizontal_merges: Mapping[int, list[range]] = field(default_factory=dict)
    """The column indices of each cell that is merged across columns, by row number."""
    characters: str = f"{PADDING}'="
    """Those of the default that may occur in `cells`."""


def clean_cells(cells: pl.Expr) -> pl.Expr:
    """Trim `cells`, unescape them, and replace missing values by null."""
    # With `'=a` and `="007"`, CSV files stop a spreadsheet from evaluating text.
    trimmed = cells.str.strip_chars(PADDING)
    return replace_missing(trimmed.str.replace(r"""^'([=+@-])|^="(.*)"$""", "${1}${2}"))


def replace_missing(cells: pl.Expr) -> pl.Expr:
    return pl.when(~cells.is_in(MISSING_VALUES)).then(cells)


def is_missing_name(names: pl.Series) -> pl.Series:
    """Return which drug or event `names` are "none" or a missing value, in any letter case.

    >>> is_missing_name(pl.Series(["N/a", "None", " ", "Na", "aspirin"])).to_list()
    [True, True, True, False, False]
    """
    # Na is sodium.
    keys = {"none", *normalize_names(pl.Series(MISSING_VALUES))} - {"na"}
    return normalize_names(names).is_in(list(keys))


def make_column_names(header: Iterable[str | None]) -> list[str]:
    """Return a distinct, non-empty name for each cell of `header`.

    >>> make_column_names(["a", None, " a", "*"])
    ['a', 'column 2', 'a 2', '* (column)']
    """
    names: dict[str, None] = {}
    duplicate_counts = Counter[str]()
    for number, cell in enumerate(header, start=1):
        name = base = escape_column_name(" ".join((cell or "").split()) or f"column {number}")
        while name in names:
            duplicate_counts[base] += 1
            name = f"{base} {duplicate_counts[base] + 1}"
        names[name] = None
    return list(names)


def escape_column_name(name: str) -> str:
    """Add a suffix to `ROW_NUMBER`, and to `*` and `^...$`, which Polars treats as patterns."""
    is_reserved = name in (ROW_NUMBER, "*") or (name.startswith("^") and name.endswith("$"))
    return f"{name} (column)" if is_reserved else name


def sample_rows(rows: Iterable[GridRow]) -> list[GridRow]:
    """Return enough of the first `rows` to find the header."""
    sample, cell_count = [], 0
    for row in islice(rows, SAMPLE_ROWS):
        sample.append(row)
        cell_count += count_filled_cells(row)
        if cell_count > _SAMPLE_CELLS and len(sample) > 5:
            break
    return sample


def find_header_row(rows: Sequence[GridRow], header_keys: Collection[str]) -> int:
    """Return the index of the first row of about the modal width with the most expected headers."""
    widths = Counter(width for row in rows if (width := count_filled_cells(row)))
    modal_width = max(widths, key=lambda width: (widths[width], width))
    min_width = max(min(2, modal_width), 0.6 * modal_width)
    indices = [
        index
        for index, row in enumerate(rows)
        # A header is narrower than its rows if its cells are merged.
        if count_filled_cells(row) >= min_width or is_header(row, header_keys)
    ]
    candidates = [rows[index] for index in indices[:MAX_TITLE_ROWS]]
    scores = [count_expected_headers(row, header_keys) for row in candidates]
    if max(scores) > scores[0]:
        candidates = _mask_numbered_values(candidates)
        scores = [count_expected_headers(row, header_keys) for row in candidates]
    return indices[scores.index(max(scores))]


def is_header(row: GridRow, header_keys: Collection[str]) -> bool:
    """Return whether most cells of `row`, and at least two, are distinct expected headers."""
    return 2 * count_expected_headers(list(set(row)), header_keys) > max(2, count_filled_cells(row))


def is_footer(row: GridRow) -> bool:
    """Return whether a `row` at the end of a table is its total or a footnote."""
    first_cell = next(filter(None, row), "")
    is_only_cell = len(row) > 1 and count_filled_cells(row) == 1
    is_footnote = bool(is_only_cell and _FOOTNOTE.match(first_cell))
    return is_footnote or normalize_header(first_cell) in _TOTAL_LABELS


def count_filled_cells(row: GridRow) -> int:
    return sum(bool(cell and cell.strip()) for cell in row)


def count_expected_headers(row: GridRow, header_keys: Collection[str]) -> int:
    """Count the cells that are an expected header, with or without a numeric suffix."""
    keys = [normalize_header(cell) for cell in row if cell]
    return sum(key in header_keys or key.rstrip("0123456789") in header_keys for key in keys)


def _mask_numbered_values(rows: Sequence[GridRow]) -> list[GridRow]:
    """Replace Drug1 by null in a column that also has Drug2 or Drug: there it is not a header."""
    columns = []
    for cells in zip_longest(*rows):
        keys = map(normalize_header, filter(None, cells))
        stems = {key: key.rstrip("0123456789") for key in keys}
        stem_counts = Counter(stems.values())
        values = {key for key, stem in stems.items() if key != stem and stem_counts[stem] > 1}
        columns.append([None if normalize_header(cell or "") in values else cell for cell in cells])
    return list(zip(*columns, strict=True))
