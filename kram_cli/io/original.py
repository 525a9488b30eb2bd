"""Erased rows, loaded beside the same rows before erasure."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kram_cli.concepts import parse_spec
from kram_cli.io.dataset import Dataset, load_dataset
from kram_cli.io.labels import LabelFile
from kram_cli.io.names import expand
from kram_cli.io.pairing import open_pair, pair_inputs
from kram_cli.io.source import Source


def load_beside_original(path: str, original: str, **reading: Any) -> Dataset:
    """Takes the keywords of `load_dataset`. Columns may be in either input: `apply` drops some."""
    specs = (*reading.get("concepts", ()), *reading.get("tasks", ()))
    named, labels = [parse_spec(spec)[0] for spec in specs], reading.pop("labels", ())
    erased, before = open_pair(path, original, reading.pop("embedding", None), named)
    ours, _, theirs = (reading.get("id_column") or "").partition("=")
    known = [*erased.schema.names, *before.schema.names]
    columns = [*(part for n in named for part in expand(n, known)), reading.get("group"), ours]

    def alone(source: Source, *others: Source | LabelFile) -> bool:
        names = filter(None, columns)
        return any(source.find(n) and not any(other.find(n) for other in others) for n in names)

    lead, follow = (before, erased) if alone(before, erased) else (erased, before)
    if ours and not lead.find(ours):
        lead, follow = follow, lead
    key = ours and (follow.find(ours) or (theirs and follow.find(theirs)))
    pairs = pair_inputs(lead, follow, f"{ours}={key}") if key else pair_inputs(erased, before, None)
    paths = (path, original) if lead is erased else (original, path)
    if alone(follow, lead, *map(LabelFile.at, labels)):
        labels = [*labels, paths[1]]
    data = load_dataset(paths[0], embedding=lead.embedding, labels=labels, **reading)
    if key:
        note = f"Matched {pairs.matched:,} rows to the original by id."
        data = replace(data, notes=(*data.notes, note))
        if lost := erased.rows - pairs.matched:
            warning = f"{lost:,} rows of {erased.name} have no original: not audited."
            data = replace(data, warnings=(*data.warnings, warning))
        data = data.take(np.flatnonzero(pairs.partners[data.positions] >= 0))
    others = follow.gather(pairs.partners[data.positions])
    if lead is erased:
        return replace(data, original=others)
    return replace(data, vectors=others, original=data.vectors)
