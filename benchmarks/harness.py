"""Timing, generated inputs and the printed table, for all benchmarks."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

ROOT = Path(__file__).parents[1]
INPUT_DIRECTORY = Path(
    os.environ.get("NOXSIFT_BENCHMARK_INPUTS", ROOT / "benchmarks" / "inputs")
).absolute()
SHARED_DIRECTORY = ROOT.parent / "shared"
"""Real data, next to the repository. Without it, the workloads that need it are skipped."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float
    peak_gb: float

    def __str__(self):
        return f"{self.seconds:.3g} s, {self.peak_gb:.2g} GB"


def time_command(*arguments, repeats=1, env=None):
    """Time the fastest of `repeats` runs of `noxsift ARGUMENTS`, each in a new process."""
    command = [sys.executable, "-m", "noxsift", *map(str, arguments)]
    return min((time_process(command, env) for _ in range(repeats)), key=lambda t: t.seconds)


def time_process(command, env=None):
    """A process inherits its parent's peak memory, so a small monitor process starts it."""
    with tempfile.TemporaryDirectory() as directory:
        timing_path = Path(directory, "timing.json")
        monitored = [
            sys.executable,
            "-S",
            Path(__file__).with_name("process_monitor.py"),
            timing_path,
            *command,
        ]
        process = subprocess.run(
            monitored, capture_output=True, cwd=ROOT, env=os.environ | (env or {})
        )
        if process.returncode:
            output = (process.stdout + process.stderr).decode(errors="replace")
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{output}")
        return Timing(*json.loads(timing_path.read_text("utf-8")))


def time_call(function, repeats=3):
    """Return the seconds of the fastest of `repeats` calls, which excludes compilation."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def generate_once(name, write, *arguments):
    """Return the path of an input, which `write(path, *arguments)` generates on first use.

    It runs in another process, so that its memory is released.
    """
    path = INPUT_DIRECTORY / name
    if not path.exists():
        temporary_directory = INPUT_DIRECTORY / f"partial-{name}"
        shutil.rmtree(temporary_directory, ignore_errors=True)
        temporary_directory.mkdir(parents=True)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(write, temporary_directory / name, *arguments).result()
        (temporary_directory / name).rename(path)
        shutil.rmtree(temporary_directory)
    return path


def print_row(workload, measured, target=""):
    print(f"| {workload} | {measured} | {target} |", flush=True)
