"""The probes' predictions on test rows, and the figures that follow from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from kram_cli.measure import verdict
from kram_cli.measure.cross_validation import CrossValidation, Prediction, choose
from kram_cli.measure.probes import WHITENED_LINEAR, linear
from kram_cli.measure.results import Reading
from kram_cli.measure.targets import Numbers, Target, Tested
from kram_cli.measure.verdict import Estimate, Interval, Margins, unit_interval

BINS = "quantile-bins"
"""The name under which the best probe of a number's bins is listed."""


class Decisions(NamedTuple):
    """What is kept of a probe's predictions, which for many classes are large."""

    values: np.ndarray
    leads: np.ndarray
    """For classes, how far each prediction is ahead of the next."""

    @staticmethod
    def of(prediction: Prediction, target: Target) -> Decisions:
        upper = (
            np.partition(prediction.values, -2)[:, -2:] if target.categorical else np.zeros((0, 2))
        )
        return Decisions(target.decide(prediction.values), upper[:, 1] - upper[:, 0])


@dataclass(frozen=True, eq=False)
class ProbeScores:
    """What the folds so far showed."""

    cv: CrossValidation
    tested: Tested
    margins: Margins
    decisions: dict[str, np.ndarray]
    leads: dict[str, np.ndarray]

    @staticmethod
    def pool(
        cv: CrossValidation,
        folds: Sequence[Mapping[str, Decisions]],
        attempts: int = 1,
        subgroups: int = 1,
    ) -> ProbeScores:
        """Join each probe's predictions, given fold by fold."""
        tested = cv.tested(
            np.concatenate([np.flatnonzero(cv.folds == i) for i in range(len(folds))])
        )
        joined = ({k: np.concatenate([f[k][i] for f in folds]) for k in folds[0]} for i in (0, 1))
        return ProbeScores(
            cv, tested, Margins.of(tested.independent, len(folds), attempts, subgroups), *joined
        )

    def of_probe(self, name: str) -> Estimate:
        return self.estimate.at(list(self.decisions).index(name))

    @cached_property
    def estimate(self) -> Estimate:
        """Of (probes, columns): one column for classes, else one for each of the target's."""
        each = [self.cv.target.estimate(g, self.tested) for g in self.decisions.values()]
        return Estimate(*np.stack(each, 1))

    @cached_property
    def binned(self) -> np.ndarray:
        """(columns,) True for those that come from quantile bins."""
        target = self.cv.target
        return np.array(target.aspects if isinstance(target, Numbers) else ["value"]) != "value"

    def reading(self, name: str, cells: np.ndarray) -> Reading:
        """The best of some (probes, columns) cells, with an interval that allows for the choice."""
        chosen = self.estimate.at(np.broadcast_to(cells, self.estimate.value.shape))
        interval = verdict.best_of(chosen, self.margins, self.cv.target.leakage)
        return Reading(name, float(chosen.value.max()), interval)

    @cached_property
    def readings(self) -> tuple[Reading, ...]:
        rows = np.eye(len(self.decisions), dtype=bool)[:, :, None]
        each = [self.reading(name, rows[i] & ~self.binned) for i, name in enumerate(self.decisions)]
        return (*each, self.reading(BINS, self.binned)) if self.binned.any() else tuple(each)

    @cached_property
    def leader(self) -> tuple[int, int]:
        """The probe and column behind the headline. Bins lead only when clearly ahead."""
        value = self.estimate.value
        plain = np.where(self.binned, -np.inf, value)
        ahead = self.reading("", np.array(True)).interval[0] > max(plain.max(), 0)
        return divmod(int((value if ahead else plain).argmax()), value.shape[1])

    @cached_property
    def best(self) -> Reading:
        probe, column = self.leader
        name = BINS if self.binned[column] else list(self.decisions)[probe]
        leakage = float(self.estimate.value[probe, column].clip(0, 1))
        return Reading(name, leakage, unit_interval(*self.reading(name, np.array(True)).interval))

    @cached_property
    def interval(self) -> Interval:
        cv, rows = self.cv, self.cv.fold(0).train
        fold = cv.split(rows, rows, rows[:0])
        predicted = cv.target.decide(choose(linear(cv.views.whitened, fold, [1e-3]), fold)[0])
        fitted = cv.target.estimate(predicted, cv.tested(rows))
        labelled = cv.tested(np.flatnonzero(cv.labelled))
        floor = cv.target.floor(cv.views.whitened, labelled, self.margins.attempts)
        tested = self.of_probe(WHITENED_LINEAR.name)  # which has no preference among directions
        return verdict.concept_interval(
            self.estimate, tested, fitted, floor, self.margins, cv.target.leakage
        )

    @property
    def auc(self) -> float | None:
        target, name = self.cv.target, self.best.name
        truth = target.values[self.tested.rows]
        if not (target.categorical and len(target.names) == 2 and np.ptp(truth)):
            return None
        return float(roc_auc_score(truth, self.leads[name] * (2 * self.decisions[name] - 1)))
