"""How well `combine` ranks simulated pairs, and how it calibrates real estimates."""

import numpy as np
import polars as pl

import noxsift as nx
from benchmarks.harness import SHARED_DIRECTORY, print_row
from noxsift.simulation.estimates import SimulatedSource, simulate_estimates
from noxsift.stats.roc import compute_roc_auc

PAIR = ["drug", "event"]
BIASED_SOURCE = SimulatedSource(0.03, bias=0.5, spread=0.6)
UNBIASED_SOURCES = {"a": SimulatedSource(0.4), "b": SimulatedSource(0.5)}
SCENARIOS = {
    "one of three biased": UNBIASED_SOURCES | {"c": BIASED_SOURCE},
    "one of two biased": {"a": SimulatedSource(0.4), "c": BIASED_SOURCE},
    "none biased": UNBIASED_SOURCES | {"c": SimulatedSource(0.3)},
}


def evaluate_methods(sources, rng):
    """Simulate `sources` once, and return a row of metrics for each method."""
    tables, truth = simulate_estimates(400, sources, rng)
    controls = truth.filter(~pl.col("label")).head(50)
    test_pairs = truth.join(controls, on=PAIR, how="anti")

    def compute_auc(table):
        labeled = test_pairs.join(table, on=PAIR)
        return compute_roc_auc(labeled["label"].to_numpy(), labeled["log_estimate"].to_numpy()).auc

    best_source_auc = max(map(compute_auc, tables.values()))
    methods = {
        "pooled": {"method": "pooled"},
        "default": {},
        "with controls": {"controls": controls},
    }
    for method, options in methods.items():
        table = nx.combine(tables, **options).table
        labeled = test_pairs.join(table, on=PAIR)
        bounds = labeled["combined_lower"], labeled["combined_upper"]
        coverage = labeled["log_ratio"].exp().is_between(*bounds).mean()
        false_positive_rate = (labeled.filter(~pl.col("label"))["p"] < 0.05).mean()
        yield method, compute_auc(table), coverage, false_positive_rate, best_source_auc


def run_benchmark():
    for scenario, sources in SCENARIOS.items():
        rng = np.random.default_rng(2024)
        rows = [row for _ in range(30) for row in evaluate_methods(sources, rng)]
        means = pl.DataFrame(rows, orient="row").group_by(pl.first(), maintain_order=True).mean()
        for method, auc, coverage, false_positive_rate, best_source_auc in means.rows():
            measured = f"AUC {auc:.3f}, coverage {coverage:.1%}, "
            measured += f"nulls with p < 0.05 {false_positive_rate:.1%}"
            print_row(f"{scenario}: {method}", measured, f"best source {best_source_auc:.3f}")
    for path in sorted(SHARED_DIRECTORY.glob("data/reference-sets/estimates_*.csv")):
        source = nx.combine(path, controls=path).tables["sources"].row(0, named=True)
        print_row(
            f"{path.stem}: significant of {source['controls']} negative controls",
            source["significant_after"],
            f"uncalibrated: {source['significant_before']}",
        )
