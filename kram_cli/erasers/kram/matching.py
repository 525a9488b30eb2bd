"""Linear maps, found in closed form, that bring each row toward its matches."""

from collections.abc import Iterator

import torch
from torch import Tensor

from kram_cli.core.linalg import gram, power, principal_axes
from kram_cli.erasers.kram.context import Context
from kram_cli.erasers.kram.transport import AXES, class_maps
from kram_cli.erasers.stages import Removal, Stage

_RIDGE = 100  # in rows; 1,000 retrieves worse, by up to 0.07 of nDCG@10
_RANK = 1024  # of all the classes' maps together; twice as much gains 0.01
_FLOOR = 0.1  # of the mean, added to each variance so that whitening is bounded


def regress_on_matches(z: Tensor, context: Context) -> Iterator[Stage]:
    """Give each class a ridge regression from a row to the mean of its matches."""
    if not (matches := context.matches):
        return
    context.problem.progress("Matching", 0)
    rows = matches.rows.to(z.device)
    for classes in context.large_classes(rows):
        axes = principal_axes(z, AXES, context.problem.randn)
        y = (z @ axes)[rows]
        gaps = matches.others(y).sub_(y).mul_(matches.trust(y.shape[1]))
        penalty = _RIDGE * torch.eye(y.shape[1], device=z.device)
        moves, moments = [], []
        for weights in classes.assignments.T:
            on = weights > 1e-3
            weighted = y[on] * weights[on, None]
            moments.append(gram(weighted, y[on]) + penalty)
            moves.append(torch.linalg.solve(moments[-1], gram(weighted, gaps[on])))
        yield class_maps(axes, moves, moments, classes.owners, _RANK)


def weigh_directions(z: Tensor, context: Context) -> Iterator[Stage]:
    """Whiten what matches differ in, and scale each direction by how much of it they share.

    That is a Wiener filter. Of the maps with its distances, the symmetric one turns rows least.
    """
    if not (matches := context.matches):
        return
    axes = principal_axes(z, AXES, context.problem.randn)
    y, width = z @ axes, axes.shape[1]
    matched, trust = y[matches.rows.to(z.device)], matches.trust(width)
    identity = torch.eye(width, device=z.device)
    total = gram(y, y) / len(y) + 1e-6 * identity
    # E[y (y - other)^T] is the covariance within sets, whatever their sizes.
    within = gram(matched, matched - matches.others(matched)) / len(matched)
    level = within.diagonal().mean().clamp_min(1e-6)
    within = torch.lerp(total * level / total.diagonal().mean(), (within + within.T) / 2, trust)
    floor = level * (_FLOOR + width / len(matched))
    whitening = power(within + floor * identity, -0.5)
    ratios, directions = torch.linalg.eigh(whitening @ (total - within) @ whitening)
    scaled = whitening @ directions * (1 - 1 / (1 + ratios.clamp_min(1e-3)))
    weighing = power(scaled @ scaled.T, 0.5)
    weighing *= (total.trace() / (weighing @ total @ weighing).trace()).sqrt()
    yield Removal(z.new_zeros(z.shape[1]), axes @ (trust * (identity - weighing)).float(), axes.T)
