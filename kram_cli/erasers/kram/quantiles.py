"""Quantile transport in the leading principal components.

Noise hides the faint directions first. What it leaves lies in the few widest ones, where the
classes differ in how much of each cluster they hold. Matching means and covariances cannot mend
that, but in so few dimensions a few thousand rows are enough to match whole distributions.

Each round looks for the directions along which the classes differ most. Along each of them, it
moves every class from its own quantiles to the common ones.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from kram_cli.core.linalg import gram, principal_axes
from kram_cli.erasers.kram.context import Context
from kram_cli.erasers.kram.transport import AXES
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Quantiles, Stage

_COMPONENTS = 32
_FAINT = 0.25
"""Components with under this share of the mean variance are left out, since moves show there."""
_ROUNDS = 12  # each costs one row five small matrix operations
_KNOTS = 9
_LEVELS = 25
_SEARCH_STEPS = 4
_STEP_SIZE = 0.7
_SEARCH_ROWS = 2000
_MOST_ROWS = 16_000
_FEWEST_PER_CLASS = 250
"""With fewer rows, the errors of the moves add more leakage than the moves remove."""
_SAMPLING_ERROR = 6.0
"""The quantiles of m rows seldom miss by a mean square of more than so many variances over m."""


class Moves(NamedTuple):
    """A piecewise linear shift for each of c classes, along each of k directions."""

    knots: Tensor  # (k, l) evenly spaced
    shifts: Tensor  # (c, k, l) at the knots

    def ramps(self, directions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the `read`, `bias`, `heights` and `write` of one round of `Quantiles`."""
        count = self.knots.shape[1]
        slopes = 1 / (self.knots[:, 1:2] - self.knots[:, :1]).expand(-1, count).clone()
        bias = 1 - self.knots * slopes
        # The first ramp is always 1, so that it gives the shift below the lowest knot.
        slopes[:, 0] = 0
        bias[:, 0] = 1
        heights = self.shifts.diff(dim=2, prepend=torch.zeros_like(self.shifts[:, :, :1]))
        along = directions.repeat_interleave(count, 1)
        return along * slopes.flatten(), bias.flatten(), heights.flatten(1), along.T


def match_quantiles(z: Tensor, context: Context) -> Iterator[Stage]:
    problem = context.problem
    sample = problem.permutation(len(z))[:_MOST_ROWS]
    for classes in context.large_classes(sample):
        if classes.members.sum(0).mean() < _FEWEST_PER_CLASS:
            continue
        rows = z[sample]
        axes = principal_axes(rows, AXES, problem.randn)
        wide = rows @ axes
        variances, turn = torch.linalg.eigh(gram(wide, wide) / len(wide))
        count = min(_COMPONENTS, int((variances >= _FAINT * variances.mean()).sum()))
        axes = axes @ turn[:, -count:].float()
        y = rows @ axes
        rounds = []
        for done in range(_ROUNDS):
            problem.progress("Matching the classes' quantiles", done / _ROUNDS)
            # The search also finds differences that are mere luck, so other rows set the moves.
            cut = min(len(y) // 2, _SEARCH_ROWS)
            searched, others = problem.permutation(len(y)).tensor_split([cut])
            directions = _most_different(y[searched], classes.members[searched], problem)
            moves = quantile_moves(y[others] @ directions, classes.members[others])
            rounds.append(moves.ramps(directions))
            y = y + _shift(y, classes.assignments, *rounds[-1])
        read, bias, heights, write = (torch.stack(parts) for parts in zip(*rounds, strict=True))
        yield Quantiles(axes, read, bias, heights, write, classes.owners)


def _most_different(y: Tensor, members: Tensor, problem: Problem) -> Tensor:
    """Return orthonormal directions, turned from random ones to where the classes differ more.

    It is gradient ascent on the classes' squared Wasserstein distances along the directions.
    """
    directions = torch.linalg.qr(problem.randn(y.shape[1], y.shape[1])).Q
    for _ in range(_SEARCH_STEPS):
        moves = quantile_moves(y @ directions, members, 0.0)
        gradient = -y.T @ _shift(y, members, *moves.ramps(directions)) @ directions
        size = gradient.square().sum(0).mean().sqrt() + 1e-12
        left, _, right = torch.linalg.svd(directions + _STEP_SIZE * gradient / size)
        directions = left @ right
    return directions


def _shift(
    y: Tensor, weights: Tensor, read: Tensor, bias: Tensor, heights: Tensor, write: Tensor
) -> Tensor:
    return torch.addmm(bias, y, read).clamp_(0, 1).mul_(weights @ heights) @ write


def quantile_moves(values: Tensor, members: Tensor, error: float = _SAMPLING_ERROR) -> Moves:
    """Return the shifts that take each class's quantiles of the (n, k) values to the common ones.

    A shift is shrunk by the share of it that sampling error could explain.
    """
    levels = (torch.arange(_LEVELS, device=values.device) + 0.5) / _LEVELS
    levels = levels.expand(values.shape[1], -1).contiguous()
    ordered, order = values.T.contiguous().sort(1)
    counts = members.sum(0) + 1e-6
    own = []
    for weights in (members / counts).T:
        positions = torch.searchsorted(weights[order].cumsum(1), levels)
        own.append(ordered.gather(1, positions.clamp_max(len(values) - 1)))
    quantiles = torch.stack(own)  # (c, k, levels)
    common = torch.tensordot(counts / counts.sum(), quantiles, 1)
    gaps = common - quantiles
    by_chance = error * (1 / counts - 1 / counts.sum())[:, None] * values.var(0)
    gaps *= (1 - by_chance / (gaps.square().mean(2) + 1e-12)).clamp_min(0)[:, :, None]
    lowest = quantiles[:, :, 0].amin(0)
    span = (quantiles[:, :, -1].amax(0) - lowest).clamp_min(0.1)
    knots = lowest[:, None] + span[:, None] * torch.linspace(0, 1, _KNOTS, device=values.device)
    return Moves(knots, _interpolate(knots.expand(len(gaps), -1, -1), quantiles, gaps))


def _interpolate(at: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """Do what `np.interp` does, along the last axis of a batch."""
    upper = torch.searchsorted(xs, at.contiguous()).clamp(1, xs.shape[-1] - 1)
    start = xs.gather(-1, upper - 1)
    share = ((at - start) / (xs.gather(-1, upper) - start + 1e-9)).clamp(0, 1)
    return torch.lerp(ys.gather(-1, upper - 1), ys.gather(-1, upper), share)
