"""Neighbour mixing: add to each row a little of the nearest rows that have other labels.

The steps before it match the classes as wholes, and leave small clusters that hold one label. If
two such clusters each take some of the other, they move onto each other and keep their shapes.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.core.linalg import ridge
from kram_cli.erasers.kram.context import Context
from kram_cli.erasers.stages import Origin, Partner, Stage

ROUNDS = 5
_SHARE = 0.21
"""The most of its partner that a row takes in one round. All rounds together merge the two."""
_ANCHORS = 512
_TEMPERATURE = 0.05  # in cosine: a few anchors share a row, so its result is continuous
_LIKE_LABEL_PENALTY = 6.0
FEWEST_MEMBERS = 8
"""An anchor is the mean of at least this many distinct rows, so that the model holds no row."""
_MOST_ROWS = 16_000


def mix_neighbours(z: Tensor, context: Context) -> Iterator[Stage]:
    """A weak concept has no clusters to mix, and in few dimensions mixing can itself be read."""
    problem = context.problem
    share = _SHARE * float(np.interp(context.validation_r2, (0.05, 0.35), (0, 1)))
    share *= float(np.interp(z.shape[1], (100, 300), (0, 1)))
    if context.matches:  # They are the better partners.
        share *= 1 - context.matches.share / 3
    distinct = problem.distinct_rows()
    chosen = distinct[problem.permutation(len(distinct))[:_MOST_ROWS]]
    if not share or len(chosen) < 16 * FEWEST_MEMBERS:
        return
    assignments = context.assignments[chosen]
    meanings = ridge(context.assignments, context.predictions)  # what each class stands for
    meanings /= (assignments @ meanings).square().sum(1).mean().sqrt() + 1e-6
    labels = torch.cat([target.values[chosen] for target in context.targets], 1)
    labels = torch.where(labels == 0, assignments @ meanings, labels)
    for done in range(ROUNDS):
        problem.progress("Mixing neighbours", done / ROUNDS)
        rows = z[chosen]
        unit = functional.normalize(rows)
        points = torch.cat([unit, 0.5 * functional.normalize(labels)], 1)
        seeds = problem.permutation(len(rows))[: min(_ANCHORS, len(rows) // FEWEST_MEMBERS)]
        averaging, sizes = _clusters(points, points[seeds])
        anchors = averaging @ rows
        keys = functional.normalize(anchors).T / _TEMPERATURE
        affinity = -_LIKE_LABEL_PENALTY * meanings @ (averaging @ labels).T
        # A row's assignments sum to 1, so adding this to every class adds it to every row.
        affinity += _balancing(unit @ keys + assignments @ affinity, sizes) / assignments[0].sum()
        stage = Partner(keys, affinity, share * anchors, rows.new_ones(()))
        mixed = stage(rows, Origin(rows, torch.empty(0), [assignments]))
        yield Partner(keys, affinity, stage.anchors, rows.std() / (mixed.std() + 1e-12))


def _clusters(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Run spherical k-means. Return the weights that average each large cluster, and its size."""
    for _ in range(4):
        nearest = (points @ functional.normalize(centres).T).argmax(1)
        centres = (1e-3 * centres).index_add_(0, nearest, points)
    inside = points.new_zeros(len(centres), len(points)).scatter_(0, nearest[None], 1)
    inside = inside[inside.sum(1) >= FEWEST_MEMBERS]
    return functional.normalize(inside, p=1), inside.sum(1)


def _balancing(logits: Tensor, sizes: Tensor) -> Tensor:
    """Return the bias under which each anchor draws as many rows as it has, by Sinkhorn's method.

    Without it a few anchors would draw most rows, and make new clusters of one label.
    """
    odds = (logits - logits.amax(1, keepdim=True)).clamp_min_(-30).exp_()
    weights = torch.ones_like(sizes)
    for _ in range(20):
        weights = sizes / ((odds @ weights).reciprocal() @ odds)
    return weights.log()
