"""Writers of npy, npz and HDF5 files, which hold each column as an array with no missing value."""

import io
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import IO, Any
from zipfile import ZipFile, ZipInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib import format as npy_format

from kram_cli.io.interfaces import PROVENANCE
from kram_cli.io.writing.prefetch import helper_thread
from kram_cli.io.writing.rows import Rows, as_text, converting

_CHUNK_VALUES = 1 << 16
_LONGEST_NPZ_TEXT = 4096
"""NumPy pads every text in an array to the longest, at four bytes for each character."""


def _as_array(column: pa.Array, has_dates: bool = False) -> np.ndarray:
    """Return numbers as they are, and other single values as text."""
    kind = column.type
    if column.null_count:
        raise ValueError("an array has no way to mark its missing values")
    if pa.types.is_fixed_size_list(kind):
        items = _as_array(column.flatten(), has_dates)
        return items.reshape(len(column), kind.list_size, *items.shape[1:])
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()
    is_date = pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and not kind.tz)
    if not (is_number or (has_dates and is_date)):
        column = as_text(column)
        if pc.match_substring(column, "\0").true_count:
            raise ValueError("an array's text cannot have a NUL character")
    return column.to_numpy(zero_copy_only=False)


def _arrays(rows: Rows, has_dates: bool = False) -> Iterator[dict[str, np.ndarray]]:
    """Yield each batch's arrays by name. The first batch is empty, and gives the types."""
    empty = pa.RecordBatch.from_pylist([], rows.schema)
    for batch in chain([empty], rows.batches):
        arrays = {}
        for name in batch.schema.names:
            with converting(name):
                arrays[name] = _as_array(batch[name], has_dates)
        yield arrays


def _write_npy_header(file: IO[bytes], dtype: np.dtype, shape: tuple[int, ...]) -> None:
    """NumPy leaves room for the number of rows to grow, so a header can be written over."""
    header = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(file, header)


def write_npy(path: str, rows: Rows) -> None:
    parts = (arrays[rows.vector_column] for arrays in _arrays(rows))
    empty = next(parts)
    count = 0
    with open(path, "wb") as file:
        _write_npy_header(file, empty.dtype, empty.shape)
        for part in parts:
            file.write(part.data)
            count += len(part)
        file.seek(0)
        _write_npy_header(file, empty.dtype, (count, empty.shape[1]))


def write_npz(path: str, rows: Rows) -> None:
    """A zip file takes one array after another, so each waits in a temporary file."""
    with ExitStack() as stack:
        folder = os.path.dirname(path)
        spools = {
            name: _Spool(stack.enter_context(tempfile.TemporaryFile(dir=folder)))
            for name in rows.schema.names
        }
        for arrays in _arrays(rows, has_dates=True):
            for name, array in arrays.items():
                with converting(name):
                    spools[name].add(array)
        archive = stack.enter_context(ZipFile(path, "w"))
        archive.comment = rows.record().encode()
        for name, spool in spools.items():
            # A bare ZipInfo has a fixed date, so that the same rows give the same bytes.
            with archive.open(ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                spool.copy_to(member)


class _Spool:
    """The parts of one array, kept in a file until its length and its type are known."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._dtypes: list[np.dtype] = []
        self._shape: tuple[int, ...] = (0,)

    def add(self, part: np.ndarray) -> None:
        if part.dtype == object:
            if max(map(len, part.flat), default=0) > _LONGEST_NPZ_TEXT:
                raise ValueError(f"one of its texts has over {_LONGEST_NPZ_TEXT:,} characters")
            part = part.astype(str)
        np.save(self._file, part)
        self._dtypes.append(part.dtype)
        self._shape = (self._shape[0] + len(part), *part.shape[1:])

    def copy_to(self, file: IO[bytes]) -> None:
        widest = max(self._dtypes, key=lambda dtype: dtype.itemsize)
        _write_npy_header(file, widest, self._shape)
        self._file.seek(0)
        for _ in self._dtypes:
            file.write(np.load(self._file).astype(widest, copy=False).tobytes())


class _GuardedFile(io.FileIO):
    """Keeps failures from HDF5, which crashes on closing a file that it could not write."""

    failure: BaseException | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0


def write_hdf5(path: str, rows: Rows) -> None:
    # The work has a thread of its own, where Ctrl-C cannot land inside one of HDF5's calls.
    with _GuardedFile(path, "w+") as file, helper_thread() as thread:
        try:
            thread.submit(_fill_hdf5, file, rows).result()
        except BaseException as error:
            file.failure = file.failure or error
    if file.failure:
        raise file.failure


def _fill_hdf5(file: _GuardedFile, rows: Rows) -> None:
    import h5py

    batches = _arrays(rows)
    with h5py.File(file, "w") as root:
        datasets = {}
        for name, empty in next(batches).items():
            inner = empty.shape[1:]
            with converting(name):
                datasets[name] = root.create_dataset(
                    name,
                    shape=empty.shape,
                    dtype=h5py.string_dtype() if empty.dtype == object else empty.dtype,
                    chunks=(max(1, _CHUNK_VALUES // math.prod(inner)) if inner else 4096, *inner),
                    maxshape=(None, *inner),
                )
                if datasets[name].name != f"/{name}":
                    raise ValueError("HDF5 would change its name")
        for arrays in batches:
            if file.failure:
                return
            for name, array in arrays.items():
                start = len(datasets[name])
                datasets[name].resize(start + len(array), axis=0)
                datasets[name][start:] = array
        root.attrs[PROVENANCE.decode()] = rows.record()
