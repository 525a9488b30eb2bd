"""The rows that `kram audit` judges, and the same rows before erasure."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kram_cli.errors import KramError
from kram_cli.io import load_beside_original, load_dataset, read_bytes
from kram_cli.report.audit import Subject

_FALSE_MATCHES = 1e-3
"""The most of a fresh file's rows that a model's record of its training rows wrongly claims."""


def load_subject(
    path: str, *, model: str | None, original: str | None, device: str, **reading: Any
) -> Subject:
    """`reading` holds the arguments of `load_dataset`."""
    if original:
        data = load_beside_original(path, original, **reading)
        return Subject(data, data.original)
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
    data = data.take(np.flatnonzero(~seen))
    erased = eraser.transform(data.vectors, device=device)
    warnings = (*data.warnings, *eraser.input_warnings(data.vectors[:4000]))
    return Subject(replace(data, vectors=erased, warnings=warnings), data.vectors, int(seen.sum()))
