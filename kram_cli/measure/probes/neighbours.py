"""Probes that pass labels between rows which are near each other."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse import csr_array

from kram_cli.measure.probes.fold import Anchors, Fold
from kram_cli.measure.probes.kernels import Predictions, squared_distances

_VOTERS = (1, 5, 20, 80)
_CANDIDATES = 120
"""The neighbours that are found once for all folds. Each fold uses those that it trains on."""
_ANCHORS = 16_000
_HUB_DISCOUNT = 0.8
_GRAPH_NEIGHBOURS = 11
_SPREADING_STEPS = (2, 5, 12, 30)


def knn(x: np.ndarray, folds: Sequence[Fold], rng: np.random.Generator) -> Predictions:
    """Average the labels of the nearest training rows, as they lie and with hubs moved away.

    In many dimensions a few rows, the hubs, are near to most others and outvote the true
    neighbours, so that a concept in local clusters seems to be gone.
    """
    anchors = Anchors(folds, _ANCHORS, rng)
    points, units = x[anchors.rows], folds[0].units[anchors.rows]
    known = points[: anchors.count]
    sample = rng.permutation(known)[: min(1000, 10 + len(known) // 4)]
    remoteness = np.concatenate([np.sort(block)[:, 1:9] for _, block in _distances(known, sample)])
    hub_offsets = -_HUB_DISCOUNT * remoteness.mean(1)
    found = []
    for rows, block in _distances(points, known):
        block[units[rows, None] == units[: anchors.count]] = np.inf
        found.append([_nearest(block, _CANDIDATES), _nearest(block + hub_offsets, _CANDIDATES)])
    for candidates in np.concatenate(found, 1):
        for index, fold in enumerate(folds):
            train = anchors.training(fold)
            position = np.full(anchors.count, -1, np.int32)
            position[anchors.place[train.rows]] = np.arange(len(train.rows))
            near = position[candidates[anchors.place[fold.held]]]
            rank = np.where(near >= 0, (near >= 0).cumsum(1, dtype=np.uint8), _CANDIDATES)
            for count in _VOTERS:
                voting = rank <= count
                voters = near[voting]
                layout = train.shares[voters], voters, np.r_[0, voting.sum(1).cumsum()]
                votes = csr_array(layout, (len(near), len(train.rows)))
                yield index, (votes @ train.centred) / (votes.sum(1)[:, None] + 1e-20)


def _distances(queries: np.ndarray, rows: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield a few queries at a time, with their squared distances to the rows."""
    for start in range(0, len(queries), 512):
        some = slice(start, start + 512)
        yield some, squared_distances(queries[some], rows)


def _nearest(distances: np.ndarray, count: int) -> np.ndarray:
    """Return the columns of each row's smallest distances, the smallest first."""
    found = np.argpartition(distances, min(count, distances.shape[1]) - 1)[:, :count]
    return np.take_along_axis(found, np.take_along_axis(distances, found, 1).argsort(1), 1)


def spreading(x: np.ndarray, folds: Sequence[Fold], rng: np.random.Generator) -> Predictions:
    """Spread labels along a graph of neighbours, through unlabelled rows (Zhou et al., 2004)."""
    graph = np.concatenate([_nearest(block, _GRAPH_NEIGHBOURS) for _, block in _distances(x, x)])
    starts = graph.shape[1] * np.arange(len(x) + 1)
    edges = csr_array((np.ones(graph.size, np.float32), graph.ravel(), starts), (len(x), len(x)))
    edges = edges + edges.T
    scale = edges.sum(1)[:, None] ** -0.5
    for index, fold in enumerate(folds):
        train = fold.train
        wave = np.zeros((len(x), train.y.shape[1] + 1), np.float32)
        wave[train.rows] = np.c_[train.centred, np.ones(len(train.y))] * train.shares[:, None]
        total = np.zeros_like(wave[fold.held])
        for step in range(1, _SPREADING_STEPS[-1] + 1):
            wave = scale * (edges @ (scale * wave))
            total += wave[fold.held]
            if step in _SPREADING_STEPS:
                yield index, total[:, :-1] / (total[:, -1:] + 1e-20)
