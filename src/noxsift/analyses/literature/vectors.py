"""Binary concept vectors, and the archive that stores them."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import polars as pl

from noxsift.analyses.literature.settings import MAX_DIMENSIONS
from noxsift.analyses.literature.statements import Statements
from noxsift.core.arrays import Bits, Ints
from noxsift.core.errors import InputError
from noxsift.io.documents import parse_json
from noxsift.io.files import validate_archive
from noxsift.io.parquet import read_parquet_bytes, scan_parquet
from noxsift.io.writers import format_json
from noxsift.stats.embeddings.binary_vectors import WORD_BITS

FORMAT_VERSION = 1
_FORMAT_NAME = "noxsift literature vectors"
_CONCEPT_SCHEMA = {"concept": pl.String, "cui": pl.String, "mentions": pl.Int64}
_CORRUPTION_ERRORS = (
    *(OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError, SyntaxError, TokenError),
    *(LookupError, TypeError, ValueError, pl.exceptions.PolarsError, pl.exceptions.PanicException),
)


@dataclass(frozen=True)
class Vectors:
    """Binary vectors. The vector of a drug-event pair is the XOR of two rows of `semantic`."""

    source: str
    concepts: pl.DataFrame
    """`concept` and `cui`; trained vectors also have `mentions`."""
    semantic: Bits
    """A row for each concept. If `pairs` is given, a row for each pair and a last row of zeros."""
    pairs: pl.DataFrame | None = None
    """For a file of pair vectors: the `drug` and `event` concept indices of each `row`."""
    context: Bits | None = None
    predicates: Mapping[str, Bits] = field(default_factory=dict)
    """Two rows for each predicate: its vector, and that of its inverse."""
    manifest: Mapping[str, Any] = field(default_factory=dict)
    """The training settings, and the `identity`, a hash of the training statements."""
    statements: Statements | None = None
    """The training statements, unless the vectors were read from a file."""

    @property
    def dimensions(self) -> int:
        return int(WORD_BITS * self.semantic.shape[1])

    def find_rows(self, drug_indices: pl.Series, event_indices: pl.Series) -> Ints:
        """Return the two rows of `semantic` for each pair, or -1 twice if it has no vector."""
        rows = pl.DataFrame({"drug": drug_indices, "event": event_indices})
        if self.pairs is not None:
            rows = rows.join(self.pairs, ["drug", "event"], how="left", maintain_order="left")
            rows = rows.select("row", zero_row=pl.lit(len(self.semantic) - 1))
        is_known = pl.all_horizontal(pl.all().is_not_null())
        return rows.select(pl.when(is_known).then(pl.all().cast(pl.Int64)).fill_null(-1)).to_numpy()

    def bind_rows(self, rows: Ints) -> Bits:
        """Return the pair vectors for the output of `find_rows`."""
        return np.asarray(self.semantic[rows[:, 0]] ^ self.semantic[rows[:, 1]])


def get_statements_path(vectors_path: Path) -> Path:
    """Return the path of the sidecar file that holds an archive's training statements."""
    return vectors_path.with_name(f"{vectors_path.name}.statements.parquet")


def write_statements(statements: Statements, path: Path, identity: str) -> None:
    vocabulary = {"identity": identity, "predicates": statements.predicates.to_list()}
    vocabulary |= statements.concepts.to_dict(as_series=False)
    statements.rows.sink_parquet(path, metadata={"noxsift": json.dumps(vocabulary)})


def read_training_statements(vectors_path: Path, vectors: Vectors) -> Statements | None:
    """Open the sidecar file of an archive, if it exists."""
    path = get_statements_path(vectors_path)
    if "identity" not in vectors.manifest or not path.is_file():
        return None
    try:
        vocabulary = parse_json(pl.read_parquet_metadata(path)["noxsift"], path.name)
        is_consistent = vocabulary["identity"] == vectors.manifest["identity"]
    except _CORRUPTION_ERRORS:
        is_consistent = False
    if not is_consistent:
        text = t"{path.name} is corrupt or belongs to other vectors. Give [[statements]]."
        raise InputError("statements_mismatch", text)
    concepts = pl.DataFrame({name: vocabulary[name] for name in _CONCEPT_SCHEMA}, _CONCEPT_SCHEMA)
    return Statements(path.name, concepts, pl.Series(vocabulary["predicates"]), scan_parquet(path))


def write_archive(vectors: Vectors, path: Path) -> None:
    """Write a zip archive of a manifest, the concepts, and packed bits that `numpy.load` reads."""
    manifest = {"format": _FORMAT_NAME, "format_version": FORMAT_VERSION, **vectors.manifest}
    manifest["predicates"] = list(vectors.predicates)
    arrays = {
        "semantic": vectors.semantic,
        "context": vectors.context,
        "predicates": np.array(list(vectors.predicates.values())),
    }
    concepts = io.BytesIO()
    vectors.concepts.write_parquet(concepts)
    # A default ZipInfo has a fixed timestamp, so equal vectors give identical files.
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo("manifest.json"), format_json(manifest))
        archive.writestr(zipfile.ZipInfo("concepts.parquet"), concepts.getvalue())
        for name, bits in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, np.asarray(bits).view(np.uint8))


def read_archive(path: Path) -> Vectors:
    """Read what `write_archive` wrote, except the context vectors, which no pair needs."""
    try:
        with zipfile.ZipFile(path) as archive:
            validate_archive(archive, path.name)
            return _read_members(archive, path.name)
    except InputError:
        raise
    except _CORRUPTION_ERRORS as error:
        cause = str(error)[:200]
        text = t"{path.name} is corrupt, or is not a vector file: {cause}. Train again."
        raise InputError("corrupt_vectors", text, parameter="vectors") from error


def _read_members(archive: zipfile.ZipFile, source: str) -> Vectors:
    manifest = parse_json(archive.read("manifest.json"), f"The manifest of {source}")
    if manifest["format"] != _FORMAT_NAME:
        raise ValueError("its manifest names another format")
    if manifest["format_version"] != FORMAT_VERSION:
        version = str(manifest["format_version"])[:20]
        text = t"{source} has format version {version}. Upgrade noxsift, or train again."
        raise InputError("unsupported_vector_format", text, parameter="vectors")
    semantic = _read_bits(archive, "semantic.npy")
    concepts = read_parquet_bytes(archive.read("concepts.parquet"), source)
    # Compiled loops index `semantic` by concept without bounds checks.
    if semantic.ndim != 2 or concepts.height != len(semantic):
        raise ValueError("the numbers of concepts and vectors differ")
    concepts = concepts.select(pl.col(name).cast(dtype) for name, dtype in _CONCEPT_SCHEMA.items())
    predicates = zip(manifest.pop("predicates"), _read_bits(archive, "predicates.npy"), strict=True)
    return Vectors(source, concepts, semantic, predicates=dict(predicates), manifest=manifest)


def _read_bits(archive: zipfile.ZipFile, name: str) -> Bits:
    """Read an array, after checking its header, since NumPy allocates whatever that declares."""
    with archive.open(name) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        size = archive.getinfo(name).file_size - member.tell()
        if dtype != np.uint8 or math.prod(shape) != size or not 0 < 8 * shape[-1] <= MAX_DIMENSIONS:
            raise ValueError(f"the header of {name} does not match its data")
        member.seek(0)
        return np.ascontiguousarray(np.lib.format.read_array(member)).view(np.uint64)
