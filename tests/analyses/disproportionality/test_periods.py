from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import noxsift as nx


@pytest.mark.parametrize("cumulative", [False, True])
def test_period_equals_the_screen_of_its_reports(atc_reports, cumulative):
    table = nx.screen(atc_reports, by="year", cumulative=cumulative, strata="sex,year").table
    start, end = date(2019 if cumulative else 2021, 1, 1), date(2021, 12, 31)
    expected = nx.screen(
        atc_reports.filter(pl.col("date").is_between(start, end)), strata="sex,year"
    ).table
    period = table.filter(period_start=start, period_end=end).select(expected.columns)
    assert_frame_equal(period, expected, check_row_order=False)


def test_month_is_stratified_as_if_it_were_all_the_data(atc_reports):
    reports, start = atc_reports.filter(pl.col("date") < date(2019, 4, 1)), date(2019, 2, 1)
    options = {"hyperparameters": "0.2,0.1,2,4,0.33", "keep_duplicates": True}
    table = nx.screen(reports, by="month", **options).table.drop("flags")
    expected = nx.screen(reports, from_="2019-02", to="2019-02", **options).table.drop("flags")
    month = table.filter(period_start=start, period_end=date(2019, 2, 28))
    assert_frame_equal(
        month[expected.columns].sort("drug", "event"), expected.sort("drug", "event")
    )
    labelled = reports.with_columns(month=pl.col("date").dt.strftime("%Y-%m")).drop("date")
    assert_frame_equal(nx.screen(labelled, by="month", **options).table.drop("flags"), table)


def test_finds_when_a_signal_appeared(atc_reports):
    result = nx.screen(atc_reports, event="e00", by="quarter", cumulative=True, include_cases=True)
    assert result.tables["periods"].height == 16
    drug, _, first_signal, _, _, still_signal = result.tables["first_signals"].row(0)
    assert (drug, first_signal.year, still_signal) == ("C10AA01", 2021, True)
    assert result.table.filter("signal")["period_end"].min() == first_signal
    assert "First a signal in 2021q" in result.to_html()


def test_undated_reports_are_excluded_and_counted(atc_reports):
    partly_dated = atc_reports.with_columns(date=pl.when(pl.int_range(pl.len()) >= 5).then("date"))
    result = nx.screen(partly_dated, by="year")
    assert result.tables["periods"]["reports"].sum() == 5995
    assert result.find_messages("undated_reports")[0].values == {"undated_count": 5}


def test_quarter_column_can_replace_dates(atc_reports):
    label = pl.format("{}Q{}", pl.col("date").dt.year(), pl.col("date").dt.quarter())
    labelled = atc_reports.with_columns(quarter=label).drop("date")
    for by in ("year", "quarter"):
        tables = (nx.screen(data, by=by).table.drop("flags") for data in (labelled, atc_reports))
        assert_frame_equal(*tables)
    with pytest.raises(nx.InputError) as error:
        nx.screen(labelled.with_columns(quarter=pl.lit("spring")), by="year")
    assert (error.value.code, error.value.message.values["label"]) == ("invalid_period", "spring")
    with pytest.raises(nx.InputError) as error:
        nx.screen(atc_reports.drop("date"), by="year")
    assert error.value.parameter == "date_column"


def test_totals_include_periods_below_min_cases(atc_reports):
    complete = nx.screen(atc_reports, by="year", min_cases=0).table
    expected = complete.group_by("drug", "event").agg(pl.col("n_cases", "expected").sum())
    table = nx.screen(atc_reports, by="year", min_cases=8).table
    assert 0 < table.height < complete.height
    actual = table.select(
        "drug", "event", n_cases="n_cases_all_periods", expected="expected_all_periods"
    ).unique()
    expected = expected.join(actual, ["drug", "event"], "semi")
    assert_frame_equal(actual, expected, check_row_order=False, check_dtypes=False)


def test_warning_names_its_periods(atc_reports):
    is_first_year = pl.col("date").dt.year() == 2019
    single_drugs = pl.when(is_first_year).then(pl.col("drugs").list.head(1)).otherwise("drugs")
    result = nx.screen(atc_reports.with_columns(drugs=single_drugs), drug_pairs=True, by="year")
    (warning,) = result.find_messages("no_drug_pairs")
    assert (warning.severity, warning.values["periods"]) == ("warning", "2019")
