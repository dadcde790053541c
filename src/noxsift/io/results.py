"""Converts a result to a JSON document and back, without loss.

The document holds plain JSON, in which a table is a list of rows and a non-finite number is null.
Its `types` entry lists the path and the original type of each value that JSON cannot represent.
"""

import base64
import io
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from datetime import date
from functools import reduce
from operator import getitem
from pathlib import PurePath
from typing import Any

import polars as pl

from noxsift.core.columns import Column
from noxsift.core.messages import Message
from noxsift.core.result import AnalysisKind, AttritionStep, ResultData
from noxsift.version import __version__

type TableEncoder = Callable[[pl.DataFrame], tuple[Any, Any]]
"""Returns what stands in the document for a table, and the metadata that decoding needs."""
type TableDecoder = Callable[[Any, Any], pl.DataFrame]


def encode_rows(table: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Leave `table` for the JSON writer to stream, and record what its rows will lose."""
    non_finite = {
        column.name: [(index, str(column[index])) for index in indices]
        for column in table.select(pl.col(pl.Float32, pl.Float64))
        if len(indices := column.is_finite().not_().arg_true())
    }
    schema = io.BytesIO()
    table.clear().write_ipc_stream(schema)
    return table, {"schema": base64.b64encode(schema.getvalue()).decode(), "non_finite": non_finite}


def decode_rows(rows: list[dict[str, Any]], metadata: dict[str, Any]) -> pl.DataFrame:
    table = pl.read_ipc_stream(base64.b64decode(metadata["schema"]))
    if rows:
        table = pl.read_json(json.dumps(rows).encode(), schema=table.schema)
    return table.with_columns(
        table[name].scatter([index for index, _ in cells], [float(text) for _, text in cells])
        for name, cells in metadata["non_finite"].items()
    )


def encode_result(result: ResultData, encode_table: TableEncoder = encode_rows) -> dict[str, Any]:
    """Return the document of `result`. A path is reduced to its file name."""
    types: list[dict[str, Any]] = []

    def encode(value: Any, path: tuple[str | int, ...]) -> Any:
        type_name, metadata = None, None
        if isinstance(value, pl.DataFrame):
            type_name, (value, metadata) = "table", encode_table(value)
        elif isinstance(value, ResultData):
            members = {field.name: getattr(value, field.name) for field in fields(ResultData)}
            type_name, value = "result", encode(members, path)
        elif isinstance(value, Message):
            type_name, value = "message", encode(vars(value), path)
        elif isinstance(value, Column | AttritionStep):
            value = asdict(value)
        elif isinstance(value, Mapping):
            value = {str(key): encode(item, (*path, str(key))) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            value = [encode(item, (*path, index)) for index, item in enumerate(value)]
        elif hasattr(value, "tolist"):
            value = encode(value.tolist(), path)
        elif isinstance(value, float) and not math.isfinite(value):
            type_name, metadata, value = "float", str(value), None
        elif type(value) is date:
            type_name, value = "date", value.isoformat()
        elif isinstance(value, PurePath):
            value = value.name
        if type_name:
            # Members precede their container, which is the order that decoding needs.
            types.append({"path": list(path), "type": type_name, "metadata": metadata})
        return value

    members = encode(result, ())
    notes = [message.render() for message in result.messages]
    return {
        "title": result.title,
        "noxsift": __version__,
        "notes": notes,
        **members,
        "types": types,
    }


def decode_result(document: dict[str, Any], decode_table: TableDecoder = decode_rows) -> ResultData:
    """Invert `encode_result`. `document` is modified."""
    for entry in document["types"][:-1]:
        *parent_path, key = entry["path"]
        parent: Any = reduce(getitem, parent_path, document)
        match entry["type"]:
            case "table":
                parent[key] = decode_table(parent[key], entry["metadata"])
            case "result":
                parent[key] = _build_result(parent[key])
            case "message":
                parent[key] = Message(**parent[key])
            case "float":
                parent[key] = float(entry["metadata"])
            case "date":
                parent[key] = date.fromisoformat(parent[key])
    return _build_result(document)


def _build_result(members: dict[str, Any]) -> ResultData:
    values = {field.name: members[field.name] for field in fields(ResultData)}
    values["trail"] = [AttritionStep(**step) for step in members["trail"]]
    values["columns"] = {name: Column(**column) for name, column in members["columns"].items()}
    values["analysis"] = AnalysisKind(members["analysis"])
    return ResultData(**values)
