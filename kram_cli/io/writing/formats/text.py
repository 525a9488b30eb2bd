"""Writers of CSV and JSON Lines, compressed if the name ends with .gz."""

import datetime
import decimal
import json
import os
import uuid
from typing import Any

import pyarrow as pa
from pyarrow import csv

from kram_cli.io.writing.rows import Rows, as_text, converting, vectors_as_text


def _create(path: str, name: str) -> pa.NativeFile:
    file = pa.OSFile(os.fsencode(path), "wb")
    return pa.CompressedOutputStream(file, "gzip") if name.lower().endswith(".gz") else file


def write_csv(path: str, rows: Rows) -> None:
    """As for PostgreSQL's COPY, a bare empty cell is null and "" is empty text."""
    delimiter = "\t" if rows.name.lower().endswith((".tsv", ".tsv.gz")) else ","
    header = _csv_columns(pa.RecordBatch.from_pylist([], rows.schema), rows)
    options = csv.WriteOptions(delimiter=delimiter)
    with (
        _create(path, rows.name) as file,
        csv.CSVWriter(file, header.schema, write_options=options) as writer,
    ):
        for batch in rows.batches:
            writer.write_batch(_csv_columns(batch, rows))


def _csv_columns(batch: pa.RecordBatch, rows: Rows) -> pa.RecordBatch:
    """Return columns of numbers, which go unquoted, and of text."""
    columns = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if name != rows.vector_column:
            with converting(name):
                columns[name] = column if _is_number(column.type) else as_text(column)
        elif rows.coordinate_columns:
            matrix = column.flatten().to_numpy().reshape(-1, len(rows.coordinate_columns))
            printable = matrix.astype("float32") if matrix.dtype == "float16" else matrix
            columns.update(zip(rows.coordinate_columns, printable.T, strict=True))
        else:
            columns[name] = vectors_as_text(column)
    return pa.record_batch(columns)


def _is_number(kind: pa.DataType) -> bool:
    is_float = kind in (pa.float32(), pa.float64())
    return bool(is_float or pa.types.is_integer(kind) or pa.types.is_decimal(kind))


def write_json_lines(path: str, rows: Rows) -> None:
    with _create(path, rows.name) as file:
        for batch in rows.batches:
            pairs = []
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                with converting(name):
                    is_vector = name == rows.vector_column
                    cells = vectors_as_text(column).to_pylist() if is_vector else as_json(column)
                key = json.dumps(name, ensure_ascii=False)
                pairs.append([f"{key}:{cell or 'null'}" for cell in cells])
            lines = ("{" + ",".join(row) + "}\n" for row in zip(*pairs, strict=True))
            file.write("".join(lines).encode())


def as_json(column: pa.Array) -> list[str | None]:
    """Return each cell as JSON, or None for a null. NaN and infinity are refused."""
    kind = column.type
    if pa.types.is_decimal(kind):
        return as_text(column).to_pylist()
    if not (pa.types.is_nested(kind) or pa.types.is_floating(kind)):
        column = column if _is_number(kind) or kind == pa.bool_() else as_text(column)
    encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_json_value)
    return [None if cell is None else encoder.encode(cell) for cell in column.to_pylist()]


def _json_value(value: Any) -> str | int:
    """Return a value inside a list or a struct in a type that JSON has."""
    if isinstance(value, decimal.Decimal) and value == int(value):
        return int(value)
    if isinstance(value, (datetime.date, datetime.time, decimal.Decimal, uuid.UUID)):
        return str(value)
    raise TypeError(f"JSON has no type like {type(value).__name__}")
