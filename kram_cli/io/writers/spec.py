"""What an output looks like, given what its input does."""

from __future__ import annotations

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.errors import KramError
from kram_cli.io import provenance, vectors
from kram_cli.io.choice import Candidate
from kram_cli.io.listing import File
from kram_cli.io.names import group_of, leaf
from kram_cli.io.readers import FORMATS, format_of
from kram_cli.io.readers.table import RECORDS, STORED, Table

SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"


@dataclass(frozen=True)
class OutputSpec:
    extension: str
    schema: pa.Schema
    vector_columns: tuple[str, ...]
    layout: vectors.Layout
    dtype: np.dtype
    carried: dict[str, str]
    """The other columns: each one's name in the input, by its name in the output."""
    arrangement: str
    """The input's `Table.layout`, where the format is the same."""
    template: File | None
    """The input, where the format is the same."""

    @property
    def format(self) -> str:
        return FORMATS[self.extension]

    def batch(self, matrix: np.ndarray, others: pa.RecordBatch) -> pa.RecordBatch:
        """Erased rows, beside the columns that they came with."""
        if self.dtype == np.float16 and np.abs(matrix).max(initial=0) > np.finfo("f2").max:
            raise KramError("An erased value is too large for float16. Add --dtype float32.")
        kinds = [self.schema.field(name).type for name in self.vector_columns]
        encoded = self.layout.encode(matrix.astype(self.dtype, copy=False), kinds)
        columns = dict(zip(self.vector_columns, encoded, strict=True))
        for name, origin in self.carried.items():
            column, kind = others[origin], self.schema.field(name).type
            if pa.types.is_string(column.type) and vectors.is_number(kind):
                column = vectors.nulled(column, pc.equal(column, ""))
            columns[name] = column if column.type == kind else column.cast(kind)
        return pa.RecordBatch.from_arrays(
            [columns[n] for n in self.schema.names], schema=self.schema
        )


def output_spec(
    file: File,
    table: Table,
    columns: pa.Schema,
    choice: Candidate,
    *,
    width: int,
    extension: str,
    dropped: Collection[str],
    dtype: str | None,
    erased_by: str,
) -> OutputSpec:
    """Keep all of the input that the output's format has room for."""
    target = FORMATS[extension]
    same = target == format_of(file)
    arrangement = table.layout if same else ""
    held = [columns.field(name) for name in choice.columns]
    element = np.dtype(dtype or _float_type(held))
    layout, fields = _vector_fields(held, choice, width, element, target, same, bool(dtype))
    if layout is vectors.WIDE and target not in ("parquet", "csv") and arrangement != RECORDS:
        name = f"{group_of(held[0].name)}embedding"
        layout, fields = vectors.LISTS, [_matrix_field(name, width, element)]

    # Each vector column takes the place of the one that it comes from.
    successors = dict(zip(choice.columns, fields, strict=False))
    left_out = {*choice.columns, *dropped}
    has_room = target != "npy" or arrangement == RECORDS
    carried = {each.name: each for each in columns if has_room and each.name not in left_out}
    for field in carried.values():
        _check_fits(file, field, target)
    kept = successors | carried
    ordered = [kept[name] for name in columns.names if name in kept]
    names = [field.name for field in ordered]
    if len(set(names)) < len(names):
        raise KramError(f"{file} already has a column {fields[0].name!r}. Add --drop for it.")
    leaves = [leaf(name) for name in names]
    flatten = format_of(file) == "hdf5" and not same and len(set(leaves)) == len(leaves)
    renamed = dict(zip(names, leaves if flatten else names, strict=True))

    retyped = {name for name, field in successors.items() if field.type != columns.field(name).type}
    metadata = _metadata(table.schema, set(names), retyped) if same else {}
    return OutputSpec(
        extension,
        pa.schema(
            [_for_format(field, target).with_name(renamed[field.name]) for field in ordered],
            metadata | {provenance.KEY.encode(): erased_by.encode()},
        ),
        tuple(renamed[field.name] for field in fields),
        layout,
        element,
        {renamed[name]: name for name in carried},
        arrangement,
        file if same else None,
    )


def _float_type(held: list[pa.Field]) -> str:
    """The input's own. Integers would round the erasure away, so they become float32."""
    kinds = [vectors.element_type(field.type) for field in held]
    return f"float{max(kind.bit_width if pa.types.is_floating(kind) else 32 for kind in kinds)}"


def _matrix_field(name: str, width: int, element: np.dtype) -> pa.Field:
    return pa.field(name, pa.list_(pa.from_numpy_dtype(element), width))


def _vector_fields(
    held: list[pa.Field],
    choice: Candidate,
    width: int,
    element: np.dtype,
    target: str,
    same: bool,
    stated: bool,
) -> tuple[vectors.Layout, list[pa.Field]]:
    layout, first = vectors.layout_of(held), held[0]
    text = vectors.BRACED_TEXT if choice.braced else vectors.TEXT
    if layout is vectors.WIDE:
        return layout, [pa.field(each.name, pa.from_numpy_dtype(element)) for each in held]
    if target == "csv":
        return text, [pa.field(first.name, pa.string())]
    if same and target == "parquet" and not stated and layout in (vectors.SPARK, vectors.TEXT):
        return vectors.SPARK if layout is vectors.SPARK else text, held
    if (
        same
        and layout is vectors.LISTS
        and (target == "parquet" or vectors.fixed_shape(first.type))
    ):
        (empty,) = layout.encode(np.empty((0, width), element), [first.type])
        field = first.with_type(empty.type)
        return layout, [field.remove_metadata() if stated else field]
    return vectors.LISTS, [_matrix_field(first.name, width, element)]


def _check_fits(file: File, field: pa.Field, target: str) -> None:
    nested = pa.types.is_nested(getattr(field.type, "storage_type", field.type))
    numbers = vectors.layout_of([field]) is vectors.LISTS and not pa.types.is_struct(field.type)
    if nested and target != "parquet" and not (numbers or vectors.fixed_shape(field.type)):
        raise KramError(
            f"{file}: {field.name!r} has the type {field.type}, which {target} cannot hold. "
            f"Write parquet, or add --drop {field.name}."
        )


def _for_format(field: pa.Field, target: str) -> pa.Field:
    """Without the notes that readers leave on fields, save the one that array formats need."""
    wanted = () if target == "parquet" else (STORED,)
    kept = {k: v for k, v in (field.metadata or {}).items() if k in wanted or k[:5] != b"kram."}
    return field.with_metadata(kept) if kept else field.remove_metadata()


def _metadata(schema: pa.Schema, kept: set[str], retyped: set[str]) -> dict[bytes, bytes]:
    """The input's metadata, less what pandas, Hugging Face and Spark say of changed columns."""
    metadata = dict(schema.metadata or {})
    intact = kept - retyped

    def pandas(about: dict) -> None:
        about["columns"] = [c for c in about["columns"] if c.get("field_name", c["name"]) in intact]
        about["index_columns"] = [
            index for index in about["index_columns"] if isinstance(index, dict) or index in kept
        ]

    def hugging_face(about: dict) -> None:
        features = about["info"]["features"]
        about["info"]["features"] = {name: features[name] for name in features if name in intact}
        about.pop("fingerprint", None)  # the key to its cache of the old rows

    def spark(about: dict) -> None:
        about["fields"] = [field for field in about["fields"] if field["name"] in kept]

    for key, edit in ((b"pandas", pandas), (b"huggingface", hugging_face), (SPARK_SCHEMA, spark)):
        with suppress(KeyError, TypeError, ValueError):  # unknown forms are left out
            about = json.loads(metadata.pop(key))
            edit(about)
            if not (key == SPARK_SCHEMA and retyped):  # Spark would trust it over the file
                metadata[key] = json.dumps(about).encode()
    return metadata
