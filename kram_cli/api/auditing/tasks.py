"""How well each task can still be learnt, and how fairly."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kram_cli.api.auditing.section import Section, Subject
from kram_cli.measure.fairness import GAPS, Fairness
from kram_cli.report.tables import Grid, figure, span

if TYPE_CHECKING:
    from kram_cli.measure.tasks import TaskResult

_COORDINATES_SHOWN = 6
_GROUPS_SHOWN = 8
_DEPLOYED = "'not retrained' is the model that learned from the raw rows, fed the erased ones."
_GAPS = (
    "DP (demographic parity) is the gap between groups in how often each prediction is made. The "
    "TPR gap is the widest gap in how often a true case is found, and the FPR gap in how often a "
    "false one is flagged. GDP is how far the mean prediction moves with a number. 0 is even."
)


def check(subject: Subject) -> Iterator[Section]:
    """The task models' predictions are left for the leakage check, as one more probe."""
    rows = subject.rows
    if not rows.tasks:
        return
    from kram_cli.measure.tasks import learn_task

    def learn(x: np.ndarray, key: str, fed: np.ndarray | None) -> tuple[TaskResult, ...]:
        how: dict[str, Any] = {"groups": rows.together, "records": rows.records, "fed": fed}
        how |= {"seed": subject.seed, "device": subject.device, "progress": subject.progress}
        learnt = [learn_task(x, task, rows.concepts, **how) for task in rows.tasks]
        subject.shared[key] = np.hstack([predictions for _, predictions in learnt])
        return tuple(result for result, _ in learnt)

    found = learn(rows.vectors, "task predictions", None)
    if rows.original is not None:
        fed = rows.vectors if rows.vectors.shape == rows.original.shape else None
        pairs = zip(found, learn(rows.original, "task predictions before", fed), strict=True)
        found = tuple(
            replace(after, before=replace(before, deployed=None), deployed=before.deployed)
            for after, before in pairs
        )
    for task in found:
        change = f"goes from {task.before.score:.2f} to" if task.before else "scores"
        old = (
            f", or {task.deployed.score:.2f} if its model is not retrained" if task.deployed else ""
        )
        sentences = [_GAPS] if task.fairness else []
        if task.deployed:
            sentences.append(_DEPLOYED)
        yield Section(
            f"The task {task.name}",
            {"tasks": [task]},
            summary=[f"Task {task.name!r} {change} {task.score:.2f}{old}."],
            sentences=sentences,
            tables=list(_grids(task)),
        )


def _grids(task: TaskResult) -> Iterator[Grid]:
    """The score and each gap's size, then for each concept the groups' rates and signed gaps."""
    named = {"before": task.before, "after" if task.before else "score": task}
    sides = {k: side for k, side in (named | {"not retrained": task.deployed}).items() if side}
    rows = [
        (task.metric, *(figure(side.score) for side in sides.values())),
        ("  95% interval", *(span(side.interval) for side in sides.values())),
    ]
    entries = list(zip(*(side.fairness for side in sides.values()), strict=True))
    uneven = sorted(entries, key=lambda entry: -max(each.gdp or 0 for each in entry))
    entries = [e for e in entries if not e[0].coordinate or e in uneven[:_COORDINATES_SHOWN]]
    for entry in entries:
        for key, gap in GAPS.items():
            if any(value is not None for value in [getattr(each, key) for each in entry]):
                values = (figure(getattr(each, key)) for each in entry)
                rows.append((f"{gap.title} by {_name(entry[0])}", *values))
    yield Grid((f"task {task.name}", *sides), rows)
    for entry in entries:
        if rates := list(_rates(entry)):
            yield Grid((f"{task.name} by {_name(entry[0])}", *sides), rates)


def _name(fairness: Fairness) -> str:
    return fairness.coordinate or fairness.concept


def _rates(sides: tuple[Fairness, ...]) -> Iterator[tuple[str, ...]]:
    """A gap is shown on each side that has it for the same class and groups."""
    for measure, label in dict.fromkeys((g.measure, g.task_class) for s in sides for g in s.gaps):
        gaps = [
            next((g for g in side.gaps if (g.measure, g.task_class) == (measure, label)), None)
            for side in sides
        ]
        title = measure + ("" if label is None else f" of {label!r}")
        yield (title, *(figure(gap and gap.overall) for gap in gaps))
        rates = [{each.group: each.rate for each in gap.groups} if gap else {} for gap in gaps]
        pairs = dict.fromkeys(gap.between for gap in gaps if gap)
        groups = list(dict.fromkeys(name for side in rates for name in side))
        for name in groups:
            if len(groups) <= _GROUPS_SHOWN or any(name in pair for pair in pairs):
                yield (f"  {name}", *(figure(side.get(name)) for side in rates))
        for pair in pairs:
            own = [gap if gap and gap.between == pair else None for gap in gaps]
            yield (f"  {pair[0]} less {pair[1]}", *(f"{g.gap:+.3f}" if g else "" for g in own))
            yield ("    95% interval", *(span(g.interval) if g else "" for g in own))
