"""What a format can hold, and what one output in it looks like."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.core.errors import KramError
from kram_cli.io import vectors
from kram_cli.io.structs import Steps, below, edited, extract
from kram_cli.io.writing.cells import converting

PROVENANCE = b"kram"
"""The key, in a schema's metadata, of the JSON list of erasures, oldest first."""


@dataclass(frozen=True)
class Format:
    """The fields of a subclass describe one file's arrangement, such as a CSV's delimiter."""

    name: ClassVar[str]
    has_arrow_types: ClassVar = False
    has_structs: ClassVar = False
    """Otherwise each field of a struct becomes a column."""
    has_json: ClassVar = False
    """A column of any nested type can be held as JSON."""
    has_types: ClassVar = True
    """Otherwise every cell is text."""
    has_groups: ClassVar = False
    """A slash in a column's name is a level of nesting."""
    stated_floats: ClassVar[str | None] = None
    """The type of the vectors, where the format does not state one."""
    field_notes: ClassVar[tuple[bytes, ...]] = ()
    """Of the notes that readers leave in fields' metadata, those that this writer needs."""

    @property
    def has_columns(self) -> bool:
        """Whether it holds anything besides the vectors."""
        return True

    @property
    def has_wide_vectors(self) -> bool:
        """Whether a column for each coordinate stays so."""
        return self.has_structs

    def vector_field(
        self, old: pa.Field, layout: vectors.Layout, keep: bool
    ) -> tuple[vectors.Layout, pa.Field] | None:
        """A form of its own for the vectors. `keep` is whether the input's form may stay."""
        return None

    def adapt(self, spec: OutputSpec, drops: Callable[[str], bool]) -> OutputSpec:
        return spec

    def changes_on_reading(self, values: pa.Array) -> Iterator[str]:
        """How these single values may differ from those in the file."""
        return iter(())

    def changes_on_writing(self, column: pa.Array, output: pa.Field, name: str) -> Iterator[str]:
        """How a column's cells will differ from what they are, in the file of this name."""
        return iter(())


@dataclass(frozen=True)
class OutputSpec:
    name: str
    """The output's own, in lower case."""
    format: Format
    origin: Format
    schema: pa.Schema
    layout: vectors.Layout
    dtype: np.dtype
    vector_fields: dict[Steps, pa.Field]
    """What the vectors are written as, by their place in the input."""
    replaced: list[pa.Field]
    """The input's vector columns."""
    inputs: pa.Schema
    """The input's columns that are copied, wholly or in part, with the types that they get."""
    carried: dict[str, Steps]
    """The output's other columns, each with its place in the input."""
    dropped: tuple[Steps, ...]
    in_path: tuple[str, ...]
    """The input's columns that come from the names of folders."""
    lost_attributes: tuple[str, ...] = ()
    """The names of the attributes and metadata keys that are not copied."""
    attributes: dict[str, dict[str, object]] = field(default_factory=dict)
    """Those that are copied outside the schema, by the path that each is on."""
    kept_parts: tuple[str, ...] = ()
    """Parts of the input that are no columns, and that the writer copies."""
    hidden: tuple[str, ...] = ()
    """The input's hidden columns that `batch` needs. Each shard then has a spec of its own."""

    @property
    def vector_columns(self) -> list[str]:
        return [each.name for each in self.vector_fields.values()]

    @property
    def same_format(self) -> bool:
        return self.format.name == self.origin.name

    def conform(self, others: pa.RecordBatch) -> pa.RecordBatch:
        """Columns as they were read, with the types of `inputs`."""
        for wanted in self.inputs:
            column = others[wanted.name]
            if column.type != wanted.type:
                if vectors.is_text(column.type) and vectors.is_number(wanted.type):
                    column = vectors.nulled(column, pc.equal(column, ""))
                with converting(wanted.name):
                    column = column.cast(wanted.type)
                others = others.set_column(others.schema.names.index(wanted.name), wanted, column)
        return others

    def copied(self, others: pa.RecordBatch) -> Iterator[tuple[str, pa.Array]]:
        """All that reaches the output unchanged, by the input's columns."""
        gone = dict.fromkeys([*self.dropped, *self.vector_fields])
        for name in self.inputs.names:
            if (column := edited(others[name], below(gone, (name,)))) is not None:
                yield name, column

    def encode(self, matrix: np.ndarray) -> list[pa.Array]:
        if self.dtype == np.float16 and np.abs(matrix).max(initial=0) > np.finfo("f2").max:
            raise KramError("An erased value is too large for float16. Add --dtype float32.")
        kinds = [each.type for each in self.vector_fields.values()]
        return self.layout.encode(matrix.astype(self.dtype, copy=False), kinds)

    def batch(self, matrix: np.ndarray, others: pa.RecordBatch) -> pa.RecordBatch:
        """New vectors, beside the columns that the old ones came with."""
        encoded = self.encode(matrix)
        columns = dict(zip(self.vector_columns, encoded, strict=True))
        inner = {s: new for s, new in zip(self.vector_fields, encoded, strict=True) if s[1:]}
        edits = dict.fromkeys(self.dropped) | inner
        for name, steps in self.carried.items():
            columns[name] = edited(extract(others, steps), below(edits, steps))
        arrays = [columns[name] for name in self.schema.names]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)
