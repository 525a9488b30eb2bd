"""The neural probe."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.measure.probes.fold import Fold

_HIDDEN = (256, 128)
_BATCH = 128
_RATE = 2e-3
_DECAY = 2e-3
_MOST_ROUNDS = 60


def mlp(x: np.ndarray, fold: Fold, patience: int = 8) -> Iterator[np.ndarray]:
    """A ReLU network, trained in rounds until the validation rows stop improving.

    It predicts with its weights averaged over the round. The host waits once a round, not a step.
    """
    rows, held, y = fold.tensor(x[fold.train]), fold.tensor(x[fold.held]), fold.tensor(fold.y)
    emphasis = fold.tensor(fold.emphasis / fold.emphasis.sum())
    sizes = (x.shape[1], *_HIDDEN, y.shape[1])
    layers = [
        fold.tensor(fold.rng.standard_normal(shape) * scale)
        for wide, narrow in pairwise(sizes)
        for shape, scale in (((wide, narrow), (wide + narrow) ** -0.5), (narrow, 0.01))
    ]
    for layer in layers:
        layer.grad = torch.zeros_like(layer)
    optimiser = torch.optim.Adam(layers, _RATE, weight_decay=_DECAY, fused=True)
    steps = int(np.clip(len(rows) // _BATCH, 16, 128))
    shares = fold.weights / fold.weights.sum(dtype=np.float64)
    best, stale = np.zeros(1), 0
    for _ in range(_MOST_ROUNDS):
        # Systematic sampling: each row comes up as often as its weight says, give or take one.
        points = (np.arange(steps * _BATCH) + fold.rng.random()) / (steps * _BATCH)
        draws = np.searchsorted(shares.cumsum(), fold.rng.permutation(points))
        batches = torch.as_tensor(draws.clip(0, len(rows) - 1), device=fold.device).view(steps, -1)
        average = [torch.zeros_like(layer) for layer in layers]
        for step, batch in enumerate(batches):
            values = _forward(layers, rows[batch])
            if fold.categorical:
                slope = values[-1].softmax(1) - (y[batch] > 0).float()
            else:
                slope = (values[-1] - y[batch]) * emphasis
            _backward(layers, values, slope / _BATCH)
            optimiser.step()
            if step % 4 == 0:
                for mean, layer in zip(average, layers, strict=True):
                    mean.lerp_(layer, 1 / (step // 4 + 1))
        for layer in layers:  # the weights of idle units decay to denormals, on which CPUs crawl
            layer.masked_fill_(layer.abs() < 1e-10, 0)
        output = _forward(average, held)[-1]
        predictions = (output.softmax(1) if fold.categorical else output).cpu().numpy()
        yield predictions
        quality = fold.agreement(predictions)[0].clip(0) ** 2
        stale = 0 if (quality > best + 0.003).any() else stale + 1
        best = np.maximum(best, quality)
        if stale >= patience:
            return


def _forward(layers: list[Tensor], rows: Tensor) -> list[Tensor]:
    """The input, each hidden layer and the output."""
    values = [rows]
    for i in range(0, len(layers), 2):
        value = torch.addmm(layers[i + 1], values[-1], layers[i])
        values.append(functional.relu_(value) if i + 2 < len(layers) else value)
    return values


def _backward(layers: list[Tensor], values: list[Tensor], slope: Tensor) -> None:
    """Set each layer's gradient from the output's. This works under a caller's `no_grad` too."""
    for i in reversed(range(0, len(layers), 2)):
        torch.mm(values[i // 2].T, slope, out=layers[i].grad)
        torch.sum(slope, 0, out=layers[i + 1].grad)
        if i:
            slope = (slope @ layers[i].T).mul_(values[i // 2].sign())
