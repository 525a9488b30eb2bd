"""The refiner: a residual network that trades what is left of the concept against neighbours."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kram_cli.erasers.kram import objective
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Residual, Sphere
from kram_cli.erasers.training import AdamW, Network, Schedule, send

_HIDDEN = 256
_STEPS = 200
_WARM_UP = 20
_RATE_WEIGHT = 4.5
_ADVERSARY_WEIGHT = 1.0
_ADVERSARY_LR = 3e-3
_ADVERSARY_DECAY = 5.0
_MARGINAL_WEIGHT = 200.0
_TASK_WEIGHT = 10.0
_STAY_WEIGHT = 1.0
_MOST_LUMPY = 256


@dataclass(frozen=True, eq=False)
class Folded:
    """What refining starts from. None of it depends on the strength."""

    rows: Tensor  # (n, d) after the fold
    concepts: Tensor  # (n, m) every concept's guessed columns, side by side
    tasks: Tensor | None  # (n, t) likewise, for the tasks to preserve
    sphere: Sphere | None  # that the input lies on, and so the output must


def refine(
    problem: Problem,
    folded: Folded,
    pressure: float,
    noise: float,
    *,
    epochs: int | None,
    batch_size: int,
    lr: float,
) -> Residual:
    """`pressure` weighs the concept against neighbours; `noise` is what apply will add."""
    x, (count, width) = problem.x, problem.x.shape
    weights = [
        problem.randn(width, _HIDDEN) / math.sqrt(3 * width),
        problem.randn(_HIDDEN) / math.sqrt(3 * width),
        x.new_zeros(_HIDDEN, width),
        x.new_zeros(width),
    ]
    residual = Residual(*[*(w.requires_grad_() for w in weights), x.new_ones(())])
    optimiser = AdamW(weights, decay=0.1)
    log_zoom = x.new_zeros(())
    zoom_optimiser = AdamW([log_zoom])
    adversary = _Reader(problem, folded.concepts.shape[1], _HIDDEN, _ADVERSARY_DECAY)
    user = None if folded.tasks is None else _Reader(problem, folded.tasks.shape[1], None, 0.1)
    lumpy = _lumpy_coordinates(x)
    scales = (folded.rows.var(0)[lumpy] + noise**2 + 1e-4).sqrt()
    generator, lr = problem.device_generator(), lr * min(1, math.sqrt(384 / width))

    steps = round(_STEPS * min(4, max(1, count / 6000)))
    schedule = Schedule.of(problem, torch.arange(count), batch_size, epochs, steps)
    for step, (batch, left) in enumerate(schedule.run("Refining", optimiser), 1):
        rows = send(batch, x.device)
        before, y = x[rows], folded.concepts[rows]
        y = y - y.mean(0)
        correction = residual.correction(before)
        z = _as_released(folded.rows[rows] + correction, noise, folded.sphere, generator)

        loss = _STAY_WEIGHT * correction.square().mean()
        loss = loss - pressure * _ADVERSARY_WEIGHT * adversary.error(z, y)
        if len(lumpy):
            marginal = objective.marginal_dependence(z[:, lumpy] / scales, y, generator)
            loss = loss + pressure * _MARGINAL_WEIGHT * marginal
        if user and folded.tasks is not None:
            loss = loss + max(1, pressure) * _TASK_WEIGHT * user.error(z, folded.tasks[rows])

        unit, distances = objective.relative_distances(z)
        wanted = objective.relative_distances(before)[1]
        slope = objective.neighbour_slope(wanted, distances, log_zoom.exp())
        zoom_optimiser.step([(slope * distances).sum()], 4 * lr)
        weight = pressure * _RATE_WEIGHT * y.square().sum() / len(y)
        slope.addcmul_(objective.rate_gap(distances, y)[1], weight)
        loss = loss + (unit * objective.pull_back(slope, unit.detach())).sum()
        optimiser.descend(loss, lr * left * min(1, step / _WARM_UP))
    return replace(residual, **{k: t.detach() for k, t in residual.tensors().items()})


def _as_released(z: Tensor, noise: float, sphere: Sphere | None, rng: torch.Generator) -> Tensor:
    """A batch as apply will give it: of unit spread, with noise, and on the input's sphere."""
    z = z - z.mean(0)
    z = z * (z.square().mean() * (1 + noise**2) + 1e-12).rsqrt()
    draws = torch.randn(z.shape, generator=rng, device=z.device)
    z = z.add(draws, alpha=noise / math.sqrt(1 + noise**2))
    return sphere.project(z) if sphere else z


class _Reader:
    """A network that keeps learning to read some columns from the refined rows."""

    def __init__(self, problem: Problem, outputs: int, hidden: int | None, decay: float) -> None:
        width = problem.x.shape[1]
        self._network = Network.random(problem, [width, *([hidden] if hidden else []), outputs])
        self._optimiser = AdamW(self._network.parameters(), decay, beta1=0.5)
        self._lr = _ADVERSARY_LR * min(1, math.sqrt(384 / width))

    def error(self, z: Tensor, y: Tensor) -> Tensor:
        """Learn from the batch. Returns a stand-in for the squared error, with its gradient."""
        rows = z.detach().requires_grad_()
        error = (self._network(rows) - y).square().sum(1).mean()
        slope, *gradients = torch.autograd.grad(error, [rows, *self._optimiser.parameters])
        self._optimiser.step(gradients, self._lr)
        return (z * slope).sum()


def _lumpy_coordinates(x: Tensor) -> Tensor:
    """Coordinates far from Gaussian, as in tables. A change to one can show in it alone."""
    sample = x[:: max(1, len(x) // 5000)]
    standard = (sample - sample.mean(0)) / (sample.std(0) + 1e-6)
    departure = (standard.pow(4).mean(0) - 3).abs() + standard.pow(3).mean(0).square()
    most = departure.topk(min(_MOST_LUMPY, len(departure)))
    return most.indices[most.values > 1 + 15 / math.sqrt(len(sample))]
