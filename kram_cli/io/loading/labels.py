"""The columns for an input's rows: its own, and those of the tables that are paired with it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.core.errors import KramError
from kram_cli.data.building import Labels
from kram_cli.data.concepts import Concept, parse_spec
from kram_cli.data.labels import Kind, blank, has_label
from kram_cli.io.inputs import Input
from kram_cli.io.interfaces import Hints
from kram_cli.io.loading.joining import Join
from kram_cli.io.loading.tables import LabelTable, first_rows
from kram_cli.io.names import expand, find, no_column

_TEXT_FILES = " A text file of labels needs a header line, and cells separated by commas or tabs."


class NoColumn(KramError):
    """None of the tables has a column that was asked for."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


class Column(NamedTuple):
    table: int
    """An index into `ColumnReader.tables`."""
    name: str
    kind: Kind | None


class Spec(NamedTuple):
    """A concept before it is read. The fields are those of `Labels`."""

    name: str
    kind: Kind | None
    columns: tuple[Column, ...]
    combined: bool = False
    like: Concept | None = None

    def labels(self, values: dict[Column, np.ndarray]) -> Labels:
        columns = {column.name: values[column] for column in self.columns}
        return Labels(self.name, self.kind, columns, self.combined, self.like)


def mentioned(specs: Sequence[str]) -> Iterator[str]:
    """Yield every name or glob that some specs could mean, before the columns are known."""
    for spec in specs:
        for each in dict.fromkeys([spec, *spec.split("+")]):
            if name := parse_spec(each.strip())[0]:
                yield name


class ColumnReader:
    """Finds and reads columns. `tables` holds the input, the label files, and any second input."""

    def __init__(
        self, given: Input, files: Sequence[LabelTable] = (), pairs: Join | None = None
    ) -> None:
        self._input = given
        self._files = len(files)
        self._pairs = pairs
        self.tables = [LabelTable.of(given), *files]
        if pairs:
            self.tables.append(LabelTable.of(pairs.second))
        self._names = list(dict.fromkeys(n for table in self.tables for n in table.schema.names))
        self.notes: list[str] = []
        self.doubts: list[str] = []

    def resolve(self, spec: str, default: Kind | None = None) -> Spec:
        """Find the columns of `age`, `zip:categorical`, `a+b`, `a,b` or `is_*`."""
        name, stated = parse_spec(spec)
        kind = stated or default
        parts = expand(name, self._names)
        terms = [parse_spec(term.strip()) for term in name.split("+")]
        if len(terms) > 1 and all(t for t, _ in terms) and parts == [name] and not self._has(name):
            return Spec(name, kind, tuple(self._locate(t, own or kind) for t, own in terms), True)
        each_kind = "vector" if len(parts) > 1 else kind
        return Spec(name, kind, tuple(self._locate(part, each_kind) for part in parts))

    def resolve_like(self, concept: Concept) -> Spec:
        """Find the columns of another input's concept, or none if any of them is absent."""
        names = concept.columns if all(map(self._has, concept.columns)) else ()
        columns = tuple(self._locate(name, concept.kind) for name in names)
        return Spec(concept.name, None, columns, bool(concept.parts), concept)

    def key(self, wanted: str) -> Column:
        """Find a column of text. The input's own comes first, as it has a value for every row."""
        if name := self.tables[0].find(wanted):
            return Column(0, name, "categorical")
        return self._locate(wanted, "categorical")

    def ids(self, wanted: str) -> pa.Array:
        """Read the input's ids, or else those of its rows in the second input."""
        if not self._pairs or self.tables[0].has_id(wanted):
            return self.tables[0].ids(wanted)
        partners = self._pairs.partners
        return self.tables[-1].ids(wanted).take(pa.array(partners, mask=partners < 0))

    def read(
        self,
        columns: Sequence[Column],
        missing: Sequence[str],
        ids: pa.Array | None = None,
        their_id: str = "",
    ) -> dict[Column, np.ndarray]:
        """Read each column's labels. Label files are joined by the `ids`, or else by position."""
        found: dict[Column, np.ndarray] = {}
        for index in sorted({column.table for column in columns}):
            own = list(dict.fromkeys(column for column in columns if column.table == index))
            table = self.tables[index]
            is_file = self._is_file(index)
            if is_file:
                table = replace(table, anchor=own[0].name)
                table = self.tables[index] = table if their_id else self._by_position(table)
                taken = [column.name for column in own if column.name in self._input.schema.names]
                self.notes += [f"{name!r} is taken from {table.name}." for name in taken]
            values = table.labels([(column.name, column.kind) for column in own], missing)
            if is_file and their_id:
                values = self._by_id(table, own, values, ids, table.ids(their_id))
            elif index and not is_file and self._pairs:
                values = [_taken(each, self._pairs.partners) for each in values]
            found |= zip(own, values, strict=True)
        return found

    def _is_file(self, table: int) -> bool:
        return 0 < table <= self._files

    def _has(self, wanted: str) -> bool:
        return any(table.find(wanted) for table in self.tables)

    def _locate(self, wanted: str, kind: Kind | None) -> Column:
        """Label files come first, since whoever names one wants what is in it."""
        found = [Column(i, n, kind) for i, t in enumerate(self.tables) if (n := t.find(wanted))]
        in_files = [column for column in found if self._is_file(column.table)]
        if len(in_files) > 1:
            names = " and ".join(self.tables[column.table].name for column in in_files)
            raise KramError(
                f"{wanted!r} is in both {names}. "
                "Keep one; if they are shards, give their folder or a quoted glob as one --labels."
            )
        if found:
            return (in_files or found)[0]
        for table in self.tables:
            if unread := find(wanted, list(table.unread), table.name):
                raise KramError(f"{table.name}: {unread!r} {table.unread[unread]}")
        try:
            if len(self.tables) == 1:
                self._input.require(wanted, " Give other columns with --labels FILE.")
        except KramError as error:
            raise NoColumn(str(error), wanted) from None
        where = f"{self._input.name}, with {' and '.join(t.name for t in self.tables[1:])},"
        fix = _TEXT_FILES if self._files else ""
        raise NoColumn(str(no_column(wanted, self._names, where, fix)), wanted)

    def _by_position(self, table: LabelTable) -> LabelTable:
        """Check the count of rows, and return the table with its blank rows if it needs them."""
        given = self._input
        rows = table.rows
        if rows != given.rows:
            table = replace(table, hints=Hints(labels=True, keep_blank_rows=True))
            self.notes.append(f"The blank rows of {table.name} are rows without a label.")
        if table.rows != given.rows:
            raise KramError(
                f"{table.name} has {rows:,} rows and {given.name} has {given.rows:,}."
                f"{given.transposed(rows)} Matched by position they must agree, below one "
                "header line in a CSV. To match by a column, add --id COLUMN."
            )
        if len(table.sources) == len(given.sources):
            for source, a, b in zip(table.sources, table.shard_rows, given.shard_rows, strict=True):
                if a != b:
                    raise KramError(
                        f"{source} has {a:,} rows and its shard of vectors has {b:,}. Check that "
                        "the two sets of shards match, or add --id COLUMN."
                    )
        return table

    def _by_id(
        self,
        table: LabelTable,
        columns: list[Column],
        values: list[np.ndarray],
        ours: pa.Array,
        theirs: pa.Array,
    ) -> list[np.ndarray]:
        """Return a label file's labels in the order of the input's ids."""
        rows = first_rows(ours, theirs)
        unmatched = ours.filter(rows < 0)
        spare = theirs.filter(first_rows(theirs, ours) < 0).drop_null().unique()
        if len(unmatched):
            self._check_spelling(table.name, unmatched, spare, matched=len(rows) - len(unmatched))
        self.notes.append(
            f"{table.name}: {len(rows) - len(unmatched):,} rows matched by id and "
            f"{len(unmatched):,} unmatched; {len(spare):,} of its ids are not in the input."
        )
        return [
            _taken(_one_per_id(labels, theirs, table.name, column.name), rows)
            for column, labels in zip(columns, values, strict=True)
        ]

    def _check_spelling(self, table: str, ours: pa.Array, theirs: pa.Array, matched: int) -> None:
        """Look among the ids that only one side has for those that a spreadsheet has changed."""
        example = theirs[0].as_py() if len(theirs) else ""
        # A spreadsheet keeps 15 digits of a number, and shows fewer.
        if len(ours) > matched and re.fullmatch(r"\d([.,]\d+)?[eE]\+\d\d|\d{15}0{3,}", example):
            raise KramError(
                f"{table} has ids such as {example!r}, which a spreadsheet has rounded as "
                "numbers. Export it again from its source, with the ids as text."
            )
        if not matched:
            raise KramError(
                f"No id of {self._input.name} matches one in {table}. Ids are compared as text: "
                f"the input has {ours[0].as_py()!r}, the labels {example!r}. Check --id, and "
                "whether a spreadsheet has dropped leading zeros."
            )
        twins = first_rows(*(pc.utf8_ltrim(pc.utf8_lower(ids), "0") for ids in (ours, theirs)))
        if (twins >= 0).any():
            row = twins.argmax()
            self.doubts.append(
                f"{table} spells some ids differently, such as {theirs[twins[row]].as_py()!r} for "
                f"{ours[row].as_py()!r}, so {(twins >= 0).sum():,} rows lost their labels. Spell "
                "the ids alike in both files."
            )


def _taken(labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the labels of some rows, and none for a row of -1."""
    return np.concatenate([labels, blank(1, labels)])[rows]


def _one_per_id(labels: np.ndarray, ids: pa.Array, table: str, column: str) -> np.ndarray:
    """Return each id's label at its first row. An id with two labels is refused."""
    first = first_rows(ids, ids)
    rows = np.flatnonzero(has_label(labels) & (first >= 0))
    merged = blank(len(labels), labels)
    merged[first[rows]] = labels[rows]
    if (differ := merged[first[rows]] != labels[rows]).any():
        row = rows[np.argwhere(differ)[0, 0]]
        raise KramError(
            f"{table} has conflicting labels: the id {ids[row].as_py()!r} appears more than "
            f"once, with {column!r} as {labels[row]} and as {merged[first[row]]}. Keep one."
        )
    return merged
