"""A bound on what any attacker reads from rows that take few values.

The best rule from value to class is fixed before the rows are drawn, so its balanced accuracy on
them is a weighted mean of independent terms, and seldom far under its true one. The table that
suits the rows best scores at least as much as that rule does on them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import rel_entr

from kram_cli.data.concepts import Concept
from kram_cli.data.splits import factorize
from kram_cli.measure.targets import quantile_bins
from kram_cli.measure.verdict import RISK

ROWS_PER_VALUE = 5
"""With fewer labelled rows for each distinct vector, the bound is true but close to 1."""


class Bound(NamedTuple):
    leakage: float
    split: float
    """On the two-class leakage of every split of the classes in two."""


def leakage_bound(
    cells: np.ndarray,
    concept: Concept,
    units: np.ndarray,
    held: np.ndarray | None = None,
    risk: float = RISK,
) -> Bound:
    """Each of the two fails with probability `risk` at most. Units must be independent.

    `concept` and `units` describe the whole input. `cells` has the value of each `held` row.
    """
    held = np.ones(len(units), bool) if held is None else held
    rows = concept.labelled
    if not (rows & held).any():
        return Bound(1.0, 1.0)
    cells, units, held = factorize(cells[rows[held]]), factorize(units[rows]), held[rows]
    bands = np.log2(np.bincount(units)[units]).astype(int)
    # The highest of several bounds covers the highest truth, at no further risk.
    bounds = []
    for classes, count in _as_classes(concept):
        unlike = _size_mismatch(classes, count, bands, held)
        sample = _Sample(cells, classes[held], units[held], count, unlike)
        bounds.append((sample.class_bound(risk), sample.split_bound(risk)))
    return Bound(*np.max(bounds, 0).clip(0, 1).tolist()) if bounds else Bound(1.0, 1.0)


def _as_classes(concept: Concept) -> Iterator[tuple[np.ndarray, int]]:
    values = concept.values[concept.labelled]
    if concept.categorical:
        yield values, len(concept.levels)
        return
    for column in values.T:
        eighths = quantile_bins(column)
        for codes in (factorize(eighths // size) for size in (4, 2, 1)):
            if codes.any():
                yield codes, int(codes.max()) + 1


def _counts(rows: np.ndarray, columns: np.ndarray, count: int) -> csr_array:
    """Return the contingency table of two arrays of codes, with `count` rows."""
    return csr_array((np.ones(len(rows)), (rows, columns)), (count, columns.max() + 1))


def _size_mismatch(
    classes: np.ndarray, count: int, bands: np.ndarray, held: np.ndarray
) -> np.ndarray:
    """Return the share of each class that lies in groups of a size that the held rows lack.

    It is the total variation distance between the two distributions of the size bands.
    """
    whole, part = np.zeros((2, count, bands.max() + 1))
    np.add.at(whole, (classes, bands), 1)
    np.add.at(part, (classes[held], bands[held]), 1)
    shares = [table / table.sum(1, keepdims=True).clip(1) for table in (whole, part)]
    return (shares[0] - shares[1]).clip(0).sum(1)


@dataclass(frozen=True, eq=False)
class _Sample:
    """The held rows. Classes without one, and the `unlike` shares, count as fully recoverable."""

    cells: np.ndarray
    classes: np.ndarray
    units: np.ndarray
    count: int
    unlike: np.ndarray

    def class_bound(self, risk: float) -> float:
        sizes = np.bincount(self.classes, minlength=self.count)
        present = np.count_nonzero(sizes)
        weights = np.bincount(self.units, 1 / (present * sizes[self.classes]))
        shares = _counts(self.classes, self.cells, self.count) / sizes.clip(1)[:, None]
        best_table = float(shares.max(axis=0).sum() / present)  # its balanced accuracy
        accuracy = mean_bound(best_table, weights, risk)
        recalls = present * accuracy + self.unlike[sizes > 0].sum() + self.count - present
        return (recalls - 1) / (self.count - 1)

    def split_bound(self, risk: float) -> float:
        """For each number k of classes on the smaller side, it takes the worst k for each term."""
        sizes, count = np.bincount(self.classes, minlength=self.count), self.count
        if count == 2:
            return self.class_bound(risk)
        if not sizes.all():
            return 1.0
        shares = _counts(self.classes, self.cells, count).toarray() / sizes[:, None]
        distances = np.abs(shares - shares.mean(0)).sum(1) / 2
        members = _counts(self.classes, self.units, count) / sizes[:, None]
        variances = members @ members.sum(0)
        k = np.arange(1, count // 2 + 1)

        def worst(values: np.ndarray) -> np.ndarray:
            return np.sort(values)[::-1].cumsum()[k - 1]

        def both_sides(values: np.ndarray, power: int) -> np.ndarray:
            return worst(values) / k**power + (values.sum() - worst(values)) / (count - k) ** power

        seen = worst(distances) / k / (1 - k / count)
        allowance = np.sqrt(both_sides(variances, 2) * math.log(1 / risk) / 2)
        return float((seen + allowance + both_sides(self.unlike, 1)).max())


def mean_bound(seen: float, weights: np.ndarray, risk: float) -> float:
    """Return an upper bound on the expectation of a weighted mean of independent terms in [0, 1].

    Each of Hoeffding's two inequalities rules out the means under some threshold, so the better
    one may be taken at no further risk.
    """
    from scipy.optimize import brentq  # it is slow to import, and most audits need no bound

    log_risk = math.log(1 / risk)
    high = min(seen + math.sqrt(log_risk * (weights**2).sum() / 2), 1 - 1e-12)

    def excess(mean: float) -> float:
        return rel_entr(seen, mean) + rel_entr(1 - seen, 1 - mean) - log_risk * weights.max()

    return brentq(excess, seen, high) if seen < high and excess(high) > 0 else max(high, seen)
