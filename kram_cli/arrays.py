"""Checks on the arrays that a Python caller hands in."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from kram_cli.errors import KramError


def as_rows(x: ArrayLike, name: str = "x") -> np.ndarray:
    """`x` as a finite, contiguous (n, d) float32 matrix. The caller's array is never changed."""
    try:
        with np.errstate(over="ignore"):
            rows = np.ascontiguousarray(x, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise KramError(f"{name} must be numbers, in rows of one length ({error}).") from error
    if rows.ndim != 2 or not rows.shape[1]:
        raise KramError(f"{name} has shape {rows.shape}. Give a matrix with one vector per row.")
    if not np.isfinite(rows).all():
        row = int(np.isfinite(rows).all(1).argmin())
        raise KramError(f"Row {row} of {name} is not finite as float32. Drop it or correct it.")
    return rows
