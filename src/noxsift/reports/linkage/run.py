"""Turns the plausible pairs, and what agencies and users declare, into clusters."""

import numpy as np
import polars as pl

from noxsift.core.arrays import Bools, Ints
from noxsift.reports.linkage.clusters import build_star_clusters, merge_reports
from noxsift.reports.linkage.links import (
    BASIS_DTYPE,
    CERTAIN,
    DUPLICATE,
    LINK_SCHEMA,
    SUSPECTED_DESPITE_CONFLICT,
    Linkage,
    LinkageDecisions,
)
from noxsift.reports.linkage.pairs import PlausiblePairs
from noxsift.reports.linkage.records import (
    AGE_LOWER,
    CODE_COUNT,
    EVENT_DATE,
    MISSING,
    RECEIVED,
    SEX,
    WEIGHT,
    MatchRecords,
)
from noxsift.reports.linkage.scoring import score_pairs
from noxsift.reports.linkage.tiers import assign_tiers

_FIELD_WORTH = 3
"""For completeness, an age, sex, weight or event date counts as this many drugs or events."""
_PAIR_SCHEMA = pl.Schema(
    {
        "first": pl.Int32(),
        "second": pl.Int32(),
        "score": pl.Float32(),
        "basis": BASIS_DTYPE,
        "tier": pl.Int8(),
    }
)


def link_records(
    records: MatchRecords,
    plausible: PlausiblePairs,
    decisions: LinkageDecisions | None = None,
    agency_groups: pl.DataFrame | None = None,
    is_excerpt: Bools | None = None,
) -> Linkage:
    """Cluster `records`, whose order only breaks ties.

    `agency_groups` has `report` and `group`, for the duplicates that an agency lists. A report in
    `is_excerpt`, such as a line listing's row, never represents a full record.
    """
    decisions = decisions or LinkageDecisions()
    matches, false_count = assign_tiers(records, plausible)
    pairs = pl.concat([_pair_groups(agency_groups, "agency"), matches.cast(_PAIR_SCHEMA)])
    del matches
    if (separated := decisions.separated) is not None and separated.height:
        groups = separated["report"], separated["group"].rank("dense")
        first, second = (pl.col(n).replace_strict(*groups, default=0) for n in ("first", "second"))
        pairs = pairs.filter(first == second)
    pairs = pl.concat([_pair_groups(decisions.confirmed, "user"), pairs])
    if pairs.is_empty():
        return Linkage(expected_false_matches=false_count)
    return Linkage(_build_links(records, plausible, pairs, is_excerpt), false_count)


def _pair_groups(groups: pl.DataFrame | None, basis: str) -> pl.DataFrame:
    """Pair each report with those just before it in its group. Such a pair has no score."""
    if groups is None:
        return pl.DataFrame(schema=_PAIR_SCHEMA)
    # With one neighbour each, a report that a user separates would cut its group in two.
    neighbors = pl.concat_list(pl.col("report").shift(lag).over("group") for lag in range(1, 9))
    pairs = groups.sort("report").select(first="report", second=neighbors).explode("second")
    pairs = pairs.drop_nulls().with_columns(score=None, basis=pl.lit(basis), tier=CERTAIN)
    return pairs.cast(_PAIR_SCHEMA)


def _build_links(
    records: MatchRecords,
    plausible: PlausiblePairs,
    pairs: pl.DataFrame,
    is_excerpt: Bools | None,
) -> pl.DataFrame:
    """Cluster by the certain pairs, then those clusters' heads by each tier in turn."""
    _, weights, min_score = plausible
    pairs = pairs.sort("score", "first", "second", descending=True, maintain_order=True)
    ranks = np.zeros(len(records), np.int32)
    ranks[pairs["first"].to_numpy()] = ranks[pairs["second"].to_numpy()] = 1
    reports = np.flatnonzero(ranks)
    reports = reports[_rank_by_completeness(records, reports, is_excerpt)]
    ranks[reports] = np.arange(len(reports))
    first, second = ranks[pairs["first"].to_numpy()], ranks[pairs["second"].to_numpy()]
    patients = records.fields[reports, AGE_LOWER : SEX + 1]
    tiers = pairs["tier"].to_numpy()
    is_certain = tiers == CERTAIN
    heads = merge_reports(first[is_certain], second[is_certain], tiers[is_certain] >= 0, patients)

    def merge_tier(heads: Ints, mask: Bools, *, needs_event: bool) -> Ints:
        def is_similar(members: Ints, roots: Ints) -> Bools:
            scores = score_pairs(records, weights, reports[members], reports[roots])
            return (scores.score >= min_score) & ((scores.event_similarity > 0) | (not needs_event))

        mask = mask & (heads[first] != heads[second])
        is_forced = tiers[mask] == SUSPECTED_DESPITE_CONFLICT
        indices = heads[first[mask]], heads[second[mask]]
        return build_star_clusters(*indices, is_forced, patients, is_similar)[heads]

    representatives = merge_tier(heads, tiers == DUPLICATE, needs_event=True)
    clusters = merge_tier(representatives, np.ones(pairs.height, bool), needs_event=False)
    # Each report is explained by its best pair among its duplicates, or else within its cluster.
    count = pairs.height
    priority = np.arange(count) + count * (representatives[first] != representatives[second])
    priority[clusters[first] != clusters[second]] = 2 * count
    best = np.full(len(reports), 2 * count)
    for members in (first, second):
        np.minimum.at(best, members, priority)
    members = np.flatnonzero(best < 2 * count)
    best = best[members] % count
    links: pl.DataFrame = pairs.select("score", "basis")[best].with_columns(
        report=reports[members],
        representative=reports[representatives[members]],
        cluster=reports[clusters[members]],
        matched=reports[first[best] + second[best] - members],
    )
    return links.select(LINK_SCHEMA.names()).cast(LINK_SCHEMA).sort("report")


def _rank_by_completeness(records: MatchRecords, reports: Ints, is_excerpt: Bools | None) -> Ints:
    """Return the order of `reports` from the most complete. The first received breaks a tie."""
    fields, offsets = records.fields[reports], records.tokens.indptr
    known_count = (fields[:, [AGE_LOWER, SEX, WEIGHT, EVENT_DATE]] != MISSING).sum(axis=1)
    completeness = offsets[reports + 1] - offsets[reports] + _FIELD_WORTH * known_count
    keys = [fields[:, RECEIVED].astype(np.int32) % (CODE_COUNT + 1), -completeness]
    return np.lexsort(keys if is_excerpt is None else [*keys, is_excerpt[reports]])
