"""One risk as a section: an attack, its control, an interval and a gate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kram_cli.api.auditing.section import Section, Subject
from kram_cli.data import duplicates, splits
from kram_cli.measure.risk import Features, Scores, known_and_attacked
from kram_cli.measure.verdict import Interval, decide
from kram_cli.report.tables import Grid, estimate, figure, span

_KNOWN, _FEWEST_KNOWN, _FEWEST_ATTACKED = 1000, 10, 20
ROWS_SHOWN = 10


@dataclass(frozen=True)
class Risk:
    name: str
    known: int
    attacked: int
    risk: float | None = None
    """(attack - control) / (1 - control). None where the rows are too few."""
    interval: Interval = (0.0, 1.0)
    attack: float | None = None
    control: float | None = None
    limit: float | None = None
    verdict: str | None = None
    findings: Sequence[str] = ()
    """Reasons why a low figure would prove nothing."""
    tenth: "Risk | None" = None
    """With a tenth of the known rows."""
    before: "Risk | None" = None
    evidence: dict[str, Any] | None = None


class Attack:
    """A subclass says how the attacker tries, and what the report calls it."""

    name: str
    title: str
    test: str
    """The end of "Can an attacker..."."""
    result: str
    """A sentence, with the fields of `Risk` in braces."""
    remedy: str

    def __init__(self, subject: Subject, eligible: np.ndarray | bool = True) -> None:
        self.subject, rows = subject, subject.rows
        copies = np.where(eligible, _copies(subject), -1)
        count = subject.known or min(_KNOWN, int((copies >= 0).sum()) // 2)
        self.known, self.attacked = known_and_attacked(copies, count, subject.seed)
        self.units = np.arange(len(rows)) if rows.groups is None else rows.groups

    def tries(self, vectors: Features, known: np.ndarray) -> Iterator[Scores]:
        """Each way of attacking the attacked rows. The best one counts."""
        raise NotImplementedError

    def evidence(self, best: Scores) -> dict[str, Any]:
        """Lists of dictionaries, each of which becomes a table."""
        return {}

    def for_page(self, evidence: dict[str, Any]) -> dict[str, Any]:
        return evidence

    def is_linked(self, found: Risk, best: Scores) -> bool:
        """Whether the vectors are shown to stand beside their own rows' columns."""
        in_original = found.before is not None and found.before.interval[0] > 0
        return found.interval[0] > 0 or (in_original and self.subject.shared["linked"])

    def row_name(self, row: int) -> str:
        rows = self.subject.rows
        if rows.ids is not None:
            return rows.ids[row]
        return f"row {row if rows.positions is None else rows.positions[row]}"

    def section(self) -> Section:
        self.subject.progress(self.title, 0)
        limits, found = self.subject.risk_limits, self._measure()
        limit = limits.get(self.name, limits.get(None))
        if limit is not None:
            if decide(found.interval, limit) == "pass" and not found.findings:
                found = replace(found, findings=list(self._shifted(found)))
            verdict = decide(found.interval, limit, blocked=bool(found.findings))
            found = replace(found, limit=limit, verdict=verdict)
        measured = found.risk is not None
        outcome = f"Risk {estimate(found.risk, found.interval)} ({span(found.interval)})"
        outcome += f"; {figure(found.before.risk)} before" if found.before else ""
        claims = {"pass": "is under", "fail": "is over", "inconclusive": "is not shown to be under"}
        unsure = found.findings[0] if found.findings else "Audit more rows, or allow more risk."
        steps = {
            "fail": f"Do not release these vectors as they are. {self.remedy}",
            "inconclusive": f"Do not release yet. {unsure}",
        }
        evidence, grid = found.evidence or {}, _grid(found)
        return Section(
            self.title,
            {"risks": [found]},
            test=self.test,
            outcome=f"{outcome}{f'; limit {limit:g}' if found.verdict else ''}.",
            verdict=found.verdict,
            gated=limit is not None,
            claim=f"The risk {self.name!r} {claims.get(found.verdict or '')} the limit of {limit}, "
            f"for an attacker who knows {found.known:,} rows.",
            summary=[self.result.format(**vars(found))] if measured else [],
            next_step=steps.get(found.verdict or "", ""),
            sentences=["Risk is the share of the way from the control to a perfect attack."],
            findings=found.findings,
            tables=[grid, *_tables(evidence)] if measured else [],
            page_tables=[grid, *_tables(self.for_page(evidence))] if measured else [],
        )

    def _measure(self) -> Risk:
        rows, known = self.subject.rows, self.known
        found, best = self._best(vectors := Features(rows.vectors), known)
        if best is None:
            needs = f"{_FEWEST_KNOWN} known rows and {_FEWEST_ATTACKED} other distinct ones"
            return replace(found, findings=[f"This attack needs {needs} that it can be scored on."])
        tenth = self._best(vectors, known[: len(known) // 10])[0]
        before = None if rows.original is None else self._best(Features(rows.original), known)[0]
        found = replace(found, tenth=tenth, before=before, evidence=self.evidence(best))
        findings = [*rows.blocking_warnings, *_raw_vectors_moved(self.subject)]
        if not self.is_linked(found, best):
            findings.append(
                "The attack found nothing at all, which is also what vectors beside the wrong rows "
                "give. To show that they are paired rightly, give the raw rows with --original."
            )
        return replace(found, findings=findings)

    def _best(self, vectors: Features, known: np.ndarray) -> tuple[Risk, Scores | None]:
        found, tries = Risk(self.name, len(known), len(self.attacked)), []
        if len(known) >= _FEWEST_KNOWN and len(self.attacked) >= _FEWEST_ATTACKED:
            tries = [s for s in self.tries(vectors, known) if (s.possible - s.control).sum() > 1e-6]
        if not tries:
            return found, None
        best = max(tries, key=lambda scores: scores.risk)
        attack, control = (float(each.sum() / best.possible.sum()) for each in best[:2])
        interval = best.interval(self.units[self.attacked], len(tries))
        risk = max(best.risk, 0.0)
        return replace(found, risk=risk, interval=interval, attack=attack, control=control), best

    def _shifted(self, found: Risk) -> Iterator[str]:
        """Adjacent rows are often alike, so vectors that are one row out still show some risk."""
        for shift in (-1, 1):
            moved = self._best(Features(np.roll(self.subject.rows.vectors, shift, 0)), self.known)
            if moved[0].interval[0] > found.interval[1]:
                yield (
                    f"Each vector fits the row {'after' if shift > 0 else 'before'} its own better "
                    f"(risk {moved[0].risk:.2f}). Pair the vectors with their rows again."
                )


def _copies(subject: Subject) -> np.ndarray:
    """(n,) codes, equal for rows with one text or one raw vector."""
    rows = subject.rows
    codes = np.arange(len(rows)) if rows.original is None else rows.records
    if rows.texts is None:
        return codes
    texts = (" ".join(t.casefold().split()) if t else row for row, t in enumerate(rows.texts))
    first: dict[object, int] = {}
    return splits.link(codes, np.array([first.setdefault(text, len(first)) for text in texts]))


def _raw_vectors_moved(subject: Subject) -> Iterator[str]:
    rows = subject.rows
    if "moved" not in subject.shared:
        moved = any(record["method"] == "swap" for record in rows.provenance)
        if rows.original is not None and rows.original.shape == rows.vectors.shape:
            raw, own = np.split(duplicates.records(np.vstack([rows.original, rows.vectors])), 2)
            moved = moved or (np.isin(own, raw) & (own != raw)).mean() > 0.01
        subject.shared["moved"] = moved
    if subject.shared["moved"]:
        yield (
            "The file holds raw vectors beside other rows' ids, as after kram swap or a shuffle. "
            "Each still says all that it did of the row it came from, which this figure leaves out."
        )


def _grid(found: Risk) -> Grid:
    named = [("", found.tenth), ("", found), (", before erasure", found.before)]
    rows = [
        (
            f"{each.known:,} rows{when}",
            *map(figure, (each.attack, each.control, each.risk)),
            span(each.interval),
        )
        for when, each in named
        if each and each.risk is not None
    ]
    return Grid(("the attacker knows", "attack", "control", "risk", "95% interval"), rows)


def _tables(evidence: dict[str, Any]) -> Iterator[Grid]:
    def cell(value: Any) -> str:
        if isinstance(value, list):
            return " ".join(value)
        return value if isinstance(value, str) else figure(value)

    for title, rows in evidence.items():
        if rows:
            headers = [text.replace("_", " ") for text in (title, *list(rows[0])[1:])]
            labels = sum(isinstance(value, (str, list)) for value in rows[0].values())
            yield Grid(headers, [[*map(cell, row.values())] for row in rows], labels)
