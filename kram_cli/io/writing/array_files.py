"""Writers of npy, npz and HDF5 files, which hold each column as an array with no missing value."""

import io
import math
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile, ZipInfo

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format

from kram_cli.io.interfaces import PROVENANCE
from kram_cli.io.writing.executors import helper_thread
from kram_cli.io.writing.rows import Rows, as_text, converting

_CHUNK_VALUES = 1 << 14
_LONGEST_NPZ_TEXT = 4096
"""NumPy pads every text in an array to the longest, at four bytes for each character."""


def _as_array(column: pa.Array, for_numpy: bool) -> np.ndarray:
    """Return numbers as they are, and other single values as text. NumPy also has dates."""
    kind = column.type
    if column.null_count:
        raise ValueError("an array has no way to mark its missing values")
    if pa.types.is_fixed_size_list(kind):
        items = _as_array(column.flatten(), for_numpy)
        return items.reshape(len(column), kind.list_size, *items.shape[1:])
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()
    is_date = pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and not kind.tz)
    if is_number or (for_numpy and is_date):
        return column.to_numpy(zero_copy_only=False)
    texts = as_text(column).to_pylist()
    if any("\0" in text or (for_numpy and len(text) > _LONGEST_NPZ_TEXT) for text in texts):
        raise ValueError(f"a text has a NUL character, or over {_LONGEST_NPZ_TEXT:,} characters")
    return np.array(texts, str if for_numpy else object)


def _arrays(rows: Rows, for_numpy: bool = True) -> Iterator[dict[str, np.ndarray]]:
    """Yield each batch's arrays by name. The first batch is empty, and gives the types."""
    for batch in rows.with_empty_first():
        arrays = {}
        for name in batch.schema.names:
            with converting(name):
                arrays[name] = _as_array(batch[name], for_numpy)
        yield arrays


def _write_npy_header(file: IO[bytes], dtype: np.dtype, shape: tuple[int, ...]) -> None:
    """NumPy leaves room for the number of rows to grow, so a header can be written over."""
    header = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(file, header)


def write_npy(path: Path, rows: Rows) -> None:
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


def write_npz(path: Path, rows: Rows) -> None:
    """A zip file takes one array after another, so the parts of each wait in a temporary file."""
    with ExitStack() as stack:
        names = rows.schema.names
        spools = {n: stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for n in names}
        parts = defaultdict(list)
        for arrays in _arrays(rows):
            for name, array in arrays.items():
                np.save(spools[name], array)
                parts[name].append((array.dtype, array.shape))
        archive = stack.enter_context(ZipFile(path, "w"))
        archive.comment = rows.record().encode()
        for name, spool in spools.items():
            dtypes, shapes = zip(*parts[name], strict=True)
            widest = max(dtypes, key=lambda dtype: dtype.itemsize)
            count = sum(shape[0] for shape in shapes)
            spool.seek(0)
            # A bare ZipInfo has a fixed date, so that the same rows give the same bytes.
            with archive.open(ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                _write_npy_header(member, widest, (count, *shapes[0][1:]))
                for _ in shapes:
                    member.write(np.load(spool).astype(widest, copy=False).tobytes())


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


def write_hdf5(path: Path, rows: Rows) -> None:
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

    batches = _arrays(rows, for_numpy=False)
    with h5py.File(file, "w") as root:
        datasets = {}
        for name, empty in next(batches).items():
            inner = empty.shape[1:]
            with converting(name):
                datasets[name] = root.create_dataset(
                    name,
                    shape=empty.shape,
                    dtype=h5py.string_dtype() if empty.dtype == object else empty.dtype,
                    chunks=(max(1, _CHUNK_VALUES // math.prod(inner)), *inner),
                    maxshape=(None, *inner),
                )
        for arrays in batches:
            if file.failure:
                return
            for name, array in arrays.items():
                start = len(datasets[name])
                datasets[name].resize(start + len(array), axis=0)
                datasets[name][start:] = array
        root.attrs[PROVENANCE.decode()] = rows.record()
