"""The parts of a column that are columns too: fields of structs, and keys of JSON objects."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.io import vectors

_INNER = b"kram.nested"


def is_inner(field: pa.Field) -> bool:
    return _INNER in (field.metadata or {})


def parts(name: str, cells: pa.Array, keys: Sequence[str]) -> Iterator[tuple[pa.Field, pa.Array]]:
    """Yield each field of a struct at any depth, or each of a text's JSON `keys`, as `a.b`."""
    objects = list(map(_json_object, cells.to_pylist())) if keys else []
    for key in keys:
        texts = [None if each.get(key) is None else str(each[key]) for each in objects]
        field = pa.field(f"{name}.{key}", pa.string(), metadata={_INNER: "", vectors.UNTYPED: ","})
        yield field, pa.array(texts, pa.string())
    if pa.types.is_struct(cells.type):
        for member, inner in zip(cells.type, cells.flatten(), strict=True):
            yield pa.field(f"{name}.{member.name}", inner.type, metadata={_INNER: ""}), inner
            yield from parts(f"{name}.{member.name}", inner, ())
    elif vectors.is_list(cells.type) and pa.types.is_struct(cells.type.value_type):
        # An embedding service answers each request with a list of one result.
        lengths = vectors.lengths_of(cells)
        only_items = cells.flatten().take(pa.array(np.cumsum(lengths) - 1, mask=lengths != 1))
        for field, inner in parts(name, only_items, ()):
            has_floats = vectors.is_list(inner.type) and pa.types.is_floating(inner.type.value_type)
            if has_floats or field.name.endswith(".embedding"):
                yield field, inner


def json_keys(texts: pa.Array) -> list[str]:
    """Return the keys of the JSON objects in some text, where they have single values."""
    texts = texts.cast(pa.large_string())
    objects = map(_json_object, texts.filter(pc.starts_with(texts, "{")).to_pylist())
    pairs = (pair for each in objects for pair in each.items())
    return list({key: None for key, value in pairs if not isinstance(value, (dict, list))})


def _json_object(text: str | None) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return {**json.loads(text or "{}")}
    return {}
