"""Probes that split on single coordinates, and so read what no distance shows."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeClassifier

from kram_cli.measure.probes.fold import Fold
from kram_cli.measure.views import QUANTILES

_CELLS = 32
_ROWS = 20_000


def boosted_trees(
    codes: np.ndarray, fold: Fold, features: int = 128, outputs: int = 6, rounds: int = 80
) -> Iterator[np.ndarray]:
    """Boosted trees for the outputs that single features say most of, on those features."""
    rows, y, weights = fold.sample(_ROWS)
    train, held = codes[rows], codes[fold.held]
    gains = _gains(train, y, weights)
    mirrored = fold.categorical and y.shape[1] == 2
    promising = np.argsort(-gains.max(0) * fold.emphasis, kind="stable")
    predictions = np.zeros((len(held), y.shape[1]), np.float32)
    for output in promising[: 1 if mirrored else outputs]:
        kept = np.argsort(-gains[:, output], kind="stable")[: int(features * fold.emphasis[output])]
        model = HistGradientBoostingRegressor(
            learning_rate=0.12,
            max_iter=rounds,
            max_leaf_nodes=24,
            min_samples_leaf=int(np.clip(len(rows) // 60, 2, 20)),
            max_bins=2 * QUANTILES,
            early_stopping=len(rows) > 100,
            n_iter_no_change=6,
            random_state=fold.rng.integers(2**31),
        ).fit(train[:, kept], y[:, output], None if np.ptp(weights) < 0.1 else weights)
        predictions[:, output] = model.predict(held[:, kept])
    yield predictions
    if fold.categorical and y.shape[1] > outputs:
        kept = np.argsort(-gains.sum(1), kind="stable")[:16]
        yield from _bagged_trees(train[:, kept], y, weights, held[:, kept], fold.rng)


def _gains(codes: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(features, outputs) chi-squared of each output's mean over a feature's quantiles, scaled."""
    step = 1 + codes.size * y.shape[1] // 10**9
    codes, y, weights = codes[::step], y[::step], weights[::step, None]
    signed = weights * (y - weights.T @ y / weights.sum())
    signed /= signed.std(0) + 1e-20
    signed = np.hstack([signed, np.ones_like(weights)])
    gains = []
    for start in range(0, codes.shape[1], 256):
        block = codes[:, start : start + 256]
        n, width = block.shape
        cells = block // (2 * QUANTILES // _CELLS) + _CELLS * np.arange(width, dtype=np.int32)
        layout = np.ones(cells.size, np.float32), cells.ravel(), width * np.arange(n + 1)
        sums = (csr_array(layout, (n, width * _CELLS)).T @ signed).reshape(width, _CELLS, -1)
        totals, counts = sums[..., :-1], sums[..., -1:]
        freedom = np.count_nonzero(counts, axis=1) - 1
        gains.append(((totals**2 / counts.clip(1)).sum(1) - freedom) / np.sqrt(freedom.clip(1)))
    return np.concatenate(gains)


def _bagged_trees(
    train: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    held: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Trees that take all classes at once, where there are too many to boost one by one."""
    classes, votes = y.argmax(1), np.zeros((len(held), y.shape[1]), np.float32)
    for _ in range(8):
        tree = DecisionTreeClassifier(
            min_samples_leaf=3, max_leaf_nodes=64 + 2 * y.shape[1], random_state=rng.integers(2**31)
        ).fit(train, classes, weights * rng.exponential(size=len(weights)))
        votes[:, tree.classes_] += tree.predict_proba(held)
    yield votes
