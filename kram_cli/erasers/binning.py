"""Any concept as classes, for the methods that know only classes (the paper's _Q variants)."""

import numpy as np

from kram_cli.data.concepts import Concept
from kram_cli.erasers.problem import Problem


def as_classes(problem: Problem, bins: int) -> list[np.ndarray]:
    """For each concept, (n,) codes from 0 with none unused, and -1 for rows with no label."""
    return [_codes(concept, bins, problem.new_seed()) for concept in problem.concepts]


def _codes(concept: Concept, bins: int, seed: int) -> np.ndarray:
    values = concept.values[concept.labelled]
    if not concept.categorical:
        values = _binned(values, bins, seed)
    codes = np.full(len(concept), -1)
    codes[concept.labelled] = np.unique(values, return_inverse=True)[1]
    return codes


def _binned(values: np.ndarray, bins: int, seed: int) -> np.ndarray:
    distinct, index = np.unique(values, axis=0, return_inverse=True)
    if len(distinct) <= bins:
        return index.ravel()
    if values.shape[1] == 1:
        edges = np.unique(np.quantile(values, np.linspace(0, 1, bins + 1)[1:-1]))
        # A value shared by many rows is an edge. It joins the bin below, unless it is the top.
        return np.searchsorted(edges, values[:, 0]) + (values[:, 0] == distinct[-1]) * (
            edges[-1] == distinct[-1]
        )
    from sklearn.cluster import KMeans

    deviations = values.std(0)
    standard = values / np.where(deviations, deviations, 1)
    return KMeans(bins, n_init=2, random_state=seed).fit_predict(standard)
