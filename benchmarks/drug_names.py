"""How well and how fast drug names are mapped without a dictionary."""

import random
import re
import string
import tempfile
import zipfile
from pathlib import Path

import polars as pl

import noxsift as nx
from benchmarks.harness import SHARED_DIRECTORY, print_row, time_call
from noxsift.vocabulary.drugs.resolver import get_generic_name


def map_rows(raw_names, ingredient_fields=None):
    """Return the `ingredients` and `method` of each name, when read as a row of a FAERS quarter."""
    drugs = pl.DataFrame({"drugname": raw_names}).with_row_index("report")
    # Each drug row becomes a report, whose index then identifies it.
    drugs = drugs.select("drugname", primaryid="report", caseid="report", prod_ai=ingredient_fields)
    with tempfile.TemporaryDirectory() as directory:
        tables = {"DRUG": drugs, "REAC": drugs.select("primaryid", "caseid", pt=pl.lit("Rash"))}
        for name, table in tables.items():
            table.write_csv(Path(directory, f"{name}23Q1.txt"), separator="$", quote_style="never")
        reports = nx.read(directory)
    codes = reports.drugs.select("report", "raw_code").unique()
    mappings = codes.join(reports.raw_names.with_row_index("raw_code"), on="raw_code")
    ids = reports.reports.select("report", primaryid=pl.col("report_id").cast(pl.UInt32))
    mappings = mappings.join(ids, on="report").collect()
    rows = drugs.join(mappings, on="primaryid", how="left", maintain_order="left")
    return rows.select("ingredients", "method")


def summarize_agreement(rows, key=pl.element()):
    """Compare the sets `ingredients` and `expected`, after applying `key` to their names."""
    actual, expected = (
        pl.col(column).list.eval(key).list.unique().list.sort()
        for column in ("ingredients", "expected")
    )
    is_mapped, is_same = pl.col("method") != "unmapped", (actual == expected).fill_null(False)
    return rows.select(
        rows=pl.len(),
        same=is_same.mean(),
        different=(is_mapped & ~is_same).mean(),
        unmapped=(~is_mapped & ~is_same).mean(),
    ).row(0, named=True)


def measure_field_agreement(archive_path):
    """Map a quarter's names with and without FDA's ingredient field, where the two differ.

    Both sides name ingredients by noxsift's conventions, so salts and synonyms do not count.
    """
    with zipfile.ZipFile(archive_path) as archive:
        member = next(name for name in archive.namelist() if re.search(r"(?i)drug\w+\.txt", name))
        content = archive.read(member)
    options = {"infer_schema": False, "encoding": "utf8-lossy", "truncate_ragged_lines": True}
    pairs = (
        pl.read_csv(content, separator="$", quote_char=None, **options)
        .select(pl.col("drugname", "prod_ai").str.strip_chars().str.to_uppercase())
        .filter(pl.col("drugname") != pl.col("prod_ai"), pl.col("prod_ai") != "")
        .unique(maintain_order=True)
    )
    stated = map_rows(pairs["drugname"], pairs["prod_ai"])
    # A name that stays unmapped has no ingredient to agree with.
    expected = pl.when(stated["method"] == "ingredient field").then(stated["ingredients"])
    rows = map_rows(pairs["drugname"]).with_columns(expected=expected)
    rows = rows.with_columns(pl.when(pl.col("method") != "unmapped").then("ingredients"))
    return summarize_agreement(rows)


def measure_agreement(shared, *, use_ingredient_field=True):
    """Compare with the drug rows that DiAna maps in its sample. Synonyms count as the same."""
    sample_directory, keys = shared / "data/faers-reports/diana_1000", ["primaryid", "drug_seq"]
    substances = pl.read_parquet(sample_directory / "drug.parquet").group_by(keys)
    rows = pl.read_parquet(sample_directory / "drug_name.parquet").join(
        substances.agg(expected=pl.col("substance").cast(pl.String)), on=keys
    )
    rows = rows.hstack(
        map_rows(rows["drugname"], rows["prod_ai"] if use_ingredient_field else None)
    )
    rows = rows.filter(pl.col("expected").list.drop_nulls().list.len() > 0)
    names = pl.concat([rows["ingredients"].explode(), rows["expected"].explode()]).drop_nulls()
    generic_names = {name: get_generic_name(name) for name in names.str.to_lowercase().unique()}
    return summarize_agreement(rows, pl.element().str.to_lowercase().replace(generic_names))


def measure_canadian_coverage(shared):
    """Return the proportion of the Canadian sample's drug rows that are mapped."""
    path = shared / "data/canada-vigilance/report_drug.parquet"
    counts = pl.read_parquet(path)["DRUGNAME"].value_counts()
    is_mapped = (map_rows(counts["DRUGNAME"])["method"] != "unmapped").fill_null(False)
    return counts["count"].filter(is_mapped).sum() / counts["count"].sum()


def make_distinct_names(shared, count):
    """Return Canadian product names with a dose (40%) or a random word (30%), and random words."""
    products = pl.read_parquet(shared / "data/canada-vigilance/drug_products.parquet")
    products, rng, names = products["DRUGNAME"].drop_nulls().to_list(), random.Random(0), set()
    while len(names) < count:
        product, word = rng.choice(products), "".join(rng.choices(string.ascii_uppercase, k=8))
        options = f"{product} {rng.randrange(1, 10_000)} MG", f"{product} {word}", f"{word} TABLETS"
        names.update(rng.choices(options, weights=(4, 3, 3)))
    return sorted(names)


def format_agreement(agreement):
    return ", ".join(f"{name} {agreement[name]:.1%}" for name in list(agreement)[1:])


def run_benchmark():
    if not SHARED_DIRECTORY.is_dir():
        return
    for quarter in ("2022Q4", "2026q2"):
        path = SHARED_DIRECTORY / f"data/faers-ascii/faers_ascii_{quarter}.zip"
        measured = format_agreement(measure_field_agreement(path))
        print_row(f"Names against FDA's field, {quarter}", measured, "92%, 1.5%")
    coverage = measure_canadian_coverage(SHARED_DIRECTORY)
    print_row("Canadian drug rows mapped", f"{coverage:.1%}", "97%")
    for use_field, label in ((True, "with"), (False, "without")):
        agreement = measure_agreement(SHARED_DIRECTORY, use_ingredient_field=use_field)
        target = "90%" if use_field else ""
        print_row(f"DiAna's sample, {label} the field", format_agreement(agreement), target)
    table = pl.DataFrame(
        {"drugs": [[name] for name in make_distinct_names(SHARED_DIRECTORY, 10**6)]}
    )
    seconds = time_call(lambda: nx.read(table), 1)
    seconds -= time_call(lambda: nx.read(table, drug_names="written"), 1)
    print_row("Mapping a million distinct names", f"{seconds:.1f} s", "30 s")
