"""Pairing: add to each row a little of the rows that are most like it but have unlike labels.

Transport matches means and covariances, and leaves small clusters that hold one label. If x takes
some of x' and x' some of x, their two clusters move onto each other, and each keeps its shape.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.erasers.kram.context import Context
from kram_cli.erasers.kram.settings import look_up
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Origin, Partner, Stage
from kram_cli.linalg import ridge

FEWEST_MEMBERS = 8
"""An anchor is the mean of at least this many distinct rows, so that the model holds no row."""
_FEWEST_ANCHORS = 16
_MOST_ROWS = 16_000


def members(problem: Problem) -> Tensor:
    """(s,) the distinct rows that anchors are made of."""
    distinct = problem.distinct_rows()
    return distinct[problem.permutation(len(distinct))[:_MOST_ROWS]]


def pair(z: Tensor, context: Context) -> Iterator[Stage]:
    s = context.settings
    need = look_up(s.partner_by_skill, context.skill) * look_up(s.partner_by_width, z.shape[1])
    amount = look_up(s.partner_by_strength, context.strength)
    if context.matches:  # they are the better partners, up to the default strength
        amount -= context.matches.share * look_up(s.partner_by_strength, 0.5)
    return rounds(z, context, need * amount)


def rounds(z: Tensor, context: Context, amount: float) -> Iterator[Stage]:
    """Stages that together add `amount` of a partner to the (n, d) rows z."""
    problem, settings = context.problem, context.settings
    if amount <= 0 or len(chosen := members(problem)) < _FEWEST_ANCHORS * FEWEST_MEMBERS:
        return
    rows, routes, count = z[chosen], context.routes[chosen], math.ceil(amount / settings.stride)
    meanings = ridge(context.routes, context.guesses)  # (r, m) what each route stands for
    scale = ((routes @ meanings).square().sum(1).mean() + 1e-12).rsqrt()
    truth = torch.cat([t.values[chosen] for t in context.targets], 1)
    known = torch.cat([t.labelled[:, None].expand_as(t.values)[chosen] for t in context.targets], 1)
    labels = torch.lerp(routes @ meanings * scale, truth, settings.truth_in_pairing * known)
    for done in range(count):
        problem.progress("Pairing", done / count)
        unit = functional.normalize(rows)
        points = torch.cat([unit, 0.5 * functional.normalize(labels)], 1)
        seeds = problem.permutation(len(rows))[: min(settings.anchors, len(rows) // FEWEST_MEMBERS)]
        averaging, sizes = cells(points, seeds)
        anchors = averaging @ rows
        keys = functional.normalize(anchors).T / settings.partner_temperature
        affinity = -settings.aversion * (meanings * scale) @ (averaging @ labels).T
        # Each router's weights sum to 1, so a constant can ride on all the routes.
        affinity += balancing(unit @ keys + routes @ affinity, sizes) / routes[0].sum()
        stage = Partner(keys, affinity, amount / count * anchors, rows.new_ones(()))
        paired = stage(rows, Origin(rows, torch.empty(0), [routes]))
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
