"""`fit --max-leakage`: the lowest strength that passes an audit."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

from kram_cli.core.errors import GateFailed, GateUndecided, KramError
from kram_cli.erasers.eraser import Eraser
from kram_cli.measure.results import Leakage

STRENGTHS = tuple(step / 20 for step in range(21))
_RETRY_STEPS = 2
"""Steps of strength added each time the full audit overrules the quick one."""


def lowest_passing(
    at_strength: Callable[[float], Eraser], audit: Callable[..., list[Leakage]], advice: str = ""
) -> tuple[Eraser, list[Leakage]]:
    """Bisect by quick audits, then confirm by a full one.

    Every audit is of the same rows, so each interval is corrected for all the strengths.
    """
    eraser_at = cache(at_strength)

    def audited(strength: float, quick: bool) -> list[Leakage]:
        lighter = {"quick": quick, "simulate": not quick, "pooling": not quick}
        return audit(eraser_at(strength), attempts=len(STRENGTHS), careful=True, **lighter)

    last = len(STRENGTHS) - 1
    first = bisect_left(STRENGTHS, True, hi=last, key=lambda s: _passes(audited(s, quick=True)))
    for strength in dict.fromkeys((*STRENGTHS[first::_RETRY_STEPS], 1.0)):
        if _passes(found := audited(strength, quick=False)):
            return eraser_at(strength), found
    raise _failure([each for each in found if each.verdict != "pass"], advice)


def _passes(found: list[Leakage]) -> bool:
    return all(each.verdict == "pass" for each in found)


def _failure(short: list[Leakage], advice: str) -> KramError:
    parts = [part for each in short for part in each.parts or () if part.verdict != "pass"]
    said = "No strength is shown to bring leakage under its limit, so no model was written. "
    said += f"At strength 1, {'; '.join(map(reached, [*short, *parts]))}."
    blocks = [f.message for each in (*short, *parts) for f in each.findings if f.blocks_pass]
    said = " ".join([said, *dict.fromkeys(blocks)])
    if any(each.verdict == "fail" for each in short):
        return GateFailed(
            f"{said} More labelled rows would help, as the eraser removes only what it can learn. "
            f"{advice}"
        )
    if needed := max(each.rows_needed or 0 for each in short):
        said += f" The rows are too few to decide: about {needed:,} held-out labelled rows would."
    return GateUndecided(f"{said} {advice}")


def reached(found: Leakage) -> str:
    point = found.at(found.attacker_labels)
    text = (
        f"{found.name} leaks between {point.interval[0]:.3f} and {point.interval[1]:.3f} to an "
        f"attacker with {point.labels:,} labels, against a limit of {found.limit:g}"
    )
    if found.pooled and found.pooled.verdict != "pass":
        text += f", and {found.pooled.leakage:.3f} pooled"
    return text
