"""A fit's options, checked against each other before any data is read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kram_cli.erasers.methods import check_supported, resolve_settings
from kram_cli.errors import KramError

HOLDOUT = 0.2
GATE_HOLDOUT = 0.5
"""Under --max-leakage. Probes that learn from far fewer rows than the eraser read too little."""


@dataclass(frozen=True)
class FitOptions:
    method: str
    settings: dict[str, Any]
    holdout: float
    max_leakage: float | None

    @staticmethod
    def of(
        method: str,
        given: Mapping[str, Any],
        *,
        holdout: float | None,
        max_leakage: float | None,
        preserving: bool,
    ) -> FitOptions:
        settings = resolve_settings(method, given)
        gated = max_leakage is not None
        for option in ["max_leakage"] * gated + ["preserve"] * preserving:
            check_supported(method, option)
        if holdout is None:
            holdout = GATE_HOLDOUT if gated else HOLDOUT
        if not 0 <= holdout <= 0.9:
            raise KramError(f"--holdout must be from 0 to 0.9, not {holdout!r}.")
        if max_leakage is not None:
            if not 0 <= max_leakage <= 1:
                raise KramError(f"--max-leakage must be from 0 to 1, not {max_leakage!r}.")
            if given.get("strength") is not None:
                raise KramError("--max-leakage chooses the strength. Leave out --strength.")
            if not holdout:
                raise KramError("--max-leakage needs held-out rows. Raise --holdout above 0.")
        return FitOptions(method, settings, holdout, max_leakage)
