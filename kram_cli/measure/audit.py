"""A whole audit: each concept's leakage, and what erasure cost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kram_cli import splits
from kram_cli.concepts import Concept
from kram_cli.errors import KramError
from kram_cli.measure.leakage import check_audit, measure_leakage
from kram_cli.measure.metrics import METRICS
from kram_cli.measure.neighbours import Alignment, align
from kram_cli.measure.picture import Picture, draw
from kram_cli.measure.results import Leakage
from kram_cli.measure.tasks import TaskResult, learn_task
from kram_cli.measure.verdict import Verdict, worst
from kram_cli.runtime import Progress, no_progress

_KS = (1, 3, 10, 30, 100, 300, 1000)


@dataclass(frozen=True)
class Audit:
    """The figures after erasure. Where the original rows were given, each has its `before`."""

    limit: float
    rows: int
    concepts: tuple[Leakage, ...]
    tasks: tuple[TaskResult, ...] = ()
    alignment: Alignment | None = None
    metrics: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Before and after, by the keys of METRICS."""
    pictures: dict[str, Picture] = field(default_factory=dict, compare=False)

    @property
    def verdict(self) -> Verdict:
        """The worst of the concepts' verdicts."""
        return worst([concept.verdict for concept in self.concepts])

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = {
            "verdict": self.verdict,
            "limit": self.limit,
            "rows": self.rows,
            "concepts": [concept.to_dict() for concept in self.concepts],
            "tasks": [task.to_dict() for task in self.tasks],
        }
        if self.alignment:
            data["alignment"] = self.alignment.to_dict()["alignment"]
            data |= {key: {"before": a, "after": b} for key, (a, b) in self.metrics.items()}
        return data


def audit(
    x: np.ndarray,
    concepts: Sequence[Concept],
    *,
    original: np.ndarray | None = None,
    tasks: Sequence[Concept] = (),
    groups: np.ndarray | None = None,
    limit: float = 0.05,
    pictures: bool = False,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = no_progress,
) -> Audit:
    """Judge the rows `x`. `original` holds the same rows before erasure, at any width."""
    if not concepts:
        raise KramError("There is nothing to audit. Name at least one concept.")
    if original is not None and len(original) != len(x):
        raise KramError(
            f"The original has {len(original):,} rows and the erased has {len(x):,}. "
            "Give the same rows in the same order."
        )
    sides = [x] if original is None else [x, original]
    for side in sides:
        check_audit(side, [*concepts, *tasks], limit)
    how: dict[str, Any] = {"groups": groups, "seed": seed, "device": device}
    if original is not None:  # noise makes copies differ, and they still give each other away
        groups = splits.units(original, groups)
    stages = iter(range(count := len(sides) * (len(concepts) + len(tasks))))

    def stage() -> Progress:
        done = next(stages)
        return lambda step, share: progress(step, (done + share) / count)

    def measure(rows: np.ndarray) -> tuple[list[Leakage], list[TaskResult]]:
        shared: dict[str, Any] = how | {"groups": groups}
        learned = [learn_task(rows, task, concepts, progress=stage(), **shared) for task in tasks]
        shared["task_predictions"] = np.hstack([p for _, p in learned]) if learned else None
        shared["limit"] = limit
        found = [measure_leakage(rows, c, progress=stage(), **shared) for c in concepts]
        return found, [result for result, _ in learned]

    leakages, results = measure(x)
    titled = {"The vectors": x} if original is None else {"Before": original, "After": x}
    probed = [(c, found) for c, found in zip(concepts, leakages, strict=True) if found.probes]
    drawn = {c.name: draw(titled, c, found, **how) for c, found in probed if pictures}
    if original is None:
        return Audit(limit, len(x), tuple(leakages), tuple(results), pictures=drawn)
    leakages_before, results_before = measure(original)
    ks = [k for k in _KS if k <= len(x) / 2]
    metrics = {key: each.measure for key, each in METRICS.items() if each.in_audit}
    return Audit(
        limit,
        len(x),
        tuple(replace(a, before=b) for a, b in zip(leakages, leakages_before, strict=True)),
        tuple(replace(a, before=b) for a, b in zip(results, results_before, strict=True)),
        align(original, x, ks, seed=seed) if ks else None,
        {k: (f(original, original, seed), f(original, x, seed)) for k, f in metrics.items()},
        drawn,
    )
