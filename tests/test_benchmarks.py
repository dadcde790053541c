from dataclasses import replace
from importlib import import_module

from benchmarks import figures, measurement
from benchmarks.__main__ import list_standalone_benchmarks
from benchmarks.api_call import get_api_function
from benchmarks.workloads import WORKLOADS
from tests.cli.command_table import list_commands


def test_every_command_has_a_workload_and_an_api_function():
    assert {workload.command for workload in WORKLOADS} == set(list_commands())
    assert all(callable(get_api_function(command)) for command in list_commands())
    assert len({workload.name for workload in WORKLOADS}) == len(WORKLOADS)


def test_every_standalone_benchmark_loads():
    assert all(
        callable(import_module(f"benchmarks.{name}").run_benchmark)
        for name in list_standalone_benchmarks()
    )


def test_a_figure_is_measured_and_saved_and_its_growth_is_flagged(tmp_path):
    (workload,) = (item for item in WORKLOADS if item.command == "simulate records")
    figure = measurement.measure_workload(workload, "small")
    assert figure.api_seconds > 0 and figure.baseline_seconds > 0 and 0.05 < figure.peak_gb < 2

    def format_table(**tenfold):
        store = figures.FigureStore(tmp_path / "figures.json")
        store.add(workload, "usual", figure)
        store.add(workload, "tenfold", replace(figure, **tenfold))
        return figures.format_table([workload], figures.FigureStore(tmp_path / "figures.json"))

    assert "time ×10.0, memory ×1.0 |" in format_table(seconds=10 * figure.seconds)
    assert "superlinear" in format_table(api_seconds=20 * figure.api_seconds)
    assert "superlinear" in format_table(peak_gb=20 * figure.peak_gb)
