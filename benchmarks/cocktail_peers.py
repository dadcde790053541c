"""Times the cocktail commands. emcAdr's figures were recorded on one thread of a 2.6 GHz Xeon."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import noxsift as nx
from benchmarks.cocktail_inputs import get_reports_path
from benchmarks.harness import SHARED_DIRECTORY, print_row, time_call, time_command

DATA_DIRECTORY = SHARED_DIRECTORY / "data"
ATC_PREFIX_LENGTHS = (1, 3, 4, 5, 7)


def run_benchmark():
    with tempfile.TemporaryDirectory() as directory:
        measure_typical_commands(Path(directory))
    measure_api_calls()
    if DATA_DIRECTORY.is_dir():
        compare_with_emcadr()


def measure_typical_commands(directory):
    output = ("--out", directory / "out.csv")
    print_row("`--help`", f"{time_command('--help', repeats=5).seconds:.2f} s", "0.3 s")
    defaults = ("cocktails", get_reports_path(1_600_000, 500), "--max-size", 6, *output)
    untested = (*defaults, "--permutations", 0, "--top", 5)
    time_command(*untested)
    timing = time_command(*untested, repeats=2)
    print_row("1.6 M reports, 500 cases, sizes to 6, no p-values, top 5", timing, "5 s")
    small = ("cocktails", get_reports_path(100_000, 60), *output)
    cold = time_command(*small, env={"NUMBA_CACHE_DIR": str(directory / "cache")})
    warm = time_command(*small)
    print_row("100,000 reports, 60 cases, defaults", warm)
    print_row("compiling, on the first run", f"{cold.seconds - warm.seconds:.3g} s", "20 s")


def measure_api_calls():
    reports = nx.read(get_reports_path(1_600_000, 500))
    seconds = time_call(lambda: nx.cocktails(reports, max_size=6, permutations=0, top=5), 2)
    print_row("Python, reports loaded: 1.6 M, sizes to 6, top 5", f"{seconds:.3g} s")
    seconds = time_call(lambda: nx.null(reports), 2)
    print_row("Python: exact distribution of size 2", f"{seconds:.3g} s", "5 s")
    seconds = time_call(lambda: nx.null(reports, size=4, draws=10**6), 1)
    print_row("Python: a million sampled cocktails of size 4", f"{seconds:.3g} s", "30 s")
    for members in (["A02CC", "N02"], ["A02CC", "N02", "V12C"]):
        seconds = time_call(partial(nx.interaction, reports, drug=members), 20)
        workload = f"Python: Firth test and verdict, {len(members)} members"
        print_row(workload, f"{1000 * seconds:.3g} ms", "10 ms")


def compare_with_emcadr():
    for name, emcadr_rate in (("simulated_d1", 179), ("faers_myopathy", 648)):
        reports = nx.read(DATA_DIRECTORY / f"cocktails/{name}.parquet")
        cocktails = sample_reported_cocktails(reports, 500_000)
        rate = len(cocktails) / time_call(partial(nx.score, reports, cocktails=cocktails))
        measured = f"{rate:,.0f} a second, {rate / emcadr_rate:,.0f} times"
        print_row(f"Python: `score` on {name}", measured, f"1,000 times emcAdr's {emcadr_rate}")
    seconds = time_call(lambda: nx.cocktails(reports, method="genetic", runs=1, draws=0))
    workload = "Python: a genetic run of 200 by 100 on faers_myopathy"
    print_row(workload, f"{seconds:.3g} s, {33.6 / seconds:.0f} times", "100 times emcAdr's 33.6 s")


def sample_reported_cocktails(reports, count):
    """Return labels of 1 to 4 members at mixed ATC levels, each with an exposed report."""
    rng, drugs, ids = np.random.default_rng(0), reports.drug_matrix, reports.tree.ids
    labels = []
    for size in range(1, 5):
        for report in rng.choice(np.flatnonzero(np.diff(drugs.indptr) >= 2 * size), count // 4):
            nodes = drugs.indices[drugs.indptr[report] : drugs.indptr[report + 1]]
            # One drug per anatomical group, so that no two members overlap.
            codes = {ids[node][0]: ids[node] for node in nodes}.values()
            pairs = zip(codes, rng.integers(5, size=size), strict=False)
            labels.append("+".join(code[: ATC_PREFIX_LENGTHS[level]] for code, level in pairs))
    return labels
