"""From the probes' scores to one interval and a verdict. docs/leakage.md states the same rules."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

FOLDS = 5
TAIL = 0.025
RISK = 0.05
"""The chance of a wrong pass that a whole search, or a bound, may take."""
ROWS_FOR_A_LIMIT = 30
"""Over a limit, squared for classes: about the labelled rows that a pass under it needs."""
_UNSEEN_GAIN = 1.5
_NARROW = 0.95

Verdict = Literal["pass", "inconclusive", "fail"]
Interval = tuple[float, float]
Scale = Callable[[np.ndarray], np.ndarray]
"""From a signal to a leakage."""


class Estimate(NamedTuple):
    """Leakages with their standard errors, one for each thing that is scored."""

    value: np.ndarray
    error: np.ndarray
    signal: np.ndarray
    """Rises with the leakage, and is about normal around 0 at chance, as R^2 is not."""
    signal_error: np.ndarray

    def at(self, index: object) -> Estimate:
        return Estimate(*(part[index] for part in self))  # type: ignore[call-overload]


@dataclass(frozen=True)
class Margins:
    """How many standard errors make a bound, given how the rows were tested."""

    freedom: float
    inflation: float
    attempts: int = 1
    """Erasers that may be tried on these rows until one passes. They raise the upper bound."""
    subgroups: int = 1
    """Subgroups of which any may fail the audit. They lower the lower bound."""

    @staticmethod
    def of(units: float, folds: int, attempts: int = 1, subgroups: int = 1) -> Margins:
        # Two folds that each train on the other's test rows share their luck. At chance this adds
        # 1 / (FOLDS - 1) of the variance for each further fold, and with a clear signal less.
        inflation = math.sqrt(1 + (folds - 1) / (FOLDS - 1))
        return Margins(max(units - 1, 1), inflation, attempts, subgroups)

    def errors(self, tries: int = 1, tail: float = TAIL) -> float:
        """Enough that the luckiest of `tries` estimates strays so far with probability `tail`."""
        return self.inflation * -float(stdtrit(self.freedom, tail / tries))

    @property
    def to_upper_bound(self) -> float:
        return self.errors(tail=min(TAIL, RISK / self.attempts))

    def upper_signal(self, estimate: Estimate) -> np.ndarray:
        return estimate.signal + self.to_upper_bound * estimate.signal_error


def best_of(scores: Estimate, margins: Margins, scale: Scale) -> Interval:
    """The lower bound allows for the choice. The highest upper bound covers the best's."""
    low = scores.value - margins.errors(scores.value.size * margins.subgroups) * scores.error
    high = np.maximum(scale(margins.upper_signal(scores)), scores.value)
    return max(float(low.max()), -1), min(float(high.max()), 1)


def concept_interval(
    scores: Estimate,
    linear: Estimate,
    fitted: Estimate,
    floor: float,
    margins: Margins,
    scale: Scale,
) -> Interval:
    """The best score's interval, extended upward for what these rows are too few to teach.

    `linear` is the whitened linear probe's score on test rows, and `fitted` on its training rows.
    """
    low, high = best_of(scores, margins, scale)
    if scores.signal.max() < 0:  # luck, which must not pass rows on which a score of 0 would not
        high = max(high, scale(margins.to_upper_bound * linear.signal_error).max())
    # Noise in a linear probe's coefficients divides its signal on test rows, and multiplies it on
    # training rows, by one factor, so their geometric mean is the signal with endless labels. Both
    # are raised to their upper bounds, since unlucky rows lower both together.
    upper, trained = (margins.upper_signal(each).clip(0) for each in (linear, fitted))
    found = linear.signal > margins.errors(len(upper), tail=0.05) * linear.signal_error
    # Where the probe found nothing only part of this counts, or wide rows could hardly ever pass.
    ceiling = np.minimum(np.sqrt(upper * trained), np.where(found, 1, _UNSEEN_GAIN * upper))
    return unit_interval(low, max(high, floor, scale(ceiling).max()))


def undetectable_r2(coefficients: int, rows: float) -> float:
    """A linear R^2 this small is lost in the noise of fitting so many coefficients.

    With no signal, rows x R^2 is chi-squared, with a standard deviation of sqrt(2 coefficients).
    """
    return (2 * math.sqrt(2 * coefficients) + 6) / rows


def undetectable_classes(width: int, counts: np.ndarray) -> float:
    """The same as a leakage, for classes with so many independent rows."""
    c = len(counts)
    return shift_leakage(undetectable_r2(width * (c - 1), c**2 / (1 / counts).sum()), c)


def shift_leakage(r2: float, classes: int) -> float:
    """The leakage of classes whose whitened means lie at this mean squared distance from theirs.

    A small shift m of a class's score raises its recall by m E[the largest of C normals] / C.
    """
    largest = float(ndtri((classes - 1 / 3) / (classes + 1 / 3)))
    return largest * math.sqrt(max(r2, 0) * classes / (classes - 1)) / (classes - 1)


def shift_upper_bound(
    seen: float, own: float, coefficients: float, left: float, attempts: int
) -> float:
    """An upper bound for that distance. Wide rows' means show a shift before any probe does.

    `seen` is the distance in the sample, of which `own` comes from each unit's product with itself.
    Whitening by the sample leaves only the share `left` of a true shift, and of the variance.
    In narrow rows a wrong pass needs the probes to miss it too, so this takes twice the risk.
    """
    risk = 2 * RISK if left > _NARROW else RISK
    errors, upper, each = -float(ndtri(risk / attempts)), 0.0, own / coefficients
    for _ in range(4):  # the variance grows with the shift
        upper = max(
            (seen - own + errors * math.sqrt(left * each * (2 * own + 4 * upper))) / left, 0
        )
    return upper


def rate_bounds(rate: np.ndarray, count: np.ndarray, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's, for a share of `count` independent rows."""
    hits, misses = (np.maximum(share * count, 1e-9) for share in (rate, 1 - rate))
    return betaincinv(hits, misses + 1, tail), betaincinv(hits + 1, misses, 1 - tail)


def with_unprobed(interval: Interval, probed: int, unprobed: int) -> Interval:
    """The upper bound allows that the classes which could not be probed are fully recoverable."""
    low, high = interval
    return (
        (low, ((probed - 1) * high + unprobed) / (probed - 1 + unprobed)) if unprobed else interval
    )


def with_lookup(interval: Interval, lookup: float) -> Interval:
    """The upper bound allows for the leakage of looking up vectors that recur with one label."""
    low, high = interval
    return low, lookup + (1 - lookup) * high


def unit_interval(low: float, high: float) -> Interval:
    return min(max(float(low), 0.0), 1.0), min(max(float(high), 0.0), 1.0)


def decide(interval: Interval, limit: float, blocked: bool = False) -> Verdict:
    """`blocked` means that a finding rules out a pass."""
    if interval[0] > limit:
        return "fail"
    return "pass" if interval[1] < limit and not blocked else "inconclusive"


def worst(verdicts: list[Verdict]) -> Verdict:
    return max(verdicts, key=("pass", "inconclusive", "fail").index)


def rows_to_decide(rows: int, leakage: float, interval: Interval, limit: float) -> int:
    """Rows at which the interval would clear the limit, if it narrows as 1 / sqrt(rows)."""
    low, high = interval
    margin = high - leakage if leakage < limit else leakage - low
    gap = max(abs(limit - leakage), limit / 4, 0.005)  # no count decides a leakage at the limit
    return round_up(rows * max(1.3 * (margin / gap) ** 2, 1.5))


def round_up(count: float) -> int:
    """To two significant figures."""
    step = 10 ** max(len(str(int(count))) - 2, 0)
    return math.ceil(count / step) * step
