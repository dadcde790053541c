"""The drug tree of a simulation: the user's, or a synthetic one with the shape of ATC."""

from pathlib import Path
from string import ascii_uppercase

import numpy as np
import polars as pl

from noxsift.vocabulary.drugs.tree import DrugTree
from noxsift.vocabulary.drugs.tree_builder import build_tree
from noxsift.vocabulary.settings import VocabularyOptions

_MEAN_CHILD_COUNTS = (6.7, 2.9, 3.4, 5.9)


def generate_atc_codes() -> list[str]:
    """Return about 5,500 synthetic substance codes, whose prefixes define their classes."""
    rng = np.random.default_rng(0)
    digits = [f"{number:02}" for number in range(1, 21)]
    codes = list("ABCDGHJLMNPRSV")
    for mean, suffixes in zip(
        _MEAN_CHILD_COUNTS, (digits, ascii_uppercase, ascii_uppercase, digits), strict=True
    ):
        codes = [
            code + suffix for code in codes for suffix in suffixes[: 1 + rng.poisson(mean - 1)]
        ]
    return codes


def build_simulation_tree(atc: Path | None = None, tree: Path | None = None) -> DrugTree:
    """Build the tree in the file `atc` or `tree`, or else the synthetic one."""
    vocabulary = VocabularyOptions(atc=atc, tree=tree)
    codes = [] if vocabulary.get_non_defaults() else generate_atc_codes()
    return build_tree(pl.Series(codes, dtype=pl.String), vocabulary)[0]
