"""Parquet and Arrow's own format, with what pandas and Hugging Face keep in their metadata."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File, once_per_file
from kram_cli.io.interfaces import Hints, ReadBatches, Table
from kram_cli.io.vectors import CLASSES


def open_parquet(file: File, hints: Hints, stack: ExitStack) -> Table:
    stream = stack.enter_context(file.place.open())
    footer = pq.read_metadata(stream)
    int96 = tuple(column.path for column in footer.schema if column.physical_type == "INT96")
    unit, inexact = _int96_unit(file, int96) if int96 else (None, set())
    # Without pre_buffer and with a buffer, memory does not grow with the size of a row group.
    parquet = pq.ParquetFile(
        stream,
        metadata=footer,
        pre_buffer=False,
        buffer_size=min(1 << 20, (32 << 20) // max(footer.num_columns, 1)),
        coerce_int96_timestamp_unit=unit,
        page_checksum_verification=True,
    )
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    if sum(group.num_rows for group in groups) != footer.num_rows:
        raise ValueError(f"its footer claims {footer.num_rows:,} rows and its row groups do not")
    row_bytes = max((g.total_byte_size / g.num_rows for g in groups if g.num_rows), default=0)

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        if unreadable := inexact.intersection(columns):
            raise KramError(
                f"{file}: {min(unreadable)!r} has nanoseconds, and the file has dates before 1678 "
                "or after 2261. No timestamp type holds both, so round it to microseconds."
            )
        return parquet.iter_batches(size, columns=columns) if footer.num_rows else iter(())

    return _table("parquet", parquet.schema_arrow, footer.num_rows, row_bytes, read)


@once_per_file
def _int96_unit(file: File, paths: tuple[str, ...]) -> tuple[str, set[str]]:
    """Return the unit for Spark's and Hive's timestamps, and the columns that it would round.

    Nanoseconds overflow at dates such as 9999-12-31, and microseconds cut off Impala's last digits.
    """
    with_nanoseconds = set()
    overflows = False
    with file.place.open() as stream:
        files = [pq.ParquetFile(stream, coerce_int96_timestamp_unit=unit) for unit in ("us", "ns")]
        for micro, nano in zip(*(each.iter_batches(columns=paths) for each in files), strict=True):
            widened = micro.cast(nano.schema, safe=False)
            with_nanoseconds |= {name for name in nano.schema.names if widened[name] != nano[name]}
            overflows |= widened.cast(micro.schema, safe=False) != micro
    return ("ns", set()) if with_nanoseconds and not overflows else ("us", with_nanoseconds)


def open_ipc(file: File, hints: Hints, stack: ExitStack) -> Table:
    """Open a file, as Feather writes it, or a stream, as Hugging Face's datasets library does."""
    stored, rows = _scan_ipc(file)
    schema = pa.schema(map(_decodable, stored), stored.metadata)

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


@once_per_file
def _scan_ipc(file: File) -> tuple[pa.Schema, int]:
    """Return the schema and the rows. No header states those, so one column is read through."""
    open_reader = pa.ipc.open_file if file.head.startswith(b"ARROW1") else pa.ipc.open_stream
    with file.place.open() as stream:
        schema = open_reader(stream).schema
    flat = [index for index, field in enumerate(schema) if not pa.types.is_nested(field.type)]
    return schema, sum(map(len, _ipc_batches(file, flat[:1] or [0]))) if len(schema) else 0


def _table(
    format: str, stored: pa.Schema, rows: int, row_bytes: float, read_stored: ReadBatches
) -> Table:
    """Return a table with the index and the class names that its metadata holds."""
    ranges = _range_index(stored, rows)
    fields = [*_with_classes(stored), *(pa.field(name, pa.int64()) for name in ranges)]

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        start = 0
        stored_columns = [name for name in columns if name not in ranges] or stored.names[:1]
        for batch in read_stored(stored_columns, size):
            for name, index in ranges.items():
                values = pa.array(index[start : start + len(batch)], pa.int64())
                batch = batch.append_column(name, values)
            start += len(batch)
            yield batch
        if start != rows:
            raise ValueError(f"it claims {rows:,} rows and it has {start:,}")

    schema = pa.schema(fields, stored.metadata)
    return Table(format, schema, lambda column: rows, read, lambda columns: row_bytes)


def _with_classes(schema: pa.Schema) -> Iterator[pa.Field]:
    """Yield the fields, with the names of Hugging Face's classes on their codes."""
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    for field in schema:
        feature = (info.get("features") or {}).get(field.name, {})
        is_class = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        if is_class and pa.types.is_integer(field.type):
            field = field.with_metadata({CLASSES: json.dumps(feature.get("names") or [])})
        yield field


def _range_index(schema: pa.Schema, rows: int) -> dict[str, range]:
    """Return an evenly spaced index, which pandas stores as three numbers though it may be ids."""
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict):
            values = range(index["start"], index["stop"], index["step"])
            name = "__index_level_0__" if index["name"] is None else str(index["name"])
            is_default = index["name"] is None and values == range(rows)
            if len(values) == rows and not is_default and name not in schema.names:
                return {name: values}
    return {}
