"""Vectors with their concepts, in memory: all of an input, or a seeded sample of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kram_cli.concepts import Concept, Kind, make_concept, parse_spec
from kram_cli.errors import KramError
from kram_cli.io.labels import ByFolder, Inline, Join, LabelFile, Wanted
from kram_cli.io.names import counted, expand, find, listed, no_column
from kram_cli.io.pairing import ById, ByPosition
from kram_cli.io.readers.table import UNTYPED
from kram_cli.io.reservoir import Reservoir
from kram_cli.io.source import Source, open_source
from kram_cli.io.values import MAYBE_MISSING, has_label, stack


@dataclass(frozen=True, eq=False)
class Dataset:
    vectors: np.ndarray
    """(n, d) finite, C-contiguous float32."""
    concepts: tuple[Concept, ...]
    tasks: tuple[Concept, ...]
    groups: np.ndarray | None
    """(n,) int64 codes. A row without a group has a code of its own."""
    ids: np.ndarray | None
    """(n,) str; empty where a row has none."""
    positions: np.ndarray
    """(n,) int64, ascending: each row's index in the whole input."""
    total_rows: int
    labelled_rows: dict[str, int]
    """For each concept, over the whole input."""
    embedding: str
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    original: np.ndarray | None = None
    """The same rows before erasure, at any width."""

    def take(self, rows: np.ndarray) -> Dataset:
        """Some of the rows. The counts over the whole input stay."""
        held: dict = {name: v[rows] for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        for name in ("concepts", "tasks"):
            held[name] = tuple(concept.take(rows) for concept in getattr(self, name))
        return replace(self, **held)


class _Column(NamedTuple):
    """A column and how it is to be read."""

    file: int | None
    """An index into the label files, or None for the input itself."""
    name: str
    kind: Kind | None


class _Spec(NamedTuple):
    name: str
    kind: Kind | None
    columns: tuple[_Column, ...]


def load_dataset(
    path: str,
    *,
    embedding: str | None = None,
    labels: Sequence[str] = (),
    id_column: str | None = None,
    missing: Sequence[str] = (),
    concepts: Sequence[str] = (),
    tasks: Sequence[str] = (),
    group: str | None = None,
    max_rows: int | None = None,
    seed: int = 0,
) -> Dataset:
    """Read an input in one pass. Past `max_rows`, keep a sample that favours labelled rows."""
    named = [parse_spec(spec)[0] for spec in (*concepts, *tasks)]
    files = [LabelFile.at(each) for each in labels]
    shards = [shard for file in files for shard in file.files]
    source = open_source(path, embedding=embedding, labels=named, label_files=shards)
    our_id, _, their_id = (id_column or "").partition("=")
    if our_id:
        source.require(our_id, " Leave out --id to match rows by position.")
    concept_specs = [_resolve(spec, source, files) for spec in concepts]
    task_specs = [_resolve(spec, source, files) for spec in tasks]
    if len({tuple(c[:2] for c in spec.columns) for spec in concept_specs}) < len(concept_specs):
        raise KramError(f"A concept is named twice among {listed(concepts)}. Name each once.")
    # The input's own column has a group for every row, and a label file only for those it lists.
    holders = [] if group and source.find(group) else files
    grouping = [_locate(group, "categorical", source, holders)] if group else []
    every = [*grouping, *(column for spec in concept_specs + task_specs for column in spec.columns)]
    columns = list(dict.fromkeys(every))
    joins = _joins(source, files, columns, missing, their_id or our_id)

    sample = Reservoir(max_rows, seed)
    labelled = dict.fromkeys((spec.name for spec in concept_specs), 0)
    total = 0
    for batch in source.batches(our_id or None, [name for join in joins for name in join.needs]):
        total += (rows := len(batch.vectors))
        arrays: dict = {"vectors": batch.vectors, "positions": batch.start + np.arange(rows)}
        arrays |= {"ids": batch.ids} if our_id else {}
        for join in joins:
            arrays |= join.take(batch)
        gaps = np.zeros(rows)
        for spec in concept_specs:
            known = np.all([has_label(arrays[column]) for column in spec.columns], axis=0)
            labelled[spec.name] += int(known.sum())
            gaps += ~known
        sample.add(arrays, gaps)
    for join in joins:
        join.finish()

    values = {column: stack(sample.pop(column), column.name) for column in columns}
    built = [_build(spec, values) for spec in concept_specs + task_specs]
    positions = np.concatenate(sample.pop("positions"))
    notes = [note for join in joins for note in join.notes]
    if others := source.choice.set_aside:
        notes.append(
            f"The vectors are {source.embedding!r}, not {listed(others, 'or')}; see --embedding."
        )
    notes += [_note(each, total - labelled.get(each.name, total), total) for each in built]
    notes += [
        f"{column.name!r} is taken from {files[column.file].name}, not from the input's own column."
        for column in columns
        if column.file is not None and column.name in source.schema.names
    ]
    if len(positions) < total:
        first = ", labelled ones first" if any(n < total for n in labelled.values()) else ""
        notes.append(f"Sampled {len(positions):,} of {total:,} rows with seed {seed}{first}.")
    return Dataset(
        vectors=sample.pop_matrix("vectors"),
        concepts=tuple(built[: len(concepts)]),
        tasks=tuple(built[len(concepts) :]),
        groups=_group_codes(values[grouping[0]], grouping[0].name) if grouping else None,
        ids=np.concatenate(sample.pop("ids")) if our_id else None,
        positions=positions,
        total_rows=total,
        labelled_rows=labelled,
        embedding=source.embedding,
        notes=tuple(notes),
        warnings=(
            *source.warnings,
            *(warning for join in joins for warning in join.warnings),
            *(doubt for each in built for doubt in _doubts(each)),
        ),
    )


def _names(source: Source, files: list[LabelFile]) -> list[str]:
    schemas = [*(file.schema for file in files), source.schema]
    return list(dict.fromkeys(name for schema in schemas for name in schema.names))


def _resolve(spec: str, source: Source, files: list[LabelFile]) -> _Spec:
    name, kind = parse_spec(spec)
    parts = expand(name, _names(source, files))
    each_kind = "vector" if len(parts) > 1 else kind
    return _Spec(name, kind, tuple(_locate(part, each_kind, source, files) for part in parts))


def _locate(wanted: str, kind: Kind | None, source: Source, files: list[LabelFile]) -> _Column:
    """Label files come first: whoever names one wants what is in it."""
    found = [(index, name) for index, file in enumerate(files) if (name := file.find(wanted))]
    if len(found) > 1:
        raise KramError(
            f"{wanted!r} is in both {files[found[0][0]].name} and {files[found[1][0]].name}. "
            "Keep one; if they are shards, give their folder or a quoted glob as one --labels."
        )
    if found:
        return _Column(*found[0], kind)
    if source.find(wanted) or not files:
        return _Column(
            None, source.require(wanted, " Give other columns with --labels FILE."), kind
        )
    for file in files:
        if unread := find(wanted, list(file.unread), file.name):
            raise KramError(f"{file.name}: {unread!r} {file.unread[unread]}")
    where = f"{source.name}, with {' and '.join(file.name for file in files)},"
    raise no_column(wanted, _names(source, files), where)


def _joins(
    source: Source, files: list[LabelFile], columns: list[_Column], missing: Sequence[str], key: str
) -> list[Join]:
    """What brings each column's labels to the vectors."""

    def wanted(test: Callable[[_Column], bool]) -> Wanted:
        return {column: (column.name, column.kind) for column in columns if test(column)}

    def untyped(column: _Column) -> bool:
        return column.file is None and UNTYPED in (source.schema.field(column.name).metadata or {})

    # Whether text from a CSV or a folder's name is numbers shows only in the whole column.
    folders = source.sample_file.partitions
    joins: list[Join] = [
        Inline(source, wanted(lambda c: c.file is None and not untyped(c)), missing),
        ByFolder(source, wanted(lambda c: untyped(c) and c.name in folders), missing),
    ]
    if text := wanted(lambda c: untyped(c) and c.name not in folders):
        itself = LabelFile(source.name, source.files, source.schema, {})
        joins.append(ByPosition(source, text, missing, itself))
    for index, file in enumerate(files):
        theirs: Wanted = {c: (c.name, c.kind) for c in columns if c.file == index}
        if theirs and key:
            joins.append(ById(source, theirs, missing, file, key))
        elif theirs:
            joins.append(ByPosition(source, theirs, missing, file))
    return joins


def _build(spec: _Spec, values: dict[_Column, np.ndarray]) -> Concept:
    parts = [values[column] for column in spec.columns]
    labels = np.column_stack(parts) if len(parts) > 1 else parts[0]
    return make_concept(spec.name, labels, spec.kind, [column.name for column in spec.columns])


def _group_codes(names: np.ndarray, column: str) -> np.ndarray:
    if names.ndim > 1:
        raise KramError(f"{column!r} holds vectors. --group needs one value per row.")
    codes: dict[object, int] = {}
    keys = (row if name is None else name for row, name in enumerate(names.tolist()))
    return np.array([codes.setdefault(key, len(codes)) for key in keys], np.int64)


def describe(concept: Concept) -> str:
    if concept.categorical:
        return f"categorical, with {len(concept.levels):,} classes"
    if concept.kind == "continuous":
        return f"continuous, from {np.nanmin(concept.values):g} to {np.nanmax(concept.values):g}"
    return f"a vector of {counted(len(concept.levels), 'coordinate')}"


def _note(concept: Concept, unlabelled: int, total: int) -> str:
    gap = f"; {unlabelled:,} of {total:,} rows have no label and are left out of it"
    return f"{concept.name!r} is {describe(concept)}{gap if unlabelled else ''}."


def _doubts(concept: Concept) -> Iterator[str]:
    """Classes that are probably not classes."""
    if not concept.categorical:
        return
    spellings: dict[str, list[str]] = {}
    for level in concept.levels:
        spellings.setdefault(level.casefold().rstrip("."), []).append(level)
        if level.casefold() in MAYBE_MISSING | {"unknown", "missing"}:
            yield (
                f"{level!r} is taken as a class of {concept.name!r}. "
                f"If it means no label, add --missing {level!r}."
            )
    if twins := next((group for group in spellings.values() if len(group) > 1), None):
        yield f"{concept.name!r} has separate classes {listed(twins)}. If they are one, merge them."
