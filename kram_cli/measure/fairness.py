"""How evenly a task's predictions treat the groups of a concept."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from kram_cli.data import splits
from kram_cli.data.concepts import Concept
from kram_cli.measure.targets import quantile_bins
from kram_cli.measure.verdict import TAIL, Interval, mean_interval, unit_interval

GAPS = {"dp": "DP", "tpr_gap": "TPR gap", "fpr_gap": "FPR gap", "gdp": "GDP"}
"""The title of each of the figures of `Fairness`."""
FEWEST_FOR_A_RATE = 20
"""A group with fewer rows is left out of a gap, which its noise would otherwise set."""
_GRID = 512
_MOST_LISTED = 50


@dataclass(frozen=True)
class GroupRate:
    group: str
    rows: int
    rate: float
    interval: Interval


@dataclass(frozen=True)
class SignedGap:
    """The two groups that differ most in a rate. The gap is the first's less the second's."""

    measure: str
    task_class: str | None
    gap: float
    between: tuple[str, str]
    interval: Interval
    """It allows for the choice of the two groups and of the task's class."""
    overall: float
    groups: tuple[GroupRate, ...]


@dataclass(frozen=True)
class Fairness:
    """The gaps by a concept, or by one coordinate of it. A figure that does not apply is None."""

    concept: str
    coordinate: str | None = None
    dp: float | None = None
    tpr_gap: float | None = None
    fpr_gap: float | None = None
    gdp: float | None = None
    gaps: tuple[SignedGap, ...] = ()


def demographic_parity(predictions: np.ndarray, classes: np.ndarray) -> float:
    """Return the widest gap between groups' rates of a predicted class, summed over the classes."""
    predictions, groups = splits.factorize(predictions), splits.factorize(classes)
    table = np.zeros((groups.max() + 1, predictions.max() + 1))
    np.add.at(table, (groups, predictions), 1)
    return float(np.ptp(table / table.sum(1, keepdims=True), axis=0).sum())


def generalised_parity(predictions: np.ndarray, values: np.ndarray) -> float:
    """Return GDP, the mean over a of |E[prediction | a] - E[prediction]|.

    a is scaled to [0, 1], and the conditional mean is smoothed by a Gaussian of width n^(-1/5).
    """
    predictions, a = np.ravel(predictions).astype(float), np.ravel(values).astype(float)
    cells = np.rint((a - a.min()) / (np.ptp(a) or 1) * _GRID).astype(int)
    counts, sums = np.bincount(cells), np.bincount(cells, predictions)
    grid = np.flatnonzero(counts)
    kernel = np.exp(-(((grid - grid[:, None]) / _GRID / len(a) ** -0.2) ** 2) / 2)
    means = kernel @ sums[grid] / (kernel @ counts[grid])
    return float(counts[grid] @ np.abs(means - predictions.mean()) / len(a))


def bands(values: np.ndarray, count: int) -> tuple[np.ndarray, tuple[str, ...]]:
    """Cut numbers by rank into at most `count` bands, and return their codes and their names."""
    codes = splits.factorize(quantile_bins(values, count))
    members = (values[codes == code] for code in range(codes.max() + 1))
    return codes, tuple(f"{each.min():.4g} to {each.max():.4g}" for each in members)


def fairness(
    predicted: np.ndarray,
    truth: np.ndarray | None,
    classes: tuple[str, ...],
    concept: Concept,
    units: np.ndarray,
) -> Iterator[Fairness]:
    """Yield the gaps by each coordinate of the concept. Rows with equal `units` go together.

    `truth` holds codes into the task's `classes`, with -1 for unknown. A numeric task has None.
    """
    rows = concept.labelled
    if concept.categorical:
        sizes = np.bincount(concept.values[rows], minlength=len(concept.levels))
        rows = rows & (sizes >= FEWEST_FOR_A_RATE)[concept.values]
    values, predicted, units = concept.values[rows], predicted[rows], units[rows]
    truth = None if truth is None else truth[rows]
    if not len(values) or (values == values[0]).all():
        yield Fairness(concept.name)
        return
    coordinates = concept.levels if concept.kind == "vector" else (None,)
    for coordinate, column in zip(coordinates, values.reshape(len(values), -1).T, strict=True):
        codes, names = (column, concept.levels) if concept.categorical else bands(column, 4)
        gaps = _Groups(codes, names, units).widest_gaps(predicted, truth, classes)
        found = Fairness(concept.name, coordinate, gaps=tuple(gaps))
        if not concept.categorical:
            # Each class's gain is another's loss, so the sum over a task's classes is halved.
            shares = [(predicted == c) / 2 for c in np.unique(predicted) if truth is not None]
            gdp = sum(generalised_parity(each, column) for each in shares or [predicted])
            yield replace(found, gdp=gdp)
        elif truth is None:  # no smoothing is needed between classes
            shifts = np.bincount(column, predicted - predicted.mean())
            yield replace(found, gdp=float(np.abs(shifts).sum() / len(column)))
        else:
            widths = {each.measure: abs(each.gap) for each in found.gaps}
            tpr_gap, fpr_gap = widths.get("true-positive rate"), widths.get("false-positive rate")
            dp = demographic_parity(predicted, column)
            yield replace(found, dp=dp, tpr_gap=tpr_gap, fpr_gap=fpr_gap)


@dataclass(frozen=True)
class _Groups:
    codes: np.ndarray
    names: tuple[str, ...]
    units: np.ndarray

    def widest_gaps(
        self, predicted: np.ndarray, truth: np.ndarray | None, classes: tuple[str, ...]
    ) -> Iterator[SignedGap]:
        """Yield each rate's gap at the task's class where it is widest. Of two, the second."""
        every_row = np.ones(len(predicted), bool)
        if truth is None:
            yield from self._gap("mean prediction", None, predicted, every_row, 1)
            return
        positives = range(len(classes))[1 if len(classes) == 2 else 0 :]
        counted_rows = {
            "selection rate": lambda label: every_row,
            "true-positive rate": lambda label: truth == label,
            "false-positive rate": lambda label: (truth >= 0) & (truth != label),
        }
        for measure, rows_of in counted_rows.items():
            found: list[SignedGap] = []
            for label in positives:
                flagged = predicted == label
                found += self._gap(measure, classes[label], flagged, rows_of(label), len(positives))
            yield from sorted(found, key=lambda each: abs(each.gap))[-1:]

    def _gap(
        self, measure: str, label: str | None, values: np.ndarray, rows: np.ndarray, tries: int
    ) -> Iterator[SignedGap]:
        """Yield the gap in the mean of `values` over `rows`, if two groups are large enough."""
        values, codes, units = values[rows].astype(float), self.codes[rows], self.units[rows]
        sizes = np.bincount(codes)
        kept = np.flatnonzero(sizes >= FEWEST_FOR_A_RATE)
        if len(kept) < 2:
            return
        rates = np.bincount(codes, values) / sizes.clip(1)
        first, second = sorted(kept[rates[kept].argsort(kind="stable")[[0, -1]]])
        scale = float(np.ptp(values)) or 1
        margins, listed = {}, []
        for code in np.union1d(kept[np.argsort(-sizes[kept])[:_MOST_LISTED]], [first, second]):
            residuals = (values[codes == code] - rates[code]) / scale
            margins[code] = scale * mean_interval(residuals, units[codes == code])[1]
            low, high = rates[code] - margins[code], rates[code] + margins[code]
            interval = (low, high) if label is None else unit_interval(low, high)
            listed.append(GroupRate(self.names[code], int(sizes[code]), rates[code], interval))
        gap = float(rates[first] - rates[second])
        tries *= len(kept) * (len(kept) - 1) // 2
        margin = np.hypot(margins[first], margins[second]) * ndtri(TAIL / tries) / ndtri(TAIL)
        between = self.names[first], self.names[second]
        interval = gap - margin, gap + margin
        yield SignedGap(measure, label, gap, between, interval, values.mean(), tuple(listed))
