"""Arranges all estimates in a grid of sources by pairs, with each source's periods pooled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from noxsift.analyses.combine.names import KINDS, AlignedNames, align_names, list_used_categories
from noxsift.analyses.combine.reading import EstimateTable
from noxsift.core.arrays import Bools, Floats, Ints
from noxsift.core.errors import InputError
from noxsift.core.parallel import map_threads
from noxsift.io.grid import ROW_NUMBER
from noxsift.io.normalize import normalize_name

MAX_GRID_CELLS = 250_000_000
_MAX_LOOKUP_SIZE = 100_000_000


@dataclass(frozen=True)
class EstimateGrid:
    """Two-dimensional arrays have a row for each source and a column for each pair."""

    sources: list[str]
    drugs: AlignedNames
    events: AlignedNames
    pair_keys: Ints
    """Sorted. A key is the drug's code times the number of events, plus the event's code."""
    estimates: Floats
    """The inverse-variance mean of the periods' log ratios; 0 where the source lacks the pair."""
    variances: Floats
    """Its variance; infinite where the source lacks the pair."""
    mean_variances: Floats
    """The mean of the periods' variances."""
    period_counts: Ints
    uses_counts: list[bool]
    """For each source, whether its estimates are computed from observed and expected counts."""
    case_counts: dict[int, Floats]
    """The cases of each pair, for the sources whose shrinkage estimates are used as given."""

    @property
    def has_estimate(self) -> Bools:
        return self.period_counts > 0

    def decode_pairs(self, pair_indices: Ints) -> tuple[Ints, Ints]:
        """Return the drug codes and the event codes of these pairs."""
        return np.divmod(self.pair_keys[pair_indices], len(self.events.keys))

    def find_pairs(self, drug_codes: Ints, event_codes: Ints) -> Ints:
        """Return the sorted indices of those of these pairs that some source has."""
        keys = np.unique(drug_codes * len(self.events.keys) + event_codes)
        indices = np.searchsorted(self.pair_keys, keys).clip(max=len(self.pair_keys) - 1)
        return np.asarray(indices[self.pair_keys[indices] == keys])


def list_sources(tables: Sequence[EstimateTable]) -> list[str]:
    """Return the distinct sources, in the first spelling of each."""
    spellings: dict[str, str] = {}
    for name in (name for table in tables for name in table.sources):
        spellings.setdefault(normalize_name(name), name.strip())
    return list(spellings.values())


def build_grid(
    tables: Sequence[EstimateTable], rules: pl.DataFrame, threads: int | None
) -> EstimateGrid:
    """Align the names of `tables` under the mapping `rules`, and pool each source's periods."""
    sources, frames = _group_by_source(tables)
    source_indices = range(len(sources))
    distinct_names = map_threads(
        lambda frame: [list_used_categories(frame[kind]) for kind in KINDS], frames, threads
    )
    drugs, events = (
        align_names(kind, names, sources, rules)
        for kind, names in zip(KINDS, zip(*distinct_names, strict=True), strict=True)
    )

    def compute_keys(source: int) -> Ints:
        drug_codes = drugs.encode_names(source, frames[source]["drug"])
        return drug_codes * len(events.keys) + events.encode_names(source, frames[source]["event"])

    row_keys = map_threads(compute_keys, source_indices, threads)
    pair_keys, row_pairs = _factorize_keys(row_keys, len(drugs.keys) * len(events.keys))
    shape = source_count, pair_count = len(sources), len(pair_keys)
    if source_count * pair_count > MAX_GRID_CELLS:
        raise InputError(
            "limit_exceeded",
            t"{source_count:,} sources by {pair_count:,} pairs exceed the limit of "
            t"{MAX_GRID_CELLS:,} estimates. Combine a few events at a time.",
        )
    estimates, variances = np.zeros(shape), np.full(shape, np.inf)
    period_counts = np.zeros(shape, np.int32)
    uses_counts = ["observed" in frame and not frame["observed"].has_nulls() for frame in frames]
    variance_sums: dict[int, Floats] = {}
    case_counts: dict[int, Floats] = {}

    def fill_row(source: int) -> None:
        frame, pairs = frames[source], row_pairs[source]
        logs, row_variances = frame["log_estimate"].to_numpy(), frame["se"].to_numpy() ** 2
        variances[source][pairs] = row_variances
        period_counts[source] = mask = np.isfinite(variances[source])
        if has_periods := np.count_nonzero(mask) < len(pairs):
            _validate_periods_disjoint(frame.with_columns(pair=pairs), tables, sources[source])
            period_counts[source] = np.bincount(pairs, minlength=pair_count)

        def sum_by_pair(values: Floats) -> Floats:
            return np.asarray(np.bincount(pairs, values, pair_count), np.float64)

        if uses_counts[source]:
            observed = sum_by_pair(frame["observed"].to_numpy())[mask] + 0.5
            expected = sum_by_pair(frame["expected"].to_numpy())[mask] + 0.5
            estimates[source, mask] = np.log(observed / expected)
            variances[source, mask] = 1 / observed
        elif has_periods:
            variances[source, mask] = pooled_variances = 1 / sum_by_pair(1 / row_variances)[mask]
            estimates[source, mask] = sum_by_pair(logs / row_variances)[mask] * pooled_variances
            variance_sums[source] = np.where(mask, sum_by_pair(row_variances), np.inf)
        else:
            estimates[source][pairs] = logs
        if "n_cases" in frame:
            case_counts[source] = sum_by_pair(frame["n_cases"].fill_null(np.inf).to_numpy())

    map_threads(fill_row, source_indices, threads)
    mean_variances = variances.copy() if variance_sums else variances
    for source, variance_sum in variance_sums.items():
        mean_variances[source] = variance_sum / period_counts[source].clip(min=1)
    arrays = pair_keys, estimates, variances, mean_variances, period_counts
    return EstimateGrid(sources, drugs, events, *arrays, uses_counts, case_counts)


def _group_by_source(tables: Sequence[EstimateTable]) -> tuple[list[str], list[pl.DataFrame]]:
    """Return the sources that have a usable estimate, and their rows from all tables."""
    partitions: dict[str, list[pl.DataFrame]] = {}
    for index, table in enumerate(tables):
        rows = table.rows.with_columns(table_index=pl.lit(index, pl.UInt32))
        for partition in rows.partition_by("source") if len(table.sources) > 1 else [rows]:
            if partition.height:
                partitions.setdefault(normalize_name(partition["source"][0]), []).append(partition)
    if not partitions:
        raise InputError("no_estimates", t"No row has both an estimate and a standard error.")
    sources = [name for name in list_sources(tables) if normalize_name(name) in partitions]
    groups = (partitions[normalize_name(name)] for name in sources)
    return sources, [pl.concat(group, how="diagonal", rechunk=False) for group in groups]


def _factorize_keys(key_arrays: Sequence[Ints], key_limit: int) -> tuple[Ints, list[Ints]]:
    """Return the sorted distinct keys, and each array as indices into them."""
    if key_limit > _MAX_LOOKUP_SIZE:
        distinct, indices = np.unique(np.concatenate(key_arrays), return_inverse=True)
        return distinct, np.split(indices, np.cumsum(list(map(len, key_arrays)))[:-1])
    # A direct-address table is several times faster than sorting.
    is_used = np.zeros(key_limit, np.bool_)
    for keys in key_arrays:
        is_used[keys] = True
    distinct, lookup = np.flatnonzero(is_used), np.empty(key_limit, np.int32)
    lookup[distinct] = np.arange(len(distinct), dtype=np.int32)
    return distinct, [lookup[keys] for keys in key_arrays]


def _validate_periods_disjoint(
    rows: pl.DataFrame, tables: Sequence[EstimateTable], source: str
) -> None:
    """Reject two estimates of a pair that share data, since they are pooled as independent."""

    def get_day(name: str, open_end: int) -> pl.Expr:
        return (pl.col(name) if name in rows else pl.lit(None)).cast(pl.Int32).fill_null(open_end)

    pair, start, end = pl.col("pair"), pl.col("start"), pl.col("end")
    overlaps = (
        rows.select(pair, start=get_day("period_start", -(10**8)), end=get_day("period_end", 10**8))
        .with_row_index()
        .sort("pair", "start", "end", "index")
        .with_columns(previous_index=pl.col("index").shift())
        # It is common to let a period end on the day on which the next one starts.
        .filter(pair == pair.shift(), (start < end.shift()) | (start == start.shift()))
    )
    if overlaps.is_empty():
        return
    first, second = both = rows[[*overlaps.select("previous_index", "index").row(0)]].to_dicts()
    locations = " and ".join(
        f"{tables[row['table_index']].table.name}, row {row[ROW_NUMBER]}," for row in both
    )
    drug, event = first["drug"], first["event"]
    subject = t"{locations} both give {drug!r} with {event!r} for the source {source!r}"
    first_period, second_period = (
        f"{row.get('period_start') or 'the start'} to {row.get('period_end') or 'the end'}"
        for row in both
    )
    if first_period != second_period:
        raise InputError(
            "overlapping_periods",
            t"{subject}, in overlapping periods: {first_period} and {second_period}. Their data "
            t"would count twice. Give disjoint periods, or only the last cumulative one.",
        )
    if any(normalize_name(first[kind]) != normalize_name(second[kind]) for kind in KINDS):
        other_drug, other_event = second["drug"], second["event"]
        raise InputError(
            "mapping_merges_pairs",
            t"{subject}, because [[mapping]] makes {other_drug!r} with {other_event!r} the same "
            t"pair. They may share patients. Map only one, or estimate them as one group.",
        )
    raise InputError(
        "duplicate_estimate",
        t"{subject}. Remove the repeated row, or distinguish the two by a source column, or by "
        t"period_start and period_end.",
    )
