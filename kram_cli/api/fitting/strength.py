"""Choosing the gentlest strength whose leakage is under the limit, from a few noisy measurements.

Let noise leave a share exp(-u) of each row's variance. The leakage then falls about as
`height * exp(-slope * u - bend * u**2)`. One measurement near the limit is too noisy to choose by.
Those at gentler strengths are larger against their errors, so a curve through all chooses better.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.eraser import Eraser
from kram_cli.erasers.methods import STRONGEST, WHOLE_WAY
from kram_cli.measure.judging import Measured, estimate_leakage
from kram_cli.measure.options import Effort, JudgeOptions

_HEIGHTS = np.geomspace(0.03, 2, 100)[:, None, None] - 0.03
"""These are equally likely beforehand, which favours small heights."""
_SLOPES = np.linspace(0, 3.5, 29)[:, None]
_BENDS = np.linspace(0, 1.2, 9)
_USUAL_SLOPE = 0.9
_SLOPE_SPREAD = 0.7
_USUAL_BEND = 0.35
_BEND_SPREAD = 0.25
"""An R^2 is a square, so it is expected to bend twice as much."""
_SHARED_ERROR = 0.5
"""The correlation of two measurements' errors, which come from the same rows."""
_MISFIT = 0.15
"""How far the true curve may stray from this form, as a share of the leakage."""


class LeakageCurve:
    """The posterior over heights, slopes and bends, given measurements at some strengths."""

    def __init__(self, measured: Mapping[float, Measured], is_r2: bool) -> None:
        leakages, errors = np.transpose(list(measured.values()))
        covariance = _SHARED_ERROR * np.outer(errors, errors)
        covariance += np.diag((1 - _SHARED_ERROR) * errors**2 + (_MISFIT * leakages) ** 2 + 1e-6)
        misses = np.stack([_candidates(strength) for strength in measured], -1) - leakages
        squares = (misses @ np.linalg.inv(covariance) * misses).sum(-1)
        squares += ((_SLOPES - _USUAL_SLOPE) / _SLOPE_SPREAD) ** 2
        squares += ((_BENDS / (2 if is_r2 else 1) - _USUAL_BEND) / _BEND_SPREAD) ** 2
        weights = np.exp((squares.min() - squares) / 2)
        self._weights = weights / weights.sum()

    def at(self, strength: float) -> float:
        """Return the expected leakage at a strength."""
        return float((self._weights * _candidates(strength)).sum())


def _candidates(strength: float) -> np.ndarray:
    """Return the leakage that each height, slope and bend gives at this strength."""
    u = -np.log(np.cos(np.pi / 4 * min(strength, strength**1.5)) ** 2)
    return np.minimum(_HEIGHTS * np.exp(-_SLOPES * u - _BENDS * u**2), 1)


STRENGTHS = tuple(step / 50 for step in range(round(50 * WHOLE_WAY), round(50 * STRONGEST) + 1))
"""The strengths to choose from. The gentlest of them removes the whole linear trace."""
UNMEASURED = 1.5
"""The strength to use when the labels are too few to measure a leak."""
_NOISY = (0.4, 1.2)
"""As a measurement's error grows over these shares of the limit, the choice moves to UNMEASURED."""
_SURELY_UNDER = 0.8
"""An audit reports its best probe, which reads more than the blend that is measured here."""
_SURELY_UNDER_R2 = 0.95
"""The projection of an R^2 to more labels already errs on the high side."""
_CONFIRMABLE = 0.6
"""If an audit would need a leakage under this share of the limit, it has too few rows."""
_AFFORDABLE = 1.2
"""Past this strength recall falls fast, so it is not passed for the sake of so small an audit."""
_FIRST_MEASURED = (0.5, 1.0)
_MORE_MEASURED = 2
_NEAR = 0.12


class Goal(NamedTuple):
    concept: Concept
    limit: float
    allowed: float = 0.0
    """The leakage of the preserved tasks' own labels, under which erasing would lose the tasks."""


@dataclass(eq=False)
class StrengthSearch:
    """Measures an eraser at a few strengths, on rows that it was not trained on."""

    eraser_at: Callable[[float], Eraser]
    rows: Dataset
    goals: Sequence[Goal]
    """One for each concept of `rows`, and for each part of one."""
    margin: float
    """How far under the limit to aim, in standard errors of a measurement on these rows."""
    options: JudgeOptions
    must_pass: bool = False
    measured: list[dict[float, Measured]] = field(init=False)

    def choose(self) -> float:
        """Return the gentlest strength at which every concept is expected to pass an audit."""
        self.measured = [{} for _ in self.goals]
        for strength in _FIRST_MEASURED:
            self._measure(strength)
        for _ in range(_MORE_MEASURED):
            strength = self._gentlest()
            tried = {*_FIRST_MEASURED}.union(*self.measured)
            if min(abs(strength - other) for other in tried) > _NEAR:
                self._measure(strength)
        return self._gentlest()

    def expected(self, strength: float) -> dict[str, float]:
        """Return the leakage of each concept that could be measured, by its name."""
        return {
            goal.concept.name: LeakageCurve(points, not goal.concept.categorical).at(strength)
            for goal, points in zip(self.goals, self.measured, strict=True)
            if points
        }

    def _measure(self, strength: float) -> None:
        self.options.progress("Choosing the strength", len(self.measured[0]) / 4)
        eraser = self.eraser_at(strength)
        z = eraser.transform(self.rows.vectors)
        # In a table, trees read much that the quick probes miss.
        effort: Effort = "full" if eraser.info["training"]["is_table"] else "quick"
        for goal, points in zip(self.goals, self.measured, strict=True):
            if found := estimate_leakage(z, self.rows, goal.concept, self.options, effort):
                points[strength] = found

    def _gentlest(self) -> float:
        return max(map(self._gentlest_for, self.goals, self.measured))

    def _gentlest_for(self, goal: Goal, points: dict[float, Measured]) -> float:
        if not points:
            return UNMEASURED
        curve = LeakageCurve(points, not goal.concept.categorical)
        error = points[max(points)].error

        def gentlest_under(aim: float) -> float:
            under = (s for s in STRENGTHS if curve.at(s) <= max(aim, goal.allowed))
            return next(under, STRONGEST)

        # The error of an R^2 shrinks with its value, so the measurement nearest the limit decides.
        limit = max(goal.limit, goal.allowed)
        nearest = min(points.values(), key=lambda each: abs(each.leakage - limit))
        noisy = np.multiply(_NOISY, limit)
        aim = goal.limit - self.margin * error
        if self.must_pass or aim >= _CONFIRMABLE * goal.limit or nearest.error > noisy[0]:
            strength = gentlest_under(max(aim, goal.limit / 2))
        else:
            affordable = min(gentlest_under(_CONFIRMABLE * goal.limit), _AFFORDABLE)
            share = _SURELY_UNDER if goal.concept.categorical else _SURELY_UNDER_R2
            strength = max(gentlest_under(share * goal.limit), affordable)
        return round(float(np.interp(nearest.error, noisy, (strength, UNMEASURED))), 2)
