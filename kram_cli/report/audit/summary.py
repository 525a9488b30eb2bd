"""An audit in one table and a few sentences, for someone who must decide on a release."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kram_cli.core.wording import accuracy, guessed
from kram_cli.measure.audit_result import AuditResult
from kram_cli.measure.results import Leakage
from kram_cli.measure.risks.assessment import Risk
from kram_cli.measure.verdict import Interval
from kram_cli.report.tables import Grid, figure, span


class RiskWording(NamedTuple):
    test: str
    """It completes the words "Whether an attacker can"."""
    option: str
    result: str
    remedy: str


RISKS = {
    "rows": RiskWording(
        test="match rows to their originals",
        option="--original",
        result="Someone who has the raw vectors can match {attack:.0%} of the rows to them.",
        remedy="Only kram fit --method certified stops rows from being matched.",
    ),
    "words": RiskWording(
        test="recover a row's words",
        option="--text",
        result="{attack:.0%} of a row's words can be recovered. Guessing gives {control:.0%}.",
        remedy="Remove sensitive text before it is embedded, or use kram fit --method certified.",
    ),
    "people": RiskWording(
        test="link two rows of one person",
        option="--group",
        result="{attack:.0%} of the rows can be linked to another of the same person. Chance is "
        "{control:.0%}.",
        remedy="Release one row for each person, or use kram fit --method certified.",
    ),
}


class Commands(NamedTuple):
    """The commands that a next step may suggest. Each is empty where none can be given."""

    erase: Sequence[str] = ()
    sample_more: Sequence[str] = ()


def classes_of(concept: Leakage) -> int | None:
    return concept.probed_classes if concept.classes else None


def deciding(audit: AuditResult) -> Leakage | Risk:
    """Return what sets the verdict: the concept that is furthest over, or else a risk."""
    if concepts := [each for each in audit.concepts if each.verdict == audit.verdict]:
        return max(concepts, key=lambda each: each.interval[1] - each.limit)
    return next(each for each in audit.risks if each.verdict == audit.verdict)


def finding(found: Leakage | Risk) -> str:
    """Say in plain terms what an attacker achieved."""
    if isinstance(found, Risk):
        if found.risk is None:
            return f"There are too few rows to try to {RISKS[found.name].test}."
        return RISKS[found.name].result.format(attack=found.attack, control=found.control)
    if not found.probes:
        return f"There are too few labels to measure {found.name!r}."
    before = found.before.leakage if found.before and found.before.probes else None
    return guessed(found.name, classes_of(found), found.leakage, before)


def explanation(audit: AuditResult) -> Iterator[str]:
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
            allowed = f"limit allows {accuracy(found.limit, classes_of(found))}"
            top = accuracy(found.interval[1], classes_of(found))
            yield f"The {allowed}." if clear_fail else f"It may be up to {top}, and the {allowed}."
    yield from [reason for reason in reasons if reason not in audit.rows.warnings][:2]
    if audit.on_training_rows:
        yield "The eraser was fitted on these rows, so the verdict does not speak for new rows."


def scope(audit: AuditResult) -> str:
    """Say which rows were audited, and what the table's figures mean."""
    rows = audit.rows
    share = f" of {rows.total_rows:,}" if len(rows) < rows.total_rows else ""
    unseen = " that the model never trained on" if rows.skipped_rows else ""
    named = {"leakage": audit.concepts, "risk": audit.counted_risks}
    measures = " or ".join(name for name, found in named.items() if found)
    meaning = f"A {measures} of 0 is chance, and 1 is certainty."
    return f"Tested on {len(rows):,}{share} rows{unseen}. {meaning}"


class _Line(NamedTuple):
    title: str
    before: float | None
    now: float | None
    interval: Interval | None = None
    limit: float | None = None
    verdict: str | None = None


def overview(audit: AuditResult) -> Grid:
    """Return one table of what counts in the verdict, and of what erasure cost."""
    return _grid([*_verdict_lines(audit), *_cost_lines(audit)])


def costs(audit: AuditResult) -> Grid:
    return _grid(list(_cost_lines(audit)))


def _grid(lines: list[_Line]) -> Grid:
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


def _verdict_lines(audit: AuditResult) -> Iterator[_Line]:
    for whole in audit.concepts:
        for each in (whole, *(whole.parts or ())):
            before = each.before.leakage if each.before else None
            now = each.leakage if each.probes else None
            title = f"leakage of {each.name}"
            yield _Line(title, before, now, each.interval, each.limit, each.verdict)
        if (more := whole.projected) and (
            audit.criteria.attacker_labels or 0
        ) > whole.labelled_rows:
            yield _Line(f"  with {more.labels:,} labels", None, more.leakage, more.interval)
        if (pooled := whole.pooled) and audit.criteria.pooled:
            title = "  with each group pooled"
            yield _Line(title, None, pooled.leakage, pooled.interval, whole.limit, pooled.verdict)
        if measured := [each for each in whole.by if each.interval]:
            most = max(measured, key=lambda each: (each.verdict != "pass", each.leakage))
            title = f"  where {most.column} is {most.value}"
            yield _Line(title, None, most.leakage, most.interval, whole.limit, most.verdict)
    for risk in audit.counted_risks:
        before = risk.before.risk if risk.before else None
        yield _Line(
            f"risk to {risk.name}", before, risk.risk, risk.interval, risk.limit, risk.verdict
        )


def _cost_lines(audit: AuditResult) -> Iterator[_Line]:
    if audit.search:
        found = audit.search.raw_queries
        yield _Line("top ten still found", None, found.recall, found.recall_interval)
        yield _Line("  in the top hundred", None, found.recall_in_100)
        if worst := found.worst_class:
            yield _Line(f"  worst class: {worst.value}", None, worst.recall)
    if matches := audit.retrieval:
        before = matches.before.hit if matches.before else None
        yield _Line("a match comes first", before, matches.hit, matches.hit_interval)
    for task in audit.tasks:
        before = task.before.score if task.before else None
        yield _Line(f"score of task {task.name}", before, task.score, task.interval)
        if lowest := task.worst_class:
            earlier = (
                task.before.by_class[lowest.concept].get(lowest.value) if task.before else None
            )
            yield _Line(f"  worst class: {lowest.value}", earlier, lowest.score)


def next_step(audit: AuditResult, commands: Commands) -> tuple[str, Sequence[str]]:
    """Return one sentence and, where there is one, the command that it suggests."""
    found, rows = deciding(audit), audit.rows
    if audit.verdict == "pass":
        return "", ()
    if audit.verdict == "fail":
        if isinstance(found, Risk):
            return f"Do not release these vectors. {RISKS[found.name].remedy}", ()
        if rows.original is None and not rows.provenance:
            step = f"Do not release these vectors. Erase {found.name!r} first"
        else:
            step = "Do not release these vectors. Fit a stronger eraser on the raw rows"
        return (f"{step}:", commands.erase) if commands.erase else (f"{step}.", ())
    if isinstance(found, Risk):
        blocked = bool(found.findings)
    else:
        blocked = any(each.blocks_pass for each in found.findings) and not found.rows_needed
    if commands.sample_more and not rows.blocking_warnings:
        return "Do not release these vectors yet. A larger sample may decide:", commands.sample_more
    if blocked:
        return "Do not release these vectors yet.", ()
    needed = getattr(found, "rows_needed", None)
    more = f"About {needed:,} labelled rows" if needed else "More rows"
    unseen = " that the model never saw" if rows.skipped_rows else ""
    return f"Do not release these vectors yet. {more}{unseen} would decide it.", ()


def not_tested(audit: AuditResult) -> Iterator[str]:
    """Name each attack that the audit had no columns for."""
    if not audit.concepts:
        yield "guess a concept, such as age (--concept)"
    elif not audit.criteria.pooled and audit.rows.groups is None:
        yield "guess more from several rows of one person (--group)"
    tested = {risk.name for risk in audit.risks}
    yield from (
        f"{each.test} ({each.option})" for name, each in RISKS.items() if name not in tested
    )
