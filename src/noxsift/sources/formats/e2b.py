"""E2B(R2) messages, including FAERS XML."""

import re
from collections.abc import Iterator, Sequence
from typing import override

from noxsift.sources.files import SourceFile
from noxsift.sources.formats.e2b_records import SafetyReportCollector
from noxsift.sources.formats.e2b_tables import FDA_SENDERS, build_tables
from noxsift.sources.formats.xml_records import iter_xml_records
from noxsift.sources.reader import ParsedTables, Reader, SourceFileSet

DOCUMENT_SUFFIXES = (".xml", ".sgm", ".sgml", ".json", ".jsonl", ".ndjson")
# An acknowledgement has the root `ichicsrack`.
_ROOT_TAG = re.compile(rb"<ichicsr[\s>]")


class E2bReader(Reader):
    """One file set per XML file.

    Messages are private. Only one that FDA sent belongs to FAERS, and shares its case numbers.
    """

    name = "E2B(R2)"
    agency = "e2b"

    @override
    def find_file_sets(self, files: Sequence[SourceFile]) -> Iterator[SourceFileSet]:
        for file, head in iter_document_heads(files):
            if head.startswith(b"<") and _ROOT_TAG.search(head):
                yield SourceFileSet(self, file.name, {"xml": file})

    @override
    def parse_file_set(self, file_set: SourceFileSet) -> ParsedTables:
        file = file_set.files["xml"]
        collector, message_senders = SafetyReportCollector(file.display_name), set[str]()
        for tag, record in iter_xml_records(file, ("safetyreport", "ichicsrmessageheader")):
            if tag == "safetyreport":
                collector.add_report(record)
            else:
                message_senders.add(str(record.get("messagesenderidentifier")).strip())
        collector.validate_file()
        # A company's export may include some of FDA's public reports among its private ones.
        is_from_fda = any(
            senders and FDA_SENDERS.issuperset(senders)
            for senders in (message_senders, collector.senders)
        )
        return build_tables(collector, "faers" if is_from_fda else self.agency)


def iter_document_heads(files: Sequence[SourceFile]) -> Iterator[tuple[SourceFile, bytes]]:
    """Yield the files that may be XML or JSON, with their first bytes made comparable to ASCII."""
    for file in files:
        has_suffix = file.name.lower().endswith(DOCUMENT_SUFFIXES)
        if has_suffix or (file.is_explicit and not file.zip_info):
            head = file.read_head(1 << 20).replace(b"\0", b"")
            yield file, head.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
