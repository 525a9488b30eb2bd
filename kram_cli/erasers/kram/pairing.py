"""Pairing: add to each row a little of the rows that are most like it but have unlike labels.

The fold matches means and covariances, and leaves small clusters that hold one label. If x takes
some of x' and x' some of x, their two clusters move onto each other, and each keeps its shape.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.erasers.kram.targets import Target
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Origin, Partner, Stage
from kram_cli.linalg import gram
from kram_cli.splits import copies

FEWEST_MEMBERS = 8
"""An anchor is the mean of at least this many distinct rows, so that the model holds no row."""
_ANCHORS = 512
_FEWEST_ANCHORS = 16
_MOST_ROWS = 16_000
_STRIDE = 0.25
"""The most that one round adds. Several short rounds, each with its own anchors, pair better."""
_TEMPERATURE = 0.025
_AVERSION = 10.0
_TRUTH = 0.6
_LABEL_WEIGHT = 0.5
_LLOYD_STEPS = 3
_SINKHORN_STEPS = 20


@dataclass(frozen=True, eq=False)
class Pairing:
    """What every round shares."""

    members: Tensor  # (s,) the distinct rows that anchors are made of
    routes: Tensor  # (s, r) their route weights
    labels: Tensor  # (s, m) their concepts, between what their routes say and the truth
    meanings: Tensor  # (r, m) the concepts that each route stands for

    @staticmethod
    def of(problem: Problem, targets: list[Target], routes: Tensor, guesses: Tensor) -> Pairing:
        firsts = np.unique(copies(problem.x.cpu().numpy()), return_index=True)[1]
        distinct = torch.from_numpy(firsts).to(routes.device)
        members = distinct[problem.permutation(len(distinct))[:_MOST_ROWS]]
        overlap = gram(routes, routes)
        overlap.diagonal().add_(0.01)
        meanings = torch.linalg.solve(overlap, gram(routes, guesses)).float()
        said = routes[members] @ meanings
        scale = (said.square().sum(1).mean() + 1e-12).rsqrt()
        truth = torch.cat([t.values[members] for t in targets], 1)
        known = torch.cat([t.labelled[:, None].expand_as(t.values)[members] for t in targets], 1)
        labels = torch.lerp(said * scale, truth, _TRUTH * known)
        return Pairing(members, routes[members], labels, meanings * scale)

    def rounds(self, problem: Problem, z: Tensor, amount: float) -> list[Stage]:
        """Stages that together add `amount` of a partner to the (n, d) rows z."""
        if len(self.members) < _FEWEST_ANCHORS * FEWEST_MEMBERS:
            return []
        count, rows = math.ceil(amount / _STRIDE), z[self.members]
        stages: list[Stage] = []
        for done in range(count):
            problem.progress("Pairing", done / count)
            stage, rows = self._round(problem, rows, amount / count)
            stages.append(stage)
        return stages

    def _round(self, problem: Problem, rows: Tensor, share: float) -> tuple[Partner, Tensor]:
        unit = functional.normalize(rows)
        points = torch.cat([unit, _LABEL_WEIGHT * functional.normalize(self.labels)], 1)
        count = min(_ANCHORS, len(rows) // FEWEST_MEMBERS)
        averaging, sizes = cells(points, problem.permutation(len(rows))[:count])
        anchors = averaging @ rows
        keys = functional.normalize(anchors).T / _TEMPERATURE
        affinity = -_AVERSION * self.meanings @ (averaging @ self.labels).T
        # Each router's weights sum to 1, so a constant can ride on all the routes.
        affinity += balancing(unit @ keys + self.routes @ affinity, sizes) / self.routes[0].sum()
        origin = Origin(rows, torch.empty(0), [self.routes])
        paired = Partner(keys, affinity, share * anchors, rows.new_ones(()))(rows, origin)
        gain = ((rows.var(0).sum() + 1e-12) / (paired.var(0).sum() + 1e-12)).sqrt()
        return Partner(keys, affinity, share * anchors, gain), paired.mul_(gain)


def cells(points: Tensor, seeds: Tensor) -> tuple[Tensor, Tensor]:
    """Spherical k-means from the rows at `seeds`, nudged toward cells of one size.

    Returns the (k, n) weights that average each cell, and how many rows belong to each. A cell
    with too few rows is averaged over the rows nearest to it instead.
    """
    centres, bias, even = points[seeds], points.new_zeros(len(seeds), 1), len(points) / len(seeds)
    for _ in range(_LLOYD_STEPS + 1):
        scores = torch.addmm(bias, functional.normalize(centres), points.T)
        inside = torch.zeros_like(scores).scatter_(0, scores.argmax(0, keepdim=True), 1)
        sizes = inside.sum(1, keepdim=True)
        centres = torch.addmm(centres, inside, points, beta=1e-3)
        bias -= 0.03 * ((sizes + 1) / (even + 1)).log()
    nearest = torch.zeros_like(scores).scatter_(1, scores.topk(FEWEST_MEMBERS).indices, 1)
    inside = torch.where(sizes < FEWEST_MEMBERS, nearest, inside)
    return inside / inside.sum(1, keepdim=True), sizes[:, 0].clamp_min(0.3)


def balancing(logits: Tensor, sizes: Tensor) -> Tensor:
    """By Sinkhorn's method, the (k,) bias under which each anchor draws as many rows as it has.

    Without it a few anchors would draw most rows, and make new clusters of one label.
    """
    odds = (logits - logits.amax(1, keepdim=True)).clamp_min_(-30).exp_()
    weights = torch.ones_like(sizes)
    for _ in range(_SINKHORN_STEPS):
        weights = sizes / ((odds @ weights).reciprocal() @ odds)
    return weights.log()
