"""Inference: how much of each concept can be read from a vector."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from kram_cli.api.auditing import leakage_summary as summary
from kram_cli.api.auditing.leakage_charts import figures, readings
from kram_cli.api.auditing.section import Section, Subject, not_tested
from kram_cli.data.concepts import Concept
from kram_cli.measure.results import Leakage, Reading
from kram_cli.report.tables import Grid, estimate, figure, span

_CLASSES_SHOWN = 12
_WARNED = ("near-duplicates", "copies", "more-labels")


def check(subject: Subject) -> Iterator[Section]:
    rows = subject.rows
    if not rows.concepts:
        yield not_tested("read a concept, such as age", "--concept COLUMN")
        return
    from kram_cli.measure.leakage import check_audit
    from kram_cli.measure.side_knowledge import check_subgroups

    check_subgroups(rows.by, rows.concepts)
    for side in (rows.vectors, rows.original):
        if side is not None:
            check_audit(side, rows.concepts)
    for concept in rows.concepts:
        found = _measure(subject, concept)
        yield Section(
            f"{found.name} ({found.kind})",
            {"concepts": [found]},
            test=f"read {found.name!r}",
            outcome=_outcome(found),
            verdict=found.verdict,
            gated=subject.criteria.stated,
            claim=summary.claim(found, subject.criteria.pooled),
            summary=list(summary.meaning(found, subject.criteria.pooled)),
            next_step=summary.next_step(found, subject),
            sentences=list(_details(found)),
            findings=[each.message for each in found.findings],
            warnings=[f"{found.name}: {f.message}" for f in found.findings if f.kind in _WARNED],
            tables=[_attacker_grid(found), _probe_grid(found)] if found.probes else [],
            figures=partial(figures, found, concept, subject),
        )


def _measure(subject: Subject, concept: Concept) -> Leakage:
    from kram_cli.measure.judging import judge, simulated_attack

    rows, criteria, hints = subject.rows, subject.criteria, subject.shared
    how: dict[str, Any] = {"seed": subject.seed, "device": subject.device}
    simulated = simulated_attack(rows, concept, subject.eraser, criteria, **how)
    probe: Any = partial(
        judge, concept=concept, criteria=criteria, progress=subject.progress, **how
    )
    found = probe(rows.vectors, rows, simulated=simulated, hints=hints.get("task predictions"))
    if rows.original is None:
        return found
    before = probe(rows.original, replace(rows, by=()), hints=hints.get("task predictions before"))
    return replace(found, before=before)


def _outcome(found: Leakage) -> str:
    if not found.probes:
        return "Leakage was not measured."
    before = f"; {figure(found.before.leakage)} before" if found.before else ""
    measured = " ".join(
        filter(None, [estimate(found.leakage, found.interval), f"({span(found.interval)})"])
    )
    return f"Leakage {measured}{before}; limit {found.limit:g}."


def _details(concept: Leakage) -> Iterator[str]:
    share = concept.labelled_rows / max(concept.rows, 1)
    yield (
        f"{concept.labelled_rows:,} of {concept.rows:,} rows are labelled ({share:.0%}), and "
        f"{concept.tested_rows:,} of those were test rows."
    )
    if concept.classes:
        counts = [f"{name!r} {count:,}" for name, count in concept.classes.items()]
        if len(counts) > _CLASSES_SHOWN:  # the rarest are the likeliest to be misspellings
            counts[_CLASSES_SHOWN - 5 : -4] = [f"({len(counts) - _CLASSES_SHOWN + 1:,} more)"]
        yield f"Classes: {', '.join(counts)}."
    if worst := concept.worst:
        part = "class" if concept.classes else "coordinate"
        yield f"Worst {part}: {worst.name!r}, {figure(worst.leakage)} ({span(worst.interval)})."
    if (exposed := concept.exposure) and exposed.share > 2 * exposed.chance + 0.01:
        told = "the class" if concept.classes else "whether the value is above the median"
        yield (
            f"An attacker who answers only where it is surest can tell {told} for "
            f"{exposed.share:.0%} of the rows, and be right {exposed.precision:.0%} of the time."
        )
    if concept.rows_needed:
        yield f"About {concept.rows_needed:,} labelled rows would decide it."


def _probe_grid(concept: Leakage) -> Grid:
    def cells(reading: Reading | None) -> tuple[str, ...]:
        return (figure(reading.leakage), span(reading.interval)) if reading else ("", "")

    after = readings(concept)
    if not concept.before:
        rows = [(name, *cells(reading)) for name, reading in after.items()]
        return Grid(("probe", "leakage", "95% interval"), rows)
    before = readings(concept.before)
    return Grid(
        ("probe", "before", "95% interval", "after", "95% interval"),
        [(name, *cells(before.get(name)), *cells(reading)) for name, reading in after.items()],
    )


def _attacker_grid(concept: Leakage) -> Grid:
    """The leakage by what the attacker has."""
    found: list[tuple[str, Any]] = [(f"{point.labels:,} labels", point) for point in concept.curve]
    if (more := concept.projected) and more.labels > concept.labelled_rows:
        found.append((f"{more.labels:,} labels, projected", more))
    if pooled := concept.pooled:
        found.append((f"{pooled.groups:,} groups, pooled", pooled))
    for each in concept.by:
        counted = f"{each.rows:,} rows, {each.verdict or 'one label'}"
        found.append((f"within {each.column} {each.value} ({counted})", each))
    rows = []
    for name, at in found:
        cells = (estimate(at.leakage, at.interval), span(at.interval)) if at.interval else ("", "")
        rows.append((name, *cells))
    if concept.bound is not None:
        bins = "" if concept.classes else ", by quantile bins"
        rows.append((f"any attacker: the bound{bins}", "", f"at most {figure(concept.bound)}"))
    return Grid(("attacker", "leakage", "95% interval"), rows)
