"""A table in one or more shards, whose columns are read whole, as labels or as ids."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_COORDINATES
from kram_cli.core.wording import listed
from kram_cli.data.labels import Kind, as_text, read_labels, stack
from kram_cli.io import stores, vectors
from kram_cli.io.interfaces import Hints, Source, Table
from kram_cli.io.names import find, no_column

FILE_NAME = "file"
"""Where no column has this name, it is an id that holds the stem of each row's file."""
MUST_AGREE = " Shards must agree; pick the right files with a quoted glob."
_BATCH_ROWS = 1 << 14
_MOST_BANDS = 50


@dataclass(frozen=True, kw_only=True)
class LabelTable:
    """A file of labels, or the columns beside an input's vectors. It holds nothing open."""

    address: str = field(repr=False)
    sources: tuple[Source, ...]
    besides: tuple[Source, ...] = ()  # These files of labels may lie among the shards.
    anchor: str  # The other columns must have the rows of this one.
    schema: pa.Schema
    unread: dict[str, str]  # These parts are not columns, each for the reason given.
    hints: Hints = field(default_factory=Hints)

    @staticmethod
    def at(address: str) -> "LabelTable":
        sources = tuple(stores.sources(address))
        hints = Hints(labels=True)
        with sources[0].open(hints) as table:
            return LabelTable(
                address=address,
                sources=sources,
                anchor=table.schema.names[0],
                schema=table.schema,
                unread=table.unread,
                hints=hints,
            )

    @property
    def name(self) -> str:
        """What messages call it: its only source, or the folder of its shards."""
        return self.sources[0].name.removesuffix(self.sources[0].relative).rstrip("/") or "."

    @cached_property
    def shard_rows(self) -> list[int]:
        counts = []
        for source in self.sources:
            with source.open(self.hints) as table:
                counts.append(table.length(self.anchor) if self.has_rows(source, table) else 0)
        return counts

    @property
    def rows(self) -> int:
        return sum(self.shard_rows)

    def has_rows(self, source: Source, table: Table, columns: Sequence[str] = ()) -> bool:
        """Return whether a shard has rows to give. One that lacks some of the cells is refused."""
        if table.is_empty:
            return False  # It need not have the columns.
        if absent := {self.anchor, *columns}.difference(table.schema.names):
            raise no_column(min(absent), table, source, MUST_AGREE)
        for name in set(columns).difference(table.in_path):
            if table.length(name) != table.length(self.anchor):
                raise KramError(f"{source}: {name!r} and {self.anchor!r} differ in length.")
        return True

    def check_unchanged(self) -> None:
        """Refuse a table in which a shard has changed or appeared since it was listed."""
        for source in self.sources:
            source.check_unchanged()
        if self.sources[0].relative:
            present, _ = stores.sources_and_others(self.address, self.besides)
            if late := sorted(set(map(str, present)) - set(map(str, self.sources))):
                raise KramError(f"{listed(late)} came late, and changed the input. Run again.")

    def sha256(self) -> str:
        """Return the SHA-256 of the bytes that were read, or refuse if they have changed."""
        self.check_unchanged()
        return stores.sha256_of(self.sources)

    def find(self, wanted: str) -> str | None:
        return find(wanted, self.schema.names, self.name)

    def read(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for source, rows in zip(self.sources, self.shard_rows, strict=True):
            with source.open(self.hints) as table:
                if not self.has_rows(source, table, columns):
                    continue
                if not set(columns).issubset(table.in_path):
                    yield from table.read(columns, _BATCH_ROWS)
                    continue
                cells = [pa.array([source.partitions[n]] * rows, pa.string()) for n in columns]
                yield pa.record_batch(cells, schema=pa.schema(map(table.schema.field, columns)))

    def labels(
        self, names: Sequence[str], kind: Kind | None, missing: Sequence[str]
    ) -> dict[str, np.ndarray]:
        """Read some columns. Batches of one type are read as one, as all its cells type a text."""
        batches = self.read(list(dict.fromkeys(names)))
        parts = defaultdict(list)
        for _, run in groupby(batches, key=lambda batch: batch.schema.serialize()):
            table = pa.Table.from_batches(list(run))
            for column in table.schema:
                cells = table[column.name].combine_chunks()
                parts[column.name].append(labels_of(cells, column, kind, missing, self.name))
        if not parts:
            raise KramError(f"{self.name} is empty: it has no rows.")
        return {name: stack(parts[name], name) for name in names}

    def has_id(self, wanted: str) -> bool:
        return bool(self.find(wanted)) or (wanted == FILE_NAME and len(self.sources) > 1)

    def ids(self, wanted: str) -> pa.Array:
        """Read a column of ids as text, with null where a row has none."""
        if name := self.find(wanted):
            parts = (pa.array(as_text(b[0]), pa.large_string()) for b in self.read([name]))
            return pa.concat_arrays([pa.array([], pa.large_string()), *parts])
        if not self.has_id(wanted):
            fix = (
                " If the two sides name the id differently, write --id IN_INPUT=IN_OTHER. Without "
                f"--id rows go by position, and --id {FILE_NAME}=COLUMN matches shards' names."
            )
            raise no_column(wanted, self, self.name, fix)
        stems = [re.sub(r".*/|\.[^./]*$", "", source.relative) for source in self.sources]
        return pa.array(np.repeat(np.array(stems, object), self.shard_rows), pa.large_string())


def labels_of(
    cells: pa.Array, field: pa.Field, kind: Kind | None, missing: Sequence[str], table: str
) -> np.ndarray:
    """Undo the way in which a file stores a column, and read its labels."""
    facts = field.metadata or {}
    where = f"{table}: {field.name!r}"
    delimiter = (facts[vectors.UNTYPED].decode() or ",") if vectors.UNTYPED in facts else ""
    layout = vectors.layout_of([field])
    if layout and (layout is not vectors.TEXT or _spells_vectors(cells, kind, delimiter)):
        cells = _matrix(layout.decode([cells], MAX_COORDINATES), where)
    elif pa.types.is_nested(field.type):
        raise KramError(
            f"{where} has the type {field.type}, which is neither one label nor a vector of "
            f"numbers. Name a field of a struct as {field.name}.FIELD, or give it its own column."
        )
    elif vectors.CLASSES in facts and kind in (None, "categorical"):
        names = {str(i): str(name) for i, name in enumerate(json.loads(facts[vectors.CLASSES]))}
        codes = read_labels(cells, "categorical", ["-1", *missing], where)
        cells = [names.get(code, code) for code in codes]
    return read_labels(cells, kind, missing, where, delimiter)


def _spells_vectors(text: pa.Array, kind: Kind | None, delimiter: str) -> bool:
    """Whether text holds vectors. A few pairs, such as the ages "(25, 32)", are classes."""
    if kind == "categorical" or not (kind or delimiter):
        return False
    if not vectors.spells_vectors(text.drop_null()[:64]):
        return False
    cells = text.unique()
    return bool(
        kind or len(cells) > _MOST_BANDS or vectors.TEXT.decode([cells], 2).lengths.max() > 2
    )


def _matrix(ragged: vectors.Ragged, where: str) -> np.ndarray:
    sizes = np.unique(ragged.lengths[ragged.lengths > 0])
    for rows, why in ragged.faults[1:]:  # The first is null rows, which are merely unlabelled.
        if rows.any():
            raise KramError(f"{where} has a row that {why}. Correct it.")
    if len(sizes) > 1 or sizes.max(initial=0) > MAX_COORDINATES:
        raise KramError(
            f"{where} has rows of length {listed(sizes, most=4)}. A vector needs one length, "
            f"and the limit is {MAX_COORDINATES:,}. Turn a list of classes into a 0/1 vector."
        )
    return vectors.to_matrix(ragged, int(sizes.max(initial=1)), np.float64)[0]
