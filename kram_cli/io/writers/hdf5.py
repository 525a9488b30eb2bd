"""HDF5: a dataset for each column, one for each id where the input had that, or AnnData."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.io import provenance
from kram_cli.io.names import leaf
from kram_cli.io.writers.shape import Shape
from kram_cli.io.writers.spool import Column, Spool, spooled

_TEXT = h5py.string_dtype()


def write(path: str, batches: Iterator[pa.RecordBatch], shape: Shape) -> None:
    with ExitStack() as stack:
        # Through a Python file, a full disk is an OSError and not a crash when HDF5 closes.
        root = stack.enter_context(h5py.File(stack.enter_context(open(path, "w+b")), "w"))
        template = None
        if shape.template:
            template = stack.enter_context(
                h5py.File(stack.enter_context(shape.template.place.open()))
            )
        if shape.arrangement == "per id" and len(shape.carried) == 1:
            _per_id(root, batches, shape)
        else:
            anndata = shape.extension == ".h5ad"
            paths = {f.name: _anndata_path(f, shape) if anndata else f.name for f in shape.schema}
            others = pa.schema(map(shape.schema.field, shape.carried))
            rest = _vectors(root, paths[shape.vector_columns[0]], batches, shape)
            spool = stack.enter_context(spooled(path, others, rest))
            _columns(root, paths, spool, anndata)
            if anndata:
                _dress_as_anndata(root, template, len(root[paths[shape.vector_columns[0]]]))
        if template and shape.arrangement != "anndata":
            _copy_attributes(template, root, shape)
        root.attrs[provenance.KEY] = shape.schema.metadata[provenance.KEY.encode()].decode()


def _vectors(
    root: h5py.File, path: str, batches: Iterator[pa.RecordBatch], shape: Shape
) -> Iterator[pa.RecordBatch]:
    """Write the vectors as they come, and pass the other columns on."""
    column = Column(shape.schema.field(shape.vector_columns[0]))
    inner = column.shape or ()
    chunk = (max(1, (1 << 16) // math.prod(inner)), *inner)
    dataset = root.create_dataset(
        path, (0, *inner), column.dtype, chunks=chunk, maxshape=(None, *inner)
    )
    for batch in batches:
        start = len(dataset)
        dataset.resize(start + len(batch), axis=0)
        dataset[start:] = column.to_numpy(batch[column.field.name])
        yield batch.select(list(shape.carried))


def _columns(root: h5py.File, paths: dict[str, str], spool: Spool, anndata: bool) -> None:
    categories, datasets = {}, {}
    for name, column in spool.columns.items():
        path, dtype = paths[name], column.dtype
        if anndata and pa.types.is_dictionary(column.field.type):
            seen = pa.chunked_array([b[name].dictionary for b in spool.batches()], column.element)
            categories[name] = seen.unique()
            labels = Column(pa.field(name, column.element))
            root.create_dataset(
                f"{path}/categories",
                data=labels.to_numpy(categories[name]),
                dtype=_TEXT if labels.text else None,
            )
            root[path].attrs.update(_encoding("categorical"), ordered=column.field.type.ordered)
            path, dtype = f"{path}/codes", np.dtype("i4")
        dtype = _TEXT if dtype.kind == "U" else dtype
        datasets[name] = root.create_dataset(path, (spool.rows, *(column.shape or ())), dtype)
    start = 0
    for batch in spool.batches():
        for name, column in spool.columns.items():
            if name in categories:
                rows = (
                    pc.index_in(batch[name].dictionary_decode(), categories[name])
                    .fill_null(-1)
                    .to_numpy()
                )
            else:
                rows = (column.to_fixed if column.dtype.kind == "S" else column.to_numpy)(
                    batch[name]
                )
            datasets[name][start : start + len(batch)] = rows
        start += len(batch)


def _per_id(root: h5py.File, batches: Iterator[pa.RecordBatch], shape: Shape) -> None:
    (name,), (ids,) = shape.vector_columns, shape.carried
    column, group = Column(shape.schema.field(name)), name.removesuffix(leaf(name))
    for batch in batches:
        for key, row in zip(batch[ids].to_pylist(), column.to_numpy(batch[name]), strict=True):
            root[group + key] = row


def _copy_attributes(template: h5py.File, root: h5py.File, shape: Shape) -> None:
    """Not those of PyTables or MATLAB, which describe a layout that the output does not have."""
    for path in ("/", *shape.schema.names):
        old = template.get(path)
        if old is not None and path in root and not {"CLASS", "MATLAB_class"} & set(old.attrs):
            plain = (str, bytes, np.generic)
            root[path].attrs.update({k: v for k, v in old.attrs.items() if isinstance(v, plain)})


def _anndata_path(field: pa.Field, shape: Shape) -> str:
    if shape.arrangement == "anndata":
        return str(field.name)
    return f"{'obs' if Column(field).shape == () else 'obsm'}/{leaf(field.name)}"


def _encoding(kind: str, version: str = "0.2.0") -> dict[str, str]:
    return {"encoding-type": kind, "encoding-version": version}


def _dress_as_anndata(root: h5py.File, template: h5py.File | None, rows: int) -> None:
    """Add the indexes and attributes that AnnData's on-disk format asks for."""
    old = template if template and "obs" in template and "var" in template else None
    obs = root.require_group("obs")
    index = old["obs"].attrs["_index"] if old else "_index"
    if index not in obs:
        obs.create_dataset(index, data=np.arange(rows).astype("S"), dtype=_TEXT)
    order = [name for name in (old["obs"].attrs["column-order"] if old else obs) if name in obs]
    frame = _encoding("dataframe")
    obs.attrs.update(frame | {"_index": index})
    obs.attrs["column-order"] = np.array([name for name in order if name != index], _TEXT)
    if old:
        old.copy("var", root)
    else:
        root.create_dataset("var/_index", (0,), _TEXT)
        root["var"].attrs.update(frame | {"_index": "_index", "column-order": np.array([], _TEXT)})

    def mark(path: str, node: h5py.HLObject) -> None:
        if isinstance(node, h5py.Group):
            wanted = _encoding("dict", "0.1.0")
        else:
            wanted = _encoding("string-array" if node.dtype.hasobject else "array")
        if "encoding-type" not in node.attrs:
            node.attrs.update(wanted)

    root.visititems(mark)
    root.attrs.update(_encoding("anndata", "0.1.0"))
