"""A bound on what any attacker reads from rows that take few values. See docs/certified.md.

The best rule from value to class is fixed before the rows are drawn, so its balanced accuracy on
them is a weighted mean of independent terms, and seldom far under its true one. The table that
suits the rows best scores at least as much as that rule does on them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import rel_entr

from kram_cli.concepts import Concept
from kram_cli.measure.targets import best_table, quantile_bins
from kram_cli.measure.verdict import RISK
from kram_cli.splits import numbered

ROWS_PER_VALUE = 5
"""With fewer labelled rows for each distinct vector, the bound is true but says next to nothing."""


def leakage_bound(
    cells: np.ndarray, concept: Concept, units: np.ndarray, risk: float = RISK
) -> float:
    """Fails with probability `risk` at most. Rows in different `units` must be independent."""
    rows = concept.labelled
    if not rows.any():
        return 1.0
    cells, units = numbered(cells[rows]), numbered(units[rows])
    # The highest of several bounds covers the highest truth, at no further risk.
    each = (class_bound(cells, codes, count, units, risk) for codes, count in _as_classes(concept))
    return max(each, default=1.0)


def table_leakage(cells: np.ndarray, concept: Concept) -> float:
    """The same with no allowance for luck."""
    return leakage_bound(cells, concept, np.arange(len(cells)), risk=1)


def _as_classes(concept: Concept) -> Iterator[tuple[np.ndarray, int]]:
    values = concept.values[concept.labelled]
    if concept.categorical:
        yield values, len(concept.levels)
        return
    for column in values.T:
        eighths = quantile_bins(column)
        for codes in (numbered(eighths // size) for size in (4, 2, 1)):
            if codes.any():
                yield codes, int(codes.max()) + 1


def class_bound(
    cells: np.ndarray, classes: np.ndarray, count: int, units: np.ndarray, risk: float
) -> float:
    """Those of the `count` classes that have no row are taken to be fully recoverable."""
    sizes = np.bincount(classes)
    present = np.count_nonzero(sizes)
    weights = np.bincount(units, 1 / (present * sizes[classes]))
    accuracy = mean_bound(best_table(cells, classes), weights, risk)
    return (present * accuracy + count - present - 1) / (count - 1)


def mean_bound(seen: float, weights: np.ndarray, risk: float) -> float:
    """A top for the expectation of a mean, with these weights, of independent terms in [0, 1].

    Hoeffding's two inequalities each rule out the means under some threshold, so the better one
    may be taken for free.
    """
    surprise = math.log(1 / risk)
    low, high = seen, min(seen + math.sqrt(surprise * (weights**2).sum() / 2), 1.0)
    for _ in range(40):
        middle = (low + high) / 2
        divergence = rel_entr(seen, middle) + rel_entr(max(1 - seen, 0), 1 - middle)
        low, high = (low, middle) if divergence > surprise * weights.max() else (middle, high)
    return high
