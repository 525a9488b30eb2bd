"""Writers of Parquet, Arrow, CSV and JSON Lines files."""

import base64
import json
import mmap
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from kram_cli.io.interfaces import PROVENANCE
from kram_cli.io.writing.rows import Rows, as_json, as_text, converting, is_number

_ROOM_FOR_COUNTS = 40
"""Spaces after an unfinished record, which are enough for the digits of its two counts."""


def _create(path: Path, rows: Rows) -> pa.NativeFile:
    file = pa.OSFile(os.fsencode(path), "wb")
    return pa.CompressedOutputStream(file, "gzip") if rows.name.endswith(".gz") else file


def write_parquet(path: Path, rows: Rows) -> None:
    # Floats do not compress, and trying to compress them would take most of the time.
    kept = [field for field in rows.schema if field.name != rows.vector_column]
    leaves = [leaf for field in kept for leaf in _leaves(field)]
    settings: dict[str, object] = {"use_dictionary": leaves, "write_statistics": leaves}
    settings["compression"] = dict.fromkeys(leaves, "snappy")
    with _create(path, rows) as file, pq.ParquetWriter(file, rows.schema, **settings) as writer:
        for batch in rows.batches:
            writer.write_batch(batch)
        # Arrow reads metadata from its own copy of the schema, and other programs from the footer.
        record = {PROVENANCE: rows.record()}
        stored_schema = base64.b64encode(rows.schema.with_metadata(record).serialize())
        writer.add_key_value_metadata({**record, b"ARROW:schema": stored_schema})


def _leaves(column: pa.Field) -> list[str]:
    """Return the names by which Parquet's settings know a column, such as tags.list.element."""
    buffer = pa.BufferOutputStream()
    with converting(column.name):
        pq.write_metadata(pa.schema([column]), buffer)
    return [leaf.path for leaf in pq.ParquetFile(buffer.getvalue()).schema]


def write_arrow(path: Path, rows: Rows) -> None:
    """The record precedes the rows that it counts, so it is corrected in place at the end."""
    unfinished = rows.record().encode() + b" " * _ROOM_FOR_COUNTS
    schema = rows.schema.with_metadata({PROVENANCE: unfinished})
    is_stream = rows.name.endswith(".arrows")
    start = pa.ipc.new_stream if is_stream else pa.ipc.new_file
    with _create(path, rows) as file, start(file, schema) as writer:
        for batch in rows.batches:
            writer.write_batch(batch)
    finished = rows.record().encode().ljust(len(unfinished))
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        # A file has the schema at both ends, and a stream only at its start.
        for find in (content.find,) if is_stream else (content.find, content.rfind):
            content.seek(find(unfinished, 0))
            content.write(finished)


def _vectors_as_text(vectors: pa.Array) -> pa.Array:
    """Return each vector as `[1.5,2]`, which is both JSON and pgvector's own form."""
    numbers = pa.FixedSizeListArray.from_arrays(as_text(vectors.flatten()), vectors.type.list_size)
    joined = pc.binary_join(numbers.cast(pa.list_(pa.string())), ",")
    return pc.binary_join_element_wise("[", joined, "]", "")


def write_csv(path: Path, rows: Rows) -> None:
    """As for PostgreSQL's COPY, a bare empty cell is null and "" is empty text."""
    delimiter = "\t" if rows.name.endswith((".tsv", ".tsv.gz")) else ","
    with _create(path, rows) as file:
        for index, batch in enumerate(rows.with_empty_first()):
            columns = {}
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                if name != rows.vector_column:
                    with converting(name):
                        columns[name] = column if is_number(column.type) else as_text(column)
                elif rows.coordinate_columns:
                    matrix = column.flatten().to_numpy().reshape(-1, column.type.list_size)
                    matrix = matrix.astype("float32") if matrix.dtype == "float16" else matrix
                    columns.update(zip(rows.coordinate_columns, matrix.T, strict=True))
                else:
                    columns[name] = _vectors_as_text(column)
            options = csv.WriteOptions(include_header=index == 0, delimiter=delimiter)
            csv.write_csv(pa.record_batch(columns), file, options)


def write_json_lines(path: Path, rows: Rows) -> None:
    with _create(path, rows) as file:
        for batch in rows.batches:
            pairs = []
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                with converting(name):
                    is_vector = name == rows.vector_column
                    cells = _vectors_as_text(column).to_pylist() if is_vector else as_json(column)
                key = json.dumps(name, ensure_ascii=False)
                pairs.append([f"{key}:{cell or 'null'}" for cell in cells])
            lines = ("{" + ",".join(row) + "}\n" for row in zip(*pairs, strict=True))
            file.write("".join(lines).encode())
