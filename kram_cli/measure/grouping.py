"""Rows in groups: the error of a sum over clusters, and a number cut into bands."""

import numpy as np

from kram_cli.data.splits import factorize


def clustered_error(residuals: np.ndarray, clusters: np.ndarray) -> float:
    """Return the standard error of a sum, where only rows of different clusters are independent."""
    totals = np.bincount(factorize(clusters), residuals)
    return float(np.sqrt(np.square(totals).sum() * len(totals) / max(len(totals) - 1, 1)))


def bands(values: np.ndarray, count: int) -> tuple[np.ndarray, tuple[str, ...]]:
    """Cut numbers into at most `count` bands of about equal size, and return codes and names.

    Bands go by mid-rank, so equal values share one, and values that vary give at least two.
    """
    _, inverse, sizes = np.unique(values, return_inverse=True, return_counts=True)
    codes = factorize((sizes.cumsum() - sizes / 2) * count // len(values))[inverse]
    names = []
    for code in range(codes.max() + 1):
        low, high = values[codes == code].min(), values[codes == code].max()
        names.append(f"{low:.4g} to {high:.4g}" if low < high else f"{low:.4g}")
    return codes, tuple(names)
