"""The rows that a writer is given, and the conversions of cells that writers share."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.core.errors import KramError


@dataclass(frozen=True)
class Rows:
    """The contents of one output, to be read once."""

    name: str
    """The output's name. A writer is given another path, which is renamed when it is whole."""
    schema: pa.Schema
    vector_column: str
    """The column that holds the vectors, as lists of a fixed size."""
    batches: Iterator[pa.RecordBatch]
    record: Callable[[], str]
    """Return the provenance as JSON. Its counts are final once the batches have been read."""
    coordinate_columns: tuple[str, ...] = ()
    """The input's columns for the vectors, if it has one for each coordinate."""

    @property
    def kept_columns(self) -> list[str]:
        return [name for name in self.schema.names if name != self.vector_column]


@contextmanager
def converting(name: str) -> Iterator[None]:
    """Refuse by name a column whose values the output's format cannot hold."""
    try:
        yield
    except (ValueError, TypeError, OverflowError, pa.ArrowNotImplementedError) as error:
        raise KramError(
            f"The output cannot hold the column {name!r} exactly: {str(error)[:300].rstrip('.')}. "
            "Write a .parquet file, or do not keep that column."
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


def vectors_as_text(vectors: pa.Array) -> pa.Array:
    """Return each vector as `[1.5,2]`, which is both JSON and pgvector's own form."""
    numbers = pa.FixedSizeListArray.from_arrays(as_text(vectors.flatten()), vectors.type.list_size)
    joined = pc.binary_join(numbers.cast(pa.list_(pa.string())), ",")
    return pc.binary_join_element_wise("[", joined, "]", "")
