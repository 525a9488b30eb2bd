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
    for first, routes in context.routes_by_concept():
        if stage := match_covariances(context.problem, z, routes, first, context.settings):
            yield stage


def match_means(z: Tensor, routes: Tensor) -> Shift:
    """Least squares of z on the (n, r) route weights, of all concepts at once."""
    return Shift(ridge(routes, z))


def match_covariances(
    problem: Problem, z: Tensor, routes: Tensor, first: int, settings: Settings = DEFAULTS
) -> Transport | None:
    """Optimal transport of each route's Gaussian to the routes' Wasserstein barycentre.

    `routes` is one concept's (n, r) weights and `first` is the index of its first route.
    """
    if not len(busy := busy_routes(routes)):
        return None
    axes = principal_axes(z, settings.axes, problem.randn)
    y = z @ axes
    pooled = gram(y, y) / len(y)
    identity = torch.eye(len(pooled), device=z.device)
    covariances = []
    for route in busy:
        on = routes[:, route] > 1e-3
        covariances.append(
            _shrunk(y[on], routes[on, route], pooled, settings.shrinkage) + 1e-3 * identity
        )
    counts = routes.sum(0)[busy].double()
    root = power(barycentre(covariances, counts / counts.sum()), 0.5)
    moves = [root @ power(root @ own @ root, -0.5) @ root - identity for own in covariances]
    return route_maps(axes, moves, covariances, busy + first, settings.transport_rank)


def busy_routes(routes: Tensor) -> Tensor:
    """The indexes of the routes with enough rows for a map of their own."""
    counts, busiest = routes.sum(0).topk(min(routes.shape[1], _MOST_ROUTES))
    return busiest[counts >= _FEWEST_ROWS]


def route_maps(
    axes: Tensor, moves: list[Tensor], covariances: list[Tensor], owners: Tensor, total_rank: int
) -> Transport:
    """y + y move for each route, with y = z axes, in the directions where it moves rows most."""
    rank, reads, writes = min(axes.shape[1], total_rank // len(moves)), [], []
    for move, covariance in zip(moves, covariances, strict=True):
        directions = torch.linalg.eigh(move.T @ covariance @ move)[1][:, -rank:]
        reads.append(axes @ (move @ directions).float())
        writes.append((axes @ directions.float()).T)
    return Transport(torch.cat(reads, 1), torch.cat(writes), owners.repeat_interleave(rank))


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
    if context.sphere:
        return
    # Where lengths are what holds the concept, fresh rows show far more of it than these do.
    holding = share_in_lengths(context.problem.x, context.guesses) > 0.5
    if holding or share_in_lengths(z, context.guesses) >= context.settings.telling_lengths:
        yield Sphere(z.new_zeros(z.shape[1]), z.square().sum(1).mean().sqrt())


def barycentre(covariances: list[Tensor], shares: Tensor) -> Tensor:
    """One step of S <- S^-1/2 (sum_i w_i (S^1/2 C_i S^1/2)^1/2)^2 S^-1/2, from the mean."""
    pairs = list(zip(shares, covariances, strict=True))
    root = power(torch.stack([share * c for share, c in pairs]).sum(0), 0.5)
    mixed = torch.stack([share * power(root @ c @ root, 0.5) for share, c in pairs]).sum(0)
    half = torch.linalg.solve(root, mixed)
    return half @ half.T
