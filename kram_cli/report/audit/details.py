"""Every figure of an audit, in sections of tables, for --verbose and for the page."""

from collections.abc import Callable, Iterator
from typing import Any

from kram_cli.core.wording import guessed
from kram_cli.measure.fairness import GAPS
from kram_cli.measure.results import Leakage
from kram_cli.measure.risks.assessment import Risk
from kram_cli.measure.tasks import TaskResult
from kram_cli.report.terminal import Grid, figure, span

_RISK_FINDINGS = {
    "rows": "Someone who has the raw vectors can match {:.0%} of the rows to them.",
    "words": "{:.0%} of a row's words can be recovered. Guessing gives {:.0%}.",
    "people": "{:.0%} of the rows can be linked to the same person's others. Chance is {:.0%}.",
}
_MOST_SHOWN = 12
_RISK = "A risk is how far an attack gets from guessing without the vectors, 0, to perfection, 1."
_TASK = (
    "DP (demographic parity) is the gap between groups in how often each prediction is made. The "
    "TPR gap is the widest gap in how often a true case is found, and the FPR gap in how often a "
    "false one is flagged. GDP is how far the mean prediction moves with a number. 0 is even. A "
    "model that is not retrained has learned from the raw rows, and is fed the erased ones."
)

Rows = Iterator[tuple[str, str]]
Section = tuple[str, str, list[Grid]]
"""A title, its text and its tables."""


def finding(found: Leakage | Risk) -> str:
    """Say in plain terms what an attacker achieved."""
    is_measured = found.risk is not None if isinstance(found, Risk) else bool(found.probes)
    if not is_measured:
        return f"There are too few rows to test {found.name!r}."
    if isinstance(found, Risk):
        return _RISK_FINDINGS[found.name].format(found.attack, found.control)
    before = found.before.leakage if found.before and found.before.probes else None
    return guessed(found.name, found.probed_classes, found.leakage, before)


def concept_section(concept: Leakage) -> Section:
    tables = [_compared("attacker", concept, _attackers), _compared("probe", concept, _probes)]
    return f"Leakage of {concept.name}", " ".join(_about_concept(concept)), tables


def risk_section(risk: Risk, with_words: bool) -> Section:
    tables = [_compared("attacker", risk, _attacks), *_evidence(risk, with_words)]
    return f"Risk to {risk.name}", " ".join([finding(risk), _RISK, *risk.findings]), tables


def task_section(task: TaskResult) -> Section:
    return f"The task {task.name}", _TASK, [_compared(task.metric, task, _scores)]


def _about_concept(concept: Leakage) -> Iterator[str]:
    yield finding(concept)
    yield f"{concept.labelled_rows:,} of {concept.rows:,} rows are labelled."
    if concept.classes:
        counts = [f"{name!r} has {count:,}" for name, count in concept.classes.items()]
        yield f"Each class counts equally. Of those rows, {', '.join(counts[:_MOST_SHOWN])}."
    if concept.question and concept.probed_classes != 2:
        yield f"At worst, {concept.question.sentence}."
    yield from (each.message for each in concept.findings)


def _compared(title: str, found: Any, rows_of: Callable[[Any], Rows]) -> Grid:
    """Return a result's rows, with a column for each version of the vectors."""
    sides = {
        "before": found.before,
        "now": found,
        "not retrained": getattr(found, "deployed", None),
    }
    columns = {name: dict(rows_of(side)) for name, side in sides.items() if side}
    rows = [(row, *(cells.get(row, "") for cells in columns.values())) for row in columns["now"]]
    return Grid((title, *columns), rows)


def _reading(reading: Any) -> str:
    return f"{figure(reading.leakage)} ({span(reading.interval)})" if reading.interval else ""


def _attackers(concept: Leakage) -> Rows:
    yield from ((f"with {point.labels:,} labels", _reading(point)) for point in concept.curve)
    if (more := concept.projected) and more.labels > concept.labelled_rows:
        yield f"with {more.labels:,} labels, projected", _reading(more)
    if pooled := concept.pooled:
        yield f"with {pooled.groups:,} groups pooled", _reading(pooled)
    for each in concept.by:
        yield f"within {each.column} {each.value} ({each.verdict or 'one label'})", _reading(each)
    if concept.bound is not None:
        bins = "" if concept.classes else ", by quantile bins"
        yield f"any who sees one row{bins}", f"at most {figure(concept.bound)}"


def _probes(concept: Leakage) -> Rows:
    yield from ((probe.name, _reading(probe)) for probe in concept.probes)
    if concept.control:
        yield "shuffled labels", _reading(concept.control)


def _attacks(risk: Risk) -> Rows:
    for each in (risk.tenth, risk):
        if each and each.risk is not None:
            yield f"who knows {each.known:,} rows", f"{figure(each.risk)} ({span(each.interval)})"


def _evidence(risk: Risk, with_words: bool) -> Iterator[Grid]:
    def cell(value: Any) -> str:
        if isinstance(value, list):
            return " ".join(value)
        return value if isinstance(value, str) else figure(value)

    for title, rows in (risk.evidence or {}).items():
        if rows and (with_words or title != "surest_words"):
            headers = [text.replace("_", " ") for text in (title, *list(rows[0])[1:])]
            labels = sum(isinstance(value, (str, list)) for value in rows[0].values())
            yield Grid(headers, [[*map(cell, row.values())] for row in rows], labels)


def _scores(task: TaskResult) -> Rows:
    yield "all rows", figure(task.score)
    yield "  95% interval", span(task.interval)
    for concept, scores in task.by_class.items():
        for value in list(scores)[:_MOST_SHOWN]:
            yield f"where {concept} is {value}", figure(scores[value])
    for fairness in sorted(task.fairness, key=lambda each: -(each.gdp or 0))[:_MOST_SHOWN]:
        name = fairness.coordinate or fairness.concept
        for key, title in GAPS.items():
            if (gap := getattr(fairness, key)) is not None:
                yield f"{title} by {name}", figure(gap)
        for gap in fairness.gaps:
            rate = gap.measure + ("" if gap.task_class is None else f" of {gap.task_class!r}")
            for each in (group for group in gap.groups if group.group in gap.between):
                yield f"{rate} where {name} is {each.group}", figure(each.rate)
