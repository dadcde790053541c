"""Which version of an E2B case is current."""

from datetime import date
from itertools import permutations

import polars as pl
import pytest

from noxsift.sources import partition_builder
from noxsift.sources.files import SourceFile
from noxsift.sources.reader import ParsedTables, Reader, SourceFileSet
from noxsift.store.versions import STATUS_DTYPE, resolve_versions

COLUMNS = {
    "report_id": pl.String,
    "version": pl.Int64,
    "day": pl.Int64,
    "worldwide_number": pl.String,
}


class MessageReader(Reader):
    agency = "e2b"

    def __init__(self, row, is_nullified):
        self.row, self.is_nullified = row, is_nullified

    def find_file_sets(self, files):
        return [SourceFileSet(self, "Message", {"xml": file}) for file in files]

    def parse_file_set(self, file_set):
        day = pl.date(2024, 1, "day")
        reports = pl.DataFrame([self.row], COLUMNS, orient="row")
        reports = reports.with_columns(id=1, date=day, updated=day)
        return ParsedTables(
            self.agency,
            reports,
            drugs=pl.DataFrame({"id": [1], "raw_name": "A"}),
            events=pl.DataFrame({"id": [1], "text": "Rash"}),
            deleted_ids=reports["report_id"] if self.is_nullified else None,
        )


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([("A", None, 5, None), ("A", None, 9, None)], "superseded current"),
        ([("A", 1, 5, None), ("A", None, 9, None)], "superseded current"),
        ([("A", 2, 5, None), ("A", 1, 9, None)], "current superseded"),
        ([("A", 7, 5, "W"), ("B", 1, 9, "W")], "superseded current"),
        ([("A", 1, 5, None), ("B", 1, 9, "A")], "superseded current"),
        ([("A", 1, 5, "W"), ("A", 2, 6, None), ("B", 1, 9, "W")], "superseded superseded current"),
        ([("A", 1, 5, "W"), ("B", 1, 9, "W")], "superseded deleted"),
        ([("A", 1, 5, "V"), ("B", 1, 5, "W")], "current current"),
    ],
)
def test_follow_up_wins_in_any_order_of_partitions(tmp_path, rows, expected):
    (path := tmp_path / "message").write_text("")
    pairs = []
    for row, status in zip(rows, expected.split(), strict=True):
        (file_set,) = MessageReader(row, status == "deleted").find_file_sets([SourceFile(path, "")])
        pairs.append((partition_builder.build_partition(file_set), status))
    for order in permutations(pairs):
        versions = resolve_versions([partition for partition, _ in order])
        statuses = [STATUS_DTYPE.categories[int(index)] for index in versions.status]
        assert statuses == [status for _, status in order]
        assert set(versions.first_dates.filter(versions.status == 0)) <= {date(2024, 1, 5)}
