"""The data sets D1 to D4 of Bangard et al.: random drugs, and four harmful combinations."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from noxsift.core.arrays import Ints
from noxsift.core.errors import InputError
from noxsift.simulation.drug_lists import convert_to_name_lists
from noxsift.vocabulary.drugs.tree import DrugTree

# The paper gives all parameters of D1, but only the sizes that occur in the other data sets.
COCKTAIL_SIZES = {"d1": (3, 3, 2, 2), "d2": (2, 2, 2, 2), "d3": (3, 3, 3, 3), "d4": (4, 3, 2, 2)}
_COCKTAIL_RISKS = (1 / 100, 1 / 200, 1 / 100, 1 / 200)
_BACKGROUND_RISK = 1 / 15_000
_FULL_EXPOSURE_PROPORTION = 0.01
_PARTIAL_EXPOSURE_PROPORTION = 0.015
_MEAN_DRUG_COUNT = 4


class CocktailDataset(NamedTuple):
    reports: pl.DataFrame
    """Columns `report_id`, `drugs` and `event`."""
    truth: pl.DataFrame
    """Columns `cocktail`, `members`, `event_probability`, `n_exposed` and `n_cases`."""


class _SimulatedGroup(NamedTuple):
    nodes: list[int]
    proportion: float
    risk: float


def simulate_cocktail_dataset(
    kind: str, tree: DrugTree, report_count: int, rng: np.random.Generator
) -> CocktailDataset:
    """Simulate the data set `kind`. An exposed report lists one drug of each member class."""
    sizes = COCKTAIL_SIZES[kind]
    members = iter(_sample_disjoint_nodes(tree, sum(sizes), rng))
    cocktails = [sorted(next(members) for _ in range(size)) for size in sizes]
    groups = [
        _SimulatedGroup(cocktail, _FULL_EXPOSURE_PROPORTION, risk)
        for cocktail, risk in zip(cocktails, _COCKTAIL_RISKS, strict=True)
    ]
    # Reports that lack one member show that the effect needs the whole combination.
    groups += [
        _SimulatedGroup(list(subset), _PARTIAL_EXPOSURE_PROPORTION, 0.0)
        for cocktail in cocktails
        if len(cocktail) > 2
        for subset in combinations(cocktail, len(cocktail) - 1)
    ]
    proportions = [group.proportion for group in groups]
    assignments = rng.choice(len(groups) + 1, report_count, p=[*proportions, 1 - sum(proportions)])
    risks = np.array([*(group.risk for group in groups), _BACKGROUND_RISK])[assignments]
    drug_matrix = _sample_drugs(tree, groups, assignments, rng)
    is_case = rng.random(report_count) < risks
    exposure_masks = [
        np.all([drug_matrix @ tree.build_descendant_mask([node]) for node in cocktail], axis=0)
        for cocktail in cocktails
    ]
    reports = {
        "report_id": np.arange(1, report_count + 1),
        "drugs": convert_to_name_lists(drug_matrix, tree.ids),
        "event": is_case,
    }
    truth = {
        "cocktail": [tree.format_label(cocktail) for cocktail in cocktails],
        "members": [[tree.ids[node] for node in cocktail] for cocktail in cocktails],
        "event_probability": _COCKTAIL_RISKS,
        "n_exposed": [int(mask.sum()) for mask in exposure_masks],
        "n_cases": [int(is_case[mask].sum()) for mask in exposure_masks],
    }
    return CocktailDataset(pl.DataFrame(reports), pl.DataFrame(truth))


def _sample_drugs(
    tree: DrugTree, groups: list[_SimulatedGroup], assignments: Ints, rng: np.random.Generator
) -> csr_array:
    """Sample the report-by-node matrix. Reports assigned to `len(groups)` get random drugs."""
    background = np.flatnonzero(assignments == len(groups))
    rows = [np.repeat(background, np.maximum(rng.poisson(_MEAN_DRUG_COUNT, len(background)), 1))]
    drugs = [rng.choice(np.flatnonzero(tree.is_leaf), len(rows[0]))]
    for index, group in enumerate(groups):
        for node in group.nodes:
            leaves = np.flatnonzero(tree.build_descendant_mask([node]) & tree.is_leaf)
            rows.append(np.flatnonzero(assignments == index))
            drugs.append(rng.choice(leaves, len(rows[-1])))
    coordinates = np.concatenate(rows), np.concatenate(drugs)
    shape = len(assignments), len(tree)
    return csr_array((np.ones(len(coordinates[0]), bool), coordinates), shape=shape)


def _sample_disjoint_nodes(tree: DrugTree, member_count: int, rng: np.random.Generator) -> Ints:
    """Sample lowest-level classes if the tree has `member_count` of them, or else drugs."""
    leaves = np.flatnonzero(tree.is_leaf)
    leaf_counts = np.bincount(tree.parent[leaves] + 1, minlength=len(tree) + 1)[1:]
    is_lowest = (leaf_counts > 0) & (np.diff(tree.descendants.indptr) == leaf_counts + 1)
    for mask in (is_lowest & (leaf_counts >= 3), is_lowest, tree.is_leaf):
        if mask.sum() >= member_count:
            return np.asarray(rng.choice(np.flatnonzero(mask), member_count, replace=False))
    drug_count = len(leaves)
    text = (
        t"The tree has {drug_count:count drug}, but the simulated combinations need "
        t"{member_count}. Give a larger [[tree]]."
    )
    raise InputError("tree_too_small", text)
