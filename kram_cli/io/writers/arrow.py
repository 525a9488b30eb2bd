"""Arrow's IPC file, or its stream where the input was one."""

from __future__ import annotations

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.io.readers.table import STREAM
from kram_cli.io.storage import create
from kram_cli.io.vectors import is_list
from kram_cli.io.writers.cells import converting
from kram_cli.io.writers.spec import OutputSpec


def write(path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    is_stream = spec.arrangement == STREAM or spec.name.endswith(".arrows")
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
