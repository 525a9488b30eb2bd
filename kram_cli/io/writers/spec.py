"""What an output looks like, given what its input does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.errors import KramError
from kram_cli.io import provenance, vectors
from kram_cli.io.choice import Candidate
from kram_cli.io.listing import File
from kram_cli.io.names import group_of, leaf
from kram_cli.io.readers import format_of
from kram_cli.io.readers.structs import extract, inner_fields
from kram_cli.io.readers.table import HEADER, HEADERLESS, RECORDS, STORED, UNTYPED, Table
from kram_cli.io.writers import metadata
from kram_cli.io.writers.cells import cannot_hold, converting
from kram_cli.io.writers.structs import Steps, below, edited, leaves, steps_to, within

ARROW_TYPED = ("parquet", "arrow")
"""The formats that have every type, and a place for metadata."""
NESTING = (*ARROW_TYPED, "jsonl")
"""Those that have structs. In the others, each field of a struct is a column."""
ARRAYS = ("npy", "npz", "hdf5")
"""Those in which a column has one shape, and no missing values."""
LINES = "kram.lines"
"""The column of an input's own lines, from which JSON Lines are written back."""

_FIELD_NOTES = {"csv": (HEADER,), **dict.fromkeys(ARRAYS, (STORED,))}
"""Of the notes that readers leave on fields, those that a format's writer needs."""


@dataclass(frozen=True)
class OutputSpec:
    name: str
    """The file's own, in lower case."""
    format: str
    origin: str
    """The input's format."""
    schema: pa.Schema
    layout: vectors.Layout
    dtype: np.dtype
    vector_fields: dict[Steps, pa.Field]
    """What the erased vectors are written as, by their place in the input."""
    inputs: pa.Schema
    """The input's columns that are copied, wholly or in part, with the types that they get."""
    carried: dict[str, Steps]
    """The output's other columns, each with its place in the input."""
    dropped: tuple[Steps, ...]
    template: File | None
    """The input, where the format is the same."""
    arrangement: str
    """Its `Table.layout`."""
    delimiter: str
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """HDF5's, by the path that each is on."""
    lost_attributes: tuple[str, ...] = ()
    """The names of those, and of the metadata's keys, that are not copied."""

    @property
    def is_anndata(self) -> bool:
        return self.name.endswith(".h5ad")

    @property
    def vector_columns(self) -> list[str]:
        return [each.name for each in self.vector_fields.values()]

    @property
    def copies_lines(self) -> bool:
        return self.format == "jsonl" and self.template is not None

    def conform(self, others: pa.RecordBatch) -> pa.RecordBatch:
        """Columns as they were read, with the types of `inputs`."""
        for wanted in self.inputs:
            column = others[wanted.name]
            if column.type != wanted.type:
                if pa.types.is_string(column.type) and vectors.is_number(wanted.type):
                    column = vectors.nulled(column, pc.equal(column, ""))
                with converting(wanted.name):
                    column = column.cast(wanted.type)
                others = others.set_column(others.schema.names.index(wanted.name), wanted, column)
        return others

    def copied(self, others: pa.RecordBatch) -> Iterator[tuple[str, pa.Array]]:
        """All that reaches the output unerased, by the input's columns."""
        gone = dict.fromkeys([*self.dropped, *self.vector_fields])
        for name in self.inputs.names:
            if (column := edited(others[name], below(gone, (name,)))) is not None:
                yield name, column

    def batch(self, matrix: np.ndarray, others: pa.RecordBatch) -> pa.RecordBatch:
        """Erased rows, beside the columns that they came with."""
        if self.dtype == np.float16 and np.abs(matrix).max(initial=0) > np.finfo("f2").max:
            raise KramError("An erased value is too large for float16. Add --dtype float32.")
        kinds = [each.type for each in self.vector_fields.values()]
        encoded = self.layout.encode(matrix.astype(self.dtype, copy=False), kinds)
        columns = dict(zip(self.vector_columns, encoded, strict=True))
        inner = {s: new for s, new in zip(self.vector_fields, encoded, strict=True) if s[1:]}
        edits = dict.fromkeys(self.dropped) | inner
        for name, steps in self.carried.items():
            columns[name] = edited(extract(others, list(steps)), below(edits, steps))
        return pa.RecordBatch.from_arrays(
            [columns[name] for name in self.schema.names], schema=self.schema
        )


def with_inner_fields(columns: pa.Schema) -> pa.Schema:
    return pa.schema([*columns, *inner_fields(columns)])


def output_spec(
    file: File,
    table: Table,
    columns: pa.Schema,
    choice: Candidate,
    *,
    width: int,
    name: str,
    target: str,
    drops: Callable[[str], bool],
    dtype: str | None,
    erased_by: str,
) -> OutputSpec:
    """Keep all of the input's stored `columns` that the `target` format has room for."""
    origin, named = format_of(file), with_inner_fields(columns)
    same, alike = target == origin, target == origin or {target, origin} <= {*ARROW_TYPED}
    held = [named.field(column) for column in choice.columns]
    held_at = [steps_to(each) for each in held]
    element = np.dtype(dtype or ("float32" if origin == "jsonl" else float_type(held)))
    arrangement = table.layout if same else ""
    layout, fields = _vector_fields(held, choice, width, element, target, alike, bool(dtype))
    if layout is vectors.WIDE and target not in (*NESTING, "csv") and arrangement != RECORDS:
        matrix = _matrix_field(f"{group_of(held[0].name)}embedding", width, element)
        layout, fields = vectors.LISTS, [matrix]
    # Each vector column takes the place of the one that it comes from.
    successors = dict(zip(held_at, fields, strict=False))
    gone = [
        steps_to(each) for each in named if each.name not in choice.columns and drops(each.name)
    ]
    dropped = tuple(each for each in gone if not any(within(each, at) for at in held_at))

    parts = _parts(columns, target, successors, held_at, dropped)
    if target == "npy" and arrangement != RECORDS:
        parts = successors
    read = {steps[0] for steps in parts if steps not in successors}
    inputs = pa.schema([each for each in columns if each.name in read])
    retyped = {str(s[0]) for s, each in parts.items() if each.type != columns.field(s[0]).type}
    if target == "jsonl" and same:
        in_path = {steps: each for steps, each in parts.items() if steps[0] in table.in_path}
        parts = successors | in_path | {(LINES,): pa.field(LINES, pa.large_string())}
    if arrangement == HEADERLESS and read & {*table.in_path}:
        arrangement = ""  # more columns need their names
    short = [leaf(each.name) for each in parts.values()]
    if origin == "hdf5" and not same and len(set(short)) == len(short):
        parts = {steps: each.with_name(leaf(each.name)) for steps, each in parts.items()}
    for steps, each in parts.items():
        if steps not in successors:
            _check_fits(each, target)
    if twice := [n for n, count in Counter(p.name for p in parts.values()).items() if count > 1]:
        raise KramError(f"{file} already has a column {twice[0]!r}. Add --drop for it.")

    kept = {str(steps[0]) for steps in parts}
    about = metadata.carried_over(table.schema, kept, kept - retyped) if alike else {}
    unwanted = {key: text for key in about if drops(text := key.decode(errors="replace"))}
    about = {key: value for key, value in about.items() if key not in unwanted}
    spec = OutputSpec(
        name=name.lower(),
        format=target,
        origin=origin,
        schema=pa.schema(
            [_for_format(each, target, origin) for each in parts.values()],
            about | {provenance.KEY.encode(): erased_by.encode()},
        ),
        layout=layout,
        dtype=element,
        vector_fields={steps: parts.get(steps, each) for steps, each in successors.items()},
        inputs=inputs,
        carried={each.name: steps for steps, each in parts.items() if steps not in successors},
        dropped=dropped,
        template=file if same else None,
        arrangement=arrangement,
        delimiter=(held[0].metadata or {}).get(UNTYPED, b",").decode(),
        lost_attributes=tuple(unwanted.values()),
    )
    if target == "hdf5" and same:
        from kram_cli.io.writers.hdf5 import with_attributes

        return with_attributes(spec, file, drops)
    return spec


def _parts(
    columns: pa.Schema,
    target: str,
    successors: dict[Steps, pa.Field],
    held_at: list[Steps],
    dropped: tuple[Steps, ...],
) -> dict[Steps, pa.Field]:
    """The output's columns in order, by their places in the input."""
    held, parts = set(held_at), {}
    inner = {steps: pa.nulls(0, each.type) for steps, each in successors.items() if steps[1:]}
    edits = dict.fromkeys(dropped) | inner
    for column in columns:
        whole: Steps = (column.name,)
        for steps, each in [(whole, column)] if target in NESTING else leaves(column, whole, held):
            if steps in successors:
                parts[steps] = successors[steps]
            elif steps in held or any(within(steps, place) for place in dropped):
                continue
            elif not (changes := below(edits, steps)):
                parts[steps] = each
            elif (rest := edited(pa.nulls(0, each.type), changes)) is not None:
                parts[steps] = each.with_type(rest.type)
    return parts


def float_type(held: list[pa.Field]) -> str:
    """The input's own. Integers would round the erasure away, so they become float32."""
    kinds = [vectors.element_type(each.type) for each in held]
    return f"float{max(kind.bit_width if pa.types.is_floating(kind) else 32 for kind in kinds)}"


def _matrix_field(name: str, width: int, element: np.dtype) -> pa.Field:
    return pa.field(name, pa.list_(pa.from_numpy_dtype(element), width))


def _vector_fields(
    held: list[pa.Field],
    choice: Candidate,
    width: int,
    element: np.dtype,
    target: str,
    alike: bool,
    stated: bool,
) -> tuple[vectors.Layout, list[pa.Field]]:
    layout, first = vectors.layout_of(held), held[0]
    if layout is vectors.TEXT and choice.layout in (vectors.BRACED_TEXT, vectors.BASE64):
        layout = choice.layout
    assert layout is not None
    if layout is vectors.WIDE:
        number = pa.from_numpy_dtype(element)
        return layout, [pa.field(each.name, number, metadata=_header(each)) for each in held]
    if target == "csv":
        as_it_was = layout is vectors.BRACED_TEXT or (
            layout is vectors.BASE64 and alike and not stated
        )
        cells = pa.field(first.name, pa.string(), metadata=_header(first))
        return layout if as_it_was else vectors.TEXT, [cells]
    if alike and target in NESTING and not stated and layout is not vectors.LISTS:
        return layout, held
    if alike and layout is vectors.LISTS and (target in NESTING or vectors.fixed_shape(first.type)):
        (empty,) = layout.encode(np.empty((0, width), element), [first.type])
        lists = first.with_type(empty.type)
        return layout, [lists.remove_metadata() if stated else lists]
    return vectors.LISTS, [_matrix_field(first.name, width, element)]


def _header(column: pa.Field) -> dict[bytes, bytes] | None:
    return {key: value for key, value in (column.metadata or {}).items() if key == HEADER} or None


def _check_fits(column: pa.Field, target: str) -> None:
    kind = getattr(column.type, "storage_type", column.type)
    numbers = vectors.layout_of([column]) is vectors.LISTS and "struct" not in str(kind)
    nested = pa.types.is_nested(kind) and not (numbers or vectors.fixed_shape(column.type))
    if nested and target not in NESTING:
        raise cannot_hold(column.name, f"{target} has no type like {column.type}")


def _for_format(column: pa.Field, target: str, origin: str) -> pa.Field:
    notes = dict(column.metadata or {})
    element = vectors.element_type(column.type)
    if origin in ("npy", "npz") and target in ("npy", "npz") and pa.types.is_temporal(element):
        notes[STORED] = pa.array([], element).to_numpy(zero_copy_only=False).dtype.str.encode()
    wanted = _FIELD_NOTES.get(target, ())
    kept = {key: value for key, value in notes.items() if key in wanted or key[:5] != b"kram."}
    return column.with_metadata(kept) if kept else column.remove_metadata()
