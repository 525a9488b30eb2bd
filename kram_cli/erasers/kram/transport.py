"""Optimal transport: give every predicted class one mean and one covariance."""

from collections.abc import Iterator

import torch
from torch import Tensor

from kram_cli.core.linalg import gram, power, principal_axes
from kram_cli.erasers.kram.context import Classes, Context
from kram_cli.erasers.stages import Sphere, Stage, Transport

AXES = 384  # maps act on this many principal axes at most, as their cost is cubic
_RANK = 512  # of all the classes' maps together, so that size does not grow with the classes
_LEAKY_LENGTHS = 0.1  # lengths that explain less of the concept stay, since neighbours need them


def match_covariances(z: Tensor, context: Context) -> Iterator[Stage]:
    context.problem.progress("Matching the classes' covariances", 0)
    for classes in context.large_classes():
        yield to_barycentre(z, principal_axes(z, AXES, context.problem.randn), classes)


def to_barycentre(z: Tensor, axes: Tensor, classes: Classes) -> Transport:
    """Return the optimal transport of each class's Gaussian to their Wasserstein barycentre."""
    y = z @ axes
    pooled = gram(y, y) / len(y)
    identity = torch.eye(len(pooled), device=z.device)
    covariances = [_shrunk(y, weights, pooled) + 1e-3 * identity for weights in classes.members.T]
    counts = classes.members.sum(0).double()
    root = power(barycentre(covariances, counts / counts.sum()), 0.5)
    moves = [root @ power(root @ own @ root, -0.5) @ root - identity for own in covariances]
    return class_maps(axes, moves, covariances, classes.owners, _RANK)


def class_maps(
    axes: Tensor, moves: list[Tensor], covariances: list[Tensor], owners: Tensor, total_rank: int
) -> Transport:
    """y + y move for each class, with y = z axes, in the directions where it moves rows most."""
    rank, reads, writes = min(axes.shape[1], total_rank // len(moves)), [], []
    for move, covariance in zip(moves, covariances, strict=True):
        directions = torch.linalg.eigh(move.T @ covariance @ move)[1][:, -rank:]
        reads.append(axes @ (move @ directions).float())
        writes.append((axes @ directions.float()).T)
    return Transport(torch.cat(reads, 1), torch.cat(writes), owners.repeat_interleave(rank))


def _shrunk(rows: Tensor, weights: Tensor, pooled: Tensor) -> Tensor:
    """Return a class's covariance, moved toward the pooled one as far as their gap is chance.

    To transport a gap that is only sampling error would write the class into new rows.
    """
    count = float(weights.sum())
    inside = weights > 1e-3
    own = gram(rows[inside] * weights[inside, None], rows[inside]) / count
    by_chance = ((weights / count - 1 / len(rows)) * rows.square().sum(1)).square().sum()
    share = float(by_chance / ((own - pooled).square().sum() + 1e-12))
    width = len(pooled)
    return torch.lerp(own, pooled, max(min(share, 1) ** 2, width / (width + 4 * count)))


def share_in_lengths(z: Tensor, predictions: Tensor) -> float:
    """The share of the concepts' variance that the rows' lengths explain, beyond chance."""
    bands = predictions[torch.linalg.vector_norm(z, dim=1).argsort()].tensor_split(8)
    explained = sum(len(band) * band.mean(0).square().sum() for band in bands)
    return float(explained / (predictions.square().sum() + 1e-12)) - 16 / len(z)


def equalise_lengths(z: Tensor, context: Context) -> Iterator[Stage]:
    """One length for all centred rows, if their lengths still give the concept away.

    In many dimensions a length shows a difference in scale far finer than transport can match.
    """
    if context.sphere:
        return
    # Where lengths are what holds the concept, fresh rows show far more of it than these do.
    holding = share_in_lengths(context.problem.x, context.predictions) > 0.5
    if holding or share_in_lengths(z, context.predictions) >= _LEAKY_LENGTHS:
        yield Sphere(z.new_zeros(z.shape[1]), z.square().sum(1).mean().sqrt())


def barycentre(covariances: list[Tensor], shares: Tensor) -> Tensor:
    """One step of S <- S^-1/2 (sum_i w_i (S^1/2 C_i S^1/2)^1/2)^2 S^-1/2, from the mean."""
    pairs = list(zip(shares, covariances, strict=True))
    root = power(torch.stack([share * c for share, c in pairs]).sum(0), 0.5)
    mixed = torch.stack([share * power(root @ c @ root, 0.5) for share, c in pairs]).sum(0)
    half = torch.linalg.solve(root, mixed)
    return half @ half.T
