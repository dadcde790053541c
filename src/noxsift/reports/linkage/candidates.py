"""Finds the pairs worth scoring, in time proportional to the number of reports.

Each pass orders every report's tokens at random, favouring rare ones (weighted MinHash), and sorts
the reports by their first tokens. Similar reports are then often neighbours. Age and sex play no
part in the order, so a decoy is as likely to be found as a chance match.
"""

import numpy as np
import polars as pl

from noxsift.core.arrays import Bits, Floats, Ints
from noxsift.core.jit import jit
from noxsift.core.parallel import get_thread_count, map_threads
from noxsift.reports.linkage.records import AGE_LOWER, AGE_UPPER, SEX, MatchRecords
from noxsift.reports.linkage.scoring import CONFLICT, DECOY, compare_ages, compare_sexes
from noxsift.reports.linkage.weights import PRIOR_REPORT_COUNT

_MIN_PASSES, _MAX_PASSES, _KEY_BUDGET = 12, 64, 4_000_000
"""A small data set affords more passes: as many as give `_KEY_BUDGET` keys in all."""
_PASSES_PER_TOKEN = 4
"""A short report has few different keys, so further passes would find the same pairs."""
_WINDOW = 6
_SUFFIX_BITS = 10
"""The reports of one key are ordered by their next two tokens, each hashed to half of these."""
_UNUSED = 2**31 - 1
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def find_candidates(
    records: MatchRecords, token_bits: Floats, rows: Ints, start: int = 0
) -> pl.DataFrame:
    """Return distinct pairs among `rows`, each a possible match or a decoy.

    `first` is at least `start`, and `second` is lower than `first`.
    """
    pass_count = int(np.clip(_KEY_BUDGET // (len(rows) + 1), _MIN_PASSES, _MAX_PASSES))
    offsets = records.tokens.indptr.astype(np.int32, copy=False)
    tokens, rows = records.tokens.indices.astype(np.int32, copy=False), rows.astype(np.int32)
    max_length = int((offsets[rows + 1] - offsets[rows]).max(initial=0))
    pass_count = min(pass_count, _PASSES_PER_TOKEN * max_length)
    # The fourth column aligns each row to 8 bytes.
    patients = np.ascontiguousarray(records.fields[:, [AGE_LOWER, AGE_UPPER, SEX, SEX]], np.int16)
    index_bits = max(len(records) - 1, 1).bit_length()
    # Equal keys are ordered by a permutation of the indices. In a table that is sorted by age or
    # sex, the indices themselves would keep the decoys apart.
    factor = int(_HASH_FACTOR) >> 64 - index_bits | 1
    inverse = pow(factor, -1, 1 << index_bits)
    # A token that only one report has, such as a misspelt name, would spoil its keys.
    repeated = np.flatnonzero(token_bits < np.log2(len(records) + PRIOR_REPORT_COUNT) - 0.5)

    def run_pass(index: int) -> Bits:
        # Copies often lack each other's dates, so every other pass ignores them.
        used = repeated[repeated < records.space.first_day] if index % 2 else repeated
        delays = np.random.default_rng(index).exponential(size=len(used))
        order = used[np.argsort(delays / np.maximum(token_bits[used], 0.1))]
        entries = np.full(len(token_bits), _UNUSED, np.int32)
        entries[order] = np.arange(len(order)) << 6 | np.rint(2 * token_bits[order]).astype(int)
        min_length = index // _PASSES_PER_TOKEN + 1
        keys = _compute_keys(offsets, tokens, rows, entries, min_length, index_bits, factor)
        keys.sort()
        return _list_neighbors(keys, patients, index_bits, inverse, start)

    pairs, batch_size = np.empty(0, np.uint64), max(pass_count // 3, get_thread_count(None))
    for first_pass in range(0, pass_count, batch_size):
        indices = range(first_pass, min(first_pass + batch_size, pass_count))
        pairs = np.concat([pairs, *map_threads(run_pass, indices, None)])
        pairs.sort()
        pairs = pairs[np.concat([[True], pairs[1:] != pairs[:-1]])[: len(pairs)]]
    halves = pairs.view("<i4")
    return pl.DataFrame({"first": halves[1::2], "second": halves[::2]})


@jit
def _compute_keys(
    offsets: Ints,
    tokens: Ints,
    rows: Ints,
    entries: Ints,
    min_length: int,
    index_bits: int,
    factor: int,
) -> Bits:
    """Return, in one word for each report: its key, the hashes of its next tokens, and its index.

    The key hashes as many tokens as few reports would share, were they independent. A token's
    entry has its rank in this pass, and in the lowest 6 bits twice its weight.
    """
    keys, count = np.empty(len(rows), np.uint64), 0
    half, shift = np.uint64(_SUFFIX_BITS // 2), np.uint64(index_bits + _SUFFIX_BITS)
    for row in rows:
        start, stop = offsets[row], offsets[row + 1]
        if stop - start < min_length:
            continue
        # An insertion sort without branches keeps the five lowest entries.
        a = b = c = d = e = np.int64(_UNUSED)
        for token in tokens[start:stop]:
            entry = np.int64(entries[np.uint32(token)])
            e, d = min(e, max(d, entry)), min(d, max(c, entry))
            c, b, a = min(c, max(b, entry)), min(b, max(a, entry)), min(a, entry)
        key, weight = np.uint64(0), 0
        for _ in range(4):
            if weight < 2 * (index_bits - 4):
                key, weight = (key + np.uint64(a + 1)) * _HASH_FACTOR, weight + int(a & 63)
                a, b, c, d, e = b, c, d, e, np.int64(_UNUSED)
        second = (np.uint64(b) * _HASH_FACTOR) >> (np.uint64(64) - half)
        suffix = (np.uint64(a) * _HASH_FACTOR) >> (np.uint64(64) - half) << half | second
        index = np.uint64(row * factor & (1 << index_bits) - 1)
        keys[count] = key >> shift << shift | suffix << np.uint64(index_bits) | index
        count += 1
    return keys[:count]


@jit
def _list_neighbors(keys: Bits, patients: Ints, index_bits: int, inverse: int, start: int) -> Bits:
    """Pair each report with the `_WINDOW` before it in `keys`, if they have its key.

    The upper half of a word is the later report, and the lower half the earlier one.
    """
    shift, mask = np.uint64(index_bits + _SUFFIX_BITS), np.uint64((1 << index_bits) - 1)
    # Only the pages that are written take memory.
    pairs, count = np.empty(_WINDOW * len(keys) + 1, np.uint64), 0
    for index in range(len(keys)):
        for other in range(index - 1, max(index - _WINDOW, 0) - 1, -1):
            if keys[other] >> shift != keys[index] >> shift:
                break
            a, b = keys[index] * np.uint64(inverse) & mask, keys[other] * np.uint64(inverse) & mask
            if max(a, b) < start:
                continue
            ages = compare_ages(patients[a, 0], patients[a, 1], patients[b, 0], patients[b, 1])
            sexes = compare_sexes(patients[a, 2], patients[b, 2])
            pairs[count] = max(a, b) << np.uint64(32) | min(a, b)
            count += (ages != CONFLICT) & ((ages != DECOY) | (sexes != DECOY))
    return pairs[:count]
