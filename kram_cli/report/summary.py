"""An audit in a few plain sentences, for someone who must sign it off."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date

from kram_cli.measure.results import Leakage
from kram_cli.workflows.auditing import Audit


@dataclass(frozen=True)
class Scope:
    """What is known of the audited rows from reading them."""

    name: str
    total_rows: int
    trained_rows: int | None
    """With a model, the rows that were left out because it trained on them or their group."""
    warnings: Sequence[str]
    pooled: bool
    day: date = field(default_factory=date.today)


def verdict_line(result: Audit, pooled: bool) -> str:
    """A verdict never stands without its limit and its attacker."""
    claim = {
        "pass": "No probe recovers {} beyond",
        "fail": "A probe recovers {} beyond",
        "inconclusive": "These rows cannot show that {} is under",
    }[result.verdict]
    alike: dict[tuple[float, int], list[str]] = {}
    for concept in result.concepts:
        if concept.verdict == result.verdict:
            alike.setdefault((concept.limit, concept.attacker_labels), []).append(
                repr(concept.name)
            )
    return " ".join(
        f"{claim.format(', '.join(names))} the limit of {limit:g}, for an attacker with "
        f"{labels:,} labels{' who can pool a group' * pooled}."
        for (limit, labels), names in alike.items()
    )


def paragraphs(result: Audit, scope: Scope) -> Iterator[tuple[str, str]]:
    """Each with its title."""
    yield "Tested", _tested(result, scope)
    yield "Meaning", " ".join(each for c in result.concepts for each in _meaning(c, scope.pooled))
    yield "Basis", _basis(result.concepts)
    if lost := " ".join(_lost(result)):
        yield "Cost", lost
    yield "Next", " ".join(dict.fromkeys(_next(c, result.verdict) for c in _deciding(result)))


def _deciding(result: Audit) -> list[Leakage]:
    return [concept for concept in result.concepts if concept.verdict == result.verdict]


def _tested(result: Audit, scope: Scope) -> str:
    targets = [f"{c.name!r} from {c.labelled_rows:,} labelled rows" for c in result.concepts]
    day = scope.day
    text = (
        f"On {day.day} {day:%B %Y}, models were trained to predict {' and '.join(targets)} of "
        f"{scope.name}"
    )
    if (trained := scope.trained_rows) is None:
        return f"{text}."
    left = f"; {trained:,} that match its training rows are left out" * bool(trained)
    return f"{text}, once erased. The eraser never trained on them{left}."


def _skill(concept: Leakage, leakage: float) -> str:
    """A class's leakage as balanced accuracy, and a number's as R^2."""
    if not concept.classes:
        return f"explains {leakage:.0%} of the variance"
    return f"is right {_chance(concept) + leakage * (1 - _chance(concept)):.0%} of the time"


def _chance(concept: Leakage) -> float:
    return 1 / concept.probed_classes


def _meaning(concept: Leakage, pooled: bool) -> Iterator[str]:
    if not concept.probes:
        yield f"{concept.name!r} could not be measured."
        return
    guessing = (
        f"{_chance(concept):.0%}, with each class counted equally" if concept.classes else "0%"
    )
    yield (
        f"For {concept.name!r} the best attacker we built, with {concept.labelled_rows:,} labels, "
        f"{_skill(concept, concept.leakage)}; guessing gives {guessing}. At the top of the 95% "
        f"interval it {_skill(concept, concept.interval[1])}."
    )
    if concept.question and concept.probed_classes != 2:
        yield f"At worst, {concept.question.sentence}."
    for part in concept.parts or ():
        yield f"For {part.name!r} alone it {_skill(part, part.leakage)}."
    if (before := concept.before) and before.probes:
        yield f"Before erasure it {_skill(before, before.leakage)}."
    if (more := concept.projected) and more.leakage > concept.leakage + 0.005:
        yield f"With {more.labels:,} labels we expect that it {_skill(concept, more.leakage)}."
    if concept.pooled and (pooled or concept.pooled.leakage > concept.leakage + 0.05):
        yield f"Given each group's rows together, it {_skill(concept, concept.pooled.leakage)}."
    if measured := [each for each in concept.by if each.leakage is not None]:
        most = max(measured, key=lambda each: (each.verdict != "pass", each.leakage))
        yield f"Where {most.column} is {most.value!r}, leakage is {most.leakage:.2f}."


def _basis(concepts: Sequence[Leakage]) -> str:
    bounds = [
        f"{c.bound:.3f} for {c.name!r}" + " (by its quantile bins)" * (not c.classes)
        for c in concepts
        if c.bound is not None
    ]
    text = "This is a measurement, not a bound: a better attacker, or more labels, may read more."
    if bounds:
        others = f" For the other concepts, t{text[1:]}" * (len(bounds) < len(concepts))
        text = (
            "The rows take few values, so there is also a bound. No attacker who sees one row, "
            f"whatever their labels, can exceed a leakage of {', '.join(bounds)}"
            f"{', each' * (len(bounds) > 1)} with 95% confidence.{others}"
        )
    return (
        f"{text} Leakage runs from 0 at chance to 1. A class's is accuracy beyond chance and a "
        "number's is R², so the two are on different scales."
    )


def _lost(result: Audit) -> Iterator[str]:
    for score in result.alignment.scores if result.alignment else ():
        if score.k == 10:
            yield f"A row keeps {10 * score.score:.1f} of its 10 nearest neighbours."
    if (found := result.retrieval) and found.before:
        hits = f"{found.hit:.0%} of the time, against {found.before.hit:.0%} before"
        yield f"A search finds a match first {hits}."
    for task in result.tasks:
        if task.before:
            old = (
                f", or {task.deployed.score:.2f} if its model is not retrained"
                if task.deployed
                else ""
            )
            yield f"Task {task.name!r} goes from {task.before.score:.2f} to {task.score:.2f}{old}."


def _next(concept: Leakage, verdict: str) -> str:
    if blocks := [f.message for f in concept.findings if f.blocks_pass and verdict != "fail"]:
        return f"Do not release yet. {blocks[0]}"
    if verdict == "fail":
        return (
            "Do not release these vectors as they are. Erase with kram fit --max-leakage, or with "
            "--method certified for a bound, and audit again."
        )
    if verdict == "inconclusive":
        open_in = [each for each in concept.by if each.verdict == "inconclusive"]
        where = f" where {open_in[0].column} is {open_in[0].value!r}" if open_in else ""
        needed = (
            f"about {concept.rows_needed:,} labelled rows" if concept.rows_needed else "more labels"
        )
        where *= not concept.rows_needed
        return f"Do not release yet. Audit {concept.name!r} again with {needed}{where}."
    if any(finding.kind == "more-labels" for finding in concept.findings):
        return (
            "Release only if an attacker could not label many more rows, for the pass would not "
            "survive ten times as many. Otherwise audit with --attacker-labels."
        )
    return (
        "Release if that limit and attacker fit your case, and audit again when the data changes."
    )
