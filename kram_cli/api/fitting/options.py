"""A fit's options, checked against each other before any data is read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kram_cli.core.criteria import Criteria
from kram_cli.core.errors import KramError
from kram_cli.erasers.methods import DEFAULT_METHOD, METHODS, resolve_settings

if TYPE_CHECKING:
    import numpy as np

HOLDOUT = 0.2
GATE_HOLDOUT = 0.5
"""A limit and a bound are only as tight as the held-out rows are many, so they take more."""


@dataclass(frozen=True)
class FitOptions:
    method: str
    settings: dict[str, Any]
    holdout: float = 0.0
    criteria: Criteria = field(default_factory=Criteria)
    gated: bool = False
    """Whether a model is written only if it meets the criteria."""
    min_recall: float | None = None
    seed: int = 0
    device: str = "cpu"
    also_erased: np.ndarray | None = None
    """With examples, (d, k) directions along which the concepts may also lie."""
    least_strength: float = 0.0
    allowed_by_tasks: Mapping[str, float] = field(default_factory=dict)
    """By concept, the leakage under which erasing would lose a preserved task."""

    @staticmethod
    def of(
        method: str,
        given: Mapping[str, Any],
        criteria: Criteria,
        *,
        holdout: float | None,
        min_recall: float | None,
        seed: int,
        device: str,
    ) -> FitOptions:
        """Check the options as the user gave them. `given` holds the method's own settings."""
        settings = resolve_settings(method, given)
        bounded = METHODS[method].has_bound
        gated = criteria.stated or (bounded and settings["cells"] is None)
        if holdout is None:
            holdout = GATE_HOLDOUT if gated or bounded else HOLDOUT
        if not 0 <= holdout <= 0.9:
            raise KramError(f"--holdout must be from 0 to 0.9, not {holdout!r}.")
        if not 0 <= (min_recall or 0) <= 1:
            raise KramError(f"--min-recall must be from 0 to 1, not {min_recall!r}.")
        if gated and method == DEFAULT_METHOD and given.get("strength") is not None:
            raise KramError("--max-leakage chooses the strength. Leave out --strength.")
        measured = {
            "--max-leakage": gated,
            "--attacker-labels": criteria.attacker_labels,
            "--pooled": criteria.pooled,
            "--min-recall": min_recall is not None,
        }
        for option, is_measured in measured.items():
            if is_measured and not holdout:
                raise KramError(f"{option} needs held-out rows. Raise --holdout above 0.")
        if bounded and criteria.pooled:
            raise KramError(
                "The bound is for an attacker who sees one row. Several rows of one person fall in "
                "several cells, which together can tell more than any bound here covers. Leave out "
                "--pooled, or average each group's vectors into one row and fit on those."
            )
        return FitOptions(method, settings, holdout, criteria, gated, min_recall, seed, device)

    @property
    def chooses_strength(self) -> bool:
        return "strength" in self.settings and self.settings["strength"] is None
