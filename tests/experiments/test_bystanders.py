"""Simulated effects in real and simulated drug lists, and a real bystander."""

import numpy as np
import polars as pl
import pytest

import noxsift as nx
from noxsift.simulation.bystanders.effects import simulate_effects
from noxsift.simulation.drug_lists import simulate_drug_counts, simulate_drug_lists
from tests.result_checks import assert_result_is_portable


@pytest.fixture(scope="module")
def real_reports(shared):
    return nx.read(shared / "data/faers-reports/hoddi_multidrug.parquet")


def test_simulated_ratios_match_the_observed_cases():
    rng = np.random.default_rng(1)
    drugs = simulate_drug_lists(simulate_drug_counts(50_000, rng), 200, rng)
    effects = simulate_effects(drugs, 400, 40, rng)
    cases = (drugs.T.astype(int) @ effects.events.astype(int))[effects.drug, effects.event]
    exposed, n_event = drugs.sum(axis=0)[effects.drug], effects.events.sum(axis=0)[effects.event]
    expected = exposed * (n_event - cases) / (50_000 - exposed) * effects.ratio
    assert cases.sum() / expected.sum() == pytest.approx(1, abs=0.12)


def test_adjustment_keeps_true_signals_and_drops_false_ones(real_reports):
    table = nx.reproduce("bystanders", lists=real_reports, reports=80_000, repeats=1, seed=7).table
    plain, _, mcem, regression = table.iter_rows(named=True)
    assert plain["true_signals"] > 100 and plain["false_signals"] > 50
    assert regression["true_share"] >= 0.9 and regression["false_share"] <= 0.1
    assert mcem["true_share"] >= 0.85 and mcem["false_share"] <= 0.25


@pytest.mark.parametrize("seed", [7, 8])
def test_no_effects_give_no_more_signals_than_plain_mgps(real_reports, seed):
    data = nx.simulate("bystanders", lists=real_reports, reports=40_000, planted_pairs=0, seed=seed)
    reports = nx.read(data.table, drug_names="written")
    for method in ("regression", "mcem"):
        table = nx.adjust(reports, method=method).table
        assert table["signal"].sum() <= (table["eb05"] >= 2).sum() <= 1


@pytest.mark.parametrize("method", ["regression", "mcem"])
def test_vaccines_given_with_rotavirus_vaccine_are_confounded(shared, method):
    data = shared / "data/vaers/vaers_1990_1999.zip"
    table = nx.adjust(data, drug_level="1", event="Intussusception", method=method).table
    assert table.filter("signal")["drug"].to_list() == ["RV"]
    cleared = dict(table.filter(status="cleared").select("drug", "explained_by").rows())
    assert cleared == {name: ["RV"] for name in ("DTAP", "IPV", "HBHEPB")}


def test_simulated_files_work_with_the_commands(noxsift, tmp_path):
    size_options = ["--reports", 5000, "--events", 10, "--planted-pairs", 20]
    data, scores = tmp_path / "sim.csv", tmp_path / "scores.csv"
    assert noxsift("simulate", "bystanders", *size_options, "--out", data).status == 0
    assert noxsift("adjust", data, "--out", scores).status == 0
    command = noxsift("evaluate", scores, "--controls", tmp_path / "sim_truth.csv")
    assert command.status == 0 and "adjusted_05" in command.out
    assert (
        noxsift("reproduce", "bystanders", *size_options, "--repeats", 2, "--out", tmp_path).status
        == 0
    )
    assert pl.read_csv(tmp_path / "methods.csv").height == 4
    assert "primary suspects only" in (tmp_path / "index.html").read_text("utf-8")
    options = [*size_options[:4], "--planted-pairs", 10**6, "--out", data]
    command = noxsift("simulate", "bystanders", *options)
    assert command.status == 2 and "--planted-pairs must be at most" in command.err


def test_signal_counts_equal_a_direct_count(tmp_path):
    options = {"reports": 5000, "events": 10, "planted_pairs": 20, "seed": 3}
    result = nx.reproduce("bystanders", repeats=1, **options)
    dataset = nx.simulate("bystanders", **options)
    signals = nx.screen(dataset.table, drug_names="written", role="all").table.filter("signal")
    labels = signals.join(dataset.tables["truth"], ["drug", "event"])["label"]
    expected = labels.sum(), len(labels) - labels.sum()
    assert result.table["true_signals", "false_signals"].row(0) == expected != (0, 0)
    assert_result_is_portable(result, tmp_path)
