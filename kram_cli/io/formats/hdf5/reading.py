"""HDF5: plain datasets, compound tables, one dataset per id, AnnData and MATLAB 7.3."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice

import h5py
import hdf5plugin  # noqa: F401  (It registers Zstd, Blosc, LZ4 and the other filters.)
import numpy as np
import pyarrow as pa

from kram_cli.io.files.listing import File
from kram_cli.io.formats.arrays import Block, Columns, columns_of, table_of, to_arrow
from kram_cli.io.formats.hdf5.pytables import attribute, categorical, frame_blocks
from kram_cli.io.formats.hdf5.storage import block_of, check_complete, files_of
from kram_cli.io.interfaces import PROVENANCE, Hints, Table
from kram_cli.io.names import natural
from kram_cli.io.vectors import nulled

_FEW_MEMBERS = 16
_NOT_PER_CELL = {"var", "varm", "varp", "obsp", "uns", "raw"}
"""The parts of an AnnData file whose first axis is not its rows, even where it is as long."""


def open_table(file: File, hints: Hints, stack: ExitStack) -> Table:
    source = stack.enter_context(file.place.open()) if file.place.store else file.place.path
    # Without a cache that holds a row of chunks, each batch would inflate them anew.
    root = stack.enter_context(h5py.File(source, rdcc_nbytes=64 << 20, rdcc_nslots=10_007))
    encodings = {attribute(node, "encoding-type") for node in (root, root.get("obs", root))}
    walk = _Walk(file, is_anndata=bool(encodings & {"anndata", "dataframe"}))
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
    table = table_of("hdf5", blocks, walk.unread, attribute(root, PROVENANCE.decode()).encode())
    linked = tuple(sorted(walk.linked - {root.filename}))
    return replace(table, linked=linked, unordered=tuple(unordered))


@dataclass
class _Walk:
    """Finds the blocks of rows in a file."""

    file: File
    is_anndata: bool
    unread: dict[str, str] = field(default_factory=dict)
    linked: set[str] = field(default_factory=set)
    vector_groups: list[tuple[h5py.Group, str]] = field(default_factory=list)
    """Groups of nothing but single vectors, which are left for the caller to judge."""

    def members(self, group: h5py.Group, prefix: str) -> Iterator[Block]:
        for key in sorted(group, key=natural):
            is_internal = key == "__categories" or (prefix + key).startswith("#")
            if not (is_internal or (self.is_anndata and prefix + key in _NOT_PER_CELL)):
                yield from self.blocks(group.get(key), prefix + key)

    def blocks(self, node: h5py.HLObject | None, path: str) -> Iterator[Block]:
        prefix = f"{path}/" if path else ""
        encoding = attribute(node, "encoding-type") if node else ""
        if not node or encoding.endswith("_matrix") or not _holds_rows(node):
            self.unread[path] = "is not a dense array of numbers or text, or is a broken link."
        elif "pandas_type" in node.attrs:
            yield from frame_blocks(self.file, node, prefix)
        elif encoding == "categorical":
            yield _categorical(path, node["codes"], node["categories"])
        elif encoding.startswith("nullable"):
            yield _nullable(path, node["values"], node["mask"])
        elif isinstance(node, h5py.Group):
            if not encoding and len(node) > 1 and all(map(_is_vector, islice(node.values(), 64))):
                self.vector_groups.append((node, prefix))
            else:
                yield from self.members(node, prefix)
        elif "MATLAB_class" in node.attrs:
            yield _matlab(node, path)
        elif isinstance(categories := node.attrs.get("categories"), h5py.Reference):
            yield _categorical(path, node, node.file[categories])  # AnnData 0.7 links them.
        else:
            self.linked |= set() if self.file.place.store else files_of(node)
            yield block_of(node, lambda rows: _plain_columns(node, path, rows))


def _holds_rows(node: h5py.HLObject) -> bool:
    """Tell groups and arrays from single values, references, and MATLAB's objects."""
    if {"MATLAB_sparse", "MATLAB_object_decode"} & set(node.attrs):
        return False
    if not isinstance(node, h5py.Dataset):
        return isinstance(node, h5py.Group)
    if node.shape and h5py.check_ref_dtype(node.dtype):
        is_cell = attribute(node, "MATLAB_class") == "cell"
        return is_cell and attribute(node.file[node[(0,) * node.ndim]], "MATLAB_class") == "char"
    return bool(node.shape)


def _plain_columns(dataset: h5py.Dataset, path: str, rows: np.ndarray) -> Columns:
    if isinstance(ragged := h5py.check_vlen_dtype(dataset.dtype), np.dtype):
        return {path: pa.array(list(rows), pa.list_(pa.from_numpy_dtype(ragged)))}
    if (members := h5py.check_enum_dtype(dataset.dtype)) and rows.ndim == 1:
        names = {code: name for name, code in members.items()}
        return {path: pa.array(map(names.get, rows.tolist()), pa.string())}
    columns = columns_of(path, rows)
    for name in (rows.dtype.names or ()) if path == "obs" else ():
        if classes := dataset.file.get(f"uns/{name}_categories"):  # AnnData 0.6 has these.
            columns[f"obs/{name}"] = categorical(rows[name], to_arrow(classes[:]))
    return columns


def _categorical(path: str, codes: h5py.Dataset, categories: h5py.Dataset) -> Block:
    names = to_arrow(categories[:])
    return block_of(codes, lambda rows: {path: categorical(rows, names)})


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

    def read(start: int, stop: int) -> Columns:
        members = [group[key] for key in ids[start:stop]]
        if odd := [each.name for each in members if not _is_vector(each) or each.size > 1 << 24]:
            raise ValueError(f"{odd[0]!r} is not one vector, as the datasets beside it are")
        vectors = [np.empty(0, first.dtype), *(each[...].ravel() for each in members)]
        offsets = np.cumsum([len(each) for each in vectors], dtype=np.int32)
        lists = pa.ListArray.from_arrays(offsets, to_arrow(np.hstack(vectors)))
        return {f"{prefix}id": np.array(ids[start:stop], str), f"{prefix}embedding": lists}

    return Block((len(ids), first.size), first.dtype, read)


def _matlab(dataset: h5py.Dataset, path: str) -> Block:
    """Read a variable. MATLAB reverses the axes, and stores text as UTF-16 codes."""
    kind = attribute(dataset, "MATLAB_class")
    is_row_vector = dataset.shape[1:] == (1,) and kind != "char"

    def text(row: np.ndarray) -> str | None:
        if kind == "cell":
            row = dataset.file[row.flat[0]]
            if attribute(row, "MATLAB_class") != "char" or attribute(row, "MATLAB_empty"):
                return None
        return row[...].astype("<u2").tobytes().decode("utf-16-le").rstrip("\0 ")

    def read(start: int, stop: int) -> Columns:
        if start == 0 < stop:
            check_complete(dataset)
        rows = dataset[start:stop] if is_row_vector else dataset[..., start:stop].T
        if kind in ("cell", "char"):
            return {path: pa.array(map(text, rows), pa.string())}
        return columns_of(path, rows.astype(bool) if kind == "logical" else rows)

    return Block(dataset.shape if is_row_vector else dataset.shape[::-1], dataset.dtype, read)
