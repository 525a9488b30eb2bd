"""Reads an input with its labels and its original, and hands them to `build_dataset`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.wording import counted, listed
from kram_cli.data.building import build_dataset, with_people
from kram_cli.data.concepts import parse_spec
from kram_cli.data.dataset import Dataset
from kram_cli.data.doubts import Facts
from kram_cli.data.labels import as_codes, as_text
from kram_cli.io import provenance, vectors
from kram_cli.io.inputs import Input, open_input
from kram_cli.io.loading.labels import ColumnReader, Request
from kram_cli.io.loading.row_order import check_order
from kram_cli.io.tables import LabelTable


def load_dataset(path: str, **keywords: Any) -> Dataset:
    """Read an input, or past `max_rows` a sample. The keywords are the fields of `Request`."""
    return Loader(path, Request(**keywords)).load()


class Loader:
    """Opens an input and the tables that go with it, and pairs their rows."""

    def __init__(self, path: str, request: Request) -> None:
        if request.id_column and request.by_position:
            raise KramError("--id and --by-position cannot go together. Leave out one of them.")
        self._request = request
        self._files = [LabelTable.at(address) for address in request.labels]
        self.inputs = self._open(path)
        self.input = self.inputs[0]
        self.pairs = self.inputs[1] if request.original else None
        next(self.input.batches())  # A header may claim more rows than there are.
        self.provenance = tuple(provenance.history(self.input.sources))
        self._reader = ColumnReader(self.inputs, self._files, request)
        self._own_text = request.text and self.input.find(request.text)

    def load(self) -> Dataset:
        """Read the label columns whole, and then the vectors of the rows that are chosen."""
        whole, facts = self._labels()
        usable = self._reader.partners >= 0
        data = build_dataset(whole, self._request, self.input.batches(), self._read, facts, usable)
        for file in self._files:
            file.check_unchanged()
        return replace(data, embedding=self.input.embedding, provenance=self.provenance)

    def paired(self) -> tuple[Dataset, list[np.ndarray]]:
        """Return the labels of the rows that both inputs have, and each input's pair numbers."""
        whole = self._labels()[0]
        rows = np.flatnonzero(self._reader.partners >= 0)
        ours, theirs = (np.full(each.rows, -1) for each in self.inputs)
        ours[rows] = theirs[self._reader.partners[rows]] = np.arange(len(rows))
        doubts = (*whole.blocking_warnings, *_unpaired(self.inputs[1], len(rows), self.input))
        labels = replace(whole.take(rows), ids=self._ids(rows), blocking_warnings=doubts)
        return labels, [ours, theirs]

    def _labels(self) -> tuple[Dataset, Facts]:
        """Return every row's labels with vectors of width 0, and how the rows were given."""
        request = self._request
        reader = self._reader
        specs = request.concepts or request.default_concepts(self.provenance)
        concepts = tuple(map(reader.concept_like, request.like))
        concepts = concepts or tuple(map(reader.concept, specs))
        if len({(each.columns, bool(each.parts)) for each in concepts}) < len(concepts):
            raise KramError(f"A concept is named twice among {listed(specs)}.")
        whole = Dataset(
            vectors=np.empty((self.input.rows, 0), np.float32),
            concepts=concepts,
            tasks=tuple(map(reader.concept, request.tasks)),
            by=tuple(reader.concept(spec, "categorical") for spec in request.by),
            groups=as_codes(reader.key(request.group)) if request.group else None,
            groups_are_visible=bool(request.group and self.input.find(request.group)),
            matches=as_codes(reader.key(request.match)) if request.match else None,
            texts=reader.key(request.text) if request.text and not self._own_text else None,
        )
        doubts, order = check_order(reader.by_position(), request.by_position)
        doubts = [*reader.doubts, *doubts, *_left_out_coordinates(self.input, reader.used)]
        notes = list(reader.notes)
        for each in self.inputs:
            doubts += each.doubts
            if others := each.choice.alternatives:
                notes.append(f"The vectors are {each.embedding!r}, not {listed(others, 'or')}.")
        doubts += _unpaired(self.input, (reader.partners >= 0).sum(), self.inputs[-1])
        whole = replace(
            whole, notes=(*dict.fromkeys(notes),), blocking_warnings=(*dict.fromkeys(doubts),)
        )
        stored = vectors.element_type(self.input.schema.field(self.input.anchor).type)
        shuffled = order.shuffled if self._files and not request.id_column else None
        facts = Facts(order.order_confirmed or reader.by_id, shuffled, pa.types.is_floating(stored))
        return with_people(whole, reader.ids, visible=reader.holds_ids), facts

    def digests(self) -> dict[str, str]:
        """Return the SHA-256 of what was read, by name. A file that has changed is refused."""
        return {table.name: table.sha256() for table in (*self.inputs, *self._files)}

    def _open(self, path: str) -> list[Input]:
        """`embedding` is `a=b` for a name in each input, or one name that one of two may lack."""
        request = self._request
        specs = [*request.concepts, *request.tasks, *request.by]
        named = [parse_spec(term.strip())[0] for spec in specs for term in (spec, *spec.split("+"))]
        named += [column for concept in request.like for column in concept.columns]
        besides = [source for file in self._files for source in file.sources]
        opened = partial(open_input, labels=[*filter(None, named)], besides=besides)
        if not request.original:
            return [opened(path, embedding=request.embedding)]
        ours, equals, theirs = (request.embedding or "").partition("=")
        attempts = (
            [(ours, theirs)] if equals or not ours else [(ours, ours), (ours, ""), ("", ours)]
        )
        errors = []
        for names in attempts:
            try:
                sides = zip((path, request.original), names, strict=True)
                return [opened(address, embedding=name or None) for address, name in sides]
            except KramError as error:
                errors.append(error)
        raise errors[0]

    def _read(self, rows: np.ndarray) -> dict[str, Any]:
        found = {"ids": self._ids(rows)}
        if name := self._own_text:  # Only these rows' text is kept in memory.
            parts = []
            rest = rows
            for batch in self.input.read([name]):
                parts.append(as_text(batch[0])[rest[(rest >= 0) & (rest < len(batch))]])
                rest = rest - len(batch)
            found["texts"] = np.concatenate(parts)
        if self.pairs:
            found["original"] = self.pairs.gather(self._reader.partners[rows])
        return found | {"vectors": self.input.gather(rows)}

    def _ids(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self._reader.ids is None else as_text(self._reader.ids.take(rows), null="")


def _unpaired(given: Input, paired: int, other: Input) -> Iterator[str]:
    if lost := given.rows - paired:
        yield (
            f"{given.name} has {counted(lost, 'row')} with no original or counterpart in "
            f"{other.name}, which could not be checked. Give two inputs with the same rows."
        )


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
