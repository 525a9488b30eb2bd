"""NumPy arrays as Arrow columns: what npy, npz and HDF5 share."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_ROW_BYTES, MAX_ROWS
from kram_cli.io.files.listing import File
from kram_cli.io.interfaces import PROVENANCE, Table

_BFLOAT16 = np.dtype("V2")
"""How bfloat16 comes back from a file, since NumPy has no such type."""

Columns = dict[str, Any]
"""NumPy or Arrow arrays of one length, by name."""


class Block(NamedTuple):
    """Columns that are stored together: one array, or the fields of one array of records."""

    rows: int
    row_bytes: int
    read: Callable[[int, int], Columns]
    """Reads the rows from a start up to a stop. Asked for none, it only gives the types."""


def checked_size(file: File, name: str, shape: Sequence[int], dtype: np.dtype) -> tuple[int, int]:
    """Return an array's rows and the bytes in each, unless its header claims too many."""
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    if min(shape) < 0 or shape[0] > MAX_ROWS or row_bytes > MAX_ROW_BYTES:
        raise KramError(
            f"{file}: the header of {name!r} claims the shape {tuple(shape)}, which is too large: "
            f"the limits are {MAX_ROWS:,} rows and {MAX_ROW_BYTES >> 20} MiB in a row. "
            "The file is probably corrupt; write it again."
        )
    return shape[0], row_bytes


def columns_of(name: str, array: np.ndarray) -> Columns:
    """Return an array under its name, or the fields of its records under theirs."""
    columns = {} if array.dtype.names else {name: array}
    for field in array.dtype.names or ():
        columns |= columns_of(f"{name}/{field}" if name else field, array[field])
    return columns


def to_arrow(array: Any) -> pa.Array:
    """Return a column, with a fixed-size list for each axis after the first."""
    if isinstance(array, pa.Array):
        return array
    while array.ndim > 1 and array.shape[-1] == 1:
        array = array[..., 0]
    flat: np.ndarray = np.ascontiguousarray(array).reshape(-1)
    if flat.dtype == _BFLOAT16:
        flat = (flat.view("<u2").astype(np.uint32) << 16).view(np.float32)
    elif flat.dtype.kind == "f" and flat.dtype.itemsize > 8:
        flat = flat.astype(np.float64)
    elif flat.dtype.kind in "Mm" and np.datetime_data(flat.dtype)[0] in list("YMWhm"):
        flat = flat.astype(f"{flat.dtype.kind}8[s]")  # Arrow has no coarser times.
    if flat.dtype.kind in "SUO":
        cells = flat.tolist()
        text = [v.decode(errors="backslashreplace") if isinstance(v, bytes) else v for v in cells]
        column = pa.array(text, pa.string())
    else:
        column = pa.array(flat.astype(flat.dtype.newbyteorder("="), copy=False))
    for size in reversed(array.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


def table_of(format: str, blocks: Iterable[Block], unread: dict[str, str], record: bytes) -> Table:
    """Return the table of some blocks, with the file's `record` of erasure if it has one."""
    owners: dict[str, Block] = {}
    fields = []
    for block in blocks:
        for name, empty in block.read(0, 0).items():
            is_numpy = isinstance(empty, np.ndarray)
            if is_numpy and 0 in empty.shape[1:]:
                unread[name] = "is empty: its rows have no values."
            elif is_numpy and empty.dtype.kind not in "biufSUOMm" and empty.dtype != _BFLOAT16:
                unread[name] = f"has the type {empty.dtype}. Save it as real numbers or text."
            else:
                fields.append(pa.field(name, to_arrow(empty).type))
                owners[name] = block

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        rows = owners[columns[0]].rows
        for start in range(0, rows, size):
            found: Columns = {}
            for block in {owners[name] for name in columns}:
                found |= block.read(start, min(start + size, rows))
            yield pa.record_batch({name: to_arrow(found[name]) for name in columns})

    def row_bytes(columns: Sequence[str]) -> int:
        return sum(block.row_bytes for block in {owners[n] for n in columns if n in owners})

    schema = pa.schema(fields, {PROVENANCE: record} if record else None)
    tabular = len(set(owners.values())) == 1
    return Table(format, schema, lambda n: owners[n].rows, read, row_bytes, tabular, unread=unread)
