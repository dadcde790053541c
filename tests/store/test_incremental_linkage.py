"""A store's batches are searched once, whatever the order of its imports."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import noxsift as nx
from noxsift.store import duplicates
from noxsift.store.manifest import PAIR_CACHE


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    directory = tmp_path_factory.mktemp("archives")
    nx.simulate("faers", reports=3000, quarters=5, out=directory, seed=3)
    return sorted(directory.glob("*.zip"))


@pytest.fixture
def searched_counts(monkeypatch):
    """Make batches of two quarters, and record how many quarters each search has."""
    counts, search_batch = [], duplicates._search_batch

    def record_search(cases, *arguments):
        counts.append(sum(bool(item.count_rows("reports")) for item in cases.partitions))
        return search_batch(cases, *arguments)

    monkeypatch.setattr(duplicates, "BATCH_ROW_COUNT", 1000)
    monkeypatch.setattr(duplicates, "_search_batch", record_search)
    return counts


def read_index(store):
    return pl.read_parquet(store / "index/*/reports.parquet")


def test_import_searches_only_the_last_batch_and_gives_the_same_index(
    archives, searched_counts, tmp_path
):
    nx.ingest(archives, out=tmp_path / "whole")
    assert searched_counts == [2, 4, 5]
    expected = read_index(tmp_path / "whole")
    assert (expected["status"] == "duplicate").sum() > 50

    nx.ingest(archives[:4], out=(store := tmp_path / "stepwise"))
    searched_counts.clear()
    nx.ingest(archives[4], out=store)
    assert searched_counts == [5]
    assert_frame_equal(read_index(store), expected)

    (store / PAIR_CACHE).write_bytes(b"damaged")
    nx.ingest([], out=store)
    assert_frame_equal(read_index(store), expected)

    nx.ingest(archives[1:], out=(store := tmp_path / "oldest_last"))
    nx.ingest(archives[0], out=store)
    assert_frame_equal(read_index(store), expected)
