"""Rate ratios against true values, and the file formats of a CDM."""

import gzip

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import binomtest

import noxsift as nx
from noxsift.simulation.records.cdm import simulate_cdm

OPTIONS = {"drug": [10, "aspirin"], "event": [20, "Ménière's disease"], "source": "claims"}
DRUGS, EVENTS = [f"drug {n}" for n in range(25)], [f"event {n}" for n in range(24)]


@pytest.fixture(scope="module")
def simulated():
    rng = np.random.default_rng(3)
    ratios = rng.choice([0.5, 1, 1, 2, 4], (len(DRUGS), len(EVENTS)))
    return simulate_cdm(100_000, ratios, DRUGS, EVENTS, rng, yearly_rate=0.1), ratios.ravel()


def compute_coverage(table, ratios):
    exact = pl.Series(ratios).is_between(table["rate_ratio_lower"], table["rate_ratio_upper"])
    wald = (table["log_estimate"] - np.log(ratios)).abs() < 1.96 * table["se"]
    return exact.mean(), wald.mean()


def test_intervals_cover_the_true_ratios(simulated, write_cdm):
    tables, ratios = simulated
    table = nx.records(write_cdm(tables), drug=DRUGS, event=EVENTS).table
    # Of 600 intervals, 95% cover give or take 0.9%. Exact ones cover a little more.
    exact, wald = compute_coverage(table, ratios)
    assert 0.94 < exact < 0.985 and 0.93 < wald < 0.975
    for ratio in np.unique(ratios):
        totals = table.filter(ratios == ratio).select("^(events|days)_(risk|control)$").sum()
        after, days_after, before, days_before = totals.row(0)
        log_error = np.log(after / days_after / (before / days_before) / ratio)
        assert abs(log_error) < 3 * np.sqrt(1 / after + 1 / before)


def test_estimates_equal_the_exact_binomial_method(simulated, write_cdm):
    tables, _ = simulated
    table = nx.records(write_cdm(tables), drug=DRUGS[:2], event=EVENTS[:3], first_event=True).table
    for row in table.to_dicts():
        after, before = row["events_risk"], row["events_control"]
        day_ratio = row["days_risk"] / row["days_control"]
        test_arguments = after, after + before, day_ratio / (1 + day_ratio)
        lower, upper = binomtest(*test_arguments).proportion_ci()
        tail_p = min(binomtest(*test_arguments, side).pvalue for side in ("less", "greater"))
        expected = {
            "rate_ratio": after / before / day_ratio,
            "rate_ratio_lower": lower / (1 - lower) / day_ratio,
            "rate_ratio_upper": upper / (1 - upper) / day_ratio,
            "log_estimate": np.log(after / before / day_ratio),
            "se": np.sqrt(1 / after + 1 / before),
            "p": min(1, 2 * tail_p),
            "dispersion": 1,
        }
        assert {name: row[name] for name in expected} == pytest.approx(expected)


def test_coverage_holds_when_one_episode_is_coded_on_several_days(simulated, write_cdm):
    tables, ratios = simulated
    events = tables["condition_occurrence"]
    repeated = events.filter(pl.col("person_id") % 2 == 0)
    shift_date = pl.col("condition_start_date").dt.offset_by
    coded = pl.concat([events, *(repeated.with_columns(shift_date(f"{days}d")) for days in (1, 2))])
    directory = write_cdm(tables | {"condition_occurrence": coded})
    table = nx.records(directory, drug=DRUGS, event=EVENTS).table
    assert min(compute_coverage(table, ratios)) > 0.92
    naive = table.with_columns(se=pl.col("se") / pl.col("dispersion").sqrt())
    assert compute_coverage(naive, ratios)[1] < 0.85


def test_event_that_prompts_the_prescription_is_flagged(simulated, write_cdm):
    tables, _ = simulated
    prompting = (
        tables["drug_era"]
        .filter(pl.col("person_id") % 10 == 0)
        .select(
            "person_id",
            condition_concept_id=pl.lit(2_000_000, pl.Int64),
            condition_start_date=pl.col("drug_era_start_date").dt.offset_by("-3d"),
        )
    )
    events = pl.concat([tables["condition_occurrence"], prompting])
    result = nx.records(
        write_cdm(tables | {"condition_occurrence": events}), drug=DRUGS[0], event=EVENTS[0]
    )
    assert "may prompt the prescription" in result.table["note"].item()
    assert result.find_messages("protective_ratios")
    assert "drug look protective" in result.to_html()


@pytest.fixture(scope="module")
def expected_table(cdm_tables, write_cdm):
    return nx.records(write_cdm(cdm_tables), **OPTIONS).table


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"separator": ";", "date_format": "%d.%m.%Y", "include_bom": True},
        {"separator": "\t", "date_format": "%Y%m%d", "quote_style": "never"},
        {"date_format": "%-m/%-d/%Y 0:00", "line_terminator": "\r\n", "quote_style": "always"},
        {"date_format": "%Y-%m-%dT00:00:00", "null_value": "NA"},
        {"date_format": "%d-%b-%y"},
        {"date_format": "%d%b%Y:00:00:00"},
        {"date_format": "%-d %B %Y"},
    ],
)
@pytest.mark.parametrize("is_large", [False, True])
def test_csv_files_give_the_same_result_as_parquet(
    cdm_tables, write_cdm, expected_table, options, is_large, monkeypatch
):
    if is_large:
        monkeypatch.setattr("noxsift.analyses.records.engines.files.MAX_SMALL_FILE_BYTES", 0)
    uppercase = {name.upper(): table.rename(str.upper) for name, table in cdm_tables.items()}
    assert_frame_equal(
        nx.records(write_cdm(uppercase, ".csv", **options), **OPTIONS).table, expected_table
    )


@pytest.mark.parametrize(("encoding", "option"), [("cp1252", None), ("cp850", "cp850")])
def test_edited_text_files_are_read(cdm_tables, write_cdm, expected_table, encoding, option):
    directory = write_cdm({})
    pairs = expected_table.select("drug", "event")
    for name, table in (cdm_tables | {"pairs": pairs}).items():
        text = "Export\n\n" + table.write_csv(separator=";").replace("\n", "\r\n  \n", 3)
        (directory / f"{name}.csv").write_bytes(text.encode(encoding))
    actual = nx.records(
        directory, pairs=directory / "pairs.csv", source="claims", encoding=option
    ).table
    assert_frame_equal(actual.drop("source"), expected_table.drop("source"))


def test_parts_are_joined_by_their_headers(cdm_tables, write_cdm, expected_table):
    directory = write_cdm({name: table for name, table in cdm_tables.items() if name != "drug_era"})
    (directory / "drug_era").mkdir()
    eras = cdm_tables["drug_era"]
    eras.head(300).write_csv(directory / "drug_era/1.csv")
    eras.slice(300).select(reversed(eras.columns)).write_csv(directory / "drug_era/2.csv")
    assert_frame_equal(nx.records(directory, **OPTIONS).table, expected_table)


def test_athena_vocabulary_is_read_from_a_separate_directory(cdm_tables, write_cdm, expected_table):
    gauze = pl.DataFrame(
        [(30, '"Best" 5" gauze #2', "Device", "S")], cdm_tables["concept"].schema, orient="row"
    )
    tables = {
        "CONCEPT": pl.concat([gauze, cdm_tables["concept"]]),
        "CONCEPT_ANCESTOR": cdm_tables["concept_ancestor"],
    }
    vocabulary = write_cdm(tables, ".csv", separator="\t", quote_style="never")
    directory = write_cdm(
        {name: table for name, table in cdm_tables.items() if "concept" not in name}
    )
    assert_frame_equal(
        nx.records(directory, vocabulary_schema=vocabulary, **OPTIONS).table, expected_table
    )
    concept_path = vocabulary / "CONCEPT.csv"
    concept_path.write_bytes(concept_path.read_text("utf-8").encode("latin-1"))
    with pytest.raises(nx.InputError, check=lambda error: error.code == "invalid_encoding"):
        nx.records(directory, vocabulary_schema=vocabulary, **OPTIONS)
    result = nx.records(directory, vocabulary_schema=vocabulary, encoding="latin-1", **OPTIONS)
    assert_frame_equal(result.table, expected_table)


def test_gzipped_partitioned_and_timestamp_tables_are_read(cdm_tables, write_cdm, expected_table):
    directory = write_cdm(
        {name: cdm_tables[name] for name in ("person", "concept", "concept_ancestor")}
    )
    (directory / "drug_era.csv.gz").write_bytes(
        gzip.compress(cdm_tables["drug_era"].write_csv().encode())
    )
    periods = cdm_tables["observation_period"].with_columns(pl.col(pl.Date).cast(pl.Datetime("ns")))
    periods.write_parquet(directory / "observation_period.parquet")
    (parts := directory / "condition_occurrence").mkdir()
    (parts / "_SUCCESS").touch()
    for number, part in enumerate(cdm_tables["condition_occurrence"].iter_slices(4000)):
        part.write_parquet(parts / f"part-{number}.parquet")
    before = sorted(directory.rglob("*"))
    assert_frame_equal(nx.records(directory, **OPTIONS).table, expected_table)
    assert sorted(directory.rglob("*")) == before


def test_duckdb_file_is_read_and_left_unchanged(cdm_tables, write_cdm, expected_table, tmp_path):
    with duckdb.connect(path := tmp_path / "claims.duckdb") as connection:
        connection.execute("CREATE SCHEMA cdm")
        for name, rows in cdm_tables.items():
            connection.register("rows", rows)
            connection.execute(f"CREATE TABLE cdm.{name} AS FROM rows")
    before = path.read_bytes()
    assert_frame_equal(nx.records(path, **OPTIONS).table, expected_table)
    assert path.read_bytes() == before


def test_ambiguous_dates_require_date_order(cdm_tables, write_cdm):
    eras = cdm_tables["drug_era"].filter(pl.col("drug_era_start_date").dt.day() <= 12)
    directory = write_cdm(cdm_tables | {"drug_era": eras}, ".csv", date_format="%m/%d/%Y")
    with pytest.raises(nx.InputError, check=lambda error: error.parameter == "date_order"):
        nx.records(directory, **OPTIONS)
    expected = nx.records(write_cdm(cdm_tables | {"drug_era": eras}), **OPTIONS).table
    assert_frame_equal(nx.records(directory, date_order="mdy", **OPTIONS).table, expected)


def test_pairs_file_with_concept_sets_and_unknown_names(cdm_tables, write_cdm, noxsift, tmp_path):
    (pairs := tmp_path / "pairs.csv").write_text(
        "exposureId;exposureName;outcomeName\n11;ASA;Any\n11;ASA;any\n12;;Bleeding\n13;;22\n5;;22\n"
    )
    (sets := tmp_path / "sets.csv").write_text('name,concept\nAny,20\nAny,"Bleeding, gastric"\n')
    command = ["records", write_cdm(cdm_tables), "--pairs", pairs, "--concept-sets", sets]
    rejected = noxsift(*command)
    assert rejected.status == 2 and "--skip-unknown" in rejected.err
    completed = noxsift(*command, "--skip-unknown", "--out", tmp_path / "rates.csv")
    assert "Skipped 1 pair" in completed.err and "exposed to 'Unused'" in completed.err
    table = pl.read_csv(tmp_path / "rates.csv")
    assert table.columns[:5] == ["drug", "event", "source", "log_estimate", "se"]
    assert table["drug"].to_list() == ["ASA", "St John's wort 100%", "Unused"]
    by_id = nx.records(
        write_cdm(cdm_tables), pairs=pl.DataFrame({"drug": [11], "event": [20]})
    ).table
    assert table["events_risk"][0] == by_id["events_risk"].item() > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--drug", "11"], "both --drug and --event"),
        (["--risk-window", "30-1"], "the smaller first"),
        (["--risk-window", "0-30", "--control-window", "0-30"], "overlap"),
        (["--from", "2015", "--to", "2014"], "later than"),
        (["--from", "June"], "a year or a day"),
        (["--drug", "11", "--event", "20", "--schema", "cdm"], "A directory has no schemas"),
    ],
)
def test_bad_options_are_rejected(cdm_tables, write_cdm, noxsift, arguments, message):
    completed = noxsift("records", write_cdm(cdm_tables), *arguments)
    assert completed.status == 2 and message in completed.err


def test_corrupt_and_duplicated_files_are_named(cdm_tables, write_cdm):
    directory = write_cdm(cdm_tables)
    (directory / "drug_era.parquet").write_text("not Parquet")
    with pytest.raises(nx.InputError, match=r"drug_era\.parquet cannot be read"):
        nx.records(directory, **OPTIONS)
    cdm_tables["person"].write_csv(directory / "PERSON.csv")
    with pytest.raises(nx.InputError, match="person more than once"):
        nx.records(directory, **OPTIONS)


def test_result_never_replaces_a_table_of_the_database(cdm_tables, write_cdm, noxsift):
    directory = write_cdm(cdm_tables)
    completed = noxsift(
        "records", directory, "--drug=11", "--event=20", "--out", directory / "person.parquet"
    )
    assert completed.status == 2
    assert_frame_equal(
        pl.read_parquet(directory / "person.parquet", glob=False), cdm_tables["person"]
    )
