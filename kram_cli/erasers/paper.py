"""KRaM as published (Basu Roy Chowdhury et al., 2023), and FaRM, which came before it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.core.errors import KramError
from kram_cli.erasers import rates
from kram_cli.erasers.binning import as_classes
from kram_cli.erasers.kernels import Kernel, make_kernel
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.rates import Rate
from kram_cli.erasers.stages import Affine, Removal, Stage
from kram_cli.erasers.training import Network, Schedule, send

_ADAM_LR = 3e-3
_SGD_LR = 1e-3


@dataclass(frozen=True)
class _Settings:
    kernel: str
    bandwidth: float | None
    lambda_: float
    epsilon: float
    batch_size: int
    epochs: int | None
    lr: float | None


def fit(problem: Problem, *, layers: int, strength: float, **given: Any) -> list[Stage]:
    """Train a ReLU network as wide as its input, and put its rows on a sphere.

    Strength 1 is the published training. Below it the network starts near the identity, which
    keeps more neighbours, and a higher strength turns more of its ReLUs off at the start.
    """
    if strength > 1:
        raise KramError("The --strength of kram-paper is at most 1, the published training.")
    settings = _Settings(**given)
    if strength == 1:
        network = _train_as_published(problem, layers, settings)
    else:
        network = rates.near_identity(problem, layers, offset=1.5 - strength)
        _train_with_adam(problem, network, functional.normalize, settings)
    return rates.onto_sphere(network, problem.x.shape[1])


def fit_linear(problem: Problem, **given: Any) -> list[Stage]:
    """Train one matrix. Rows are normalised only to measure their rates, so the map is linear."""
    settings = _Settings(**given)
    x = problem.x
    network = Network([(torch.eye(x.shape[1], device=x.device), x.new_zeros(x.shape[1]))])
    _train_with_adam(problem, network, _off_centre, settings)
    weight = network.layers[0][0].detach()
    weight = weight / (x @ weight).square().mean().sqrt()
    # An invertible matrix hides nothing from a probe that whitens. Directions that training shrank
    # to a small part of the distortion eps^2 carry next to no rate, so they are removed outright.
    stretch, scales, axes = torch.linalg.svd(weight)
    variances = (x @ stretch * scales).var(0)
    faint = (variances < 0.1 * settings.epsilon**2) & (scales < 0.5 * scales.median())
    zero = problem.zero  # The input's origin must stay where it is, or the map is only affine.
    return [Affine(weight, zero - zero @ weight), Removal.orthogonal(axes[faint].T, zero)]


def fit_farm(
    problem: Problem,
    *,
    bins: int,
    epsilon: float,
    epochs: int | None,
    batch_size: int,
    layers: int,
    lr: float,
) -> list[Stage]:
    """FaRM (Basu Roy Chowdhury and Chaturvedi, 2022) maximises R(Z) plus each class's rate."""
    labels = [torch.from_numpy(codes) for codes in as_classes(problem, bins)]

    def goal(z: Tensor, rows: Tensor) -> Rate:
        total = rates.rate(z, rates.precision(z, epsilon))
        for codes in labels:
            total = total.plus(rates.per_class_rate(z, codes[rows], epsilon), 1 / len(labels))
        return total

    network = rates.near_identity(problem, layers)
    rates.maximise(
        goal, network, functional.normalize, rates.schedule_of(problem, batch_size, epochs), lr
    )
    return rates.onto_sphere(network, problem.x.shape[1])


def objective(
    z: Tensor, rows: Tensor, kernels: Sequence[Kernel], lambda_: float, epsilon: float, b: Tensor
) -> Rate:
    """Return R(Z|K) - lambda |R(Z) - b|, averaged over the concepts. `rows` indexes the labels."""
    c = rates.precision(z, epsilon)
    whole = rates.rate(z, c)
    weight = -lambda_ * (whole.bits - b).sign()
    total = Rate(weight * (whole.bits - b), weight * whole.gradient)
    for kernel in kernels:
        part = rates.kernelized_rate(z, kernel.matrix(send(rows, z.device)), c)
        total = total.plus(part, 1 / len(kernels))
    return total


def _objective_of(
    schedule: Schedule, normalise: Callable[[Tensor], Tensor], settings: _Settings
) -> Callable[[Tensor, Tensor], Rate]:
    """Bind the objective to the labels, and to b: the rate of a batch of normalised input rows."""
    x = schedule.problem.x
    concepts = schedule.problem.concepts
    kernels = [make_kernel(c, settings.kernel, settings.bandwidth, x.device) for c in concepts]
    batches = [normalise(x[rows]) for rows in schedule.epoch()[:16]]
    c = rates.precision(batches[0], settings.epsilon)
    b = torch.stack([rates.rate(batch, c).bits for batch in batches]).mean()
    return lambda z, rows: objective(z, rows, kernels, settings.lambda_, settings.epsilon, b)


def _train_with_adam(
    problem: Problem, network: Network, normalise: Callable[[Tensor], Tensor], settings: _Settings
) -> None:
    schedule = rates.schedule_of(problem, settings.batch_size, settings.epochs)
    goal = _objective_of(schedule, normalise, settings)
    rates.maximise(goal, network, normalise, schedule, settings.lr or _ADAM_LR)


def _train_as_published(problem: Problem, layers: int, settings: _Settings) -> Network:
    """Train as the authors' program does: a random start, a layer norm on Z, and SGD on nats.

    As there, the network and b take X at its own scale, here kept between rows of length 1 and
    coordinates of variance 1. Taking b from layer-normalised rows would keep half the neighbours.
    """
    x = problem.x
    width = x.shape[1]
    scale = min(max(problem.scale, 1 / math.sqrt(width)), 1)

    def uniform(*shape: int) -> Tensor:
        """Draw weights as torch.nn.Linear does."""
        draws = torch.rand(shape, generator=problem.generator).to(x.device)
        return (2 * draws - 1) / math.sqrt(width)

    network = Network((uniform(width, width), uniform(width)) for _ in range(layers))
    lr = settings.lr or _SGD_LR
    optimiser = torch.optim.SGD(network.parameters(), lr, momentum=0.9, weight_decay=5e-4)
    schedule = rates.schedule_of(problem, settings.batch_size, settings.epochs)
    goal = _objective_of(schedule, lambda rows: scale * rows, settings)
    for rows, _ in schedule.run("Maximising the rate"):
        z = functional.layer_norm(network(scale * x[send(rows, x.device)]), [width])
        # Rows of this length are beyond what a float32 Cholesky factor can hold when they are wide.
        gradient = goal(z.detach().double(), rows).gradient.float()
        optimiser.zero_grad()
        z.backward(-math.log(2) * gradient)
        optimiser.step()
    with torch.no_grad():  # The input's scale and the layer norm's centring go into the weights.
        network.layers[0][0].mul_(scale)
        for tensor in network.layers[-1]:
            tensor -= tensor.mean(-1, keepdim=True)
    return network


def _off_centre(z: Tensor) -> Tensor:
    """Return unit rows, half of whose squared length is one constant coordinate.

    A class's rate is the same if its rows change sign. About the origin, the objective is therefore
    blind to two classes with opposite means, which is the very thing a linear map can remove.
    """
    return functional.pad(functional.normalize(z - z.mean(0)), (0, 1), value=1) / math.sqrt(2)
