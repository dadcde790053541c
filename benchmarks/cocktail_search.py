"""Times `cocktails` with its defaults on real reports and on the inputs that are hardest to search.

The comparison with Kingfisher needs `pip install kingfisher-bnb`.
"""

import statistics
import tempfile
import time
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

import noxsift as nx
from benchmarks.cocktail_inputs import get_reports_path, list_true_cocktails
from benchmarks.harness import SHARED_DIRECTORY, generate_once, print_row, time_call, time_command
from benchmarks.report_inputs import get_canadian_extract

DATA_DIRECTORY = SHARED_DIRECTORY / "data"
KIDNEY_INJURY = "Acute kidney injury"
KINGFISHER_TIMEOUT = 60
COMMON_EVENT_CAUSES = {
    "common_event_atc": [
        "B02BC05+R02AA09",
        "N03AX30+N06AX19+N06DA52",
        "C09DX09+M01AE05+V08AA05",
        "J01AA14+N04BB01+N07XX23+R07AB09",
    ],
    "common_event_flat": ["d100+d200", "d020+d040+d060", "d030+d050+d070", "d015+d025+d035+d045"],
}


def run_benchmark():
    time_search(get_reports_path(100_000, 60))
    measure_simulated_reports()
    if SHARED_DIRECTORY.is_dir():
        measure_common_events()
        measure_real_reports()
        if find_spec("kingfisher_bnb"):
            compare_with_kingfisher()


def time_search(*arguments):
    """Return the command's timing, and its table with the column `significant`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "out.parquet")
        timing = time_command("cocktails", *arguments, "--out", path)
        return timing, pl.read_parquet(path).with_columns(significant=pl.col("p_adjusted") <= 0.05)


def describe_exactness(table):
    if table["exact"].all():
        return "exact"
    return "exact where significant" if table.filter("significant")["exact"].all() else "limited"


def measure_recovery(workload, arguments, true_cocktails, target):
    timing, table = time_search(*arguments)
    rows = table.filter("significant").select("cocktail", "variants").rows()
    true = set(true_cocktails)
    listed = true & {label for label, _ in rows}
    as_variants = true & {label for _, variants in rows for label in variants} - listed
    others = [label for label, variants in rows if not true & {label, *variants}]
    recovered = f"of {len(true)} true cocktails, {len(listed)} as findings"
    recovered += (
        f" and {len(as_variants)} as variants; other findings: {' '.join(others) or 'none'}"
    )
    print_row(workload, f"{timing}, {describe_exactness(table)}; {recovered}", target)


def measure_simulated_reports():
    workloads = {
        "1.6 M reports, 500 cases, sizes to 6": ((1_600_000, 500), ["--max-size", 6], "5 s"),
        "20 M reports, 6,000 cases": ((20_000_000, 6000), [], "30 s, 6 GB"),
        "1.6 M reports, 50,000 cases": ((1_600_000, 50_000), [], "60 s"),
        "1.6 M reports, 500 cases of 40 to 100 drugs": ((1_600_000, 500, True), [], "60 s"),
    }
    for workload, (shape, options, target) in workloads.items():
        arguments = [get_reports_path(*shape), *options]
        measure_recovery(workload, arguments, list_true_cocktails(*shape[:2]), target)


def measure_common_events():
    for name, true_cocktails in COMMON_EVENT_CAUSES.items():
        arguments = [SHARED_DIRECTORY / f"cases/statistics/{name}.parquet", "--event", "target"]
        measure_recovery(f"{name}: 40,000 cases in 200,000", arguments, true_cocktails, "60 s")


def measure_real_reports():
    hoddi = DATA_DIRECTORY / "faers-reports/hoddi_multidrug.parquet"
    options = "--atc", DATA_DIRECTORY / "vocab/diana_atc_2023.csv", "--event", KIDNEY_INJURY
    timing, table = time_search(hoddi, *options)
    print_row("HODDI with ATC, kidney injury", f"{timing}, {describe_exactness(table)}", "5 s")
    store = generate_once("canada_atc", write_canadian_store, get_canadian_extract())
    reports = nx.read(store)
    commonest = np.argsort(-reports.event_matrix.sum(axis=0), kind="stable")[:30]
    seconds, exact_count = [], 0
    for term in commonest:
        timing, table = time_search(store, "--event", reports.terms.names[term])
        seconds.append(timing.seconds)
        exact_count += table["exact"].all()
    measured = f"median {statistics.median(seconds):.3g} s, longest {max(seconds):.3g} s"
    workload = "Canada with ATC, each of the 30 commonest events"
    print_row(workload, f"{measured}; {exact_count} exact", "median 5 s, longest 10 s")


def write_canadian_store(path, extract):
    nx.ingest(extract, out=path, atc=DATA_DIRECTORY / "cocktails/atc_2024.csv")


def compare_with_kingfisher():
    """Both rank sets of drugs by Fisher's exact test, without a tree.

    Kingfisher omits a set that scores no higher than a subset, so its best ten can differ.
    """
    reports = nx.read(get_canadian_extract(), keep_duplicates=True)
    is_case = reports.find_cases([list(reports.terms.names).index(KIDNEY_INJURY)])
    drugs = reports.drug_matrix.tolil().rows
    for max_size in (1, 2, 3):

        def rank_cocktails(max_size=max_size):
            options = {"max_size": max_size, "top": 10, "draws": 0, "strata": "none"}
            return nx.cocktails(reports, event=KIDNEY_INJURY, all=True, **options)

        best_score, seconds = rank_cocktails().table["score"][0], time_call(rank_cocktails)
        with get_context("spawn").Pool(1) as pool:
            task = pool.apply_async(run_kingfisher, (drugs, is_case, max_size))
            task.wait(KINGFISHER_TIMEOUT)
            peer = "{:.3g} s, best score {:.2f}".format(*task.get()) if task.ready() else None
        workload = f"Python: Canada, kidney injury, the best 10 sets of up to {max_size}"
        peer_text = f"Kingfisher: {peer or f'over {KINGFISHER_TIMEOUT} s'}"
        print_row(workload, f"{seconds:.3g} s, best score {best_score:.2f}", peer_text)
        if not peer:
            break


def run_kingfisher(drugs, is_case, max_size):
    """Return the seconds and the best score. The event is one more item, after the drugs."""
    from kingfisher_bnb import find_rules_from_data

    items = {drug: item for item, drug in enumerate(np.unique(np.concatenate(drugs)))}
    event = len(items)
    rows = [
        [*map(items.get, row), *[event] * case]
        for row, case in zip(drugs, is_case.tolist(), strict=True)
    ]
    start = time.perf_counter()
    rules = find_rules_from_data(
        rows, event, q=10, l_max=max_size + 1, min_fr=3,
        required_consequents=[event], consequent_only=[event],
    )  # fmt: skip
    return time.perf_counter() - start, -min(rule.measure_value for rule in rules)
