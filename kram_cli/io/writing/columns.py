"""Choosing an output's columns: the vectors, the id, and those that the user asks to keep."""

import re
from collections.abc import Collection, Sequence

import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io import vectors
from kram_cli.io.inputs import Input
from kram_cli.io.interfaces import is_inner
from kram_cli.io.names import expand, loose, no_column
from kram_cli.io.writing.rows import converting
from kram_cli.io.writing.sink import JSON_LINES, format_of


def is_concept(name: str, concept_columns: Collection[str]) -> bool:
    """Return whether a column is a concept's, in any spelling, HDF5 group or struct."""
    own_names = {loose(re.split("[/.]", each)[-1]) for each in concept_columns}
    return loose(re.split("[/.]", name)[-1]) in own_names


def _parents(name: str) -> set[str]:
    """Return the names of the structs or JSON columns that could hold a field such as `a.b.c`."""
    return {name[: dot.start()] for dot in re.finditer(r"\.", name)}


def _related(names: Collection[str], schema: pa.Schema) -> set[str]:
    """Return some columns, with those that hold them and the fields that they hold."""
    inner = {f.name for f in schema if is_inner(f) and not _parents(f.name).isdisjoint(names)}
    return inner.union(names, *map(_parents, names))


def kept_columns(given: Input, specs: Sequence[str], concept_columns: Sequence[str]) -> list[str]:
    """Return the columns that are named. A glob matches no concept's column and no raw vectors."""
    names = given.schema.names
    raw = _related(given.choice.columns, given.schema)
    concepts = [name for name in names if is_concept(name, concept_columns)]
    unmatched = raw | _related([*concepts, *concept_columns], given.schema)
    kept = []
    for spec in specs:
        for part in [spec] if spec in names else map(str.strip, spec.split(",")):
            if (matches := expand(part, names)) != [part]:
                allowed = [given.schema.field(name) for name in matches if name not in unmatched]
                whole = {field.name for field in allowed}
                kept += [f.name for f in allowed if not (is_inner(f) and _parents(f.name) & whole)]
            elif not (name := given.find(part)):
                raise no_column(part, given, given.name)
            elif name not in raw:
                kept.append(name)
            elif name not in given.choice.columns:
                raise KramError(
                    f"{name!r} holds the vectors as they were before erasure, so it cannot be "
                    "kept. Name the fields that you need, as in --keep struct.field."
                )
    return kept


def output_schema(
    given: Input, kept: Collection[str], dtype: str | None
) -> tuple[pa.Schema, list[str]]:
    """Return one schema for every shard, with no metadata, and the names of what is left out."""
    held = given.choice.columns
    if given.vector_column in kept:
        raise KramError("The column 'embedding' cannot be kept, as the vectors get that name.")
    types: dict[pa.Field, None] = dict.fromkeys(given.schema)  # a set that keeps its order
    for source in given.sources:
        with source.open() as table:
            types |= dict.fromkeys(table.schema if given.has_rows(source, table) else ())

    # Integers would round the erasure away, and JSON does not say how wide its numbers are.
    numbers = {vectors.element_type(field.type) for field in types if field.name in held}
    bits = max(kind.bit_width if pa.types.is_floating(kind) else 32 for kind in numbers)
    own = "float32" if format_of(given.sample.name) is JSON_LINES else f"float{bits}"
    fields = []
    for name in given.schema.names:
        if name == held[0]:
            number = pa.from_numpy_dtype(dtype or own)
            fields.append((given.vector_column, pa.list_(number, given.width)))
        elif name in kept:
            with converting(name):
                fields.append((name, _common_type({f.type for f in types if f.name == name})))

    written = {*kept, *held}
    opened = set().union(*map(_parents, written)) - written  # structs of which a part is written
    others = [field for field in types if field.name not in written and field.name not in opened]
    left_out = [f.name for f in others if not is_inner(f) or _parents(f.name) <= opened]
    return pa.schema(fields), list(dict.fromkeys([*left_out, *given.unread]))


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    """Return a type that holds every shard's values. A cast that would round one is refused."""
    kinds = set(map(_plain_type, kinds))
    # Arrow would also turn decimals into floats, and text into bytes.
    if len({("decimal" in str(kind), "binary" in str(kind)) for kind in kinds - {pa.null()}}) > 1:
        raise TypeError("its type differs between shards")
    schemas = [pa.schema({"it": kind}) for kind in kinds]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """Return a type without metadata, dictionaries or views, which can hold other rows' text."""
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain_type(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))
    if isinstance(kind, (pa.ListType, pa.LargeListType, pa.FixedSizeListType)):
        return pa.list_(_plain_type(kind.value_type), getattr(kind, "list_size", -1))
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)
