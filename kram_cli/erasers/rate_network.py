"""The network that KRaM as published and FaRM train, and their training loop."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from kram_cli.erasers.problem import Problem
from kram_cli.erasers.rate import Rate
from kram_cli.erasers.stages import Sphere, Stage
from kram_cli.erasers.training import AdamW, Network, Schedule, diverged, send

_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 25, 400, 1500
_NOMINAL_WIDTH = 100
"""Adam moves every weight by about lr, so a row by lr times its width: lr is scaled to match."""


def near_identity(problem: Problem, layers: int, offset: float = 1) -> Network:
    """Rotations that undo each other. Each ReLU is off from `offset` below its input's mean.

    The objectives do not keep neighbours, and a random network loses most before its first step.
    """
    width = problem.x.shape[1]
    identity = torch.eye(width, device=problem.x.device)
    turns = [torch.linalg.qr(problem.randn(width, width)).Q for _ in range(layers - 1)]
    weights = [(a.T @ b).contiguous() for a, b in pairwise([identity, *turns, identity])]
    lifts = pairwise([0, *[offset] * (layers - 1), 0])
    pairs = zip(weights, lifts, strict=True)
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
    """`objective` takes a normalised batch and, on the CPU, the indexes of its rows."""
    x, optimiser = schedule.problem.x, AdamW(network.parameters())
    lr *= _NOMINAL_WIDTH / max(x.shape[1], _NOMINAL_WIDTH // 4)
    for rows, left in schedule.run("Maximising the rate", optimiser):
        z = normalise(network(x[send(rows, x.device)]))
        bits, gradient = objective(z.detach(), rows)
        ascent = torch.autograd.grad(z, optimiser.parameters, gradient.neg_())
        optimiser.step(ascent, lr * min(1, 3 * left))
    if not bits.isfinite():
        raise diverged()


def onto_sphere(network: Network, width: int) -> list[Stage]:
    return [*network.stages(), Sphere(torch.zeros(width), torch.tensor(math.sqrt(width)))]
