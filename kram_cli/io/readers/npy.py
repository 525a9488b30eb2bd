"""NumPy's .npy, read a range of rows at a time and never unpickled."""

from __future__ import annotations

import io
import math
from contextlib import ExitStack
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from kram_cli.errors import KramError
from kram_cli.io.listing import File
from kram_cli.io.readers.arrays import Block, Columns, fields, sized, table_of
from kram_cli.io.readers.table import RECORDS, Hints, Table

_MAX_HEADER = 1 << 20


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype
    end: int

    @property
    def obstacle(self) -> str | None:
        if self.dtype.hasobject:
            return (
                "is an object array, stored as a pickle, which kram never loads. "
                "Save np.stack(vectors) or labels.astype(str) instead."
            )
        return None if self.shape else "is a single value, not an array of rows."


def open_file(file: File, hints: Hints, stack: ExitStack) -> Table:
    stream = stack.enter_context(file.place.open())
    header = read_header(stream)
    if header.obstacle:
        raise KramError(f"{file} {header.obstacle}")
    name = "" if header.dtype.names else hints.bare_name
    block = array_block(file, name, header, stream, stream.size())
    if stream.read_at(6, header.end + block.rows * block.row_bytes) == npy_format.MAGIC_PREFIX:
        raise KramError(
            f"{file} holds several arrays, one after another, as repeated np.save calls leave "
            "them. Save each to a file of its own, or concatenate them."
        )
    return table_of([block], {}, layout="" if name else RECORDS)


def read_header(stream: IO[bytes]) -> Header:
    major, _ = npy_format.read_magic(stream)
    prefix = stream.read(2 if major == 1 else 4)
    length = int.from_bytes(prefix, "little")
    if length > _MAX_HEADER:
        raise ValueError(f"its header claims to be {length:,} bytes long")
    text = stream.read(length)
    if major == 3:  # version 2 in UTF-8, which NumPy has no public reader for
        text = text.decode().encode("ascii", "backslashreplace")
    try:
        shape, fortran, dtype = npy_format.read_array_header_2_0(  # type: ignore[call-arg, unused-ignore]
            io.BytesIO(len(text).to_bytes(4, "little") + text), max_header_size=_MAX_HEADER
        )
    except (SyntaxError, TokenError, MemoryError) as error:  # it is parsed as a Python literal
        raise ValueError("its header cannot be parsed") from error
    return Header(shape, fortran, dtype, stream.tell())


def array_block(file: File, name: str, header: Header, stream: IO[bytes], size: int) -> Block:
    rows, row_bytes = sized(file, name, header.shape, header.dtype)
    dtype, inner = header.dtype, header.shape[1:]
    if header.end + rows * row_bytes > size:
        raise ValueError(
            f"its header claims the shape {header.shape}, or {rows * row_bytes:,} bytes, "
            f"and only {size - header.end:,} follow"
        )

    def items(first: int, count: int) -> np.ndarray:
        stream.seek(header.end + first * dtype.itemsize)
        return np.frombuffer(stream.read(count * dtype.itemsize), dtype, count)

    def read(start: int, stop: int) -> Columns:
        count, per_row = stop - start, math.prod(inner)
        if not count:
            array = np.empty((0, *inner), dtype)
        elif header.fortran:
            lines = [items(line * rows + start, count) for line in range(per_row)]
            array = np.stack(lines).reshape(*inner[::-1], count).T
        else:
            array = items(start * per_row, count * per_row).reshape(count, *inner)
        return fields(name, array)

    return Block(rows, row_bytes, read)
