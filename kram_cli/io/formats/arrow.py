"""Parquet and Arrow's own format, with what pandas and Hugging Face keep in their metadata."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File
from kram_cli.io.interfaces import Hints, ReadBatches, Table
from kram_cli.io.vectors import CLASSES


def open_parquet(file: File, hints: Hints, stack: ExitStack) -> Table:
    stream = stack.enter_context(file.place.open())
    footer = pq.read_metadata(stream)
    parquet = pq.ParquetFile(
        stream,
        metadata=footer,
        pre_buffer=False,  # With this and a buffer, memory does not grow with a row group's size.
        buffer_size=min(1 << 20, (32 << 20) // max(footer.num_columns, 1)),
        coerce_int96_timestamp_unit="us",  # Nanoseconds overflow at dates such as 9999-12-31.
        page_checksum_verification=True,
    )
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    rows = sum(group.num_rows for group in groups)
    row_bytes = max((g.total_byte_size / g.num_rows for g in groups if g.num_rows), default=0)
    int96 = {each.path.split(".")[0] for each in footer.schema if each.physical_type == "INT96"}

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        if rounded := [n for n in int96.intersection(columns) if file.once(_has_nanoseconds, n)]:
            raise KramError(f"{file}: {rounded[0]!r} has nanoseconds as INT96. Save it as INT64.")
        return parquet.iter_batches(size, columns=columns) if rows else iter(())

    return _table("parquet", parquet.schema_arrow, rows, row_bytes, read)


def _has_nanoseconds(file: File, column: str) -> bool:
    with file.place.open() as stream:
        files = [pq.ParquetFile(stream, coerce_int96_timestamp_unit=unit) for unit in ("us", "ns")]
        pairs = zip(*(each.iter_batches(columns=[column]) for each in files), strict=True)
        return any(micro.cast(nano.schema, safe=False) != nano for micro, nano in pairs)


def open_ipc(file: File, hints: Hints, stack: ExitStack) -> Table:
    """Open a file, as Feather writes it, or a stream, as Hugging Face's datasets library does."""
    open_reader = pa.ipc.open_file if file.head.startswith(b"ARROW1") else pa.ipc.open_stream
    stored = open_reader(stack.enter_context(file.place.open())).schema
    schema = pa.schema(map(_decodable, stored), stored.metadata)
    flat = [index for index, field in enumerate(schema) if not pa.types.is_nested(field.type)]
    rows = file.once(_count_ipc_rows, min(flat, default=0)) if len(schema) else 0

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        for batch in _ipc_batches(file, sorted(map(schema.names.index, columns))):
            batch.validate(full=True)  # A damaged offset would read outside its buffer.
            yield batch.cast(pa.schema(map(_decodable, batch.schema)))

    return _table("arrow", schema, rows, file.size / max(rows, 1), read)


def _decodable(field: pa.Field) -> pa.Field:
    """Replace a dictionary of views, which polars writes and Arrow cannot decode."""
    kind = field.type
    if pa.types.is_dictionary(kind) and kind.value_type == pa.string_view():
        return field.with_type(pa.dictionary(kind.index_type, pa.large_string(), kind.ordered))
    return field


def _ipc_batches(file: File, fields: list[int]) -> Iterator[pa.RecordBatch]:
    options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
    with file.place.open() as stream:
        if file.head.startswith(b"ARROW1"):
            reader = pa.ipc.open_file(stream, options=options)
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            yield from pa.ipc.open_stream(stream, options=options)


def _count_ipc_rows(file: File, column: int) -> int:
    return sum(map(len, _ipc_batches(file, [column])))  # No header states the number.


def _table(format: str, stored: pa.Schema, rows: int, row_bytes: float, read: ReadBatches) -> Table:
    """Return a table with the index and the class names that its metadata holds."""
    info = json.loads((stored.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    fields = []
    for field in stored:
        feature = (info.get("features") or {}).get(field.name, {})
        if pa.types.is_integer(field.type) and feature.get("_type") == "ClassLabel":
            field = field.with_metadata({CLASSES: json.dumps(feature.get("names") or [])})
        fields.append(field)
    ranges = {}  # pandas stores an evenly spaced index as three numbers, though it may be ids.
    for index in (stored.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] not in stored.names:
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == rows and (index["name"] or values != range(rows)):
                ranges[str(index["name"] or "__index_level_0__")] = values

    def read_all(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in read([n for n in columns if n not in ranges] or stored.names[:1], size):
            for name, index in ranges.items():
                part = pa.array(index[start : start + len(batch)], pa.int64())
                batch = batch.append_column(name, part)
            start += len(batch)
            yield batch
        if start != rows:
            raise ValueError(f"it claims {rows:,} rows and it has {start:,}")

    schema = pa.schema([*fields, *((name, pa.int64()) for name in ranges)], stored.metadata)
    return Table(format, schema, lambda column: rows, read_all, lambda columns: row_bytes)
