"""Rows in two dimensions, placed so that a recoverable concept shows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kram_cli.concepts import Concept
from kram_cli.measure import probes
from kram_cli.measure.cross_validation import BLEND, CrossValidation
from kram_cli.measure.results import Leakage

_POINTS = 700


class Picture(NamedTuple):
    """Across is what the probes predict, which a fixed projection would miss for a concept that is
    held nonlinearly. Up is the rows' own widest direction."""

    concept: Concept
    """The concept itself, or a vector's worst coordinate."""
    sides: dict[str, tuple[np.ndarray, np.ndarray]]
    """By title: some test rows in random order, and their (rows, 2) places."""


def draw(sides: dict[str, np.ndarray], concept: Concept, found: Leakage, **how: Any) -> Picture:
    if concept.kind == "vector":
        varying = np.ptp(concept.values[concept.labelled], axis=0) > 0
        index = concept.levels.index(found.worst.name) if found.worst else int(varying.argmax())
        name, values = concept.levels[index], concept.values[:, [index]]
        values[~concept.labelled] = np.nan
        concept = Concept(name, "continuous", values, (name,), concept.columns)
    picture = Picture(concept, {})
    for title, x in sides.items():
        if cv := CrossValidation.of(x, concept, bins=False, **how):
            test = np.flatnonzero(cv.folds == 0)
            predictions = dict(cv.predict(cv.fold(0), probes.QUICK))[BLEND]
            shown = cv.rng.permutation(len(test))[:_POINTS]
            places = [_leading(predictions[shown]), _leading(cv.views.scaled[test[shown]])]
            picture.sides[title] = cv.rows[test[shown]], np.stack(places, 1)
    return picture


def _leading(x: np.ndarray) -> np.ndarray:
    centred = x - x.mean(0)
    axis = np.linalg.svd(centred, full_matrices=False).Vh[0]
    return centred @ axis * np.sign(axis[np.abs(axis).argmax()])
