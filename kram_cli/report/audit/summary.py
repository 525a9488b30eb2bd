"""An audit in one table and a few sentences, for someone who must decide on a release."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from kram_cli.core.criteria import Criteria
from kram_cli.core.wording import accuracy, guessed
from kram_cli.measure.results import Leakage
from kram_cli.measure.risks.assessment import Risk
from kram_cli.measure.verdict import Interval, decide
from kram_cli.report.tables import Grid, figure, span

if TYPE_CHECKING:
    from kram_cli.report.audit.result import Audit

_RISK_FINDINGS = {
    "rows": "Someone who has the raw vectors can match {:.0%} of the rows to them.",
    "words": "{:.0%} of a row's words can be recovered. Guessing gives {:.0%}.",
    "people": "{:.0%} of the rows can be linked to the same person's others. Chance is {:.0%}.",
}
_RISK_REMEDIES = {
    "rows": "Only kram fit --method certified stops rows from being matched",
    "words": "Remove sensitive text before it is embedded, or use kram fit --method certified",
    "people": "Release one row for each person, or use kram fit --method certified",
}


def deciding(audit: Audit) -> Leakage | Risk:
    """Return what sets the verdict: the concept that is furthest over, or else a risk."""
    if concepts := [each for each in audit.concepts if each.verdict == audit.verdict]:
        return max(concepts, key=lambda each: each.interval[1] - each.limit)
    return next(each for each in audit.risks if each.verdict == audit.verdict)


def finding(found: Leakage | Risk) -> str:
    """Say in plain terms what an attacker achieved."""
    is_measured = found.risk is not None if isinstance(found, Risk) else bool(found.probes)
    if not is_measured:
        return f"There are too few rows to test {found.name!r}."
    if isinstance(found, Risk):
        return _RISK_FINDINGS[found.name].format(found.attack, found.control)
    before = found.before.leakage if found.before and found.before.probes else None
    return guessed(found.name, found.probed_classes, found.leakage, before)


def explanation(audit: Audit) -> Iterator[str]:
    """Say how the deciding figure stands against its limit, and what else the verdict rests on."""
    found = deciding(audit)
    if isinstance(found, Risk):
        reasons = list(found.findings) if found.verdict != "fail" else []
    else:
        clear_fail = found.interval[0] > found.limit
        findings = [each for part in (found, *(found.parts or ())) for each in part.findings]
        findings.sort(key=lambda each: not each.blocks_pass)
        reasons = [] if found.verdict == "pass" or clear_fail else [f.message for f in findings]
        if found.probes:
            allowed = f"limit allows {accuracy(found.limit, found.probed_classes)}"
            top = accuracy(found.interval[1], found.probed_classes)
            yield f"The {allowed}." if clear_fail else f"It may be up to {top}, and the {allowed}."
    yield from [reason for reason in reasons if reason not in audit.rows.warnings][:2]
    if audit.on_training_rows:
        yield "The eraser was fitted on these rows, so the verdict does not speak for new rows."


def scope(audit: Audit) -> str:
    """Say which rows were audited, and what the table's figures mean."""
    rows = audit.rows
    share = f" of {rows.total_rows:,}" if len(rows) < rows.total_rows else ""
    unseen = ", without those that the model may have seen" if rows.skipped_rows else ""
    counted = {"leakage": audit.concepts, "risk": [each for each in audit.risks if each.verdict]}
    meaning = f"A {' or '.join(filter(counted.get, counted))} of 0 is chance, and 1 is certainty."
    return f"Tested on {len(rows):,}{share} rows{unseen}. {meaning}"


class Line(NamedTuple):
    """A row of the summary's table. One that counts in the verdict is also drawn on the page."""

    title: str
    now: float | None
    interval: Interval | None = None
    before: float | None = None
    limit: float | None = None
    verdict: str | None = None
    subject: Leakage | Risk | None = None


def overview(audit: Audit) -> Grid:
    """Return one table of what counts in the verdict, and of what erasure cost."""
    lines = [*verdict_lines(audit), *cost_lines(audit)]
    columns = {
        "": [line.title for line in lines],
        "before": [figure(line.before) for line in lines],
        "now": [figure(line.now) for line in lines],
        "95% interval": [span(line.interval) if line.interval else "" for line in lines],
        "limit": ["" if line.limit is None else f"{line.limit:g}" for line in lines],
        "verdict": [line.verdict or "" for line in lines],
    }
    filled = {title: cells for title, cells in columns.items() if any(cells)}
    return Grid(list(filled), list(zip(*filled.values(), strict=True)))


def verdict_lines(audit: Audit) -> Iterator[Line]:
    for whole in audit.concepts:
        for each in (whole, *(whole.parts or ())):
            now = each.leakage if each.probes else None
            before = each.before.leakage if each.before else None
            title = f"leakage of {each.name}"
            yield Line(title, now, each.interval, before, each.limit, each.verdict, each)
            for title, found in _stronger_attackers(each, audit.criteria):
                verdict = decide(found.interval, each.limit)
                yield Line(title, found.leakage, found.interval, None, each.limit, verdict, each)
    for risk in (each for each in audit.risks if each.verdict):
        before = risk.before.risk if risk.before else None
        title = f"risk to {risk.name}"
        yield Line(title, risk.risk, risk.interval, before, risk.limit, risk.verdict, risk)


def _stronger_attackers(concept: Leakage, criteria: Criteria) -> Iterator[tuple[str, Any]]:
    if concept.projected and (criteria.attacker_labels or 0) > concept.labelled_rows:
        yield f"  with {concept.projected.labels:,} labels", concept.projected
    if concept.pooled and criteria.pooled:
        yield "  with each group pooled", concept.pooled
    if measured := [each for each in concept.by if each.interval]:
        most = max(measured, key=lambda each: (each.verdict != "pass", each.leakage))
        yield f"  where {most.column} is {most.value}", most


def cost_lines(audit: Audit) -> Iterator[Line]:
    if audit.search:
        found = audit.search.raw_queries
        yield Line("search: top ten kept", found.recall, found.recall_interval)
        yield Line("  within the top 100", found.recall_in_100)
        if worst := found.worst_class:
            yield Line(f"  worst class: {worst.value}", worst.recall)
    if matches := audit.retrieval:
        before = matches.before.hit if matches.before else None
        yield Line("a match comes first", matches.hit, matches.hit_interval, before)
    for task in audit.tasks:
        before = task.before.score if task.before else None
        yield Line(f"task score: {task.name}", task.score, task.interval, before)
        if lowest := task.worst_class:
            before = task.before.by_class[lowest.concept].get(lowest.value) if task.before else None
            yield Line(f"  worst class: {lowest.value}", lowest.score, None, before)


def next_step(audit: Audit, has_command: bool = False) -> str:
    """Say what to do about an audit that did not pass, leading up to a command if there is one."""
    found, rows = deciding(audit), audit.rows
    if audit.verdict == "fail" and isinstance(found, Risk):
        step = _RISK_REMEDIES[found.name]
    elif audit.verdict == "fail":
        is_raw = rows.original is None and not rows.provenance
        step = f"Erase {found.name!r} first" if is_raw else "Fit a stronger eraser on the raw rows"
    elif rows.blocking_warnings or (isinstance(found, Risk) and found.findings):
        step = "Settle the doubt, and audit them again"
    elif has_command:
        step = "A larger sample may decide"
    elif rows.skipped_rows > len(rows):
        step = "Audit a file that the model never saw, or apply it to this one and audit the output"
    else:
        needed = getattr(found, "rows_needed", None)
        step = f"About {needed:,} labelled rows may decide" if needed else "More rows may decide"
    return f"Do not release these vectors. {step}{':' if has_command else '.'}"
