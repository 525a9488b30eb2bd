"""The rows that a writer is given, and the conversions of cells that writers share."""

import datetime
import decimal
import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io.vectors import is_number

Convert = Callable[[pa.Array], Any]


@dataclass(frozen=True)
class Rows:
    """The contents of one output, to be read once."""

    schema: pa.Schema
    vector_column: str
    """The column that holds the vectors, as lists of a fixed size."""
    batches: Iterator[pa.RecordBatch]
    record: Callable[[], str]
    """Return the provenance as JSON. Its counts are final once the batches have been read."""
    coordinate_columns: tuple[str, ...] = ()
    """The input's columns for the vectors, if it has one for each coordinate."""
    name: str = ""
    """A file's final name, in lower case."""

    def converted(self, vectors: Convert, others: Convert) -> Iterator[dict[str, Any]]:
        """Yield each batch's columns as a format needs them. The first batch has no rows.

        A writer can take the types from it, even if no other batch follows.
        """
        for batch in chain([pa.RecordBatch.from_pylist([], self.schema)], self.batches):
            columns = {}
            for name in self.schema.names:
                with converting(name):
                    columns[name] = (vectors if name == self.vector_column else others)(batch[name])
            yield columns


@contextmanager
def converting(name: str) -> Iterator[None]:
    """Refuse by name a column whose values the output's format cannot hold."""
    try:
        yield
    except (ValueError, TypeError, OverflowError, pa.ArrowNotImplementedError) as error:
        raise KramError(
            f"The output cannot hold the column {name!r} exactly: {str(error)[:300].rstrip('.')}. "
            "Write another format, such as .parquet, or do not keep that column."
        ) from error


def as_text(column: pa.Array) -> pa.Array:
    """Return single values as text from which they can be read again. Null stays null."""
    kind = column.type
    if kind == pa.uuid():
        cells = column.storage.to_pylist()
        return pa.array([cell and str(uuid.UUID(bytes=cell)) for cell in cells], pa.string())
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name == "arrow.json":
        return column.storage
    if pa.types.is_float16(kind):
        return column.cast(pa.float32()).cast(pa.string())
    has_no_text = pa.types.is_nested(kind) or pa.types.is_duration(kind) or "binary" in str(kind)
    if has_no_text or isinstance(kind, pa.BaseExtensionType):
        raise TypeError(f"the format has no type like {kind}")
    return column.cast(pa.string())


def as_json(column: pa.Array) -> list[str | None]:
    """Return each cell as JSON, or None for a null. NaN and infinity are refused."""
    kind = column.type
    if pa.types.is_decimal(kind):
        return as_text(column).to_pylist()
    if not (pa.types.is_nested(kind) or is_number(kind) or kind == pa.bool_()):
        column = as_text(column)
    encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_json_value)
    return [None if cell is None else encoder.encode(cell) for cell in column.to_pylist()]


def _json_value(value: object) -> str | int:
    """Return a value inside a list or a struct in a type that JSON has."""
    if isinstance(value, decimal.Decimal) and value == int(value):
        return int(value)
    if isinstance(value, (datetime.date, datetime.time, decimal.Decimal, uuid.UUID)):
        return str(value)
    raise TypeError(f"JSON has no type like {type(value).__name__}")
