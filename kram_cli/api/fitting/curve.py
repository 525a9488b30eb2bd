"""Leakage as a smooth function of the strength, fitted to a few noisy measurements.

Let noise leave a share exp(-u) of each row's variance. The leakage then falls about as
`height * exp(-slope * u - bend * u**2)`. One measurement near the limit is too noisy to choose by.
Those at gentler strengths are larger against their errors, so a curve through all chooses better.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kram_cli.erasers.methods import NOISE_POWER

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


class Measured(NamedTuple):
    leakage: float
    error: float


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

    def at(self, strength: float) -> Measured:
        """Return the expected leakage at a strength, and its standard deviation."""
        leakages = _candidates(strength)
        mean = (self._weights * leakages).sum()
        variance = (self._weights * (leakages - mean) ** 2).sum()
        return Measured(float(mean), float(np.sqrt(variance)))


def _candidates(strength: float) -> np.ndarray:
    """Return the leakage that each height, slope and bend gives at this strength."""
    u = -np.log(np.cos(np.pi / 4 * min(strength, strength**NOISE_POWER)) ** 2)
    return np.minimum(_HEIGHTS * np.exp(-_SLOPES * u - _BENDS * u**2), 1)
