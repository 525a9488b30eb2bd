"""Rows in two dimensions, placed so that a recoverable concept shows."""

from __future__ import annotations

import numpy as np

from kram_cli.concepts import Concept
from kram_cli.measure import probes
from kram_cli.measure.cross_validation import BLEND, CrossValidation

_POINTS = 700


def picture(
    x: np.ndarray, concept: Concept, *, groups: np.ndarray | None, seed: int, device: str
) -> tuple[np.ndarray, np.ndarray]:
    """Some test rows in random order, and their (rows, 2) places.

    Across is what the probes predict, which a fixed projection would miss for a concept that is
    held nonlinearly. Up is the rows' own widest direction.
    """
    cv = CrossValidation.of(x, concept, groups=groups, seed=seed, device=device, bins=False)
    if cv is None:
        return np.empty(0, int), np.empty((0, 2))
    test = np.flatnonzero(cv.folds == 0)
    predictions = dict(cv.predict(cv.fold(0), probes.QUICK))[BLEND]
    shown = cv.rng.permutation(len(test))[:_POINTS]
    places = [_leading(predictions[shown]), _leading(cv.views.scaled[test[shown]])]
    return cv.rows[test[shown]], np.stack(places, 1)


def _leading(x: np.ndarray) -> np.ndarray:
    centred = x - x.mean(0)
    axis = np.linalg.svd(centred, full_matrices=False).Vh[0]
    return centred @ axis * np.sign(axis[np.abs(axis).argmax()])
