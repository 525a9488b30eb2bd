"""The probes' guesses on test rows, and the figures that follow from them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.metrics import roc_auc_score

from kram_cli.measure import verdict
from kram_cli.measure.cross_validation import CrossValidation, choose
from kram_cli.measure.probes import WHITENED_LINEAR, linear
from kram_cli.measure.results import Reading
from kram_cli.measure.targets import Numbers, Tested
from kram_cli.measure.verdict import Estimate, Interval, Margins, unit_interval

BINS = "quantile-bins"
"""The name under which the best probe of a number's bins is listed."""


@dataclass(frozen=True, eq=False)
class ProbeScores:
    """What the first `folds` folds showed."""

    cv: CrossValidation
    folds: int
    tested: Tested
    guesses: dict[str, np.ndarray]
    leanings: dict[str, np.ndarray]
    """For two classes, how far each probe leans to the second."""

    @staticmethod
    def pool(
        cv: CrossValidation,
        guesses: Mapping[str, list[np.ndarray]],
        leanings: Mapping[str, list[np.ndarray]],
    ) -> ProbeScores:
        """Join each probe's guesses, given fold by fold."""
        folds = len(next(iter(guesses.values())))
        rows = np.concatenate([np.flatnonzero(cv.folds == i) for i in range(folds)])
        joined = ({k: np.concatenate(v) for k, v in each.items()} for each in (guesses, leanings))
        return ProbeScores(cv, folds, cv.tested(rows), *joined)

    @cached_property
    def margins(self) -> Margins:
        return Margins.of(self.tested, self.folds)

    @cached_property
    def estimate(self) -> Estimate:
        """Of (probes, columns): one column for classes, else one for each of the target's."""
        each = [self.cv.target.estimate(g, self.tested) for g in self.guesses.values()]
        return Estimate(*np.stack(each, 1))

    @cached_property
    def binned(self) -> np.ndarray:
        """(columns,) True for those that come from quantile bins."""
        target = self.cv.target
        return np.array(target.aspects if isinstance(target, Numbers) else ["value"]) != "value"

    def _reading(self, name: str, cells: np.ndarray) -> Reading:
        """The best of some (probes, columns) cells, with an interval that allows for the choice."""
        chosen = self.estimate.at(np.broadcast_to(cells, self.estimate.value.shape))
        interval = verdict.best_of(chosen, self.margins, self.cv.target.leakage)
        return Reading(name, float(chosen.value.max()), interval)

    @cached_property
    def readings(self) -> tuple[Reading, ...]:
        rows = np.eye(len(self.guesses), dtype=bool)[:, :, None]
        each = [self._reading(name, rows[i] & ~self.binned) for i, name in enumerate(self.guesses)]
        return (*each, self._reading(BINS, self.binned)) if self.binned.any() else tuple(each)

    @cached_property
    def leader(self) -> tuple[int, int]:
        """The probe and column behind the headline. Bins lead only when clearly ahead."""
        value = self.estimate.value
        plain = np.where(self.binned, -np.inf, value)
        ahead = self._reading("", np.array(True)).interval[0] > max(plain.max(), 0)
        return divmod(int((value if ahead else plain).argmax()), value.shape[1])

    @cached_property
    def best(self) -> Reading:
        probe, column = self.leader
        name = BINS if self.binned[column] else list(self.guesses)[probe]
        leakage = max(float(self.estimate.value[probe, column]), 0.0)
        return Reading(name, leakage, unit_interval(*self._reading(name, np.array(True)).interval))

    @cached_property
    def interval(self) -> Interval:
        cv, rows = self.cv, self.cv.fold(0).train
        fold = cv.split(rows, rows, rows[:0])
        guesses = cv.target.guesses(choose(linear(cv.views.whitened, fold, [1e-3]), fold)[0])
        fitted = cv.target.estimate(guesses, cv.tested(rows))
        floor = verdict.detection_floor(cv.views.whitened.shape[1], len(np.unique(cv.units)))
        return verdict.concept_interval(
            self.estimate, self.linear, fitted, floor, self.margins, cv.target.leakage
        )

    @cached_property
    def linear(self) -> Estimate:
        """The whitened linear probe's: it has no preference among directions."""
        return self.estimate.at(list(self.guesses).index(WHITENED_LINEAR.name))

    def far_from(self, limit: float) -> bool:
        """Whether the verdict would stand with an interval half as wide again."""
        leakage, (low, high) = self.best.leakage, self.interval
        return not leakage - 1.5 * (leakage - low) <= limit <= leakage + 1.5 * (high - leakage)

    @cached_property
    def worst(self) -> Reading | None:
        """The most exposed class or coordinate, where there is a choice."""
        target = self.cv.target
        if isinstance(target, Numbers):
            name = target.names[self.leader[1]]
            columns = (np.array(target.names) == name) & (self.binned == (self.best.name == BINS))
            return self._reading(name, columns) if len(set(target.names)) > 1 else None
        if len(target.names) == 2:
            return None
        each = [target.by_class(guesses, self.tested) for guesses in self.guesses.values()]
        value, error = np.stack(each, 1)
        lows = value - self.margins.errors(value.size) * error
        cell = np.unravel_index(lows.argmax(), lows.shape)  # not the luckiest of the rare classes
        high = value[cell] + self.margins.errors() * error[cell]
        return Reading(
            target.names[cell[1]], max(float(value[cell]), 0.0), unit_interval(lows[cell], high)
        )

    @property
    def auc(self) -> float | None:
        truth = self.cv.target.values[self.tested.rows]
        if not (self.leanings and np.ptp(truth)):
            return None
        leaning = self.leanings[self.best.name]
        return float(roc_auc_score(truth, leaning, sample_weight=self.tested.weights))
