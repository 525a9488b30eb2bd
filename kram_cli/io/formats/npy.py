"""NumPy's .npy and .npz, read a range of rows at a time and never unpickled.

`np.load` would hold a whole member of an .npz in memory, and can map only a local .npy.
"""

import io
import math
import re
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import PurePosixPath
from tokenize import TokenError
from typing import IO, NamedTuple
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy_format

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File
from kram_cli.io.formats.arrays import Block, Columns, checked_size, columns_of, table_of
from kram_cli.io.interfaces import Hints, Table

_MAX_HEADER = 1 << 20


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype
    end: int

    @property
    def why_unread(self) -> str | None:
        if self.dtype.hasobject:
            return (
                "is an object array, stored as a pickle, which kram never loads. "
                "Save np.stack(vectors) or labels.astype(str) instead."
            )
        return None if self.shape else "is a single value, not an array of rows."


def open_npy(file: File, hints: Hints, stack: ExitStack) -> Table:
    stream = stack.enter_context(file.place.open())
    header = _read_header(stream)
    if header.why_unread:
        raise KramError(f"{file} {header.why_unread}")
    name = _label_name(file) if hints.labels else "embedding"
    block = _block(file, "" if header.dtype.names else name, header, stream, stream.size())
    if stream.read_at(6, header.end + block.rows * block.row_bytes) == npy_format.MAGIC_PREFIX:
        raise KramError(
            f"{file} holds several arrays, one after another, as repeated np.save calls leave "
            "them. Save each to a file of its own, or concatenate them."
        )
    return table_of("npy", [block], {}, b"")


def open_npz(file: File, hints: Hints, stack: ExitStack) -> Table:
    archive = stack.enter_context(ZipFile(stack.enter_context(file.place.open())))
    if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
        raise KramError(f"{file} is a SciPy sparse matrix. Save matrix.toarray() with np.save.")
    blocks = []
    unread = {}
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy")
        stream: IO[bytes] = stack.enter_context(archive.open(member))
        header = _read_header(stream) if name != member.filename else None
        if header is None or header.why_unread:
            unread[name] = (header and header.why_unread) or "is not an array."
            continue
        if header.fortran:  # Its rows need seeks, for which a zip member is read from its start.
            copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            stream.seek(0)
            shutil.copyfileobj(stream, copy)
            stream = copy
        blocks.append(_block(file, name, header, stream, member.file_size))
    return table_of("npz", blocks, unread, archive.comment)


def _label_name(file: File) -> str:
    """Name a bare array by its stem. The shards age_3.npy and age/part_3.npy are both `age`."""
    stem = PurePosixPath(file.place.base).stem
    if not file.relative:
        return stem
    return re.sub(r"([-_. ]*(part|shard|chunk|batch|of|\d+))+$", "", stem) or file.place.parent.base


def _read_header(stream: IO[bytes]) -> _Header:
    major, _ = npy_format.read_magic(stream)
    length = int.from_bytes(stream.read(2 if major == 1 else 4), "little")
    if length > _MAX_HEADER:
        raise ValueError(f"its header claims to be {length:,} bytes long")
    text = stream.read(length)
    if major == 3:  # This is version 2 in UTF-8, for which NumPy has no public reader.
        text = text.decode().encode("ascii", "backslashreplace")
    try:
        shape, fortran, dtype = npy_format.read_array_header_2_0(  # type: ignore[call-arg, unused-ignore]
            io.BytesIO(len(text).to_bytes(4, "little") + text), max_header_size=_MAX_HEADER
        )
    except (SyntaxError, TokenError, MemoryError) as error:  # It is parsed as a Python literal.
        raise ValueError("its header cannot be parsed") from error
    return _Header(shape, fortran, dtype, stream.tell())


def _block(file: File, name: str, header: _Header, stream: IO[bytes], size: int) -> Block:
    rows, row_bytes = checked_size(file, name, header.shape, header.dtype)
    if header.end + rows * row_bytes > size:
        raise ValueError(
            f"its header claims the shape {header.shape}, or {rows * row_bytes:,} bytes, "
            f"and only {size - header.end:,} follow"
        )
    row_shape = header.shape[1:]
    row_items = math.prod(row_shape)

    def items(first: int, count: int) -> np.ndarray:
        stream.seek(header.end + first * header.dtype.itemsize)
        return np.frombuffer(stream.read(count * header.dtype.itemsize), header.dtype, count)

    def read(start: int, stop: int) -> Columns:
        count = stop - start
        if not count:
            array = np.empty((0, *row_shape), header.dtype)
        elif header.fortran:
            coordinates = [items(index * rows + start, count) for index in range(row_items)]
            array = np.stack(coordinates).reshape(*row_shape[::-1], count).T
        else:
            array = items(start * row_items, count * row_items).reshape(count, *row_shape)
        return columns_of(name, array)

    return Block(rows, row_bytes, read)
