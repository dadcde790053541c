"""Reads concept or pair vectors in the text format of the Semantic Vectors package."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from noxsift.analyses.literature.concepts import normalize_concepts
from noxsift.analyses.literature.settings import MAX_DIMENSIONS
from noxsift.analyses.literature.vectors import Vectors
from noxsift.core.arrays import Bits
from noxsift.core.errors import InputError
from noxsift.io.encoding import iter_text_blocks
from noxsift.stats.embeddings.binary_vectors import WORD_BITS, pack_bits

PAIR_QUERY_PATTERN = r"S\((.+?)\)\s*\*\s*S\((.+)\)"
"""Matches `S(drug)*S(event)`, the name of a pair's vector."""


def read_text_vectors(path: Path, encoding: str | None) -> Vectors:
    names, rows, dimensions = [], [], None
    lines = (
        line.strip()
        for block in iter_text_blocks(path, encoding)
        for line in block.removesuffix("\n").split("\n")
    )
    for line_number, line in enumerate(lines, start=1):
        location = f"{path.name}, line {line_number}"
        if line.startswith(("-vectortype", "-dimension")):
            declared_dimensions = _parse_header(line, location)
            dimensions = dimensions or declared_dimensions
        elif line:
            name, _, digits = line.rpartition("|")
            bits = np.frombuffer(digits.strip().encode(), np.uint8) - ord("0")
            if not name or not len(bits) or bits.max() > 1:
                excerpt = line[:40]
                raise InputError(
                    "invalid_vector_line",
                    t"{location}: {excerpt!r} is not a name, a '|' and a row of 0s and 1s. Give "
                    t"vectors from `noxsift literature train`, or Semantic Vectors' binary ones.",
                )
            dimensions = dimensions or len(bits)
            _validate_length(len(bits), dimensions, location)
            names.append(name.strip())
            # Zero padding is the same in every vector, so it changes no model of pairs.
            padding = np.zeros(-dimensions % WORD_BITS, np.uint8)
            rows.append(pack_bits(np.append(bits, padding)[None])[0])
    if not rows:
        raise InputError("no_vectors", t"{path.name} has no vectors.", parameter="vectors")
    return _build_vectors(path.name, pl.Series(names), np.array(rows))


def _parse_header(line: str, location: str) -> int | None:
    """Check that the vectors are binary, and return their declared length, if there is one."""
    if (match := re.search(r"-vectortype\s+(\w+)", line)) and match[1].upper() != "BINARY":
        vector_type = match[1]
        text = t"{location}: these are {vector_type} vectors. Export them with -vectortype BINARY."
        raise InputError("non_binary_vectors", text)
    match = re.search(r"-dimension\s+(\d{1,18})", line)
    return int(match[1]) if match else None


def _validate_length(length: int, dimensions: int, location: str) -> None:
    if length != dimensions:
        text = t"{location}: the vector has {length:,} bits, not {dimensions:,}. Use one length."
        raise InputError("vector_length_mismatch", text)
    if length > MAX_DIMENSIONS:
        text = t"{location}: the vector has over {MAX_DIMENSIONS:,} bits. Use shorter vectors."
        raise InputError("vector_too_long", text)


def _build_vectors(source: str, names: pl.Series, bits: Bits) -> Vectors:
    # `terms` has two columns of concept names for pair vectors, and one for concept vectors.
    terms = names.str.extract_groups(f"^{PAIR_QUERY_PATTERN}$").struct.unnest()
    is_pair = terms["1"].is_not_null()
    if not is_pair.any():
        terms = names.str.replace(r"^S\((.+)\)$", "$1").to_frame()
    elif not is_pair.all():
        pair, concept = names.filter(is_pair)[0], names.filter(~is_pair)[0]
        text = t"{source} mixes pairs ({pair!r}) and concepts ({concept!r}). Use separate files."
        raise InputError("mixed_vector_kinds", text)
    keys = pl.DataFrame({column.name: normalize_concepts(column) for column in terms})
    first_rows = keys.with_row_index().select(pl.col("index").min().over(keys.columns))["index"]
    if (conflicts := (bits != bits[first_rows.to_numpy()]).any(axis=1)).any():
        name = names[int(conflicts.argmax())]
        text = t"{source} has two different vectors for {name!r}. Keep one."
        raise InputError("conflicting_vectors", text)
    distinct_rows = first_rows.unique().sort().to_numpy()
    terms, keys, bits = terms[distinct_rows], keys[distinct_rows], bits[distinct_rows]
    vocabulary = pl.DataFrame({"concept": pl.concat(terms), "key": pl.concat(keys)})
    vocabulary = vocabulary.unique("key", keep="first", maintain_order=True)
    concepts = vocabulary.select("concept", cui=pl.lit(None, pl.String))
    if not is_pair.any():
        return Vectors(source, concepts, bits)
    indices = pl.int_range(concepts.height, dtype=pl.UInt32, eager=True)
    drugs, events = (column.replace_strict(vocabulary["key"], indices) for column in keys)
    pairs = pl.DataFrame({"drug": drugs, "event": events}).with_row_index("row")
    # XOR is commutative, so a file may name the event first.
    reversed_pairs = pairs.select("row", drug="event", event="drug")
    pairs = pl.concat([pairs, reversed_pairs]).unique(["drug", "event"], keep="first")
    return Vectors(source, concepts, np.vstack([bits, np.zeros_like(bits[:1])]), pairs)
