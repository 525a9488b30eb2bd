"""Where the risk falls hardest: on a class, a coordinate, or the rows that a probe is sure of."""

import numpy as np

from kram_cli.measure.probe_scores import BINS, ProbeScores
from kram_cli.measure.results import Exposure, Reading
from kram_cli.measure.targets import Numbers
from kram_cli.measure.verdict import TAIL, rate_bounds, unit_interval

PRECISION = 0.9
_SHUFFLES = 20


def worst_part(scores: ProbeScores, exposed_over: float) -> Reading | None:
    """The most exposed class or coordinate, where there is a choice."""
    target = scores.cv.target
    if isinstance(target, Numbers):
        name = target.names[scores.leader[1]]
        columns = (np.array(target.names) == name) & (scores.binned == (scores.best.name == BINS))
        return scores.reading(name, columns) if len(set(target.names)) > 1 else None
    if (count := len(target.names)) == 2:
        return None
    codes, (shares, units) = target.values[scores.tested.rows], target.shares(scores.tested)
    every = scores.decisions.values()
    hits = np.stack([np.bincount(codes, shares * (g == codes), count) for g in every])
    alarms = np.stack([np.bincount(g, shares * (g != codes), count) for g in every]) / (count - 1)
    others = (count - 1) ** 2 / ((1 / units.clip(1)).sum() - 1 / units.clip(1))
    return _most_exposed(target.names, hits, units, alarms, others, exposed_over)


def _most_exposed(
    names: tuple[str, ...],
    hits: np.ndarray,
    rows: np.ndarray,
    alarms: np.ndarray,
    other_rows: np.ndarray,
    exposed_over: float,
) -> Reading:
    """Of (probes, names) rates, a leakage being the hit rate less the rate of false alarms."""
    tail, value = TAIL / hits.size, hits - alarms
    lows = rate_bounds(hits, rows, tail)[0] - rate_bounds(alarms, other_rows, tail)[1]
    highs = rate_bounds(hits, rows, TAIL)[1] - rate_bounds(alarms, other_rows, TAIL)[0]
    # Not the luckiest of the rare ones, unless it is both exposed and beyond luck.
    cell = np.unravel_index((lows + (lows > 0) * (value > exposed_over)).argmax(), lows.shape)
    return Reading(
        names[cell[1]], max(float(value[cell]), 0.0), unit_interval(lows[cell], highs[cell])
    )


def surest_rows(scores: ProbeScores) -> Exposure | None:
    """A number is named by whether it is over its median. Each class counts equally."""
    (probe, column), target = scores.leader, scores.cv.target
    name, truth = list(scores.decisions)[probe], target.values[scores.tested.rows]
    predicted, leads = scores.decisions[name], scores.leads[name]
    if not target.categorical:
        values = truth[:, column]
        truth = values > min(np.median(values), np.nextafter(values.max(), -np.inf))
        offsets = predicted[:, column] - np.quantile(predicted[:, column], 1 - truth.mean())
        predicted, leads = offsets > 0, np.abs(offsets)
    if (truth == truth[0]).all():
        return None
    order = np.argsort(-leads, kind="stable")
    ends = np.flatnonzero(np.diff(leads[order], append=-1))  # a threshold cannot part equal leads

    def share(labels: np.ndarray) -> float:
        weights = 1 / np.bincount(labels)[labels.astype(int)][order]
        precision = (weights * (labels == predicted)[order]).cumsum() / weights.cumsum()
        return float((ends[precision[ends] >= PRECISION] + 1).max(initial=0) / len(labels))

    chance = np.mean([share(scores.cv.rng.permutation(truth)) for _ in range(_SHUFFLES)])
    return Exposure(PRECISION, share(truth), float(chance))
