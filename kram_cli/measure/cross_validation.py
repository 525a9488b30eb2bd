"""Cross-validation of probes: train them, weigh them on validation rows, predict the test rows."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_FIT_WIDTH
from kram_cli.core.runtime import thread_count
from kram_cli.data import splits
from kram_cli.data.concepts import Concept
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.probes import Probe
from kram_cli.measure.probes.fold import Average, Fold
from kram_cli.measure.targets import Classes, Numbers, Target, Tested
from kram_cli.measure.verdict import FOLDS
from kram_cli.measure.views import Views

FEWEST_UNITS = 20
"""With fewer independent rows than this, no probe is trained."""
_VALIDATION_ROWS = 2000
_TESTED_AT_ONCE = 12_000
_UNLABELLED_ROWS = 15_000
_MOST_WORKERS = 4
"""More would wait for the interpreter's lock, and each may hold a kernel matrix."""
_libraries = cache(ThreadpoolController)  # finding them takes longer than a small probe


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Rows, what to predict of them, and the fold in which each is tested."""

    rows: np.ndarray
    """The caller's indexes of the rows that are used. Every other field is about just these."""
    views: Views
    target: Target
    units: np.ndarray
    """Codes that are equal for rows that no split may part."""
    folds: np.ndarray
    """-1 for a row that is never tested."""
    labelled: np.ndarray
    rng: np.random.Generator

    @staticmethod
    def of(
        x: np.ndarray,
        concept: Concept,
        units: np.ndarray,
        options: JudgeOptions,
        *,
        side: Mapping[str, np.ndarray] | None = None,
        for_task: bool = False,
    ) -> CrossValidation | None:
        """Return None if there is too little to learn from.

        A task is predicted for unlabelled rows too, and a number by its value alone.
        """
        if x.shape[1] > MAX_FIT_WIDTH:
            raise KramError(
                f"The vectors have width {x.shape[1]:,} and an audit's limit is {MAX_FIT_WIDTH:,}. "
                "Reduce them to their leading principal components."
            )
        rng = np.random.default_rng(options.seed)
        units = splits.factorize(units)
        labelled = _learnable(concept, units)
        known = concept.take(labelled)
        if len(np.unique(units[labelled])) < FEWEST_UNITS or not np.ptp(known.values, axis=0).any():
            return None
        target = Classes.of(known) if known.categorical else Numbers.of(known, by_rank=not for_task)
        fold_of_unit = rng.integers(FOLDS, size=len(x))
        fold_of_unit[units[labelled]] = splits.folds(units[labelled], target.strata, FOLDS, rng)
        folds = np.where(labelled | for_task, fold_of_unit[units], -1)
        rows, spare = np.flatnonzero(folds >= 0), np.flatnonzero(folds < 0)
        if len(spare) > len(rows) / 2:  # fewer would teach little beside the labelled ones
            rows = np.union1d(rows, rng.permutation(spare)[:_UNLABELLED_ROWS])
        # A row without a label borrows its neighbour's, which is never read.
        target = replace(target, values=target.values[(labelled[rows].cumsum() - 1).clip(0)])
        side = {name: features[rows] for name, features in (side or {}).items()}
        return CrossValidation(
            rows=rows,
            views=Views(x if len(rows) == len(x) else x[rows], side),
            target=target,
            units=units[rows],
            folds=folds[rows],
            labelled=labelled[rows],
            rng=rng,
        )

    def batches(self) -> list[np.ndarray]:
        """Return the folds' indexes, in batches that are small enough to share their matrices."""
        size = max(_TESTED_AT_ONCE * FOLDS // int((self.folds >= 0).sum()), 1)
        return np.split(np.arange(FOLDS), range(size, FOLDS, size))

    def fold(self, index: int) -> Fold:
        rest = np.flatnonzero((self.folds != index) & self.labelled)
        step = max(7, len(rest) // _VALIDATION_ROWS)
        checked = splits.every_nth(self.units[rest], self.target.strata[rest], step, self.rng)
        if checked.mean() > 0.5:  # there are so few units that most strata have only one
            checked = splits.every_nth(self.units[rest], np.zeros(len(rest)), step, self.rng)
        return Fold(
            train=self.target.examples(rest[~checked]),
            validation=self.target.examples(rest[checked]),
            held=np.r_[rest[checked], np.flatnonzero(self.folds == index)],
            categorical=self.target.categorical,
            emphasis=self.target.emphasis,
            units=self.units,
        )

    def train(self, probes: Sequence[Probe], folds: Sequence[Fold]) -> Iterator[list[Average]]:
        """Yield each probe's averaged predictions for each fold.

        The probes run side by side, since their steps are too small to split over the cores.
        """

        def run(probe: Probe, view: np.ndarray, rng: np.random.Generator) -> list[Average]:
            averages = [Average(fold) for fold in folds]
            for index, predictions in probe.run(view, folds, rng):
                averages[index].add(predictions)
            return averages

        workers = max(min(thread_count(), _MOST_WORKERS, len(probes)), 1)
        views = (self.views.named(probe.view) for probe in probes)
        one_share = _libraries().limit(limits=thread_count() // workers, user_api="blas")
        # scikit-learn swaps the warning filters, which two threads may leave in a wrong state.
        with one_share, warnings.catch_warnings(), ThreadPoolExecutor(workers) as pool:
            yield from pool.map(run, probes, views, self.rng.spawn(len(probes)))

    def blend(self, probes: Sequence[Probe], folds: Sequence[Fold]) -> list[np.ndarray]:
        """Return the probes' joint predictions for each fold's test rows."""
        blends = [Average(fold) for fold in folds]
        for averages in self.train(probes, folds):
            for average, blend in zip(averages, blends, strict=True):
                blend.add(average.total)
        return [blend.result() for blend in blends]

    def tested(self, rows: np.ndarray) -> Tested:
        return Tested(rows, splits.factorize(self.units[rows]), self.folds[rows])


def _learnable(concept: Concept, units: np.ndarray) -> np.ndarray:
    """Mark the labelled rows, except those of a class that is too rare to be in every fold."""
    labelled, count = concept.labelled, len(concept.levels)
    if not concept.categorical:
        return labelled
    cells = np.unique(units[labelled].astype(np.int64) * count + concept.values[labelled])
    return labelled & (np.bincount(cells % count, minlength=count) >= FOLDS)[concept.values]
