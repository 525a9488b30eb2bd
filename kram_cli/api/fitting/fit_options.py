"""A fit's options, checked against each other before any data is read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kram_cli.core.criteria import BOUND_LIMIT, DEFAULT_LIMIT, Criteria, Limits
from kram_cli.core.errors import KramError
from kram_cli.erasers.methods import METHODS, check_supported, resolve_settings

HOLDOUT = 0.2
GATE_HOLDOUT = 0.5
"""Under a limit or for a bound, both of which are only as tight as the held-out rows are many."""


@dataclass(frozen=True)
class FitOptions:
    method: str
    settings: dict[str, Any]
    holdout: float
    criteria: Criteria
    gated: bool
    """Whether a model is written only if it meets the criteria."""
    min_recall: float | None = None

    @staticmethod
    def of(
        method: str,
        given: Mapping[str, Any],
        *,
        holdout: float | None,
        max_leakage: Limits | None,
        attacker_labels: int | None = None,
        min_recall: float | None = None,
        pooled: bool = False,
        preserving: bool = False,
        matching: bool = False,
    ) -> FitOptions:
        settings, bounded = resolve_settings(method, given), METHODS[method].has_bound
        default = BOUND_LIMIT if bounded else DEFAULT_LIMIT
        criteria = Criteria.of(max_leakage, attacker_labels, pooled, default)
        used = {"max_leakage": criteria.stated, "preserve": preserving, "match": matching}
        for option in filter(used.get, used):
            check_supported(method, option)
        gated = criteria.stated or (bounded and settings["cells"] is None)
        if holdout is None:
            holdout = GATE_HOLDOUT if gated or bounded else HOLDOUT
        if not 0 <= holdout <= 0.9:
            raise KramError(f"--holdout must be from 0 to 0.9, not {holdout!r}.")
        if not 0 <= (min_recall or 0) <= 1:
            raise KramError(f"--min-recall must be from 0 to 1, not {min_recall!r}.")
        if gated and given.get("strength") is not None:
            raise KramError("--max-leakage chooses the strength. Leave out --strength.")
        measured = {
            "--max-leakage": gated,
            "--attacker-labels": attacker_labels,
            "--pooled": pooled,
            "--min-recall": min_recall is not None,
        }
        for option, is_given in measured.items():
            if is_given and not holdout:
                raise KramError(f"{option} needs held-out rows. Raise --holdout above 0.")
        if bounded and pooled:
            raise KramError(
                "The bound is for an attacker who sees one row. Several rows of one person fall in "
                "several cells, which together can tell more than any bound here covers. Leave out "
                "--pooled, or average each group's vectors into one row and fit on those."
            )
        return FitOptions(method, settings, holdout, criteria, gated, min_recall)
