"""Steps that take away what a linear probe can read."""

from collections.abc import Iterator

import torch
from torch import Tensor

from kram_cli.core.linalg import RIDGE, gram, ridge
from kram_cli.erasers.kram.context import Context
from kram_cli.erasers.stages import Removal, Shift, Stage

_CHEAP = 16
"""Losing up to one direction in this many costs few neighbours."""


def remove_linear(z: Tensor, context: Context) -> Iterator[Stage]:
    """Remove the directions of the classes and ranks, and then those of a number's curves."""
    yield from _leace(z, context.labels, z.shape[1] // _CHEAP)
    if curves := [each.values[:, each.plain :] for each in context.targets if each.codes is None]:
        yield from _leace(z, torch.cat(curves, 1), 0)


def _leace(z: Tensor, labels: Tensor, affordable: int) -> Iterator[Stage]:
    """Remove all of the labels' directions if they are few, or else those that are clearly needed.

    With hundreds of classes or a narrow input, all of LEACE would leave nothing of the rows.
    """
    count, width = z.shape
    mean = z.mean(0)
    centred = z - mean
    covariance = gram(centred, centred) / count
    covariance.diagonal().add_(RIDGE)
    factor = torch.linalg.cholesky(covariance)
    scales, axes = torch.linalg.eigh(gram(labels, labels) / count)
    whitening = (axes / scales.clamp_min(1e-12).sqrt())[:, scales > 1e-3 * scales[-1]]
    cross = gram(centred, labels) @ whitening / count
    whitened_cross = torch.linalg.solve_triangular(factor, cross, upper=False)
    basis, correlations, _ = torch.linalg.svd(whitened_cross, full_matrices=False)
    rank = len(correlations)
    if rank > affordable:
        by_chance = (width**0.5 + cross.shape[1] ** 0.5 + 2) / count**0.5
        rank = min(int((correlations > by_chance).sum()), width // 2)
    if rank:
        read = torch.linalg.solve_triangular(factor.T, basis[:, :rank], upper=True)
        yield Removal(mean, read.float(), (factor @ basis[:, :rank]).T.float())


def centre_classes(z: Tensor, context: Context) -> Iterator[Stage]:
    """Subtract each predicted class's mean, if the classes are too many for LEACE."""
    if context.labels.shape[1] > z.shape[1] // 2:
        yield match_means(z, context.assignments)


def match_means(z: Tensor, assignments: Tensor) -> Shift:
    """Return the least-squares fit of z to the (n, r) assignments, of all concepts at once."""
    return Shift(ridge(assignments, z))
