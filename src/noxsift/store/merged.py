"""Several partitions as one set of cases, with common codes for drug names and terms."""

from typing import NamedTuple

import numpy as np
import polars as pl

from noxsift.core.arrays import Ints
from noxsift.store.partition import NAME_COLUMNS, Partition, concat_tables
from noxsift.store.versions import CaseVersions, resolve_versions
from noxsift.vocabulary.drugs.mapping import DrugMappingConfig, map_agency_names
from noxsift.vocabulary.names import merge_spellings


class MergedPartitions(NamedTuple):
    partitions: list[Partition]
    versions: CaseVersions
    names: pl.DataFrame
    """Each distinct drug name, with its `ingredients` and `method`."""
    name_codes: Ints
    """For each row of the partitions' concatenated names, its row in `names`."""
    terms: pl.Series
    term_codes: Ints


def merge_partitions(partitions: list[Partition], mapping: DrugMappingConfig) -> MergedPartitions:
    names, name_codes = _merge_names(partitions)
    names = names.hstack(map_agency_names(names, mapping))
    versions = resolve_versions(partitions)
    return MergedPartitions(partitions, versions, names, name_codes, *_merge_terms(partitions))


def _merge_names(partitions: list[Partition]) -> tuple[pl.DataFrame, Ints]:
    """Return the distinct drug names, and the entry of each partition's names among them."""
    rows = concat_tables(partitions, "names", *NAME_COLUMNS, "rows").collect()
    names = rows.group_by(NAME_COLUMNS).agg(pl.col("rows").sum()).sort(NAME_COLUMNS)
    names = names.with_row_index("entry")
    entries = rows.join(names, on=NAME_COLUMNS, nulls_equal=True, maintain_order="left")["entry"]
    return names, entries.to_numpy()


def _merge_terms(partitions: list[Partition]) -> tuple[pl.Series, Ints]:
    """Return the distinct terms, and the entry of each partition's terms among them."""
    texts = concat_tables(partitions, "terms", "text").collect().to_series()
    spellings = texts.unique().sort()
    # Legacy terms are upper case, so any other spelling is preferred.
    is_mixed_case = (spellings != spellings.str.to_uppercase()).to_numpy()
    terms, codes = merge_spellings(spellings, is_mixed_case)
    return terms, codes[spellings.search_sorted(texts).to_numpy()].astype(np.uint32)
