"""A residual network that trades what is left of the concept against neighbours."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from kram_cli.erasers.kram import losses
from kram_cli.erasers.kram.context import Context
from kram_cli.erasers.kram.settings import look_up
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Residual, Sphere, Stage
from kram_cli.erasers.training import AdamW, Network, Schedule, send

_WARM_UP = 20
_MOST_LUMPY = 256


def refine(z: Tensor, context: Context) -> Iterator[Stage]:
    residual = _train(z, context)
    variance = context.apply(residual, z.clone()).var(0).mean()
    # Signal and noise together have the input's spread, so distances keep their scale.
    yield replace(residual, gain=1 / math.sqrt(1 + context.noise**2) * (variance + 1e-12).rsqrt())


def _train(start: Tensor, context: Context) -> Residual:
    problem, s, noise, tasks = context.problem, context.settings, context.noise, context.tasks
    x, (count, width), pressure = problem.x, start.shape, look_up(s.pressure, context.strength)
    weights = [
        problem.randn(width, s.hidden) / math.sqrt(3 * width),
        problem.randn(s.hidden) / math.sqrt(3 * width),
        x.new_zeros(s.hidden, width),
        x.new_zeros(width),
    ]
    residual = Residual(*[*(w.requires_grad_() for w in weights), x.new_ones(())])
    optimiser = AdamW(weights, decay=0.1)
    log_zoom = x.new_zeros(())
    zoom_optimiser = AdamW([log_zoom])
    adversary = _Reader(problem, context.guesses.shape[1], s.hidden, 5.0)
    user = None if tasks is None else _Reader(problem, tasks.shape[1], None, 0.1)
    lumpy = _lumpy_coordinates(x)
    scales = (start.var(0)[lumpy] + noise**2 + 1e-4).sqrt()
    generator, lr = problem.device_generator(), s.lr * min(1, math.sqrt(384 / width))

    steps = round(s.steps * min(4, max(1, count / 6000)))
    schedule = Schedule.of(problem, torch.arange(count), s.batch_size, s.epochs, steps)
    for step, (batch, left) in enumerate(schedule.run("Refining", optimiser), 1):
        rows = send(batch, x.device)
        before, y = x[rows], context.guesses[rows]
        y = y - y.mean(0)
        correction = residual.correction(before)
        z = _as_released(start[rows] + correction, noise, context.sphere, generator)

        loss = s.stay_weight * correction.square().mean()
        loss = loss - pressure * s.adversary_weight * adversary.error(z, y)
        if len(lumpy):
            marginal = losses.marginal_dependence(z[:, lumpy] / scales, y, generator)
            loss = loss + pressure * s.marginal_weight * marginal
        if user and tasks is not None:
            loss = loss + max(1, pressure) * s.task_weight * user.error(z, tasks[rows])

        unit, distances = losses.relative_distances(z)
        wanted = losses.relative_distances(before)[1]
        slope = losses.neighbour_slope(wanted, distances, log_zoom.exp())
        zoom_optimiser.step([(slope * distances).sum()], 4 * lr)
        weight = pressure * s.rate_weight * y.square().sum() / len(y)
        slope.mul_(s.neighbour_weight).addcmul_(losses.rate_gap(distances, y)[1], weight)
        loss = loss + (unit * losses.pull_back(slope, unit.detach())).sum()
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
        self._lr = 3e-3 * min(1, math.sqrt(384 / width))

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
