"""An input of one or more sources, as validated float32 rows in batches of bounded size."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_WIDTH
from kram_cli.core.wording import listed
from kram_cli.io import stores, vectors
from kram_cli.io.choice import Candidate, choose, misnamed, missing_column
from kram_cli.io.interfaces import Source, Table
from kram_cli.io.names import expand, find, group_of, leaf, no_column
from kram_cli.io.structs import steps_to

BATCH_BYTES = 12 << 20
_NOT_FINITE = "has a non-finite value: NaN, infinite, missing or not a number"


@dataclass(frozen=True)
class Decoded:
    """A batch before its bad rows are dealt with."""

    vectors: np.ndarray
    columns: pa.RecordBatch
    bad: np.ndarray
    first_fault: str | None
    """The file, the row and the cause."""


@dataclass(frozen=True)
class Input:
    """Sources whose vectors have been found. It can be sent to another process."""

    address: str = field(repr=False)
    sources: tuple[Source, ...]
    choice: Candidate
    width: int
    schema: pa.Schema
    """The columns with one entry per vector, as the first shard with any rows has them."""
    sample: Source
    """That shard."""
    named_rows: bool
    """Each row is a dataset of its own, so that the file gives them no order."""
    warnings: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    """Reasons to think that rows were missed. Each withholds a pass, and stops fit and apply."""
    unread: dict[str, str] = field(default_factory=dict)
    """What else the sample holds, and why each part is not a column."""
    besides: tuple[Source, ...] = ()

    @property
    def name(self) -> str:
        return input_name(self.sources)

    @property
    def embedding(self) -> str:
        return self.choice.name

    @cached_property
    def shard_rows(self) -> tuple[int, ...]:
        return tuple(map(self._count, self.sources))

    @property
    def rows(self) -> int:
        return sum(self.shard_rows)

    @property
    def ordered(self) -> bool:
        if not self.sample.ordered:
            return False
        return not (self.named_rows or 2 < len(self.sources) == self.rows)

    def transposed(self, rows: int) -> str:
        """A sentence, if the vectors are as wide as another table is long."""
        swapped = (
            f" {self.name} is {rows:,} wide: if its rows and columns are swapped, transpose it."
        )
        return swapped if self.width == rows else ""

    def require(self, wanted: str, fix: str = "") -> str:
        """A column's real name, or an error that says what there is."""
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
        if self.sample.relative:
            now = stores.store(self.address).sources(self.address, self.besides)[0]
            late = {each.name for each in now} - {each.name for each in self.sources}
            if late:
                raise KramError(
                    f"{self.name} changed while it was being read: {listed(sorted(late))} came "
                    "late. Run again when it is complete."
                )

    def sha256(self) -> str:
        """Return the SHA-256 of the bytes that were read, or refuse if they have changed."""
        digest = stores.sha256_of(self.sources)
        self.check_unchanged()
        return digest

    def batches(self) -> Iterator[np.ndarray]:
        """Every vector in order, stopping at the first row that has no usable one."""
        for source in self.sources:
            with source.open() as table:
                for part in self.decode(source, table, ()):
                    if part.first_fault:
                        raise KramError(f"{part.first_fault}. Correct or remove such rows.")
                    yield part.vectors

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """The vectors of these rows, in this order, from one pass."""
        matrix, order = np.empty((len(rows), self.width), np.float32), rows.argsort()
        ascending, start = rows[order], 0
        for batch in self.batches():
            span = slice(*ascending.searchsorted([start, start + len(batch)]))
            matrix[order[span]] = batch[ascending[span] - start]
            start += len(batch)
        self.check_unchanged()  # its labels were read in another pass
        return matrix

    def decode(self, source: Source, table: Table, columns: Sequence[str]) -> Iterator[Decoded]:
        """One shard's vectors, with some of its other columns."""
        held = self.choice.columns
        columns = list(dict.fromkeys(columns))
        needed = list(dict.fromkeys([*held, *columns]))
        if not self._check_shard(source, table, needed):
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
                fault = (
                    f"{source}: row {start + row:,} (counting from 0) of {self.embedding!r} {why}"
                )
                if why == vectors.NULL and 0 in steps_to(fields[0]):
                    fault += ", or a list of several, where each needs a row of its own"
            yield Decoded(matrix, batch.select(columns), bad, fault)
            start += len(batch)

    def _count(self, source: Source) -> int:
        with source.open() as table:
            return table.length(self.choice.columns[0]) if self.has_vectors(source, table) else 0

    def has_vectors(self, source: Source, table: Table) -> bool:
        """False for a shard that is empty even of types."""
        return self._check_shard(source, table, self.choice.columns)

    def _check_shard(self, source: Source, table: Table, columns: Sequence[str]) -> bool:
        """Whether a shard has rows to give. One that is unlike the others is refused."""
        names, known, held = table.schema.names, self.schema.names, self.choice.columns
        absent = set(columns).difference(names, (each.name for each in table.hidden))
        layout = None if absent else vectors.layout_of([table.schema.field(n) for n in held])
        if layout is None and table.is_empty:
            return False  # an empty shard's columns often have no types
        if absent:
            fix = " Every shard needs the same columns; pick the right files with a quoted glob."
            raise no_column(min(absent), names, source, fix)
        kind = table.schema.field(held[0]).type
        shape = vectors.fixed_shape(kind)
        if layout is None or (shape and sorted(shape) != [1] * (len(shape) - 1) + [self.width]):
            raise KramError(
                f"{source}: {self.embedding!r} has the type {kind}, and in {self.sample} it has "
                f"vectors of length {self.width}. Shards must agree; pick them with a quoted glob."
            )
        wide = len(held) > 1
        if wide and len(expand(self.embedding, names)) > len(expand(self.embedding, known)):
            raise KramError(
                f"{source} has more {self.embedding!r} columns than {self.sample}. "
                "Shards must agree; pick them with a quoted glob."
            )
        if len(columns) > len(held) and not table.tabular:
            odd = [name for name in columns if table.length(name) != table.length(held[0])]
            odd = [name for name in odd if name not in table.in_path]
            if odd:
                raise KramError(f"{source}: {listed(odd)} and the vectors differ in their rows.")
        return True


def input_name(sources: Sequence[Source]) -> str:
    """What to call some sources in a message: the only one, or their folder."""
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
            if not (choice.width or width):
                raise KramError(
                    f"{source}: {choice.name!r} has no vector: its rows are null or empty, or have "
                    f"a length over the limit of {MAX_WIDTH:,}."
                )
            if width is None and not table.length(choice.columns[0]):
                raise KramError(f"{source}: {choice.name!r} is empty: it has no rows.")
            schema = aligned(table, choice)
            break
    warnings = []
    if skipped:
        warnings.append(
            f"Not read, being empty or unlike the shards in format or name: {listed(skipped)}."
        )
    if width and (left_out := misnamed(choice, schema)):  # elsewhere the loader weighs them
        warnings.append(f"The vectors are {choice.name!r}, without {listed(left_out)}.")
    width, named_rows = choice.width or width or 0, choice.columns[0] in table.unordered
    doubts = tuple(
        f"{name} looks like a shard and was not read. Rename or remove it, or pick the shards "
        "with a quoted glob."
        for name in skipped
        if name.endswith(".bak")
    )
    return Input(
        address,
        tuple(sources),
        choice,
        width,
        schema,
        source,
        named_rows,
        tuple(warnings),
        doubts,
        table.unread,
        tuple(besides),
    )


def aligned(table: Table, choice: Candidate) -> pa.Schema:
    """The columns that have an entry for each of the vectors."""
    if table.tabular:
        return table.schema
    anchor = choice.columns[0]
    # test/gender is not about train/embedding, even where both splits are as long.
    splits = {group_of(name) for name in table.schema.names if leaf(name) == leaf(anchor)}
    other_splits = tuple(split for split in splits if not anchor.startswith(split))

    def belongs(name: str) -> bool:
        if anchor in table.unordered and group_of(name) != group_of(anchor):
            return False  # datasets have no order for another array to follow
        return table.length(name) == table.length(anchor) and not name.startswith(other_splits)

    fields = [each for each in table.schema if each.name in table.in_path or belongs(each.name)]
    return pa.schema(fields, table.schema.metadata)
