"""The frames that pandas' `to_hdf` writes, as far as they can be read without a pickle."""

import pickletools
import re
from collections.abc import Iterator

import h5py
import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File
from kram_cli.io.formats.arrays import Block, Columns, sized, to_arrow
from kram_cli.io.formats.hdf5.storage import read_rows
from kram_cli.io.vectors import nulled


def blocks(file: File, frame: h5py.Group, prefix: str) -> Iterator[Block]:
    if "table" in frame:
        yield _table(file, frame, prefix)
        return
    if "axis1" not in frame or any(
        not isinstance(node, h5py.Dataset) or node.dtype.hasobject for node in frame.values()
    ):
        raise KramError(
            f"{file}: {frame.name!r} is a pandas HDFStore in the fixed format, which stores text "
            "and arrays as a pickle, and kram never loads one. Save it with to_parquet, or with "
            "to_hdf(format='table')."
        )
    index = frame["axis1"].attrs.get("name", b"N.")
    name = "index" if index == b"N." else index.decode() if isinstance(index, bytes) else str(index)
    yield _matrix(file, frame["axis1"], [prefix + name])
    for number in range(frame.attrs["nblocks"]):
        names = to_arrow(frame[f"block{number}_items"][:]).to_pylist()
        yield _matrix(file, frame[f"block{number}_values"], [f"{prefix}{each}" for each in names])


def decode(codes: np.ndarray, categories: pa.Array) -> pa.Array:
    """A pandas categorical, in which -1 is no value."""
    indices = pa.array(codes.astype(np.int32), mask=codes < 0)
    return pa.DictionaryArray.from_arrays(indices, categories)


def _split(names: list[str], values: np.ndarray) -> Columns:
    return dict(zip(names, values.reshape(len(values), len(names)).T, strict=True))


def _typed(values: np.ndarray, stated: object) -> np.ndarray:
    """Times and flags are stored as integers, with their type in an attribute."""
    name = stated.decode() if isinstance(stated, bytes) else str(stated)
    if time := re.match(r"(datetime64|timedelta64)(?:\[(\w+))?", name):
        return values.astype(np.int64).view(f"{time[1]}[{time[2] or 'ns'}]")
    return values.astype(bool) if name == "bool" else values


def _matrix(file: File, values: h5py.Dataset, names: list[str]) -> Block:
    size = sized(file, values.name, values.shape, values.dtype)
    kind = values.attrs.get("value_type", values.attrs.get("kind"))

    def read(start: int, stop: int) -> Columns:
        return _split(names, _typed(read_rows(values, start, stop), kind))

    return Block(*size, read)


def _literals(pickled: bytes) -> list[str]:
    """The text and whole numbers in a pickled list, read off its opcodes without running them."""
    kinds = ("UNICODE", "STRING", "INT", "LONG")
    return [str(value) for op, value, _ in pickletools.genops(pickled) if op.name in kinds]


def _table(file: File, frame: h5py.Group, prefix: str) -> Block:
    table = frame["table"]
    names = {field: [prefix + field] for field in table.dtype.names}
    categories = {}
    for field in names:
        if field.startswith("values_block_"):  # the columns of one type, side by side
            names[field] = [prefix + name for name in _literals(table.attrs[f"{field}_kind"])]
        if f"meta/{field}/meta/table" in frame:
            categories[field] = to_arrow(frame[f"meta/{field}/meta/table"]["values"])
    # info is {'index': {'index_name': 'user'}, ...}
    info = _literals(frame.attrs.get("info", b"N."))
    if "index_name" in info[:-1] and "index" in names:
        names["index"] = [prefix + info[info.index("index_name") + 1]]

    # What stands for missing text: newer pandas has one for each field, and None is pickled as N.
    gaps = {f: table.attrs.get(f"{f}_nan_rep", frame.attrs.get("nan_rep", b"N.")) for f in names}
    kinds = {f: table.attrs.get(f"{f}_dtype", table.attrs.get(f"{f}_kind")) for f in names}

    def column(field: str, values: np.ndarray) -> pa.Array | np.ndarray:
        if field in categories:
            return decode(values, categories[field])
        if values.dtype.kind == "S" and field != "index" and gaps[field] != b"N.":
            return nulled(to_arrow(values), values == np.bytes_(gaps[field]))
        return _typed(values, kinds[field])

    def read(start: int, stop: int) -> Columns:
        records, columns = read_rows(table, start, stop), {}
        for field, group in names.items():
            for name, values in _split(group, records[field]).items():
                columns[name] = column(field, values)
        return columns

    return Block(*sized(file, table.name, table.shape, table.dtype), read)
