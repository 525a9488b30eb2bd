"""The Python API, on arrays. The commands run the same code on what they read from files."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kram_cli.erasers.methods import DEFAULT_METHOD
from kram_cli.errors import KramError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike

    from kram_cli.concepts import Concept
    from kram_cli.erasers.eraser import Eraser
    from kram_cli.measure.audit import Audit
    from kram_cli.measure.neighbours import Alignment

    Labels = ArrayLike | Mapping[str, ArrayLike]


def fit(
    x: ArrayLike,
    concepts: Labels,
    *,
    method: str = DEFAULT_METHOD,
    max_leakage: float | None = None,
    preserve: Labels | None = None,
    groups: ArrayLike | None = None,
    holdout: float | None = None,
    seed: int = 0,
    device: str = "auto",
    **settings: Any,
) -> Eraser:
    """Learn to erase `concepts` from the (n, d) rows `x`.

    `concepts` is one array of labels, or a mapping from names to arrays; None or NaN means no
    label. `settings` are the method's own, such as `strength`, `kernel` or `lambda_`.
    """
    from kram_cli.arrays import as_rows
    from kram_cli.workflows.fit_options import FitOptions
    from kram_cli.workflows.fitting import fit_eraser
    from kram_cli.workflows.labelled_rows import LabelledRows

    options = FitOptions.of(
        method, settings, holdout=holdout, max_leakage=max_leakage, preserving=preserve is not None
    )
    rows = as_rows(x)
    tasks = () if preserve is None else _concepts(preserve, "task", len(rows))
    sample = LabelledRows(
        rows, _concepts(concepts, "concept", len(rows)), tasks, _groups(groups, rows)
    )
    eraser, doubts = fit_eraser(sample, options, seed=seed, device=device)
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=2)
    return eraser


def load(path: str | os.PathLike[str]) -> Eraser:
    """Open a model file, from a path or a URL."""
    from kram_cli.erasers.eraser import Eraser
    from kram_cli.io import read_bytes

    name = os.fspath(path)
    return Eraser.from_bytes(read_bytes(name), name)


def audit(
    x: ArrayLike,
    concepts: Labels,
    *,
    original: ArrayLike | None = None,
    tasks: Labels | None = None,
    groups: ArrayLike | None = None,
    max_leakage: float = 0.05,
    seed: int = 0,
    device: str = "auto",
) -> Audit:
    """Find out whether `concepts` can be recovered from rows that no eraser was trained on.

    `original` holds the same rows before erasure, to show before and after.
    """
    from kram_cli.arrays import as_rows
    from kram_cli.measure.audit import audit as measure

    rows = as_rows(x)
    return measure(
        rows,
        _concepts(concepts, "concept", len(rows)),
        original=None if original is None else as_rows(original, "original"),
        tasks=() if tasks is None else _concepts(tasks, "task", len(rows)),
        groups=_groups(groups, rows),
        limit=max_leakage,
        seed=seed,
        device=device,
    )


def align(
    before: ArrayLike,
    after: ArrayLike,
    k: int | str | Sequence[int | str] = 10,
    *,
    metric: str = "l2",
    queries: int | None = None,
    seed: int = 0,
) -> Alignment:
    """The share of each row's `k` nearest neighbours that is the same in two spaces."""
    from kram_cli.arrays import as_rows
    from kram_cli.measure.neighbours import align as measure

    ks = k if isinstance(k, Sequence) and not isinstance(k, str) else [k]
    sides = as_rows(before, "before"), as_rows(after, "after")
    return measure(*sides, ks, metric=metric, queries=queries, seed=seed)


def _concepts(labels: Labels, default_name: str, rows: int) -> tuple[Concept, ...]:
    from kram_cli.concepts import make_concept, parse_spec

    named = labels if isinstance(labels, Mapping) else {default_name: labels}
    if not named:
        raise KramError(f"No {default_name} was given. Give an array of labels for at least one.")
    specs = map(parse_spec, named)
    pairs = zip(specs, named.values(), strict=True)
    made = tuple(make_concept(name, values, kind) for (name, kind), values in pairs)
    for concept in made:
        concept.check_rows(rows)
    return made


def _groups(groups: ArrayLike | None, rows: np.ndarray) -> np.ndarray | None:
    import numpy as np

    if groups is not None and np.shape(groups) != (len(rows),):
        raise KramError(f"groups has shape {np.shape(groups)}. Give one for each row of x.")
    return None if groups is None else np.asarray(groups)
