"""Arrow IPC: files, as Feather writes them, and streams, as Hugging Face datasets does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import pyarrow as pa

from kram_cli.io.listing import File
from kram_cli.io.readers.parquet import annotated_table
from kram_cli.io.readers.table import STREAM, Hints, Table, once_per_file

_MAGIC = b"ARROW1"


def open_file(file: File, hints: Hints, stack: ExitStack) -> Table:
    schema, is_stream, rows, row_bytes = _scan(file)

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        for batch in _batches(file, is_stream, sorted(map(schema.names.index, columns))):
            batch.validate(full=True)  # a damaged offset would read outside its buffer
            yield from (batch.slice(start, size) for start in range(0, len(batch), size))

    return replace(annotated_table(schema, rows, row_bytes, read), layout=STREAM * is_stream)


def _batches(file: File, is_stream: bool, fields: list[int]) -> Iterator[pa.RecordBatch]:
    options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
    with file.place.open() as source:
        if is_stream:
            yield from pa.ipc.open_stream(source, options=options)
        else:
            reader = pa.ipc.open_file(source, options=options)
            yield from map(reader.get_batch, range(reader.num_record_batches))


@once_per_file
def _scan(file: File) -> tuple[pa.Schema, bool, int, float]:
    """Neither kind states its rows, so one column is read through to count them."""
    with file.place.open() as source:
        is_stream = source.read_at(len(_MAGIC), 0) != _MAGIC
        source.seek(0)
        schema = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(source).schema
    flat = [index for index, field in enumerate(schema) if not pa.types.is_nested(field.type)]
    rows = sum(map(len, _batches(file, is_stream, flat[:1] or [0]))) if len(schema) else 0
    return schema, is_stream, rows, file.size / max(rows, 1)
