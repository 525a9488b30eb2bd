"""INLP (Ravfogel et al., 2020): fit a linear classifier, project onto its null space, repeat."""

import numpy as np
import torch
from scipy.linalg import orth
from sklearn.linear_model import LogisticRegression

from kram_cli.erasers.binning import as_classes
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Removal, Stage

_MOST_ROUNDS = 50


def fit(problem: Problem, *, bins: int) -> list[Stage]:
    """Remove directions until, for every concept, a new classifier is at chance on other rows."""
    x = problem.x.double().cpu().numpy()
    width = x.shape[1]
    checked = problem.validation_slice(0.15)
    removed = np.zeros((width, 0))
    for codes in as_classes(problem, bins):
        train = (codes >= 0) & ~checked
        test = (codes >= 0) & checked
        for index in range(_MOST_ROUNDS):
            problem.progress("Removing classifiers", index / _MOST_ROUNDS)
            if removed.shape[1] == width - 1 or len(np.unique(codes[train])) < 2:
                break
            rest = x - x @ removed @ removed.T
            # The penalty is strong. With a weak one the classifier relies on faint directions,
            # whose removal leaves the classes' means as far apart as before.
            model = LogisticRegression(C=1 / train.sum(), class_weight="balanced", max_iter=1000)
            model.fit(rest[train], codes[train])
            if test.any() and index and _at_chance(model.predict(rest[test]), codes[test]):
                break
            weights = model.coef_.T - removed @ (removed.T @ model.coef_.T)
            removed = np.hstack([removed, orth(weights, rcond=1e-6)])[:, : width - 1]
    return [Removal.orthogonal(torch.from_numpy(removed))]


def _at_chance(predicted: np.ndarray, truth: np.ndarray) -> bool:
    """Return whether balanced accuracy is within one standard error of guessing."""
    classes, counts = np.unique(truth, return_counts=True)
    chance = 1 / len(classes)
    accuracy = np.mean([(predicted[truth == each] == each).mean() for each in classes])
    return accuracy <= chance + chance * np.sqrt((chance * (1 - chance) / counts).sum())
