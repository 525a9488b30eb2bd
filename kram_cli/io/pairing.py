"""Which rows of two sources go together, by position or by id: for --labels, --original, align."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kram_cli.errors import KramError
from kram_cli.io.labels import Join, LabelFile, Wanted
from kram_cli.io.names import leaf, loose, no_column
from kram_cli.io.source import Batch, Source, open_source
from kram_cli.io.values import as_text, blank, has_label

_ID_NAME = re.compile(r"(.*_)?(id|uid|uuid|key)")


@dataclass(frozen=True, eq=False)
class Pairing:
    """Two inputs that hold the same rows, such as before and after erasure."""

    first: Source
    second: Source
    partners: np.ndarray
    """For each row of the first, its row in the second, or -1."""
    ids: np.ndarray | None = None
    """The first's, where the rows were paired by id."""

    @property
    def matched(self) -> int:
        return int((self.partners >= 0).sum())

    def numbered(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row of each input, a number from 0 that it shares with its partner, or -1."""
        paired, count = self.partners >= 0, np.arange(self.matched)
        ours, theirs = np.full(self.first.rows, -1), np.full(self.second.rows, -1)
        ours[paired] = theirs[self.partners[paired]] = count
        return ours, theirs


def open_pair(
    first: str, second: str, embedding: str | None, labels: Collection[str] = ()
) -> tuple[Source, Source]:
    """`embedding` is `a=b` for a name on each side, or one name that either side may lack."""
    ours, equals, theirs = (embedding or "").partition("=")
    attempts = [(ours, theirs)] if equals or not ours else [(ours, ""), ("", ours), (ours, ours)]

    def opened(a: str, b: str) -> tuple[Source, Source]:
        return (
            open_source(first, embedding=a or None, labels=labels),
            open_source(second, embedding=b or None, labels=labels),
        )

    *fallbacks, preferred = attempts
    try:
        return opened(*preferred)
    except KramError:
        for names in fallbacks:
            with suppress(KramError):
                return opened(*names)
        raise


def pair_inputs(first: Source, second: Source, id_column: str | None) -> Pairing:
    """By position, or by `id_column`, which is `a=b` where the two name it differently."""
    if not id_column:
        if first.rows != second.rows:
            raise KramError(
                f"{first.name} has {first.rows:,} rows and {second.name} has {second.rows:,}. "
                "Give the same rows in the same order, or match them with --id COLUMN."
            )
        return Pairing(first, second, np.arange(first.rows))
    ours, _, theirs = id_column.partition("=")
    ids, others = _read_ids(first, ours), _read_ids(second, theirs or ours)
    if np.array_equal(ids, others):  # ids that repeat, such as a person's, still pair up in order
        return Pairing(first, second, np.arange(len(ids)), ids)
    _unique(ids, first)
    pairing = Pairing(first, second, _unique(others, second).rows(ids), ids)
    if not pairing.matched:
        raise KramError(
            f"No id in {first.name} (the first is {ids[0]!r}) is in {second.name} (the first is "
            f"{others[0]!r}). Check the --id column; ids are compared as text."
        )
    return pairing


def _read_ids(source: Source, column: str) -> np.ndarray:
    return np.concatenate([batch.ids for batch in source.batches(column) if batch.ids is not None])


def _unique(ids: np.ndarray, source: Source) -> IdIndex:
    index = IdIndex([ids])
    for row in np.flatnonzero(index.named & (index.first != np.arange(len(ids))))[:1]:
        raise KramError(
            f"{source.name}: the id {ids[row]!r} is in rows {index.first[row]:,} and {row:,}, so "
            "its rows cannot be paired. Use a column that is unique, or leave out --id."
        )
    return index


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
        self._index = IdIndex.of(tables, shared[0][1]) if shared else None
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
        self._index = IdIndex.of(tables, column)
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


class IdIndex:
    """Where each id is. Arrow would rebuild its hash table per batch, and a dict is far larger."""

    def __init__(self, texts: Iterable[np.ndarray]) -> None:
        parts = [(pa.array(ids, pa.large_string()), self._hash(ids)) for ids in texts]
        self.ids = pa.concat_arrays([ids for ids, _ in parts])
        hashes = np.concatenate([hashes for _, hashes in parts])
        self._order = hashes.argsort(kind="stable")
        self._hashes = hashes[self._order]
        self.first = self._order[self._hashes.searchsorted(hashes)]
        """For each row, the first with its id."""
        self.named = hashes != hash("")

    @classmethod
    def of(cls, tables: list[pa.Table], column: str) -> IdIndex:
        return cls(as_text(chunk, null="") for table in tables for chunk in table[column].chunks)

    @staticmethod
    def _hash(ids: np.ndarray) -> np.ndarray:
        return np.fromiter(map(hash, ids), np.int64, len(ids))

    def rows(self, ids: np.ndarray) -> np.ndarray:
        """The first row with each id, or -1."""
        rows = self._order.take(self._hashes.searchsorted(self._hash(ids)), mode="clip")
        same = self.ids.take(rows).to_numpy(zero_copy_only=False) == ids
        return np.where(same & self.named[rows], rows, -1)
