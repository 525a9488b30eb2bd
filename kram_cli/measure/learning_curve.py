"""Leakage against the number of labels: measured up to those given, and projected beyond."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kram_cli.measure.results import Point
from kram_cli.measure.verdict import RISK, Estimate, Margins, Scale, unit_interval

THINNINGS = (4, 16)
"""The curve's other points train on one in so many of the rows."""
FURTHER = 10
"""Without --attacker-labels, the projection is for this many times the labels."""
_SLOPES = {1: np.zeros(1), 2: np.array([1, -1]) / 2, 3: np.array([3, -2, -1]) / 8}
"""By the number of points, their weights in the gain for each doubling of the labels."""
_PACE, _MISFIT = 1.15, 1.25
"""Fitted to curves of erased word and sentence vectors. benchmarks/projection.py tests them."""
_LEAST_KEPT = 0.5
"""Curves flatten, so the lower bound of a projection counts only this share of the gain."""


@dataclass(frozen=True, eq=False)
class LearningCurve:
    measured: Point
    best: np.ndarray
    """(columns,) the highest signal of any probe."""
    blends: Estimate
    """Of (points, columns), from the most labels down. Validation rows chose the blends' weights,
    so luck in the choice of a probe does not look like growth."""
    margins: Margins
    scale: Scale
    simulated: Sequence[Point] = ()
    bound: float = 1.0

    def at(self, labels: int) -> Point:
        if labels <= self.measured.labels:
            return Point(labels, self.measured.leakage, self.measured.interval)
        points = [self._extended(labels), *(p for p in self.simulated if p.labels <= labels)]
        low, leakage, high = np.max([(p.interval[0], p.leakage, p.interval[1]) for p in points], 0)
        high = max(min(high, self.bound), self.measured.interval[1])
        return Point(labels, float(min(leakage, high)), unit_interval(min(low, high), high))

    def _extended(self, labels: int) -> Point:
        """Carry on the curve's slope in log(labels), on the scale of the signal."""
        leakage, (low, high) = self.measured.leakage, self.measured.interval
        weights = _SLOPES[len(self.blends.signal)]
        if not weights.any():
            return Point(labels, leakage, (low, 1.0))
        weights = weights * math.log2(labels / self.measured.labels)
        variances, start = self.blends.signal_error**2, self.best.clip(0, 0.999)
        gain, gain_error = (weights @ self.blends.signal).clip(0), np.sqrt(weights**2 @ variances)
        error = np.sqrt((weights + (np.arange(len(weights)) == 0)) ** 2 @ variances)
        sure = (gain - self.margins.errors(len(gain) * self.margins.subgroups) * gain_error).clip(0)

        def rise(signal: np.ndarray) -> float:
            return float(self.scale(signal).max() - self.scale(start).max())

        # For rows that show neither a leak nor any growth, only the upper bound rises.
        margin = self.margins.errors() * error
        expected, upper = leakage, start + gain + margin
        blend = self.blends.at(0)
        leaking = blend.signal > self.margins.errors(len(gain), RISK) * blend.signal_error
        if low > 0 or leaking.any() or sure.any():
            expected += rise(_curved(start, gain))
            upper = np.maximum(upper, _curved(start, gain) + _MISFIT * margin)
        high = max(high + rise(start + gain), self.scale(upper).max(), expected)
        low += rise(np.minimum(start + _LEAST_KEPT * sure, _curved(start, sure)))
        return Point(labels, min(expected, 1.0), unit_interval(low, high))


def _curved(start: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Where a straight line would gain so much, real curves gain more if low and less if high.

    They are near to straight in (1 - signal)^(-1/2).
    """
    return 1 - ((1 - start) ** -0.5 + _PACE * gain) ** -2
