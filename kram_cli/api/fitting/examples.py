"""`fit --examples`: labels for the user's rows, predicted from a few labelled vectors.

An eraser that is fitted on forty examples alone removes next to nothing. Forty are enough for a
strongly regularised linear model, though, and the eraser can then learn from every row it labels.
Other examples would have given another model, so the ways in which it could differ are erased too.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kram_cli.api.fitting.options import FitOptions
from kram_cli.core.errors import GateUndecided, KramError
from kram_cli.core.linalg import gram, power
from kram_cli.data import splits
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.input_statistics import InputStatistics
from kram_cli.erasers.problem import design_matrix
from kram_cli.measure.verdict import ROWS_FOR_A_LIMIT, round_up

_FEWEST = 10
_FOLDS = 10
_PENALTY = 3.0
"""The ridge penalty, as a multiple of the width, on rows of unit RMS scale."""
_OVER_CHANCE = 1.8
"""The standard errors by which the examples' predictions of one another must beat chance."""
_RESAMPLES = 40
_MORE_DIRECTIONS = 3
_LENGTH_RATIO = 2.5
_COMPARED_ROWS = 8000


def label_from_examples(
    rows: Dataset, examples: Dataset, options: FitOptions
) -> tuple[Dataset, FitOptions, list[dict[str, Any]]]:
    """Return the rows with their missing labels predicted, the options for them, and a report."""
    if options.gated or "cells" in options.settings:
        raise GateUndecided(
            "Labels that are predicted from --examples cannot show that a limit or a bound holds. "
            "Fit with the default method and no --max-leakage, and then audit true labels."
        )
    statistics = InputStatistics.of(rows.vectors)
    _check_encoder(statistics, rows.vectors, examples.vectors)
    # A concept seldom lies in the faint directions, so they are shrunk further than the wide ones.
    own = statistics.standardise(rows.vectors)
    emphasis = power(gram(own, own), 0.5).float()
    emphasis /= (own[:_COMPARED_ROWS] @ emphasis).std()
    own = own @ emphasis
    # Examples from another source lie elsewhere as a whole, which says nothing of the concept.
    given = statistics.standardise(examples.vectors) @ emphasis
    given -= given.mean(0)
    concepts = []
    directions = []
    report: list[dict[str, Any]] = []
    for concept, example in zip(rows.concepts, examples.concepts, strict=True):
        x = torch.cat([given[example.labelled], own[concept.labelled]])
        values = np.concatenate([each.values[each.labelled] for each in (example, concept)])
        units = np.r_[examples.units[example.labelled], -1 - np.flatnonzero(concept.labelled)]
        known = replace(example, values=values, parts=())
        leakage = _cross_validate(x, known, units, options.seed)
        y = _targets(known)
        predicted = _as_labels(own @ _ridge(x, y), known)
        predicted[concept.labelled] = concept.values[concept.labelled]
        concepts.append(replace(concept, values=predicted, parts=()))
        directions.append(emphasis @ _plausible(x, y, own[:_COMPARED_ROWS], options.seed))
        limit = options.criteria.limit_of(concept)
        needed = round_up(ROWS_FOR_A_LIMIT / (limit**2 if concept.categorical else limit / 5))
        report.append(
            {"name": concept.name, "rows": len(x), "leakage": leakage, "labels_needed": needed}
        )
    # What the predictions miss shows in no measurement, so a less sure predictor gets more noise.
    least = 1 + 0.3 * (1 - min(max(each["leakage"], 0) for each in report))
    also_erased = torch.cat(directions, 1).numpy()
    options = replace(options, also_erased=also_erased, least_strength=round(least * 20) / 20)
    return replace(rows, concepts=tuple(concepts)), options, report


def _plausible(x: Tensor, y: Tensor, own: Tensor, seed: int) -> Tensor:
    """Return the (d, k) main directions among the models that resampled examples give."""
    draws = np.random.default_rng(seed).integers(len(x), size=(_RESAMPLES, min(len(x), 1000)))
    weights = torch.cat([_ridge(x[draw], y[draw]) for draw in draws], 1)
    count = max(1, min(y.shape[1] + _MORE_DIRECTIONS - 1, x.shape[1] // 8, 12))
    factor = power(gram(own, own), 0.5).float()
    return weights @ torch.linalg.svd(factor @ weights, full_matrices=False).Vh[:count].T


def _check_encoder(statistics: InputStatistics, own: np.ndarray, examples: np.ndarray) -> None:
    advice = "Embed the examples with the same encoder and settings as the input."
    if examples.shape[1] != own.shape[1]:
        raise KramError(
            f"The examples have width {examples.shape[1]:,}, and the input has width "
            f"{own.shape[1]:,}. {advice}"
        )
    sample = own[:: max(1, len(own) // _COMPARED_ROWS)]
    ratio = np.sqrt(np.square(examples).sum(1).mean()) / statistics.length
    differs = statistics.with_drift_direction(sample, sample).doubt(examples, two_classes=False)
    if differs or not 1 / _LENGTH_RATIO < ratio < _LENGTH_RATIO:
        raise KramError(f"The examples look like the vectors of another encoder. {advice}")


def _targets(known: Concept) -> Tensor:
    return design_matrix(known if known.categorical else known.ranked()).float()


def _ridge(x: Tensor, y: Tensor) -> Tensor:
    """Return the weights of a ridge regression."""
    x = x - x.mean(0)
    y = y - y.mean(0)
    count, width = x.shape
    if count < width:
        return x.T @ torch.linalg.solve(x @ x.T + _PENALTY * width * torch.eye(count), y)
    penalty = _PENALTY * width * torch.eye(width)
    return torch.linalg.solve(gram(x, x) + penalty, gram(x, y)).float()


def _as_labels(scores: Tensor, known: Concept) -> np.ndarray:
    """Turn scores into the likeliest classes, or into numbers that are spread as the known are."""
    if known.categorical:
        return np.unique(known.values)[scores.argmax(1).numpy()]
    labels = np.tile(known.values[0], (len(scores), 1))
    shares = (scores.argsort(0).argsort(0).numpy() + 0.5) / len(scores)
    for column, share in zip(np.flatnonzero(np.ptp(known.values, axis=0)), shares.T, strict=True):
        ordered = np.sort(known.values[:, column])
        labels[:, column] = np.interp(share, np.linspace(0, 1, len(ordered)), ordered)
    return labels


def _cross_validate(x: Tensor, known: Concept, units: np.ndarray, seed: int) -> float:
    """Return how well the examples predict one another, as a leakage, or refuse them."""
    name = known.name
    if len(np.unique(units)) < _FEWEST:
        raise KramError(f"{name!r} has under {_FEWEST} distinct examples. Give 20 of each class.")
    y = _targets(known)
    strata = known.values if known.categorical else np.zeros(len(x), int)
    folds = splits.folds(units, strata, _FOLDS, np.random.default_rng(seed))
    scores = torch.zeros_like(y)
    for fold in range(_FOLDS):
        tested = torch.from_numpy(folds == fold)
        scores[tested] = (x[tested] - x[~tested].mean(0)) @ _ridge(x[~tested], y[~tested])
    correlations = (torch.cosine_similarity(scores - scores.mean(0), y, dim=0)).numpy()
    independent = y.shape[1] - known.categorical
    if correlations.mean() * np.sqrt(len(x) * independent) < _OVER_CHANCE:
        raise KramError(
            f"The {len(x):,} examples predict one another's {name!r} no better than chance, so "
            "they cannot label the input. Check their labels, or give more and clearer examples."
        )
    if not known.categorical:
        return float(correlations.max() ** 2)
    right = _as_labels(scores, known) == known.values
    recalls = [right[known.values == code].mean() for code in np.unique(known.values)]
    return float((sum(recalls) - 1) / (len(recalls) - 1))
