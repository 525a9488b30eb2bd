"""Columns that are worked out from stored ones: fields of structs, and keys of JSON objects."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.io import vectors

_INNER = b"kram.nested"
"""Field metadata on a column that is a part of another."""


class Derived(NamedTuple):
    """A column that is computed from the stored column `origin`, or from any if that is None."""

    field: pa.Field
    origin: str | None
    compute: Callable[[pa.Array], pa.Array]


def is_inner(field: pa.Field) -> bool:
    return _INNER in (field.metadata or {})


def struct_fields(schema: pa.Schema) -> Iterator[Derived]:
    """Yield each field of a struct, at any depth, as a column named `a.b`."""
    for column in schema:
        for path, kind in _paths(column.type):
            name = ".".join([column.name, *filter(None, path)])
            field = pa.field(name, kind, metadata={_INNER: b""})
            yield Derived(field, column.name, partial(_extract, path))


def _paths(kind: pa.DataType) -> Iterator[tuple[tuple[str | None, ...], pa.DataType]]:
    """Yield the way to each nested field, with its type. None stands for a list's only item."""
    if pa.types.is_struct(kind):
        for field in kind:
            if kind.get_field_index(field.name) >= 0:  # It is -1 for a repeated name.
                yield (field.name,), field.type
                yield from (((field.name, *path), inner) for path, inner in _paths(field.type))
    elif vectors.is_list(kind):
        # An embedding service answers each request with a list of one result.
        for path, inner in _paths(kind.value_type):
            has_floats = vectors.is_list(inner) and pa.types.is_floating(inner.value_type)
            if has_floats or path[-1] == "embedding":
                yield (None, *path), inner


def _extract(path: tuple[str | None, ...], array: pa.Array) -> pa.Array:
    """Return a nested field, which is null wherever a list on the way has not exactly one item."""
    for step in path:
        if step is None:
            lengths = vectors.lengths_of(array)
            array = array.flatten().take(pa.array(np.cumsum(lengths) - 1, mask=lengths != 1))
        else:
            array = pc.struct_field(array, [array.type.get_field_index(step)])
    return array


def json_keys(cells: pa.Array) -> list[str]:
    """Return the keys of the JSON objects in some text, where they have single values."""
    cells = cells.cast(pa.large_string())
    objects = map(_json_object, cells.filter(pc.starts_with(cells, "{")).to_pylist())
    pairs = (pair for each in objects for pair in each.items())
    return list({key: None for key, value in pairs if not isinstance(value, (dict, list))})


def json_fields(keys: Mapping[str, list[str]]) -> Iterator[Derived]:
    """Yield each key of a column of JSON text as a column of untyped text named `a.b`."""
    for column, names in keys.items():
        for key in names:
            metadata = {_INNER: b"", vectors.UNTYPED: b","}
            field = pa.field(f"{column}.{key}", pa.string(), metadata=metadata)
            yield Derived(field, column, partial(_json_values, key))


def _json_values(key: str, cells: pa.Array) -> pa.Array:
    values = (_json_object(text).get(key) for text in cells.to_pylist())
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _json_object(text: str | None) -> dict[str, Any]:
    try:
        found = json.loads(text or "{}")
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def constants(values: Mapping[str, str | None]) -> Iterator[Derived]:
    """Yield columns of untyped text that have one value in every row."""
    for name, value in values.items():
        field = pa.field(name, pa.string(), metadata={vectors.UNTYPED: b","})
        yield Derived(field, None, partial(_repeated, value))


def _repeated(value: str | None, other: pa.Array) -> pa.Array:
    return pa.repeat(pa.scalar(value, pa.string()), len(other))
