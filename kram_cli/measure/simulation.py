"""An attacker with more labels than there are, imitated from the rows before erasure.

A teacher learns the concept from raw rows, where it is easy to read, and labels unlabelled rows and
mixtures of rows. Probes then learn from those once erased, and are tested on real labels alone.
Real labels teach more than these do, so the result is only a floor for a projection.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kram_cli.data import splits
from kram_cli.data.concepts import Concept
from kram_cli.measure import faiss_client, probes
from kram_cli.measure.cross_validation import BLEND, FEWEST_UNITS, CrossValidation
from kram_cli.measure.probe_scores import ProbeScores
from kram_cli.measure.probing import decisions
from kram_cli.measure.results import Point
from kram_cli.measure.targets import Target, make_target

_MOST_ROWS = 20_000
_MOST_VALUES = 3 * 10**7
_TRAINING_SHARE = 0.7
"""Of an audit's labelled rows, those that a probe trains on."""
_NEIGHBOURS = 10
_PARENTS = 6000


@dataclass(frozen=True, eq=False)
class Simulation:
    """What does not depend on the eraser. Rows come in the order: real, taught, mixed, test."""

    real: np.ndarray
    """The indexes of the known rows that have a label."""
    taught: np.ndarray
    """And of those that the teacher labelled."""
    mixed: np.ndarray
    test: np.ndarray
    target: Target
    units: np.ndarray
    labels: int
    seed: int
    device: str

    @staticmethod
    def of(
        x: np.ndarray,
        known: Concept,
        held: Concept,
        held_units: np.ndarray,
        labels: int,
        *,
        mixing: bool,
        seed: int,
        device: str,
    ) -> Simulation | None:
        """`known` labels the raw rows x, and `held` the test rows. None if either are too few."""
        rng = np.random.default_rng(seed)
        most = min(_MOST_ROWS, _MOST_VALUES // max(x.shape[1], len(known.levels)))
        seen = np.isin(known.values, held.values) if known.categorical else True
        real = rng.permutation(np.flatnonzero(known.labelled & seen))[:most]
        test = np.flatnonzero(held.labelled)
        if min(len(real), len(np.unique(held_units[test]))) < 2 * FEWEST_UNITS:
            return None
        if not np.ptp(held.values[test], axis=0).any():
            return None
        room = max(min(most, int(_TRAINING_SHARE * labels)) - len(real), 0)
        taught = rng.permutation(np.flatnonzero(~known.labelled))[:room]
        parents = x[np.r_[real, taught][:_PARENTS]]
        mixed = _mixtures(parents, room - len(taught) if mixing else 0, rng)
        both = replace(known, values=np.concatenate([known.values[real], held.values[test]]))
        target = make_target(both, bins=False)
        labelled, answers = np.split(target.values, [len(real)])
        teacher = replace(target, values=labelled)
        taught_labels = _teach(x[real], teacher, np.concatenate([x[taught], mixed]), rng, device)
        target = replace(target, values=np.concatenate([labelled, taught_labels, answers]))
        units = np.r_[np.zeros(len(labelled) + len(taught_labels), int), held_units[test]]
        return Simulation(real, taught, mixed, test, target, units, labels, seed, device)

    def attack(
        self,
        known: Callable[[np.ndarray], np.ndarray],
        held: np.ndarray,
        erase: Callable[[np.ndarray], np.ndarray] | None,
        real_labels: int | None = None,
        attempts: int = 1,
    ) -> list[Point]:
        """`known` gives known rows as erased, by index, and `held` holds the erased test rows.

        With `real_labels`, the labelled known rows alone also make a point, at that count.
        """
        parts = [known(np.r_[self.real, self.taught]), held[self.test]]
        if erase and len(self.mixed):
            parts.insert(1, erase(self.mixed))
        rng, x = np.random.default_rng(self.seed), np.concatenate(parts)
        cv = CrossValidation.unsplit(x, self.target, self.units, rng, self.device)
        rows, real = np.arange(len(x) - len(self.test), len(x)), len(self.real)
        checked = splits.folds(self.units[rows], self.target.strata[rows], 7, rng) == 0
        cv.folds[:] = -1
        cv.folds[rows[~checked]] = 0

        def read(count: int, panel: Sequence[probes.Probe], labels: int) -> Point:
            fold = cv.split(np.arange(count), rows[checked], rows[~checked])
            best = ProbeScores.pool(cv, [decisions(cv, fold, panel)], attempts).best
            return Point(labels, best.leakage, best.interval)

        # Kernels and neighbours read less once mixtures crowd out real rows. Networks read more.
        panel, points = (probes.KNN, probes.RBF, probes.QUICK_MLP), []
        if real_labels:
            points.append(read(real, panel, real_labels))
        if len(self.taught):
            points.append(read(real + len(self.taught), panel, self.labels))
        if len(self.mixed):
            points.append(read(rows[0], [probes.QUICK_MLP], self.labels))
        return points


def _teach(
    x: np.ndarray, target: Target, others: np.ndarray, rng: np.random.Generator, device: str
) -> np.ndarray:
    if not len(others):
        return target.values[:0]
    rows = np.arange(len(x) + len(others))
    cv = CrossValidation.unsplit(np.concatenate([x, others]), target, rows, rng, device)
    validation, train, test = np.split(rows, [len(x) // 7, len(x)])
    predictions = cv.predict(cv.split(train, validation, test), [probes.LINEAR, probes.QUICK_MLP])
    return target.decide(predictions[BLEND].values)


def _mixtures(x: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Rows moved toward another, half of them a near one, and put back at their old lengths."""
    if not count:
        return x[:0]
    mean = x.mean(0)
    centred = (x - mean) / (np.abs(x - mean).max() or 1)
    near = faiss_client.nearest(centred, [(centred, np.arange(len(x)))], _NEIGHBOURS + 1)[1]
    first, second = rng.integers(len(x), size=(2, count))
    second[::2] = near[first[::2], rng.integers(1, _NEIGHBOURS + 1, len(first[::2]))]
    mixed = x[first] + rng.uniform(0.3, 0.5, (count, 1)).astype("f4") * (x[second] - x[first])
    for centre in (mean, np.zeros_like(mean)):
        mixed -= centre
        lengths = np.linalg.norm(x - centre, axis=1)[first], np.linalg.norm(mixed, axis=1)
        mixed *= np.divide(*lengths, out=np.ones(count, "f4"), where=lengths[1] > 0)[:, None]
        mixed += centre
    return mixed
