"""A concept's kind, values and missing rows."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast, get_args

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_CLASSES, MAX_COORDINATES
from kram_cli.core.wording import counted, listed
from kram_cli.data.labels import FEW_VALUES, Kind, distinct, has_label, read_labels

_ROWS_PER_CODE = 20
_MOST_CODES = 250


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
    parts: tuple[Concept, ...] = ()
    """For `a+b`, the concepts whose combinations are its classes."""
    stated: bool = False
    """The user gave its kind, which was therefore not inferred."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def categorical(self) -> bool:
        return self.kind == "categorical"

    @property
    def labelled(self) -> np.ndarray:
        return self.values >= 0 if self.categorical else has_label(self.values)

    @property
    def summary(self) -> str:
        if self.categorical:
            return f"categorical, with {len(self.levels):,} classes"
        if self.kind == "continuous":
            return f"continuous, from {np.nanmin(self.values):g} to {np.nanmax(self.values):g}"
        return f"a vector of {counted(len(self.levels), 'coordinate')}"

    def described(self) -> dict[str, Any]:
        """Return its entry in a model file."""
        names = {"columns": list(self.columns), "levels": list(self.levels)}
        return {"name": self.name, "kind": self.kind, **names}

    def take(self, rows: np.ndarray) -> Concept:
        """Return the concept on some rows. `levels` is kept, so a class may be left with no row."""
        parts = tuple(part.take(rows) for part in self.parts)
        return replace(self, values=self.values[rows], parts=parts)

    def only(self, kept: np.ndarray) -> Concept:
        """Return the concept with labels only on the rows that are True in `kept`."""
        values = np.where(kept, self.values.T, -1 if self.categorical else np.nan).T
        return replace(self, values=values, parts=tuple(part.only(kept) for part in self.parts))

    def unlabelled(self, rows: int) -> Concept:
        """Return the concept on so many rows without a label. Its values take no memory."""
        values = np.broadcast_to(-1 if self.categorical else np.nan, (rows, *self.values.shape[1:]))
        return replace(self, values=values, parts=tuple(p.unlabelled(rows) for p in self.parts))

    def without_empty_classes(self) -> Concept:
        if not self.categorical:
            return self
        used = np.unique(self.values[self.labelled])
        values = np.where(self.labelled, used.searchsorted(self.values), -1)
        return replace(self, values=values, levels=tuple(self.levels[code] for code in used))

    def ranked(self) -> Concept:
        """Replace each number by its rank, so that a typo or a far-off code hides nothing."""
        ranks = np.full_like(self.values, np.nan)
        ranks[self.labelled] = np.apply_along_axis(mid_ranks, 0, self.values[self.labelled])
        return replace(self, values=ranks)

    def as_classes(self) -> Concept | None:
        """Return whole numbers that repeat as classes, since they may be codes for countries."""
        if self.kind != "continuous" or (self.values % 1 > 0).any():
            return None
        values, codes, counts = np.unique(self.values.T[0], return_inverse=True, return_counts=True)
        common = np.argsort(-counts, kind="stable")[:_MOST_CODES]
        common = common[(counts[common] >= _ROWS_PER_CODE) & ~np.isnan(values[common])]
        if len(common) < 2 or counts[common].sum() < self.labelled.sum() / 2:
            return None
        position = np.full(len(values), -1)
        position[common] = np.arange(len(common))
        levels = tuple(f"{value:.0f}" for value in values[common])
        return replace(self, kind="categorical", values=position[codes], levels=levels)


def mid_ranks(column: np.ndarray) -> np.ndarray:
    """Return ranks between 0 and 1. Equal values share the middle of their ranks."""
    _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
    return ((counts.cumsum() - counts / 2) / len(column))[inverse]


def parse_spec(spec: str) -> tuple[str, Kind | None]:
    """Split `zip:categorical` into its name and stated kind. Other colons belong to the name."""
    name, colon, kind = spec.rpartition(":")
    return (name, cast(Kind, kind)) if colon and kind in get_args(Kind) else (spec, None)


def concept_of(
    name: str,
    columns: Mapping[str, np.ndarray],
    kind: Kind | None,
    combined: bool = False,
    like: Concept | None = None,
) -> Concept:
    """Build a concept from its columns' labels, which are its coordinates unless `combined`.

    With `like`, the labels are coded in that concept's kind and classes.
    """
    parts: tuple[Concept, ...] = ()
    if combined and like:
        parts = tuple(map(_coded_like, like.parts, columns.values()))
    elif combined:
        parts = tuple(make_concept(*column) for column in columns.items())
    first, *others = [_combinations(name, parts)] if parts else columns.values()
    labels = np.column_stack([first, *others]) if others else first
    concept = _coded_like(like, labels) if like else make_concept(name, labels, kind, [*columns])
    return replace(concept, parts=parts)


def make_concept(
    name: str, values: Any, kind: Kind | None = None, columns: Sequence[str] = ()
) -> Concept:
    """Build a concept from (n,) or (n, k) labels, in which None and NaN mean no label."""
    labels = read_labels(values, kind, (), repr(name))
    known = labels[has_label(labels)]
    if not len(known):
        raise KramError(f"No row has a value for {name!r}. Check the column and the labels.")
    if (known == known[0]).all():
        raise KramError(
            f"{name!r} is constant: every labelled row has {known[0]}, so there is nothing to "
            "erase or recover. Use rows on which it varies."
        )
    stated = bool(kind)
    kind = kind or _infer_kind(known)
    columns = tuple(columns) or (name,)
    if labels.ndim == 2 and (kind != "vector" or labels.shape[1] > MAX_COORDINATES):
        raise KramError(
            f"{name!r} has {labels.shape[1]:,} values per row. Only a vector can have several, and "
            f"the limit is {MAX_COORDINATES:,}. Drop the stated kind, or use fewer values."
        )
    if kind == "categorical":
        return Concept(name, kind, *_classes(name, labels), columns)
    numbers = labels.reshape(len(labels), -1)
    if len(infinite := np.flatnonzero(np.isinf(numbers).any(1))):
        raise KramError(f"{name!r} is infinite in row {infinite[0]}. Correct it or leave it empty.")
    width = numbers.shape[1]
    levels = columns if len(columns) == width else tuple(f"{name}[{i}]" for i in range(width))
    return Concept(name, kind, numbers, levels, columns, stated=stated)


def _infer_kind(known: np.ndarray) -> Kind:
    if known.ndim == 2:
        return "vector"
    if known.dtype == object:
        return "categorical"
    # The values decide, since a column of integers turns to floats once one of them is missing.
    whole = np.isfinite(known).all() and (known == np.round(known)).all()
    return "categorical" if whole and len(np.unique(known)) <= FEW_VALUES else "continuous"


def _merged(name: str) -> str:
    """Return a class's name without case, spacing or a last full stop. "1 2" is not "12"."""
    return re.sub(r"(?<!\d)[\s_]|[\s_](?!\d)|(?<=\w)\.$", "", name.casefold())


def _classes(name: str, labels: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the codes and the levels. Each class is named by its commonest spelling."""
    spellings, rows = distinct(pa.array(labels, from_pandas=True))
    counts = np.bincount(rows[rows >= 0])
    rarest_first = [text for _, text in sorted(zip(counts, filter(None, spellings), strict=True))]
    # Where nothing but letter case tells the labels apart, as with AA, Aa and aa, it is meant.
    key = _merged if len({*map(_merged, rarest_first)}) > 1 else str
    levels = tuple(sorted({key(text): text for text in rarest_first}.values()))
    if len(levels) > min(max(FEW_VALUES, 0.8 * counts.sum()), MAX_CLASSES):
        raise KramError(
            f"{name!r} looks like an id, with {len(levels):,} distinct values in {counts.sum():,} "
            f"rows. Classes must repeat, and the limit is {MAX_CLASSES:,}. Merge the rare ones; if "
            f"these are numbers, write {name}:continuous."
        )
    index = {key(level): code for code, level in enumerate(levels)}
    return np.array([index[key(text)] if text else -1 for text in spellings])[rows], levels


def _combinations(name: str, parts: Sequence[Concept]) -> np.ndarray:
    """Return each row's classes joined by plus signs, or None where it lacks one."""
    names = []
    for part in parts:
        if not part.categorical:
            raise KramError(
                f"{name!r} combines classes, and {part.name!r} is {part.kind}. Cut it into bands "
                "in a column of its own, or join numbers with commas to make a vector."
            )
        # A plus within a class's name is escaped, or two combinations could be spelled alike.
        escaped = [re.sub(r"([\\+])", r"\\\1", level) for level in part.levels]
        names.append(np.array([*escaped, None], object)[part.values])
    return np.array([None if None in row else "+".join(row) for row in zip(*names, strict=True)])


def _coded_like(template: Concept, labels: np.ndarray) -> Concept:
    if not template.categorical:
        numbers = labels.reshape(len(labels), -1)
        if numbers.shape[1] != len(template.levels) or np.isinf(numbers).any():
            width = counted(len(template.levels), "finite number")
            raise KramError(f"{template.name!r} must have {width} a row, as the examples do.")
        return replace(template, values=numbers)
    index = {key(level): i for key in (_merged, str) for i, level in enumerate(template.levels)}
    names, rows = distinct(pa.array(labels, pa.string()))
    codes = [index.get(name, index.get(_merged(name))) if name else -1 for name in names]
    if None in codes:
        raise KramError(
            f"The examples have no row of {names[codes.index(None)]!r} in {template.name!r}, only "
            f"of {listed(template.levels)}. Add examples, or leave such labels out with --missing."
        )
    return replace(template, values=np.array(codes)[rows])
