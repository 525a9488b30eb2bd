"""A table whose columns are read whole, as labels or as ids."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_COORDINATES
from kram_cli.core.wording import listed
from kram_cli.data.labels import Kind, as_text, read_labels, stack
from kram_cli.io import stores, vectors
from kram_cli.io.inputs import Input, input_name
from kram_cli.io.interfaces import Hints, Source
from kram_cli.io.names import find, no_column

FILE_NAME = "file"
"""Where no column has this name, it is an id that holds the stem of each row's file."""
_BATCH_ROWS = 1 << 14
_MOST_BANDS = 50


@dataclass(frozen=True)
class LabelTable:
    """A file of labels, or the columns beside an input's vectors, in one or more shards."""

    name: str
    sources: tuple[Source, ...]
    schema: pa.Schema
    unread: dict[str, str]
    hints: Hints
    anchor: str
    """The column whose rows the others must have."""
    ordered: bool = True
    """Its rows have an order of their own, and not merely that of their files' names."""

    @staticmethod
    def at(address: str) -> "LabelTable":
        sources = tuple(stores.sources(address))
        hints = Hints(labels=True)
        with sources[0].open(hints) as table:
            first = table.schema.names[0]
            return LabelTable(
                input_name(sources), sources, table.schema, table.unread, hints, first
            )

    @staticmethod
    def of(given: Input) -> "LabelTable":
        anchor = given.choice.columns[0]
        return LabelTable(
            given.name, given.sources, given.schema, given.unread, Hints(), anchor, given.ordered
        )

    def find(self, wanted: str) -> str | None:
        return find(wanted, self.schema.names, self.name)

    @cached_property
    def shard_rows(self) -> list[int]:
        sizes = []
        for source in self.sources:
            with source.open(self.hints) as table:
                sizes.append(table.length(self.anchor) if self.anchor in table.schema.names else 0)
        return sizes

    @property
    def rows(self) -> int:
        return sum(self.shard_rows)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for source, rows in zip(self.sources, self.shard_rows, strict=True):
            with source.open(self.hints) as table:
                if table.is_empty:  # It need not have the columns.
                    continue
                if absent := [n for n in (*columns, self.anchor) if n not in table.schema.names]:
                    fix = " Shards need the same columns; pick the right files with a quoted glob."
                    raise no_column(absent[0], table.schema.names, source, fix)
                stored = [name for name in columns if name not in table.in_path]
                if odd := [name for name in stored if table.length(name) != rows]:
                    raise KramError(f"{source}: {listed([*odd, self.anchor])} differ in length.")
                if stored:
                    yield from table.read(columns, _BATCH_ROWS)
                    continue
                cells = [pa.array([source.partitions[n]] * rows, pa.string()) for n in columns]
                yield pa.record_batch(cells, schema=pa.schema(map(table.schema.field, columns)))

    def labels(
        self, names: Sequence[str], kind: Kind | None, missing: Sequence[str]
    ) -> dict[str, np.ndarray]:
        """Read some columns. Batches of one type are read as one, as all its cells type a text."""
        batches = self.batches(list(dict.fromkeys(names)))
        runs = groupby(batches, key=lambda batch: batch.schema.serialize())
        tables = [pa.Table.from_batches(list(run)) for _, run in runs]
        if not tables:
            raise KramError(f"{self.name} is empty: it has no rows.")
        return {
            n: stack([labels_of(t[n], t.field(n), kind, missing, self.name) for t in tables], n)
            for n in names
        }

    def has_id(self, wanted: str) -> bool:
        return bool(self.find(wanted)) or (wanted == FILE_NAME and len(self.sources) > 1)

    def ids(self, wanted: str) -> pa.Array:
        """Read a column of ids as text, with null where a row has none."""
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


def labels_of(
    cells: pa.Array | pa.ChunkedArray,
    field: pa.Field,
    kind: Kind | None,
    missing: Sequence[str],
    table: str,
) -> np.ndarray:
    """Undo the way in which a file stores a column, and read its labels."""
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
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
