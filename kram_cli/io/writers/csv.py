"""CSV and TSV, with lists of numbers as text."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from kram_cli.io.vectors import is_list, nulled
from kram_cli.io.writers.spec import OutputSpec


def write(path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    options = csv.WriteOptions(delimiter="\t" if ".tsv" in spec.extension else ",")
    schema = _flat(pa.RecordBatch.from_pylist([], spec.schema)).schema
    with (
        pa.output_stream(path, "gzip" if spec.extension.endswith(".gz") else None) as file,
        csv.CSVWriter(file, schema, write_options=options) as writer,
    ):
        for batch in batches:
            writer.write_batch(_flat(batch))


def _flat(batch: pa.RecordBatch) -> pa.RecordBatch:
    return pa.record_batch([_cells(column) for column in batch.columns], batch.schema.names)


def _cells(column: pa.Array) -> pa.Array:
    column = getattr(column, "storage", column)
    if not is_list(column.type):
        return column.cast(pa.float32()) if pa.types.is_float16(column.type) else column
    lists = column.cast(pa.list_(column.type.value_type))
    words = pa.ListArray.from_arrays(lists.offsets, _cells(lists.values).cast(pa.string()))
    text = pc.binary_join_element_wise("[", pc.binary_join(words, ","), "]", "")
    return nulled(text, column.is_null())
