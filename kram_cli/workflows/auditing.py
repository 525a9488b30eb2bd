"""A whole audit: each concept's leakage, and what erasure cost."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from kram_cli.concepts import Concept
from kram_cli.criteria import Criteria
from kram_cli.dataset import Dataset
from kram_cli.erasers.eraser import Eraser
from kram_cli.errors import KramError
from kram_cli.measure import side_knowledge
from kram_cli.measure.leakage import check_audit
from kram_cli.measure.metrics import METRICS
from kram_cli.measure.neighbours import Alignment, VectorSpace, align
from kram_cli.measure.picture import Picture, draw
from kram_cli.measure.plain_data import plain_data
from kram_cli.measure.results import Leakage, Point
from kram_cli.measure.retrieval import Retrieval, check_matches, retrieval
from kram_cli.measure.tasks import TaskResult, learn_task
from kram_cli.measure.verdict import Verdict, worst
from kram_cli.runtime import Progress, no_progress
from kram_cli.workflows.judging import judge, simulated_attack

_KS = (1, 3, 10, 30, 100, 300, 1000)


@dataclass(frozen=True)
class Audit:
    """The figures after erasure. Where the original rows were given, each has its `before`."""

    limit: float
    rows: int
    concepts: tuple[Leakage, ...]
    tasks: tuple[TaskResult, ...] = ()
    retrieval: Retrieval | None = None
    alignment: Alignment | None = None
    metrics: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Before and after, by the keys of METRICS."""
    pictures: dict[str, Picture] = field(default_factory=dict, compare=False)

    @property
    def verdict(self) -> Verdict:
        """The worst of the concepts' verdicts."""
        return worst([concept.verdict for concept in self.concepts])

    def to_dict(self) -> dict[str, Any]:
        keys = "verdict", "limit", "rows", "concepts", "tasks", "retrieval"
        data = plain_data({key: getattr(self, key) for key in keys})
        if self.alignment:
            data["alignment"] = self.alignment.to_dict()["alignment"]
            data |= {key: {"before": a, "after": b} for key, (a, b) in self.metrics.items()}
        return data


def audit(
    rows: Dataset,
    criteria: Criteria,
    *,
    original: np.ndarray | None = None,
    eraser: Eraser | None = None,
    pictures: bool = False,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = no_progress,
) -> Audit:
    """`original` holds the same rows, at any width, before `eraser` or another erased them."""
    x, sides = rows.vectors, [rows.vectors] if original is None else [rows.vectors, original]
    _check(rows, criteria, sides)
    rows = replace(rows, original=original).with_records()
    how: dict[str, Any] = {"seed": seed, "device": device}
    steps = iter(range(count := len(sides) * (len(rows.concepts) + len(rows.tasks))))

    def step() -> Progress:
        done = next(steps)
        return lambda doing, share: progress(doing, (done + share) / count)

    def measure(
        z: np.ndarray, known: Dataset, simulate: Callable[[Concept], Sequence[Point]], fed: Any
    ) -> tuple[list[Leakage], list[TaskResult]]:
        learn = partial(learn_task, z, concepts=rows.concepts, groups=rows.together, fed=fed, **how)
        learned = [learn(task=task, records=rows.records, progress=step()) for task in rows.tasks]
        hints = np.hstack([predictions for _, predictions in learned]) if learned else None
        probe = partial(judge, z, known, criteria=criteria, hints=hints, **how)
        found = [probe(concept=c, simulated=simulate(c), progress=step()) for c in rows.concepts]
        return found, [result for result, _ in learned]

    simulate = partial(simulated_attack, rows, original, eraser, criteria, seed, device)
    leakages, tasks = measure(x, rows, simulate, None)
    result = Audit(criteria.limit, len(x), tuple(leakages), tuple(tasks))
    if original is not None:
        fed = x if x.shape == original.shape else None
        before, earlier = measure(original, replace(rows, by=()), lambda _: (), fed)
        result = _beside(result, before, earlier, original, x, seed)
    if rows.matches is not None:
        raw = None if original is None else VectorSpace.of(original)
        found = retrieval(VectorSpace.of(x), rows.matches, rows.concepts, before=raw, seed=seed)
        result = replace(result, retrieval=found)
    for concept, each in zip(rows.concepts, result.concepts, strict=True):
        if pictures and each.probes:
            shown = {"The vectors": (x, each)}
            if original is not None and each.before:
                shown = {"Before": (original, each.before), "After": (x, each)}
            result.pictures[concept.name] = draw(shown, concept, seed)
    return result


def _check(rows: Dataset, criteria: Criteria, sides: list[np.ndarray]) -> None:
    if len(sides[-1]) != len(rows):
        raise KramError(
            f"The original has {len(sides[-1]):,} rows and the erased has {len(rows):,}. "
            "Give the same rows in the same order."
        )
    criteria.check(rows.concepts, rows.groups is not None)
    side_knowledge.check_subgroups(rows.by, rows.concepts)
    if rows.matches is not None:
        check_matches(rows.matches)
    for side in sides:
        check_audit(side, [*rows.concepts, *rows.tasks])


def _beside(
    result: Audit,
    before: list[Leakage],
    earlier: list[TaskResult],
    original: np.ndarray,
    x: np.ndarray,
    seed: int,
) -> Audit:
    ks = [k for k in _KS if k <= len(x) / 2]
    metrics = {key: each.measure for key, each in METRICS.items() if each.in_audit}
    return replace(
        result,
        concepts=tuple(replace(a, before=b) for a, b in zip(result.concepts, before, strict=True)),
        tasks=tuple(
            replace(a, before=replace(b, deployed=None), deployed=b.deployed)
            for a, b in zip(result.tasks, earlier, strict=True)
        ),
        alignment=align(original, x, ks, seed=seed) if ks else None,
        metrics={
            k: (f(original, original, seed), f(original, x, seed)) for k, f in metrics.items()
        },
    )
