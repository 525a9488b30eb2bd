"""The certified method beside a decision-tree encoder in the manner of FARE, under one bound.

    python benchmarks/certified.py DATA [NAME...] [--limit X]

Each is built on half of a set's first file and bounded on the other half, where the same search
finds the most cells, or leaves, under the limit. The other figures are from the second file. The
tree's split score is (1 - g) x the Gini impurity of the task, less g x that of the concept. Without
a task it uses clusters of the rows. Three values of g are shown, with no correction for that.
"""

import argparse
import heapq
import sys
from functools import partial
from itertools import count
from types import SimpleNamespace

import numpy as np
import sets
from sklearn.cluster import KMeans

from kram_cli.api.fitting.certification import Certifier
from kram_cli.api.fitting.options import FitOptions
from kram_cli.api.fitting.trainer import Trainer
from kram_cli.core.criteria import Criteria
from kram_cli.core.limits import FEWEST_IN_A_CELL
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.methods import resolve_settings
from kram_cli.measure.judging import judge
from kram_cli.measure.neighbours import align
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.tasks import measure_task

FAIRNESS_WEIGHTS = (0.5, 0.9, 0.99)
THRESHOLDS = 16
NEIGHBOUR_ROWS = 3000


class Tree:
    """Grown best split first, so that its first k - 1 splits are the tree of k leaves."""

    def __init__(self, train: Dataset, goal: np.ndarray, weight: float) -> None:
        self.x, self.splits, self.queue, self.ticket = train.vectors, [], [], count()
        self.edges = np.quantile(train.vectors, np.arange(1, THRESHOLDS) / THRESHOLDS, axis=0)
        self.bins = (train.vectors[:, None] > self.edges).sum(1)
        self.labels = ((goal, 1 - weight), (train.concepts[0].values, -weight))
        self.offer(0, np.arange(len(train)))

    def offer(self, leaf: int, rows: np.ndarray) -> None:
        width, gain = self.x.shape[1], 0
        for labels, weight in self.labels:
            classes = labels.max() + 1
            cells = (self.bins[rows] * width + np.arange(width)) * classes + labels[rows, None]
            counts = np.bincount(cells.ravel(), minlength=THRESHOLDS * width * classes)
            below = counts.reshape(THRESHOLDS, width, classes).cumsum(0)
            sides = below[:-1], below[-1] - below[:-1], below[-1]
            left, right, whole = ((s**2).sum(-1) / s.sum(-1).clip(1) for s in sides)
            gain = gain + weight * (left + right - whole)
        gain[np.minimum(sides[0].sum(-1), sides[1].sum(-1)) < FEWEST_IN_A_CELL] = -np.inf
        if np.isfinite(gain.max()):
            edge, feature = np.unravel_index(gain.argmax(), gain.shape)
            split = leaf, feature, self.edges[edge, feature]
            heapq.heappush(self.queue, (-gain.max(), next(self.ticket), split, rows))

    def at_cells(self, cells: int) -> SimpleNamespace:
        while self.queue and len(self.splits) < cells - 1:
            _, _, (leaf, feature, edge), rows = heapq.heappop(self.queue)
            self.splits.append((leaf, feature, edge))
            above = self.x[rows, feature] > edge
            self.offer(leaf, rows[~above])
            self.offer(len(self.splits), rows[above])

        def leaves(x: np.ndarray) -> np.ndarray:
            found = np.zeros(len(x), int)
            for new, (leaf, feature, edge) in enumerate(self.splits[: cells - 1], 1):
                found[(found == leaf) & (x[:, feature] > edge)] = new
            return found

        own = leaves(self.x)
        centres = np.stack([self.x[own == leaf].mean(0) for leaf in range(own.max() + 1)])
        return SimpleNamespace(transform=lambda x, device="cpu": centres[leaves(x)])


def rows_of(data_set: sets.DataSet, limit: float) -> list[list[str]]:
    rows, fresh = (data_set.load(half) for half in ("fit", "fresh"))
    rows = rows.with_records(always_together=True)
    held = rows.held_out(0.5, 0)
    train = rows.take(~held)
    settings = resolve_settings("certified", {})
    trainer = Trainer(train, FitOptions("certified", settings))
    encoders = {"`certified`": trainer.at}
    if train.concepts[0].categorical:
        cluster = partial(KMeans(32, n_init=1, random_state=0).fit_predict, train.vectors)
        goal = train.tasks[0].values if train.tasks else cluster()
        encoders |= {f"tree, g = {g}": Tree(train, goal, g).at_cells for g in FAIRNESS_WEIGHTS}
    table = []
    for name, at_cells in encoders.items():
        found = Certifier(
            at_cells, rows, held, FitOptions("certified", {}, 0, Criteria(limit))
        ).most()
        z = found.eraser.transform(fresh.vectors)
        attack = judge(z, fresh, fresh.concepts[0], Criteria(), JudgeOptions(effort="quick"))
        kept = align(fresh.vectors[:NEIGHBOUR_ROWS], z[:NEIGHBOUR_ROWS]).scores[0].score
        bound = found.bounds[rows.concepts[0].name].leakage
        figures = [f"{value:.3f}" for value in (bound, attack.leakage, kept)]
        task = [measure_task(z, fresh, each, JudgeOptions()).score for each in fresh.tasks]
        cells = str(len(np.unique(z, axis=0)))
        table.append([data_set.name, name, cells, *figures, f"{task[0]:.3f}" if task else ""])
        print(*table[-1], file=sys.stderr, flush=True)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_arguments(parser)
    parser.add_argument("--limit", type=float, default=0.1)
    options = parser.parse_args()
    rows = [row for each in sets.chosen(options) for row in rows_of(each, options.limit)]
    print(sets.markdown(["set", "encoder", "cells", "bound", "leakage", "A_10", "task"], rows))


if __name__ == "__main__":
    main()
