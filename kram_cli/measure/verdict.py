"""Confidence bounds, and the verdict that follows from them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

FOLDS = 5
TAIL = 0.025
RISK = 0.05
"""The chance of a wrong pass that an audit, a whole search or a bound may take."""
ROWS_FOR_A_LIMIT = 30
"""Divided by a limit, or its square for classes, this is about the labels that a pass needs."""

Verdict = Literal["pass", "inconclusive", "fail"]
Interval = tuple[float, float]


class Estimate(NamedTuple):
    """Signals with their standard errors.

    The signal of classes is their leakage. That of a number is a correlation, which is close to
    normal around 0 at chance, as an R^2 is not.
    """

    signal: np.ndarray
    error: np.ndarray

    def at(self, index: Any) -> Estimate:
        return Estimate(self.signal[index], self.error[index])


@dataclass(frozen=True)
class Margins:
    """How many standard errors make a bound, given how the rows were tested."""

    units: float
    folds: int
    attempts: int = 1
    """The erasers that may be tried on these rows until one passes. They raise the upper bound."""
    subgroups: int = 1
    """The subgroups of which any may fail the audit. They lower the lower bound."""

    @property
    def inflation(self) -> float:
        """Two folds that train on each other's test rows share their luck.

        At chance, each further fold adds 1 / (FOLDS - 1) of the variance.
        """
        return math.sqrt(1 + (self.folds - 1) / (FOLDS - 1))

    def errors(self, tries: int = 1, tail: float = TAIL) -> float:
        """Return how far the luckiest of `tries` estimates strays with probability `tail`."""
        return self.inflation * -float(stdtrit(max(self.units - 1, 1), tail / tries))

    def lower(self, estimate: Estimate) -> np.ndarray:
        """Return lower bounds that allow for taking the highest of them."""
        return estimate.signal - self.errors(estimate.signal.size * self.subgroups) * estimate.error

    def upper(self, estimate: Estimate) -> np.ndarray:
        """Return one-sided upper bounds. A score under chance is luck, and counts as chance."""
        return estimate.signal.clip(0) + self.errors(self.attempts, RISK) * estimate.error


def rate_bounds(rate: np.ndarray, count: np.ndarray, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """Return Clopper and Pearson's bounds on a share of `count` independent rows."""
    hits = np.maximum(rate * count, 1e-9)
    misses = np.maximum((1 - rate) * count, 1e-9)
    return betaincinv(hits, misses + 1, tail), betaincinv(hits + 1, misses, 1 - tail)


def unit_interval(low: float, high: float) -> Interval:
    return min(max(float(low), 0.0), 1.0), min(max(float(high), 0.0), 1.0)


def decide(interval: Interval, limit: float, blocked: bool = False) -> Verdict:
    """Fail an interval over the limit, and pass one under it unless that is `blocked`."""
    if interval[0] > limit:
        return "fail"
    return "pass" if interval[1] < limit and not blocked else "inconclusive"


def mean_interval(values: np.ndarray, clusters: np.ndarray | None = None) -> Interval:
    """Return a 95% interval for a mean. Values with one code in `clusters` are one draw.

    The interval is never empty, since a sample may miss a rare kind of query altogether.
    """
    mean = float(values.mean())
    clusters = np.arange(len(values)) if clusters is None else clusters
    count = len(np.unique(clusters))
    freedom = max(count - 1, 1)
    variance = np.square(np.bincount(clusters, values - mean)).sum() * count / freedom
    margin = float(max(stdtrit(freedom, 0.975) * variance**0.5 / len(values), 3 / count))
    return mean - margin, mean + margin


def share_interval(values: np.ndarray, clusters: np.ndarray | None = None) -> Interval:
    return unit_interval(*mean_interval(values, clusters))


def reaches(interval: Interval, floor: float) -> Verdict:
    """Return the verdict on a figure that must be at least `floor`."""
    if interval[1] < floor:
        return "fail"
    return "pass" if interval[0] >= floor else "inconclusive"


def worst(verdicts: list[Verdict]) -> Verdict:
    return max(verdicts, key=("pass", "inconclusive", "fail").index)


def rows_to_decide(rows: int, leakage: float, interval: Interval, limit: float) -> int:
    """Return the rows at which the interval would clear the limit, narrowing as 1 / sqrt(rows)."""
    low, high = interval
    margin = high - leakage if leakage < limit else leakage - low
    gap = max(abs(limit - leakage), limit / 4, 0.005)  # no count decides a leakage at the limit
    return round_up(rows * max(3 * (margin / gap) ** 2, 1.5))


def round_up(count: float) -> int:
    """Round up to two significant figures."""
    step = 10 ** max(len(str(int(count))) - 2, 0)
    return math.ceil(count / step) * step
