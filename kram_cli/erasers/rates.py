"""Coding rates in bits, and the network that KRaM as published and FaRM train to maximise them.

Z is (n, d), c = d / (n eps^2), and * is the elementwise product. The gradients are in closed form,
since autograd takes twice as long. A failed factorisation shows as a rate that is not finite.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Sphere, Stage
from kram_cli.erasers.training import AdamW, Network, Schedule, send

_EPOCHS = 25
_STEPS = (400, 1500)  # the fewest and the most, where no number of epochs is given
_NOMINAL_WIDTH = 100  # Adam moves a row by lr times its width, so lr is scaled to this one.


class Rate(NamedTuple):
    bits: Tensor  # ()
    gradient: Tensor  # (n, d) of the bits with respect to Z

    def plus(self, other: "Rate", weight: float) -> "Rate":
        return Rate(self.bits + weight * other.bits, self.gradient + weight * other.gradient)


def precision(z: Tensor, epsilon: float) -> float:
    """Return c = d / (n eps^2)."""
    return z.shape[1] / (len(z) * epsilon**2)


def rate(z: Tensor, c: float) -> Rate:
    """Return R(Z) = 1/2 log2 det(I + c Z Z^T), by the smaller of the n x n and d x d forms."""
    tall = len(z) > z.shape[1]
    bits, inverse = bits_and_inverse(c * (z.T @ z if tall else z @ z.T))
    inverse.mul_(c / math.log(2))
    return Rate(bits, z @ inverse if tall else inverse @ z)


def kernelized_rate(z: Tensor, kernel: Tensor, c: float) -> Rate:
    """Return R(Z|K) = 1/2 log2 det(I + c (Z Z^T) * K), whose gradient is c (M^-1 * K) Z / ln 2."""
    bits, inverse = bits_and_inverse(c * (z @ z.T) * kernel)
    return Rate(bits, inverse.mul_(kernel).mul_(c / math.log(2)) @ z)


def per_class_rate(z: Tensor, codes: Tensor, epsilon: float) -> Rate:
    """Return the sum over classes of n_c / n R(Z_c). `codes` is on the CPU, and -1 is no class."""
    bits = z.new_zeros(())
    gradient = torch.zeros_like(z)
    for code in codes[codes >= 0].unique():
        rows = send((codes == code).nonzero()[:, 0], z.device)
        share = len(rows) / len(z)
        part = rate(z[rows], precision(z[rows], epsilon))
        bits += share * part.bits
        gradient.index_add_(0, rows, part.gradient, alpha=share)
    return Rate(bits, gradient)


def bits_and_inverse(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Return 1/2 log2 det(I + gram) and (I + gram)^-1, from one Cholesky factor."""
    identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    factor, failed = torch.linalg.cholesky_ex(gram + identity)
    root = torch.linalg.solve_triangular(factor, identity, upper=False)
    root.masked_fill_(failed > 0, math.nan)
    return -root.diagonal().log2().sum(), root.T @ root


def near_identity(problem: Problem, layers: int, offset: float = 1) -> Network:
    """Return a network of rotations that undo each other, which keeps the rows' neighbours.

    Each ReLU is off where its input is more than `offset` below its mean.
    """
    width = problem.x.shape[1]
    identity = torch.eye(width, device=problem.x.device)
    turns = [torch.linalg.qr(problem.randn(width, width)).Q for _ in range(layers - 1)]
    weights = [(a.T @ b).contiguous() for a, b in pairwise([identity, *turns, identity])]
    offsets = pairwise([0, *[offset] * (layers - 1), 0])
    pairs = zip(weights, offsets, strict=True)
    return Network((weight, after - before * weight.sum(0)) for weight, (before, after) in pairs)


def schedule_of(problem: Problem, batch_size: int, epochs: int | None) -> Schedule:
    rows = problem.labelled_rows()
    steps = min(max(_EPOCHS * len(rows) // batch_size, _STEPS[0]), _STEPS[1])
    return Schedule.of(problem, rows, batch_size, epochs, steps)


def maximise(
    objective: Callable[[Tensor, Tensor], Rate],
    network: Network,
    normalise: Callable[[Tensor], Tensor],
    schedule: Schedule,
    lr: float,
) -> None:
    """Train with Adam. `objective` takes a normalised batch and its rows' indexes, on the CPU."""
    x = schedule.problem.x
    optimiser = AdamW(network.parameters())
    lr *= _NOMINAL_WIDTH / max(x.shape[1], _NOMINAL_WIDTH // 4)
    for rows, left in schedule.run("Maximising the rate", optimiser):
        z = normalise(network(x[send(rows, x.device)]))
        optimiser.descend(-(z * objective(z.detach(), rows).gradient).sum(), lr * min(1, 3 * left))


def onto_sphere(network: Network, width: int) -> list[Stage]:
    return [*network.stages(), Sphere(torch.zeros(width), torch.tensor(math.sqrt(width)))]
