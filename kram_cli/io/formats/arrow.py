"""Arrow IPC: files, as Feather writes them, and streams, as Hugging Face datasets does."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.io.files.listing import File, once_per_file
from kram_cli.io.files.location import create
from kram_cli.io.formats.base import OutputSpec
from kram_cli.io.formats.file import FileFormat
from kram_cli.io.formats.parquet import annotated_table
from kram_cli.io.interfaces import Hints, Table
from kram_cli.io.vectors import is_list
from kram_cli.io.writing.cells import TEXT, converting

_MAGIC = b"ARROW1"


@dataclass(frozen=True)
class Arrow(FileFormat):
    name = "arrow"
    extensions = (".arrow", ".arrows", ".feather", ".ipc")
    signature = rb"ARROW1|\xff{4}"
    rank = 1
    has_arrow_types = has_structs = holds_provenance = True

    is_stream: bool = False

    def open(self, file: File, hints: Hints, stack: ExitStack) -> Table:
        stored, is_stream, rows = _scan(file)
        schema = pa.schema(map(_decodable, stored), stored.metadata)

        def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
            for batch in _batches(file, is_stream, sorted(map(schema.names.index, columns))):
                batch.validate(full=True)  # a damaged offset would read outside its buffer
                batch = batch.cast(pa.schema(map(_decodable, batch.schema)))
                yield from (batch.slice(start, size) for start in range(0, len(batch), size))

        return annotated_table(Arrow(is_stream), schema, rows, file.size / max(rows, 1), read)

    def write(self, path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
        is_stream = self.is_stream or spec.name.endswith(".arrows")
        start = pa.ipc.new_stream if is_stream else pa.ipc.new_file
        options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
        seen: dict[tuple[int, ...], pa.Array] = {}
        with create(path) as file, start(file, spec.schema, options=options) as writer:
            for batch in batches:
                columns = []
                for index, name in enumerate(spec.schema.names):
                    with converting(name):
                        columns.append(_recoded(batch[index], (index,), seen))
                writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=spec.schema))


def _decodable(field: pa.Field) -> pa.Field:
    """Polars writes categories as a dictionary of views, which Arrow cannot decode."""
    kind = field.type
    if pa.types.is_dictionary(kind) and kind.value_type == pa.string_view():
        return field.with_type(pa.dictionary(kind.index_type, TEXT, kind.ordered))
    return field


def _batches(file: File, is_stream: bool, fields: list[int]) -> Iterator[pa.RecordBatch]:
    options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
    with file.place.open() as source:
        if is_stream:
            yield from pa.ipc.open_stream(source, options=options)
        else:
            reader = pa.ipc.open_file(source, options=options)
            yield from map(reader.get_batch, range(reader.num_record_batches))


@once_per_file
def _scan(file: File) -> tuple[pa.Schema, bool, int]:
    """Neither kind states its rows, so one column is read through to count them."""
    is_stream = not file.head.startswith(_MAGIC)
    with file.place.open() as source:
        schema = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(source).schema
    flat = [index for index, field in enumerate(schema) if not pa.types.is_nested(field.type)]
    rows = sum(map(len, _batches(file, is_stream, flat[:1] or [0]))) if len(schema) else 0
    return schema, is_stream, rows


def _recoded(
    column: pa.Array, at: tuple[int, ...], seen: dict[tuple[int, ...], pa.Array]
) -> pa.Array:
    """With each dictionary an extension of the last batch's, since a file may not replace one.

    And with views copied: a slice of them would be written with all the text of the whole.
    """
    kind = column.type
    if kind in (pa.string_view(), pa.binary_view()):
        return column.cast(pa.large_binary()).cast(kind)
    if pa.types.is_dictionary(kind):
        known = seen.setdefault(at, column.dictionary)
        if known.equals(column.dictionary):
            return column
        new = column.dictionary.filter(pc.invert(pc.is_in(column.dictionary, known)))
        seen[at] = known = pa.concat_arrays([known, new])
        codes = pc.index_in(column.dictionary, known).take(column.indices).cast(kind.index_type)
        return pa.DictionaryArray.from_arrays(codes, known, ordered=kind.ordered)
    if not re.search(r"dictionary<|(string|binary)_view", str(kind)):
        return column
    if pa.types.is_struct(kind):
        parts = [_recoded(column.field(i), (*at, i), seen) for i in range(kind.num_fields)]
        return pa.StructArray.from_arrays(parts, fields=list(kind), mask=column.is_null())
    if not (is_list(kind) or pa.types.is_map(kind)):
        return column
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        column = pa.concat_arrays([column[:0], column])  # without the items of other slices
    buffers, items = column.buffers()[: kind.num_buffers], _recoded(column.values, (*at, 0), seen)
    return pa.Array.from_buffers(kind, len(column), buffers, -1, column.offset, [items])
