import errno
import sys
from pathlib import Path

import pytest

import noxsift as nx
from noxsift.io.atomic import DiskFullError, is_disk_full_error, open_transaction, write_atomically
from noxsift.io.writers import write_text


def test_transaction_commits_all_files_or_none(tmp_path):
    old_path, new_path = tmp_path / "old.csv", tmp_path / "new" / "nested" / "new.csv"
    old_path.write_text("old")
    with pytest.raises(DiskFullError, match=r"third\.csv"), open_transaction():
        write_text(old_path, "1")
        write_text(new_path, "2")
        with write_atomically(tmp_path / "third.csv") as temporary_path:
            temporary_path.write_text("partial")
            raise OSError(errno.ENOSPC, "a localised message")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with open_transaction():
        write_text(old_path, "1")
        write_text(new_path, "2")
    assert (old_path.read_text(), new_path.read_text()) == ("1", "2")
    assert len(list(tmp_path.rglob("*"))) == 4


def test_interrupt_between_renames_completes_the_commit(tmp_path, monkeypatch):
    original_replace = Path.replace

    def replace_and_interrupt(temporary_path, path):
        original_replace(temporary_path, path)
        if path.name == "a":
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", replace_and_interrupt)
    with pytest.raises(KeyboardInterrupt), open_transaction():
        for name in "ab":
            write_text(tmp_path / name, "new")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_overwriting_preserves_permissions(tmp_path):
    (path := tmp_path / "cases.csv").touch(0o600)
    write_text(path, "new")
    assert path.stat().st_mode & 0o777 == 0o600


def test_disk_full_is_detected_in_chained_errors_but_not_in_user_text():
    with pytest.raises(nx.InputError) as caught:
        try:
            raise RuntimeError("IO Error: Could not write file: No space left on device")
        except RuntimeError:
            raise nx.InputError("unreadable_file", t"The directory cannot be read.") from None
    assert is_disk_full_error(caught.value)
    error = nx.InputError("unknown_drug", t"There is no drug 'No space left on device'.")
    assert not is_disk_full_error(error)


def test_rejected_output_does_not_discard_the_others(noxsift, tmp_path):
    (path := tmp_path / "data.csv").write_text("drug,event\na,x\nb,y\n")
    command = noxsift("cases", path, "--out", tmp_path / "c.html", "--out", tmp_path / "c.csv")
    assert command.status == 2
    assert "--include-cases" in command.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c.csv", "data.csv"]
