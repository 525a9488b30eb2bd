"""Leakage against the number of labels: measured up to those given, and projected beyond.

The model is that -log(1 - signal) grows as a power of the labels. The power is 0 once a probe has
learned all there is, and 1 when it can only look up small clusters that it has seen. On erased word
and sentence vectors it is near 0.5. The signal and the power are inferred together, on a grid, from
the scores at each size. benchmarks/projection.py tests the result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kram_cli.measure.results import Point
from kram_cli.measure.scores import THINNINGS
from kram_cli.measure.verdict import RISK, TAIL, Estimate, unit_interval

_POWERS = np.linspace(0, 1.1, 45)
_PRIOR = np.exp(-(((_POWERS - 0.5) / 0.15) ** 2) / 2) + 0.03
_MISFIT = 0.01
_LEAST_KEPT = 0.4
"""A curve may flatten, so the lower bound keeps only this share of the power."""


@dataclass(frozen=True, eq=False)
class LearningCurve:
    measured: Point
    by_size: Estimate
    """The blend's signals, from the most labels to the fewest."""
    scale: Callable[[np.ndarray], np.ndarray]
    """It takes a signal to a leakage."""
    bound: float = 1.0

    @cached_property
    def _posterior(self) -> tuple[np.ndarray, np.ndarray]:
        """Candidate signals at the labels given, and the (signals, powers) probabilities."""
        signal, error = self.by_size.signal, np.hypot(self.by_size.error, _MISFIT)
        candidates = (max(signal[0], 0) + error[0] * np.linspace(-4, 4, 41)).clip(0, 0.999)[:, None]
        misses = sum(
            ((_grown(candidates, 1 / thinning, _POWERS) - seen) / spread) ** 2
            for thinning, seen, spread in zip((1, *THINNINGS), signal, error, strict=False)
        )
        weights = _PRIOR * np.exp((np.min(misses) - misses) / 2)
        return candidates, weights / weights.sum()

    def expected(self, signal: float, labels: int) -> float:
        """Return the leakage that a signal at the labels given grows to with more labels."""
        power = self._posterior[1].sum(0) @ _POWERS
        grown = _grown(np.array(abs(signal)), max(labels / self.measured.labels, 1), power)
        return float(self.scale(np.sign(signal) * grown))

    def at(self, labels: int) -> Point:
        """Add the blend's growth to the best probe's leakage."""
        leakage, (low, high) = self.measured.leakage, self.measured.interval
        if labels <= self.measured.labels:
            return Point(labels, leakage, (low, high))
        candidates, weights = self._posterior
        signal = max(float(self.by_size.signal[0]), 0)

        def quantile(powers: np.ndarray, share: float) -> float:
            grown = self.scale(_grown(candidates, labels / self.measured.labels, powers))
            return float(np.quantile(grown, share, weights=weights, method="inverted_cdf"))

        lead = leakage - self.expected(signal, 0)
        high = max(high, min(quantile(_POWERS, 1 - RISK) + max(lead, 0), self.bound))
        low = max(low, quantile(_LEAST_KEPT * _POWERS, TAIL))
        leakage = min(self.expected(signal, labels) + lead, high, 1)
        return Point(labels, leakage, unit_interval(min(low, leakage), high))


def _grown(signal: np.ndarray, factor: float, power: np.ndarray) -> np.ndarray:
    return np.asarray(1 - (1 - signal.clip(max=1)) ** (factor**power))
