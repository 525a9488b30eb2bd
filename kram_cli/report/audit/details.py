"""Every figure of an audit, in sections of tables, for --verbose and for the page."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kram_cli.measure.audit_result import AuditResult
from kram_cli.measure.fairness import GAPS, Fairness
from kram_cli.measure.results import Leakage
from kram_cli.measure.risks.assessment import Risk
from kram_cli.measure.tasks import TaskResult
from kram_cli.report.alignment import scores_grid
from kram_cli.report.audit.summary import finding
from kram_cli.report.retrieval import retrieval_grid
from kram_cli.report.search import search_grid, search_sentences
from kram_cli.report.tables import Grid, figure, span

_CLASSES_SHOWN = 12
_COORDINATES_SHOWN = 6
_RISK = (
    "A risk is the share of the way from the control, which has no vectors, to a perfect attack."
)
_GAPS = (
    "DP (demographic parity) is the gap between groups in how often each prediction is made. The "
    "TPR gap is the widest gap in how often a true case is found, and the FPR gap in how often a "
    "false one is flagged. GDP is how far the mean prediction moves with a number. 0 is even."
)
_NOT_RETRAINED = "'Not retrained' is the model that learned from the raw rows, fed the erased ones."


class Section(NamedTuple):
    title: str
    sentences: Sequence[str]
    tables: Sequence[Grid]


def sections(audit: AuditResult, *, with_words: bool) -> Iterator[Section]:
    """Without `with_words`, no table holds a word that was recovered from the vectors."""
    for concept in audit.concepts:
        tables = [_attackers(concept), _probes(concept)] if concept.probes else []
        yield Section(f"Leakage of {concept.name}", list(_about_concept(concept)), tables)
    for risk in audit.risks:
        tables = [] if risk.risk is None else [_known_rows(risk), *_evidence(risk, with_words)]
        yield Section(f"Risk to {risk.name}", [finding(risk), _RISK, *risk.findings], tables)
    for task in audit.tasks:
        sentences = [_GAPS] * bool(task.fairness) + [_NOT_RETRAINED] * bool(task.deployed)
        yield Section(f"The task {task.name}", sentences, list(_task_tables(task)))
    if audit.search:
        yield Section("Search", list(search_sentences(audit.search)), [search_grid(audit.search)])
    if audit.retrieval:
        meaning = "nDCG@10 is 1 when a row's matches come first, and 0 when none is in the ten."
        yield Section("Matches found", [meaning], [retrieval_grid(audit.retrieval)])
    if audit.alignment and audit.rank:
        sentences = [
            "A_k is the share of a row's k nearest neighbours that are the same before and after.",
            f"The rows varied in {audit.rank['before']:,} directions, and now in "
            f"{audit.rank['after']:,}.",
        ]
        yield Section("Neighbours kept", sentences, [scores_grid(audit.alignment)])


def _about_concept(concept: Leakage) -> Iterator[str]:
    yield finding(concept)
    yield f"{concept.labelled_rows:,} of {concept.rows:,} rows are labelled."
    if concept.classes:
        counts = [f"{name!r} {count:,}" for name, count in concept.classes.items()]
        if len(counts) > _CLASSES_SHOWN:  # the rarest are the likeliest to be misspellings
            counts[_CLASSES_SHOWN - 5 : -4] = [f"({len(counts) - _CLASSES_SHOWN + 1:,} more)"]
        yield f"The classes, which count equally, are {', '.join(counts)}."
    if concept.question and concept.probed_classes != 2:
        yield f"At worst, {concept.question.sentence}."
    yield from (each.message for each in concept.findings)


def _cells(reading: Any) -> tuple[str, str]:
    measured = reading and reading.interval
    return (figure(reading.leakage), span(reading.interval)) if measured else ("", "")


def _attackers(concept: Leakage) -> Grid:
    """Return the leakage by what the attacker has."""
    rows = [(f"{point.labels:,} labels", *_cells(point)) for point in concept.curve]
    if (more := concept.projected) and more.labels > concept.labelled_rows:
        rows.append((f"{more.labels:,} labels, projected", *_cells(more)))
    if pooled := concept.pooled:
        rows.append((f"{pooled.groups:,} groups, pooled", *_cells(pooled)))
    for each in concept.by:
        about = f"{each.rows:,} rows, {each.verdict or 'one label'}"
        rows.append((f"within {each.column} {each.value} ({about})", *_cells(each)))
    if concept.bound is not None:
        bins = "" if concept.classes else ", by quantile bins"
        rows.append((f"any attacker with one row{bins}", "", f"at most {figure(concept.bound)}"))
    return Grid(("attacker", "leakage", "95% interval"), rows)


def _probes(concept: Leakage) -> Grid:
    sides = {"before": concept.before, "now": concept}
    readings = {
        title: {probe.name: probe for probe in side.probes} | {"shuffled labels": side.control}
        for title, side in sides.items()
        if side
    }
    rows = [
        (name, *(cell for side in readings.values() for cell in _cells(side.get(name))))
        for name, reading in readings["now"].items()
        if reading
    ]
    return Grid(("probe", *(each for title in readings for each in (title, "95% interval"))), rows)


def _known_rows(risk: Risk) -> Grid:
    rows = []
    for each, when in ((risk.tenth, ""), (risk, ""), (risk.before, ", before erasure")):
        if each and each.risk is not None:
            figures = map(figure, (each.attack, each.control, each.risk))
            rows.append((f"{each.known:,} rows{when}", *figures, span(each.interval)))
    return Grid(("the attacker knows", "attack", "control", "risk", "95% interval"), rows)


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


def _task_tables(task: TaskResult) -> Iterator[Grid]:
    """Yield the scores and the size of each gap, and then the groups that each gap is between."""
    named = {"before": task.before, "now": task, "not retrained": task.deployed}
    sides = {title: side for title, side in named.items() if side}
    rows = [
        (task.metric, *(figure(side.score) for side in sides.values())),
        ("  95% interval", *(span(side.interval) for side in sides.values())),
    ]
    for concept, scores in task.by_class.items():
        for value in sorted(scores, key=scores.__getitem__)[:_CLASSES_SHOWN]:
            cells = [figure(side.by_class[concept].get(value)) for side in sides.values()]
            rows.append((f"  where {concept} is {value}", *cells))
    entries = list(zip(*(side.fairness for side in sides.values()), strict=True))
    uneven = sorted(entries, key=lambda entry: -max(each.gdp or 0 for each in entry))
    entries = [e for e in entries if not e[0].coordinate or e in uneven[:_COORDINATES_SHOWN]]
    for entry in entries:
        for key, title in GAPS.items():
            if any(cells := [figure(getattr(each, key)) for each in entry]):
                rows.append((f"{title} by {entry[0].coordinate or entry[0].concept}", *cells))
    yield Grid((f"task {task.name}", *sides), rows)
    for entry in entries:
        if gaps := [row for side in zip(sides, entry, strict=True) for row in _gap_rows(*side)]:
            title = f"widest gap by {entry[0].coordinate or entry[0].concept}"
            yield Grid((title, "groups' rates", "gap", "95% interval"), gaps, labels=2)


def _gap_rows(when: str, fairness: Fairness) -> Iterator[tuple[str, ...]]:
    for gap in fairness.gaps:
        of_class = "" if gap.task_class is None else f" of {gap.task_class!r}"
        rates = {each.group: figure(each.rate) for each in gap.groups}
        between = ", ".join(f"{name}: {rates[name]}" for name in gap.between)
        yield f"{gap.measure}{of_class}, {when}", between, f"{gap.gap:+.3f}", span(gap.interval)
