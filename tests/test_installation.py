"""The Makefile's choice of interpreter, optional h5py, and read-only installations."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import noxsift as nx

ROOT = Path(__file__).parents[1]
PINNED_VERSION = (ROOT / ".python-version").read_text().strip()
IS_PINNED_VERSION = sys.version.startswith(f"{PINNED_VERSION}.")

requires_make = pytest.mark.skipif(
    os.name != "posix" or not shutil.which("make") or not IS_PINNED_VERSION,
    reason="requires make, a POSIX shell and the pinned Python version",
)


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def checkout(tmp_path):
    """A copy of the build files, with a `bin` directory whose `python3` fails the version check."""
    for name in ("Makefile", ".python-version", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    write_script(tmp_path / "bin/python3", "exit 1")
    (tmp_path / "bin/cat").symlink_to(shutil.which("cat"))
    return tmp_path


def run_make(checkout, *arguments):
    return subprocess.run(
        [shutil.which("make"), *arguments],
        cwd=checkout,
        env={"PATH": str(checkout / "bin")},
        capture_output=True,
        text=True,
    )


@requires_make
def test_make_names_the_missing_interpreter(checkout):
    completed = run_make(checkout, "demo")
    assert completed.returncode != 0
    assert f"Python {PINNED_VERSION} is required" in completed.stderr.splitlines()[0]
    assert not (checkout / ".venv").exists()


@requires_make
def test_make_falls_back_to_uv(checkout):
    write_script(checkout / "bin/uv", 'echo "$@" > uv_arguments')
    assert run_make(checkout, ".venv/pyvenv.cfg").returncode == 0
    assert f"venv --seed --python {PINNED_VERSION}" in (checkout / "uv_arguments").read_text()


@requires_make
def test_make_replaces_an_invalid_environment_and_keeps_a_valid_one(checkout):
    write_script(checkout / f"bin/python{PINNED_VERSION}", f'exec "{sys.executable}" "$@"')
    environment = checkout / ".venv"
    write_script(environment / "bin/python", "exit 1")
    for name in ("pyvenv.cfg", ".base", ".dev"):
        (environment / name).touch()
    assert "pip install" in run_make(checkout, "--dry-run", "test").stdout

    assert run_make(checkout, ".venv/pyvenv.cfg").returncode == 0
    assert f"version = {PINNED_VERSION}." in (environment / "pyvenv.cfg").read_text()
    assert not (environment / ".base").exists()

    (environment / ".base").touch()
    assert run_make(checkout, "--question", ".venv/.base").returncode == 0


@pytest.mark.parametrize(("version", "expected"), [(PINNED_VERSION, True), ("3.15", False)])
def test_h5py_is_required_only_where_it_has_a_build(version, expected):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = {item.name: item for item in map(Requirement, project["dependencies"])}
    assert requirements["h5py"].marker.evaluate({"python_version": version}) == expected


def test_netcdf_without_h5py_is_rejected_before_reading_the_data(noxsift, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    completed = noxsift("regress", tmp_path / "absent.csv", "--write-draws", tmp_path / "draws.nc")
    assert completed.status == 2
    assert "h5py" in completed.err


@pytest.fixture(scope="module")
def run_read_only(tmp_path_factory):
    """Run Python on a copy of the package for which no cache directory can be created.

    Root ignores permissions, so a regular file occupies the path of each directory.
    """
    directory = tmp_path_factory.mktemp("read_only")
    package = directory / "site/noxsift"
    shutil.copytree(Path(nx.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for parent in {path.parent for path in package.rglob("*.py")}:
        (parent / "__pycache__").touch()
    (directory / "file").touch()
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    environment |= dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(directory / "file/home"))
    environment["PYTHONPATH"] = str(package.parent)

    def run_python(*arguments):
        command = [sys.executable, *map(str, arguments)]
        completed = subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True
        )
        assert completed.returncode == 0, completed.stderr
        return completed.stdout

    return run_python


@pytest.mark.skipif(os.name != "posix", reason="HOME does not locate the cache on Windows")
def test_read_only_installation_compiles_without_a_cache(run_read_only):
    script = """
import importlib, pkgutil, noxsift
for module in pkgutil.walk_packages(noxsift.__path__, "noxsift."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
from noxsift.stats.tail_probabilities import compute_poisson_score
print(compute_poisson_score.stats.cache_path, round(compute_poisson_score(1.0, 1.0), 6))
"""
    # −ln(1 − 1/e)
    assert run_read_only("-c", script).split() == ["None", "0.458675"]


@pytest.mark.skipif(os.name != "posix", reason="HOME does not locate the cache on Windows")
def test_read_only_installation_provides_a_temporary_cache_for_libraries(run_read_only):
    script = """
import numba
from noxsift.core.jit import ensure_cache_directory
from noxsift.stats.tail_probabilities import compute_poisson_score
ensure_cache_directory()
print(numba.njit(cache=True)(compute_poisson_score.py_func).stats.cache_path)
"""
    cache_directory = Path(run_read_only("-c", script).strip())
    assert cache_directory.is_absolute()
    assert not cache_directory.parent.exists()
