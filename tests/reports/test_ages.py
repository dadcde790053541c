import polars as pl
import pytest

import noxsift as nx
from noxsift.analyses.regression.design import build_design
from noxsift.analyses.regression.settings import RegressionSettings
from noxsift.reports.ages import parse_age, read_ages
from noxsift.reports.strata import read_categories
from tests.sources.archives import assert_input_error

AGES = ["20 months", "7 DEC", "45", "18-64", "65+", "20-29", None, "999"]
TABLE = pl.DataFrame({"id": range(8), "age": AGES, "drug": "a", "event": ["Rash", "Fall"] * 4})
# The same ages as a store holds them.
BOUNDS = TABLE.with_columns(
    age=pl.Series([20 / 12, None, 45, None, None, None, None, None]),
    age_lower=pl.Series([None, 60.0, None, 18, 65, 20, None, None]),
    age_upper=pl.Series([None, 70.0, None, 65, None, 30, None, None]),
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("74 YR", (74, None, None)),
        ("18 MTH", (1.5, None, None)),
        ("1,5 Jahre", (1.5, None, None)),
        ("1461 days", (4, None, None)),
        ("7 DEC", (None, 60, 70)),
        ("70s", (None, 70, 80)),
        ("18–64 Years", (None, 18, 65)),
        ("18 to <65", (None, 18, 65)),
        ("3 Months - 2 Years", (None, 0.25, 3)),
        ("0-2 months", (None, 0, 0.25)),
        ("More than 85 Years", (None, 86, None)),
        ("85 years and over", (None, 85, None)),
        ("≥65", (None, 65, None)),
        ("unter 18", (None, 0, 18)),
        ("<=17", (None, 0, 18)),
        ("(17, 64]", (None, 18, 65)),
        ("[65.0, inf)", (None, 65, None)),
        ("Not Specified", (None, None, None)),
        *((text, None) for text in ("adult", "45 m", "64-18", "Oct-19", "70 kg", "(1.2.3, 4]")),
    ],
)
def test_parse_age(text, expected):
    assert parse_age(text) == expected


@pytest.mark.parametrize("table", [TABLE, BOUNDS], ids=["text", "bounds"])
@pytest.mark.parametrize(
    ("options", "expected_ids", "undecided_count"),
    [
        ({"age": "18-64"}, "235", 1),
        ({"age": "60+"}, "14", 1),
        ({"age": "0-17"}, "0", 0),
        ({"where": "age>=65"}, "4", 1),
        ({"where": "age>64"}, "4", 2),
        ({"where": "age<=64"}, "0235", 1),
        ({"where": ["age>=20", "age<30"]}, "5", 1),
        ({"where": "age=45"}, "2", 1),
        ({"where": "age!=45"}, "0145", 1),
        ({"where": "age=18-64"}, "235", 1),
        ({"where": "age=unknown"}, "67", 0),
    ],
)
def test_band_is_selected_only_if_wholly_inside(table, options, expected_ids, undecided_count):
    result = nx.cases(table, **options)
    assert "".join(result.table["report_id"]) == expected_ids
    counts = [message.values["count"] for message in result.find_messages("age_band_undecided")]
    assert sum(counts) == undecided_count


@pytest.mark.parametrize("table", [TABLE, BOUNDS], ids=["text", "bounds"])
def test_band_across_strata_is_its_own_and_has_no_median(table):
    expected = ["0-1", "60-69", "45-64", "18-64", "65+", "18-44", None, None]
    assert read_categories(nx.read(table), "age").to_list() == expected
    result = nx.describe(table)
    assert result.tables["age"].row(0)[1:3] == (2, pytest.approx((45 + 20 / 12) / 2))
    assert result.find_messages("age_bands_omitted")[0].values == {"band_count": 4}


def test_cases_lists_the_bands_of_a_store():
    assert nx.cases(BOUNDS).table["age_band"].to_list()[:3] == [None, "60-69", None]


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ({"age": [18, 45, 7], "age_cod": ["MON", "YR", "DEC"]}, {}, [1.5, 45, None]),
        ({"age": [18, 45, 7], "age_unit": [802, 801, None]}, {}, [1.5, 45, None]),
        ({"age": [18, 45, 7], "Unit": ["months", None, None]}, {}, [1.5, 45, 7]),
        ({"age": [18, 45, 7], "Unit": ["ICU", "A", None]}, {}, [18, 45, 7]),
        ({"age": ["1.8E+01", "45", "2 y"], "age_cod": ["MON", "YR", "MON"]}, {}, [1.5, 45, 2]),
        ({"Age (months)": [18, 24, None]}, {}, [1.5, 2, None]),
        (
            {"age": [1, 2, 3], "onset_months": [6, 12, 18]},
            {"age_column": "onset_months"},
            [0.5, 1, 1.5],
        ),
    ],
)
def test_units_in_a_column_or_a_header(columns, options, expected):
    reports = nx.read(pl.DataFrame({**columns, "drug": "a"}), **options)
    assert read_ages(reports).to_list() == expected


def test_unknown_unit_is_rejected_on_use():
    reports = nx.read(pl.DataFrame({"age": [3, 4], "age_unit": ["YR", "furlong"], "drug": "a"}))
    with assert_input_error("invalid_age", "report 2"):
        reports.select(age="0-17")


def test_column_of_bands_selects_by_age_and_keeps_its_own_strata():
    reports = nx.read(pl.DataFrame({"age_group": ["20-29", "30-39", "80+"], "drug": "a"}))
    assert reports.select(age="18-64").n_reports == 2
    assert read_categories(reports, "age_group").n_unique() == 3


def test_regression_converts_units_under_the_original_header():
    ages = ["6 months", "18 months", "3", "40", "50", "60"]
    table = pl.DataFrame({"Alter": ages, "drug": ["a", "b"] * 3, "Fall": [1, 1, 0, 0, 1, 0]})
    design = build_design(nx.read(table), RegressionSettings(event="Fall", covariates=("Alter",)))
    years = pl.Series([0.5, 1.5, 3, 40, 50, 60])
    correlation = pl.select(pl.corr(pl.lit(years), pl.lit(design.predictors.numeric[:, 0])))
    assert correlation.item() == pytest.approx(1)
