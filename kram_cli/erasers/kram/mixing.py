"""Neighbour mixing: add to each row a little of the nearest rows that have unlike labels.

Transport matches means and covariances, and leaves small clusters that hold one label. If x takes
some of x' and x' some of x, their two clusters move onto each other, and each keeps its shape.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.core.linalg import ridge
from kram_cli.erasers.kram.context import Context, look_up
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Origin, Partner, Stage

# A row takes the product of these three, as a share of its partner.
_BY_STRENGTH = ((0.3, 0), (0.5, 0.42), (1, 1.1))  # about 1 merges the two
_BY_R2 = ((0.05, 0), (0.35, 1))  # a weak concept has no clusters to mix
_BY_WIDTH = ((32, 0), (100, 0.5), (384, 1))  # in few dimensions mixing can itself be read
_STEP_SIZE = 0.25  # the most that a round adds: short rounds with new anchors mix better
_ANCHORS = 512  # a round then costs a row about as much as one transport
_TEMPERATURE = 0.025  # in cosine: a few anchors share a row, so its result is continuous
_LIKE_LABEL_PENALTY = 10.0  # on an anchor's score: worth 0.5 of cosine between two classes
_LABEL_SHARE = 0.6  # labels tell apart the clusters that the predictor confuses
FEWEST_MEMBERS = 8
"""An anchor is the mean of at least this many distinct rows, so that the model holds no row."""
_FEWEST_ANCHORS = 16
_MOST_ROWS = 16_000


def members(problem: Problem) -> Tensor:
    """(s,) the distinct rows that anchors are made of."""
    distinct = problem.distinct_rows()
    return distinct[problem.permutation(len(distinct))[:_MOST_ROWS]]


def mix_neighbours(z: Tensor, context: Context) -> Iterator[Stage]:
    need = look_up(_BY_R2, context.validation_r2) * look_up(_BY_WIDTH, z.shape[1])
    amount = look_up(_BY_STRENGTH, context.strength)
    if context.matches:  # they are the better partners, up to the default strength
        amount -= context.matches.share * look_up(_BY_STRENGTH, 0.5)
    return rounds(z, context, need * amount)


def rounds(z: Tensor, context: Context, amount: float) -> Iterator[Stage]:
    """Stages that together add `amount` of a partner to the (n, d) rows z."""
    problem = context.problem
    if amount <= 0 or len(chosen := members(problem)) < _FEWEST_ANCHORS * FEWEST_MEMBERS:
        return
    rows = z[chosen]
    assignments = context.assignments[chosen]
    count = math.ceil(amount / _STEP_SIZE)
    meanings = ridge(context.assignments, context.predictions)  # (r, m) what each class stands for
    scale = ((assignments @ meanings).square().sum(1).mean() + 1e-12).rsqrt()
    truth = torch.cat([t.values[chosen] for t in context.targets], 1)
    known = torch.cat([t.labelled[:, None].expand_as(t.values)[chosen] for t in context.targets], 1)
    labels = torch.lerp(assignments @ meanings * scale, truth, _LABEL_SHARE * known)
    for done in range(count):
        problem.progress("Mixing neighbours", done / count)
        unit = functional.normalize(rows)
        points = torch.cat([unit, 0.5 * functional.normalize(labels)], 1)
        seeds = problem.permutation(len(rows))[: min(_ANCHORS, len(rows) // FEWEST_MEMBERS)]
        averaging, sizes = cells(points, seeds)
        anchors = averaging @ rows
        keys = functional.normalize(anchors).T / _TEMPERATURE
        affinity = -_LIKE_LABEL_PENALTY * (meanings * scale) @ (averaging @ labels).T
        # A row's assignments sum to 1, so adding this to every class adds it to every row.
        affinity += balancing(unit @ keys + assignments @ affinity, sizes) / assignments[0].sum()
        stage = Partner(keys, affinity, amount / count * anchors, rows.new_ones(()))
        paired = stage(rows, Origin(rows, torch.empty(0), [assignments]))
        gain = ((rows.var(0).sum() + 1e-12) / (paired.var(0).sum() + 1e-12)).sqrt()
        rows = paired.mul_(gain)
        yield Partner(keys, affinity, stage.anchors, gain)


def cells(points: Tensor, seeds: Tensor) -> tuple[Tensor, Tensor]:
    """Spherical k-means from the rows at `seeds`, nudged toward cells of one size.

    Returns the (k, n) weights that average each cell, and how many rows belong to each. A cell
    with too few rows is averaged over the rows nearest to it instead.
    """
    centres, bias, even = points[seeds], points.new_zeros(len(seeds)), len(points) / len(seeds)
    for _ in range(4):
        scores = torch.addmm(bias, points, functional.normalize(centres).T)
        cell = scores.max(1).indices
        sizes = torch.bincount(cell, minlength=len(seeds))
        order, starts = cell.argsort(stable=True), sizes.cumsum(0) - sizes
        centres = functional.embedding_bag(order, points, starts, mode="sum") + 1e-3 * centres
        bias -= 0.03 * ((sizes + 1) / (even + 1)).log()
    inside = points.new_zeros(len(seeds), len(points)).scatter_(0, cell[None], 1)
    small = (sizes < FEWEST_MEMBERS).nonzero()[:, 0]
    inside[small] = 0
    inside[small[:, None], scores.T[small].topk(FEWEST_MEMBERS).indices] = 1
    return inside.div_(inside.sum(1, keepdim=True)), sizes.float().clamp_min(0.3)


def balancing(logits: Tensor, sizes: Tensor) -> Tensor:
    """By Sinkhorn's method, the (k,) bias under which each anchor draws as many rows as it has.

    Without it a few anchors would draw most rows, and make new clusters of one label.
    """
    odds = (logits - logits.amax(1, keepdim=True)).clamp_min_(-30).exp_()
    weights = torch.ones_like(sizes)
    for _ in range(20):
        weights = sizes / ((odds @ weights).reciprocal() @ odds)
    return weights.log()
