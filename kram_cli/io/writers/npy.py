"""NumPy's .npy: the vectors alone, or records where the input was records."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format

from kram_cli.io.readers.table import RECORDS
from kram_cli.io.writers.spec import OutputSpec
from kram_cli.io.writers.spool import Column, spooled


def write(path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    if spec.arrangement == RECORDS:
        _write_records(path, batches, spec)
        return
    column, rows = Column(spec.schema.field(0)), 0
    with open(path, "wb") as file:
        file.write(header(0, column.shape, column.dtype))
        for batch in batches:
            file.write(raw(column.to_fixed(batch[0])))
            rows += len(batch)
        file.seek(0)
        file.write(header(rows, column.shape, column.dtype))


def _write_records(path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    with spooled(path, spec.schema, batches) as spool, open(path, "wb") as file:
        dtype = np.dtype([(name, c.dtype, c.shape or ()) for name, c in spool.columns.items()])
        file.write(header(spool.rows, (), dtype))
        for batch in spool.padded_batches(spec.schema.names):
            records = np.empty(len(batch), dtype)
            for name, column in spool.columns.items():
                records[name] = column.to_fixed(batch[name])
            file.write(raw(records))


def raw(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def header(rows: int, inner: tuple[int, ...] | None, dtype: np.dtype) -> bytes:
    """A header whose length does not depend on `rows`, so that it can be written over."""
    descr = npy_format.dtype_to_descr(dtype)
    text = ascii({"descr": descr, "fortran_order": False, "shape": (rows, *(inner or ()))})
    room = len(text) - len(str(rows)) + 21
    major, size_bytes = (1, 2) if room < 65_000 else (2, 4)
    room += -(8 + size_bytes + room) % 64
    size = room.to_bytes(size_bytes, "little")
    return npy_format.magic(major, 0) + size + text.ljust(room - 1).encode() + b"\n"
