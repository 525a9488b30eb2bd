"""KRaM as published (Basu Roy Chowdhury et al., 2023), and FaRM, which came before it.

Both maximise coding rates, in bits. Z is (n, d), c = d / (n eps^2), and * is the elementwise
product. The gradients are in closed form, since autograd takes twice as long. A failed
factorisation shows as a rate that is not finite.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.core.errors import KramError
from kram_cli.erasers.kernels import Kernel, make_kernel
from kram_cli.erasers.problem import Problem, as_classes
from kram_cli.erasers.stages import Affine, Removal, Sphere, Stage
from kram_cli.erasers.training import AdamW, Network, Schedule

_EPOCHS = 25
_STEPS = (400, 1500)  # the fewest and the most, where no number of epochs is given
_ADAM_LR = 3e-3  # at width 100. Adam moves a row by lr times its width, so it is scaled to match.
_SGD_LR = 1e-3


class Rate(NamedTuple):
    bits: Tensor  # ()
    gradient: Tensor  # (n, d) of the bits with respect to Z

    def plus(self, other: "Rate", weight: float) -> "Rate":
        return Rate(self.bits + weight * other.bits, self.gradient + weight * other.gradient)


Map = Callable[[Tensor], Tensor]
Goal = Callable[[Tensor, Tensor], Rate]  # of a normalised batch, and its rows' indexes on the CPU


@dataclass(frozen=True)
class _Training:
    problem: Problem
    epsilon: float
    batch_size: int
    epochs: int | None
    lr: float | None
    kernel: str = "auto"
    bandwidth: float | None = None
    lambda_: float = 1.0

    @property
    def schedule(self) -> Schedule:
        labelled = np.any([concept.labelled for concept in self.problem.concepts], axis=0)
        rows = torch.from_numpy(np.flatnonzero(labelled))
        steps = min(max(_EPOCHS * len(rows) // self.batch_size, _STEPS[0]), _STEPS[1])
        return Schedule.of(self.problem, rows, self.batch_size, self.epochs, steps)

    def kram_goal(self, normalise: Map) -> Goal:
        """Bind the objective to the labels, and to b: the rate of a batch of normalised rows."""
        x = self.problem.x
        concepts = self.problem.concepts
        kernels = [make_kernel(each, self.kernel, self.bandwidth, x.device) for each in concepts]
        batches = [normalise(x[rows]) for rows in self.schedule.epoch()[:16]]
        b = torch.stack([rate(z, precision(z, self.epsilon)).bits for z in batches]).mean()
        return lambda z, rows: objective(z, rows, kernels, self.lambda_, self.epsilon, b)

    def with_adam(self, network: Network, normalise: Map, goal: Goal) -> None:
        x = self.problem.x
        optimiser = AdamW(network.parameters())
        lr = (self.lr or _ADAM_LR) * 100 / max(x.shape[1], 25)
        for rows, left in self.schedule.run("Maximising the rate", optimiser):
            z = normalise(network(x[rows.to(x.device)]))
            optimiser.descend(-(z * goal(z.detach(), rows).gradient).sum(), lr * min(1, 3 * left))


def fit(problem: Problem, *, layers: int, strength: float, **given: Any) -> list[Stage]:
    """Train a ReLU network as wide as its input, and put its rows on a sphere.

    Strength 1 is the published training. Below it the network starts near the identity, which
    keeps more neighbours, and a higher strength turns more of its ReLUs off at the start.
    """
    if strength > 1:
        raise KramError("The --strength of kram-paper is at most 1, the published training.")
    training = _Training(problem, **given)
    if strength == 1:
        network = _train_as_published(training, layers)
    else:
        network = near_identity(problem, layers, offset=1.5 - strength)
        training.with_adam(network, functional.normalize, training.kram_goal(functional.normalize))
    return _onto_sphere(network, problem.x.shape[1])


def fit_linear(problem: Problem, **given: Any) -> list[Stage]:
    """Train one matrix. Rows are normalised only to measure their rates, so the map is linear."""
    training = _Training(problem, **given)
    x = problem.x
    network = Network([(torch.eye(x.shape[1], device=x.device), x.new_zeros(x.shape[1]))])
    training.with_adam(network, _off_centre, training.kram_goal(_off_centre))
    weight = network.layers[0][0].detach()
    weight = weight / (x @ weight).square().mean().sqrt()
    # An invertible matrix hides nothing from a probe that whitens. Directions that training shrank
    # to a small part of the distortion eps^2 carry next to no rate, so they are removed outright.
    stretch, scales, axes = torch.linalg.svd(weight)
    variances = (x @ stretch * scales).var(0)
    faint = (variances < 0.1 * training.epsilon**2) & (scales < 0.5 * scales.median())
    zero = problem.zero  # The input's origin must stay where it is, or the map is only affine.
    return [Affine(weight, zero - zero @ weight), Removal.orthogonal(axes[faint].T, zero)]


def fit_farm(problem: Problem, *, bins: int, layers: int, **given: Any) -> list[Stage]:
    """FaRM (Basu Roy Chowdhury and Chaturvedi, 2022) maximises R(Z) plus each class's rate."""
    training = _Training(problem, **given)
    labels = [torch.from_numpy(codes) for codes in as_classes(problem, bins)]

    def goal(z: Tensor, rows: Tensor) -> Rate:
        total = rate(z, precision(z, training.epsilon))
        for codes in labels:
            total = total.plus(per_class_rate(z, codes[rows], training.epsilon), 1 / len(labels))
        return total

    network = near_identity(problem, layers)
    training.with_adam(network, functional.normalize, goal)
    return _onto_sphere(network, problem.x.shape[1])


def objective(
    z: Tensor, rows: Tensor, kernels: Sequence[Kernel], lambda_: float, epsilon: float, b: Tensor
) -> Rate:
    """Return R(Z|K) - lambda |R(Z) - b|, averaged over the concepts. `rows` indexes the labels."""
    c = precision(z, epsilon)
    whole = rate(z, c)
    weight = -lambda_ * (whole.bits - b).sign()
    total = Rate(weight * (whole.bits - b), weight * whole.gradient)
    for kernel in kernels:
        part = kernelized_rate(z, kernel.matrix(rows.to(z.device)), c)
        total = total.plus(part, 1 / len(kernels))
    return total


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


def _onto_sphere(network: Network, width: int) -> list[Stage]:
    return [*network.stages(), Sphere(torch.zeros(width), torch.tensor(math.sqrt(width)))]


def _train_as_published(training: _Training, layers: int) -> Network:
    """Train as the authors' program does: a random start, a layer norm on Z, and SGD on nats.

    As there, the network and b take X at its own scale, here kept between rows of length 1 and
    coordinates of variance 1. Taking b from layer-normalised rows would keep half the neighbours.
    """
    x = training.problem.x
    width = x.shape[1]
    scale = min(max(training.problem.scale, 1 / math.sqrt(width)), 1)

    def uniform(*shape: int) -> Tensor:
        """Draw weights as torch.nn.Linear does."""
        draws = torch.rand(shape, generator=training.problem.generator).to(x.device)
        return (2 * draws - 1) / math.sqrt(width)

    network = Network((uniform(width, width), uniform(width)) for _ in range(layers))
    lr = training.lr or _SGD_LR
    optimiser = torch.optim.SGD(network.parameters(), lr, momentum=0.9, weight_decay=5e-4)
    goal = training.kram_goal(lambda rows: scale * rows)
    for rows, _ in training.schedule.run("Maximising the rate"):
        z = functional.layer_norm(network(scale * x[rows.to(x.device)]), [width])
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
        rows = (codes == code).nonzero()[:, 0].to(z.device)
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
