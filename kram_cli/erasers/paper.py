"""KRaM as published (Basu Roy Chowdhury et al., 2023): maximise R(Z|K) - lambda |R(Z) - R(X)|."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.erasers.kernels import Kernel, make_kernel
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.rate import Rate, kernelized_rate, precision, rate
from kram_cli.erasers.rate_network import maximise, near_identity, onto_sphere, schedule_of
from kram_cli.erasers.stages import Affine, Removal, Stage
from kram_cli.erasers.training import Network, send


def fit(problem: Problem, *, layers: int, strength: float, **settings: Any) -> list[Stage]:
    """f is a ReLU network as wide as its input, with rows put on a sphere.

    Only a ReLU that is off for some rows can destroy anything, so strength turns more of them off
    at the start. A few far-out rows can make up the RMS scale, so the top goes by a typical row.
    """
    typical = min(float(problem.x.square().mean(1).median().sqrt()), 1)
    network = near_identity(
        problem, layers, np.interp(strength, [0, 0.5, 1], [1.5, 1, typical / 2])
    )
    _train(problem, network, functional.normalize, **settings)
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


def _off_centre(z: Tensor) -> Tensor:
    """Unit rows, half of whose squared length is one constant coordinate.

    A class's rate is the same if its rows change sign. About the origin, the objective is therefore
    blind to two classes with opposite means, which is the very thing a linear map can remove.
    """
    return functional.pad(functional.normalize(z - z.mean(0)), (0, 1), value=1) / 2**0.5


def objective(
    z: Tensor, rows: Tensor, kernels: Sequence[Kernel], lambda_: float, epsilon: float, b: Tensor
) -> Rate:
    """The paper's, with R(Z|K) averaged over the concepts. `rows` indexes the batch's labels."""
    c = precision(z, epsilon)
    whole = rate(z, c)
    weight = -lambda_ * (whole.bits - b).sign()
    bits, gradient = weight * (whole.bits - b), weight * whole.gradient
    for kernel in kernels:
        part = kernelized_rate(z, kernel.matrix(send(rows, z.device)), c)
        bits, gradient = bits + part.bits / len(kernels), gradient + part.gradient / len(kernels)
    return Rate(bits, gradient)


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
    # It is normalised as Z is, so that the input's scale drops out.
    sample = [normalise(x[rows]) for rows in schedule.epoch()[:16]]
    b = torch.stack([rate(batch, precision(batch, epsilon)).bits for batch in sample]).mean()
    goal = partial(objective, kernels=kernels, lambda_=lambda_, epsilon=epsilon, b=b)
    maximise(goal, network, normalise, schedule, lr)
