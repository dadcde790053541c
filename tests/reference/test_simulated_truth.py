"""Linkage, strata and flags against the simulators' truth, in small runs of the benchmarks."""

import polars as pl
import pytest

import noxsift as nx
from benchmarks import confounding, duplicates


@pytest.fixture(scope="module")
def simulated_archive(tmp_path_factory):
    """The path of a store with copies and look-alikes, and its truth table."""
    directory = tmp_path_factory.mktemp("simulated")
    nx.simulate("faers", reports=20_000, quarters=2, out=directory / "archives")
    nx.ingest(directory / "archives", out=directory / "store")
    return directory / "store", pl.read_parquet(directory / "archives/truth.parquet")


def test_accuracy_counts_missed_copies_and_false_matches():
    # Episode 1 is split over two groups, and the second of those also holds episode 2.
    links = pl.DataFrame({"report": range(6), "representative": [0, 0, 2, 2, 2, 5]})
    links = links.with_columns(report_id=pl.col("report").cast(pl.String))
    truth = pl.DataFrame({"report_id": range(6), "episode": [1, 1, 1, 2, 2, 3]})
    rows = duplicates.label_links(links, truth, "representative")
    assert duplicates.compute_accuracy(rows) == pytest.approx((2 / 3, 2 / 3))


def test_linkage_finds_copies_and_keeps_look_alikes(simulated_archive):
    store, truth = simulated_archive
    links, _ = duplicates.read_links(store)
    removed, suspected = (duplicates.label_links(links, truth, tier) for tier in duplicates.TIERS)
    assert duplicates.compute_accuracy(removed)[1] >= 0.95
    assert duplicates.compute_accuracy(suspected)[0] >= 0.9
    look_alikes = removed.filter(pl.col("kind").is_in(["regimen", "vaccine schedule"]))
    assert look_alikes["is_false"].mean() < 0.05


def test_copies_give_no_significant_cocktails(simulated_archive):
    store, _ = simulated_archive
    assert duplicates.measure_null_cocktails(store, 10) <= 0.2


def test_confounded_signals_are_removed_or_flagged():
    signals = confounding.label_crude_signals(reports=40_000)
    unflagged = dict(signals.group_by("label").agg(pl.mean("is_unflagged")).rows())
    assert unflagged[0] <= 0.1
    assert unflagged[1] >= 0.9
