"""openFDA's drug event JSON: an API response, an array of reports, or several in sequence."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, override

from noxsift.core.errors import InputError
from noxsift.core.messages import make_info
from noxsift.io import limits
from noxsift.io.documents import read_json_text
from noxsift.sources.files import SourceFile
from noxsift.sources.formats.e2b import E2bReader, iter_document_heads
from noxsift.sources.formats.e2b_records import SafetyReportCollector
from noxsift.sources.formats.e2b_tables import FDA_SENDERS, build_tables
from noxsift.sources.reader import ParsedTables, Reader, SourceFileSet

_REPORT_KEY = re.compile(rb'"(safetyreportid|medicinalproduct)"')
_NON_WHITESPACE = re.compile(r"\S")
_FAERS_ID = re.compile(r"\d{1,9}|\d{7}-[\dX]")
_BULK_FILE_NAME = re.compile(r"drug-event-\d+-of-\d+")
_MAX_API_LIMIT = 1000


class OpenFdaReader(Reader):
    """One file set per JSON file.

    Other programs also write E2B's tags as JSON, so a file is public only if it shows that openFDA
    published all of its reports.
    """

    name = "openFDA JSON"
    agency = "faers"
    is_public = True

    @override
    def find_file_sets(self, files: Sequence[SourceFile]) -> Iterator[SourceFileSet]:
        for file, head in iter_document_heads(files):
            if head.startswith((b"{", b"[")) and _REPORT_KEY.search(head):
                yield SourceFileSet(self, file.name, {"json": file})

    @override
    def parse_file_set(self, file_set: SourceFileSet) -> ParsedTables:
        file = file_set.files["json"]
        collector = SafetyReportCollector(file.display_name)
        published, has_faers_ids, query_total = set[int](), True, 0

        def extract_report(record: dict[str, Any]) -> dict[str, Any] | None:
            """Drop each report from the parsed document, so a bulk file is never held whole."""
            nonlocal has_faers_ids, query_total
            if "safetyreportid" in record or "patient" in record:
                collector.add_report(record)
                has_faers_ids &= bool(_FAERS_ID.fullmatch(str(record.get("safetyreportid") or 0)))
                return None
            if (meta := _get_object(record, "meta")) and type(record.get("results")) is list:
                if "//open.fda.gov/" in f"{meta.get('terms')} {meta.get('license')}":
                    # The response closes just after its reports.
                    report_count = len(collector.senders)
                    published.update(range(report_count - len(record["results"]), report_count))
                if not _BULK_FILE_NAME.match(file.name):
                    query_total = max(query_total, _get_query_total(_get_object(meta, "results")))
            return record

        _decode_documents(file, extract_report)
        collector.validate_file()
        senders = {
            sender
            for index, sender in enumerate(collector.senders)
            if sender or index not in published
        }
        is_public = senders <= FDA_SENDERS
        # Scripts that save openFDA's reports often drop the fields that name it.
        is_faers = is_public or (has_faers_ids and senders - {None} <= FDA_SENDERS)
        parsed = build_tables(collector, self.agency if is_faers else E2bReader.agency)
        if not is_public:
            parsed.is_private = True
            text = (
                t"{file.display_name} is treated as private, because it does not name openFDA as "
                t"the source of all its reports."
            )
            parsed.messages.append(make_info("json_private", text, shareable=True))
        if query_total:
            parsed.coverage = "query"
        if query_total > (report_count := len(collector.senders)):
            text = (
                t"{file.display_name} has {report_count:,} of the {query_total:,} reports that "
                t"its query found."
            )
            parsed.messages.append(make_info("openfda_partial_page", text))
        return parsed


def _decode_documents(file: SourceFile, object_hook: Callable[[dict[str, Any]], object]) -> None:
    with file.open() as stream:
        text = read_json_text(stream, file.display_name, b"safetyreportid", file.encoding)
    # Numbers stay text, as in the XML.
    decoder = json.JSONDecoder(object_hook=object_hook, parse_int=str, parse_float=str)
    offset = 0
    try:
        while document_start := _NON_WHITESPACE.search(text, offset):
            _, offset = decoder.raw_decode(text, document_start.start())
    except json.JSONDecodeError as error:
        raise InputError(
            "invalid_json",
            t"{file.display_name}, line {error.lineno}: the JSON is truncated or damaged "
            t"({error.msg}). Save it again.",
        ) from error
    except RecursionError:
        raise limits.make_nesting_error(file.display_name) from None


def _get_object(parent: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := parent.get(key), dict) else {}


def _get_query_total(counts: dict[str, Any]) -> int:
    """Return the number of reports that a query found, or 0 for a renamed bulk file."""
    try:
        return int(counts["total"]) if int(counts.get("limit", 0)) <= _MAX_API_LIMIT else 0
    except KeyError, TypeError, ValueError, OverflowError:
        return 0
