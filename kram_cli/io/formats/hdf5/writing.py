"""HDF5: a dataset for each column, one for each id where the input had that, or AnnData."""

import io
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from kram_cli.core.wording import listed
from kram_cli.io.files.listing import File
from kram_cli.io.formats.array_columns import ArrayColumn, Spool, spooled
from kram_cli.io.formats.base import PROVENANCE, OutputSpec
from kram_cli.io.formats.hdf5 import anndata
from kram_cli.io.formats.hdf5.reading import is_anndata, open_root
from kram_cli.io.names import group_of, leaf
from kram_cli.io.writing.cells import cannot_hold, converting
from kram_cli.io.writing.prefetch import helper_thread

_FOREIGN_LAYOUTS = {"CLASS", "pandas_type", "MATLAB_class"}
"""Mark a node whose attributes describe a layout that the output does not have."""
_LAYOUT_ATTRIBUTES = {PROVENANCE.decode(), *anndata.ATTRIBUTES.split()}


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

    def watch(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            if self.failure:
                raise self.failure
            yield batch


def write(
    path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec, old: File | None, per_id: bool
) -> None:
    def work() -> None:
        with h5py.File(file, "w") as root, ExitStack() as stack:
            if per_id and [*map(leaf, spec.carried)] == ["id"]:
                _per_id(root, file.watch(batches), spec)
            else:
                _datasets(root, file, batches, spec, open_root(old, stack) if old else None)
            for name, attributes in spec.attributes.items():
                if name in root:
                    root[name].attrs.update(attributes)
            root.attrs[PROVENANCE.decode()] = spec.schema.metadata[PROVENANCE].decode()

    # On a thread of its own, where Ctrl-C cannot land inside one of HDF5's calls to the file.
    with _GuardedFile(path, "w+") as file, helper_thread() as thread:
        try:
            thread.submit(work).result()
        except BaseException as error:
            file.failure = file.failure or error
    if file.failure:
        raise file.failure


def _datasets(
    root: h5py.File,
    file: _GuardedFile,
    batches: Iterator[pa.RecordBatch],
    spec: OutputSpec,
    template: h5py.File | None,
) -> None:
    paths, as_anndata = {name: name for name in spec.schema.names}, spec.name.endswith(".h5ad")
    if as_anndata:
        paths = anndata.paths(spec, bool(template and is_anndata(template)))
    _check_paths(paths)
    vectors = paths[spec.vector_columns[0]]
    others = pa.schema(map(spec.schema.field, spec.carried))
    with spooled(
        str(file.name), others, _vectors(root, vectors, file.watch(batches), spec)
    ) as spool:
        _columns(root, paths, spool, file, as_anndata)
    if as_anndata:
        anndata.complete(root, template, len(root[vectors]))


def _check_paths(paths: dict[str, str]) -> None:
    """A slash in a name makes groups, which no dataset may be named as."""
    groups = {str(group) for path in paths.values() for group in PurePosixPath(path).parents}
    taken = Counter(paths.values())
    for name, path in paths.items():
        if path in groups or taken[path] > 1:
            others = [n for n in paths if n != name and f"{paths[n]}/".startswith(f"{path}/")]
            raise cannot_hold(name, f"in HDF5 its name clashes with {listed(others)}")
        if {"", "."} & {*path.split("/")} or path.startswith("#") or "\0" in path:
            raise cannot_hold(name, "HDF5 has no such name for a dataset")


def _vectors(
    root: h5py.File, path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec
) -> Iterator[pa.RecordBatch]:
    """Write the vectors as they come, and pass the other columns on."""
    column = ArrayColumn(spec.schema.field(spec.vector_columns[0]))
    inner = column.shape or ()
    chunk = (max(1, (1 << 16) // math.prod(inner)), *inner)
    dataset = root.create_dataset(
        path, (0, *inner), column.dtype, chunks=chunk, maxshape=(None, *inner)
    )
    for batch in batches:
        start = len(dataset)
        dataset.resize(start + len(batch), axis=0)
        dataset[start:] = column.to_numpy(batch[column.field.name])
        yield batch.select(list(spec.carried))


def _columns(
    root: h5py.File, paths: dict[str, str], spool: Spool, file: _GuardedFile, as_anndata: bool
) -> None:
    datasets = []
    for name, column in spool.columns.items():
        convert = column.to_fixed if column.dtype.kind == "S" else column.to_numpy
        parts = anndata.encoded(root, paths[name], column, spool) if as_anndata else None
        for path, dtype, values in parts or [(paths[name], column.dtype, convert)]:
            shape = (spool.rows, *(column.shape or ()))
            dataset = root.create_dataset(path, shape, anndata.TEXT if dtype.kind == "U" else dtype)
            datasets.append((name, dataset, values))
    start = 0
    for batch in file.watch(spool.batches()):
        for name, dataset, values in datasets:
            with converting(name):
                dataset[start : start + len(batch)] = values(batch[name])
        start += len(batch)


def _per_id(root: h5py.File, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    (name,), (ids,) = spec.vector_columns, spec.carried
    column, group = ArrayColumn(spec.schema.field(name)), group_of(name)
    for batch in batches:
        for key, row in zip(batch[ids].to_pylist(), column.to_numpy(batch[name]), strict=True):
            if group + key in root:
                raise cannot_hold(ids, f"each id names a dataset, and {key!r} is there twice")
            root[group + key] = row


def with_attributes(
    spec: OutputSpec, file: File, per_id: bool, drops: Callable[[str], bool]
) -> OutputSpec:
    """Single values and texts are copied. An array, which may say much of the rows, is not."""
    places = dict.fromkeys(
        str(each)
        for name in spec.schema.names
        for each in (PurePosixPath("/", name), *PurePosixPath("/", name).parents)
    )
    copied: dict[str, dict[str, Any]] = {}
    left_out = []
    with ExitStack() as stack:
        old = open_root(file, stack)
        if per_id:
            group = old.get(f"/{group_of(spec.vector_columns[0])}")
            left_out += [key for node in islice(group.values(), 1) for key in node.attrs]
        for path in places:
            node = old.get(path)
            if node is None or _FOREIGN_LAYOUTS & {*node.attrs}:
                continue
            for key in sorted({*node.attrs} - _LAYOUT_ATTRIBUTES):
                value = None
                with suppress(OSError, TypeError):  # a type that h5py cannot read
                    value = node.attrs[key]
                if isinstance(value, (str, bytes, np.generic)) and not drops(key):
                    copied.setdefault(path, {})[key] = value
                else:
                    left_out.append(key)
    return replace(spec, attributes=copied, lost_attributes=(*spec.lost_attributes, *left_out))
