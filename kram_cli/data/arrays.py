"""The arrays, tensors and frames that a Python caller hands in, converted and checked."""

import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kram_cli.core.errors import KramError


def untensored(values: Any) -> Any:
    """Return a torch tensor, of any type and device, as NumPy, and anything else as it is."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(values, torch.Tensor)):
        return values
    narrow = values.is_floating_point() and values.element_size() < 4  # numpy has no bfloat16
    return (values.float() if narrow else values).to_dense().numpy(force=True)


def as_column(values: Any, where: str) -> Any:
    """Return one value a row as an Arrow array, or one vector a row as a float64 matrix.

    None, NaN and masked values become null, or NaN in a matrix.
    """
    import pyarrow as pa  # Erasing rows does not need it.

    values = values.to_arrow() if hasattr(values, "to_arrow") else untensored(values)  # polars
    if str(getattr(values, "dtype", "")) == "category":  # The classes may be intervals.
        return as_column(np.asarray(values, object), where).dictionary_encode()
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if isinstance(values, pa.Array):
        if not pa.types.is_nested(values.type):
            return values
        values = values.to_pylist()
    if np.ma.isMaskedArray(values):
        values = np.where(np.ma.getmaskarray(values), np.array(None), values.data.astype(object))
    try:
        array = np.asarray(values, None if hasattr(values, "dtype") else object)
        if array.dtype == object and array.ndim == 1:
            array = _unpacked(array)
        if array.ndim == 2 and array.shape[1] > 1:
            return array.astype(np.float64)
        array = array.reshape(len(array))
    except (TypeError, ValueError) as error:
        raise KramError(f"{where} must have one label, or one vector, for each row.") from error
    try:
        return pa.array(array, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Values of several types are compared as text.
        return pa.array([None if _is_absent(cell) else str(cell) for cell in array])


def _unpacked(cells: np.ndarray) -> np.ndarray:
    """Return a column of vectors as a matrix, and any other column as it is."""
    first = untensored(next((cell for cell in cells if not _is_absent(cell)), None))
    if not isinstance(first, (list, tuple, np.ndarray)):
        return cells
    gap = np.full(np.shape(first), np.nan)
    return np.array([gap if _is_absent(cell) else untensored(cell) for cell in cells], np.float64)


def _is_absent(cell: Any) -> bool:
    try:
        return cell is None or (not hasattr(cell, "__len__") and bool(cell != cell))
    except TypeError:  # pandas' NA is neither true nor false.
        return True


def as_numbers(x: Any, name: str = "x") -> np.ndarray:
    """Return an array, a tensor, a data frame, or a list or column of vectors, as NumPy numbers."""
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
        return array if array.dtype.kind in "biuf" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise KramError(f"{name} must be numbers, in rows of one length ({error}).") from error


def as_floats(x: Any, name: str = "x") -> np.ndarray:
    """Return what `as_numbers` does, as contiguous float32."""
    with np.errstate(over="ignore"):
        return np.asarray(as_numbers(x, name), np.float32, order="C")


def as_rows(x: ArrayLike, name: str = "x") -> np.ndarray:
    """Return `x` as a finite, contiguous (n, d) float32 matrix, without changing it."""
    rows = as_floats(x, name)
    if rows.ndim != 2 or not rows.shape[1]:
        raise KramError(f"{name} has shape {rows.shape}. Give a matrix with one vector per row.")
    if not np.isfinite(rows).all():
        row = int(np.isfinite(rows).all(1).argmin())
        raise KramError(f"Row {row} of {name} is not finite as float32. Drop it or correct it.")
    return rows
