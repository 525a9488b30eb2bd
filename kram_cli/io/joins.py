"""Bringing labels to a stream of vectors: from their own rows, by position, or by id."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from kram_cli.errors import KramError
from kram_cli.io.labels import LabelFile, Wanted
from kram_cli.io.names import leaf, loose, no_column
from kram_cli.io.source import Batch, Source
from kram_cli.io.values import as_text, blank, has_label, read_labels

_ID_NAME = re.compile(r"(.*_)?(id|uid|uuid|key)")


class Join:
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
            self._values[key] = read_labels(
                cells, source.schema.field(name), kind, missing, source.name
            )

    def take(self, batch: Batch) -> dict:
        shard = np.full(len(batch.vectors), self._ends.searchsorted(batch.start, "right"))
        return {key: values[shard] for key, values in self._values.items()}


class ByPosition(Join):
    """Row i of the labels belongs to row i of the vectors."""

    def __init__(
        self, source: Source, wanted: Wanted, missing: Sequence[str], labels: LabelFile
    ) -> None:
        super().__init__(source)
        self._labels = labels
        shared = [
            (ours, theirs)
            for theirs in labels.schema.names
            if _ID_NAME.fullmatch(loose(leaf(theirs))) and labels.files != source.files
            for ours in source.schema.names
            if loose(leaf(ours)) == loose(leaf(theirs))
        ][:1]
        self.needs = [ours for ours, _ in shared]
        tables = self._read([name for name, _ in wanted.values()] + [name for _, name in shared])
        self._values = labels.values(tables, wanted, missing)
        self._index = _Index(tables, shared[0][1]) if shared else None
        self._strangers = 0
        if not (source.ordered or shared):
            self.warnings.append(
                f"{source.name} has a dataset for each id, and {labels.name} was matched to them "
                "in the natural order of their names. To be sure, match with --id id=COLUMN."
            )

    def _read(self, columns: list[str]) -> list[pa.Table]:
        """The label shards, once their counts are seen to agree."""
        source, labels = self._source, self._labels
        tables = labels.read(columns)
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
        return tables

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


class ById(Join):
    """Each row of the vectors takes the labels of its id."""

    def __init__(
        self, source: Source, wanted: Wanted, missing: Sequence[str], labels: LabelFile, key: str
    ) -> None:
        super().__init__(source)
        self._labels = labels
        if (column := labels.find(key)) is None:
            fix = " If the two sides name the id differently, write --id IN_INPUT=IN_LABELS."
            raise no_column(key, labels.schema.names, labels.name, fix)
        tables = labels.read([column, *(name for name, _ in wanted.values())])
        values = labels.values(tables, wanted, missing)
        self._index = _Index(tables, column)
        self._values = {each: self._merged(values[each], wanted[each][0]) for each in wanted}
        self._used = np.zeros(len(self._index.first), bool)
        self._matched = self._unmatched = 0
        self._stranger = ""

    def _merged(self, values: np.ndarray, name: str) -> np.ndarray:
        """Each id's label at its first row, and one more row, without a label, for no match."""
        rows = np.flatnonzero(has_label(values) & self._index.named)
        first, merged = self._index.first[rows], blank(len(values) + 1, values)
        merged[first] = values[rows]
        differ = merged[first] != values[rows]
        if differ.any():
            row = rows[np.argwhere(differ)[0, 0]]
            raise KramError(
                f"{self._labels.name} has conflicting labels: the id "
                f"{self._index.ids[row].as_py()!r} appears more than once, with {name!r} as "
                f"{values[row]} and as {merged[self._index.first[row]]}. Keep one of them."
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
