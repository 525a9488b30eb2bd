"""Labels as the methods learn from them: as classes, and without those that single out a row."""

from dataclasses import replace

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.data.concepts import Concept
from kram_cli.erasers.problem import FEWEST_IN_A_CLASS, Problem


def without_lone_labels(concept: Concept, records: np.ndarray) -> Concept:
    """Take the label from each record whose vector a model would otherwise store.

    The mean of a class of one or two records shows their vectors. So does the rows' covariance
    with a number, when one record holds most of the number's variance.
    """
    values = concept.values.copy()
    if concept.categorical:
        values[_in_lone_class(values, records)] = -1
    else:
        while len(outliers := _outliers(values, records)):
            values[np.isin(records, outliers)] = np.nan
    result = replace(concept, values=values)
    if len(np.unique(values[result.labelled], axis=0)) < 2:
        raise KramError(
            f"{concept.name!r} varies in too few distinct training rows, whose vectors the model "
            f"would store. Label at least {FEWEST_IN_A_CLASS} rows with each of two values."
        )
    return result


def _in_lone_class(codes: np.ndarray, records: np.ndarray) -> np.ndarray:
    """Return True for the rows of each class that has too few records."""
    pairs = np.unique([codes, records], axis=1)
    classes, sizes = np.unique(pairs[0], return_counts=True)
    return np.isin(codes, classes[sizes < FEWEST_IN_A_CLASS])


def _outliers(values: np.ndarray, records: np.ndarray) -> np.ndarray:
    """Return the records that hold over half of the variance of some coordinate."""
    labelled = ~np.isnan(values).any(1)
    names, first = np.unique(records[labelled], return_index=True)
    distinct = values[labelled][first]
    squares = np.square(distinct - distinct.sum(0) / max(len(distinct), 1))
    return names[(squares > 0.5 * squares.sum(0)).any(1)]


def as_classes(problem: Problem, bins: int) -> list[np.ndarray]:
    """Return each concept as (n,) codes from 0 with none unused, and -1 for rows with no label.

    A number is cut into quantile bins, as in the paper's _Q variants, and a vector into clusters.
    """
    result = []
    for concept in problem.concepts:
        seed = problem.new_seed()
        values = concept.values[concept.labelled]
        codes = np.full(len(concept), -1)
        codes[concept.labelled] = values if concept.categorical else _binned(values, bins, seed)
        codes[_in_lone_class(codes, problem.records)] = -1
        codes[codes >= 0] = np.unique(codes[codes >= 0], return_inverse=True)[1]
        result.append(codes)
    return result


def _binned(values: np.ndarray, bins: int, seed: int) -> np.ndarray:
    distinct, index = np.unique(values, axis=0, return_inverse=True)
    if len(distinct) <= bins:
        return index.ravel()
    if values.shape[1] == 1:
        edges = np.quantile(values, np.linspace(0, 1, bins + 1)[1:-1])
        # A value that many rows share is an edge and joins the bin below, unless it is the top.
        return np.searchsorted(edges.clip(max=distinct[-2, 0]), values[:, 0])
    from sklearn.cluster import KMeans

    deviations = values.std(0)
    standard = values / np.where(deviations, deviations, 1)
    return KMeans(bins, n_init=2, random_state=seed).fit_predict(standard)
