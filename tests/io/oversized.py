"""Files that exceed each limit. As a script, reads some under limits on memory and CPU time."""

import gzip
import io
import json
import sys
import time
import zipfile
import zlib
from functools import partial
from pathlib import Path

import polars as pl

MIB = 2**20
MAX_MEMORY_BYTES, MAX_CPU_SECONDS = 2 * 2**30, 120
REPORTS = pl.DataFrame({"drug": ["a"], "event": ["b"]})
DRUG_HEADER = b"primaryid$caseid$drug_seq$drugname\n"


def write_gzip(prefix, repeated, mebibytes, path):
    member = gzip.compress(repeated * (4 * MIB // len(repeated)))
    path.write_bytes(gzip.compress(prefix) + member * (mebibytes // 4))


def write_repeated(prefix, repeated, count, suffix, path):
    path.write_text(prefix + repeated * count + suffix)


def write_zip_bomb(other_members, name, declared_size, path):
    """The member `name` decompresses to 1.25 GiB: one deflated block, repeated."""
    compressor = zlib.compressobj(wbits=-15)
    block = compressor.compress(b" " * 4 * MIB) + compressor.flush(zlib.Z_FULL_FLUSH)
    with zipfile.ZipFile(path, "w") as archive:
        for other_name, content in other_members.items():
            archive.writestr(other_name, content)
        archive.writestr(name, block * 320 + compressor.flush())
        member = archive.getinfo(name)
        member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, declared_size


def write_faers_quarter(repeated, count, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("DRUG20Q1.txt", DRUG_HEADER + repeated * count)
        archive.writestr("REAC20Q1.txt", "primaryid$caseid$pt\n11$1$Rash\n")


def write_nested_zip(path):
    content = b"id,drug\n"
    for level in range(20):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"{level}.zip", content)
        content = buffer.getvalue()
    path.write_bytes(content)


def write_many_members(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.xml", "")
        archive.filelist *= 100_001


def write_last_cell(path):
    import xlsxwriter

    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "drug")
        sheet.write("XFD1048576", "stray")


def write_workbook_bomb(declared_size, path):
    REPORTS.write_excel(buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as archive:
        members = {
            name: archive.read(name) for name in archive.namelist() if "sheet1.xml" not in name
        }
    write_zip_bomb(members, "xl/worksheets/sheet1.xml", declared_size, path)


def write_repeated_cells(path):
    row = '<table:table-row table:number-rows-repeated="1000000"><table:table-cell '
    row += 'office:value-type="float" office:value="1" table:number-columns-repeated="16000"/>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        table = f'<table:table table:name="a">{row}</table:table-row></table:table>'
        archive.writestr("content.xml", f"<office:spreadsheet>{table}</office:spreadsheet>")


def write_constant_parquet(value, group_size, group_count, path):
    import pyarrow.parquet as pq

    row_group = pl.select(drug=pl.repeat(value, group_size)).to_arrow()
    options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(path, row_group.schema, **options) as writer:
        for _ in range(group_count):
            writer.write_table(row_group, group_size)


def write_deep_parquet(path):
    column = pl.Series("drug", [1])
    for _ in range(60):
        column = column.implode()
    column.to_frame().write_parquet(path)


def write_entity_bomb(path):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    path.write_text(f'<!DOCTYPE ichicsr [<!ENTITY e0 "ha">{entities}]><ichicsr>&e12;</ichicsr>')


def write_deep_tree(path):
    path.write_text("child,parent\n" + "".join(f"n{n},n{n + 1}\n" for n in range(100_000)))


XML, JSON = b"<ichicsr><safetyreport>", b'{"results": [{"safetyreportid": "1", "a": '
# For each expected error code, the function that writes each file.
WRITERS = {
    "decompression_bomb": {
        "text.csv.gz": partial(write_gzip, b"drug\n", b"a" * 999 + b"\n", 1280),
        "quarter.zip": partial(write_zip_bomb, {}, "DRUG20Q1.txt", 1280 * MIB),
        "sheet.xlsx": partial(write_workbook_bomb, 1280 * MIB),
        "understated.xlsx": partial(write_workbook_bomb, 500),
        "text.parquet": partial(write_constant_parquet, "a" * MIB, 16, 66),
    },
    "too_many_rows": {
        "rows.csv.gz": partial(write_gzip, b"drug,event\n", b"a,b\n", 1000),
        "rows.parquet": partial(write_constant_parquet, True, 10**7, 3),
    },
    "nested_archive": {"nested.zip": write_nested_zip},
    "too_many_files": {"members.zip": write_many_members},
    "too_many_cells": {
        "far.xlsx": write_last_cell,
        "repeated.ods": write_repeated_cells,
        "short_rows.csv": partial(write_repeated, "drug," * 10_000, "\na", 10**6, ""),
    },
    "line_too_long": {
        "line.csv": partial(write_repeated, "drug,event\n", "a", 25 * MIB, ""),
        "line.zip": partial(write_faers_quarter, b"1", 25 * MIB),
        "terms.txt.gz": partial(write_gzip, b"", b"a", 64),
    },
    "malformed_file": {"malformed.zip": partial(write_faers_quarter, b"x\n", 10**7)},
    "too_many_columns": {"columns.csv": partial(write_repeated, "", "drug,", 200_000, "")},
    "nesting_too_deep": {
        "deep.parquet": write_deep_parquet,
        "deep.xml.gz": partial(write_gzip, XML, b"<a>", 64),
        "deep.json.gz": partial(write_gzip, JSON, b"[", 8),
        "scores.json": partial(write_repeated, "", "[", 200, "]" * 200),
        "deep.toml": partial(write_repeated, "a = ", "[", 10**5, ""),
        "dotted.toml": partial(write_repeated, "", "a.", 10**5, "a = 1"),
    },
    "record_too_long": {
        "long.json.gz": partial(write_gzip, JSON + b'"', b"c", 300),
    },
    "limit_exceeded": {
        "long.xml.gz": partial(write_gzip, XML + b'<a b="', b"c", 64),
        "many_drugs.xml.gz": partial(write_gzip, XML, b"<drug>a</drug>", 64),
    },
    "xml_entity": {"entities.xml": write_entity_bomb},
    "tree_too_deep": {"tree.csv": write_deep_tree},
    "file_too_large": {"large.toml": partial(write_repeated, "", "#\n", MIB, "")},
}


def read_file(path):
    import noxsift as nx
    from noxsift.io.documents import read_toml

    match path.name:
        case "scores.json":
            nx.evaluate(path, controls=REPORTS.with_columns(label=1))
        case "tree.csv":
            nx.read(REPORTS, tree=path)
        case "terms.txt.gz":
            nx.read(REPORTS, event_groups=path)
        case _:
            (read_toml if path.suffix == ".toml" else nx.read)(path)


if __name__ == "__main__":
    import resource

    import noxsift.api.reports  # noqa: F401
    from noxsift import InputError

    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
    for path in map(Path, sys.argv[1:]):
        start_time, outcome = time.process_time(), {"file": path.name, "code": None}
        try:
            read_file(path)
        except InputError as error:
            outcome |= {"code": error.code, "message": str(error)}
        outcome["cpu_seconds"] = round(time.process_time() - start_time, 2)
        outcome["peak_mib"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(json.dumps(outcome), flush=True)
