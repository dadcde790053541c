import gzip
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from noxsift.io import parquet
from noxsift.io.parquet import read_parquet_bytes, scan_parquet
from tests.input_checks import assert_input_error, write_file

TIMESTAMPS = pl.Series([datetime(2024, 1, 31, 23), None])
FRAME = pl.DataFrame(
    {
        "text": ["é\0", None],
        "TEXT": pl.Series(["a", None], dtype=pl.Categorical),
        "": pl.Series(["a", None], dtype=pl.Enum(["b", "a"])),
        "*": [True, None],
        "null": [None, None],
        "unsigned": pl.Series([2**63 + 1, None], dtype=pl.UInt64),
        "float": pl.Series([float("nan"), None], dtype=pl.Float32),
        "decimal": [Decimal("1.50"), None],
        "date": [date(2024, 1, 31), None],
        "time": [time(1), None],
        "duration": [timedelta(1), None],
        "naive": TIMESTAMPS.dt.cast_time_unit("ms"),
        "zoned": TIMESTAMPS.dt.replace_time_zone("America/New_York"),
        "list": pl.Series([["a", None], []], dtype=pl.List(pl.Categorical)),
        "array": pl.Series([[1, 2], None], dtype=pl.Array(pl.Int8, 2)),
        "struct": [{"a": 1}, None],
    }
)


@pytest.mark.parametrize("zeroed_limit", ["_MAX_EAGER_VALUES", "_MAX_DUCKDB_VALUES", None])
def test_names_types_and_values_are_preserved(tmp_path, monkeypatch, zeroed_limit):
    if zeroed_limit:
        monkeypatch.setattr(parquet, zeroed_limit, 0)
    # The directory looks like a Hive partition, and the file name like a glob pattern.
    (directory := tmp_path / "year=2024").mkdir()
    FRAME.write_parquet(path := directory / "a[1].parquet")
    compressed_path = write_file(tmp_path, gzip.compress(path.read_bytes()), "a.parquet.gz")
    frames = [scan_parquet(path).collect(), scan_parquet(compressed_path).collect()]
    for frame in (*frames, read_parquet_bytes(path.read_bytes(), "a")):
        assert frame.schema == FRAME.schema
        assert frame.equals(FRAME)


def test_file_from_pandas_is_read_as_polars_reads_it(tmp_path):
    frame = pd.DataFrame({"code": pd.Categorical([2, 1]), "date": pd.to_datetime(["2020", "2021"])})
    frame.to_parquet(path := tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert_frame_equal(scan_parquet(path).collect(), pl.read_parquet(path))


def test_row_order_is_preserved_across_row_groups(tmp_path):
    frame = pl.select(n=pl.int_range(300_000).shuffle(1))
    frame.write_parquet(path := tmp_path / "a.parquet", row_group_size=1000)
    assert_frame_equal(scan_parquet(path).collect(), frame)


def test_file_without_rows_keeps_its_schema(tmp_path):
    (frame := FRAME.select("text", "date").clear()).write_parquet(path := tmp_path / "a.parquet")
    assert_frame_equal(scan_parquet(path).collect(), frame)


def test_value_count_equals_pyarrows(tmp_path):
    frame = pl.DataFrame(
        {"a": range(1000), "b": [[1.5, 2.5, None]] * 1000, "c": [{"d": "e"}] * 1000}
    )
    version_2 = {"data_page_version": "2.0", "data_page_size": 64, "write_batch_size": 8}
    for options in ({}, {"use_pyarrow": True}, {"use_pyarrow": True, "pyarrow_options": version_2}):
        frame.write_parquet(path := tmp_path / "a.parquet", row_group_size=50, **options)
        metadata = pq.read_metadata(path)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        expected = sum(group.column(index).num_values for group in groups for index in range(3))
        with duckdb.connect() as connection:
            assert parquet._validate_metadata(connection, path, "a") == expected == 5000


def test_negative_count_in_page_header_does_not_abort_the_process(tmp_path):
    """Polars' own decoder would try to allocate exabytes."""
    (frame := pl.DataFrame({"drug": [1.5, 2.5, None]})).write_parquet(
        path := tmp_path / "a.parquet"
    )
    three, minus_one = b"\x2c\x15\x06", b"\x2c\x15\x01"
    assert three in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(three, minus_one, 1))
    assert_frame_equal(scan_parquet(path).collect(), frame)


def test_truncated_file_is_rejected(tmp_path):
    FRAME.write_parquet(path := tmp_path / "a.parquet")
    with assert_input_error("corrupt_file", source_name="b.parquet"):
        scan_parquet(write_file(tmp_path, path.read_bytes()[:-1], "b.parquet"))


def test_types_that_duckdb_decodes_differently_keep_their_values(tmp_path):
    wide_integers = pl.Series([1, 2**100], dtype=pl.Int128)
    expected = pl.DataFrame({"^id$": wide_integers, "Drug": ["a", "b"], "drug": ["c", "d"]})
    expected.write_parquet(path := tmp_path / "types.parquet")
    assert scan_parquet(path).collect().to_dict(as_series=False) == expected.to_dict(
        as_series=False
    )
