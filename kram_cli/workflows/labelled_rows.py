"""Rows together with everything that is known about them."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from kram_cli import splits
from kram_cli.concepts import Concept
from kram_cli.erasers.problem import strata_of

if TYPE_CHECKING:
    from kram_cli.io import Dataset


@dataclass(frozen=True, eq=False)
class LabelledRows:
    x: np.ndarray  # (n, d) float32
    concepts: tuple[Concept, ...]
    tasks: tuple[Concept, ...] = ()
    groups: np.ndarray | None = None
    matches: np.ndarray | None = None  # (n,) codes, -1 for none
    by: tuple[Concept, ...] = ()
    doubts: tuple[str, ...] = ()
    """Reasons, found in reading, not to trust a pass."""

    @staticmethod
    def of(data: Dataset) -> LabelledRows:
        return LabelledRows(
            data.vectors, *(getattr(data, f.name) for f in fields(LabelledRows)[1:])
        )

    def __len__(self) -> int:
        return len(self.x)

    @cached_property
    def together(self) -> np.ndarray | None:
        """Codes, equal for rows that a chain of groups and matches joins."""
        if self.matches is None:
            return self.groups
        return splits.link(splits.parted(self.matches, self.matches < 0), self.groups)

    def take(self, rows: np.ndarray) -> LabelledRows:
        taken: dict = {k: getattr(self, k) for k in ("x", "groups", "matches")}
        taken = {name: values[rows] for name, values in taken.items() if values is not None}
        for name in ("concepts", "tasks", "by"):
            taken[name] = tuple(concept.take(rows) for concept in getattr(self, name))
        return replace(self, **taken)

    def held_out(self, fraction: float, seed: int) -> np.ndarray:
        """(n,) True for about `fraction` of the rows. Groups, matches and copies stay together."""
        strata = strata_of(self.concepts)
        return splits.holdout(self.x, fraction, groups=self.together, strata=strata, seed=seed)

    def split(self, fraction: float, seed: int) -> tuple[LabelledRows, LabelledRows]:
        held = self.held_out(fraction, seed)
        return self.take(~held), self.take(held)
