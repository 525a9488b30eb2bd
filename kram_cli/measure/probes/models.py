"""The probes from scikit-learn."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from threadpoolctl import threadpool_limits

from kram_cli.measure.probes.fold import Examples, Fold
from kram_cli.measure.probes.kernels import Predictions
from kram_cli.measure.views import CODES

_BATCH = 128
_MOST_ROUNDS = 60
_CELLS = 32
_FEATURES = 64
_ROWS = 20_000
_BOOSTED_OUTPUTS = 3
_PAIRED_FEATURES = 512


def mlp(x: np.ndarray, folds: Sequence[Fold], rng: np.random.Generator) -> Predictions:
    """Train a ReLU network for each fold, in rounds, until the validation rows stop improving."""
    for index, fold in enumerate(folds):
        train, outputs = fold.train, len(fold.emphasis)
        model = (MLPClassifier if fold.categorical else MLPRegressor)(
            hidden_layer_sizes=(128, 128),
            alpha=0.25,
            batch_size=_BATCH,
            learning_rate_init=4e-3,
            shuffle=False,  # Each round draws its rows in a random order.
            random_state=rng.integers(2**31),
        )
        y = train.classes if fold.categorical else (train.y * fold.emphasis**0.5).squeeze()
        classes = {"classes": np.arange(max(outputs, 2))} if fold.categorical else {}
        predict = model.predict_proba if fold.categorical else model.predict
        count = _BATCH * int(np.clip(len(y) // _BATCH, 8, 96))
        ends = train.shares.cumsum(dtype=np.float64)
        best = np.zeros(1)
        stale = 0
        for _ in range(_MOST_ROUNDS):  # each row comes up as often as its weight says
            drawn = np.searchsorted(ends, (np.arange(count) + rng.random()) / count * ends[-1])
            drawn = rng.permutation(drawn)
            model.partial_fit(x[train.rows[drawn]], y[drawn], **classes)
            predictions = predict(x[fold.held]).reshape(len(fold.held), -1)[:, -outputs:]
            yield index, predictions
            quality = fold.correlation(predictions).clip(0) ** 2
            stale = 0 if (quality > 1.01 * best + 0.001).any() else stale + 1
            best = np.maximum(best, quality)
            # A network that has found nothing yet may still improve suddenly, so it trains longer.
            if stale >= (10 if best.max() < 0.1 else 3):
                break


def trees(codes: np.ndarray, folds: Sequence[Fold], rng: np.random.Generator) -> Predictions:
    """Grow trees on the quantile codes of the features that tell most by themselves.

    The most promising outputs get boosted trees. If there are more, a forest takes all at once.
    """
    for index, fold in enumerate(folds):
        train = fold.train.take(rng.permutation(len(fold.train.rows))[:_ROWS])
        rows, held = codes[train.rows], codes[fold.held]
        weights = train.shares * len(rows)
        gains = _gains(rows, train)
        predictions, by_pairs = np.zeros((2, len(held), train.y.shape[1]), np.float32)
        for output in np.argsort(-gains.max(0) * fold.emphasis)[:_BOOSTED_OUTPUTS]:
            by_pairs[:, output] = _by_pairs(rows, train.centred[:, output] * weights, held)
            kept = np.argsort(-gains[:, output])[: int(_FEATURES * fold.emphasis[output])]
            model = HistGradientBoostingRegressor(
                learning_rate=0.15,
                max_iter=60,
                max_leaf_nodes=24,
                min_samples_leaf=int(np.clip(len(rows) // 60, 2, 20)),
                early_stopping=len(rows) > 100,
                n_iter_no_change=5,
                random_state=rng.integers(2**31),
            )
            with threadpool_limits(1, "openmp"):  # the other probes fill the other cores
                balance = weights if np.ptp(weights) > 0.1 else None
                model.fit(rows[:, kept], train.centred[:, output], balance)
                predictions[:, output] = model.predict(held[:, kept])
        yield index, predictions
        if by_pairs.any():
            yield index, by_pairs
        if train.y.shape[1] > _BOOSTED_OUTPUTS:
            kept = np.argsort(-gains.sum(1))[:16]
            forest = RandomForestRegressor(
                n_estimators=6,
                min_samples_leaf=3,
                max_leaf_nodes=64 + 2 * train.y.shape[1],
                random_state=rng.integers(2**31),
            )
            yield index, forest.fit(rows[:, kept], train.centred, weights).predict(held[:, kept])


def _by_pairs(codes: np.ndarray, y: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Predict y from each product of two features that tells clearly more than luck would.

    A tree splits on one feature at a time, so it misses a faint exclusive or of two.
    """
    known, new = (each[:, :_PAIRED_FEATURES] >= CODES // 2 for each in (codes, held))
    share = known.mean(0, dtype=np.float32)
    known, new = ((each - share) / np.sqrt(share * (1 - share) + 0.01) for each in (known, new))
    scores = np.triu((known.T * y) @ known, 1) / (np.linalg.norm(y) + 1e-20)
    scores[np.abs(scores) < 1 + np.sqrt(2 * np.log(scores.size))] = 0
    return ((new @ scores) * new).sum(1)


def _gains(codes: np.ndarray, train: Examples) -> np.ndarray:
    """Return a scaled chi-square of each output's mean over each feature's cells."""
    step = 1 + codes.size * train.y.shape[1] // 10**9
    signed = (train.centred * train.shares[:, None])[::step]
    signed = np.c_[signed / (signed.std(0) + 1e-20), np.ones(len(signed), np.float32)]
    gains = []
    for block in np.array_split(codes[::step], 1 + codes.shape[1] // 256, axis=1):
        rows, width = block.shape
        cells = block // (CODES // _CELLS) + _CELLS * np.arange(width, dtype=np.int32)
        layout = np.ones(cells.size, np.float32), cells.ravel(), width * np.arange(rows + 1)
        sums = (csr_array(layout, (rows, width * _CELLS)).T @ signed).reshape(width, _CELLS, -1)
        totals, counts = sums[..., :-1], sums[..., -1:]
        freedom = np.count_nonzero(counts, axis=1) - 1
        gains.append(((totals**2 / counts.clip(1)).sum(1) - freedom) / np.sqrt(freedom.clip(1)))
    return np.concatenate(gains)
