"""The columns for an input's rows: its own, and those of the tables that are paired with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.core.errors import KramError
from kram_cli.data.building import Selection
from kram_cli.data.concepts import Concept, concept_of, parse_spec
from kram_cli.data.labels import Kind, blank, has_label
from kram_cli.io.inputs import Input
from kram_cli.io.interfaces import Hints
from kram_cli.io.names import expand, find, no_column, suggest
from kram_cli.io.tables import LabelTable

_ROUNDED_ID = r"^(\d([.,]\d+)?[eE]\+\d\d|\d{15}0{3,})$"  # A spreadsheet keeps 15 digits.


@dataclass(frozen=True, kw_only=True)
class Request(Selection):
    """What to read. Most fields are the options of the same name."""

    original: str | None = None
    embedding: str | None = None
    labels: Sequence[str] = ()
    id_column: str | None = None
    by_position: bool = False
    missing: Sequence[str] = ()
    concepts: Sequence[str] = ()
    default_concepts: Callable[[Sequence[dict[str, Any]]], Sequence[str]] = lambda records: ()
    """Where `concepts` is empty, this chooses them from the input's record of its erasure."""
    tasks: Sequence[str] = ()
    by: Sequence[str] = ()
    group: str | None = None
    match: str | None = None
    text: str | None = None


class NoColumn(KramError):
    """None of the tables has a column that was asked for."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


class ColumnReader:
    """Reads columns in the order of an input's rows, from whichever table has them.

    `id_column` is `a`, or `a=b` where other tables call it `b`. Without it, rows go by position.
    """

    def __init__(self, inputs: list[Input], files: list[LabelTable], request: Request) -> None:
        """`inputs` are the input and, if it has one, its original."""
        given, *original = inputs
        self._input = given
        self._missing = request.missing
        self._files = range(1, 1 + len(files))
        self.tables = [given, *files, *original]
        self._names = list(dict.fromkeys(n for table in self.tables for n in table.schema.names))
        our_id, _, their_id = (request.id_column or "").partition("=")
        self._their_id = their_id or our_id
        self.used = {our_id}
        self.notes: list[str] = []
        self.doubts: list[str] = []
        self.holds_ids = bool(our_id) and (not original or given.has_id(our_id))
        self.ids = self.tables[0 if self.holds_ids else -1].ids(our_id) if our_id else None
        self.partners = np.arange(given.rows)
        """For each row, its row in the original, or -1."""
        self.by_id = False
        """Ids that do not repeat have paired the original's rows."""
        if original:
            self._pair_with(original[0], our_id)

    def concept(self, spec: str, default: Kind | None = None) -> Concept:
        """Read `age`, `zip:categorical`, `a+b`, `a,b` or `is_*`."""
        name, stated = parse_spec(spec)
        kind = stated or default
        parts = expand(name, self._names)
        terms = [parse_spec(term.strip()) for term in name.split("+")]
        if len(terms) > 1 and all(t for t, _ in terms) and parts == [name] and not self._has(name):
            columns = [self.read([term], own or kind) for term, own in terms]
            return concept_of(name, {k: v for c in columns for k, v in c.items()}, kind, True)
        return concept_of(name, self.read(parts, "vector" if len(parts) > 1 else kind), kind)

    def concept_like(self, like: Concept) -> Concept:
        """Read another input's concept, which has no labels if any of its columns is absent."""
        if not all(map(self._has, like.columns)):
            return like.unlabelled(self._input.rows)
        columns = self.read(like.columns, like.kind)
        return concept_of(like.name, columns, like.kind, bool(like.parts), like)

    def key(self, wanted: str) -> np.ndarray:
        """Read a column as text. The input's own comes first, as it has a value for every row."""
        own = self.tables[0].find(wanted)
        index, name = (0, own) if own else self._locate(wanted)
        return self._read_table(index, [name], "categorical")[name]

    def read(self, wanted: Sequence[str], kind: Kind | None) -> dict[str, np.ndarray]:
        """Return the labels of some columns, under their real names."""
        places = [*map(self._locate, wanted)]
        found: dict[str, np.ndarray] = {}
        for index in {index for index, _ in places}:
            found |= self._read_table(index, [name for i, name in places if i == index], kind)
        return {name: found[name] for _, name in places}

    def by_position(self) -> list[LabelTable]:
        """Return the tables that are paired by position. A label file may only give its ids."""
        files = [] if self._their_id else [self.tables[index] for index in self._files]
        original = [] if self.by_id else self.tables[self._files.stop :]
        return [self.tables[0], *(t for t in files if t.rows == self._input.rows), *original]

    def _has(self, wanted: str) -> bool:
        return any(table.find(wanted) for table in self.tables)

    def _locate(self, wanted: str) -> tuple[int, str]:
        """Label files come first, since whoever names one wants what is in it."""
        found = [(i, name) for i, table in enumerate(self.tables) if (name := table.find(wanted))]
        in_files = [place for place in found if place[0] in self._files]
        if len(in_files) > 1:
            raise KramError(
                f"{wanted!r} is in both {' and '.join(self.tables[i].name for i, _ in in_files)}. "
                "Keep one; if they are shards, give their folder or a quoted glob as one --labels."
            )
        if found:
            return (in_files or found)[0]
        for table in self.tables:
            if find(wanted, list(table.unread), table.name):
                raise no_column(wanted, table, table.name)
        where = " with ".join(table.name for table in self.tables)
        fix = " Give other columns with --labels FILE."
        if self._files:
            fix = " A CSV of labels needs a header line."
        message = f"{where} has no column {wanted!r}.{suggest(wanted, self._names)}{fix}"
        raise NoColumn(message, wanted)

    def _read_table(self, index: int, names: list[str], kind: Kind | None) -> dict[str, np.ndarray]:
        self.used.update(names)
        table = self.tables[index]
        if index in self._files:
            table = replace(table, anchor=names[0])
            table = self.tables[index] = table if self._their_id else self._counted(table)
        found = table.labels(names, kind, self._missing)
        rows = self.partners if index > len(self._files) else None
        if index in self._files and self._their_id:
            theirs = table.ids(self._their_id)
            rows = self._rows_by_id(table.name, theirs)
            found = {name: _one_per_id(v, theirs, table.name, name) for name, v in found.items()}
        if rows is None:
            return found
        return {name: np.concatenate([v, blank(1, v)])[rows] for name, v in found.items()}

    def _pair_with(self, original: Input, our_id: str) -> None:
        """Pair by id where both inputs have one. Otherwise the id may be for the label files."""
        their_id = next(filter(original.has_id, filter(None, [our_id, self._their_id])), None)
        if self.ids is None or not self.holds_ids or not their_id:
            self._counted(original)
            return
        theirs = original.ids(their_id)
        repeats = [pc.count_distinct(ids) != pc.count(ids) for ids in (self.ids, theirs)]
        self.by_id = not any(repeats)
        if self.ids.equals(theirs):  # Ids that repeat, such as a person's, still pair up in order.
            return
        if not self.by_id:
            raise KramError(
                f"Some ids repeat in {self.tables[0 if repeats[0] else -1].name}, so its rows "
                "cannot be paired. Use a column that is unique, or leave out --id."
            )
        self.partners = self._rows_by_id(original.name, theirs)

    def _counted(self, table: LabelTable) -> LabelTable:
        """Check the count of rows, and return the table with its blank rows if it needs them."""
        given = self._input
        rows = table.rows
        if rows != given.rows and table.hints.labels:
            table = replace(table, hints=Hints(labels=True, keep_blank_rows=True))
            self.notes.append(f"The blank rows of {table.name} are rows without a label.")
        if table.rows != given.rows:
            counts = f"{table.name} has {rows:,} rows and {given.name} has {given.rows:,}."
            if rows == given.width or (isinstance(table, Input) and table.width == given.rows):
                counts += " If a matrix has its rows and columns swapped, transpose it."
            raise KramError(
                f"{counts} Give the same rows in the same order, below one header line in a CSV, "
                "or match them with --id COLUMN."
            )
        if table.hints.labels and len(table.sources) == len(given.sources):
            for source, a, b in zip(table.sources, table.shard_rows, given.shard_rows, strict=True):
                if a != b:
                    raise KramError(
                        f"{source} has {a:,} rows and its shard of vectors has {b:,}. Check that "
                        "the two sets of shards match, or add --id COLUMN."
                    )
        return table

    def _rows_by_id(self, table: str, theirs: pa.Array) -> np.ndarray:
        """Return each of the input's rows in another table, or -1. Respelled ids are a doubt."""
        assert self.ids is not None
        rows = _first_rows(self.ids, theirs)
        unmatched = self.ids.filter(rows < 0)
        spare = theirs.filter(_first_rows(theirs, self.ids) < 0).drop_null()
        self.notes.append(f"{table}: {(rows >= 0).sum():,} of {len(rows):,} rows matched by id.")
        bare = (pc.utf8_ltrim(pc.utf8_lower(ids), "0") for ids in (spare, unmatched))
        respelled = spare.filter(
            pc.or_(pc.is_in(*bare), pc.match_substring_regex(spare, _ROUNDED_ID))
        )
        example = next(iter([*respelled[:1].to_pylist(), *spare[:1].to_pylist()]), "")
        message = (
            f"{len(unmatched):,} of {len(rows):,} rows of {self._input.name} match no id in "
            f"{table}, which has ids such as {example!r}. Ids are compared as text. Check --id, "
            "and whether a spreadsheet has rounded them or dropped their leading zeros."
        )
        if len(unmatched) == len(rows):
            raise KramError(message)
        if len(unmatched) and len(respelled):
            self.doubts.append(message)
        return rows


def _first_rows(ids: pa.Array, among: pa.Array) -> np.ndarray:
    """Return, for each id, the first row of `among` that has it, or -1."""
    return pc.index_in(ids, among, skip_nulls=True).fill_null(-1).to_numpy().astype(np.int64)


def _one_per_id(labels: np.ndarray, ids: pa.Array, table: str, column: str) -> np.ndarray:
    """Return each id's label at its first row. An id with two labels is refused."""
    first = _first_rows(ids, ids)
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
