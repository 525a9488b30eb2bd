"""The one batch reader: any input, as validated float32 rows within a byte budget."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from kram_cli.errors import KramError
from kram_cli.io import vectors
from kram_cli.io.choice import Candidate, choose, misnamed, missing_column
from kram_cli.io.listing import File, input_name
from kram_cli.io.names import expand, find, group_of, leaf, listed, no_column
from kram_cli.io.readers import data_files, open_table
from kram_cli.io.readers.table import PER_ID, Hints, Table, path_of
from kram_cli.io.values import as_text
from kram_cli.limits import MAX_WIDTH

BATCH_BYTES = 12 << 20
FILE_NAME = "file"
"""As an id, where no column has that name: the stem of each row's file."""

_NOT_FINITE = "has a non-finite value: NaN, infinite, missing or not a number"


@dataclass(frozen=True)
class Batch:
    vectors: np.ndarray
    """(n, width) finite, C-contiguous float32."""
    start: int
    """The first row's index in the whole input."""
    ids: np.ndarray | None
    columns: pa.RecordBatch
    """The other columns that were asked for."""


@dataclass(frozen=True)
class Decoded:
    """A batch before its bad rows are dealt with."""

    vectors: np.ndarray
    columns: pa.RecordBatch
    bad: np.ndarray
    first_fault: str | None
    """The file, the row and the cause."""


@dataclass(frozen=True)
class Source:
    """An input whose vectors have been found. It holds no open file, so it can be pickled."""

    name: str
    files: tuple[File, ...]
    choice: Candidate
    width: int
    schema: pa.Schema
    """The columns with one entry per vector, as the first shard with any rows has them."""
    sample_file: File
    """That shard."""
    ordered: bool
    """False where each row is a dataset of its own, so that the file gives them no order."""
    warnings: tuple[str, ...] = ()

    @property
    def embedding(self) -> str:
        return self.choice.name

    @cached_property
    def shard_rows(self) -> tuple[int, ...]:
        return tuple(map(self._count, self.files))

    @property
    def rows(self) -> int:
        return sum(self.shard_rows)

    def open(self, file: File) -> AbstractContextManager[Table]:
        return open_table(file, Hints())

    def find(self, wanted: str) -> str | None:
        return find(wanted, self.schema.names, self.name)

    def require(self, wanted: str, fix: str = "") -> str:
        """A column's real name, or an error that says what there is."""
        if name := self.find(wanted):
            return name
        with self.open(self.sample_file) as table:
            if other := find(wanted, table.schema.names, self.name):
                raise KramError(
                    f"{self.name}: {other!r}, with {table.length(other):,} rows, does not go with "
                    f"{self.embedding!r}, with {table.length(self.choice.columns[0]):,}."
                )
            raise missing_column(wanted, table, self.schema.names, self.name, fix)

    def has_id(self, wanted: str) -> bool:
        return bool(self.find(wanted)) or (wanted == FILE_NAME and len(self.files) > 1)

    def id_column(self, wanted: str) -> str | None:
        """The column of ids, or None where they are the files' names."""
        if self.has_id(wanted) and not self.find(wanted):
            return None
        names = f", or write --id {FILE_NAME}=COLUMN to match the files' names"
        fix = f" Leave out --id to match rows by position{names * (len(self.files) > 1)}."
        return self.require(wanted, fix)

    def batches(self, id_column: str | None = None, columns: Sequence[str] = ()) -> Iterator[Batch]:
        """Every row in order, stopping at the first that has no usable vector."""
        key = self.id_column(id_column) if id_column else None
        start = 0
        for file in self.files:
            with self.open(file) as table:
                for part in self.decode(file, table, [*columns, *filter(None, [key])]):
                    if part.first_fault:
                        raise KramError(f"{part.first_fault}. Correct or remove such rows.")
                    ids = as_text(part.columns[key], null="") if key else None
                    if id_column and not key:
                        ids = np.full(len(part.vectors), file_stem(file), object)
                    yield Batch(part.vectors, start, ids, part.columns)
                    start += len(part.vectors)

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """The vectors of these rows, in this order, from one pass."""
        matrix, order = np.empty((len(rows), self.width), np.float32), rows.argsort()
        ascending = rows[order]
        for batch in self.batches():
            span = slice(*ascending.searchsorted([batch.start, batch.start + len(batch.vectors)]))
            matrix[order[span]] = batch.vectors[ascending[span] - batch.start]
        return matrix

    def decode(self, file: File, table: Table, columns: Sequence[str]) -> Iterator[Decoded]:
        """One shard's vectors, with some of its other columns."""
        held = self.choice.columns
        columns = list(dict.fromkeys(columns))
        needed = list(dict.fromkeys([*held, *columns]))
        if not self._check_shard(file, table, needed):
            return
        fields = [table.schema.field(name) for name in held]
        layout = vectors.layout_of(fields)
        assert layout is not None
        if layout is vectors.TEXT and self.choice.layout is vectors.BASE64:
            layout = vectors.BASE64
        size = int(BATCH_BYTES / max(table.row_bytes(needed), 4 * self.width, 192))
        start = 0
        for batch in table.read(needed, size // 512 * 512 or size or 1):
            ragged = layout.decode([batch[name] for name in held], self.width)
            matrix, faults = vectors.to_matrix(ragged, self.width)
            finite = np.isfinite(matrix).all(1)
            faults.append((~finite, _NOT_FINITE))
            bad = np.any([rows for rows, _ in faults], axis=0)
            fault = None
            if bad.any():
                row = int(bad.argmax())
                why = next(why for rows, why in faults if rows[row])
                fault = f"{file}: row {start + row:,} (counting from 0) of {self.embedding!r} {why}"
                if why == vectors.NULL and 0 in (path_of(fields[0]) or ()):
                    fault += ", or a list of several, where each needs a row of its own"
            yield Decoded(matrix, batch.select(columns), bad, fault)
            start += len(batch)

    def _count(self, file: File) -> int:
        with self.open(file) as table:
            return table.length(self.choice.columns[0]) if self.has_vectors(file, table) else 0

    def has_vectors(self, file: File, table: Table) -> bool:
        """False for a shard that is empty even of types."""
        return self._check_shard(file, table, self.choice.columns)

    def _check_shard(self, file: File, table: Table, columns: Sequence[str]) -> bool:
        """Whether a shard has rows to give. One that is unlike the others is refused."""
        names, known, held = table.schema.names, self.schema.names, self.choice.columns
        absent = set(columns).difference(names)
        layout = None if absent else vectors.layout_of([table.schema.field(n) for n in held])
        if layout is None and not any(map(table.length, names)):
            return False  # an empty shard's columns often have no types
        if absent:
            fix = " Every shard needs the same columns; pick the right files with a quoted glob."
            raise no_column(min(absent), names, file, fix)
        kind = table.schema.field(held[0]).type
        shape = vectors.fixed_shape(kind)
        if layout is None or (shape and sorted(shape) != [1] * (len(shape) - 1) + [self.width]):
            raise KramError(
                f"{file}: {self.embedding!r} has the type {kind}, and in {self.sample_file} it has "
                f"vectors of length {self.width}. Shards must agree; pick them with a quoted glob."
            )
        wide = len(held) > 1
        if wide and len(expand(self.embedding, names)) > len(expand(self.embedding, known)):
            raise KramError(
                f"{file} has more {self.embedding!r} columns than {self.sample_file}. "
                "Shards must agree; pick them with a quoted glob."
            )
        if len(columns) > len(held) and not table.tabular:
            odd = [name for name in columns if table.length(name) != table.length(held[0])]
            odd = [name for name in odd if name not in table.in_path]
            if odd:
                raise KramError(f"{file}: {listed(odd)} and the vectors differ in their rows.")
        return True


def file_stem(file: File) -> str:
    return PurePosixPath(file.place.base).stem


def open_source(
    path: str,
    *,
    embedding: str | None = None,
    labels: Collection[str] = (),
    width: int | None = None,
    label_files: Collection[File] = (),
) -> Source:
    """Find the vectors at a path, reading only headers and first rows.

    `labels` are columns that are not the vectors. `width` is the one expected: it settles a
    choice between columns, and lets an input have no rows. `label_files` are not shards, though
    they may lie among them.
    """
    files, passed = data_files(path, label_files)
    name = input_name(files)
    for file in files:
        with open_table(file, Hints()) as table:
            empty = not any(map(table.length, table.schema.names))
            if empty and file is not files[-1]:
                continue
            if empty and width is None:
                raise KramError(f"{name} is empty: it has no rows.")
            choice = choose(file, table, embedding, labels, width)
            if not (choice.width or width):
                raise KramError(
                    f"{file}: {choice.name!r} has no vector: its rows are null or empty, or have a "
                    f"length over the limit of {MAX_WIDTH:,}."
                )
            if width is None and not table.length(choice.columns[0]):
                raise KramError(f"{file}: {choice.name!r} is empty: it has no rows.")
            schema = aligned(table, choice)
            break
    skipped = f"Not read, being empty or unlike the shards in format or name: {listed(passed)}."
    warnings = [skipped] if passed else []
    if width and (left_out := misnamed(choice, schema)):  # elsewhere the loader weighs them
        warnings.append(f"The vectors are {choice.name!r}, without {listed(left_out)}.")
    width, ordered = choice.width or width or 0, not _is_per_id(table, choice)
    return Source(name, tuple(files), choice, width, schema, file, ordered, tuple(warnings))


def _is_per_id(table: Table, choice: Candidate) -> bool:
    """A file may have a matrix beside a group of one dataset for each id."""
    kind = table.schema.field(choice.columns[0]).type
    return table.layout == PER_ID and pa.types.is_list(kind)


def aligned(table: Table, choice: Candidate) -> pa.Schema:
    """The columns that have an entry for each of the vectors."""
    if table.tabular:
        return table.schema
    anchor = choice.columns[0]
    # test/gender is not about train/embedding, even where both splits are as long.
    splits = {group_of(name) for name in table.schema.names if leaf(name) == leaf(anchor)}
    other_splits = tuple(split for split in splits if not anchor.startswith(split))

    per_id = _is_per_id(table, choice)

    def belongs(name: str) -> bool:
        if per_id and group_of(name) != group_of(anchor):
            return False  # datasets have no order for another array to follow
        return table.length(name) == table.length(anchor) and not name.startswith(other_splits)

    fields = [each for each in table.schema if each.name in table.in_path or belongs(each.name)]
    return pa.schema(fields, table.schema.metadata)
