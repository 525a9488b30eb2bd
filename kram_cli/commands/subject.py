"""The rows that `kram audit` judges, and the same rows before erasure."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kram_cli.commands import pairs
from kram_cli.concepts import parse_spec
from kram_cli.errors import KramError
from kram_cli.io import Dataset, Source, load_dataset, read_bytes
from kram_cli.io.labels import LabelFile
from kram_cli.io.names import expand
from kram_cli.report.audit import Subject

_FALSE_MATCHES = 1e-3
"""The most of a fresh file's rows that a model's record of its training rows wrongly claims."""


def load_subject(
    path: str, *, model: str | None, original: str | None, device: str, **reading: Any
) -> Subject:
    """`reading` holds the arguments of `load_dataset`."""
    if original:
        return _beside_original(path, original, **reading)
    if model:
        return _through_model(path, model, device, **reading)
    return Subject(load_dataset(path, **reading))


def _through_model(path: str, model: str, device: str, **reading: Any) -> Subject:
    from kram_cli.erasers.eraser import Eraser
    from kram_cli.measure.cross_validation import FEWEST_UNITS

    eraser = Eraser.from_bytes(read_bytes(model), model)
    data = load_dataset(path, **reading)
    eraser.check_width(data.vectors.shape[1], path)
    seen = eraser.trained_on(data.vectors)
    expected = _FALSE_MATCHES * len(seen)
    # A few false matches must not cost a fresh file whole groups.
    if data.groups is not None and seen.sum() > expected + 4 * expected**0.5:
        seen = np.isin(data.groups, data.groups[seen])
    if seen.any() and (~seen).sum() < FEWEST_UNITS:
        raise KramError(
            f"{model} was trained on {seen.sum():,} of these {len(seen):,} rows"
            f"{'' if data.groups is None else ' or on their groups'}, and its scores on them would "
            "say nothing of new rows. Audit a file that it never saw, or fit again with --holdout."
        )
    data = _take(data, np.flatnonzero(~seen))
    erased = eraser.transform(data.vectors, device=device)
    warnings = (*data.warnings, *eraser.input_warnings(data.vectors[:4000]))
    return Subject(replace(data, vectors=erased, warnings=warnings), data.vectors, int(seen.sum()))


def _beside_original(path: str, original: str, embedding: str | None, **reading: Any) -> Subject:
    """The columns may be in either input: `apply` drops the concepts from its output."""
    named = [parse_spec(spec)[0] for spec in (*reading["concepts"], *reading["tasks"])]
    erased, before = pairs.open_pair(path, original, embedding, named)
    ours, _, theirs = (reading["id_column"] or "").partition("=")
    known = [*erased.schema.names, *before.schema.names]
    columns = [*(part for name in named for part in expand(name, known)), reading["group"], ours]

    def alone(source: Source, *others: Source | LabelFile) -> bool:
        names = filter(None, columns)
        return any(source.find(n) and not any(other.find(n) for other in others) for n in names)

    lead, follow = (before, erased) if alone(before, erased) else (erased, before)
    if ours and not lead.find(ours):
        lead, follow = follow, lead
    key = ours and (follow.find(ours) or (theirs and follow.find(theirs)))
    if not key:
        pairs.require_equal_rows(erased, before)
    paths = (path, original) if lead is erased else (original, path)
    if alone(follow, lead, *map(LabelFile.at, reading["labels"])):
        reading["labels"] = [*reading["labels"], paths[1]]
    data = load_dataset(paths[0], embedding=lead.embedding, **reading)
    rows = data.positions
    if key:
        ids = pairs.read_ids(lead, ours)
        rows = pairs.match(ids, lead.name, pairs.read_ids(follow, key), follow.name)
        matched = int((rows >= 0).sum())
        data = replace(
            data, notes=(*data.notes, f"Matched {matched:,} rows to the original by id.")
        )
        if matched < erased.rows:
            lost = f"{erased.rows - matched:,} rows of {erased.name} have no original: not audited."
            data = replace(data, warnings=(*data.warnings, lost))
        rows = rows[data.positions]
        data, rows = _take(data, np.flatnonzero(rows >= 0)), rows[rows >= 0]
    others = pairs.gather(follow, rows)
    if lead is erased:
        return Subject(data, others)
    return Subject(replace(data, vectors=others), data.vectors)


def _take(data: Dataset, rows: np.ndarray) -> Dataset:
    return replace(
        data,
        vectors=data.vectors[rows],
        concepts=tuple(concept.take(rows) for concept in data.concepts),
        tasks=tuple(task.take(rows) for task in data.tasks),
        groups=None if data.groups is None else data.groups[rows],
        ids=None if data.ids is None else data.ids[rows],
        positions=data.positions[rows],
    )
