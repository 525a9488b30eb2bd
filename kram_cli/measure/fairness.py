"""How evenly a task's predictions treat a concept. A row of GAPS appears wherever a task does."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from kram_cli.data import splits
from kram_cli.data.concepts import Concept
from kram_cli.measure.verdict import TAIL, Interval

FEWEST_FOR_A_RATE = 20
"""A group with fewer rows is left out of a gap, which its noise would otherwise set."""
_GRID = 512

_BANDS = 4
_MOST_LISTED = 50

Fairness = SimpleNamespace
"""`concept`, a vector's `coordinate`, `gaps`, and each key of GAPS: None if undefined."""


class Outcomes(NamedTuple):
    predicted: np.ndarray
    truth: np.ndarray | None
    """A task's classes, -1 where unknown. None for a numeric task."""
    values: np.ndarray
    """The concept's classes, or one coordinate of it."""
    by_class: bool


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
    """Allows for the choice of the two groups and the class."""
    overall: float
    groups: tuple[GroupRate, ...]


RATES: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "selection rate": lambda truth, label: np.ones(len(truth), bool),
    "true-positive rate": lambda truth, label: truth == label,
    "false-positive rate": lambda truth, label: (truth >= 0) & (truth != label),
}
"""Each is how often a class is predicted among these rows."""


def demographic_parity(predictions: np.ndarray, classes: np.ndarray) -> float:
    """DP: the widest gap between groups' rates of a predicted class, summed over those classes."""
    predictions, groups = splits.factorize(predictions), splits.factorize(classes)
    table = np.zeros((groups.max() + 1, predictions.max() + 1))
    np.add.at(table, (groups, predictions), 1)
    return float(np.ptp(table / table.sum(1, keepdims=True), axis=0).sum())


def true_positive_gap(
    predictions: np.ndarray, truth: np.ndarray, classes: np.ndarray, fewest: int = 1
) -> float | None:
    """The widest gap between two groups' recall of any one class of the task."""
    gaps = []
    for label in np.unique(truth):
        groups = splits.factorize(classes[truth == label])
        sizes, hits = np.bincount(groups), np.bincount(groups, predictions[truth == label] == label)
        if len(rates := (hits / sizes)[sizes >= fewest]) > 1:
            gaps.append(float(np.ptp(rates)))
    return max(gaps, default=None)


def generalised_parity(predictions: np.ndarray, values: np.ndarray) -> float:
    """GDP: the mean over a of |E[prediction | a] - E[prediction]|.

    a is scaled to [0, 1], and the conditional mean is smoothed by a Gaussian of width n^(-1/5).
    """
    predictions, a = np.ravel(predictions).astype(float), np.ravel(values).astype(float)
    cells = np.rint((a - a.min()) / (np.ptp(a) or 1) * _GRID).astype(int)
    counts, sums = np.bincount(cells), np.bincount(cells, predictions)
    grid = np.flatnonzero(counts)
    kernel = np.exp(-(((grid - grid[:, None]) / _GRID / len(a) ** -0.2) ** 2) / 2)
    means = kernel @ sums[grid] / (kernel @ counts[grid])
    return float(counts[grid] @ np.abs(means - predictions.mean()) / len(a))


def _dp(o: Outcomes) -> float | None:
    return demographic_parity(o.predicted, o.values) if o.by_class and o.truth is not None else None


def _tpr_gap(o: Outcomes) -> float | None:
    if not o.by_class or o.truth is None:
        return None
    known = o.truth >= 0
    return true_positive_gap(o.predicted[known], o.truth[known], o.values[known], FEWEST_FOR_A_RATE)


def _fpr_gap(o: Outcomes) -> float | None:
    if not o.by_class or o.truth is None:
        return None
    gaps = []
    for label in _positives(o.truth):
        rows = RATES["false-positive rate"](o.truth, label)
        alarms, groups = o.predicted[rows] == label, o.values[rows]
        gaps.append(true_positive_gap(alarms, np.ones_like(alarms), groups, FEWEST_FOR_A_RATE))
    return max((gap for gap in gaps if gap is not None), default=None)


def _positives(truth: np.ndarray) -> range:
    """Of two classes the second, such as 1 or True. Of more, each in turn."""
    return range(1, 2) if truth.max() == 1 else range(truth.max() + 1)


def _gdp(o: Outcomes) -> float | None:
    if o.by_class:  # no smoothing is needed between classes
        gaps = np.bincount(o.values, o.predicted - o.predicted.mean())
        return float(np.abs(gaps).sum() / len(o.values)) if o.truth is None else None
    if o.truth is None:
        return generalised_parity(o.predicted, o.values)
    # Halved, since each class's gain is another's loss: for two classes, the GDP of either.
    return sum(generalised_parity(o.predicted == c, o.values) for c in np.unique(o.predicted)) / 2


class Gap(NamedTuple):
    title: str
    measure: Callable[[Outcomes], float | None]


GAPS = {
    "dp": Gap("DP", _dp),
    "tpr_gap": Gap("TPR gap", _tpr_gap),
    "fpr_gap": Gap("FPR gap", _fpr_gap),
    "gdp": Gap("GDP", _gdp),
}


def fairness(
    predicted: np.ndarray,
    truth: np.ndarray | None,
    classes: tuple[str, ...],
    concept: Concept,
    units: np.ndarray,
) -> Iterator[Fairness]:
    """`classes` names the task's, and rows with equal `units` are not independent."""
    rows = concept.labelled
    if concept.categorical:
        sizes = np.bincount(concept.values[rows], minlength=len(concept.levels))
        rows = rows & (sizes >= FEWEST_FOR_A_RATE)[concept.values]
    values, truth = concept.values[rows], None if truth is None else truth[rows]
    if not len(values) or (values == values[0]).all():
        yield Fairness(concept=concept.name, coordinate=None, **dict.fromkeys(GAPS), gaps=[])
        return
    names = concept.levels if concept.kind == "vector" else (None,)
    for name, column in zip(names, values.reshape(len(values), -1).T, strict=True):
        outcomes = Outcomes(predicted[rows], truth, column, concept.categorical)
        figures = {key: gap.measure(outcomes) for key, gap in GAPS.items()}
        groups, levels = (column, concept.levels) if concept.categorical else _bands(column)
        signed = list(_signed_gaps(outcomes, classes, groups, levels, units[rows]))
        yield Fairness(concept=concept.name, coordinate=name, **figures, gaps=signed)


def _bands(column: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    cuts = np.quantile(column, np.arange(1, _BANDS) / _BANDS, method="lower")
    codes = splits.factorize(np.searchsorted(np.unique([column.min(), *cuts])[1:], column))
    codes = codes if codes.any() else splits.factorize(column > column.min())
    ends = [(column[codes == i].min(), column[codes == i].max()) for i in range(codes.max() + 1)]
    return codes, tuple(f"{a:.4g} to {b:.4g}" if a < b else f"{a:.4g}" for a, b in ends)


def _signed_gaps(
    o: Outcomes,
    classes: tuple[str, ...],
    groups: np.ndarray,
    names: tuple[str, ...],
    units: np.ndarray,
) -> Iterator[SignedGap]:
    """For each rate, at the class of the task where its gap is widest."""
    if o.truth is None:
        yield from _gap("mean prediction", None, o.predicted, groups, names, units, 1)
        return
    labels = _positives(o.truth)
    for measure, among in RATES.items():
        found: list[SignedGap] = []
        for label in labels:
            rows = among(o.truth, label)
            parts = o.predicted[rows] == label, groups[rows], names, units[rows]
            found += _gap(measure, classes[label], *parts, len(labels))
        yield from sorted(found, key=lambda each: abs(each.gap))[-1:]


def _gap(
    measure: str,
    label: str | None,
    values: np.ndarray,
    groups: np.ndarray,
    names: tuple[str, ...],
    units: np.ndarray,
    tries: int,
) -> Iterator[SignedGap]:
    sizes = np.bincount(groups, minlength=len(names))
    if len(kept := np.flatnonzero(sizes >= FEWEST_FOR_A_RATE)) < 2:
        return
    rates = np.bincount(groups, values, len(names)) / sizes.clip(1)
    pairs, pair = np.unique(units.astype(np.int64) * len(names) + groups, return_inverse=True)
    variances = np.bincount(
        pairs % len(names), np.bincount(pair, values - rates[groups]) ** 2, len(names)
    )
    # A rate of 0 or 1 shows no variance, and may yet be a row or two away from it.
    extra, lowest, highest = (2, 0, 1) if values.dtype == bool else (0, -np.inf, np.inf)
    variances = (variances + extra) / sizes.clip(1) ** 2

    def span(value: float, variance: float, tries: int, least: float) -> Interval:
        margin = -ndtri(TAIL / tries) * variance**0.5
        return float(max(value - margin, least)), float(min(value + margin, highest))

    ranked = kept[rates[kept].argsort(kind="stable")]
    first, second = sorted(ranked[[0, -1]])
    gap, tries = float(rates[first] - rates[second]), tries * len(kept) * (len(kept) - 1) // 2
    listed = np.union1d(kept[np.argsort(-sizes[kept])[:_MOST_LISTED]], [first, second])
    each = tuple(
        GroupRate(names[i], int(sizes[i]), float(rates[i]), span(rates[i], variances[i], 1, lowest))
        for i in listed
    )
    interval = span(gap, variances[first] + variances[second], tries, -highest)
    between = names[first], names[second]
    yield SignedGap(measure, label, gap, between, interval, float(values.mean()), each)
