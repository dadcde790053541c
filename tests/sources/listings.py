"""Writes invented line listings and JADER extracts in their publishers' layouts."""

import csv
import io
import zipfile

import polars as pl
import xlsxwriter

import noxsift as nx

DRUG_LEGEND = "(Drug Char - Indication PT - Action taken - [Duration - Dose - Route])"
EMA_COLUMNS = {
    "id": ("EU Local Number", None),
    "type": ("Report Type", "Spontaneous"),
    "date": ("EV Gateway Receipt Date", "2024-03-25 00:00:00"),
    "reporter": ("Primary Source Qualification", "Healthcare Professional"),
    "region": ("Primary Source Country for Regulatory Purposes", "European Economic Area"),
    "literature": ("Literature Reference", "Not available"),
    "age": ("Patient Age Group", "18-64 Years"),
    "age_group": ("Patient Age Group (as per reporter)", "Not Specified"),
    "parent": ("Parent Child Report", "No"),
    "sex": ("Patient Sex", "Female"),
    "reactions": (
        "Reaction List PT (Duration – Outcome - Seriousness Criteria)",
        "Rash (n/a - Unknown - )",
    ),
    "suspects": (
        f"Suspect/interacting Drug List {DRUG_LEGEND}",
        "[WARFARIN] (S - n/a - n/a - [n/a - n/a - n/a])",
    ),
    "concomitants": (f"Concomitant/Not Administered Drug List {DRUG_LEGEND}", "Not reported"),
    "form": ("ICSR Form", '<a target="_blank">ICSR</a>'),
}
FDA_COLUMNS = {
    "id": ("Case ID", None),
    "products": ("Suspect Product Names", "-"),
    "ingredients": ("Suspect Product Active Ingredients", "Warfarin Sodium"),
    "indication": ("Reason for Use", "-"),
    "reactions": ("Reactions", "Rash"),
    "serious": ("Serious", "Non-Serious"),
    "outcomes": ("Outcomes", "Non-Serious"),
    "sex": ("Sex", "Not Specified"),
    "event_date": ("Event Date", "-"),
    "updated": ("Latest FDA Received Date", "25-MAR-2021"),
    "priority": ("Case Priority", "Expedited"),
    "age": ("Patient Age", "Not Specified"),
    "weight": ("Patient Weight", "Not Specified"),
    "sender": ("Sender", "Acme"),
    "reporter": ("Reporter Type", "Consumer"),
    "source": ("Report Source", "Not Specified"),
    "concomitants": ("Concomitant Product Names", "-"),
    "manufacturer_date": ("Latest Manufacturer Received Date", "-"),
    "date": ("Initial FDA Received Date", "14-FEB-2021"),
    "country": ("Country where Event occurred", "US"),
    "reported": ("Reported to Manufacturer?", "Not Specified"),
    "number": ("Manufacturer Control Number", "-"),
    "literature": ("Literature Reference", "-"),
    "compounded": ("Compounded Flag", "N"),
}
JADER_HEADERS = {
    "demo": "性別,年齢,体重,身長,報告年度・四半期,状況,報告の種類,報告者の資格,E2B",
    "drug": "医薬品連番,医薬品の関与,医薬品（一般名）,医薬品（販売名）,経路,投与開始日,投与終了日,"
    "投与量,投与単位,分割投与回数,使用理由,医薬品の処置,再投与による再発の有無,リスク区分等",
    "reac": "有害事象連番,有害事象,転帰,有害事象の発現日",
    "hist": "原疾患等連番,原疾患等",
}
JADER_LINES = {
    "demo": [
        "AB-20000001,02,女性,60歳代,50kg台,150cm台,2020・第四,調査完了,自発報告,消費者等;医師,R3",
        "AB-20000002,01,男性,10歳未満,,,2020・第一,調査中,試験,薬剤師,R2",
        "CB-20000003,01,不明,高齢者,,,2021・第三,調査完了,不明,,R3",
    ],
    "drug": [
        "AB-20000001,02,1,被疑薬,ワルファリンカリウム,ワーファリン,経口;経口,20200305;20200110,"
        "20200401;20200304,2;2,mg;mg,1;1,心房細動;脳梗塞,投与中止,発疹（無）;脳出血（有）,",
        "AB-20000001,02,2,併用薬,アスピリン,,,202001,,100;200,mg;mg,,,不明,,",
        "AB-20000002,01,1,相互作用,アスピリン,,,2019,不明,,,,,投与量変更せず,発疹（再投与なし）,",
        "CB-20000003,01,1,被疑薬,アスピリン,,,;,,;,;,,,,,",
    ],
    "reac": [
        "AB-20000001,02,1,脳出血,死亡,202003201530",
        "AB-20000001,02,2,発疹,回復（後）,202004",
        "AB-20000002,01,1,発疹,軽快,",
        "CB-20000003,01,1,発疹,－,不明",
    ],
    "hist": ["AB-20000001,02,1,高血圧"],
}


def build_rows(columns, *cases):
    """Each case is a dict of the cells that differ from the defaults of `columns`."""
    rows = [[case.get(name, default) for name, (_, default) in columns.items()] for case in cases]
    return [[header for header, _ in columns.values()], *rows]


def encode_csv(rows, encoding="utf-8-sig", delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue().encode(encoding)


def write_rows(path, rows, **options):
    """Write a workbook or delimited text, as the suffix of `path` says."""
    if path.suffix == ".xlsx":
        return write_sheets(path, {"Sheet1": rows}, **options)
    path.write_bytes(encode_csv(rows, **options))
    return path


def write_sheets(path, sheets, **options):
    options |= {"strings_to_urls": False, "default_date_format": "dd-mmm-yyyy"}
    with xlsxwriter.Workbook(path, options) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return path


def build_jader_files(month="202208", encoding="cp932", **lines):
    return {
        f"{table}{month}.csv": "\r\n".join(
            [f"識別番号,報告回数,{JADER_HEADERS[table]}", *rows, ""]
        ).encode(encoding)
        for table, rows in (JADER_LINES | lines).items()
    }


def write_archive(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return path


def read_frames(data, **options):
    """Return the reports, drugs and events of `data`, with their ids and names."""
    reports = nx.read(data, **options)
    rows = reports.reports.collect()
    drugs, events = reports.drugs.collect(), reports.events.collect()
    raw_names = reports.raw_names.collect()["raw_name"]
    drugs = drugs.with_columns(
        report_id=rows["report_id"].gather(drugs["report"]),
        name=pl.Series(reports.tree.names).gather(drugs["drug"]),
        raw_name=raw_names.gather(drugs["raw_code"]),
    )
    events = events.with_columns(
        report_id=rows["report_id"].gather(events["report"]),
        name=pl.Series(reports.terms.names).gather(events["event"]),
    )
    return rows, drugs, events


def find_messages(reports, code):
    return [message.values for message in reports.messages if message.code == code]


def count_unparsed(reports):
    """Return the number of values that could not be parsed, by column."""
    steps = (step for step in reports.trail if step.code == "unparsed_values")
    return {step.step.rpartition(": ")[2]: step.removed for step in steps}
