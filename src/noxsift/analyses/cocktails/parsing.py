"""Parses the cocktails that a user names in options, lists or tables."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from noxsift.analyses.cocktails.index.matching import MAX_MEMBERS
from noxsift.analyses.cocktails.index.scoring import sort_members, to_cocktail_matrix
from noxsift.analyses.cocktails.index.tree_arrays import TreeArrays, build_validity_mask
from noxsift.analyses.cocktails.settings import CocktailListOptions
from noxsift.core.arrays import Ints
from noxsift.core.errors import InputError
from noxsift.io.lists import parse_lists
from noxsift.io.normalize import normalize_header
from noxsift.io.reader import TableSource, read_table
from noxsift.io.table import InputTable
from noxsift.reports.model import Reports
from noxsift.vocabulary.drugs.tree import DrugTree

type CocktailSource = TableSource | Iterable[str | Iterable[str]]
"""A table, or a collection of labels such as "A+B" or of lists of members."""

_LABEL_HEADERS = ("cocktail", "cocktails", "combination")
TABLE_HEADERS = (*_LABEL_HEADERS, "members", "drug")


def parse_cocktails(
    reports: Reports,
    tree_arrays: TreeArrays,
    settings: CocktailListOptions,
    in_memory: CocktailSource | None = None,
) -> Ints:
    """Return the matrix of all named cocktails. `in_memory` replaces `settings.cocktails`."""
    tree = reports.tree
    matrices = [to_cocktail_matrix([tree.parse_cocktail(settings.drug)])] if settings.drug else []
    if settings.cocktail:
        matrices.append(_parse_entries(tree, tree_arrays, pl.Series(settings.cocktail)))
    if isinstance(in_memory, Iterable) and not hasattr(in_memory, "columns"):
        entries = in_memory if isinstance(in_memory, pl.Series | list) else list(in_memory)
        matrices += [_parse_entries(tree, tree_arrays, pl.Series(entries))] if len(entries) else []
    elif (source := settings.cocktails if in_memory is None else in_memory) is not None:
        encoding = reports.options.get("encoding")
        table = read_table(source, expected_headers=TABLE_HEADERS, encoding=encoding)
        column = read_cocktail_column(table).drop_nulls()
        try:
            matrices.append(_parse_entries(tree, tree_arrays, column))
        except InputError as error:
            raise InputError(error.code, t"{table.name}: {error}", parameter="cocktails") from error
    if not matrices:
        text = t"Name a combination with [[drug]], [[cocktail=A+B]] or [[cocktails=FILE]]."
        raise InputError("no_cocktail_named", text)
    size, limit = max(matrix.shape[1] for matrix in matrices), MAX_MEMBERS
    if size > limit:
        text = t"A combination may have at most {limit} members, not {size}."
        raise InputError("cocktail_too_large", text)
    return np.vstack(
        [np.pad(rows, ((0, 0), (0, size - rows.shape[1])), constant_values=-1) for rows in matrices]
    )


def read_cocktail_column(table: InputTable) -> pl.Series:
    """Return a list of members, or a label such as "A+B", for each row of `table`."""
    if column := table.find_column(["members"]):
        entries = parse_lists(table.read_series(column), f"{table.name}, column {column!r}")
    elif column := table.find_column(_LABEL_HEADERS):
        is_list = table.schema[column].is_nested()
        entries = table.read_series(column) if is_list else table.read_text(column)
    else:
        pattern = re.compile(r"(drug|member)(\d*|[a-d])")
        columns = [name for name in table.columns if pattern.fullmatch(normalize_header(name))]
        if not columns:
            raise InputError(
                "no_cocktail_column",
                t"{table.name} needs a column headed cocktail or members, or columns Drug1, Drug2 "
                t"and so on. Its columns are {table.columns:list}.",
            )
        members = pl.DataFrame([table.read_text(name) for name in columns])
        entries = members.select(pl.concat_list(pl.all()).list.drop_nulls()).to_series()
    if not entries.count():
        text = t"{table.name} lists no cocktail. It needs a header, then a row for each cocktail."
        raise InputError("empty_cocktail_table", text)
    return entries


def _parse_entries(tree: DrugTree, tree_arrays: TreeArrays, entries: pl.Series) -> Ints:
    """Look up rows of plain ids in bulk, and pass any other row to `DrugTree.parse_cocktail`."""
    is_text = not entries.dtype.is_nested()
    lists = entries.cast(pl.String).str.split("+") if is_text else entries.cast(pl.List(pl.String))
    sizes = lists.list.len().fill_null(0).to_numpy()
    dtype = pl.Categorical(pl.Categories.random())
    members = lists.explode(empty_as_null=False, keep_nulls=False).fill_null("").cast(dtype)
    matrix = np.full((len(lists), max(sizes.max(), 1)), -1, np.int64)
    is_member = np.arange(matrix.shape[1]) < sizes[:, None]
    category_nodes = tree.find_nodes_by_id(dtype.categories.to_series())
    matrix[is_member] = category_nodes[members.to_physical().to_numpy()]
    unresolved = (is_member & (matrix < 0)).any(axis=1)
    matrix = sort_members(matrix)
    unresolved |= ~build_validity_mask(tree_arrays, matrix)
    if is_text and (names_with_plus := [name for name in {*tree.ids, *tree.names} if "+" in name]):
        is_ambiguous = entries.str.contains_any(names_with_plus, ascii_case_insensitive=True)
        unresolved |= is_ambiguous.to_numpy()
    for row in np.flatnonzero(unresolved).tolist():
        cocktail = tree.parse_cocktail(entries[row] if entries[row] is not None else [])
        matrix[row] = -1
        matrix[row, : len(cocktail)] = cocktail
    return matrix
