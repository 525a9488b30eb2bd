"""Parquet, with what pandas and Hugging Face keep in its metadata."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File, once_per_file
from kram_cli.io.files.location import create
from kram_cli.io.formats.base import Format, OutputSpec
from kram_cli.io.formats.file import FileFormat
from kram_cli.io.interfaces import Hints, Table
from kram_cli.io.vectors import CLASSES
from kram_cli.io.writing.cells import converting

Read = Callable[[Sequence[str], int], Iterator[pa.RecordBatch]]


class Parquet(FileFormat):
    name = "parquet"
    extensions = (".parquet", ".pq", ".parq")
    signature = b"PAR1"
    has_arrow_types = has_structs = holds_provenance = True

    def open(self, file: File, hints: Hints, stack: ExitStack) -> Table:
        stream = stack.enter_context(file.place.open())
        footer = pq.read_metadata(stream)
        unit, clashing = _int96_unit(file) if _int96_columns(footer) else (None, ())
        # Without pre_buffer and with a buffer, memory does not grow with the size of a row group.
        parquet = pq.ParquetFile(
            stream,
            metadata=footer,
            pre_buffer=False,
            buffer_size=min(1 << 20, (32 << 20) // max(footer.num_columns, 1)),
            coerce_int96_timestamp_unit=unit,
        )
        groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
        if sum(group.num_rows for group in groups) != footer.num_rows:
            raise ValueError(
                f"its footer claims {footer.num_rows:,} rows and its row groups do not"
            )
        row_bytes = max((g.total_byte_size / g.num_rows for g in groups if g.num_rows), default=0)

        def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
            for name in set(columns).intersection(clashing):
                raise KramError(
                    f"{file}: {name!r} has nanoseconds, and the file has dates before 1678 or "
                    f"after 2261. No timestamp type holds both. Round it, or add --drop {name}."
                )
            return parquet.iter_batches(size, columns=columns) if footer.num_rows else iter(())

        return annotated_table(self, parquet.schema_arrow, footer.num_rows, row_bytes, read)

    def write(self, path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
        # Floats do not compress, and trying to takes most of the time.
        around = {steps[0] for steps in spec.vector_fields}
        others = [
            leaf.path
            for name in spec.carried
            for leaf in _leaves(spec.schema.field(name))
            if not (name in around and leaf.physical_type in ("FLOAT", "DOUBLE"))
        ]
        # The footer, held in memory, has an entry per column and group: wide tables get few groups.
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


def _int96_columns(footer: pq.FileMetaData) -> list[str]:
    return [column.path for column in footer.schema if column.physical_type == "INT96"]


@once_per_file
def _int96_unit(file: File) -> tuple[str, tuple[str, ...]]:
    """The unit that loses nothing of Spark's and Hive's timestamps, and any columns that it would.

    Nanoseconds overflow at dates such as 9999-12-31, and microseconds cut off Impala's last digits.
    """

    def leaves(array: pa.Array) -> Iterator[np.ndarray]:
        if pa.types.is_timestamp(array.type):
            yield array.view(pa.int64()).fill_null(0).to_numpy()
        elif pa.types.is_map(array.type):
            yield from (*leaves(array.keys), *leaves(array.items))
        elif pa.types.is_nested(array.type):
            parts = array.flatten() if pa.types.is_struct(array.type) else [array.flatten()]
            yield from (found for part in parts for found in leaves(part))

    fine, far = set(), False
    with file.place.open() as stream:
        coarse, exact = (
            pq.ParquetFile(stream, coerce_int96_timestamp_unit=u) for u in ("us", "ns")
        )
        paths = _int96_columns(coarse.metadata)
        for a, b in zip(
            *(each.iter_batches(columns=paths) for each in (coarse, exact)), strict=True
        ):
            for name in a.schema.names:
                for micro, nano in zip(leaves(a[name]), leaves(b[name]), strict=True):
                    fits = np.abs(micro) < 2**63 // 1000
                    far |= not fits.all()
                    if (nano[fits] % 1000).any():
                        fine.add(name)
    return ("ns", ()) if fine and not far else ("us", tuple(fine))


def annotated_table(
    format: Format, stored: pa.Schema, rows: int, row_bytes: float, read_stored: Read
) -> Table:
    """An Arrow table, with the index and the class names that its metadata holds."""
    schema, ranges = _with_range_index(_with_classes(stored), rows)

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in read_stored([n for n in columns if n not in ranges] or stored.names[:1], size):
            for name, index in ranges.items():
                part = index[start : start + len(batch)]
                batch = batch.append_column(name, pa.array(part, pa.int64()))
            start += len(batch)
            yield batch
        if start != rows:
            raise ValueError(f"it claims {rows:,} rows and it has {start:,}")

    return Table(format, schema, lambda column: rows, read, lambda columns: row_bytes)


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
