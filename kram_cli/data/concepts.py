"""A concept's kind, values and missing rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal, cast, get_args

import numpy as np
from numpy.typing import ArrayLike

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_CLASSES, MAX_COORDINATES

Kind = Literal["categorical", "continuous", "vector"]

FEW_INTEGERS = 10
"""Whole numbers with at most this many distinct values are classes."""


@dataclass(frozen=True, eq=False)
class Concept:
    """One attribute of each row: something to erase or to probe for, or a task to keep."""

    name: str
    kind: Kind
    values: np.ndarray
    """Classes: (n,) int64 indexes into `levels`, -1 where missing. Else (n, k) float64 or NaN."""
    levels: tuple[str, ...]
    """The names of the classes, sorted, or of the k coordinates."""
    columns: tuple[str, ...]
    """The columns that it was read from."""
    parts: tuple[Concept, ...] = ()
    """For `a+b`, the concepts whose combinations are its classes."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def categorical(self) -> bool:
        return self.kind == "categorical"

    @property
    def labelled(self) -> np.ndarray:
        """(n,) True for rows with a label; a vector needs all of its coordinates."""
        return self.values >= 0 if self.categorical else ~np.isnan(self.values).any(1)

    def described(self) -> dict[str, Any]:
        """As a model file has it."""
        names = {"columns": list(self.columns), "levels": list(self.levels)}
        return {"name": self.name, "kind": self.kind, **names}

    def check_rows(self, rows: int) -> None:
        if len(self) != rows:
            raise KramError(
                f"{self.name!r} has {len(self):,} values for {rows:,} rows. "
                "Give one for each row, with None or NaN where it is unknown."
            )

    def take(self, rows: np.ndarray) -> Concept:
        """The concept on some rows. `levels` is kept, so a class may be left with no row."""
        parts = tuple(part.take(rows) for part in self.parts)
        return replace(self, values=self.values[rows], parts=parts)


def parse_spec(spec: str) -> tuple[str, Kind | None]:
    """Split `zip:categorical` into its name and stated kind. Other colons belong to the name."""
    name, colon, kind = spec.rpartition(":")
    return (name, cast(Kind, kind)) if colon and kind in get_args(Kind) else (spec, None)


def make_concept(
    name: str,
    values: ArrayLike,
    kind: Kind | None = None,
    columns: Sequence[str] | None = None,
) -> Concept:
    """Build a concept from (n,) or (n, k) labels, in which None and NaN mean no label."""
    try:
        array = np.asarray(values) if hasattr(values, "dtype") else np.array(values, dtype=object)
    except ValueError as error:
        raise KramError(f"{name!r} has rows of unequal length. Give each row as many.") from error
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim not in (1, 2):
        raise KramError(f"{name!r} has shape {array.shape}. Give one value or one vector per row.")
    columns = (name,) if columns is None else tuple(columns)
    missing = missing_labels(array)
    if missing.all():
        raise KramError(f"No row has a value for {name!r}. Check the column and the labels.")
    kind = kind or _infer_kind(array, missing)
    if array.ndim == 2 and kind != "vector":
        raise KramError(
            f"{name!r} has {array.shape[1]} values per row, so it cannot be {kind}. "
            "Drop the stated kind, or name each column as a concept of its own."
        )
    if kind == "categorical":
        return Concept(name, kind, *_classes(name, array, missing), columns)
    numbers = _numbers(name, array, missing)
    width = numbers.shape[1]
    levels = columns if len(columns) == width else tuple(f"{name}[{i}]" for i in range(width))
    return Concept(name, kind, numbers, levels, columns)


def combine(name: str, parts: Sequence[Concept]) -> Concept:
    """The combinations of several class concepts, as one. A row needs a label for each part."""
    for part in parts:
        if not part.categorical:
            raise KramError(
                f"{name!r} combines classes, and {part.name!r} is {part.kind}. Cut it into bands "
                "in a column of its own, or join numbers with commas to make a vector."
            )
    codes = np.stack([part.values for part in parts], 1)
    known = (codes >= 0).all(1)
    found, index = np.unique(codes[known], axis=0, return_inverse=True)
    # A plus within a class's name is escaped, or two combinations could be spelled alike.
    levels = [[v.replace("\\", "\\\\").replace("+", "\\+") for v in p.levels] for p in parts]
    names = ["+".join(each[i] for each, i in zip(levels, row, strict=True)) for row in found]
    values = np.full(len(codes), None, object)
    values[known] = np.array(names, object)[index.ravel()]
    columns = dict.fromkeys(column for part in parts for column in part.columns)
    return replace(make_concept(name, values, "categorical", list(columns)), parts=tuple(parts))


def missing_labels(array: np.ndarray) -> np.ndarray:
    if array.dtype == object:
        return np.array([_absent(v) for v in array.ravel().tolist()], bool).reshape(array.shape)
    return array != array


def _absent(value: object) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA is neither true nor false
        return True


def _infer_kind(array: np.ndarray, missing: np.ndarray) -> Kind:
    if array.ndim == 2:
        return "vector"
    present = array[~missing]
    if present.dtype == object and all(
        isinstance(v, Real) and not isinstance(v, bool) for v in present
    ):
        present = present.astype(np.float64)
    if present.dtype.kind not in "iuf":
        return "categorical"
    # Judged by value, since a column of integers turns to floats once one of them is missing.
    distinct = np.unique(present)
    few_integers = len(distinct) <= FEW_INTEGERS and (distinct == np.round(distinct)).all()
    return "categorical" if few_integers and np.isfinite(distinct).all() else "continuous"


def _class_name(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, (float, np.floating)) and float(value).is_integer():
        return str(int(value))
    return str(value)


def _classes(
    name: str, array: np.ndarray, missing: np.ndarray
) -> tuple[np.ndarray, tuple[str, ...]]:
    names = [_class_name(value) for value in array[~missing].tolist()]
    levels = tuple(sorted(set(names)))
    if len(levels) == 1:
        raise _constant(name, repr(levels[0]))
    if len(levels) > max(FEW_INTEGERS, 0.8 * len(names)):
        raise KramError(
            f"{name!r} looks like an id: {len(levels):,} distinct values in {len(names):,} rows, "
            "so there are no classes to learn. Choose a column whose values repeat; if these are "
            f"numbers, write {name}:continuous."
        )
    if len(levels) > MAX_CLASSES:
        raise KramError(
            f"{name!r} has {len(levels):,} classes and the limit is {MAX_CLASSES:,}. "
            "Merge the rare ones."
        )
    index = {level: code for code, level in enumerate(levels)}
    codes = np.full(len(array), -1, np.int64)
    codes[~missing] = [index[each] for each in names]
    return codes, levels


def _numbers(name: str, array: np.ndarray, missing: np.ndarray) -> np.ndarray:
    if array.ndim == 2 and array.shape[1] > MAX_COORDINATES:
        raise KramError(
            f"{name!r} has {array.shape[1]:,} coordinates and the limit is {MAX_COORDINATES:,}. "
            "Reduce it to its leading principal components."
        )
    numbers: np.ndarray = np.full(array.shape, np.nan)
    try:
        numbers[~missing] = array[~missing].astype(np.float64)
    except (TypeError, ValueError) as error:
        raise KramError(
            f"{name!r} must hold numbers ({error}). Declare such a value with --missing, or name "
            "each text column as a categorical concept of its own."
        ) from error
    numbers = numbers.reshape(len(array), -1)
    if np.isinf(numbers).any():
        row = int(np.isinf(numbers).any(1).argmax())
        raise KramError(f"{name!r} is infinite in row {row}. Correct it or leave it empty.")
    complete = numbers[~np.isnan(numbers).any(1)]
    if not len(complete):
        raise KramError(f"No row has every coordinate of {name!r}. Name them as separate concepts.")
    if (complete == complete[0]).all():
        raise _constant(name, ", ".join(f"{value:g}" for value in complete[0][:8]))
    return numbers


def _constant(name: str, value: str) -> KramError:
    return KramError(
        f"{name!r} is constant: every labelled row has {value}, so there is nothing to erase or "
        "recover. Use rows on which it varies."
    )
