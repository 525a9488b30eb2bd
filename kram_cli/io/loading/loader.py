"""Reads an input with its labels and its original, and hands the columns to `build_dataset`."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.wording import listed
from kram_cli.data.building import Columns, Selection, build_dataset
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.data.labels import as_text
from kram_cli.io import provenance, stores, vectors
from kram_cli.io.inputs import Input, open_input
from kram_cli.io.loading.joining import Join, join_inputs, open_pair
from kram_cli.io.loading.labels import Column, ColumnReader, mentioned
from kram_cli.io.loading.row_order import Order, check_order
from kram_cli.io.loading.tables import LabelTable


@dataclass(frozen=True, kw_only=True)
class Request(Selection):
    """What to read. Most fields are the options of the same name."""

    original: str | None = None
    """The same rows before erasure. Columns may be in either input, as `apply` drops some."""
    embedding: str | None = None
    labels: Sequence[str] = ()
    id_column: str | None = None
    by_position: bool = False
    missing: Sequence[str] = ()
    concepts: Sequence[str] = ()
    default_concepts: Callable[[Sequence[dict[str, Any]]], Sequence[str]] | None = None
    """Where `concepts` is empty, this chooses them from the input's record of its erasure."""
    like: Sequence[Concept] = ()
    """In place of `concepts`, these give the columns, kinds and classes. Columns may be absent."""
    tasks: Sequence[str] = ()
    by: Sequence[str] = ()
    group: str | None = None
    match: str | None = None
    text: str | None = None


def load_dataset(path: str, **keywords: Any) -> Dataset:
    """Read an input, or past `max_rows` a sample. The keywords are the fields of `Request`."""
    return Loader(path, Request(**keywords)).load()


class Loader:
    """Opens an input and the tables that go with it, and pairs their rows."""

    def __init__(self, path: str, request: Request) -> None:
        if request.id_column and request.by_position:
            raise KramError("--id and --by-position cannot go together. Leave out one of them.")
        self._request = request
        self._our_id, _, their_id = (request.id_column or "").partition("=")
        self._their_id = their_id or self._our_id
        self._files = [LabelTable.at(address) for address in request.labels]
        besides = [source for file in self._files for source in file.sources]
        like = [column for concept in request.like for column in concept.columns]
        named = [*mentioned([*request.concepts, *request.tasks, *request.by]), *like]
        self.pairs: Join | None = None
        if request.original:
            self.input, raw = open_pair(path, request.original, request.embedding, named, besides)
            self.pairs = self._join(raw)
        else:
            self.input = open_input(
                path, embedding=request.embedding, labels=named, besides=besides
            )
        next(self.input.batches())  # A header may claim more rows than there are.
        self.provenance = tuple(provenance.history(self.input.sources))
        self._inputs = [self.input, self.pairs.second] if self.pairs else [self.input]
        self._reader = ColumnReader(self.input, self._files, self.pairs)

    def load(self) -> Dataset:
        """Read the label columns whole, and then the vectors of the rows that are chosen."""
        columns = self.columns()
        if self.pairs:
            unpaired = self.pairs.unpaired(self.input, "original")
            columns = replace(columns, doubts=(*columns.doubts, *unpaired))
        data = build_dataset(columns, self._request)
        self._check_label_files()
        return replace(
            data,
            embedding=self.input.embedding,
            provenance=self.provenance,
            notes=(*self.notes(), *data.notes),
        )

    def columns(self) -> Columns:
        """Read every column but the vectors and the text."""
        request = self._request
        reader = self._reader
        specs = request.concepts
        if not specs and request.default_concepts:
            specs = request.default_concepts(self.provenance)
        concepts = [*map(reader.resolve_like, request.like)] or [*map(reader.resolve, specs)]
        spelled = {(each.combined, *(c[:2] for c in each.columns)) for each in concepts}
        if not request.like and len(spelled) < len(concepts):
            raise KramError(f"A concept is named twice among {listed(specs)}.")
        tasks = [reader.resolve(spec) for spec in request.tasks]
        by = [reader.resolve(spec, "categorical") for spec in request.by]
        group, match, text = (
            reader.key(name) if name else None
            for name in (request.group, request.match, request.text)
        )
        ids = reader.ids(self._our_id) if self._our_id else None
        wanted = [column for spec in (*concepts, *tasks, *by) for column in spec.columns]
        wanted += filter(None, [group, match, text if text and text.table else None])
        values = reader.read(wanted, request.missing, ids, self._their_id)
        order = self._order()
        used = {self._our_id, *(column.name for column in wanted)}
        stored = self.input.schema.field(self.input.choice.columns[0]).type
        pairs = self.pairs
        return Columns(
            rows=self.input.rows,
            vectors=self.input.gather,
            batches=self.input.batches,
            floats=pa.types.is_floating(vectors.element_type(stored)),
            concepts=[spec.labels(values) for spec in concepts],
            tasks=[spec.labels(values) for spec in tasks],
            by=[spec.labels(values) for spec in by],
            groups=values[group] if group else None,
            holds_groups=bool(group and group.table == 0),
            matches=values[match] if match else None,
            ids=ids,
            holds_ids=bool(self._our_id and reader.tables[0].has_id(self._our_id)),
            texts=partial(self._texts, text, values) if text else None,
            original=(lambda rows: pairs.second.gather(pairs.partners[rows])) if pairs else None,
            has_original=pairs.partners >= 0 if pairs else True,
            order_confirmed=order.confirmed or bool(pairs and pairs.by_id),
            shuffled_index=order.shuffled_index if self._files and not self._their_id else None,
            doubts=(
                *(doubt for each in self._inputs for doubt in each.doubts),
                *reader.doubts,
                *order.doubts,
                *_left_out_coordinates(self.input, used),
            ),
        )

    def notes(self) -> Iterator[str]:
        """Say where the vectors and the labels were found."""
        yield from self._reader.notes
        for each in self._inputs:
            if others := each.choice.alternatives:
                yield f"{each.name}: the vectors are {each.embedding!r}, not {listed(others)}."
        if self.pairs and self.pairs.by_id:
            yield f"Matched {self.pairs.matched:,} rows of the two inputs by id."

    def digests(self) -> dict[str, str]:
        """Return the SHA-256 of what was read, by name. A file that has changed is refused."""
        found = {each.name: each.sha256() for each in self._inputs}
        found |= {file.name: stores.sha256_of(file.sources) for file in self._files}
        self._check_label_files()
        return found

    def _check_label_files(self) -> None:
        for file in self._files:
            for source in file.sources:
                source.check_unchanged()

    def _join(self, original: Input) -> Join:
        """Pair by id where both inputs have one. Otherwise the id may be for the label files."""
        names = (name for name in (self._our_id, self._their_id) if name)
        their_id = next(filter(LabelTable.of(original).has_id, names), None)
        if their_id and LabelTable.of(self.input).has_id(self._our_id):
            return join_inputs(self.input, original, self._our_id, their_id)
        return join_inputs(self.input, original)

    def _order(self) -> Order:
        """Check the tables that are paired by position. A label file may be there for its ids."""
        own, *others = self._reader.tables
        files = [] if self._their_id else others[: len(self._files)]
        placed = [table for table in files if table.rows == self.input.rows]
        if self.pairs and not self.pairs.by_id:
            placed.append(others[-1])
        return check_order([own, *placed], self._request.by_position)

    def _texts(
        self, text: Column, values: dict[Column, np.ndarray], rows: np.ndarray
    ) -> np.ndarray:
        """Return some rows' text. Of the input's own, only those rows' is kept in memory."""
        if text in values:
            return values[text][rows]
        parts = []
        start = 0
        for batch in self._reader.tables[0].batches([text.name]):
            within = rows[(rows >= start) & (rows < start + len(batch))] - start
            parts.append(as_text(batch[0])[within])
            start += len(batch)
        return np.concatenate(parts)


def _left_out_coordinates(given: Input, used: set[str]) -> Iterator[str]:
    """Where each coordinate is a column, name the columns beside them that look like more."""
    held = given.choice.columns
    if len(held) == 1 or given.choice.named:
        return
    unused = [field for field in given.schema if field.name not in {*used, *held}]
    numeric = [field.name for field in unused if vectors.layout_of([field, field])]
    with given.sample.open() as table:
        heads = table.head([name for name in numeric if name not in table.in_path], 4096)
    scales = np.sqrt(np.square(next(given.batches()), dtype=np.float64).mean(0))
    alike = set(held)
    for name, cells in heads.items():
        values = vectors.WIDE.decode([cells], 1).values.astype(np.float64)
        fractional = np.isfinite(values).all() and (values != np.round(values)).any()
        if fractional and scales.min() / 3 < np.sqrt(np.square(values).mean()) < scales.max() * 5:
            alike.add(name)
    runs = (set(run) for _, run in groupby(given.schema.names, key=alike.__contains__))
    adjoining = next(run for run in runs if held[0] in run)
    stems = {name: re.sub(r"[\W\d_]", "", name).casefold() for name in (held[0], *numeric)}
    namesakes = {name for name in numeric if name.strip("#") and stems[name] == stems[held[0]]}
    if likely := [name for name in numeric if name in adjoining | namesakes]:
        yield (
            f"The vectors are {given.embedding!r}, without the numbers in {listed(likely)} beside "
            f"them. State which columns are the vectors: --embedding "
            f"{','.join([*likely[:3], given.embedding])!r}, or --embedding {given.embedding!r}."
        )
