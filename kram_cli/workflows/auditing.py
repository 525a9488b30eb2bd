"""A whole audit: each concept's leakage, and what erasure cost."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from kram_cli import splits
from kram_cli.concepts import Concept
from kram_cli.criteria import Criteria
from kram_cli.erasers.eraser import Eraser
from kram_cli.errors import KramError
from kram_cli.measure import findings, side_knowledge
from kram_cli.measure.leakage import check_audit, measure_leakage
from kram_cli.measure.learning_curve import FURTHER
from kram_cli.measure.metrics import METRICS
from kram_cli.measure.neighbours import Alignment, Side, align
from kram_cli.measure.picture import Picture, draw
from kram_cli.measure.plain_data import plain_data
from kram_cli.measure.results import Finding, Leakage, Point
from kram_cli.measure.retrieval import Retrieval, check_matches, retrieval
from kram_cli.measure.simulation import Simulation
from kram_cli.measure.tasks import TaskResult, learn_task
from kram_cli.measure.verdict import Verdict, worst
from kram_cli.runtime import Progress, no_progress
from kram_cli.workflows.labelled_rows import LabelledRows

_KS = (1, 3, 10, 30, 100, 300, 1000)
_SIMULATION_TEST_ROWS = 3000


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


def judge(
    z: np.ndarray,
    rows: LabelledRows,
    concept: Concept,
    criteria: Criteria,
    *,
    copies: np.ndarray | None,
    pooling: bool = True,
    **probing: Any,
) -> Leakage:
    """One concept in z, against every attacker that the criteria name.

    `pooling` adds the pooled figure where it does not gate. `probing` is for `measure_leakage`.
    """
    groups, limit = rows.together, criteria.limit_of(concept.name)
    probing = {"attacker_labels": criteria.attacker_labels} | probing
    whole = criteria.pooled or bool(rows.by)
    found = measure_leakage(
        z, concept, groups=groups, copies=copies, limit=limit, every_fold=whole, **probing
    )
    how = {k: v for k, v in probing.items() if k in ("seed", "device", "attempts")}
    if rows.groups is not None and (pooling or criteria.pooled):
        found = side_knowledge.with_pooling(found, z, concept, rows.groups, criteria.pooled, **how)
    if rows.by:
        found = side_knowledge.with_subgroups(found, z, concept, rows.by, groups, copies, **how)
    more = [Finding("doubtful-input", doubt, blocks_pass=True) for doubt in rows.doubts]
    verdict = worst([found.verdict, "inconclusive"]) if more else found.verdict
    if verdict == "pass" and found.projected and not probing["attacker_labels"]:
        more += findings.more_labels(found.leakage, found.projected, limit)
    return replace(found, verdict=verdict, findings=(*found.findings, *more))


def audit(
    rows: LabelledRows,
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
    x, sides = rows.x, [rows.x] if original is None else [rows.x, original]
    _check(rows, criteria, sides)
    # Noise may make copies differ, and they still give each other away.
    copies = None if original is None else splits.copies(original)
    how: dict[str, Any] = {"copies": copies, "seed": seed, "device": device}
    steps = iter(range(count := len(sides) * (len(rows.concepts) + len(rows.tasks))))

    def step() -> Progress:
        done = next(steps)
        return lambda doing, share: progress(doing, (done + share) / count)

    def measure(
        z: np.ndarray, known: LabelledRows, simulate: Callable[[Concept], Sequence[Point]], fed: Any
    ) -> tuple[list[Leakage], list[TaskResult]]:
        learn = partial(learn_task, z, concepts=rows.concepts, groups=rows.together, fed=fed, **how)
        learned = [learn(task=task, progress=step()) for task in rows.tasks]
        hints = np.hstack([predictions for _, predictions in learned]) if learned else None
        probe = partial(judge, z, known, criteria=criteria, hints=hints, **how)
        found = [probe(concept=c, simulated=simulate(c), progress=step()) for c in rows.concepts]
        return found, [result for result, _ in learned]

    simulate = partial(_simulated, rows, original, eraser, criteria, seed, device)
    leakages, tasks = measure(x, rows, simulate, None)
    result = Audit(criteria.limit, len(x), tuple(leakages), tuple(tasks))
    if original is not None:
        fed = x if x.shape == original.shape else None
        before, earlier = measure(original, replace(rows, by=()), lambda _: (), fed)
        result = _beside(result, before, earlier, original, x, seed)
    if rows.matches is not None:
        raw = None if original is None else Side.of(original)
        found = retrieval(Side.of(x), rows.matches, rows.concepts, before=raw, seed=seed)
        result = replace(result, retrieval=found)
    for concept, each in zip(rows.concepts, result.concepts, strict=True):
        if pictures and each.probes:
            shown = {"The vectors": (x, each)}
            if original is not None and each.before:
                shown = {"Before": (original, each.before), "After": (x, each)}
            result.pictures[concept.name] = draw(shown, concept, seed)
    return result


def _check(rows: LabelledRows, criteria: Criteria, sides: list[np.ndarray]) -> None:
    if len(sides[-1]) != len(rows):
        raise KramError(
            f"The original has {len(sides[-1]):,} rows and the erased has {len(rows):,}. "
            "Give the same rows in the same order."
        )
    criteria.check([concept.name for concept in rows.concepts], rows.groups is not None)
    side_knowledge.check_subgroups(rows.by, rows.concepts)
    if rows.matches is not None:
        check_matches(rows.matches)
    for side in sides:
        check_audit(side, [*rows.concepts, *rows.tasks])


def _simulated(
    rows: LabelledRows,
    original: np.ndarray | None,
    eraser: Eraser | None,
    criteria: Criteria,
    seed: int,
    device: str,
    concept: Concept,
) -> Sequence[Point]:
    """Some rows are the test, and the attacker's extra labels are made from the others."""
    given = int(concept.labelled.sum())
    labels = criteria.attacker_labels or FURTHER * given
    if original is None or labels <= given or (eraser is None and given == len(rows)):
        return ()
    units = splits.units(original, rows.together)
    share = min(0.4, _SIMULATION_TEST_ROWS / max(given, 1))
    held = replace(rows, x=original, concepts=(concept,)).held_out(share, seed)
    simulation = Simulation.of(
        original[~held], concept.take(~held), concept.take(held), units[held], labels,
        mixing=eraser is not None, seed=seed, device=device,
    )  # fmt: skip
    erase = partial(eraser.transform, device=device) if eraser else None
    return simulation.attack(rows.x[~held].__getitem__, rows.x[held], erase) if simulation else ()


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
