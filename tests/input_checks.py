"""Helpers for tests of input files and of the errors that they cause."""

import pytest

import noxsift as nx


def assert_input_error(code, match=None, **values):
    """Expect an `InputError` with this `code`, whose message has at least these named `values`."""

    def check(error):
        return error.code == code and values.items() <= error.message.values.items()

    return pytest.raises(nx.InputError, match=match, check=check)


def write_file(directory, content, name="a.csv", encoding="utf-8"):
    """Write text or bytes without translating line endings, and return the path."""
    path = directory / name
    path.write_bytes(content.encode(encoding) if isinstance(content, str) else content)
    return path
