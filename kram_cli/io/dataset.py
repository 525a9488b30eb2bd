"""Vectors with their concepts, in memory: all of an input, or a seeded sample of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from kram_cli.concepts import Concept
from kram_cli.dataset import Dataset
from kram_cli.errors import KramError
from kram_cli.io import doubts, pairing
from kram_cli.io.columns import Column, Columns, mentioned
from kram_cli.io.doubts import Remark
from kram_cli.io.labels import ByFolder, Inline, Join, LabelFile, Wanted
from kram_cli.io.names import counted, listed
from kram_cli.io.provenance import erased_by
from kram_cli.io.readers.table import UNTYPED
from kram_cli.io.sampling import Draws, Reservoir
from kram_cli.io.source import Source, open_source
from kram_cli.io.values import as_codes, blank, has_label, stack
from kram_cli.rowhash import row_hashes

_FALSE_MATCHES = 1e-3
"""The most of a fresh file's rows that a model's record of its training rows wrongly claims."""


def with_remarks(data: Dataset, remarks: Sequence[Remark]) -> Dataset:
    blocking = (each.message for each in remarks if each.blocks_pass)
    return replace(
        data,
        warnings=(*data.warnings, *(each.message for each in remarks)),
        blocking_warnings=(*data.blocking_warnings, *blocking),
    )


@dataclass(frozen=True)
class Request:
    """What to read: the keywords of `load_dataset`."""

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

    @property
    def named(self) -> list[str]:
        """Columns that are labels, and so not the vectors."""
        return list(mentioned([*self.concepts, *self.tasks, *self.by]))


def load_dataset(path: str, **keywords: Any) -> Dataset:
    """Read an input, or past `max_rows` a sample. The keywords are the fields of `Request`."""
    request = Request(**keywords)
    files = [LabelFile.at(each) for each in request.labels]
    shards = [shard for file in files for shard in file.files]
    source = open_source(
        path, embedding=request.embedding, labels=request.named, label_files=shards
    )
    loader = Loader(source, files, request)
    order = pairing.check_order(loader.sides(), request.by_position)
    data = loader.load()
    return with_remarks(data, [*order.remarks, *loader.about_vectors(data, source)])


class Loader:
    """One pass over an input, which brings each row its labels and offers it to the sample."""

    def __init__(self, source: Source, files: list[LabelFile], request: Request) -> None:
        self._source, self._files, self._request = source, files, request
        self._id, their_id = pairing.id_names(request.id_column, request.by_position)
        if self._id:
            source.id_column(self._id)
        names = Columns(source, files)
        self._concepts = [names.resolve(spec) for spec in request.concepts]
        self._tasks = [names.resolve(spec) for spec in request.tasks]
        self._by = [names.resolve(spec, "categorical") for spec in request.by]
        distinct = {(spec.combined, *(c[:2] for c in spec.columns)) for spec in self._concepts}
        if len(distinct) < len(self._concepts):
            raise KramError(
                f"A concept is named twice among {listed(request.concepts)}. Name each once."
            )
        self._group = names.key(request.group) if request.group else None
        self._match = names.key(request.match) if request.match else None
        self._text = names.key(request.text) if request.text else None
        every = [c for spec in (*self._concepts, *self._tasks, *self._by) for c in spec.columns]
        keys = [self._group, self._match, self._text]
        self._columns = list(dict.fromkeys(filter(None, [*keys, *every])))
        self._joins = _joins(source, files, self._columns, request.missing, their_id)

    def sides(self) -> list[pairing.Side]:
        """The input, and the label files that go with it by position."""
        placed = {j.labels.files: j.side for j in self._joins if isinstance(j, pairing.ByPosition)}
        files = [] if self._id else [f for f in self._files if f.files != self._source.files]
        # A file that gives no label may be there for its ids.
        sides = (placed.get(f.files) or pairing.Side.unused(f, self._source.rows) for f in files)
        return [pairing.Side.of(self._source), *filter(None, sides)]

    def _batches(self) -> Iterator[dict[Any, np.ndarray]]:
        needs = [name for join in self._joins for name in join.needs]
        for batch in self._source.batches(self._id or None, needs):
            positions = batch.start + np.arange(len(batch.vectors))
            arrays: dict = {"vectors": batch.vectors, "positions": positions}
            arrays |= {"ids": batch.ids} if self._id else {}
            for join in self._joins:
                arrays |= join.take(batch)
            for key in filter(None, [self._group, self._match]):
                if arrays[key].ndim > 1:
                    raise KramError(
                        f"{key.name!r} holds vectors. --group and --match need one value per row."
                    )
            yield arrays

    def _trained_groups(self) -> dict[Any, set[str]]:
        """The groups and matches that a model trained on, which a sample could not tell."""
        skip, total = self._request.skip, 0
        groups: dict[Any, set[str]] = {key: set() for key in (self._group, self._match) if key}
        if not (skip and groups):
            return {}
        hashes = []
        for arrays in self._batches():
            seen = skip(arrays["vectors"])
            for key, values in groups.items():
                values.update(set(arrays[key][seen].tolist()) - {None})
            hashes.append(row_hashes(arrays["vectors"][seen]))
            total += len(seen)
        # A few false matches, or many copies of one, must not cost a fresh file whole groups.
        expected, found = _FALSE_MATCHES * total, len(np.unique(np.concatenate(hashes)))
        return groups if found > expected + 4 * expected**0.5 else {}

    def load(self, allowed: np.ndarray | None = None) -> Dataset:
        """`allowed` marks the rows of the whole input that may be in the sample."""
        request, specs = self._request, self._concepts
        trained = self._trained_groups()
        sample, draws = Reservoir(request.max_rows), Draws(request.seed, request.whole_groups)
        drawn_with = self._group if request.whole_groups else self._match
        classes = [doubts.ClassCounts(spec.name) for spec in specs]
        labelled, total, offered, skipped = np.zeros(len(specs), np.int64), 0, 0, 0
        for arrays in self._batches():
            total += (rows := len(arrays["vectors"]))
            wanted = ~request.skip(arrays["vectors"]) if request.skip else np.ones(rows, bool)
            for key, values in trained.items():
                wanted &= [value not in values for value in arrays[key].tolist()]
            skipped += rows - int(wanted.sum())
            if allowed is not None:
                wanted &= allowed[arrays["positions"]]
            offered += int(wanted.sum())
            known = np.empty((rows, len(specs)), bool)
            for index, spec in enumerate(specs):
                known[:, index] = np.all([has_label(arrays[c]) for c in spec.columns], axis=0)
                classes[index].add(spec.split(arrays, wanted & known[:, index]))
            labelled += known.sum(0)
            sample.add(arrays, draws.take(rows, arrays.get(drawn_with)), known, wanted)
        for join in self._joins:
            join.finish()
        fair = sample.finish()
        try:
            if fair is None:
                raise KramError("No row is left.")
            data = self._build(sample, fair, classes, offered)
        except KramError as error:
            if skipped <= offered:
                raise
            raise KramError(
                f"The model was trained on {skipped:,} of these {total:,} rows"
                f"{' or on their groups' * bool(trained)}, and its scores on them would say "
                "nothing of new rows. Audit a file that it never saw, or fit again with --holdout."
            ) from error
        counts = {spec.name: int(n) for spec, n in zip(specs, labelled, strict=True)}
        data = replace(data, total_rows=total, labelled_rows=counts, skipped_rows=skipped)
        return replace(data, notes=tuple(self._notes(data, offered)))

    def _build(
        self, sample: Reservoir, fair: np.ndarray, classes: list[doubts.ClassCounts], offered: int
    ) -> Dataset:
        values = {column: stack(sample.pop(column), column.name) for column in self._columns}
        concepts, remarks = [], []
        for spec, own, counts in zip(self._concepts, fair.T, classes, strict=True):
            lost = list(counts.sampled_away(spec.split(values, own), len(fair), offered))
            parts = [values[column].copy() for column in spec.columns]
            for part in parts if len(fair) < offered else ():
                part[~own] = blank(1, part)
            try:
                concepts.append(spec.build(parts))
            except KramError as error:  # such as a concept that is constant in the sample alone
                raise (KramError(lost[0].message) if lost else error) from None
            remarks += [*lost, *doubts.about_concept(concepts[-1], stated=bool(spec.kind))]
        tasks, by = (
            tuple(spec.build([values[column] for column in spec.columns]) for spec in specs)
            for specs in (self._tasks, self._by)
        )
        remarks += [Remark(r.message) for t in tasks for r in doubts.about_concept(t, stated=True)]
        data = Dataset(
            vectors=sample.pop_matrix("vectors"),
            concepts=tuple(concepts),
            tasks=tasks,
            by=by,
            groups=as_codes(values[self._group], alone=True) if self._group else None,
            matches=as_codes(values[self._match]) if self._match else None,
            texts=values[self._text] if self._text else None,
            ids=np.concatenate(sample.pop("ids")) if self._id else None,
            positions=np.concatenate(sample.pop("positions")),
            total_rows=offered,
            embedding=self._source.embedding,
            provenance=tuple(erased_by(self._source.sample_file, self._source.schema)),
            warnings=(*self._source.warnings, *(w for j in self._joins for w in j.warnings)),
        )
        return with_remarks(data, remarks)

    def about_vectors(self, data: Dataset, source: Source) -> Iterator[Remark]:
        """`source` is where the dataset's vectors came from."""
        used = {column.name for column in self._columns} | {self._id}
        yield from doubts.left_out_columns(source, data.vectors, used)
        yield from doubts.packed_bits(data.vectors, source)
        stages = (x for x in (data.vectors, data.original) if x is not None)
        found = (remark for x in stages for remark in doubts.zero_vectors(x, data.concepts))
        yield from islice(found, 1)

    def _notes(self, data: Dataset, offered: int) -> Iterator[str]:
        source, total = self._source, data.total_rows
        yield from (note for join in self._joins for note in join.notes)
        if others := source.choice.set_aside:
            yield (
                f"The vectors are {source.embedding!r}, not {listed(others, 'or')}; "
                "see --embedding."
            )
        for concept in (*data.concepts, *data.tasks):
            unlabelled = total - data.labelled_rows.get(concept.name, total)
            gap = f"; {unlabelled:,} of {total:,} rows have no label and are left out of it"
            yield f"{concept.name!r} is {describe(concept)}{gap if unlabelled else ''}."
        for column in self._columns:
            if column.file is not None and column.name in source.schema.names:
                file = self._files[column.file]
                yield f"{column.name!r} is taken from {file.name}, not from the input's own column."
        if len(data) < offered:
            partly = any(n < total for n in data.labelled_rows.values())
            shares = (f"{c.labelled.sum():,} for {c.name!r}" for c in data.concepts)
            each = f": {', '.join(shares)}" if partly and len(data.concepts) > 1 else ""
            yield (
                f"Sampled {len(data):,} of {offered:,} rows with seed "
                f"{self._request.seed}{', labelled ones first' * partly}{each}."
            )


def _joins(
    source: Source, files: list[LabelFile], columns: list[Column], missing: Sequence[str], key: str
) -> list[Join]:
    """What brings each column's labels to the vectors."""

    def wanted(test: Callable[[Column], bool]) -> Wanted:
        return {column: (column.name, column.kind) for column in columns if test(column)}

    def untyped(column: Column) -> bool:
        return column.file is None and UNTYPED in (source.schema.field(column.name).metadata or {})

    # Whether text from a CSV or a folder's name is numbers shows only in the whole column.
    folders = source.sample_file.partitions
    joins: list[Join] = [
        Inline(source, wanted(lambda c: c.file is None and not untyped(c)), missing),
        ByFolder(source, wanted(lambda c: untyped(c) and c.name in folders), missing),
    ]
    if text := wanted(lambda c: untyped(c) and c.name not in folders):
        joins.append(pairing.ByPosition(source, text, missing, LabelFile.of(source)))
    for index, file in enumerate(files):
        theirs: Wanted = {c: (c.name, c.kind) for c in columns if c.file == index}
        if theirs and key:
            joins.append(pairing.ById(source, theirs, missing, file, key))
        elif theirs:
            joins.append(pairing.ByPosition(source, theirs, missing, file))
    return joins


def describe(concept: Concept) -> str:
    if concept.categorical:
        return f"categorical, with {len(concept.levels):,} classes"
    if concept.kind == "continuous":
        return f"continuous, from {np.nanmin(concept.values):g} to {np.nanmax(concept.values):g}"
    return f"a vector of {counted(len(concept.levels), 'coordinate')}"
