"""The fold: lay the routes on top of each other, by their means and then their covariances."""

from __future__ import annotations

import torch
from torch import Tensor

from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Removal, Shift, Sphere, Transport
from kram_cli.linalg import gram, power, principal_axes

_SUBSPACE = 384
"""Covariances are matched along this many principal axes at most."""
_RANK = 512
"""Directions in a concept's maps, over all its routes, so size does not grow with the classes."""
_MOST_ROUTES = 32
_FEWEST_ROWS = 20
_SHRINKAGE = 0.3
_RIDGE = 0.01
_TELLING = 0.1
"""Lengths that explain this share of the concept go, though they also tell neighbours apart."""
_CHEAP = 16
"""Losing up to one direction in this many costs few neighbours."""


def match_means(z: Tensor, routes: Tensor) -> Shift:
    """Least squares of z on the (n, r) route weights, of all concepts at once."""
    overlap = gram(routes, routes)
    overlap.diagonal().add_(_RIDGE)
    return Shift(torch.linalg.solve(overlap, gram(routes, z)).float())


def match_covariances(problem: Problem, z: Tensor, routes: Tensor, first: int) -> Transport | None:
    """Optimal transport of each route's Gaussian to the routes' Wasserstein barycentre.

    `routes` is one concept's (n, r) weights and `first` is the index of its first route. Only the
    busiest routes get a map, and each map keeps the directions along which it moves rows most.
    """
    counts, busiest = routes.sum(0).topk(min(routes.shape[1], _MOST_ROUTES))
    busiest, counts = busiest[counts >= _FEWEST_ROWS], counts[counts >= _FEWEST_ROWS].double()
    if not len(busiest):
        return None
    axes = principal_axes(z, _SUBSPACE, problem.randn)
    y = z @ axes
    pooled = gram(y, y) / len(y)
    floor = 1e-3 * torch.eye(len(pooled), device=z.device)
    covariances = []
    for route in busiest:
        on = routes[:, route] > 1e-3
        covariances.append(_shrunk_covariance(y[on], routes[on, route], pooled) + floor)
    root = power(barycentre(covariances, counts / counts.sum()), 0.5)

    rank = min(len(root), _RANK // len(busiest))
    reads, writes = [], []
    for covariance in covariances:
        move = root @ power(root @ covariance @ root, -0.5) @ root
        move.diagonal().sub_(1)
        directions = torch.linalg.eigh(move @ covariance @ move)[1][:, -rank:]
        reads.append(axes @ (move @ directions).float())
        writes.append((axes @ directions.float()).T)
    owners = (busiest + first).repeat_interleave(rank)
    return Transport(torch.cat(reads, 1), torch.cat(writes), owners)


def _shrunk_covariance(rows: Tensor, weights: Tensor, pooled: Tensor) -> Tensor:
    """A route's covariance, moved toward the pooled one by the share of their gap that is noise."""
    count, width = float(weights.sum()), len(pooled)
    own = gram(rows * weights[:, None], rows) / count
    noise = (weights * rows.square().sum(1)).square().sum() / count**2
    share = float(2 * noise / ((own - pooled).square().sum() + 1e-12))
    # Keeping the maps to a low rank removes noise too, so only a thin route is shrunk further.
    return torch.lerp(own, pooled, max(min(share, _SHRINKAGE), width / (width + 4 * count)))


def share_in_lengths(z: Tensor, guesses: Tensor) -> float:
    """The share of the concepts' variance that the rows' lengths explain, beyond chance."""
    bands = guesses[torch.linalg.vector_norm(z, dim=1).argsort()].tensor_split(8)
    explained = sum(len(band) * band.mean(0).square().sum() for band in bands)
    return float(explained / (guesses.square().sum() + 1e-12)) - 16 / len(z)


def match_lengths(z: Tensor, guesses: Tensor) -> Sphere | None:
    """One length for all centred rows, if their lengths still give the concept away.

    In many dimensions a length shows a difference in spread far finer than the routes can match.
    """
    if share_in_lengths(z, guesses) < _TELLING:
        return None
    return Sphere(z.new_zeros(z.shape[1]), z.square().sum(1).mean().sqrt())


def barycentre(covariances: list[Tensor], shares: Tensor, steps: int = 1) -> Tensor:
    """S <- S^-1/2 (sum_i w_i (S^1/2 C_i S^1/2)^1/2)^2 S^-1/2, from the weighted mean."""
    pairs = list(zip(shares, covariances, strict=True))
    centre = torch.stack([share * c for share, c in pairs]).sum(0)
    for _ in range(steps):
        root = power(centre, 0.5)
        mixed = torch.stack([share * power(root @ c @ root, 0.5) for share, c in pairs]).sum(0)
        half = torch.linalg.solve(root, mixed)
        centre = half @ half.T
    return centre


def remove_linear(z: Tensor, labels: Tensor) -> Removal | None:
    """LEACE, for as many of the (n, m) labels' directions as are cheap or clearly needed.

    With hundreds of classes or a narrow input, all of LEACE would leave nothing of the rows.
    """
    (count, width), mean = z.shape, z.mean(0)
    centred = z - mean
    covariance = gram(centred, centred) / count
    covariance.diagonal().add_(_RIDGE)
    factor = torch.linalg.cholesky(covariance)
    scales, axes = torch.linalg.eigh(gram(labels, labels) / count)
    whitening = (axes / scales.clamp_min(1e-12).sqrt())[:, scales > 1e-5 * scales[-1]]
    cross = gram(centred, labels) @ whitening / count
    basis, correlations, _ = torch.linalg.svd(
        torch.linalg.solve_triangular(factor, cross, upper=False), full_matrices=False
    )
    by_chance = (width**0.5 + cross.shape[1] ** 0.5 + 2) / count**0.5
    needed = min(int((correlations > by_chance).sum()), width // 2)
    rank = len(correlations) if len(correlations) <= width // _CHEAP else needed
    if not rank:
        return None
    read = torch.linalg.solve_triangular(factor.T, basis[:, :rank], upper=True)
    return Removal(mean, read.float(), (factor @ basis[:, :rank]).T.float())


def balance(z: Tensor, routes: Tensor, labels: Tensor) -> Shift:
    """The least shift of the routes after which z is centred and uncorrelated with the labels.

    It does LEACE's job without losing rank. What the routes hardly predict is left alone.
    """
    mean = routes.mean(0)
    centred = routes - mean
    whitening = power(gram(centred, centred) / len(z) + 1e-4 * mean.diag().double() + 1e-9, -0.5)
    labels = labels / labels.std(0).clamp_min(1e-6)
    reach = whitening @ gram(centred, labels) / len(z)  # (r, m)
    overlap = reach.T @ reach
    overlap.diagonal().add_(_RIDGE)
    offsets = (whitening @ reach @ torch.linalg.solve(overlap, gram(labels, z) / len(z))).float()
    # Each router's weights sum to 1, so a constant can ride on all the routes.
    return Shift(offsets + (z.mean(0) - mean @ offsets) / mean.sum())
