"""The neural probe. Its gradient and Adam are written out, so that it runs without torch."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from kram_cli.measure.probes.fold import Examples, Fold
from kram_cli.measure.probes.kernels import Predictions

_HIDDEN = (128, 128)
_RATE = 4e-3
_BATCH = 128
_DECAY = 2e-3
_MOST_ROUNDS = 60


def mlp(x: np.ndarray, folds: Sequence[Fold], rng: np.random.Generator) -> Predictions:
    """Train a ReLU network for each fold, in rounds, until the validation rows stop improving."""
    for index, fold in enumerate(folds):
        best = np.zeros(1)
        stale = 0
        for predictions in _train(x, fold, rng):
            yield index, predictions
            quality = fold.correlation(predictions).clip(0) ** 2
            stale = 0 if (quality > 1.01 * best + 0.001).any() else stale + 1
            best = np.maximum(best, quality)
            # A network that has found nothing yet may still improve suddenly, so it trains longer.
            if stale >= (10 if best.max() < 0.1 else 3):
                break


class Network:
    """Layers whose matrices and biases are views of one flat array."""

    def __init__(self, flat: Any, widths: Sequence[int]) -> None:
        self.flat = flat
        self.layers = []
        for inputs, outputs in pairwise(widths):
            block = flat[: (inputs + 1) * outputs].reshape(inputs + 1, outputs)
            self.layers.append((block[:-1], block[-1]))
            flat = flat[(inputs + 1) * outputs :]

    def forward(self, rows: Any) -> list[Any]:
        """Return the input, each hidden layer and the output."""
        values = [rows]
        for depth, (matrix, bias) in enumerate(self.layers, 1):
            value = values[-1] @ matrix + bias
            values.append(value.clip(0) if depth < len(self.layers) else value)
        return values

    def backward(self, values: list[Any], error: Any, gradient: "Network") -> None:
        """Fill `gradient`, given the gradient of the loss at the output."""
        for depth in reversed(range(len(self.layers))):
            gradient.layers[depth][0][:] = values[depth].T @ error
            gradient.layers[depth][1][:] = error.sum(0)
            if depth:
                error = (error @ self.layers[depth][0].T) * (values[depth] > 0)


def _train(x: np.ndarray, fold: Fold, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the predictions for the held rows after each round, from its averaged weights."""
    put, xp = fold.backend.put, fold.backend.xp
    rows, y, held = put(x[fold.train.rows]), put(fold.train.y), put(x[fold.held])
    emphasis = put(fold.emphasis / (1 if fold.categorical else fold.emphasis.sum()) / _BATCH)
    widths = (x.shape[1], *_HIDDEN, y.shape[1])
    start = [rng.standard_normal((a + 1) * b) / math.sqrt(a + b) for a, b in pairwise(widths)]
    network = Network(put(np.concatenate(start)), widths)
    gradient = Network(xp.zeros_like(network.flat), widths)
    momentum = xp.zeros_like(network.flat)
    power = xp.zeros_like(network.flat)

    def output(values: list[Any]) -> Any:
        if not fold.categorical:
            return values[-1]
        if y.shape[1] == 1:
            return (1 + xp.tanh(values[-1])) / 2
        odds = xp.exp((values[-1] - xp.amax(values[-1], 1)[:, None]).clip(-30))
        return odds / odds.sum(1)[:, None]

    steps = 0
    for _ in range(_MOST_ROUNDS):
        batches = put(_batches(fold.train, rng))
        total = xp.zeros_like(network.flat)
        for batch in batches:
            values = network.forward(rows[batch])
            network.backward(values, (output(values) - y[batch]) * emphasis, gradient)
            steps += 1
            slope = gradient.flat + _DECAY * network.flat
            momentum += 0.1 * (slope - momentum)
            power += max(1e-3, 1 / steps) * (slope * slope + 1e-16 - power)
            network.flat -= _RATE * momentum / xp.sqrt(power)
            total += network.flat
        for each in (network.flat, momentum):  # idle units decay to denormals, which are very slow
            each *= abs(each) > 1e-12
        yield fold.backend.get(output(Network(total / len(batches), widths).forward(held)))


def _batches(train: Examples, rng: np.random.Generator) -> np.ndarray:
    """Return one round's (steps, batch) rows. Each row comes up as often as its weight says."""
    count = _BATCH * int(np.clip(len(train.rows) // _BATCH, 8, 96))
    points = rng.permutation(np.arange(count) + rng.random()) / count
    ends = train.shares.cumsum(dtype=np.float64)
    return np.searchsorted(ends, points * ends[-1]).reshape(-1, _BATCH)
