"""Replacing and removing fields inside struct columns, and taking such columns apart."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import TypeVar

import pyarrow as pa

from kram_cli.io import vectors
from kram_cli.io.readers.table import path_of
from kram_cli.io.writers.cells import relisted

T = TypeVar("T")

Steps = tuple[str | int, ...]
"""A column, then fields of structs, with 0 for the items of a list."""


def steps_to(field: pa.Field) -> Steps:
    return tuple(path_of(field) or [field.name])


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
