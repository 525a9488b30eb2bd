"""Leakage as a smooth function of the strength, fitted to a few noisy measurements.

Noise leaves a share s of each row's variance, and the leakage falls about as `height * s**power`.
One measurement near the limit is too noisy to choose by. Those at gentler strengths, where the
leakage is larger, tell the height well, so a curve through all of them chooses better.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kram_cli.erasers.methods import NOISE_POWER

_HEIGHTS = np.geomspace(0.03, 2, 120)[:, None] - 0.03
"""These are equally likely beforehand, which favours small heights."""
_POWERS = np.geomspace(0.4, 4, 25)
_POWER_SPREAD = 0.4
"""The standard deviation of the power's logarithm, before any measurement."""
_SHARED_ERROR = 0.5
"""The correlation of two measurements' errors, which come from the same rows."""
_MISFIT = 0.12
"""How far the true curve may stray from this form, as a share of the leakage."""


class Measured(NamedTuple):
    leakage: float
    error: float


class LeakageCurve:
    """The posterior over heights and powers, given a measurement at each of some strengths."""

    def __init__(self, measured: Mapping[float, Measured], is_r2: bool) -> None:
        leakages, errors = np.transpose(list(measured.values()))
        covariance = _SHARED_ERROR * np.outer(errors, errors)
        covariance += np.diag((1 - _SHARED_ERROR) * errors**2 + (_MISFIT * leakages) ** 2 + 1e-6)
        misses = np.stack([_candidates(strength) for strength in measured], -1) - leakages
        squares = (misses @ np.linalg.inv(covariance) * misses).sum(-1)
        usual_power = 1.7 if is_r2 else 1.2
        squares += (np.log(_POWERS / usual_power) / _POWER_SPREAD) ** 2
        weights = np.exp((squares.min() - squares) / 2)
        self._weights = weights / weights.sum()

    def at(self, strength: float) -> Measured:
        """Return the expected leakage at a strength, and its standard deviation."""
        leakages = _candidates(strength)
        mean = (self._weights * leakages).sum()
        variance = (self._weights * (leakages - mean) ** 2).sum()
        return Measured(float(mean), float(np.sqrt(variance)))


def _candidates(strength: float) -> np.ndarray:
    """Return the leakage that each pair of a height and a power gives at this strength."""
    share = np.cos(np.pi / 4 * min(strength, strength**NOISE_POWER)) ** 2
    return np.minimum(_HEIGHTS * share**_POWERS, 1)
