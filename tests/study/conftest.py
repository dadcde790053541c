import shutil
from types import SimpleNamespace

import pytest

from tests.study.datasets import FULL_STUDY, run_study, simulate_reports


@pytest.fixture(scope="session")
def completed_study(tmp_path_factory):
    """A finished study of an event. Tests that change files use `study_directory`."""
    directory = tmp_path_factory.mktemp("study")
    simulate_reports().write_csv(directory / "reports.csv")
    return SimpleNamespace(directory=directory, result=run_study(directory, FULL_STUDY))


@pytest.fixture
def study_directory(completed_study, tmp_path):
    """A copy of the finished study's directory."""
    shutil.copytree(completed_study.directory, tmp_path, dirs_exist_ok=True)
    return tmp_path
