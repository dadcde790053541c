"""Reads dictionaries of drug names: the user's own, DiAna's, or an edited listing of `names`."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import polars as pl

from noxsift.core.errors import InputError
from noxsift.io.grid import MISSING_VALUES
from noxsift.io.normalize import normalize_names
from noxsift.io.reader import read_table
from noxsift.io.table import InputTable

_NAME_HEADERS: tuple[str, ...] = ("raw_name", "drugname", "raw", "brand", "brand_name")
_NAME_HEADERS += ("trade_name", "product", "from")
_INGREDIENT_HEADERS: tuple[str, ...] = ("ingredient", "substance", "ingredients", "substances")
_INGREDIENT_HEADERS += ("active_ingredient", "to")
# Used only if the table has none of the above.
_FALLBACK_NAME_HEADERS = ("name", "drug", "medication", "synonym")
_FALLBACK_INGREDIENT_HEADERS = ("generic", "generic_name", "inn", "prod_ai", "atc", "atc_code")
_DIANA_COLUMNS = ("drugname", "Substance")
OWN, GENERAL, LISTING = "own", "general", "listing"
"""The `kind` of an entry: the user's, DiAna's, or a row of `names` that may have been edited."""
_SCHEMA = pl.Schema(
    {"key": pl.String(), "ingredients": pl.List(pl.String)}
    | dict.fromkeys(("kind", "raw_name", "method"), pl.String())
)


def normalize_dictionary_keys(names: pl.Series) -> pl.Series:
    """Apply `normalize_names` and remove outer punctuation, which DiAna's names lack."""
    keys = normalize_names(names)
    trimmed = keys.str.replace_all(r"^[^\w(\[]+|[^\w)\]%+]+$", "")
    return trimmed.zip_with(trimmed != "", keys).str.replace_many(["( ", " )"], ["(", ")"])


def read_dictionaries(paths: Iterable[Path], encoding: str | None = None) -> pl.DataFrame:
    """Return the entries that have ingredients. Only a listing's have `raw_name` and `method`."""
    return merge_dictionaries([_read_dictionary(path, encoding) for path in paths])


def merge_dictionaries(dictionaries: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `dictionaries`. A later entry overrides an earlier one of its key and kind."""
    frames = [_SCHEMA.to_frame(), *dictionaries]
    rows = pl.concat(
        [frame.with_columns(file=pl.lit(index)) for index, frame in enumerate(frames)],
        how="diagonal",
    )
    # A store's dictionary was normalised by the version that wrote it, and may have no `kind`.
    rows = rows.with_columns(normalize_names(rows["key"]), pl.col("kind").fill_null(OWN))
    entries = rows.filter(pl.col("kind") != LISTING).unique(["key", "kind"], keep="last")
    # A listing can have several rows for one key.
    listing = rows.filter(pl.col("kind") != GENERAL).filter(
        pl.col("file") == pl.col("file").max().over("key"), kind=LISTING
    )
    return pl.concat([entries, listing]).drop("file").sort("key", "kind", maintain_order=True)


def _read_dictionary(path: Path, encoding: str | None) -> pl.DataFrame:
    name_headers = _NAME_HEADERS + _FALLBACK_NAME_HEADERS
    target_headers = _INGREDIENT_HEADERS + _FALLBACK_INGREDIENT_HEADERS
    table = read_table(path, expected_headers=name_headers + target_headers, encoding=encoding)
    name_column = table.find_column(_NAME_HEADERS) or table.require_column(name_headers)
    target_column = table.find_column(_INGREDIENT_HEADERS) or table.require_column(target_headers)
    method_column = table.find_column(["method"])
    is_listing = method_column and len(table.find_columns(["raw_name", "ingredients"])) == 2
    kind = GENERAL if (name_column, target_column) == _DIANA_COLUMNS else OWN
    names = table.read_text(name_column)
    rows = (
        pl.DataFrame({"name": normalize_names(names), "key": normalize_dictionary_keys(names)})
        .with_columns(
            ingredients=_read_ingredients(table, target_column),
            kind=pl.lit(LISTING if is_listing else kind),
            raw_name=names if is_listing else pl.lit(None, pl.String),
            method=table.read_text(method_column or "") if is_listing else pl.lit(None, pl.String),
        )
        .with_row_index()
        .filter(pl.col("key").is_not_null(), pl.col("ingredients").list.len() > 0)
    )
    if not is_listing and rows["name"].is_duplicated().any():
        # One row per ingredient of a combination cannot be told from a contradiction.
        signature = pl.col("ingredients").list.sort().list.join(";").str.to_lowercase()
        conflicts = rows.filter(signature != signature.first().over("name"))
        if kind == GENERAL:
            # The user cannot repair DiAna's file, so other methods map these names.
            rows = rows.join(conflicts, on="name", how="anti", maintain_order="left")
        elif conflicts.height:
            index, name = conflicts.select("index", "name").row(0)
            location = table.make_cell_locator(name_column)(index)
            raise InputError(
                "conflicting_dictionary_entries",
                t"{location}: {name!r} has other ingredients on an earlier row. Keep one row, and "
                t"separate the ingredients of a combination by semicolons.",
            )
    # Among names with one key, the name that equals the key comes last, and so overrides.
    return rows.sort(pl.col("name") == pl.col("key"), maintain_order=True).select(_SCHEMA.names())


def _read_ingredients(table: InputTable, column: str) -> pl.Series:
    """Read cells that are lists, JSON lists, or names separated by semicolons or plus signs."""
    if (series := table.read_series(column)).dtype.is_nested():
        lists = series.cast(pl.List(pl.String))
    else:
        cells = table.read_text(column)
        joined = cells.str.replace_all(r"\\| \+ ", ";").str.replace_all(";", "\0").to_list()
        # A name can start with a bracket, as in [18F]FDG.
        for index in cells.str.contains(r"""^\[\s*["'“„]|^\[[^\[\]]*\]$""").arg_true():
            joined[index] = "\0".join(_parse_json_list(cells[index], table, column, index))
        lists = pl.Series(joined, dtype=pl.String).str.split("\0")
    # DiAna marks the drugs of a clinical trial, which are the same substances.
    ingredient = pl.element().str.replace(r"(?i),\s*trial\s*$", "").str.strip_chars()
    return lists.list.eval(ingredient.filter(~ingredient.is_in(MISSING_VALUES)))


def _parse_json_list(cell: str, table: InputTable, column: str, index: int) -> list[str]:
    with suppress(ValueError):
        names = json.loads(cell)
        if all(isinstance(name, str) for name in names):
            return list(names)
    location = table.make_cell_locator(column)(index)
    raise InputError(
        "invalid_ingredient_list",
        t'{location}: {cell} is not a valid list. Write ["warfarin", "digoxin"], or the names '
        t"without brackets and separated by semicolons.",
    )
