"""An audit as JSON, as sentences and as tables. The page is made of the same ones."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from kram_cli.measure.metrics import METRICS
from kram_cli.measure.results import Leakage, Reading
from kram_cli.report.alignment import scores_grid
from kram_cli.report.retrieval import retrieval_grid
from kram_cli.report.summary import Scope, paragraphs, verdict_line
from kram_cli.report.tables import Grid, figure, headline, span, table
from kram_cli.report.tasks import DEPLOYED, task_grids
from kram_cli.report.terminal import plain
from kram_cli.workflows.auditing import Audit

_CLASSES_SHOWN = 12
_WARNED = ("near-duplicates", "copies", "more-labels")


def audit_data(result: Audit, scope: Scope) -> dict[str, Any]:
    trained = {} if scope.trained_rows is None else {"trained_rows": scope.trained_rows}
    return result.to_dict() | {"total_rows": scope.total_rows} | trained


def warnings(result: Audit, every: bool) -> Iterator[str]:
    """The findings that go to stderr. Doubts about the input went there as it was read."""
    for concept in result.concepts:
        for finding in concept.findings:
            if finding.kind in _WARNED or (every and finding.kind != "doubtful-input"):
                yield f"{concept.name}: {finding.message}"


def outcome(concept: Leakage) -> str:
    judged = f"Limit {concept.limit:g}, attacker with {concept.attacker_labels:,} labels."
    if not concept.probes:
        return f"Leakage was not measured. {judged}"
    before = f"; {figure(concept.before.leakage)} before" if concept.before else ""
    measured = f"Leakage {figure(concept.leakage)} (95% interval {span(concept.interval)})"
    return f"{measured}{before}. {judged}"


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
    if exposed := concept.exposure:
        named = "name" if concept.classes else "place over or under the median"
        yield (
            f"The best probe's surest guesses {named} {exposed.share:.1%} of rows with "
            f"{exposed.precision:.0%} precision; chance gives {exposed.chance:.1%}."
        )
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


def attacker_grid(concept: Leakage) -> Grid:
    """The leakage by what the attacker has."""
    points = [(f"{point.labels:,} labels", point) for point in concept.curve]
    if (more := concept.projected) and more.labels > concept.labelled_rows:
        points.append((f"{more.labels:,} labels, projected", more))
    rows = [(name, figure(point.leakage), span(point.interval)) for name, point in points]
    if concept.bound is not None:
        bins = "" if concept.classes else ", by quantile bins"
        rows.append((f"any attacker: the bound{bins}", "", f"at most {figure(concept.bound)}"))
    if pooled := concept.pooled:
        rows.append(
            (f"{pooled.groups:,} groups, pooled", figure(pooled.leakage), span(pooled.interval))
        )
    for each in concept.by:
        name = (
            f"within {each.column} {each.value} ({each.rows:,} rows, {each.verdict or 'one label'})"
        )
        rows.append((name, figure(each.leakage), span(each.interval) if each.interval else ""))
    return Grid(("attacker", "leakage", "95% interval"), rows)


def changes(result: Audit) -> Iterator[str]:
    for key, (before, after) in result.metrics.items():
        yield f"{METRICS[key].title} {figure(before)} before, {figure(after)} after."


def audit_views(result: Audit, scope: Scope) -> Iterator[RenderableType]:
    verdict = headline(result.verdict, verdict_line(result, scope.pooled))
    yield verdict
    for title, text in paragraphs(result, scope):
        yield Text.assemble("\n", (f"{title}. ", "bold"), plain(text))
    for concept in result.concepts:
        yield plain(f"\n{concept.name} ({concept.kind})", "bold")
        for grid in (attacker_grid(concept), probe_grid(concept)) if concept.probes else ():
            yield from (table(*grid), "")
        yield from map(plain, details(concept))
        for finding in concept.findings:
            yield plain("Finding: ", "yellow") + plain(finding.message)
        yield headline(concept.verdict, outcome(concept))
    for task in result.tasks:
        for grid in task_grids(task):
            yield from ("", table(*grid))
        yield from [plain(DEPLOYED, "dim")] * bool(task.deployed)
    if result.retrieval:
        yield from (plain("\nMatches found", "bold"), table(*retrieval_grid(result.retrieval)))
    if result.alignment:
        yield plain("\nNeighbours kept", "bold")
        yield table(*scores_grid(result.alignment), labels=0)
        yield from map(plain, changes(result))
    yield from ("", verdict)
