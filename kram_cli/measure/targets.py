"""What probes are asked to predict, and how their predictions on test rows are scored."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from kram_cli.data.concepts import Concept, mid_ranks
from kram_cli.measure.probes.fold import Examples
from kram_cli.measure.verdict import Estimate
from kram_cli.measure.views import standardised

BINS = 8
_ASPECTS = ("order", "spread", "pattern", "pattern")
"""What cosines of 1 to 4 half-waves over a number's ranks tell of it."""


@dataclass(frozen=True, eq=False)
class Tested:
    """The rows that were scored, the unit of each, and the fold whose model predicted it."""

    rows: np.ndarray
    units: np.ndarray
    folds: np.ndarray

    def unit_sums(self, values: np.ndarray) -> np.ndarray:
        """Sum (rows, columns) values within each unit. Only whole units are independent."""
        count = len(self.units)
        return csr_array((np.ones(count, np.float32), (self.units, np.arange(count)))) @ values

    def variance(self, influence: np.ndarray) -> np.ndarray:
        """Return the variance of each column's sum."""
        count = len(np.unique(self.units))
        return np.square(self.unit_sums(influence)).sum(0) * count / max(count - 1, 1)

    @property
    def independent(self) -> float:
        """Kish's effective number of units."""
        return float(len(self.units) ** 2 / (np.bincount(self.units) ** 2).sum())


@dataclass(frozen=True, eq=False)
class Classes:
    """A categorical concept. Each class counts equally, and two classes share one output."""

    values: np.ndarray
    names: tuple[str, ...]
    categorical = True

    @staticmethod
    def of(concept: Concept) -> Classes:
        present, codes = np.unique(concept.values, return_inverse=True)
        return Classes(codes, tuple(concept.levels[i] for i in present))

    @property
    def strata(self) -> np.ndarray:
        return self.values

    @property
    def emphasis(self) -> np.ndarray:
        return np.ones(len(self.names) if len(self.names) > 2 else 1, np.float32)

    def examples(self, rows: np.ndarray) -> Examples:
        codes = self.values[rows]
        shown = np.arange(len(self.names))[-len(self.emphasis) :]
        return Examples(rows, (codes[:, None] == shown).astype(np.float32), codes)

    @staticmethod
    def decide(predictions: np.ndarray) -> np.ndarray:
        if predictions.shape[1] == 1:
            return (predictions[:, 0] > 0).astype(int)
        return predictions.argmax(1)

    @staticmethod
    def leakage(signal: np.ndarray) -> np.ndarray:
        return signal

    def estimate(self, predicted: np.ndarray, tested: Tested) -> Estimate:
        """Return (balanced accuracy - 1/C) / (1 - 1/C) as the signal."""
        codes, count = self.values[tested.rows], len(self.names)
        shares = 1 / np.bincount(codes)[codes]
        hits = predicted == codes
        recall = np.bincount(codes, shares * hits, count)
        variance = tested.variance((shares * (hits - recall[codes]))[:, None])
        # A class that was always missed, or always hit, may not be in the next unit.
        squares = csr_array((shares, (codes, tested.units)), (count, len(codes))).power(2).sum(1)
        variance += np.square(np.where(squares > 0, squares / (1 + squares), 1)).sum()
        return Estimate(np.array([recall.sum() - 1]) / (count - 1), np.sqrt(variance) / (count - 1))


@dataclass(frozen=True, eq=False)
class Numbers:
    """A number or a vector: its standardised coordinates, and then functions of their ranks."""

    values: np.ndarray
    names: tuple[str, ...]
    """The coordinate that each column comes from."""
    aspects: tuple[str, ...]
    """For each column, `value` or what it tells of the ranks."""
    categorical = False

    @staticmethod
    def of(concept: Concept, *, by_rank: bool = True) -> Numbers:
        """Constant coordinates are left out."""
        coordinates = zip(concept.levels, concept.values.T, strict=True)
        varying = [(name, column) for name, column in coordinates if column.min() < column.max()]
        columns = [(name, "value", column / np.abs(column).max()) for name, column in varying]
        for name, column in varying if by_rank else ():
            # With two values the ranks add nothing. A vector gets fewer, to keep the cost down.
            distinct, ranks = len(np.unique(column)), mid_ranks(column)
            waves = min(distinct - 1 if distinct > 2 else 0, 4 if len(varying) == 1 else 2)
            for wave, aspect in enumerate(_ASPECTS[:waves], 1):
                columns.append((name, aspect, np.cos(np.pi * wave * ranks) if wave > 1 else ranks))
        kept = [each for each in columns if each[1] == "value" or each[2].std() > 1e-9]
        names, aspects, values = zip(*kept, strict=True)
        matrix = np.stack(values, 1)
        standard = (matrix - matrix.mean(0)) / matrix.std(0)
        return Numbers(standard.astype(np.float32), names, aspects)

    @property
    def strata(self) -> np.ndarray:
        return quantile_bins(self.values[:, 0])

    @property
    def emphasis(self) -> np.ndarray:
        return np.where(np.isin(self.aspects, ["value", "order"]), 1, 0.25).astype(np.float32)

    def examples(self, rows: np.ndarray) -> Examples:
        return Examples(rows, self.values[rows], np.zeros(len(rows), int))

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        return predictions.clip(self.values.min(0), self.values.max(0))

    @staticmethod
    def leakage(signal: np.ndarray) -> np.ndarray:
        """The square of a correlation is the R^2 of the prediction once it is scaled."""
        return signal * np.abs(signal)

    def estimate(self, predicted: np.ndarray, tested: Tested) -> Estimate:
        """Return each column's correlation as its signal, with errors by the delta method."""
        truth = standardised(self.values[tested.rows])
        guess = np.empty_like(truth)
        for fold in np.unique(tested.folds):  # each model's scale was set on a few other rows
            guess[tested.folds == fold] = standardised(predicted[tested.folds == fold])
        r = (truth * guess).mean(0)
        variance = tested.variance((truth * guess - r * (truth**2 + guess**2) / 2) / len(truth))
        # The sample's own figure is too small when a few rows make most of the variance.
        variance = np.maximum(variance, (1 - r**2) ** 2 / len(truth))
        return Estimate(r, np.where(truth.any(0), np.sqrt(variance), 1))


Target = Classes | Numbers


def quantile_bins(column: np.ndarray, count: int = BINS) -> np.ndarray:
    """Return codes below `count`, by rank, so that equal values share a bin."""
    return (mid_ranks(column) * count).astype(int)
