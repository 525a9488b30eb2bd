"""The terms of the network's loss."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_SHARPNESS = 3.0
_DISTORTION = 0.3
_LOWEST_EXPONENT = -25.0
"""Exponentials are cut off here, as smaller ones lead to denormal floats, which are very slow."""


def rate_gap(z: Tensor, y: Tensor) -> Tensor:
    """Return how much cheaper the concept y is to code when rows that are near have like labels.

    With G the rows' RBF Gram matrix, M = I + G / distortion and K = y y^T, adding t K to M raises
    the rate log det M by t tr(K M^-1). If no label said anything of another, only K's diagonal
    would count. The gap is the log of their ratio, which is 0 when z and y are independent.
    """
    centred = z - z.mean(0)
    products = centred @ centred.T
    squares = products.diagonal()
    distances = (squares[:, None] + squares - 2 * products) / (2 * squares.mean() + 1e-12)
    gram = (-_SHARPNESS * distances).clamp_min(_LOWEST_EXPONENT).exp()
    inverse = torch.linalg.inv_ex(torch.eye(len(z), device=z.device) + gram / _DISTORTION).inverse
    unrelated = inverse.diagonal() @ y.square().sum(1)
    actual = (inverse @ y * y).sum()
    return ((unrelated + 1e-12) / (actual + 1e-12)).log()


def info_nce(z: Tensor, sets: Tensor, temperature: float) -> Tensor:
    """Return the cross-entropy with which each row picks its own set's rows, by cosine.

    z begins with one row of each of the (p,) `sets`, and then has a match of each.
    """
    unit = functional.normalize(z[: 2 * len(sets)])
    sets = sets.repeat(2)
    logits = (unit @ (unit.T / temperature)).fill_diagonal_(-1e4)
    wanted = (sets[:, None] == sets).fill_diagonal_(False).float()
    return functional.cross_entropy(logits, wanted / wanted.sum(1, keepdim=True))


def marginal_dependence(columns: Tensor, y: Tensor, generator: torch.Generator) -> Tensor:
    """Estimate the HSIC between the concept and each standardised column, by random features."""
    shape = (2, 1, columns.shape[1])
    frequency = 3 * torch.randn(shape, generator=generator, device=y.device)
    phase = 2 * math.pi * torch.rand(shape, generator=generator, device=y.device)
    features = torch.addcmul(phase, columns, frequency).cos()
    features = features - features.mean(1, keepdim=True)
    own = y.square().sum(1) @ features.square()
    return ((y.T @ features).square().sum() - own.sum()) / (2 * len(y) ** 2)
