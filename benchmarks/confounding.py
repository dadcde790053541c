"""How many false and true signals the default screen leaves unflagged, on simulated reports."""

import polars as pl

import noxsift as nx
from benchmarks.harness import print_row

FIRST_SEED = 1000
CONFOUNDERS = ("age", "sex", "age or sex", "indication", "complication", "treatment")


def label_crude_signals(**simulation_options):
    """Return the crude signals with their truth, and the default screen's `signal` and `flags`."""
    dataset, keys = nx.simulate("confounding", **simulation_options), ["drug", "event"]
    reports = nx.read(dataset.table)
    crude = nx.screen(reports, strata="none").table.filter("signal").select(keys)
    default = nx.screen(reports).table.select(*keys, "n_cases", "eb05", "signal", "flags")
    is_true = pl.col("label") == 1
    return (
        crude.join(default, on=keys, validate="1:1")
        .join(dataset.tables["truth"], on=keys, validate="1:1")
        .with_columns(
            cause=pl.when(is_true).then(pl.lit("effect")).otherwise(pl.col("confounder")),
            is_unflagged=pl.col("signal") & (pl.col("flags").list.len() == 0),
        )
    )


def format_unflagged(rows):
    count = rows["is_unflagged"].sum()
    return f"{count:,} of {rows.height:,} ({count / max(rows.height, 1):.1%})"


def run_benchmark(run_count=5, **simulation_options):
    seeds = range(FIRST_SEED, FIRST_SEED + run_count)
    signals = pl.concat(label_crude_signals(seed=seed, **simulation_options) for seed in seeds)
    workload = f"{run_count} simulations: crude signals that remain unflagged signals"
    effects = signals.filter(label=1)
    print_row(f"{workload}, true", format_unflagged(effects), "at least 90%")
    lost_count = effects.height - effects["signal"].sum()
    flags = effects.filter("signal")["flags"].explode().drop_nulls().value_counts(sort=True)
    reasons = [f"{lost_count} are no signal", *(f"{count} {flag}" for flag, count in flags.rows())]
    print_row("the same: the other true ones", "; ".join(reasons))
    print_row("the same, false", format_unflagged(signals.filter(label=0)), "at most 10%")
    for cause in (*CONFOUNDERS, "co-medication", None):
        rows = signals.filter(pl.col("cause").eq_missing(cause))
        print_row(f"the same, false through {cause or 'chance'}", format_unflagged(rows))
