"""The shape of a set of rows."""

from collections.abc import Iterator

import numpy as np

_BLOCK_VALUES = 1 << 22
_FAINTEST = 1e-5
"""A direction that varies less than this share of the values' size is only rounding."""


def blocks(x: np.ndarray) -> Iterator[np.ndarray]:
    """The rows as float64, a few at a time."""
    step = max(1, _BLOCK_VALUES // x.shape[1])
    return (x[start : start + step].astype(np.float64) for start in range(0, len(x), step))


def covariance(x: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """(d, d) float64."""
    total = np.zeros((x.shape[1], x.shape[1]))
    for block in blocks(x):
        block -= mean
        total += block.T @ block
    return total / len(x)


def rank(x: np.ndarray) -> int:
    """The number of directions in which the rows vary by more than float32 rounding."""
    if len(x) < 2:
        return 0
    mean = x.mean(0, dtype=np.float64)
    if len(x) < x.shape[1]:
        centred = x - mean
        variances = np.linalg.eigvalsh(centred @ centred.T / len(x))
    else:
        variances = np.linalg.eigvalsh(covariance(x, mean))
    variance, offset = variances.sum() / x.shape[1], np.mean(mean**2)
    return int((variances > _FAINTEST**2 * variance + np.finfo(np.float32).eps ** 2 * offset).sum())
