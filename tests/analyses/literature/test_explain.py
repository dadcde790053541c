import numpy as np
import polars as pl
import pytest

import noxsift as nx
from tests.input_checks import assert_input_error
from tests.result_checks import assert_result_is_portable

STATEMENTS = pl.DataFrame(
    [
        ("drug", "CAUSES", "event", 2, 11),
        ("drug", "CAUSES", "event", 1, 12),
        ("drug", "NEG_CAUSES", "event", 9, 13),
        ("drug", "TREATS", "event", 1, 14),
        ("drug", "INHIBITS", "<b>enzyme</b>", 4, 15),
        ("<b>enzyme</b>", "PREVENTS", "event", 6, 16),
        ("drug", "AFFECTS", "hub", 20, 17),
        ("hub", "AFFECTS", "event", 20, 18),
        ("hub", "AFFECTS", "anything", 960, 19),
        ("drug", "TREATS", "patients", 500, 20),
        ("event", "PROCESS_OF", "patients", 500, 21),
        ("drug", "NEG_STIMULATES", "negated only", 99, 22),
        ("negated only", "CAUSES", "event", 99, 23),
        ("drug", "STIMULATES", "treatment", 30, 24),
        ("treatment", "TREATS", "event", 30, 25),
    ],
    ["subject", "predicate", "object", "count", "pmid"],
    orient="row",
)


def test_direct_statements_and_paths_match_a_manual_calculation(tmp_path):
    result = nx.literature.explain("Drug", "EVENT", STATEMENTS)
    assert result.tables["direct"].select("reading", "count", "denials", "pmids").rows() == [
        ("harm", 3, 9, ["12", "11"]),
        ("benefit", 1, 0, ["14"]),
        ("negated", 9, None, ["13"]),
    ]
    assert result.tables["paths"].select("via", "reading", "strength", "pmids_2").rows() == [
        ("<b>enzyme</b>", "mechanism", 4 * 6 / 10, ["16"]),
        ("hub", "mechanism", 20 * 20 / 1000, ["18"]),
        ("patients", "context", 500 * 500 / 1000, ["21"]),
        ("treatment", "context", 30 * 30 / 60, ["25"]),
    ]
    assert result.table["kind"].to_list() == ["direct"] * 2 + ["negated"] + ["path"] * 4
    [summary] = result.find_messages("statement_summary")
    expected_counts = {"affirmed_count": 4, "harm_count": 3, "negated_count": 9, "path_count": 4}
    assert summary.values == expected_counts
    assert "<b>enzyme" not in result.to_html() and "&lt;b&gt;enzyme" in result.to_html()
    assert_result_is_portable(result, tmp_path)


def test_negated_statements_are_not_counted_as_support():
    result = nx.literature.explain("drug", "negated only", STATEMENTS.drop("pmid"))
    assert result.table.filter(kind="direct").is_empty()
    assert result.find_messages("statement_summary")[0].values["affirmed_count"] == 0
    assert "No direct statements were found" in result.to_html()


def test_unlinked_concepts_give_an_empty_result(tmp_path):
    result = nx.literature.explain("anything", "patients", STATEMENTS)
    assert result.table.is_empty() and result.to_text().endswith("No rows.")
    assert_result_is_portable(result, tmp_path)


def test_vectors_supply_their_statements_and_similar_pairs(dataset):
    options = {"vectors": dataset.vectors_path, "controls": dataset.controls}
    result = nx.literature.explain("Drug 1", "bleeding", **options)
    expected_paths = nx.literature.explain("Drug 1", "bleeding", dataset.statements).tables["paths"]
    assert expected_paths.height and result.tables["paths"].equals(expected_paths)
    similar = result.tables["similar"]
    assert set(similar["drug"]) < {f"Drug {number}" for number in range(7, 72, 6)}
    assert set(similar["label"]) == {1}
    # The shared event cancels out, which leaves the Hamming distance between the two drugs.
    bits = np.unpackbits(np.load(dataset.vectors_path)["semantic"], axis=1)
    concepts = dataset.trained.tables["concepts"]["concept"]
    query, nearest = (bits[concepts.index_of(drug)] for drug in ("Drug 1", similar["drug"][0]))
    assert similar["similarity"][0] == pytest.approx(1 - 2 * np.mean(query != nearest))


def test_command_prints_paths_and_suggests_concepts(noxsift, dataset):
    arguments = ["literature", "explain", "--vectors", dataset.vectors_path, "Drug 1"]
    assert "Drug 1 INHIBITS Target 1-" in noxsift(*arguments, "Bleeding").out
    misspelled = noxsift(*arguments, "Bleding")
    assert misspelled.status == 2 and "Did you mean 'Bleeding'" in misspelled.err


@pytest.mark.parametrize(
    ("event", "statements", "code"),
    [
        ("absent", STATEMENTS, "unknown_concept"),
        ("DRUG", STATEMENTS, "drug_equals_event"),
        ("event", None, "explain_inputs_missing"),
    ],
)
def test_invalid_queries_are_rejected(event, statements, code):
    with assert_input_error(code):
        nx.literature.explain("drug", event, statements)


def test_statements_of_other_vectors_are_rejected(dataset, tmp_path):
    nx.literature.train(STATEMENTS, out=(path := tmp_path / "vectors.npz"), dimensions=64)
    path.write_bytes(dataset.vectors_path.read_bytes())
    with assert_input_error("statements_mismatch"):
        nx.literature.explain("drug", "event", vectors=path)
