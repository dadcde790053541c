"""Measures how well `genetics classify` recovers the true classes of simulated atlases."""

import tempfile

from benchmarks.harness import print_row

CLASSES = ("indication", "predisposition", "inconclusive")
SEEDS = range(101, 105)


def run_benchmark():
    import polars as pl

    import noxsift as nx

    datasets = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as directory:
            simulation = nx.simulate("atlas", out=directory, seed=seed)
            truth = simulation.table.with_columns(seed=seed)
            datasets.append((nx.genetics.build(directory), simulation.tables["anchors"], truth))
    true_class, keys = pl.col("class"), ["variant", "drug", "icd10"]
    for mode in ("default", "--paper"):
        tables = [
            nx.genetics.classify(atlas, anchors, paper=mode != "default").table.join(truth, keys)
            for atlas, anchors, truth in datasets
        ]
        loci = pl.concat(tables, how="diagonal_relaxed")
        for name in CLASSES:
            members = loci.filter(true_class == name).with_columns(
                correct=pl.col("category") == name
            )
            worst = members.group_by("seed").agg(pl.mean("correct"))["correct"].min()
            overall, rare = members["correct"].mean(), members.filter("rare")["correct"].mean()
            recall = f"{overall:.1%}; worst atlas {worst:.1%}; rare {rare:.1%}"
            print_row(f"{mode}: {name} recovered", recall, "85%")
        between, pure = loci.filter(true_class == "between"), loci.filter(true_class.is_in(CLASSES))
        for column in ("stability", "borderline"):
            measured = f"{between[column].mean():.2f} between classes"
            print_row(f"{mode}: mean {column}", measured, f"{pure[column].mean():.2f} in a class")
        columns = ["kmeans_category", "latent_category", "mixture_category", "hdbscan_category"]
        accuracies = pure.select((pl.col(columns) == true_class).mean()).row()
        measured = ", ".join(f"{accuracy:.0%}" for accuracy in accuracies)
        print_row(f"{mode}: k-means, latent, mixture, HDBSCAN", measured)
    flag_rates = loci.group_by("class").agg(pl.mean("effect_flag")).sort("class").rows()
    print_row("flagged as an effect", ", ".join(f"{name} {rate:.0%}" for name, rate in flag_rates))
