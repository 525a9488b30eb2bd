"""A residual network that trades what is left of the concept against what is to be kept."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from kram_cli.erasers.kram import losses, transport
from kram_cli.erasers.kram.context import Context, look_up
from kram_cli.erasers.kram.predictor import HIDDEN
from kram_cli.erasers.stages import Residual, Stage
from kram_cli.erasers.training import AdamW, Network, Schedule, learning_rate, send

_ROWS_PER_DIMENSION = 20  # with fewer, the network mostly fits their noise
_ERASURE_WEIGHT = ((0, 0.03), (0.2, 0.15), (0.35, 0.8), (0.5, 1.8), (1, 3))  # by strength
_TASK_WEIGHT = 10.0  # enough to outlast the noise at strength 1
_MATCH_TEMPERATURE = 0.1  # lower ones retrieve no better, and can leak more
_WARM_UP = 20
_MOST_COORDINATES = 256
_FEWEST_PAIRED = 0.25
"""The least share of a batch that is pairs of matches, which need others to be told from."""


class Batch(NamedTuple):
    rows: Tensor  # (b,) indexes: p rows, a match of each, and then the rest
    sets: Tensor  # (p,) the match sets of those pairs
    correction: Tensor  # (b, d) the network's output
    z: Tensor  # (b, d) the rows as apply will give them
    y: Tensor  # (b, m) their concepts, centred


Term = Callable[[Batch], Tensor]


def refine(z: Tensor, context: Context) -> Iterator[Stage]:
    trained = context.problem.notes["network_trained"] = _worth_training(context)
    residual = _train(z, context) if trained else _idle(z)
    some = slice(None, None, max(1, len(z) // 4000))
    variance = (z[some] + residual.correction(context.problem.x[some])).var(0).mean()
    # Signal and noise together have the input's RMS scale, so distances keep their scale.
    yield replace(residual, gain=(variance * (1 + context.noise**2) + 1e-12).rsqrt())


def move_covariances_again(z: Tensor, context: Context) -> Iterator[Stage]:
    """Keeping neighbours parts the covariances again, by more than a batch can show."""
    if _can_generalise(context):  # otherwise it only writes its sampling error into fresh rows
        yield from transport.move_covariances(z, context)


def _worth_training(context: Context) -> bool:
    """False for few normalised embeddings with only the concept to learn. It memorises them."""
    asked = context.settings.epochs or context.matches or context.tasks is not None
    return bool(asked) or not context.sphere or _can_generalise(context)


def _can_generalise(context: Context) -> bool:
    """Whether the rows are many for their width, or a table, whose concept is in few columns."""
    count, width = context.problem.x.shape
    table = len(_non_gaussian_coordinates(context.problem.x)) >= min(width / 8, _MOST_COORDINATES)
    return table or count >= _ROWS_PER_DIMENSION * width


def _idle(z: Tensor) -> Residual:
    """A network of one unit that corrects nothing, which is there for its gain."""
    row, one = z.new_zeros(1, z.shape[1]), z.new_ones(1)
    return Residual(row.T.clone(), one, row, row[0].clone(), z.new_ones(()))


def _terms(start: Tensor, context: Context) -> Iterator[Term]:
    """The loss, term by term."""
    s, problem = context.settings, context.problem
    erasure_weight = look_up(_ERASURE_WEIGHT, context.strength)
    yield lambda batch: s.stay_weight * batch.correction.square().mean()
    # With matches, the input's neighbours are no longer the ones to keep.
    yield _distances(start if context.matches else problem.x, erasure_weight, context)
    if s.marginal_weight and len(columns := _non_gaussian_coordinates(problem.x)):
        scales = (start.var(0)[columns] + context.noise**2 + 1e-4).sqrt()
        weight, rng = erasure_weight * s.marginal_weight, problem.device_generator()
        yield lambda b: weight * losses.marginal_dependence(b.z[:, columns] / scales, b.y, rng)
    if context.tasks is not None:
        yield _task(context.tasks, max(1, erasure_weight) * _TASK_WEIGHT, context)
    if context.matches and s.match_weight:
        pull = s.match_weight * context.matches.trust(start.shape[1])
        yield lambda b: pull * losses.info_nce(b.z - problem.zero, b.sets, _MATCH_TEMPERATURE)


def _train(start: Tensor, context: Context) -> Residual:
    problem, s, (count, width) = context.problem, context.settings, start.shape
    weights = [
        problem.randn(width, HIDDEN) / math.sqrt(3 * width),
        problem.randn(HIDDEN) / math.sqrt(3 * width),
        start.new_zeros(HIDDEN, width),
        start.new_zeros(width),
    ]
    residual = Residual(*[*(w.requires_grad_() for w in weights), start.new_ones(())])
    optimiser, lr = AdamW(weights, decay=0.1), learning_rate(s.lr, width)
    terms, generator = list(_terms(start, context)), problem.device_generator()
    steps = round(look_up(s.steps, count))
    schedule = Schedule.of(problem, torch.arange(count), s.batch_size, s.epochs, steps)
    for step, (drawn, left) in enumerate(schedule.run("Refining", optimiser), 1):
        rows, sets = (send(each, start.device) for each in _with_pairs(drawn, context))
        correction, y = residual.correction(problem.x[rows]), context.predictions[rows]
        z = _as_released(start[rows] + correction, context, generator)
        batch = Batch(rows, sets, correction, z, y - y.mean(0))
        loss = torch.stack([term(batch) for term in terms]).sum()
        optimiser.descend(loss, lr * left * min(1, step / _WARM_UP))
    return replace(residual, **{k: t.detach() for k, t in residual.tensors().items()})


def _with_pairs(rows: Tensor, context: Context) -> tuple[Tensor, Tensor]:
    """The batch with its first rows replaced by pairs of matches, and their sets."""
    if not (matches := context.matches):
        return rows, rows[:0]
    count = max(1, int(len(rows) / 2 * max(matches.share, _FEWEST_PAIRED)))
    pairs, sets = matches.draw(count, context.problem.generator)
    return torch.cat([pairs, rows[2 * count :]]), sets


def _as_released(z: Tensor, context: Context, rng: torch.Generator) -> Tensor:
    """A batch as apply will give it: of unit RMS scale, with noise, and on the input's sphere."""
    z, noise = z - z.mean(0), context.noise
    z = z * (z.square().mean() * (1 + noise**2) + 1e-12).rsqrt()
    draws = torch.randn(z.shape, generator=rng, device=z.device)
    z = z.add(draws, alpha=noise / math.sqrt(1 + noise**2))
    return context.sphere.project(z) if context.sphere else z


def _distances(reference: Tensor, erasure_weight: float, context: Context) -> Term:
    """The rate gap and keeping the neighbours in `reference`, which share one backward pass."""
    s, log_scale = context.settings, reference.new_zeros(())
    optimiser, lr = AdamW([log_scale]), 4 * learning_rate(s.lr, reference.shape[1])

    def term(batch: Batch) -> Tensor:
        unit, distances = losses.relative_distances(batch.z)
        wanted = losses.relative_distances(reference[batch.rows])[1]
        gradient = losses.neighbour_gradient(wanted, distances, log_scale.exp())
        optimiser.step([(gradient * distances).sum()], lr)
        weight = erasure_weight * s.rate_weight * batch.y.square().sum() / len(unit)
        gradient.mul_(s.neighbour_weight).addcmul_(losses.rate_gap(distances, batch.y)[1], weight)
        return (unit * losses.pull_back(gradient, unit.detach())).sum()

    return term


def _task(tasks: Tensor, weight: float, context: Context) -> Term:
    """The squared error of a linear model that keeps learning the tasks from the output."""
    width = context.problem.x.shape[1]
    model = Network.random(context.problem, [width, tasks.shape[1]])
    optimiser, lr = AdamW(model.parameters(), 0.1, beta1=0.5), learning_rate(3e-3, width)

    def term(batch: Batch) -> Tensor:
        z = batch.z.detach().requires_grad_()
        error = (model(z) - tasks[batch.rows]).square().sum(1).mean()
        of_rows, *gradients = torch.autograd.grad(error, [z, *optimiser.parameters])
        optimiser.step(gradients, lr)
        return weight * (batch.z * of_rows).sum()

    return term


def _non_gaussian_coordinates(x: Tensor) -> Tensor:
    """Coordinates far from Gaussian, as in tables. A change to one can show in it alone."""
    sample = x[:: max(1, len(x) // 5000)]
    standard = (sample - sample.mean(0)) / (sample.std(0) + 1e-6)
    departure = (standard.pow(4).mean(0) - 3).abs() + standard.pow(3).mean(0).square()
    most = departure.topk(min(_MOST_COORDINATES, len(departure)))
    return most.indices[most.values > 1 + 15 / math.sqrt(len(sample))]
