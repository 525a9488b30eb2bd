"""`kram_cli.audit`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kram_cli.api.inputs import as_dataset
from kram_cli.criteria import DEFAULT_LIMIT, Criteria, Limits
from kram_cli.runtime import torch_defaults

if TYPE_CHECKING:
    import torch
    from numpy.typing import ArrayLike

    from kram_cli.api.inputs import Labels
    from kram_cli.workflows.auditing import Audit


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
    rows = as_dataset(x, concepts, tasks, groups, match, by)
    before = None if original is None else as_rows(original, "original")
    return auditing.audit(rows, criteria, original=before, seed=seed, device=str(device))
