"""An input of one or more sources, as checked float32 rows in batches of bounded size."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.wording import listed
from kram_cli.io import stores, vectors
from kram_cli.io.choice import Candidate, choose
from kram_cli.io.interfaces import Source, Table
from kram_cli.io.names import expand, find, leaf

BATCH_BYTES = 12 << 20
_NOT_FINITE = "has a non-finite value: NaN, infinite, missing or not a number"
_MUST_AGREE = " Shards must agree; pick the right files with a quoted glob."


class Decoded(NamedTuple):
    """A batch whose bad rows have been found, with the place and the cause of the first."""

    vectors: np.ndarray
    columns: pa.RecordBatch
    bad: np.ndarray
    first_fault: str | None


@dataclass(frozen=True)
class Input:
    """Sources whose vectors have been found. It can be sent to another process."""

    address: str = field(repr=False)
    sources: tuple[Source, ...]
    besides: tuple[Source, ...]  # These files of labels may lie among the shards.
    sample: Source  # This is the first shard that has rows.
    choice: Candidate
    width: int
    schema: pa.Schema  # These columns of the sample have one entry for each vector.
    unread: dict[str, str]  # Its other parts are not columns, each for the reason given.
    named_rows: bool  # Each row is an HDF5 dataset of its own.
    doubts: tuple[str, ...]
    """Reasons to think that rows were missed. Each withholds a pass, and stops fit and apply."""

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
            raise _beside(table, self.choice).no_column(wanted, self.name, fix)

    def check_unchanged(self) -> None:
        """Refuse an input in which a shard has changed or appeared since it was listed."""
        for source in self.sources:
            source.check_unchanged()
        if self.sample.relative:
            present, _ = stores.sources_and_others(self.address, self.besides)
            if late := sorted(set(map(str, present)) - set(map(str, self.sources))):
                raise KramError(f"{listed(late)} came late, and changed the input. Run again.")

    def sha256(self) -> str:
        """Return the SHA-256 of the bytes that were read, or refuse if they have changed."""
        self.check_unchanged()
        return stores.sha256_of(self.sources)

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
        if not self.has_vectors(source, table, columns):
            return
        fields = [table.schema.field(name) for name in self.choice.columns]
        layout = vectors.layout_of(fields, self.choice.layout)
        assert layout is not None
        needed = list(dict.fromkeys([*self.choice.columns, *columns]))
        size = int(BATCH_BYTES / max(table.row_bytes(needed), 4 * self.width, 192))
        start = 0
        for batch in table.read(needed, size // 512 * 512 or size or 1):
            ragged = layout.decode(batch.columns[: len(fields)], self.width)
            matrix, faults = vectors.to_matrix(ragged, self.width)
            faults.append((~np.isfinite(matrix).all(1), _NOT_FINITE))
            bad = np.any([rows for rows, _ in faults], axis=0)
            row = int(bad.argmax())
            place = f"{source}: row {start + row:,} (counting from 0) of {self.embedding!r}"
            fault = next((f"{place} {why}" for rows, why in faults if rows[row]), None)
            yield Decoded(matrix, batch.select(list(dict.fromkeys(columns))), bad, fault)
            start += len(batch)

    def has_vectors(self, source: Source, table: Table, others: Sequence[str] = ()) -> bool:
        """Return whether a shard has rows to give. One that is unlike the sample is refused."""
        own = self.choice.columns
        absent = {*own, *others}.difference(table.schema.names)
        layout = None if absent else vectors.layout_of([table.schema.field(name) for name in own])
        if layout is None and table.is_empty:
            return False  # An empty shard's columns often have no types.
        beside = table if absent or not others else _beside(table, self.choice)
        if absent := absent or set(others).difference(beside.schema.names):
            raise beside.no_column(min(absent), source, _MUST_AGREE)
        shape = vectors.fixed_shape(table.schema.field(own[0]).type) or [self.width]
        matches = {len(expand(self.embedding, each.names)) for each in (table.schema, self.schema)}
        is_wider = len(own) > 1 and len(matches) > 1
        if layout is None or is_wider or sorted(shape) != [1] * (len(shape) - 1) + [self.width]:
            raise KramError(
                f"{source}: {self.embedding!r} is not vectors of length {self.width}, as it is in "
                f"{self.sample}.{_MUST_AGREE}"
            )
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
    """Find the vectors at an address. `labels` are columns that are not the vectors.

    An expected `width` settles a choice between columns, and lets an input have no rows.
    """
    sources, others = stores.sources_and_others(address, besides)
    for sample in sources:
        with sample.open() as table:
            if table.is_empty and sample is not sources[-1]:
                continue
            if table.is_empty and width is None:
                raise KramError(f"{input_name(sources)} is empty: it has no rows.")
            choice = choose(sample, table, embedding, labels, width)
            if not (width or (choice.width and table.length(choice.columns[0]))):
                raise KramError(f"{sample}: {choice.name!r} has no rows that hold a vector.")
            table = _beside(table, choice)
            break
    width = choice.width or width or 0
    doubts = (
        f"{file} may hold more rows, and would not be read with the shards beside it. Move or "
        "convert it, or pick the shards with a quoted glob."
        for file in others
        if stores.is_missed_shard(file, sample, width)
    )
    return Input(
        address=address,
        sources=tuple(sources),
        besides=tuple(besides),
        sample=sample,
        choice=choice,
        width=width,
        schema=table.schema,
        unread=table.unread,
        named_rows=choice.columns[0] in table.unordered,
        doubts=tuple(islice(doubts, 3)),
    )


def _beside(table: Table, choice: Candidate) -> Table:
    """Return the table with only those columns that have an entry for each of the vectors."""
    if table.tabular:
        return table
    anchor = choice.columns[0]
    group = anchor.removesuffix(leaf(anchor))
    # test/gender is not about train/embedding, even where the two splits are equally long.
    splits = {n.removesuffix(leaf(n)) for n in table.schema.names if leaf(n) == leaf(anchor)}
    other_splits = tuple(split for split in splits if not anchor.startswith(split))

    def belongs(name: str) -> bool:
        if anchor in table.unordered and name != group + leaf(name):
            return False  # Datasets have no order for another array to follow.
        return table.length(name) == table.length(anchor) and not name.startswith(other_splits)

    fields = [each for each in table.schema if each.name in table.in_path or belongs(each.name)]
    schema = pa.schema(fields, table.schema.metadata)
    why = f"does not go with {choice.name!r}: it has other rows."
    unread = {name: why for name in table.schema.names if name not in schema.names}
    return replace(table, schema=schema, unread=table.unread | unread)
