import gzip
import re

import polars as pl
import pytest

from noxsift.analyses.literature.settings import StatementOptions
from noxsift.analyses.literature.statements import read_statements
from tests.input_checks import assert_input_error


def read_named_rows(source, ablate=None, **options):
    """Return the sorted rows with names in place of indices, and the statements."""
    statements = read_statements(source, StatementOptions(**options), ablate)
    names = statements.concepts["concept"]
    rows = [
        (names[subject], statements.predicates[predicate], names[object_], count, pmid)
        for subject, predicate, object_, count, pmid in statements.rows.collect().rows()
    ]
    return sorted(rows), statements


def format_dump_line(pmid, subject, predicate, object_, suffix):
    fields = [1, 2, pmid, predicate, "C1|7", subject, "phsu", 1, "C2", object_, "dsyn", 1]
    return ",".join(f'"{field}"' for field in fields) + suffix + "\n"


@pytest.mark.parametrize("small_blocks", [False, True])
@pytest.mark.parametrize("suffix", ["", ",\\N,\\N,\\N"])
@pytest.mark.parametrize("delimiter", ",\t")
def test_semmeddb_dump_with_escapes_and_malformed_rows(
    tmp_path, monkeypatch, small_blocks, suffix, delimiter
):
    if small_blocks:
        monkeypatch.setattr("noxsift.io.stream.BLOCK_BYTES", 150)
    valid = format_dump_line(10, "Aspirin", "CAUSES", "Ulcer, Gastric", suffix)
    lines = [
        valid,
        format_dump_line(11, '5\\" gauze\\\\', "TREATS", "Sjögren's Syndrome", suffix),
        '"3","4","12","CAUSES","C1","never closed\n',
        valid,
        valid.replace('"phsu",', ""),
        valid.replace('"Aspirin"', "\\N"),
        valid.strip() + ",1,2,3,4\n",
        "\n",
        format_dump_line(13, "ASPIRIN", "NEG_CAUSES", "Ulcer, Gastric", suffix),
        valid,
    ]
    path = tmp_path / "semmedVER43_2024_R_PREDICATION.csv.gz"
    path.write_bytes(gzip.compress(re.sub(",(?! )", delimiter, "".join(lines)).encode("latin-1")))
    rows, statements = read_named_rows(path)
    assert rows == [
        ('5" gauze\\', "TREATS", "Sjögren's Syndrome", 1, 11),
        *[("Aspirin", "CAUSES", "Ulcer, Gastric", 1, 10)] * 3,
        ("Aspirin", "NEG_CAUSES", "Ulcer, Gastric", 1, 13),
    ]
    assert statements.diagnostics == {"rows_read": 9, "rows_malformed": 4}
    [warning] = statements.messages
    assert warning.values["row_numbers"] == [3, 5, 6, 7] and "row 6 (no subject)" in str(warning)
    assert statements.concepts.row(1) == ("Aspirin", "C1|7", 4)


@pytest.mark.parametrize(
    "text",
    [
        'subject,predicate,object,count\nÅ,causes,"b, c",1200\nd,TREATS,e,2\n',
        "Export\r\n\r\nObject;Subject;Relation;N\r\nb, c;Å;Causes;1.200\r\n;;;\r\ne;d;treats;2,0",
        'subject, predicate, object, n, x\nÅ, causes, "b, c", "1,200", "a\nb"\nd, TREATS, e, 2\n',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_dialects_and_encodings_give_the_same_rows(tmp_path, text, encoding):
    (path := tmp_path / "statements.csv").write_bytes(text.encode(encoding))
    rows, _ = read_named_rows(path)
    assert rows == [("d", "TREATS", "e", 2, 0), ("Å", "CAUSES", "b, c", 1200, 0)]


def test_column_options_override_the_recognized_headers():
    frame = pl.DataFrame({"subject": "a", "agent": "b", "predicate": "P", "object": "c", "k": 3})
    rows, _ = read_named_rows(frame, subject_column="agent", count_column="k")
    assert rows == [("b", "P", "c", 3, 0)]


def test_malformed_rows_of_a_table_are_counted(tmp_path):
    malformed = ["a,P,b,1,surplus", "a,P", "a,P,b,-1", 'a,"P,b,1', "a,P,b,1.5"]
    lines = ["subject,predicate,object,count", *malformed, *["a,P,b,3"] * 6]
    (path := tmp_path / "statements.csv").write_text("\n".join(lines))
    rows, statements = read_named_rows(path)
    assert (len(rows), statements.diagnostics["rows_malformed"]) == (6, 5)


def test_citation_lists_are_split_and_negation_flags_are_applied():
    citations = {"pmids": ["7; 8", "16,530,475"], "count": [5, 2], "negated": ["no", "yes"]}
    frame = pl.DataFrame({"subject": "a", "predicate": "P", "object": "b", **citations})
    assert read_named_rows(frame)[0] == [
        ("a", "NEG_P", "b", 2, 16_530_475),
        ("a", "P", "b", 2, 8),
        ("a", "P", "b", 3, 7),
    ]


def test_max_year_uses_a_year_column_or_citations(tmp_path):
    frame = pl.DataFrame({"subject": "a", "predicate": "P", "object": "b", "pmid": [1, 2, 3, 9]})
    citations = tmp_path / "CITATIONS.csv"
    citations.write_text(
        '"2","0006-2944","2013 Jun","2013-6-1","2013"\n"1",\\N,"2012","2012-1-1","2012"\n'
    )
    dated = frame.with_columns(year=pl.Series([2012, 2013, None, None]))
    for rows, statements in (
        read_named_rows(frame, max_year=2012, citations=citations),
        read_named_rows(dated, max_year=2012),
    ):
        assert [pmid for *_, pmid in rows] == [1]
        assert [statements.diagnostics[key] for key in ("rows_too_late", "rows_undated")] == [1, 2]
    with assert_input_error("statement_years_missing"):
        read_named_rows(frame, max_year=2012)


def test_ablation_removes_citations_that_mention_a_pair_in_separate_statements():
    rows = [("drug", "x", 1), ("y", "event", 1), ("x", "y", 1), ("drug", "x", 2), ("y", "event", 3)]
    rows += [("event", "drug", None), ("drug", "y", None), ("drug", "other event", 4)]
    frame = pl.DataFrame(rows, ["subject", "object", "pmid"], orient="row")
    frame = frame.with_columns(predicate=pl.lit("P"))
    pairs = pl.DataFrame({"drug": ["Drug", "x", "absent"], "event": ["EVENT", "other_event", "y"]})
    remaining, statements = read_named_rows(frame, pairs)
    assert sorted(pmid for *_, pmid in remaining) == [0, 2, 3, 4]
    assert statements.messages[-1].values["unmatched"] == ["absent"]
    with assert_input_error("ablation_without_citations"):
        read_named_rows(frame.drop("pmid"), pairs)


@pytest.mark.parametrize(
    ("content", "code", "excerpt"),
    [
        (b"", "empty_table", "statements.csv"),
        (b"subject,predicate,object\n", "no_statements", "statements.csv"),
        (b"a,b,c\n1,2,3\n", "missing_column", "subject_column"),
        (b"subject,predicate,object\na\nb\nc,P,d\n", "malformed_statement_file", "2 of 3 rows"),
    ],
)
def test_unusable_files_are_rejected(tmp_path, content, code, excerpt):
    (path := tmp_path / "statements.csv").write_bytes(content)
    with assert_input_error(code, excerpt):
        read_named_rows(path)
