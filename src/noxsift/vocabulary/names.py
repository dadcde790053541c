"""Matching of names to targets, and their encoding as integers."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from noxsift.core.arrays import Bools, Ints
from noxsift.io.normalize import fold_names, normalize_names


class NameMatcher:
    """Matches normalised names to targets by exact look-up in an ordered list of rules.

    The first rule that has a key decides. A key with several targets in that rule is ambiguous:
    it matches nothing, and later rules are not consulted.

    Parameters
    ----------
    rules
        For each rule's name, a frame of `key` (a string or a list of strings) and `target`.
        A null target blocks its key.

    Examples
    --------
    >>> names = pl.DataFrame({"key": ["aspirin", "warfarin"], "target": [0, 1]})
    >>> synonyms = pl.DataFrame({"key": [["asa", "tablet"], ["tablet"]], "target": [0, 1]})
    >>> matcher = NameMatcher({"name": names, "synonym": synonyms})
    >>> matcher.match(pl.Series(["warfarin", "asa", "tablet"])).rows()
    [(1, 'name'), (0, 'synonym'), (None, None)]
    """

    def __init__(self, rules: Mapping[str, pl.DataFrame]) -> None:
        indexes = []
        for rule, entries in rules.items():
            if entries.schema["key"].is_nested():
                entries = entries.explode("key", empty_as_null=True)
            entries = entries.select(pl.col("key").cast(pl.String), "target").drop_nulls("key")
            target = pl.when(pl.col("key").is_unique()).then("target")
            indexes.append(entries.unique().with_columns(target, rule=pl.lit(rule)))
        self.index = pl.concat(indexes, how="vertical_relaxed").unique("key", keep="first")
        """A row for each `key`, with its `target` (null if ambiguous) and the deciding `rule`."""

    def match(self, keys: pl.Series, *fallback_keys: pl.Series) -> pl.DataFrame:
        """Return the `target` and `rule` of each key, in order; both are null if it is unmatched.

        An element of `fallback_keys` is used only where no rule has the earlier keys of its row.
        """
        keys = keys.cast(pl.String)
        for fallback in fallback_keys:
            is_indexed = keys.is_in(self.index["key"].implode()).fill_null(False)
            keys = keys.zip_with(is_indexed, fallback.cast(pl.String))
        matches = keys.to_frame("key").join(self.index, "key", how="left", maintain_order="left")
        return matches.select("target", rule=pl.when(pl.col("target").is_not_null()).then("rule"))


def merge_spellings(
    names: pl.Series, counts: Ints, *, exact: bool = False
) -> tuple[pl.Series, Ints]:
    """Merge the spellings of each name into the one with the highest total of `counts`.

    Returns the sorted names, and for each spelling the index of its name. With `exact`, names that
    differ in their inner whitespace stay distinct.

    >>> merged, codes = merge_spellings(pl.Series(["b", "A ", "a"]), np.array([1, 1, 2]))
    >>> merged.to_list(), codes.tolist()
    (['a', 'b'], [1, 0, 0])
    """
    spellings = pl.DataFrame(
        {
            "key": fold_names(names) if exact else normalize_names(names),
            "name": (names if exact else names.str.replace_all(r"\s+", " ")).str.strip_chars(),
            "count": counts,
        }
    )
    merged = (
        spellings.group_by("key", "name")
        .agg(pl.col("count").sum())
        .sort("key", "count", "name", descending=[False, True, False])
        .unique("key", keep="first", maintain_order=True)
    )
    return merged["name"], merged["key"].search_sorted(spellings["key"]).to_numpy()


def number_rows(mask: Bools) -> pl.Series:
    """Return each row's index among those in `mask`, or null, as the `codes` of `recode`."""
    indices = np.cumsum(mask, dtype=np.uint32) - 1
    return pl.select(pl.when(pl.Series(mask)).then(indices)).to_series()


def recode(column: str, codes: Ints | Bools | pl.Series) -> pl.Expr:
    """Replace each integer in `column` by the element of `codes` at that index."""
    is_series = isinstance(codes, pl.Series)
    lookup = pl.Series(column, codes if is_series else np.asarray(codes, np.uint32), pl.UInt32)
    return pl.col(column).map_batches(lookup.gather, pl.UInt32, is_elementwise=True)
