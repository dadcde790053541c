import io
import json
import zipfile

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import noxsift as nx
from noxsift.analyses.literature.pairs import open_vectors
from noxsift.stats.embeddings.binary_vectors import unpack_bits
from tests.input_checks import assert_input_error

TEXT_TOKENS = [*"ab|\n)* 2é", "|01", "|10\n", "S(", "-dimension ", "9" * 30]


def copy_with_modified_member(source, name, modify):
    path = source.with_name("modified.npz")
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(path, "w") as copy:
        for member in original.namelist():
            content = original.read(member)
            copy.writestr(member, modify(content) if member == name else content)
    return path


def build_npy(shape, data):
    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue() + data


def test_archive_stores_the_vectors_compactly(dataset):
    actual, expected = open_vectors(dataset.vectors_path), dataset.trained.vectors
    assert actual.concepts.equals(expected.concepts)
    assert (actual.semantic == expected.semantic).all()
    assert (np.load(dataset.vectors_path)["context"].view(np.uint64) == expected.context).all()
    assert (actual.predicates["INHIBITS"] == expected.predicates["INHIBITS"]).all()
    assert dataset.vectors_path.stat().st_size < 2 * expected.semantic.nbytes + 6000


def test_format_1_files_built_from_the_specification_open(tmp_path):
    concepts = {"concept": ["aspirin", "ulcer"], "cui": ["C1", None], "mentions": [3, 3]}
    manifest = {"format": "noxsift literature vectors", "format_version": 1}
    vocabulary = {"identity": "abc", "predicates": ["CAUSES"]}
    pl.DataFrame(concepts).write_parquet(concept_file := io.BytesIO())
    with zipfile.ZipFile(path := tmp_path / "v.npz", "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest | vocabulary))
        archive.writestr("concepts.parquet", concept_file.getvalue())
        archive.writestr("semantic.npy", build_npy((2, 8), b"\x01" + bytes(14) + b"\x80"))
        archive.writestr("context.npy", build_npy((2, 8), bytes(16)))
        archive.writestr("predicates.npy", build_npy((1, 2, 8), bytes(16)))
    rows = pl.DataFrame({"subject": 0, "predicate": 0, "object": 1, "count": 3, "pmid": 7})
    metadata = {"noxsift": json.dumps(vocabulary | concepts)}
    rows.cast(pl.UInt32).write_parquet(tmp_path / "v.npz.statements.parquet", metadata=metadata)
    assert np.argwhere(unpack_bits(open_vectors(path).semantic)).tolist() == [[0, 0], [1, 63]]
    table = nx.literature.explain("C1", "ulcer", vectors=path).table
    assert table.select("statement", "count", "pmids").row() == ("aspirin CAUSES ulcer", 3, ["7"])


def test_newer_and_truncated_archives_are_rejected(dataset, tmp_path):
    with zipfile.ZipFile(newer := tmp_path / "newer.npz", "w") as archive:
        manifest = {"format": "noxsift literature vectors", "format_version": 2}
        archive.writestr("manifest.json", json.dumps(manifest))
    (truncated := tmp_path / "truncated.npz").write_bytes(dataset.vectors_path.read_bytes()[:9000])
    for path, code in ((newer, "unsupported_vector_format"), (truncated, "corrupt_vectors")):
        with assert_input_error(code):
            open_vectors(path)


@pytest.mark.parametrize(
    ("name", "content", "excerpt"),
    [
        ("semantic.npy", build_npy((10**15, 128), bytes(128)), "does not match its data"),
        ("semantic.npy", build_npy((10**15, 0), b""), "does not match its data"),
        ("semantic.npy", build_npy((3, 128), bytes(384)), "concepts and vectors differ"),
        ("manifest.json", b"[" * 100_000, "nested"),
        ("manifest.json", b"[]", "corrupt"),
        ("semantic.npy", build_npy((3, 128), bytes(384)).replace(b"{", b" "), "corrupt"),
    ],
    ids=range(6),
)
def test_inconsistent_archive_members_are_rejected(dataset, name, content, excerpt):
    with pytest.raises(nx.InputError, match=excerpt):
        open_vectors(copy_with_modified_member(dataset.vectors_path, name, lambda _: content))


@given(
    st.sampled_from(["manifest.json", "concepts.parquet", "semantic.npy", "predicates.npy"]),
    st.integers(-300, 300),
    st.binary(max_size=3),
    st.integers(0, 3),
)
def test_corrupt_member_gives_consistent_vectors_or_an_input_error(
    dataset, name, offset, inserted, deleted_count
):
    def splice(data):
        return data[:offset] + inserted + data[offset:][deleted_count:]

    try:
        vectors = open_vectors(copy_with_modified_member(dataset.vectors_path, name, splice))
    except nx.InputError as error:
        assert "modified.npz" in str(error)
    else:
        assert vectors.semantic.shape == (vectors.concepts.height, 16)


@given(st.lists(st.sampled_from(TEXT_TOKENS), max_size=14).map("".join))
def test_arbitrary_text_gives_consistent_vectors_or_an_input_error(dataset, text):
    (path := dataset.vectors_path.with_name("arbitrary.txt")).write_text(text, encoding="utf-8")
    try:
        vectors = open_vectors(path)
    except nx.InputError as error:
        assert "arbitrary.txt" in str(error)
    else:
        concepts, pairs = vectors.concepts, vectors.pairs
        row_count = concepts.height if pairs is None else pairs["row"].max() + 2
        assert len(vectors.semantic) <= row_count + 1 and concepts["concept"].null_count() == 0


def test_text_vectors_of_concepts_and_of_pairs_give_the_same_predictions(dataset, tmp_path):
    def predict(path):
        table = nx.literature.predict(path, dataset.controls, dataset.measures).table
        return table["probability"].to_list()

    trained = dataset.trained.vectors
    names = trained.concepts["concept"].str.to_lowercase().str.replace_all(" ", "_")
    concept_bits = dict(zip(names, unpack_bits(trained.semantic), strict=True))
    pair_bits = {
        f"S({name})*S({event})": bits ^ concept_bits[event]
        for name, bits in concept_bits.items()
        for event in ("bleeding", "liver_failure,_acute")
    }
    expected = predict(dataset.vectors_path)
    for vectors in (concept_bits, pair_bits):
        lines = [f"{name}|{''.join(map(str, bits))}" for name, bits in vectors.items()]
        path = tmp_path / "vectors.txt"
        path.write_text("\n".join(["-vectortype BINARY -dimension 1024", *lines]))
        assert predict(path) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "code", "excerpt"),
    [
        ("a|0101\nb|010\n", "vector_length_mismatch", "line 2: the vector has 3 bits"),
        ("-vectortype BINARY -dimension 8\na|0101\n", "vector_length_mismatch", "has 4 bits"),
        ("-vectortype REAL -dimension 2\na|0.5|0.1\n", "non_binary_vectors", "REAL"),
        ("a|01x1\n", "invalid_vector_line", "line 1"),
        ("a|01\nA|10\n", "conflicting_vectors", "'A'"),
        ("a|01\nS(a)*S(b)|10\n", "mixed_vector_kinds", "'a'"),
        ("\n", "no_vectors", "vectors.txt"),
    ],
)
def test_invalid_text_vectors_are_rejected(tmp_path, text, code, excerpt):
    (path := tmp_path / "vectors.txt").write_text(text)
    with assert_input_error(code, excerpt):
        open_vectors(path)
