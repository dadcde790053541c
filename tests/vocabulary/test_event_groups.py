import polars as pl
import pytest

import noxsift as nx
from tests.input_checks import assert_input_error
from tests.result_checks import get_message_codes
from tests.sources.archives import list_reports

TERMS = ["RENAL FAILURE ACUTE", "Acute kidney injury", "Anuria", "Oedema", "Rash", "Own term"]
REPORTS = pl.DataFrame({"drug": "a", "event": TERMS})


@pytest.fixture
def meddra(tmp_path):
    """The layout of a release, with fictitious codes and classes."""
    names = {1: "Acute kidney injury", 2: "Anuria", 3: "Oedema", 4: "Rash"}
    paths = [(1, "Failures", "Renal", "Y"), (2, "Failures", "Renal", "Y")]
    paths += [
        (3, "Swellings", "General", "Y"),
        (3, "Fluids", "Renal", "N"),
        (4, "Rashes", "Skin", "Y"),
    ]
    members = [(20, 21, 0, 0, "A"), (21, 1, 4, 2, "A"), (21, 3, 4, 1, "A"), (20, 2, 4, 2, "A")]
    members += [(20, 4, 4, 2, "I"), (21, 9, 5, 2, "A")]
    files = {
        "pt": [f"{code}${name}$$0$$$$$$$" for code, name in names.items()],
        "llt": [f"{code}${name}${code}$$$$$$$Y$" for code, name in names.items()]
        + ["9$Renal failure acute$1$$$$$$$Y$"],
        "mdhier": [f"{n}$0$0$0${names[n]}${hlt}${hlt}${soc}$X$$0${y}" for n, hlt, soc, y in paths],
        "smq_list": ["20$Kidneys (SMQ)$1$d$s$$27.0$A$N", "21$Inner (SMQ)$2$d$s$$27.0$A$A or B"],
        "smq_content": [f"{q}${t}${level}${s}$A$0${on}$1$1" for q, t, level, s, on in members],
    }
    (directory := tmp_path / "release" / "MedAscii").mkdir(parents=True)
    for name, lines in files.items():
        (directory / f"{name}.asc").write_text("".join(f"{line}$\r\n" for line in lines))
    return directory.parent


@pytest.mark.parametrize(
    ("options", "cases"),
    [
        ({"event": "acute kidney injury"}, "12"),
        ({"event": "Renal failure acute"}, "12"),
        ({"event_group": "kidneys"}, "123"),
        ({"event_group": "Kidneys (SMQ)", "scope": "broad"}, "1234"),
        ({"event_group": "Renal"}, "123"),
        ({"event_group": "Renal", "scope": "broad"}, "1234"),
        ({"event_group": "hlt:Fluids", "event": "Rash"}, "45"),
    ],
)
def test_meddra_terms_and_groups_select_cases(meddra, options, cases):
    assert "".join(list_reports(REPORTS, event_groups=meddra, **options)) == cases


def test_level_counts_a_report_once_and_keeps_unknown_terms(meddra):
    table = pl.DataFrame({"drug": "a", "events": ["Anuria;Acute kidney injury;Oedema", "Own term"]})
    names, matrix = nx.read(table, event_groups=meddra).build_event_matrix("soc")
    assert names == ["General", "Own term", "Renal"]
    assert matrix.toarray().astype(int).tolist() == [[1, 0, 1], [0, 1, 0]]


def test_unapplied_smq_algorithm_is_reported(meddra):
    result = nx.cases(REPORTS, event_groups=meddra, event_group="inner", scope="broad")
    assert "smq_algorithm_not_applied" in get_message_codes(result)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("kidney.txt", "anuria\n\nOedema\nPain, acute\n"),
        ("kidney.csv", "Anuria\nOedema\n"),
        ("kidney.csv", "PT,code\nAnuria,1\nOedema,2\n"),
        ("x.csv", "group,term\nSkin,Rash\nKidney,Anuria\n,Oedema\n"),
        ("x.csv", "FMQ,PT,FMQCAT\nKidney,Anuria,Narrow\nKidney,Oedema,Narrow\nKidney,Rash,Broad\n"),
    ],
)
def test_group_file_layouts(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert list(list_reports(REPORTS, event_groups=tmp_path / name, event_group="kidney")) == [
        "3",
        "4",
    ]


def test_unrecognized_column_that_may_hold_groups_is_rejected(tmp_path):
    (tmp_path / "x.csv").write_text("kind,pt\nSkin,Rash\nKidney,Anuria\nKidney,Oedema\n")
    with assert_input_error("missing_column", role="group"):
        nx.read(REPORTS, event_groups=tmp_path / "x.csv")


def test_fdas_medical_queries(shared):
    path = shared / "data/vocab/fda_medical_queries.csv"
    query = pl.read_csv(path, encoding="utf8-lossy").filter(FMQ="Acute Kidney Injury")
    reports = nx.read(pl.DataFrame({"drug": "a", "event": query["PT"]}), event_groups=path)
    groups = nx.find(reports, "acute kidney injury").table.filter(kind="group")
    narrow = query.filter(FMQCAT="Narrow").height
    assert dict(groups.select("label", "reports").rows()) == {
        "narrow": narrow,
        "broad": query.height,
    }


def find_rename_warnings(reports_by_year, event, **options):
    """`reports_by_year(year)` lists a drug and an event for each of that year's reports."""
    rows = [(f"{year}-02-01", *row) for year in range(2010, 2020) for row in reports_by_year(year)]
    table = pl.DataFrame(rows, ["date", "drug", "event"], orient="row")
    return nx.cases(table, event=event, **options).find_messages("term_discontinuity")


def test_a_renamed_term_is_reported_with_its_other_name(meddra):
    def list_year(year):
        events = [TERMS[year >= 2015]] * 10 + ["Rash"] * 10 + ["Anuria"] * (year == 2012)
        return [("a", event) for event in events]

    old, new = map(repr, TERMS[:2])
    for term, expected in [
        (TERMS[0], f"{old} stops after 2014q1 when {new} starts"),
        (TERMS[1], f"{new} starts in 2015q1 when {old} stops"),
    ]:
        assert find_rename_warnings(list_year, term)[0].values["replacements"] == [expected]
    assert not find_rename_warnings(list_year, ["Rash", "Anuria"])
    assert not find_rename_warnings(list_year, TERMS[:2])
    assert not find_rename_warnings(list_year, TERMS[0], event_groups=meddra)


@pytest.mark.parametrize(
    "earlier_reports",
    [[], [("b", "Oedema")] * 10, [("a", "Oedema")] * 60],
    ids=["no term stops", "a term of another drug stops", "a far more frequent term stops"],
)
def test_a_new_reaction_is_not_taken_for_a_renamed_term(earlier_reports):
    def list_year(year):
        return [("c", "Rash")] * 200 + ([("a", "Anuria")] * 10 if year >= 2015 else earlier_reports)

    assert not find_rename_warnings(list_year, "Anuria")


def test_terms_renamed_together_are_told_apart_by_their_drugs():
    def list_year(year):
        kidney, skin = ("Anuria", "Rash") if year >= 2015 else ("No urine", "Eruption")
        return [("a", kidney), ("b", skin), ("c", "Oedema")] * 10

    (warning,) = find_rename_warnings(list_year, "Rash")
    assert warning.values["replacements"] == ["'Rash' starts in 2015q1 when 'Eruption' stops"]


def test_list_matches_curly_apostrophes_and_reports_absent_terms(tmp_path):
    (tmp_path / "gut.txt").write_text("Crohn’s disease\nColitiss\n", encoding="utf-8")
    table = pl.DataFrame({"drug": "a", "event": ["Crohn's disease", "Colitis"]})
    result = nx.cases(table, event_groups=tmp_path / "gut.txt", event_group="gut")
    assert result.table.height == 1
    assert result.find_messages("group_terms_absent")[0].values["absent"] == ["colitiss"]


def test_renamed_and_unknown_terms_are_reported(meddra):
    messages = nx.read(REPORTS, event_groups=meddra).messages
    values = {message.code: message.values for message in messages}
    assert values["terms_renamed"]["changes"] == ["RENAL FAILURE ACUTE → Acute kidney injury"]
    assert values["terms_not_in_meddra"]["unknown"] == ["Own term"]


def test_truncated_meddra_line_is_rejected(meddra):
    (meddra / "MedAscii" / "llt.asc").write_text("1$Anuria$2$\n\n2$Rash\n")
    with assert_input_error("invalid_meddra_line", name="llt.asc", line_number=3):
        nx.read(REPORTS, event_groups=meddra)
