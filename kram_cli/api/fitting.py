"""`kram_cli.fit` and `kram_cli.load`."""

from __future__ import annotations

import os
import warnings
from typing import TYPE_CHECKING, Any

from kram_cli.api.inputs import as_dataset
from kram_cli.criteria import Limits
from kram_cli.erasers.methods import DEFAULT_METHOD
from kram_cli.runtime import torch_defaults

if TYPE_CHECKING:
    import torch
    from numpy.typing import ArrayLike

    from kram_cli.api.inputs import Labels
    from kram_cli.erasers.eraser import Eraser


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
    rows = as_dataset(x, concepts, preserve, groups, match)
    eraser, doubts = fit_eraser(rows, options, seed=seed, device=str(device))
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=3)
    return eraser


def load(path: str | os.PathLike[str]) -> Eraser:
    """Open a model file, from a path or a URL."""
    from kram_cli.erasers.eraser import Eraser
    from kram_cli.io import read_bytes, safe_name

    name = os.fspath(path)
    return Eraser.from_bytes(read_bytes(name), safe_name(name))
