"""The fields inside struct columns, as columns with dotted names."""

from __future__ import annotations

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.io.readers.table import NESTED, Path


def inner_fields(schema: pa.Schema) -> list[pa.Field]:
    """Every field at any depth, but for one whose name a stored column has."""
    found = dict.fromkeys(schema.names)
    for column in schema:
        for path, kind in _walk([column.name], column.type):
            name = ".".join(step for step in path if isinstance(step, str))
            found.setdefault(name, pa.field(name, kind, metadata={NESTED: json.dumps(path)}))
    return [field for field in found.values() if field is not None]


def _walk(path: Path, kind: pa.DataType) -> Iterator[tuple[Path, pa.DataType]]:
    if pa.types.is_struct(kind):
        for field in kind:
            if kind.get_field_index(field.name) >= 0:  # not a name that is there twice
                yield [*path, field.name], field.type
                yield from _walk([*path, field.name], field.type)
    elif _is_list(kind) and pa.types.is_struct(kind.value_type):
        # An embedding service answers each request with a list of one result.
        for inner, each in _walk([*path, 0], kind.value_type):
            floats = _is_list(each) and pa.types.is_floating(each.value_type)
            if floats or inner[-1] == "embedding":
                yield inner, each


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, (pa.ListType, pa.LargeListType, pa.FixedSizeListType))


def extract(batch: pa.RecordBatch, path: Path) -> pa.Array:
    """A field's values: null where a struct on the way is, or a list has not exactly one item."""
    array = batch.column(path[0])
    for step in path[1:]:
        if isinstance(step, str):
            array = pc.struct_field(array, [array.type.get_field_index(step)])
        else:
            lengths = pc.list_value_length(array).fill_null(0).to_numpy()
            array = array.flatten().take(pa.array(np.cumsum(lengths) - 1, mask=lengths != 1))
    return array
