"""Arrow columns as NumPy arrays, whose type and length must be known before the first row."""

from __future__ import annotations

import math
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.io import vectors
from kram_cli.io.formats.arrays import BFLOAT16, STORED
from kram_cli.io.formats.file import FileFormat
from kram_cli.io.writing import cells

ESCAPE = r"\\x([89a-f][0-9a-f])"
"""How the readers of NumPy and HDF5 spell a byte that is not UTF-8."""

_PADDED_BATCH_BYTES = 16 << 20
_HARMLESS_PADDING_BYTES = 1 << 30
_MOST_PADDING = 100
"""Times its own size that a column of text may take, past the size above."""


class ArrayFormat(FileFormat):
    """A format in which a column has one shape, and no missing values."""

    field_notes = (STORED,)

    def keeps_nulls(self, column: ArrayColumn, name: str) -> bool:
        return False

    def changes_on_reading(self, values: pa.Array) -> Iterator[str]:
        if vectors.is_text(values.type) and pc.match_substring_regex(values, ESCAPE).true_count:
            yield r"bytes that are not UTF-8 and text such as \xe9 are written alike"

    def changes_on_writing(self, column: pa.Array, output: pa.Field, name: str) -> Iterator[str]:
        array, (values,) = ArrayColumn(output), cells.innermost(column)
        kind, fix = vectors.element_type(output.type), "; parquet keeps them"
        if values.null_count and not (array.is_date or self.keeps_nulls(array, name)):
            yield f"missing values become {'empty text' if array.text else 'NaN (a float)'}{fix}"
        if pa.types.is_decimal(kind) and kind.scale:
            yield f"decimals become the nearest floats{fix}"
        elif array.text and not (vectors.is_text(values.type) or pa.types.is_null(values.type)):
            yield f"{values.type} values become text{fix}"


@dataclass
class ArrayColumn:
    """What has been learnt of a column from the rows so far."""

    field: pa.Field
    nulls: bool = False
    longest: int = 1
    """Bytes in the longest text."""
    text_bytes: int = 0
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
        if self.field.type == pa.bool8():
            return pa.bool_()
        return kind.value_type if pa.types.is_dictionary(kind) else kind

    @property
    def stored(self) -> np.dtype | None:
        """The type in a NumPy or HDF5 input, where Arrow's does not tell it."""
        code = (self.field.metadata or {}).get(STORED)
        return np.dtype(code.decode()) if code else None

    @property
    def is_date(self) -> bool:
        return self.stored is not None and self.stored.kind in "Mm"

    @property
    def text(self) -> bool:
        """Whether it is text, or has a type that only text can hold in full."""
        numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
        return not (self.is_date or any(test(self.element) for test in numeric))

    @property
    def dtype(self) -> np.dtype:
        stored = self.stored
        if self.text:
            kind, size = (stored.kind, stored.itemsize) if stored is not None else ("U", 0)
            return np.dtype(f"{kind}{max(size // (4 if kind == 'U' else 1), self.longest)}")
        if stored is not None:
            return stored
        plain = pa.array([], self.element).to_numpy(zero_copy_only=False).dtype
        return np.dtype("f8") if self.nulls and plain.kind != "f" else plain

    @property
    def is_maskable(self) -> bool:
        """Whether AnnData has a form of it with missing values."""
        whole = pa.types.is_integer(self.element) or pa.types.is_boolean(self.element)
        return self.shape == () and (whole or pa.types.is_dictionary(self.field.type))

    def learn(self, column: pa.Array) -> None:
        if self.shape is None:
            self.shape = (pc.max(pc.list_value_length(column)).as_py() or 0,)
        values = self.values(column)
        self.nulls |= values.null_count > 0
        if self.text:
            lengths = pc.binary_length(values)
            self.longest = max(self.longest, pc.max(lengths).as_py() or 0)
            self.text_bytes += pc.sum(lengths).as_py() or 0

    def values(self, column: pa.Array) -> pa.Array:
        """Every value, row after row."""
        name, column = self.field.name, cells.plain(column)
        while vectors.is_list(column.type):
            lengths = pc.min_max(pc.list_value_length(column)).as_py()
            even = pa.types.is_fixed_size_list(column.type) or {*lengths.values()} == {
                *(self.shape or ())
            }
            if column.null_count or not even:
                raise cells.cannot_hold(name, "its rows differ in length, and an array's cannot")
            column = column.flatten()
        with cells.converting(name):
            return cells.as_text(column) if self.text else column.cast(self.element)

    def to_numpy(self, column: pa.Array) -> np.ndarray:
        """No value becomes NaN, or empty text. Text comes as objects, to be stored as fits."""
        values, dtype = self.values(column), self.dtype
        with cells.converting(self.field.name):
            if self.text:
                if pc.ends_with(values, "\0").true_count:
                    raise ValueError("a text ends with a NUL character, which arrays drop")
                array = values.fill_null("").to_numpy(zero_copy_only=False)
            elif dtype == BFLOAT16:
                bits = values.to_numpy().view(np.uint32)
                array = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2").view(BFLOAT16)
            else:
                array = values if self.is_date else values.cast(pa.from_numpy_dtype(dtype))
                array = array.to_numpy(zero_copy_only=False)
            return array.reshape(len(column), *(self.shape or ()))

    def to_fixed(self, column: pa.Array) -> np.ndarray:
        """The same, with text padded to one width."""
        array, dtype = self.to_numpy(column), self.dtype
        if dtype.kind == "S":
            array = np.frompyfunc(_as_read, 1, 1)(array)
        return array.astype(dtype, copy=False)

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape or ()) * self.dtype.itemsize


def _as_read(text: str) -> bytes:
    return re.sub(ESCAPE.encode(), lambda found: bytes.fromhex(found[1].decode()), text.encode())


class Spool:
    """A stream of batches, set aside on disk to be read again."""

    def __init__(self, file: IO[bytes], schema: pa.Schema, batches: Iterable[pa.RecordBatch]):
        self._file = file
        self.columns = {field.name: ArrayColumn(field) for field in schema}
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

    def padded_batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Batches that stay small though each text in these columns is as wide as the longest."""
        columns = [self.columns[name] for name in names]
        for column in columns:
            size = self.rows * column.row_bytes
            if column.text and size > max(
                _HARMLESS_PADDING_BYTES, _MOST_PADDING * column.text_bytes
            ):
                raise cells.cannot_hold(
                    column.field.name,
                    f"NumPy pads every text to the longest, of {column.longest:,} bytes, which "
                    f"would take {size / 1e9:,.1f} GB",
                )
        step = _PADDED_BATCH_BYTES // max(1, sum(each.row_bytes for each in columns)) or 1
        for batch in self.batches():
            yield from (batch.slice(start, step) for start in range(0, len(batch), step))


@contextmanager
def spooled(beside: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[Spool]:
    with tempfile.TemporaryFile(dir=os.path.dirname(beside), prefix=".") as file:
        yield Spool(file, schema, batches)
