"""NumPy arrays as Arrow columns, from .npy and .npz files and for HDF5. Nothing is unpickled.

`np.load` would hold a whole member of an .npz in memory, and can map only a local .npy.
"""

import io
import math
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from tokenize import TokenError
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_ROW_BYTES, MAX_ROWS
from kram_cli.io.files.listing import File
from kram_cli.io.interfaces import PROVENANCE, Hints, Table

_BFLOAT16 = np.dtype("V2")  # NumPy has no such type, and a file's comes back as two bytes.
_MAX_HEADER = 1 << 20

Columns = dict[str, Any]  # The values are NumPy or Arrow arrays of one length.


class Block(NamedTuple):
    """Columns that are stored together: one array, or the fields of one array of records."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[int, int], Columns]  # It gives the rows from a start up to a stop.

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize + 256 * self.dtype.hasobject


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
        if min(block.shape) < 0 or block.shape[0] > MAX_ROWS or block.row_bytes > MAX_ROW_BYTES:
            limits = f"{MAX_ROWS:,} rows of {MAX_ROW_BYTES >> 20} MiB"
            raise ValueError(f"the shape {block.shape} is too large: the limit is {limits}")
        for name, empty in block.read(0, 0).items():
            if isinstance(empty, np.ndarray):
                is_plain = empty.dtype.kind in "biufSUOMm" or empty.dtype == _BFLOAT16
                if 0 in empty.shape[1:] or not is_plain:
                    unread[name] = f"has empty rows or the type {empty.dtype}. Save real numbers."
                    continue
            fields.append(pa.field(name, to_arrow(empty).type))
            owners[name] = block
    lengths = {name: block.shape[0] for name, block in owners.items()}

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        for start in range(0, lengths[columns[0]], size):
            found: Columns = {}
            for block in {owners[name] for name in columns}:
                found |= block.read(start, min(start + size, lengths[columns[0]]))
            yield pa.record_batch({name: to_arrow(found[name]) for name in columns})

    def row_bytes(columns: Sequence[str]) -> int:
        return sum(block.row_bytes for block in {owners[n] for n in columns if n in owners})

    schema = pa.schema(fields, {PROVENANCE: record} if record else None)
    tabular = len(set(owners.values())) == 1
    return Table(format, schema, lengths.__getitem__, read, row_bytes, tabular, unread=unread)


def open_npy(file: File, hints: Hints, stack: ExitStack) -> Table:
    """Open a matrix, or labels. Both age.npy and the shards age_3.npy or age/3.npy are `age`."""
    stem = re.sub(r"\.[^.]*$", "", file.place.base)
    if file.relative:
        stem = re.sub(r"([-_. ]*(part|shard|chunk|batch|of|\d+))+$", "", stem)
    name = (stem or file.place.parent.base) if hints.labels else "embedding"
    stream = stack.enter_context(file.place.open())
    block = _npy_block(name, stream, stream.size(), stack)
    if isinstance(block, str):
        raise KramError(f"{file} {block}")
    return table_of("npy", [block], {}, b"")


def open_npz(file: File, hints: Hints, stack: ExitStack) -> Table:
    archive = stack.enter_context(ZipFile(stack.enter_context(file.place.open())))
    found = {}
    for member in archive.infolist():
        if (name := member.filename.removesuffix(".npy")) != member.filename:
            stream = stack.enter_context(archive.open(member))
            found[name] = _npy_block(name, stream, member.file_size, stack)
    unread = {name: why for name, why in found.items() if isinstance(why, str)}
    blocks = [block for block in found.values() if not isinstance(block, str)]
    return table_of("npz", blocks, unread, archive.comment)


def _npy_block(name: str, stream: IO[bytes], size: int, stack: ExitStack) -> Block | str:
    """Return the array in a stream, or the reason that it is not read."""
    major, _ = npy.read_magic(stream)
    header = stream.read(min(int.from_bytes(stream.read(2 if major == 1 else 4), "little"), size))
    if major == 3:  # This is version 2 in UTF-8, for which NumPy has no public reader.
        header = header.decode().encode("ascii", "backslashreplace")
    try:
        as_version_2 = io.BytesIO(len(header).to_bytes(4, "little") + header)
        shape, fortran, dtype = npy.read_array_header_2_0(as_version_2, _MAX_HEADER)  # type: ignore[call-arg, unused-ignore]
    except (SyntaxError, TokenError, MemoryError) as error:  # It is parsed as a Python literal.
        raise ValueError("its header cannot be parsed") from error
    if dtype.hasobject:
        return "is an object array: a pickle, which kram never loads. Use np.stack or astype(str)."
    if not shape:
        return "is a single value, not an array of rows."
    offset = stream.tell()
    end = offset + math.prod(shape) * dtype.itemsize
    if end > size:
        raise ValueError(f"its header claims the shape {shape}, and only {size - offset:,} follow")
    if isinstance(stream, pa.NativeFile):
        name = "" if dtype.names else name
        if stream.read_at(6, end) == npy.MAGIC_PREFIX:
            return "holds several arrays, as repeated np.save calls leave them. Concatenate them."
    elif fortran:  # Its rows need seeks, for each of which a zip member is read from its start.
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        copy.seek(offset)
        shutil.copyfileobj(stream, copy)
        stream = copy
    row_items = math.prod(shape[1:])

    def items(first: int, count: int) -> np.ndarray:
        stream.seek(offset + first * dtype.itemsize)
        return np.frombuffer(stream.read(count * dtype.itemsize), dtype, count)

    def read(start: int, stop: int) -> Columns:
        count = stop - start
        if fortran and count:
            coordinates = [items(index * shape[0] + start, count) for index in range(row_items)]
            return columns_of(name, np.stack(coordinates).reshape(*shape[:0:-1], count).T)
        rows = items(start * row_items, count * row_items)
        return columns_of(name, rows.reshape(count, *shape[1:]))

    return Block(shape, dtype, read)
