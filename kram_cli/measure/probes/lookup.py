"""Probes that pass labels between rows which are identical, or are joined by near neighbours."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from kram_cli.measure.probes.fold import Fold

_STEPS = (2, 5, 12, 30)


def table(cells: np.ndarray, fold: Fold) -> Iterator[np.ndarray]:
    """The mean label of the identical training rows: the best attack on a few distinct vectors."""
    layout = fold.weights, (cells[fold.train], np.arange(len(fold.train)))
    members = csr_array(layout, (cells.max() + 1, len(fold.train)))
    yield ((members @ fold.y) / (members.sum(1)[:, None] + 1))[cells[fold.held]]


def spreading(graph: np.ndarray, fold: Fold) -> Iterator[np.ndarray]:
    """Label spreading (Zhou et al., 2004), in which unlabelled rows bridge the labelled ones."""
    n, k = graph.shape
    edges = csr_array((np.ones(n * k, np.float32), graph.ravel(), k * np.arange(n + 1)), (n, n))
    edges = edges + edges.T
    scale = edges.sum(1)[:, None] ** -0.5
    wave = np.zeros((n, fold.y.shape[1] + 1), np.float32)
    wave[fold.train] = np.column_stack([fold.y, np.ones(len(fold.y))]) * fold.weights[:, None]
    total = np.zeros((len(fold.held), wave.shape[1]), np.float32)
    for step in range(1, _STEPS[-1] + 1):
        wave = scale * (edges @ (scale * wave))
        total += wave[fold.held]
        if step in _STEPS:
            yield total[:, :-1] / (total[:, -1:] + 1e-12)
