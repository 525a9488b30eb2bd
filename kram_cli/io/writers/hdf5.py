"""HDF5: a dataset for each column, one for each id where the input had that, or AnnData."""

from __future__ import annotations

import io
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.io import provenance
from kram_cli.io.names import group_of, leaf
from kram_cli.io.prefetch import helper_thread
from kram_cli.io.readers.table import ANNDATA, PER_ID
from kram_cli.io.writers.spec import OutputSpec
from kram_cli.io.writers.spool import Column, Spool, spooled

_TEXT = h5py.string_dtype()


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


def write(path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    # On a thread of its own, where Ctrl-C cannot land inside one of HDF5's calls to the file.
    with _GuardedFile(path, "w+") as file, helper_thread() as thread:
        try:
            thread.submit(_write, file, file.watch(batches), spec).result()
        except BaseException as error:
            file.failure = file.failure or error
    if file.failure:
        raise file.failure


def _write(file: _GuardedFile, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    with h5py.File(file, "w") as root, ExitStack() as stack:
        template = None
        if spec.template:
            stream = stack.enter_context(spec.template.place.open())
            template = stack.enter_context(h5py.File(stream))
        if spec.arrangement == PER_ID and len(spec.carried) == 1:
            _per_id(root, batches, spec)
        else:
            anndata = spec.extension == ".h5ad"
            paths = {f.name: _anndata_path(f, spec) if anndata else f.name for f in spec.schema}
            vectors = paths[spec.vector_columns[0]]
            others = pa.schema(map(spec.schema.field, spec.carried))
            with spooled(str(file.name), others, _vectors(root, vectors, batches, spec)) as spool:
                _columns(root, paths, spool, file, anndata)
            if anndata:
                _mark_as_anndata(root, template, len(root[vectors]))
        if template and spec.arrangement != ANNDATA:
            _copy_attributes(template, root, spec)
        root.attrs[provenance.KEY] = spec.schema.metadata[provenance.KEY.encode()].decode()


def _vectors(
    root: h5py.File, path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec
) -> Iterator[pa.RecordBatch]:
    """Write the vectors as they come, and pass the other columns on."""
    column = Column(spec.schema.field(spec.vector_columns[0]))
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
    root: h5py.File, paths: dict[str, str], spool: Spool, file: _GuardedFile, anndata: bool
) -> None:
    categories, datasets = {}, {}
    for name, column in spool.columns.items():
        path, dtype = paths[name], column.dtype
        if anndata and pa.types.is_dictionary(column.field.type):
            seen = pa.chunked_array([b[name].dictionary for b in spool.batches()], column.element)
            categories[name] = seen.unique()
            labels = Column(pa.field(name, column.element))
            data, kind = labels.to_numpy(categories[name]), _TEXT if labels.text else None
            root.create_dataset(f"{path}/categories", data=data, dtype=kind)
            root[path].attrs.update(_encoding("categorical"), ordered=column.field.type.ordered)
            path, dtype = f"{path}/codes", np.dtype("i4")
        dtype = _TEXT if dtype.kind == "U" else dtype
        datasets[name] = root.create_dataset(path, (spool.rows, *(column.shape or ())), dtype)
    start = 0
    for batch in file.watch(spool.batches()):
        for name, column in spool.columns.items():
            if name in categories:
                codes = pc.index_in(batch[name].dictionary_decode(), categories[name])
                rows = codes.fill_null(-1).to_numpy()
            else:
                convert = column.to_fixed if column.dtype.kind == "S" else column.to_numpy
                rows = convert(batch[name])
            datasets[name][start : start + len(batch)] = rows
        start += len(batch)


def _per_id(root: h5py.File, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    (name,), (ids,) = spec.vector_columns, spec.carried
    column, group = Column(spec.schema.field(name)), group_of(name)
    for batch in batches:
        for key, row in zip(batch[ids].to_pylist(), column.to_numpy(batch[name]), strict=True):
            root[group + key] = row


def _copy_attributes(template: h5py.File, root: h5py.File, spec: OutputSpec) -> None:
    """Not those of PyTables or MATLAB, which describe a layout that the output does not have."""
    for path in ("/", *spec.schema.names):
        old = template.get(path)
        if old is not None and path in root and not {"CLASS", "MATLAB_class"} & set(old.attrs):
            plain = (str, bytes, np.generic)
            root[path].attrs.update({k: v for k, v in old.attrs.items() if isinstance(v, plain)})


def _anndata_path(field: pa.Field, spec: OutputSpec) -> str:
    if spec.arrangement == ANNDATA:
        return str(field.name)
    return f"{'obs' if Column(field).shape == () else 'obsm'}/{leaf(field.name)}"


def _encoding(kind: str, version: str = "0.2.0") -> dict[str, str]:
    return {"encoding-type": kind, "encoding-version": version}


def _mark_as_frame(group: h5py.Group, old: Mapping[str, Any], rows: int) -> None:
    index = old.get("_index", "_index")
    order = [name for name in old.get("column-order", group) if name in group and name != index]
    if index not in group:
        group.create_dataset(index, data=np.arange(rows).astype("S"), dtype=_TEXT)
    group.attrs.update(_encoding("dataframe"), _index=index)
    group.attrs["column-order"] = np.array(order, _TEXT)


def _mark_as_anndata(root: h5py.File, template: h5py.File | None, rows: int) -> None:
    """Add the indexes and attributes that AnnData's on-disk format asks for."""
    old = template if template and "obs" in template and "var" in template else None
    nested = [
        f"obsm/{key}" for key, node in root.get("obsm", {}).items() if isinstance(node, h5py.Group)
    ]
    for path in ("obs", *nested):
        _mark_as_frame(root.require_group(path), old[path].attrs if old else {}, rows)
    if old:
        old.copy("var", root)
    else:
        _mark_as_frame(root.create_group("var"), {}, 0)

    def mark(path: str, node: h5py.HLObject) -> None:
        if isinstance(node, h5py.Group):
            wanted = _encoding("dict", "0.1.0")
        else:
            wanted = _encoding("string-array" if node.dtype.hasobject else "array")
        if "encoding-type" not in node.attrs:
            node.attrs.update(wanted)

    root.visititems(mark)
    root.attrs.update(_encoding("anndata", "0.1.0"))
