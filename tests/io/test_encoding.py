import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

import noxsift as nx
from noxsift.io.encoding import (
    decode_bytes,
    iter_byte_blocks,
    iter_text_blocks,
    read_text,
    resolve_sql_encoding,
)
from noxsift.io.reader import read_table
from tests.input_checks import assert_input_error, write_file
from tests.result_checks import get_message_codes


@given(st.text(min_size=1), st.sampled_from(["utf-8", "utf-16"]), st.integers(1, 9))
def test_unicode_is_never_decoded_as_a_code_page(tmp_path_factory, text, encoding, block_size):
    content = gzip.compress(f"a{text}".encode(encoding))
    path = write_file(tmp_path_factory.getbasetemp(), content, "unicode.txt")
    expected = f"a{text}".replace("\r\n", "\n").replace("\r", "\n")
    assert read_text(path) == "".join(iter_text_blocks(path, size=block_size)) == expected


def test_requested_code_page_does_not_apply_to_unicode_files(tmp_path):
    path = write_file(tmp_path, "drug,event\nаспирин,сыпь\n", encoding="cp1251")
    for encoding in ("utf-8", "utf-16", "cp1251"):
        tree = write_file(tmp_path, "child,parent\nаспирин,НПВС\n", "tree.csv", encoding)
        assert nx.read(path, tree=tree, encoding="windows-1251").tree.ids == ["НПВС", "аспирин"]
    assert "assumed_encoding" in get_message_codes(nx.read(path))
    with assert_input_error("unknown_encoding", encoding="rot13"):
        nx.read(path, encoding="rot13")


def test_assumed_code_page_is_reported_with_a_decoded_word(tmp_path):
    path = write_file(tmp_path, "drug;event\na;Rash\nb;Świąd\n", encoding="cp1250")
    [message] = read_table(path).messages
    assert (message.code, message.values["example"]) == ("assumed_encoding", "Œwi¹d")
    assert not message.shareable
    assert not read_table(path, encoding="cp1252").messages
    assert not read_table(write_file(tmp_path, "drug\nŚwiąd\n")).messages


def test_bytes_that_fit_no_candidate_are_rejected():
    # Windows-1252 leaves 0x81 undefined.
    data = b"caf\xe9 \x81\r\n!"
    assert decode_bytes(data, "a", code_pages=["cp1252", "latin-1"]) == "café \x81\r\n!"
    for encoding in (None, "utf-8"):
        with assert_input_error("invalid_encoding", source_name="a"):
            decode_bytes(data, "a", encoding)


def test_byte_blocks_are_whole_lines_and_transcode_only_utf16():
    mixed = "é1\n".encode() + "é2".encode("cp1252")
    assert list(iter_byte_blocks(io.BytesIO(mixed), "a", 1)) == [b"\xc3\xa91\n", b"\xe92\n"]
    utf16 = io.BytesIO("é1\r\né2".encode("utf-16"))
    assert list(iter_byte_blocks(utf16, "a", 1)) == ["é1\n".encode(), "é2\n".encode()]


@pytest.mark.parametrize(
    ("encoding", "expected"), [(None, "utf-8"), ("UTF16", "utf-16"), ("windows-1252", "latin-1")]
)
def test_sql_encoding_names(encoding, expected):
    assert resolve_sql_encoding(encoding, "a") == expected


def test_encoding_that_sql_engines_lack_is_rejected():
    with assert_input_error("unsupported_encoding", match='encoding="cp932"'):
        resolve_sql_encoding("cp932", "a")


def test_assumed_code_page_is_reported_once_for_each_file_of_a_call(tmp_path):
    data = write_file(tmp_path, "drug,event\nżel,Rash\n", encoding="cp1250")
    tree = write_file(tmp_path, "child,parent\nżel,maść\n", "tree.csv", "cp1250")
    for result in (nx.read(data, tree=tree), nx.cases(data, tree=tree)):
        messages = [message for message in result.messages if message.code == "assumed_encoding"]
        assert [message.values["source_name"] for message in messages] == ["a.csv", "tree.csv"]
    assert "assumed_encoding" not in get_message_codes(nx.cases(data, tree=tree, encoding="cp1250"))
