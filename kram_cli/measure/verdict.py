"""From several probes' scores to one interval and a verdict."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from kram_cli.measure.cross_validation import FOLDS
from kram_cli.measure.targets import Estimate, Target, Tested

Verdict = Literal["pass", "inconclusive", "fail"]
Interval = tuple[float, float]
_TAIL = 0.025


@dataclass(frozen=True)
class Margins:
    """How many standard errors make a bound, given how the rows were tested."""

    freedom: float
    inflation: float

    @staticmethod
    def of(tested: Tested, folds: int) -> Margins:
        # Two folds that each train on the other's test rows share their luck. At chance this adds
        # 1 / (FOLDS - 1) of the variance for each further fold, and with a clear signal less.
        return Margins(max(tested.independent - 1, 1), math.sqrt(1 + (folds - 1) / (FOLDS - 1)))

    def errors(self, tries: int = 1, tail: float = _TAIL) -> float:
        """Enough that the luckiest of `tries` estimates strays so far with probability `tail`."""
        return self.inflation * -float(stdtrit(self.freedom, tail / tries))

    def low(self, estimate: Estimate, tries: int = 1) -> np.ndarray:
        return estimate.value - self.errors(tries) * estimate.error

    def high(self, estimate: Estimate, target: Target) -> np.ndarray:
        """A top needs no allowance for choice: the highest top is at least the best probe's."""
        top = target.leakage(estimate.signal + self.errors() * estimate.signal_error)
        return np.maximum(top, estimate.value)


def unit_interval(low: float, high: float) -> Interval:
    return min(max(float(low), 0.0), 1.0), min(max(float(high), 0.0), 1.0)


def decide(interval: Interval, limit: float) -> Verdict:
    return "fail" if interval[0] > limit else "pass" if interval[1] < limit else "inconclusive"


def worst(verdicts: list[Verdict]) -> Verdict:
    return max(verdicts, key=("pass", "inconclusive", "fail").index)


def rows_to_decide(rows: int, leakage: float, interval: Interval, limit: float) -> int:
    """Rows at which the interval would clear the limit, if it narrows as 1 / sqrt(rows)."""
    low, high = interval
    reach = high - leakage if leakage < limit else leakage - low
    gap = max(abs(limit - leakage), limit / 4, 0.005)  # no count decides a leakage at the limit
    return round_up(rows * max(1.3 * (reach / gap) ** 2, 1.5))


def round_up(count: float) -> int:
    """To two significant figures."""
    step = 10 ** max(len(str(int(count))) - 2, 0)
    return math.ceil(count / step) * step
