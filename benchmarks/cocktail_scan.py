"""Times `cocktails --all-events` on one machine and on Dask workers."""

import tempfile
from pathlib import Path

from distributed import LocalCluster

from benchmarks.cocktail_inputs import get_scan_path
from benchmarks.harness import print_row, time_command

OPTIONS = ("--all-events", "--max-size", 3, "--top", 5)
CLUSTER_OPTIONS = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}


def run_benchmark(report_count=1_600_000, event_count=2000):
    time_command("cocktails", get_scan_path(20_000, 5), *OPTIONS)
    with tempfile.TemporaryDirectory() as directory:
        data, output = get_scan_path(report_count, event_count), Path(directory, "scan.csv")
        command = ("cocktails", data, *OPTIONS, "--permutations", 0, "--out", output)
        workload = f"{event_count:,} events in {report_count:,} reports, without p-values"
        print_row(workload, time_command(*command, "--threads", 2), "10 minutes on 2 cores")
        command = ("cocktails", data, *OPTIONS, "--out", output)
        print_row("the same with p-values", time_command(*command, "--threads", 2))
        expected, seconds = output.read_bytes(), []
        for worker_count in (1, 2):
            with LocalCluster(n_workers=worker_count, **CLUSTER_OPTIONS) as cluster:
                timing = time_command(*command, "--scheduler", cluster.scheduler_address)
            seconds.append(timing.seconds)
            comparison = "the same file" if output.read_bytes() == expected else "A DIFFERENT FILE"
            workload = f"on {worker_count} single-threaded Dask workers"
            print_row(workload, f"{timing.seconds:.3g} s, {comparison}")
        print_row("two workers against one", f"{seconds[0] / seconds[1]:.2f} times", "1.7 times")
