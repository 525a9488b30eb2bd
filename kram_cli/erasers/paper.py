"""KRaM as published (Basu Roy Chowdhury et al., 2023): maximise R(Z|K) - lambda |R(Z) - R(X)|."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.erasers.kernels import Kernel, make_kernel
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.rate import Rate, block_rate, kernelized_rate, precision, rate
from kram_cli.erasers.rate_network import maximise, near_identity, onto_sphere, schedule_of
from kram_cli.erasers.stages import Affine, Removal, Stage
from kram_cli.erasers.training import Network, send

_MOST_BLOCKS = 16
"""With more classes than this, one dense determinant is quicker than one for each class."""


def fit(problem: Problem, *, layers: int, **settings: Any) -> list[Stage]:
    """f is a ReLU network as wide as its input, with rows put on a sphere."""
    network = near_identity(problem, layers)
    _train(problem, network, UnitRows.apply, **settings)
    return onto_sphere(network, problem.x.shape[1])


def fit_linear(problem: Problem, *, epsilon: float, **settings: Any) -> list[Stage]:
    """f is one matrix. Rows are normalised only to measure their rates, so the map is linear."""
    x = problem.x
    network = Network([(torch.eye(x.shape[1], device=x.device), x.new_zeros(x.shape[1]))])
    _train(problem, network, _off_centre, epsilon=epsilon, **settings)
    weight = network.layers[0][0].detach()
    weight = weight / (x @ weight).square().mean().sqrt()
    # An invertible matrix hides nothing from a probe that whitens. Directions that training shrank
    # to a small part of the distortion eps^2 carry next to no rate, so they are removed outright.
    stretch, scales, axes = torch.linalg.svd(weight)
    faint = ((x @ stretch * scales).var(0) < 0.1 * epsilon**2) & (scales < 0.5 * scales.median())
    zero = problem.zero  # which must stay where it is, for the map to be linear and not just affine
    return [Affine(weight, zero - zero @ weight), Removal.orthogonal(axes[faint].T, zero)]


class UnitRows(torch.autograd.Function):
    """Each row over its length, in a fifth of `normalize`'s time with its backward pass."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        lengths = torch.linalg.vector_norm(rows, dim=1, keepdim=True).clamp_min_(1e-12)
        unit = rows / lengths
        ctx.save_for_backward(unit, lengths)
        return unit

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        unit, lengths = ctx.saved_tensors
        along = torch.linalg.vecdot(unit, gradient)[:, None]
        return gradient.addcmul(unit, along, value=-1).div_(lengths)


def _off_centre(z: Tensor) -> Tensor:
    """Unit rows, half of whose squared length is one constant coordinate.

    A class's rate is the same if its rows change sign. About the origin, the objective is therefore
    blind to two classes with opposite means, which is the very thing a linear map can remove.
    """
    return functional.pad(UnitRows.apply(z - z.mean(0)), (0, 1), value=1) / 2**0.5


class Objective:
    """The paper's objective on a batch, with R(Z|K) averaged over the concepts."""

    def __init__(self, kernels: Sequence[Kernel], lambda_: float, epsilon: float) -> None:
        self.kernels, self.lambda_, self.epsilon = kernels, lambda_, epsilon
        self._classes = [_few_classes(kernel) for kernel in kernels]

    def __call__(self, z: Tensor, rows: Tensor, target: Tensor) -> Rate:
        """`rows` indexes the labels and is on the CPU; `target` is b."""
        c = precision(z, self.epsilon)
        whole = rate(z, c)
        pull = -self.lambda_ * (whole.bits - target).sign()
        bits, gradient = pull * (whole.bits - target), whole.gradient.mul_(pull)
        for kernel, classes in zip(self.kernels, self._classes, strict=True):
            if classes is None:
                part = kernelized_rate(z, kernel.matrix(send(rows, z.device)), c)
                gradient.add_(part.gradient, alpha=1 / len(self.kernels))
            else:
                codes, order = classes[rows].sort(stable=True)
                order = send(order, z.device)
                part = block_rate(z[order], codes.unique(return_counts=True)[1].tolist(), c)
                gradient.index_add_(0, order, part.gradient, alpha=1 / len(self.kernels))
            bits = bits + part.bits / len(self.kernels)
        return Rate(bits, gradient)


def _few_classes(kernel: Kernel) -> Tensor | None:
    """Each row's class, on the CPU, if K is made of a few blocks."""
    if kernel.name != "delta" or not kernel.categorical or not kernel.labelled.all():
        return None
    codes = kernel.points[:, 0].long().cpu()
    return codes if len(codes.unique()) <= _MOST_BLOCKS else None


def input_rate(x: Tensor, epsilon: float) -> Tensor:
    """b = R(X), on a batch that is normalised as Z is, so that the input's scale drops out."""
    return rate(x, precision(x, epsilon)).bits


def _train(
    problem: Problem,
    network: Network,
    normalise: Callable[[Tensor], Tensor],
    *,
    kernel: str,
    bandwidth: float | None,
    lambda_: float,
    epsilon: float,
    batch_size: int,
    lr: float,
    epochs: int | None,
) -> None:
    x, schedule = problem.x, schedule_of(problem, batch_size, epochs)
    problem.notes["network_trained"] = True
    kernels = [make_kernel(concept, kernel, bandwidth, x.device) for concept in problem.concepts]
    # R(X) hardly varies between batches of one size, so it is measured once and not at each step.
    sample = schedule.epoch()[:16]
    target = torch.stack([input_rate(normalise(x[rows]), epsilon) for rows in sample]).mean()
    objective = partial(Objective(kernels, lambda_, epsilon), target=target)
    maximise(objective, network, normalise, schedule, lr)
