"""Which rows are copies of one record: exactly, up to rounding, or up to a small edit."""

from collections.abc import Iterator

import numpy as np

from kram_cli.core.rowhash import row_hashes
from kram_cli.data.splits import components, factorize

_ROUNDING = 0.01
"""Distances are in units of a typical row's from the centre. bfloat16 moves a row by 0.002."""
_SMALL_EDIT = 0.22
"""Rows this far apart have a cosine of 0.975 about the centre."""
_MOST_COPIES = 100
"""More rows than this that lie close together are a topic, and not the edits of one record."""
_DIMENSIONS = 64
_TREES = 6
_LEAF_ROWS = 128
_NEIGHBOURS = 6


def identical(x: np.ndarray) -> np.ndarray:
    """Return (n,) codes from 0, equal for rows with the same float32 values."""
    return factorize(row_hashes(x))


def records(x: np.ndarray, close_copies: bool = False) -> np.ndarray:
    """Return (n,) codes from 0, equal for rows that differ by rounding at most.

    With `close_copies`, a few rows are also one record if short steps connect them and every other
    row is over twice as far away. A dense region or a topic has no such gap, or is too large.
    """
    _, first, codes = np.unique(row_hashes(x), return_index=True, return_inverse=True)
    count = len(first)
    if count < 3:
        return codes
    z = _projected(x, first)
    # In few dimensions unrelated rows come close by chance, so the distances shrink.
    exponent = 1 / _dimensions(z)
    rounding = min(_ROUNDING, (0.001 / count) ** exponent)
    edit = min(_SMALL_EDIT, (0.02 / count) ** exponent)
    pairs, distances = _close_pairs(z, 2 * edit if close_copies else rounding)
    joined = distances <= rounding
    if close_copies and len(distances):
        for radius in edit / 2 ** np.arange(0, 3, 0.5):
            inner, outer = (
                components(pairs[:, distances <= r], count) for r in (radius, 2 * radius)
            )
            size = np.bincount(inner)[inner]
            isolated = (size == np.bincount(outer)[outer]) & (size <= _MOST_COPIES)
            joined |= (distances <= radius) & isolated[pairs[0]]
    return components(pairs[:, joined], count)[codes] if joined.any() else codes


def _projected(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the rows centred, in few dimensions, with no dominant column and of length about 1."""
    sample = x[rows[:: 1 + len(rows) // 1000]].astype(np.float64)
    low, centre, high = np.quantile(sample, [0.05, 0.5, 0.95], axis=0)
    ranges = high - low
    scales = np.maximum(ranges, np.median(ranges[ranges > 0]) if ranges.any() else 1)
    gaussian = np.random.default_rng(0).standard_normal((x.shape[1], min(x.shape[1], _DIMENSIONS)))
    axes = np.linalg.qr(gaussian)[0] / scales[:, None]
    axes /= np.median(np.linalg.norm((sample - centre) @ axes, axis=1)) or 1
    blocks = np.array_split(rows, 1 + x.size // 2**22)
    return np.vstack([(x[block] - centre) @ axes for block in blocks])


def _dimensions(z: np.ndarray) -> float:
    """Return the number of directions in which the rows effectively vary."""
    sample = z[:: 1 + len(z) // 1000]
    sample = sample / (np.linalg.norm(sample, axis=1, keepdims=True) + 1e-30)
    moments = sample.T @ sample
    return float(max(moments.trace() ** 2 / (np.square(moments).sum() + 1e-30), 1))


def _close_pairs(z: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Return (2, m) pairs of near neighbours within a radius, and their distances.

    Only rows in one leaf of a random projection tree are compared, so the time is nearly linear.
    """
    rng = np.random.default_rng(0)
    pairs = [np.empty((2, 0), int)]
    distances = [np.empty(0)]
    for _ in range(_TREES):
        for leaf in _leaves(np.arange(len(z)), z @ rng.standard_normal((z.shape[1], 32))):
            products = z[leaf] @ z[leaf].T
            squares = products.diagonal() + products.diagonal()[:, None] - 2 * products
            np.fill_diagonal(squares, np.inf)
            rows = np.flatnonzero(squares.min(1) <= radius**2)
            nearest = squares[rows].argsort(1)[:, :_NEIGHBOURS]
            found = np.take_along_axis(squares[rows], nearest, 1)
            close = found <= radius**2
            pairs.append(leaf[np.stack([rows[close.nonzero()[0]], nearest[close]])])
            distances.append(np.sqrt(found[close].clip(0)))
    return np.hstack(pairs), np.concatenate(distances)


def _leaves(rows: np.ndarray, projections: np.ndarray) -> Iterator[np.ndarray]:
    """Halve the rows at the median of one projection after another."""
    if len(rows) <= _LEAF_ROWS:
        yield rows
        return
    for half in np.array_split(rows[projections[rows, 0].argsort()], 2):
        yield from _leaves(half, projections[:, 1:])
