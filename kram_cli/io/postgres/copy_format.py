"""Arrow columns as the cells of PostgreSQL's binary COPY, and back.

Only common types are decoded. Any other travels as its text, and the server casts it.
"""

import struct
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.io import vectors
from kram_cli.io.writing import cells

Cells = Sequence[bytes | None]

_DAYS_TO_2000 = 10_957
_FIXED = {  # the Arrow type, the bytes, and what to add to move the epoch from 2000 to 1970
    "boolean": (pa.bool_(), "?", 0),
    "smallint": (pa.int16(), ">i2", 0),
    "integer": (pa.int32(), ">i4", 0),
    "bigint": (pa.int64(), ">i8", 0),
    "real": (pa.float32(), ">f4", 0),
    "double precision": (pa.float64(), ">f8", 0),
    "date": (pa.date32(), ">i4", _DAYS_TO_2000),
    "timestamp without time zone": (pa.timestamp("us"), ">i8", _DAYS_TO_2000 * 86_400 * 10**6),
    "timestamp with time zone": (pa.timestamp("us", "UTC"), ">i8", _DAYS_TO_2000 * 86_400 * 10**6),
}
_PGVECTOR = {"vector": ">f4", "halfvec": ">f2"}
_ARRAYS = {"real[]": (">f4", 700), "double precision[]": (">f8", 701)}
"""The bytes of an item, and its type's oid."""
_STRINGS = {"text": pa.large_string(), "bytea": pa.large_binary()}


def wire_type(declared: str) -> str:
    """The type in which a column that is declared so travels."""
    base = declared.partition("(")[0].rpartition(".")[2]
    if base in _PGVECTOR and not declared.endswith("[]"):
        return base
    return declared if declared in (*_FIXED, *_ARRAYS, *_STRINGS) else "text"


def arrow_type(wire: str) -> pa.DataType:
    if wire in _FIXED:
        return _FIXED[wire][0]
    if wire in _STRINGS:
        return _STRINGS[wire]
    return pa.list_(pa.from_numpy_dtype(np.dtype(_item(wire)).newbyteorder("=")))


def declared_type(kind: pa.DataType) -> str:
    """The type that holds an Arrow column with nothing lost."""
    if pa.types.is_dictionary(kind):
        return declared_type(kind.value_type)
    if vectors.is_list(kind) and pa.types.is_floating(kind.value_type):
        return "double precision[]" if kind.value_type == pa.float64() else "real[]"
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        bits = kind.bit_width * (2 if pa.types.is_unsigned_integer(kind) else 1)
        floats = {16: "real", 32: "real", 64: "double precision"}
        whole = {8: "smallint", 16: "smallint", 32: "integer", 64: "bigint", 128: "numeric"}
        return (floats if pa.types.is_floating(kind) else whole)[bits]
    if pa.types.is_timestamp(kind):
        return f"timestamp {'with' if kind.tz else 'without'} time zone"
    if pa.types.is_nested(kind):
        return "jsonb"
    names = {"bool": "boolean", "decimal": "numeric", "binary": "bytea"}
    names |= {name: name for name in ("date", "time", "uuid")}
    return next((name for word, name in names.items() if word in str(kind)), "text")


def _item(wire: str) -> str:
    return _PGVECTOR[wire] if wire in _PGVECTOR else _ARRAYS[wire][0]


def decode(column: Cells, wire: str) -> pa.Array:
    if wire in _STRINGS:
        return pa.array(column, pa.large_binary()).cast(_STRINGS[wire])
    null = np.array([cell is None for cell in column])
    if wire in _FIXED:
        kind, code, epoch = _FIXED[wire]
        zero = bytes(np.dtype(code).itemsize)
        values = np.frombuffer(b"".join(cell or zero for cell in column), code)
        values = values.astype(values.dtype.newbyteorder("="))
        return pa.array(values + epoch if epoch else values, mask=null).view(kind)
    item = np.dtype(_item(wire))
    if wire in _PGVECTOR:
        rows = [np.frombuffer(cell or bytes(4), item, offset=4) for cell in column]
    else:
        rows = [_array_items(cell or bytes(12), item) for cell in column]
    offsets = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    absent = np.ma.concatenate(rows).mask if any(map(np.ma.isMA, rows)) else None
    items = pa.array(
        np.concatenate(rows, dtype=item.newbyteorder("=")).view(np.ndarray), mask=absent
    )
    return pa.ListArray.from_arrays(offsets, items, mask=pa.array(null))


def _array_items(cell: bytes, item: np.dtype) -> np.ndarray:
    """A header of 12 bytes, 8 for each dimension, and then each item after its length."""
    dimensions, has_nulls = struct.unpack_from(">ii", cell)
    if dimensions > 1:
        raise ValueError("an array has more than one dimension")
    if not has_nulls:
        return np.frombuffer(cell[20:], [("size", ">i4"), ("value", item)])["value"]
    values, position = [], 20
    while position < len(cell):
        size = max(struct.unpack_from(">i", cell, position)[0], 0)
        values.append(cell[position + 4 : position + 4 + size])
        position += 4 + size
    data = np.frombuffer(b"".join(value or bytes(item.itemsize) for value in values), item)
    return np.ma.array(data, mask=[not value for value in values])


def encode(column: pa.Array, wire: str) -> Cells:
    column = cells.plain(column)
    if wire in _STRINGS:
        if pa.types.is_nested(column.type):
            column = vectors.nulled(cells.as_json(column), column.is_null())
        strings = column if wire == "bytea" else cells.as_text(column)
        return strings.cast(pa.large_binary()).to_pylist()
    if wire in _FIXED:
        kind, code, epoch = _FIXED[wire]
        column = column.cast(kind)
        plain = column.view(pa.from_numpy_dtype(np.dtype(code[1:]))) if epoch else column
        values = plain.fill_null(pa.scalar(0).cast(plain.type)).to_numpy(zero_copy_only=False)
        rows = [
            row.tobytes() for row in (values - epoch if epoch else values).astype(code)[:, None]
        ]
    else:
        items, ends = column.flatten(), vectors.lengths_of(column).cumsum()
        values = np.split(items.to_numpy(zero_copy_only=False).astype(_item(wire)), ends[:-1])
        if wire in _PGVECTOR:
            rows = [struct.pack(">hh", len(row), 0) + row.tobytes() for row in values]
        else:
            nulls = np.split(vectors.mask(items.is_null()), ends[:-1])
            rows = [
                _array_cell(*pair, _ARRAYS[wire][1]) for pair in zip(values, nulls, strict=True)
            ]
    valid = pc.is_valid(column).to_pylist()
    return [row if present else None for row, present in zip(rows, valid, strict=True)]


def _array_cell(values: np.ndarray, nulls: np.ndarray, oid: int) -> bytes:
    items = np.empty(len(values), [("size", ">i4"), ("value", values.dtype)])
    items["size"], items["value"] = values.itemsize, values
    body = items.tobytes()
    if nulls.any():
        parts = [items[i : i + 1].tobytes() for i in range(len(items))]
        body = b"".join(
            b"\xff" * 4 if null else part for part, null in zip(parts, nulls, strict=True)
        )
    return struct.pack(">iiiii", 1, int(nulls.any()), oid, len(values), 1) + body
