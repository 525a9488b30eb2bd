"""A class for every row: numbers are cut into bins, and missing labels are predicted."""

from collections.abc import Iterable, Iterator

import numpy as np

from kram_cli.concepts import Concept
from kram_cli.splits import factorize
from kram_cli.swapping.permutation import means_by

_BIN_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)
_SAMPLE_ROWS = 10_000
_LANDMARKS, _FOLDS = 500, 5
_USEFUL_BOUND = 0.5


def binnings(values: np.ndarray, within: float) -> Iterator[np.ndarray]:
    """Ever finer bins of (n, k) numbers that leave at most this share of each column's variance.

    That holds for the ranks too, or a skewed number would have most rows in one bin.
    """
    from scipy.stats import rankdata
    from sklearn.cluster import KMeans

    distinct = factorize(np.unique(values, axis=0, return_inverse=True)[1].ravel())
    both = np.hstack([values, rankdata(values, axis=0)])
    both = (both - both.mean(0)) / both.std(0).clip(1e-300)
    sample = np.random.default_rng(0).permutation(both)[:_SAMPLE_ROWS]
    for count in _BIN_COUNTS:
        if within and count < len(np.unique(sample, axis=0)):
            bins = factorize(KMeans(count, n_init=2, random_state=0).fit(sample).predict(both))
            if (both - means_by(bins, both)[bins]).var(0).max() <= within:
                yield bins
    yield distinct


class Predictor:
    """Ridge regression on the vectors and on RBF features of them."""

    def __init__(self, x: np.ndarray, concept: Concept, classes: np.ndarray, units: np.ndarray):
        """Every row has a label. `classes` are its own, or its bins."""
        from sklearn.kernel_approximation import Nystroem
        from sklearn.linear_model import RidgeCV
        from sklearn.model_selection import GroupKFold, cross_val_predict

        self._mean = x.mean(0)
        self._scale = np.sqrt(x.var(0, dtype=np.float64).sum()) or 1
        self._rbf = Nystroem(gamma=0.5, n_components=min(_LANDMARKS, len(x)), random_state=0)
        self._rbf.fit((x - self._mean) / self._scale)
        self._codes, index, sizes = np.unique(classes, return_inverse=True, return_counts=True)
        if concept.categorical:  # over its share, since leakage counts each class equally
            targets = (index[:, None] == np.arange(len(sizes))) * (len(x) / sizes)
        else:
            targets = concept.values / concept.values.std(0).clip(1e-300)
        self._centres = None if concept.categorical else means_by(index, targets)
        features, model = self._features(x), RidgeCV(np.geomspace(1e-3, 1e2, 11))
        self._model = model.fit(features, targets)
        folds = GroupKFold(min(_FOLDS, len(np.unique(units))))
        scores = cross_val_predict(model, features, targets, groups=units, cv=folds)
        scores = scores.reshape(len(x), -1)
        self._stretch = scores.mean(0), 1 / scores.std(0).clip(1e-9), targets.mean(0)
        self.out_of_fold = self._decided(scores)
        """The class of each of these rows, as if it had no label."""

    def predict(self, batches: Iterable[np.ndarray]) -> np.ndarray:
        scores = (self._model.predict(self._features(x)).reshape(len(x), -1) for x in batches)
        return np.concatenate([*map(self._decided, scores)])

    def _features(self, x: np.ndarray) -> np.ndarray:
        scaled = (x - self._mean) / self._scale
        return np.hstack([scaled, 2 * self._rbf.transform(scaled)], dtype=np.float64)

    def _decided(self, scores: np.ndarray) -> np.ndarray:
        from sklearn.metrics import pairwise_distances_argmin

        if self._centres is None:
            return self._codes[scores.argmax(1)]
        centre, gain, mean = self._stretch  # predictions vary less than the numbers do
        return self._codes[
            pairwise_distances_argmin((scores - centre) * gain + mean, self._centres)
        ]


def error_bound(truth: np.ndarray, predicted: np.ndarray, swapped: float) -> float | None:
    """With 95% confidence, if the labelled rows are a random sample. None where it says little.

    `swapped` is the bound for the predicted classes. An attacker may name every row that was
    predicted wrongly, and a class that is predicted too often counts for more.
    """
    from kram_cli.measure.verdict import RISK, rate_bounds

    count = truth.max() + 1
    right, actual, named = (
        np.bincount(each, minlength=count)[:count]
        for each in (truth[truth == predicted], truth, predicted)
    )
    if not right.all():
        return None
    recall, precision = (rate_bounds(right / n, n, RISK / 2 / count)[0] for n in (actual, named))
    recalls = (1 + (count - 1) * swapped) / precision.min() + (1 - recall).sum()
    bound = float((recalls - 1) / (count - 1))
    return bound if bound < _USEFUL_BOUND else None
