"""`fit --examples`: labels for the user's rows, predicted from a few labelled vectors.

An eraser that is fitted on forty examples alone removes next to nothing. Forty are enough for a
strongly regularised linear model, though, and the eraser can then learn from every row it labels.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from kram_cli.api.fitting.options import FitOptions
from kram_cli.core.errors import KramError
from kram_cli.core.linalg import gram
from kram_cli.data import splits
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.input_statistics import InputStatistics
from kram_cli.erasers.kram.targets import ranked
from kram_cli.erasers.problem import design_matrix
from kram_cli.measure.verdict import ROWS_FOR_A_LIMIT, round_up

_FEWEST = 10
_FOLDS = 10
_OVER_CHANCE = 1.8
"""The standard errors by which the examples' predictions of one another must beat chance."""
_LENGTH_RATIO = 2.5
_COMPARED_ROWS = 8000


def label_from_examples(
    rows: Dataset, examples: Dataset, options: FitOptions
) -> tuple[Dataset, list[dict[str, Any]]]:
    """Return the rows with every missing label predicted, and what is known of each prediction."""
    statistics = InputStatistics.of(rows.vectors)
    _check_encoder(statistics, rows.vectors, examples.vectors)
    own = statistics.standardise(rows.vectors)
    # Examples from another source lie elsewhere as a whole, which says nothing of the concept.
    given = statistics.standardise(examples.vectors)
    given -= given.mean(0)
    concepts = []
    described = []
    for concept, example in zip(rows.concepts, examples.concepts, strict=True):
        x = torch.cat([given[example.labelled], own[concept.labelled]])
        values = np.concatenate([each.values[each.labelled] for each in (example, concept)])
        units = np.r_[examples.units[example.labelled], -1 - np.flatnonzero(concept.labelled)]
        known = replace(example, values=values, parts=())
        leakage = _cross_validate(x, known, units, options.seed)
        predicted = _as_labels(own @ _ridge(x, _targets(known)), known)
        predicted[concept.labelled] = concept.values[concept.labelled]
        concepts.append(replace(concept, values=predicted, parts=()))
        limit = options.criteria.limit_of(concept)
        needed = ROWS_FOR_A_LIMIT / (limit**2 if concept.categorical else limit / 5)
        described.append(
            {
                "name": concept.name,
                "rows": len(x),
                "leakage": leakage,
                "labels_needed": round_up(needed),
            }
        )
    return replace(rows, concepts=tuple(concepts)), described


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


def _targets(known: Concept) -> torch.Tensor:
    return design_matrix(known if known.categorical else ranked(known)).float()


def _ridge(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Return the weights of a ridge regression whose penalty is the width."""
    x = x - x.mean(0)
    y = y - y.mean(0)
    count, width = x.shape
    if count < width:
        return x.T @ torch.linalg.solve(x @ x.T + width * torch.eye(count), y)
    return torch.linalg.solve(gram(x, x) + width * torch.eye(width), gram(x, y)).float()


def _as_labels(scores: torch.Tensor, known: Concept) -> np.ndarray:
    """Turn scores into the likeliest classes, or into numbers that are spread as the known are."""
    if known.categorical:
        return np.unique(known.values)[scores.argmax(1).numpy()]
    labels = np.tile(known.values[0], (len(scores), 1))
    shares = (scores.argsort(0).argsort(0).numpy() + 0.5) / len(scores)
    for column, share in zip(np.flatnonzero(np.ptp(known.values, axis=0)), shares.T, strict=True):
        ordered = np.sort(known.values[:, column])
        labels[:, column] = np.interp(share, np.linspace(0, 1, len(ordered)), ordered)
    return labels


def _cross_validate(x: torch.Tensor, known: Concept, units: np.ndarray, seed: int) -> float:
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
