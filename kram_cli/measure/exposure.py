"""Where the risk falls hardest: on a class, a coordinate, or the rows that a probe is sure of."""

import numpy as np

from kram_cli.measure.question import best_answered, each_class
from kram_cli.measure.results import Exposure, Reading
from kram_cli.measure.scores import Scores
from kram_cli.measure.targets import Classes, mid_ranks

_PRECISION = 0.9
_SHUFFLES = 10


def worst_part(scores: Scores) -> Reading | None:
    """Return the most exposed of three or more classes, or of a vector's coordinates."""
    target = scores.cv.target
    if len(set(target.names)) <= (2 if target.categorical else 1):
        return None
    if target.categorical:
        found = best_answered([each_class(scores, target.names, threshold=1)], scores)
        return Reading(found.text, found.leakage, found.interval)
    name = target.names[scores.column]
    return scores.reading(name, scores.estimate.at((..., np.array(target.names) == name)))


def area_under_curve(scores: Scores) -> float | None:
    """Return the blend's AUC for two classes, from the mean rank of each."""
    if not (scores.cv.target.categorical and scores.blend.shape[1] == 1):
        return None
    truth = scores.cv.target.values[scores.tested.rows]
    ranks = np.bincount(truth, mid_ranks(scores.blend[:, 0]), 2) / np.bincount(truth, None, 2).clip(
        1
    )
    return float(0.5 + ranks[1] - ranks[0])


def surest_rows(scores: Scores) -> Exposure | None:
    """A number is named by whether it is over its median. Each class counts equally."""
    target, predictions = scores.cv.target, scores.blend
    truth = target.values[scores.tested.rows]
    if not target.categorical:
        truth = (mid_ranks(truth[:, scores.column]) > 0.5).astype(int)
        predictions = predictions[:, [scores.column]]
        predictions = predictions - np.quantile(predictions, 1 - truth.mean())
    if not np.ptp(truth):
        return None
    top_two = np.sort(predictions if predictions.shape[1] > 1 else predictions * [-1, 1])[:, -2:]
    leads = top_two[:, 1] - top_two[:, 0]
    order = np.argsort(-leads, kind="stable")
    ends = np.flatnonzero(np.diff(leads[order], append=-1))  # a threshold cannot part equal leads
    guesses = Classes.decide(predictions)

    def share(labels: np.ndarray) -> float:
        weights = 1 / np.bincount(labels)[labels][order]
        precision = (weights * (labels == guesses)[order]).cumsum() / weights.cumsum()
        return float((ends[precision[ends] >= _PRECISION] + 1).max(initial=0) / len(labels))

    chance = np.mean([share(scores.cv.rng.permutation(truth)) for _ in range(_SHUFFLES)])
    return Exposure(_PRECISION, share(truth), float(chance))
