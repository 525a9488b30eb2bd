"""How well a task can still be learned from the rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.core.runtime import Progress, no_progress
from kram_cli.data.concepts import Concept
from kram_cli.measure import probes
from kram_cli.measure.cross_validation import BLEND, FOLDS, CrossValidation
from kram_cli.measure.fairness import Fairness, fairness
from kram_cli.measure.leakage import check_audit
from kram_cli.measure.verdict import Interval, Margins
from kram_cli.measure.views import Views

_TASK_PROBES = [probe for probe in probes.QUICK if probe.name not in ("linear-whitened", "knn")]


@dataclass(frozen=True)
class TaskResult:
    """A task model's cross-validated score and fairness."""

    name: str
    metric: str
    """`balanced accuracy` or `R2`."""
    score: float
    interval: Interval
    fairness: tuple[Fairness, ...]
    before: TaskResult | None = None
    deployed: TaskResult | None = None
    """The model that was trained on the rows before erasure, fed the erased ones."""


def measure_task(
    x: np.ndarray, task: Concept, concepts: Sequence[Concept], **how: Any
) -> TaskResult:
    """Learn a task from (n, d) rows, and score it on rows that its model did not train on."""
    return learn_task(x, task, concepts, **how)[0]


def learn_task(
    x: np.ndarray,
    task: Concept,
    concepts: Sequence[Concept],
    *,
    groups: np.ndarray | None = None,
    records: np.ndarray | None = None,
    fed: np.ndarray | None = None,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = no_progress,
) -> tuple[TaskResult, np.ndarray]:
    """The task's result, and its model's (n, outputs) predictions, each made out of fold.

    `fed` holds the same rows once erased, to score the same models on as well.
    """
    check_audit(x, [task, *concepts])
    if task.kind == "vector":
        raise KramError(
            f"The task {task.name!r} is a vector. Name each column as a task of its own."
        )
    how: dict[str, Any] = {"groups": groups, "records": records, "seed": seed, "device": device}
    cv = CrossValidation.of(x, task, bins=False, every_row=True, **how)
    if cv is None:
        raise KramError(
            f"The task {task.name!r} has too few independent rows of each kind to learn from, "
            f"among {task.labelled.sum():,} labelled ones. Label more rows, or leave the task out."
        )
    n, sides = len(x), 1 if fed is None else 2
    if fed is not None:
        cv = replace(cv, views=Views(np.concatenate([x, fed]), own=n))
    predictions = np.empty((sides, n, len(cv.target.names)), np.float32)
    for index in range(FOLDS):
        progress(f"Learning {task.name}", index / FOLDS)
        fold, test = cv.fold(index), np.flatnonzero(cv.folds == index)
        fold = replace(
            fold, held=np.r_[fold.held, np.tile(n + test, sides - 1)], own=len(fold.held)
        )
        values = cv.predict(fold, _TASK_PROBES)[BLEND].values
        predictions[:, test] = values.reshape(sides, len(test), -1)
    result, *deployed = (_result(cv, task, concepts, each) for each in predictions)
    return replace(result, deployed=next(iter(deployed), None)), predictions[0]


def _result(
    cv: CrossValidation, task: Concept, concepts: Sequence[Concept], predictions: np.ndarray
) -> TaskResult:
    target, labelled = cv.target, cv.labelled
    predicted = target.decide(predictions)
    metric, score, interval = _score(cv, predicted, np.flatnonzero(labelled))
    if not task.categorical:  # back in the task's own units
        predicted = predicted[:, 0] * task.values[labelled].std() + task.values[labelled].mean()
    truth = np.where(labelled, target.values, -1) if task.categorical else None
    gaps = [
        each for c in concepts for each in fairness(predicted, truth, target.names, c, cv.units)
    ]
    return TaskResult(task.name, metric, score, interval, tuple(gaps))


def _score(
    cv: CrossValidation, predicted: np.ndarray, rows: np.ndarray
) -> tuple[str, float, Interval]:
    tested = cv.tested(rows)
    estimate = cv.target.estimate(predicted[rows], tested)
    margin = Margins.of(tested.independent, FOLDS).errors() * estimate.error
    figures = (estimate.value + margin * np.array([0, -1, 1])).clip(max=1)
    if not cv.target.categorical:
        return "R2", float(figures[0]), (float(figures[1]), float(figures[2]))
    chance = 1 / len(cv.target.names)
    score, low, high = (chance + figures * (1 - chance)).clip(0).tolist()
    return "balanced accuracy", score, (low, high)
