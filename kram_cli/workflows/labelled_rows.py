"""Rows together with everything that is known about them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kram_cli.concepts import Concept
from kram_cli.erasers.problem import strata_of
from kram_cli.splits import holdout


@dataclass(frozen=True, eq=False)
class LabelledRows:
    x: np.ndarray  # (n, d) float32
    concepts: tuple[Concept, ...]
    tasks: tuple[Concept, ...] = ()
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: np.ndarray) -> LabelledRows:
        return LabelledRows(
            self.x[rows],
            tuple(concept.take(rows) for concept in self.concepts),
            tuple(task.take(rows) for task in self.tasks),
            None if self.groups is None else self.groups[rows],
        )

    def split(self, fraction: float, seed: int) -> tuple[LabelledRows, LabelledRows]:
        """The rest, and about `fraction` of the rows. Groups and duplicates stay together."""
        strata = strata_of(self.concepts)
        held = holdout(self.x, fraction, groups=self.groups, strata=strata, seed=seed)
        return self.take(~held), self.take(held)
