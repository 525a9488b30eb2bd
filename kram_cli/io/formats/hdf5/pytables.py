"""The frames that pandas' `to_hdf` writes, as far as they can be read without unpickling."""

import pickletools
import re
from collections.abc import Iterator

import h5py
import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File
from kram_cli.io.formats.arrays import Block, Columns, checked_size, to_arrow
from kram_cli.io.formats.hdf5.storage import read_rows
from kram_cli.io.vectors import nulled

_NONE = b"N."
"""None, as PyTables pickles it into an attribute."""


def blocks(file: File, frame: h5py.Group, prefix: str) -> Iterator[Block]:
    if "table" in frame:
        yield _table(file, frame, prefix)
        return
    are_arrays = (isinstance(n, h5py.Dataset) and not n.dtype.hasobject for n in frame.values())
    if "axis1" not in frame or not all(are_arrays):
        raise KramError(
            f"{file}: {frame.name!r} is a pandas HDFStore in the fixed format, which stores text "
            "and arrays as a pickle, and kram never loads one. Save it with to_parquet, or with "
            "to_hdf(format='table')."
        )
    index_name = frame["axis1"].attrs.get("name", _NONE)
    yield _matrix(file, frame["axis1"], prefix, ["index" if index_name == _NONE else index_name])
    for number in range(frame.attrs["nblocks"]):
        yield _matrix(
            file, frame[f"block{number}_values"], prefix, frame[f"block{number}_items"][:]
        )


def categorical(codes: np.ndarray, categories: pa.Array) -> pa.Array:
    """Return the column of a pandas categorical, in which the code -1 is no value."""
    indices = pa.array(codes.astype(np.int32), mask=codes < 0)
    return pa.DictionaryArray.from_arrays(indices, categories)


def as_text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _split(names: list[str], values: np.ndarray) -> Columns:
    return dict(zip(names, values.reshape(len(values), len(names)).T, strict=True))


def _typed(values: np.ndarray, stated: object) -> np.ndarray:
    """Restore times and flags, which are stored as integers with their type in an attribute."""
    if time := re.match(r"(datetime64|timedelta64)(?:\[(\w+))?", as_text(stated)):
        return values.astype(np.int64).view(f"{time[1]}[{time[2] or 'ns'}]")
    return values.astype(bool) if as_text(stated) == "bool" else values


def _matrix(file: File, values: h5py.Dataset, prefix: str, labels: list[object]) -> Block:
    names = [prefix + as_text(label) for label in labels]
    kind = values.attrs.get("value_type", values.attrs.get("kind"))

    def read(start: int, stop: int) -> Columns:
        return _split(names, _typed(read_rows(file, values, start, stop), kind))

    return Block(*checked_size(file, values.name, values.shape, values.dtype), read)


def _literals(pickled: bytes) -> list[str]:
    """Return the text and whole numbers in a pickle, from its opcodes, which are never run."""
    kinds = ("UNICODE", "STRING", "INT", "LONG")
    return [str(value) for op, value, _ in pickletools.genops(pickled) if op.name in kinds]


def _table(file: File, frame: h5py.Group, prefix: str) -> Block:
    table = frame["table"]
    attributes = {key: table.attrs[key] for key in table.attrs if not key.startswith("FIELD_")}
    names = {field: [field] for field in table.dtype.names}
    categories = {}
    for field in names:
        if field.startswith("values_block_"):  # The columns of one type lie side by side.
            names[field] = _literals(attributes[f"{field}_kind"])
        if f"meta/{field}/meta/table" in frame:
            categories[field] = to_arrow(frame[f"meta/{field}/meta/table"]["values"])
    info = _literals(frame.attrs.get("info", _NONE))  # It is {'index': {'index_name': 'user'}}.
    if "index_name" in info[:-1] and "index" in names:
        names["index"] = [info[info.index("index_name") + 1]]
    common_gap = frame.attrs.get("nan_rep", _NONE)

    def column(field: str, values: np.ndarray) -> pa.Array | np.ndarray:
        if field in categories:
            return categorical(values, categories[field])
        gap = attributes.get(f"{field}_nan_rep", common_gap)  # This text stands for no value.
        if values.dtype.kind == "S" and field != "index" and gap != _NONE:
            return nulled(to_arrow(values), values == np.bytes_(gap))
        return _typed(values, attributes.get(f"{field}_dtype", attributes.get(f"{field}_kind")))

    def read(start: int, stop: int) -> Columns:
        records = read_rows(file, table, start, stop)
        return {
            prefix + name: column(field, values)
            for field in names
            for name, values in _split(names[field], records[field]).items()
        }

    return Block(*checked_size(file, table.name, table.shape, table.dtype), read)
