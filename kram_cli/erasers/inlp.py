"""INLP (Ravfogel et al., 2020): fit a linear classifier, project onto its null space, repeat."""

import warnings

import numpy as np
import torch
from scipy.linalg import orth
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from kram_cli.erasers.binning import as_classes
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Removal, Stage

_MOST_ROUNDS = 50
_PENALTY = 1.0
"""On half the squared weights, against the mean loss. A classifier with far less relies on faint
directions, whose removal leaves the classes' means as far apart, so round after round is spent."""


def fit(problem: Problem, *, bins: int) -> list[Stage]:
    """Goes on until, for every concept, a new classifier is at chance on a validation slice."""
    x = problem.x.double().cpu().numpy()
    width = x.shape[1]
    checked = problem.validation_slice(0.15)
    removed = np.zeros((width, 0))
    for codes in as_classes(problem, bins):
        train, test = (codes >= 0) & ~checked, (codes >= 0) & checked
        for index in range(_MOST_ROUNDS):
            problem.progress("Removing classifiers", index / _MOST_ROUNDS)
            if removed.shape[1] == width - 1 or len(np.unique(codes[train])) < 2:
                break
            rest = x - x @ removed @ removed.T
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                model = LogisticRegression(class_weight="balanced")
                model.fit(
                    rest[train], codes[train], np.full(train.sum(), 1 / _PENALTY / train.sum())
                )
            if test.any() and index and _at_chance(model.predict(rest[test]), codes[test]):
                break
            weights = model.coef_.T - removed @ (removed.T @ model.coef_.T)
            removed = np.hstack([removed, orth(weights, rcond=1e-6)])[:, : width - 1]
    return [Removal.orthogonal(torch.from_numpy(removed))]


def _at_chance(predicted: np.ndarray, truth: np.ndarray) -> bool:
    """Whether balanced accuracy is within one standard error of guessing."""
    classes, counts = np.unique(truth, return_counts=True)
    chance = 1 / len(classes)
    accuracy = np.mean([(predicted[truth == each] == each).mean() for each in classes])
    return accuracy <= chance + chance * np.sqrt((chance * (1 - chance) / counts).sum())
