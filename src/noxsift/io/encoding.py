"""Decodes input files. No other module chooses a text encoding."""

import codecs
import io
import math
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from charset_normalizer import from_bytes

from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_warning
from noxsift.io import limits
from noxsift.io.files import (
    BLOCK_BYTES,
    iter_line_blocks,
    open_bytes,
    read_delimited_bytes,
    require_file,
)
from noxsift.io.messages import record_message

_DEFAULT_CODE_PAGE = "cp1252"
_BOM = "\ufeff"
_SQL_ENCODINGS = {"utf-8": "utf-8", "utf-8-sig": "utf-8", "utf-16": "utf-16"}
_SQL_ENCODINGS |= {"iso8859-1": "latin-1", "cp1252": "latin-1"}


def detect_encoding(
    data: bytes,
    source_name: str,
    encoding: str | None = None,
    *,
    code_pages: Sequence[str] = (_DEFAULT_CODE_PAGE,),
) -> str:
    """Return UTF-8 or UTF-16 if `data` is valid in it, else `encoding` or one of `code_pages`.

    Short files fit many code pages equally well, so the candidates are restricted. A code page
    given as `encoding` does not apply to Unicode files, because it is shared by all the files of
    a command. A Unicode or ISO 2022 `encoding` always applies.
    """
    candidates = [_get_codec_name(name) for name in ([encoding] if encoding else code_pages)]
    if candidates[0].startswith(("utf", "iso2022")):
        return candidates[0]
    if data.isascii():
        return "utf_8"
    # A sample of one character disables the library's language detection.
    match = from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=["utf_8", "utf_16", *candidates],
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise _make_decode_error(source_name, f"UTF-8, UTF-16 or {candidates[0]}")
    return match.encoding


def decode_bytes(
    data: bytes,
    source_name: str,
    encoding: str | None = None,
    *,
    code_pages: Sequence[str] = (_DEFAULT_CODE_PAGE,),
) -> str:
    """Decode `data` with the result of `detect_encoding`, and remove any byte order mark."""
    encoding = detect_encoding(data, source_name, encoding, code_pages=code_pages)
    with _translate_decode_errors(source_name, encoding):
        return data.decode(encoding).removeprefix(_BOM)


def read_utf8(path: Path, encoding: str | None = None) -> tuple[bytes, str, list[Message]]:
    """Return a text file as UTF-8 with line feeds and no BOM, its encoding, and any warning."""
    with open_bytes(path) as file:
        error = limits.make_long_line_error(path.name)
        data = read_delimited_bytes(file, path.name, [b"\n", b"\r"], limits.MAX_LINE_BYTES, error)
    if len(data) > limits.MAX_ROWS_PER_BYTE * (file_size := require_file(path).stat().st_size):
        limits.validate_row_count(path.name, data.count(b"\n"), file_size)
    encoding, messages = _choose_encoding(data, path.name, encoding)
    # Detection has validated "utf_8", so a large file needs no decoded copy.
    if encoding != "utf_8":
        with _translate_decode_errors(path.name, encoding):
            data = data.decode(encoding).encode()
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data.removeprefix(codecs.BOM_UTF8), encoding, messages


def read_text(path: Path, encoding: str | None = None) -> str:
    """Read a text file, compressed or not. Every line ending becomes a line feed."""
    return read_utf8(path, encoding)[0].decode()


def iter_text_blocks(
    path: Path, encoding: str | None = None, size: int = BLOCK_BYTES
) -> Iterator[str]:
    """Yield `read_text`'s result in blocks of whole lines. The file's head decides the encoding."""
    with open_bytes(path) as file:
        head = file.read(BLOCK_BYTES)
        if not (encoding and head.isascii()):
            # Cutting at a line end, at an even offset, splits no character.
            end = head.rfind(b"\n") if len(head) == BLOCK_BYTES else -1
            head = head[: end + end % 2] if end > 0 else head
            encoding, _ = _choose_encoding(head, path.name, encoding)
        file.seek(0)
        yield from _iter_decoded_blocks(file, path.name, encoding, size)


def iter_byte_blocks(
    file: IO[bytes], source_name: str, size: int = BLOCK_BYTES
) -> Generator[bytes]:
    """Yield blocks of whole lines that end in a line feed, for a file of mixed encodings.

    Pass blocks or single lines to `decode_bytes`. UTF-16, whose line feed takes two bytes, is
    transcoded to UTF-8.
    """
    is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    file.seek(0)
    blocks = (
        map(str.encode, _iter_decoded_blocks(file, source_name, "utf-16", size))
        if is_utf16
        else iter_line_blocks(file, source_name, size)
    )
    for block in blocks:
        yield block if block.endswith(b"\n") else block + b"\n"


def resolve_sql_encoding(encoding: str | None, source_name: str) -> str:
    """Return the name under which DuckDB's and Spark's CSV readers support `encoding`."""
    if sql_encoding := _SQL_ENCODINGS.get(_get_codec_name(encoding or "utf-8")):
        return sql_encoding
    raise InputError(
        "unsupported_encoding",
        t"{source_name} cannot be read with [[encoding={encoding}]]: the database engine reads "
        t"only utf-8, utf-16 and latin-1. Save it as UTF-8.",
    )


def _choose_encoding(
    data: bytes, source_name: str, encoding: str | None
) -> tuple[str, list[Message]]:
    """Detect the encoding. If it is assumed, record a warning with a word to verify it by."""
    if (detected := detect_encoding(data, source_name, encoding)) != _DEFAULT_CODE_PAGE or encoding:
        return detected, []
    offset = match.start() if (match := re.search(rb"[\x80-\xff]", data)) else 0
    context = data[max(0, offset - 40) : offset + 40].decode(detected)
    example = next(
        (word for word in re.split(r'[ \t\r\n,;|"$]', context) if not word.isascii()), ""
    )
    text = t"Read {source_name} as Windows-1252, which gives {example!r}. If that is misspelt, set "
    return detected, [record_message(make_warning("assumed_encoding", text + t"[[encoding]]."))]


def _iter_decoded_blocks(
    file: IO[bytes], source_name: str, encoding: str, size: int
) -> Iterator[str]:
    with (
        io.TextIOWrapper(file, _get_codec_name(encoding)) as text_file,
        _translate_decode_errors(source_name, encoding),
    ):
        for index, block in enumerate(iter_line_blocks(text_file, source_name, size)):
            yield block if index else block.removeprefix(_BOM)


def _get_codec_name(encoding: str) -> str:
    try:
        # Unlike `codecs.lookup`, this rejects codecs that are not text encodings, such as rot13.
        "".encode(encoding)
    except LookupError, ValueError:
        text = t"[[encoding]] {encoding!r} is unknown. Examples are cp1250 and cp932."
        raise InputError("unknown_encoding", text) from None
    return codecs.lookup(encoding).name


@contextmanager
def _translate_decode_errors(source_name: str, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise _make_decode_error(source_name, encoding) from error


def _make_decode_error(source_name: str, encoding: str) -> InputError:
    return InputError(
        "invalid_encoding",
        t"{source_name} is not valid {encoding} text. Save it as UTF-8, or set [[encoding]].",
    )
