"""How well a task can still be learned from the rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.data import splits
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.measure import probes
from kram_cli.measure.cross_validation import CrossValidation
from kram_cli.measure.fairness import FEWEST_FOR_A_RATE, Fairness, fairness
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.verdict import FOLDS, Interval, Margins
from kram_cli.measure.views import Views


@dataclass(frozen=True)
class ClassScore:
    concept: str
    value: str
    score: float


@dataclass(frozen=True)
class TaskResult:
    """A task model's cross-validated score and fairness."""

    name: str
    metric: str
    """`balanced accuracy` or `R2`."""
    score: float
    interval: Interval
    fairness: tuple[Fairness, ...]
    by_class: dict[str, dict[str, float]]
    """For each concept of classes, the score among the rows of each class that has enough."""
    worst_class: ClassScore | None
    predictions: np.ndarray = field(repr=False, compare=False)
    """The model's (n, outputs) predictions, each made by a fold that left its row out."""
    before: TaskResult | None = None
    deployed: TaskResult | None = None
    """The model that was trained on the rows before erasure, fed the erased ones."""


def measure_task(
    x: np.ndarray, rows: Dataset, task: Concept, options: JudgeOptions, deployed: bool = False
) -> TaskResult:
    """Learn a task from (n, d) rows, and score it on rows that its model did not train on.

    With `deployed`, x holds the raw rows, and the same models are scored on the erased ones too.
    """
    if task.kind == "vector":
        raise KramError(f"The task {task.name!r} is a vector. Name each column as a task.")
    units = splits.units(rows.records, rows.together, [task])
    cv = CrossValidation.of(x, task, units, options, for_task=True)
    if cv is None:
        raise KramError(
            f"The task {task.name!r} has too few independent rows of each kind to learn from, "
            f"among {task.labelled.sum():,} labelled ones. Label more rows, or leave the task out."
        )
    n = len(x)
    sides = 2 if deployed else 1
    if deployed:
        cv = replace(cv, views=Views(np.concatenate([x, rows.vectors]), own=n))
    predictions = np.empty((sides, n, len(cv.target.emphasis)), np.float32)
    for batch in cv.batches():
        tests = [np.flatnonzero(cv.folds == index) for index in batch]
        folds = [cv.fold(index) for index in batch]
        if deployed:  # each test row is predicted again in its erased form
            folds = [
                replace(fold, held=np.r_[fold.held, n + test], units=np.tile(cv.units, 2))
                for fold, test in zip(folds, tests, strict=True)
            ]
        for test, values in zip(tests, cv.blend(probes.TASK, folds), strict=True):
            predictions[:, test] = values.reshape(sides, len(test), -1)
    results = [_result(cv, task, rows.concepts, each) for each in predictions]
    return replace(results[0], deployed=results[1] if deployed else None)


def _result(
    cv: CrossValidation, task: Concept, concepts: Sequence[Concept], predictions: np.ndarray
) -> TaskResult:
    target, labelled = cv.target, cv.labelled
    predicted = target.decide(predictions)
    metric, score, interval = _score(cv, predicted, np.flatnonzero(labelled))
    if not task.categorical:  # back in the task's own units
        predicted = predicted[:, 0] * task.values[labelled].std() + task.values[labelled].mean()
    truth = np.where(labelled, target.values, -1) if task.categorical else None
    gaps = [g for c in concepts for g in fairness(predicted, truth, target.names, c, cv.units)]
    classes = [c for c in concepts if c.categorical]
    scores = [each for c in classes for each in _class_scores(predicted, truth, task, c)]
    by_class = {c.name: {s.value: s.score for s in scores if s.concept == c.name} for c in classes}
    worst = min(scores, key=lambda each: each.score, default=None)
    return TaskResult(task.name, metric, score, interval, tuple(gaps), by_class, worst, predictions)


def _class_scores(
    predicted: np.ndarray, truth: np.ndarray | None, task: Concept, concept: Concept
) -> Iterator[ClassScore]:
    """Yield the task's score in each class. An R^2 is against the variance of all the rows."""
    known = task.labelled if truth is None else truth >= 0
    sizes = np.bincount(concept.values[known & concept.labelled])
    for code in np.flatnonzero(sizes >= FEWEST_FOR_A_RATE):
        rows = known & (concept.values == code)
        if truth is None:
            errors = np.square(predicted[rows] - task.values[rows, 0])
            score = 1 - errors.mean() / task.values[known].var()
        else:
            counts = np.bincount(truth[rows])
            hits = np.bincount(truth[rows], predicted[rows] == truth[rows])
            score = np.mean(hits[counts > 0] / counts[counts > 0])
        yield ClassScore(concept.name, concept.levels[code], float(score))


def _score(
    cv: CrossValidation, predicted: np.ndarray, rows: np.ndarray
) -> tuple[str, float, Interval]:
    tested = cv.tested(rows)
    errors = Margins(tested.independent, FOLDS).errors() * np.array([0, -1, 1])
    if not cv.target.categorical:
        truth = cv.target.values[rows]
        misses, total = (truth - predicted[rows]) ** 2, (truth - truth.mean()) ** 2
        ratio = misses.sum() / total.sum()
        error = np.sqrt(tested.variance((misses - ratio * total) / total.sum()))
        score, low, high = (1 - ratio + errors * error).clip(max=1).tolist()
        return "R2", score, (low, high)
    estimate = cv.target.estimate(predicted[rows], tested)
    figures = (estimate.signal + errors * estimate.error).clip(max=1)
    chance = 1 / len(cv.target.names)
    score, low, high = (chance + figures * (1 - chance)).clip(0).tolist()
    return "balanced accuracy", score, (low, high)
