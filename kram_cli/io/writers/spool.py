"""Arrow columns as NumPy arrays, whose type and length must be known before the first row."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.errors import KramError
from kram_cli.io import vectors
from kram_cli.io.readers.arrays import BFLOAT16
from kram_cli.io.readers.table import STORED


@dataclass
class Column:
    """What has been learnt of a column from the rows so far."""

    field: pa.Field
    nulls: bool = False
    longest: int = 1
    """Bytes in the longest text."""
    shape: tuple[int, ...] | None = None
    """Of each row; None until a row of a variable-length list has been seen."""

    def __post_init__(self) -> None:
        listed = vectors.is_list(getattr(self.field.type, "storage_type", self.field.type))
        self.shape = vectors.fixed_shape(self.field.type) if listed else ()

    @property
    def element(self) -> pa.DataType:
        kind = vectors.element_type(self.field.type)
        if pa.types.is_decimal(kind):
            return pa.float64() if kind.scale else pa.int64()
        return kind.value_type if pa.types.is_dictionary(kind) else kind

    @property
    def text(self) -> bool:
        """Whether it is text, or has a type that only text can hold in full."""
        numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
        return not any(test(self.element) for test in numeric)

    @property
    def dtype(self) -> np.dtype:
        stored = (self.field.metadata or {}).get(STORED, b"").decode()
        if self.text:
            size = np.dtype(stored).itemsize // (4 if "U" in stored else 1) if stored else 0
            return np.dtype(f"{'S' if 'S' in stored else 'U'}{max(size, self.longest)}")
        if stored:
            return BFLOAT16
        plain = pa.array([], self.element).to_numpy(zero_copy_only=False).dtype
        return np.dtype("f8") if self.nulls and plain.kind != "f" else plain

    def learn(self, column: pa.Array) -> None:
        if self.shape is None:
            self.shape = (pc.max(pc.list_value_length(column)).as_py() or 0,)
        values = self.values(column)
        self.nulls |= values.null_count > 0
        if self.text:
            self.longest = max(self.longest, pc.max(pc.binary_length(values)).as_py() or 0)

    def values(self, column: pa.Array) -> pa.Array:
        """Every value, row after row."""
        column = getattr(column, "storage", column)
        while vectors.is_list(column.type):
            lengths = pc.min_max(pc.list_value_length(column)).as_py()
            even = pa.types.is_fixed_size_list(column.type) or {*lengths.values()} == {
                *(self.shape or ())
            }
            if column.null_count or not even:
                raise KramError(
                    f"The rows of {self.field.name!r} differ in length, which an array cannot "
                    f"hold. Write parquet, or add --drop {self.field.name}."
                )
            column = column.flatten()
        return column.cast(pa.large_string() if self.text else self.element)

    def to_numpy(self, column: pa.Array) -> np.ndarray:
        """No value becomes NaN, or empty text. Text comes as objects, to be stored as fits."""
        values = self.values(column)
        if self.text:
            array = values.fill_null("").to_numpy(zero_copy_only=False)
        elif self.dtype == BFLOAT16:
            bits = values.to_numpy().view(np.uint32)
            array = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2").view(BFLOAT16)
        else:
            array = values.cast(pa.from_numpy_dtype(self.dtype)).to_numpy(zero_copy_only=False)
        return array.reshape(len(column), *(self.shape or ()))

    def to_fixed(self, column: pa.Array) -> np.ndarray:
        """The same, with text padded to one width."""
        array, dtype = self.to_numpy(column), self.dtype
        if dtype.kind == "S":
            array = np.char.encode(array.astype(str))
        return array.astype(dtype, copy=False)


class Spool:
    """A stream of batches, set aside on disk to be read again."""

    def __init__(self, file: IO[bytes], schema: pa.Schema, batches: Iterable[pa.RecordBatch]):
        self._file = file
        self.columns = {field.name: Column(field) for field in schema}
        self.rows = 0
        with pa.ipc.new_stream(file, schema) as writer:
            for batch in batches:
                for name, column in self.columns.items():
                    column.learn(batch[name])
                writer.write_batch(batch)
                self.rows += len(batch)

    def batches(self) -> Iterator[pa.RecordBatch]:
        self._file.seek(0)
        return iter(pa.ipc.open_stream(self._file))


@contextmanager
def spooled(beside: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[Spool]:
    with tempfile.TemporaryFile(dir=os.path.dirname(beside), prefix=".") as file:
        yield Spool(file, schema, batches)
