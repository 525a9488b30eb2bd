"""Which rows are copies of one record, exactly or up to rounding."""

import numpy as np

from kram_cli.core.rowhash import row_hashes
from kram_cli.data.splits import components, factorize

_TOLERANCE = 0.01
"""Of a typical row's distance from the centre. Rounding to bfloat16 moves a row by 0.002."""
_CHANCE = 1e-3
"""The share of unrelated rows that may be within the tolerance of another."""
_TABLES, _PROJECTIONS = 8, 6
_BUCKET_WIDTH = 15
"""In tolerances. Two rows at the tolerance then share a bucket in 7 of 10 tables."""


def identical(x: np.ndarray) -> np.ndarray:
    """(n,) codes from 0, equal for rows with the same float32 values."""
    return factorize(row_hashes(x))


def records(x: np.ndarray) -> np.ndarray:
    """(n,) codes from 0, equal for rows that differ by rounding at most.

    Locality-sensitive hashing proposes the pairs, so the time grows in proportion to the rows.
    """
    _, first, codes = np.unique(row_hashes(x), return_index=True, return_inverse=True)
    if len(first) < 3:
        return codes
    z = _standardised(x[first])
    tolerance = _tolerance(z)
    rng, near = np.random.default_rng(0), []
    for _ in range(_TABLES):
        projected = z @ rng.standard_normal((z.shape[1], _PROJECTIONS), np.float32)
        buckets = np.floor(projected / (_BUCKET_WIDTH * tolerance) + rng.random(_PROJECTIONS))
        _, leaders, bucket = np.unique(row_hashes(buckets), return_index=True, return_inverse=True)
        rows = np.flatnonzero(leaders[bucket] != np.arange(len(z)))
        others = leaders[bucket[rows]]
        close = np.linalg.norm(z[rows] - z[others], axis=1) <= tolerance
        near.append(np.stack([rows[close], others[close]]))
    rows, others = np.hstack(near)
    return components(rows, others, len(z))[codes] if len(rows) else codes


def _standardised(x: np.ndarray) -> np.ndarray:
    """Centred, with no column that dominates, and with a median length of 1."""
    sample = x[:: 1 + len(x) // 1000].astype(np.float64)
    low, centre, high = np.quantile(sample, [0.05, 0.5, 0.95], axis=0)
    ranges = high - low
    scales = np.maximum(ranges, np.median(ranges[ranges > 0]) if ranges.any() else 1)
    scales *= np.median(np.linalg.norm((sample - centre) / scales, axis=1)) or 1
    blocks = np.array_split(x, 1 + x.size // 2**22)
    return np.vstack([((b - centre) / scales).clip(-1e15, 1e15).astype("f4") for b in blocks])


def _tolerance(z: np.ndarray) -> float:
    """Smaller in few dimensions, where unrelated rows come close by chance."""
    sample = z[:: 1 + len(z) // 300].astype(np.float64)
    sample /= np.linalg.norm(sample, axis=1, keepdims=True) + 1e-30
    products = sample @ sample.T
    dimensions = products.trace() ** 2 / (np.square(products).sum() + 1e-30)
    return float(min(_TOLERANCE, (_CHANCE / len(z)) ** (1 / max(dimensions, 1))))
