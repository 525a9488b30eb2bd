"""A class for every row: numbers are cut into bins, and missing labels are predicted."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from kram_cli.dataset import Dataset
from kram_cli.splits import factorize, folds
from kram_cli.swapping.permutation import means_by

_BIN_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)
_SAMPLE_ROWS = 10_000
_LANDMARKS, _FOLDS, _TUNING_ROWS = 400, 5, 2000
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


def predicted(
    labelled: Dataset, classes: np.ndarray, batches: Iterable[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The class of every row in the batches, and of each labelled row as if it had no label.

    `classes` are the labelled rows' own, or their bins. The model is logistic or ridge regression,
    on the vectors and, where that predicts better, on RBF features too.
    """
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.metrics import pairwise_distances_argmin
    from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
    from sklearn.pipeline import FeatureUnion, make_pipeline

    (concept,), mean = labelled.concepts, labelled.vectors.mean(0)
    scale = np.float32(np.sqrt(labelled.vectors.var(0, dtype=np.float64).sum()) or 1)
    x, rng = (labelled.vectors - mean) / scale, np.random.default_rng(0)
    if concept.categorical:
        y, scoring = classes, "balanced_accuracy"
        models = [LogisticRegression(C=c, class_weight="balanced") for c in (1, 10, 100, 1000)]
    else:
        y, scoring = concept.values / concept.values.std(0).clip(1e-300), "r2"
        models = [Ridge(penalty) for penalty in (0.01, 0.1, 1, 10)]
    rbf = Nystroem(gamma=1, n_components=min(_LANDMARKS, len(x) // 2), random_state=0)
    features = FeatureUnion(
        [("linear", "passthrough"), ("rbf", rbf)], transformer_weights={"rbf": 2}
    )
    grid = {"featureunion__rbf": ["drop", rbf], "passthrough": models}
    fold, some = folds(labelled.units, classes, _FOLDS, rng), rng.permutation(len(x))[:_TUNING_ROWS]
    model = make_pipeline(features, "passthrough")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the measured leakage shows what a poor fit costs
        tuning = GridSearchCV(model, grid, scoring=scoring, cv=PredefinedSplit(fold[some] % 3))
        model = tuning.fit(x[some], y[some]).best_estimator_.fit(x, y)
        out_of_fold = cross_val_predict(model, x, y, cv=PredefinedSplit(fold))
    every = np.concatenate([model.predict((batch - mean) / scale) for batch in batches])
    if concept.categorical:
        return every, out_of_fold
    codes, index = np.unique(classes, return_inverse=True)
    both = np.concatenate([every, out_of_fold]).reshape(-1, y.shape[1])
    both = (both - both.mean(0)) / both.std(0).clip(1e-9) + y.mean(0)  # as varied as the numbers
    nearest = codes[pairwise_distances_argmin(both, means_by(index, y))]
    return nearest[: len(every)], nearest[len(every) :]


def error_bound(truth: np.ndarray, named: np.ndarray, swapped: float) -> float | None:
    """With 95% confidence, if the labelled rows are a random sample. None where it says little.

    `swapped` is the bound for the predicted classes. An attacker may name every row that was
    predicted wrongly, and a class that is predicted too often counts for more.
    """
    from kram_cli.measure.verdict import RISK, rate_bounds

    count = truth.max() + 1
    right, actual, claimed = (
        np.bincount(each, minlength=count)[:count] for each in (truth[truth == named], truth, named)
    )
    if not right.all():
        return None
    recall, precision = (rate_bounds(right / n, n, RISK / 2 / count)[0] for n in (actual, claimed))
    recalls = (1 + (count - 1) * swapped) / precision.min() + (1 - recall).sum()
    bound = float((recalls - 1) / (count - 1))
    return bound if bound < _USEFUL_BOUND else None
