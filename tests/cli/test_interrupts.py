"""Ctrl-C and a full disk, with the command in its own process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals and limits")

# Half of a result is written, a child runs, and a native call that would last for hours is made.
BUSY_SCRIPT = """
import hashlib, subprocess, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import polars  # It sets a handler of its own.
from noxsift.cli.interrupts import handle_interrupts
from noxsift.io.atomic import create_temporary_directory, open_transaction, write_atomically

def block_forever():
    print(child.pid, flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1, 6400)

with handle_interrupts(), open_transaction(), create_temporary_directory() as temporary:
    (temporary / "rows").write_text("partial")
    with write_atomically(Path("new/deep/first.csv")) as path:
        path.write_text("complete")
    with write_atomically(Path("result.csv")) as path:
        path.write_text("half")
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        if sys.argv[1] == "main":
            block_forever()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(block_forever).result()
"""


def read_contents(directory):
    return {path.name: path.is_dir() or path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize(("thread", "name"), [("main", "SIGINT"), ("pool", "SIGTERM")])
def test_a_signal_ends_a_native_call_and_leaves_only_the_earlier_result(tmp_path, thread, name):
    (tmp_path / "result.csv").write_text("old")
    with subprocess.Popen(
        [sys.executable, "-c", BUSY_SCRIPT, thread],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            child = int(process.stdout.readline())
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.2)
            process.send_signal(number := getattr(signal, name))
            _, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, stderr) == (128 + number, b"noxsift: Stopped.\n")
    assert read_contents(tmp_path) == {"result.csv": b"old"}
    assert not psutil.pid_exists(child)


def run_with_file_size_limit(directory, *arguments, stdout=None):
    import resource

    return subprocess.run(
        [sys.executable, "-B", "-m", "noxsift", *arguments],
        cwd=directory,
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)),
    )


@pytest.mark.parametrize("name", ["ward.csv", "ward.parquet", "ward.xlsx"])
def test_a_file_on_a_full_disk_gives_one_line_and_keeps_the_earlier_one(tmp_path, name):
    (tmp_path / name).write_text("old")
    process = run_with_file_size_limit(tmp_path, "simulate", "ward", "--out", name)
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert f"{name} cannot be written: no space" in process.stderr
    assert read_contents(tmp_path) == {name: b"old"}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_standard_output_on_a_full_disk_gives_one_line(tmp_path):
    with Path("/dev/full").open("w") as full_device:
        process = run_with_file_size_limit(tmp_path, "--help", stdout=full_device)
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert "No space is left" in process.stderr
