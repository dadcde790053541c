"""Long binary vectors, each stored as a row of 64-bit words."""

import numpy as np

from noxsift.core.arrays import Bits, Floats, Ints
from noxsift.core.jit import jit

WORD_BITS = 64


def pack_bits(bits: Ints) -> Bits:
    """Pack rows of zeros and ones into words. The row length must be a multiple of 64."""
    return np.packbits(bits, axis=1, bitorder="little").view(np.uint64)


def unpack_bits(vectors: Bits) -> Ints:
    return np.unpackbits(np.ascontiguousarray(vectors).view(np.uint8), axis=1, bitorder="little")


def compute_similarity(first: Bits, second: Bits) -> Floats:
    """Compute 1 − 2 × Hamming distance / bits for each row: 1 if equal, about 0 if unrelated."""
    distance = np.bitwise_count(first ^ second).sum(axis=-1, dtype=np.int64)
    return np.asarray(1 - 2 * distance / (WORD_BITS * first.shape[-1]))


def compute_weighted_sums(vectors: Bits, left: Ints, right: Ints, weights: Floats) -> Floats:
    """Sum the `weights` of the set bits of each `vectors[left] XOR vectors[right]`."""
    byte_bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
    lookup_table = weights.reshape(-1, 8) @ byte_bits.T
    return _sum_byte_weights(vectors.view(np.uint8), left, right, lookup_table)


@jit
def _sum_byte_weights(vectors: Ints, left: Ints, right: Ints, lookup_table: Floats) -> Floats:
    sums = np.zeros(len(left))
    for pair in range(len(left)):
        first, second = vectors[left[pair]], vectors[right[pair]]
        total = 0.0
        for byte in range(len(first)):
            total += lookup_table[byte, first[byte] ^ second[byte]]
        sums[pair] = total
    return sums
