"""An input of one or more sources, as checked float32 rows in batches of bounded size."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_WIDTH
from kram_cli.core.wording import listed
from kram_cli.io import stores, vectors
from kram_cli.io.choice import Candidate, choose, missing_column
from kram_cli.io.files.shards import missed_shards
from kram_cli.io.interfaces import Source, Table
from kram_cli.io.names import expand, find, group_of, leaf
from kram_cli.io.structs import is_inner

BATCH_BYTES = 12 << 20
_NOT_FINITE = "has a non-finite value: NaN, infinite, missing or not a number"
_MUST_AGREE = " Shards must agree; pick the right files with a quoted glob."


class Decoded(NamedTuple):
    """A batch whose bad rows have been found, and have not yet been dealt with."""

    vectors: np.ndarray
    columns: pa.RecordBatch
    bad: np.ndarray
    first_fault: str | None
    """The file, the row and the cause of the first bad row."""


@dataclass(frozen=True)
class Input:
    """Sources whose vectors have been found. It can be sent to another process."""

    address: str = field(repr=False)
    sources: tuple[Source, ...]
    choice: Candidate
    width: int
    sample: Source
    """The first shard that has rows."""
    schema: pa.Schema
    """The sample's columns that have one entry for each vector."""
    unread: dict[str, str]
    """The other things in the sample, each with the reason that it is not a column."""
    named_rows: bool
    """Whether each row is an HDF5 dataset of its own, so that the file gives them no order."""
    doubts: tuple[str, ...]
    """Reasons to think that rows were missed. Each withholds a pass, and stops fit and apply."""
    besides: tuple[Source, ...]
    """Files of labels, which are not shards though they may lie among them."""

    @property
    def name(self) -> str:
        return input_name(self.sources)

    @property
    def embedding(self) -> str:
        return self.choice.name

    @cached_property
    def shard_rows(self) -> tuple[int, ...]:
        counts = []
        for source in self.sources:
            with source.open() as table:
                has_rows = self.has_vectors(source, table)
                counts.append(table.length(self.choice.columns[0]) if has_rows else 0)
        return tuple(counts)

    @property
    def rows(self) -> int:
        return sum(self.shard_rows)

    @property
    def ordered(self) -> bool:
        """Whether the rows have an order, which a dataset or a file for each row does not give."""
        return self.sample.ordered and not (self.named_rows or 2 < len(self.sources) == self.rows)

    def transposed(self, rows: int) -> str:
        """Return a hint to transpose, if the vectors are as wide as another table is long."""
        hint = f" {self.name} is {rows:,} wide: if its rows and columns are swapped, transpose it."
        return hint if self.width == rows else ""

    def require(self, wanted: str, fix: str = "") -> str:
        """Return a column's real name, or raise an error that says what there is."""
        if name := find(wanted, self.schema.names, self.name):
            return name
        with self.sample.open() as table:
            if other := find(wanted, table.schema.names, self.name):
                raise KramError(
                    f"{self.name}: {other!r}, with {table.length(other):,} rows, does not go with "
                    f"{self.embedding!r}, with {table.length(self.choice.columns[0]):,}."
                )
            raise missing_column(wanted, table, self.schema.names, self.name, fix)

    def check_unchanged(self) -> None:
        """Refuse an input in which a shard has changed or appeared since it was listed."""
        for source in self.sources:
            source.check_unchanged()
        if not self.sample.relative:
            return
        present = {each.name for each in stores.sources(self.address, self.besides)}
        if late := sorted(present - {each.name for each in self.sources}):
            raise KramError(
                f"{self.name} changed while it was being read: {listed(late)} came late. "
                "Run again when it is complete."
            )

    def sha256(self) -> str:
        """Return the SHA-256 of the bytes that were read, or refuse if they have changed."""
        digest = stores.sha256_of(self.sources)
        self.check_unchanged()
        return digest

    def batches(self) -> Iterator[np.ndarray]:
        """Yield every vector in order, and stop at the first row that has no usable one."""
        for source in self.sources:
            with source.open() as table:
                for part in self.decode(source, table, ()):
                    if part.first_fault:
                        raise KramError(f"{part.first_fault}. Correct or remove such rows.")
                    yield part.vectors

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """Return the vectors of these rows, in this order, from one pass over the input."""
        matrix = np.empty((len(rows), self.width), np.float32)
        order = rows.argsort()
        ascending = rows[order]
        start = 0
        for batch in self.batches():
            span = slice(*ascending.searchsorted([start, start + len(batch)]))
            matrix[order[span]] = batch[ascending[span] - start]
            start += len(batch)
        self.check_unchanged()  # The labels were read in another pass.
        return matrix

    def decode(self, source: Source, table: Table, columns: Sequence[str]) -> Iterator[Decoded]:
        """Yield one shard's vectors, with some of its other columns."""
        columns = list(dict.fromkeys(columns))
        if not self.has_vectors(source, table, columns):
            return
        fields = [table.schema.field(name) for name in self.choice.columns]
        layout = vectors.layout_of(fields)
        assert layout is not None
        if layout == vectors.TEXT and self.choice.layout == vectors.BASE64:
            layout = vectors.BASE64
        needed = list(dict.fromkeys([*self.choice.columns, *columns]))
        size = int(BATCH_BYTES / max(table.row_bytes(needed), 4 * self.width, 192))
        start = 0
        for batch in table.read(needed, size // 512 * 512 or size or 1):
            ragged = layout.decode([batch[each.name] for each in fields], self.width)
            matrix, faults = vectors.to_matrix(ragged, self.width)
            faults.append((~np.isfinite(matrix).all(1), _NOT_FINITE))
            bad = np.any([rows for rows, _ in faults], axis=0)
            fault = None
            if bad.any():
                row = int(bad.argmax())
                why = next(why for rows, why in faults if rows[row])
                if why == vectors.NULL and is_inner(fields[0]):
                    why += ", or a list of several, where each needs a row of its own"
                place = f"row {start + row:,} (counting from 0) of {self.embedding!r}"
                fault = f"{source}: {place} {why}"
            yield Decoded(matrix, batch.select(columns), bad, fault)
            start += len(batch)

    def has_vectors(self, source: Source, table: Table, others: Sequence[str] = ()) -> bool:
        """Return whether a shard has rows to give. One that is unlike the sample is refused."""
        names = table.schema.names
        own = self.choice.columns
        absent = {*own, *others}.difference(names)
        layout = None if absent else vectors.layout_of([table.schema.field(name) for name in own])
        if layout is None and table.is_empty:
            return False  # An empty shard's columns often have no types.
        if absent:
            raise missing_column(min(absent), table, names, source, _MUST_AGREE)
        kind = table.schema.field(own[0]).type
        shape = vectors.fixed_shape(kind)
        if layout is None or (shape and sorted(shape) != [1] * (len(shape) - 1) + [self.width]):
            raise KramError(
                f"{source}: {self.embedding!r} has the type {kind}, and in {self.sample} it has "
                f"vectors of length {self.width}.{_MUST_AGREE}"
            )
        expected = len(expand(self.embedding, self.schema.names))
        if len(own) > 1 and len(expand(self.embedding, names)) > expected:
            raise KramError(
                f"{source} has more {self.embedding!r} columns than {self.sample}.{_MUST_AGREE}"
            )
        stored = [] if table.tabular else [name for name in others if name not in table.in_path]
        if uneven := [name for name in stored if table.length(name) != table.length(own[0])]:
            raise KramError(f"{source}: {listed(uneven)} and the vectors differ in their rows.")
        return True


def input_name(sources: Sequence[Source]) -> str:
    """Return what to call some sources in a message: the only one, or their folder."""
    return sources[0].name.removesuffix(sources[0].relative).rstrip("/") or "."


def open_input(
    address: str,
    *,
    embedding: str | None = None,
    labels: Collection[str] = (),
    width: int | None = None,
    besides: Sequence[Source] = (),
) -> Input:
    """Find the vectors at an address, reading only headers and first rows.

    `labels` are columns that are not the vectors. `width` is the one expected: it settles a
    choice between columns, and lets an input have no rows. `besides` are not shards, though
    they may lie among them.
    """
    sources, skipped = stores.store(address).sources(address, besides)
    for source in sources:
        with source.open() as table:
            if table.is_empty and source is not sources[-1]:
                continue
            if table.is_empty and width is None:
                raise KramError(f"{input_name(sources)} is empty: it has no rows.")
            choice = choose(source, table, embedding, labels, width)
            if width is None and not table.length(choice.columns[0]):
                raise KramError(f"{source}: {choice.name!r} is empty: it has no rows.")
            schema = _columns_beside(table, choice.columns[0])
            break
    width = choice.width or width
    if not width:
        raise KramError(
            f"{source}: {choice.name!r} has no vector: its rows are null or empty, or have "
            f"a length over the limit of {MAX_WIDTH:,}."
        )
    return Input(
        address=address,
        sources=tuple(sources),
        choice=choice,
        width=width,
        sample=source,
        schema=schema,
        unread=table.unread,
        named_rows=choice.columns[0] in table.unordered,
        doubts=missed_shards(skipped, sources, width),
        besides=tuple(besides),
    )


def _columns_beside(table: Table, anchor: str) -> pa.Schema:
    """Return the columns that have an entry for each row of the column `anchor`."""
    if table.tabular:
        return table.schema
    # test/gender is not about train/embedding, even where the two splits are equally long.
    splits = {group_of(name) for name in table.schema.names if leaf(name) == leaf(anchor)}
    other_splits = tuple(split for split in splits if not anchor.startswith(split))

    def belongs(name: str) -> bool:
        if anchor in table.unordered and group_of(name) != group_of(anchor):
            return False  # Datasets have no order for another array to follow.
        return table.length(name) == table.length(anchor) and not name.startswith(other_splits)

    fields = [each for each in table.schema if each.name in table.in_path or belongs(each.name)]
    return pa.schema(fields, table.schema.metadata)
