"""A concept's kind, values and missing rows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast, get_args

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_CLASSES, MAX_COORDINATES
from kram_cli.core.wording import counted, listed
from kram_cli.data.labels import Kind, distinct, has_label, read_labels
from kram_cli.data.spelled_numbers import FEW_VALUES

_SPACING = re.compile(r"(?<!\d)[\s_]|[\s_](?!\d)")
"""A space between two digits is not mere spacing, since "1 2" is not "12"."""


@dataclass(frozen=True, eq=False)
class Concept:
    """One attribute of each row: something to erase or to probe for, or a task to keep."""

    name: str
    kind: Kind
    values: np.ndarray
    """Classes are (n,) int64 indexes into `levels` or -1. Numbers are (n, k) float64 or NaN."""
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
        """(n,) True for rows with a label. A vector needs all of its coordinates."""
        return self.values >= 0 if self.categorical else has_label(self.values)

    @property
    def summary(self) -> str:
        """The words that follow "It is", such as "categorical, with 2 classes"."""
        if self.categorical:
            return f"categorical, with {len(self.levels):,} classes"
        if self.kind == "continuous":
            return f"continuous, from {np.nanmin(self.values):g} to {np.nanmax(self.values):g}"
        return f"a vector of {counted(len(self.levels), 'coordinate')}"

    def described(self) -> dict[str, Any]:
        """Return its entry in a model file."""
        names = {"columns": list(self.columns), "levels": list(self.levels)}
        return {"name": self.name, "kind": self.kind, **names}

    def check_rows(self, rows: int) -> None:
        if len(self) != rows:
            raise KramError(f"{self.name!r} has {len(self):,} values for {rows:,} rows.")

    def take(self, rows: np.ndarray) -> Concept:
        """Return the concept on some rows. `levels` is kept, so a class may be left with no row."""
        parts = tuple(part.take(rows) for part in self.parts)
        return replace(self, values=self.values[rows], parts=parts)

    def unlabelled(self, rows: int) -> Concept:
        """Return the concept on so many rows without a label. Its values take no memory."""
        values = np.broadcast_to(-1 if self.categorical else np.nan, (rows, *self.values.shape[1:]))
        return replace(self, values=values, parts=tuple(p.unlabelled(rows) for p in self.parts))

    def only(self, kept: np.ndarray) -> Concept:
        """Return the concept with labels only on the rows that are True in `kept`."""
        values = self.values.copy()
        values[~kept] = -1 if self.categorical else np.nan
        return replace(self, values=values, parts=tuple(part.only(kept) for part in self.parts))


def parse_spec(spec: str) -> tuple[str, Kind | None]:
    """Split `zip:categorical` into its name and stated kind. Other colons belong to the name."""
    name, colon, kind = spec.rpartition(":")
    return (name, cast(Kind, kind)) if colon and kind in get_args(Kind) else (spec, None)


def make_concept(
    name: str, values: Any, kind: Kind | None = None, columns: Sequence[str] | None = None
) -> Concept:
    """Build a concept from (n,) or (n, k) labels, in which None and NaN mean no label."""
    labels = read_labels(values, kind, where=repr(name))
    columns = (name,) if columns is None else tuple(columns)
    if not has_label(labels).any():
        raise KramError(f"No row has a value for {name!r}. Check the column and the labels.")
    kind = kind or _infer_kind(labels)
    if labels.ndim == 2 and kind != "vector":
        raise KramError(
            f"{name!r} has {labels.shape[1]} values per row, so it cannot be {kind}. "
            "Drop the stated kind, or name each column as a concept of its own."
        )
    if kind == "categorical":
        return Concept(name, kind, *_classes(name, labels), columns)
    numbers = _checked_numbers(name, labels.reshape(len(labels), -1))
    width = numbers.shape[1]
    levels = columns if len(columns) == width else tuple(f"{name}[{i}]" for i in range(width))
    return Concept(name, kind, numbers, levels, columns)


def combine(name: str, parts: Sequence[Concept]) -> Concept:
    """Return the combinations of several concepts' classes. A row needs a label for each part."""
    for part in parts:
        if not part.categorical:
            raise KramError(
                f"{name!r} combines classes, and {part.name!r} is {part.kind}. Cut it into bands "
                "in a column of its own, or join numbers with commas to make a vector."
            )
    columns = dict.fromkeys(column for part in parts for column in part.columns)
    combined = make_concept(name, combinations(parts), "categorical", list(columns))
    return replace(combined, parts=tuple(parts))


def combinations(parts: Sequence[Concept]) -> np.ndarray:
    """Return each row's classes joined by plus signs, or None where it lacks one."""
    codes = np.stack([part.values for part in parts], 1)
    known = (codes >= 0).all(1)
    found, index = np.unique(codes[known], axis=0, return_inverse=True)
    # A plus within a class's name is escaped, or two combinations could be spelled alike.
    levels = [[v.replace("\\", "\\\\").replace("+", "\\+") for v in p.levels] for p in parts]
    names = ["+".join(each[i] for each, i in zip(levels, row, strict=True)) for row in found]
    labels = np.full(len(codes), None, object)
    labels[known] = np.array(names, object)[index.ravel()]
    return labels


def coded_like(template: Concept, labels: np.ndarray) -> Concept:
    """Return labels in another concept's kind and classes. A class that it lacks is refused."""
    if not template.categorical:
        numbers = labels.reshape(len(labels), -1)
        if numbers.shape[1] != len(template.levels) or np.isinf(numbers).any():
            width = counted(len(template.levels), "finite number")
            raise KramError(f"{template.name!r} must have {width} a row, as the examples do.")
        return replace(template, values=numbers)
    known = {_merged(level): code for code, level in enumerate(template.levels)}
    exact = {level: code for code, level in enumerate(template.levels)}
    names, rows = distinct(pa.array(labels, pa.string()))
    if unknown := [name for name in names if name and _merged(name) not in known]:
        raise KramError(
            f"The examples have no row of {listed(unknown, 'or', 4)} in {template.name!r}, only of "
            f"{listed(template.levels)}. Add examples, or leave such labels out with --missing."
        )
    codes = [exact.get(name, known[_merged(name)]) if name else -1 for name in names]
    return replace(template, values=np.array(codes, np.int64)[rows])


def _infer_kind(labels: np.ndarray) -> Kind:
    if labels.ndim == 2:
        return "vector"
    if labels.dtype == object:
        return "categorical"
    # The values decide, since a column of integers turns to floats once one of them is missing.
    values = np.unique(labels[has_label(labels)])
    whole = np.isfinite(values).all() and (values == np.round(values)).all()
    return "categorical" if whole and len(values) <= FEW_VALUES else "continuous"


def _merged(name: str) -> str:
    """Return what the spellings of one class have in common."""
    return _SPACING.sub("", name.casefold())


def _classes(name: str, labels: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the codes and the levels. Each class is named by its commonest spelling."""
    spellings, rows = distinct(pa.array(labels, from_pandas=True))
    counts = np.bincount(rows[rows >= 0], minlength=len(spellings))
    used = Counter({text: count for text, count in zip(spellings, counts, strict=True) if text})
    if len(used) == 1:
        raise _constant(name, repr(next(iter(used))))
    # Where nothing but letter case tells the labels apart, as with AA, Aa and aa, it is meant.
    key = _merged if len({*map(_merged, used)}) > 1 else str
    commonest: dict[str, str] = {}
    for text in sorted(used, key=lambda text: (-used[text], text)):
        commonest.setdefault(key(text), text)
    levels = tuple(sorted(commonest.values()))
    if len(levels) > max(FEW_VALUES, 0.8 * counts.sum()):
        raise KramError(
            f"{name!r} looks like an id: {len(levels):,} distinct values in {counts.sum():,} rows, "
            "so there are no classes to learn. Choose a column whose values repeat; if these are "
            f"numbers, write {name}:continuous."
        )
    if len(levels) > MAX_CLASSES:
        raise KramError(
            f"{name!r} has {len(levels):,} classes and the limit is {MAX_CLASSES:,}. "
            "Merge the rare ones."
        )
    index = {key(level): code for code, level in enumerate(levels)}
    codes = [index[key(text)] if text else -1 for text in spellings]
    return np.array(codes, np.int64)[rows], levels


def _checked_numbers(name: str, numbers: np.ndarray) -> np.ndarray:
    if numbers.shape[1] > MAX_COORDINATES:
        raise KramError(
            f"{name!r} has {numbers.shape[1]:,} coordinates and the limit is {MAX_COORDINATES:,}. "
            "Reduce it to its leading principal components."
        )
    if np.isinf(numbers).any():
        row = int(np.isinf(numbers).any(1).argmax())
        raise KramError(f"{name!r} is infinite in row {row}. Correct it or leave it empty.")
    complete = numbers[has_label(numbers)]
    if (complete == complete[0]).all():
        raise _constant(name, ", ".join(f"{value:g}" for value in complete[0][:8]))
    return numbers


def _constant(name: str, value: str) -> KramError:
    return KramError(
        f"{name!r} is constant: every labelled row has {value}, so there is nothing to erase or "
        "recover. Use rows on which it varies."
    )
