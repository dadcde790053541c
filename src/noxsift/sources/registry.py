"""The registry of readers, and the detection of their files."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from string.templatelib import Template

from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_detail, make_warning
from noxsift.io.files import ZIP_SIGNATURE
from noxsift.sources.files import SourceFile, iter_file_groups, list_members
from noxsift.sources.formats.canada import CanadaReader
from noxsift.sources.formats.e2b import DOCUMENT_SUFFIXES, E2bReader
from noxsift.sources.formats.e2b_r3 import E2bR3Reader
from noxsift.sources.formats.eudravigilance import EudraVigilanceReader
from noxsift.sources.formats.faers import FaersDeletionReader, FaersReader
from noxsift.sources.formats.faers_dashboard import FaersDashboardReader
from noxsift.sources.formats.jader import JaderReader
from noxsift.sources.formats.openfda import OpenFdaReader
from noxsift.sources.formats.vaers import VaersReader
from noxsift.sources.reader import Reader, SourceFileSet
from noxsift.store.partition import Partition

READERS: tuple[Reader, ...] = (
    FaersReader(),
    FaersDeletionReader(),
    VaersReader(),
    CanadaReader(),
    E2bReader(),
    E2bR3Reader(),
    OpenFdaReader(),
    JaderReader(),
    EudraVigilanceReader(),
    FaersDashboardReader(),
)
_FORMAT_NAMES = Template(", ".join(reader.name for reader in READERS if reader.name))
_COMPANION_FILES = ("truth.json", "diana_dictionary.csv", "diana_atc.csv")
"""Files that `simulate` and `download` write beside archives."""
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DATA_SUFFIXES = (*DOCUMENT_SUFFIXES, *TABLE_SUFFIXES, ".zip", ".gz")


def is_public(partitions: Iterable[Partition]) -> bool:
    """Whether every partition's agency has readers, and they all declare their data public."""
    return all(
        not partition.info.is_private
        and {reader.is_public for reader in READERS if reader.agency == partition.info.agency}
        == {True}
        for partition in partitions
    )


def is_agency_source(path: Path) -> bool:
    """Whether `path` is a directory or an agency's file. Anything else is read as a table."""
    if not path.is_file():
        return path.is_dir()
    file = SourceFile(path, path.name, is_explicit=True)
    if (name := file.name.lower()).endswith(".zip"):
        file, *others = list_members(path, None, is_explicit=True)
        if others or not (name := file.name.lower()).endswith((*TABLE_SUFFIXES, ".txt")):
            return True
    if file.zip_info or name.endswith((*TABLE_SUFFIXES, ".txt")):
        readers = [reader for reader in READERS if reader.is_table_format]
        is_recognized = any(list(reader.find_file_sets([file])) for reader in readers)
        if is_recognized or file.zip_info or name.endswith(TABLE_SUFFIXES):
            return is_recognized
    if name.endswith(DOCUMENT_SUFFIXES):
        return True
    head = file.read_head(100).lstrip(b"\xef\xbb\xbf \t\r\n")
    return head.startswith((ZIP_SIGNATURE, b"<?xml", b"<ichicsr", b"{", b"[{"))


def find_file_sets(
    paths: Sequence[Path], encoding: str | None = None
) -> tuple[list[SourceFileSet], list[Message]]:
    """Return the distinct file sets in `paths`, and messages that name the other files."""
    file_sets: dict[str, SourceFileSet] = {}
    unrecognized, unused_members = list[SourceFile](), list[str]()
    for files in iter_file_groups(paths, encoding):
        matches = [file_set for reader in READERS for file_set in reader.find_file_sets(files)]
        matched = {id(file): file for file_set in matches for file in file_set.files.values()}
        matched_paths = {file.disk_path for file in matched.values()}
        for file in files:
            if file.disk_path not in matched_paths:
                unrecognized.append(file)
            elif file.zip_info and id(file) not in matched:
                unused_members.append(file.display_name)
        file_sets = {file_set.id: file_set for file_set in matches} | file_sets
    # A pattern such as ASCII/* also matches FDA's PDFs, so only data files are rejected.
    rejected = [
        file.disk_path.name
        for file in unrecognized
        if file.is_explicit and (file.zip_info or _has_data_suffix(file.relative_path))
    ]
    if rejected or not file_sets:
        names = rejected[:1] or [path.name or str(path) for path in paths]
        raise InputError(
            "unknown_format",
            t"{names:list} holds no reports in a known format ({_FORMAT_NAMES}). A table of your "
            t"own needs no import: give it to any command as DATA.",
        )
    names = [*dict.fromkeys(file.disk_path.name for file in unrecognized), *unused_members]
    ordered = sorted(file_sets.values(), key=lambda file_set: (file_set.label, file_set.id))
    return ordered, list(_describe_unused_files(names))


def _describe_unused_files(names: list[str]) -> Iterator[Message]:
    """Warn of the files that may hold reports, and record the others, such as manuals."""
    names = [name for name in names if name not in _COMPANION_FILES]
    if skipped := list(filter(_has_data_suffix, names)):
        text = t"Skipped, because they are in no known format ({_FORMAT_NAMES}): {skipped:list}."
        yield make_warning("files_skipped", text, shareable=True)
    if unused := [name for name in names if not _has_data_suffix(name)]:
        yield make_detail("files_unused", t"These files were not read: {unused:list}.")


def _has_data_suffix(name: str) -> bool:
    return name.lower().endswith(_DATA_SUFFIXES)
