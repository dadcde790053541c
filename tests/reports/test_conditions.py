"""Conditions, and option values whose signs and operators must not be discarded."""

import polars as pl
import pytest
import xlsxwriter

import noxsift as nx

PATIENTS = pl.DataFrame(
    {
        "id": [1, 2, 3, 4, 5, 6],
        "drug": ["warfarin", "aspirin"] * 3,
        "event": ["Rash", "Rash", "Fall", "Fall", "Rash", "Fall"],
        "role": ["suspect"] * 6,
        "age": ["17", "18", "65", "65.5", "999", None],
        "sex": ["F", "M", "F", "M", None, "F"],
        "reporter": ["LW", "MD", "lawyer", "CN", None, "PH"],
        "country": ["UK", "US", "DE", "US", None, "US"],
        "date": ["2012-12-31", "2013-01-01", "2013-12-31", "2014-01-01", None, "2013-05-05"],
        "visit": [20121231, 20130101, 20131231, 20140101, None, 20130505],
        "review": ["31/12/2012", "01/01/2013", "31/12/2013", "01/01/2014", None, "05/05/2013"],
        "period": ["2012q4", "2013q1", "2013q4", "2014q1", None, "2013q2"],
        "change": ["-1", "1", "1.0", "10", "2", None],
        "dose": pl.Series([0.1, 0.2, 0.1, 0.3, None, 0.3], dtype=pl.Float32),
        "site": ["007", "7", "07", "7", "7", "7"],
        "subtype": ["HER2+", "HER2-", "HER2+", "HER2", None, "HER2-"],
        "band": ["<18", "18-64", ">=65", ">=65", "a=b and c=d", None],
        "zone": ["X", "Y", "X", "Y", "X", "Y"],
        "ER+": ["yes", "no", "no", "no", "no", None],
        "ER-": ["no", "yes", "yes", "no", "no", None],
        "age>65": ["no", "no", "no", "yes", "no", "no"],
        "dose_mg": list("aaabbb"),
        "dose mg": list("bbbaaa"),
    }
)


def select_ids(**options):
    return "".join(nx.cases(PATIENTS, **options).table["report_id"])


@pytest.mark.parametrize(
    ("conditions", "expected_ids"),
    [
        ("reporter!=lawyer", "2456"),
        ("reporter != professional", "1345"),
        (["reporter!=lawyer", "reporter!=consumer"], "256"),
        (["reporter!=lawyer", "reporter!=unknown"], "246"),
        (["reporter=lawyer", "Reporter=consumer"], "134"),
        ("reporter!=other professional", "123456"),
        ("country!=France", "123456"),
        ("age>=65", "34"),
        ("age>65", "4"),
        ("age<=65", "123"),
        ("age<65", "12"),
        ("age=65.0", "3"),
        ("age!=65", "124"),
        ("age=unknown", "56"),
        (["age>=18", "age<65"], "2"),
        (["age>17", "age>18"], "34"),
        (["age=17", "age=65", "age>17"], "3"),
        ("change=-1", "1"),
        ("change=1", "23"),
        ("change>=2", "45"),
        ("dose<=0.1", "13"),
        ("site=007", "1"),
        *[
            (f"{column}{comparison}", expected_ids)
            for column in ("date", "visit", "review", "period")
            for comparison, expected_ids in [
                (">2013", "4"),
                (">=2013", "2346"),
                ("<2013", "1"),
                ("<=2013q2", "126"),
                ("=2013", "236"),
                ("!=2013", "14"),
            ]
        ],
        ("subtype=her2+", "13"),
        ("subtype=HER2-", "26"),
        ("band=<18", "1"),
        ("band=>=65", "34"),
        ("band=a=b and c=d", "5"),
        ("zone=X", "135"),
        ("er+=yes", "1"),
        ("er-=yes", "23"),
        (["ER+=no", "ER-=no"], "45"),
        ("ER+!=yes", "23456"),
        ("age>65=yes", "4"),
        ("dose mg=a", "456"),
    ],
)
def test_condition_selects_expected_reports(conditions, expected_ids):
    assert select_ids(where=conditions) == expected_ids


@pytest.mark.parametrize(
    "condition",
    [
        *["age==65", "age=>65", "age=<65", "age<>65", "age~65", "age~=65", "age! =65", "age"],
        *["age>=", ">=65", "sex=", "=", "", "age>old", "age>nan", "age>1,5", "18<age<65"],
        *["age>=18 and age<65", "sex=F and age=65", "sex!=F or M", "sex==F", "!sex=F"],
        *["reporter>lawyer", "subtype<HER2", "band>18", "ER+>0", "date>soon", "date>2013-W05"],
        *["reporter!=lawer", "reporter=!lawyer", "er=yes", "DoseMg=a", "country=!"],
    ],
)
def test_invalid_condition_is_rejected(condition):
    with pytest.raises(nx.InputError):
        select_ids(where=condition)


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("sex", ["!male", "female,", ["female", "!male"]]),
        ("reporter", ["!lawyer", "-lawyer", "-1", "!professional", ["MD", "!lawyer"]]),
        ("country", ["!UK", "-UK", "!", "!unknown", "US,!DE", "US,Atlantis"]),
        ("age", [">65", "-5", "+65", "65-", "5+6", "6+5", "6 5"]),
        ("role", ["-suspect", "!suspect", "-1"]),
        ("from_", [">2013", "2013-W05"]),
        ("columns", ["-date", "!date", "er", "DoseMg"]),
        ("drug", ["!warfarin", "-warfarin"]),
        ("exclude_drug", ["!warfarin", "-warfarin"]),
        ("event", ["!Rash", "-Rash"]),
        ("drug_column", ["!drug", "-drug", "drug-"]),
        ("id_column", ["!id"]),
        ("unsplit", ["!levodopa/carbidopa"]),
    ],
)
def test_operator_in_option_value_is_rejected(option, values):
    for value in values:
        with pytest.raises(nx.InputError):
            select_ids(**{option: value})


@pytest.mark.parametrize("name", ["age>6", "-age", "!sex", "year>", "er", "!gender"])
def test_operator_in_stratum_or_covariate_is_rejected(name):
    for analyze, parameter in ((nx.screen, "strata"), (nx.regress, "covariates")):
        with pytest.raises(nx.InputError) as error:
            analyze(PATIENTS, event="Rash", **{parameter: name})
        assert error.value.code == "unknown_column"


def test_column_options_distinguish_signs():
    assert nx.cases(PATIENTS, columns="er-").table.columns[-1] == "ER-"
    assert nx.read(PATIENTS, event_column="er+").terms.names == ["ER+"]


def test_signed_codes_in_data_are_not_their_absolute_value():
    table = pl.DataFrame({"drug": ["a", "b"], "reporter": ["1", "-1"]})
    assert nx.read(table, reporter="physician").n_reports == 1
    with pytest.raises(nx.InputError, match="'-1'"):
        nx.read(table.rename({"reporter": "role"}))


def test_exact_sheet_name_takes_precedence(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "reports.xlsx") as workbook:
        workbook.add_worksheet("Data").write_column(0, 0, ["drug", "a"])
        workbook.add_worksheet("Data.").write_column(0, 0, ["drug", "a", "b"])
    assert nx.read(tmp_path / "reports.xlsx", sheet="Data.").n_reports == 2


def test_measure_with_sign_is_rejected():
    scores = pl.DataFrame({"drug": ["a", "b"], "event": "x", "score": [1, 2], "label": [0, 1]})
    with pytest.raises(
        nx.InputError,
    ) as error:
        nx.evaluate(scores, controls=scores, measure="-score")
    assert (error.value.code, error.value.parameter) == ("unknown_column", "measure")


def test_records_rejects_iso_week():
    with pytest.raises(nx.InputError, match="2015-W05"):
        nx.records("unused", drug="a", event="x", to="2015-W05")


def test_conflicting_column_assignments_are_rejected():
    atlas = pl.DataFrame({"a": [1], "b": [2]})
    anchors = pl.DataFrame({"drug": ["a"], "icd10": ["I10"]})
    with pytest.raises(nx.InputError) as error:
        nx.genetics.classify(atlas, anchors, column=["adr_beta=a", "adr_beta=b"])
    assert error.value.code == "conflicting_column_overrides"
