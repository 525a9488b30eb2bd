"""Cross-validation of a panel of probes: train, choose on validation rows, guess the test rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from kram_cli import splits
from kram_cli.concepts import Concept
from kram_cli.measure.probes import Fold, Probe
from kram_cli.measure.targets import Classes, Numbers, Target, Tested
from kram_cli.measure.threads import side_by_side
from kram_cli.measure.verdict import FOLDS
from kram_cli.measure.views import Views
from kram_cli.runtime import resolve_device

FEWEST_UNITS = 20
"""With fewer independent rows than this, no probe is trained."""
BLEND = "blend"
"""The name of the panel's joint prediction, in which the best probes weigh most."""
_VALIDATION_ROWS = 3000
_BINS_EMPHASIS = 0.25


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Rows, what to predict of them, and the fold in which each is tested."""

    rows: np.ndarray
    """The caller's indexes of the rows that are used; every other field is about just these."""
    views: Views
    target: Target
    copies: np.ndarray
    """Codes that are equal for identical rows."""
    units: np.ndarray
    """Codes that are equal for rows that no split may part."""
    folds: np.ndarray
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
        bins: bool = True,
        task: np.ndarray | None = None,
        every_row: bool = False,
    ) -> CrossValidation | None:
        """None if there is too little to learn from. `every_row` predicts unlabelled rows too."""
        where, rng, copies = resolve_device(device), np.random.default_rng(seed), splits.copies(x)
        units = splits.link(copies, groups)
        labelled = _learnable(concept, units)
        known = concept.take(labelled)
        if len(np.unique(units[labelled])) < FEWEST_UNITS or not np.ptp(known.values, axis=0).any():
            return None
        target: Target = Classes.of(known) if known.categorical else Numbers.of(known, bins=bins)
        fold_of_unit = rng.integers(FOLDS, size=len(x))
        fold_of_unit[units[labelled]] = splits.deal(units[labelled], target.strata, FOLDS, rng)
        rows = np.flatnonzero(labelled | every_row)
        # A row without a label borrows its neighbour's, which is never read.
        target = replace(target, values=target.values[(labelled[rows].cumsum() - 1).clip(0)])
        views = Views(x if len(rows) == len(x) else x[rows], None if task is None else task[rows])
        copies, units, labelled = copies[rows], units[rows], labelled[rows]
        return CrossValidation(
            rows, views, target, copies, units, fold_of_unit[units], labelled, rng, where
        )

    def fold(self, index: int) -> Fold:
        rest = np.flatnonzero((self.folds != index) & self.labelled)
        step = max(7, len(rest) // _VALIDATION_ROWS)
        checked = splits.skim(self.units[rest], self.target.strata[rest], step, self.rng)
        if checked.mean() > 0.5:  # so few units that most strata have only one
            checked = splits.skim(self.units[rest], np.zeros(len(rest)), step, self.rng)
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

    def predict(self, fold: Fold, probes: Sequence[Probe]) -> Iterator[tuple[str, np.ndarray]]:
        """Each probe's name and (test rows, outputs) predictions, and last those of their blend."""
        # torch loads its CUDA solvers on first use, which two threads must not do at once.
        torch.linalg.cholesky_ex(torch.eye(1, device=self.device))
        jobs = [
            (probe.run, getattr(self.views, probe.view), replace(fold, rng=rng))
            for probe, rng in zip(probes, fold.rng.spawn(len(probes)), strict=True)
        ]
        results = side_by_side(lambda job: choose(job[0](*job[1:]), fold), jobs)
        blend = np.zeros((len(fold.held), fold.y.shape[1]), np.float32)
        total = np.zeros(1, np.float32)
        for probe, (predictions, quality) in zip(probes, results, strict=True):
            weight = np.float32(quality.clip(0.02) ** 8)
            blend += weight * predictions
            total = total + weight
            yield probe.name, predictions[len(fold.validation_y) :]
        yield BLEND, choose([blend / total], fold)[0][len(fold.validation_y) :]

    def tested(self, rows: np.ndarray) -> Tested:
        copies = self.copies[rows]
        weights = 1 / np.bincount(copies)[copies]
        return Tested(rows, splits.numbered(self.units[rows]), weights, self.folds[rows])


def _learnable(concept: Concept, units: np.ndarray) -> np.ndarray:
    """(n,) True for labelled rows, except those of a class too rare to appear in every fold."""
    labelled, count = concept.labelled, len(concept.levels)
    if not concept.categorical:
        return labelled
    cells = np.unique(units[labelled].astype(np.int64) * count + concept.values[labelled])
    return labelled & (np.bincount(cells % count, minlength=count) >= FOLDS)[concept.values]


def choose(candidates: Iterable[np.ndarray], fold: Fold) -> tuple[np.ndarray, np.ndarray]:
    """The candidate that best agrees with the validation rows, calibrated, and its correlation."""
    best, quality = np.zeros((len(fold.held), fold.y.shape[1]), np.float32), np.full(1, -np.inf)
    for predictions in candidates:
        r, slope = fold.agreement(predictions)
        if (better := r > quality).any():
            if fold.categorical:  # centred where the classes are balanced, which sets the threshold
                weights = fold.validation_weights
                centre = weights @ predictions[: len(weights)] / weights.sum()
            else:
                centre = predictions.mean(0)
            best = np.where(better, (predictions - centre) * np.float32(slope), best)
            quality = np.where(better, r, quality)
    return best, quality
