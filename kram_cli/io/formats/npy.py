"""NumPy's .npy and .npz, read a range of rows at a time and never unpickled."""

import io
import math
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import PurePosixPath
from tokenize import TokenError
from typing import IO
from zipfile import ZipFile, ZipInfo

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File
from kram_cli.io.formats.array_columns import ArrayColumn, ArrayFormat, spooled
from kram_cli.io.formats.arrays import Block, Columns, fields, sized, table_of
from kram_cli.io.formats.base import PROVENANCE, OutputSpec
from kram_cli.io.interfaces import Hints, Table

_MAX_HEADER = 1 << 20


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype
    end: int

    @property
    def skip_reason(self) -> str | None:
        if self.dtype.hasobject:
            return (
                "is an object array, stored as a pickle, which kram never loads. "
                "Save np.stack(vectors) or labels.astype(str) instead."
            )
        return None if self.shape else "is a single value, not an array of rows."


@dataclass(frozen=True)
class Npy(ArrayFormat):
    """The vectors alone, or records where the input was records."""

    name = "npy"
    extensions = (".npy",)
    signature = rb"\x93NUMPY"

    records: bool = False

    @property
    def has_columns(self) -> bool:
        return self.records

    @property
    def has_wide_vectors(self) -> bool:
        return self.records

    def open(self, file: File, hints: Hints, stack: ExitStack) -> Table:
        stream = stack.enter_context(file.place.open())
        header = read_header(stream)
        if header.skip_reason:
            raise KramError(f"{file} {header.skip_reason}")
        name = _label_name(file) if hints.labels else "embedding"
        name = "" if header.dtype.names else name
        block = array_block(file, name, header, stream, stream.size())
        if stream.read_at(6, header.end + block.rows * block.row_bytes) == npy_format.MAGIC_PREFIX:
            raise KramError(
                f"{file} holds several arrays, one after another, as repeated np.save calls leave "
                "them. Save each to a file of its own, or concatenate them."
            )
        return table_of(Npy(records=not name), [block], {})

    def write(self, path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
        if self.records:
            _write_records(path, batches, spec)
            return
        column, rows = ArrayColumn(spec.schema.field(0)), 0
        with open(path, "wb") as file:
            file.write(_header_bytes(0, column.shape, column.dtype))
            for batch in batches:
                file.write(_raw(column.to_fixed(batch[0])))
                rows += len(batch)
            file.seek(0)
            file.write(_header_bytes(rows, column.shape, column.dtype))


class Npz(ArrayFormat):
    name = "npz"
    extensions = (".npz",)
    signature = rb"PK\x03\x04"
    holds_provenance = True

    def open(self, file: File, hints: Hints, stack: ExitStack) -> Table:
        archive = stack.enter_context(ZipFile(stack.enter_context(file.place.open())))
        if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
            raise KramError(f"{file} is a SciPy sparse matrix. Save matrix.toarray() with np.save.")
        blocks, unread = [], {}
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name == member.filename:
                unread[name] = "is not an array."
                continue
            stream: IO[bytes] = stack.enter_context(archive.open(member))
            header = read_header(stream)
            if header.skip_reason:
                unread[name] = header.skip_reason
                continue
            if header.fortran:  # its rows need seeks, which a zip member does by reading again
                copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                stream.seek(0)
                shutil.copyfileobj(stream, copy)
                stream = copy
            blocks.append(array_block(file, name, header, stream, member.file_size))
        return table_of(self, blocks, unread, archive.comment)

    def write(self, path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
        with spooled(path, spec.schema, batches) as spool, ZipFile(path, "w") as archive:
            archive.comment = spec.schema.metadata[PROVENANCE]
            for name, column in spool.columns.items():
                # A bare ZipInfo has a fixed date, so that the same rows give the same bytes.
                with archive.open(ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    member.write(_header_bytes(spool.rows, column.shape, column.dtype))
                    for batch in spool.padded_batches([name]):
                        member.write(_raw(column.to_fixed(batch[name])))


def _label_name(file: File) -> str:
    """A bare array is named by its stem; a shard age_3.npy is `age`, as is age/part_3.npy."""
    stem = PurePosixPath(file.place.base).stem
    if not file.relative:
        return stem
    return re.sub(r"([-_. ]*(part|shard|chunk|batch|of|\d+))+$", "", stem) or file.place.parent.base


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


def _write_records(path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    with spooled(path, spec.schema, batches) as spool, open(path, "wb") as file:
        dtype = np.dtype([(name, c.dtype, c.shape or ()) for name, c in spool.columns.items()])
        file.write(_header_bytes(spool.rows, (), dtype))
        for batch in spool.padded_batches(spec.schema.names):
            records = np.empty(len(batch), dtype)
            for name, column in spool.columns.items():
                records[name] = column.to_fixed(batch[name])
            file.write(_raw(records))


def _raw(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _header_bytes(rows: int, inner: tuple[int, ...] | None, dtype: np.dtype) -> bytes:
    """A header whose length does not depend on `rows`, so that it can be written over."""
    descr = npy_format.dtype_to_descr(dtype)
    text = ascii({"descr": descr, "fortran_order": False, "shape": (rows, *(inner or ()))})
    room = len(text) - len(str(rows)) + 21
    major, size_bytes = (1, 2) if room < 65_000 else (2, 4)
    room += -(8 + size_bytes + room) % 64
    size = room.to_bytes(size_bytes, "little")
    return npy_format.magic(major, 0) + size + text.ljust(room - 1).encode() + b"\n"
