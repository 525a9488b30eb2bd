"""`fit --method certified`: the most cells whose bound, on held-out rows, is under the limit.

The best rule from cell to class, with balanced accuracy B, is fixed before the held-out rows are
drawn. Its score on them is S = sum of w_g Y_g over independent groups, where Y_g is in [0, 1] and
w_g sums 1 / (C n_c) over the group's rows. By Hoeffding's inequalities, but for a risk delta,
B - S <= sqrt(sum of w_g^2 ln(1 / delta) / 2) and KL(S || B) <= max w_g ln(1 / delta). The table
that best fits the held-out rows scores at least S, so `measure/bound.py` uses its score for S.

With a fixed number of cells, the risk of 5% is divided among the bounds. A search tests rising
numbers of cells at 4% and stops at the first failure, so a wrong pass needs one given test to err.
The other 1% pays for stating a bound below the limit. Copies of a record are one group throughout.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kram_cli.api.fitting.options import FitOptions
from kram_cli.core.errors import GateFailed, GateUndecided, KramError
from kram_cli.core.limits import FEWEST_IN_A_CELL, MAX_CELLS
from kram_cli.data import duplicates
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.eraser import Eraser
from kram_cli.measure.bound import Bound, leakage_bound
from kram_cli.measure.hidden_leaks import allowed
from kram_cli.measure.results import Leakage
from kram_cli.measure.verdict import RISK, round_up

_CANDIDATES = (0, *(0.15 * 1.2**step for step in range(15)))
"""The numbers of cells to try, as multiples of the most that random cells could certify."""
_SEARCH_RISK = 0.8 * RISK


class Certificate(NamedTuple):
    eraser: Eraser
    bounds: dict[str, Bound]  # for each concept and part; all hold together, with 95% confidence


@dataclass(frozen=True, eq=False)
class Certifier:
    """Bounds the leakage of cells that `at_cells` makes without the `held` rows."""

    at_cells: Callable[[int], Eraser]
    rows: Dataset
    held: np.ndarray
    options: FitOptions

    def fixed(self, cells: int) -> Certificate:
        eraser, codes = self._encoded(cells)
        return Certificate(eraser, self._bounds(codes, RISK / self._claims))

    def most(self) -> Certificate:
        """Try more cells until a number fails. If the first does, its certificate is returned."""
        stated_risk = (RISK - _SEARCH_RISK) / len(_CANDIDATES) / self._claims
        first, *higher = self.candidates()
        eraser, codes = self._encoded(first)
        if not self._clears(codes):
            return Certificate(eraser, self._bounds(codes, stated_risk))
        for larger, larger_codes in map(self._encoded, higher):
            if not self._clears(larger_codes):
                break
            eraser, codes = larger, larger_codes
        bounds = self._bounds(codes, stated_risk)
        for name, limit in self._limits.items():  # The search has shown that the limits hold.
            bounds[name] = Bound(*map(min, bounds[name], limit))
        return Certificate(eraser, bounds)

    def candidates(self) -> list[int]:
        """Return the numbers of cells to try. They depend on the labels, never on the vectors."""
        draws = np.random.default_rng(self.options.seed).random(self.held.sum())
        most = min(MAX_CELLS, (~self.held).sum() / FEWEST_IN_A_CELL / 1.5) / _CANDIDATES[-1]
        while most > 2 and not self._clears((draws * most).astype(int)):
            most *= 0.9
        return sorted({max(round(share * most), 2) for share in _CANDIDATES})

    def over_limit(self, bounds: dict[str, Bound]) -> list[tuple[str, float, float]]:
        """Return what is bounded, its bound and its limit, for each bound that is too high."""
        over = []
        for name, limit in self._limits.items():
            if bounds[name].leakage > limit.leakage:
                over.append((name, bounds[name].leakage, limit.leakage))
            elif bounds[name].split > limit.split:
                over.append((f"the worst two-way split of {name}", bounds[name].split, limit.split))
        return over

    @cached_property
    def _concepts(self) -> list[tuple[Concept, float]]:
        return [each for c in self.rows.concepts for each in self.options.criteria.with_parts(c)]

    @cached_property
    def _limits(self) -> dict[str, Bound]:
        limits: dict[str, Bound] = {}
        for concept, limit in self._concepts:
            limit = min(limit, limits[concept.name].leakage) if concept.name in limits else limit
            limits[concept.name] = Bound(limit, allowed(limit))
        return limits

    @cached_property
    def _claims(self) -> int:
        """Count the bounds: one for two classes, and for any other concept one for its splits."""
        return sum(1 if c.categorical and len(c.levels) == 2 else 2 for c, _ in self._concepts)

    def _encoded(self, cells: int) -> tuple[Eraser, np.ndarray]:
        """Return the eraser, and the cell of each held-out row."""
        eraser = self.at_cells(cells)
        records = self.rows.records
        erased = eraser.transform(self.rows.vectors[self.held], self.options.device)
        cell = duplicates.identical(erased)
        # A vector that recurs is a training row too. A cell of its own can only raise the bound.
        trained_on = np.isin(records[self.held], records[~self.held])
        return eraser, np.where(trained_on, len(cell) * (1 + records[self.held]) + cell, cell)

    def _clears(self, codes: np.ndarray) -> bool:
        return not self.over_limit(self._bounds(codes, _SEARCH_RISK))

    def _bounds(self, codes: np.ndarray, risk: float) -> dict[str, Bound]:
        units = self.rows.units
        return {c.name: leakage_bound(codes, c, units, self.held, risk) for c, _ in self._concepts}

    def failure(self, found: Certificate, measured: Sequence[Leakage]) -> KramError:
        """Return a failure if the cells are measured to leak. Otherwise the rows are too few."""
        over = self.over_limit(found.bounds)
        cells = found.eraser.info["settings"]["cells"]
        reasons = [f"{what} has a bound of {a:.3f}, over {b:.3g}" for what, a, b in over]
        reasons += [
            each.question.sentence for each in measured if each.question and each.is_exposed
        ]
        said = f"With {cells:,} cells, {'; '.join(reasons)}, so no model was written."
        if any(each.verdict == "fail" for each in measured) or not over:
            return GateFailed(f"{said} The cells themselves leak. Allow more leakage.")
        # Most of a bound is its allowance for sampling error, which falls as 1 / sqrt(rows).
        factor = max(2 * (bound / max(limit, 0.005)) ** 2 for _, bound, limit in over)
        labelled = max(int(concept.labelled.sum()) for concept in self.rows.concepts)
        return GateUndecided(
            f"{said} The independent rows are too few to prove more: about "
            f"{round_up(labelled * factor):,} labelled rows would do, with each class in its "
            "share. Label more rows, or allow more leakage."
        )


def with_cell_sizes(eraser: Eraser, train: Dataset, device: str) -> Eraser:
    """Record how many cells stayed open, and the fewest training records in one."""
    distinct = np.sort(np.unique(train.records, return_index=True)[1])
    sizes = np.bincount(duplicates.identical(eraser.transform(train.vectors[distinct], device)))
    cells = {"count": len(sizes), "fewest_rows": int(sizes.min())}
    return replace(eraser, info=eraser.info | {"cells": cells})
