"""What the attacks that need no concept share: their rows, their regression and their figure."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from kram_cli.measure.geometry import covariance
from kram_cli.measure.verdict import TAIL, Interval, unit_interval

MOST_ATTACKED = 3000
_WIDEST_WHITENED = 2048


class Scores(NamedTuple):
    """One attack's result on each attacked row."""

    hits: np.ndarray
    control: np.ndarray
    """The hits without the vectors."""
    possible: np.ndarray
    detail: Any = None

    @property
    def risk(self) -> float:
        return float((self.hits - self.control).sum() / (self.possible - self.control).sum())

    def interval(self, units: np.ndarray, tries: int) -> Interval:
        """A unit's rows are not independent. The lower bound allows for a choice of attacks."""
        room = self.possible - self.control
        errors = np.bincount(units, self.hits - self.control - self.risk * room)
        count = len(np.unique(units))
        error = np.sqrt(np.square(errors).sum() * count / max(count - 1, 1)) / room.sum()
        low, high = (-stdtrit(max(count - 1, 1), tail) * error for tail in (TAIL / tries, TAIL))
        # With few hits, the sample's variance is too low.
        return unit_interval(self.risk - low, self.risk + max(high, 3.7 / count))


def known_and_attacked(copies: np.ndarray, known: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Random rows, and one of each of the other records. `copies` is -1 for a row to leave out."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(copies >= 0))
    others = order[~np.isin(copies[order], copies[order[:known]])]
    first = np.sort(np.unique(copies[others], return_index=True)[1])
    return order[:known], others[first][:MOST_ATTACKED]


@dataclass(frozen=True, eq=False)
class Features:
    """The vectors as an attacker would prepare them, from all the rows."""

    x: np.ndarray

    @cached_property
    def centred(self) -> np.ndarray:
        """With a mean squared length of 1."""
        centred = self.x - self.x.mean(0, dtype=np.float64).astype(np.float32)
        return centred / np.float32(np.sqrt(centred.var(0, dtype=np.float64).sum()) or 1)

    @cached_property
    def whitened(self) -> np.ndarray:
        """Unit rows, half whitened. Full whitening gives noisy directions too much weight."""
        z = self.centred / self.centred.std(0).clip(1e-20)
        if z.shape[1] <= _WIDEST_WHITENED:
            variances, axes = np.linalg.eigh(covariance(z[:: 1 + len(z) // 10_000], np.zeros(1)))
            z = z @ (axes / (variances.clip(0) + 0.1) ** 0.25).astype(np.float32)
        return unit(z)


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-20)


def kernel_ridge(kernel: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Predictions for the rows of `kernel` after the known ones, which are also its columns.

    The penalty is the one with the least leave-one-out error.
    """
    known, mean = len(targets), targets.mean(0)
    values, axes = np.linalg.eigh(kernel[:known])
    values, rotated = values.clip(0), axes.T @ (targets - mean)
    sketch = rotated @ np.random.default_rng(0).standard_normal((len(mean), 64), np.float32)

    def error(penalty: float) -> float:
        weights = 1 / (values + penalty)
        return np.square(axes @ (sketch * weights[:, None]) / (axes**2 @ weights)[:, None]).sum()

    penalties = np.float32(values.mean() or 1) * np.geomspace(1e-4, 100, 13, dtype=np.float32)
    return (
        kernel[known:] @ (axes @ (rotated / (values + min(penalties, key=error))[:, None])) + mean
    )
