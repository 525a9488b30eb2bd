"""The network that KRaM as published and FaRM train, and their training loop."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from kram_cli.erasers.problem import Problem
from kram_cli.erasers.rate import Rate
from kram_cli.erasers.stages import Sphere, Stage
from kram_cli.erasers.training import AdamW, Network, Schedule, send

_EPOCHS = 25
_FEWEST_STEPS = 400
_MOST_STEPS = 1500
_NOMINAL_WIDTH = 100
"""Adam moves each weight by about lr and a row by lr times its width, so lr is scaled to this."""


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
    steps = min(max(_EPOCHS * len(rows) // batch_size, _FEWEST_STEPS), _MOST_STEPS)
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
        gradient = objective(z.detach(), rows).gradient
        ascent = torch.autograd.grad(z, optimiser.parameters, gradient.neg_())
        optimiser.step(ascent, lr * min(1, 3 * left))


def onto_sphere(network: Network, width: int) -> list[Stage]:
    return [*network.stages(), Sphere(torch.zeros(width), torch.tensor(math.sqrt(width)))]
