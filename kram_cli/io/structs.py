"""The fields inside struct columns: as columns with dotted names, replaced or removed."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.io import vectors
from kram_cli.io.writing.cells import relisted

T = TypeVar("T")

Steps = tuple[str | int, ...]
"""A stored column, then fields of structs, with 0 for the items of a list."""
_NESTED = b"kram.nested"
"""Field metadata on a field of a struct that is also offered as a column: its steps, as JSON."""


def steps_to(field: pa.Field) -> Steps:
    steps = (field.metadata or {}).get(_NESTED)
    return tuple(json.loads(steps)) if steps else (field.name,)


def is_inner(field: pa.Field) -> bool:
    return _NESTED in (field.metadata or {})


def with_inner_fields(schema: pa.Schema) -> pa.Schema:
    """Then every field at any depth, but for one whose name a stored column has."""
    found, taken = [], set(schema.names)
    for column in schema:
        for steps, kind in _walk((column.name,), column.type):
            if dotted(steps) not in taken:
                taken.add(dotted(steps))
                found.append(pa.field(dotted(steps), kind, metadata={_NESTED: json.dumps(steps)}))
    return pa.schema([*schema, *found])


def _walk(steps: Steps, kind: pa.DataType) -> Iterator[tuple[Steps, pa.DataType]]:
    if pa.types.is_struct(kind):
        for field in kind:
            if kind.get_field_index(field.name) >= 0:  # not a name that is there twice
                yield (*steps, field.name), field.type
                yield from _walk((*steps, field.name), field.type)
    elif vectors.is_list(kind) and pa.types.is_struct(kind.value_type):
        # An embedding service answers each request with a list of one result.
        for inner, each in _walk((*steps, 0), kind.value_type):
            floats = vectors.is_list(each) and pa.types.is_floating(each.value_type)
            if floats or inner[-1] == "embedding":
                yield inner, each


def extract(batch: pa.RecordBatch, steps: Steps) -> pa.Array:
    """A field's values: null where a struct on the way is, or a list has not exactly one item."""
    array = batch.column(steps[0])
    for step in steps[1:]:
        if isinstance(step, str):
            array = pc.struct_field(array, [array.type.get_field_index(step)])
        else:
            lengths = vectors.lengths_of(array)
            array = array.flatten().take(pa.array(np.cumsum(lengths) - 1, mask=lengths != 1))
    return array


def dotted(steps: Steps) -> str:
    return ".".join(step for step in steps if isinstance(step, str))


def within(inner: Steps, outer: Steps) -> bool:
    return inner[: len(outer)] == outer


def below(edits: Mapping[Steps, T], start: Steps) -> dict[Steps, T]:
    """The edits at or under a place, as seen from it."""
    return {steps[len(start) :]: new for steps, new in edits.items() if within(steps, start)}


def edited(column: pa.Array, edits: Mapping[Steps, pa.Array | None]) -> pa.Array | None:
    """With some fields replaced, or removed where given None. None if nothing is left."""
    if not edits or () in edits:
        return edits.get((), column)
    kind = column.type
    if not pa.types.is_struct(kind):
        items = edited(column.flatten(), below(edits, (0,)))
        if items is None:
            return None
        item = kind.value_field.with_type(items.type)
        lists = pa.large_list if pa.types.is_large_list(kind) else pa.list_
        return relisted(column, items).cast(lists(item))
    parts = [
        (field.with_type(part.type), part)
        for index, field in enumerate(kind)
        if (part := edited(column.field(index), below(edits, (field.name,)))) is not None
    ]
    if not parts:
        return None
    fields, arrays = zip(*parts, strict=True)
    return pa.StructArray.from_arrays(arrays, fields=fields, mask=column.is_null())


def leaves(
    field: pa.Field, steps: Steps, vector_steps: Collection[Steps]
) -> Iterator[tuple[Steps, pa.Field]]:
    """A column's fields under dotted names. A list is opened only if the vector is in it."""
    kind = field.type
    if pa.types.is_struct(kind) and steps not in vector_steps:
        for inner in kind:
            yield from leaves(inner.with_nullable(True), (*steps, inner.name), vector_steps)
    elif vectors.is_list(kind) and any(within(each, (*steps, 0)) for each in vector_steps):
        yield from leaves(kind.value_field, (*steps, 0), vector_steps)
    else:
        yield steps, field.with_name(dotted(steps))
