"""Reads the bytes of an input file, compressed or not, within the size limits."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import IO, cast, override

from noxsift.core.errors import InputError
from noxsift.core.messages import suggest_names
from noxsift.io import limits

BLOCK_BYTES = 8 * limits.MIB
ZIP_SIGNATURE = b"PK\x03\x04"
_GZIP_SIGNATURE = b"\x1f\x8b"
_UNSUPPORTED_SIGNATURES = {
    "Zstandard": b"\x28\xb5\x2f\xfd",
    "XZ": b"\xfd7zXZ",
    "bzip2": b"BZh91AY",
    "7-Zip": b"7z\xbc\xaf",
    "RAR": b"Rar!\x1a",
}


def require_file(source: str | PathLike[str]) -> Path:
    """Return the path of an existing file, with `~` expanded."""
    path = Path(source).expanduser()
    if path.is_dir():
        raise InputError("is_directory", t"{path} is a directory. Give the path of a file.")
    if not path.is_file():
        suggestions = suggest_names(path.name, (other.name for other in path.parent.glob("*")))
        raise InputError("file_not_found", t"There is no file {path}.{suggestions:suggest}")
    return path


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that may be gzipped, or be the only member of a `.zip`.

    A read failure within the block becomes an `InputError`.
    """
    path = require_file(path)
    with translate_archive_errors(source_name := path.name), path.open("rb") as file:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(file) as archive:
                members = list_archive_files(archive, source_name)
                if (file_count := len(members)) != 1:
                    text = t"{source_name} contains {file_count} files. Extract it, and name one."
                    raise InputError("archive_not_single_file", text)
                with archive.open(members[0]) as member:
                    yield member
            return
        head = file.peek(8)
        for compression, signature in _UNSUPPORTED_SIGNATURES.items():
            if head.startswith(signature):
                text = t"{source_name} is compressed with {compression}. Decompress it, or gzip it."
                raise InputError("unsupported_compression", text)
        is_gzip = head.startswith(_GZIP_SIGNATURE)
        yield cast(IO[bytes], _BoundedGzipFile(file, path)) if is_gzip else file


@contextmanager
def translate_archive_errors(source_name: str) -> Iterator[None]:
    """Turn a failure to read or decompress a file into an `InputError`."""
    try:
        yield
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        text = t"{source_name} is truncated or corrupt ({error}). Obtain a new copy."
        raise InputError("corrupt_file", text) from error
    except (OSError, NotImplementedError, UnicodeDecodeError) as error:
        is_locked = isinstance(error, PermissionError)
        remedy = t"If another program has it open, close it" if is_locked else t"Obtain a new copy"
        reason = getattr(error, "strerror", None) or error
        text = t"{source_name} cannot be read: {reason}. {remedy}."
        raise InputError("unreadable_file", text) from error


def read_delimited_bytes(
    file: IO[bytes],
    source_name: str,
    delimiters: Sequence[bytes],
    max_record_bytes: int,
    error: InputError,
) -> bytes:
    """Read all of `file`. Raise `error` once `max_record_bytes` pass without any `delimiters`."""
    content, record_bytes = io.BytesIO(), 0
    while block := file.read(BLOCK_BYTES):
        delimiter = next((delimiter for delimiter in delimiters if delimiter in block), None)
        record_bytes += block.find(delimiter) if delimiter else len(block)
        if record_bytes > max_record_bytes:
            raise error
        if delimiter:
            record_bytes = len(block) - block.rfind(delimiter) - 1
        content.write(block)
        # The caller holds the content at least twice: as bytes, and decoded.
        limits.validate_memory(source_name, 2 * content.tell())
    return content.getvalue()


def iter_line_blocks[S: (str, bytes)](
    file: IO[S], source_name: str, size: int = BLOCK_BYTES
) -> Generator[S]:
    """Yield blocks of whole lines, each of about `size` bytes or characters."""
    while block := file.read(size):
        yield block + read_line(file, source_name)


def read_line[S: (str, bytes)](file: IO[S], source_name: str) -> S:
    """Read one line of at most `limits.MAX_LINE_BYTES`."""
    if len(line := file.readline(limits.MAX_LINE_BYTES + 1)) > limits.MAX_LINE_BYTES:
        raise limits.make_long_line_error(source_name)
    return line


def list_archive_files(archive: zipfile.ZipFile, source_name: str) -> list[zipfile.ZipInfo]:
    """Validate `archive`, and return its members other than directories and hidden files."""
    validate_archive(archive, source_name)
    paths = ((member, member.filename.replace("\\", "/")) for member in archive.infolist())
    return [member for member, path in paths if path.rpartition("/")[2][:1] not in ("", ".")]


def validate_archive(archive: zipfile.ZipFile, source_name: str) -> None:
    """Check the sizes that `archive` declares. `zipfile` never decompresses beyond them."""
    members = archive.infolist()
    if len(members) > limits.MAX_ARCHIVE_MEMBERS:
        cause = t"it contains over {limits.MAX_ARCHIVE_MEMBERS:,} files"
        remedy = t"Extract it, and name the files that you need"
        raise limits.make_limit_error(source_name, cause, remedy, "too_many_files")
    if any(member.flag_bits & 1 for member in members):
        text = t"{source_name} is password-protected. Extract it yourself."
        raise InputError("encrypted_archive", text)
    if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        text = t"{source_name} is compressed by a method other than Deflate. Extract it yourself."
        raise InputError("unsupported_compression", text)
    # Members can overlap, so the compressed size is the offset of the central directory.
    size = sum(member.file_size for member in members)
    limits.validate_decompressed_size(source_name, size, archive.start_dir)


class _BoundedGzipFile(gzip.GzipFile):
    """Gzip declares no size, so a possible decompression bomb is measured in a separate pass."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(fileobj=file)
        self._compressed_file, self._path, self._is_measured = file, path, False

    @override
    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(BLOCK_BYTES), b""))
        return self._check_ratio(super().read(size))

    @override
    def read1(self, size: int = -1) -> bytes:
        return self._check_ratio(super().read1(size))

    @override
    def readline(self, size: int | None = -1) -> bytes:
        return self._check_ratio(super().readline(size))

    def _check_ratio(self, data: bytes) -> bytes:
        max_offset = limits.MAX_COMPRESSION_RATIO * self._compressed_file.tell()
        if not self._is_measured and self.tell() > max_offset:
            self._is_measured = True
            with self._path.open("rb") as file, gzip.open(file) as content:
                line_count, source_name = 0, self._path.name
                while block := content.read(limits.MIB):
                    line_count += block.count(b"\n")
                    limits.validate_decompressed_size(source_name, content.tell(), file.tell())
                    limits.validate_row_count(source_name, line_count, file.tell())
        return data
