"""Checks on the arrays that a Python caller hands in."""

import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kram_cli.core.errors import KramError


def untensored(values: Any) -> Any:
    """A torch tensor, of any type and on any device, as numpy. Anything else is left as it is."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(values, torch.Tensor)):
        return values
    narrow = values.is_floating_point() and values.element_size() < 4  # numpy has no bfloat16
    return (values.float() if narrow else values).to_dense().numpy(force=True)


def as_labels(values: Any) -> Any:
    """With None for what is masked, or null in Arrow."""
    if np.ma.isMaskedArray(values):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data.astype(object))
    if hasattr(values, "to_pylist") and not hasattr(values, "column_names"):
        return values.to_pylist()
    return untensored(values)


def as_floats(x: Any, name: str = "x") -> np.ndarray:
    """An array, a tensor, a data frame, or a list or column of vectors, as float32."""
    if hasattr(x, "toarray"):
        raise KramError(f"{name} is a sparse matrix. Give {name}.toarray().")
    try:
        if np.ma.isMaskedArray(x):
            x = np.ma.filled(x.astype(np.float64), np.nan)
        if getattr(x, "num_columns", 0) == 1:  # an Arrow table with one column of vectors
            x = x.column(0)
        array = np.asarray([*map(untensored, x)] if isinstance(x, list | tuple) else untensored(x))
        if array.dtype == object and array.ndim == 1:
            array = np.asarray([*map(untensored, array)])
        if array.dtype.kind in "cmM":
            raise TypeError(f"it holds {array.dtype}")
        with np.errstate(over="ignore"):
            return np.asarray(array, np.float32, order="C")
    except (TypeError, ValueError) as error:
        raise KramError(f"{name} must be numbers, in rows of one length ({error}).") from error


def as_rows(x: ArrayLike, name: str = "x") -> np.ndarray:
    """`x` as a finite, contiguous (n, d) float32 matrix. The caller's array is never changed."""
    rows = as_floats(x, name)
    if rows.ndim != 2 or not rows.shape[1]:
        raise KramError(f"{name} has shape {rows.shape}. Give a matrix with one vector per row.")
    if not np.isfinite(rows).all():
        row = int(np.isfinite(rows).all(1).argmin())
        raise KramError(f"Row {row} of {name} is not finite as float32. Drop it or correct it.")
    return rows
