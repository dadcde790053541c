import polars as pl

import noxsift as nx
from tests.result_checks import assert_result_is_portable, extract_disclosed_text
from tests.sources.archives import make_case, write_faers_archive

TABLE = pl.DataFrame(
    {
        "age": ["50"] * 611 + ["18-64"] * 2 + ["999"] * 187,
        "sex": ["F"] * 797 + ["U"] * 3,
        "egfr": [60.0] * 345 + [float("nan")] * 455,
        "transplant": ["heart"] * 2 + [None] * 798,
        "indication": ["Gout"] * 123 + [None] * 677,
        "drug": ["a;b"] * 700 + [None] * 100,
        "event": "Rash",
    }
)


def get_known_counts(result):
    return dict(result.tables["completeness"].select("field", "n_known").rows())


def test_completeness_counts_the_reports_with_a_usable_value(tmp_path):
    result = nx.info(TABLE)
    assert result.table.rows(named=True) == [{"reports": 800, "drugs": 2, "events": 1}]
    assert get_known_counts(result) == {
        "age": 613,
        "exact age": 611,
        "sex": 797,
        "egfr": 345,
        "transplant": 2,
        "drug": 700,
        "indication": 123,
        "event": 800,
    }
    assert_result_is_portable(result, tmp_path)


def test_html_withholds_small_counts_and_those_that_reveal_them():
    text = extract_disclosed_text(nx.info(TABLE).to_html())
    assert all(count in text for count in ("345", "123", "613"))
    assert not any(value in text for value in ("797", "99.6", "611", "76.4", "0.25"))
    assert "797" in extract_disclosed_text(nx.info(TABLE, include_cases=True).to_html())


def test_completeness_of_an_agency_file(tmp_path):
    drug = {"drugname": "WARFARIN", "indications": ["Gout"], "dechal": "U"}
    cases = [
        make_case(1, drugs=[drug, drug], age=50, age_cod="YR", sex="F", event_dt="2019"),
        make_case(2, sex="UNK", event_dt="20190315"),
        make_case(3),
    ]
    counts = get_known_counts(nx.info(write_faers_archive(tmp_path, "20Q1", cases)))
    expected = {"age": 1, "sex": 1, "event_date": 2, "indication": 1, "dechallenge": 0, "role": 3}
    assert {name: counts[name] for name in expected} == expected
    assert not {"age_lower", "event_date_text", "event_date_precision"} & counts.keys()
