"""The Python API, on arrays. The commands run the same code on what they read from files."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kram_cli.criteria import DEFAULT_LIMIT, Criteria, Limits
from kram_cli.erasers.methods import DEFAULT_METHOD
from kram_cli.errors import KramError
from kram_cli.runtime import torch_defaults

if TYPE_CHECKING:
    import numpy as np
    import torch
    from numpy.typing import ArrayLike

    from kram_cli.concepts import Concept
    from kram_cli.erasers.eraser import Eraser
    from kram_cli.measure.neighbours import Alignment
    from kram_cli.workflows.auditing import Audit
    from kram_cli.workflows.labelled_rows import LabelledRows

    Labels = ArrayLike | Mapping[str, ArrayLike]


@torch_defaults()
def fit(
    x: ArrayLike,
    concepts: Labels,
    *,
    method: str = DEFAULT_METHOD,
    max_leakage: Limits | None = None,
    attacker_labels: int | None = None,
    pooled: bool = False,
    preserve: Labels | None = None,
    groups: ArrayLike | None = None,
    match: ArrayLike | None = None,
    holdout: float | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    **settings: Any,
) -> Eraser:
    """Learn to erase `concepts` from the (n, d) rows `x`.

    `concepts` is one array of labels, or a mapping from names to arrays; None or NaN means no
    label. `settings` are the method's own, such as `strength`, `cells` or `lambda_`.
    """
    from kram_cli.workflows.fit_options import FitOptions
    from kram_cli.workflows.fitting import fit_eraser

    options = FitOptions.of(
        method, settings, holdout=holdout, max_leakage=max_leakage, attacker_labels=attacker_labels,
        pooled=pooled, preserving=preserve is not None, matching=match is not None,
    )  # fmt: skip
    rows = _labelled(x, concepts, preserve, groups, match)
    eraser, doubts = fit_eraser(rows, options, seed=seed, device=str(device))
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=3)
    return eraser


def load(path: str | os.PathLike[str]) -> Eraser:
    """Open a model file, from a path or a URL."""
    from kram_cli.erasers.eraser import Eraser
    from kram_cli.io import read_bytes
    from kram_cli.io.urls import safe_name

    name = os.fspath(path)
    return Eraser.from_bytes(read_bytes(name), safe_name(name))


@torch_defaults()
def audit(
    x: ArrayLike,
    concepts: Labels,
    *,
    original: ArrayLike | None = None,
    tasks: Labels | None = None,
    groups: ArrayLike | None = None,
    match: ArrayLike | None = None,
    by: Labels | None = None,
    max_leakage: Limits = DEFAULT_LIMIT,
    attacker_labels: int | None = None,
    pooled: bool = False,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> Audit:
    """Find out whether `concepts` can be recovered from rows that no eraser was trained on.

    `original` holds the same rows before erasure, to show before and after.
    """
    from kram_cli.arrays import as_rows
    from kram_cli.workflows import auditing

    criteria = Criteria.of(max_leakage, attacker_labels, pooled)
    rows = _labelled(x, concepts, tasks, groups, match, by)
    before = None if original is None else as_rows(original, "original")
    return auditing.audit(rows, criteria, original=before, seed=seed, device=str(device))


def align(
    before: ArrayLike,
    after: ArrayLike,
    k: int | str | Sequence[int | str] = 10,
    *,
    metric: str = "l2",
    queries: int | None = None,
    match: ArrayLike | None = None,
    concepts: Labels | None = None,
    seed: int = 0,
) -> Alignment:
    """The share of each row's `k` nearest neighbours that is the same in two spaces.

    With `match`, also how well each space finds the matches, overall and by class of `concepts`.
    """
    from kram_cli.arrays import as_rows
    from kram_cli.measure import neighbours, retrieval

    ks = k if isinstance(k, Sequence) and not isinstance(k, str) else [k]
    x, z = as_rows(before, "before"), as_rows(after, "after")
    classes, matches = _concepts(concepts, "concept", len(x)), _codes(match, "match", len(x))
    result = neighbours.align(x, z, ks, metric=metric, queries=queries, seed=seed)
    if matches is None:
        return result
    raw, erased = map(neighbours.Side.of, (x, z))
    found = retrieval.retrieval(erased, matches, classes, before=raw, queries=queries, seed=seed)
    return replace(result, retrieval=found)


def _labelled(
    x: ArrayLike,
    concepts: Labels,
    tasks: Labels | None,
    groups: ArrayLike | None,
    match: ArrayLike | None,
    by: Labels | None = None,
) -> LabelledRows:
    from kram_cli.arrays import as_rows
    from kram_cli.splits import parted
    from kram_cli.workflows.labelled_rows import LabelledRows

    n = len(rows := as_rows(x))
    grouped = _codes(groups, "groups", n)
    return LabelledRows(
        rows,
        _concepts({} if concepts is None else concepts, "concept", n),
        _concepts(tasks, "task", n),
        None if grouped is None else parted(grouped, grouped < 0),
        _codes(match, "match", n),
        _concepts(by, "by", n, "categorical"),
    )


def _concepts(labels: Labels | None, name: str, rows: int, kind: Any = None) -> tuple[Concept, ...]:
    from kram_cli.arrays import untensored
    from kram_cli.concepts import combine, make_concept, parse_spec

    if labels is None:
        return ()
    named = labels if isinstance(labels, Mapping) else {name: labels}
    if not named:
        raise KramError(f"No {name} was given. Give an array of labels for at least one.")
    made = []
    for spec, values in named.items():
        (title, stated), values = parse_spec(spec), untensored(values)
        parts = title.split("+")
        if len(parts) > 1 and isinstance(values, tuple) and len(values) == len(parts):
            each = (_concepts({p: v}, p, rows)[0] for p, v in zip(parts, values, strict=True))
            made.append(combine(title, list(each)))
        else:
            made.append(make_concept(title, values, kind or stated))
        made[-1].check_rows(rows)
    return tuple(made)


def _codes(values: ArrayLike | None, name: str, rows: int) -> np.ndarray | None:
    """(n,) equal for equal values, and -1 for None and NaN."""
    import numpy as np

    from kram_cli.arrays import untensored
    from kram_cli.concepts import missing_labels
    from kram_cli.splits import numbered

    if values is None:
        return None
    values = untensored(values)
    array = np.asarray(values) if hasattr(values, "dtype") else np.array(values, dtype=object)
    if array.shape != (rows,):
        raise KramError(f"{name} has shape {array.shape}. Give one for each row of x.")
    return np.where(missing_labels(array), -1, numbered(array))
