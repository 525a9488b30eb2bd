"""What every format is opened as."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

UNTYPED = b"kram.untyped"
"""Field metadata on text that may stand for numbers. Its value is the file's delimiter."""
CLASSES = b"kram.classes"
"""Field metadata on integer codes: the names of their classes, as JSON."""
STORED = b"kram.stored"
"""Field metadata: the NumPy type in the file, where Arrow has no such type."""

RECORDS, PER_ID, ANNDATA = "records", "per id", "anndata"
"""The values of `Table.layout`."""


@dataclass(frozen=True)
class Hints:
    """What a file cannot say about itself."""

    bare_name: str = "embedding"
    """The name of an array that has none."""
    labels: bool = False
    """The file is read for its labels, so it need not hold vectors."""
    keep_blank_rows: bool = False


@dataclass(frozen=True)
class Table:
    """An open file, as Arrow columns."""

    schema: pa.Schema
    length: Callable[[str], int]
    """A column's rows. The arrays in one HDF5 or npz file need not agree."""
    row_bytes: Callable[[Sequence[str]], float]
    read: Callable[[Sequence[str], int], Iterator[pa.RecordBatch]]
    """Some columns of one length, in batches of at most so many rows."""
    tabular: bool = True
    """Every column has the same rows, so there is no need to count them to be sure."""
    layout: str = ""
    """Which of its format's arrangements the file has, for a writer to repeat."""
    in_path: tuple[str, ...] = ()
    """The columns that come from its folders' names."""
    unread: dict[str, str] = field(default_factory=dict)
    """What else the file holds, and why each is not a column."""

    def head(self, columns: Sequence[str], rows: int) -> dict[str, pa.Array]:
        """The first rows of those of some columns that have any, whatever their lengths."""
        groups = [columns] if self.tabular and columns else [[name] for name in columns]
        batches = (next(self.read(group, rows), None) for group in groups)
        return {name: batch[name] for batch in batches if batch for name in batch.schema.names}

    def excuses(self) -> str:
        """Sentences on what was not read."""
        return "".join(f" {name!r} {why}" for name, why in list(self.unread.items())[:3])
