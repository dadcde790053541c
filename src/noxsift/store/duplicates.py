"""Links the current reports of all partitions."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy.sparse import coo_array

from noxsift.core.arrays import Bools
from noxsift.core.parallel import map_threads
from noxsift.core.progress import track_progress
from noxsift.io.normalize import normalize_names
from noxsift.reports.linkage.links import Linkage, LinkageDecisions
from noxsift.reports.linkage.pairs import PlausiblePairs, find_plausible_pairs
from noxsift.reports.linkage.records import (
    MAX_PRODUCT_INGREDIENTS,
    SOURCE_COLUMNS,
    MatchRecords,
    TokenSpace,
    build_records,
    concat_records,
)
from noxsift.reports.linkage.run import link_records
from noxsift.store.merged import MergedPartitions, merge_partitions
from noxsift.store.pair_cache import PairCache
from noxsift.store.partition import Partition, compute_row_slices, concat_tables
from noxsift.store.versions import CURRENT, DELETED
from noxsift.vocabulary.drugs.mapping import DrugMappingConfig
from noxsift.vocabulary.names import number_rows, recode

BATCH_ROW_COUNT = 2_000_000
"""The partitions form batches of at least this many rows, in their canonical order."""


def link_partitions(
    cases: MergedPartitions,
    mapping: DrugMappingConfig,
    decisions: LinkageDecisions | None,
    cache: PairCache,
) -> Linkage:
    """Return the clusters, by position in the concatenated partitions.

    `decisions` name reports by `case_key`.
    """
    partitions, is_latest = cases.partitions, _find_latest_versions(cases)
    records, plausible = _search_batches(cases, mapping, cache)
    is_current = cases.versions.status[is_latest] == CURRENT
    report, first, second = (recode(n, is_current) > 0 for n in ("report", "first", "second"))
    records = replace(records, numbers=records.numbers.filter(report))
    plausible = plausible._replace(rows=plausible.rows.filter(first & second))
    keys = cases.versions.case_keys.filter(is_latest).to_frame("key").with_row_index("report")

    def index_groups(groups: pl.DataFrame | None) -> pl.DataFrame | None:
        if groups is None or groups.is_empty():
            return None
        groups = groups.select("group", key=pl.col("report").cast(pl.UInt64))
        return keys.join(groups, on="key").filter(report).select("report", "group")

    decisions = decisions or LinkageDecisions()
    is_excerpt = np.repeat(
        [partition.info.coverage == "product" for partition in partitions],
        [partition.count_rows("reports") for partition in partitions],
    )
    linkage = link_records(
        records,
        plausible,
        LinkageDecisions(index_groups(decisions.confirmed), index_groups(decisions.separated)),
        index_groups(_group_listed_duplicates(partitions)),
        is_excerpt[is_latest],
    )
    return linkage.renumber(np.flatnonzero(is_latest))


def _search_batches(
    cases: MergedPartitions, mapping: DrugMappingConfig, cache: PairCache
) -> tuple[MatchRecords, PlausiblePairs]:
    """Search each batch against all up to it, as if no later partition existed.

    Its pairs then depend on no later import, so they can be cached without changing any result.
    """
    # Each quarter adds a list of deleted cases, which sorts before all reports.
    partitions = [partition for partition in cases.partitions if partition.count_rows("reports")]
    stops: list[int] = []
    row_count = 0
    for stop, partition in enumerate(partitions, start=1):
        if (row_count := row_count + partition.count_rows("reports")) >= BATCH_ROW_COUNT:
            stops, row_count = [*stops, stop], 0
    searched_count, pairs = 0, None
    for stop in reversed([stop for stop in stops if stop < len(partitions)]):
        if (pairs := cache.read_pairs(partitions[:stop])) is not None:
            searched_count = stop
            break
    pending = [stop for stop in stops if searched_count < stop < len(partitions)]
    # A search takes time in proportion to all the partitions up to its batch.
    with track_progress("Finding duplicates", sum(pending) + len(partitions)) as advance:
        for stop in pending:
            prefix = merge_partitions(partitions[:stop], mapping)
            pairs = _search_batch(prefix, partitions[:searched_count], pairs)[2]
            cache.add_pairs(partitions[:stop], pairs)
            searched_count = stop
            del prefix
            advance(stop)
        records, plausible, pairs = _search_batch(cases, partitions[:searched_count], pairs)
    if len(partitions) in stops:
        cache.add_pairs(partitions, pairs)
    return records, plausible


def _search_batch(
    cases: MergedPartitions, searched: list[Partition], known_pairs: pl.DataFrame | None
) -> tuple[MatchRecords, PlausiblePairs, pl.DataFrame]:
    """Extend `known_pairs`, which are positions in the `searched` partitions."""
    is_latest, names = _find_latest_versions(cases), ("first", "second")
    if known_pairs is not None:
        indices = number_rows(is_latest)
        known_pairs = known_pairs.select(recode(name, indices) for name in names).drop_nulls()
    row_count = sum(item.count_rows("reports") for item in searched)
    records, positions = _build_store_records(cases), np.flatnonzero(is_latest)
    plausible = find_plausible_pairs(records, int(is_latest[:row_count].sum()), known_pairs)
    return records, plausible, plausible.rows.select(recode(name, positions) for name in names)


def _find_latest_versions(cases: MergedPartitions) -> Bools:
    """Deleted cases are searched too, so that a later deletion changes no batch."""
    return np.asarray((cases.versions.status == CURRENT) | (cases.versions.status == DELETED))


def _build_store_records(cases: MergedPartitions) -> MatchRecords:
    partitions, versions, names, name_codes, _, term_codes = cases
    ingredients, is_latest = names["ingredients"], _find_latest_versions(cases)
    entries = np.repeat(np.arange(len(ingredients)), ingredients.list.len())
    codes = normalize_names(ingredients.explode(empty_as_null=False)).rank("dense") - 1
    products = pl.DataFrame({"entry": entries, "drug": codes}).unique().sort("entry", "drug")
    products = products.with_columns(rank=pl.row_index().over("entry"))
    lookups = [
        pl.repeat(None, len(ingredients), dtype=pl.UInt32, eager=True).scatter(
            *products.filter(rank=rank).select("entry", "drug")
        )
        for rank in range(MAX_PRODUCT_INGREDIENTS)
    ]
    drug_count = codes.n_unique()
    space = TokenSpace(drug_count, drug_count + int(term_codes.max(initial=0)) + 1)
    slices = (compute_row_slices(partitions, table) for table in ("reports", "names", "terms"))

    def build_part(item: tuple[Partition, slice, slice, slice]) -> MatchRecords:
        partition, report_slice, name_slice, term_slice = item
        mask = is_latest[report_slice]
        report = recode("row", number_rows(mask))
        reports = (
            partition.get_table("reports")
            .select(SOURCE_COLUMNS)
            .with_columns(date=versions.first_dates[report_slice])
            .filter(pl.Series(mask))
        )
        rows = partition.get_table("drugs").select("name", "start_date", report=report).collect()
        # A null drug is dropped, and the start date of a product is needed only once.
        drugs = pl.concat(
            rows.lazy().select(
                "report",
                start_date=pl.lit(None, pl.Date) if rank else "start_date",
                drug=recode("name", lookup.gather(name_codes[name_slice])),
            )
            for rank, lookup in enumerate(lookups)
        )
        events = partition.get_table("events").select(
            report=report, event=recode("term", term_codes[term_slice])
        )
        return build_records(space, reports.collect(), drugs, events)

    return concat_records(map_threads(build_part, zip(partitions, *slices, strict=True), 2))


def _group_listed_duplicates(partitions: list[Partition]) -> pl.DataFrame | None:
    """Return the `group` of each case (`report`) that its agency lists as a duplicate."""
    links = concat_tables(partitions, "links").collect()
    if links.is_empty():
        return None
    from scipy.sparse.csgraph import connected_components

    cases = links["case_key"].clone().append(links["duplicate_key"]).unique().sort()
    edges = tuple(cases.search_sorted(column).to_numpy() for column in links)
    graph = coo_array((np.ones(links.height, bool), edges), shape=(len(cases), len(cases)))
    return pl.DataFrame({"report": cases, "group": connected_components(graph, directed=False)[1]})
