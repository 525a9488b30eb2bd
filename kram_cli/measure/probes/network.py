"""The neural probe.

Its gradient and Adam are written out over one flat tensor. That runs under a caller's `no_grad`,
touches no global generator, and is quicker: autograd with fused Adam takes 1.2 times as long a
step, after 1.6 s to import `torch.optim`.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from kram_cli.measure.probes.fold import Fold

_HIDDEN = (256, 128)
_BATCH = 128
_DECAY = 2e-3
_MOST_ROUNDS = 60

Layers = list[tuple[Tensor, Tensor]]


def mlp(x: np.ndarray, fold: Fold, rate: float = 2e-3, patience: int = 8) -> Iterator[np.ndarray]:
    """A ReLU network, trained in rounds until the validation rows stop improving.

    It predicts with its weights averaged over the round. The host waits once a round, not a step.
    """
    rows, held = fold.tensor(x[fold.train]), fold.tensor(x[fold.held])
    y = fold.tensor(fold.y > 0 if fold.categorical else fold.y)
    emphasis = fold.tensor(np.ones(1) if fold.categorical else fold.emphasis / fold.emphasis.sum())
    shapes = list(pairwise((x.shape[1], *_HIDDEN, y.shape[1])))
    start = [fold.rng.standard_normal((a + 1) * b) / math.sqrt(a + b) for a, b in shapes]
    weights = fold.tensor(np.concatenate(start))
    gradient, momentum, power, average = (torch.zeros_like(weights) for _ in range(4))
    layers, gradients, averaged = (_layers(flat, shapes) for flat in (weights, gradient, average))
    best, stale, taken = np.zeros(1), 0, 0
    for _ in range(_MOST_ROUNDS):
        for step, batch in enumerate(_batches(fold), 1):
            values = _forward(layers, rows[batch])
            error = (values[-1].softmax(1) if fold.categorical else values[-1]) - y[batch]
            _backward(layers, gradients, values, error.mul_(emphasis / _BATCH))
            taken += 1
            gradient.add_(weights, alpha=_DECAY)
            momentum.lerp_(gradient, 0.1)
            power.lerp_(gradient.square_().add_(1e-16), max(1e-3, 1 / taken))
            weights.addcmul_(momentum, torch.rsqrt(power, out=gradient), value=-rate)
            average.lerp_(weights, 1 / step)
        for each in (weights, momentum):  # idle units decay to denormals, which are very slow
            each.masked_fill_(each.abs() < 1e-12, 0)
        output = _forward(averaged, held)[-1]
        predictions = (output.softmax(1) if fold.categorical else output).cpu().numpy()
        yield predictions
        quality = fold.agreement(predictions)[0].clip(0) ** 2
        stale = 0 if (quality > best + 0.001 + 0.01 * best).any() else stale + 1
        best = np.maximum(best, quality)
        # A network that has found nothing yet may still improve suddenly, so it trains longer.
        if stale >= (patience if best.max() < 0.1 else min(patience, 4)):
            return


def _batches(fold: Fold) -> Tensor:
    """(steps, batch) rows of one round. Each comes up as often as its weight says, within one."""
    count = _BATCH * int(np.clip(len(fold.train) // _BATCH, 16, 128))
    points = fold.rng.permutation(np.arange(count) + fold.rng.random()) / count
    ends = fold.weights.cumsum(dtype=np.float64)
    draws = np.searchsorted(ends, points * ends[-1])
    return torch.as_tensor(draws, device=fold.device).view(-1, _BATCH)


def _layers(flat: Tensor, shapes: list[tuple[int, int]]) -> Layers:
    """Each layer's matrix and bias, as views."""
    parts = flat.split([(a + 1) * b for a, b in shapes])
    return [(p[b:].view(a, b), p[:b]) for p, (a, b) in zip(parts, shapes, strict=True)]


def _forward(layers: Layers, rows: Tensor) -> list[Tensor]:
    """The input, each hidden layer and the output."""
    values = [rows]
    for depth, (matrix, bias) in enumerate(layers, 1):
        value = torch.addmm(bias, values[-1], matrix)
        values.append(value.relu_() if depth < len(layers) else value)
    return values


def _backward(layers: Layers, gradients: Layers, values: list[Tensor], error: Tensor) -> None:
    """Fill `gradients` from the gradient of the loss at the output."""
    for depth in reversed(range(len(layers))):
        torch.mm(values[depth].T, error, out=gradients[depth][0])
        torch.sum(error, 0, out=gradients[depth][1])
        if depth:
            error = (error @ layers[depth][0].T).mul_(values[depth].sign())
