import pytest


@pytest.fixture(autouse=True)
def doctest_directory(request):
    """Run each doctest in a temporary directory, since examples write files."""
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
