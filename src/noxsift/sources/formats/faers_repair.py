"""Repairs the lines of FDA's ASCII tables that have the wrong number of fields.

FDA's files have two records on one line, line breaks within a field, and `$` within free text. A
repair is accepted only if every coded field then has a value of its own kind.
"""

import re
from itertools import batched

from noxsift.sources.reader import MalformedLineLog

_FIELD_PATTERNS = {
    name: re.compile(pattern)
    for pattern, names in {
        r"\d{1,18}": "id caseid drug_seq",
        r"[12]": "val_vbm",
        r"[YNUD]?": "dechal rechal",
        r"[YN]": "e_sub",
        r"[\d.-]*": "age wt cum_dose_chr dur dose_amt",
        r"\d*": "caseversion event_dt mfr_dt init_fda_dt fda_dt rept_dt start_dt end_dt",
        r"[A-Z]*": "role_cod age_cod sex occp_cod dur_cod rpsr_cod",
        r"[A-Z]{2}": "outc_cod",
        r"": "drug_rec_act",
    }.items()
    for name in names.split()
}
# No count depends on these, so they may be left empty if it is unclear which of them holds the $.
_DESCRIPTIVE_FIELDS = {"auth_num", "mfr_num", "mfr_sndr", "lit_ref", "dose_vbm", "lot_num"}
_FREE_TEXT_FIELDS = {*_DESCRIPTIVE_FIELDS, "drugname", "prod_ai"}
_MAX_LINES_PER_RECORD = 10


class LineRepairer:
    """Collects `records` from irregular lines, and logs the lines that it cannot repair."""

    def __init__(self, header: list[str], log: MalformedLineLog, has_trailing: bool) -> None:
        self.header, self.log = header, log
        self.records: list[list[str]] = []
        self.repaired_count = 0
        self._suffix = "$" if has_trailing else ""
        self._pending: list[tuple[int, str]] = []
        """Consecutive lines, with their numbers, that a later line may complete."""

    def add_line(self, line_number: int, line: str) -> None:
        if self._pending and self._pending[-1][0] != line_number - 1:
            self.flush_lines()
        self._pending.append((line_number, line))
        for start in reversed(range(len(self._pending) - 1 if line.strip() else 0)):
            joined = " ".join(text for _, text in self._pending[start:])
            if joined.endswith(self._suffix) and self._is_aligned(fields := self._split(joined)):
                self.flush_lines(start)
                self.records.append(fields)
                self.repaired_count += len(self._pending)
                self._pending.clear()
                return
        self.flush_lines(max(len(self._pending) - _MAX_LINES_PER_RECORD, 0))

    def flush_lines(self, count: int | None = None) -> None:
        """Handle the first `count` pending lines one by one. Default: all."""
        for line_number, line in self._pending[:count]:
            fields = line.split("$")
            if records := self._split_records(fields) or self._merge_fields(self._split(line)):
                self.records += records
                # A line that differs only in its final $ is not counted as repaired.
                self.repaired_count += len(fields) > len(self.header) + 1 or (
                    records[0] != fields[: len(self.header)]
                )
            elif line.strip(" \t\x1a\x00"):
                expected_count = len(self.header) + len(self._suffix)
                reason = f"{len(fields)} fields instead of {expected_count}"
                self.log.add_line(line_number, reason, line)
        del self._pending[:count]

    def _split(self, line: str) -> list[str]:
        return line.removesuffix(self._suffix).split("$")

    def _is_aligned(self, fields: list[str]) -> bool:
        return len(fields) == len(self.header) and all(
            _FIELD_PATTERNS[name].fullmatch(field.strip())
            for name, field in zip(self.header, fields, strict=True)
            if name in _FIELD_PATTERNS
        )

    def _split_records(self, fields: list[str]) -> list[list[str]]:
        """Return the records of a line that holds one or more whole ones."""
        records = [list(batch) for batch in batched(fields, len(self.header), strict=False)]
        records = records[:-1] if records[-1] == [""] else records
        return records if all(map(self._is_aligned, records)) else []

    def _merge_fields(self, fields: list[str]) -> list[list[str]]:
        """Return the record that results if the surplus delimiters belong to one field's text."""
        if (width := len(fields) - len(self.header) + 1) < 2:
            return []
        candidates = (
            [*fields[:index], "$".join(fields[index : index + width]), *fields[index + width :]]
            for index, name in enumerate(self.header)
            if name in _FREE_TEXT_FIELDS
        )
        if not (aligned := list(filter(self._is_aligned, candidates))):
            return []
        record = []
        for name, *values in zip(self.header, *aligned, strict=True):
            is_certain = len(set(values)) == 1
            if not is_certain and name not in _DESCRIPTIVE_FIELDS:
                return []
            record.append(values[0] if is_certain else "")
        return [record]
