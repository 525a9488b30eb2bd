"""`fit --max-leakage`: the gentlest strength that passes an audit."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

from kram_cli.erasers.eraser import Eraser
from kram_cli.errors import GateFailed, GateUndecided, KramError
from kram_cli.measure.results import Leakage

STRENGTHS = tuple(step / 20 for step in range(21))
_RETREAT = 2
"""Steps of strength added each time the full audit overrules the quick one."""
_REACHABLE_ROWS = 1_000_000


def gentlest(
    at_strength: Callable[[float], Eraser], audit: Callable[..., list[Leakage]]
) -> tuple[Eraser, list[Leakage]]:
    """Bisect by quick audits, then confirm by a full one.

    Every audit is of the same rows, so each interval pays for all the strengths that there are.
    """
    eraser_at = cache(at_strength)

    def audited(strength: float, quick: bool) -> list[Leakage]:
        lighter = {"quick": quick, "simulate": not quick, "pooling": not quick}
        return audit(eraser_at(strength), attempts=len(STRENGTHS), careful=True, **lighter)

    last = len(STRENGTHS) - 1
    first = bisect_left(STRENGTHS, True, hi=last, key=lambda s: _passes(audited(s, quick=True)))
    for strength in dict.fromkeys((*STRENGTHS[first::_RETREAT], 1.0)):
        if _passes(found := audited(strength, quick=False)):
            return eraser_at(strength), found
    raise _unreached([each for each in found if each.verdict != "pass"])


def _passes(found: list[Leakage]) -> bool:
    return all(each.verdict == "pass" for each in found)


def _unreached(short: list[Leakage]) -> KramError:
    reached, under, tops = [], [], []
    for each in short:
        point = each.at(each.attacker_labels)
        pooled = each.pooled if each.pooled and each.pooled.verdict != "pass" else None
        reached.append(
            f"{each.name} leaks {point.leakage:.3f} (interval {point.interval[0]:.3f} to "
            f"{point.interval[1]:.3f}) to an attacker with {point.labels:,} labels, against a "
            f"limit of {each.limit:g}" + (f", and {pooled.leakage:.3f} pooled" if pooled else "")
        )
        under.append(point.leakage < each.limit and each.verdict != "fail")
        tops.append(point.interval[1])
    said = "No strength is shown to bring leakage under its limit, so no model was written. "
    said += f"At strength 1, {'; '.join(reached)}."
    if blocks := [f.message for each in short for f in each.findings if f.blocks_pass]:
        said += f" {' '.join(dict.fromkeys(blocks))}"
    needed = max(each.rows_needed or _REACHABLE_ROWS for each in short)
    if all(under) and 4 * needed < _REACHABLE_ROWS:
        return GateUndecided(
            f"{said} The rows are too few to decide: about {needed:,} held-out labelled rows "
            "would. Label more rows, or raise --max-leakage."
        )
    return GateFailed(
        f"{said} More labelled rows would help, as the eraser removes only what it can learn; so "
        f"would dropping any --preserve, a --max-leakage above {max(tops):.2f}, or --method "
        "certified, which keeps less and proves more."
    )
