"""`fit --method certified`: the most cells whose bound, on held-out rows, is under the limit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kram_cli import splits
from kram_cli.criteria import Criteria
from kram_cli.dataset import Dataset
from kram_cli.erasers.eraser import Eraser
from kram_cli.errors import GateFailed, GateUndecided, KramError
from kram_cli.limits import FEWEST_IN_A_CELL, MAX_CELLS
from kram_cli.measure.bound import leakage_bound, table_leakage
from kram_cli.measure.verdict import RISK, round_up

_LADDER = (0, *(0.15 * 1.2**step for step in range(15)))
"""The numbers of cells to climb through, as multiples of the most that these rows could certify if
they fell into cells at random. Cells that keep a group's classes together do better than that."""
_CLIMBING_RISK = 0.8 * RISK
"""The rest of the risk pays for stating a bound that is under the limit."""
_REACHABLE_ROWS = 10_000_000


class Certificate(NamedTuple):
    eraser: Eraser
    bounds: list[float]
    """One for each concept. All hold together, with 95% confidence."""
    tables: list[float]
    """The same without the allowance for luck: what the best table scores on the held-out rows."""


@dataclass(frozen=True, eq=False)
class Certifier:
    """The cells are made without the held-out rows. docs/certified.md accounts for the risk."""

    at_cells: Callable[[int], Eraser]
    held: Dataset
    criteria: Criteria
    seed: int
    device: str

    def fixed(self, cells: int) -> Certificate:
        return self._certificate(*self._encoded(cells), RISK)

    def most(self, training_rows: int) -> Certificate:
        """Climb until a number of cells fails. If the first does, its certificate is returned.

        A wrong pass needs the first rung that truly exceeds a limit to pass, which is one test.
        """
        first, *higher = self.ladder(training_rows)
        best = self._encoded(first)
        if not self._clears(best[1]):
            return self._certificate(*best, (RISK - _CLIMBING_RISK) / len(_LADDER))
        for rung in map(self._encoded, higher):
            if not self._clears(rung[1]):
                break
            best = rung
        found = self._certificate(*best, (RISK - _CLIMBING_RISK) / len(_LADDER))
        return found._replace(bounds=list(map(min, found.bounds, self.limits)))

    def ladder(self, training_rows: int) -> list[int]:
        """It depends on the held-out labels and groups, never on the vectors."""
        draws = np.random.default_rng(self.seed).random(len(self.held))
        room = min(MAX_CELLS, training_rows / FEWEST_IN_A_CELL / 1.5)
        most = room / _LADDER[-1]
        while most > 2 and not self._clears((draws * most).astype(int)):
            most *= 0.9
        return sorted({max(round(share * most), 2) for share in _LADDER})

    @property
    def limits(self) -> list[float]:
        return [self.criteria.limit_of(concept.name) for concept in self.held.concepts]

    def passes(self, bounds: list[float]) -> bool:
        return all(bound <= limit for bound, limit in zip(bounds, self.limits, strict=True))

    def _encoded(self, cells: int) -> tuple[Eraser, np.ndarray]:
        eraser = self.at_cells(cells)
        cell, raw = map(
            splits.copies, (eraser.transform(self.held.vectors, self.device), self.held.vectors)
        )
        # A vector that recurs may be a training row too. As a cell of its own it only adds.
        return eraser, np.where(splits.common(raw, self.held.together), len(raw) + raw, cell)

    def _clears(self, codes: np.ndarray) -> bool:
        return self.passes(self._bounds(codes, _CLIMBING_RISK))

    def _certificate(self, eraser: Eraser, codes: np.ndarray, risk: float) -> Certificate:
        tables = [table_leakage(codes, concept) for concept in self.held.concepts]
        return Certificate(eraser, self._bounds(codes, risk / len(tables)), tables)

    def _bounds(self, codes: np.ndarray, risk: float) -> list[float]:
        return [leakage_bound(codes, concept, self._units, risk) for concept in self.held.concepts]

    @cached_property
    def _units(self) -> np.ndarray:
        return splits.units(self.held.vectors, self.held.together)

    def unreached(self, found: Certificate, holdout: float) -> KramError:
        """The allowance for luck, and the best table's own luck, both fall as 1 / sqrt(rows)."""
        reached, factors, undecided = [], [], True
        for concept, bound, table in zip(
            self.held.concepts, found.bounds, found.tables, strict=True
        ):
            if bound > (limit := self.criteria.limit_of(concept.name)):
                reached.append(f"{concept.name} has a bound of {bound:.3f}, over {limit:g}")
                # The table's score exceeds the truth by about a third of the allowance.
                truth = max(table - (bound - table) / 3, 0)
                undecided &= truth < limit or table - (bound - table) < limit
                gap = max(limit - min(truth, limit / 2), 1e-4)
                factors.append(max(1.3 * ((bound - min(truth, limit / 2)) / gap) ** 2, 1.5))
        given = max(int(concept.labelled.sum()) for concept in self.held.concepts) / holdout
        needed, cells = (
            round_up(max(given, 20) * max(factors)),
            found.eraser.info["settings"]["cells"],
        )
        said = f"With {cells:,} cells, {'; '.join(reached)}, so no model was written."
        if undecided and needed < _REACHABLE_ROWS:
            return GateUndecided(
                f"{said} The rows are too few to prove more: about {needed:,} labelled rows would "
                f"do, which is {needed - round(given):,} more, with --max-rows as high. Each class "
                "needs its share of them. Or raise --max-leakage."
            )
        return GateFailed(
            f"{said} More labelled rows would help, about {needed:,} at the least; so would fewer "
            f"--cells, dropping any --preserve, or a --max-leakage above {max(found.bounds):.2f}."
        )


def with_cell_sizes(eraser: Eraser, x: np.ndarray, device: str) -> Eraser:
    """Record how many cells stayed open, and the fewest distinct training rows in one."""
    distinct = np.unique(splits.copies(x), return_index=True)[1]
    sizes = np.bincount(splits.copies(eraser.transform(x[np.sort(distinct)], device)))
    cells = {"count": len(sizes), "fewest_rows": int(sizes.min())}
    return replace(eraser, info=eraser.info | {"cells": cells})
