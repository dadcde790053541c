"""`distance`: the edit distances in the drug tree between named cocktails."""

import numpy as np
import polars as pl

from noxsift.analyses.cocktails.genetic.edit_distance import (
    MAX_PAIRWISE_COCKTAILS,
    compute_distances,
)
from noxsift.analyses.cocktails.index.scoring import to_cocktail_list
from noxsift.analyses.cocktails.index.tree_arrays import build_tree_arrays
from noxsift.analyses.cocktails.parsing import CocktailSource, parse_cocktails
from noxsift.analyses.cocktails.settings import MAX_SEARCH_SIZE, CocktailListOptions
from noxsift.core.columns import Column, index_columns
from noxsift.core.errors import InputError
from noxsift.core.result import AnalysisKind, ResultData
from noxsift.reports.model import Reports

_DISTANCE_COLUMNS = index_columns(
    Column("cocktail_1", "text", "First cocktail", "The drugs or classes, joined by +."),
    Column("cocktail_2", "text", "Second cocktail", "The drugs or classes, joined by +."),
    Column("distance", "number", "Distance", "The edit distance, in steps of the drug tree."),
    Column("dissimilarity", "number", "Dissimilarity", "The distance scaled to 0 to 1 by size."),
)


def compute_pairwise_distances(
    reports: Reports, settings: CocktailListOptions, in_memory: CocktailSource | None = None
) -> ResultData:
    tree_arrays = build_tree_arrays(reports.tree)
    matrix = parse_cocktails(reports, tree_arrays, settings, in_memory)
    size = (matrix >= 0).sum(axis=1).max()
    max_count, max_size = MAX_PAIRWISE_COCKTAILS, MAX_SEARCH_SIZE
    if not 2 <= len(matrix) <= max_count or size > max_size:
        text = t"Distances need 2 to {max_count:,} cocktails of at most {max_size} members."
        raise InputError("invalid_distance_input", text)
    labels = pl.Series(list(map(reports.tree.format_label, to_cocktail_list(matrix))))
    pairs = first, second = np.triu_indices(len(matrix), 1)
    distance, dissimilarity = compute_distances(tree_arrays, np.ascontiguousarray(matrix[:, :size]))
    columns = (labels.gather(first), labels.gather(second), distance[pairs], dissimilarity[pairs])
    return ResultData(
        "Distances between cocktails",
        pl.DataFrame(dict(zip(_DISTANCE_COLUMNS, columns, strict=True))),
        columns=_DISTANCE_COLUMNS,
        analysis=AnalysisKind.COCKTAIL_DISTANCE,
    )
