"""Lists the source files in the paths that a user named, including members of zip archives."""

import re
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import ZipFile, ZipInfo

from noxsift.core.errors import InputError
from noxsift.io.encoding import decode_bytes, iter_byte_blocks
from noxsift.io.files import (
    BLOCK_BYTES,
    ZIP_SIGNATURE,
    list_archive_files,
    open_bytes,
    require_file,
    translate_archive_errors,
)
from noxsift.store.reader import is_store

_MAX_MEMBERS_TO_REOPEN = 100


@dataclass(frozen=True)
class SourceFile:
    """A file on disk, or a member of a zip archive."""

    disk_path: Path
    """The file itself, or its archive."""
    relative_path: str
    """The path within its archive or directory."""
    zip_info: ZipInfo | None = None
    is_explicit: bool = False
    """Whether the user named `disk_path`, rather than a directory that contains it."""
    encoding: str | None = None
    archive: ZipFile | None = None
    """Kept open if it has many members, because opening it lists them all."""

    @property
    def name(self) -> str:
        name = PurePosixPath(self.relative_path).name
        return name if self.zip_info else re.sub(r"(?i)\.gz$", "", name)

    @property
    def display_name(self) -> str:
        prefix = f"{self.disk_path.name}/" if self.zip_info else ""
        return prefix + self.relative_path

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self.zip_info is None:
            with open_bytes(self.disk_path) as stream:
                yield stream
            return
        with (
            translate_archive_errors(self.display_name),
            nullcontext(self.archive) if self.archive else ZipFile(self.disk_path) as archive,
            archive.open(self.zip_info) as stream,
        ):
            yield stream

    def read_head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def iter_blocks(self) -> Generator[bytes]:
        """Yield blocks of whole lines for `decode`. Each ends in a line feed."""
        with self.open() as stream:
            yield from iter_byte_blocks(stream, self.display_name, BLOCK_BYTES)

    def decode(self, data: bytes) -> str:
        # VAERS narratives contain bytes that are undefined in Windows-1252, but not in Latin-1.
        code_pages = ("cp1252", "latin-1")
        return decode_bytes(data, self.display_name, self.encoding, code_pages=code_pages)

    @cached_property
    def checksum(self) -> tuple[int, int]:
        """The size and the CRC-32, which a zip archive lists without decompression."""
        if self.zip_info:
            return self.zip_info.file_size, self.zip_info.CRC
        size = crc = 0
        with self.open() as stream:
            while block := stream.read(BLOCK_BYTES):
                size, crc = size + len(block), zlib.crc32(block, crc)
        return size, crc


def iter_file_groups(paths: Sequence[Path], encoding: str | None) -> Iterator[list[SourceFile]]:
    """Yield the files of each archive and directory. Individually named files form one group."""
    individual_files = []
    for path in paths:
        if path.is_dir():
            if is_store(path):
                text = t"{path} is a store. To add files to it, name it with [[out]]."
                raise InputError("store_as_input", text)
            with translate_archive_errors(str(path)):
                children = list(_walk_directory(path))
            yield from (list_members(child, encoding) for child in children if _is_zip(child))
            yield [
                SourceFile(child, child.relative_to(path).as_posix(), encoding=encoding)
                for child in children
                if not _is_zip(child)
            ]
            continue
        file = SourceFile(path, path.name, is_explicit=True, encoding=encoding)
        is_workbook = file.name.lower().endswith((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"))
        if _is_zip(require_file(path)) or (not is_workbook and file.read_head(4) == ZIP_SIGNATURE):
            yield list_members(path, encoding, is_explicit=True)
        else:
            individual_files.append(file)
    yield individual_files


def list_members(path: Path, encoding: str | None, is_explicit: bool = False) -> list[SourceFile]:
    """Return the files in the zip archive `path`."""
    with translate_archive_errors(path.name):
        with path.open("rb") as stream:
            if stream.read(200).lstrip().startswith(b"<"):
                text = t"{path.name} is damaged: it is a web page. Download it again."
                raise InputError("archive_is_web_page", text)
        with ZipFile(path) as archive:
            members = list_archive_files(archive, path.name)
        shared = ZipFile(path) if len(members) > _MAX_MEMBERS_TO_REOPEN else None
    if not members:
        raise InputError("empty_archive", t"{path.name} is empty. Download it again.")
    for member in members:
        if member.filename.lower().endswith((".zip", ".gz")):
            raise InputError(
                "nested_archive",
                t"{path.name} contains other archives, such as {member.filename:.80}. Extract it, "
                t"and name the directory.",
            )
    return [
        SourceFile(path, info.filename.replace("\\", "/"), info, is_explicit, encoding, shared)
        for info in members
    ]


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _walk_directory(directory: Path) -> Iterator[Path]:
    """Yield the files under `directory`, skipping hidden ones, linked directories and stores."""
    for path in sorted(directory.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink() and not is_store(path):
            yield from _walk_directory(path)
