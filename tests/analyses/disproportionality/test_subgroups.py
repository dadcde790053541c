import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import noxsift as nx
from noxsift.reporting.views.registry import get_view
from tests.analyses.disproportionality.reference import get_row
from tests.analyses.disproportionality.test_confounding import OPTIONS, build_reports


@pytest.fixture(scope="module")
def by_sex(atc_reports):
    return nx.screen(atc_reports, subgroups="sex", min_cases=0, **OPTIONS)


def test_subgroup_equals_the_screen_of_its_reports(atc_reports, by_sex):
    assert by_sex.tables["subgroups"]["subgroup"].to_list() == ["female", "male", "unknown"]
    for sex in ("female", "unknown"):
        expected = nx.screen(atc_reports, sex=sex, min_cases=0, **OPTIONS).table.drop("flags")
        actual = by_sex.table.filter(subgroup=sex).select(expected.columns)
        assert_frame_equal(actual.sort("drug", "event"), expected.sort("drug", "event"))


def test_heterogeneity_agrees_with_woolfs_test_for_large_counts(by_sex):
    rows = by_sex.table.filter(pl.col("subgroup") != "unknown", pl.col("n_cases") >= 10)
    pairs = [group for group in rows.partition_by("drug", "event") if group.height == 2]
    assert len(pairs) > 10
    for group in pairs:
        se = (group["ror_upper"] / group["ror"]).log() / 1.959964
        z = abs(group["ror"].log().diff()[1]) / (se**2).sum() ** 0.5
        assert stats.norm.isf(group["p_heterogeneity"][0] / 2) == pytest.approx(z, rel=0.1)


@pytest.mark.parametrize(("male_count", "differs"), [(200, True), (2, False)])
def test_subgroup_without_a_case_counts_by_its_size(male_count, differs):
    female, male = {"sex": "F"}, {"sex": "M"}
    reports = build_reports(
        ("new", 30, 200, female),
        ("old", 20, 2000, female),
        ("new", 0, male_count, male),
        ("old", 20, 2000, male),
    )
    result = nx.screen(reports, subgroups="sex", drug="new", event="target", **OPTIONS)
    (p,) = result.table["p_heterogeneity"]
    assert p < 1e-6 if differs else p > 0.3
    # With two exposed men, the p-value would tell a reader about them.
    shown = get_view(result.analysis).suppress_result(result).table
    assert shown["p_heterogeneity"].to_list() == [p if differs else None]
    assert "Differences between subgroups" in result.to_html()


@pytest.mark.parametrize(
    ("age_bands", "expected"), [(None, ["18-64", "65+"]), ("0,50,80", ["0-49", "50-79", "80+"])]
)
def test_age_subgroups(atc_reports, age_bands, expected):
    result = nx.screen(atc_reports, subgroups="age", age_bands=age_bands, strata="sex", **OPTIONS)
    assert result.table.filter(drug="C10AA01", event="e00")["subgroup"].to_list() == expected
    assert get_row(result, drug="C10AA01", event="e00")["p_heterogeneity"] > 0.01
    assert not result.find_messages("age_bands_unused")
