"""The columns beside the vectors: the input's own, and those of label files paired with it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.core.errors import KramError
from kram_cli.core.wording import listed
from kram_cli.data.concepts import Concept, Kind, combine, make_concept, parse_spec
from kram_cli.io import stores
from kram_cli.io.inputs import Input, input_name
from kram_cli.io.interfaces import Hints, Source
from kram_cli.io.names import expand, find, no_column
from kram_cli.io.values import as_text, blank, has_label, read_labels, stack

_BATCH_ROWS = 1 << 14
FILE_NAME = "file"
"""As an id, where no column has that name: the stem of each row's file."""


@dataclass(frozen=True)
class LabelTable:
    """A table of labels, in one or more shards. Its columns are read whole."""

    name: str
    sources: tuple[Source, ...]
    schema: pa.Schema
    unread: dict[str, str]
    hints: Hints
    anchor: str
    """The column whose rows the others must have."""

    @staticmethod
    def at(address: str) -> "LabelTable":
        sources, hints = tuple(stores.sources(address)), Hints(labels=True)
        with sources[0].open(hints) as table:
            schema, unread = table.schema, table.unread
        return LabelTable(input_name(sources), sources, schema, unread, hints, schema.names[0])

    @staticmethod
    def of(given: Input) -> "LabelTable":
        anchor = given.choice.columns[0]
        return LabelTable(given.name, given.sources, given.schema, {}, Hints(), anchor)

    def find(self, wanted: str) -> str | None:
        return find(wanted, self.schema.names, self.name)

    @cached_property
    def shard_rows(self) -> list[int]:
        sizes = []
        for source in self.sources:
            with source.open(self.hints) as table:
                sizes.append(table.length(self.anchor) if self.anchor in table.schema.names else 0)
        return sizes

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for source, rows in zip(self.sources, self.shard_rows, strict=True):
            with source.open(self.hints) as table:
                if table.is_empty:  # it need not have the columns
                    continue
                if absent := [n for n in (*columns, self.anchor) if n not in table.schema.names]:
                    fix = " Shards need the same columns; pick the right files with a quoted glob."
                    raise no_column(absent[0], table.schema.names, source, fix)
                stored = [name for name in columns if name not in table.in_path]
                if odd := [name for name in stored if table.length(name) != rows]:
                    raise KramError(
                        f"{source}: {listed([*odd, self.anchor])} differ in their rows."
                    )
                if stored:
                    yield from table.read(columns, _BATCH_ROWS)
                    continue
                cells = [
                    pa.repeat(pa.scalar(source.partitions[n], pa.string()), rows) for n in columns
                ]
                yield pa.record_batch(cells, schema=pa.schema(map(table.schema.field, columns)))

    def labels(self, columns: Sequence["Column"], missing: Sequence[str]) -> list[np.ndarray]:
        """Batches of one type are read as one, since text is typed by all of its cells."""
        runs: list[list[pa.RecordBatch]] = []
        for batch in self.batches(list(dict.fromkeys(column.name for column in columns))):
            if not (runs and batch.schema.equals(runs[-1][0].schema, check_metadata=True)):
                runs.append([])
            runs[-1].append(batch)
        if not (tables := [pa.Table.from_batches(run) for run in runs]):
            raise KramError(f"{self.name} is empty: it has no rows.")
        return [
            stack([read_labels(t[n], t.field(n), kind, missing, self.name) for t in tables], n)
            for _, n, kind in columns
        ]

    def has_id(self, wanted: str) -> bool:
        return bool(self.find(wanted)) or (wanted == FILE_NAME and len(self.sources) > 1)

    def ids(self, wanted: str) -> pa.Array:
        """As text, and null where a row has none."""
        if name := self.find(wanted):
            parts = (pa.array(as_text(b[0]), pa.large_string()) for b in self.batches([name]))
            return pa.concat_arrays([pa.array([], pa.large_string()), *parts])
        if not self.has_id(wanted):
            fix = (
                " If the two sides name the id differently, write --id IN_INPUT=IN_OTHER. Without "
                f"--id rows go by position, and --id {FILE_NAME}=COLUMN matches shards' names."
            )
            raise no_column(wanted, self.schema.names, self.name, fix)
        stems = [re.sub(r".*/|\.[^./]*$", "", source.relative) for source in self.sources]
        return pa.array(np.repeat(np.array(stems, object), self.shard_rows), pa.large_string())


class Column(NamedTuple):
    table: int
    """An index into `Columns.tables`."""
    name: str
    kind: Kind | None


class Spec(NamedTuple):
    """A concept, before it is read."""

    name: str
    kind: Kind | None
    columns: tuple[Column, ...]
    combined: bool = False
    """Its classes are the combinations of its columns' classes."""

    def build(self, values: Sequence[np.ndarray]) -> Concept:
        """From each column's labels."""
        if self.combined:
            pairs = zip(self.columns, values, strict=True)
            return combine(self.name, [make_concept(c.name, each, c.kind) for c, each in pairs])
        labels = np.column_stack(values) if len(values) > 1 else values[0]
        return make_concept(self.name, labels, self.kind, [c.name for c in self.columns])


def mentioned(specs: Sequence[str]) -> Iterator[str]:
    """Every name or glob that some specs could mean, before the columns are known."""
    for spec in specs:
        for each in dict.fromkeys([spec, *spec.split("+")]):
            if name := parse_spec(each.strip())[0]:
                yield name


class Columns:
    """The columns of an input, of label files and of a second input, for the input's rows.

    `tables` holds the input, then the label files, then any second input.
    """

    def __init__(self, given: Input, files: Sequence[LabelTable], missing: Sequence[str]) -> None:
        self.input, self._files, self._missing = given, len(files), missing
        self.tables = [LabelTable.of(given), *files]
        self._partners: np.ndarray | None = None
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def add_input(self, other: Input, partners: np.ndarray) -> None:
        """`partners` has, for each row, its row in the other input or -1."""
        self.tables.append(LabelTable.of(other))
        self._partners = partners

    def resolve(self, spec: str, default: Kind | None = None) -> Spec:
        name, stated = parse_spec(spec)
        kind, parts = stated or default, expand(name, self._names)
        terms = [parse_spec(term.strip()) for term in name.split("+")]
        real = parts != [name] or any(table.find(name) for table in self.tables)
        if len(terms) > 1 and all(term for term, _ in terms) and not real:
            return Spec(name, kind, tuple(self._locate(t, own or kind) for t, own in terms), True)
        each_kind = "vector" if len(parts) > 1 else kind
        return Spec(name, kind, tuple(self._locate(part, each_kind) for part in parts))

    def key(self, wanted: str) -> Column:
        """The input's own column has a value for every row, and a label file's only for some."""
        if name := self.tables[0].find(wanted):
            return Column(0, name, "categorical")
        return self._locate(wanted, "categorical")

    @property
    def _names(self) -> list[str]:
        return list(dict.fromkeys(name for table in self.tables for name in table.schema.names))

    def _locate(self, wanted: str, kind: Kind | None) -> Column:
        """Label files come first: whoever names one wants what is in it."""
        found = [Column(i, n, kind) for i, t in enumerate(self.tables) if (n := t.find(wanted))]
        in_files = [column for column in found if self.is_in_file(column)]
        if len(in_files) > 1:
            names = " and ".join(self.tables[column.table].name for column in in_files)
            raise KramError(
                f"{wanted!r} is in both {names}. "
                "Keep one; if they are shards, give their folder or a quoted glob as one --labels."
            )
        if found:
            return (in_files or found)[0]
        if len(self.tables) == 1:
            self.input.require(wanted, " Give other columns with --labels FILE.")
        for table in self.tables:
            if unread := find(wanted, list(table.unread), table.name):
                raise KramError(f"{table.name}: {unread!r} {table.unread[unread]}")
        where = f"{self.input.name}, with {' and '.join(t.name for t in self.tables[1:])},"
        raise no_column(wanted, self._names, where, " A CSV of labels needs a header line.")

    def is_in_file(self, column: Column) -> bool:
        return 0 < column.table <= self._files

    def ids(self, wanted: str) -> pa.Array:
        if self._partners is None or self.tables[0].has_id(wanted):
            return self.tables[0].ids(wanted)
        return self.tables[-1].ids(wanted).take(pa.array(self._partners, mask=self._partners < 0))

    def read(
        self, columns: Sequence[Column], ids: pa.Array | None = None, their_id: str = ""
    ) -> dict[Column, np.ndarray]:
        """Each column's labels. Label files are joined by the `ids`, or else by position."""
        found = {}
        for index in sorted({column.table for column in columns}):
            own = list(dict.fromkeys(column for column in columns if column.table == index))
            table, rows = self.tables[index], self._partners if index else None
            if self.is_in_file(own[0]):
                table, rows = replace(table, anchor=own[0].name), None
                self.tables[index] = table = table if their_id else self._by_position(table)
            values = table.labels(own, self._missing)
            if self.is_in_file(own[0]) and their_id:
                theirs = table.ids(their_id)
                values = [
                    _one_per_id(v, theirs, table, c) for v, c in zip(values, own, strict=True)
                ]
                rows = self._by_id(table, ids, theirs)
            for column, each in zip(own, values, strict=True):
                found[column] = (
                    each if rows is None else np.concatenate([each, blank(1, each)])[rows]
                )
        return found

    def _by_position(self, table: LabelTable) -> LabelTable:
        given, rows = self.input, sum(table.shard_rows)
        if rows != given.rows:
            table = replace(table, hints=Hints(labels=True, keep_blank_rows=True))
            if sum(table.shard_rows) != given.rows:
                raise KramError(
                    f"{table.name} has {rows:,} rows and {given.name} has {given.rows:,}."
                    f"{given.transposed(rows)} Matched by position they must agree, below one "
                    "header line in a CSV. To match by a column, add --id COLUMN."
                )
            self.warnings.append(
                f"The {given.rows - rows:,} blank rows of {table.name} were taken as rows "
                "without a label, since the counts then agree."
            )
        if len(table.sources) == len(given.sources):
            for source, a, b in zip(table.sources, table.shard_rows, given.shard_rows, strict=True):
                if a != b:
                    raise KramError(
                        f"{source} has {a:,} rows and its shard of vectors has {b:,}. Check that "
                        "the two sets of shards match, or add --id COLUMN."
                    )
        return table

    def _by_id(self, table: LabelTable, ours: pa.Array, theirs: pa.Array) -> np.ndarray:
        rows, spare = first_rows(ours, theirs), theirs.filter(first_rows(theirs, ours) < 0)
        spare, matched = spare.drop_null().unique(), int((rows >= 0).sum())
        examples = [next(iter(x[:1].to_pylist()), "") for x in (ours.filter(rows < 0), spare)]
        if matched < len(rows) / 2:
            _check_not_rounded(examples[1], table)
        contrast = "Ids are compared as text: the input has {!r}, the labels {!r}.".format(
            *examples
        )
        if not matched:
            raise KramError(
                f"No id of {self.input.name} matches one in {table.name}. {contrast} Check --id, "
                "and whether a spreadsheet has dropped leading zeros."
            )
        counts = (
            f"{table.name}: {matched:,} rows matched by id and {len(rows) - matched:,} unmatched; "
            f"{len(spare):,} of its ids are not in the input."
        )
        if matched < len(rows) and len(spare):
            self.warnings.append(f"{counts} {contrast}")
        else:
            self.notes.append(counts)
        return rows


def first_rows(ids: pa.Array, among: pa.Array) -> np.ndarray:
    """For each id, the first row of `among` that has it, or -1."""
    return pc.index_in(ids, among, skip_nulls=True).fill_null(-1).to_numpy().astype(np.int64)


def _one_per_id(values: np.ndarray, ids: pa.Array, table: LabelTable, column: Column) -> np.ndarray:
    """Each id's label, at its first row."""
    first, merged = first_rows(ids, ids), blank(len(values), values)
    rows = np.flatnonzero(has_label(values) & (first >= 0))
    merged[first[rows]] = values[rows]
    if (differ := merged[first[rows]] != values[rows]).any():
        row = rows[np.argwhere(differ)[0, 0]]
        _check_not_rounded(ids[row].as_py(), table)
        raise KramError(
            f"{table.name} has conflicting labels: the id {ids[row].as_py()!r} appears more than "
            f"once, with {column.name!r} as {values[row]} and as {merged[first[row]]}. Keep one."
        )
    return merged


def _check_not_rounded(example: str, table: LabelTable) -> None:
    """A spreadsheet keeps 15 digits of a number, and shows fewer."""
    if re.fullmatch(r"\d([.,]\d+)?[eE]\+\d\d|\d{15}0{3,}", example):
        raise KramError(
            f"{table.name} has ids such as {example!r}, which a spreadsheet has rounded as "
            "numbers. Export it again from its source, with the ids as text."
        )
