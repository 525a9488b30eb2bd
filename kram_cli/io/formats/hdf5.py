"""HDF5: plain datasets, compound tables, a dataset for each id, AnnData, MATLAB 7.3 and pandas."""

import math
import os
import pickletools
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (It registers Zstd, Blosc, LZ4 and the other filters.)
import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_ROW_BYTES
from kram_cli.io.files.listing import File
from kram_cli.io.formats.arrays import Block, Columns, columns_of, table_of, to_arrow
from kram_cli.io.interfaces import PROVENANCE, Hints, Table
from kram_cli.io.names import natural
from kram_cli.io.vectors import nulled

_FEW_MEMBERS = 16
_NONE = "N."  # This is how PyTables pickles None into an attribute.
_NOT_PER_CELL = ("var", "varm", "varp", "obsp", "uns", "raw")  # In AnnData, these are not rows.


def open_table(file: File, hints: Hints, stack: ExitStack) -> Table:
    source = stack.enter_context(file.place.open()) if file.place.store else file.place.path
    # Without a cache that holds a row of chunks, each batch would inflate them anew.
    root = stack.enter_context(h5py.File(source, rdcc_nbytes=64 << 20, rdcc_nslots=10_007))
    walk = _Walk(file)
    blocks = list(walk.blocks(root, ""))
    lengths = {block.shape[0] for block in blocks}
    matrices = [b.shape[0] for b in blocks if b.dtype.kind == "f" and np.prod(b.shape[1:]) > 1]
    unordered = []
    for group, prefix in walk.vector_groups:
        # labels/age and labels/income are columns if something else has as many rows.
        are_columns = len(group) not in lengths and group[next(iter(group))].size in lengths
        # pca/mean and pca/variance are statistics if they are few, beside a taller matrix.
        are_statistics = len(group) < min(max(matrices, default=0), _FEW_MEMBERS)
        if hints.labels or are_columns or are_statistics:
            blocks += walk.members(group, prefix)
        else:
            unordered += [f"{prefix}id", f"{prefix}embedding"]
            blocks.append(_per_id(group, prefix))
    table = table_of("hdf5", blocks, walk.unread, _attribute(root, PROVENANCE.decode()).encode())
    linked = tuple(sorted(walk.linked - {root.filename}))
    return replace(table, linked=linked, unordered=tuple(unordered))


@dataclass
class _Walk:
    """Finds the blocks of rows in a file, and sets aside groups of nothing but single vectors."""

    file: File
    unread: dict[str, str] = field(default_factory=dict)
    linked: set[str] = field(default_factory=set)
    vector_groups: list[tuple[h5py.Group, str]] = field(default_factory=list)

    def members(self, group: h5py.Group, prefix: str) -> Iterator[Block]:
        encodings = {_attribute(node, "encoding-type") for node in (group, group.get("obs", group))}
        skipped = _NOT_PER_CELL if not prefix and encodings & {"anndata", "dataframe"} else ()
        for key in sorted(group, key=natural):
            if key not in ("__categories", "#refs#", "#subsystem#", *skipped):
                yield from self.blocks(group.get(key), prefix + key)

    def blocks(self, node: h5py.HLObject | None, path: str) -> Iterator[Block]:
        prefix = f"{path}/" if path else ""
        encoding = _attribute(node, "encoding-type") if node else ""
        if not node or encoding.endswith("_matrix") or not _holds_rows(node):
            self.unread[path] = "is not a dense array of numbers or text, or is a broken link."
        elif "pandas_type" in node.attrs:
            yield from _frame_blocks(self.file, node, prefix)
        elif encoding == "categorical":
            classes = node["categories"][:]
            yield _block_of(node["codes"], lambda rows: {path: _categorical(rows, classes)})
        elif encoding.startswith("nullable"):
            yield _nullable(path, node["values"], node["mask"])
        elif isinstance(node, h5py.Group):
            if not encoding and len(node) > 1 and all(map(_is_vector, islice(node.values(), 64))):
                self.vector_groups.append((node, prefix))
            else:
                yield from self.members(node, prefix)
        elif "MATLAB_class" in node.attrs:
            yield _matlab(node, path)
        else:
            self.linked |= set() if self.file.place.store else _files_of(node)
            yield _block_of(node, lambda rows: _plain_columns(node, path, rows))


def _holds_rows(node: h5py.HLObject) -> bool:
    """Tell groups and arrays from single values, references, and MATLAB's objects."""
    if {"MATLAB_sparse", "MATLAB_object_decode"} & set(node.attrs):
        return False
    if not isinstance(node, h5py.Dataset):
        return isinstance(node, h5py.Group)
    if node.shape and h5py.check_ref_dtype(node.dtype):
        is_cell = _attribute(node, "MATLAB_class") == "cell"
        return is_cell and _attribute(node.file[node[(0,) * node.ndim]], "MATLAB_class") == "char"
    return bool(node.shape)


def _plain_columns(dataset: h5py.Dataset, path: str, rows: np.ndarray) -> Columns:
    if isinstance(ragged := h5py.check_vlen_dtype(dataset.dtype), np.dtype):
        return {path: pa.array(list(rows), pa.list_(pa.from_numpy_dtype(ragged)))}
    if (members := h5py.check_enum_dtype(dataset.dtype)) and rows.ndim == 1:
        names = {code: name for name, code in members.items()}
        return {path: pa.array(map(names.get, rows.tolist()), pa.string())}
    if isinstance(link := dataset.attrs.get("categories"), h5py.Reference):  # AnnData 0.7 has it.
        return {path: _categorical(rows, dataset.file[link][:])}
    columns = columns_of(path, rows)
    for name in (rows.dtype.names or ()) if path == "obs" else ():
        if classes := dataset.file.get(f"uns/{name}_categories"):  # AnnData 0.6 has these.
            columns[f"obs/{name}"] = _categorical(rows[name], classes[:])
    return columns


def _nullable(path: str, values: h5py.Dataset, mask: h5py.Dataset) -> Block:
    def read(start: int, stop: int) -> Columns:
        return {path: nulled(to_arrow(values[start:stop]), mask[start:stop].astype(bool))}

    return Block(values.shape, values.dtype, read)


def _is_vector(node: h5py.HLObject | None) -> bool:
    if not isinstance(node, h5py.Dataset) or "MATLAB_class" in node.attrs:
        return False
    has_coordinates = node.dtype.kind == "f" or node.dtype.str[1:] in ("i1", "u1", "V2")
    return has_coordinates and sum(size > 1 for size in node.shape or ()) == 1


def _per_id(group: h5py.Group, prefix: str) -> Block:
    ids = sorted(group, key=natural)
    first = group[next(iter(group))]

    def vector(key: str) -> np.ndarray:
        if not _is_vector(member := group[key]) or member.nbytes > MAX_ROW_BYTES:
            raise ValueError(f"{member.name!r} is not one vector, as the datasets beside it are")
        return member[...].ravel()

    def read(start: int, stop: int) -> Columns:
        vectors = [np.empty(0, first.dtype), *map(vector, ids[start:stop])]
        offsets = np.cumsum([len(each) for each in vectors], dtype=np.int32)
        lists = pa.ListArray.from_arrays(offsets, to_arrow(np.hstack(vectors)))
        return {f"{prefix}id": np.array(ids[start:stop], str), f"{prefix}embedding": lists}

    return Block((len(ids), first.size), first.dtype, read)


def _matlab(dataset: h5py.Dataset, path: str) -> Block:
    """Read a variable. MATLAB reverses the axes, and stores text as UTF-16 codes."""
    kind = _attribute(dataset, "MATLAB_class")
    is_row_vector = dataset.shape[1:] == (1,) and kind != "char"

    def text(row: np.ndarray) -> str | None:
        if kind == "cell":
            row = dataset.file[row.flat[0]]
            if _attribute(row, "MATLAB_class") != "char" or _attribute(row, "MATLAB_empty"):
                return None
        return row[...].astype("<u2").tobytes().decode("utf-16-le").rstrip("\0 ")

    def read(start: int, stop: int) -> Columns:
        if start == 0 < stop:
            _check_complete(dataset)
        rows = dataset[start:stop] if is_row_vector else dataset[..., start:stop].T
        if kind in ("cell", "char"):
            return {path: pa.array(map(text, rows), pa.string())}
        return columns_of(path, rows.astype(bool) if kind == "logical" else rows)

    return Block(dataset.shape if is_row_vector else dataset.shape[::-1], dataset.dtype, read)


def _attribute(node: Any, name: str, default: str = "") -> str:
    value = node.attrs.get(name, default)
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _categorical(codes: np.ndarray, categories: np.ndarray) -> pa.Array:
    """Return the column of a pandas categorical, in which the code -1 is no value."""
    indices = pa.array(codes.astype(np.int32), mask=codes < 0)
    return pa.DictionaryArray.from_arrays(indices, to_arrow(categories))


def _frame_blocks(file: File, frame: h5py.Group, prefix: str) -> Iterator[Block]:
    """Yield what pandas' `to_hdf` wrote, as far as it can be read without unpickling."""
    if "table" in frame:
        yield _block_of(frame["table"], partial(_table_columns, frame, prefix))
        return
    are_arrays = (isinstance(n, h5py.Dataset) and not n.dtype.hasobject for n in frame.values())
    if "axis1" not in frame or not all(are_arrays):
        raise KramError(
            f"{file}: {frame.name!r} is a pandas HDFStore in the fixed format, which stores text "
            "as a pickle, and kram never loads one. Use to_parquet, or to_hdf(format='table')."
        )
    index = _attribute(frame["axis1"], "name", _NONE)
    parts = {"axis1": ["index" if index == _NONE else index]}
    for number in range(frame.attrs["nblocks"]):
        parts[f"block{number}_values"] = to_arrow(frame[f"block{number}_items"][:]).to_pylist()
    for key, names in parts.items():
        kind = _attribute(frame[key], "value_type") or _attribute(frame[key], "kind")
        yield _block_of(frame[key], partial(_split, [f"{prefix}{name}" for name in names], kind))


def _split(names: list[str], kind: str, values: np.ndarray) -> Columns:
    """Split columns that lie side by side. Times and flags are integers of a stated kind."""
    if time := re.match(r"(datetime64|timedelta64)(?:\[(\w+))?", kind):
        values = values.astype(np.int64).view(f"{time[1]}[{time[2] or 'ns'}]")
    values = values.astype(bool) if kind == "bool" else values
    return dict(zip(names, values.reshape(len(values), len(names)).T, strict=True))


def _literals(pickled: bytes) -> list[str]:
    """Return the text and whole numbers in a pickle, from its opcodes, which are never run."""
    kinds = ("UNICODE", "STRING", "INT", "LONG")
    return [str(value) for op, value, _ in pickletools.genops(pickled) if op.name in kinds]


def _table_columns(frame: h5py.Group, prefix: str, records: np.ndarray) -> Columns:
    table = frame["table"]
    info = _literals(frame.attrs.get("info", b"N."))  # It is {'index': {'index_name': 'user'}}.
    columns = {}
    for key in table.dtype.names:
        names = [key]
        if key.startswith("values_block_"):
            names = _literals(table.attrs[f"{key}_kind"])
        elif key == "index" and "index_name" in info[:-1]:
            names = [info[info.index("index_name") + 1]]
        kind = _attribute(table, f"{key}_dtype") or _attribute(table, f"{key}_kind")
        for name, values in _split(names, kind, records[key]).items():
            if values.dtype.kind == "i" and (categories := frame.get(f"meta/{key}/meta/table")):
                values = _categorical(values, categories["values"])
            elif values.dtype.kind == "S" and key != "index":
                gap = _attribute(table, f"{key}_nan_rep", _attribute(frame, "nan_rep", _NONE))
                values = nulled(to_arrow(values), (values == gap.encode()) & (gap != _NONE))
            columns[prefix + name] = values
    return columns


def _block_of(dataset: h5py.Dataset, convert: Callable[[np.ndarray], Columns]) -> Block:
    """Return the block whose columns `convert` makes of a dataset's rows."""
    # PyTables stores flags as bit fields, which HDF5 2.0 cannot convert to integers. A dataset
    # that holds one is therefore read in its stored type, which needs no conversion.
    stored_type = dataset.id.get_type()
    has_bits = stored_type.detect_class(h5py.h5t.BITFIELD) and not dataset.dtype.hasobject

    def read(start: int, stop: int) -> Columns:
        if start == 0 < stop:
            _check_complete(dataset)
        if start == stop or not has_bits:
            return convert(dataset[start:stop])
        rows = np.empty((stop - start, *dataset.shape[1:]), dataset.dtype)
        selection = dataset.id.get_space()
        selection.select_hyperslab((start, *[0] * (dataset.ndim - 1)), rows.shape)
        dataset.id.read(h5py.h5s.create_simple(rows.shape), selection, rows, stored_type)
        return convert(rows)

    return Block(dataset.shape, dataset.dtype, read)


def _files_of(dataset: h5py.Dataset) -> set[str]:
    """Return the local files that hold a dataset's values."""
    sources = dataset.virtual_sources() if dataset.is_virtual else ()
    external = [name for name, _, _ in dataset.external or ()]
    return {dataset.file.filename, *external, *(_find(dataset, s.file_name) for s in sources)}


def _find(dataset: h5py.Dataset, name: str) -> str:
    """Return the file of a virtual source, which HDF5 looks for beside the dataset's and here."""
    own = dataset.file.filename
    folder = os.path.dirname(own)
    places = [os.path.join(folder, name), name, os.path.join(folder, os.path.basename(name))]
    return own if name == "." else next(filter(os.path.isfile, places), name)


def _check_complete(dataset: h5py.Dataset) -> None:
    """Refuse a dataset with missing parts, which the library would read as zeros."""
    if _stored_values(dataset) < dataset.size:
        raise ValueError(
            f"{dataset.name!r} is incomplete: a part of its shape {dataset.shape} was never "
            "written, or is in a virtual or external file that is missing or short"
        )


def _stored_values(dataset: h5py.Dataset) -> int:
    if dataset.is_virtual:
        return sum(_mapped_values(dataset, source) for source in dataset.virtual_sources())
    if dataset.external:
        parts = [part for part in dataset.external if os.path.isfile(part[0])]
        stored = sum(min(size, os.path.getsize(name) - offset) for name, offset, size in parts)
        return stored // dataset.dtype.itemsize
    if dataset.chunks and dataset.ndim > 1:
        chunks = math.prod(map(math.ceil, np.divide(dataset.shape, dataset.chunks)))
        return dataset.size * (dataset.id.get_num_chunks() >= chunks)
    return dataset.size * (dataset.id.get_storage_size() > 0)


def _mapped_values(dataset: h5py.Dataset, source: Any) -> int:
    """Count the values that one source gives to a virtual dataset."""
    with suppress(OSError, KeyError), h5py.File(_find(dataset, source.file_name)) as root:
        part = root[source.dset_name]
        _check_complete(part)
        with suppress(RuntimeError):  # A mapping that grows with its source has no bounds.
            is_whole = source.src_space.get_select_type() == h5py.h5s.SEL_ALL
            fits = is_whole or np.less(source.src_space.get_select_bounds()[1], part.shape).all()
            return min(part.size, source.vspace.get_select_npoints()) if fits else 0
        return part.size
    return 0
