"""Which rows of two sources go together, by position or by id: for --labels, --original, align."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kram_cli.concepts import Concept
from kram_cli.errors import KramError
from kram_cli.io import row_order
from kram_cli.io.columns import Column, Columns
from kram_cli.io.doubts import Remark
from kram_cli.io.labels import Join, LabelFile, Wanted, label_hints
from kram_cli.io.listing import File
from kram_cli.io.names import no_column
from kram_cli.io.readers import open_table
from kram_cli.io.readers.table import Hints
from kram_cli.io.sketches import Sketch, sketch_columns
from kram_cli.io.source import Batch, Source, open_source
from kram_cli.io.values import as_codes, as_text, blank, has_label

_INSIST = "If the rows do go together as they stand, add --by-position."


def id_names(id_column: str | None, by_position: bool) -> tuple[str, str]:
    """What each side calls its ids, from `a` or `a=b`. Empty for pairing by position."""
    if id_column and by_position:
        raise KramError("--id and --by-position cannot go together. Leave out one of them.")
    ours, _, theirs = (id_column or "").partition("=")
    return ours, theirs or ours


@dataclass(frozen=True)
class Side:
    """One of the tables whose rows are to be paired by position."""

    name: str
    files: Sequence[File]
    shard_rows: Callable[[], Sequence[int]]
    columns: Collection[str]
    hints: Callable[[File], Hints]
    ordered: bool = True
    """False where each row is a dataset of its own, in the order of their names."""

    @classmethod
    def of(cls, source: Source) -> Side:
        others = set(source.schema.names).difference(source.choice.columns)
        names = [name for name in source.schema.names if name in others]
        rows, hints = lambda: source.shard_rows, lambda file: Hints()
        return cls(source.name, source.files, rows, names, hints, source.ordered)

    @classmethod
    def unused(cls, labels: LabelFile, rows: int) -> Side | None:
        """A label file that no column is taken from, if it has that many rows."""
        sizes = []
        for file in labels.files:
            with open_table(file, label_hints(file)) as table:
                sizes.append(table.length(table.schema.names[0]))
        side = cls(labels.name, labels.files, lambda: sizes, labels.schema.names, label_hints)
        return side if sum(sizes) == rows else None

    @cached_property
    def sketches(self) -> list[Sketch]:
        return sketch_columns(self.files, self.shard_rows(), self.hints, self.columns)


class Checked(NamedTuple):
    remarks: list[Remark]
    confirmed: set[str]
    """The sides whose order an id on another side bears out."""


def check_order(sides: Sequence[Side], insisted: bool) -> Checked:
    """Refuse to pair tables by position where a column that two share shows another order."""
    if insisted or len(sides) < 2:
        return Checked([], {side.name for side in sides})
    remarks, confirmed = [], set()
    shuffled: dict[str, Sketch | None] = {}
    for ours, theirs in combinations(sides, 2):
        order = row_order.compare(ours.sketches, theirs.sketches)
        if order.conflict:
            raise _other_order(ours, theirs, order.conflict)
        if order.stranger:
            remarks.append(
                Remark(
                    f"{theirs.name} was matched by position, but its "
                    f"{order.stranger.theirs.column!r} differs from that of {ours.name}. "
                    "Check that they hold the same rows."
                )
            )
        confirmed |= {ours.name, theirs.name} if order.confirmed else set()
        shuffled |= dict(zip((ours.name, theirs.name), order.shuffled, strict=True))
    for side in sides:
        if side.name in confirmed:
            continue
        if numbers := shuffled[side.name]:
            message = (
                f"{side.name} numbers its rows in {numbers.column!r}, in another order than they "
                f"stand in, and was matched by position. Sort it by that column. {_INSIST}"
            )
            remarks.append(Remark(message, blocks_pass=row_order.is_index(numbers)))
        if not side.ordered or 2 < len(side.files) == sum(side.shard_rows()):
            unit, key = ("file", "file") if side.ordered else ("dataset", "id")
            message = (
                f"{side.name} has a {unit} for each id, and rows were matched to them in the "
                f"natural order of their names. To be sure, match with --id {key}=COLUMN."
            )
            remarks.append(Remark(message))
    return Checked(remarks, confirmed)


def _other_order(ours: Side, theirs: Side, link: row_order.Link) -> KramError:
    a, b = (f"{each.column!r} {each.form}".strip() for each in (link.ours, link.theirs))
    example = f", as row {link.moved.min():,} shows" if len(link.moved) else ""
    fix = "Put them in one order, or match the rows with --id COLUMN."
    if link.distinct_share >= 0.5 and not (link.ours.form or link.theirs.form):
        names = link.ours.column, link.theirs.column
        key = names[0] if names[0].casefold() == names[1].casefold() else "=".join(names)
        fix = f"Match the rows with --id {shlex.quote(key)}."
    return KramError(
        f"{theirs.name} is in another order than {ours.name}: its {b} has the values of the "
        f"other's {a} in other rows{example}. {fix} {_INSIST}"
    )


@dataclass(frozen=True, eq=False)
class Pairing:
    """Two inputs that hold the same rows, such as before and after erasure."""

    first: Source
    second: Source
    partners: np.ndarray
    """For each row of the first, its row in the second, or -1."""
    ids: np.ndarray | None = None
    """The first's, where the rows were paired by id."""
    warnings: tuple[str, ...] = ()

    @property
    def matched(self) -> int:
        return int((self.partners >= 0).sum())

    def numbered(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row of each input, a number from 0 that it shares with its partner, or -1."""
        paired, count = self.partners >= 0, np.arange(self.matched)
        ours, theirs = np.full(self.first.rows, -1), np.full(self.second.rows, -1)
        ours[paired] = theirs[self.partners[paired]] = count
        return ours, theirs

    def codes(self, column: str, missing: Sequence[str] = ()) -> np.ndarray:
        """A column of either input, for each row of the first: equal for equal values, or -1."""
        key = self._columns(column).key(column)
        names = self._labels(key, missing)
        if names.ndim > 1:
            raise KramError(f"{key.name!r} holds vectors. --match needs one value per row.")
        return as_codes(names)

    def concept(self, spec: str, missing: Sequence[str] = ()) -> Concept:
        """A concept of either input, for each row of the first."""
        found = self._columns(spec).resolve(spec)
        return found.build([self._labels(column, missing) for column in found.columns])

    def _columns(self, spec: str) -> Columns:
        """The first input's, and the second's where the first lacks what is asked for."""
        with suppress(KramError):
            (own := Columns(self.first, [])).resolve(spec)
            return own
        return Columns(self.first, [LabelFile.of(self.second)])

    def _labels(self, column: Column, missing: Sequence[str]) -> np.ndarray:
        file = LabelFile.of(self.first if column.file is None else self.second)
        wanted: Wanted = {column: (column.name, column.kind)}
        values: np.ndarray = file.values(file.read([column.name]), wanted, missing)[column]
        if column.file is None:
            return values
        return np.concatenate([values, blank(1, values)])[self.partners]


def open_pair(
    first: str,
    second: str,
    embedding: str | None,
    labels: Collection[str] = (),
    label_files: Collection[File] = (),
) -> tuple[Source, Source]:
    """`embedding` is `a=b` for a name on each side, or one name that either side may lack."""
    ours, equals, theirs = (embedding or "").partition("=")
    attempts = [(ours, theirs)] if equals or not ours else [(ours, ""), ("", ours), (ours, ours)]

    def opened(a: str, b: str) -> tuple[Source, Source]:
        return (
            open_source(first, embedding=a or None, labels=labels, label_files=label_files),
            open_source(second, embedding=b or None, labels=labels, label_files=label_files),
        )

    *fallbacks, preferred = attempts
    try:
        return opened(*preferred)
    except KramError:
        for names in fallbacks:
            with suppress(KramError):
                return opened(*names)
        raise


def pair_inputs(
    first: Source, second: Source, id_column: str | None, by_position: bool = False
) -> Pairing:
    """By position, or by `id_column`, which is `a=b` where the two name it differently."""
    ours, theirs = id_names(id_column, by_position)

    def in_order(ids: np.ndarray | None, insisted: bool) -> Pairing:
        remarks, _ = check_order([Side.of(first), Side.of(second)], insisted)
        return Pairing(first, second, np.arange(first.rows), ids, tuple(r.message for r in remarks))

    if not ours:
        if first.rows != second.rows:
            raise KramError(
                f"{first.name} has {first.rows:,} rows and {second.name} has {second.rows:,}."
                f"{_transposed(first, second.rows) or _transposed(second, first.rows)} "
                "Give the same rows in the same order, or match them with --id COLUMN."
            )
        return in_order(None, by_position)
    ids, others = _read_ids(first, ours), _read_ids(second, theirs)
    if np.array_equal(ids, others):  # ids that repeat, such as a person's, still pair up in order
        return in_order(ids, insisted=len(set(ids.tolist())) == len(ids))
    _unique(ids, first)
    pairing = Pairing(first, second, _unique(others, second).rows(ids), ids)
    if not pairing.matched:
        raise KramError(
            f"No id in {first.name} (the first is {ids[0]!r}) is in {second.name} (the first is "
            f"{others[0]!r}). Check the --id column; ids are compared as text."
        )
    return pairing


def _transposed(source: Source, rows: int) -> str:
    """A sentence, if the vectors are as wide as the other side is long."""
    swapped = f" {source.name} is {rows:,} wide: if its rows and columns are swapped, transpose it."
    return swapped if source.width == rows else ""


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
        self.labels, self._blank_rows = labels, False
        tables = self._read([name for name, _ in wanted.values()])
        self._values = labels.values(tables, wanted, missing)
        sizes = [len(table) for table in tables]
        self.side = Side(labels.name, labels.files, lambda: sizes, labels.schema.names, self._hints)

    def _hints(self, file: File) -> Hints:
        return replace(label_hints(file), keep_blank_rows=self._blank_rows)

    def _read(self, columns: list[str]) -> list[pa.Table]:
        """The label shards, once their counts are seen to agree."""
        source, labels = self._source, self.labels
        tables = labels.read(columns)
        if (rows := sum(map(len, tables))) != source.rows:
            tables, self._blank_rows = labels.read(columns, blank_rows=True), True
            if sum(map(len, tables)) != source.rows:
                raise KramError(
                    f"{labels.name} has {rows:,} rows and {source.name} has {source.rows:,}."
                    f"{_transposed(source, rows)} "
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
        return {key: values[rows] for key, values in self._values.items()}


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
            self._check_not_rounded(self._index.ids[row].as_py())
            raise KramError(
                f"{self._labels.name} has conflicting labels: the id "
                f"{self._index.ids[row].as_py()!r} appears more than once, with {name!r} as "
                f"{values[row]} and as {merged[self._index.first[row]]}. Keep one of them."
            )
        return merged

    def _check_not_rounded(self, example: str) -> None:
        """A spreadsheet keeps 15 digits of a number, and shows fewer."""
        if re.fullmatch(r"\d([.,]\d+)?[eE]\+\d\d|\d{15}0{3,}", example):
            raise KramError(
                f"{self._labels.name} has ids such as {example!r}, which a spreadsheet has rounded "
                "as numbers, so that their last digits are lost. Export it again from its source, "
                "with the ids as text."
            )

    def take(self, batch: Batch) -> dict:
        assert batch.ids is not None
        if not batch.start:  # the counts are those of one pass
            self._matched = self._unmatched = 0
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
        if self._unmatched > self._matched:
            self._check_not_rounded(example)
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
