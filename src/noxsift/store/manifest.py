"""The manifest, which lists a store's partitions, index and vocabulary, and the layout on disk."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from noxsift.core.errors import InputError
from noxsift.core.messages import Message
from noxsift.core.result import AttritionStep
from noxsift.io.documents import read_json
from noxsift.store.format_1 import upgrade_entry
from noxsift.store.index import INDEX_VERSION, StoreIndex
from noxsift.store.partition import FORMAT_VERSION, SCHEMAS, PartitionInfo
from noxsift.version import __version__

DECISIONS_FORMAT_VERSION = 3
"""Format 2 with `decisions`. Earlier releases reject such a store, and so cannot drop them."""
MANIFEST = "manifest.json"
STATE_DIRECTORY = ".noxsift-store"
"""Bookkeeping of `import`. A store opens without it."""
MANIFEST_BACKUP = f"{STATE_DIRECTORY}/{MANIFEST}"
PAIR_CACHE = f"{STATE_DIRECTORY}/pairs.parquet"
INDEX_TABLES = tuple(table.name for table in fields(StoreIndex))
CONTENT_ID = re.compile(r"[0-9a-f]{16}")

_FILE_OPTIONS = ("atc", "tree", "drug_groups", "dictionary")
_VOCABULARY_PATH = re.compile(rf"vocabulary/{CONTENT_ID.pattern}(/[^/]+)?")
_DECISIONS_PATH = re.compile(rf"decisions/{CONTENT_ID.pattern}/\w+\.csv")


@dataclass(frozen=True)
class Manifest:
    partitions: list[PartitionInfo]
    index_id: str
    vocabulary: dict[str, Any]
    """The vocabulary options of the imports. Paths are relative to the store."""
    file_sizes: Mapping[str, int]
    """By relative path. Earlier releases also listed users' files, so this proves no ownership."""
    replaced_ids: list[str] = field(default_factory=list)
    """The partitions that others have replaced. Their files stay, for reports that are open."""
    index_version: str = INDEX_VERSION
    decisions: str | None = None
    """The relative path of the user's decisions on clusters."""

    def list_files(self) -> list[str]:
        """Return the relative paths of all files that the store needs."""
        partition_files = [name for info in self.partitions for name in list_partition_files(info)]
        index_files = list_index_files(self.index_id)
        user_files = [*self.list_vocabulary_files(), *filter(None, [self.decisions])]
        return sorted({*partition_files, *index_files, *user_files})

    def list_vocabulary_files(self) -> Iterator[str]:
        paths = [self.vocabulary[name] for name in _FILE_OPTIONS if name in self.vocabulary]
        for path in (*paths, *self.vocabulary.get("event_groups", [])):
            if not (match := _VOCABULARY_PATH.fullmatch(path)):
                raise ValueError(f"{path!r} is outside the vocabulary directory")
            if match[1]:
                yield path
            else:
                meddra_file = re.compile(rf"{path}/\w+\.asc")
                yield from filter(meddra_file.fullmatch, self.file_sizes)

    def find_damaged_file(self, directory: Path, names: Iterable[str]) -> str | None:
        """Return the first of `names` that is missing or truncated, or has changed in size."""
        return next(
            (name for name in names if not _is_intact(directory / name, self.file_sizes[name])),
            None,
        )

    def format_json(self, attrition: list[AttritionStep]) -> str:
        document = {
            "format_version": DECISIONS_FORMAT_VERSION if self.decisions else FORMAT_VERSION,
            "trail": [asdict(step) for step in attrition],
            "vocabulary": self.vocabulary,
            **({"decisions": self.decisions} if self.decisions else {}),
            "index": self.index_id,
            "index_version": self.index_version,
            "parts": [asdict(info) for info in self.partitions],
            "replaced": self.replaced_ids,
            "files": {name: self.file_sizes[name] for name in self.list_files()},
        }
        return json.dumps(document, indent=1) + "\n"


def list_partition_files(info: PartitionInfo) -> list[str]:
    return [f"parts/{info.id}/{table}.parquet" for table in info.rows]


def list_index_files(index_id: str) -> list[str]:
    return [f"index/{index_id}/{table}.parquet" for table in INDEX_TABLES]


def compute_content_id(file_hashes: Mapping[str, str]) -> str:
    """Return the name of an index or vocabulary directory, from its files' names and SHA-256."""
    content = "".join(f"{name} {file_hashes[name]}" for name in sorted(file_hashes))
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def read_format_version(directory: Path) -> int | None:
    """Return the version in `directory`'s manifest, or None if it has no manifest of a store."""
    document = _read_document(directory / MANIFEST)
    is_manifest = document.keys() >= {"format_version", "parts", "index", "files"}
    return document["format_version"] if is_manifest else None


def read_manifest(directory: Path, name: str = MANIFEST) -> Manifest | None:
    """Return None if the file is missing or damaged. Reject a newer format version."""
    document = _read_document(directory / name)
    version = document.get("format_version")
    if isinstance(version, int) and version > DECISIONS_FORMAT_VERSION:
        raise InputError(
            "store_format_too_new",
            t"{directory} is a store of format version {version}, and noxsift {__version__} reads "
            t"up to version {DECISIONS_FORMAT_VERSION}. Upgrade to a newer noxsift.",
        )
    try:
        parse_entry = upgrade_entry if version == 1 else _parse_entry
        manifest = Manifest(
            [parse_entry(**entry) for entry in document["parts"]],
            document["index"],
            document["vocabulary"],
            document["files"],
            document.get("replaced", []),
            document.get("index_version", ""),
            document["decisions"] if version == DECISIONS_FORMAT_VERSION else None,
        )
        is_known = version in (1, FORMAT_VERSION, DECISIONS_FORMAT_VERSION)
        return manifest if is_known and _is_consistent(manifest) else None
    except KeyError, TypeError, AttributeError, ValueError:
        return None


def _parse_entry(*, messages: list[Any], **entry: Any) -> PartitionInfo:
    return PartitionInfo(**entry, messages=_parse_messages(messages))


def _parse_messages(value: Any) -> Any:
    """Invert `asdict`. The only dictionaries among a message's values are other messages."""
    if isinstance(value, dict):
        values = {name: _parse_messages(item) for name, item in value["values"].items()}
        return replace(Message(**value), values=values)
    return list(map(_parse_messages, value)) if isinstance(value, list) else value


def _read_document(path: Path) -> dict[str, Any]:
    try:
        document = read_json(path, "utf-8") if path.is_file() else None
    except OSError, InputError:
        return {}
    return document if isinstance(document, dict) else {}


def _is_consistent(manifest: Manifest) -> bool:
    partition_ids = {info.id for info in manifest.partitions}
    listed_ids = {name.split("/")[1] for name in manifest.file_sizes if name.startswith("parts/")}
    return (
        bool(partition_ids)
        and listed_ids <= partition_ids
        and bool(not manifest.decisions or _DECISIONS_PATH.fullmatch(manifest.decisions))
        and all(
            map(CONTENT_ID.fullmatch, (*partition_ids, *manifest.replaced_ids, manifest.index_id))
        )
        and all(info.rows.keys() <= SCHEMAS.keys() for info in manifest.partitions)
        and all(isinstance(manifest.file_sizes[name], int) for name in manifest.list_files())
    )


def _is_intact(path: Path, size: int) -> bool:
    if not path.is_file() or path.stat().st_size != size:
        return False
    with path.open("rb") as file:
        file.seek(max(0, size - 4))
        return path.suffix != ".parquet" or file.read() == b"PAR1"
