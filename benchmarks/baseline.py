"""`python baseline.py PATH...` only reads these files and directories, with Polars where it can."""

import gzip
import sys
import zipfile
from pathlib import Path

import polars as pl


def read_file(path):
    if path.suffix == ".parquet":
        pl.read_parquet(path)
    elif path.suffix == ".csv":
        pl.read_csv(path, infer_schema=False)
    elif path.suffix == ".xlsx":
        pl.read_excel(path)
    elif path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                archive.read(name)
    elif path.suffix == ".gz":
        gzip.decompress(path.read_bytes())
    else:
        path.read_bytes()


if __name__ == "__main__":
    for root in map(Path, sys.argv[1:]):
        for file in filter(Path.is_file, [root, *root.rglob("*")]):
            read_file(file)
