"""Steps that take away what a linear probe can read."""

from collections.abc import Iterator

import torch
from torch import Tensor

from kram_cli.core.linalg import RIDGE, gram, power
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


def match_means(z: Tensor, context: Context) -> Iterator[Stage]:
    """Shift the predicted classes, so that no linear trace of the labels is left.

    It removes what `remove_linear` could not afford to, and what the transport has put back.
    """
    yield least_shift(z, context.assignments, context.labels)


def least_shift(z: Tensor, assignments: Tensor, labels: Tensor) -> Shift:
    """Return the least shift of the classes that centres z and decorrelates it from the labels.

    It does LEACE's job without losing rank. What the assignments hardly predict is left alone.
    """
    mean = assignments.mean(0)
    centred = assignments - mean
    whitening = power(gram(centred, centred) / len(z) + 1e-4 * mean.diag().double() + 1e-9, -0.5)
    labels = labels / labels.std(0).clamp_min(1e-6)
    loadings = whitening @ gram(centred, labels) / len(z)  # (r, m)
    overlap = loadings.T @ loadings
    overlap.diagonal().add_(RIDGE)
    offsets = (whitening @ loadings @ torch.linalg.solve(overlap, gram(labels, z) / len(z))).float()
    # A row's assignments sum to 1, so adding this to every class adds it to every row.
    return Shift(offsets + (z.mean(0) - mean @ offsets) / mean.sum())
