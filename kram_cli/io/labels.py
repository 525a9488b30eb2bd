"""Where labels come from: the input itself, its folders, or label files, read whole."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from kram_cli.concepts import Kind
from kram_cli.errors import KramError
from kram_cli.io.listing import File, input_name
from kram_cli.io.names import find, listed, no_column
from kram_cli.io.readers import data_files, open_table
from kram_cli.io.readers.table import Hints
from kram_cli.io.source import Batch, Source
from kram_cli.io.values import read_labels, stack

Wanted = Mapping[object, tuple[str, Kind | None]]
"""Columns to read, each with the kind that was stated for it, under the caller's keys."""

_SHARD_NUMBER = re.compile(r"([-_. ]*(part|shard|chunk|batch|of|\d+))+$")


@dataclass(frozen=True)
class LabelFile:
    """A file of labels, or a set of shards of them."""

    name: str
    files: tuple[File, ...]
    schema: pa.Schema
    unread: Mapping[str, str]

    @classmethod
    def at(cls, path: str) -> LabelFile:
        files, _ = data_files(path)
        name = input_name(files)
        with open_table(files[0], label_hints(files[0])) as table:
            return cls(name, tuple(files), table.schema, table.unread)

    @classmethod
    def of(cls, source: Source) -> LabelFile:
        """An input, read for its other columns."""
        return cls(source.name, source.files, source.schema, {})

    def find(self, wanted: str) -> str | None:
        return find(wanted, self.schema.names, self.name)

    def read(self, columns: Sequence[str], blank_rows: bool = False) -> list[pa.Table]:
        """Some columns, whole: a table for each shard."""
        columns, tables = list(dict.fromkeys(columns)), []
        for file in self.files:
            with open_table(file, replace(label_hints(file), keep_blank_rows=blank_rows)) as table:
                absent = [name for name in columns if name not in table.schema.names]
                if (
                    absent
                    and len(self.files) > 1
                    and not any(map(table.length, table.schema.names))
                ):
                    tables.append(pa.schema(map(self.schema.field, columns)).empty_table())
                    continue  # an empty shard need not have the columns
                if absent:
                    fix = " Shards need the same columns; give other files a --labels of their own."
                    raise no_column(absent[0], table.schema.names, file, fix)
                if not table.tabular and len(set(map(table.length, columns))) > 1:
                    raise KramError(f"{file}: {listed(columns)} differ in their number of rows.")
                schema = pa.schema(map(table.schema.field, columns))
                tables.append(pa.Table.from_batches(table.read(columns, 1 << 16), schema))
        return tables

    def values(self, tables: list[pa.Table], wanted: Wanted, missing: Sequence[str]) -> dict:
        """Each wanted column as labels. Shards of one type are read as one, to be typed alike."""
        tables = [table for table in tables if len(table)]
        if not tables:
            raise KramError(f"{self.name} is empty: it has no rows.")
        if all(each.schema.equals(tables[0].schema, check_metadata=True) for each in tables):
            tables = [pa.concat_tables(tables)]
        return {
            key: stack(
                [read_labels(t[name], t.field(name), kind, missing, self.name) for t in tables],
                name,
            )
            for key, (name, kind) in wanted.items()
        }


def label_hints(file: File) -> Hints:
    """A bare array is named by its stem; a shard age_3.npy is `age`, as is age/part_3.npy."""
    stem = PurePosixPath(file.place.base).stem
    if file.relative:
        stem = _SHARD_NUMBER.sub("", stem) or file.place.parent.base
    return Hints(bare_name=stem, labels=True)


class Join:
    """Brings labels to a stream of vectors. Those from another file come by way of `pairing`."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.needs: list[str] = []
        """The input's columns that `take` looks at."""
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def take(self, batch: Batch) -> dict:
        """The labels of a batch's rows, under the keys of the `Wanted`."""
        raise NotImplementedError

    def finish(self) -> None:
        """Judge the match, once every row has been seen."""


class Inline(Join):
    """Typed columns beside the vectors."""

    def __init__(self, source: Source, wanted: Wanted, missing: Sequence[str]) -> None:
        super().__init__(source)
        self._wanted, self._missing = wanted, missing
        self.needs = [name for name, _ in wanted.values()]

    def take(self, batch: Batch) -> dict:
        columns, where = batch.columns, self._source.name
        return {
            key: read_labels(columns[name], columns.field(name), kind, self._missing, where)
            for key, (name, kind) in self._wanted.items()
        }


class ByFolder(Join):
    """Hive partitions: one value for each shard."""

    def __init__(self, source: Source, wanted: Wanted, missing: Sequence[str]) -> None:
        super().__init__(source)
        self._ends = np.cumsum(source.shard_rows if wanted else [])
        self._values = {}
        for key, (name, kind) in wanted.items():
            cells = pa.array([file.partitions.get(name) for file in source.files], pa.string())
            field = source.schema.field(name)
            self._values[key] = read_labels(cells, field, kind, missing, source.name)

    def take(self, batch: Batch) -> dict:
        shard = np.full(len(batch.vectors), self._ends.searchsorted(batch.start, "right"))
        return {key: values[shard] for key, values in self._values.items()}
