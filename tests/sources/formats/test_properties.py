"""The agencies' formats: round trips against other writers, and damaged files."""

import csv
import io
import json
import zipfile
from contextlib import suppress
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

import noxsift as nx
from noxsift.sources.files import SourceFile
from noxsift.sources.formats import xml_records
from noxsift.sources.formats.faers_text import read_faers_table
from noxsift.sources.formats.quoted import read_quoted_table
from noxsift.sources.partition_builder import build_partition
from noxsift.sources.registry import find_file_sets
from tests.corruption import corrupt_bytes, reduce_examples
from tests.sources.archives import build_faers_tables, make_case
from tests.sources.formats import e2b_messages
from tests.sources.formats import test_other_agencies as samples

IDS = st.integers(0, 10**12)


def generate_names(characters):
    return st.text(characters, max_size=5).map(lambda inner: f"x{inner}y")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


def write_source_file(directory, data):
    (directory / "a.txt").write_bytes(data)
    return SourceFile(directory / "a.txt", "a.txt")


@given(
    st.lists(
        st.tuples(IDS, generate_names("a \"',\\ü’"), st.sampled_from(["utf-8", "cp1252"])),
        min_size=1,
    ),
    st.sampled_from(["\n", "\r\n", "$\r\n"]),
)
def test_faers_lines_round_trip_in_mixed_encodings(directory, rows, line_ending):
    lines = (f"{number}${name}$1{line_ending}".encode(encoding) for number, name, encoding in rows)
    file = write_source_file(directory, b"id$name$other\n" + b"".join(lines))
    table, malformed_lines, _ = read_faers_table(file, ["id"], ["name"])
    assert (table.rows(), malformed_lines) == ([row[:2] for row in rows], [])


@given(
    st.lists(st.tuples(IDS, st.lists(generate_names("a$1"), min_size=1, max_size=3)), max_size=5),
    st.sampled_from(["\n", "$\r\n"]),
)
def test_faers_lines_with_delimiters_and_breaks_in_a_name_are_repaired_or_logged(
    directory, rows, line_ending
):
    rows = [(number, ["x"]) for number in range(20)] + rows
    lines = ("{}${}$1".format(number, "\n".join(parts)) + line_ending for number, parts in rows)
    file = write_source_file(directory, ("id$drugname$val_vbm\n" + "".join(lines)).encode())
    table, malformed_lines, _ = read_faers_table(file, ["id"], ["drugname"])
    expected = [(number, " ".join(parts)) for number, parts in rows]
    if not any(len(parts) > 1 and "$" in "".join(parts) for _, parts in rows):
        assert (sorted(table.rows()), malformed_lines) == (sorted(expected), [])
    assert malformed_lines or table.height >= len(rows)


@given(
    st.lists(st.tuples(IDS.map(str), generate_names('a ",$\n\\ü’')), min_size=1),
    st.sampled_from(",$"),
    st.sampled_from(["utf-8-sig", "utf-16", "cp1252"]),
)
def test_csv_module_output_round_trips(directory, rows, delimiter, encoding):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    file = write_source_file(directory, text.getvalue().encode(encoding))
    table, malformed_lines = read_quoted_table(
        file, {"id": 0, "a": 1}, field_count=2, delimiter=delimiter, has_header=False
    )
    assert (table.rows(), malformed_lines) == (rows, [])


@given(
    st.lists(st.lists(generate_names('a <>&"é'), max_size=3), max_size=6),
    st.sampled_from(["utf-8", "utf-16", "iso-8859-1"]),
    st.integers(1, 200),
)
def test_xml_records_do_not_depend_on_chunk_boundaries(directory, reports, encoding, chunk_size):
    root = ElementTree.Element("envelope")
    for position, drugs in enumerate(reports):
        message = ElementTree.SubElement(root, "message") if position % 3 == 0 else root[-1]
        report = ElementTree.SubElement(message, "report")
        for drug in drugs:
            ElementTree.SubElement(ElementTree.SubElement(report, "drug"), "name").text = drug
    file = write_source_file(directory, ElementTree.tostring(root, encoding, xml_declaration=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(xml_records, "_MIN_CHUNK_SIZE", chunk_size)
        records = [record for _, record in xml_records.iter_xml_records(file, ["report"])]
    assert [[drug["name"] for drug in record.get("drug", [])] for record in records] == reports


@pytest.fixture(scope="module")
def valid_files(tmp_path_factory):
    """The contents of each format's files, by name."""

    def read_written_files(write):
        write(directory := tmp_path_factory.mktemp("good"))
        return {path.name: path.read_bytes() for path in sorted(directory.iterdir())}

    drug = {"drugname": "COUMADIN", "indications": ["Stroke"], "starts": ["20190301"]}
    cases = [make_case(n, drugs=[drug], age=4, age_cod="YR", outcomes=["DE"]) for n in (1, 2)]
    faers = {
        f"{name}20Q1.txt": "\n".join(lines).encode()
        for name, lines in build_faers_tables(cases).items()
    }
    patient = {"patientonsetage": 5, "drug": [{"medicinalproduct": "A"}], "reaction": [{}]}
    report = {"safetyreportid": "1", "receiptdate": "20200101", "patient": patient}
    r3_case = {"id": "1", "birth": "1950", "sent": "202401051200", "reactions": [{"onset": "2020"}]}
    return {
        "faers": faers | {"deleted.txt": b" \n1\n"},
        "vaers": read_written_files(
            lambda path: samples.write_vaers_files(path, '1,03/04/2021,TX,5,F,"a, b",Y,2\n')
        ),
        "canada": read_written_files(samples.write_canada_files),
        "xml": read_written_files(
            lambda path: samples.write_e2b_message(path / "a.xml", {"id": 1})
        ),
        "r3": {"a.xml": e2b_messages.format_r3_batch(r3_case).encode()},
        "json": {"a.json": json.dumps({"results": [report]}).encode()},
    }


@pytest.mark.parametrize("kind", ["faers", "vaers", "canada", "xml", "r3", "json"])
@given(st.data())
@reduce_examples
def test_corrupt_archive_gives_partitions_or_an_input_error(directory, valid_files, kind, data):
    name = data.draw(st.sampled_from(list(valid_files[kind])))
    files = valid_files[kind] | {name: data.draw(corrupt_bytes(valid_files[kind][name]))}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, member_content in files.items():
            archive.writestr(zipfile.ZipInfo(name), member_content)
    content = buffer.getvalue()
    (path := directory / "a.zip").write_bytes(data.draw(st.just(content) | corrupt_bytes(content)))
    with suppress(nx.InputError):
        for partition in map(build_partition, find_file_sets([path])[0]):
            assert partition.get_table("reports").collect().height == partition.count_rows(
                "reports"
            )
