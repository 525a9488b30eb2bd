"""Ridge regression on inner products and on distances, solved for all the folds at once."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from kram_cli.measure.probes.fold import Anchors, Fold

Predictions = Iterator[tuple[int, np.ndarray]]
"""Each item is the index of a fold, and predictions for its held rows at one setting."""

_PENALTY = 0.1
_STOPS = (1, 2, 4, 7, 12, 20, 32)
"""The solver's iterations that give a prediction. Stopping early acts as a larger penalty."""
_COLUMNS_AT_ONCE = 512
_KERNEL_ENTRIES = 10**8
_PRODUCTS_PER_STEP = 4 * 10**9


def linear(x: np.ndarray, folds: Sequence[Fold], rng: np.random.Generator) -> Predictions:
    anchors = Anchors(folds, len(x), rng)
    rows = x[anchors.rows] / x.shape[1] ** 0.5
    yield from _solve(lambda v: (v @ rows[: anchors.count]) @ rows.T, anchors, folds)


def rbf(
    x: np.ndarray,
    folds: Sequence[Fold],
    rng: np.random.Generator,
    sharpness: Sequence[float],
    rows: int = 8500,
) -> Predictions:
    """Regress on the kernel exp(-s * squared distance / its median), for each rising s."""
    held = len(np.unique(np.concatenate([fold.held for fold in folds])))
    affordable = int((_PRODUCTS_PER_STEP / len(folds) / len(folds[0].emphasis)) ** 0.5)
    anchors = Anchors(folds, min(rows, affordable, _KERNEL_ENTRIES // held), rng)
    points = x[anchors.rows]
    kernel = squared_distances(points[: anchors.count], points)
    step = 1 + anchors.count // 200
    sample = kernel[::step, ::step]
    median = float(max(np.median(sample), sample.mean() / 10, 1e-30))
    for previous, current in pairwise([0, *sharpness]):
        if previous:  # the matrix is changed in place, since it is the audit's largest
            np.log(kernel, out=kernel)
        kernel *= current / previous if previous else -current / median
        np.exp(np.clip(kernel, -30, 0, out=kernel), out=kernel)
        yield from _solve(kernel.__rmatmul__, anchors, folds)


def squared_distances(a: Any, b: Any) -> Any:
    squares = (-2 * a) @ b.T
    squares += (a * a).sum(1)[:, None]
    squares += (b * b).sum(1)
    return squares


def _solve(multiply: Callable[[Any], Any], anchors: Anchors, folds: Sequence[Fold]) -> Predictions:
    """Fit each fold, until no output improves on the validation rows of the average fold.

    `multiply` takes (columns, anchors) coefficients to (columns, all rows) predictions.
    """
    outputs = len(folds[0].emphasis)
    batches = -(-len(folds) * outputs // _COLUMNS_AT_ONCE)
    for batch in np.array_split(np.arange(len(folds)), min(batches, len(folds))):
        y = np.zeros((len(batch), outputs, anchors.count), np.float32)
        weights = np.zeros_like(y)
        for position, index in enumerate(batch):
            train = anchors.training(folds[index])
            y[position][:, anchors.place[train.rows]] = train.centred.T
            weights[position][:, anchors.place[train.rows]] = train.shares * len(train.rows)
        flat = (each.reshape(-1, anchors.count) for each in (y, weights))
        best = np.full(1, -1.0)
        for step, fitted in kernel_ridge(multiply, *flat):
            correlations = []
            for index, own in zip(batch, np.split(fitted, len(batch)), strict=True):
                predictions = own.T[anchors.place[folds[index].held]]
                correlations.append(folds[index].correlation(predictions))
                yield index, predictions
            if step > 4 and (np.mean(correlations, 0) < best + 0.002).all():
                break
            best = np.maximum(best, np.mean(correlations, 0))


def kernel_ridge(multiply: Callable[[Any], Any], y: Any, weights: Any) -> Iterator[tuple[int, Any]]:
    """Solve (R K R + penalty) a = R y by conjugate residuals, for each row of y.

    R holds the roots of the weights, so an anchor with a weight of zero is not trained on. The
    constant function is projected out. Each stop yields its number and the predictions K R a.
    """
    roots = weights**0.5
    unit = roots / (weights.sum(1)[:, None] + 1e-20) ** 0.5
    residual = roots * y
    image = direction = fitted = 0
    energy = 1
    for step in range(1, _STOPS[-1] + 1):
        predicted = multiply(roots * residual)
        mapped = roots * predicted[:, : y.shape[1]]
        mapped = mapped - unit * (unit * mapped).sum(1)[:, None] + _PENALTY * residual
        previous, energy = energy, (residual * mapped).sum(1)[:, None].clip(1e-12)
        image = mapped + energy / previous * image
        direction = predicted + energy / previous * direction
        length = energy / (image * image).sum(1)[:, None].clip(1e-12)
        fitted = fitted + length * direction
        residual = residual - length * image
        if step in _STOPS:
            yield step, fitted


def leading(x: np.ndarray, folds: Sequence[Fold], rng: np.random.Generator) -> Predictions:
    """Use narrow kernels on the first few features alone."""
    for count in (2, 6):
        yield from rbf(x[:, :count], folds, rng, sharpness=(3, 30), rows=1800)


def quadratic(x: np.ndarray, folds: Sequence[Fold], rng: np.random.Generator) -> Predictions:
    """Find the few directions whose variance depends on the label, and look closely at those.

    They expose a product, a ring or a change of spread that hundreds of others would hide.
    """
    radius = np.linalg.norm(x, axis=1, keepdims=True)
    for index, fold in enumerate(folds):
        z = x @ _hessian_directions(x, fold, rng)
        for count in (0, 2, 8, 32):
            features = np.hstack([radius, radius**2, z[:, :count] ** 2])
            features = (features - features.mean(0)) / (features.std(0) + 1e-6)
            yield from ((index, each) for _, each in linear(features, [fold], rng))
        for count in (2, 5):
            yield from ((index, each) for _, each in rbf(z[:, :count], [fold], rng, (3,), 1000))


def _hessian_directions(x: np.ndarray, fold: Fold, rng: np.random.Generator) -> np.ndarray:
    """Return the leading eigenvectors of E[y x x'] for whitened x (Li, 1992)."""
    rows = x[fold.train.rows]
    signed = fold.train.centred * fold.train.shares[:, None] * fold.emphasis
    affordable = int(np.clip(2048 // x.shape[1], 1, 8))
    if signed.shape[1] > affordable:
        signed = signed @ rng.standard_normal((signed.shape[1], affordable), np.float32)
    hessians = [rows.T @ (rows * column[:, None]) for column in signed.T]
    axes = rng.standard_normal((x.shape[1], min(x.shape[1], 32)), np.float32)
    for _ in range(15):  # orthogonal iteration puts the largest eigenvalues first
        axes = np.linalg.qr(np.sum([each @ (each @ axes) for each in hessians], 0)).Q
    return axes
