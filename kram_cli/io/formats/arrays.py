"""NumPy arrays as Arrow columns: what npy, npz and HDF5 share."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_ROW_BYTES, MAX_ROWS
from kram_cli.io.files.listing import File
from kram_cli.io.formats.base import PROVENANCE, Format
from kram_cli.io.interfaces import Table

STORED = b"kram.stored"
"""Field metadata: the NumPy type in the file, where Arrow has no such type."""
BFLOAT16 = np.dtype("V2")
"""How bfloat16 comes back from a file, since NumPy has no such type."""

Columns = dict[str, Any]
"""NumPy or Arrow arrays of one length, by name."""


@dataclass(frozen=True)
class Block:
    """Columns that are stored together: one array, or the fields of one array of records."""

    rows: int
    row_bytes: int
    read: Callable[[int, int], Columns]
    """Rows start to stop. Asked for none, it gives the types without touching the data."""


def sized(file: File, name: str, shape: Sequence[int], dtype: np.dtype) -> tuple[int, int]:
    """An array's rows and the bytes in each, unless its header claims too many."""
    rows, row_bytes = shape[0], math.prod(shape[1:]) * dtype.itemsize
    if min(shape) < 0 or rows > MAX_ROWS or row_bytes > MAX_ROW_BYTES:
        raise KramError(
            f"{file}: the header of {name!r} claims the shape {tuple(shape)}, which is too large: "
            f"the limits are {MAX_ROWS:,} rows and {MAX_ROW_BYTES >> 20} MiB in a row. "
            "The file is probably corrupt; write it again."
        )
    return rows, row_bytes


def fields(name: str, array: np.ndarray) -> Columns:
    """An array under its name, or the fields of its records under theirs."""
    if not array.dtype.names:
        return {name: array}
    return {
        path: column
        for field in array.dtype.names
        for path, column in fields(f"{name}/{field}" if name else field, array[field]).items()
    }


def to_arrow(array: Any) -> pa.Array:
    """A column, with a fixed-size list for each axis after the first."""
    if isinstance(array, pa.Array):
        return array
    while array.ndim > 1 and array.shape[-1] == 1:
        array = array[..., 0]
    flat: np.ndarray = np.ascontiguousarray(array).reshape(-1)
    if flat.dtype == BFLOAT16:
        flat = (flat.view("<u2").astype(np.uint32) << 16).view(np.float32)
    elif flat.dtype.kind == "f" and flat.dtype.itemsize > 8:
        flat = flat.astype(np.float64)
    elif flat.dtype.kind in "Mm" and np.datetime_data(flat.dtype)[0] in list("YMWhm"):
        flat = flat.astype(f"{flat.dtype.kind}8[s]")  # Arrow has no coarser times
    if flat.dtype.kind in "SUO":
        cells = flat.tolist()
        text = [v.decode(errors="backslashreplace") if isinstance(v, bytes) else v for v in cells]
        column = pa.array(text, pa.string())
    else:
        column = pa.array(flat.astype(flat.dtype.newbyteorder("="), copy=False))
    for size in reversed(array.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


def table_of(
    format: Format, blocks: Iterable[Block], unread: dict[str, str], record: bytes = b""
) -> Table:
    owners: dict[str, Block] = {}
    schema = []
    for block in blocks:
        for name, empty in block.read(0, 0).items():
            numpy = isinstance(empty, np.ndarray)
            if numpy and 0 in empty.shape[1:]:
                unread[name] = "is empty: its rows have no values."
            elif numpy and empty.dtype.kind not in "biufSUOMm" and empty.dtype != BFLOAT16:
                unread[name] = f"has the type {empty.dtype}. Save it as real numbers or text."
            else:
                kind, stored = to_arrow(empty).type, None
                if numpy and empty.dtype.kind in ("SUV" if format.has_groups else "SUVMm"):
                    stored = {STORED: empty.dtype.str}
                schema.append(pa.field(name, kind, metadata=stored))
                owners[name] = block

    def needed(columns: Sequence[str]) -> set[Block]:
        return {owners[name] for name in columns if name in owners}

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        rows, sources = owners[columns[0]].rows, needed(columns)
        for start in range(0, rows, size):
            found: Columns = {}
            for block in sources:
                found |= block.read(start, min(start + size, rows))
            yield pa.record_batch({name: to_arrow(found[name]) for name in columns})

    return Table(
        format,
        pa.schema(schema, {PROVENANCE: record} if record else None),
        lambda column: owners[column].rows,
        read,
        lambda columns: sum(block.row_bytes for block in needed(columns)),
        tabular=len(set(owners.values())) == 1,
        unread=unread,
    )
