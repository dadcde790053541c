import polars as pl
import pytest
import xlsxwriter

import noxsift as nx
from noxsift.analyses.regression.drugs import select_drugs
from noxsift.analyses.regression.settings import RegressionSettings
from noxsift.vocabulary.drugs.routes import Route, parse_route, select_codes
from tests.analyses.cocktails.helpers import expand_counts

CODES = {
    "ibuprofen": "C01EB16 G02CC01 M01AE01 M02AA13 R02AX02",
    "naproxen": "M01AE02",
    "celecoxib": "L01XX33 M01AH01",
    "fentanyl": "N01AH01 N02AB03",
    "acetylsalicylic acid": "A01AD05 B01AC06 N02BA01",
    "warfarin": "B01AA03",
    "paracetamol": "N02BE01",
    "prednisolone": "D07AA03 H02AB06 S02BA03",
    "dexamethasone": "D07AB19 H02AB02 S02BA06",
    "methylprednisolone": "D07AA01 H02AB04",
    "metformin": "A10BA02",
    "combinations": "A01AA30 B01AC30",
}


@pytest.fixture(scope="module")
def atc(tmp_path_factory):
    path = tmp_path_factory.mktemp("atc") / "atc.csv"
    rows = [(code, name) for name, codes in CODES.items() for code in codes.split()]
    pl.DataFrame(rows, ["atc_code", "atc_name"], orient="row").write_csv(path)
    return path


@pytest.fixture(scope="module")
def reports(atc):
    rows = [
        (1, "Ibuprofen", "Oral"),
        (2, "ibuprofen", "Topical"),
        (3, "ibuprofen", None),
        (4, "ibuprofen", "061"),
        (4, "celecoxib", None),
        (5, "ibuprofen", "topical"),
        (5, "ibuprofen", "048"),
        (6, "fentanyl", "Transdermal"),
        (7, "naproxen", "Topical"),
        (8, "combinations", "Unknown"),
    ]
    table = pl.DataFrame(rows, ["id", "drug", "Route of administration"], orient="row")
    return nx.read(table.with_columns(event=pl.lit("Ulcer")), atc=atc)


@pytest.mark.parametrize(
    ("drug", "expected"),
    [
        ("M01A", "1345"),
        ("NSAIDs", "1345"),
        ("M01AE", "135"),
        ("M02", "2345"),
        ("R02", "3"),
        ("ibuprofen", "12345"),
        ("N02A", "6"),
        ("B01", ""),
    ],
)
def test_a_class_holds_every_ingredient_that_the_route_allows(reports, drug, expected):
    assert nx.cases(reports, drug=drug).table["report_id"].to_list() == list(expected)
    assert reports.select(exclude_drug=drug).n_reports == 8 - len(expected)
    name = reports.tree.ids[reports.tree.require_node(drug)]
    assert nx.find(reports, drug).table.filter(name=name)["reports"].item() == len(expected)


def test_a_route_on_one_row_does_not_apply_to_another_drug(atc):
    table = pl.DataFrame({"id": 1, "drug": ["ibuprofen", "naproxen"], "route": ["topical", None]})
    reports = nx.read(table, atc=atc, where="route=topical")
    assert nx.cases(reports, drug="M01AE").table.height == 1


@pytest.fixture(scope="module")
def ulcer_reports(atc):
    cells = [
        (["ibuprofen"], 100, 30, "oral"),
        (["ibuprofen"], 200, 2, "topical"),
        (["celecoxib"], 50, 15, None),
        (["metformin"], 1000, 10, "oral"),
    ]
    return nx.read(expand_counts(cells).rename({"ward": "route"}), atc=atc)


@pytest.mark.parametrize("options", [{"drug": "M01A"}, {"drug_level": 3}], ids=str)
def test_screen_counts_a_class_by_route(ulcer_reports, options):
    rows = nx.screen(ulcer_reports, **options).table.filter(drug="M01A")
    assert rows.select("n_cases", "n_exposed").rows() == [(45, 150)]


def test_a_class_is_split_into_its_own_subclasses_only(ulcer_reports):
    table = nx.screen(ulcer_reports, drug="M01A", drug_level=4).table
    assert set(table["drug"]) == {"M01AE", "M01AH"}


def test_regression_predictors_follow_the_route(ulcer_reports):
    def count_exposures(**options):
        _, drugs = select_drugs(ulcer_reports, RegressionSettings(**options))
        ids = [ulcer_reports.tree.ids[node] for node in drugs.nodes]
        return dict(zip(ids, drugs.exposures.sum(axis=0).tolist(), strict=True))

    assert count_exposures(drug="M01A") == {"M01A": 150, "metformin": 1000, "ibuprofen": 200}
    assert count_exposures(drug_level="3") == {"A10B": 1000, "M02A": 200, "M01A": 150}


def test_one_substance_never_fills_two_members(atc):
    cells = [
        (["aspirin"], 100, 10),
        (["aspirin", "Aspirin 100 mg"], 20, 2),
        (["aspirin", "paracetamol"], 30, 6),
        (["warfarin", "paracetamol"], 40, 8),
        (["paracetamol"], 50, 1),
        (["metformin"], 500, 5),
    ]
    reports = nx.read(expand_counts(cells), atc=atc)
    row = nx.score(reports, cocktail="B01+N02").table.row(0, named=True)
    assert (row["n_exposed"], row["n_cases"]) == (70, 14)
    assert nx.cases(reports, cocktail="B01+N02").table.height == 14
    patterns = nx.interaction(reports, cocktail="B01+N02").tables["patterns"]
    expected_counts = {"00": 500, "10": 120, "01": 50, "11": 70}
    assert dict(patterns.select("pattern", "n_exposed").rows()) == expected_counts
    equivalent = [(["a"], 120, 12), (["a", "b"], 70, 14), (["b"], 50, 1), (["c"], 500, 5)]
    expected = nx.score(expand_counts(equivalent), cocktail="a+b").table["omega"].item()
    assert row["omega"] == pytest.approx(expected)
    with pytest.raises(nx.InputError, check=lambda error: error.code == "overlapping_members"):
        nx.score(reports, cocktail="aspirin+B01")


def test_an_incidental_class_is_no_finding(atc):
    # The ear drops' class would score best, since it lacks the corticosteroid with fewest cases.
    cells = [
        (["prednisolone"], 300, 40),
        (["dexamethasone"], 300, 40),
        (["methylprednisolone"], 100, 2),
        (["metformin"], 5000, 50),
    ]
    reports = nx.read(expand_counts(cells), atc=atc)
    assert nx.cocktails(reports, all=True, top=1).table["cocktail"].item().startswith("S")
    assert nx.cocktails(reports, permutations=0).table["cocktail"].to_list() == ["H02AB"]
    rows = nx.screen(reports, drug_level=3).table
    assert set(rows.filter(pl.col("drug_name").str.contains("usual use"))["drug"]) == {
        "D07A",
        "S02B",
    }
    assert nx.score(reports, drug="S02").find_messages("incidental_class")


def test_who_workbook_is_read_and_daily_doses_choose_the_main_code(tmp_path):
    rows = [
        ("ATC code", "ATC level name", "DDD", "Unit", "Adm.R", "Comment"),
        ("N02A", "OPIOIDS"),
        ("N01AH01", "fentanyl"),
        ("N02AB03", "fentanyl", 1.2, "mg", "TD"),
        ("N02AB03", "fentanyl", 0.6, "mg", "SL"),
    ]
    with xlsxwriter.Workbook(path := tmp_path / "index.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
    tree = nx.read(pl.DataFrame({"drug": ["fentanyl"]}), atc=path).tree
    assert tree.ids[tree.parent[tree.require_node("fentanyl")]] == "N02AB"
    assert tree.names[tree.require_node("N02A")] == "OPIOIDS"


@pytest.mark.parametrize(
    ("route", "texts"),
    [
        (Route.ORAL, "ORAL;p.o.;048;48;48.0;Sublingual;Feeding tube;voie orale;経口"),
        (Route.PARENTERAL, "Intravenous (not otherwise specified);Sub-cutaneous;subkutan;IM;058"),
        (Route.CUTANEOUS, "Topical;Cutaneous;Transdermal;003;061;062"),
        (Route.OPHTHALMIC, "Ophthalmic;ophtalmic;Intravitreal;Sunconjunctival;047"),
        (Route.AURICULAR, "Auricular (otic);001"),
        (Route.NASAL, "Intra-nasal;045"),
        (Route.INHALED, "RESPIRATORY (INHALATION);055"),
        (Route.VAGINAL, "Intra-uterine;067"),
        (Route.UNKNOWN, ";Unknown;Other;050;065;Transplacental;Intra-amniotic;oral, topical;0"),
    ],
)
def test_routes_are_parsed(route, texts):
    assert set(map(parse_route, texts.split(";"))) == {route}


@pytest.mark.parametrize(
    ("codes", "route", "expected"),
    [
        ("C07AA06 S01ED01", Route.OPHTHALMIC, "S01ED01"),
        ("C02AC01 S01EA04", Route.CUTANEOUS, "C02AC01"),
        ("D11AH01 L04AD02", Route.ORAL, "L04AD02"),
        ("D11AH05", Route.PARENTERAL, "D11AH05"),
        ("D10AD04 D10BA01", Route.ORAL, "D10BA01"),
        ("C01BB01 D04AB01 N01BB02", Route.CUTANEOUS, "D04AB01 N01BB02"),
        ("A07AA09 J01XA01", Route.PARENTERAL, "J01XA01"),
        ("J01GB01 S01AA12", Route.INHALED, "J01GB01"),
    ],
)
def test_a_route_selects_codes(codes, route, expected):
    assert select_codes(codes.split(), route) == expected.split()
