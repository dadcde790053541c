import gzip

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import noxsift as nx
from tests.sources.archives import assert_input_error

EXPECTED = {
    "001": ({"alpha", "bêta"}, {"Rash"}),
    "002": ({"alpha"}, {"Rash", "Fall"}),
    "010": (set(), {"Fall"}),
    "10": ({"bêta", "gamma"}, set()),
}
LISTS = (
    "report_id,drugs,events\n001,alpha; bêta,Rash\n002,alpha,Rash; Fall\n"
    "010,,Fall\n10,bêta; gamma,\n"
)
TABLE_VARIANTS = {
    "lists": LISTS,
    "long": "caseid,drug,pt\n001,alpha,Rash\n002,alpha,Rash\n001,bêta,Rash\n002,alpha,Fall\n"
    "002,alpha,Fall\n010,,Fall\n10,bêta,\n10,gamma,\n",
    "numbered": "ID,Drug1,Drug 2,Event_1,Event_2\n001,alpha,bêta,Rash,\n002,,alpha,Rash,Fall\n"
    "010,,,Fall,\n10,bêta,gamma,,\n",
    "yes or no events": "id,drugs,Rash,Fall\n001,alpha|bêta,yes,no\n"
    "002,alpha,TRUE,1\n010,NA,0,x\n10,bêta|gamma,,No\n",
    "comma lists": 'id,drugs,events\n001,"alpha, bêta",Rash\n002,alpha,"Rash,Fall"\n'
    '010,,Fall\n10,"bêta, gamma",\n',
    "python lists": "id\tdrugs\tevents\n001\t['alpha', 'bêta']\t['Rash']\n"
    "002\t['alpha']\t['Rash', 'Fall']\n"
    "010\t[]\t['Fall']\n10\t['bêta', 'gamma']\t[]\n",
    "semicolons": LISTS.replace("; ", "|").replace(",", ";"),
    "excel's hint": "sep=;\n" + LISTS.replace("; ", "|").replace(",", ";"),
    "title": "Ward 3, adverse events\nExported:,2024-01-31\n\n" + LISTS,
    "empty rows": "\n" + LISTS.replace("\n", "\n,,\n\n"),
    "spaces": LISTS.replace(",", " , ").replace("Rash; ", "Rash\u00a0; "),
    "letter case": LISTS.replace("002,alpha,Rash", "002,ALPHA,rash").replace(
        "report_id", "Report ID"
    ),
    "joined files": LISTS.replace("010", "report_id,drugs,events\n010"),
    "carriage returns": LISTS.replace("\n", "\r"),
    "a total": LISTS + "Total:,5,4\n",
    "empty columns": LISTS.replace("\n", ",,\n"),
}


def read_contents(data, **options):
    rows = nx.cases(data, **options).table.select("report_id", "drugs", "events").rows()
    return {
        key: ({drug.lower() for drug in drugs}, {event.title() for event in events})
        for key, drugs, events in rows
    }


def write_csv(directory, text, encoding="utf-8"):
    path = directory / "reports.csv"
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_every_table_layout_gives_the_same_reports(tmp_path, variant):
    assert read_contents(write_csv(tmp_path, TABLE_VARIANTS[variant])) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings(tmp_path, encoding):
    assert read_contents(write_csv(tmp_path, LISTS.replace("\n", "\r\n"), encoding)) == EXPECTED


def test_short_utf8_text_and_an_explicit_encoding(tmp_path):
    assert "a−b" in nx.read(write_csv(tmp_path, "drug,x\na−b,−0.125\nb,−0.3\n")).tree.ids
    assert (
        "аспирин"
        in nx.read(write_csv(tmp_path, "drug\nаспирин\n", "cp1251"), encoding="cp1251").tree.ids
    )


def test_one_boolean_column_per_drug(tmp_path):
    text = (
        "id,alpha,bêta,gamma,events\n001,1,1,0,Rash\n002,1.0,0,0,Rash;Fall\n"
        "010,0,,0,Fall\n10,no,yes,1,\n"
    )
    assert read_contents(write_csv(tmp_path, text), drug_column="alpha,bêta,gamma") == EXPECTED


def test_gzip_parquet_workbook_and_frames(tmp_path):
    (tmp_path / "r.csv.gz").write_bytes(gzip.compress(LISTS.encode()))
    rows = [(key, sorted(drugs), sorted(events)) for key, (drugs, events) in EXPECTED.items()]
    frame = pl.DataFrame(rows, ["report_id", "drugs", "events"], orient="row")
    frame.write_parquet(tmp_path / "r[1].parquet")
    with xlsxwriter.Workbook(tmp_path / "r.xlsx") as workbook:
        workbook.add_worksheet("Notes").write(0, 0, "Made by the pharmacy")
        sheet = workbook.add_worksheet("Data")
        sheet.write(0, 1, "Adverse events")
        for number, line in enumerate(LISTS.splitlines(), start=2):
            sheet.write_row(number, 1, line.split(","))
    sources = [tmp_path / name for name in ("r.csv.gz", "r[1].parquet", "r.xlsx")]
    for source in (
        *sources,
        frame,
        frame.lazy(),
        pd.DataFrame(frame.to_dicts()).set_index("report_id"),
    ):
        assert read_contents(source) == EXPECTED


def test_commas_and_quotes_within_names_are_kept(tmp_path):
    text = 'id,drug,event\n1,"zorbex, human",Rash\n1,5" gauze,Rash\n2,other,Fall\n'
    assert set(nx.read(write_csv(tmp_path, text), drug_names="written").tree.ids) == {
        "zorbex, human",
        '5" gauze',
        "other",
    }


def test_column_is_a_report_attribute_unless_it_varies_within_a_report(tmp_path):
    text = "id;drug;event;Age;dose\n1;a;Rash;71,5;5\n1;b;Rash;;10\n2;a;Fall;8;5\n"
    reports = nx.read(write_csv(tmp_path, text))
    assert reports.attributes == ["report_id", "age"]
    assert reports.drugs.collect()["dose"].to_list() == ["5", "10", "5"]
    assert reports.select(age="71-72").n_reports == 1


@pytest.mark.parametrize(
    ("text", "code", "match"),
    [
        ("", "empty_table", "is empty"),
        ("id,drug,event\n", "empty_table", "no rows"),
        ("id,foo,event\n1,a,b\n", "missing_column", "no drug column"),
        ("id,drug,atc,event\n1,a,C10,b\n", "ambiguous_column", "drug_column"),
        ("id,drug,event\n1,a,b\n,c,d\n", "missing_value", "row 3, column 'id'"),
        ("id,drug,event\n1.23457E+11,a,b\n", "rounded_id", "row 2, column 'id'"),
        ("id,drug,event\n1,a,b\n2,a,b\n3,a,c,b\n", "row_too_long", "row 4: 4 cells"),
        ('id,drug,event\n1,a,b\n2,"a,b\n3,a,b\n', "invalid_quoting", "double quote"),
        ("id,drug,event\n1,a,1\n2,a,0\n3,a,maybe\n", "invalid_boolean", "row 4, column 'event'"),
        ('id,drug,event\n1,"a, b",e\n2,"c, d",e\n', "ambiguous_list", "list_separator"),
        ("drug,role\na,suspect\nb,maybe\n", "unknown_role", "'maybe'"),
    ],
)
def test_invalid_tables_are_rejected_with_the_cause(tmp_path, text, code, match):
    with assert_input_error(code, match):
        nx.read(write_csv(tmp_path, text))


def test_column_choice_and_unused_role_column_are_reported(tmp_path):
    reports = nx.read(
        write_csv(tmp_path, "id,Drug1,Drug2,event,role\n1,a,b,Rash,nurse\n"), keep_duplicates=True
    )
    choice, unused = reports.messages
    assert (choice.code, unused.code) == ("columns_chosen", "role_column_unused")
    assert choice.values == {
        "id_column": "id",
        "drug_columns": ["Drug1", "Drug2"],
        "event_columns": ["event"],
    }
