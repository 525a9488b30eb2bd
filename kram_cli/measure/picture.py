"""Rows in two dimensions, placed so that a recoverable concept shows."""

from typing import NamedTuple

import numpy as np

from kram_cli.data.concepts import Concept
from kram_cli.measure.results import Leakage
from kram_cli.measure.views import Views

_POINTS = 700


class Picture(NamedTuple):
    """Across is what the probes predict, which a fixed projection would miss for a concept that is
    held nonlinearly. Up is the rows' own widest direction."""

    concept: Concept
    """The concept itself, or a vector's worst coordinate."""
    sides: dict[str, tuple[np.ndarray, np.ndarray]]
    """By title: some test rows in random order, and their (rows, 2) places."""


def draw(sides: dict[str, tuple[np.ndarray, Leakage]], concept: Concept, seed: int) -> Picture:
    """The last of the `sides` is the one that is judged."""
    columns, worst = slice(None if concept.categorical else 1), [*sides.values()][-1][1].worst
    if concept.kind == "vector":
        varying = np.ptp(concept.values[concept.labelled], axis=0) > 0
        index = concept.levels.index(worst.name) if worst else int(varying.argmax())
        name, values = concept.levels[index], concept.values[:, [index]]
        values[~concept.labelled] = np.nan
        concept = Concept(name, "continuous", values, (name,), concept.columns)
        columns = slice(varying[:index].sum(), varying[:index].sum() + 1)
    picture = Picture(concept, {})
    for title, (x, found) in sides.items():
        if found.blend:
            shown = np.random.default_rng(seed).permutation(len(found.blend.rows))[:_POINTS]
            rows, predictions = found.blend.rows[shown], found.blend.predictions[shown, columns]
            places = [_leading(predictions), _leading(Views(x[rows]).scaled)]
            picture.sides[title] = rows, np.stack(places, 1)
    return picture


def _leading(x: np.ndarray) -> np.ndarray:
    centred = x - x.mean(0)
    axis = np.linalg.svd(centred, full_matrices=False).Vh[0]
    return centred @ axis * np.sign(axis[np.abs(axis).argmax()])
