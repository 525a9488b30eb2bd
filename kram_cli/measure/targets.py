"""What probes are asked to predict, and how their predictions on test rows are scored."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from kram_cli.data.concepts import Concept
from kram_cli.measure import verdict
from kram_cli.measure.verdict import Estimate

BINS = 8
_LEAST_LEFT = 0.25
ASPECTS = ("order", "spread", "pattern", "pattern")
"""What cosines of 1 to 4 half-waves over a number's quantile bins tell of it."""


@dataclass(frozen=True, eq=False)
class Tested:
    """The rows that were scored."""

    rows: np.ndarray
    units: np.ndarray
    """Rows of one unit are not independent evidence."""
    folds: np.ndarray
    """Which model made each row's prediction."""

    def variance(self, influence: np.ndarray) -> np.ndarray:
        """The variance of each column's sum, where only whole units are independent."""
        sums = np.stack([np.bincount(self.units, column) for column in influence.T])
        count = len(np.unique(self.units))
        return (sums**2).sum(1) * count / max(count - 1, 1)

    @property
    def independent(self) -> float:
        """Kish's effective number of units."""
        return float(len(self.units) ** 2 / (np.bincount(self.units) ** 2).sum())


@dataclass(frozen=True, eq=False)
class Classes:
    """A categorical concept. A prediction is a class, and each class counts equally."""

    values: np.ndarray
    names: tuple[str, ...]
    categorical = True

    @staticmethod
    def of(concept: Concept) -> Classes:
        """Classes without a row are left out."""
        present, codes = np.unique(concept.values, return_inverse=True)
        return Classes(codes, tuple(concept.levels[i] for i in present))

    @property
    def strata(self) -> np.ndarray:
        return self.values

    def outputs(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What to regress on, (rows, classes), and row weights that balance the classes."""
        codes = self.values[rows]
        counts = np.bincount(codes, minlength=len(self.names))
        present = np.count_nonzero(counts)
        y = np.tile(-(counts > 0).astype(np.float32) / np.float32(present), (len(rows), 1))
        y[np.arange(len(rows)), codes] += 1
        return y, (len(rows) / present / counts[codes]).astype(np.float32)

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        return predictions.argmax(1)

    @staticmethod
    def leakage(signal: np.ndarray) -> np.ndarray:
        return signal

    def floor(self, whitened: np.ndarray, rows: Tested, attempts: int) -> float:
        """The most leakage that a shift of the means could hold without showing in these rows."""
        codes, count, width = self.values[rows.rows], len(self.names), whitened.shape[1]
        pairs, pair = np.unique(rows.units.astype(np.int64) * count + codes, return_inverse=True)
        shares = np.float32(1 / np.bincount(codes)[codes])

        def squares(keys: np.ndarray) -> float:
            sums = (
                csr_array((shares, (keys, rows.rows)), (keys.max() + 1, len(whitened))) @ whitened
            )
            return float(np.square(sums).sum(dtype=np.float64))

        seen = (squares(codes) - squares(0 * codes) / count) / count
        own = (squares(pair) - squares(rows.units) / count) / count
        counts = np.bincount(pairs % count)
        directions = min((1 / counts).sum() ** 2 / (1 / counts**2).sum(), count - 1)
        left = max(1 - width / (len(pairs) + len(whitened) - len(codes)), _LEAST_LEFT)
        upper = verdict.shift_upper_bound(seen, max(own, 0), width * directions, left, attempts)
        return max(verdict.undetectable_classes(width, counts), verdict.shift_leakage(upper, count))

    def table_fit(self, cells: np.ndarray, rows: np.ndarray) -> float:
        """The leakage, on these rows, of the table from cell to class that suits them best."""
        return (best_table(cells, self.values[rows]) * len(self.names) - 1) / (len(self.names) - 1)

    def estimate(self, predicted: np.ndarray, tested: Tested) -> Estimate:
        """(balanced accuracy - 1/C) / (1 - 1/C)."""
        codes, count = self.values[tested.rows], len(self.names)
        shares, units = self.shares(tested)
        hits = predicted == codes
        recall = np.bincount(codes, shares * hits, count)
        variance = tested.variance((shares * (hits - recall[codes]))[:, None])
        variance += (1 / (units + 1) ** 2).sum()  # a class always missed so far may yet be hit
        value, error = np.array([recall.sum() - 1]) / (count - 1), np.sqrt(variance) / (count - 1)
        return Estimate(value, error, value, error)

    def shares(self, tested: Tested) -> tuple[np.ndarray, np.ndarray]:
        """Each row's share of its class, and each class's effective number of units."""
        codes, count = self.values[tested.rows], len(self.names)
        shares = 1 / np.bincount(codes)[codes]
        cells, cell = np.unique(tested.units.astype(np.int64) * count + codes, return_inverse=True)
        squares = np.bincount(cells % count, np.bincount(cell, shares) ** 2, count)
        return shares, np.divide(1, squares, out=np.zeros(count), where=squares > 0)


@dataclass(frozen=True, eq=False)
class Numbers:
    """A number or a vector: its standardised coordinates, then contrasts of their quantile bins."""

    values: np.ndarray
    names: tuple[str, ...]
    """The coordinate that each column comes from."""
    aspects: tuple[str, ...]
    """`value`, or one of ASPECTS, for each column."""
    categorical = False

    @staticmethod
    def of(concept: Concept, *, bins: bool = True) -> Numbers:
        """Constant coordinates are left out."""
        varying = [
            (name, column)
            for name, column in zip(concept.levels, concept.values.T, strict=True)
            if column.min() < column.max()
        ]
        columns = [(name, "value", column / np.abs(column).max()) for name, column in varying]
        for name, column in varying if bins else ():
            if len(np.unique(column)) > 2:
                codes = quantile_bins(column)
                waves = min(len(np.unique(codes)) - 1, len(ASPECTS) if len(varying) == 1 else 2)
                columns += [
                    (name, ASPECTS[wave], np.cos(np.pi * (wave + 1) * (codes + 0.5) / BINS))
                    for wave in range(waves)
                ]
        names, aspects, values = zip(*(c for c in columns if _varies(c)), strict=True)
        matrix = np.stack(values, 1)
        standard = (matrix - matrix.mean(0)) / matrix.std(0)
        return Numbers(standard.astype(np.float32), names, aspects)

    @property
    def strata(self) -> np.ndarray:
        return quantile_bins(self.values[:, 0])

    def outputs(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.values[rows], np.ones(len(rows), np.float32)

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        return predictions.clip(self.values.min(0), self.values.max(0))

    @staticmethod
    def leakage(signal: np.ndarray) -> np.ndarray:
        return signal * np.abs(signal)

    def floor(self, whitened: np.ndarray, rows: Tested, attempts: int) -> float:
        pairs = np.unique(rows.units.astype(np.int64) * BINS + self.strata[rows.rows])
        return verdict.undetectable_r2(whitened.shape[1], len(pairs))

    def table_fit(self, cells: np.ndarray, rows: np.ndarray) -> float:
        """The R^2 of the cells' means, on these rows, for the column that they fit best."""
        sums = np.stack([np.bincount(cells, column) for column in self.values[rows].T])
        return float((sums**2 / np.bincount(cells).clip(1)).sum(1).max() / len(rows))

    def estimate(self, predicted: np.ndarray, tested: Tested) -> Estimate:
        """Each column's R^2, with the correlation as its signal. Errors by the delta method."""
        shares = np.full(len(tested.rows), 1 / len(tested.rows))
        y = self.values[tested.rows].astype(np.float64)
        misses = (y - predicted) ** 2
        a, b = y - shares @ y, predicted - shares @ predicted
        constant = shares @ a**2 < 1e-20  # on these rows, which then say nothing of the column
        total = np.where(constant, 1, shares @ a**2)
        ratio = np.where(constant, 1, shares @ misses / total)
        error = np.sqrt(tested.variance(shares[:, None] * (misses - ratio * a**2) / total))
        a /= np.sqrt(total)
        for fold in np.unique(tested.folds):  # each model's scale was set on a few other rows
            part = tested.folds == fold
            b[part] -= np.average(b[part], 0, shares[part])
            b[part] /= np.sqrt(np.average(b[part] ** 2, 0, shares[part]) + 1e-30)
        r = shares @ (a * b)
        variance = tested.variance(shares[:, None] * (a * b - r * (a**2 + b**2) / 2))
        # The sample's own figure is too small when a few rows make most of the variance.
        variance = np.maximum(variance, (1 - r**2) ** 2 / len(y))
        return Estimate(1 - ratio, error, r, np.where(constant, 1, np.sqrt(variance)))


Target = Classes | Numbers


def make_target(known: Concept, *, bins: bool = True) -> Target:
    return Classes.of(known) if known.categorical else Numbers.of(known, bins=bins)


def best_table(cells: np.ndarray, classes: np.ndarray) -> float:
    """The highest balanced accuracy that any map from cell to class has on these rows."""
    counts = np.bincount(classes)
    pairs, sizes = np.unique(cells.astype(np.int64) * len(counts) + classes, return_counts=True)
    best = np.zeros(cells.max() + 1)
    np.maximum.at(best, pairs // len(counts), sizes / counts[pairs % len(counts)])
    return float(best.sum() / np.count_nonzero(counts))


def shuffled(target: Target, rng: np.random.Generator) -> Target:
    return replace(target, values=rng.permutation(target.values))


def _varies(column: tuple[str, str, np.ndarray]) -> bool:
    return column[1] == "value" or column[2].std() > 1e-9


def quantile_bins(column: np.ndarray) -> np.ndarray:
    """(n,) codes below BINS, by mid-rank, so that equal values share a bin."""
    _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
    return ((counts.cumsum() - counts / 2) * BINS // len(column)).astype(int)[inverse]
