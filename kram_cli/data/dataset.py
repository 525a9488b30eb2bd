"""Vectors in memory, with everything that is known about their rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from kram_cli.data import duplicates, splits
from kram_cli.data.concepts import Concept


@dataclass(frozen=True, eq=False)
class Dataset:
    """All of an input or a seeded sample of it, read from files or given to the Python API."""

    vectors: np.ndarray
    """(n, d) finite, C-contiguous float32."""
    concepts: tuple[Concept, ...] = ()
    """In a sample, each is labelled only on a fair sample of its own labelled rows."""
    tasks: tuple[Concept, ...] = ()
    groups: np.ndarray | None = None
    """(n,) int64 codes. A row without a group has a code of its own."""
    matches: np.ndarray | None = None
    """(n,) int64 codes; -1 where a row has no value."""
    by: tuple[Concept, ...] = ()
    original: np.ndarray | None = None
    """The same rows before erasure, at any width."""
    ids: np.ndarray | None = None
    """(n,) str; empty where a row has none."""
    texts: np.ndarray | None = None
    """(n,) str; None where a row has none."""
    positions: np.ndarray | None = None
    """(n,) int64, ascending: each row's index in the whole input."""
    total_rows: int = 0
    """The rows in the whole input."""
    labelled_rows: dict[str, int] = field(default_factory=dict)
    """The rows of the whole input that have a label, for each concept."""
    skipped_rows: int = 0
    """The rows left out because a model trained on them or on their groups."""
    embedding: str = ""
    provenance: tuple[dict[str, Any], ...] = ()
    """What the input says has been applied to it, oldest first. Nothing verifies it."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    blocking_warnings: tuple[str, ...] = ()
    """The doubts among the warnings. Each withholds a pass, and stops `fit`."""
    known_records: np.ndarray | None = None
    """`records`, once `with_records` has fixed them."""
    ties: np.ndarray | None = None
    """(n,) codes of more rows to keep together, besides groups and matches."""
    groups_are_visible: bool = False
    """Whoever has the vectors has the groups too, and so can pool a person's rows."""
    on_training_rows: bool = False
    """A model trained on nearly all of the rows, so its training rows were not left out."""

    def __len__(self) -> int:
        return len(self.vectors)

    @cached_property
    def records(self) -> np.ndarray:
        """(n,) codes, equal for close copies. Erasure may hide those, so the raw rows decide."""
        if self.known_records is not None:
            return self.known_records
        raw = self.vectors if self.original is None else self.original
        return duplicates.records(raw, close_copies=True)

    def with_records(self, always_together: bool = False) -> Dataset:
        """Fix `records`, so that every subset and every erased version counts them alike.

        `always_together` also keeps a common vector's rows together, unless their labels differ.
        """
        if not always_together:
            return replace(self, known_records=self.records)
        mixed = splits.mixed(self.records, self.together, self.concepts)
        return replace(self, known_records=self.records, ties=splits.separate(self.records, mixed))

    @cached_property
    def together(self) -> np.ndarray | None:
        """Codes, equal for rows that a chain of groups, matches and ties joins."""
        codes = self.groups
        if self.matches is not None:
            codes = splits.link(splits.separate(self.matches, self.matches < 0), codes)
        return codes if self.ties is None else splits.link(self.ties, codes)

    @cached_property
    def units(self) -> np.ndarray:
        """(n,) codes, equal for rows that no split may separate."""
        return splits.units(self.records, self.together, self.concepts)

    def take(self, rows: np.ndarray) -> Dataset:
        """Return some of the rows. The counts over the whole input stay."""
        taken: dict[str, Any] = {}
        for each in fields(self):
            if isinstance(values := getattr(self, each.name), np.ndarray):
                taken[each.name] = values[rows]
        for name in ("concepts", "tasks", "by"):
            taken[name] = tuple(concept.take(rows) for concept in getattr(self, name))
        return replace(self, **taken)

    def sample(self, count: int, seed: int) -> Dataset:
        """Return about so many of the rows, or all of them if they are fewer."""
        return self.take(self.held_out(count / len(self), seed)) if count < len(self) else self

    def held_out(self, fraction: float, seed: int) -> np.ndarray:
        """Return True for about `fraction` of the rows. Groups, matches and copies stay whole."""
        strata = strata_of(self.concepts) if self.concepts else None
        return splits.holdout(self.units, fraction, strata, seed)


def strata_of(concepts: Sequence[Concept]) -> np.ndarray:
    """Return codes to balance a split over: the first concept of classes, else having a label."""
    for concept in concepts:
        if concept.categorical:
            return concept.values + 1
    return concepts[0].labelled.astype(np.int64)
