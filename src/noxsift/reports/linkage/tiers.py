"""Decides which of the plausible pairs are duplicates, and which are suspected."""

import numpy as np
import polars as pl

from noxsift.core.arrays import Floats
from noxsift.reports.linkage.links import (
    BASIS_DTYPE,
    DUPLICATE,
    SUSPECTED,
    SUSPECTED_DESPITE_CONFLICT,
)
from noxsift.reports.linkage.pairs import PlausiblePairs, filter_pairs
from noxsift.reports.linkage.records import (
    ADULT_AGE_CODE,
    AGE_LOWER,
    AGE_UPPER,
    INFANT_MONTHS,
    LITERATURE,
    MISSING,
    SERIES,
    SEX,
    MatchRecords,
)
from noxsift.reports.linkage.scoring import HAS_AGES, HAS_DECOYS, MIN_DECOY_GAP
from noxsift.reports.linkage.thresholds import select_matches

_MAX_FALSE_MATCH_RATE, _MAX_MARGINAL_RATE, _MAX_SUSPECTED_RATE = 0.05, 1 / 3, 0.5
_MIN_MATCH_SCORE = 18.0
"""In a small table, a series of like patients may have no decoy at all."""
_MIN_SIMILARITY, _MIN_EVENT_SIMILARITY = 0.35, 0.2
"""Below these, two reports of one patient are of different episodes."""
_NO_DECOY_BITS, _MIN_NO_DECOY_SCORE = 4.0, 23.0
"""A pair with neither age nor sex has no decoys. It needs these extra bits, and this score."""
_NO_OVERLAP_BITS = 6.0
"""A pair with no drug, or no event, in common needs this many more."""
_OVERWHELMING_BITS, _OVERWHELMING_SIMILARITY = 50.0, 0.6
"""Outside a series, a pair this far above the minimum has a mistyped age or sex."""
_NUMBER_BITS, _MAX_NUMBER_REPORTS = 20.0, 10
_AGE_GROUP_COUNT = 4
"""Unknown, infant, child and adult."""
_MAX_SEX_ODDS, _MAX_SAMPLE_SIZE = 4.0, 2_000_000


def assign_tiers(
    records: MatchRecords, plausible: PlausiblePairs
) -> tuple[pl.DataFrame, float | None]:
    """Return the matches, and the expected number of false duplicates if there are decoys.

    The matches have `first`, `second`, `score`, `basis` and `tier`.
    """
    score, similarity, min_score = pl.col("score"), pl.col("similarity"), plausible.min_score
    pairs, has_decoys = _add_strata(plausible.rows, records), records.has_ages_and_sexes
    pairs = pairs.filter(score >= _MIN_MATCH_SCORE).with_row_index()
    close = pairs.filter(
        HAS_DECOYS & has_decoys,
        similarity >= _MIN_SIMILARITY,
        pl.col("event_similarity") >= _MIN_EVENT_SIMILARITY,
    )
    is_duplicate, false_count = select_matches(
        close, min_score, _MAX_MARGINAL_RATE, _MAX_FALSE_MATCH_RATE
    )
    close = close.filter(is_duplicate).select("index", "first", "second", "score")
    no_decoy_score = max(min_score + _NO_DECOY_BITS, _MIN_NO_DECOY_SCORE)
    has_evidence = (similarity > 0) & (HAS_DECOYS | (score >= no_decoy_score))
    distant = pairs.filter(has_evidence | (score >= no_decoy_score + _NO_OVERLAP_BITS))
    is_suspected, _ = select_matches(distant, min_score, _MAX_SUSPECTED_RATE, _MAX_SUSPECTED_RATE)
    is_suspected = is_suspected & np.isin(
        distant["index"], close["index"], invert=True, kind="table"
    )
    distant = distant.filter(is_suspected)
    overwhelming = pairs.filter(
        score >= min_score + _OVERWHELMING_BITS,
        similarity >= _OVERWHELMING_SIMILARITY,
        pl.col("stratum") < _AGE_GROUP_COUNT,
    )
    numbered = _pair_by_number(records)
    numbered = filter_pairs(records, plausible.weights, numbered, min_score - _NUMBER_BITS)
    numbered = numbered.filter(pl.col("anchor") >= 0).with_columns(score + _NUMBER_BITS)
    tiers = (
        (close, "similarity", DUPLICATE),
        (overwhelming, "similarity", SUSPECTED_DESPITE_CONFLICT),
        (distant, "similarity", SUSPECTED),
        (numbered.filter(HAS_DECOYS), "case number", DUPLICATE),
        (numbered.filter(~HAS_DECOYS), "case number", SUSPECTED),
    )
    matches = pl.concat(
        table.select("first", "second", "score", basis=pl.lit(basis, BASIS_DTYPE), tier=tier)
        for table, basis, tier in tiers
    )
    return matches, false_count if has_decoys else None


def _add_strata(pairs: pl.DataFrame, records: MatchRecords) -> pl.DataFrame:
    """Add the columns that `select_matches` needs."""
    first, second = (records.fields[pairs[name].to_numpy()] for name in ("first", "second"))
    is_equal = (first == second) & (first != MISSING)
    # In a case series, unlike elsewhere, different patients have the same rare drugs and events.
    origin = np.where(is_equal[:, SERIES], 2, is_equal[:, LITERATURE])
    age_group = 1 + np.searchsorted([INFANT_MONTHS, ADULT_AGE_CODE], first[:, AGE_LOWER], "right")
    return pairs.with_columns(
        stratum=HAS_AGES * pl.Series(age_group) + pl.Series(_AGE_GROUP_COUNT * origin),
        age_gap=first[:, AGE_LOWER] - second[:, AGE_LOWER],
        sex_odds=_compute_sex_odds(records)[pairs["anchor"].to_numpy()],
    )


def _compute_sex_odds(records: MatchRecords) -> Floats:
    """Return, for each drug, the odds that two of its patients are of the same sex."""
    step = len(records) // _MAX_SAMPLE_SIZE + 1
    tokens, sexes = records.tokens[::step], records.fields[::step, SEX]
    female, male = (1 + (sexes == sex).astype(np.float32) @ tokens for sex in (0, 1))
    return np.asarray((female**2 + male**2) / (2 * female * male)).clip(max=_MAX_SEX_ODDS)


def _pair_by_number(records: MatchRecords) -> pl.DataFrame:
    """Pair the reports that share a number, unless it is that of a study or a series."""
    numbers = np.sort(records.numbers["number"].to_numpy())
    repeated = pl.Series(numbers[1:][numbers[1:] == numbers[:-1]]).unique()
    rows = records.numbers.filter(pl.col("number").is_in(repeated.implode())).unique()
    fields = records.fields[rows["report"].to_numpy()]
    lower, upper, sex = (
        pl.lit(pl.Series(fields[:, field])).replace(MISSING, None)
        for field in (AGE_LOWER, AGE_UPPER, SEX)
    )
    rows = rows.select(pl.col("report").cast(pl.Int32), "number", lower=lower, upper=upper, sex=sex)
    has_conflict = (pl.max("lower") - pl.min("upper") >= MIN_DECOY_GAP) | (
        pl.max("sex") != pl.min("sex")
    )
    is_patient = pl.len().is_between(2, _MAX_NUMBER_REPORTS) & ~has_conflict.fill_null(False)
    rows = rows.filter(is_patient.over("number")).select("report", "number")
    pairs = rows.join(rows, on="number").select(first="report", second="report_right")
    return pairs.filter(pl.col("first") > pl.col("second")).unique().sort(pl.all())
