import gzip
import shutil

import polars as pl
import pytest
import xlsxwriter

import noxsift as nx
from tests.input_checks import assert_input_error

DRUGS, EVENTS = ["paracetamol", "warfarin", "digoxin"], ["Haemorrhage", "Rash"]
REPORTS = pl.DataFrame({"drugs": [DRUGS] * 4, "events": [EVENTS] * 4})
LABELLED = {"paracetamol": [False, True], "warfarin": [True, False], "digoxin": [None, None]}


def read_marks(column, data=REPORTS, **options):
    table = nx.screen(data, keep_duplicates=True, **options).table.sort("event")
    return dict(table.group_by("drug").agg(column).rows())


def write_files(directory, files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        data = text.encode()
        (directory / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return directory


def format_sider(*rows):
    return "".join(
        f"{label}CID10000000{i}\tCID00000000{i}\tC1\t{rest}\n" for label, i, rest in rows
    )


SIDER_NAMES = {"drug_names.tsv": "CID100000001\tacetaminophen\nCID100000002\twarfarin\n"}
SIDER_ROWS = [(1, "PT\tC2\tRash"), (2, "LLT\tC1\tBleeding"), (2, "PT\tC3\tHaemorrhage")]
ONSIDES = {
    "product_adverse_effect.csv": "product_label_id,effect_id,label_section,effect_meddra_id,"
    "match_method,pred0,pred1\n1,1,AR,11,PMB,0.1,4\n2,2,BW,12,PMB,0.1,4\n3,3,AR,12,PMB,0.1,4\n",
    "product_to_rxnorm.csv": "label_id,rxnorm_product_id\n1,101\n2,102\n3,103\n",
    "vocab_rxnorm_ingredient_to_product.csv": "product_id,ingredient_id\n"
    "101,7\n102,8\n103,7\n103,9\n",
    "vocab_rxnorm_ingredient.csv": "rxnorm_id,rxnorm_name,rxnorm_term_type\n"
    "7,acetaminophen,Ingredient\n8,warfarin,Ingredient\n9,aspirin,Ingredient\n",
    "vocab_meddra_adverse_effect.csv": "meddra_id,meddra_name,meddra_term_type\n"
    "11,Rash,PT\n12,Haemorrhage,PT\n",
}
ONSIDES_2_HEADER = (
    "ingredients_rxcuis,ingredients_names,num_ingredients,pt_meddra_id,pt_meddra_term\n"
)


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"x.csv": "drug,event\nTylenol,RASH\nWarfarin sodium,Hemorrhage\n"}, "x.csv"),
        ({"x.csv": "Product;PT\nparacetamol;Rash\n;Nausea\nCoumadin;Haemorrhage\n"}, "x.csv"),
        ({"x.csv": "drug,events\nparacetamol,Nausea; Rash\nwarfarin,Haemorrhage\n"}, "x.csv"),
        (
            {
                "x.csv": "drug,event,listed\nparacetamol,Rash,yes\n"
                "warfarin,Rash,no\nwarfarin,Haemorrhage,yes\n"
            },
            "x.csv",
        ),
        (SIDER_NAMES | {"meddra_all_se.tsv.gz": format_sider(*(("", *r) for r in SIDER_ROWS))}, ""),
        (SIDER_NAMES | {"se.tsv": format_sider(*(("a.html\t", *r) for r in SIDER_ROWS))}, "se.tsv"),
        (
            SIDER_NAMES
            | {
                "meddra_freq.tsv": format_sider(
                    ("", 2, "placebo\t1%\t0.01\t0.01\tPT\tC2\tRash"),
                    *(("", index, f"\trare\t0\t0.001\t{rest}") for index, rest in SIDER_ROWS),
                )
            },
            "meddra_freq.tsv",
        ),
        (ONSIDES, ""),
        (ONSIDES, "product_adverse_effect.csv"),
        (
            {
                "adverse_reactions.csv.gz": ONSIDES_2_HEADER + "7,acetaminophen,1,11,Rash\n"
                '"7, 9","acetaminophen, aspirin",2,12,Haemorrhage\n',
                "boxed_warnings.csv": ONSIDES_2_HEADER + "8,warfarin,1,12,Haemorrhage\n",
            },
            "",
        ),
    ],
)
def test_label_layouts_give_the_same_marks(tmp_path, files, name):
    assert read_marks("labelled", labels=write_files(tmp_path, files) / name) == LABELLED


def test_onsides_is_read_from_its_archive(tmp_path):
    release = write_files(tmp_path / "release" / "csv", ONSIDES).parent
    archive = shutil.make_archive(tmp_path / "onsides", "zip", release)
    assert (
        read_marks("labelled", labels=archive) == read_marks("labelled", labels=release) == LABELLED
    )


def test_combination_label_serves_an_ingredient_without_its_own(tmp_path):
    write_files(tmp_path, {"x.csv": "drug,event\nEntresto,Rash\nvalsartan,Haemorrhage\n"})
    reports = REPORTS.with_columns(drugs=["sacubitril", "valsartan"])
    expected = {"sacubitril": [False, True], "valsartan": [True, False]}
    assert read_marks("labelled", reports, labels=tmp_path / "x.csv") == expected


def test_truncated_name_is_matched_by_atc_code(tmp_path):
    rows = {"drug": ["retinoic"], "event": ["Rash"], "atc": [["D10AD01", "L01XF01"]]}
    pl.DataFrame(rows).write_parquet(path := tmp_path / "sider.parquet")
    reports = REPORTS.with_columns(drugs=["D10AD01", "D10AD03"])
    expected = {"D10AD01": [False, True], "D10AD03": [None, None]}
    assert read_marks("labelled", reports, labels=path) == expected


@pytest.mark.parametrize(
    ("cocktail", "event", "expected"),
    [
        ("warfarin+digoxin", "Haemorrhage", True),
        ("warfarin+digoxin", "Rash", None),
        ("warfarin", "Rash", False),
    ],
)
def test_combination_is_unlabelled_only_if_every_member_has_a_label(
    tmp_path, cocktail, event, expected
):
    write_files(tmp_path, {"x.csv": "drug,event\nwarfarin,Haemorrhage\n"})
    reports = pl.concat([REPORTS, pl.DataFrame({"drugs": [["digoxin"]], "events": [["Fall"]]})])
    result = nx.score(reports, cocktail=cocktail, event=event, labels=tmp_path / "x.csv")
    assert result.table["labelled"].to_list() == [expected]


@pytest.mark.parametrize(
    ("files", "name", "code"),
    [
        ({"se.tsv": format_sider(("", *SIDER_ROWS[0]))}, "se.tsv", "incomplete_labels"),
        (
            {"x.tsv": "CID100000001\tC1\tNLP_indication\tPain\tPT\tC1\tPain\n"},
            "x.tsv",
            "invalid_sider_line",
        ),
        (ONSIDES | {"product_to_rxnorm.csv": "label,product\n1,101\n"}, "", "incomplete_labels"),
        ({"x.csv": "drug,dose\nwarfarin,5\n"}, "x.csv", "missing_column"),
        ({"x.csv": "drug,event\nwarfarin,\n"}, "x.csv", "empty_table"),
        ({}, "", "not_label_directory"),
        ({}, "absent.csv", "file_not_found"),
    ],
)
def test_unusable_labels_are_rejected(tmp_path, files, name, code):
    with assert_input_error(code):
        nx.screen(REPORTS, labels=write_files(tmp_path, files) / name)


def test_files_that_match_nothing_give_warnings(tmp_path):
    path = write_files(tmp_path, {"x.csv": "drug,event\nclozapine,Fall\n"}) / "x.csv"
    result = nx.screen(REPORTS, labels=path, important_events=path)
    messages = result.find_messages("labels_matched", "important_events_matched")
    assert [message.severity for message in messages] == ["warning"] * 2


def write_workbook(path, sheets):
    with xlsxwriter.Workbook(path) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return path


TITLE = [
    *[[]] * 6,
    ["1 March 2026"],
    ["EMA/1/2026"],
    ["A division"],
    [],
    ["A list of terms"],
    ["Some prose, at length."],
    [],
]
IME_HEADER = [
    "MedDRA Code",
    "PT Name",
    "SOC Name",
    "Comment",
    "Added in 29.0",
    "Primary SOC Change",
]


@pytest.mark.parametrize(
    "sheets",
    [
        {
            "29.0 IME List": [
                *TITLE,
                IME_HEADER,
                [10000001, "Haemorrhage", "Vascular", "", "X"],
                [10000002, "Shock", "Vascular"],
            ],
            "Deleted PTs": [IME_HEADER[:4], [10000003, "Rash", "Skin", "Demoted"]],
        },
        {"DME": [*TITLE, ["PT name"], ["Shock"], ["Haemorrhage"]], "Sheet2": []},
    ],
)
def test_important_events_are_read_from_a_workbook(tmp_path, sheets):
    path = write_workbook(tmp_path / "list.xlsx", sheets)
    assert read_marks("important", important_events=path) == {drug: [True, False] for drug in DRUGS}


def test_important_events_of_several_lists_are_pooled_and_mark_groups(tmp_path):
    files = {
        "a.txt": "hemorrhage\nPain, acute\n",
        "b.csv": "Shock\n",
        "g.csv": "group,term\nAny,Rash\nAny,Haemorrhage\nSkin,Rash\n",
    }
    write_files(tmp_path, files)
    options = {"event_groups": tmp_path / "g.csv", "event_level": "group"}
    paths = [tmp_path / "a.txt", tmp_path / "b.csv"]
    assert read_marks("important", important_events=paths, **options)["warfarin"] == [True, False]


def test_real_label_tables_are_matched(shared):
    reports = pl.DataFrame(
        {
            "drugs": [["clozapine", "brentuximab vedotin"]],
            "events": [["Nausea", "Salivary hypersecretion"]],
        }
    )
    marks = read_marks("labelled", reports, labels=list((shared / "data/labels").iterdir()))
    assert marks == {"clozapine": [True, True], "brentuximab vedotin": [True, False]}
