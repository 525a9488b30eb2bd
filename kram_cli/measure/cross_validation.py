"""Cross-validation of probes: train, choose on validation rows, predict the test rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from kram_cli.core.runtime import resolve_device
from kram_cli.data import duplicates, splits
from kram_cli.data.concepts import Concept
from kram_cli.measure.probes import Fold, Probe
from kram_cli.measure.targets import Numbers, Target, Tested, make_target
from kram_cli.measure.threads import side_by_side
from kram_cli.measure.verdict import FOLDS
from kram_cli.measure.views import Views

FEWEST_UNITS = 20
"""With fewer independent rows than this, no probe is trained."""
BLEND = "blend"
"""The name of the panel's joint prediction, in which the best probes weigh most."""
_VALIDATION_ROWS = 3000
_BINS_EMPHASIS = 0.25
_UNLABELLED_ROWS = 20_000
_UNLABELLED_VALUES = 2 * 10**7


class Prediction(NamedTuple):
    values: np.ndarray
    """(test rows, outputs), all zero if the probe failed."""
    quality: float
    """How well it agreed with the validation rows. NaN if it failed."""


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Rows, what to predict of them, and the fold in which each is tested."""

    rows: np.ndarray
    """The caller's indexes of the rows that are used; every other field is about just these."""
    views: Views
    target: Target
    units: np.ndarray
    """Codes that are equal for rows that no split may part."""
    folds: np.ndarray
    """-1 for a row that is never tested."""
    labelled: np.ndarray
    rng: np.random.Generator
    device: torch.device

    @staticmethod
    def of(
        x: np.ndarray,
        concept: Concept,
        *,
        groups: np.ndarray | None,
        seed: int,
        device: str,
        records: np.ndarray | None = None,
        bins: bool = True,
        task: np.ndarray | None = None,
        every_row: bool = False,
    ) -> CrossValidation | None:
        """None if there is too little to learn from. `every_row` predicts unlabelled rows too."""
        where, rng = resolve_device(device), np.random.default_rng(seed)
        units = splits.units(
            duplicates.records(x) if records is None else records, groups, [concept]
        )
        labelled = _learnable(concept, units)
        known = concept.take(labelled)
        if len(np.unique(units[labelled])) < FEWEST_UNITS or not np.ptp(known.values, axis=0).any():
            return None
        target = make_target(known, bins=bins)
        fold_of_unit = rng.integers(FOLDS, size=len(x))
        fold_of_unit[units[labelled]] = splits.folds(units[labelled], target.strata, FOLDS, rng)
        folds = np.where(labelled | every_row, fold_of_unit[units], -1)
        rows, spare = np.flatnonzero(folds >= 0), np.flatnonzero(folds < 0)
        if len(spare) > len(rows) / 2:  # fewer would teach little beside the labelled ones
            most = min(_UNLABELLED_ROWS, _UNLABELLED_VALUES // len(target.names))
            rows = np.union1d(rows, rng.permutation(spare)[:most])
        # A row without a label borrows its neighbour's, which is never read.
        target = replace(target, values=target.values[(labelled[rows].cumsum() - 1).clip(0)])
        views = Views(x if len(rows) == len(x) else x[rows], None if task is None else task[rows])
        return CrossValidation(
            rows, views, target, units[rows], folds[rows], labelled[rows], rng, where
        )

    @staticmethod
    def unsplit(
        x: np.ndarray, target: Target, units: np.ndarray, rng: np.random.Generator, device: str
    ) -> CrossValidation:
        """For a caller that makes its own one split."""
        rows, where = np.arange(len(x)), resolve_device(device)
        return CrossValidation(rows, Views(x), target, units, 0 * rows, rows >= 0, rng, where)

    def fold(self, index: int) -> Fold:
        rest = np.flatnonzero((self.folds != index) & self.labelled)
        step = max(7, len(rest) // _VALIDATION_ROWS)
        checked = splits.every_nth(self.units[rest], self.target.strata[rest], step, self.rng)
        if checked.mean() > 0.5:  # so few units that most strata have only one
            checked = splits.every_nth(self.units[rest], np.zeros(len(rest)), step, self.rng)
        return self.split(rest[~checked], rest[checked], np.flatnonzero(self.folds == index))

    def split(self, train: np.ndarray, validation: np.ndarray, test: np.ndarray) -> Fold:
        emphasis = np.ones(len(self.target.names))
        if isinstance(self.target, Numbers):
            emphasis[np.array(self.target.aspects) != "value"] = _BINS_EMPHASIS
        return Fold(
            train,
            *self.target.outputs(train),
            np.concatenate([validation, test]),
            *self.target.outputs(validation),
            self.target.categorical,
            emphasis,
            self.rng,
            self.device,
        )

    def thinned(self, fold: Fold, parts: Sequence[int]) -> list[Fold]:
        """The fold with one in so many of its training units, each set within the one before."""
        train, cut = fold.train, len(fold.validation_y)
        part_of = splits.folds(
            self.units[train], self.target.strata[train], max(parts, default=1), self.rng
        )
        kept = (train[part_of % each == 0] for each in parts)
        return [self.split(rows, fold.held[:cut], fold.held[cut:]) for rows in kept]

    def predict(self, fold: Fold, probes: Sequence[Probe]) -> dict[str, Prediction]:
        """Each probe's, and last that of their blend."""
        # torch loads its CUDA solvers on first use, which two threads must not do at once.
        torch.linalg.cholesky_ex(torch.eye(1, device=self.device))
        for probe in probes:  # the slow binned view is made by the one job that needs it
            getattr(self.views, "whitened" if probe.view == "binned" else probe.view)

        def run(job: tuple[Probe, np.random.Generator]) -> tuple[np.ndarray, np.ndarray]:
            probe, rng = job
            return choose(probe.run(getattr(self.views, probe.view), replace(fold, rng=rng)), fold)

        jobs = list(zip(probes, fold.rng.spawn(len(probes)), strict=True))
        results = list(side_by_side(run, jobs))
        weights = [np.float32(np.fmax(quality, 0.02) ** 8) for _, quality in results]
        blend = sum(w * values for w, (values, _) in zip(weights, results, strict=True))
        results.append(choose([blend / np.sum(np.broadcast_arrays(*weights), 0)], fold))
        names, cut = [*(probe.name for probe in probes), BLEND], len(fold.validation_y)
        return {
            name: Prediction(values[cut:], float(quality.max()))
            for name, (values, quality) in zip(names, results, strict=True)
        }

    def tested(self, rows: np.ndarray) -> Tested:
        return Tested(rows, splits.factorize(self.units[rows]), self.folds[rows])


def _learnable(concept: Concept, units: np.ndarray) -> np.ndarray:
    """(n,) True for labelled rows, except those of a class too rare to appear in every fold."""
    labelled, count = concept.labelled, len(concept.levels)
    if not concept.categorical:
        return labelled
    cells = np.unique(units[labelled].astype(np.int64) * count + concept.values[labelled])
    return labelled & (np.bincount(cells % count, minlength=count) >= FOLDS)[concept.values]


def choose(candidates: Iterable[np.ndarray], fold: Fold) -> tuple[np.ndarray, np.ndarray]:
    """The candidate that best agrees with the validation rows, calibrated, and its correlation.

    That is NaN if any candidate is not finite: the one that failed might have been the best.
    """
    best: np.ndarray = np.zeros((len(fold.held), fold.y.shape[1]), np.float32)
    quality: np.ndarray = np.full(1, -np.inf)
    for predictions in candidates:
        if not np.isfinite(predictions).all():
            return np.zeros_like(best), np.full(1, np.nan)
        r, slope = fold.agreement(predictions)
        if (better := r > quality).any():
            if fold.categorical:  # centred where the classes are balanced, which sets the threshold
                weights = fold.validation_weights
                centre = weights @ predictions[: len(weights)] / weights.sum()
            else:
                centre = predictions[: fold.own].mean(0)
            best = np.where(better, (predictions - centre) * np.float32(slope), best)
            quality = np.where(better, r, quality)
    return best, np.where(np.isfinite(quality), quality, np.nan)
