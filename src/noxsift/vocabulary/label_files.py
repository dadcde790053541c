"""Reads the events on drugs' labels from SIDER, OnSIDES or the user's own table."""

import re
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl

from noxsift.core.errors import InputError
from noxsift.io.delimited import read_unquoted_rows
from noxsift.io.files import list_archive_files, open_bytes, translate_archive_errors
from noxsift.io.lists import parse_lists
from noxsift.io.reader import read_table
from noxsift.vocabulary.headers import DRUG_HEADERS, EVENT_HEADERS, REPORT_HEADERS

LABEL_SCHEMA: dict[str, Any] = {"drug": pl.String, "event": pl.String}
LABEL_SCHEMA |= {"is_combination": pl.Boolean, "atc": pl.List(pl.String)}
"""`is_combination` marks the label of a product with further ingredients."""

_DRUG_HEADERS = (*DRUG_HEADERS, "ingredients_names", "ingredient_name", "product", "product_name")
_DRUG_HEADERS += sum(REPORT_HEADERS["drug"], ())
_EVENT_HEADERS: tuple[str, ...] = ("event", "pt_meddra_term", "pt_name", "term", "meddra_name")
_EVENT_HEADERS += ("side_effect_name", *sum(REPORT_HEADERS["event"], ()), *EVENT_HEADERS)
_SIDER_FILES = ("meddra_all_se.tsv", "meddra_all_label_se.tsv", "meddra_freq.tsv")
_SIDER_LINE = re.compile(rb"([^\t\n]*\t)?CID\d{9}\t")
_ONSIDES_EFFECTS = "product_adverse_effect.csv"
_ONSIDES_2_FILES = ("adverse_reactions.csv", "boxed_warnings.csv", "warnings_and_precautions.csv")


def read_labels(path: Path, encoding: str | None = None) -> pl.DataFrame:
    """Read a file, or the directory of a release, as a table with `LABEL_SCHEMA`."""
    path = path.expanduser()
    if path.is_dir():
        return _read_directory(path, encoding)
    if path.name.removesuffix(".gz") == _ONSIDES_EFFECTS and path.is_file():
        return _read_directory(path.parent, encoding)
    if path.suffix.lower() == ".zip" and path.is_file():
        with translate_archive_errors(path.name), zipfile.ZipFile(path) as archive:
            files = list_archive_files(archive, path.name)
            members = {PurePosixPath(member.filename).name: member for member in files}
            if _ONSIDES_EFFECTS in members:
                return _read_onsides(lambda name: archive.read(members[name]), path.name)
    with open_bytes(path) as file:
        is_sider = _SIDER_LINE.match(file.read(1000).removeprefix(b"\xef\xbb\xbf"))
    return _read_sider(path, encoding) if is_sider else _read_label_table(path, encoding)


def _list_files(directory: Path, pattern: str = "*") -> dict[str, Path]:
    return {path.name.removesuffix(".gz"): path for path in sorted(directory.glob(pattern))}


def _read_directory(directory: Path, encoding: str | None) -> pl.DataFrame:
    files = _list_files(directory, "*/*") | _list_files(directory)

    def read_bytes(name: str) -> bytes:
        with open_bytes(files[name]) as file:
            return file.read()

    if _ONSIDES_EFFECTS in files:
        return _read_onsides(read_bytes, directory.name)
    if paths := [files[name] for name in _SIDER_FILES if name in files]:
        return _read_sider(paths[0], encoding)
    if paths := [files[name] for name in _ONSIDES_2_FILES if name in files]:
        return pl.concat(_read_label_table(path, encoding) for path in paths)
    expected = [_SIDER_FILES[0], _ONSIDES_EFFECTS, _ONSIDES_2_FILES[0]]
    text = t"{directory} has none of {expected:list}. Give SIDER, OnSIDES or a file to [[labels]]."
    raise InputError("not_label_directory", text)


def _complete_labels(rows: pl.DataFrame, source_name: str) -> pl.DataFrame:
    defaults = {"is_combination": False, "atc": None}
    rows = rows.with_columns(pl.lit(v).alias(k) for k, v in defaults.items() if k not in rows)
    if (rows := rows.drop_nulls(["drug", "event"])).is_empty():
        text = t"{source_name} has no row with a drug and an event."
        raise InputError("empty_table", text, parameter="labels")
    return rows.select(pl.col(name).cast(dtype) for name, dtype in LABEL_SCHEMA.items())


def _read_label_table(path: Path, encoding: str | None) -> pl.DataFrame:
    table = read_table(path, expected_headers=(*_DRUG_HEADERS, *_EVENT_HEADERS), encoding=encoding)
    drug_column, event_column = (
        table.find_first_column(headers) or table.require_column(headers)
        for headers in (_DRUG_HEADERS, _EVENT_HEADERS)
    )
    events = parse_lists(table.read_series(event_column), table.name, expect_single=True)
    # A drug's name is often written on its first row only.
    rows = pl.DataFrame({"drug": table.read_text(drug_column).forward_fill(), "event": events})
    if (column := table.find_column(["atc"])) and column != drug_column:
        rows = rows.with_columns(atc=parse_lists(table.read_series(column), table.name))
    if column := table.find_column(["labelled", "labeled", "listed"]):
        # A row that says no still shows that the file knows the drug.
        is_listed = table.read_booleans(column).fill_null(False)
        rows = rows.with_columns(event=pl.when(is_listed).then("event").otherwise(pl.lit([""])))
    if column := table.find_column(["num_ingredients"]):
        is_combination = table.read_integers(column).fill_null(1) > 1
        ingredients = pl.col("drug").str.split(",")
        names = pl.when(is_combination).then(ingredients).otherwise(pl.concat_list("drug"))
        rows = rows.with_columns(drug=names, is_combination=is_combination)
        rows = rows.explode("drug", empty_as_null=True)
    return _complete_labels(rows.explode("event", empty_as_null=True), table.name)


def _read_sider(path: Path, encoding: str | None) -> pl.DataFrame:
    """Read a file of side effects, with `drug_names.tsv` and `drug_atc.tsv` from beside it."""

    def read_pairs(source: Path, name: str) -> pl.DataFrame:
        pairs = [(row[0], row[-1]) for row in read_unquoted_rows(source, "\t", encoding).values()]
        return pl.DataFrame(pairs, {"id": pl.String, name: pl.String}, orient="row")

    pairs, files = set(), _list_files(path.parent)
    for line_number, fields in read_unquoted_rows(path, "\t", encoding).items():
        # Only the file of each label's side effects starts with another field.
        flat_id, *others = fields[not fields[0].startswith("CID") :] or [""]
        if len(others) not in (5, 9) or not others[0].startswith("CID"):
            raise InputError(
                "invalid_sider_line",
                t"{path.name}, line {line_number} is not a side effect in SIDER's layout. Give "
                t"meddra_all_se.tsv.gz to [[labels]].",
            )
        if others[2] != "placebo":
            pairs.add((flat_id, others[-1]))
    if "drug_names.tsv" not in files:
        text = t"{path.name} has no drug names. Put SIDER's drug_names.tsv in the same directory."
        raise InputError("incomplete_labels", text, parameter="labels")
    drugs = read_pairs(files["drug_names.tsv"], "drug")
    if "drug_atc.tsv" in files:
        codes = read_pairs(files["drug_atc.tsv"], "atc").group_by("id").agg("atc")
        drugs = drugs.join(codes, on="id", how="left")
    rows = pl.DataFrame(sorted(pairs), {"id": pl.String, "event": pl.String}, orient="row")
    return _complete_labels(rows.join(drugs, on="id"), path.name)


def _read_onsides(read_bytes: Callable[[str], bytes], source_name: str) -> pl.DataFrame:
    """Join the tables of OnSIDES 3: effects to labels, to RxNorm products, to ingredients."""

    def read_columns(name: str, **columns: str) -> pl.DataFrame:
        try:
            rows = pl.read_csv(read_bytes(name), columns=[*columns.values()], infer_schema=False)
        except (KeyError, pl.exceptions.PolarsError) as error:
            headers = list(columns.values())
            raise InputError(
                "incomplete_labels",
                t"{source_name} has no readable {name} with the columns {headers:list}. Give the "
                t"whole release of OnSIDES.",
                parameter="labels",
            ) from error
        return rows.select(**columns).unique()

    drugs = (
        read_columns("product_to_rxnorm.csv", label="label_id", product="rxnorm_product_id")
        .join(
            read_columns(
                "vocab_rxnorm_ingredient_to_product.csv", product="product_id", id="ingredient_id"
            ),
            on="product",
        )
        .join(
            read_columns("vocab_rxnorm_ingredient.csv", id="rxnorm_id", drug="rxnorm_name"), on="id"
        )
        .select("label", "drug", is_combination=pl.n_unique("drug").over("label") > 1)
        .unique()
    )
    effects = read_columns(_ONSIDES_EFFECTS, label="product_label_id", code="effect_meddra_id")
    terms = read_columns("vocab_meddra_adverse_effect.csv", code="meddra_id", event="meddra_name")
    rows = effects.join(drugs, on="label").drop("label").unique().join(terms, on="code")
    return _complete_labels(rows, source_name)
