"""Leakage against the number of labels: measured up to those given, and projected beyond.

The model is that -log(1 - signal) grows as a power of the labels. The power is 0 once a probe has
learned all there is, and 1 when it can only look up small clusters that it has seen. On erased word
and sentence vectors it is near 0.5. The signal and the power are inferred together, on a grid, from
the scores at each size. benchmarks/projection.py tests the result.

What a linear probe would read with unlimited labels is bounded too. In wide rows, a shift of the
mean that depends on the label is measurable long before any probe can find its direction. Its size
is the squared length of the covariance between the whitened rows and the label. In a sample that is
a sum over pairs of rows. Pairs within one unit hold only noise, and the others give it unbiased.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr, ndtri

from kram_cli.data import splits
from kram_cli.measure.probes import WHITENED_LINEAR
from kram_cli.measure.results import Point
from kram_cli.measure.scores import THINNINGS, Scores
from kram_cli.measure.targets import Classes
from kram_cli.measure.verdict import RISK, TAIL, Estimate, unit_interval

_POWERS = np.linspace(0, 1.1, 45)
_PRIOR = np.exp(-(((_POWERS - 0.5) / 0.15) ** 2) / 2) + 0.03
_MISFIT = 0.01
_LEAST_KEPT = 0.4
"""A curve may flatten, so the lower bound keeps only this share of the power."""
_TRAINED_SHARE = 0.68
_LEAST_LEFT = 0.25
_SURE_FACTOR = 1.5
"""Beyond this the factor is too noisy to raise the bound: wide rows could hardly ever pass."""
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(60)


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


def linear_upper_bound(scores: Scores) -> float:
    """Return an upper bound on the leakage to a linear probe with unlimited labels."""
    cv, target = scores.cv, scores.cv.target
    z, units, values = (each[cv.labelled] for each in (cv.views.whitened, cv.units, target.values))
    z -= z.mean(0)
    strata = target.strata[cv.labelled]
    cells = splits.factorize(units.astype(np.int64) * (strata.max() + 1) + strata)
    # Whitening by the sample itself leaves only this share of a true shift, and of the variance.
    left = max(1 - z.shape[1] / (cells.max() + 1 + np.count_nonzero(~cv.labelled)), _LEAST_LEFT)
    errors = -float(ndtri(RISK / scores.attempts))

    def squares(weights: np.ndarray, keys: np.ndarray) -> float:
        sums = csr_array((weights.astype(np.float32), (keys, np.arange(len(z))))) @ z
        return float(np.square(sums).sum(dtype=np.float64))

    if isinstance(target, Classes):
        sizes, column = np.bincount(values), 0
        count, shares = len(sizes), 1 / sizes[values]
        seen = (squares(shares, values) - squares(shares, 0 * values) / count) / count
        own = max(squares(shares, cells) - squares(shares, units) / count, 0) / count
        directions = min((1 / sizes).sum() ** 2 / (1 / sizes**2).sum(), count - 1)
        size = upper_size(seen, own, z.shape[1] * directions, left, errors)
        # Whitening also counts the spread between the classes, so their own spread is under 1.
        between = size * (1 - np.square(sizes / len(z)).sum()) * count / (count - 1) ** 2
        signal = shift_leakage(size / max(1 - between, 1e-3), count)
    else:
        lengths = np.square(values.T @ z / len(z)).sum(1)
        column = int(lengths.argmax())
        seen, own = float(lengths[column]), squares(values[:, column] / len(z), units)
        signal = math.sqrt(upper_size(seen, own, z.shape[1], left, errors))
    # That assumes Gaussian rows. A probe's score does not, and its noise lowers it by this factor.
    factor = math.sqrt(1 + own / _TRAINED_SHARE / max(seen - own, 1e-12))
    probe = scores.margins.upper(scores.by_probe[WHITENED_LINEAR.name])[column]
    signal = np.clip(signal, probe * min(factor, _SURE_FACTOR), probe * factor)
    return float(target.leakage(np.minimum(signal, 1)))


def upper_size(seen: float, own: float, coefficients: float, left: float, errors: float) -> float:
    """Return the largest shift from which the sample's lies only `errors` standard errors below.

    `seen` is the size in the sample, of which `own` comes from pairs within a unit.
    """
    upper = 0.0
    for _ in range(8):  # the variance grows with the shift
        variance = left * own / coefficients * (2 * own + 4 * upper)
        upper = (max(seen - own, 0) + errors * math.sqrt(variance)) / left
    return upper


def shift_leakage(size: float, classes: int) -> float:
    """Return the leakage of Gaussian classes whose means lie equally far apart.

    `size` is the means' squared distance from their centre. A row is classed rightly when the score
    of its own class, which is shifted, is over those of all the others.
    """
    shift = math.sqrt(size * classes / (classes - 1))
    accuracy = np.average(ndtr(_NODES + shift) ** (classes - 1), weights=_WEIGHTS)
    return float((accuracy * classes - 1) / (classes - 1))
