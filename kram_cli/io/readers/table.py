"""What every format is opened as."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import TypeVar

import pyarrow as pa

from kram_cli.io.listing import File

T = TypeVar("T")

UNTYPED = b"kram.untyped"
"""Field metadata on text that may stand for numbers. Its value is the file's delimiter."""
CLASSES = b"kram.classes"
"""Field metadata on integer codes: the names of their classes, as JSON."""
STORED = b"kram.stored"
"""Field metadata: the NumPy type in the file, where Arrow has no such type."""
HEADER = b"kram.header"
"""Field metadata: a CSV's header cell as it was written, where the name differs from it."""
NESTED = b"kram.nested"
"""Field metadata on a field of a struct that is also offered as a column: its `Path`, as JSON."""

RECORDS, PER_ID, ANNDATA = "records", "per id", "anndata"
STREAM, HEADERLESS, UNQUOTED, WORD2VEC = "stream", "headerless", "unquoted", "word2vec"
"""The values of `Table.layout`."""

Path = list[str | int]
"""A stored column, then fields of structs, with 0 for the only item of a list."""


def path_of(column: pa.Field) -> Path | None:
    """Where a column with a dotted name is stored. None for one that is stored as it is."""
    path = (column.metadata or {}).get(NESTED)
    return json.loads(path) if path else None


def once_per_file(scan: Callable[[File], T]) -> Callable[[File], T]:
    """Keep what a pass over a file found on that listing of it, which a worker is sent too."""
    key = f"{scan.__module__}.{scan.__name__}"

    @wraps(scan)
    def remembered(file: File) -> T:
        if key not in vars(file):
            vars(file)[key] = scan(file)
        found: T = vars(file)[key]
        return found

    return remembered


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
    linked: tuple[str, ...] = ()
    """The paths of other local files that hold some of its data."""

    def head(self, columns: Sequence[str], rows: int) -> dict[str, pa.Array]:
        """The first rows of those of some columns that have any, whatever their lengths."""
        groups = [columns] if self.tabular and columns else [[name] for name in columns]
        found: dict[str, pa.Array] = {}
        for group in groups:
            parts, left = [], rows
            for batch in self.read(group, rows):
                parts.append(batch.slice(0, left))
                if (left := left - len(batch)) <= 0:
                    break
            if parts:
                found |= {name: pa.concat_arrays([part[name] for part in parts]) for name in group}
        return found

    def excuses(self) -> str:
        """Sentences on what was not read."""
        return "".join(f" {name!r} {why}" for name, why in list(self.unread.items())[:3])
