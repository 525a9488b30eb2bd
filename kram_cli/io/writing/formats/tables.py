"""Writers of Parquet and Arrow files, which hold kept columns of any type."""

import base64
import mmap
import os

import pyarrow as pa
import pyarrow.parquet as pq

from kram_cli.io.interfaces import PROVENANCE
from kram_cli.io.writing.rows import Rows, converting

_ROOM_FOR_COUNTS = 40
"""Spaces after an unfinished record, which are enough for the digits of its two counts."""


def write_parquet(path: str, rows: Rows) -> None:
    # Floats do not compress, and trying to compress them would take most of the time.
    compressed = [leaf for name in rows.kept_columns for leaf in _leaves(rows.schema.field(name))]
    with (
        pa.OSFile(os.fsencode(path), "wb") as file,
        pq.ParquetWriter(
            file,
            rows.schema,
            compression=dict.fromkeys(compressed, "snappy"),
            use_dictionary=compressed,
            write_statistics=compressed,
        ) as writer,
    ):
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


def write_arrow(path: str, rows: Rows) -> None:
    """The record precedes the rows that it counts, so it is corrected in place at the end."""
    unfinished = rows.record().encode() + b" " * _ROOM_FOR_COUNTS
    schema = rows.schema.with_metadata({PROVENANCE: unfinished})
    is_stream = rows.name.lower().endswith(".arrows")
    start = pa.ipc.new_stream if is_stream else pa.ipc.new_file
    with pa.OSFile(os.fsencode(path), "wb") as file, start(file, schema) as writer:
        for batch in rows.batches:
            writer.write_batch(batch)
    finished = rows.record().encode().ljust(len(unfinished))
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        offsets = [content.find(unfinished, 0)]
        if not is_stream:  # a file repeats the schema in its footer
            offsets.append(content.rfind(unfinished, 0))
        for offset in offsets:
            content[offset : offset + len(finished)] = finished
