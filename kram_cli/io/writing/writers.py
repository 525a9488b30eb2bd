"""The writer of each output format. Each streams its rows to a local file."""

import base64
import io
import json
import math
import mmap
import os
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile, ZipInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.lib import format as npy_format
from pyarrow import csv

from kram_cli.io.interfaces import PROVENANCE
from kram_cli.io.vectors import is_number
from kram_cli.io.writing.executors import helper_thread
from kram_cli.io.writing.rows import Rows, as_json, as_text, converting

_CHUNK_VALUES = 1 << 14
_LONGEST_NPZ_TEXT = 4096
"""NumPy pads every text in an array to the longest, at four bytes for each character."""
_ROOM_FOR_COUNTS = 40
"""Spaces after an unfinished record, which are enough for the digits of its two counts."""


def _create(path: Path, rows: Rows) -> pa.NativeFile:
    file = pa.OSFile(os.fsencode(path), "wb")
    return pa.CompressedOutputStream(file, "gzip") if rows.name.endswith(".gz") else file


def write_parquet(path: Path, rows: Rows) -> None:
    # Floats do not compress, and trying to compress them would take most of the time.
    kept = [field for field in rows.schema if field.name != rows.vector_column]
    leaves = [leaf for field in kept for leaf in _leaves(field)]
    settings: dict[str, object] = {"use_dictionary": leaves, "write_statistics": leaves}
    settings["compression"] = dict.fromkeys(leaves, "snappy")
    with _create(path, rows) as file, pq.ParquetWriter(file, rows.schema, **settings) as writer:
        for batch in rows.batches:
            writer.write_batch(batch)
        # Arrow reads metadata from its own copy of the schema, and other programs from the footer.
        record = {PROVENANCE: rows.record()}
        stored_schema = base64.b64encode(rows.schema.with_metadata(record).serialize())
        writer.add_key_value_metadata({**record, b"ARROW:schema": stored_schema})


def _leaves(column: pa.Field) -> list[str]:
    """Return the names by which Parquet's settings know a column, such as tags.list.element."""
    buffer = pa.BufferOutputStream()
    with converting(column.name):
        pq.write_metadata(pa.schema([column]), buffer)
    return [leaf.path for leaf in pq.ParquetFile(buffer.getvalue()).schema]


def write_arrow(path: Path, rows: Rows) -> None:
    """The record precedes the rows that it counts, so it is corrected in place at the end."""
    unfinished = rows.record().encode() + b" " * _ROOM_FOR_COUNTS
    schema = rows.schema.with_metadata({PROVENANCE: unfinished})
    is_stream = rows.name.endswith(".arrows")
    start = pa.ipc.new_stream if is_stream else pa.ipc.new_file
    with _create(path, rows) as file, start(file, schema) as writer:
        for batch in rows.batches:
            writer.write_batch(batch)
    finished = rows.record().encode().ljust(len(unfinished))
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        # A file has the schema at both ends, and a stream only at its start.
        for find in (content.find,) if is_stream else (content.find, content.rfind):
            content.seek(find(unfinished, 0))
            content.write(finished)


def _vectors_as_text(vectors: pa.Array) -> pa.Array:
    """Return each vector as `[1.5,2]`, which is both JSON and pgvector's own form."""
    numbers = pa.FixedSizeListArray.from_arrays(as_text(vectors.flatten()), vectors.type.list_size)
    joined = pc.binary_join(numbers.cast(pa.list_(pa.string())), ",")
    return pc.binary_join_element_wise("[", joined, "]", "")


def _csv_cells(column: pa.Array) -> pa.Array:
    """Leave numbers as they are, since text is quoted. Arrow cannot print float16."""
    if pa.types.is_float16(column.type):
        return column.cast(pa.float32())
    return column if is_number(column.type) else as_text(column)


def write_csv(path: Path, rows: Rows) -> None:
    """As for PostgreSQL's COPY, a bare empty cell is null and "" is empty text."""
    delimiter = "\t" if rows.name.endswith((".tsv", ".tsv.gz")) else ","
    convert = _as_array if rows.coordinate_columns else _vectors_as_text
    with _create(path, rows) as file:
        for index, batch in enumerate(rows.converted(convert, _csv_cells)):
            columns: dict[str, pa.Array] = {}
            for name, cells in batch.items():
                if isinstance(cells, np.ndarray):
                    coordinates = map(_csv_cells, map(pa.array, cells.T))
                    columns.update(zip(rows.coordinate_columns, coordinates, strict=True))
                else:
                    columns[name] = cells
            options = csv.WriteOptions(include_header=index == 0, delimiter=delimiter)
            csv.write_csv(pa.record_batch(columns), file, options)


def write_json_lines(path: Path, rows: Rows) -> None:
    keys = [json.dumps(name, ensure_ascii=False) for name in rows.schema.names]
    with _create(path, rows) as file:
        for batch in rows.converted(lambda column: _vectors_as_text(column).to_pylist(), as_json):
            lines = []
            for row in zip(*batch.values(), strict=True):
                pairs = (f"{key}:{cell or 'null'}" for key, cell in zip(keys, row, strict=True))
                lines.append("{" + ",".join(pairs) + "}\n")
            file.write("".join(lines).encode())


def _as_array(column: pa.Array, for_numpy: bool = True) -> np.ndarray:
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


def _write_npy_header(file: IO[bytes], dtype: np.dtype, shape: tuple[int, ...]) -> None:
    """NumPy leaves room for the number of rows to grow, so a header can be written over."""
    header = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(file, header)


def write_npy(path: Path, rows: Rows) -> None:
    parts = (arrays[rows.vector_column] for arrays in rows.converted(_as_array, _as_array))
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
        for arrays in rows.converted(_as_array, _as_array):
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

    batches = rows.converted(_as_array, partial(_as_array, for_numpy=False))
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
