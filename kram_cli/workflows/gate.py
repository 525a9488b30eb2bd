"""`fit --max-leakage`: the gentlest strength that passes an audit."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

from kram_cli.erasers.eraser import Eraser
from kram_cli.errors import GateFailed, GateUndecided, KramError
from kram_cli.measure.results import Leakage
from kram_cli.measure.verdict import worst
from kram_cli.workflows.labelled_rows import LabelledRows

STRENGTHS = tuple(step / 20 for step in range(21))
_RETREAT = 2
"""Steps of strength added each time a confirmation fails."""
_REACHABLE_ROWS = 1_000_000

Auditor = Callable[[Eraser, LabelledRows], list[Leakage]]


def gentlest(
    at_strength: Callable[[float], Eraser],
    held: LabelledRows,
    audit: Auditor,
    limit: float,
    seed: int,
) -> tuple[Eraser, list[Leakage]]:
    """Search on one half of the held-out rows and confirm on the other.

    Probes that learn from more rows read more, so the strength must also pass on both halves
    together. Those are the figures returned.
    """
    searched, fresh = held.split(0.5, seed)
    eraser_at = cache(at_strength)

    def passes(strength: float, rows: LabelledRows) -> bool:
        return _verdict(audit(eraser_at(strength), rows)) == "pass"

    first = bisect_left(STRENGTHS, True, hi=len(STRENGTHS) - 1, key=lambda s: passes(s, searched))
    for strength in dict.fromkeys((*STRENGTHS[first::_RETREAT], 1.0)):
        found = audit(eraser_at(strength), fresh)
        if _verdict(found) == "pass":
            found = audit(eraser_at(strength), held)
        if _verdict(found) == "pass":
            return eraser_at(strength), found
    raise _unreached(found, limit)


def _verdict(found: list[Leakage]) -> str:
    return worst([each.verdict for each in found])


def _unreached(found: list[Leakage], limit: float) -> KramError:
    short = [each for each in found if each.verdict != "pass"]
    reached = "; ".join(
        f"{each.name} leaks {each.leakage:.3f} (95% interval {each.interval[0]:.3f} to "
        f"{each.interval[1]:.3f}, on {each.labelled_rows:,} held-out rows)"
        for each in short
    )
    said = f"No strength is shown to bring leakage under {limit:g}, so no model was written. "
    said += f"At strength 1, {reached}."
    needed = max(each.rows_needed or _REACHABLE_ROWS for each in short)
    if all(each.leakage < limit for each in short) and 4 * needed < _REACHABLE_ROWS:
        return GateUndecided(
            f"{said} The rows are too few to decide: about {2 * needed:,} held-out labelled rows "
            "would. Label more rows, or raise --max-leakage."
        )
    top = max(each.interval[1] for each in short)
    return GateFailed(
        f"{said} More labelled rows would help, as the eraser removes only what it can learn; so "
        f"would dropping any --preserve, or a --max-leakage above {top:.2f}."
    )
