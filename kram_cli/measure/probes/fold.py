"""What a probe is given, and how its predictions for several settings are joined."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Examples:
    """Labelled rows. `y` is (rows, outputs), and `classes` is all zero for numbers."""

    rows: np.ndarray
    y: np.ndarray
    classes: np.ndarray

    @cached_property
    def shares(self) -> np.ndarray:
        """Each row's weight. The weights sum to 1, and give every class the same total."""
        weights = 1 / np.bincount(self.classes)[self.classes]
        return (weights / weights.sum()).astype(np.float32)

    @cached_property
    def centred(self) -> np.ndarray:
        return self.y - self.shares @ self.y

    def take(self, kept: np.ndarray) -> Examples:
        return Examples(self.rows[kept], self.y[kept], self.classes[kept])


@dataclass(frozen=True, eq=False)
class Fold:
    """One split of the rows, without the test rows' labels."""

    train: Examples
    validation: Examples
    held: np.ndarray
    """The rows to predict: the validation rows, and then the test rows."""
    categorical: bool
    emphasis: np.ndarray
    """How much each output matters to a probe that must share its effort among them."""
    units: np.ndarray

    def correlation(self, predictions: np.ndarray) -> np.ndarray:
        """Return each output's correlation with the validation labels. Classes share one."""
        shares, labels = self.validation.shares, self.validation.centred
        guesses = predictions[: len(labels)].astype(np.float64)
        guesses -= shares @ guesses
        moments = np.array([shares @ (labels * guesses), shares @ labels**2, shares @ guesses**2])
        if self.categorical:
            moments = moments.sum(1, keepdims=True)
        return np.asarray(moments[0] / np.sqrt(moments[1] * moments[2] + 1e-60))


class Average:
    """A weighted average of predictions for a fold, which favours those that validate best.

    A prediction's weight grows by a factor of e for each standard error of its correlation. A clear
    winner therefore takes nearly all of the weight, and a lucky one does not.
    """

    def __init__(self, fold: Fold) -> None:
        self.fold = fold
        self.total: np.ndarray = np.zeros((len(fold.held), len(fold.emphasis)), np.float32)
        self.best: np.ndarray = np.full(1, -1.0)
        self.failed = False
        observations = len(fold.emphasis) if fold.categorical else 1
        self.error = max(np.linalg.norm(fold.validation.shares) / observations**0.5, 0.01)

    def add(self, predictions: np.ndarray) -> None:
        if not np.isfinite(predictions).all():
            self.failed = True
            return
        correlation = self.fold.correlation(predictions)
        best = np.maximum(self.best, correlation)
        self.total *= np.exp((self.best - best) / self.error)
        self.total += np.exp((correlation - best) / self.error) * self._standardised(predictions)
        self.best = best

    def result(self) -> np.ndarray:
        """Return the average for the test rows, scaled to estimate the standardised labels."""
        # A probe that seems useless keeps a little slope, so that the test rows can show its sign.
        slope = self.fold.correlation(self.total).clip(0.02).astype(np.float32)
        return np.asarray(slope * self._standardised(self.total)[len(self.fold.validation.rows) :])

    def _standardised(self, predictions: np.ndarray) -> np.ndarray:
        """Centre where the classes are balanced, which puts the decision threshold at zero."""
        shares = self.fold.validation.shares
        centred = predictions - shares @ predictions[: len(shares)]
        variance = shares @ centred[: len(shares)] ** 2
        variance = np.maximum(variance, np.mean(centred**2, 0) / 100)
        if self.fold.categorical:
            variance = variance.mean()
        return np.asarray(centred / np.sqrt(variance + 1e-30), np.float32)


class Anchors:
    """A sample of the training rows of several folds, which share one matrix of distances.

    `rows` lists the `count` anchors and then the other held rows, and `place` inverts that list.
    """

    def __init__(self, folds: Sequence[Fold], limit: int, rng: np.random.Generator) -> None:
        priority = np.zeros(len(folds[0].units))
        for fold in folds:  # the rows of rare classes come first
            weights = fold.train.shares * len(fold.train.rows)
            priority[fold.train.rows] = np.maximum(priority[fold.train.rows], weights)
        anchors = np.flatnonzero(priority)
        order = np.argsort(rng.exponential(size=len(anchors)) / priority[anchors])
        anchors = anchors[order[:limit]]
        others = np.setdiff1d(np.concatenate([fold.held for fold in folds]), anchors)
        self.count = len(anchors)
        self.rows = np.concatenate([anchors, others])
        self.place = np.full(len(priority), len(self.rows))
        self.place[self.rows] = np.arange(len(self.rows))

    def training(self, fold: Fold) -> Examples:
        """Return the fold's training rows that are anchors."""
        return fold.train.take(self.place[fold.train.rows] < self.count)
