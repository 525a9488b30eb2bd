"""An audit as JSON, as sentences and as tables. The page is made of the same ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rich.console import RenderableType

from kram_cli.measure.audit import Audit
from kram_cli.measure.fairness import GAPS
from kram_cli.measure.metrics import METRICS
from kram_cli.measure.results import Leakage, Reading
from kram_cli.measure.tasks import TaskResult
from kram_cli.report.alignment import scores_grid
from kram_cli.report.tables import Grid, figure, headline, span, table
from kram_cli.report.terminal import plain

_CLASSES_SHOWN = 12
_FAIRNESS_SHOWN = 12


class Scope(NamedTuple):
    """What is known of the audited rows from reading them."""

    total_rows: int
    trained_rows: int | None
    """With a model, the rows that were left out because it trained on them or their group."""
    warnings: Sequence[str]


def audit_data(result: Audit, scope: Scope) -> dict[str, Any]:
    trained = {} if scope.trained_rows is None else {"trained_rows": scope.trained_rows}
    return result.to_dict() | {"total_rows": scope.total_rows} | trained


def warnings(result: Audit, every: bool) -> Iterator[str]:
    for concept in result.concepts:
        for finding in concept.findings:
            if every or finding.kind == "near-duplicates":
                yield f"{concept.name}: {finding.message}"


def audited(result: Audit, scope: Scope) -> str:
    """Which rows the figures are about."""
    total, trained, _ = scope
    text = f"Audited {result.rows:,} " + (f"of {total:,} rows" if result.rows < total else "rows")
    if trained is not None:
        text += " that the model never trained on"
        text += f"; {trained:,} that match its training rows are left out" if trained else ""
    return text + "."


def summary(result: Audit) -> str:
    """The verdict in plain words."""
    names = ", ".join(repr(c.name) for c in result.concepts if c.verdict == result.verdict)
    claim = {
        "pass": f"No probe recovers {names} beyond",
        "fail": f"A probe recovers {names} beyond",
        "inconclusive": f"These rows cannot show that {names} is under",
    }[result.verdict]
    return f"{claim} the limit of {result.limit:g}."


def outcome(concept: Leakage) -> str:
    if not concept.probes:
        return "Leakage was not measured."
    before = f"; {figure(concept.before.leakage)} before" if concept.before else ""
    return f"Leakage {figure(concept.leakage)} (95% interval {span(concept.interval)}){before}."


def details(concept: Leakage) -> Iterator[str]:
    """Short sentences on the labels and on what the headline leaves out."""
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
    if concept.auc is not None:
        auc_before = concept.before and concept.before.auc
        earlier = f"; {figure(auc_before)} before" if auc_before else ""
        yield f"AUC {figure(concept.auc)}{earlier}."
    if concept.rows_needed:
        yield f"About {concept.rows_needed:,} labelled rows would decide it."


def readings(concept: Leakage) -> dict[str, Reading]:
    control = {"shuffled labels": concept.control} if concept.control else {}
    return {probe.name: probe for probe in concept.probes} | control


def probe_grid(concept: Leakage) -> Grid:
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


def task_grid(task: TaskResult) -> Grid:
    sides = [task.before, task] if task.before else [task]
    rows = [
        (task.metric, *(figure(side.score) for side in sides)),
        ("  95% interval", *(span(side.interval) for side in sides)),
    ]
    entries = list(zip(*(side.fairness for side in sides), strict=True))
    least_even = sorted(entries, key=lambda entry: -(entry[-1].gdp or 0))[:_FAIRNESS_SHOWN]
    for entry in entries:
        for key, gap in GAPS.items():
            values = [getattr(each, key) for each in entry]
            if values[-1] is not None and (entry in least_even or not entry[0].coordinate):
                name = entry[0].coordinate or entry[0].concept
                rows.append((f"{gap.title} by {name}", *map(figure, values)))
    return Grid((f"task {task.name}", *(("before", "after") if task.before else ("score",))), rows)


def changes(result: Audit) -> Iterator[str]:
    for key, (before, after) in result.metrics.items():
        yield f"{METRICS[key].title} {figure(before)} before, {figure(after)} after."


def audit_views(result: Audit, scope: Scope) -> Iterator[RenderableType]:
    yield plain(audited(result, scope))
    for concept in result.concepts:
        yield plain(f"\n{concept.name} ({concept.kind})", "bold")
        if concept.probes:
            yield table(*probe_grid(concept))
            yield ""
        yield from map(plain, details(concept))
        for finding in concept.findings:
            yield plain("Finding: ", "yellow") + plain(finding.message)
        yield headline(concept.verdict, outcome(concept))
    for task in result.tasks:
        yield ""
        yield table(*task_grid(task))
    if result.alignment:
        yield plain("\nNeighbours kept", "bold")
        yield table(*scores_grid(result.alignment), labels=0)
        yield from map(plain, changes(result))
    yield ""
    yield headline(result.verdict, summary(result))
