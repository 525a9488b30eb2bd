"""Optimal transport: lay the routes on top of each other, by their means and covariances."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from kram_cli.erasers.kram.context import Context
from kram_cli.erasers.kram.settings import DEFAULTS, Settings
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Shift, Sphere, Stage, Transport
from kram_cli.linalg import gram, power, principal_axes, ridge

_MOST_ROUTES = 32
_FEWEST_ROWS = 20


def move_means(z: Tensor, context: Context) -> Iterator[Stage]:
    context.problem.progress("Transporting", 0)
    yield match_means(z, context.routes)


def move_covariances(z: Tensor, context: Context) -> Iterator[Stage]:
    first = 0
    for routes in context.routes.split([len(p.router.second_bias) for p in context.predictors], 1):
        if stage := match_covariances(context.problem, z, routes, first, context.settings):
            yield stage
        first += routes.shape[1]


def match_means(z: Tensor, routes: Tensor) -> Shift:
    """Least squares of z on the (n, r) route weights, of all concepts at once."""
    return Shift(ridge(routes, z))


def match_covariances(
    problem: Problem, z: Tensor, routes: Tensor, first: int, settings: Settings = DEFAULTS
) -> Transport | None:
    """Optimal transport of each route's Gaussian to the routes' Wasserstein barycentre.

    `routes` is one concept's (n, r) weights and `first` is the index of its first route. Only the
    busiest routes get a map, and each map keeps the directions along which it moves rows most.
    """
    counts, busiest = routes.sum(0).topk(min(routes.shape[1], _MOST_ROUTES))
    busiest, counts = busiest[counts >= _FEWEST_ROWS], counts[counts >= _FEWEST_ROWS].double()
    if not len(busiest):
        return None
    axes = principal_axes(z, settings.transport_axes, problem.randn)
    y = z @ axes
    pooled = gram(y, y) / len(y)
    floor = 1e-3 * torch.eye(len(pooled), device=z.device)
    covariances = []
    for route in busiest:
        on = routes[:, route] > 1e-3
        covariances.append(_shrunk(y[on], routes[on, route], pooled, settings.shrinkage) + floor)
    root = power(barycentre(covariances, counts / counts.sum()), 0.5)

    rank = min(len(root), settings.transport_rank // len(busiest))
    reads, writes = [], []
    for covariance in covariances:
        move = root @ power(root @ covariance @ root, -0.5) @ root
        move.diagonal().sub_(1)
        directions = torch.linalg.eigh(move @ covariance @ move)[1][:, -rank:]
        reads.append(axes @ (move @ directions).float())
        writes.append((axes @ directions.float()).T)
    owners = (busiest + first).repeat_interleave(rank)
    return Transport(torch.cat(reads, 1), torch.cat(writes), owners)


def _shrunk(rows: Tensor, weights: Tensor, pooled: Tensor, most: float) -> Tensor:
    """A route's covariance, moved toward the pooled one by the share of their gap that is noise."""
    count, width = float(weights.sum()), len(pooled)
    own = gram(rows * weights[:, None], rows) / count
    noise = (weights * rows.square().sum(1)).square().sum() / count**2
    share = float(2 * noise / ((own - pooled).square().sum() + 1e-12))
    # Keeping the maps to a low rank removes noise too, so only a thin route is shrunk further.
    return torch.lerp(own, pooled, max(min(share, most), width / (width + 4 * count)))


def share_in_lengths(z: Tensor, guesses: Tensor) -> float:
    """The share of the concepts' variance that the rows' lengths explain, beyond chance."""
    bands = guesses[torch.linalg.vector_norm(z, dim=1).argsort()].tensor_split(8)
    explained = sum(len(band) * band.mean(0).square().sum() for band in bands)
    return float(explained / (guesses.square().sum() + 1e-12)) - 16 / len(z)


def equalise_lengths(z: Tensor, context: Context) -> Iterator[Stage]:
    """One length for all centred rows, if their lengths still give the concept away.

    In many dimensions a length shows a difference in spread far finer than the routes can match.
    """
    if (
        not context.sphere
        and share_in_lengths(z, context.guesses) >= context.settings.telling_lengths
    ):
        yield Sphere(z.new_zeros(z.shape[1]), z.square().sum(1).mean().sqrt())


def barycentre(covariances: list[Tensor], shares: Tensor) -> Tensor:
    """One step of S <- S^-1/2 (sum_i w_i (S^1/2 C_i S^1/2)^1/2)^2 S^-1/2, from the mean."""
    pairs = list(zip(shares, covariances, strict=True))
    root = power(torch.stack([share * c for share, c in pairs]).sum(0), 0.5)
    mixed = torch.stack([share * power(root @ c @ root, 0.5) for share, c in pairs]).sum(0)
    half = torch.linalg.solve(root, mixed)
    return half @ half.T
