"""An input of one or more sources, as checked float32 rows in batches of bounded size."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io import stores, vectors
from kram_cli.io.choice import Candidate, choose
from kram_cli.io.interfaces import Source, Table
from kram_cli.io.names import expand, leaf
from kram_cli.io.tables import MUST_AGREE, LabelTable

BATCH_BYTES = 12 << 20
_NOT_FINITE = "has a non-finite value: NaN, infinite, missing or not a number"


class Decoded(NamedTuple):
    """A batch whose bad rows have been found, with the place and the cause of the first."""

    vectors: np.ndarray
    columns: pa.RecordBatch
    bad: np.ndarray
    first_fault: str | None
    shard: str


@dataclass(frozen=True, kw_only=True)
class Input(LabelTable):
    """A table whose vectors have been found. Its `schema` has the columns that go with them."""

    sample: Source  # This is the first shard that has rows.
    choice: Candidate
    width: int
    named_rows: bool  # Each row is an HDF5 dataset of its own.
    doubts: tuple[str, ...]
    """Reasons to think that rows were missed. Each withholds a pass, and stops fit and apply."""

    @property
    def embedding(self) -> str:
        return self.choice.name

    @property
    def vector_column(self) -> str:
        """The name that the vectors have in an output, where they are a single column."""
        return self.anchor if len(self.choice.columns) == 1 else "embedding"

    def batches(self) -> Iterator[np.ndarray]:
        """Yield every vector in order, and stop at the first row that has no usable one."""
        for part in self.decode():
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

    def decode(self, columns: Sequence[str] = ()) -> Iterator[Decoded]:
        """Yield every vector in order, usable or not, with some of the other columns."""
        for source in self.sources:
            with source.open() as table:
                if self.has_rows(source, table, columns):
                    yield from self._decode(source, table, columns)

    def _decode(self, source: Source, table: Table, columns: Sequence[str]) -> Iterator[Decoded]:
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
            yield Decoded(matrix, batch, bad, fault, source.name)
            start += len(batch)

    def has_rows(self, source: Source, table: Table, columns: Sequence[str] = ()) -> bool:
        """Also refuse a shard whose vectors are unlike the sample's."""
        own = self.choice.columns
        if not super().has_rows(source, table, [*own, *columns]):
            return False
        layout = vectors.layout_of([table.schema.field(name) for name in own])
        shape = vectors.fixed_shape(table.schema.field(own[0]).type) or [self.width]
        matches = {len(expand(self.embedding, each.names)) for each in (table.schema, self.schema)}
        is_wider = len(own) > 1 and len(matches) > 1
        if layout is None or is_wider or sorted(shape) != [1] * (len(shape) - 1) + [self.width]:
            raise KramError(
                f"{source}: {self.embedding!r} is not vectors of length {self.width}, as it is in "
                f"{self.sample}.{MUST_AGREE}"
            )
        return True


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
                raise KramError(f"{stores.safe_name(address)} is empty: it has no rows.")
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
        anchor=choice.columns[0],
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
