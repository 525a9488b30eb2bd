"""The frames that pandas' `to_hdf` writes, as far as they can be read without unpickling."""

import pickletools
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File
from kram_cli.io.formats.arrays import Block, Columns, to_arrow
from kram_cli.io.formats.hdf5.storage import block_of
from kram_cli.io.vectors import nulled

_NONE = "N."  # This is how PyTables pickles None into an attribute.


def attribute(node: Any, name: str, default: str = "") -> str:
    value = node.attrs.get(name, default)
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def categorical(codes: np.ndarray, categories: pa.Array) -> pa.Array:
    """Return the column of a pandas categorical, in which the code -1 is no value."""
    indices = pa.array(codes.astype(np.int32), mask=codes < 0)
    return pa.DictionaryArray.from_arrays(indices, categories)


def frame_blocks(file: File, frame: h5py.Group, prefix: str) -> Iterator[Block]:
    if "table" in frame:
        yield block_of(frame["table"], partial(_table_columns, frame, prefix))
        return
    are_arrays = (isinstance(n, h5py.Dataset) and not n.dtype.hasobject for n in frame.values())
    if "axis1" not in frame or not all(are_arrays):
        raise KramError(
            f"{file}: {frame.name!r} is a pandas HDFStore in the fixed format, which stores text "
            "as a pickle, and kram never loads one. Use to_parquet, or to_hdf(format='table')."
        )
    index = attribute(frame["axis1"], "name", _NONE)
    parts = {"axis1": ["index" if index == _NONE else index]}
    for number in range(frame.attrs["nblocks"]):
        parts[f"block{number}_values"] = to_arrow(frame[f"block{number}_items"][:]).to_pylist()
    for key, names in parts.items():
        kind = attribute(frame[key], "value_type") or attribute(frame[key], "kind")
        yield block_of(frame[key], partial(_split, [f"{prefix}{name}" for name in names], kind))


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
    for field in table.dtype.names:
        names = [field]
        if field.startswith("values_block_"):
            names = _literals(table.attrs[f"{field}_kind"])
        elif field == "index" and "index_name" in info[:-1]:
            names = [info[info.index("index_name") + 1]]
        kind = attribute(table, f"{field}_dtype") or attribute(table, f"{field}_kind")
        for name, values in _split(names, kind, records[field]).items():
            if categories := frame.get(f"meta/{field}/meta/table"):
                values = categorical(values, to_arrow(categories["values"]))
            elif values.dtype.kind == "S" and field != "index":
                gap = attribute(table, f"{field}_nan_rep", attribute(frame, "nan_rep", _NONE))
                values = nulled(to_arrow(values), (values == gap.encode()) & (gap != _NONE))
            columns[prefix + name] = values
    return columns
