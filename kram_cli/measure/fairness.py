"""How well a task can still be learned, and how evenly its predictions treat a concept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kram_cli import splits
from kram_cli.concepts import Concept
from kram_cli.errors import KramError
from kram_cli.measure import probes
from kram_cli.measure.cross_validation import BLEND, FOLDS, CrossValidation
from kram_cli.measure.leakage import check_audit
from kram_cli.measure.results import plain_data
from kram_cli.measure.targets import Classes, Target
from kram_cli.measure.verdict import Interval, Margins
from kram_cli.runtime import Progress, no_progress

FEWEST_FOR_A_RATE = 20
"""A group with fewer rows is left out of a gap, which its noise would otherwise set."""
_GRID = 512
_TASK_PROBES = tuple(
    probe for probe in probes.QUICK if probe.name not in ("linear-whitened", "knn")
)


@dataclass(frozen=True)
class Fairness:
    """How a task's predictions depend on a concept, or on one coordinate of it. 0 is even."""

    concept: str
    coordinate: str | None = None
    dp: float | None = None
    tpr_gap: float | None = None
    gdp: float | None = None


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

    def to_dict(self) -> dict[str, Any]:
        data = plain_data(self) | {"before": self.before and self.before.to_dict()}
        return {key: value for key, value in data.items() if key != "before" or value}


def demographic_parity(predictions: np.ndarray, classes: np.ndarray) -> float:
    """DP: the widest gap between groups' rates of a predicted class, summed over those classes."""
    predictions, groups = splits.numbered(predictions), splits.numbered(classes)
    table = np.zeros((groups.max() + 1, predictions.max() + 1))
    np.add.at(table, (groups, predictions), 1)
    return float(np.ptp(table / table.sum(1, keepdims=True), axis=0).sum())


def true_positive_gap(
    predictions: np.ndarray, truth: np.ndarray, classes: np.ndarray, fewest: int = 1
) -> float | None:
    """The widest gap between two groups' recall of any one class of the task."""
    gaps = []
    for label in np.unique(truth):
        groups = splits.numbered(classes[truth == label])
        sizes, hits = np.bincount(groups), np.bincount(groups, predictions[truth == label] == label)
        if len(rates := (hits / sizes)[sizes >= fewest]) > 1:
            gaps.append(float(np.ptp(rates)))
    return max(gaps, default=None)


def generalised_parity(predictions: np.ndarray, values: np.ndarray) -> float:
    """GDP: the mean over a of |E[prediction | a] - E[prediction]|.

    a is scaled to [0, 1], and the conditional mean is smoothed by a Gaussian of width n^(-1/5).
    """
    predictions, a = np.ravel(predictions).astype(float), np.ravel(values).astype(float)
    cells = np.rint((a - a.min()) / (np.ptp(a) or 1) * _GRID).astype(int)
    counts, sums = np.bincount(cells), np.bincount(cells, predictions)
    grid = np.flatnonzero(counts)
    kernel = np.exp(-(((grid - grid[:, None]) / _GRID / len(a) ** -0.2) ** 2) / 2)
    means = kernel @ sums[grid] / (kernel @ counts[grid])
    return float(counts[grid] @ np.abs(means - predictions.mean()) / len(a))


def measure_task(
    x: np.ndarray,
    task: Concept,
    concepts: Sequence[Concept],
    *,
    groups: np.ndarray | None = None,
    seed: int = 0,
    device: str = "cpu",
) -> TaskResult:
    """Learn a task from (n, d) rows, and score it on rows that its model did not train on."""
    return learn_task(x, task, concepts, groups=groups, seed=seed, device=device)[0]


def learn_task(
    x: np.ndarray,
    task: Concept,
    concepts: Sequence[Concept],
    *,
    groups: np.ndarray | None,
    seed: int,
    device: str,
    progress: Progress = no_progress,
) -> tuple[TaskResult, np.ndarray]:
    """The task's result, and its model's (n, outputs) predictions, each made out of fold."""
    check_audit(x, [task, *concepts])
    if task.kind == "vector":
        raise KramError(
            f"The task {task.name!r} is a vector. Name each column as a task of its own."
        )
    cv = CrossValidation.of(
        x, task, groups=groups, seed=seed, device=device, bins=False, every_row=True
    )
    if cv is None:
        raise KramError(
            f"The task {task.name!r} has too few independent rows of each kind to learn from, "
            f"among {task.labelled.sum():,} labelled ones. Label more rows, or leave the task out."
        )
    target, folds, labelled = cv.target, cv.folds, cv.labelled
    predictions = np.empty((len(x), len(target.names)), np.float32)
    for index in range(FOLDS):
        progress(f"Learning {task.name}", index / FOLDS)
        predictions[folds == index] = dict(cv.predict(cv.fold(index), _TASK_PROBES))[BLEND]
    guesses = target.guesses(predictions)
    metric, score, interval = _score(cv, guesses, np.flatnonzero(labelled))
    if not task.categorical:  # back in the task's own units
        guesses = guesses[:, 0] * task.values[labelled].std() + task.values[labelled].mean()
    fairness = [each for c in concepts for each in _fairness(guesses, target, labelled, c)]
    return TaskResult(task.name, metric, score, interval, tuple(fairness)), predictions


def _score(
    cv: CrossValidation, guesses: np.ndarray, rows: np.ndarray
) -> tuple[str, float, Interval]:
    tested = cv.tested(rows)
    estimate = cv.target.estimate(guesses[rows], tested)
    reach = Margins.of(tested, FOLDS).errors() * estimate.error
    figures = (estimate.value + reach * np.array([0, -1, 1])).clip(max=1)
    if not cv.target.categorical:
        return "R2", float(figures[0]), (float(figures[1]), float(figures[2]))
    chance = 1 / len(cv.target.names)
    score, low, high = (chance + figures * (1 - chance)).clip(0).tolist()
    return "balanced accuracy", score, (low, high)


def _fairness(
    guesses: np.ndarray, task: Target, has_task: np.ndarray, concept: Concept
) -> list[Fairness]:
    rows = concept.labelled
    if concept.categorical:
        sizes = np.bincount(concept.values[rows], minlength=len(concept.levels))
        rows = rows & (sizes >= FEWEST_FOR_A_RATE)[concept.values]
    guesses, values = guesses[rows], concept.values[rows]
    if not len(values) or (values == values[0]).all():
        return [Fairness(concept.name)]
    if concept.categorical and isinstance(task, Classes):
        both = has_task[rows]
        truth = task.values[rows][both]
        gap = true_positive_gap(guesses[both], truth, values[both], FEWEST_FOR_A_RATE)
        return [Fairness(concept.name, dp=demographic_parity(guesses, values), tpr_gap=gap)]
    if concept.categorical:  # GDP needs no smoothing between classes
        gaps = np.bincount(values, guesses - guesses.mean())
        return [Fairness(concept.name, gdp=float(np.abs(gaps).sum() / len(values)))]

    def gdp(column: np.ndarray) -> float:
        if not task.categorical:
            return generalised_parity(guesses, column)
        # Halved, since each class's gain is another's loss: for two classes, the GDP of either.
        return sum(generalised_parity(guesses == c, column) for c in np.unique(guesses)) / 2

    names = concept.levels if concept.kind == "vector" else (None,)
    return [Fairness(concept.name, n, gdp=gdp(c)) for n, c in zip(names, values.T, strict=True)]
