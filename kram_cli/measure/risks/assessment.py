"""From an attack's scores to a risk, with an interval and a verdict."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kram_cli.core.runtime import Progress
from kram_cli.data import duplicates
from kram_cli.data.dataset import Dataset
from kram_cli.measure.risks.attacks import PeopleAttack, RowsAttack, WordsAttack
from kram_cli.measure.risks.scoring import Attack, AttackOptions, Evidence, Features, Scores
from kram_cli.measure.verdict import Interval, Verdict, decide

_ATTACKS: dict[str, type] = {"rows": RowsAttack, "words": WordsAttack, "people": PeopleAttack}
_FEWEST_KNOWN = 10
_FEWEST_ATTACKED = 20
_TOO_FEW = f"It needs {_FEWEST_KNOWN} known rows and {_FEWEST_ATTACKED} other distinct ones."
_NOTHING_FOUND = (
    "The attack found nothing at all, which is also what vectors beside the wrong rows give. To "
    "show that they are paired rightly, give the raw rows with --original."
)
_MOVED = (
    "The file holds raw vectors beside other rows' ids, as after a shuffle. Each still says all "
    "that it did of the row it came from, which this figure leaves out."
)


@dataclass(frozen=True)
class Risk:
    name: str
    known: int
    attacked: int
    risk: float | None = None
    """It is (attack - control) / (1 - control), or None where the rows are too few."""
    interval: Interval = (0.0, 1.0)
    attack: float | None = None
    control: float | None = None
    limit: float | None = None
    """A risk that does not count in the audit's verdict has no limit, and no verdict of its own."""
    verdict: Verdict | None = None
    findings: Sequence[str] = ()
    """These are reasons why a low figure would prove nothing."""
    tenth: "Risk | None" = None
    """This is the risk with a tenth of the known rows."""
    before: "Risk | None" = None
    evidence: Evidence | None = None


def testable_risks(rows: Dataset) -> list[str]:
    """Return the names of the risks that these rows have the columns for."""
    needed = {"rows": rows.original, "words": rows.texts, "people": rows.groups}
    return [name for name, column in needed.items() if column is not None]


def measure_risks(
    rows: Dataset, limits: Mapping[str, float], options: AttackOptions, progress: Progress
) -> Iterator[Risk]:
    """Run every attack that can be run, and judge those that have a limit."""
    vectors = Features(rows.vectors)
    originals = None if rows.original is None else Features(rows.original)
    doubts = [*rows.blocking_warnings, *([_MOVED] if _raw_vectors_moved(rows) else [])]
    paired = False
    for name in testable_risks(rows):
        progress(f"Attacking {name}", 0)
        attack = _ATTACKS[name](rows, options)
        found, best = _best_try(name, attack, vectors, attack.known)
        findings = [_TOO_FEW]
        if best is not None:
            tenth = _best_try(name, attack, vectors, attack.known[: len(attack.known) // 10])[0]
            before = _best_try(name, attack, originals, attack.known)[0] if originals else None
            found = replace(found, tenth=tenth, before=before, evidence=attack.evidence(best))
            if name == "rows":  # it runs first, and tells the others whether the files are paired
                linked = paired = best.paired
            else:
                linked = found.interval[0] > 0 or bool(paired and before and before.interval[0] > 0)
            findings = doubts if linked else [*doubts, _NOTHING_FOUND]
        if (limit := limits.get(name)) is not None:
            if decide(found.interval, limit, bool(findings)) == "pass":
                findings = list(_shifted(attack, found))
            verdict = decide(found.interval, limit, bool(findings))
            found = replace(found, limit=limit, verdict=verdict)
        yield replace(found, findings=findings)


def _best_try(
    name: str, attack: Attack, vectors: Features, known: np.ndarray
) -> tuple[Risk, Scores | None]:
    found = Risk(name, len(known), len(attack.attacked))
    if found.known < _FEWEST_KNOWN or found.attacked < _FEWEST_ATTACKED:
        return found, None
    tries = [s for s in attack.tries(vectors, known) if (s.possible - s.control).sum() > 1e-6]
    if not tries:
        return found, None
    best = max(tries, key=lambda scores: scores.risk)
    best = best._replace(paired=any(scores.paired for scores in tries))
    groups = attack.rows.groups
    units = attack.attacked if groups is None else groups[attack.attacked]
    return replace(
        found,
        risk=max(best.risk, 0.0),
        interval=best.interval(units, len(tries)),
        attack=float(best.hits.sum() / best.possible.sum()),
        control=float(best.control.sum() / best.possible.sum()),
    ), best


def _shifted(attack: Attack, found: Risk) -> Iterator[str]:
    """Adjacent rows are often alike, so vectors that are one row out still show some risk."""
    for shift, side in ((-1, "before"), (1, "after")):
        vectors = Features(np.roll(attack.rows.vectors, shift, 0))
        moved = _best_try(found.name, attack, vectors, attack.known)[0]
        if moved.interval[0] > found.interval[1]:
            yield (
                f"Each vector fits the row {side} its own better (risk {moved.risk:.2f}). Pair the "
                "vectors with their rows again."
            )


def _raw_vectors_moved(rows: Dataset) -> bool:
    if rows.original is None or rows.original.shape != rows.vectors.shape:
        return False
    raw, own = np.split(duplicates.records(np.vstack([rows.original, rows.vectors])), 2)
    return bool((np.isin(own, raw) & (own != raw)).mean() > 0.01)
