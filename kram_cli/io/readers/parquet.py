"""Parquet, with what pandas and Hugging Face keep in its metadata."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq

from kram_cli.io.listing import File
from kram_cli.io.readers.table import CLASSES, Hints, Table


def open_file(file: File, hints: Hints, stack: ExitStack) -> Table:
    stream = stack.enter_context(file.place.open())
    footer = pq.read_metadata(stream)
    # Without pre_buffer and with a buffer, memory does not grow with the size of a row group.
    buffer = min(1 << 20, (32 << 20) // max(footer.num_columns, 1))
    parquet = pq.ParquetFile(stream, metadata=footer, pre_buffer=False, buffer_size=buffer)
    schema, ranges = _with_range_index(_with_classes(parquet.schema_arrow), footer.num_rows)
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    if sum(group.num_rows for group in groups) != footer.num_rows:
        raise ValueError(f"its footer claims {footer.num_rows:,} rows and its row groups do not")
    row_bytes = max((g.total_byte_size / g.num_rows for g in groups if g.num_rows), default=0)

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        stored = [name for name in columns if name not in ranges] or schema.names[:1]
        start = 0
        for batch in parquet.iter_batches(size, columns=stored) if footer.num_rows else ():
            for name, index in ranges.items():
                part = index[start : start + len(batch)]
                batch = batch.append_column(name, pa.array(part, pa.int64()))
            start += len(batch)
            yield batch
        if start != footer.num_rows:
            raise ValueError(f"its footer claims {footer.num_rows:,} rows and it has {start:,}")

    return Table(schema, lambda column: footer.num_rows, lambda columns: row_bytes, read)


def _with_classes(schema: pa.Schema) -> pa.Schema:
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    for name, feature in (info.get("features") or {}).items():
        index = schema.get_field_index(name)
        labelled = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        if labelled and index >= 0 and pa.types.is_integer(schema.field(index).type):
            classes = json.dumps(feature.get("names") or [])
            schema = schema.set(index, schema.field(index).with_metadata({CLASSES: classes}))
    return schema


def _with_range_index(schema: pa.Schema, rows: int) -> tuple[pa.Schema, dict[str, range]]:
    """pandas stores an evenly spaced index, ids though they may be, as three numbers."""
    pandas = schema.pandas_metadata or {}
    index = next((i for i in pandas.get("index_columns", ()) if isinstance(i, dict)), None)
    if index is None:
        return schema, {}
    values = range(index["start"], index["stop"], index["step"])
    name = "__index_level_0__" if index["name"] is None else str(index["name"])
    default = index["name"] is None and values == range(rows)
    if default or len(values) != rows or name in schema.names:
        return schema, {}
    column = {"name": index["name"], "field_name": name, "metadata": None}
    pandas["index_columns"] = [name]
    pandas["columns"].append(column | {"pandas_type": "int64", "numpy_type": "int64"})
    schema = schema.append(pa.field(name, pa.int64()))
    return schema.with_metadata({**schema.metadata, b"pandas": json.dumps(pandas)}), {name: values}
