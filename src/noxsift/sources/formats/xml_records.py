"""Streams the records of an XML file. Entities are rejected, and no DTD is opened."""

import io
from collections.abc import Collection, Iterator
from typing import IO, Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser
from xml.parsers import expat

from noxsift.core.errors import InputError
from noxsift.io import limits
from noxsift.io.files import read_delimited_bytes
from noxsift.sources.files import SourceFile

type XmlRecord = dict[str, Any]
"""By tag: the text of a leaf child, or a list of records for children that have their own."""

_MIN_CHUNK_SIZE = 1 << 14


def iter_xml_records(file: SourceFile, tags: Collection[str]) -> Iterator[tuple[str, XmlRecord]]:
    """Yield the tag and the record of each element in `tags`."""
    for element in _iter_closed_elements(file, tags):
        yield element.tag, _convert_element(element, file.display_name)


def iter_xml_elements(file: SourceFile, tags: Collection[str]) -> Iterator[Element]:
    """Yield each element in `tags` with its attributes, which a record lacks."""
    for element in _iter_closed_elements(file, tags):
        descendants = [element]
        for _ in range(limits.MAX_NESTING_DEPTH + 1):
            if not (descendants := [child for parent in descendants for child in parent]):
                break
        else:
            raise limits.make_nesting_error(file.display_name)
        yield element


def _iter_closed_elements(file: SourceFile, tags: Collection[str]) -> Iterator[Element]:
    """Yield each element in `tags` as soon as it is closed, and remove it from the tree."""
    builder, file_name = TreeBuilder(), file.display_name
    root, parser = builder.start("file", {}), XMLParser(target=builder)
    entity_guard, chunks = _EntityGuard(file_name), _XmlChunkReader(file)
    try:
        for chunk in chunks:
            entity_guard.validate_chunk(chunk)
            parser.feed(chunk)
            for element in _pop_closed_elements(root, tags, file_name):
                chunks.pending_size = 0
                yield element
        parser.close()
        yield from _find_elements(root, tags)
    except InputError:
        raise
    except (ParseError, expat.ExpatError, LookupError, ValueError) as error:
        raise InputError(
            "invalid_xml",
            t"{file_name}: the XML is truncated or damaged ({error}). Export it again or, if the "
            t"encoding is the cause, name it with [[encoding]].",
        ) from error


class _XmlChunkReader:
    """Chunks grow within a long record, because the parser rescans an unfinished token."""

    def __init__(self, file: SourceFile) -> None:
        self._file = file
        self.pending_size = 0
        """The amount read since the last record was closed."""

    def __iter__(self) -> Iterator[bytes | str]:
        file, max_size = self._file, limits.MAX_XML_REPORT_BYTES
        limit = limits.format_size(max_size)
        error = limits.make_limit_error(
            file.display_name,
            t"a report is longer than {limit}",
            t"Check that it holds E2B reports",
        )
        with file.open() as raw_stream:
            stream: IO[Any] = raw_stream
            if file.encoding:
                # Given text, the parser ignores the encoding that the file declares.
                data = read_delimited_bytes(raw_stream, file.display_name, [b"<"], max_size, error)
                stream = io.StringIO(file.decode(data))
            while chunk := stream.read(min(limits.MIB, max(_MIN_CHUNK_SIZE, self.pending_size))):
                self.pending_size += len(chunk)
                if self.pending_size > max_size:
                    raise error
                yield chunk


class _EntityGuard:
    """Rejects entity declarations. They must precede the root element, so parsing stops there."""

    def __init__(self, file_name: str) -> None:
        self._file_name, self._has_root = file_name, False
        self._parser = expat.ParserCreate()
        self._parser.EntityDeclHandler = self._reject_entity
        self._parser.StartElementHandler = self._handle_root

    def validate_chunk(self, chunk: bytes | str) -> None:
        if not self._has_root:
            self._parser.Parse(chunk)

    def _handle_root(self, *_: object) -> None:
        self._has_root = True

    def _reject_entity(self, name: str, *_: object) -> None:
        file, line = self._file_name, self._parser.CurrentLineNumber
        raise InputError(
            "xml_entity",
            t"{file}, line {line}: it declares the XML entity {name!r}. Entities are never "
            t"resolved. Export the reports without them.",
        )


def _pop_closed_elements(root: Element, tags: Collection[str], file_name: str) -> Iterator[Element]:
    """Remove the closed records from a partly built tree. Only a last child can still be open."""
    parent, is_in_record = root, False
    for _ in range(limits.MAX_NESTING_DEPTH + 1):
        if not len(parent):
            return
        if not (is_in_record := is_in_record or parent.tag in tags):
            closed_children = parent[:-1]
            del parent[:-1]
            for child in closed_children:
                yield from [child] if child.tag in tags else _find_elements(child, tags)
        parent = parent[-1]
    raise limits.make_nesting_error(file_name)


def _find_elements(root: Element, tags: Collection[str]) -> Iterator[Element]:
    return (element for element in root.iter() if element.tag in tags)


def _convert_element(element: Element, file_name: str, depth: int = 1) -> XmlRecord:
    if depth > limits.MAX_NESTING_DEPTH:
        raise limits.make_nesting_error(file_name)
    record: XmlRecord = {}
    for child in element:
        if not len(child):
            record.setdefault(child.tag, child.text)
            continue
        if not isinstance(record.get(child.tag), list):
            record[child.tag] = []
        record[child.tag].append(_convert_element(child, file_name, depth + 1))
    return record
