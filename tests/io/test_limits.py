import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import noxsift as nx
from noxsift.io import limits
from noxsift.io.documents import read_json, read_toml
from tests.input_checks import assert_input_error, write_file
from tests.io import oversized

EXPECTED_CODES = {name: code for code, writers in oversized.WRITERS.items() for name in writers}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """One process reads all the files, so its resource limits bound each file and their sum."""
    if sys.platform != "linux":
        pytest.skip("needs Linux's RLIMIT_DATA")
    directory = tmp_path_factory.mktemp("oversized")
    for name, code in EXPECTED_CODES.items():
        oversized.WRITERS[code][name](directory / name)
    command = [sys.executable, oversized.__file__, *(directory / name for name in EXPECTED_CODES)]
    # Each thread's stack counts towards the memory limit.
    environment = os.environ | dict.fromkeys(["POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"], "2")
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stdout + process.stderr
    return {row["file"]: row for row in map(json.loads, process.stdout.splitlines())}


@pytest.mark.parametrize("name", EXPECTED_CODES)
def test_oversized_file_is_rejected_within_memory_and_cpu_limits(outcomes, name):
    assert outcomes[name]["code"] == EXPECTED_CODES[name]
    assert name in outcomes[name]["message"]
    if EXPECTED_CODES[name] == "limit_exceeded":
        assert limits.format_size(limits.MAX_XML_REPORT_BYTES) in outcomes[name]["message"]


def test_small_table_may_exceed_compression_ratio(tmp_path):
    text = "drug,event\n" + "a,b\n" * 200_000
    path = write_file(tmp_path, gzip.compress(text.encode()), "a.csv.gz")
    assert len(text) > limits.MAX_COMPRESSION_RATIO * path.stat().st_size
    assert nx.read(path).n_reports == 200_000


def test_input_at_the_limits_is_accepted(tmp_path):
    edges = "".join(f"n{n},n{n + 1}\n" for n in range(limits.MAX_TREE_DEPTH - 1))
    tree_path = write_file(tmp_path, "child,parent\n" + edges)
    assert nx.read(oversized.REPORTS, tree=tree_path).tree.depth.max() == limits.MAX_TREE_DEPTH
    depth = limits.MAX_NESTING_DEPTH
    assert str(read_json(write_file(tmp_path, "[" * depth + "]" * depth))).count("[") == depth
    assert len(read_toml(write_file(tmp_path, f'a = "{"b." * 500}"'))["a"]) == 1000


def test_table_larger_than_memory_is_rejected():
    with assert_input_error("insufficient_memory"):
        limits.validate_memory("a.csv", 2**50)


def test_reference_page_states_every_limit():
    page = (Path(__file__).parents[2] / "docs/reference/limits.md").read_text(encoding="utf-8")
    constants = {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}
    assert constants
    for name, value in constants.items():
        expected = limits.format_size(value) if name.endswith("_BYTES") else f"{value:,}"
        assert re.search(rf"\b{expected}\b", page), name
