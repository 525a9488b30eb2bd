"""Choosing an output's columns: the vectors, the id, and those that the user asks to keep."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.wording import listed
from kram_cli.io import vectors
from kram_cli.io.inputs import Input
from kram_cli.io.names import expand, find, loose
from kram_cli.io.structs import is_inner
from kram_cli.io.writing.formats import JSON_LINES, format_of
from kram_cli.io.writing.rows import converting


@dataclass(frozen=True)
class Columns:
    """What every shard of an output holds."""

    schema: pa.Schema
    """It has none of the input's metadata."""
    vector_column: str
    kept: tuple[str, ...]
    left_out: tuple[str, ...]

    def batch(self, matrix: np.ndarray, kept: dict[str, pa.Array]) -> pa.RecordBatch:
        """Return erased vectors beside the kept cells of their rows."""
        dtype = np.dtype(f"float{self.schema.field(self.vector_column).type.value_type.bit_width}")
        if dtype == np.float16 and np.abs(matrix).max() > np.finfo(dtype).max:
            raise KramError("An erased value is too large for float16. Add --dtype float32.")
        values = matrix.astype(dtype, copy=False).reshape(-1)
        columns = kept | {
            self.vector_column: pa.FixedSizeListArray.from_arrays(values, matrix.shape[1])
        }
        return pa.record_batch([columns[name] for name in self.schema.names], schema=self.schema)

    def kept_cells(self, read: pa.RecordBatch) -> dict[str, pa.Array]:
        """Return a shard's kept columns in the output's types. A cast that rounds is refused."""
        cells = {}
        for name in self.kept:
            with converting(name):
                cells[name] = read[name].cast(self.schema.field(name).type)
        return cells


def is_concept(name: str, concept_columns: Sequence[str]) -> bool:
    """Return whether a column is a concept's, in any spelling, HDF5 group or struct."""
    own_names = {loose(re.split("[/.]", each)[-1]) for each in concept_columns}
    return loose(re.split("[/.]", name)[-1]) in own_names


def choose_columns(
    given: Input,
    *,
    id_column: str | None,
    keep: Sequence[str],
    concept_columns: Sequence[str],
    dtype: str | None,
    vectors_only: bool,
) -> Columns:
    """Return the columns to write. `vectors_only` is for a format with no room for others."""
    schemas = _shard_schemas(given)
    held = given.choice.columns
    kept = _requested(given, [*filter(None, [id_column]), *keep], concept_columns)
    if vectors_only and kept:
        raise KramError(
            f"A .npy file holds only the vectors, so it cannot keep {kept[0]!r}. "
            "Write a .parquet, .npz or .h5 file."
        )
    if not (id_column or vectors_only):
        own_id = find("id", given.schema.names, given.name)
        if own_id and own_id not in held and not is_concept(own_id, concept_columns):
            kept.append(own_id)

    vector_column = held[0] if len(held) == 1 else "embedding"
    if vector_column in kept:
        raise KramError(f"{vector_column!r} cannot be kept, as the vectors are given that name.")
    fields = []
    for name in given.schema.names:
        if name == held[0]:
            number = pa.from_numpy_dtype(np.dtype(dtype or _float_type(given, schemas)))
            fields.append(pa.field(vector_column, pa.list_(number, given.width)))
        elif name in kept:
            fields.append(pa.field(name, _common_type(name, schemas)))
    names = [field.name for field in fields if field.name != vector_column]
    return Columns(
        schema=pa.schema(fields),
        vector_column=vector_column,
        kept=tuple(names),
        left_out=_left_out(schemas, {*names, *held}),
    )


def _shard_schemas(given: Input) -> list[pa.Schema]:
    """Return the distinct schemas of the shards that have vectors."""
    schemas: list[pa.Schema] = []
    for source in given.sources:
        with source.open() as table:
            if given.has_vectors(source, table) and table.schema not in schemas:
                schemas.append(table.schema)
    return schemas or [given.schema]


def _parents(name: str, schema: pa.Schema) -> set[str]:
    """Return the structs or JSON columns that a field such as `a.b.c` is a part of."""
    if not is_inner(schema.field(name)):
        return set()
    prefixes = (name[: dot.start()] for dot in re.finditer(r"\.", name))
    return {prefix for prefix in prefixes if schema.get_field_index(prefix) >= 0}


def _requested(given: Input, specs: Sequence[str], concept_columns: Sequence[str]) -> list[str]:
    """Return the columns that are named. A glob matches no concept's column and no raw vectors."""
    schema = given.schema
    held = set(given.choice.columns)
    raw = held | {name for name in schema.names if _parents(name, schema) & held}
    raw |= {parent for name in held for parent in _parents(name, schema)}
    concepts = {name for name in schema.names if is_concept(name, concept_columns)}
    around = {
        n for n in schema.names for c in {*concepts, *concept_columns} if c.startswith(f"{n}.")
    }
    concepts |= around | {name for name in schema.names if _parents(name, schema) & concepts}

    kept = []
    for spec in specs:
        for part in [spec] if spec in schema.names else spec.split(","):
            matches = expand(part.strip(), schema.names)
            if matches != [part.strip()]:
                allowed = [name for name in matches if name not in raw | concepts]
                kept += [name for name in allowed if _parents(name, schema).isdisjoint(allowed)]
            elif (name := given.require(matches[0])) not in raw:
                kept.append(name)
            elif name not in held:
                raise KramError(
                    f"{name!r} holds the vectors as they were before erasure, so it cannot be "
                    "kept. Name the fields that you need, as in --keep struct.field."
                )
    return kept


def _left_out(schemas: Sequence[pa.Schema], written: set[str]) -> tuple[str, ...]:
    """Return the other columns. A struct stands for its fields, unless some of them are written."""
    left_out: dict[str, None] = {}
    for schema in schemas:
        present = written.intersection(schema.names)
        opened = {parent for name in present for parent in _parents(name, schema)} - written
        for name in schema.names:
            if name not in written and name not in opened and _parents(name, schema) <= opened:
                left_out[name] = None
    return tuple(left_out)


def _float_type(given: Input, schemas: Sequence[pa.Schema]) -> str:
    """Return the input's own type. Integers would round the erasure away, so they get float32."""
    if format_of(given.sample.name) is JSON_LINES:  # JSON does not say how wide its numbers are
        return "float32"
    kinds = {
        vectors.element_type(schema.field(name).type)
        for schema in schemas
        for name in given.choice.columns
    }
    return f"float{max(kind.bit_width if pa.types.is_floating(kind) else 32 for kind in kinds)}"


def _common_type(name: str, schemas: Sequence[pa.Schema]) -> pa.DataType:
    """Return a type that holds the column's values in every shard."""
    kinds = {_plain_type(schema.field(name).type) for schema in schemas if name in schema.names}
    described = sorted(map(str, kinds - {pa.null()}))
    # Arrow would also turn decimals into floats, and text into bytes.
    families = {("decimal" in each, "binary" in each) for each in described}
    with suppress(pa.ArrowException):
        if len(families) <= 1:
            each_alone = [pa.schema({name: kind}) for kind in kinds]
            return pa.unify_schemas(each_alone, promote_options="permissive").field(0).type
    raise KramError(
        f"The column {name!r} has the types {listed(described)} in different shards, and no type "
        "holds them all. Give it one type, or apply the model to each kind of shard on its own."
    )


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """Return a type without metadata, dictionaries or views, which can hold other rows' text."""
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain_type(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_plain_type(kind.value_type), kind.list_size)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(_plain_type(kind.value_type))
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)
