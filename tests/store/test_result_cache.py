from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from noxsift.core.messages import make_warning
from noxsift.core.result import AttritionStep, ResultData
from noxsift.store.result_cache import ResultCache, compute_cache_key

TABLE = pl.DataFrame(
    {
        "members": [["a", "b"], []],
        "ratio": [float("inf"), None],
        "day": [date(2020, 1, 1), None],
        "role": pl.Series(["x", "y"], dtype=pl.Enum(["y", "x"])),
        "n_cases": pl.Series([1, 2], dtype=pl.UInt32),
    }
)
RESULT = ResultData(
    "Title",
    TABLE,
    {"empty": TABLE.clear(), "no_columns": pl.DataFrame()},
    trail=[AttritionStep("Read", 2, code="read")],
    messages=[make_warning("example", t"Example.", count=2)],
    details={"first": TABLE.head(1)},
)


@pytest.fixture
def cache(tmp_path):
    cache = ResultCache(tmp_path / "cache [1]")
    cache.save("first", RESULT)
    return cache


def test_an_entry_round_trips_and_its_main_table_is_plain_parquet(cache):
    loaded = cache.load("first")
    assert_frame_equal(loaded.table, TABLE, check_exact=True)
    assert_frame_equal(loaded.tables["empty"], TABLE.clear())
    assert_frame_equal(loaded.details["first"], TABLE.head(1))
    assert (loaded.trail, list(loaded.messages)) == (RESULT.trail, list(RESULT.messages))
    assert_frame_equal(pl.read_parquet(cache.directory / "first.parquet", glob=False), TABLE)
    assert cache.list_keys() == ["first"] and cache.load("second") is None


@pytest.mark.parametrize("name", ["first.parquet", "first.1.parquet"])
@pytest.mark.parametrize("size", [0, 40])
def test_a_truncated_entry_is_a_miss_and_can_be_saved_again(cache, name, size):
    path = cache.directory / name
    path.write_bytes(path.read_bytes()[:size])
    assert cache.load("first") is None
    cache.save("first", RESULT)
    assert cache.load("first").title == "Title"


def test_a_truncated_record_is_skipped(cache):
    cache.append_record("log", [1, 2])
    with (cache.directory / "log.jsonl").open("a") as file:
        file.write("\n[3, ")
    cache.append_record("log", [4, "x"])
    assert cache.read_records("log") == [[1, 2], [4, "x"]]
    assert cache.read_records("absent") == []


def test_prune_deletes_only_files_that_the_cache_wrote(cache):
    cache.save("second", RESULT)
    cache.append_record("log", [1])
    TABLE.write_parquet(cache.directory / "first.9.parquet")
    (cache.directory / "notes.jsonl").write_text("[1]")
    (cache.directory / "text.parquet").write_text("not Parquet")
    (cache.directory / "directory.parquet").mkdir()
    cache.prune(keep={"second"})
    assert cache.load("first") is None and cache.load("second") is not None
    cache.prune()
    expected = {"first.9.parquet", "notes.jsonl", "text.parquet", "directory.parquet"}
    assert {path.name for path in cache.directory.iterdir()} == expected


def test_prune_removes_the_empty_directory(cache):
    cache.prune()
    assert not cache.directory.exists()


def test_keys_depend_on_array_contents_but_not_on_dictionary_order():
    values = np.arange(5000)
    changed = np.where(values == 2500, 0, values)
    arrays = (values, changed, values.reshape(2, -1), values.view(np.float64))
    assert len({compute_cache_key(array) for array in arrays}) == 4
    assert compute_cache_key({"a": 1, "b": values}) == compute_cache_key({"b": values, "a": 1})
