import zipfile
from datetime import date

import polars as pl
import pytest

import noxsift as nx
from noxsift.sources import files
from tests.result_checks import get_message_codes
from tests.sources.archives import (
    assert_input_error,
    build_faers_tables,
    list_reports,
    make_case,
    write_faers_archive,
)


def test_attributes_are_converted_to_common_units(tmp_path):
    drug = {"drugname": "COUMADIN", "prod_ai": "WARFARIN SODIUM", "dechal": "Y"}
    drug |= {"indications": ["Stroke", "Crohn^s disease"], "starts": ["20190301", "20190102"]}
    details = {"age": 18, "age_cod": "MON", "sex": "F", "wt": 22, "wt_cod": "LBS"}
    details |= {"occp_cod": "HP", "reporter_country": "US", "event_dt": "201903"}
    first = make_case(1, drugs=[drug], outcomes=["HO", "DE"], init_fda_dt="20190601", **details)
    second = make_case(2, age=7, age_cod="DEC", wt=5, wt_cod="YEARS", sex="UNK", occr_country="DE")
    reports = nx.read(write_faers_archive(tmp_path, "20Q1", [first, second]))
    first_row, second_row = reports.reports.collect().to_dicts()
    assert (first_row["age"], first_row["sex"], first_row["weight"]) == (1.5, "female", 9.98)
    assert (first_row["date"], first_row["updated"]) == (date(2019, 6, 1), date(2020, 1, 15))
    assert (first_row["event_date"], first_row["event_date_text"]) == (None, "201903")
    assert (first_row["reporter"], first_row["country"]) == ("other professional", "US")
    assert (
        first_row["serious"]
        and first_row["death"]
        and first_row["hospitalised"]
        and not first_row["disability"]
    )
    assert (second_row["age"], second_row["weight"], second_row["sex"]) == (None, None, None)
    band = [second_row[f"age_{name}"] for name in ("lower", "upper", "precision")]
    assert (band, first_row["age_precision"]) == ([60, 70, "band"], "month")
    assert (second_row["serious"], second_row["country"]) == (False, "DE")
    row = reports.drugs.filter(report=0).collect().row(0, named=True)
    assert reports.tree.ids[row["drug"]] == "warfarin"
    assert row["indication"] == "Crohn's disease; Stroke"
    assert (row["start_date"], row["dechallenge"]) == (date(2019, 1, 2), "positive")


def read_rows(source, table, *columns):
    return getattr(nx.read(source, keep_duplicates=True), table).select(columns).collect().rows()


def test_case_numbers_sender_dose_and_end_date_are_kept(tmp_path):
    dose = {"dose_vbm": "2.5 MG, QD", "dose_amt": "2.5", "dose_unit": "MG", "dose_freq": "QD"}
    details = {"mfr_num": "US-ACME-1", "auth_num": "GB-MHRA-2", "mfr_sndr": "ACME"}
    cases = [
        make_case(
            1,
            drugs=[{"drugname": "WARFARIN", **dose}],
            lit_ref="Doe J. 2019",
            age_grp="E",
            **details,
        ),
        make_case(2, mfr_num="UNKNOWN"),
    ]
    lines = build_faers_tables(
        cases,
        DEMO="$auth_num$mfr_sndr$lit_ref$age_grp",
        DRUG="$dose_vbm$dose_amt$dose_unit",
        THER="$end_dt",
    )
    lines["THER"] += ["11$1$1$20190102$20190105", "11$1$1$20190207$201903"]
    # The second course has not ended.
    lines["THER"] += ["21$2$1$2018$20190105", "21$2$1$20190207$"]
    lines["RPSR"] += ["11$1$LIT", "11$1$FGN"]
    archive = write_faers_archive(tmp_path, "20Q1", lines)
    columns = "manufacturer_number authority_number sender literature report_source age_group"
    assert read_rows(archive, "reports", *columns.split()) == [
        ("US-ACME-1", "GB-MHRA-2", "ACME", "Doe J. 2019", "foreign; literature", "elderly"),
        (None,) * 6,
    ]
    columns = "dose dose_amount dose_unit dose_frequency start_date_precision end_date_text"
    assert read_rows(archive, "drugs", *columns.split()) == [
        ("2.5 MG, QD", 2.5, "MG", "QD", "day", "201903"),
        (None, None, None, None, "year", None),
    ]


@pytest.mark.parametrize(
    ("quarter", "is_padded"), [("12Q3", True), ("12Q4", False), ("21Q2", False), ("21Q3", True)]
)
def test_padded_event_dates_are_known_only_to_the_month_or_year(tmp_path, quarter, is_padded):
    days = ["20110101", "20110101", "20110301", "20110302"]
    patient = {"age": 60, "age_cod": "YR", "sex": "F", "reporter_country": "US"}
    cases = [make_case(n, isr=n, event_dt=day, **patient) for n, day in enumerate(days, start=1)]
    archive = write_faers_archive(tmp_path, quarter, cases)
    rows = read_rows(archive, "reports", "event_date", "event_date_text", "event_date_precision")
    expected = [(date(2011, 1, 1), "20110101", "day"), (date(2011, 3, 1), "20110301", "day")]
    if is_padded:
        expected = [(None, "2011", "year"), (None, "201103", "month")]
    assert rows[1:] == [*expected, (date(2011, 3, 2), "20110302", "day")]
    assert nx.read(archive).n_reports == (4 if is_padded else 3)


@pytest.mark.parametrize(("quarter", "expected"), [("12Q3", "201103"), ("22Q1", "20110301")])
def test_start_dates_are_padded_only_in_legacy_files(tmp_path, quarter, expected):
    lines = build_faers_tables([make_case(1, drugs=[{"drugname": "A", "starts": ["20110301"]}])])
    archive = write_faers_archive(tmp_path, quarter, lines)
    assert read_rows(archive, "drugs", "start_date_text") == [(expected,)]


@pytest.mark.parametrize("marker", ["NA", "NULL", "nan"])
def test_tables_that_another_program_saved_keep_their_values(tmp_path, marker):
    drug = {"drugname": "LIPITOR", "starts": ["20191205.0"]}
    case = make_case(1, drugs=[drug], event_dt="20191215.0", fda_dt="20200115.0", caseversion="2.0")
    lines = build_faers_tables([case])
    lines["THER"][1] = lines["THER"][1].replace("$1$2019", "$1.0$2019")
    lines = {
        name: ["$".join(field or marker for field in line.split("$")) for line in table]
        for name, table in lines.items()
    }
    reports = nx.read(write_faers_archive(tmp_path, "20Q1", lines), keep_duplicates=True)
    columns = ("date", "event_date", "version", "country", "manufacturer_number")
    assert read_rows(reports, "reports", *columns) == [
        (date(2020, 1, 15), date(2019, 12, 15), 2, None, None)
    ]
    assert read_rows(reports, "drugs", "start_date") == [(date(2019, 12, 5),)]
    assert list_reports(reports)["1"]["drugs"] == ["atorvastatin"]
    assert not any(step.removed for step in reports.trail)


def test_na_is_namibia_in_an_original_file(tmp_path):
    archive = write_faers_archive(tmp_path, "20Q1", [make_case(1, occr_country="NA")])
    assert read_rows(archive, "reports", "country") == [("NA",)]


@pytest.mark.parametrize("bad_count", [1, 3])
def test_unparsed_values_are_counted_and_many_give_a_warning(tmp_path, bad_count):
    good = {"event_dt": "20191215", "age": 40, "age_cod": "YR"}
    bad = [{"event_dt": "15/12/2019", "age": 40}, good | {"event_dt": "20190231", "age": 400}]
    cases = [make_case(n, **(bad[n % 2] if n < bad_count else good)) for n in range(40)]
    reports = nx.read(write_faers_archive(tmp_path, "20Q1", cases))
    steps = [(step.step, step.removed) for step in reports.trail if step.code == "unparsed_values"]
    assert steps == [("Not parsed: age", bad_count), ("Not parsed: event_date", bad_count)]
    assert ("values_unparsed" in get_message_codes(reports)) == (bad_count == 3)


@pytest.mark.parametrize("table", ["DRUG", "REAC"])
def test_reports_of_a_truncated_table_are_listed_but_not_compared(tmp_path, table):
    cases = [
        make_case(n, drugs=[["WARFARIN", "DIGOXIN"][n % 2]], events=[["Rash", "Fall"][n // 2 % 2]])
        for n in range(100)
    ]
    lines = build_faers_tables(cases)
    archive = write_faers_archive(tmp_path, "20Q1", lines | {table: lines[table][:41]})
    assert len(list_reports(archive)) == 100
    result = nx.screen(archive)
    assert result.find_messages("incomplete_reports")[0].values == {"count": 60}
    assert (result.trail[-1].code, result.trail[-1].reports) == ("incomplete_reports", 40)
    assert result.table["ror"].to_list() == pytest.approx([1] * 4)


@pytest.mark.parametrize("block_size", [200, 1 << 20])
@pytest.mark.parametrize("legacy", [True, False], ids=["legacy", "current"])
def test_known_line_defects_are_repaired(tmp_path, monkeypatch, block_size, legacy):
    monkeypatch.setattr(files, "BLOCK_BYTES", block_size)
    cases = [make_case(n, isr=n, age=n, age_cod="YR", mfr_num="A-1") for n in range(1, 13)]
    lines = build_faers_tables(cases, legacy=legacy)
    lines["DEMO"][8] = lines["DEMO"][8].replace("A-1", "A$-$1")
    lines["DEMO"][9] = lines["DEMO"][9].replace("A-1", "A\r\n\r\n1")
    lines["DEMO"][10] = lines["DEMO"][10].replace("A-1", "A-1\n")
    lines["DRUG"][6] = lines["DRUG"][6].replace("WARFARIN", "WARFARIN\nSODIUM")
    if legacy:
        lines["DRUG"][9:12] = ["".join(lines["DRUG"][9:12])]
        lines["REAC"][7] = lines["REAC"][7].replace("Rash", "Dry\nskin")
    result = nx.ingest(write_faers_archive(tmp_path, "11Q2", lines), out=tmp_path / "store")
    assert result.tables["broken"].is_empty() and result.find_messages("lines_repaired")
    rows = list_reports(tmp_path / "store", "manufacturer_number")
    actual = {int(key): (row["age"], row["drugs"]) for key, row in rows.items()}
    assert actual == {n: (n, ["warfarin"]) for n in range(1, 13)}
    assert [rows[key]["manufacturer_number"] for key in ("8", "10")] == ["A$-$1", "A-1"]
    assert rows["7"]["events"] == ["Dry skin" if legacy else "Rash"]


def test_text_that_either_of_two_fields_may_hold_is_not_guessed(tmp_path):
    header = "primaryid$caseid$mfr_num$mfr_sndr$age$age_cod$e_sub"
    lines = build_faers_tables([make_case(1), make_case(2)])
    lines["DEMO"] = [header, "11$1$A$1$ACME$50$YR$Y", "21$2$B$ACME$60$YR$Y"]
    archive = write_faers_archive(tmp_path, "20Q1", lines)
    rows = read_rows(archive, "reports", "age", "manufacturer_number", "sender")
    assert sorted(rows) == [(50, None, None), (60, "B", "ACME")]


def test_case_counts_once_across_legacy_and_current_formats(tmp_path):
    legacy_fields = {"fda_dt": "20110203", "reporter_country": "UNITED KINGDOM"}
    write_faers_archive(
        tmp_path,
        "11Q1",
        [
            make_case(5, isr=900, **legacy_fields),
            make_case(6, isr=901, events=["RASH"], **legacy_fields),
        ],
    )
    write_faers_archive(
        tmp_path,
        "12Q1",
        [make_case(5, isr=950), make_case(7, isr=951, events=["RASH"], **legacy_fields)],
    )
    write_faers_archive(
        tmp_path, "12Q2", [make_case(6, isr=960, events=["FEVER"], fda_dt="20120501")]
    )
    write_faers_archive(
        tmp_path, "13Q1", [make_case(5, 10, events=["Fall"]), make_case(8), make_case(9)]
    )
    write_faers_archive(
        tmp_path, "14Q1", [make_case(5, 9), make_case(8, events=["Gout"])], deleted=[9]
    )
    reports_by_id = list_reports(tmp_path, "date", "country")
    events = {number: row["events"] for number, row in reports_by_id.items()}
    # Version 10 beats version 9 of a later quarter; of equal versions, the later quarter wins.
    assert events == {"5": ["Fall"], "6": ["FEVER"], "7": ["Rash"], "8": ["Gout"]}
    assert reports_by_id["5"]["date"] == reports_by_id["6"]["date"] == date(2011, 2, 3)
    assert reports_by_id["7"]["country"] == "GB"
    assert [step.removed for step in nx.info(tmp_path).trail] == [0, 5, 1]


def test_report_ids_are_scoped_to_their_quarter(tmp_path):
    write_faers_archive(tmp_path, "11Q1", [make_case(1, isr=900, drugs=["DIGOXIN"])])
    write_faers_archive(tmp_path, "11Q2", [make_case(2, isr=900, drugs=["HEPARIN"])])
    assert [row["drugs"] for row in list_reports(tmp_path).values()] == [["digoxin"], ["heparin"]]


@pytest.mark.parametrize("block_size", [64, 1 << 20])
def test_malformed_lines_are_saved_and_shift_no_field(tmp_path, monkeypatch, block_size):
    monkeypatch.setattr(files, "BLOCK_BYTES", block_size)
    lines = build_faers_tables([make_case(n, age=40, age_cod="YR") for n in range(1, 21)])
    lines["DEMO"][3] = lines["DEMO"][3].replace("$YR", "$YR$YR")
    lines["DEMO"][5] = "x" + lines["DEMO"][5]
    lines["DRUG"][7] = lines["DRUG"][7].replace("WARFARIN", "WAR$FARIN$HEPARIN")[:-1]
    lines["DRUG"][8] += lines["DRUG"][9]
    lines["DRUG"][10] += "$"
    lines["DRUG"][11] = lines["DRUG"][11].replace("WARFARIN", '5" GAUZE')
    lines["DRUG"][12] = lines["DRUG"][12].replace("WARFARIN", "CRÈME X").encode("cp1252")
    lines["DRUG"][13] = lines["DRUG"][13].replace("WARFARIN", "CRÈME X")
    lines["REAC"].insert(4, "")
    result = nx.ingest(write_faers_archive(tmp_path, "20Q1", lines), out=tmp_path / "store")
    saved = pl.read_csv(tmp_path / "store/broken_lines.csv")
    locations = [(file[-12:-8], line) for file, line in saved.select("file", "line").rows()]
    assert locations == [("DEMO", 4), ("DEMO", 6), ("DRUG", 8), ("DRUG", 9)]
    assert saved["text"][3] == lines["DRUG"][8]
    removed = {step.unit: step.removed for step in result.trail}
    assert (removed["lines"], removed["drug rows"], removed["event rows"]) == (4, 2, 2)
    reports_by_id = list_reports(tmp_path / "store")
    assert len(reports_by_id) == 18 and {row["age"] for row in reports_by_id.values()} == {40}
    drugs = [reports_by_id[str(n)]["drugs"] for n in range(7, 14)]
    assert drugs == [[], [], ["warfarin"], ["warfarin"], ['5" GAUZE'], ["CRÈME X"], ["CRÈME X"]]


def test_legacy_line_with_a_delimiter_among_coded_fields_is_skipped(tmp_path):
    lines = build_faers_tables(
        [make_case(n, isr=n, age=40, age_cod="YR") for n in range(1, 6)], legacy=True
    )
    lines["DEMO"][2] = lines["DEMO"][2].replace("$YR", "$YR$YR")
    result = nx.info(write_faers_archive(tmp_path, "12Q1", lines))
    assert result.table["reports"].item() == 4
    (message,) = result.find_messages("malformed_lines")
    assert (message.values["file"], message.values["line"]) == (
        "faers_12Q1.zip/ascii/DEMO12Q1.txt",
        3,
    )


@pytest.mark.parametrize("table", ["DRUG", "REAC"])
@pytest.mark.parametrize("code", ["required_table_missing", "required_table_empty"])
def test_drug_and_event_tables_are_required(tmp_path, table, code):
    lines = build_faers_tables([make_case(1)])
    lines[table] = lines[table][:1]
    tables = {name: rows for name, rows in lines.items() if name != table or "empty" in code}
    with assert_input_error(code, rf"faers_20Q1\.zip.*{table}"):
        nx.read(write_faers_archive(tmp_path, "20Q1", tables))


def test_missing_optional_tables_are_reported(tmp_path):
    lines = build_faers_tables(
        [make_case(1, 2, outcomes=["DE"]), make_case(1, 11, events=["Fall"])]
    )
    reports = nx.read(
        write_faers_archive(tmp_path, "20Q1", {name: lines[name] for name in ("DRUG", "REAC")})
    )
    assert get_message_codes(reports) == [
        *["table_missing"] * 4,
        "messages_omitted",
        "duplicates_linked",
        "linkage_limited",
    ]
    assert "no DEMO table" in str(reports.messages[0])
    assert list_reports(reports, "serious")["1"] == {
        "report_id": "1",
        "age": None,
        "sex": None,
        "serious": None,
        "drugs": ["warfarin"],
        "events": ["Fall"],
    }


def test_archive_is_recognized_by_content(tmp_path):
    archive = write_faers_archive(tmp_path, "20Q1", [make_case(1), make_case(2)], deleted=[2])
    with zipfile.ZipFile(archive) as zip_file:
        zip_file.extractall(tmp_path / "unpacked")
    renamed = archive.rename(tmp_path / "download.bin")
    assert list(list_reports(renamed)) == list(list_reports(tmp_path / "unpacked")) == ["1"]
    nx.ingest(renamed, out=tmp_path / "store")
    result = nx.ingest(tmp_path / "unpacked", out=tmp_path / "store")
    assert set(result.table["status"]) == {"in the store"}


def test_legacy_country_names_become_codes(tmp_path):
    names = {
        "IRAN (ISLAMIC REPUBLIC OF)": "IR",
        "CROATIA (local name: Hrvatska)": "HR",
        "SLOVAKIA (Slovak Republic)": "SK",
        "KOREA, DEMOCRATIC PEOPLE'S REPUBLIC OF": "KP",
        "MACEDONIA, THE FORMER YUGOSLAV REPUBLIC OF": "MK",
        "VIRGIN ISLANDS (U.S.)": "VI",
        "COTE D'IVOIRE": "CI",
        "France, French Republic": "FR",
        "Australia, Commonwealth of": "AU",
        "CONGO (KINSHASA)": "CONGO (KINSHASA)",
        "COUNTRY NOT SPECIFIED": None,
    }
    cases = [make_case(n, isr=n, reporter_country=name) for n, name in enumerate(names)]
    archive = write_faers_archive(tmp_path, "10Q1", cases)
    assert read_rows(archive, "reports", "country") == [(code,) for code in names.values()]
