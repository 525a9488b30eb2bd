"""Parquet, a row group at a time."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from kram_cli.io.storage import create
from kram_cli.io.writers.cells import converting
from kram_cli.io.writers.spec import OutputSpec


def write(path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    # Floats do not compress, and trying to takes most of the time.
    around = {steps[0] for steps in spec.vector_fields}
    others = [
        leaf.path
        for name in spec.carried
        for leaf in _leaves(spec.schema.field(name))
        if not (name in around and leaf.physical_type in ("FLOAT", "DOUBLE"))
    ]
    # The footer, held until the end, has an entry per column and group: wide tables get few groups.
    group_bytes = min(len(spec.schema) << 18, 96 << 20)
    with (
        create(path) as file,
        pq.ParquetWriter(
            file,
            spec.schema,
            compression=dict.fromkeys(others, "snappy"),
            use_dictionary=others,
            write_statistics=others,
        ) as writer,
    ):
        for group in _grouped(batches, group_bytes):
            writer.write_table(pa.Table.from_batches(group))


def _leaves(column: pa.Field) -> list[pq.ColumnSchema]:
    """What parquet's per-column settings go by, such as tags.list.element."""
    buffer = pa.BufferOutputStream()
    with converting(column.name):
        pq.write_metadata(pa.schema([column]), buffer)
    return list(pq.ParquetFile(buffer.getvalue()).schema)


def _grouped(batches: Iterator[pa.RecordBatch], least: int) -> Iterator[list[pa.RecordBatch]]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        size += batch.nbytes
        if size >= least:
            yield group
            group, size = [], 0
    if group:
        yield group
