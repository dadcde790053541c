"""Reading, validating and aligning tables of estimates."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import noxsift as nx
from noxsift.simulation.estimates import SimulatedSource, simulate_estimates
from tests.result_checks import get_message_codes

HEADER = "drug,event,log_estimate,se\n"
PERIOD_HEADER = "drug,event,log_estimate,se,period_start,period_end\n"
RATIO_HEADER = "drug,event,ratio,lower,upper\n"
CORRUPT_CELLS = ["", "0", "-1", "1e308", "1e-308", "inf", "-inf", "1,5", "2010", "2010-13-01"]
CORRUPT_CELLS += ["A", "#REF!"]


@pytest.fixture
def write_file(tmp_path):
    def write(text, name="claims.csv"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    return write


@pytest.fixture(scope="module")
def simulated():
    sources = {"reports": SimulatedSource(0.3), "claims": SimulatedSource(0.1, 0.3, 0.3)}
    return simulate_estimates(100, sources, np.random.default_rng(0))


def get_error(*estimates, **options):
    with pytest.raises(nx.InputError) as caught:
        nx.combine(*estimates, **options)
    return caught.value


@pytest.mark.parametrize(
    "text",
    [
        "exposureName,outcomeName,logRr,seLogRr\nA,Rash,0.693147,0.353653\n",
        "Drug;Event;HR;95% CI lower;95% CI upper\nA;Rash;2,0;1,0;4,0\n",
        "drug,event,irr,irrLb95,irrUb95\nA,Rash,2,1,4\n",
        "drug,event,rr,ci95Lb,ci95Ub,logRr,seLogRr\nA,Rash,2,1,4,NA,NA\n",
        "drug,event,rr,seLogRr\nA,Rash,2,0.353653\n",
    ],
)
def test_estimates_of_other_tools_are_read(write_file, text):
    row = nx.combine(write_file(text)).tables["estimates"].row(0, named=True)
    assert (row["drug"], row["event"], row["source"]) == ("A", "Rash", "claims")
    assert (row["log_estimate"], row["se"]) == pytest.approx((0.693147, 0.353653), abs=1e-5)


def test_estimates_without_a_standard_error_are_skipped_and_counted(write_file):
    result = nx.combine(
        write_file(
            "drug,event,log_estimate,se,rate_ratio,rate_ratio_lower,rate_ratio_upper\n"
            "A,Rash,-0.1,0.2,,,\nB,Rash,0.5,,,,\nC,Rash,,,,30.2,\nD,Rash,-Inf,Inf,0,0,3\n"
        )
    )
    assert result.table["drug"].to_list() == ["A"]
    assert result.tables["left_out"]["drug"].to_list() == ["B", "C", "D"]
    skipped, elevated = result.find_messages("estimates_skipped", "skipped_estimates_elevated")
    assert (skipped.values["row_count"], elevated.values["pairs"]) == (3, ["C with Rash"])


@pytest.mark.parametrize(
    ("text", "code", "detail"),
    [
        (HEADER + "A,Rash,0.1,0.2\nB,Rash,0.1,0\n", "zero_se", "row 3, column 'se': '0'"),
        (HEADER + "A,Rash,0.1,-0.2\n", "negative_se", "row 2, column 'se': '-0.2'"),
        (HEADER + "A,Rash,high,0.2\n", "invalid_number", "'high'"),
        (HEADER + "A,Rash,35,0.2\n", "log_too_large", "35"),
        (HEADER + "A,Rash,0.1,0.2\n a ,RASH,0.3,0.2\n", "duplicate_estimate", "row 3, both"),
        (HEADER + ",Rash,0.1,0.2\n", "missing_value", "row 2, column 'drug'"),
        (HEADER + "A,Rash,0.1,\n", "no_estimates", "standard error"),
        (HEADER, "no_estimates", "header"),
        (
            PERIOD_HEADER + "A,E,0,1,2010,2011\nA,E,0,1,2010,2012\n",
            "overlapping_periods",
            "2010-01",
        ),
        (
            PERIOD_HEADER + "A,E,0,1,2010,2012\nA,E,0,1,2012,2014\n",
            "overlapping_periods",
            "2014-12",
        ),
        (PERIOD_HEADER + "A,E,0,1,,\nA,E,0,1,2012,2014\n", "overlapping_periods", "the start"),
        (PERIOD_HEADER + "A,E,0,1,2010,2010\nA,E,0,1,2010,2010\n", "duplicate_estimate", "'A'"),
        (PERIOD_HEADER + "A,E,0,1,2012,2010\n", "reversed_period", "period_end"),
        (RATIO_HEADER + "A,Rash,0.2,-0.1,0.5\n", "negative_ratio", "'lower'"),
        (RATIO_HEADER + "A,Rash,2,4,1\n", "ratio_outside_interval", "'ratio'"),
        (RATIO_HEADER + "A,Rash,2,2,2\n", "zero_se", "'lower'"),
        ("drug,event,ratio,se\nA,Rash,2,0.3\n", "estimate_columns_missing", "'ratio', 'se'"),
        ("drug,event,rr,logRr,seLogRr\nA,Rash,2,2,0.3\n", "ratios_as_logs", "column 'rr'"),
    ],
)
def test_bad_estimates_are_rejected(write_file, text, code, detail):
    error = get_error(write_file(text))
    assert error.code == code and detail in str(error)


def test_command_ends_with_status_2_and_names_its_flag(write_file, noxsift):
    completed = noxsift("combine", write_file(HEADER + "A,Rash,35,0.2\n"))
    assert completed.status == 2 and "--trust-logs" in completed.err


@settings(max_examples=settings().max_examples // 2)
@given(
    st.sampled_from(["log_estimate,se,x", "rr,lower,upper"]),
    st.dictionaries(st.integers(0, 7), st.sampled_from(CORRUPT_CELLS), max_size=3),
    st.sampled_from(["calibrated", "weighted", "pooled", "rank"]),
)
def test_corrupt_row_gives_estimates_or_an_input_error(tmp_path_factory, headers, changes, method):
    cells = ["b", "A", "Rash", "2", "1", "4", "2011", "2011"]
    rows = [f"source,drug,event,{headers},period_start,period_end"]
    rows += [f"{source},{drug},Rash,2,1,4,2010,2010" for source in "ab" for drug in "ABC"]
    rows.append(",".join(f'"{changes.get(index, cell)}"' for index, cell in enumerate(cells)))
    (path := tmp_path_factory.getbasetemp() / "corrupt.csv").write_text("\n".join(rows))
    try:
        estimates = nx.combine(path, method=method).table["log_estimate"]
    except nx.InputError as error:
        assert "corrupt.csv" in str(error)
    else:
        assert len(estimates) >= 3 and estimates.is_finite().all()


def test_ratios_in_the_log_column_are_rejected(simulated):
    tables, _ = simulated
    ratios = tables["claims"].with_columns(pl.col("log_estimate").exp())
    assert get_error(ratios).code == get_error(tables["reports"], ratios).code == "ratios_as_logs"
    assert nx.combine(ratios, trust_logs=True).table.height == 100


def test_positive_logarithms_are_accepted_if_confirmed(simulated):
    tables, truth = simulated
    signals = tables["claims"].filter(pl.col("log_estimate") > 0.7)
    assert nx.combine(signals.with_columns(ebgm=pl.col("log_estimate").exp())).table.height > 10
    shifted = truth.select("drug", "event", log_estimate=pl.col("log_ratio") + 2, se=0.02)
    assert nx.combine(tables["reports"], shifted).table.height == 100


def test_source_can_span_files_and_files_can_share_a_name(write_file):
    header = "source," + PERIOD_HEADER
    yearly = [
        write_file(f"{header}{name},A,Rash,-0.4,0.2,{year}-01-01,{year + 1}-01-01\n", f"{year}.csv")
        for name, year in (("FAERS", 2010), ("faers", 2011))
    ]
    others = [
        write_file(HEADER + "A,Rash,-0.4,0.2\n", f"{name}/rates.csv") for name in ("uk", "us")
    ]
    estimates = nx.combine(*yearly, *others).tables["estimates"]
    assert estimates["source"].to_list() == ["FAERS", "uk/rates", "us/rates"]
    assert estimates["se"].to_list() == pytest.approx([0.2 / 2**0.5, 0.2, 0.2])
    assert get_error(others[0], others[0]).code == "duplicate_estimate"


def test_mapping_aligns_names_and_the_rest_is_listed(write_file):
    reports = write_file(HEADER + "Paracetamol,Bleed,-1,1\nwarfarin,Bleed,1,1\n", "reports.csv")
    claims = write_file(HEADER + "Acetaminophen,192671,-1,1\nWarfarin sodium,192671,1,1\n")
    unmapped = nx.combine(reports, claims)
    assert "no_shared_pairs" in get_message_codes(unmapped)
    suggestions = dict(unmapped.tables["unaligned"].select("name", "resembles").rows())
    assert suggestions["Acetaminophen"] == "Paracetamol"
    rules = "kind,source,from,to\ndrug,,ACETAMINOPHEN,Paracetamol\n,claims,192671,Bleed\n,,x,y\n"
    result = nx.combine(reports, claims, mapping=(mapping := write_file(rules, "names.csv")))
    assert result.settings["mapping"] == mapping
    shared_pairs = result.table.filter(sources=2).select("drug", "event")
    assert shared_pairs.rows() == [("Paracetamol", "Bleed")]
    assert result.tables["unaligned"].rows() == [
        ("drug", "reports", "warfarin", "Warfarin sodium"),
        ("drug", "claims", "Warfarin sodium", "warfarin"),
    ]
    assert result.find_messages("unused_mapping_rules")[0].values == {"names": ["x"]}


@pytest.mark.parametrize(
    ("rules", "code"),
    [
        ("from,to\nA,B\n", "mapping_merges_pairs"),
        ("from,to\nA,C\nA,D\n", "conflicting_mapping"),
        ("from,to,source\nA,C,clams\n", "invalid_mapping_scope"),
    ],
)
def test_bad_mappings_are_rejected(write_file, rules, code):
    estimates = write_file(HEADER + "A,Rash,-1,1\nB,Rash,1,1\n")
    assert get_error(estimates, mapping=write_file(rules, "names.csv")).code == code


def test_too_few_matching_controls_are_rejected(simulated):
    tables, truth = simulated
    error = get_error(tables, controls=truth.with_columns(event=pl.col("event") + "x"))
    assert (error.code, error.parameter) == ("too_few_controls", "controls")
    assert "event 0x" in error.message.values["unmatched_names"]


def test_selecting_a_drug_changes_no_estimate(simulated):
    tables, _ = simulated
    selected = nx.combine(tables, drug="DRUG 3").table
    assert_frame_equal(selected, nx.combine(tables).table.filter(drug="drug 3"))
    assert "drug 3" in get_error(tables, drug="drugg 3").message.values["suggestions"]
