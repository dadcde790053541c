import re

import polars as pl
import pytest

import noxsift as nx
from noxsift.vocabulary.drugs import lexicon
from noxsift.vocabulary.drugs.lexicon_builder import iter_brands
from noxsift.vocabulary.drugs.resolver import IngredientResolver, get_generic_name, resolve_query
from tests.input_checks import assert_input_error
from tests.sources.archives import list_reports, make_case, write_faers_archive


@pytest.mark.parametrize(
    ("name", "ingredients"),
    [
        ("ramipril 5 mg 1-0-0", "ramipril"),
        ("ramipril2,5mg ½-0-½", "ramipril"),
        ("metoprolol succinate er 47.5 mg tablets", "metoprolol"),
        ("lasix 40", "furosemide"),
        ("tricor   /00499301/", "fenofibrate"),
        ("unknownbrand (sertraline hcl)", "sertraline"),
        ("insulin glargine-yfgn 100 units/ml pen", "insulin glargine"),
        ("amlodipine/valsartan 5/160 mg", "amlodipine+valsartan"),
        ("diovan hct", "hydrochlorothiazide+valsartan"),
        ("hydrocodone-acetaminophen 5-325", "hydrocodone+paracetamol"),
        ("tylenol (acetaminophen, codeine)", "codeine+paracetamol"),
        ("tylenol 3", "codeine+paracetamol"),
        ("potassium chloride 20 meq", "potassium chloride"),
        ("magnesium sulfate heptahydrate", "magnesium sulfate"),
        ("lithium carbonate", "lithium"),
        ("dimethyl fumarate", "dimethyl fumarate"),
        ("isosorbide mononitrate", "isosorbide mononitrate"),
        ("zuclopenthixol", "zuclopenthixol"),
        # Near misses, additions that change a product, and blinded arms.
        ("ramiprol", ""),
        ("zocor pm", ""),
        ("ramipril plus", ""),
        ("blinded ramipril", ""),
        ("placebo (ramipril)", ""),
    ],
)
def test_name_resolves_to_ingredients(name, ingredients):
    assert "+".join(sorted(IngredientResolver().resolve(name))) == ingredients


def test_lexicon_maps_to_international_names():
    ingredients = {name for _, names in iter_brands() for name in names}
    assert {
        name
        for name in ingredients | {*lexicon.load_spellings().values()}
        if get_generic_name(name) != name
    } == set()


def map_cells(*cells, **options):
    rows = list_reports(pl.DataFrame({"drugs": cells}), **options).values()
    return [" | ".join(sorted(row["drugs"], key=str.lower)) for row in rows]


def test_free_text_is_mapped_with_the_tables_spellings():
    actual = map_cells("Ramipril 5 mg 1-0-0; Lasix 40 mg", "RAMIPRIL 10MG; Furosemide; Zorbex 2 mg")
    assert actual == ["Furosemide | Ramipril", "Furosemide | Ramipril | Zorbex"]


def test_spelling_is_never_part_of_a_word():
    assert map_cells("Ramipril/Hydrochlorothiazide") == ["Hydrochlorothiazide | Ramipril"]


def test_mapped_and_unknown_names_are_reported():
    reports = nx.read(pl.DataFrame({"drug": ["Lasix 40 mg", "Zorbex 2 mg", "ramipril"]}))
    values = {message.code: message.values for message in reports.messages}
    changes = ["Lasix 40 mg → furosemide", "Zorbex 2 mg → Zorbex"]
    assert values["drug_names_mapped"]["changes"] == changes
    assert values["drug_names_unmapped"]["unmapped"] == ["Zorbex"]


def test_brands_are_mapped_unless_names_are_only_cleaned():
    names = ["Humira", "Adalimumab", "Metoprolol tartrate", "Metoprolol", "Codeine/Paracetamol"]
    expected = [*names[:2], "Metoprolol", "Metoprolol", "Codeine | Paracetamol"]
    assert map_cells(*names, drug_names="cleaned") == expected
    assert map_cells(*names) == ["Adalimumab", *expected[1:]]
    assert map_cells(*names, drug_names="written") == names


def test_names_of_non_medicines_are_kept_as_written():
    names = ["ACME  TEA", "ACME TEA", "ACME GARLIC 500 MG", "Fizz bar", "Fizz bar + nuts"]
    assert map_cells(*names, "acme tea ", "ACME TEA") == [*names, "ACME TEA", "ACME TEA"]
    assert map_cells(*names, drug="acme  tea") == ["ACME  TEA"]


def test_arbitrary_labels_are_not_atc_codes(tmp_path):
    assert list(nx.read(pl.DataFrame({"drug": ["d01", "n08"]})).tree.ids) == ["d01", "n08"]
    (tmp_path / "tree.csv").write_text("child,parent\nN08,mine\nD01,mine\n")
    tree = nx.read(pl.DataFrame({"drug": ["D01", "N08"]}), tree=tmp_path / "tree.csv").tree
    assert list(tree.ids) == ["D01", "N08", "mine"]


def test_combinations_are_split_unless_unsplit():
    cells = ["Sinemet 25/100 mg", "Carbidopa + Levodopa", "Amlodipine/Valsartan; Levodopa"]
    actual = map_cells(*cells, unsplit="levodopa/carbidopa")
    assert actual == [*["levodopa/carbidopa"] * 2, "Amlodipine | Levodopa | Valsartan"]
    with assert_input_error("combination_product", ingredients=["Carbidopa", "Levodopa"]):
        map_cells(*cells, drug="sinemet 25/100 mg")
    with assert_input_error("unknown_combination_product", name="zorbex"):
        map_cells(*cells, unsplit="zorbex")
    rows = nx.read(pl.DataFrame({"drugs": cells})).drugs.filter(report=2).collect()
    assert sorted(rows["raw_code"].value_counts()["count"]) == [1, 2]


def test_dianas_dictionary(tmp_path):
    (path := tmp_path / "diana.csv").write_text(
        '"drugname";"Substance"\n"zorbex (x)";"warfarin;digoxin"\n"lasix";NA\n'
        '"ab-12";"heparin, trial"\n"insulin glargine";"insulin"\n'
    )
    with_ingredient_field = {"drugname": "LANTUS", "prod_ai": "INSULIN GLARGINE"}
    names = ["ZORBEX  ( X ).", "LASIX", "AB-12 5 MG", with_ingredient_field]
    archive = write_faers_archive(
        tmp_path, "20Q1", [make_case(n, drugs=[name]) for n, name in enumerate(names, 1)]
    )
    actual = [row["drugs"] for row in list_reports(archive, dictionary=path).values()]
    assert actual == [["digoxin", "warfarin"], ["furosemide"], ["heparin"], ["insulin glargine"]]


def test_dictionary_with_conflicting_entries_is_rejected(tmp_path):
    (path := tmp_path / "own.csv").write_text("raw_name,ingredient\nx,a\ny,a\nX,b\n")
    with assert_input_error("conflicting_dictionary_entries", r"own\.csv, row 4"):
        map_cells("x", dictionary=path)


def test_ingredient_field_of_later_quarters_applies_to_earlier_ones(tmp_path):
    with_ingredient_field = [("ZORBEX", "DIGOXIN"), ("TWOFACE", "DIGOXIN"), ("TWOFACE", "HEPARIN")]
    rows = [{"drugname": name, "prod_ai": field} for name, field in with_ingredient_field]
    write_faers_archive(tmp_path, "20Q1", [make_case(1, drugs=rows)])
    write_faers_archive(tmp_path, "10Q1", [make_case(2, isr=2, drugs=["Zorbex 5 mg", "TWOFACE"])])
    assert list_reports(tmp_path)["2"]["drugs"] == ["TWOFACE", "digoxin"]


def test_ingredients_join_their_classes_in_any_spelling(tmp_path):
    archive = write_faers_archive(
        tmp_path, "20Q1", [make_case(1, drugs=["TYLENOL"]), make_case(2, drugs=["SPIRIVA"])]
    )
    files = {
        "atc": "code,name\nN02BE01,paracetamol\nR03BB04,tiotropium bromide\n",
        "tree": "child,parent\nAcetaminophen,N02\nTiotropium,R03\n",
        "drug_groups": "drug,group\nTylenol,N02\ntiotropium bromide,R03\n",
    }
    for option, content in files.items():
        (tmp_path / "file.csv").write_text(content)
        reports = nx.read(archive, **{option: tmp_path / "file.csv"})
        assert [list(list_reports(reports, drug=node)) for node in ("N02", "R03")] == [["1"], ["2"]]
    assert list(list_reports(archive, drug="acetaminophen")) == ["1"]


@pytest.mark.parametrize(
    "names",
    [
        ["Ozempic", "Wegovy 2.4 mg pen", "Semaglutid", "semaglutida", "SEMAGLUTIDE"],
        ["Bydureon BCise", "Byetta", "Exenatide"],
        ["Losartan (potassium) 50 mg", "losartán potásico", "Losartan-Kalium", "Cozaar"],
        ["Metoprololsuccinat 47,5mg 1-0-1", "Metoprolol (succinate)", "tartrate de métoprolol"],
        ["Valproinsäure", "acide valproïque", "ácido valproico", "valproate de sodium", "Depakote"],
        ["Kaliumchlorid", "chlorure de potassium", "cloruro de potasio", "Klor-Con 10"],
        ["Zopiclon-ratiopharm 3,75 mg z.N.", "zopiclona", "Zopiclone 1A Pharma 4x1"],
        ["espironolactona", "Spironolacton HEXAL Tabletten", "spironolactone comprimé sécable"],
        ["Folsäure", "Folsaeure", "acide folique"],
        ["Mekinist", "trametinib dimethyl sulfoxide", "Trametinib"],
        ["Iodine 131", "I-131", "iodine (131I)"],
        ["Avonex", "Interferon beta-1a", "Interferon (beta-1a)"],
        ["Omeprazole (for naproxen)", "Omeprazole (stopped)", "Omeprazole (magnesium)"],
        ["Ceftriaxone (sodium chloride)", "Ceftriaxone in dextrose", "Ceftriaxone (sugar free)"],
    ],
)
def test_names_of_one_drug_share_its_ingredient(names):
    (ingredients,) = {resolve_query(name) for name in names}
    assert len(ingredients) == 1


@pytest.mark.parametrize(
    "names",
    [
        ["Iodine", "Iodine 131", "Iodine 123", "Iodine (125I)"],
        ["gallium citrate", "gallium (67Ga) citrate", "gallium (68Ga) citrate"],
        ["Interferon beta-1a", "Interferon beta-1b", "Interferon (gamma)", "Interferon alfa-2b"],
        ["Epoetin alfa", "Epoetin beta", "Darbepoetin alfa"],
        ["Botulinum toxin type A", "Botulinum toxin (type B)"],
        ["Comirnaty", "Spikevax", "COVID-19 vaccine", "COVID-19 vaccine Janssen"],
        ["COVID-19 vaccine (AstraZeneca)", "COVID-19 vaccine (Janssen)", "COVID-19 vaccine"],
        ["Prevnar 13", "Prevnar 20", "Pneumovax 23"],
        ["Vitamin K", "Vitamin K1", "Vitamin K2", "Vitamin D2", "Vitamin D3"],
        ["Folsäure", "Folinsäure", "fenofibrate", "fenofibric acid"],
        ["Trastuzumab", "Trastuzumab emtansine", "Trastuzumab deruxtecan"],
        ["glycerol", "glycerol phenylbutyrate", "magnesium citrate", "magnesium sulfate"],
        ["Zorbex", "Zorbex D", "Zorbex plus", "Zorbex 101", "Zorbex 102"],
    ],
)
def test_distinct_drugs_stay_distinct(names):
    drugs = map_cells(*([name] for name in names), drug_names="ingredients")
    assert len(set(drugs)) == len(names)
    assert not [drug for drug in drugs if "|" in drug]


@pytest.mark.parametrize(
    ("name", "ingredients"),
    [
        ("Paracetamol (+ codeine)", "codeine+paracetamol"),
        ("Paracetamol (with codeine)", "codeine+paracetamol"),
        ("Soliqua 100/33", "insulin glargine+lixisenatide"),
        ("Synjardy XR", "empagliflozin+metformin"),
        ("Amoxicillin/Clavulansäure", "amoxicillin+clavulanic acid"),
        ("vitamin D calcium", "calcium+vitamin d"),
        ("losartan + potassium", "losartan+potassium"),
        ("Humalog insulin", "insulin lispro"),
        ("Ramipril plus (hydrochlorothiazide)", ""),
        ("Vitamin D (ergocalciferol)", "ergocalciferol"),
        ("Rocephin (sodium chloride)", "ceftriaxone"),
        ("emtricitabine and tenofovir disoproxil fumarate", "emtricitabine+tenofovir disoproxil"),
        ("Lomotil (loperamide)", ""),
        ("Zorbex (potassium)", ""),
        ("Zorbex (for naproxen)", ""),
        ("Valsartan-comp", ""),
        ("Tylenol allergy", ""),
        ("Neosporin", ""),
        ("Opioids", ""),
        ("Semaglutde", ""),
        ("Ozempik", ""),
        ("Lisino", ""),
        ("Today", ""),
    ],
)
def test_name_has_all_its_ingredients_or_none(name, ingredients):
    assert "+".join(sorted(resolve_query(name))) == ingredients


def test_lexicon_has_no_page_title_or_class():
    products = lexicon.load_lexicon().products
    ingredients = {name for names in products.values() for name in names}
    assert not [name for name in ingredients if re.match(r"\w+:", name)]
    assert not [name for name in ingredients if name.endswith(("agents", "inhibitors", "agonists"))]


def test_ingredient_field_loses_salts_and_placeholders(tmp_path):
    fields = {
        "MEKINIST": "TRAMETINIB DIMETHYL SULFOXIDE",
        "LOTEMAX": "LOTEPREDNOL ETABONATE",
        "NEW": "ZORBETINIB DIMESYLATE TRIHYDRATE",
        "LASIX": "UNSPECIFIED INGREDIENT",
        "Q10": "DIETARY SUPPLEMENT\\UBIDECARENONE",
    }
    rows = [{"drugname": name, "prod_ai": field} for name, field in fields.items()]
    archive = write_faers_archive(tmp_path, "20Q1", [make_case(1, drugs=rows)])
    expected = ["furosemide", "loteprednol", "trametinib", "ubidecarenone", "zorbetinib"]
    assert list_reports(archive)["1"]["drugs"] == expected


def test_own_entry_beats_ingredient_field_which_beats_diana(tmp_path):
    (diana := tmp_path / "diana.csv").write_text(
        "drugname;Substance\ntecfidera;fumaric acid\ndimethyl fumarate;fumaric acid\n"
        "valstar;valsartan\nlasix;torasemide\n"
    )
    (own := tmp_path / "own.csv").write_text("raw_name,ingredient\nValstar,mine\n")
    fields = {"TECFIDERA": "DIMETHYL FUMARATE", "VALSTAR": "VALRUBICIN"}
    drugs = [{"drugname": name, "prod_ai": field} for name, field in fields.items()]
    drugs += ["Tecfidera 240 mg", "DIMETHYL FUMARATE", "LASIX"]
    cases = [make_case(number, drugs=[drug]) for number, drug in enumerate(drugs, 1)]
    archive, store = write_faers_archive(tmp_path, "20Q1", cases), tmp_path / "store"
    nx.ingest(archive, out=store, dictionary=[own, diana])
    expected = ["dimethyl fumarate", "mine", "dimethyl fumarate", "dimethyl fumarate", "torasemide"]
    for reports in (nx.read(archive, dictionary=[own, diana]), nx.read(store)):
        assert [row["drugs"][0] for row in list_reports(reports).values()] == expected


def test_doses_are_removed_from_names_in_other_scripts():
    others = [f"Дигоксин{number}" for number in range(20)]
    actual = map_cells("Варфарин 5 мг", "Варфарин 2,5 мг", "Варфарин", *others)
    assert actual == [*["Варфарин"] * 3, *others]


@pytest.mark.parametrize(
    "names",
    [
        ["N02BE01", "B01AA03", "C10"],
        ["FLU3", "MMR", "HEP", "DTAP", "HIB", "IPV", "BCG", "HPV4", "COVID19", "TD"],
        ["Apples", "Apple", "Cayenne", "Vinegar", "Milk", "Eggs", "Peanuts", "Bread"],
        ["drug_1", "drug_2", "A", "B", "Alpha", "Today", "Zorbex tablets", "Zorbex"],
    ],
)
def test_table_of_other_things_is_unchanged(names):
    assert map_cells(*names) == names


def test_hierarchy_and_groups_keep_the_names_that_they_tell_apart(tmp_path):
    table = pl.DataFrame({"drug": ["Humira", "Amjevita", "Lasix", "Tylenol", "Acetaminophen"]})
    files = {
        "drug_groups": "drug,group\nHumira,first\nAmjevita,second\nAcetaminophen,third\n",
        "tree": "child,parent\nHumira,first\nAmjevita,second\nAcetaminophen,third\n",
    }
    for option, content in files.items():
        (tmp_path / "file.csv").write_text(content)
        reports = nx.read(table, **{option: tmp_path / "file.csv"})
        counts = [len(list_reports(reports, drug=name)) for name in ("first", "second", "third")]
        assert counts == [1, 1, 2]
        assert "drug_names_kept" in {message.code for message in reports.messages}
