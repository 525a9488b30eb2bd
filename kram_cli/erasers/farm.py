"""FaRM (Basu Roy Chowdhury and Chaturvedi, 2022): maximise R(Z) plus each class's own rate."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.erasers.binning import as_classes
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.rate import Rate, precision, rate
from kram_cli.erasers.stages import Sphere, Stage
from kram_cli.erasers.training import AdamW, Network, Schedule, send

_STEPS = 500


def fit(
    problem: Problem,
    *,
    bins: int,
    epsilon: float,
    epochs: int | None,
    batch_size: int,
    layers: int,
    lr: float,
) -> list[Stage]:
    x, width = problem.x, problem.x.shape[1]
    labels = [torch.from_numpy(codes) for codes in as_classes(problem, bins)]
    network = Network.random(problem, [width] * (layers + 1))
    optimiser = AdamW(network.parameters())
    schedule = Schedule.of(problem, problem.labelled_rows(), batch_size, epochs, _STEPS)
    for rows, left in schedule.run("Maximising the rate", optimiser):
        z = functional.normalize(network(x[send(rows, x.device)]))
        gradient = rate(z.detach(), precision(z, epsilon)).gradient
        for codes in labels:
            gradient += per_class_rate(z.detach(), codes[rows], epsilon).gradient / len(labels)
        ascent = torch.autograd.grad(z, optimiser.parameters, -gradient)
        optimiser.step(ascent, lr * min(1, 3 * left))
    return [*network.stages(), Sphere(torch.zeros(width), torch.tensor(math.sqrt(width)))]


def per_class_rate(z: Tensor, codes: Tensor, epsilon: float) -> Rate:
    """The sum over classes of n_c / n R(Z_c). `codes` is on the CPU, with -1 for no class."""
    bits, gradient = z.new_zeros(()), torch.zeros_like(z)
    for code in codes[codes >= 0].unique():
        rows = send((codes == code).nonzero()[:, 0], z.device)
        members, share = z[rows], len(rows) / len(z)
        part = rate(members, precision(members, epsilon))
        bits += share * part.bits
        gradient.index_add_(0, rows, part.gradient, alpha=share)
    return Rate(bits, gradient)
