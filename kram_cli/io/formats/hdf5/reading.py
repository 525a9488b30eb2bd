"""HDF5: plain datasets, compound tables, one dataset per id, AnnData and MATLAB 7.3."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice

import h5py
import hdf5plugin  # noqa: F401  (registers Zstd, Blosc, LZ4 and the other filters)
import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File
from kram_cli.io.formats.arrays import Block, Columns, checked_size, columns_of, table_of, to_arrow
from kram_cli.io.formats.hdf5 import pytables, storage
from kram_cli.io.interfaces import PROVENANCE, Hints, Table
from kram_cli.io.names import natural
from kram_cli.io.vectors import nulled

_MAX_CACHE = 400 << 20
_FEW_MEMBERS = 16
_NOT_PER_CELL = {"var", "varm", "varp", "obsp", "uns", "raw"}
"""The parts of an AnnData file whose first axis is not its rows, even where it is as long."""


def open_table(file: File, hints: Hints, stack: ExitStack) -> Table:
    source = stack.enter_context(file.place.open()) if file.place.store else file.place.path
    root = stack.enter_context(h5py.File(source, "r"))
    walk = _Walk(file, hints, root)
    blocks = list(walk.group(root, ""))
    lengths = {block.rows for block in blocks}
    unordered = []
    for group, prefix in walk.vector_groups:
        # labels/age and labels/income are columns if something else has as many rows.
        are_columns = len(group) not in lengths and group[next(iter(group))].size in lengths
        # pca/mean and pca/variance are statistics if they are few, beside a taller matrix.
        if are_columns or len(group) < min(walk.tallest_matrix, _FEW_MEMBERS):
            blocks += walk.members(group, prefix)
        else:
            unordered += [f"{prefix}id", f"{prefix}embedding"]
            blocks.append(_per_id(file, group, prefix))
    table = table_of("hdf5", blocks, walk.unread, _text(root, PROVENANCE.decode()).encode())
    linked = tuple(sorted(walk.linked - {root.filename}))
    return replace(table, linked=linked, unordered=tuple(unordered))


def _text(node: h5py.HLObject, attribute: str) -> str:
    return pytables.as_text(node.attrs.get(attribute, ""))


class _Walk:
    """Finds the blocks of rows in a file."""

    def __init__(self, file: File, hints: Hints, root: h5py.File) -> None:
        self.file = file
        self.hints = hints
        encodings = [_text(node, "encoding-type") for node in (root, root.get("obs", root))]
        self.is_anndata = "anndata" in encodings or "dataframe" in encodings
        self.unread: dict[str, str] = {}
        self.vector_groups: list[tuple[h5py.Group, str]] = []
        """Groups of nothing but single vectors, which are left for the caller to judge."""
        self.tallest_matrix = 0
        self.linked: set[str] = set()

    def group(self, group: h5py.Group, path: str) -> Iterator[Block]:
        encoding = _text(group, "encoding-type")
        prefix = f"{path}/" if path else ""
        if "pandas_type" in group.attrs:
            yield from pytables.blocks(self.file, group, prefix)
        elif encoding == "categorical":
            yield _categorical(path, group["codes"], group["categories"])
        elif encoding.startswith("nullable"):
            yield _nullable(path, group["values"], group["mask"])
        elif encoding.endswith("_matrix") or "MATLAB_sparse" in group.attrs:
            self.unread[path] = "is a sparse matrix. Save it as a dense one."
        elif not (encoding or self.hints.labels) and _one_per_id(group):
            self.vector_groups.append((group, prefix))
        else:
            yield from self.members(group, prefix)

    def members(self, group: h5py.Group, prefix: str) -> Iterator[Block]:
        for key in sorted(group, key=natural):
            node = _open(group, key)
            link = group.get(key, getlink=True)
            if node is None and isinstance(link, h5py.ExternalLink):
                self.unread[prefix + key] = f"is a link into {link.filename}, which is missing."
            elif key != "__categories":
                yield from self.child(node, prefix + key)

    def child(self, node: h5py.HLObject | None, path: str) -> Iterator[Block]:
        if path.startswith("#"):  # MATLAB keeps the contents of cells there.
            return
        if self.is_anndata and path in _NOT_PER_CELL:
            if isinstance(node, h5py.Group) and len(node):
                self.unread[path] = "does not have one entry per row."
        elif isinstance(node, h5py.Group):
            if path.count("/") > 32:
                raise ValueError("its groups are linked in a circle")
            yield from self.group(node, path)
        elif not isinstance(node, h5py.Dataset) or not node.shape:
            self.unread[path] = "is not an array of rows."
        elif "MATLAB_object_decode" in node.attrs or not _cells_are_text(node):
            self.unread[path] = "is a MATLAB object or cell array. Save a matrix, or a cellstr."
        elif "MATLAB_class" in node.attrs:
            yield _matlab(self.file, node, path)
        elif h5py.check_ref_dtype(node.dtype):
            self.unread[path] = "holds references, not values."
        elif isinstance(categories := node.attrs.get("categories"), h5py.Reference):
            yield _categorical(path, node, node.file[categories])  # AnnData 0.7 links them.
        else:
            if node.ndim == 2 and node.dtype.kind == "f" and node.shape[1] > 1:
                self.tallest_matrix = max(self.tallest_matrix, len(node))
            if not self.file.place.store:
                self.linked.update(storage.files_of(node))
            yield _dataset(self.file, node, path)


def _open(group: h5py.Group, key: str) -> h5py.HLObject | None:
    """Open a member. A dataset caches a row of chunks, or each batch would inflate them anew."""
    node = group.get(key)
    if not (isinstance(node, h5py.Dataset) and node.chunks):
        return node
    band = math.prod(node.shape[1:]) * node.chunks[0] * node.dtype.itemsize
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    access.set_chunk_cache(10_007, min(band + (2 << 20), _MAX_CACHE), 1)
    node.id.close()  # Whoever opens a dataset first sets its cache.
    return h5py.Dataset(h5py.h5d.open(group.id, key.encode(), access))


def _cells_are_text(dataset: h5py.Dataset) -> bool:
    if _text(dataset, "MATLAB_class") != "cell" or not h5py.check_ref_dtype(dataset.dtype):
        return True
    return _text(dataset.file[dataset[(0,) * dataset.ndim]], "MATLAB_class") == "char"


def _dataset(file: File, dataset: h5py.Dataset, path: str) -> Block:
    ragged = h5py.check_vlen_dtype(dataset.dtype)
    members = h5py.check_enum_dtype(dataset.dtype)

    def read(start: int, stop: int) -> Columns:
        array = storage.read_rows(file, dataset, start, stop)
        if isinstance(ragged, np.dtype):
            return {path: pa.array(list(array), pa.list_(pa.from_numpy_dtype(ragged)))}
        if members and array.ndim == 1:
            names = {code: name for name, code in members.items()}
            return {path: pa.array(map(names.get, array.tolist()), pa.string())}
        columns = columns_of(path, array)
        for name in (array.dtype.names or ()) if path == "obs" else ():
            if classes := dataset.file.get(f"uns/{name}_categories"):  # AnnData 0.6 has these.
                columns[f"obs/{name}"] = pytables.categorical(array[name], to_arrow(classes[:]))
        return columns

    rows, row_bytes = checked_size(file, path, dataset.shape, dataset.dtype)
    return Block(rows, row_bytes + 256 * dataset.dtype.hasobject, read)


def _categorical(path: str, codes: h5py.Dataset, categories: h5py.Dataset) -> Block:
    names = to_arrow(categories[:])
    return Block(len(codes), 8, lambda a, b: {path: pytables.categorical(codes[a:b], names)})


def _nullable(path: str, values: h5py.Dataset, mask: h5py.Dataset) -> Block:
    def read(start: int, stop: int) -> Columns:
        return {path: nulled(to_arrow(values[start:stop]), mask[start:stop].astype(bool))}

    return Block(len(values), 64, read)


def _is_vector(node: h5py.HLObject | None) -> bool:
    return (
        isinstance(node, h5py.Dataset)
        and (node.dtype.kind == "f" or node.dtype.str[1:] in ("i1", "u1", "V2"))
        and sum(size > 1 for size in node.shape or ()) == 1
    )


def _one_per_id(group: h5py.Group) -> bool:
    """Return whether a group's first members are all single vectors."""
    members = [group.get(key) for key in islice(group, 64)]
    return len(members) > 1 and all(
        _is_vector(member) and "MATLAB_class" not in member.attrs for member in members
    )


def _per_id(file: File, group: h5py.Group, prefix: str) -> Block:
    ids = sorted(group, key=natural)
    first = group[next(iter(group))]

    def vector(key: str) -> np.ndarray:
        member = group[key]
        if not _is_vector(member):
            raise KramError(
                f"{file}: {member.name!r} is not one vector, as the datasets beside it are. "
                "Move it to another group."
            )
        checked_size(file, key, (1, *member.shape), member.dtype)
        return member[...].ravel()

    def read(start: int, stop: int) -> Columns:
        vectors = [np.empty(0, first.dtype), *map(vector, ids[start:stop])]
        offsets = np.cumsum([len(each) for each in vectors], dtype=np.int32)
        return {
            f"{prefix}id": pa.array(ids[start:stop], pa.string()),
            f"{prefix}embedding": pa.ListArray.from_arrays(offsets, to_arrow(np.hstack(vectors))),
        }

    return Block(*checked_size(file, first.name, (len(ids), first.size), first.dtype), read)


def _matlab(file: File, dataset: h5py.Dataset, path: str) -> Block:
    """Read a variable. MATLAB reverses the axes, and stores text as UTF-16 codes."""
    kind = _text(dataset, "MATLAB_class")
    row_vector = dataset.shape[1:] == (1,) and kind != "char"
    shape = dataset.shape if row_vector else dataset.shape[::-1]

    def text(codes: np.ndarray) -> str:
        return codes.astype("<u2").tobytes().decode("utf-16-le").rstrip("\0 ")

    def cell(reference: h5py.Reference) -> str | None:
        content = dataset.file[reference]
        if _text(content, "MATLAB_class") != "char":
            raise KramError(f"{file}: the cells of {path!r} are not text. Save it with cell2mat.")
        return None if "MATLAB_empty" in content.attrs else text(content[...])

    def read(start: int, stop: int) -> Columns:
        if start == 0 < stop:
            storage.check_complete(file, dataset)
        array = dataset[start:stop] if row_vector else dataset[..., start:stop].T
        if kind == "cell":
            return {path: pa.array([cell(row.flat[0]) for row in array], pa.string())}
        if kind == "char":
            return {path: pa.array([text(row) for row in array], pa.string())}
        return columns_of(path, array.astype(bool) if kind == "logical" else array)

    return Block(*checked_size(file, path, shape, dataset.dtype), read)
