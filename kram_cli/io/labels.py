"""Label files, and matching their rows to the vectors by position or by id."""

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
from kram_cli.io.names import find, leaf, listed, loose, no_column
from kram_cli.io.readers import data_files, open_table
from kram_cli.io.readers.table import Hints
from kram_cli.io.source import Batch, Source
from kram_cli.io.values import as_text, has_label, read_labels

Wanted = Mapping[object, tuple[str, Kind | None]]
"""Columns to read, each with the kind that was stated for it, under the caller's keys."""

_ID_NAME = re.compile(r"(.*[_ ])?(id|uid|uuid|key)")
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

    def find(self, wanted: str) -> str | None:
        return find(wanted, self.schema.names, self.name)

    def read(self, columns: Sequence[str], blank_rows: bool = False) -> list[pa.Table]:
        """Some columns, whole: a table for each shard."""
        columns, tables = list(dict.fromkeys(columns)), []
        for file in self.files:
            with open_table(file, replace(label_hints(file), keep_blank_rows=blank_rows)) as table:
                if absent := [name for name in columns if name not in table.schema.names]:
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


def stack(parts: Sequence[np.ndarray], name: str) -> np.ndarray:
    """Labels from several batches, of which those without any may have another type or shape."""
    telling = [part for part in parts if has_label(part).any()] or parts[:1]
    if len({(part.dtype, part.shape[1:]) for part in telling}) > 1:
        raise KramError(
            f"{name!r} changes its type or length from one part of the input to another. "
            f"Make them agree, or write {name}:categorical."
        )
    return np.concatenate(
        [part if has_label(part).any() else _blank(len(part), telling[0]) for part in parts]
    )


def _blank(rows: int, like: np.ndarray) -> np.ndarray:
    return np.full((rows, *like.shape[1:]), None if like.dtype == object else np.nan, like.dtype)


class _Index:
    """Where each id is. Arrow would rebuild its hash table per batch, and a dict is far larger."""

    def __init__(self, tables: list[pa.Table], column: str) -> None:
        texts = (as_text(chunk, null="") for table in tables for chunk in table[column].chunks)
        parts = [(pa.array(ids, pa.large_string()), self._hash(ids)) for ids in texts]
        self.ids = pa.concat_arrays([ids for ids, _ in parts])
        hashes = np.concatenate([hashes for _, hashes in parts])
        self._order = hashes.argsort(kind="stable")
        self._hashes = hashes[self._order]
        self.first = self._order[self._hashes.searchsorted(hashes)]
        """For each row, the first with its id."""
        self.named = hashes != hash("")

    @staticmethod
    def _hash(ids: np.ndarray) -> np.ndarray:
        return np.fromiter(map(hash, ids), np.int64, len(ids))

    def rows(self, ids: np.ndarray) -> np.ndarray:
        """The first row with each id, or -1."""
        rows = self._order.take(self._hashes.searchsorted(self._hash(ids)), mode="clip")
        same = self.ids.take(rows).to_numpy(zero_copy_only=False) == ids
        return np.where(same & self.named[rows], rows, -1)


class ByPosition:
    """Row i of the labels belongs to row i of the vectors."""

    def __init__(self, source: Source, labels: LabelFile, wanted: Wanted, missing: Sequence[str]):
        self._source, self._labels = source, labels
        shared = [
            (ours, theirs)
            for theirs in labels.schema.names
            if _ID_NAME.fullmatch(loose(leaf(theirs))) and labels.files != source.files
            for ours in source.schema.names
            if loose(leaf(ours)) == loose(leaf(theirs))
        ]
        self.needs = [ours for ours, _ in shared[:1]]
        """The input's columns that `take` looks at."""
        columns = [name for name, _ in wanted.values()] + [theirs for _, theirs in shared[:1]]
        tables = labels.read(columns)
        self.notes: list[str] = []
        self.warnings: list[str] = []
        if (rows := sum(map(len, tables))) != source.rows:
            tables = labels.read(columns, blank_rows=True)
            if sum(map(len, tables)) != source.rows:
                raise KramError(
                    f"{labels.name} has {rows:,} rows and {source.name} has {source.rows:,}. "
                    "Matched by position they must agree, below one header line in a CSV. "
                    "To match by a column, add --id COLUMN."
                )
            self.warnings.append(
                f"The {source.rows - rows:,} blank rows of {labels.name} were taken as rows "
                "without a label, since the counts then agree."
            )
        if len(tables) == len(source.files):
            for file, table, size in zip(labels.files, tables, source.shard_rows, strict=True):
                if len(table) != size:
                    raise KramError(
                        f"{file} has {len(table):,} rows and its shard of vectors has {size:,}. "
                        "Check that the two sets of shards match, or add --id COLUMN."
                    )
        self._values = labels.values(tables, wanted, missing)
        self._index = _Index(tables, shared[0][1]) if shared else None
        self._strangers = 0

    def take(self, batch: Batch) -> dict:
        rows = slice(batch.start, batch.start + len(batch.vectors))
        if self._index:
            # Shuffled labels hide any concept, so an audit would pass.
            ours = as_text(batch.columns[self.needs[0]], null="")
            differ = ours != self._index.ids[rows].to_numpy(zero_copy_only=False)
            elsewhere = np.flatnonzero(differ)[self._index.rows(ours[differ]) >= 0]
            if len(elsewhere):
                raise KramError(
                    f"{self._labels.name} is in another order than {self._source.name}: in row "
                    f"{batch.start + elsewhere[0]:,} its {self.needs[0]!r} is not "
                    f"{ours[elsewhere[0]]!r}. Match the rows with --id {self.needs[0]}."
                )
            self._strangers += int(differ.sum())
        return {key: values[rows] for key, values in self._values.items()}

    def finish(self) -> None:
        if self._strangers:
            self.warnings.append(
                f"{self._labels.name} was matched by position, but its {self.needs[0]!r} differs "
                f"from the input's in {self._strangers:,} rows. Check that these are its labels."
            )


class ById:
    """Each row of the vectors takes the labels of its id."""

    def __init__(
        self, source: Source, labels: LabelFile, wanted: Wanted, missing: Sequence[str], key: str
    ):
        self._source, self._labels = source, labels
        if (column := labels.find(key)) is None:
            fix = " If the two sides name the id differently, write --id IN_INPUT=IN_LABELS."
            raise no_column(key, labels.schema.names, labels.name, fix)
        tables = labels.read([column, *(name for name, _ in wanted.values())])
        values = labels.values(tables, wanted, missing)
        self._index = _Index(tables, column)
        self._values = {key: self._merged(values[key], wanted[key][0]) for key in wanted}
        self._used = np.zeros(len(self._index.first), bool)
        self._matched = self._unmatched = 0
        self._stranger = ""
        self.needs: list[str] = []
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def _merged(self, values: np.ndarray, name: str) -> np.ndarray:
        """Each id's label at its first row, and one more row, without a label, for no match."""
        rows = np.flatnonzero(has_label(values) & self._index.named)
        first, merged = self._index.first[rows], _blank(len(values) + 1, values)
        merged[first] = values[rows]
        differ = merged[first] != values[rows]
        if differ.any():
            row = rows[np.argwhere(differ)[0, 0]]
            raise KramError(
                f"{self._labels.name} has conflicting labels: the id {self._index.ids[row].as_py()!r} "
                f"appears more than once, with {name!r} as {values[row]} and as "
                f"{merged[self._index.first[row]]}. Keep one label for each id."
            )
        return merged

    def take(self, batch: Batch) -> dict:
        assert batch.ids is not None
        rows = self._index.rows(batch.ids)
        found = rows >= 0
        self._used[rows[found]] = True
        self._matched += int(found.sum())
        self._unmatched += int((~found).sum())
        self._stranger = self._stranger or next(iter(batch.ids[~found]), "")
        return {key: values[rows] for key, values in self._values.items()}

    def finish(self) -> None:
        distinct = self._index.named & (self._index.first == np.arange(len(self._used)))
        spare = np.flatnonzero(distinct & ~self._used)
        example = self._index.ids[spare[0]].as_py() if len(spare) else ""
        contrast = (
            f"Ids are compared as text: the input has {self._stranger!r}, the labels {example!r}."
        )
        if not self._matched:
            raise KramError(
                f"No id of {self._source.name} matches one in {self._labels.name}. {contrast} "
                "Check --id, and whether a spreadsheet has dropped leading zeros."
            )
        counts = (
            f"{self._labels.name}: {self._matched:,} rows matched by id and {self._unmatched:,} "
            f"unmatched; {len(spare):,} of its ids are not in the input."
        )
        if self._unmatched and len(spare):
            self.warnings.append(f"{counts} {contrast}")
        else:
            self.notes.append(counts)
