"""A `Dataset` from an input and its labels: all of it, or a seeded sample."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.core.rowhash import row_hashes
from kram_cli.core.wording import counted, listed
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.data.splits import factorize
from kram_cli.io.inputs import open_input
from kram_cli.io.loading import joining, sampling, warnings
from kram_cli.io.loading.labels import Columns, LabelTable, Spec, mentioned
from kram_cli.io.loading.row_order import INSIST, check_order
from kram_cli.io.loading.warnings import InputWarning
from kram_cli.io.provenance import erased_by
from kram_cli.io.values import as_codes, as_text, blank, has_label

_FALSE_MATCHES = 1e-3
"""The most of a fresh file's rows that a model's record of its training rows wrongly claims."""


@dataclass(frozen=True)
class Request:
    """What to read: the keywords of `load_dataset`."""

    original: str | None = None
    """The same rows before erasure. Columns may be in either input, as `apply` drops some."""
    embedding: str | None = None
    labels: Sequence[str] = ()
    id_column: str | None = None
    by_position: bool = False
    """Pair rows by position, whatever their columns say of their order."""
    missing: Sequence[str] = ()
    concepts: Sequence[str] = ()
    tasks: Sequence[str] = ()
    by: Sequence[str] = ()
    group: str | None = None
    whole_groups: bool = False
    """Sample groups and not rows, for an attacker who pools them."""
    match: str | None = None
    text: str | None = None
    skip: Callable[[np.ndarray], np.ndarray] | None = None
    """Given vectors, True for those that a model trained on. They are left out of the sample."""
    max_rows: int | None = None
    seed: int = 0


def load_dataset(path: str, **keywords: Any) -> Dataset:
    """Read an input, or past `max_rows` a sample. The keywords are the fields of `Request`."""
    return Loader(path, Request(**keywords)).load()


class Loader:
    """Reads the label columns whole, chooses the rows, and then reads those rows' vectors."""

    def __init__(self, path: str, request: Request) -> None:
        self._request, self._warnings = request, list[InputWarning]()
        files = [LabelTable.at(each) for each in request.labels]
        besides = [source for file in files for source in file.sources]
        named = list(mentioned([*request.concepts, *request.tasks, *request.by]))
        ours, theirs = joining.id_names(request.id_column, request.by_position)
        self._pairs = None
        if request.original:
            both = joining.open_pair(path, request.original, request.embedding, named, besides)
            self.input, tables = both[0], [*map(LabelTable.of, both)]
            key = next((name for name in (ours, theirs) if name and tables[1].has_id(name)), None)
            key = f"{ours}={key}" if key and tables[0].has_id(ours) else None
            self._pairs = joining.join_inputs(*both, key, by_position=not key)
        else:
            self.input = open_input(
                path, embedding=request.embedding, labels=named, besides=besides
            )
        next(self.input.batches())  # a header may claim more rows than there are
        self._files = files

    def _read_columns(self) -> None:
        request, files = self._request, self._files
        ours, theirs = joining.id_names(request.id_column, request.by_position)
        self._columns = columns = Columns(self.input, files, request.missing)
        if self._pairs:
            columns.add_input(self._pairs.second, self._pairs.partners)
        self._concepts = [columns.resolve(spec) for spec in request.concepts]
        self._tasks = [columns.resolve(spec) for spec in request.tasks]
        self._by = [columns.resolve(spec, "categorical") for spec in request.by]
        distinct = {(spec.combined, *(c[:2] for c in spec.columns)) for spec in self._concepts}
        if len(distinct) < len(self._concepts):
            raise KramError(f"A concept is named twice among {listed(request.concepts)}.")
        keys = {"group": request.group, "match": request.match}
        self._keys = {role: columns.key(name) for role, name in keys.items() if name}
        self._text = columns.key(request.text) if request.text else None
        self.ids, self._their_id = columns.ids(ours) if ours else None, theirs
        wanted = [c for spec in (*self._concepts, *self._tasks, *self._by) for c in spec.columns]
        if self._text and self._text.table:
            wanted.append(self._text)
        self._values = columns.read([*self._keys.values(), *wanted], self.ids, theirs)
        self._order_confirmed = request.by_position or self._check_order(len(files))

    def _check_order(self, files: int) -> bool:
        """Among the tables that are paired by position. A label file may be there for its ids."""
        own, *others = self._columns.tables
        placed = [] if self._their_id else others[:files]
        placed = [t for t in placed if t.name != own.name and sum(t.shard_rows) == self.input.rows]
        inputs = [self.input]
        if self._pairs and self._pairs.ids is None:
            placed, inputs = [*placed, others[-1]], [*inputs, self._pairs.second]
        found, confirmed = check_order([own, *placed], [i.name for i in inputs if not i.ordered])
        self._warnings += [*found, *(self._pairs.warnings if self._pairs else ())]
        return confirmed or bool(self._pairs and self._pairs.ids is not None)

    def own_column(self, wanted: str) -> str | None:
        """Its real name, if the input itself has it."""
        return LabelTable.of(self.input).find(wanted)

    def labels(self) -> Dataset:
        """Every row, with vectors of width 0."""
        self._request = replace(self._request, max_rows=None)
        return self.load(with_vectors=False)

    def load(self, with_vectors: bool = True) -> Dataset:
        request, given = self._request, self.input
        self._read_columns()
        codes = {
            role: as_codes(self._values[key], role == "group") for role, key in self._keys.items()
        }
        trained = self._trained_rows(list(codes.values()))
        offered = np.flatnonzero(~trained & (self._pairs.partners >= 0 if self._pairs else True))
        labelled = np.empty((given.rows, len(self._concepts)), bool)
        for index, spec in enumerate(self._concepts):
            labelled[:, index] = np.all([has_label(self._values[c]) for c in spec.columns], axis=0)
        together = codes.get("group" if request.whole_groups else "match")
        draws = sampling.draws(given.rows, request.seed, together, request.whole_groups)
        chosen, fair = sampling.sample(
            labelled[offered], draws[offered], request.max_rows or given.rows
        )
        rows = offered[chosen]
        try:
            if not len(rows):
                raise KramError("No row is left.")
            concepts = [
                self._concept(s, offered, rows, own)
                for s, own in zip(self._concepts, fair.T, strict=True)
            ]
        except KramError as error:
            if trained.sum() <= len(offered):
                raise
            raise KramError(
                f"The model was trained on {trained.sum():,} of these {given.rows:,} rows"
                f"{' or on their groups' if codes else ''}, and its scores on them would say "
                "nothing of new rows. Audit a file that it never saw, or fit again with --holdout."
            ) from error
        data = Dataset(
            vectors=given.gather(rows) if with_vectors else np.empty((len(rows), 0), "f4"),
            concepts=tuple(concepts),
            tasks=tuple(self._build(spec, rows) for spec in self._tasks),
            by=tuple(self._build(spec, rows) for spec in self._by),
            groups=factorize(codes["group"][rows]) if "group" in codes else None,
            matches=codes["match"][rows] if "match" in codes else None,
            original=self._pairs.second.gather(self._pairs.partners[rows]) if self._pairs else None,
            texts=self._texts(rows) if self._text else None,
            ids=None if self.ids is None else as_text(self.ids.take(rows), null=""),
            positions=rows,
            total_rows=given.rows,
            labelled_rows={
                s.name: int(n) for s, n in zip(self._concepts, labelled.sum(0), strict=True)
            },
            skipped_rows=int(trained.sum()),
            embedding=given.embedding,
            provenance=tuple(erased_by(given.sample, given.schema)),
        )
        found = [*self._warnings, *(self._about(data) if with_vectors else ())]
        return replace(
            data,
            notes=tuple(self._notes(data, len(offered))),
            warnings=(*given.warnings, *self._columns.warnings, *(each.message for each in found)),
            blocking_warnings=tuple(each.message for each in found if each.blocks_pass),
        )

    def _trained_rows(self, codes: list[np.ndarray]) -> np.ndarray:
        """(rows,) True for a model's training rows, and the rest of their groups and matches."""
        if not (skip := self._request.skip):
            return np.zeros(self.input.rows, bool)
        seen, hashes = [], []
        for vectors in self.input.batches():
            seen.append(skip(vectors))
            hashes.append(row_hashes(vectors[seen[-1]]))
        trained, expected = np.concatenate(seen), _FALSE_MATCHES * self.input.rows
        # A few false matches, or many copies of one, must not cost a fresh file whole groups.
        if len(np.unique(np.concatenate(hashes))) <= expected + 4 * expected**0.5:
            return trained
        return np.any([trained, *(np.isin(c, c[trained]) & (c >= 0) for c in codes)], axis=0)

    def _build(self, spec: Spec, rows: np.ndarray) -> Concept:
        return spec.build([self._values[column][rows] for column in spec.columns])

    def _concept(
        self, spec: Spec, offered: np.ndarray, rows: np.ndarray, own: np.ndarray
    ) -> Concept:
        """Labelled only on the rows of its own sample."""
        parts, lost = [self._values[column][rows] for column in spec.columns], []
        if len(rows) < len(offered):
            for part in parts:
                part[~own] = blank(1, part)
            whole = [self._values[column][offered] for column in spec.columns]
            lost = list(warnings.sampled_away(spec.name, whole, parts, spec.combined))
        try:
            concept = spec.build(parts)
        except KramError as error:  # such as a concept that is constant in the sample alone
            raise (KramError(lost[0].message) if lost else error) from None
        self._warnings += [*lost, *warnings.about_concept(concept, stated=bool(spec.kind))]
        return concept

    def _texts(self, rows: np.ndarray) -> np.ndarray:
        """The input's own are read for these rows alone."""
        assert self._text
        if self._text.table:
            return self._values[self._text][rows]
        parts, start = [], 0
        for batch in self._columns.tables[0].batches([self._text.name]):
            own = rows[slice(*rows.searchsorted([start, start + len(batch)]))] - start
            parts.append(as_text(batch[0])[own])
            start += len(batch)
        return np.concatenate(parts)

    def _about(self, data: Dataset) -> Iterator[InputWarning]:
        for task in data.tasks:
            yield from (InputWarning(w.message) for w in warnings.about_concept(task, stated=True))
        used = {column.name for column in self._values} | {
            *(self._request.id_column or "").split("=")
        }
        yield from warnings.left_out_columns(self.input, data.vectors, used)
        yield from warnings.packed_bits(data.vectors, self.input)
        yield from warnings.zero_vectors(data.vectors if data.original is None else data.original)
        if not self._pairs or data.original is None:
            return
        given, raw = self.input.name, self._pairs.second
        yield from map(InputWarning, raw.warnings)
        if lost := self.input.rows - self._pairs.matched:
            yield InputWarning(f"{lost:,} rows of {given} have no original: not audited.")
        if not self._order_confirmed and warnings.unrelated(data.vectors, data.original):
            yield InputWarning(
                f"Rows that are alike in {raw.name} are not alike in {given}, so the two are "
                f"probably in another order. Match them with --id COLUMN. {INSIST}",
                blocks_pass=not data.concepts or any(column.table for column in self._values),
            )

    def _notes(self, data: Dataset, offered: int) -> Iterator[str]:
        given, total = self.input, data.total_rows
        yield from self._columns.notes
        if others := given.choice.alternatives:
            passed_over = listed(others, "or")
            yield f"The vectors are {given.embedding!r}, not {passed_over}; see --embedding."
        for concept in (*data.concepts, *data.tasks):
            unlabelled = total - data.labelled_rows.get(concept.name, total)
            gap = f"; {unlabelled:,} of {total:,} rows have no label"
            yield f"{concept.name!r} is {describe(concept)}{gap if unlabelled else ''}."
        for column in filter(self._columns.is_in_file, self._values):
            if column.name in given.schema.names:
                file = self._columns.tables[column.table].name
                yield f"{column.name!r} is taken from {file}, not from the input's own column."
        if self._pairs and self._pairs.ids is not None:
            yield f"Matched {self._pairs.matched:,} rows to the original by id."
        if len(data) < offered:
            note = f"Sampled {len(data):,} of {offered:,} rows with seed {self._request.seed}"
            if any(count < total for count in data.labelled_rows.values()):
                shares = (f"{c.labelled.sum():,} for {c.name!r}" for c in data.concepts)
                note += f", labelled ones first: {', '.join(shares)}"
            yield f"{note}."


def describe(concept: Concept) -> str:
    if concept.categorical:
        return f"categorical, with {len(concept.levels):,} classes"
    if concept.kind == "continuous":
        return f"continuous, from {np.nanmin(concept.values):g} to {np.nanmax(concept.values):g}"
    return f"a vector of {counted(len(concept.levels), 'coordinate')}"
