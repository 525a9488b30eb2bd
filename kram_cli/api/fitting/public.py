"""`kram_cli.fit`."""

import warnings
from typing import Any

import torch
from numpy.typing import ArrayLike

from kram_cli.api.fitting.fitting import fit_eraser
from kram_cli.api.fitting.options import FitOptions
from kram_cli.api.inputs import Labels, as_dataset, public, without_flags
from kram_cli.core.criteria import Criteria, Limits
from kram_cli.core.errors import KramError
from kram_cli.erasers.eraser import Eraser
from kram_cli.erasers.methods import DEFAULT_METHOD


@public
def fit(
    x: ArrayLike,
    concepts: Labels | None = None,
    *,
    examples: tuple[ArrayLike, Labels] | None = None,
    method: str = DEFAULT_METHOD,
    max_leakage: Limits | None = None,
    min_recall: float | None = None,
    attacker_labels: int | None = None,
    pooled: bool = False,
    preserve: Labels | None = None,
    groups: ArrayLike | None = None,
    match: ArrayLike | None = None,
    holdout: float | None = None,
    missing: Any = (),
    by_position: bool = False,
    seed: int = 0,
    device: str | torch.device = "auto",
    **settings: Any,
) -> Eraser:
    """Learn to erase `concepts` from the (n, d) rows `x`.

    With no options, it takes the gentlest strength at which new rows are under the default limit.

    Args:
        x: An array, a tensor, a data frame or a list of vectors.
        concepts: One array of labels, or a mapping from names to arrays. None or NaN is no label.
        examples: Other vectors and their labels, from which the labels of `x` are predicted.
            `concepts` may then be left out.
        max_leakage: Choose the setting that passes this limit, or raise `KramError`. A mapping
            gives each concept its own, with None for the others.
        min_recall: Raise `KramError` unless recall with raw queries is shown to reach this.
        preserve: Tasks to keep learnable, given like `concepts`.
        groups: Equal for rows that no split may separate.
        match: Equal for rows that should end up near each other.
        method, attacker_labels, pooled, holdout, missing, by_position, seed, device:
            As the options of `kram fit`.
        settings: The method's own, such as `strength`, `cells` or `lambda_`.

    Returns:
        An `Eraser`, with its held-out figures in `info`.

    Example:
        >>> eraser = kram_cli.fit(x, {"gender": gender}, method="leace", holdout=0)
        >>> eraser.transform(x[:5]).shape
        (5, 16)
    """
    options = FitOptions.of(
        method,
        settings,
        Criteria.of(max_leakage, attacker_labels, pooled),
        holdout=holdout,
        min_recall=min_recall,
        seed=seed,
        device=str(device),
    )
    known = None
    if examples is not None:
        if not (isinstance(examples, tuple | list) and len(examples) == 2):
            raise KramError("examples must be a pair: the examples' vectors, and their labels.")
        known = as_dataset(*examples, missing=missing, by_position=by_position)
    like = known.concepts if known else ()
    rows = as_dataset(
        x, concepts, preserve, groups, match, missing=missing, by_position=by_position, like=like
    )
    if not rows.concepts:
        raise KramError("No concept was given. Give an array of labels for at least one.")
    eraser, found = fit_eraser(rows, options, known)
    for warning in (*rows.warnings, *found):
        warnings.warn(without_flags(warning), stacklevel=3)
    return eraser
