"""The network's loss terms. Two have closed-form gradients: autograd takes 2.2x as long."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.core.linalg import squared_distances
from kram_cli.erasers.rate import bits_and_inverse

_SHARPNESS = 3.0
_DISTORTION = 0.3
_TEMPERATURE = 0.35
_LOWEST_EXPONENT = -25.0
"""Exponentials are cut off here: smaller ones lead to denormal floats, which are very slow."""


def relative_distances(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The rows centred and scaled so that squared distances average 1, and those distances."""
    centred = rows - rows.mean(0)
    unit = centred * (2 * centred.square().sum(1).mean() + 1e-12).rsqrt()
    return unit, squared_distances(unit.detach(), unit.detach())


def rate_gap(distances: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """How much cheaper the concept is to code when rows that are near also have like labels.

    With G the rows' RBF Gram matrix, M = I + G / distortion and K = y y^T, adding t K to M raises
    the rate log det M by t tr(K M^-1). If no label said anything of another, only K's diagonal
    would count. The gap is the log of their ratio: 0 when rows and concept are independent.

    Returns the gap and its (n, n) gradient with respect to the squared `distances`.
    """
    gram = (distances * -_SHARPNESS).clamp_min_(_LOWEST_EXPONENT).exp_().div_(_DISTORTION)
    _, inverse = bits_and_inverse(gram)
    inverse = functional.hardshrink(inverse, 1e-12)
    weights, own = inverse @ y, y.square().sum(1)
    unrelated, actual = inverse.diagonal() @ own + 1e-12, (weights * y).sum() + 1e-12
    gradient = ((inverse * (own / unrelated)) @ inverse).addmm_(weights, weights.T / -actual)
    return (unrelated / actual).log(), gradient.mul_(gram).mul_(_SHARPNESS)


def neighbour_gradient(before: Tensor, after: Tensor, scale: Tensor) -> Tensor:
    """The (n, n) gradient, with respect to `after`, of the cross-entropy between who is near whom.

    Each row has a distribution over the batch: a softmax of squared distances, at a
    temperature set by the gaps between its own nearest rows. `after` is multiplied by `scale`.
    """
    nearest = before.topk(min(17, len(before)), largest=False).values
    factor = -1 / (
        _TEMPERATURE * (nearest[:, -1:] - nearest[:, min(2, len(before) - 1), None]) + 1e-4
    )
    wanted, found = _softmax(before * factor), _softmax(after * (factor * scale))
    return found.sub_(wanted).mul_(factor * scale / len(before))


def _softmax(logits: Tensor) -> Tensor:
    logits = logits.fill_diagonal_(-math.inf)
    logits.sub_(logits.amax(1, keepdim=True)).clamp_min_(_LOWEST_EXPONENT).exp_()
    return logits.div_(logits.sum(1, keepdim=True))


def pull_back(gradient: Tensor, rows: Tensor) -> Tensor:
    """The gradient with respect to `rows`, from that with respect to their squared distances."""
    both = gradient + gradient.T
    return torch.addmm(rows * both.sum(1, keepdim=True), both, rows, beta=2, alpha=-2)


def info_nce(z: Tensor, sets: Tensor, temperature: float) -> Tensor:
    """The cross-entropy with which each row picks its own set's rows from the others, by cosine.

    z begins with one row of each of the (p,) `sets`, and then a match of each.
    """
    unit, sets = functional.normalize(z[: 2 * len(sets)]), sets.repeat(2)
    logits = (unit @ (unit.T / temperature)).fill_diagonal_(-1e4)
    wanted = (sets[:, None] == sets).fill_diagonal_(False).float()
    return functional.cross_entropy(logits, wanted / wanted.sum(1, keepdim=True))


def marginal_dependence(columns: Tensor, y: Tensor, generator: torch.Generator) -> Tensor:
    """HSIC between the concept and each standardised coordinate alone, by random features."""
    shape = (2, 1, columns.shape[1])
    frequency = 3 * torch.randn(shape, generator=generator, device=y.device)
    phase = 2 * math.pi * torch.rand(shape, generator=generator, device=y.device)
    features = torch.addcmul(phase, columns, frequency).cos()
    features = features - features.mean(1, keepdim=True)
    own = y.square().sum(1) @ features.square()
    return ((y.T @ features).square().sum() - own.sum()) / (2 * len(y) ** 2)
