"""How evenly a task's predictions treat a concept. A row of GAPS appears wherever a task does."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from kram_cli import splits
from kram_cli.concepts import Concept

FEWEST_FOR_A_RATE = 20
"""A group with fewer rows is left out of a gap, which its noise would otherwise set."""
_GRID = 512

Fairness = SimpleNamespace
"""`concept`, a vector's `coordinate`, and each key of GAPS: 0 if even, None if undefined."""


class Outcomes(NamedTuple):
    guesses: np.ndarray
    truth: np.ndarray | None
    """A task's classes, -1 where unknown. None for a numeric task."""
    values: np.ndarray
    """The concept's classes, or one coordinate of it."""
    by_class: bool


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


def _dp(o: Outcomes) -> float | None:
    return demographic_parity(o.guesses, o.values) if o.by_class and o.truth is not None else None


def _tpr_gap(o: Outcomes) -> float | None:
    if not o.by_class or o.truth is None:
        return None
    known = o.truth >= 0
    return true_positive_gap(o.guesses[known], o.truth[known], o.values[known], FEWEST_FOR_A_RATE)


def _gdp(o: Outcomes) -> float | None:
    if o.by_class:  # no smoothing is needed between classes
        gaps = np.bincount(o.values, o.guesses - o.guesses.mean())
        return float(np.abs(gaps).sum() / len(o.values)) if o.truth is None else None
    if o.truth is None:
        return generalised_parity(o.guesses, o.values)
    # Halved, since each class's gain is another's loss: for two classes, the GDP of either.
    return sum(generalised_parity(o.guesses == c, o.values) for c in np.unique(o.guesses)) / 2


class Gap(NamedTuple):
    title: str
    measure: Callable[[Outcomes], float | None]


GAPS = {"dp": Gap("DP", _dp), "tpr_gap": Gap("TPR gap", _tpr_gap), "gdp": Gap("GDP", _gdp)}


def fairness(guesses: np.ndarray, truth: np.ndarray | None, concept: Concept) -> Iterator[Fairness]:
    rows = concept.labelled
    if concept.categorical:
        sizes = np.bincount(concept.values[rows], minlength=len(concept.levels))
        rows = rows & (sizes >= FEWEST_FOR_A_RATE)[concept.values]
    values, truth = concept.values[rows], None if truth is None else truth[rows]
    if not len(values) or (values == values[0]).all():
        yield Fairness(concept=concept.name, coordinate=None, **dict.fromkeys(GAPS))
        return
    names = concept.levels if concept.kind == "vector" else (None,)
    for name, column in zip(names, values.reshape(len(values), -1).T, strict=True):
        outcomes = Outcomes(guesses[rows], truth, column, concept.categorical)
        gaps = {key: gap.measure(outcomes) for key, gap in GAPS.items()}
        yield Fairness(concept=concept.name, coordinate=name, **gaps)
