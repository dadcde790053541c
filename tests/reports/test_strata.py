from datetime import date

import numpy as np
import polars as pl
import pytest

import noxsift as nx
from noxsift.reports.strata import resolve_strata
from noxsift.reports.strata_settings import StrataOptions


def read_reports(**columns):
    return nx.read(
        pl.DataFrame(columns).with_columns(drug=pl.lit("a"), event=pl.lit("e")),
        keep_duplicates=True,
    )


def build_strata(reports, names=(), **options):
    return resolve_strata(reports, StrataOptions(strata=names, **options))


def get_labels(strata, name):
    return strata.labels[name].gather(strata.codes).to_list()


def get_warning_codes(strata):
    return [message.code for message in strata.messages if message.severity == "warning"]


def test_spellings_share_a_stratum_and_nulls_sort_last():
    reports = read_reports(
        sex=["F", "female", None, "M", "w"],
        site=["North ", "north", "South", None, "NORTH"],
        date=[date(2020, 1, 1), date(2020, 3, 31), None, date(2021, 7, 1), date(2020, 4, 1)],
        empty=pl.Series([None] * 5, dtype=pl.String),
    )
    strata = build_strata(reports, ["sex,site", "quarter", "empty"])
    assert strata.codes.tolist() == [0, 0, 3, 2, 1]
    assert strata.labels.rows() == [
        ("female", "north", "2020q1", None),
        ("female", "north", "2020q2", None),
        ("male", None, "2021q3", None),
        (None, "south", None, None),
    ]


def test_list_column_is_rejected():
    with pytest.raises(nx.InputError) as error:
        build_strata(read_reports(wards=[["a"], ["b", "c"]]), ["wards"])
    assert (error.value.code, error.value.parameter) == ("list_column", "strata")


def test_impossible_age_is_missing():
    reports = read_reports(age=[30, 90, 999, -1, None])
    strata = build_strata(reports, ["age"])
    assert strata.labels["age"].gather(strata.codes).to_list() == ["18+", "18+", *[None] * 3]
    assert reports.select(age="65+").n_reports == 1
    assert nx.describe(reports).tables["age"].select("n", "median").row(0) == (2, 60)


def test_ages_in_months_are_rejected():
    with pytest.raises(nx.InputError) as error:
        read_reports(age=list(range(20, 900, 40))).select(age="0-17")
    assert (error.value.code, error.value.message.values["age"]) == ("age_not_in_years", 140)


def test_letter_codes_that_resemble_booleans_stay_distinct():
    assert len(build_strata(read_reports(zone=["X", "Y", "X"]), ["zone"])) == 2
    assert len(build_strata(read_reports(smoker=["yes", "Y", "1"]), ["smoker"])) == 1


def test_sparse_bands_are_merged_within_infancy_childhood_and_adulthood():
    ages = [0.1] * 60 + [0.3] * 60 + [1.5] * 3 + [8.0] + [30.0] * 10 + [50.0] * 60 + [90.0] * 60
    strata = build_strata(read_reports(age=ages))
    expected = ["0 to <0.25", "0.25 to <2", "2-17", "18-84", "85+"]
    assert strata.diagnostics["age_bands"] == expected
    assert np.bincount(strata.codes).tolist() == [60, 63, 1, 70, 60]


def test_requested_bands_are_not_merged():
    strata = build_strata(read_reports(age=[0.5, 1, 17.9, 18, 70]), age_bands="1,18,65")
    assert get_labels(strata, "age") == ["0 to <1", "1-17", "1-17", "18-64", "65+"]
    unused = build_strata(read_reports(age=[1, 70]), "none", age_bands=[0, 18])
    assert (len(unused), get_warning_codes(unused)) == (1, ["age_bands_unused"])


def test_unparsed_values_are_a_stratum_or_unknown_with_a_warning():
    ages, sexes = ["40"] * 60 + ["neonate"] * 60 + ["abc"], ["F", "M"] * 60 + ["see notes"]
    strata = build_strata(reports := read_reports(age=ages, sex=sexes))
    assert get_labels(strata, "age")[59::30] == ["18+", "neonate", "neonate"]
    assert strata.labels.row(strata.codes[-1]) == (None, None)
    warnings = [message for message in strata.messages if message.severity == "warning"]
    assert [(item.values["name"], item.values["count"]) for item in warnings] == [
        ("age", 61),
        ("sex", 1),
    ]
    with pytest.raises(nx.InputError) as error:
        build_strata(reports, "age")
    assert error.value.code == "invalid_age"


def test_unusable_column_is_skipped_with_a_warning():
    strata = build_strata(read_reports(age=list(range(20, 900, 40)), sex=["F", "M"] * 11))
    assert (strata.labels.columns, list(strata.unadjusted)) == (["sex"], ["age"])
    assert get_warning_codes(strata) == ["stratum_attribute_skipped"]


def test_age_group_replaces_a_missing_age():
    reports = read_reports(age=[30.0] * 60 + [None] * 60, age_group=["Adult", "Neonate"] * 60)
    assert set(get_labels(build_strata(reports), "age")) == {"18+", None}
    reports = read_reports(age=[30.0] * 60 + [None] * 60, age_group=[None] * 60 + ["Neonate"] * 60)
    assert get_labels(build_strata(reports), "age")[59:61] == ["18+", "neonate"]
