"""The rate-distortion network, which trades what is left of the concept against what is kept."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.erasers.kram.context import Context
from kram_cli.erasers.kram.predictor import HIDDEN
from kram_cli.erasers.stages import Residual, Stage
from kram_cli.erasers.training import AdamW, Network, Schedule, learning_rate

_SHARPNESS = 3.0
_DISTORTION = 0.3
_LOWEST_EXPONENT = -25.0
"""Exponentials are cut off here, as smaller ones lead to denormal floats, which are very slow."""


def rate_gap(z: Tensor, y: Tensor) -> Tensor:
    """Return how much cheaper the concept y is to code when rows that are near have like labels.

    With G the rows' RBF Gram matrix, M = I + G / distortion and K = y y^T, adding t K to M raises
    the rate log det M by t tr(K M^-1). If no label said anything of another, only K's diagonal
    would count. The gap is the log of their ratio, which is 0 when z and y are independent.
    """
    centred = z - z.mean(0)
    products = centred @ centred.T
    squares = products.diagonal()
    distances = (squares[:, None] + squares - 2 * products) / (2 * squares.mean() + 1e-12)
    gram = (-_SHARPNESS * distances).clamp_min(_LOWEST_EXPONENT).exp()
    inverse = torch.linalg.inv_ex(torch.eye(len(z), device=z.device) + gram / _DISTORTION).inverse
    unrelated = inverse.diagonal() @ y.square().sum(1)
    actual = (inverse @ y * y).sum()
    return ((unrelated + 1e-12) / (actual + 1e-12)).log()


def info_nce(z: Tensor, sets: Tensor, temperature: float) -> Tensor:
    """Return the cross-entropy with which each row picks its own set's rows, by cosine.

    z begins with one row of each of the (p,) `sets`, and then has a match of each.
    """
    unit = functional.normalize(z[: 2 * len(sets)])
    sets = sets.repeat(2)
    logits = (unit @ (unit.T / temperature)).fill_diagonal_(-1e4)
    wanted = (sets[:, None] == sets).fill_diagonal_(False).float()
    return functional.cross_entropy(logits, wanted / wanted.sum(1, keepdim=True))


def marginal_dependence(columns: Tensor, y: Tensor, generator: torch.Generator) -> Tensor:
    """Estimate the HSIC between the concept and each standardised column, by random features."""
    shape = (2, 1, columns.shape[1])
    frequency = 3 * torch.randn(shape, generator=generator, device=y.device)
    phase = 2 * math.pi * torch.rand(shape, generator=generator, device=y.device)
    features = torch.addcmul(phase, columns, frequency).cos()
    features = features - features.mean(1, keepdim=True)
    own = y.square().sum(1) @ features.square()
    return ((y.T @ features).square().sum() - own.sum()) / (2 * len(y) ** 2)


_STEPS = 200
_WARM_UP = 20
_NOISE = 0.3
"""The network is trained under this much noise, in units of the rows' RMS scale."""
_WEIGHTS = {"stay": 3.5, "rate": 14.0, "marginal": 200.0, "task": 20.0, "match": 3.0}
_MATCH_TEMPERATURE = 0.1  # lower ones retrieve no better, and can leak more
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


def train_network(z: Tensor, context: Context) -> Iterator[Stage]:
    """Train the network for a table, for tasks or matches, or when epochs are asked for.

    On embeddings with only a concept to erase, it learns nothing that the other steps do not.
    """
    x = context.problem.x
    is_table = len(_non_gaussian_coordinates(x)) >= min(x.shape[1] / 8, _MOST_COORDINATES)
    has_goal = context.matches is not None or context.tasks is not None
    wanted = is_table or has_goal or bool(context.settings.epochs)
    context.problem.notes.update(is_table=is_table, network_trained=wanted)
    if wanted:
        yield _train(z, context)


def _terms(start: Tensor, context: Context) -> dict[str, Term]:
    """Return the terms of the loss that apply, by their names in `_WEIGHTS`."""
    problem = context.problem
    terms: dict[str, Term] = {
        "stay": lambda batch: batch.correction.square().mean(),
        "rate": lambda batch: rate_gap(batch.z, batch.y) * batch.y.square().sum(1).mean(),
    }
    columns = _non_gaussian_coordinates(problem.x)
    if len(columns):
        scales = (start.var(0)[columns] + _NOISE**2).sqrt()
        generator = problem.device_generator()
        terms["marginal"] = lambda batch: marginal_dependence(
            batch.z[:, columns] / scales, batch.y, generator
        )
    if context.tasks is not None:
        terms["task"] = _task_error(context.tasks, context)
    if context.matches:
        trust = context.matches.trust(start.shape[1])
        terms["match"] = lambda batch: (
            trust * info_nce(batch.z - problem.zero, batch.sets, _MATCH_TEMPERATURE)
        )
    return {name: term for name, term in terms.items() if name not in context.settings.without}


def _train(start: Tensor, context: Context) -> Residual:
    problem = context.problem
    settings = context.settings
    count, width = start.shape
    residual = Residual(
        first=problem.randn(width, HIDDEN) / math.sqrt(3 * width),
        first_bias=problem.randn(HIDDEN) / math.sqrt(3 * width),
        second=start.new_zeros(HIDDEN, width),
        second_bias=start.new_zeros(width),
        gain=start.new_ones(()),
    )
    weights = [residual.first, residual.first_bias, residual.second, residual.second_bias]
    optimiser = AdamW([weight.requires_grad_() for weight in weights], decay=0.1)
    lr = learning_rate(settings.lr, width)
    terms = _terms(start, context)
    generator = problem.device_generator()
    steps = _STEPS * (2 if count > 10_000 else 1)
    schedule = Schedule.of(
        problem, torch.arange(count), settings.batch_size, settings.epochs, steps
    )
    for step, (drawn, left) in enumerate(schedule.run("Training the network", optimiser), 1):
        rows, sets = (each.to(start.device) for each in _with_pairs(drawn, context))
        correction = residual.correction(problem.x[rows])
        y = context.predictions[rows]
        z = _as_released(start[rows] + correction, context, generator)
        batch = Batch(rows, sets, correction, z, y - y.mean(0))
        loss = torch.stack([_WEIGHTS[name] * term(batch) for name, term in terms.items()]).sum()
        optimiser.descend(loss, lr * left * min(1, step / _WARM_UP))
    return replace(residual, **{name: t.detach() for name, t in residual.tensors().items()})


def _with_pairs(rows: Tensor, context: Context) -> tuple[Tensor, Tensor]:
    """Return the batch with its first rows replaced by pairs of matches, and their sets."""
    matches = context.matches
    if not matches:
        return rows, rows[:0]
    count = max(1, int(len(rows) / 2 * max(matches.share, _FEWEST_PAIRED)))
    pairs, sets = matches.draw(count, context.problem.generator)
    return torch.cat([pairs, rows[2 * count :]]), sets


def _as_released(z: Tensor, context: Context, generator: torch.Generator) -> Tensor:
    """Return a batch as apply will give it: of unit scale, noisy, and on the input's sphere."""
    z = z - z.mean(0)
    z = z * (z.square().mean() + 1e-12).rsqrt()
    draws = torch.randn(z.shape, generator=generator, device=z.device)
    z = (z + _NOISE * draws) / math.sqrt(1 + _NOISE**2)
    return context.sphere.project(z) if context.sphere else z


def _task_error(tasks: Tensor, context: Context) -> Term:
    """Return the squared error of a linear model that keeps learning the tasks from the output."""
    width = context.problem.x.shape[1]
    weight = context.problem.randn(width, tasks.shape[1]) / math.sqrt(3 * width)
    model = Network([(weight, tasks.new_zeros(tasks.shape[1]))])
    optimiser = AdamW(model.parameters(), 0.1, beta1=0.5)
    lr = learning_rate(3e-3, width)

    def term(batch: Batch) -> Tensor:
        z = batch.z.detach().requires_grad_()
        error = (model(z) - tasks[batch.rows]).square().sum(1).mean()
        of_rows, *gradients = torch.autograd.grad(error, [z, *optimiser.parameters])
        optimiser.step(gradients, lr)
        return (batch.z * of_rows).sum()  # which has the error's gradient

    return term


def _non_gaussian_coordinates(x: Tensor) -> Tensor:
    """Return the columns that are far from Gaussian, as a table's are.

    A concept can show in one such column alone, where a tree finds it.
    """
    sample = x[:: max(1, len(x) // 5000)]
    standard = (sample - sample.mean(0)) / (sample.std(0) + 1e-6)
    departure = (standard.pow(4).mean(0) - 3).abs() + standard.pow(3).mean(0).square()
    most = departure.topk(min(_MOST_COORDINATES, len(departure)))
    return most.indices[most.values > 1 + 15 / math.sqrt(len(sample))]
